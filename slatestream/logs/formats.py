"""Identifies a file's format by its content, and reads the binary formats."""

import re
from dataclasses import replace

import polars as pl
lazy import fastexcel

from slatestream.errors import InputError
from slatestream.logs.delimited import read_delimited
from slatestream.logs.headers import find_header, list_first_rows, make_column_names
from slatestream.logs.json_records import read_json
from slatestream.logs.names import has_catalogue_columns, has_log_columns
from slatestream.logs.nesting import unnest_objects
from slatestream.logs.options import ReadOptions
from slatestream.logs.sources import ZIP_MAGIC, Source
from slatestream.logs.table import LINE_NUMBER, EmptyFileError, RawTable

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_JSON_START = r'(.*\n){0,3}\s*(\[\s*[\[{\]]|\{\s*["}])'  # an object or array in the first lines


def read_table(source: Source, options: ReadOptions, *, is_catalogue: bool = False) -> RawTable:
    """Open a file of any supported format."""
    readers = {b"PAR1": _read_parquet, ZIP_MAGIC: _read_workbook, _XLS_MAGIC: _read_workbook}
    table = readers.get(source.read_bytes(4), _read_text)(source, options)
    if is_catalogue:
        return table
    unnested = unnest_objects(table, options.flags)
    # An item's variants or reviews are not events, unless --user names one of their fields.
    is_requested = options.user and has_log_columns(unnested.columns, options.flags)
    return table if has_catalogue_columns(table.columns) and not is_requested else unnested


def _read_text(source: Source, options: ReadOptions) -> RawTable:
    encoding = options.encoding or source.detect_encoding()
    try:
        with source.open(encoding) as text:
            start = text.read(1 << 16).strip()
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a text encoding.") from None
    if re.fullmatch(r"(\[\s*\])?", start):
        raise EmptyFileError(f"{source.name} is empty.")
    is_json = re.match(_JSON_START, start)
    table = read_json(source, encoding) if is_json else read_delimited(source, encoding, options)
    if options.encoding or encoding.startswith(("utf", "ascii")):
        return table
    advice = "If it looks garbled, pass --encoding, such as utf-8, shift_jis or cp1251."
    return replace(table, warning=f"Text is taken for {encoding}. {advice}")


def _read_parquet(source: Source, options: ReadOptions) -> RawTable:
    try:
        table = RawTable.from_frame(source.name, "Parquet", pl.read_parquet(source.read_bytes()))
        return replace(table, is_typed=True)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source.name} is a damaged Parquet file: {error}") from None


def _read_workbook(source: Source, options: ReadOptions) -> RawTable:
    sheets: dict[str, RawTable] = {}
    try:
        workbook = fastexcel.read_excel(source.read_bytes())
        names = workbook.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise InputError(f"{source.name} has no sheet {options.sheet!r}, only {names}.")
        for name in [options.sheet] if options.sheet else names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if len(cells := sheet.to_polars()):
                rows = _apply_header(cells, options)
                sheets[name] = RawTable.from_frame(
                    source.name, f"sheet {name!r} of a workbook", rows
                )
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source.name} is not a workbook that can be read: {cause}") from None
    if not sheets:
        raise EmptyFileError(f"{source.name} is empty.")
    logs = [name for name in sheets if has_log_columns(sheets[name].columns, options.flags)]
    if len(logs) > 1:
        raise InputError(
            f"{source.name}: the log could be on sheet {' or '.join(map(repr, logs))}. "
            "Choose one with --sheet NAME."
        )
    return replace(sheets[(logs or list(sheets))[0]], decimal_comma=True)


def _apply_header(cells: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    header = find_header(rows := list_first_rows(cells), options.flags)
    cells.columns = make_column_names([] if header is None else rows[header], cells.width)
    return cells.with_row_index(LINE_NUMBER, 1).slice(0 if header is None else header + 1)
