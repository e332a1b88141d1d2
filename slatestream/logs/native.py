"""Converts columns that are named after the fields of our own events to those events."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec
import polars as pl

from slatestream.errors import EventError
from slatestream.events import FIELD_TYPES, OBJECT_FIELDS, Event, Forget, Id, parse_events
from slatestream.logs.log import IndexedEvent
from slatestream.logs.scan import IS_VALID, STATE_EVENT, Scan
from slatestream.logs.values import is_scalar, parse_list, parse_object, parse_text

type TimedEvent = tuple[float, bool, Event]  # the time, whether it follows its ties, and the event

# A table holds these types as text, unless its format has types of its own.
_TEXT_PARSERS: dict[Any, Callable[[str], Any]] = {
    list[Id]: parse_list,
    list[float]: lambda cell: [float(entry) for entry in parse_list(cell)],
    bool: lambda cell: msgspec.convert(cell, bool, strict=False),
    **{FIELD_TYPES[name]: json.loads for name in OBJECT_FIELDS},
}


def build_records(columns: Iterable[pl.Series]) -> Iterator[dict[str, Any]]:
    """Yield each row's cells that are not null, for `parse_events` to validate.

    Columns such as `context.device` are nested again.
    """
    cells = {column.name: _convert_column(column) for column in columns}
    nested = [(name, *name.split(".", 1)) for name in cells if is_nested_field(name)]
    for row in zip(*cells.values(), strict=True):
        record = {name: cell for name, cell in zip(cells, row, strict=True) if cell is not None}
        for name, field, key in nested:
            if name in record and isinstance(record.setdefault(field, {}), dict):
                record[field] |= parse_object({key: record.pop(name)})
        yield record


def is_nested_field(column: str) -> bool:
    """Whether a column is one key of a `context` or of `properties`."""
    return column.rpartition(".")[0] in ("context", "properties")


def extract_state_events(scan: Scan) -> list[TimedEvent]:
    """Parse the rows that are not interactions. One without a time follows the rows above it."""
    if not scan.state_batches:
        return []
    time, rows = pl.col("time"), []
    latest = pl.coalesce(time, time.cum_max().forward_fill(), time.min(), 0.0).alias("latest")
    for span in scan.slices:
        table = scan.rows[span].with_row_index(offset=span.start)
        table = table.select("index", "reason", time, latest, follows=IS_VALID.cum_sum() > 0)
        rows += table.filter(pl.col("reason") == STATE_EVENT).rows()
    records = (record for batch in scan.state_batches for record in build_records(batch))
    events: list[TimedEvent] = []
    errors = {}
    for fields, (index, _, seconds, fallback, follows) in zip(records, rows, strict=True):
        try:
            if seconds is None and "time" in fields:
                raise EventError(0, "time", "unreadable")
            (event,) = parse_events([fields | {"time": fallback}], rating_scale=1.0)
        except EventError as error:
            errors[index] = f"an invalid {error.field!r} in {STATE_EVENT}"
        else:
            events.append((fallback, follows if seconds is None else type(event) is Forget, event))
    reasons = scan.rows["reason"].cast(pl.String).scatter(list(errors), list(errors.values()))
    scan.rows = scan.rows.with_columns(reasons.cast(scan.rows.schema["reason"]))
    return events


def index_events(timed: list[TimedEvent], times: pl.Series) -> list[IndexedEvent]:
    """Put each event before or after the interactions of its time, and ties in file order."""
    seconds = times.to_numpy()
    indexed = [
        (int(seconds.searchsorted(time, "right" if follows else "left")), event)
        for time, follows, event in sorted(timed, key=itemgetter(0))
    ]
    return sorted(indexed, key=itemgetter(0))


def _convert_column(column: pl.Series) -> list[Any]:
    """Return a column's cells as the Python types of the event field that it is named after."""
    field_type, dtype = FIELD_TYPES.get(column.name), column.dtype
    if field_type in _TEXT_PARSERS:
        cells = [_convert_cell(cell, _TEXT_PARSERS[field_type]) for cell in column.to_list()]
        # A null removes a property, but in a struct it is a key that only other rows have.
        keeps_nulls = column.name == "properties" and dtype != pl.Struct
        return cells if keeps_nulls else list(map(parse_object, cells))
    if field_type is float and column.name != "time" and is_scalar(column):
        numbers = zip(column.cast(pl.Float64, strict=False), column, strict=True)
        return [cell if number is None else number for number, cell in numbers]
    if field_type == Id and (dtype.is_float() or dtype == pl.Object):
        # A null turns pandas's integers into floats, which is harmless until they lose digits.
        exact = 2**24 if dtype == pl.Float32 else 2**53
        return [
            int(c) if type(c) is float and c.is_integer() and abs(c) < exact else c for c in column
        ]
    if field_type == Id and (dtype.is_numeric() or isinstance(dtype, pl.Binary | pl.BaseExtension)):
        return parse_text(column).to_list()
    return column.to_list()


def _convert_cell(cell: Any, parse: Callable[[str], Any]) -> Any:
    """Parse text. Text that `parse` rejects is unchanged."""
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        cell = parse(cell) if isinstance(cell, str) else cell
    return cell
