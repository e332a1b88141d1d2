"""Divides a user's interactions into sessions, and tracks how they return to each item."""

import math
from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.state.history import get_interaction
from slatestream.state.schema.learning import History
from slatestream.state.schema.users import SeenItem, UserRecord
from slatestream.state.watermark import MINUTE

SESSION_GAP = 30 * MINUTE
"""A longer time between two of a user's interactions starts a session."""
MAX_LOG_INTERVAL = 18.0
"""The interval feature is this less the log interval, so that 0 stands for no interval."""
DUE_OFFSET = 4.0
"""Likewise added to the log of the time since an item over its interval."""
SESSION_MASK = 0xFFFF  # a `SeenItem` holds the low bits of its session's number
_CODES_PER_LOG = 12.0  # of an interval, so that a byte reaches 50 years


class Hyperparameters(NamedTuple):
    interval_rate: float = 0.4
    """Of the moving average of a pair's log interval."""
    prior_repeat_rate: float = 0.1
    prior_count: float = 5.0
    """Interactions that the prior of a repeat rate is worth."""


PARAMS = Hyperparameters()


@kernel
def is_session_start(user: UserRecord, time: float) -> bool:
    return user.interaction_count == 0 or abs(time - get_interaction(user, 0).time) > SESSION_GAP


@kernel
def is_between_sessions(history: History) -> bool:
    """Return whether the next interaction after `history` starts a session."""
    return history.gap > SESSION_GAP


@kernel
def count_sessions_since(seen: SeenItem, session: int) -> int:
    return (session - seen.session) & SESSION_MASK


@kernel
def get_log_interval(seen: SeenItem) -> float:
    """Return the log of the usual seconds between sessions with the item, or 0 if it had one."""
    return seen.interval_code * (1 / _CODES_PER_LOG)


@kernel
def get_repeat_rate(repeat_count: float, interaction_count: float) -> float:
    prior_repeats = PARAMS.prior_repeat_rate * PARAMS.prior_count
    return (repeat_count + prior_repeats) / (interaction_count + PARAMS.prior_count)


@kernel
def is_repeat(user: UserRecord, seen: SeenItem) -> bool:
    """Return whether the user liked this item in an earlier session, and not since."""
    return seen.count > 0 and count_sessions_since(seen, user.session_count) > 0


@kernel
def count_interaction(user: UserRecord, seen: SeenItem, time: float) -> None:
    """Update a pair's session and usual interval. Call it before `seen.time` changes."""
    if is_repeat(user, seen):
        user.repeat_count += 1
        code = _CODES_PER_LOG * math.log(SESSION_GAP + abs(time - seen.time))
        rate = PARAMS.interval_rate if seen.interval_code else 1.0
        seen.interval_code = min(int(seen.interval_code + rate * (code - seen.interval_code)), 255)
    seen.session = user.session_count & SESSION_MASK
