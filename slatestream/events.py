"""The events that every interface takes, and their validation.

A field is declared once, in its event's class. Every reader takes its name and type from there.
"""

import re
import time as wall_clock
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import msgspec
import xxhash
from msgspec import Meta

from slatestream import limits
from slatestream.errors import EventError, InputError

Id = Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_LENGTH)]
Time = Annotated[float, Meta(ge=limits.MIN_TIME, le=limits.MAX_TIME)]
Categories = Annotated[list[Id], Meta(max_length=limits.MAX_CATEGORIES)]
Vector = Annotated[
    list[Annotated[float, Meta(ge=-1e30, le=1e30)]],
    Meta(min_length=1, max_length=limits.MAX_VECTOR_LENGTH),
]
Context = Annotated[dict[Id, Id], Meta(max_length=limits.MAX_CONTEXT_VALUES)]
_Text = Annotated[str, Meta(max_length=limits.MAX_PROPERTY_LENGTH)]
_Number = (
    Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[float, Meta(ge=-limits.MAX_NUMBER, le=limits.MAX_NUMBER)]
)
type PropertyValue = (
    bool
    | _Number
    | _Text
    | Annotated[list[_Number | _Text], Meta(max_length=limits.MAX_PROPERTY_ELEMENTS)]
    | None
)
Properties = Annotated[dict[Id, PropertyValue], Meta(max_length=limits.MAX_PROPERTIES)]


class _Event(msgspec.Struct, tag_field="type", kw_only=True, omit_defaults=True, gc=False):
    time: Time | None = None
    id: Id | None = None


class Click(_Event, tag="click"):
    """A user chose an item. `weight` is the strength of that feedback; a plain click has 1."""

    user: Id
    item: Id
    slate: Id | None = None
    weight: Annotated[float, Meta(gt=0, le=limits.MAX_WEIGHT)] = 1.0
    context: Context | None = None


class Purchase(Click, tag="purchase"):
    """A user bought an item, for a `value` in all. It counts as a strong click too."""

    value: Annotated[float, Meta(ge=0, le=limits.MAX_NUMBER)] | None = None


class Rating(_Event, tag="rating"):
    """A user rated an item, from 0 to the `rating_scale` setting."""

    user: Id
    item: Id
    value: Annotated[float, Meta(ge=0)]
    slate: Id | None = None
    context: Context | None = None


class Impression(_Event, tag="impression"):
    """A user was shown these items, in this order."""

    user: Id
    slate: Id
    items: Annotated[list[Id], Meta(max_length=limits.MAX_IMPRESSION_ITEMS)]
    context: Context | None = None


class Item(_Event, tag="item"):
    """Adds an item, or changes the fields that the event names."""

    item: Id
    title: Annotated[str, Meta(max_length=limits.MAX_TITLE_LENGTH)] | None = None
    description: Annotated[str, Meta(max_length=limits.MAX_DESCRIPTION_LENGTH)] | None = None
    categories: Categories | None = None
    vector: Vector | None = None
    hidden: bool | None = None
    properties: Properties | None = None
    """Only the properties that it names change, and None removes one."""


class User(_Event, tag="user"):
    """What a user states of themselves. It replaces the fields that the event names."""

    user: Id
    likes: Categories | None = None
    dislikes: Categories | None = None
    attributes: Annotated[dict[Id, Id], Meta(max_length=limits.MAX_ATTRIBUTES)] | None = None


class Merge(_Event, tag="merge"):
    """Makes `source`, such as a visitor's id before a login, another id of `user`."""

    user: Id
    source: Id


class Forget(_Event, tag="forget"):
    """Removes all that is stored under a user's id."""

    user: Id


Event = Click | Purchase | Rating | Impression | Item | User | Merge | Forget
type RawEvent = Mapping[str, Any] | Event


def _get_field_type(annotation: Any) -> Any:
    """Return an annotation without `| None` and without its limits, unless it is `Id`."""
    if isinstance(annotation, UnionType):
        (annotation,) = (member for member in get_args(annotation) if member is not NoneType)
    if annotation == Id or not get_args(annotation):
        return annotation
    if get_origin(annotation) is Annotated:
        return _get_field_type(get_args(annotation)[0])
    return get_origin(annotation)[tuple(map(_get_field_type, get_args(annotation)))]


TYPE_NAMES: tuple[str, ...] = tuple(kind.__struct_config__.tag for kind in get_args(Event))
FIELD_TYPES: dict[str, Any] = {"type": str} | {
    field.name: _get_field_type(field.type)
    for kind in get_args(Event)
    for field in msgspec.structs.fields(kind)
}
"""Each field of any event, with a type such as `Id`, `list[Id]`, `list[float]` or `bool`."""
OBJECT_FIELDS = frozenset(name for name, kind in FIELD_TYPES.items() if get_origin(kind) is dict)

_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_FIELD_IN_MESSAGE = re.compile(r"`\$\.(\w+)|required field `(\w+)`")


class _Batch(msgspec.Struct):
    """msgspec caches the analysis of a struct's fields, but repeats that of a bare list type."""

    events: list[Event]


def parse_events(
    events: Iterable[RawEvent], *, rating_scale: float, arrival: float | None = None
) -> list[Event]:
    """Validate all of `events`, and stamp those without a time with `arrival` (default: now).

    Events that were parsed before pass through. Raises `EventError` for the first invalid one.
    """
    if type(events) is not list:
        if isinstance(events, Mapping | str | bytes) or not isinstance(events, Iterable):
            raise InputError(f"expected a list of events, got {type(events).__name__}")
        events = list(events)
    try:
        parsed: list[Event] = _convert({"events": events}, _Batch).events
    except msgspec.ValidationError, UnicodeError, OverflowError:
        # Integer ids, ISO times and NumPy scalars are valid too, but cost a pass in Python.
        parsed = [_parse_event(position, event) for position, event in enumerate(events)]
    for position, event in enumerate(parsed):
        if event.time is None:
            arrival = wall_clock.time() if arrival is None else arrival
            event = parsed[position] = msgspec.structs.replace(event, time=arrival)
        if type(event) is Rating and not event.value <= rating_scale:
            reason = f"{event.value:g} is not within the rating_scale setting, {rating_scale:g}"
            raise EventError(position, "value", reason)
    return parsed


def digest_event(event: Event) -> int:
    """Return a positive digest that a retry of `event` shares, or 0 if none can be recognized.

    With an `id`, that is all its fields but `time`, which may have been stamped on arrival.
    Without one, an event that names a slate is recognized by all its fields.
    """
    if event.id is None and getattr(event, "slate", None) is None:
        return 0
    fields = msgspec.to_builtins(event)
    if event.id is not None:
        fields.pop("time", None)
    if fields.get("weight") == 1:
        del fields["weight"]
    return xxhash.xxh3_64_intdigest(_encode_sorted(fields)) >> 1 | 1


def digest_text(text: str) -> int:
    """Return a 63-bit digest of an id."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 1


def digest_slate(slate_id: str) -> int:
    """Return the positive 31-bit digest by which the engine knows a slate id."""
    return xxhash.xxh3_64_intdigest(slate_id.encode()) % (2**31 - 1) + 1


def parse_id(value: object) -> Any:
    """Return an integer as its digits, and anything else as it is."""
    return str(value) if type(value) is int and value.bit_length() < 2048 else value


def normalize_labels(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes or a context with integers and booleans as text, and without None."""
    values = ((name, _unwrap_numpy(value)) for name, value in labels.items() if value is not None)
    return {name: str(v).lower() if type(v) is bool else parse_id(v) for name, v in values}


def parse_time(value: object) -> float:
    """Return Unix seconds from a number, a date or ISO 8601 text. No zone means UTC."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise InputError(f"{value!r:.60} is neither Unix seconds nor ISO 8601") from None
    if isinstance(value, date):
        timestamp = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()
    value = _unwrap_numpy(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"expected Unix seconds or ISO 8601, got {type(value).__name__}")
    if not limits.MIN_TIME <= value <= limits.MAX_TIME:
        hint = "; milliseconds must be divided by 1000" if 0 < value < 1e15 else ""
        raise InputError(f"not a time in Unix seconds between the years 1 and 9999{hint}")
    return float(value)


def _convert(value: object, target_type: Any) -> Any:
    converted = msgspec.convert(value, target_type)
    msgspec.msgpack.encode(converted)  # refuses lone surrogates, which could never be saved
    return converted


def _unwrap_numpy(value: Any) -> Any:
    if not hasattr(value, "dtype") or not hasattr(value, "tolist"):
        return value
    return (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()


def _normalize_field(field: str, value: Any) -> Any:
    """Convert the accepted alternatives to a field's own type, such as an integer for an id."""
    value, field_type = _unwrap_numpy(value), FIELD_TYPES.get(field)
    if field == "time":
        return parse_time(value)
    if field_type == Id:
        return parse_id(value)
    if field_type == list[Id] and isinstance(value, list | tuple):
        return [parse_id(_unwrap_numpy(entry)) for entry in value]
    if field_type == dict[Id, Id] and isinstance(value, Mapping):
        return normalize_labels(value)
    if field == "properties" and isinstance(value, Mapping):
        return {name: _normalize_property(name, entry) for name, entry in value.items()}
    return value


def _normalize_property(name: object, value: Any) -> Any:
    """Validate one property by itself, since msgspec's message would not name it."""
    value = _unwrap_numpy(value)
    try:
        is_list = isinstance(value, list | tuple)
        return _convert(list(map(_unwrap_numpy, value)) if is_list else value, PropertyValue)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{name!r:.80}: {error}") from None


def _parse_event(position: int, event: RawEvent) -> Event:
    if isinstance(event, _Event):
        event = msgspec.to_builtins(event)
    if not isinstance(event, Mapping):
        raise EventError(position, "", f"expected an object, got {type(event).__name__}")
    fields = {}
    for field, value in event.items():
        try:
            if value is not None:
                fields[field] = _normalize_field(field, value)
        except InputError as error:
            raise EventError(position, field, str(error)) from None
    try:
        parsed: Event = _convert(fields, Event)
    except msgspec.ValidationError as error:
        match = _FIELD_IN_MESSAGE.search(str(error))
        field = (match[1] or match[2]) if match else ""
        reason = str(error).partition(" - at ")[0][:200]
        if field == "type":
            reason += f"; the types are {', '.join(TYPE_NAMES[:-1])} and {TYPE_NAMES[-1]}"
        raise EventError(position, field, reason) from None
    except UnicodeEncodeError as error:
        field = next(f for f, value in fields.items() if repr(error.object) in repr(value))
        raise EventError(position, field, "text holds a lone surrogate") from None
    return parsed
