"""Tracks the rows that changed since the last checkpoint. No other module touches the flag.

Code that writes to a row gets it through `edit` in a kernel, or `Table.edit` in Python.
"""

import numpy as np

from slatestream.jit import RawArray, kernel
from slatestream.state.schema.common import Row

_UNWRITTEN, _DIRTY, _CLEAN = range(3)

type RowIndexes = int | list[int] | slice | RawArray


@kernel
def edit[R: Row](row: R) -> R:
    """Return `row`, marked for the next checkpoint."""
    row.dirty_flag = _DIRTY
    return row


def mark_dirty(records: RawArray, rows: RowIndexes) -> None:
    records["dirty_flag"][rows] = _DIRTY


def mark_clean(records: RawArray, rows: RowIndexes) -> None:
    records["dirty_flag"][rows] = _CLEAN


def get_written_mask(records: RawArray) -> RawArray:
    mask: RawArray = records["dirty_flag"] != _UNWRITTEN
    return mask


def select_rows(records: RawArray, *, include_clean: bool) -> tuple[list[int], int]:
    """Return the dirty rows, or all that were ever written, and the count of the latter."""
    flags = records["dirty_flag"].copy()  # contiguous, so that the records are read only once
    rows = np.flatnonzero(flags if include_clean else flags == _DIRTY)
    return rows.tolist(), int(np.count_nonzero(flags))
