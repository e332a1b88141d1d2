"""Per-user state: a record and its hash maps, which move between processes as one payload."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from slatestream.jit import RawArray
from slatestream.state import hash_map
from slatestream.state.layout import Converter
from slatestream.state.memory import as_bytes
from slatestream.state.schema import USER_MAPS
from slatestream.state.schema.users import UserRecord
from slatestream.state.table import KeyedTable


class UserTable(KeyedTable):
    def __init__(self) -> None:
        super().__init__(UserRecord, reserved_count=1)
        self.arenas = {name: hash_map.Arena(entry) for name, entry in USER_MAPS.items()}

    def get_entries(self, map_name: str, row: int) -> RawArray:
        """Return a copy of the entries in one of a user's hash maps."""
        start, capacity, _ = self.rows[map_name][row].tolist()
        slots = self.arenas[map_name].rows[start : start + capacity]
        entries: RawArray = slots[slots["key"] != 0]
        return entries

    def _normalize(self, copies: RawArray) -> None:
        super()._normalize(copies)
        for map_name in USER_MAPS:
            copies[map_name]["start"] = 0

    def _export_extras(self, rows: list[int]) -> Iterable[Any]:
        return zip(*(self._view_segments(name, rows) for name in USER_MAPS), strict=True)

    def _import_extras(self, rows: list[int], extras: Sequence[Any]) -> None:
        for (name, arena), payloads in zip(
            self.arenas.items(), zip(*extras, strict=True), strict=True
        ):
            capacities, starts = self.rows[name]["capacity"][rows], np.empty(len(rows), np.int64)
            if capacities.tolist() != [len(data) / arena.rows.itemsize for data in payloads]:
                raise ValueError(f"a user's {name!r} differs from its stated capacity")
            arena.reserve(int(capacities.sum()))
            hash_map.allocate_all(arena.rows, capacities, starts)
            self.rows[name]["start"][rows] = starts
            for segment, data in zip(self._view_segments(name, rows), payloads, strict=True):
                segment[:] = data

    def _convert_extras(
        self, name: str, extras: Sequence[Any], converter: Converter
    ) -> Iterable[Any]:
        stored = zip(converter.list_map_names(name), zip(*extras, strict=True), strict=True)
        converted = {key: converter.convert(f"{name}.{key}", data) for key, data in stored}
        return zip(*(converted.get(key, [b""] * len(extras)) for key in USER_MAPS), strict=True)

    def _drop_extras(self, rows: list[int]) -> None:
        for name, arena in self.arenas.items():
            segments = self.rows[name]
            hash_map.release_all(arena.rows, segments["capacity"][rows], segments["start"][rows])

    def _view_segments(self, map_name: str, rows: list[int]) -> list[memoryview]:
        """Return the bytes of these users' segments of one arena, not copied."""
        slots = self.arenas[map_name].rows
        data, size = as_bytes(slots).ravel().data, slots.itemsize
        segments = self.rows[map_name][rows].tolist()
        return [data[start * size : (start + capacity) * size] for start, capacity, _ in segments]
