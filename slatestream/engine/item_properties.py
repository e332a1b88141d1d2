"""Validates the properties of `item` events against the catalogue, and writes them."""

from typing import Any

import numpy as np

from slatestream import limits
from slatestream.errors import EventError
from slatestream.events import Event, Item
from slatestream.models.preferences import facets
from slatestream.state.properties import CATEGORIES, KIND_NAMES, UNTYPED, get_kind
from slatestream.state.tables import StateTables

PRICE = "price"


def validate_properties(tables: StateTables, events: list[Event]) -> None:
    """Raise `EventError` for a reserved name, one name too many, or a value of another kind."""
    kinds: dict[str, int] = {}
    name_count = tables.properties.size
    for position, event in enumerate(events):
        if type(event) is not Item or not event.properties:
            continue
        for name, value in event.properties.items():
            if value is None:
                continue
            if name not in kinds:
                row = tables.properties.rows_by_id.get(name)
                kinds[name] = UNTYPED if row is None else tables.properties.rows["kind"].item(row)
                name_count += row is None
                _validate_name(position, name, name_count)
            kind, expected = _get_value_kind(value), kinds[name]
            if isinstance(value, list) and len(set(map(get_kind, value))) > 1:
                raise EventError(position, "properties", f"{name!r} mixes numbers and text")
            if (
                kind
                and expected not in (UNTYPED, kind)
                and _is_held(tables, name, events[:position])
            ):
                reason = f"{name!r} holds {KIND_NAMES[expected]}, so it cannot be {value!r:.60}"
                raise EventError(position, "properties", reason)
            kinds[name] = kind or expected


def write_properties(tables: StateTables, row: int, properties: dict[str, Any]) -> None:
    """Set or remove an item's properties, and replace the facets that they give."""
    table = tables.properties
    scalar_changes: list[int] = []
    list_changes: list[int] = []  # last, so that they are the first to be dropped
    for name, value in properties.items():
        if value is None and name not in table.rows_by_id:
            continue
        property_row = table.find_or_add(name)
        slots = facets.compute_slots(property_row, value)
        is_list = type(value) is list
        if slots:
            _set_kind(tables, property_row, _get_value_kind(value))
        tables.items.set_property(row, property_row, value)
        (list_changes if is_list else scalar_changes).extend((property_row, len(slots), *slots))
        if name == PRICE:
            tables.items.edit(row)["price"] = value if type(value) in (int, float) else 0
    facets.replace_facets(
        tables.item_facets.rows, row, np.array(scalar_changes + list_changes, np.int64)
    )


def _set_kind(tables: StateTables, property_row: int, kind: int) -> None:
    if kind != tables.properties.rows["kind"].item(property_row):
        tables.properties.write(property_row, kind=kind)
        tables.totals["has_properties"] = True


def _validate_name(position: int, name: str, name_count: int) -> None:
    if name == CATEGORIES or name.startswith("$"):
        reason = f"{name!r} is reserved: no name may be {CATEGORIES!r}, or begin with '$'"
        raise EventError(position, "properties", reason)
    if name_count > limits.MAX_PROPERTIES:
        reason = f"{name!r} is past the catalogue's limit of {limits.MAX_PROPERTIES} properties"
        raise EventError(position, "properties", reason)


def _get_value_kind(value: Any) -> int:
    if isinstance(value, list):
        return get_kind(value[0]) if value else UNTYPED
    return get_kind(value)


def _is_held(tables: StateTables, name: str, earlier_events: list[Event]) -> bool:
    """Return whether any item has a property once `earlier_events` are applied."""
    is_held_by = {
        event.item: event.properties[name] is not None
        for event in earlier_events
        if type(event) is Item and event.properties and name in event.properties
    }
    property_row, items = tables.properties.rows_by_id.get(name), tables.items
    if property_row is None or any(is_held_by.values()):
        return any(is_held_by.values())
    column = items.get_column(property_row)
    removed = column.get_values([items.rows_by_id[i] for i in is_held_by if i in items.rows_by_id])
    return column.holder_count > len(removed) - removed.count(None)
