"""An item's title, description, categories and price, from a catalogue's or a log's rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import polars as pl

from slatestream import limits
from slatestream.events import Event, Item
from slatestream.logs.values import parse_list, parse_text

DETAILS = ("title", "description", "categories")
PRICE = "price"
_NO_GENRES = "(no genres listed)"


def parse_detail(role: str, column: pl.Series) -> pl.Series:
    """Return the cells of one of `DETAILS`, for `build_item`."""
    cells = column if column.dtype.is_nested() or column.dtype == pl.Object else parse_text(column)
    is_recbole_list = role == "categories" and column.name.endswith(":token_seq")
    return (cells.str.split(" ") if is_recbole_list else cells).rename(role)


def build_item(item: str, title: Any = None, description: Any = None, **cells: Any) -> Item:
    """Make an event, truncated to the limits. `cells` are its other fields."""
    if "categories" in cells:
        cell = cells["categories"]
        parse = _parse_category_text if isinstance(cell, str) else _parse_categories
        cells["categories"] = list(parse(cell))
    return Item(
        item=item,
        title=None if title is None else str(title)[: limits.MAX_TITLE_LENGTH],
        description=None
        if description is None
        else str(description)[: limits.MAX_DESCRIPTION_LENGTH],
        **cells,
    )


def count_details(
    cells: Mapping[str, pl.Series], items: pl.Series, is_valid: pl.Series
) -> Iterator[pl.DataFrame]:
    """Yield, for each detail in a batch of the log, the rows of item, value and count."""
    for role in cells.keys() & {*DETAILS, PRICE}:
        column = cells[role] if role == PRICE else parse_detail(role, cells[role])
        details = pl.DataFrame({"item": items, role: column}).filter(is_valid)
        if role == PRICE:  # a price of 0 is a gift or a correction
            details = details.filter(pl.col(PRICE).is_between(0, limits.MAX_NUMBER, "right"))
        yield details.drop_nulls().group_by(pl.all()).len()


def build_items_from_counts(counts: list[pl.DataFrame]) -> dict[str, Item]:
    """Give each item its commonest value of each detail, from the frames of `count_details`."""
    fields = _find_commonest([frame for frame in counts if PRICE not in frame])
    return {item: build_item(item, **details) for item, details in fields.items()}


def add_prices(
    listed: dict[str, Item], counts: list[pl.DataFrame], state_events: Iterable[Event]
) -> None:
    """Give each item its commonest price in the log, unless a catalogue or an event has one."""
    if not (prices := _find_commonest([frame for frame in counts if PRICE in frame])):
        return
    names: set[str] = set()
    for event in (*listed.values(), *state_events):
        if isinstance(event, Item) and event.properties:
            names.update(event.properties)
            if isinstance(price := event.properties.get(PRICE), str | bool | list):
                return  # a property holds one kind of value
            if price is not None:
                prices.pop(event.item, None)
    for item, price_field in (
        prices.items() if len(names | {PRICE}) <= limits.MAX_PROPERTIES else ()
    ):
        entry = listed.setdefault(item, Item(item=item))
        entry.properties = (entry.properties or {}) | price_field


def _find_commonest(counts: list[pl.DataFrame]) -> dict[str, dict[str, Any]]:
    fields: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for schema in dict.fromkeys(tuple(frame.schema.items()) for frame in counts):
        rows, role = pl.concat(f for f in counts if f.schema == dict(schema)), schema[1][0]
        for item, cell, _ in rows.group_by("item", role).sum().sort("len", role).iter_rows():
            fields[item][role] = cell
    return fields


def _parse_categories(cell: Any) -> tuple[str, ...]:
    names = [normalize("NFC", name) for name in parse_list(cell)]
    distinct = dict.fromkeys(name[: limits.MAX_ID_LENGTH] for name in names if name != _NO_GENRES)
    return tuple(distinct)[: limits.MAX_CATEGORIES]


_parse_category_text = lru_cache(1 << 14)(_parse_categories)
