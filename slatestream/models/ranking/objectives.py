"""What a request's objective and boosts add to each candidate's log click probability."""

from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.numerics import draw_normal
from slatestream.models.preferences import conversion
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CLICKS, CompiledRules
from slatestream.state.workspace import Candidate


class Hyperparameters(NamedTuple):
    initial_extra_weight: float = 0.5
    """Of the objective, until impressions give click rates.

    The probabilities of choices also hold what the site showed, so they differ more than those.
    """
    half_decay_examples: float = 500.0


PARAMS = Hyperparameters()


@kernel
def score_candidates(
    state: ModelState,
    rules: CompiledRules,
    exploration: float,
    seed: int,
    candidates: Array[Candidate],
) -> None:
    """Write `objective` and `boost`, and add an upward draw of the conversion rate."""
    trained_share = state.totals.closed_count / PARAMS.half_decay_examples
    weight = 1 + PARAMS.initial_extra_weight / (
        1 + trained_share * (state.totals.impression_count > 0)
    )
    for candidate in candidates:
        row = candidate.item
        candidate.boost = rules.log_boosts[row] if len(rules.log_boosts) else 0.0
        candidate.objective = 0
        if rules.objective != CLICKS:
            candidate.objective = weight * conversion.compute_log_return(
                state, row, rules.objective
            )
            deviation = conversion.get_log_rate_deviation(state.items[row])
            candidate.exploration += exploration * deviation * abs(draw_normal(seed + 1, row))
        candidate.is_lifted &= candidate.boost >= 0
