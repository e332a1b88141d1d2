"""The Thompson draw: one sample of each item's bias and of the user's category weights.

Only upward errors are kept (optimistic sampling: May et al., JMLR 2012), since hiding a good
item gives no evidence about it.
"""

import math
from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.numerics import draw_normal, draw_uniform
from slatestream.models.ranking import probit
from slatestream.models.retrieval.candidates import FRESH
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.user_context import UserContext
from slatestream.state.workspace import Candidate


class Hyperparameters(NamedTuple):
    impressions_per_click: float = 10.0
    """This many impressions are as much evidence about an item as one click."""
    lift_rate: float = 0.6
    """The chance of a fresh candidate with no evidence, at an `exploration` of 1."""
    full_slate_size: float = 10.0
    """A shorter slate gives untried items a smaller chance, in proportion."""
    max_penalty: float = 0.2
    """An item that loses more for being like the user's dislikes is not lifted."""


PARAMS = Hyperparameters()


@kernel
def draw_exploration(
    state: ModelState,
    context: UserContext,
    exploration: float,
    k: int,
    candidates: Array[Candidate],
) -> None:
    """Write each candidate's `exploration`: what the draw adds to its relevance."""
    for candidate in candidates:
        candidate.exploration, candidate.is_lifted = 0, False
        if exploration > 0:
            item = state.items[candidate.item]
            variance = item.ctr_bias.variance / (1 + item.ctr_bias.variance * item.weighted_count)
            error = math.sqrt(variance) * abs(draw_normal(context.seed, int(candidate.item)))
            error += candidate.category_draw
            drawn_relevance = probit.log_cdf(candidate.score + exploration * error)
            candidate.exploration = max(drawn_relevance - candidate.relevance, 0)
    probability = exploration * PARAMS.lift_rate * min(k / PARAMS.full_slate_size, 1)
    _lift_untried_items(state.items, context.seed, probability, candidates)


@kernel
def _lift_untried_items(
    items: Array[ItemRecord],
    seed: int,
    probability: float,
    candidates: Array[Candidate],
) -> None:
    """Draw from the second component of an untried item's prior: it is as good as the best.

    Such an item scores low only for lack of clicks, which a Gaussian draw cannot undo. The
    component's probability falls with the evidence. The slate's selection then lifts the item.
    """
    for candidate in candidates:
        is_acceptable = (
            candidate.stated_score >= 0 and candidate.dislike_score > -PARAMS.max_penalty
        )
        if candidate.sources & FRESH and is_acceptable:
            item, counter = items[candidate.item], -1024 - int(candidate.item)
            evidence = item.weighted_count + item.exposure_count / PARAMS.impressions_per_click
            candidate.is_lifted = draw_uniform(seed, counter) < probability / (1 + evidence) ** 2
