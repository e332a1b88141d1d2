"""Ranks the items that complete a basket.

    odds(j) = (max(v_j - e_j² / (e_j + c), 0) + w · p_j) · trend_j^t

v_j is the root of the baskets' score. e_j is what it would be by chance: the item's share of all
lines, times the sum of v. So an item that goes with everything, such as milk, loses most of its
votes. p_j is the ranker's probability with the basket at the end of the user's history. It brings
in their own taste and the context, and decides where few baskets have voted.
"""

import math
from typing import NamedTuple

from slatestream.jit import Array, kernel
from slatestream.models.numerics import fast_log
from slatestream.models.ranking import probit
from slatestream.models.retrieval import baskets
from slatestream.models.retrieval.candidates import BASKETS, add_top_k
from slatestream.models.retrieval.eligibility import is_eligible
from slatestream.state.model_state import ModelState
from slatestream.state.workspace import (
    BasketVotes,
    Candidate,
    Candidates,
    Eligibility,
    get_position,
)


class Hyperparameters(NamedTuple):
    candidate_count: int = 60
    """By votes, beyond the slate's size."""
    half_discount_share: float = 0.3
    """c."""
    ranker_weight: float = 0.25
    """w."""
    trend_exponent: float = 0.3
    """t, of the item's share of the latest lines over its share of ten times as many."""
    trend_smoothing: float = 0.5
    """In lines."""


PARAMS = Hyperparameters()


@kernel
def add_voted_items(
    state: ModelState, eligibility: Eligibility, votes: BasketVotes, k: int, candidates: Candidates
) -> None:
    items, scores, count = candidates.source_items, candidates.source_scores, 0
    for vote in votes.votes[: votes.count]:
        if vote.score > 0 and is_eligible(state, eligibility, vote.item):
            items[count], scores[count] = vote.item, fast_log(vote.score)
            count += 1
    add_top_k(state, eligibility, items, count, PARAMS.candidate_count + k, BASKETS, candidates)


@kernel
def score_candidates(state: ModelState, votes: BasketVotes, candidates: Array[Candidate]) -> None:
    """Replace each candidate's `score` and `relevance`, and write what its `basket_score` added."""
    totals, vote_total = state.totals, 0.0
    for vote in votes.votes[: votes.count]:
        vote_total += math.sqrt(vote.score) * (not vote.is_held)
    recent_total, long_total = baskets.get_line_total(totals, 0), baskets.get_line_total(totals, 1)
    for candidate in candidates:
        item, position = state.items[candidate.item], get_position(votes.positions, candidate.item)
        recent_count = baskets.get_line_count(item, totals, 0)
        usual_count = baskets.get_line_count(item, totals, 1) * recent_total / long_total
        trend = (recent_count + PARAMS.trend_smoothing) / (usual_count + PARAMS.trend_smoothing)
        share = math.sqrt(votes.votes[position].score) if position >= 0 else 0.0
        chance_share = vote_total * recent_count / recent_total
        odds = max(share - chance_share**2 / (chance_share + PARAMS.half_discount_share), 0)
        odds += PARAMS.ranker_weight * math.exp(probit.log_cdf(candidate.base_score))
        odds *= trend**PARAMS.trend_exponent
        score = probit.invert_log_cdf(math.log(odds / (1 + odds)))
        candidate.basket_score = score - candidate.base_score
        candidate.score = score + candidate.stated_score + candidate.dislike_score
        candidate.relevance = probit.log_cdf(candidate.score)
