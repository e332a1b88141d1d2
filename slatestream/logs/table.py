"""The representation that every file format is converted to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from slatestream.errors import InputError
from slatestream.logs.values import is_filled, sample_text

LINE_NUMBER = "\0line"  # the column of each row's line, row or record number
SKIP_REASON = "\0reason"  # the column that is not null where a row could not be parsed
MAX_COLUMNS = 2_000

_SAMPLE_ROWS = 5_000
_ROWS_PER_BATCH = 500_000


class EmptyFileError(InputError):
    """A file with no content, which is not an error inside a directory."""


@dataclass(frozen=True)
class RawTable:
    """Unparsed rows, which `read_batches` can produce any number of times."""

    name: str
    format: str
    columns: list[str]
    read_batches: Callable[[], Iterable[pl.DataFrame]]
    row_unit: str = "line"
    decimal_comma: bool = False
    warning: str | None = None
    is_typed: bool = False
    """Whether columns have types of their own, so that text of digits is not a number."""
    text_columns: frozenset[str] = frozenset()
    """The columns for which that holds in JSON, since they have a string."""

    def __post_init__(self) -> None:
        check_column_count(self.name, len(self.columns))

    @classmethod
    def from_frame(cls, name: str, format: str, frame: pl.DataFrame, row_unit: str = "row") -> Self:
        """Wrap a frame that is in memory. Rows are numbered from 1 unless they have numbers."""
        rows = frame if LINE_NUMBER in frame else frame.with_row_index(LINE_NUMBER, 1)
        columns = _list_columns(rows)
        return cls(name, format, columns, lambda: rows.iter_slices(_ROWS_PER_BATCH), row_unit)

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows, from which roles are inferred."""
        names = [*self.columns, LINE_NUMBER, SKIP_REASON]
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        return next(self.iter_batches(), empty).head(_SAMPLE_ROWS)

    @cached_property
    def text(self) -> dict[str, pl.Series]:
        """The sample's non-empty cells as text, by column."""
        return {name: sample_text(self.sample[name]) for name in self.columns}

    @cached_property
    def values(self) -> dict[str, pl.Series]:
        """The distinct cells of `text`."""
        return {name: cells.unique() for name, cells in self.text.items()}

    def get_share(self, column: str, pattern: str) -> float:
        """Return the share of a column's `text` that contains `pattern`, or 0 if it has none."""
        matches = self.text[column].str.contains(pattern)
        return int(matches.sum()) / max(len(matches), 1)

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the batches without blank rows. Each has all `columns`, and `SKIP_REASON`."""
        for batch in map(_drop_blank_rows, self.read_batches()):
            if len(batch):
                missing = {*self.columns, SKIP_REASON}.difference(batch.columns)
                yield batch.with_columns(**dict.fromkeys(missing, pl.lit(None, pl.String)))

    def map_batches(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """Return the table that results from applying `function` to each batch."""
        columns, batches = _list_columns(function(self.sample)), self.iter_batches
        return replace(self, columns=columns, read_batches=lambda: map(function, batches()))


def check_column_count(name: str, column_count: int) -> None:
    """Raise `InputError` if a table has more than `MAX_COLUMNS` columns."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit.")


def _list_columns(batch: pl.DataFrame) -> list[str]:
    return [name for name in batch.columns if name not in (LINE_NUMBER, SKIP_REASON)]


def _drop_blank_rows(batch: pl.DataFrame) -> pl.DataFrame:
    is_blank = pl.repeat(True, len(batch), eager=True)
    for column in batch.drop(LINE_NUMBER):
        is_blank &= ~is_filled(column)
        if not is_blank.any():
            return batch
    return batch.filter(~is_blank)
