"""Parses columns of text, or of any other type, as ids, numbers, booleans and lists."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import polars as pl

from slatestream.errors import InputError
from slatestream.logs.names import match_name

CLICK_TIME = r"click(edat|time|timestamp|ts)"
CANCELLATION_TIME = r"(cancell?ed|refunded)(at|date)"
CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN|KRW"
    r"|kr\.?|z\u0142|K\u010d|Rs\.?|\u5143|\u5186"
)
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)


def parse_text(column: pl.Series) -> pl.Series:
    """Return trimmed text, with null for an empty cell."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():  # a UUID in Parquet
        column = column.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    try:
        text = column.cast(pl.String).str.strip_chars()
    except pl.exceptions.PolarsError:
        raise InputError(f"column {column.name!r} holds {column.dtype}, not text.") from None
    return text.set(text == "", None)


def parse_ids(column: pl.Series) -> pl.Series:
    """Return ids as text, without an export's padding, `17850.0` or decomposed accents."""
    if column.dtype == pl.String and not column.str.contains(r"[^!-~]|\.0|^$").any():
        return column
    return parse_text(column).str.replace(r"^(0|-?[1-9][0-9]*)\.0+$", "${1}").str.normalize("NFC")


def is_scalar(column: pl.Series) -> bool:
    """Whether a column holds neither lists, structs nor Python objects."""
    return column.dtype != pl.Object and not column.dtype.is_nested()


def sample_text(column: pl.Series) -> pl.Series:
    """Return the non-empty cells as text, or no cells if the column's type has no text form."""
    with suppress(InputError):
        if is_scalar(column):
            return parse_text(column).drop_nulls()
    return pl.Series(dtype=pl.String)


def is_filled(column: pl.Series) -> pl.Series:
    """Whether each cell is neither null nor blank."""
    is_plain = column.dtype == pl.String or column.dtype.is_float()
    return (parse_text(column) if is_plain else column).is_not_null()


def is_unreadable(column: pl.Series, parsed: pl.Series) -> pl.Series:
    """Whether each cell is filled in `column` and null in `parsed`."""
    return parsed.is_null() & (parsed.has_nulls() and is_filled(column))


def mask_cells(column: pl.Series, keep: pl.Series) -> pl.Series:
    """Return `column` with null wherever `keep` is not true."""
    return column.gather(pl.select(pl.when(keep).then(pl.int_range(len(keep)))).to_series())


def parse_booleans(column: pl.Series) -> pl.Series:
    """Return booleans for 0 and 1, true and false or yes and no, and null for anything else.

    A column such as `clicked_at` is true where it holds a time, and not `NULL`, 0 or -1.
    """
    text = parse_text(column).str.to_lowercase()
    if match_name(f"{CLICK_TIME}|{CANCELLATION_TIME}", column.name):
        return text.str.contains(r"[1-9]\d").fill_null(False)
    return text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def parse_numbers(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Return finite floats, with null for anything else.

    `decimal_comma` decides only `1,234`; `4,5` and `1,234,567` are unambiguous.
    """
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String)):
        column = parse_text(column)
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        localized = _parse_localized_number(pl.lit(parse_text(column)), decimal_comma)
        numbers = numbers.fill_null(pl.select(localized).to_series())
    return numbers.set(~numbers.is_finite(), None)


def parse_money(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Like `parse_numbers`, with a currency on either side, as in `$2.50` or `2,50 EUR`."""
    if column.dtype == pl.Float32:  # so that 2.55 is not 2.5499999523
        column = column.cast(pl.String)
    if column.dtype == pl.String and column.str.contains(r"[^\d.]").any():
        pattern = rf"^\s*(-?)(?:{CURRENCY})\s*|\s*(?:{CURRENCY})\s*$"
        column = column.str.replace_all(pattern, "${1}")
    return parse_numbers(column, decimal_comma)


def parse_numbers_or_booleans(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Like `parse_numbers`, with 1 and 0 for a column of true and false."""
    numbers = parse_numbers(column, decimal_comma)
    if 2 * numbers.count() >= column.count():
        return numbers
    booleans = parse_booleans(column).cast(pl.Float64)
    return numbers.fill_null(booleans) if booleans.count() > numbers.count() else numbers


def _parse_localized_number(text: pl.Expr, decimal_comma: bool) -> pl.Expr:
    text = text.str.normalize("NFKC")
    ungrouped = digits = text.str.strip_suffix("%").str.strip_chars()
    for group_mark, decimal_mark in {r"[ '\u2019]": "[.,]", r"\.": ",", ",": r"\."}.items():
        min_groups = 2 if group_mark == r"\." or (group_mark == "," and decimal_comma) else 1
        group = rf"({group_mark}\d{{3}})"
        pattern = rf"^-?[1-9]\d{{0,2}}({group}{{{min_groups},}}|{group}+{decimal_mark}\d+)$"
        stripped = digits.str.replace_all(group_mark, "")
        ungrouped = pl.when(digits.str.contains(pattern)).then(stripped).otherwise(ungrouped)
    number = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return number / pl.when(text.str.ends_with("%")).then(100).otherwise(1)


def has_objects(column: pl.Series) -> bool:
    """Whether a column holds structs, dictionaries, or the text of JSON objects."""
    if column.dtype == pl.String:
        return column.str.contains(r'^\s*\{\s*("[^"]*"\s*:|\}\s*$)').any()
    return not is_scalar(column) and any(isinstance(cell, dict) for cell in column)


def parse_object(cell: Any) -> Any:
    """Return a struct's cell without its null fields, which stand for keys that a row lacks."""
    if not isinstance(cell, dict):
        return cell
    return {k: float(v) if type(v) is Decimal else v for k, v in cell.items() if v is not None}


def parse_list(cell: Any) -> list[str]:
    """Return the entries of a list, of a list literal, or of text joined by `|` or commas."""
    if isinstance(cell, str):
        text = cell.strip()
        cell = _parse_list_literal(text) if text.startswith("[") else None
        if cell is None:
            if re.fullmatch(r"\{.*\}|\[.*\]", text):  # a PostgreSQL array
                text = text[1:-1].replace('"', "")
            cell = text.split(next((s for s in "|;" if s in text), ","))
    elif not isinstance(cell, list):
        cell = [cell]
    names = (entry.get("name") if isinstance(entry, dict) else entry for entry in cell)
    return [text for name in names if name is not None and (text := str(name).strip())]


def _parse_list_literal(text: str) -> list[Any] | None:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(parse(text))
    return None
