"""Growable tables of records, and their rows as bytes."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from slatestream.jit import RawArray, Record, get_dtype
from slatestream.state import dirty
from slatestream.state.dirty import RowIndexes
from slatestream.state.layout import Converter
from slatestream.state.memory import GrowableArray, as_bytes


class RecordTable(GrowableArray):
    """Rows of one record type. The first `size` are in use."""

    def __init__(self, record_type: type[Record], size: int = 0, capacity: int = 256) -> None:
        super().__init__(get_dtype(record_type), size or capacity)
        self.size = size

    def get_used_rows(self) -> RawArray:
        return self.rows[: self.size]

    def edit(self, row: int) -> Any:
        """Return a view of one record, marked for the next checkpoint."""
        dirty.mark_dirty(self.rows, row)
        return self.rows[row]

    def write(self, rows: RowIndexes, **fields: Any) -> None:
        """Set fields of `rows`, and mark them for the next checkpoint."""
        for name, values in fields.items():
            self.rows[name][rows] = values
        dirty.mark_dirty(self.rows, rows)

    def clear(self, rows: RowIndexes) -> None:
        as_bytes(self.rows)[rows] = 0
        dirty.mark_dirty(self.rows, rows)

    def reserve(self, row_count: int) -> None:
        """Allocate for `row_count` more rows."""
        self.ensure_capacity(self.size + row_count)

    def extend_to(self, size: int) -> None:
        self.ensure_capacity(size)
        self.size = max(size, self.size)

    def export_rows(self, rows: list[int]) -> list[bytes]:
        matrix = as_bytes(self.rows)[rows]
        self._normalize(matrix.view(self.rows.dtype))
        payloads: list[bytes] = matrix.view(f"V{self.rows.itemsize}").ravel().tolist()
        return payloads

    def import_rows(self, rows: list[int], payloads: list[bytes]) -> None:
        """Write what `export_rows` returned. The rows are then dirty."""
        self.extend_to(max(rows, default=-1) + 1)
        data = np.frombuffer(b"".join(payloads), np.uint8)
        as_bytes(self.rows)[rows] = data.reshape(len(rows), self.rows.itemsize)
        dirty.mark_dirty(self.rows, rows)

    def convert_rows(self, name: str, payloads: list[bytes], converter: Converter) -> list[bytes]:
        """Turn rows that were exported under another layout into what `import_rows` takes."""
        return converter.convert(name, payloads)

    def _normalize(self, copies: RawArray) -> None:
        """Reset what is particular to this process, so that equal states export equal bytes."""
        dirty.mark_dirty(copies, slice(None))


class KeyedTable(RecordTable):
    """A table whose rows have ids, and can be freed and reused."""

    def __init__(
        self, record_type: type[Record], *companions: RecordTable, reserved_count: int = 0
    ) -> None:
        """Each of the `companions` has a row for each of this table's."""
        super().__init__(record_type)
        self.size, self._companions = reserved_count, companions
        self.rows_by_id: dict[str, int] = {}
        self.ids: list[str] = [""] * reserved_count
        self._free_rows: list[int] = []  # a heap: reuse must not depend on the order of loading
        self._heap_rows: set[int] = set()

    @property
    def has_free_rows(self) -> bool:
        return bool(self._free_rows)

    def reserve(self, row_count: int) -> None:
        for table in (self, *self._companions):
            table.ensure_capacity(self.size + row_count)

    def extend_to(self, size: int) -> None:
        super().extend_to(size)
        for companion in self._companions:
            companion.extend_to(size)

    def add(self, row_id: str) -> int:
        """Give a new id a row, which the caller must then edit."""
        while self._free_rows and not self._is_free(self._free_rows[0]):
            self._heap_rows.remove(heapq.heappop(self._free_rows))
        if self._free_rows:
            row = heapq.heappop(self._free_rows)
            self._heap_rows.remove(row)
            self.ids[row] = row_id
        else:
            row = self.size
            self.extend_to(row + 1)
            self.ids.append(row_id)
        self.rows_by_id[row_id] = row
        return row

    def find_or_add(self, row_id: str) -> int:
        row = self.rows_by_id.get(row_id)
        if row is None:
            row = self.add(row_id)
            self.edit(row)
        return row

    def rename(self, row: int, row_id: str) -> None:
        self._set_id(row, row_id)
        self.edit(row)

    def free(self, rows: list[int]) -> None:
        self._drop_extras(rows)
        for row in rows:
            self._set_id(row, "")
        self.clear(rows)

    def export_rows(self, rows: list[int]) -> list[bytes]:
        ids = map(self.ids.__getitem__, rows)
        parts = zip(ids, super().export_rows(rows), self._export_extras(rows), strict=True)
        return list(map(msgspec.msgpack.encode, parts))

    def import_rows(self, rows: list[int], payloads: list[bytes]) -> None:
        ids, records, extras = zip(*map(msgspec.msgpack.decode, payloads), strict=True)
        self.extend_to(max(rows) + 1)
        self.ids += [""] * (self.size - len(self.ids))
        self._drop_extras(rows)
        super().import_rows(rows, list(records))
        self._import_extras(rows, extras)
        for row, row_id in zip(rows, ids, strict=True):
            self._set_id(row, row_id)

    def convert_rows(self, name: str, payloads: list[bytes], converter: Converter) -> list[bytes]:
        ids, records, extras = zip(*map(msgspec.msgpack.decode, payloads), strict=True)
        parts = zip(
            ids,
            super().convert_rows(name, list(records), converter),
            self._convert_extras(name, extras, converter),
            strict=True,
        )
        return list(map(msgspec.msgpack.encode, parts))

    def _is_free(self, row: int) -> bool:
        return not self.ids[row]

    def _set_id(self, row: int, row_id: str) -> None:
        if self.rows_by_id.get(self.ids[row]) == row:
            del self.rows_by_id[self.ids[row]]
        self.ids[row] = row_id
        if row_id:
            self.rows_by_id[row_id] = row
        elif row not in self._heap_rows:
            self._heap_rows.add(row)
            heapq.heappush(self._free_rows, row)

    def _export_extras(self, rows: list[int]) -> Iterable[Any]:
        """Return what a subclass keeps for each row outside its record."""
        return [None] * len(rows)

    def _import_extras(self, rows: list[int], extras: Sequence[Any]) -> None:
        """Write what `_export_extras` returned."""

    def _convert_extras(
        self, name: str, extras: Sequence[Any], converter: Converter
    ) -> Iterable[Any]:
        return extras

    def _drop_extras(self, rows: list[int]) -> None:
        """Release what `rows` hold outside their records."""
