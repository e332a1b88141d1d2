"""Data frames of pandas, Polars and Arrow as events, for `Recommender.learn`."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any
lazy from uuid import UUID

lazy import polars as pl

from slatestream.errors import EventError, InputError
from slatestream.events import FIELD_TYPES, Impression, RawEvent, parse_events
from slatestream.logs.event_types import STATE_TYPES
from slatestream.logs.names import find_candidates, has_catalogue_columns, has_role, match_name
from slatestream.logs.options import ReadOptions
lazy from slatestream.logs.catalogue import read_catalogues
lazy from slatestream.logs.contexts import decode_context, encode_contexts
lazy from slatestream.logs.impressions import group_impressions
lazy from slatestream.logs.inference import NULL_LIKE_ID
lazy from slatestream.logs.log import MIN_SCORABLE_EVENTS
lazy from slatestream.logs.native import build_records, is_nested_field
lazy from slatestream.logs.nesting import unnest_objects
lazy from slatestream.logs.purchases import compute_values
lazy from slatestream.logs.roles import LogColumns
lazy from slatestream.logs.rows import apply_roles
lazy from slatestream.logs.table import LINE_NUMBER, SKIP_REASON, RawTable
lazy from slatestream.logs.times import convert_to_seconds, infer_date_order, parse_times
lazy from slatestream.logs.values import has_objects, is_scalar, parse_numbers, sample_text

_DEFAULTS = ReadOptions()
_NAME = "the data frame"
_AMOUNT = "\0amount"  # a purchase's value, while `value` is the rating
_STOCK_NAME = ".*(price|brand|stock|availab|inventory).*|properties"
_FIELDS_BY_ROLE = {"rating": "value", "event_type": "type"} | {
    role: role for role in ("user", "item", "time", "weight", "slate", "id")
}


def is_frame(value: object) -> bool:
    """Whether `value` is a data frame. Imports no library to find out."""
    kind = type(value)
    return (hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "columns")) or (
        kind.__module__.partition(".")[0] in ("polars", "pyarrow")
        and kind.__name__ in ("LazyFrame", "RecordBatchReader")
    )


def _convert_to_polars(frame: Any) -> pl.DataFrame:
    """Convert any frame, without needing pyarrow for one from pandas."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "iloc"):
        return pl.DataFrame(frame)
    if frame.columns.has_duplicates:
        raise InputError("the data frame has two columns of one name")
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    # A struct would give all rows the same keys, and each key one type.
    objects = ("context", "properties") if "type" in frame and "item" in frame else ()
    return pl.DataFrame(
        {str(name): _convert_pandas_column(c, name in objects) for name, c in frame.items()}
    )


def read_frame(frame: Any, options: ReadOptions, *, is_catalogue: bool = False) -> RawTable:
    """Wrap any frame as a table. A catalogue keeps one row for each of its own."""
    table = RawTable.from_frame(_NAME, "in memory", _convert_to_polars(frame))
    table = replace(table, is_typed=True)
    return table if is_catalogue else unnest_objects(table, options.flags)


def convert_to_events(frame: Any) -> list[RawEvent]:
    """Return the events of each row, in order, for `parse_events` to validate. Null is absent."""
    frame = _convert_to_polars(frame)
    if frame.is_empty():
        return []
    native = {column.name: column for column in frame if _is_event_field(column)}
    if "type" in native and ("user" in native or "item" in native):
        types = native["type"].to_list()
        if len(native) == frame.width or all(kind in STATE_TYPES for kind in types):
            events = _build_events(native, is_value_rating=False)
            if len(native) < frame.width and all(kind == "item" for kind in types):
                _add_properties(events, frame.drop(native))
            return events
    if _is_catalogue(frame):
        return _read_items(frame)
    columns = LogColumns(read_frame(frame, _DEFAULTS), None)
    for warning in columns.warnings:
        warnings.warn(warning, stacklevel=4)
    rows = pl.concat([*columns.table.iter_batches()] or [columns.table.sample], how="diagonal")
    if rows[LINE_NUMBER].n_unique() < len(frame):
        blank = set(range(1, len(frame) + 1)).difference(rows[LINE_NUMBER])
        raise EventError(min(blank) - 1, "user", "the row is empty")
    rows = rows.filter(pl.col(SKIP_REASON).is_null())  # an empty list has no events
    cells = apply_roles(rows, columns, _find_anonymous_id(rows, columns))
    fields = {
        column.name: column for column in rows if columns.is_native and _is_event_field(column)
    }
    fields |= {field: cells[role] for role, field in _FIELDS_BY_ROLE.items() if role in cells}
    if cells.keys() & {"purchase_value", "price"}:
        fields[_AMOUNT], is_invalid = compute_values(cells, False)
        if count := int(is_invalid.sum()):
            warnings.warn(f"{count:,} unreadable or negative amounts are left out.", stacklevel=4)
    if columns.context_columns:
        cells["context"], _ = encode_contexts(rows, columns.context_columns)
    try:
        events = _build_events(fields, is_value_rating=True)
        if "label" in cells:
            return _insert_impressions(events, cells)
        if len(rows) != len(frame):  # a later error would name the position after unnesting
            parse_events(events, rating_scale=math.inf)
    except EventError as error:
        raise EventError(rows[LINE_NUMBER][error.position] - 1, error.field, error.reason) from None
    return events


def _is_event_field(column: pl.Series) -> bool:
    """A `context` or `properties` of plain text is a site's own column, and not our field."""
    if column.name in ("context", "properties"):
        return has_objects(column) or not column.count()
    return column.name in FIELD_TYPES or is_nested_field(column.name)


def _is_catalogue(frame: pl.DataFrame) -> bool:
    """Whether a frame describes items, each once, and names no user."""
    names = frame.columns
    ids = find_candidates("item", names) or [name for name in names if match_name("id", name)]
    is_described = has_catalogue_columns(names) or any(match_name(_STOCK_NAME, n) for n in names)
    if not (ids and is_described) or has_role("user", names, {}):
        return False
    has_events = has_role("time", names, {}) and is_scalar(frame[ids[0]])
    return not (has_events and frame[ids[0]].is_duplicated().any())


def _read_items(frame: pl.DataFrame) -> list[RawEvent]:
    table = read_frame(frame, _DEFAULTS, is_catalogue=True)
    (catalogue,) = read_catalogues([table], _DEFAULTS, [])
    if catalogue.first_skipped_row:
        raise EventError(catalogue.first_skipped_row - 1, "item", "expected an id")
    for warning in catalogue.warnings:
        warnings.warn(warning, stacklevel=5)
    return list(catalogue.iter_items())


def _add_properties(events: list[Any], further_columns: pl.DataFrame) -> None:
    """Add a frame's further columns to the properties of its `item` events."""
    options = ReadOptions(item="\0index", title="none", categories="none")
    table = read_frame(further_columns.with_row_index("\0index"), options, is_catalogue=True)
    (catalogue,) = read_catalogues([table], options, [])
    for warning in catalogue.warnings:
        warnings.warn(warning, stacklevel=5)
    for event, item in zip(events, catalogue.iter_items(), strict=True):
        if item.properties and isinstance(own := event.get("properties", {}), dict):
            event["properties"] = item.properties | own


def _find_anonymous_id(rows: pl.DataFrame, columns: LogColumns) -> str | None:
    """Return an id such as `NA` that owns most rows. A batch may well have one real user."""
    users = sample_text(rows[columns.roles["user"]])
    if len(users) < MIN_SCORABLE_EVENTS or columns.is_native:
        return None
    user, count = users.rename("user").value_counts(sort=True).row(0)
    if 2 * count <= len(users) or not NULL_LIKE_ID.fullmatch(user) or user == "0":
        return None
    if "anonymous" not in columns.roles:
        raise InputError(
            f"user {user!r} owns most of {_NAME}, so it may stand for anonymous visitors. Drop "
            "those rows, add a session_id column, or use read_log with the option `anonymous`."
        )
    return str(user)


def _build_events(columns: dict[str, pl.Series], *, is_value_rating: bool) -> list[RawEvent]:
    if "time" in columns:
        columns["time"] = _convert_times(columns["time"])
    events: list[RawEvent] = []
    for position, event in enumerate(build_records(c.alias(name) for name, c in columns.items())):
        kind = event.setdefault("type", "rating" if "value" in event else "click")
        if (event := _DEFAULTS.mapping.translate(event)) is None:
            raise EventError(position, "type", f"{kind!r:.60} is an ignored type; drop such rows")
        amount = event.pop(_AMOUNT, None)
        if is_value_rating and event["type"] in ("click", "purchase") and "value" in event:
            event["type"] = "rating"
        elif is_value_rating and event["type"] == "purchase":
            event["value"] = amount
        events.append(event)
    return events


def _insert_impressions(events: list[RawEvent], cells: dict[str, pl.Series]) -> list[RawEvent]:
    """Put each impression at its first row, and keep only the events of clicked rows."""
    if cells["label"].has_nulls():
        raise EventError(cells["label"].is_null().arg_true()[0], "label", "expected 0 or 1")
    parsed: list[Any] = parse_events(events, rating_scale=math.inf)
    dtype = pl.Categorical(pl.Categories.random())
    schema: dict[str, Any] = {"user": dtype, "item": dtype, "time": pl.Float64}
    rows = pl.DataFrame([(e.user, e.item, e.time) for e in parsed], schema, orient="row")
    if "slate" in cells:
        rows = rows.with_columns(slate_key=pl.Series([e.slate for e in parsed], dtype=pl.String))
    if "context" in cells:
        rows = rows.with_columns(cells["context"])
    if "position" in cells:
        rows = rows.with_columns(position=parse_numbers(cells["position"]))
    grouped, slates = group_impressions(rows.with_columns(label=cells["label"]))
    pending = {row.pop("slate"): row for row in grouped.to_dicts()}
    result: list[RawEvent] = []
    for event, slate, is_click in zip(parsed, slates, cells["label"], strict=True):
        if slate in pending:
            context = decode_context(pending[slate].pop("context", None))
            result.append(Impression(slate=str(slate), context=context, **pending.pop(slate)))
        if is_click:
            event.slate = None if slate is None else str(slate)
            result.append(event)
    return result


def _convert_pandas_column(column: Any, keeps_objects: bool) -> pl.Series:
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if column.dtype.kind in "iufb" and not hasattr(column.dtype, "na_value"):
        return pl.Series(column.to_numpy(), nan_to_null=True)
    cells = [
        None if missing else _unwrap_cell(cell)
        for cell, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    types = set(map(type, cells)) - {type(None)}
    if types == {dict} and not keeps_objects:
        with suppress(TypeError, OverflowError, UnicodeError, pl.exceptions.PolarsError):
            keys = dict.fromkeys(key for cell in cells for key in cell or ())
            return pl.Series([cell if cell is None else keys | cell for cell in cells])
    elif len(types) == 1 and dict not in types:
        with suppress(TypeError, OverflowError, UnicodeError, pl.exceptions.PolarsError):
            return pl.Series(cells)
    return pl.Series(cells, dtype=pl.Object)


def _unwrap_cell(cell: Any) -> Any:
    if isinstance(cell, UUID):
        return str(cell)
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _convert_times(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean or not is_scalar(column):
        return column  # for `parse_events` to validate, cell by cell
    candidates, filled = parse_times(column, _DEFAULTS), column.is_not_null()
    try:
        order = infer_date_order(candidates)
    except InputError:
        cause = "day and month could be swapped; convert the column to datetimes"
        raise EventError(candidates["dmy"].is_not_null().arg_true()[0], "time", cause) from None
    # A row must mean the same in whichever frame it comes, so 45000 is a date only under that name.
    is_unix = "date" not in column.name.lower()
    seconds, _ = convert_to_seconds(candidates, filled, order, None, is_unix=is_unix)
    if unreadable := (filled & seconds.is_null()).arg_true().head(1).to_list():
        raise EventError(unreadable[0], "time", f"{column[unreadable[0]]!r:.60} is not a time")
    return seconds
