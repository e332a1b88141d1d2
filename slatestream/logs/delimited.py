"""Delimited text: `csv.Sniffer` finds the separator, and Polars parses the rows."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

import polars as pl

from slatestream.errors import InputError
from slatestream.logs import headers
from slatestream.logs.names import count_known_names
from slatestream.logs.options import ReadOptions
from slatestream.logs.sources import Source
from slatestream.logs.table import LINE_NUMBER, MAX_COLUMNS, SKIP_REASON, RawTable

BLOCK_CHARACTERS = 1 << 23
MAX_LINE_CHARACTERS = 1 << 20
_FIRST_BLOCK_CHARACTERS = 1 << 18
_MAX_QUOTED_CHARACTERS = 1 << 17
_SEPARATOR_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons"}
_ANY_SEPARATOR = re.compile(r"[\t,;|]|::")
_UNIT_SEPARATOR = "\x1f"  # replaces a separator of several bytes, which the libraries reject
_JODIE_FEATURES = "comma_separated_list_of_features"  # one name for any number of fields
# Public files that have no header, with their separators.
_HEADERLESS = {"u.data": "\t", "u.item": "|", "ratings.dat": "::", "movies.dat": "::"}
_HEADERLESS |= {"news.tsv": "\t"}


def read_delimited(source: Source, encoding: str, options: ReadOptions) -> RawTable:
    """Find the separator and the header. The rows below it are read in blocks."""
    with source.open(encoding) as text:
        lines = _read_block(source, text, 1 << 16).split("\n")[: headers.MAX_HEADER_ROWS]
    separator = _find_separator(source, lines, options)
    max_width = min(max(line.count(separator) for line in lines), MAX_COLUMNS) + 1
    head = _parse_block("\n".join(lines) + "\n\n", separator, [*map(str, range(max_width))])
    line_indexes, rows = head.drop_in_place(LINE_NUMBER), headers.list_first_rows(head)
    format = f"text separated by {_SEPARATOR_NAMES.get(separator, repr(separator))}"
    has_no_header = source.path.name in _HEADERLESS and re.search(r"\d", lines[0])
    if has_no_header or (header := headers.find_header(rows, options.flags)) is None:
        layout, columns = headers.find_layout(source.path.name, rows)
        format, header_lines = f"{format}, {layout}", 0
    else:
        line, header_lines = lines[line_indexes[header]], line_indexes[header + 1]
        unnamed_count = line.removeprefix(line.rstrip(separator + '" ')).count(separator)
        columns = headers.make_column_names(rows[header], len(rows[header]) + unnamed_count)
        format += f", with the header on line {line_indexes[header] + 1}" if header else ""
    # `SKIP_REASON` is parsed as one more column, so it first holds a row's extra field.
    is_too_long = (pl.col(SKIP_REASON).str.strip_chars() != "") & (columns[-1] != _JODIE_FEATURES)
    reason = pl.when(is_too_long).then(pl.lit("more fields than the header")).alias(SKIP_REASON)

    def read_batches() -> Iterator[pl.DataFrame]:
        with source.open(encoding) as text:
            line_number = 1 + len(list(islice(text, header_lines)))
            size = min(_FIRST_BLOCK_CHARACTERS, BLOCK_CHARACTERS)
            while block := _read_block(source, text, size):
                batch = _parse_block(block, separator, [*columns, SKIP_REASON])
                batch = batch.with_columns(reason) if batch[SKIP_REASON].count() else batch
                yield batch.with_columns(batch[LINE_NUMBER] + line_number)
                line_number, size = line_number + block.count("\n"), BLOCK_CHARACTERS

    return RawTable(source.name, format, columns, read_batches, decimal_comma=separator != ",")


def _find_separator(source: Source, lines: list[str], options: ReadOptions) -> str:
    if options.separator:
        if re.search(r'["\r\n]', options.separator):
            raise InputError("--separator cannot hold a quote or a line break.")
        return {"tab": "\t", r"\t": "\t"}.get(options.separator, options.separator)
    if (known := _HEADERLESS.get(source.path.name)) and known in lines[0]:
        return known
    # The sniffer fails on a sample with a title or a short row, so it gets one typical line.
    rows = {line: _ANY_SEPARATOR.split(line) for line in lines if _ANY_SEPARATOR.search(line)}
    by_width = sorted(rows, key=lambda line: len(rows[line])) or [""]
    counts = {line: n for line in rows if (n := count_known_names(rows[line], options.flags))}
    if max(counts.values(), default=0) == 1:  # a catalogue's id, or a word of a narrower title
        counts = {line: len(rows[line]) for line in counts}
    line = max(counts, key=counts.__getitem__, default=by_width[len(by_width) // 2])
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", _UNIT_SEPARATOR, ";", ",", "|"]
    try:
        dialect = sniffer.sniff(line.replace("::", _UNIT_SEPARATOR), "".join(sniffer.preferred))
    except csv.Error:
        return " "
    return dialect.delimiter.replace(_UNIT_SEPARATOR, "::")


def _read_block(source: Source, text: IO[str], size: int) -> str:
    """Read about `size` characters, up to the end of a line that is outside quotes."""
    parts = [text.read(size), text.readline(MAX_LINE_CHARACTERS)]
    if len(parts[-1]) == MAX_LINE_CHARACTERS:
        raise InputError(f"{source.name} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
    quote_count = sum(part.count('"') for part in parts if '"' in part)
    remaining = _MAX_QUOTED_CHARACTERS
    while quote_count % 2 and remaining > 0 and (line := text.readline(MAX_LINE_CHARACTERS)):
        parts.append(line)
        quote_count, remaining = quote_count + line.count('"'), remaining - len(line)
    return "".join(parts)


def _parse_block(text: str, separator: str, names: list[str]) -> pl.DataFrame:
    """Return text columns, and in `LINE_NUMBER` the index of each row's first line."""
    delimiter = separator if len(separator.encode()) == 1 else _UNIT_SEPARATOR
    text = text.replace(separator, delimiter)
    if has_quotes := separator != "::" and '"' in text:
        text = _escape_stray_quotes(text, delimiter)
    if separator == " ":
        text = re.sub(r'(?m)("[^"]*")|(?:^|(?<= )) +', r"\1", text)
    # The leading blank line keeps Polars from taking the text for a compression header.
    rows = pl.read_csv(
        b"\n" + text.encode(),
        has_header=False,
        schema=dict.fromkeys(names, pl.String),
        separator=delimiter,
        quote_char='"' if has_quotes else None,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    ).slice(1)
    line_index = pl.int_range(pl.len(), dtype=pl.UInt32)
    if has_quotes and len(rows) <= text.count("\n", 0, -1):
        line_breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        line_index += line_breaks.cum_sum() - line_breaks
    return rows.with_columns(line_index.alias(LINE_NUMBER))


def _escape_stray_quotes(text: str, delimiter: str) -> str:
    """Quote each field like `12" vinyl`, whose quote Polars would extend over the next lines."""
    boundary, quoted = rf"\x{ord(delimiter):02x}\n", '"(?:[^"]|"")*"'
    field = rf'(?:{quoted}|[^"{boundary}]*)'
    if pl.Series([text]).str.contains(rf"\A(?:{field}[{boundary}])*{field}\z").item():
        return text
    padding = "" if delimiter == " " else " *+"
    return re.sub(
        rf'(?<![^{boundary}])(?:{padding}("(?:[^"]++|"")*+"){padding}(?![^{boundary}])'
        rf'|[^"{boundary}]*+"[^{boundary}]*)',
        lambda match: match[1] or '"' + match[0].replace('"', '""') + '"',
        text,
    )
