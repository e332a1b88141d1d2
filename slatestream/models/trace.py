"""A copy of what the pipeline's stages wrote for one slate, from which it is explained."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr, ndtri_exp

from slatestream.jit import Array, Matrix, RawArray, as_numpy, entry
from slatestream.models.ranking import implicit_ranker, probit
from slatestream.state.model_state import ModelState
from slatestream.state.rules import CompiledRules
from slatestream.state.schema.features import FEATURES
from slatestream.state.schema.sizes import BASIS_SIZE, FEATURE_COUNT
from slatestream.state.workspace import Candidate, Workspace


class Trace(NamedTuple):
    candidates: RawArray
    """Their `workspace.Candidate` records."""
    picked_indexes: list[int]
    """Of the slate's items, in `candidates`."""
    contributions: dict[str, RawArray]
    """What each feature, by name, adds to each candidate's probit score."""
    anchors: list[list[int]]
    """For each pick, the user's items whose paths voted for it, the strongest first."""


def copy_trace(state: ModelState, workspace: Workspace, rules: CompiledRules) -> Trace:
    """Return the trace of the one request that `workspace` has just served."""
    candidates = as_numpy(workspace.candidates.records)[: workspace.candidates.count].copy()
    pick_count = as_numpy(workspace.requests)["pick_count"][0]
    picks = as_numpy(workspace.picks)[:pick_count]
    items = picks["item"].tolist()
    if len(rules.basket):
        terms = _attribute_base_scores(state, workspace, candidates)
        contributions = _name_terms(terms, candidates) | {
            "bought together": candidates["basket_score"]
        }
        anchors = _list_basket_anchors(workspace, items)
    else:
        contributions = _compute_contributions(state, workspace, candidates)
        anchors = [_list_anchors(state, workspace, item) for item in items]
    return Trace(candidates, picks["candidate"].tolist(), contributions, anchors)


def _name_terms(terms: RawArray, candidates: RawArray) -> dict[str, RawArray]:
    return dict(zip((feature.name for feature in FEATURES), terms.T, strict=True)) | {
        "like a disliked item": candidates["dislike_score"],
        "stated preference": candidates["stated_score"],
    }


def _compute_contributions(
    state: ModelState, workspace: Workspace, candidates: RawArray
) -> dict[str, RawArray]:
    rankers, has_impressions = as_numpy(state.rankers), as_numpy(state.totals)["impression_count"]
    terms = _attribute_base_scores(state, workspace, candidates)
    terms *= rankers["base_score_weight"]["mean"]
    if has_impressions:
        bases = np.empty((len(candidates), BASIS_SIZE), np.float32)
        _expand_bases(candidates, bases)
        products = rankers["ctr_weights"]["mean"] * bases
        terms += products.reshape(-1, BASIS_SIZE // FEATURE_COUNT, FEATURE_COUNT).sum(axis=1)
    contributions = _name_terms(terms, candidates)
    if has_impressions:
        contributions["click rate"] = as_numpy(state.items)["ctr_bias"]["mean"][candidates["item"]]
        contributions["category click rate"] = candidates["category_score"]
    return contributions


def _attribute_base_scores(
    state: ModelState, workspace: Workspace, candidates: RawArray
) -> RawArray:
    """Split each base score's difference from the mean candidate's among the features.

    Each nonlinearity is replaced by its secant between the two (DeepLIFT; Shrikumar et al., 2017),
    so a candidate's terms add up to that difference.
    """
    ranker, features = as_numpy(state.implicit_ranker), candidates["features"].astype(np.float64)
    layers, context = ranker["averaged"], as_numpy(workspace.context.request_features)
    mean_features = features.sum(axis=0) / max(len(features), 1)
    weights = layers["feature_weights"] * implicit_ranker.IS_INPUT[:, None]
    reference = (mean_features - ranker["feature_means"]) @ weights
    reference += context @ layers["context_weights"]
    deviations = features - mean_features
    changes = deviations @ weights
    floors = implicit_ranker.FLOORS
    gains = _divide((reference + changes).clip(floors) - reference.clip(floors), changes)
    gains *= as_numpy(workspace.ranker_scratch)["unit_weights"]
    terms: RawArray = deviations * (gains @ weights.T)
    return terms * _compute_probit_slopes(candidates["base_score"], terms.sum(axis=1))[:, None]


def _compute_probit_slopes(base_scores: RawArray, log_changes: RawArray) -> RawArray:
    """Return the secant of the base score by the log probability, over each of `log_changes`."""
    reference_scores = ndtri_exp(np.minimum(log_ndtr(base_scores) - log_changes, -1e-3))
    return _divide(base_scores - reference_scores, log_changes)


def _divide(numerators: RawArray, denominators: RawArray) -> RawArray:
    quotients: RawArray = numerators / np.where(denominators, denominators, np.inf)
    return quotients


def _list_anchors(state: ModelState, workspace: Workspace, item: int) -> list[int]:
    neighbors = workspace.context.neighbors
    count = neighbors.path_count
    holds_item = (as_numpy(neighbors.path_items)[:, :count] == item + 1).any(axis=0)
    path_weights = as_numpy(neighbors.path_weights)[:count]
    votes = np.bincount(as_numpy(neighbors.path_anchors)[:count], holds_item * path_weights)
    order = [index for index in np.argsort(-votes, kind="stable") if votes[index] > 0]
    anchors = dict.fromkeys(as_numpy(workspace.context.history)["items"][order].tolist())
    return [anchor for anchor in anchors if as_numpy(state.items)["is_initialized"][anchor]]


def _list_basket_anchors(workspace: Workspace, items: list[int]) -> list[list[int]]:
    votes = as_numpy(workspace.basket_votes.votes)[: workspace.basket_votes.count]
    return [votes["best_anchor"][votes["item"] == item].tolist() for item in items]


@entry
def _expand_bases(candidates: Array[Candidate], bases: Matrix[float]) -> None:
    for index in range(len(candidates)):
        probit.expand_basis(candidates[index].features, bases[index])
