"""Converts a catalogue's column to the one type of property that all its cells fit."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from slatestream import limits
from slatestream.errors import InputError
from slatestream.logs.names import match_name
from slatestream.logs.options import PropertyType
from slatestream.logs.values import (
    CURRENCY,
    parse_booleans,
    parse_ids,
    parse_list,
    parse_money,
    parse_text,
)

_NULL_LIKE = r"(?i)^(#?n/?a|nan|null|none|nil|-+|\\N)$"
_BOOLEAN_WORDS = ({"true", "false", "yes", "no"}, {"y", "n"}, {"t", "f"})
_NOT_A_NUMBER = r"^(0\d|\+|-?\d{16,}$|\d+[eE]\d+$)"  # as 007, a phone number, or a long code
_ID_WORD = re.compile(
    r"(?i)(^|_)(ids?|code|sku|zip|zipcode|postcode|barcode|upc|ean|gtin|isbn|mpn|phone)_?\d*$"
    r"|^(brand|category|seller|vendor|store|shop|supplier|parent|group|imdb|tmdb)ids?$"
)
_MONEY_NAME = ".*(price|cost|msrp).*"
_LIST_NAME = (
    ".*(tags|keywords|labels|topics|genres|categories|collections|colou?rs|sizes|materials|stores"
    "|regions|countries|markets|languages|channels|platforms|authors|actors|artists|_?list)"
)
_LIST_LITERAL = r"""(?s)^(\[(\s*|\s*["'\d{-].*|[^\]]*,[^\]]*)\]|\{[^:{}]*\})$"""
_UNNAMED_OBJECTS = "it holds lists of objects that have no `name`."
_PROSE = r"[^|]{65}|\s\|\s.*\s|^\||\|$"  # `|` is no separator in such text


class TypedColumn(NamedTuple):
    values: pl.Series
    """Booleans, numbers, text or lists, with null for no value."""
    is_invalid: pl.Series
    """Whether each cell holds something that its type cannot."""
    is_too_large: pl.Series
    """Whether each cell is past a limit of properties. It is null in `values`."""


def convert_column(
    column: pl.Series,
    stated_type: PropertyType | None = None,
    *,
    is_typed: bool,
    decimal_comma: bool = False,
) -> TypedColumn:
    """Return `column` as `stated_type`, or as the type that its name and its cells suggest.

    If `is_typed`, the format tells text from numbers, so that text of digits stays text.
    """
    if column.dtype == pl.Object:
        is_typed = any(type(cell) is str for cell in column)
        column = pl.Series(column.name, [_format_cell(cell) for cell in column], pl.String)
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if not isinstance(column.dtype, pl.List):
        column = _normalize_scalars(column)
    if (
        isinstance(column.dtype, pl.List)
        or stated_type == "list"
        or _has_lists(column, stated_type)
    ):
        lists = _split_cells(column)
        entries = lists.explode(empty_as_null=False, keep_nulls=False)
        is_typed = is_typed or _has_quoted_entries(column)
        convert = _choose_converter(entries, stated_type, is_typed, False, is_entry=True)
        values = _convert_entries(lists, convert(entries))
        is_invalid = values.list.len() < lists.list.len()
    else:
        values = _choose_converter(column, stated_type, is_typed, decimal_comma)(column)
        is_invalid = values.is_null() & _drop_null_like(column).is_not_null()
    is_too_large = _exceeds_limits(values).fill_null(False)
    values = pl.select(pl.when(~is_too_large).then(values)).to_series().rename(column.name)
    return TypedColumn(values, is_invalid.fill_null(False), is_too_large)


def describe_type(dtype: pl.DataType) -> str:
    """Return `numbers`, `text`, `booleans`, `lists of numbers` or `lists of text`."""
    if isinstance(dtype, pl.List):
        return "lists of numbers" if dtype.inner.is_numeric() else "lists of text"
    return "numbers" if dtype.is_numeric() else "booleans" if dtype == pl.Boolean else "text"


def find_non_numbers(column: pl.Series) -> pl.Series:
    """Return the indexes of a text column's cells that are not numbers, if they are under 10%."""
    sample = column.drop_nulls().head(1_000)
    if _is_id_name(column.name) or 10 * parse_money(sample).null_count() > len(sample):
        return pl.Series(dtype=pl.UInt32)
    return (parse_money(column).is_null() & _drop_null_like(column).is_not_null()).arg_true()


def _choose_converter(
    cells: pl.Series,
    stated_type: PropertyType | None,
    is_typed: bool,
    decimal_comma: bool,
    *,
    is_entry: bool = False,
) -> Callable[[pl.Series], pl.Series]:
    def convert_numbers(column: pl.Series) -> pl.Series:
        numbers = parse_money(column, decimal_comma)
        is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers

    if stated_type in (None, "list"):
        stated_type = _infer_type(cells, is_typed, decimal_comma)
    if stated_type == "number":
        return convert_numbers
    if stated_type == "boolean" and not is_entry:
        return lambda column: parse_booleans(column.rename(""))
    return parse_ids if cells.dtype != pl.String or _is_id_name(cells.name) else _normalize_text


def _infer_type(cells: pl.Series, is_typed: bool, decimal_comma: bool) -> PropertyType:
    if cells.dtype == pl.Boolean:
        return "boolean"
    if _is_id_name(cells.name):
        return "text"
    if cells.dtype.is_numeric():
        is_exact = not cells.dtype.is_integer() or (cells.cast(pl.Float64).abs() < 2**53).all()
        return "number" if is_exact else "text"
    if (values := _drop_null_like(cells.unique()).drop_nulls()).is_empty():
        return "text"
    words = set(values.head(100).str.to_lowercase())
    if words <= _BOOLEAN_WORDS[0] or words in _BOOLEAN_WORDS:
        return "boolean"
    is_money = match_name(_MONEY_NAME, cells.name) or values.str.contains(CURRENCY).all()
    if not is_money and (is_typed or values.str.contains(_NOT_A_NUMBER).any()):
        return "text"
    parts = (values.head(100), values)  # the first spares most columns of text a full pass
    return "text" if any(parse_money(p, decimal_comma).has_nulls() for p in parts) else "number"


def _is_id_name(name: str) -> bool:
    return bool(_ID_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name)))


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, list | tuple | dict | bool):
        return json.dumps(cell, default=str)
    return None if cell is None else str(cell)


def _normalize_scalars(column: pl.Series) -> pl.Series:
    """Return booleans, numbers or trimmed text. Times become ISO 8601, which sorts as they do."""
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if isinstance(column.dtype, pl.Datetime):
        column = column.dt.convert_time_zone("UTC") if column.dtype.time_zone else column
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
    if column.dtype == pl.Float32:  # so that 2.55 is not 2.5499999523
        column = column.cast(pl.String).cast(pl.Float64)
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_numeric() or column.dtype == pl.Boolean else parse_text(column)


def _normalize_text(column: pl.Series) -> pl.Series:
    return column.str.normalize("NFC")


def _drop_null_like(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    return column.set(column.str.contains(_NULL_LIKE).fill_null(False), None)


def _has_lists(column: pl.Series, stated_type: PropertyType | None) -> bool:
    """Whether text is list literals, short entries joined by `|`, or named as lists are."""
    if column.dtype != pl.String or (values := column.drop_nulls()).is_empty():
        return False
    if values.str.contains(_LIST_LITERAL).all():
        return True
    if stated_type == "boolean":
        return False
    if _has_quoted_entries(values) or match_name(_LIST_NAME, column.name):
        return values.str.contains(r"[|;,]|^\[.*\]$").any()
    return values.str.contains("|", literal=True).any() and not values.str.contains(_PROSE).any()


def _has_quoted_entries(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains(r"""^\[\s*["'].*["']\s*\]$""").any()


def _split_cells(column: pl.Series) -> pl.Series:
    """Return lists of scalars, without empty entries. An object stands for its `name`."""
    if not isinstance(column.dtype, pl.List):
        cells = parse_text(column)
        distinct = cells.drop_nulls().unique()
        objects = distinct.filter(distinct.str.contains(r"^\[\s*\{"))
        if not objects.str.contains(r"""["']name["']\s*:""").all():
            raise InputError(_UNNAMED_OBJECTS)
        lists = pl.Series(list(map(parse_list, distinct)), dtype=pl.List(pl.String))
        indexes = cells.replace_strict(
            distinct, pl.int_range(len(distinct), eager=True), default=None, return_dtype=pl.Int64
        )
        return lists.gather(indexes).rename(column.name)
    entries = column.explode(empty_as_null=False, keep_nulls=False)
    if isinstance(entries.dtype, pl.Struct):
        if "name" not in entries.struct.fields:
            raise InputError(_UNNAMED_OBJECTS)
        entries = entries.struct.field("name")
    return _convert_entries(column, _normalize_scalars(entries.rename(column.name)))


def _convert_entries(lists: pl.Series, entries: pl.Series) -> pl.Series:
    """Return `lists` with their entries replaced by those of `entries` that are not null."""
    rows = pl.DataFrame({"length": lists.list.len()}).with_row_index()
    owners = rows.select(pl.col("index").repeat_by(pl.col("length").fill_null(0)))
    pairs = owners.explode("index", empty_as_null=False).with_columns(entries=entries)
    rows = rows.join(pairs.group_by("index").agg("entries"), "index", "left", maintain_order="left")
    converted = pl.col("entries").fill_null([]).list.drop_nulls().alias(lists.name)
    return rows.select(pl.when(pl.col("length").is_not_null()).then(converted)).to_series()


def _exceeds_limits(values: pl.Series) -> pl.Series:
    if isinstance(values.dtype, pl.List):
        entries = values.explode(empty_as_null=False, keep_nulls=False)
        has_large_entry = _convert_entries(values, _exceeds_limits(entries)).list.any()
        return has_large_entry | (values.list.len() > limits.MAX_PROPERTY_ELEMENTS)
    if values.dtype == pl.String:
        return values.str.len_chars() > limits.MAX_PROPERTY_LENGTH
    return values.cast(pl.Float64).abs() > limits.MAX_NUMBER
