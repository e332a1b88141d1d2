"""Opens a log's sources, and classifies each file as log, catalogue or neither."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

import polars as pl

from slatestream.errors import InputError
from slatestream.logs.formats import read_table
from slatestream.logs.frames import is_frame, read_frame
from slatestream.logs.names import (
    find_candidates,
    has_catalogue_columns,
    has_log_columns,
    has_role,
    normalize_name,
)
from slatestream.logs.options import ReadOptions
from slatestream.logs.sources import Source, find_files
from slatestream.logs.table import EmptyFileError, RawTable

# MovieLens and MovieTweetings by name, and RecBole by suffix.
_LOG_NAME = re.compile(r"u\.data|ratings\.(dat|csv)|.+\.inter")
_CATALOGUE_NAME = re.compile(r"movies\.(dat|csv)|.+\.item")
_CATALOGUE_STEMS = {"items", "products", "catalog", "catalogue", "movies", "articles", "books"}
_TABLE_NAME = re.compile(
    r"(?!(readme|licen[cs]e|source)\.\w+$).+\.([ct]sv|txt|dat|jsonl?|ndjson|parquet|xlsx?)"
)


def open_tables(
    sources: Iterable[Any], options: ReadOptions, notes: list[str]
) -> tuple[list[RawTable], list[RawTable]]:
    """Return the tables of the log, and those of its catalogue."""
    logs: list[RawTable] = []
    catalogues: list[RawTable] = []
    catalogue_options = replace(options, sheet=None, separator=None)
    for source in sources:
        if is_frame(source):
            table = read_frame(source, options)
            (catalogues if _is_catalogue(table, options) else logs).append(table)
        elif isinstance(found := find_files(path := os.fspath(source)), Source):
            table = read_table(found, options)
            (catalogues if _is_catalogue(table, options) else logs).append(table)
        else:
            logs += _find_logs(path, found, options)
            if not (is_frame(options.catalogue) or options.catalogue):
                catalogues += _find_catalogues(_filter_unread(found, logs), catalogue_options)
            if unread := _filter_files(_filter_unread(found, logs + catalogues), _TABLE_NAME):
                notes.append(f"{path}: did not read {_abbreviate([f.path.name for f in unread])}.")
    if not logs:
        logs, catalogues = catalogues, []  # its missing user column will be reported
    if not logs:
        raise InputError("no log was given.")
    if is_frame(options.catalogue):
        catalogues.append(read_frame(options.catalogue, catalogue_options, is_catalogue=True))
    elif options.catalogue:
        path = os.fspath(options.catalogue)
        files = [found] if isinstance(found := find_files(path), Source) else found
        if len(files) != 1:
            raise InputError(f"--catalogue takes one file, and {path} holds {len(files)}.")
        catalogues.append(read_table(files[0], catalogue_options, is_catalogue=True))
    notes += dict.fromkeys(table.warning for table in logs + catalogues if table.warning)
    return list(_add_types_from_paths(logs, options)), catalogues


def open_catalogues(sources: Iterable[Any], options: ReadOptions) -> list[RawTable]:
    """Return the tables of sources that are catalogues, or that are directories with one."""
    tables = []
    for source in sources:
        if is_frame(source):
            tables.append(read_frame(source, options, is_catalogue=True))
        elif isinstance(found := find_files(path := os.fspath(source)), Source):
            tables.append(read_table(found, options, is_catalogue=True))
        elif len(found) == 1:
            tables.append(read_table(found[0], options, is_catalogue=True))
        elif catalogues := _find_catalogues(found, options):
            tables += catalogues
        else:
            names = _abbreviate([file.path.name for file in found]) or "nothing"
            raise InputError(f"{path} holds no catalogue. It holds {names}. Pass the file's path.")
    return tables


def is_log(table: RawTable) -> bool:
    """Whether a table has users, items and times, and names an item more than once."""
    if not all(has_role(role, table.columns, {}) for role in ("user", "item", "time")):
        return False
    return table.text[find_candidates("item", table.columns)[0]].is_duplicated().any()


def _is_catalogue(table: RawTable, options: ReadOptions) -> bool:
    return has_catalogue_columns(table.columns) and not has_log_columns(
        table.columns, options.flags
    )


def _add_types_from_paths(tables: list[RawTable], options: ReadOptions) -> Iterator[RawTable]:
    """Give files such as `views.csv` and `dislikes.csv` their names as event types."""
    paths = [re.split(r"[/\\=.]|[_-]?\d+", table.name)[::-1] for table in tables]
    shared = set.intersection(*map(set, paths))
    types = [
        [w for w in path if w not in shared and options.mapping.get_meaning(w)] for path in paths
    ]
    is_typed = options.event_type or any(has_role("event_type", t.columns, {}) for t in tables)
    for table, words in zip(tables, types, strict=True):
        column = pl.lit(words[0] if words else None, pl.String).alias("(event type)")
        yield (
            table
            if is_typed or not any(types)
            else table.map_batches(methodcaller("with_columns", column))
        )


def _find_logs(path: str, files: list[Source], options: ReadOptions) -> list[RawTable]:
    known = _filter_files(files, _LOG_NAME)
    if known or (len(files) == 1 and not _filter_files(files, _CATALOGUE_NAME)):
        logs = [read_table(file, options) for file in known or files]
    else:
        tables = _read_tables(files, options)
        logs = [table for _, table in tables if has_log_columns(table.columns, options.flags)]
    if not logs:
        raise InputError(
            f"{path} holds no log: no file has both a user and an item column. "
            f"It holds {_abbreviate([file.path.name for file in files]) or 'nothing'}. "
            "Pass the log's own path, or name its columns with --user and --item."
        )
    schemas = {frozenset(map(normalize_name, t.columns)) for t in logs if "JSON" not in t.format}
    data_sets = {file.path.parent if file.path.suffix == ".inter" else file.name for file in known}
    if len(schemas) > 1 or len(data_sets) > 1:
        names = _abbreviate([table.name for table in logs])
        raise InputError(f"{path} holds different logs: {names}. Pass the paths of those to read.")
    return logs


def _find_catalogues(files: list[Source], options: ReadOptions) -> list[RawTable]:
    if known := _filter_files(files, _CATALOGUE_NAME):
        return [read_table(known[0], options)]
    return [
        table
        for file, table in _read_tables(files, options)
        # In a file that is named for items, a bare `id` is theirs.
        if has_catalogue_columns(table.columns, bare_id=file.path.stem in _CATALOGUE_STEMS)
    ]


def _abbreviate(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _filter_files(files: list[Source], name: re.Pattern[str]) -> list[Source]:
    return [file for file in files if name.fullmatch(file.path.name)]


def _filter_unread(files: list[Source], tables: list[RawTable]) -> list[Source]:
    names = {table.name for table in tables}
    return [file for file in files if file.name not in names]


def _read_tables(files: list[Source], options: ReadOptions) -> Iterator[tuple[Source, RawTable]]:
    for file in _filter_files(files, _TABLE_NAME):
        with suppress(EmptyFileError):
            yield file, read_table(file, options)
