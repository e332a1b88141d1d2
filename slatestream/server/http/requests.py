"""Validates a query string or a JSON body against a `Query` struct.

Litestar's own validation accepts unknown and repeated query parameters, and coerces the strings
of a JSON body to numbers. The API answers each of those with 422.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from slatestream.errors import InputError
from slatestream.events import normalize_labels, parse_id, parse_time
from slatestream.server.http.responses import RequestError
from slatestream.server.http.schemas import JSON_PARAMETERS, Query
from slatestream.streams.decoding import MalformedError, decode_json

_PATH_IN_MESSAGE = re.compile(r" - at (?:`key` in )?`\$\.((\w+)[^`]*)`$")
_FIELD_IN_MESSAGE = re.compile(r"(?:required|unknown) field `(.*)`", re.DOTALL)
_ID_FIELDS = ("user", "item")


def parse_query_string[Q: Query](query_string: bytes, query_type: type[Q]) -> Q:
    """Parse a query string. A list is a repeated parameter, since an id may contain a comma."""
    values: dict[str, Any] = {}
    list_fields = _get_list_fields(query_type)
    try:
        pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise RequestError(400, "the query is not UTF-8") from None
    for name, value in pairs:
        if name in list_fields:
            values.setdefault(name, []).append(value)
        elif name in values:
            raise RequestError(422, f"{name}: given more than once", name)
        elif name in JSON_PARAMETERS:
            try:
                values[name] = decode_json(value.encode())
            except MalformedError as error:
                raise RequestError(422, f"{name}: {error}", name) from None
        else:
            values[name] = value
    if "time" in values:
        with suppress(ValueError):
            values["time"] = float(values["time"])
    return _validate_values(values, query_type, strict=False)


def parse_json_body[Q: Query](body: bytes, query_type: type[Q]) -> Q:
    """Parse a JSON object. As in events, an integer id is converted to a string."""
    values = decode_json(body)
    if not isinstance(values, dict):
        raise RequestError(422, "expected a JSON object")
    for name, value in values.items():
        if name in _ID_FIELDS:
            values[name] = parse_id(value)
        elif name in _get_list_fields(query_type) and isinstance(value, list):
            values[name] = list(map(parse_id, value))
    return _validate_values(values, query_type, strict=True)


@cache
def _get_list_fields(query_type: type[Query]) -> frozenset[str]:
    fields = msgspec.inspect.type_info(query_type).fields  # type: ignore[attr-defined]
    return frozenset(
        field.name
        for field in fields
        if isinstance(getattr(field.type, "type", field.type), msgspec.inspect.ListType)
    )


def _validate_values[Q: Query](values: dict[str, Any], query_type: type[Q], *, strict: bool) -> Q:
    try:
        if values.get("time") is not None:
            values["time"] = parse_time(values["time"])
    except InputError as error:
        raise RequestError(422, f"time: {error}", "time") from None
    if isinstance(values.get("context"), dict):
        values["context"] = normalize_labels(values["context"])
    try:
        return msgspec.convert(values, query_type, strict=strict)
    except msgspec.ValidationError as error:
        reason = str(error)
        if match := _PATH_IN_MESSAGE.search(reason):
            reason, path, field = reason[: match.start()], match[1], match[2]
        else:
            match = _FIELD_IN_MESSAGE.search(reason)
            path = field = match[1][:100] if match else ""
        raise RequestError(422, f"{path}: {reason:.300}", field) from None
