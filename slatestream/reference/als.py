"""Alternating least squares: on ratings (Zhou et al., 2008), and on implicit feedback.

    ratings    sum_rated (r_ui - mean - b_u - b_i - p_u . q_i)^2 + L2
    weighted   sum_seen w (1 - p_u . q_i)^2 + sum_unseen c_i (p_u . q_i)^2 + L2

With c_i = 1 the second is Hu, Koren and Volinsky's (ICDM 2008). In eALS (He et al., SIGIR 2016)
c_i grows with the item's popularity, since a missing popular item is a stronger negative.
"""

from itertools import pairwise
from typing import Self

import numpy as np

from slatestream.config import Settings
from slatestream.reference.base import Refitted
from slatestream.reference.data import (
    DEFAULT_MEAN_RATING,
    MAX_RATING,
    FloatArray,
    Interactions,
    SparseMatrix,
    extend_factors,
)


def _solve_ridge(gram: FloatArray, target: FloatArray, l2: float) -> FloatArray:
    return np.linalg.solve(gram + l2 * np.eye(len(gram), dtype=np.float32), target)


def solve_weighted_row(
    positive_factors: FloatArray,
    weight: FloatArray | float,
    negative_weights: FloatArray,
    gram: FloatArray,
    l2: float,
) -> FloatArray:
    """Return the exact weighted least-squares solution for one user or item, of shape (factors,).

    `positive_factors`, of shape (positives, factors), holds the fixed factors of the row's
    positives. `weight` is their w, and `negative_weights` their c. `gram` is the sum of c q q' over
    all columns.
    """
    return _solve_ridge(
        gram + (positive_factors.T * (weight - negative_weights)) @ positive_factors,
        (positive_factors.T * weight).sum(axis=1),
        l2,
    )


def compute_negative_weights(user_items: SparseMatrix, popularity: float) -> FloatArray:
    """Return c_i, proportional to (1 + the item's user count) ** `popularity`, with a mean of 1."""
    weights: FloatArray = (user_items.sum(axis=0) + 1) ** popularity
    return weights / weights.mean()


def fit_weighted_als(
    user_items: SparseMatrix,
    item_factors: FloatArray,
    negative_weights: FloatArray,
    *,
    weight: float,
    l2: float,
    sweeps: int,
) -> tuple[FloatArray, FloatArray]:
    """Return the user and item factors after `sweeps` sweeps, starting from `item_factors`."""

    def solve_rows(
        matrix: SparseMatrix,
        fixed_factors: FloatArray,
        row_weights: FloatArray,
        column_weights: FloatArray,
    ) -> FloatArray:
        gram = (fixed_factors.T * column_weights) @ fixed_factors
        columns_by_row = np.split(matrix.indices, matrix.indptr[1:-1])
        return np.stack(
            [
                solve_weighted_row(
                    fixed_factors[columns],
                    weight,
                    row_weight * column_weights[columns],
                    row_weight * gram,
                    l2,
                )
                for columns, row_weight in zip(columns_by_row, row_weights, strict=True)
            ]
        )

    item_users, ones = user_items.T.tocsr(), np.ones(user_items.shape[0], np.float32)
    for _ in range(sweeps):
        user_factors = solve_rows(user_items, item_factors, ones, negative_weights)
        item_factors = solve_rows(item_users, user_factors, negative_weights, ones)
    return user_factors, item_factors


class RatingFactors:
    """Biased matrix factorisation, fitted by ALS. A click counts as `MAX_RATING`.

    A row of `user_factors` or `item_factors` is a bias followed by `factors` latent factors.
    """

    def __init__(self, factors: int = 20, l2: float = 15) -> None:
        self.user_factors: FloatArray = np.zeros((0, 1 + factors), np.float32)
        self.item_factors, self.mean, self.l2 = self.user_factors, DEFAULT_MEAN_RATING, l2

    def fit(self, data: Interactions, sweeps: int, rng: np.random.Generator) -> Self:
        """Run `sweeps` sweeps on `data`, warm-starting from the current item factors."""
        user_items = data.to_rating_matrix()
        self.mean = float(user_items.data.mean()) if len(data) else self.mean
        item_users = user_items.T.tocsr()
        self.item_factors = extend_factors(self.item_factors, data.n_items, rng)
        for _ in range(sweeps):
            self.user_factors = self._solve_rows(user_items, self.item_factors)
            self.item_factors = self._solve_rows(item_users, self.user_factors)
        return self

    def predict(self, targets: Interactions) -> FloatArray:
        """Return the predicted rating for each (user, item) row of `targets`."""
        p, q = self.user_factors[targets.users], self.item_factors[targets.items]
        ratings: FloatArray = self.mean + p[:, 0] + q[:, 0] + np.vecdot(p[:, 1:], q[:, 1:])
        return ratings

    def fold_in(self, past: Interactions) -> FloatArray:
        """Return every item's predicted rating, for a user whose events are `past`."""
        p = self._solve_row(
            self.item_factors[past.items], np.nan_to_num(past.ratings, nan=MAX_RATING)
        )
        ratings: FloatArray = (
            self.mean + p[0] + self.item_factors[:, 0] + self.item_factors[:, 1:] @ p[1:]
        )
        return ratings

    def _solve_rows(self, ratings: SparseMatrix, fixed_factors: FloatArray) -> FloatArray:
        rows = (slice(*bounds) for bounds in pairwise(ratings.indptr))
        return np.stack(
            [
                self._solve_row(fixed_factors[ratings.indices[row]], ratings.data[row])
                for row in rows
            ]
        )

    def _solve_row(self, fixed_factors: FloatArray, ratings: FloatArray) -> FloatArray:
        design_matrix = np.column_stack(
            [np.ones(len(fixed_factors), np.float32), fixed_factors[:, 1:]]
        )
        return _solve_ridge(
            design_matrix.T @ design_matrix,
            (ratings - self.mean - fixed_factors[:, 0]) @ design_matrix,
            self.l2,
        )


class WeightedALS(Refitted):
    """ALS on implicit feedback. `weight` is w, and `popularity` is the exponent of c_i."""

    half_life = 3.0

    def __init__(
        self,
        settings: Settings,
        *,
        factors: int = 32,
        weight: float = 5,
        l2: float = 20,
        popularity: float = 0,
        sweeps: int = 15,
    ) -> None:
        super().__init__(settings)
        self.weight, self.l2, self.popularity, self.sweeps = weight, l2, popularity, sweeps
        self.item_factors = np.zeros((0, factors), np.float32)

    def _fit(self, data: Interactions) -> None:
        user_items = data.matrix()
        initial_factors = extend_factors(self.item_factors, data.n_items, self.rng)
        self._negative_weights = compute_negative_weights(user_items, self.popularity)
        sweeps = self._get_epoch_count(self.sweeps)
        _, self.item_factors = fit_weighted_als(
            user_items,
            initial_factors,
            self._negative_weights,
            weight=self.weight,
            l2=self.l2,
            sweeps=sweeps,
        )
        self._gram = (self.item_factors.T * self._negative_weights) @ self.item_factors

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        profile = self._profile(past)
        seen_items = np.flatnonzero(profile)
        weights = self.weight * profile[seen_items]
        return self.item_factors @ solve_weighted_row(
            self.item_factors[seen_items],
            weights,
            self._negative_weights[seen_items],
            self._gram,
            self.l2,
        )


class RatingALS(Refitted):
    """ALS on ratings, which ranks items by predicted rating."""

    def __init__(
        self, settings: Settings, *, factors: int = 20, l2: float = 15, sweeps: int = 15
    ) -> None:
        super().__init__(settings)
        self.factors, self.sweeps = RatingFactors(factors, l2), sweeps

    def predict(self, user: str, item: str) -> float:
        item_index = self.history.item_indices.get(item, self.fitted_item_count)
        if item_index >= self.fitted_item_count:
            return self._rescale_rating(self.factors.mean)
        past = self._filter_fitted_items(self.history.get_user_events(user))
        return self._rescale_rating(float(self.factors.fold_in(past)[item_index]))

    def _fit(self, data: Interactions) -> None:
        self.factors.fit(data, self._get_epoch_count(self.sweeps), self.rng)

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        return self.factors.fold_in(past)
