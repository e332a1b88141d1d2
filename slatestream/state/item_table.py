"""The items' records, with their texts and properties."""

from collections.abc import Iterable, Sequence
from typing import Any

from slatestream.state.memory import GrowableArray
from slatestream.state.properties import PropertyColumn, Value
from slatestream.state.schema.items import ItemRecord
from slatestream.state.table import KeyedTable, RecordTable


class ItemTable(KeyedTable):
    def __init__(self, *companions: RecordTable) -> None:
        super().__init__(ItemRecord, *companions)
        self.texts: dict[int, tuple[str, str]] = {}
        """The title and the description, by row."""
        self._columns: dict[int, PropertyColumn] = {}
        """By the property's row in the `properties` table."""
        self.category_column = self._create_column()
        """A copy of the rows of each item's categories, for rules."""
        self.is_index_stale = GrowableArray(bool, len(self.rows))

    def ensure_capacity(self, capacity: int) -> None:
        if capacity > len(self.rows):  # the rows grow last, so that a failure is retried
            capacity = max(capacity, 2 * len(self.rows))
            for column in (self.category_column, *self._columns.values()):
                column.ensure_capacity(capacity + 1)
            self.is_index_stale.ensure_capacity(capacity)
            super().ensure_capacity(capacity)

    def get_column(self, property_row: int) -> PropertyColumn:
        """Return a column to read. It changes nothing, since a checkpoint may be reading too."""
        return self._columns.get(property_row) or self._create_column()

    def set_property(self, row: int, property_row: int, value: Any) -> None:
        column = self._columns[property_row] = self.get_column(property_row)
        column.set_value(row, value)

    def get_title(self, row: int) -> str:
        return self.texts.get(row, ("",))[0]

    def get_properties(self, rows: list[int]) -> list[list[tuple[int, Value]]]:
        """Return, for each item, the row and the value of each of its properties."""
        properties: list[list[tuple[int, Value]]] = [[] for _ in rows]
        for property_row, column in sorted(self._columns.items()):
            for pairs, value in zip(properties, column.get_values(rows), strict=True):
                if value is not None:
                    pairs.append((property_row, value))
        return properties

    def import_rows(self, rows: list[int], payloads: list[bytes]) -> None:
        super().import_rows(rows, payloads)
        counts, categories = self.rows["category_count"][rows], self.rows["categories"][rows]
        listed = categories[:, : counts.max()].tolist()
        for row, count, category_rows in zip(rows, counts.tolist(), listed, strict=True):
            if count:
                self.category_column.set_value(row, category_rows[:count])

    def _create_column(self) -> PropertyColumn:
        return PropertyColumn(len(self.rows) + 1)  # one more, which stands for an unknown item

    def _is_free(self, row: int) -> bool:
        return super()._is_free(row) and not self.rows["tombstone_stage"][row]

    def _export_extras(self, rows: list[int]) -> Iterable[Any]:
        """Return each title and description, followed by the item's properties."""
        for row, properties in zip(rows, self.get_properties(rows), strict=True):
            text = self.texts.get(row)
            yield (*(text or (None, None)), *properties) if properties else text

    def _import_extras(self, rows: list[int], extras: Sequence[Any]) -> None:
        for row, extra in zip(rows, extras, strict=True):
            title, description, *properties = extra or [None] * 2
            if title is not None:
                self.texts[row] = title, description
            for property_row, value in properties:
                self.set_property(row, property_row, value)

    def _drop_extras(self, rows: list[int]) -> None:
        for row in rows:
            self.texts.pop(row, None)
        for column in (self.category_column, *self._columns.values()):
            column.clear_rows(rows)
