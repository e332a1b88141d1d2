"""Converts records in another JSON schema to the native one, as `MappingSettings` describes."""

from typing import Any

from slatestream.errors import EventError
from slatestream.events import (
    FIELD_TYPES,
    TYPE_NAMES,
    Id,
    parse_events,
    parse_id,
)
from slatestream.logs.event_types import EventTypeMapping
from slatestream.logs.names import normalize_name
from slatestream.streams.orders import split_products
from slatestream.streams.settings import MappingSettings, Paths

IGNORED = {"type": "item", "item": "ignored", "time": 0}
"""The placeholder of an ignored record. It is a valid event, so that errors keep their index."""

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# These often mean something else in a source. If its `id` were a product id, later clicks would
# look like retries, and a `source` of "web" would be merged into a user.
_AMBIGUOUS_FIELDS = dict.fromkeys(
    ("id", "weight", "source", "context", "properties", "price", "quantity")
)
_PRODUCT_FIELDS = ("items", "price", "quantity")
_MINIMAL_EVENTS = {
    "context": {"type": "click", "user": "u", "item": "i"},
    "value": {"type": "purchase", "user": "u", "item": "i"},
    "properties": {"type": "item", "item": "i"},
}


class RecordMapper:
    """Its results are not validated: what it cannot convert is left for `parse_events`."""

    def __init__(self, settings: MappingSettings) -> None:
        self._settings = settings
        self.is_identity = settings == MappingSettings()
        types = settings.types
        self._aliases = {name: kind for name, kind in types.items() if kind in TYPE_NAMES}
        self._meanings = EventTypeMapping.parse(
            [f"{name}={kind}" for name, kind in types.items() if kind not in TYPE_NAMES],
            signal=settings.weight,
            unit=settings.weight_unit,
        )
        self._listed_names = {normalize_name(name): name for name in types}

    def map_post(self, record: Any) -> Any:
        """Map the type name of a posted record, whose field names are native."""
        return self._map_type(record, record, set()) if isinstance(record, dict) else record

    def map_record(self, record: Any, envelope: dict[str, Any], arrival: float) -> list[Any]:
        """Return the native records of one record from Kafka, or raise `EventError`."""
        if not isinstance(record, dict):
            return [record]
        settings, source = self._settings, record | envelope
        for path, values in settings.ignore_when.items():
            if _resolve_path(source, path) in _to_list(values):
                return [IGNORED]
        mapped = self._map_fields(record, source)
        name = parse_id(mapped.get("type"))
        if settings.ignore_other_types and isinstance(name, str) and name not in settings.types:
            mapped["type"] = self._listed_names.get(normalize_name(name), name)
            if mapped["type"] not in settings.types and name not in TYPE_NAMES:
                return [IGNORED]
        mapped = self._map_type(mapped, record, set() if self.is_identity else {"context", "value"})
        if mapped is IGNORED or not settings.fields:
            return [mapped]
        return self._derive_events(mapped, record, arrival)

    def _map_fields(self, record: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
        fields = self._settings.fields
        mapped = record | _AMBIGUOUS_FIELDS if fields else dict(record)
        for name, paths in fields.items():
            if isinstance(paths, dict):
                values = {key: _find_value(source, entry, "") for key, entry in paths.items()}
                mapped[name] = {k: v for k, v in values.items() if v is not None} or None
            elif name in _PRODUCT_FIELDS:
                mapped[name] = _find_product_values(source, paths)
            else:
                mapped[name] = _find_value(source, paths, "" if FIELD_TYPES[name] == Id else None)
        time: Any = mapped.get("time")
        if isinstance(time, str) and time.isdecimal() and len(time) < 20:
            time = int(time)
        if type(time) in (int, float) and abs(time) < 1e30:
            mapped["time"] = time / _TICKS_PER_SECOND[self._settings.time_unit]
        return mapped

    def _map_type(self, record: dict[str, Any], original: Any, optional_fields: set[str]) -> Any:
        """Map a record's type name to an event type, or return `IGNORED`.

        An unmapped field of `optional_fields` is the source's own if it is invalid, and is removed.
        """
        name, weight_path = parse_id(record.get("type")), self._settings.weight
        if isinstance(name, str):
            record["type"] = self._aliases.get(name, name)
        if weight_path:
            record[weight_path] = _resolve_path(original, weight_path)
        mapped = self._meanings.translate(record)
        if mapped is None:
            return IGNORED
        for field in optional_fields if name in TYPE_NAMES else _MINIMAL_EVENTS:
            is_read = field != "value" or mapped.get("type") == "purchase"
            is_unmapped = field not in self._settings.fields
            if is_read and is_unmapped and not _is_valid(field, mapped.get(field)):
                del mapped[field]
        return mapped

    def _derive_events(self, mapped: dict[str, Any], record: Any, arrival: float) -> list[Any]:
        """Return the events of a record whose fields are mapped: a merge, and one per product."""
        event_type, source = mapped.get("type"), parse_id(mapped["source"])
        has_two_ids = source is not None and source != parse_id(mapped.get("user"))
        if event_type == "merge":
            return [mapped if has_two_ids or "source" not in self._settings.fields else IGNORED]
        events = [mapped]
        if event_type in ("click", "purchase"):
            events = split_products(mapped, record, arrival) or [IGNORED]
        elif event_type == "impression" and mapped.get("slate") is None:
            mapped["slate"] = mapped["id"]
        if self._settings.merge_ids and has_two_ids and event_type != "item":
            merge = {field: mapped.get(field) for field in ("user", "source", "time", "id")}
            return [merge | {"type": "merge"}, *events]
        return events


def _is_valid(field: str, value: Any) -> bool:
    try:
        if value is not None:
            parse_events([_MINIMAL_EVENTS[field] | {field: value}], rating_scale=1)
    except EventError:
        return False
    return True


def _to_list(paths: Paths) -> list[str]:
    return [paths] if isinstance(paths, str) else paths


def _find_value(source: Any, paths: Paths, missing: str | None) -> Any:
    """Return the first value at one of `paths` that is neither None nor `missing`."""
    candidates = (_resolve_path(source, path) for path in _to_list(paths))
    return next((value for value in candidates if value not in (None, missing)), None)


def _find_product_values(source: Any, paths: Paths) -> Any:
    """Like `_find_value`, except that later paths also fill the nulls in a list."""
    found = None
    for value in (_resolve_path(source, path) for path in _to_list(paths)):
        if found is None:
            found = value
        elif isinstance(found, list) and isinstance(value, list) and len(found) == len(value):
            found = [b if a is None else a for a, b in zip(found, value, strict=True)]
    return found


def _resolve_path(value: Any, path: str) -> Any:
    """Resolve a dotted path. In a list, a number selects one entry and a name maps over all."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        step, _, rest = path.partition(".")
        return _resolve_path(value.get(step), rest) if rest else None
    if isinstance(value, list):
        if path.partition(".")[0].isdecimal():
            return _resolve_path({str(index): entry for index, entry in enumerate(value)}, path)
        return [_resolve_path(entry, path) for entry in value]
    return None
