"""What the implicit ranker knows of a request itself: the same values for every candidate."""

import math

from slatestream.jit import kernel
from slatestream.models.embeddings.projection import SHORT
from slatestream.models.numerics import dot, fast_log
from slatestream.models.preferences.categories import get_listed_rows
from slatestream.models.statistics import sessions
from slatestream.state.history import get_interaction
from slatestream.state.schema.sizes import LATENT_DIM
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import UserContext
from slatestream.state.workspace import Scan


@kernel
def compute_request_features(user: UserRecord, scan: Scan, context: UserContext) -> None:
    """Write `context.session` and `context.request_features`, each of those roughly in ±2.

    The first seven gate the ranker's linear units.
    """
    history, values = context.history, context.request_features
    gap, count = history.gap, history.interaction_count
    is_start = sessions.is_between_sessions(history)
    context.session = user.session_count + is_start
    session_length = max(count - user.session_start_index, 0)
    repeat_rate = sessions.get_repeat_rate(user.repeat_count, count)
    concentration = 0.0
    for row in get_listed_rows(context.preferences):
        concentration = max(concentration, context.preferences.categories[row].recent_share)
    # The gap's values are 0 until there is a session to return from, so that a model that has met
    # no returning user treats the first like a user within a session.
    log_return_gap = (count > 0) * is_start * (1 + fast_log(gap / sessions.SESSION_GAP))
    values[0] = 1
    values[1] = (count > 0) * (0.3 * fast_log(1 + min(gap, sessions.SESSION_GAP)) - 1)
    values[2] = min(2 * log_return_gap, 2)
    values[3] = 0.25 * log_return_gap
    values[4] = 2 * (count == 0)
    values[5] = 0.7 * fast_log(1.0 + count) - 2.3
    values[6] = 3 / (1 + count) - 0.3
    values[7] = (not is_start) * (0.7 * fast_log(1.0 + session_length) - 1.6)
    values[8] = 0.7 * fast_log(max(1.0, context.session))
    values[9] = 0.8 * fast_log(1 + count / max(user.session_count, 1)) - 1.8
    values[10] = 5 * repeat_rate - 0.7
    values[11] = 0.4 * fast_log(repeat_rate) + 1.2
    values[12] = 4 * concentration - 1.5
    values[13] = 2 * (count > 0 and get_interaction(user, 0).feedback_weight == 0)
    values[14] = 0.4 * scan.log_total - 1.5
    values[15] = 4 * _compute_coherence(context) - 2


@kernel
def _compute_coherence(context: UserContext) -> float:
    """Return the cosine of the user's short-term state with their long-term one."""
    short_term = context.query.recurrent_states[SHORT * LATENT_DIM :]
    long_term = context.long_term.lifetime_state
    squared_norms = dot(short_term, short_term, LATENT_DIM) * dot(long_term, long_term, LATENT_DIM)
    return dot(short_term, long_term, LATENT_DIM) / math.sqrt(squared_norms + 1e-12)
