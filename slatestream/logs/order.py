"""Sorts interactions into an order that depends on their content alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_SLICE_ROWS = 100_000


def sort_by_time(frame: pl.DataFrame) -> pl.DataFrame:
    """Sort by time, then by a hash of user and item, then by the other columns.

    Files are often sorted by item within a second, which would leak the next item.
    """
    user_hashes, item_hashes = hash_ids(frame["user"], seed=1), hash_ids(frame["item"], seed=2)
    other_columns = [name for name in frame.columns if name not in ("user", "item", "time")]

    def sort_ties(rows: NDArray[np.intp]) -> pl.DataFrame:
        part = frame[rows]
        users, items = (part[name].to_physical().to_numpy() for name in ("user", "item"))
        return part.sort(
            "time", pl.Series(splitmix64(user_hashes[users] + item_hashes[items])), *other_columns
        )

    # Sorting by every column at once would take several times the log's memory. So NumPy orders
    # the times, and the ties are sorted in slices that end where the time changes.
    times = frame["time"].to_numpy()
    order = np.argsort(times)
    boundaries = np.searchsorted(times, times[order[_SLICE_ROWS::_SLICE_ROWS]], "right", order)
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return pl.concat(pool.map(sort_ties, np.split(order, np.unique(boundaries))))


def convert_to_enum(ids: pl.Series) -> pl.Series:
    """Recode a categorical column by the sorted ids that it holds."""
    present = ids.unique().sort()
    names = present.cast(pl.String)
    codes = present.to_physical().to_numpy()
    ranks = np.zeros(codes.max() + 1, np.uint32)
    ranks[codes] = np.arange(len(codes))
    return names.cast(pl.Enum(names)).gather(ranks[ids.to_physical().to_numpy()])


def get_ids(column: pl.Series) -> pl.Series:
    """Return the ids of an enum column, in the order of their codes."""
    assert isinstance(column.dtype, pl.Enum)
    return column.dtype.categories


def hash_ids(column: pl.Series, seed: int) -> NDArray[np.uint64]:
    """Return an XXH3 for each code of an enum. Polars's own hash changes between releases."""
    return np.array(
        [xxh3_64_intdigest(name.encode(), seed) for name in get_ids(column).to_list()], np.uint64
    )


def splitmix64(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser, so that no two users see their tied items in a related order."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
