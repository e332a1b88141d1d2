"""Means with confidence intervals, from a Poisson bootstrap over users.

One user's events are correlated, so resampling events would give intervals that are too narrow.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit


class Hyperparameters(NamedTuple):
    quantiles: tuple[float, float] = (0.025, 0.975)
    """The bounds of an interval, as quantiles of the sampling distribution."""
    resample_count: int = 1_000
    """Bootstrap resamples behind each interval."""
    max_group_count: int = 1_000
    """More users than this are resampled in groups, which keeps the variance and bounds cost."""


PARAMS = Hyperparameters()


class Estimate(Struct, frozen=True):
    """A metric's value and its 95% interval, which has zero width if there is only one user."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return (self.high - self.low) / 2


type Estimates = dict[str, Estimate]
"""Maps a metric's name to its estimate."""


def encode_keys[Key: Hashable](keys: Iterable[Key]) -> tuple[NDArray[np.int64], list[Key]]:
    """Return each key's code, assigned in order of appearance, and the distinct keys."""
    code_by_key: dict[Key, int] = {}
    codes = [code_by_key.setdefault(key, len(code_by_key)) for key in keys]
    return np.array(codes, np.int64), list(code_by_key)


def estimate_means(columns: Mapping[str, ArrayLike], users: Iterable[Hashable]) -> Estimates:
    """Return the mean of each column, whose rows belong to `users`, or {} if there are no rows."""
    groups = encode_keys(users)[0] % PARAMS.max_group_count
    if not len(groups) or not columns:
        return {}
    group_sizes = np.bincount(groups)
    weights = _draw_bootstrap_weights()[:, : len(group_sizes)]
    resample_sizes = weights @ group_sizes
    is_nonempty = resample_sizes > 0
    group_sums = np.array(
        [np.bincount(groups, np.asarray(values, np.float64)) for values in columns.values()]
    )
    resampled_means = (group_sums @ weights.T)[:, is_nonempty] / resample_sizes[is_nonempty]
    lows, highs = np.quantile(resampled_means, PARAMS.quantiles, axis=1).tolist()
    means = (group_sums.sum(axis=1) / len(groups)).tolist()
    return {
        name: Estimate(mean, min(low, mean), max(high, mean))
        for name, mean, low, high in zip(columns, means, lows, highs, strict=True)
    }


def estimate_mean(values: ArrayLike, users: Iterable[Hashable]) -> Estimate | None:
    """Return the mean of the `values` that are not NaN, or None if there are none."""
    column = np.asarray(values, np.float64)
    is_defined = ~np.isnan(column)
    return estimate_means({"": column[is_defined]}, compress(users, is_defined.tolist())).get("")


def estimate_paired_differences(
    columns: Mapping[str, NDArray[np.float64]],
    other_columns: Mapping[str, NDArray[np.float64]],
    users: Iterable[Hashable],
) -> Estimates:
    """Return the mean of each of `columns` minus its counterpart, subtracted row by row."""
    return estimate_means({name: columns[name] - other_columns[name] for name in columns}, users)


def estimate_unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """Return `first` minus `second`, which must come from independent samples."""
    difference, margin = first.value - second.value, math.hypot(first.margin, second.margin)
    return Estimate(difference, difference - margin, difference + margin)


def estimate_rmse(errors: ArrayLike, users: Iterable[Hashable]) -> Estimate | None:
    """Return the root mean square of the `errors` that are not NaN, or None if there are none."""
    squared = estimate_mean(np.square(np.asarray(errors, np.float64)), users)
    if squared is None:
        return None
    return Estimate(math.sqrt(squared.value), math.sqrt(squared.low), math.sqrt(squared.high))


def combine_runs(runs: Sequence[Estimates]) -> Estimates:
    """Return means over independent runs, with Student's t intervals. One run keeps its own."""
    if len(runs) == 1:
        return runs[0]
    combined = {}
    for name in runs[0]:
        if all(name in run for run in runs):
            values = np.array([run[name].value for run in runs])
            mean, standard_error = float(values.mean()), values.std(ddof=1) / math.sqrt(len(runs))
            margin = float(stdtrit(len(runs) - 1, PARAMS.quantiles[1]) * standard_error)
            combined[name] = Estimate(mean, mean - margin, mean + margin)
    return combined


@cache
def _draw_bootstrap_weights() -> NDArray[np.float64]:
    """Return how often each group of users is drawn, as resamples x groups."""
    shape = (PARAMS.resample_count, PARAMS.max_group_count)
    return np.random.default_rng(0).poisson(1.0, shape).astype(np.float64)
