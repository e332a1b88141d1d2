"""Clicks and ratings as arrays, which is the training data of the reference models."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.floating[Any]]  # stored arrays are float32
type SparseMatrix = sparse.csr_array[np.float32]

MAX_RATING = 5
"""The models work on ratings from 0 to `MAX_RATING`, whatever the log's `rating_scale` is."""
DEFAULT_MEAN_RATING = 3.0
"""The global mean that a rating model uses until it has been trained on a rating."""
RATING_CENTRE = 3.5
"""The rating that maps to a network input of 0."""
RATING_SPREAD = 1.5
"""The rating difference that maps to a network input difference of 1."""
MIN_RECENCY_WEIGHT = 1e-3
"""The lower bound on the weight of an old event in a user's history."""
MAX_RESAMPLING_ROUNDS = 8
"""The number of times that a negative sample is redrawn if its user has interacted with it."""
INITIAL_FACTOR_STD = 0.01
"""The standard deviation of a new user's or item's latent factors."""


@dataclass(frozen=True)
class Interactions:
    """Parallel arrays with one row per event, oldest first. User and item indices start at 0."""

    users: IntArray
    items: IntArray
    times: NDArray[np.float64]
    ratings: FloatArray
    """Each event's rating, rescaled to at most `MAX_RATING`, or NaN for a click."""
    n_users: int
    n_items: int

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | IntArray | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            users=self.users[rows],
            items=self.items[rows],
            times=self.times[rows],
            ratings=self.ratings[rows],
        )

    def filter_ratings(self) -> Self:
        """Return the rating events, without the clicks."""
        return self[~np.isnan(self.ratings)]

    def get_centred_ratings(self) -> FloatArray:
        """Return the ratings as network inputs, from about -1 to 1. A click maps to 0."""
        return np.nan_to_num((self.ratings - RATING_CENTRE) / RATING_SPREAD).astype(np.float32)

    def matrix(self) -> SparseMatrix:
        """Return the binary (n_users, n_items) matrix, with 1 for each pair that has an event."""
        ones = np.ones(len(self), np.float32)
        matrix = sparse.csr_array((ones, (self.users, self.items)), (self.n_users, self.n_items))
        matrix.data[:] = 1
        return matrix

    def to_rating_matrix(self) -> SparseMatrix:
        """Return the (n_users, n_items) matrix of latest ratings. A click is `MAX_RATING`."""
        _, offsets_from_end = np.unique(
            (self.users * self.n_items + self.items)[::-1], return_index=True
        )
        latest_events = self[len(self) - 1 - offsets_from_end]
        values = np.nan_to_num(latest_events.ratings, nan=MAX_RATING)
        return sparse.csr_array(
            (values, (latest_events.users, latest_events.items)), (self.n_users, self.n_items)
        )


def compute_recency_weights(past: Interactions, half_life: float) -> FloatArray:
    """Return a weight for each event of `past`: 1 for the latest, halved every `half_life`."""
    ages = np.arange(len(past), dtype=np.float32)[::-1]
    return np.exp2(-ages / half_life).clip(min=MIN_RECENCY_WEIGHT)


def sample_negatives(
    user_items: SparseMatrix, users: IntArray, rng: np.random.Generator
) -> IntArray:
    """Sample one item for each of `users`, uniformly from the zeros in its `user_items` row.

    Rejection sampling stops after `MAX_RESAMPLING_ROUNDS`, so a user who has interacted with nearly
    every item may get a positive.
    """
    items = rng.integers(user_items.shape[1], size=len(users))
    pending_rows = np.arange(len(users))
    for _ in range(MAX_RESAMPLING_ROUNDS):
        if not len(pending_rows):
            break
        pending_rows = pending_rows[user_items[users[pending_rows], items[pending_rows]] > 0]
        items[pending_rows] = rng.integers(user_items.shape[1], size=len(pending_rows))
    return items


def select_top_k(scores: FloatArray, k: int) -> IntArray:
    """Return the indices of the `k` highest `scores`, best first, excluding scores of -inf."""
    indices = np.argpartition(-scores, k)[:k] if k < len(scores) else np.arange(len(scores))
    indices = indices[np.lexsort((indices, -scores[indices]))]
    return indices[scores[indices] > -np.inf]


def extend_factors(factors: FloatArray, row_count: int, rng: np.random.Generator) -> FloatArray:
    """Return a copy of `factors`, extended to `row_count` rows with small random values."""
    new_rows = rng.normal(0, INITIAL_FACTOR_STD, (row_count - len(factors), factors.shape[1]))
    return np.concatenate([factors, new_rows], dtype=np.float32)
