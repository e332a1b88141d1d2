"""The candidates that a request's rules need, which relevance alone would not propose."""

from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.models.preferences import conversion
from slatestream.models.retrieval import caps
from slatestream.models.retrieval.candidates import (
    RULES,
    add_candidate,
    add_top_k,
    append_candidate,
)
from slatestream.models.retrieval.scan import build_histogram, select_top_k
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CLICKS, CompiledRules
from slatestream.state.workspace import MAX_CANDIDATES, Candidates, Eligibility, Scan, get_position


class Hyperparameters(NamedTuple):
    lifted_count: int = 60
    """Candidates by retrieval score with boosts and the objective, beyond the slate's size."""
    spread_count: int = 30
    """The same for candidates that are spread over the values of `max_per`."""
    spread_factor: int = 2
    """Those may exceed each limit by this factor, so that the ranker has a choice."""


PARAMS = Hyperparameters()


@kernel
def compute_lifts(state: ModelState, rules: CompiledRules, scan: Scan) -> None:
    """Write what boosts and the objective add to the log score of each scanned item."""
    scan.has_lifts = len(rules.log_boosts) > 0 or rules.objective != CLICKS
    for index in range(scan.count if scan.has_lifts else 0):
        item = scan.items[index]
        scan.lifts[index] = rules.log_boosts[item] if len(rules.log_boosts) else 0.0
        if rules.objective != CLICKS:
            scan.lifts[index] += conversion.compute_log_return(state, item, rules.objective)


@kernel
def add_rule_candidates(
    state: ModelState,
    eligibility: Eligibility,
    scan: Scan,
    rules: CompiledRules,
    k: int,
    candidates: Candidates,
) -> None:
    for pin in rules.pins:
        add_candidate(state, eligibility, pin.item, RULES, candidates)
    if scan.has_lifts:
        for index in range(scan.count):
            candidates.source_scores[index] = scan.scores[index] + scan.lifts[index]
        count = PARAMS.lifted_count + k
        add_top_k(state, eligibility, scan.items, scan.count, count, RULES, candidates)
    if len(rules.cap_limits):
        caps.reset_counts(rules)
        add_within_caps(scan, rules, PARAMS.spread_factor, PARAMS.spread_count + k, candidates)


@kernel
def add_within_caps(
    scan: Scan, rules: CompiledRules, limit_factor: int, count: int, candidates: Candidates
) -> bool:
    """Add up to `count` of the best other items that fit the caps together with those counted.

    Returns whether it added any.
    """
    items, scores, top_items = (
        candidates.source_items,
        candidates.source_scores,
        candidates.top_items,
    )
    first_count, end_count = candidates.count, min(candidates.count + count, MAX_CANDIDATES)
    while candidates.count < end_count:
        listed_count = 0
        for index in range(scan.count):
            item = scan.items[index]
            is_new = get_position(candidates.positions, item) < 0
            if is_new and caps.has_capacity(rules, item, limit_factor):
                lift = scan.lifts[index] if scan.has_lifts else 0.0
                items[listed_count], scores[listed_count] = item, scan.scores[index] + lift
                listed_count += 1
        if listed_count == 0:
            break
        build_histogram(scores, listed_count, candidates.histogram)
        top_count = select_top_k(
            items, scores, listed_count, candidates.histogram, count, top_items
        )
        for item in top_items[:top_count]:
            if candidates.count < end_count and caps.has_capacity(rules, item, limit_factor):
                caps.count_item(rules, item)
                append_candidate(candidates, item, RULES)
    return candidates.count > first_count
