"""Diversity and novelty of the slates that were served.

The distance between two items is 1 - the cosine of their category indicators. It depends on no
model, so the metrics of different models are comparable.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from slatestream.evaluation.metrics.intervals import encode_keys

type Floats = NDArray[np.float64]
type ItemDescription = tuple[Sequence[str], float]
"""An item's categories, and its count of clicks and ratings."""


class Diversity(Struct, frozen=True):
    """A metric is None where it is undefined, such as on items without categories."""

    categories_per_slate: float | None = None
    intra_list: float | None = None
    """Mean distance between two items of one slate."""
    temporal: float | None = None
    """Mean distance between an item of a slate and one of that user's previous slate."""
    turnover: float | None = None
    """Share of a slate's items that were not on that user's previous slate."""
    coverage: float | None = None
    """Share of the catalogue that was on any slate."""
    gini: float | None = None
    """Gini coefficient of exposure: 0 if all items get the same, and 1 if one gets it all."""
    novelty: float | None = None
    """Mean of -log2(an item's share of all clicks and ratings), in bits."""


def compute_diversity(
    slates: Sequence[Sequence[str]],
    users: Iterable[Hashable],
    describe_item: Callable[[str], ItemDescription],
    *,
    catalogue_size: int,
    interaction_count: float,
) -> Diversity:
    """Return the metrics of `slates`, which are in the order that they were served to `users`."""
    matrix = SlateMatrix(slates, users, describe_item)
    if not len(matrix.exposure_counts):
        return Diversity()
    per_slate = matrix.compute_per_slate(interaction_count)
    means = {name: _average_defined(values) for name, values in per_slate.items()}
    return Diversity(**means, **matrix.compute_aggregate(catalogue_size))


def compute_gini(exposure_counts: ArrayLike) -> float:
    """Return sum_j (2j - n - 1) x_j / (n - 1), over the shares x_1 <= ... <= x_n of all items."""
    sorted_counts = np.sort(np.asarray(exposure_counts, np.float64))
    n, total = len(sorted_counts), sorted_counts.sum()
    if n < 2 or not total:
        return 0.0
    return float((2 * np.arange(1, n + 1) - n - 1) @ sorted_counts / (total * (n - 1)))


class SlateMatrix:
    """Holds slates as sparse matrices, so that no metric needs a loop over pairs of items."""

    def __init__(
        self,
        slates: Sequence[Sequence[str]],
        users: Iterable[Hashable],
        describe_item: Callable[[str], ItemDescription],
    ) -> None:
        self._slate_items, items = _build_indicator_matrix(slates)  # slates x items
        descriptions = [describe_item(item) for item in items]
        self._item_categories, _ = _build_indicator_matrix(  # items x categories
            [dict.fromkeys(categories) for categories, _ in descriptions]
        )
        self._interaction_counts = np.array([count for _, count in descriptions], np.float64)
        self.exposure_counts: Floats = self._slate_items.sum(axis=0)

        user_codes = encode_keys(users)[0]
        order = np.argsort(user_codes, kind="stable")
        is_same_user = user_codes[order[1:]] == user_codes[order[:-1]]
        self._current_rows, self._previous_rows = order[1:][is_same_user], order[:-1][is_same_user]

    def compute_aggregate(self, catalogue_size: int) -> dict[str, float]:
        """Return the metrics of all slates together: coverage and the Gini coefficient."""
        shown_count = len(self.exposure_counts)
        counts = np.pad(self.exposure_counts, (0, max(catalogue_size - shown_count, 0)))
        return {"coverage": shown_count / len(counts), "gini": compute_gini(counts)}

    def compute_per_slate(self, interaction_count: float) -> dict[str, Floats]:
        """Return the metrics that have a value for each slate, with NaN where it is undefined."""
        slate_items, current, previous = self._slate_items, self._current_rows, self._previous_rows
        lengths = slate_items.sum(axis=1)
        category_counts = self._item_categories.sum(axis=1)
        # With unit vectors, the cosines of all pairs add up to the dot product of their sums.
        unit_vectors = self._item_categories.multiply(1 / np.sqrt(category_counts.clip(1))[:, None])
        vector_sums = csr_array(slate_items @ unit_vectors)
        categorized = slate_items @ (category_counts > 0).astype(np.float64)
        self_information = np.log2(max(interaction_count, 1) / self._interaction_counts.clip(1))

        intra_list = 1 - _divide_or_nan(
            _dot_rows(vector_sums, vector_sums) - categorized, categorized * (categorized - 1)
        )
        temporal, turnover = np.full((2, len(lengths)), np.nan)
        temporal[current] = 1 - _divide_or_nan(
            _dot_rows(vector_sums[current], vector_sums[previous]),
            categorized[current] * categorized[previous],
        )
        turnover[current] = 1 - _divide_or_nan(
            _dot_rows(slate_items[current], slate_items[previous]), lengths[current]
        )
        categories_per_slate = np.diff(vector_sums.indptr) * (1.0 if categorized.any() else np.nan)
        return {
            "categories_per_slate": categories_per_slate,
            "intra_list": intra_list.clip(0),
            "temporal": temporal.clip(0),
            "turnover": turnover,
            "novelty": _divide_or_nan(slate_items @ self_information, lengths),
        }


def _build_indicator_matrix(rows: Sequence[Iterable[str]]) -> tuple[csr_array, list[str]]:
    """Return a 0/1 matrix with a column for each distinct name in `rows`, and those names."""
    row_tuples = [tuple(row) for row in rows]
    columns, names = encode_keys(chain.from_iterable(row_tuples))
    row_starts = np.cumsum([0, *map(len, row_tuples)])
    shape = (len(row_tuples), len(names))
    return csr_array((np.ones(len(columns)), columns, row_starts), shape), names


def _dot_rows(left: csr_array, right: csr_array) -> Floats:
    return np.asarray(left.multiply(right).sum(axis=1), np.float64)


def _divide_or_nan(numerators: Floats, denominators: Floats) -> Floats:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _average_defined(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None
