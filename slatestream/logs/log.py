"""A log that has been read and ordered."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from slatestream.events import Click, Event, Impression, Item, Purchase, Rating
from slatestream.logs.contexts import decode_context
from slatestream.logs.order import get_ids

MIN_REPEAT_SHARE = 0.05  # above what re-ratings and duplicate rows usually amount to
MIN_SCORABLE_EVENTS = 20
MAX_LOCATIONS = 5

type IndexedEvent = tuple[int, Event]  # an event, after the number of interactions that precede it


def format_count(count: int, noun: str) -> str:
    """Return `1 row` or `1,024 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_files(names: Sequence[str]) -> str:
    """Return `a.csv` or `a.csv and 304 more files`."""
    return names[0] + (f" and {format_count(len(names) - 1, 'more file')}" if names[1:] else "")


def combine_items(known: Item, update: Item) -> Item:
    """Return one event that has the effect of `known` and then `update`."""
    fields = {name: v for name, v in msgspec.structs.asdict(update).items() if v is not None}
    if known.properties and update.properties is not None:
        fields["properties"] = known.properties | update.properties
    return msgspec.structs.replace(known, **fields | {"time": None, "id": None})


@dataclass
class Skipped:
    """How many rows were skipped for one reason, and the locations of the first few."""

    count: int = 0
    places: list[str] = field(default_factory=list)

    def describe(self, reason: str) -> str:
        """Return one line, which names each file once."""
        locations, previous_file = [], ""
        for location in self.places:
            file, _, number = location.rpartition(" ")
            locations.append(number if file == previous_file else location)
            previous_file = file
        ellipsis = ", ..." if self.count > len(locations) else ""
        return f"{format_count(self.count, 'row')}: {reason} ({', '.join(locations)}{ellipsis})"


@dataclass(eq=False)
class Log:
    """Interactions in time order, with what is known of the items and of the reading."""

    interactions: pl.DataFrame
    """user and item (enums), time (Unix seconds), value (null unless a rating) and weight.

    A log may also have is_purchase, amount (a purchase's value), context (JSON), slate and id.
    """
    listed: dict[str, Item] = field(default_factory=dict)
    """Items from a catalogue, each announced with its first interaction or impression."""
    state_events: list[IndexedEvent] = field(default_factory=list)
    """The log's own impression, item, user, merge and forget events."""
    rating_scale: float = 5.0
    stated_repeats: bool | None = None
    skipped: dict[str, Skipped] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    impressions: pl.DataFrame = field(default_factory=pl.DataFrame)
    """user, time, slate, items and any context of the impressions built from labels, by time."""

    def __len__(self) -> int:
        return len(self.interactions)

    @cached_property
    def users(self) -> list[str]:
        """The users' ids, sorted, which is the order of their codes."""
        return get_ids(self.interactions["user"]).to_list()

    @cached_property
    def items(self) -> list[str]:
        """The ids of the items that were chosen, likewise."""
        return get_ids(self.interactions["item"]).to_list()

    @cached_property
    def catalogue(self) -> dict[str, Item]:
        """What is known of each item by the end of the log."""
        catalogue = dict(self.listed)
        for _, event in self.state_events:
            if isinstance(event, Item):
                known = catalogue.get(event.item, Item(item=event.item))
                catalogue[event.item] = combine_items(known, event)
        return catalogue

    def list_unannounced_items(self) -> list[Item]:
        """Return the catalogue's items that `events` never announces, at the log's last time."""
        time = self.interactions["time"][-1]
        return [
            msgspec.structs.replace(self.catalogue[item], time=time)
            for item in self.listed
            if item not in self._first_seen
        ]

    @property
    def impression_count(self) -> int:
        """The number of impressions, native or built from labels."""
        return len(self.impressions) + sum(type(e) is Impression for _, e in self.state_events)

    def list_shown_items(self) -> pl.DataFrame:
        """Return user, time, item, slate and context (JSON) for each item of each impression."""
        schema = pl.Schema({"user": str, "time": float, "items": list[str], "slate": str})
        events = [event for _, event in self.state_events if type(event) is Impression]
        rows = pl.DataFrame([*map(attrgetter(*schema), events)], schema, orient="row")
        contexts = [json.dumps(event.context) if event.context else None for event in events]
        rows = rows.with_columns(context=pl.Series(contexts, dtype=pl.String))
        if len(self.impressions):
            built = self.impressions.cast(schema).cast({pl.Categorical: pl.String})
            rows = pl.concat([rows, built], how="diagonal")
        return rows.explode("items", empty_as_null=False).rename({"items": "item"})

    @cached_property
    def pairs(self) -> int:
        """The number of different pairs of user and item."""
        users, items = (self.interactions[role].to_physical() for role in ("user", "item"))
        keys = users.to_numpy().astype(np.int64) * len(self.items) + items.to_numpy()
        keys.sort()
        return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))

    @property
    def repeat_share(self) -> float:
        """The share of interactions whose user had chosen that item before."""
        return 1 - self.pairs / len(self)

    @property
    def repeats(self) -> bool:
        """Whether users return to items, so that a slate may offer one again."""
        if self.stated_repeats is not None:
            return self.stated_repeats
        return self.repeat_share > MIN_REPEAT_SHARE

    @property
    def skipped_rows(self) -> int:
        """The number of skipped rows."""
        return sum(skipped.count for skipped in self.skipped.values())

    def skip_notes(self) -> list[str]:
        """Return a line for each reason that rows were skipped."""
        return [f"Skipped {rows.describe(reason)}." for reason, rows in self.skipped.items()]

    @property
    def unscorable(self) -> str | None:
        """Why a replay of this log would say nothing, if that is so."""
        times = self.interactions["time"]
        for role, ids in (("user", self.users), ("item", self.items)):
            if len(ids) == 1:
                return (
                    f"the log has a single {role}, {ids[0]!r:.60}, and recommending takes several. "
                    f"If that is the wrong column, name the right one with --{role} COLUMN."
                )
        if times[0] == times[-1]:
            return (
                "every event has the same timestamp, so none can be predicted from earlier ones. "
                "Name another column with --time COLUMN, or take the rows' order with --time row."
            )
        if len(self) < MIN_SCORABLE_EVENTS:
            return (
                f"the log is too small to score: it has {format_count(len(self), 'event')}, "
                f"and a replay needs at least {MIN_SCORABLE_EVENTS}."
            )
        return None

    def events(self, start: int = 0, stop: int | None = None) -> list[Event]:
        """Return `interactions[start:stop]` as events, with the others that fall among them."""
        start, stop, _ = slice(start, stop).indices(len(self))
        if start >= stop:
            return []
        interactions = self._build_interactions(self.interactions[start:stop])
        end = stop + (stop == len(self))  # the last range takes what follows the last interaction
        first, last = (bisect_left(self._indexed, at, key=itemgetter(0)) for at in (start, end))
        others = self._indexed[first:last]
        if len(self.impressions):
            first, last = self._impression_indexes.searchsorted([start, end]).tolist()
            rows = self.impressions[first:last].cast({"slate": pl.String}).iter_rows(named=True)
            indexes = self._impression_indexes[first:last].tolist()
            for index, row in zip(indexes, rows, strict=True):
                context = decode_context(row.pop("context", None))
                others.append((index, Impression(**row, context=context)))
            others.sort(key=lambda indexed: (indexed[0], indexed[1].time))
        events: list[Event] = []
        done = 0
        for index, event in others:
            events += interactions[done : index - start]
            events.append(event)
            done = index - start
        return events + interactions[done:]

    def chunks(
        self, size: int = 10_000, start: int = 0, stop: int | None = None
    ) -> Iterator[list[Event]]:
        """Yield the same events, `size` interactions at a time."""
        start, stop, _ = slice(start, stop).indices(len(self))
        for first in range(start, stop, size):
            yield self.events(first, min(first + size, stop))

    def _build_interactions(self, rows: pl.DataFrame) -> list[Event]:
        users, items = self.users, self.items
        codes = (rows[role].to_physical().to_list() for role in ("user", "item"))
        names = ("time", "value", "weight", "slate", "id")
        cells = (rows[name].to_list() if name in rows else repeat(None) for name in names)
        events: list[Any] = [
            Click(user=users[u], item=items[i], time=time, weight=weight, slate=slate, id=id_)
            if value is None
            else Rating(user=users[u], item=items[i], time=time, value=value, slate=slate, id=id_)
            for u, i, time, value, weight, slate, id_ in zip(*codes, *cells, strict=False)
        ]
        if "is_purchase" in rows:
            indexes = rows["is_purchase"].arg_true()
            amounts = rows["amount"].gather(indexes).to_list() if "amount" in rows else repeat(None)
            for index, amount in zip(indexes.to_list(), amounts, strict=False):
                events[index] = Purchase(**msgspec.structs.asdict(events[index]), value=amount)
        if "context" in rows:
            for event, context in zip(events, rows["context"].to_list(), strict=True):
                event.context = decode_context(context)
        return events

    @cached_property
    def _impression_indexes(self) -> np.ndarray:
        times = self.interactions["time"].to_numpy()
        return times.searchsorted(self.impressions["time"].to_numpy())

    @cached_property
    def _first_seen(self) -> dict[str, tuple[int, float]]:
        """The index and time of each item's first interaction or impression, if any is listed."""
        first_seen: dict[str, tuple[int, float]] = {}
        if self.listed:
            tables = [self.interactions.select("item", "time").with_row_index()]
            if len(self.impressions):
                index = pl.Series("index", self._impression_indexes)
                shown = self.impressions.select(index, pl.col("items").alias("item"), "time")
                tables.append(shown.explode("item"))
            for table in tables:
                for row, item, time in table[table["item"].to_physical().arg_unique()].iter_rows():
                    first_seen[item] = min(first_seen.get(item, (row, time)), (row, time))
        return first_seen

    @cached_property
    def _indexed(self) -> list[IndexedEvent]:
        """The state events and the catalogue's item events, in order."""
        announced: list[IndexedEvent] = [
            (row, msgspec.structs.replace(self.listed[item], time=time))
            for item, (row, time) in self._first_seen.items()
            if item in self.listed
        ]
        return sorted(self.state_events + announced, key=itemgetter(0))
