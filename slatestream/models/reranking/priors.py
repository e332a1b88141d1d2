"""PRIN's item prior (Landin et al., ECIR 2019), which the `novelty` setting weighs.

PRIN ranks by p(u|i)·p(i). Relevance is p(i|u), which is p(u|i) times indegree, so replacing that
with another prior adds log p(i) - log indegree. `novelty` is the share of this that is added.

Indegree, its complement and the uniform prior are exact at every event. The five centralities
are recomputed as events arrive, on the latest items of the most recently active users.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from slatestream.config import Prior
from slatestream.jit import Array, kernel
from slatestream.models.numerics import fast_log
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemRecord
from slatestream.state.tables import StateTables
from slatestream.state.workspace import Candidate
lazy from slatestream.models.reranking.centrality import compute_log_prior

INDEGREE, UNIFORM, COMPLEMENT, CENTRALITY = range(4)
_EXACT_KINDS = {"indegree": INDEGREE, "uniform": UNIFORM, "complement": COMPLEMENT}


class Hyperparameters(NamedTuple):
    smoothing: float = 5.0
    """Interactions added to each item, so that `novelty` does not favor untried ones."""
    sampled_user_count: int = 4_000
    max_refresh_interval: int = 64
    """Training steps between two computations of a centrality. A new model's are closer."""
    max_log_ratio: float = 5.0


PARAMS = Hyperparameters()


def get_prior_kind(prior: Prior) -> int:
    return _EXACT_KINDS.get(prior, CENTRALITY)


@kernel
def score_novelty(state: ModelState, novelty: float, candidates: Array[Candidate]) -> None:
    """Write each candidate's `novelty`: what the prior adds, against the average candidate."""
    kind, max_count, total = state.settings.prior_kind, state.totals.max_weighted_count, 0.0
    for candidate in candidates:
        candidate.novelty = novelty * _get_log_ratio(state.items[candidate.item], kind, max_count)
        total += candidate.novelty
    for candidate in candidates:
        candidate.novelty -= total / len(candidates)


@kernel
def _get_log_ratio(item: ItemRecord, kind: int, max_count: float) -> float:
    """Return log p(i) - log indegree, up to a constant."""
    log_indegree = fast_log(item.weighted_count + PARAMS.smoothing)
    if kind == UNIFORM:
        return -log_indegree
    if kind == COMPLEMENT:
        return fast_log(max_count - item.weighted_count + PARAMS.smoothing) - log_indegree
    return float(item.log_prior_ratio) if kind == CENTRALITY else 0.0


def refresh_if_due(tables: StateTables, prior: Prior) -> None:
    step_count = int(tables.totals["training_step_count"])
    if get_prior_kind(prior) == CENTRALITY and step_count >= tables.totals["prior_due_step"]:
        refresh_centrality(tables, prior)
        interval = min(1 + step_count // 8, PARAMS.max_refresh_interval)
        tables.totals["prior_due_step"] = step_count + interval


def refresh_centrality(tables: StateTables, prior: Prior) -> None:
    """Store each item's log centrality over its indegree, in a sample of the graph."""
    users, item_count = tables.users.get_used_rows(), int(tables.totals["item_count"])
    by_recency = np.argsort(-users["last_active_at"], kind="stable")
    sampled = by_recency[users["interaction_count"][by_recency] > 0][: PARAMS.sampled_user_count]
    histories = users["history"][sampled]
    user_indexes, slots = np.nonzero(histories["feedback_weight"] > 0)
    if not len(user_indexes):
        return
    edges = (np.ones(len(user_indexes)), (user_indexes, histories["item"][user_indexes, slots]))
    graph = csr_array(edges, shape=(len(histories), item_count)).sign()
    has_edges = graph.sum(axis=0) > 0
    ratios = compute_log_prior(prior, graph) - compute_log_prior("indegree", graph)
    ratios = np.clip(
        ratios - np.median(ratios[has_edges]), -PARAMS.max_log_ratio, PARAMS.max_log_ratio
    )
    tables.items.write(slice(item_count), log_prior_ratio=np.where(has_edges, ratios, 0))
