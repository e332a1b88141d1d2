"""Groups the rows of shown items into impressions."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slatestream.limits import MAX_IMPRESSION_ITEMS
from slatestream.logs.order import convert_to_enum, hash_ids, splitmix64

_MAX_SLATE_GAP = 1_800.0  # seconds without a row, after which a slate key is a new impression
_MAX_POSITION_GAP = 0.999  # rows with positions may be logged milliseconds apart
_ROWS_PER_PARTITION = 2_000_000


def group_impressions(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the impressions (user, time, items, slate), and each row's slate id or null.

    `rows` has user and item (categorical), time and label, and optionally slate_key, position
    and context, which an impression takes from its first row.
    A row with a null label or a negative position was not shown.
    """
    is_shown = pl.col("label").is_not_null()
    if "position" in rows:
        is_shown &= pl.col("position").fill_null(0) >= 0
    partition_count = len(rows) // _ROWS_PER_PARTITION + 1  # by user, which bounds the memory
    partitions = rows.select(pl.when(is_shown).then(pl.col("user").to_physical() % partition_count))
    slates, impressions = np.zeros(len(rows), np.uint64), []
    for partition in range(partition_count):
        if len(indexes := (partitions.to_series() == partition).arg_true()):
            shown = _number_groups(rows[indexes].with_columns(index=indexes))
            impressions.append(grouped := _aggregate_groups(shown))
            slates[shown["index"]] = np.repeat(grouped["slate"], grouped["items"].list.len())
    result = pl.concat(impressions).sort("time", "slate") if impressions else pl.DataFrame()
    return result, pl.Series("slate", slates).set(partitions.to_series().is_null(), None)


def _number_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `group`, the number of each row's impression, and sort by it and by position."""
    keys, max_gap = [pl.col("user").to_physical()], pl.lit(0.0)
    if "position" in rows:
        max_gap = pl.when(pl.col("position").is_null()).then(0.0).otherwise(_MAX_POSITION_GAP)
    if "slate_key" in rows:
        keys.append(pl.col("slate_key"))
        max_gap = pl.when(pl.col("slate_key").is_null()).then(max_gap).otherwise(_MAX_SLATE_GAP)
    changes = (key.ne_missing(key.shift()) for key in keys)
    is_first = pl.any_horizontal(pl.col("time").diff() > max_gap, *changes)
    rows = rows.sort(*keys, "time", "index").with_columns(group=is_first.cum_sum())
    if "position" in rows:
        rows = _sort_rows(rows, pl.col("group"), pl.col("position"))
    # An item that is shown again, or is past the limit, belongs to another impression.
    pairs = rows["group"].cast(pl.UInt64) * 2**32 + rows["item"].to_physical()
    if (repeats := _count_earlier(pairs.to_numpy())).any():
        rows = _split_groups(rows, repeats)
    if (parts := _count_earlier(rows["group"].to_numpy()) // MAX_IMPRESSION_ITEMS).any():
        rows = _split_groups(rows, parts)
    return rows


def _count_earlier(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return how many earlier entries equal each one."""
    order, indexes = keys.argsort(kind="stable"), np.arange(len(keys))
    run_starts = np.where(np.diff(keys[order], prepend=keys[:1]) != 0, indexes, 0)
    counts = np.empty(len(keys), np.uint64)
    counts[order] = indexes - np.maximum.accumulate(run_starts)
    return counts


def _split_groups(rows: pl.DataFrame, parts: NDArray[np.uint64]) -> pl.DataFrame:
    groups = rows["group"].cast(pl.UInt64) * 2**32 + pl.Series(parts)
    rows = _sort_rows(rows.with_columns(groups), pl.col("group"))
    return rows.with_columns(pl.col("group").rle_id())


def _sort_rows(rows: pl.DataFrame, *keys: pl.Expr) -> pl.DataFrame:
    """Sort stably by `keys`, with nulls last."""
    return rows[np.lexsort([rows.select(key).to_series().to_numpy() for key in reversed(keys)])]


def _aggregate_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each group. Its slate id is a hash of its content, made unique."""
    groups = rows.set_sorted("group").group_by("group", maintain_order=True)
    first_cells = pl.first("user", "context") if "context" in rows else pl.first("user")
    impressions = groups.agg(first_cells, pl.min("time"), items="item").drop("group")
    lengths = impressions["items"].list.len().to_numpy().astype(np.intp)
    item_hashes = np.add.reduceat(_hash_rows(rows["item"], seed=4), lengths.cumsum() - lengths)
    time_hashes = splitmix64(impressions["time"].to_numpy().view(np.uint64))
    ids = splitmix64(_hash_rows(impressions["user"], seed=3) + time_hashes + item_hashes)
    return impressions.with_columns(slate=ids + _count_earlier(ids))


def _hash_rows(ids: pl.Series, seed: int) -> NDArray[np.uint64]:
    enum = convert_to_enum(ids)
    return hash_ids(enum, seed).take(enum.to_physical().to_numpy())
