"""JSON Lines and JSON arrays, as columns of text."""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched, chain, islice
from typing import Any

import polars as pl

from slatestream.errors import InputError
from slatestream.logs.names import find_candidates
from slatestream.logs.sources import Source
from slatestream.logs.table import LINE_NUMBER, SKIP_REASON, RawTable, check_column_count

_RECORDS_PER_BATCH = 20_000
_MAX_DEPTH = 8


class _Number(str):
    """A number's own digits, so that a long id keeps all of them."""

    __slots__ = ()


_DECODER = json.JSONDecoder(
    parse_int=_Number,
    parse_float=lambda digits: _Number(digits.removesuffix(".0")),
    parse_constant=_Number,
)


def read_json(source: Source, encoding: str) -> RawTable:
    """Read JSON Lines, an array, or an array that is wrapped as in `{"events": [...]}`."""
    text_columns: set[str] = set()
    with source.open(encoding) as text:
        start = list(islice(filter(str.strip, text), 5))
        text.seek(0)
        has_objects = any(line[0] == "{" and decode_json(line) is not None for line in start)
        if len(start) > 1 and has_objects and not start[0].lstrip().startswith("["):
            records = ((n, decode_json(line)) for n, line in enumerate(text, 1) if line.strip())
            frame = flatten_records(source.name, records, "", text_columns)
            table = RawTable.from_frame(source.name, "JSON Lines", frame, "line")
            return replace(table, text_columns=frozenset(text_columns))
        try:
            content = _DECODER.decode(text.read())
        except (json.JSONDecodeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{source.name} is not valid JSON: {cause}") from None
    if isinstance(content, dict):
        arrays = [v for v in content.values() if isinstance(v, list) and v and type(v[0]) is dict]
        # A wrapper with a user is one session, whose array is unnested later.
        is_wrapper = len(arrays) == 1 and not find_candidates("user", content)
        content = arrays[0] if is_wrapper else [content]
    frame = flatten_records(source.name, enumerate(content, 1), "", text_columns)
    table = RawTable.from_frame(source.name, "a JSON array", frame, "record")
    return replace(table, text_columns=frozenset(text_columns))


def decode_json(text: str) -> Any:
    """Return the value of `text`, or None if it is not JSON."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError, RecursionError:
        return None


def flatten_records(
    table_name: str, records: Iterable[tuple[int, Any]], prefix: str, text_columns: set[str]
) -> pl.DataFrame:
    """Return a row for each numbered record. A nested field is named `outer.inner`.

    The columns that hold a JSON string are added to `text_columns`.
    """
    frames, all_names = [pl.DataFrame(schema={LINE_NUMBER: pl.String})], set[str]()
    for batch in batched(records, _RECORDS_PER_BATCH, strict=False):
        rows = [
            _flatten(record, prefix, text_columns) | {LINE_NUMBER: str(n)} for n, record in batch
        ]
        schema = dict.fromkeys(chain.from_iterable(rows), pl.String)
        all_names.update(schema)
        check_column_count(table_name, len(all_names))
        frames.append(pl.DataFrame({n: [row.get(n) for row in rows] for n in schema}, schema))
    return pl.concat(frames, how="diagonal").cast({LINE_NUMBER: pl.UInt32})


def _flatten(
    record: Any, prefix: str, text_columns: set[str], depth: int = 0
) -> dict[str, str | None]:
    if not isinstance(record, dict):
        return {SKIP_REASON: "no valid JSON object"}
    cells: dict[str, str | None] = {}
    for key, value in record.items():
        name = prefix + (key if key.isascii() else _format_cell(key))
        if name == "properties" and record.get("type") == "item" and value is not None:
            cells[name] = _format_cell(_restore_numbers(value))  # whole, since a null removes one
        elif isinstance(value, dict) and name != "attributes" and depth < _MAX_DEPTH:
            cells |= _flatten(value, f"{name}.", text_columns, depth + 1)
        elif isinstance(value, list) and value and type(value[0]) is _Number:
            cells[name] = _format_numbers(value)
        else:
            cells[name] = None if value is None else _format_cell(value)
            if type(value) is str:
                text_columns.add(name)
    return cells


def _format_numbers(entries: list[Any]) -> str:
    """Return a list with its numbers unquoted, which tells them from text."""
    texts = (entry if type(entry) is _Number else json.dumps(entry) for entry in entries)
    return f"[{', '.join(texts)}]"


def _restore_numbers(value: Any, depth: int = 0) -> Any:
    """Convert the numbers of an object, and those of its lists."""
    if isinstance(value, dict) and depth == 0:
        return {key: _restore_numbers(entry, 1) for key, entry in value.items()}
    if isinstance(value, list) and depth == 1:
        return [_restore_numbers(entry, 2) for entry in value]
    if type(value) is not _Number:
        return value
    return int(value) if value.lstrip("-").isdecimal() and len(value) < 20 else float(value)


def _format_cell(value: Any) -> str:
    """Return text with lone surrogates escaped, since JSON can hold them and UTF-8 cannot."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
