"""Fits one user's embedding by Newton's method, with all other parameters fixed."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from slatestream.reference.data import FloatArray

type LossDerivatives = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Maps the item logits to the first and second derivatives of the loss with respect to each."""

MAX_NEWTON_STEPS = 6
"""The iteration limit of `FoldIn.solve`."""
MAX_LOGIT_CHANGE = 3.0
"""The trust region: a step is scaled down so that no logit changes by more than this."""
LOGIT_TOLERANCE = 0.3
"""The iteration stops after a step in which every logit changed by less than this."""


def make_logistic_loss(
    positive_weights: FloatArray, negative_weights: FloatArray
) -> LossDerivatives:
    """Return the derivatives of log loss, given each item's weight as a positive and a negative."""
    total_weights = positive_weights + negative_weights

    def compute_derivatives(logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        probability = expit(logits)
        return total_weights * probability - positive_weights, total_weights * probability * (
            1 - probability
        )

    return compute_derivatives


def make_poisson_loss(counts: FloatArray, exposure: FloatArray) -> LossDerivatives:
    """Return the derivatives of the Poisson loss for `counts`, with a mean of exposure * e^logit.

    This is one output's term in a softmax cross-entropy whose normalisers are fixed.
    """

    def compute_derivatives(logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        expected_counts = exposure * np.exp(logits)
        return expected_counts - counts, expected_counts

    return compute_derivatives


class FoldIn:
    """MAP estimation for logits = `mean_logits` + `jacobian` @ (embedding - mean embedding).

    `jacobian` has shape (n_items, dimension). The prior is the Gaussian fitted to the trained user
    `embeddings`, of shape (n_users, dimension). The solution is restricted to its first
    `axis_count` principal axes.
    """

    def __init__(
        self,
        mean_logits: FloatArray,
        jacobian: FloatArray,
        embeddings: FloatArray,
        axis_count: int = 24,
    ) -> None:
        self._mean_logits, self._mean_embedding = mean_logits, embeddings.mean(axis=0)
        centred = (embeddings - self._mean_embedding) / len(embeddings) ** 0.5
        _, singular_values, directions = np.linalg.svd(centred, full_matrices=False)
        self._axes = (singular_values[:, None] * directions)[:axis_count]
        self._jacobian = self._axes @ jacobian.T

    def solve(self, compute_derivatives: LossDerivatives) -> FloatArray:
        """Return the embedding that minimises the loss plus the negative log prior."""
        coordinates: FloatArray = np.zeros(len(self._axes), np.float32)
        identity = np.eye(len(coordinates), dtype=np.float32)
        logits = self._mean_logits
        for _ in range(MAX_NEWTON_STEPS):
            first_derivatives, second_derivatives = compute_derivatives(logits)
            hessian = (self._jacobian * second_derivatives) @ self._jacobian.T + identity
            step = np.linalg.solve(hessian, self._jacobian @ first_derivatives + coordinates)
            logit_changes = step @ self._jacobian
            max_change = np.abs(logit_changes).max()
            step_size = MAX_LOGIT_CHANGE / max(max_change, MAX_LOGIT_CHANGE)
            coordinates, logits = coordinates - step_size * step, logits - step_size * logit_changes
            if max_change < LOGIT_TOLERANCE:
                break
        embedding: FloatArray = self._mean_embedding + coordinates @ self._axes
        return embedding
