"""The tables of `slatestream export`, which are built and written a batch at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Slate

type Batch = tuple[int, pl.DataFrame]  # a number of users or items, and their rows

IDS_PER_BATCH = 1_000
# A spreadsheet evaluates a cell that begins like this. A leading quote is escaped too, so that
# removing one quote always restores the text.
_FORMULA_START = r"^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n'])"
_NEGATIVE_INTEGER = r"^-\d+$"


def build_table(
    name: str, recommender: Recommender, k: int | None, scenario: str | None
) -> tuple[int, Iterator[Batch]]:
    """Return the number of users or items that a table describes, and its batches."""

    def build_slates(users: Sequence[str]) -> pl.DataFrame:
        slates = recommender.recommend_many(users, k, scenario=scenario)
        return _tabulate_slates("user", users, "item", slates)

    def build_similar(items: Sequence[str]) -> pl.DataFrame:
        slates = [recommender.similar(item, k, scenario=scenario) for item in items]
        return _tabulate_slates("item", items, "similar_item", slates).drop("slate")

    def build_user_embeddings(users: Sequence[str]) -> pl.DataFrame:
        return _tabulate_vectors("user", users, recommender.user_vectors(users))

    def build_item_embeddings(items: Sequence[str]) -> pl.DataFrame:
        return _tabulate_vectors("item", items, recommender.vectors(items))

    list_ids, build = {
        "slates": (recommender.list_users, build_slates),
        "similar": (recommender.list_items, build_similar),
        "user_embeddings": (recommender.list_users, build_user_embeddings),
        "item_embeddings": (recommender.list_items, build_item_embeddings),
    }[name]
    ids = list_ids()
    parts = batched(ids, IDS_PER_BATCH, strict=False) if ids else [()]  # an empty one has columns
    return len(ids), ((len(part), build(part)) for part in parts)


def report_progress(
    batches: Iterable[Batch], advance: Callable[[int], None]
) -> Iterator[pl.DataFrame]:
    """Yield each batch's rows, and then pass its number of ids to `advance`."""
    for id_count, rows in batches:
        yield rows
        advance(id_count)


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Write CSV or Parquet, by the suffix of `path`, and return the number of rows."""
    row_count, part_paths = 0, []
    with path.open("wb") as file:
        for index, rows in enumerate(frames):
            row_count += len(rows)
            if path.suffix == ".csv":
                _convert_for_csv(rows).write_csv(file, include_header=index == 0)
            else:  # Polars cannot append to Parquet, but streams many files into one
                part_paths.append(path.with_suffix(f".{index}.part"))
                rows.write_parquet(part_paths[-1], compression="lz4")
        if part_paths:
            pl.scan_parquet(part_paths, glob=False, hive_partitioning=False).sink_parquet(file)
        file.flush()
        os.fsync(file.fileno())
    for part_path in part_paths:
        part_path.unlink()
    return row_count


def _tabulate_slates(
    id_name: str, ids: Sequence[str], item_name: str, slates: list[Slate]
) -> pl.DataFrame:
    lengths = np.array([len(slate.items) for slate in slates], np.int64)
    owners = np.repeat(np.arange(len(slates)), lengths)
    return pl.DataFrame(
        [
            pl.Series(id_name, ids, pl.String).gather(owners),
            pl.Series("rank", np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners] + 1),
            pl.Series(item_name, [item for slate in slates for item in slate.items], pl.String),
            pl.Series("score", [score for slate in slates for score in slate.scores], pl.Float32),
            pl.Series("slate", [slate.id for slate in slates], pl.String).gather(owners),
        ]
    )


def _tabulate_vectors(
    id_name: str, ids: Sequence[str], vectors: NDArray[np.float32]
) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(id_name, ids, pl.String), pl.Series("embedding", vectors)])


def _convert_for_csv(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each dimension a column, and put a quote before text that would be a formula."""
    if "embedding" in rows:
        vectors = rows.drop_in_place("embedding").to_numpy()
        names = [f"embedding_{index}" for index in range(vectors.shape[1])]
        rows = rows.hstack(pl.DataFrame(vectors, names, orient="row"))
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA_START) & ~text.str.contains(_NEGATIVE_INTEGER)
    return rows.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
