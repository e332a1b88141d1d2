"""The features that compare a candidate with the items and categories of a user's history."""

from typing import NamedTuple

from slatestream.jit import Array, float32, kernel
from slatestream.models.embeddings import directions
from slatestream.models.embeddings.projection import LATEST
from slatestream.models.numerics import fast_log
from slatestream.models.preferences import dislikes
from slatestream.models.statistics import sessions
from slatestream.state.model_state import ModelState
from slatestream.state.schema import features as ids
from slatestream.state.schema.items import ItemEmbedding, ItemRecord
from slatestream.state.schema.sizes import LATENT_DIM
from slatestream.state.schema.users import SeenItem, UserRecord
from slatestream.state.user_context import DIRECTION_COUNT, Preferences, UserContext
from slatestream.state.workspace import Candidate

_ATTENDED_COUNT = DIRECTION_COUNT - 4
_LATEST, _LIKED, _LIFETIME, _DISLIKED = range(_ATTENDED_COUNT, DIRECTION_COUNT)


class Hyperparameters(NamedTuple):
    attention_decay: float = 0.9
    """Of a recent item's weight in the attention feature, for each step back."""


PARAMS = Hyperparameters()


@kernel
def set_directions(embeddings: Array[ItemEmbedding], context: UserContext) -> None:
    """Write the states that candidates are compared with: the latest items' and the user's."""
    history, columns, long_term = context.history, context.directions, context.long_term
    for index in range(_ATTENDED_COUNT):
        is_present = index < history.length
        context.attention_weights[index] = is_present * PARAMS.attention_decay**index
        if is_present:
            directions.set_direction(columns, index, embeddings[history.items[index]].vector[:])
    directions.set_direction(
        columns, _LATEST, context.query.recurrent_states[LATEST * LATENT_DIM :]
    )
    directions.set_direction(columns, _LIKED, long_term.liked_state[:])
    directions.set_direction(columns, _LIFETIME, long_term.lifetime_state[:])
    directions.set_direction(columns, _DISLIKED, long_term.disliked_state[:])


@kernel
def compare_states(state: ModelState, context: UserContext, candidate: Candidate) -> None:
    """Write the features that are cosines with the user's states, and `dislike_score`."""
    row, values, cosines = candidate.item, candidate.features, context.directions.cosines
    directions.compute_cosines(context.directions, state.item_embeddings[row])
    values[ids.LIKE_LAST] = cosines[_LATEST]
    values[ids.LONG_TERM], values[ids.LIFETIME] = cosines[_LIKED], cosines[_LIFETIME]
    attention = float32(0)
    for index in range(DIRECTION_COUNT):
        cosine = max(cosines[index], float32(0)) * float32(context.history.items[index] != row)
        attention += context.attention_weights[index] * (cosine * cosine) * (cosine * cosine)
    values[ids.ATTENTION] = attention
    candidate.dislike_score = -dislikes.compute_penalty(
        cosines[_DISLIKED], cosines[_LIKED], context
    )


@kernel
def compare_categories(item: ItemRecord, preferences: Preferences, values: Array[float]) -> None:
    """Write how the item's categories fit the user's long-term and recent ones."""
    mean, baseline = preferences.item_mean, preferences.item_mean.global_weight + 1e-9
    values[ids.PREFERENCE] = (mean.posterior + 1e-9) / baseline
    values[ids.DIFFUSED] = (mean.spread_posterior + 1e-9) / baseline
    best_lift = float32(item.category_count == 0)
    recent_log_lift = covered = float32(0)
    for row in item.categories[: item.category_count]:
        entry = preferences.categories[row]
        scale, share = float32(1) / entry.global_weight, entry.recent_share
        recent_lift = float32(0.25) + float32(0.4) * share * scale
        best_lift = max(best_lift, entry.posterior * scale)
        recent_log_lift += fast_log(recent_lift)
        covered += share * share * share
    values[ids.BEST_PREFERENCE] = best_lift
    values[ids.RECENT_CATEGORIES] = recent_log_lift / max(item.category_count, 1)
    values[ids.MISSING_CATEGORY] = preferences.recent_focus - covered


@kernel
def describe_repeats(
    user: UserRecord, seen: SeenItem, context: UserContext, values: Array[float]
) -> None:
    """Write how often, how lately and at what interval the user has chosen an item."""
    age = 1 + abs(context.time - seen.time)
    values[ids.REPEATS] = 1 + seen.count
    values[ids.REPEAT_TIME] = 1 / age
    values[ids.REPEAT_EVENTS] = 1 / (user.interaction_count - seen.interaction_index)
    values[ids.REPEAT_SESSIONS] = 1 / (1 + sessions.count_sessions_since(seen, context.session))
    values[ids.REPEAT_SHARE] = seen.count / (1 + context.session)
    if seen.interval_code:
        values[ids.INTERVAL] = sessions.MAX_LOG_INTERVAL - sessions.get_log_interval(seen)
        values[ids.OVERDUE] = max(
            sessions.DUE_OFFSET + fast_log(age) - sessions.get_log_interval(seen), 0.5
        )
