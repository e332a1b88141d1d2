"""AUC and log loss of predicted click probabilities, as one term for each shown item.

The mean of a metric's terms is the metric, so `estimate_means` gives its interval, and the
difference of two models' terms gives a paired interval.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

_MIN_PROBABILITY = 1e-6


def compute_terms(
    probabilities: NDArray[np.float64], labels: NDArray[np.bool_]
) -> dict[str, NDArray[np.float64]]:
    """Return the terms of `log_loss`, and of `auc` if `labels` has both classes."""
    clipped = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    terms = {"log_loss": -np.log(np.where(labels, clipped, 1 - clipped))}
    if labels.all() or not labels.any():
        return terms
    return {"auc": _compute_auc_terms(probabilities, labels)} | terms


def _compute_auc_terms(
    scores: NDArray[np.float64], labels: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the AUC plus each item's influence on it. A tie counts as half.

    An item's placement is the share of the other class that it is ordered correctly against.
    The mean placement of either class is the AUC.
    """
    ranks = rankdata(scores)
    positives, negatives = labels.sum(), (~labels).sum()
    placements = np.empty(len(scores))
    placements[labels] = (ranks[labels] - rankdata(scores[labels])) / negatives
    placements[~labels] = 1 - (ranks[~labels] - rankdata(scores[~labels])) / positives
    auc = placements[labels].mean()
    class_sizes = np.where(labels, positives, negatives)
    terms: NDArray[np.float64] = auc + (placements - auc) * len(scores) / class_sizes
    return terms
