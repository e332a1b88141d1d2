"""Writes what an `item` event says to the item's rows."""

from collections.abc import Sequence

from slatestream.engine.item_properties import write_properties
from slatestream.errors import EventError
from slatestream.events import Event, Item
from slatestream.limits import MAX_CATEGORIES
from slatestream.models.embeddings import content, titles
from slatestream.models.embeddings.text import TextEncoder
from slatestream.state.tables import StateTables


class Catalogue:
    def __init__(self, tables: StateTables, text_model: str | None) -> None:
        self._tables, self._text_model = tables, text_model
        self._encoder: TextEncoder | None = None

    def load_text_model(self) -> TextEncoder | None:
        if self._encoder is None and self._text_model:
            self._encoder = TextEncoder(self._text_model)
        return self._encoder

    def add_item(self, item_id: str) -> int:
        """Give a new id a row. It is visible, unless it was hidden when it expired."""
        tables, hidden_row = self._tables, self._tables.hidden_items.rows_by_id.get(item_id)
        row = tables.items.add(item_id)
        tables.item_embeddings.write(row, is_hidden=hidden_row is not None)
        if hidden_row is not None:
            tables.hidden_items.free([hidden_row])
        return row

    def affects_earlier_events(self, event: Item, has_vector: bool) -> bool:
        """Return whether actions that are still queued could read what `event` changes."""
        categories = self._tables.categories
        rows = [categories.rows_by_id.get(name) for name in event.categories or ()]
        return (
            has_vector
            or not self._tables.properties.rows_by_id.keys() >= (event.properties or {}).keys()
            or event.item in self._tables.items.rows_by_id
            or not all(row is not None and categories.rows["has_items"][row] for row in rows)
        )

    def update_item(self, event: Item, row: int, vector: Sequence[float] | None) -> None:
        """Set the fields that `event` names. `vector` is its own, or that of its text."""
        tables = self._tables
        item = tables.items.edit(row)
        if event.categories is not None:
            rows = [tables.categories.find_or_add(name) for name in dict.fromkeys(event.categories)]
            item["categories"] = rows + [0] * (MAX_CATEGORIES - len(rows))
            item["category_count"] = len(rows)
            tables.items.category_column.set_value(row, rows or None)
            tables.totals["category_count"] = tables.categories.size
            for category in rows:
                tables.categories.write(category, has_items=True)
        if event.title is not None or event.description is not None:
            tables.items.texts[row] = _merge_text(tables.items.texts.get(row), event)
        if event.title is not None:
            item["release_year"], item["first_word_digest"] = titles.parse_title(event.title)
        if event.properties:
            write_properties(tables, row, event.properties)
        if event.hidden is not None:
            tables.item_embeddings.write(row, is_hidden=event.hidden)
        if vector is not None and (event.vector or not item["has_own_vector"]):
            item["has_own_vector"] = event.vector is not None
            tables.item_contents.write(row, vector=content.quantize(vector), is_present=True)
            tables.totals["vector_length"] = len(vector)

    def compute_vectors(self, events: list[Event]) -> dict[int, Sequence[float]]:
        """Return the vector that each item event brings or its text gives, by `id(event)`.

        Raises `EventError` for one whose length differs from the other items'.
        """
        item_events = [(n, event) for n, event in enumerate(events) if type(event) is Item]
        if not item_events:
            return {}
        items = self._tables.items
        vectors: dict[int, list[float]] = {}
        texts: dict[int, str] = {}
        latest_texts: dict[str, tuple[str, str]] = {}
        for position, event in item_events:
            if event.vector is not None:
                vectors[position] = event.vector
            if self._text_model and (event.title is not None or event.description is not None):
                stored_text = items.texts.get(items.rows_by_id.get(event.item, -1))
                old_text = latest_texts.get(event.item) or stored_text
                new_text = latest_texts[event.item] = _merge_text(old_text, event)
                if new_text != old_text and event.vector is None:
                    texts[position] = ". ".join(filter(None, new_text))
        if texts and (encoder := self.load_text_model()):
            vectors.update(zip(texts, encoder.encode(list(texts.values())), strict=True))
        length = int(self._tables.totals["vector_length"]) if vectors else 0
        for position, vector in sorted(vectors.items()):
            length = length or len(vector)
            if len(vector) != length:
                reason = f"has {len(vector)} numbers, but other items' vectors have {length}"
                raise EventError(position, "title" if position in texts else "vector", reason)
        return {id(events[position]): vector for position, vector in vectors.items()}


def _merge_text(old_text: tuple[str, str] | None, event: Item) -> tuple[str, str]:
    title, description = old_text or ("", "")
    return (
        title if event.title is None else event.title,
        description if event.description is None else event.description,
    )
