"""Reads tables of items: their details, and their further columns as properties."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import repeat
from operator import methodcaller
from typing import Any

import polars as pl

from slatestream import limits
from slatestream.errors import EventError, InputError
from slatestream.events import Item, parse_events
from slatestream.logs.details import DETAILS, build_item, parse_detail
from slatestream.logs.headers import GENRES_100K
from slatestream.logs.log import combine_items, format_count, format_files
from slatestream.logs.names import NONE, find_candidates, find_column, has_item_id
from slatestream.logs.options import ReadOptions
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.property_columns import PropertyColumns, parse_property_flags
from slatestream.logs.property_types import convert_column, describe_type
from slatestream.logs.table import LINE_NUMBER, SKIP_REASON, RawTable
from slatestream.logs.values import parse_ids, parse_object

_ROWS_PER_SLICE = 10_000
_TOTAL_ROW = r"(Grand )?[Tt]otals?:?|TOTALS?:?"


class Catalogue:
    """The items of one table. An id's last row counts, unless the rows are `item` events."""

    def __init__(
        self, table: RawTable, options: ReadOptions, known_types: Mapping[str, str]
    ) -> None:
        if table.columns[5:] == GENRES_100K:
            genres = pl.concat_list(pl.when(pl.col(g) == "1").then(pl.lit(g)) for g in GENRES_100K)
            table = table.map_batches(methodcaller("with_columns", genres=genres))
        self.table, self.roles = table, _pick_columns(table, options)
        self.warnings: list[str] = []
        self.first_skipped_row = 0
        rows = pl.concat([*table.iter_batches()] or [table.sample], how="diagonal_relaxed")
        self._is_native = "type" in table.columns and table.values["type"].to_list() == ["item"]
        rows, ids = self._select_valid_rows(rows)
        self._fields = {"item": ids} | {
            role: parse_detail(role, rows[self.roles[role]]) for role in self.roles.keys() & DETAILS
        }
        self._read_native_fields(rows)
        self._own_properties = self._read_own_properties(rows)
        used = {*self.roles.values(), *(("type", "time", "id", "properties") * self._is_native)}
        for role in ("title", "categories"):
            used.update(find_candidates(role, table.columns) if options.flags[role] == NONE else ())
        # The other columns of a public layout, such as MovieLens's links, describe no item.
        further = [c for c in table.columns if c not in used and "'s layout" not in table.format]
        self.properties = PropertyColumns(
            table,
            rows.select(LINE_NUMBER, *map(pl.selectors.by_name, further)),
            options,
            known_types,
        )
        self.warnings += (f"{table.name}: {loss}" for loss in self.properties.losses)
        if options.strict and self.warnings:
            raise InputError(f"{self.warnings[0]} Without --strict, the rest would be read.")

    def __len__(self) -> int:
        return len(self._fields["item"])

    def iter_items(self, *, removes_empty: bool = False) -> Iterator[Item]:
        """Yield each item's event. With `removes_empty`, an empty cell removes a property."""
        names, lost_cells = list(self.properties.values), self.properties.lost_cells
        removable = {*names} - self.properties.sparse_names if removes_empty else set()
        for start in range(0, len(self), _ROWS_PER_SLICE):
            fields, values = (
                [column.slice(start, _ROWS_PER_SLICE).to_list() for column in columns.values()]
                for columns in (self._fields, self.properties.values)
            )
            rows = zip(*values, strict=True) if names else repeat(())
            for index, (cells, row) in enumerate(
                zip(zip(*fields, strict=True), rows, strict=False)
            ):
                pairs = zip(names, row, strict=True)
                properties = {
                    n: v
                    for n, v in pairs
                    if v is not None or (n in removable and (n, start + index) not in lost_cells)
                }
                properties |= self._own_properties.get(start + index, ())
                named = dict(zip(self._fields, cells, strict=True))
                if self._is_native and named.get("categories", ()) is None:
                    del named["categories"]
                yield build_item(**named, properties=properties or None)

    def _select_valid_rows(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        column = rows[self.roles["item"]]
        if column.dtype == pl.Object:  # pandas allows integers and text in one column
            column = pl.Series([None if cell is None else str(cell) for cell in column])
        ids, is_malformed = parse_ids(column), rows[SKIP_REASON].is_not_null()
        is_valid = ~is_malformed & (ids.str.len_chars() <= limits.MAX_ID_LENGTH).fill_null(False)
        if count := int(is_malformed.sum()):
            self.warnings.append(
                f"{self.table.name}: skipped {format_count(count, 'malformed row')}."
            )
        if len(lines := rows[LINE_NUMBER].filter(~is_valid & ~is_malformed)):
            self.first_skipped_row = lines[0]
            self.warnings.append(
                f"{self.table.name}: skipped {format_count(len(lines), 'row')} with no valid id, "
                f"as {self.table.row_unit} {lines[0]}."
            )
        rows, ids = rows.filter(is_valid), ids.filter(is_valid)
        if len(ids) > 1 and re.fullmatch(_TOTAL_ROW, ids[-1]) and not self.table.is_typed:
            self.warnings.append(f"{self.table.name}: skipped the last row, {ids[-1]!r}, as a sum.")
            rows, ids = rows.head(-1), ids.head(-1)
        is_last = ids.is_last_distinct() | self._is_native
        self.repeated_count = len(ids) - int(is_last.sum())
        return rows.filter(is_last), ids.filter(is_last)

    def _read_native_fields(self, rows: pl.DataFrame) -> None:
        """Take `hidden` and `vector` for those fields of an `item` event, if their cells fit."""
        if "hidden" in rows:
            hidden = convert_column(rows["hidden"], "boolean", is_typed=False)
            if hidden.values.dtype == pl.Boolean and not hidden.is_invalid.any():
                self.roles["hidden"], self._fields["hidden"] = "hidden", hidden.values
        if "vector" in rows and (vectors := _parse_vectors(rows["vector"])) is not None:
            self.roles["vector"], self._fields["vector"] = "vector", vectors

    def _read_own_properties(self, rows: pl.DataFrame) -> dict[int, Any]:
        """Return the `properties` of `item` events as they are, by the row's index."""
        if not (self._is_native and "properties" in rows):
            return {}
        properties, column = {}, rows["properties"]
        for index, cell in enumerate(column.to_list()):
            try:
                cell = parse_object(cell) if column.dtype == pl.Struct else cell
                cell = json.loads(cell.strip() or "null") if isinstance(cell, str) else cell
                record = {"type": "item", "item": "-", "time": 0, "properties": cell}
                events: list[Any] = parse_events([record], rating_scale=1)
            except (ValueError, RecursionError, EventError) as error:
                location = f"{self.table.name} {self.table.row_unit} {rows[LINE_NUMBER][index]}"
                cause = getattr(error, "reason", error)
                raise InputError(f"{location} has invalid properties: {cause}") from None
            properties[index] = events[0].properties or {}
        return properties


def read_catalogues(
    tables: list[RawTable],
    options: ReadOptions,
    notes: list[str],
    known_types: Mapping[str, str] = {},
) -> list[Catalogue]:
    """Read tables of items, and note once how alike tables were read."""
    catalogues = _read_consistently(tables, options, known_types)
    used_flags = {flag for catalogue in catalogues for flag in catalogue.properties.used_flags}
    if unused := [
        flag for flag in parse_property_flags(options.property) if flag not in used_flags
    ]:
        raise ColumnPicker(tables[0], {}).build_error(
            f"has no further column {unused[0]!r} for --property"
        )
    counts_by_roles: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for catalogue in catalogues:
        name = catalogue.table.name
        notes += catalogue.warnings
        notes += (f"{name}: {note}" for note in catalogue.properties.notes)
        if count := catalogue.repeated_count:
            notes.append(
                f"{name}: a later row has the id of {format_count(count, 'row')}, and counts."
            )
        description = ", ".join(f"{role} from {c!r}" for role, c in catalogue.roles.items())
        if properties := catalogue.properties.describe():
            description += f"; properties {properties}"
        counts_by_roles[description][name] = len(catalogue)
    for description, counts in counts_by_roles.items():
        size = format_count(sum(counts.values()), "item")
        notes.append(f"{format_files(list(counts))}: a catalogue of {size}; {description}.")
    return catalogues


def combine_catalogues(catalogues: list[Catalogue]) -> dict[str, Item]:
    """Return one event for each id, in which later tables update the earlier ones."""
    items: dict[str, Item] = {}
    for catalogue in catalogues:
        for item in catalogue.iter_items():
            items[item.item] = combine_items(items[item.item], item) if item.item in items else item
    return items


def _read_consistently(
    tables: list[RawTable], options: ReadOptions, known_types: Mapping[str, str]
) -> list[Catalogue]:
    """Read the tables, and again with a property as text if they disagree on its kind."""
    catalogues: list[Catalogue] = []
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    for table in tables:
        catalogues.append(Catalogue(table, options, dict.fromkeys(kinds, "") | {**known_types}))
        for name, values in catalogues[-1].properties.values.items():
            kinds[name].update([describe_type(values.dtype).split()[-1]] * bool(values.count()))
    mixed = {n: "text" for n, found in kinds.items() if len(found) > 1 and n not in known_types}
    return _read_consistently(tables, options, {**known_types, **mixed}) if mixed else catalogues


def _pick_columns(table: RawTable, options: ReadOptions) -> dict[str, str]:
    flags = {"item": None, "title": options.title, "categories": options.categories}
    is_named = options.item and (not options.item.isdigit() or options.item in table.columns)
    if options.item and is_named and find_column(table.columns, options.item):
        flags["item"] = options.item
    elif (plain_id := find_column(table.columns, "id")) and not _has_own_id(table.columns):
        flags["item"] = plain_id
    elif options.item is None and not _has_own_id(table.columns):
        flags["item"] = find_column(table.columns, "Variant SKU")  # Shopify's export
    elif len(ids := find_candidates("item", table.columns)) > 1 and "item" in ids:
        flags["item"] = "item"
    picker = ColumnPicker(table, flags)
    return {"item": picker.require("item")} | {r: c for r in DETAILS if (c := picker.pick(r))}


def _has_own_id(columns: list[str]) -> bool:
    """Whether a column is better than a bare `id`. A product's link is not."""
    return has_item_id([name for name in columns if not find_column([name], "url")])


def _parse_vectors(column: pl.Series) -> pl.Series | None:
    """Return lists of numbers that have one length, or None if `column` holds anything else."""
    try:
        if column.dtype == pl.String:
            column = column.replace("", None).str.json_decode(pl.List(pl.Float64))
        if not isinstance(column.dtype, pl.List | pl.Array):
            return None
        vectors = column.cast(pl.List(pl.Float64))
    except pl.exceptions.PolarsError:
        return None
    lengths = vectors.list.len().drop_nulls().unique()
    entries = vectors.explode(empty_as_null=False, keep_nulls=False)
    is_finite = (entries.abs() <= limits.MAX_NUMBER).fill_null(False).all()
    is_valid = len(lengths) == 1 and 0 < lengths[0] <= limits.MAX_VECTOR_LENGTH and is_finite
    return vectors if is_valid else None
