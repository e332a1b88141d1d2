"""Unnests objects and lists, so that a table has one row for each item."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import polars as pl

from slatestream.logs.json_records import decode_json, flatten_records
from slatestream.logs.names import NONE, Flags, find_candidates, has_role, rank_name
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.table import LINE_NUMBER, SKIP_REASON, RawTable
from slatestream.logs.values import parse_booleans, parse_text, sample_text

EMPTY_LIST = "an empty list"
# The columns that `unnest_lists` adds to a log of shown items.
ROW_ID, LIST_INDEX, LIST_LABEL = "(row)", "(list index)", "(list label)"
LIST_ROLES = {"label": LIST_LABEL, "slate": ROW_ID, "position": LIST_INDEX}

_MAX_DEPTH = 3
_BRACKETS = r"^[\[{].*[\]}]$"
_QUOTED_ENTRY = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_LABEL_SUFFIX = r"[-:][01]$"
_ONE_TIME = r"^[^:\[]*\d:\d\d(:\d\d)?[^:]*([+-]\d\d:\d\d)?$"
_WHOLE_CELL = r"(?s).+"

type Patterns = dict[str, str | None]  # the regex of an entry, by column


def unnest_objects(table: RawTable, flags: Flags, prefix: str = "") -> RawTable:
    """Flatten structs, and unnest the column of objects, if any, that supplies better roles.

    The fields of a list `events` become columns such as `events[].time`.
    """
    if pl.Struct in table.sample.dtypes:
        table = table.map_batches(_flatten_structs)
    unnested = {
        name: unnest_objects(table.map_batches(partial(_explode_objects, name)), flags, f"{name}[")
        for name in table.columns
        if name.startswith(prefix) and name.count("[]") < _MAX_DEPTH
        if _has_objects(table.sample[name])
    }
    ranks = {name: _rank_columns(result.columns, flags) for name, result in unnested.items()}
    best = [name for name in ranks if ranks[name] == min(ranks.values())]
    if not best or ranks[best[0]] >= _rank_columns(table.columns, flags):
        return table
    if len(best) > 1:
        columns = dict.fromkeys(column for name in best for column in unnested[name].columns)
        picker = ColumnPicker(replace(table, columns=list(columns)), {"item": None})
        raise picker.build_error(f"has items in {' and in '.join(map(repr, best))}", "item")
    return unnested[best[0]]


def _rank_columns(columns: list[str], flags: Flags) -> tuple[int, float]:
    """Return the number of missing roles, and the rank of the item's name. Lower is better."""
    found = [has_role(role, columns, flags) for role in ("user", "item", "time")]
    found.append(has_role("label", columns, flags, lambda column: rank_name("label", column) < 1))
    item_ranks = (rank_name("item", column) for column in columns if not flags["item"])
    return found.count(False), min(item_ranks, default=0)


def _has_objects(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List):
        return column.dtype.inner == pl.Struct
    return column.dtype == pl.String and column.str.contains(r'^\[?\s*\{\s*"[^"]*"\s*:').any()


def _flatten_structs(batch: pl.DataFrame) -> pl.DataFrame:
    while names := [c.name for c in batch if c.dtype == pl.Struct and c.name != "attributes"]:
        batch = batch.unnest(names, separator=".")
    return batch


def _explode_objects(name: str, batch: pl.DataFrame) -> pl.DataFrame:
    if batch[name].dtype != pl.String:
        batch = _mark_empty(batch, batch[name].list.len().fill_null(0) == 0)
        exploded = batch.explode(name, empty_as_null=True).rename({name: f"{name}[]"})
        return _flatten_structs(exploded)
    cells = [decode_json(cell or "[]") for cell in batch[name]]
    batch = _mark_empty(batch, pl.Series([cell == [] for cell in cells]))
    lists = ((cell or [{}]) if isinstance(cell, list) else [cell] for cell in cells)
    records = ((index, entry) for index, entries in enumerate(lists) for entry in entries)
    fields = flatten_records(name, records, f"{name}[].", set()).drop(SKIP_REASON, strict=False)
    return batch.drop(name)[fields[LINE_NUMBER]].with_columns(fields.drop(LINE_NUMBER))


def _mark_empty(batch: pl.DataFrame, is_empty: pl.Series) -> pl.DataFrame:
    reason = pl.when(is_empty).then(pl.lit(EMPTY_LIST))
    return batch.with_columns(pl.col(SKIP_REASON).fill_null(reason))


def unnest_lists(picker: ColumnPicker) -> tuple[RawTable, dict[str, str]]:
    """Unnest a list of items, if there is one. Also return the roles that this decides."""
    table, sample, columns = picker.table, picker.table.sample, picker.table.columns
    get_pattern = cache(lambda column: _find_entry_pattern(sample[column]))
    get_lists = cache(lambda column: _split_lists(sample[column], get_pattern(column)))
    get_entries = cache(lambda column: get_lists(column).explode().drop_nulls())

    item = picker.roles.get("item") or next(iter(find_candidates("item", columns)), None)
    shown = find_candidates("shown", columns, get_pattern)
    if item and get_pattern(item) and ("item" in picker.roles or not shown):
        name, item = item, None
    elif shown and picker.flags.get("label") != NONE:
        name = shown[0]
    else:
        return table, {}
    parallel: Patterns = {
        column: get_pattern(column)
        for column in filter(get_pattern, columns)
        if (get_lists(column).list.len() == get_lists(name).list.len()).all()
        and not find_candidates("categories", [column])
    }

    def is_flag_list(column: str) -> bool:
        return column in parallel and not parse_booleans(get_entries(column)).has_nulls()

    def has_clicks(column: str) -> bool:
        clicks, items = get_lists(column), get_lists(name)
        match_count = (clicks.list.set_intersection(items).list.len() > 0).sum()
        is_id_list = 5 * match_count >= 4 * (clicks.list.len() * items.list.len() > 0).sum()
        return column != name and (is_flag_list(column) or is_id_list)

    label = picker.roles.get("label")
    if picker.is_open("label"):
        suffixes = get_entries(name).str.extract(_LABEL_SUFFIX, 0)
        if not suffixes.has_nulls() and suffixes.n_unique() > (name not in shown):
            label = name
        else:
            label = next(iter(find_candidates("clicked", columns, has_clicks)), None)
    has_flag = picker.is_open("label") and find_candidates("label", picker.list_unassigned())
    label = label or (None if has_flag else item)
    if not (label and (label == name or has_clicks(label))):
        if item:  # the list is context for the row's own item
            return table, {}
        if label or has_flag or (name in shown and picker.is_open("label")):
            problem = f"lists items in {name!r}, and no column says which were clicked"
            raise picker.build_error(problem, "label", ", or read all as clicks with --label none")
    if not label:
        return table.map_batches(partial(_explode_lists, name, parallel)), {"item": name}
    has_ids = label != name and not is_flag_list(label)
    patterns = {c: get_pattern(c) for c in (name, label)} if has_ids else parallel

    def explode_impressions(batch: pl.DataFrame) -> pl.DataFrame:
        """`label` is the clicked ids, parallel flags, or `name` itself, with labels as suffixes."""
        items, clicks = pl.col(name), pl.col(label)
        row_id = pl.struct(LINE_NUMBER, name=pl.lit(table.name), index=pl.int_range(pl.len()))
        batch = batch.with_columns(_split_lists(batch[c], p) for c, p in patterns.items())
        indexes = pl.int_ranges(items.list.len()).alias(LIST_INDEX)
        exploded, cells = [*patterns], {LIST_LABEL: clicks}
        if has_ids:  # a clicked item that is not listed as shown is kept, with a negative index
            extra = clicks.list.set_difference(name).list.drop_nulls()
            indexes = indexes.list.concat(pl.int_ranges(-extra.list.len().cast(pl.Int64), 0))
            exploded, cells = [name], {LIST_LABEL: clicks.list.contains(items)}
            items = items.list.concat(extra)
        elif label == name:
            cells = {name: items.str.replace(_LABEL_SUFFIX, ""), LIST_LABEL: items.str.tail(1)}
        batch = batch.with_columns(items, indexes, row_id.hash().alias(ROW_ID))
        return _explode_lists(name, dict.fromkeys([*exploded, LIST_INDEX]), batch).with_columns(
            **cells
        )

    return table.map_batches(explode_impressions), {"item": name, "clicks": label} | LIST_ROLES


def _find_entry_pattern(column: pl.Series) -> str | None:
    """Return the regex of one entry if `column` holds lists, and None if it holds scalars."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return _WHOLE_CELL if column.dtype.inner != pl.Struct else None
    text = sample_text(column) if column.dtype == pl.String else pl.Series(dtype=pl.String)
    if text.is_empty() or _has_objects(column) or text.str.contains(_ONE_TIME).all():
        return None
    if text.str.contains(r"""^\[(["'].*["']|-?\d[\d\s,.-]*|)\]$""").any() or (
        text.str.contains(_BRACKETS).all() and text.str.contains(",").any()
    ):
        boundary = "," if text.str.contains(",").any() else r"\s"
        return rf"""{_QUOTED_ENTRY}|[^{boundary}\s\[\]{{}}][^{boundary}\[\]{{}}]*"""
    is_plural = bool(re.search(r"(?i)(s|list|seq|basket|inview|shown|impression)$", column.name))
    for separator in ("|", ";", ",", " "):
        entries = text.str.split(separator)
        lengths, tokens = entries.list.len(), entries.explode().str.strip_chars()
        are_ids = tokens.str.contains(r"^[\w.:#-]*\d[\w.:#-]*$").all()
        is_labelled = tokens.str.contains(r"^\w+[-:][01]$").all()
        is_ragged = lengths.n_unique() > 1 and (lengths > 1).sum() > len(text) / 4
        if (lengths > 1).any() and (
            (is_plural and (are_ids or separator != " "))
            or (are_ids and (is_ragged or is_labelled))
        ):
            return f"[^{separator}]+"
    return None


def _split_lists(column: pl.Series, pattern: str | None) -> pl.Series:
    """Return a list of ids for each cell. With no `pattern`, a scalar is a list of one."""
    if isinstance(column.dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(pl.String))
    else:
        lists = parse_text(column).str.extract_all(pattern or _WHOLE_CELL)
    entry = pl.element().str.strip_chars().replace(["null", "None"] if pattern else [], None)
    entry = entry.str.replace(r"""^"(.*)"$|^'(.*)'$|^(\d+)\.0$""", "${1}${2}${3}")
    entry = entry.str.replace_all(r'\\(["\\])', "${1}")
    return lists.list.eval(entry).fill_null([])


def _explode_lists(name: str, patterns: Patterns, batch: pl.DataFrame) -> pl.DataFrame:
    """Explode the list `name`, with the other lists of `patterns`, which have its length."""
    batch = batch.with_columns(_split_lists(batch[c], p) for c, p in patterns.items())
    length = pl.col(name).list.len()
    batch = _mark_empty(batch, batch[name].list.len() == 0).with_columns(
        pl.when(pl.col(c).list.len() == length)
        .then(pl.col(c))
        .otherwise(pl.lit("?").repeat_by(length))  # unreadable, so the row is reported
        .alias(c)
        for c in patterns
    )
    return batch.explode(list(patterns), empty_as_null=True)


def fill_order_lines(table: RawTable, order: str, columns: list[str]) -> RawTable:
    """Fill the empty cells of `columns` from the other lines of the same `order`."""

    def read_batches() -> Iterator[pl.DataFrame]:
        previous = pl.DataFrame()
        for batch in table.iter_batches():
            rows = batch.select(order, *columns)
            rows = rows.with_columns(parse_text(c) for c in rows if c.dtype == pl.String)
            rows = pl.concat([previous, rows], how="diagonal")
            cells = pl.col([column for column in columns if rows[column].has_nulls()])
            first = cells.first(ignore_nulls=True).over(order)
            rows = rows.with_columns(
                cells.fill_null(pl.when(pl.col(order).is_not_null()).then(first))
            )
            previous = rows.tail(1)
            yield batch.with_columns(rows.tail(len(batch)))

    return replace(table, read_batches=read_batches)
