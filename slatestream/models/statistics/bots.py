"""Limits what one user id can change in the shared state, and counts the events held back."""

import math
from typing import NamedTuple

from slatestream.jit import float32, kernel
from slatestream.state.model_state import ModelState
from slatestream.state.schema.learning import UNLEARNED_REASONS
from slatestream.state.schema.sizes import REPORTED_USER_COUNT
from slatestream.state.schema.users import SeenItem, UserRecord
from slatestream.state.watermark import DAY

BOT, REPEATED_ITEM, UNSAMPLED_IMPRESSION = range(len(UNLEARNED_REASONS))


class Hyperparameters(NamedTuple):
    max_daily_events: float = 2_000.0
    """Past this rate, a user's events change only their own state."""
    half_influence_repeats: float = 10.0
    """After this many interactions with one item, a user's next counts half for others."""
    min_influence: float = 0.02
    """An interaction with less trains no shared weight."""


PARAMS = Hyperparameters()


@kernel
def count_activity(user: UserRecord, time: float) -> bool:
    """Count an event, and return whether the user's rate is still a person's."""
    idle_days = float32(min(abs(time - user.last_active_at) / DAY, 30))
    user.daily_event_rate = user.daily_event_rate * math.exp(-idle_days) + 1
    user.last_active_at = time
    user.event_count += 1
    return user.daily_event_rate < PARAMS.max_daily_events


@kernel
def get_influence(seen: SeenItem) -> float:
    """Return the weight, for other users, of one more interaction of this user and item."""
    return 1 / (1 + (seen.count / PARAMS.half_influence_repeats) ** 2)


@kernel
def count_unlearned(state: ModelState, user: UserRecord, user_row: int, reason: int) -> None:
    """Count an event that its user's limit held back, and list the users with the most."""
    reported, users = state.totals.reported_users, state.users
    state.totals.unlearned_counts[reason] += 1
    user.unlearned_count += 1
    lowest = 0
    for index in range(REPORTED_USER_COUNT):
        if reported[index] == user_row:
            return
        if users[reported[index]].unlearned_count < users[reported[lowest]].unlearned_count:
            lowest = index
    if users[reported[lowest]].unlearned_count < user.unlearned_count:
        reported[lowest] = user_row
