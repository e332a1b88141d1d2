"""Learns from the stream whether users return to items, unless the `repeats` setting says."""

from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.models.actions import CLICK, PURCHASE, Action
from slatestream.state.model_state import LEARNED_REPEATS, ModelState
from slatestream.state.schema.learning import Totals
from slatestream.state.schema.users import PURCHASED, SeenItem
from slatestream.state.watermark import MINUTE


class Hyperparameters(NamedTuple):
    horizon: float = 20_000.0
    """Interactions over which the share of returns is taken."""
    on_share: float = 0.05
    off_share: float = 0.025
    """It is below `on_share`, so that the decision does not oscillate."""
    min_return_count: float = 10.0
    """Returns needed beyond `on_share`."""
    funnel_seconds: float = 30 * MINUTE
    """A weighted click this soon after another on the item is a cart add, and no return."""


PARAMS = Hyperparameters()


@kernel
def are_allowed(state: ModelState, requested: int) -> bool:
    """Return whether a slate may hold an item that its user has clicked or rated.

    `requested` is 0 or 1, or `LEARNED_REPEATS` if the request leaves it to the setting.
    """
    setting = state.settings.repeats if requested == LEARNED_REPEATS else requested
    return state.totals.users_repeat if setting == LEARNED_REPEATS else setting != 0


@kernel
def count_interaction(totals: Totals, seen: SeenItem, action: Action, influence: float) -> None:
    """Update the decision. `seen` is the pair before `action`."""
    is_soon = abs(action.time - seen.time) < PARAMS.funnel_seconds
    is_return = action.kind == CLICK and seen.key != 0 and not (is_soon and action.value > 1)
    is_return |= action.kind == PURCHASE and seen.flags & PURCHASED != 0 and not is_soon
    decay_factor = 1 - influence / PARAMS.horizon
    totals.interaction_mass = decay_factor * totals.interaction_mass + influence
    totals.repeat_mass = decay_factor * totals.repeat_mass + influence * is_return
    if totals.repeat_mass > PARAMS.on_share * totals.interaction_mass + PARAMS.min_return_count:
        totals.users_repeat = True
    elif totals.repeat_mass < PARAMS.off_share * totals.interaction_mass:
        totals.users_repeat = False
