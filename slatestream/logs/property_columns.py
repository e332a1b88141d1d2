"""Chooses which of a catalogue's further columns become properties, and their names and types."""

import re
from collections.abc import Iterator, Mapping
from typing import get_args

import polars as pl

from slatestream import limits
from slatestream.errors import InputError
from slatestream.logs.details import PRICE
from slatestream.logs.json_records import decode_json, flatten_records
from slatestream.logs.log import format_count
from slatestream.logs.names import NONE, find_candidates, find_column, normalize_name
from slatestream.logs.options import PropertyType, ReadOptions
from slatestream.logs.property_types import convert_column, describe_type, find_non_numbers
from slatestream.logs.table import LINE_NUMBER, SKIP_REASON, RawTable
from slatestream.logs.values import has_objects, parse_money, sample_text

_TYPES_BY_KIND: dict[str, PropertyType] = {
    "numbers": "number",
    "text": "text",
    "booleans": "boolean",
}
_RECBOLE_SUFFIX = re.compile(r":(token|float)(_seq)?$")
_ROW_INDEX = re.compile(r"Unnamed: 0|__index_level_0__|1")  # as pandas writes it
_LIMITS = (
    f"the limits are {limits.MAX_PROPERTY_LENGTH:,} characters, "
    f"{limits.MAX_PROPERTY_ELEMENTS:,} list entries and {limits.MAX_NUMBER:g}"
)


def parse_property_flags(flags: tuple[str, ...]) -> dict[str, PropertyType]:
    """Return the type that `--property COLUMN=TYPE` gives each column."""
    types, choices = {}, get_args(PropertyType.__value__)
    for entry in (entry for flag in flags for entry in flag.split(",")):
        column, _, name = entry.rpartition("=")
        if not column or name.strip() not in choices:
            raise InputError(f"--property {entry!r}: expected COLUMN={', '.join(choices)}")
        types[column] = choices[choices.index(name.strip())]
    return types


class PropertyColumns:
    """The properties of `rows`, which are a table's further columns and its line numbers.

    `known_types` has the kind that some properties must hold, as `describe_type` names it.
    """

    def __init__(
        self,
        table: RawTable,
        rows: pl.DataFrame,
        options: ReadOptions,
        known_types: Mapping[str, str],
    ) -> None:
        self._table, self._lines = table, rows[LINE_NUMBER]
        self._text_columns = set(table.text_columns)
        self.values: dict[str, pl.Series] = {}
        self.sources: dict[str, str] = {}
        """The column of each property."""
        self.sparse_names: set[str] = set()
        """The properties that are keys of objects, for which null does not mean an empty cell."""
        self.lost_cells: set[tuple[str, int]] = set()
        """The property and the row index of each cell that is left out."""
        self.losses: list[str] = []
        """A sentence for each column, or set of cells, that is left out."""
        self.notes: list[str] = []
        columns = {c.name: c for column in rows.drop(LINE_NUMBER) for c in self._flatten(column)}
        flags = parse_property_flags(options.property)
        found = {flag: find_column(list(columns), flag) for flag in flags}
        self.used_flags = {flag for flag, column in found.items() if column}
        stated_types = {column: flags[flag] for flag, column in found.items()}
        columns = {name: c for name, c in columns.items() if stated_types.get(name) != "ignore"}
        price_column, past_limit = self._find_price(columns, options.price), []
        known_names = {normalize_name(name): name for name in known_types if name.isascii()}
        for source, column in columns.items():
            name = _RECBOLE_SUFFIX.sub("", source.removeprefix("properties."))
            name, stated_type = PRICE if source == price_column else name, stated_types.get(source)
            is_key = source not in rows or "JSON" in table.format or name != source != price_column
            if (
                name not in known_types
                and known_names.get(normalize_name(name), name) not in columns
            ):
                name = known_names.get(normalize_name(name), name)
            if _ROW_INDEX.fullmatch(source) and not stated_type:
                continue
            if (
                name in ("", "categories", *self.values)
                or name[0] == "$"
                or len(name) > limits.MAX_ID_LENGTH
            ):
                self.losses.append(f"{source!r:.80} is left out: no property can have that name.")
            elif (
                name not in known_types
                and len({*self.values, *known_types}) >= limits.MAX_PROPERTIES
            ):
                past_limit.append(source)
            else:
                default_type = _TYPES_BY_KIND.get(known_types.get(name, ""))
                if not default_type and (source == price_column or source.endswith(":float")):
                    default_type = "number"
                self._add_property(name, column, stated_type or default_type)
                if is_key:
                    self.sparse_names.add(name)
        if past_limit:
            self.losses.append(
                f"{format_count(len(past_limit), 'column')}, from {past_limit[0]!r:.80} on, left "
                f"out: a catalogue has at most {limits.MAX_PROPERTIES} properties. "
                "--property COLUMN=ignore makes room."
            )

    def describe(self) -> str:
        """Return each property's name and type as text."""
        entries = []
        for name, values in self.values.items():
            is_renamed = name == PRICE != self.sources[name]
            source = f", from {self.sources[name]!r}" * is_renamed
            entries += [f"{name} ({describe_type(values.dtype)}{source})"] * bool(values.count())
        return ", ".join(entries)

    def _flatten(self, column: pl.Series) -> Iterator[pl.Series]:
        """Yield a column, or for objects a column for each key, such as `size.width`."""
        if isinstance(column.dtype, pl.Struct):
            for field in column.struct.unnest():
                yield from self._flatten(field.rename(f"{column.name}.{field.name}"))
        elif column.dtype in (pl.String, pl.Object) and has_objects(column):
            is_text = column.dtype == pl.String
            cells = [decode_json(c) if is_text and c and c.strip() else c or {} for c in column]
            if not all(isinstance(cell, dict) or cell == " " for cell in cells):
                yield column
                return
            # An object in a JSON file is text by now, in which numbers are quoted too.
            text_columns = set() if "JSON" in self._table.format else self._text_columns
            prefix = f"{column.name}."
            fields = flatten_records(self._table.name, enumerate(cells), prefix, text_columns)
            yield from fields.drop(LINE_NUMBER, SKIP_REASON, strict=False)
        else:
            yield column

    def _find_price(self, columns: dict[str, pl.Series], flag: str | None) -> str | None:
        def has_prices(name: str) -> bool:
            text = sample_text(columns[name].head(1_000))
            return 2 * parse_money(text).count() >= len(text) > 0

        if flag == NONE:
            return None
        if flag is not None:
            if (column := find_column(list(columns), flag)) is None:
                raise InputError(f"{self._table.name} has no column {flag!r} for --price.")
            if column != PRICE and PRICE in columns:
                columns[f"{PRICE}'"] = columns.pop(PRICE).rename(f"{PRICE}'")
            return column
        names = [PRICE] if PRICE in columns else columns
        if not (found := find_candidates(PRICE, names, has_prices)):
            return None
        sale, regular = (
            next((name for name in found if normalize_name(name).startswith(words)), None)
            for words in (("sale",), ("regular", "list", "retail"))
        )
        if not (
            sale and regular and pl.Object not in (columns[sale].dtype, columns[regular].dtype)
        ):
            return found[0]
        texts = pl.DataFrame([columns[name].cast(pl.String) for name in (sale, regular)])
        prices = pl.coalesce(pl.all().str.strip_chars().replace("", None))
        columns[sale] = texts.select(prices).to_series()
        return sale

    def _add_property(self, name: str, column: pl.Series, stated_type: PropertyType | None) -> None:
        table, source = self._table, column.name
        is_typed = table.is_typed or source in self._text_columns or ":token" in source
        if source.endswith("_seq") and column.dtype == pl.String:
            column = column.str.split(" ")
        try:
            values, is_invalid, is_too_large = convert_column(
                column, stated_type, is_typed=is_typed, decimal_comma=table.decimal_comma
            )
        except InputError as error:
            self.losses.append(f"{source!r} is left out: {error}")
            return
        self.values[name], self.sources[name] = values, source
        kind = describe_type(values.dtype)
        for is_lost, cause in ((is_invalid, f"it holds {kind}"), (is_too_large, _LIMITS)):
            if len(indexes := is_lost.arg_true()):
                self.lost_cells.update((name, index) for index in indexes)
                self.losses.append(
                    f"{source!r} is left out in {format_count(len(indexes), 'row')}, as "
                    f"{self._describe_cell(column, indexes[0])}: {cause}."
                )
        is_inferred_text = values.dtype == pl.String and not (stated_type or is_typed)
        if is_inferred_text and len(indexes := find_non_numbers(values)):
            self.notes.append(
                f"{source!r} is text, because of {self._describe_cell(column, indexes[0])}. "
                f"--property {source}=number leaves such cells out."
            )

    def _describe_cell(self, column: pl.Series, index: int) -> str:
        cell = column.slice(index, 1).to_list()[0]
        return f"{cell!r:.40} on {self._table.row_unit} {self._lines[index]}"
