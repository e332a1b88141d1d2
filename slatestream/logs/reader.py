"""From paths to a `Log`: open the tables, scan them, resolve their values, and sort the rows."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from slatestream.errors import InputError
from slatestream.logs import inference
from slatestream.logs.catalogue import Catalogue, combine_catalogues, read_catalogues
from slatestream.logs.details import add_prices, build_items_from_counts
from slatestream.logs.diagnostics import collect_warnings, count_skipped
from slatestream.logs.frames import is_frame
from slatestream.logs.impressions import group_impressions
from slatestream.logs.layouts import is_log, open_catalogues, open_tables
from slatestream.logs.log import Log
from slatestream.logs.names import NONE, find_column
from slatestream.logs.native import extract_state_events, index_events
from slatestream.logs.options import ReadOptions
from slatestream.logs.order import convert_to_enum, sort_by_time
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.roles import LogColumns
from slatestream.logs.scan import Scan

_DEFAULTS = ReadOptions()
_OPTIONAL_COLUMNS = ("slate", "id", "context")


def read_log(sources: Any, options: ReadOptions = _DEFAULTS) -> Log:
    """Read one source or a list: files, directories, zips, `-`, MovieLens names or data frames.

    Ambiguous input raises `InputError`, which names the cause and the flag that resolves it.
    """
    notes: list[str] = []
    tables, catalogues = open_tables(_list_sources(sources), options, notes)
    if options.property and not catalogues:
        raise InputError("--property gives the type of a catalogue's column. Add --catalogue FILE.")
    log_options = replace(options, title=NONE, categories=NONE) if catalogues else options
    if options.price and any(find_column(table.columns, options.price) for table in catalogues):
        has_price = find_column(tables[0].columns, options.price)
        log_options = log_options if has_price else replace(log_options, price=None)
    elif options.price != NONE:
        options = replace(options, price=None)  # it names a column of the log
    if not (columns := [LogColumns(table, log_options) for table in tables if len(table.sample)]):
        raise InputError(f"{tables[0].name} is empty: it has column names, and no rows.")
    scan = Scan(columns, options.anonymous)
    if options.anonymous is None and (user := inference.infer_anonymous_id(scan, notes)):
        del scan  # frees the first pass before the second
        scan = Scan(columns, user)
    inference.resolve_times(scan, options, notes)
    scale = inference.resolve_ratings(scan, options, notes)
    inference.resolve_weights(scan, options, notes)
    timed_events = extract_state_events(scan)
    skipped = count_skipped(scan, options.strict)
    rows, impressions = _extract_events(scan)
    if rows.is_empty():
        causes = "".join(f" Skipped {rows.describe(reason)}." for reason, rows in skipped.items())
        raise InputError(
            f"the log has no clicks or ratings. It took {columns[0].describe()}.{causes}"
            + " `slatestream catalogue FILE` loads a file of items." * bool(timed_events)
        )
    rows = rows.with_columns(convert_to_enum(rows[role]) for role in ("user", "item"))
    rows = sort_by_time(rows)  # frees the unsorted rows before the next copy
    rows = rows.rechunk()
    listed = build_items_from_counts(scan.details)
    options = replace(options, item=options.item or columns[0].roles["item"], strict=False)
    listed |= combine_catalogues(read_catalogues(catalogues, options, notes))
    state_events = index_events(timed_events, rows["time"])
    log = Log(rows, listed, state_events, scale, options.repeats, skipped, notes, impressions)
    notes += collect_warnings(log, scan)
    add_prices(listed, scan.details, (event for _, event in state_events))
    return log


def read_catalogue(
    sources: Any,
    options: ReadOptions = _DEFAULTS,
    *,
    known_types: Mapping[str, str] = {},
    notes: list[str] | None = None,
) -> list[Catalogue]:
    """Read one table of items or a list: files, directories, zips, `-` or data frames.

    `known_types` is a model's `stats().properties`, which the columns must agree with. How the
    tables were read is appended to `notes`.
    """
    notes = [] if notes is None else notes
    tables = open_catalogues(_list_sources(sources), options)
    for table in tables:
        if options.item and not find_column(table.columns, options.item):
            raise ColumnPicker(table, {}).build_error(f"has no column {options.item!r} for --item")
        if not options.item and is_log(table):
            problem = "looks like a log of events. If it is a catalogue, name its ids with --item"
            raise ColumnPicker(table, {}).build_error(problem)
    if tables and options.item:  # a number names a column of the log, unless there is none
        options = replace(options, item=find_column(tables[0].columns, options.item))
    notes += dict.fromkeys(table.warning for table in tables if table.warning)
    return read_catalogues(tables, options, notes, known_types)


def _list_sources(sources: Any) -> Any:
    return [sources] if isinstance(sources, str | os.PathLike) or is_frame(sources) else sources


def _extract_events(scan: Scan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Move the valid rows out of `scan`. Return the interactions and the impressions."""
    rows, scan.rows = scan.rows.drop("line"), pl.DataFrame()
    is_valid = rows.drop_in_place("reason").is_null()
    rows = pl.DataFrame([rows.drop_in_place(n).filter(is_valid).rechunk() for n in rows.columns])
    impressions = pl.DataFrame()
    if "label" in rows and not rows["label"].all():
        unused = ("value", "weight", "id", "is_purchase", "amount")
        impressions, slates = group_impressions(rows.drop(unused, strict=False))
        is_click = rows["label"]
        clicks = rows.filter(is_click).with_columns(slates.filter(is_click).cast(pl.String))
        rows = pl.concat([clicks, rows.filter(is_click.is_null())], how="diagonal")
    # The order of the columns breaks ties, so a purchase follows the clicks of its item and time.
    names = ("user", "item", "time", "value", "is_purchase", "weight", "amount", *_OPTIONAL_COLUMNS)
    unfilled = {name for name in _OPTIONAL_COLUMNS if name in rows and not rows[name].count()}
    return rows.select(name for name in names if name in rows and name not in unfilled), impressions
