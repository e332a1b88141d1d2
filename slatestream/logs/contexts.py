"""Reads the `context` of a log's rows. A batch holds each as the text of a JSON object."""

import json
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from slatestream import limits
from slatestream.errors import InputError
from slatestream.events import Context, normalize_labels
from slatestream.logs.names import NONE, find_column
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.values import has_objects, is_scalar, parse_ids, parse_object

_FIELD, _PREFIX = "context", "context."


def find_context_columns(
    picker: ColumnPicker, flags: tuple[str, ...], is_native: bool
) -> list[str]:
    """Return the columns that `--context` names or, with no flag, those of our own `context`."""
    table, names = picker.table, [name for flag in flags for name in flag.split(",")]
    if names == [NONE] or not (names or is_native):
        return []
    if not names:
        if _FIELD in table.columns and has_objects(table.sample[_FIELD]):
            return [_FIELD]
        nested = picker.list_unassigned(lambda column: column.rpartition(".")[0] == _FIELD)
        return [column for column in nested if is_scalar(table.sample[column])]
    columns = []
    for name in names:
        column = find_column(table.columns, name) or find_column(table.columns, _PREFIX + name)
        if column is None:
            raise picker.build_error(f"has no column {name!r} for --context")
        columns.append(column)
    if len(columns := list(dict.fromkeys(columns))) > limits.MAX_CONTEXT_VALUES:
        raise InputError(f"--context takes at most {limits.MAX_CONTEXT_VALUES} columns.")
    return columns


def encode_contexts(batch: pl.DataFrame, columns: list[str]) -> tuple[pl.Series, int]:
    """Return each row's context or null, and the number of rows whose context is invalid."""
    if columns == [_FIELD] and has_objects(cells := batch[_FIELD]):
        if cells.dtype != pl.String:
            objects = map(parse_object, cells.to_list())
            cells = pl.Series([json.dumps(cell, default=repr) for cell in objects])
    else:
        labels = {column.removeprefix(_PREFIX): parse_ids(batch[column]) for column in columns}
        cells = pl.DataFrame(labels).to_struct().struct.json_encode()
    encoded = {cell: _normalize_context(cell) for cell in cells.drop_nulls().unique()}
    contexts = cells.replace_strict(encoded, default="{}", return_dtype=pl.String)
    return contexts.replace("{}", None).rename(_FIELD), contexts.null_count()


def decode_context(text: str | None) -> dict[str, str] | None:
    """Return the context that `encode_contexts` encoded."""
    return None if text is None else dict(_decode_cached(text))


@lru_cache(1 << 12)
def _decode_cached(text: str) -> Any:
    return msgspec.json.decode(text)


def _normalize_context(text: str) -> str | None:
    """Return one text for all equal contexts, or None if `text` is not a valid context."""
    try:
        labels = json.loads(text.strip() or "{}") or {}
        context = msgspec.convert(normalize_labels(msgspec.convert(labels, dict)), Context)
        return msgspec.json.encode(context, order="sorted").decode()
    except ValueError, RecursionError, msgspec.ValidationError:
        return None
