"""Selects the events of a log that are scored, and the slate requests that score them."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from slatestream.errors import InputError
from slatestream.evaluation.protocol import COLD_START_THRESHOLD
from slatestream.events import Merge
from slatestream.models.statistics.sessions import SESSION_GAP
from slatestream.reference.aliases import Aliases
from slatestream.reference.sessions import SessionStage
lazy from slatestream.logs import Log
lazy from slatestream.logs.contexts import decode_context


class SlateRequest(NamedTuple):
    """A request for one slate, which is scored on all the items that `user` chose at `time`."""

    user: str
    time: float
    items: list[str]
    ratings: list[float | None]
    stage: SessionStage
    targets: list[str]
    """The distinct items of the whole session for its first request, and of `items` otherwise."""
    context: dict[str, str] | None = None
    """That of the first of its events that has one."""


class Schedule:
    """The requests of the scored span, or a fixed random sample of them, in time order."""

    def __init__(
        self, log: Log, score_last: float, max_slates: int | None, join_window: float
    ) -> None:
        if not 0 < score_last <= 1:
            raise InputError(f"the share to score must be above 0 and at most 1, got {score_last}")
        if max_slates is not None and max_slates < 1:
            raise InputError(f"the number of slates must be at least 1, got {max_slates}")
        self.span_start = min(int(len(log) * (1 - score_last)), len(log) - 1)
        """The index of the first interaction of the scored span."""
        interactions = log.interactions.with_row_index("index").pipe(_add_persons, log)
        interactions = _add_sessions(interactions)
        context = pl.col("context") if "context" in interactions else pl.lit(None, pl.String)
        # Before a merge, no model can know of the events under the person's other ids.
        is_new_user = pl.when("is_merged").then(_is_new("person")).otherwise(_is_new("user"))
        span_start_time = interactions["time"][self.span_start]
        span = (
            interactions.with_columns(new_user=is_new_user, new_item=_is_new("item"))
            .slice(self.span_start)
            .pipe(_backdate_to_impressions, log, join_window)
            .sort("time", "user", maintain_order=True)
            .select(
                *("index", "user", "item", "time", "value", "new_user", "new_item", "session"),
                person="person",
                context=context,
                slate=pl.struct("time", "user").rle_id(),
                stage=_classify_requests(span_start_time),
            )
        )
        self.warm_up_count = int(log.interactions["time"].to_numpy().searchsorted(span["time"][0]))
        """Interactions before the first request, which may be fewer than `span_start`."""
        slate_count = span["slate"][-1] + 1
        if max_slates is not None and slate_count > max_slates:
            # The seed is fixed, so that runs with different settings score the same events.
            is_sampled = np.random.default_rng(0).permutation(slate_count) < max_slates
            span = span.filter(is_sampled[span["slate"].to_numpy()])
        self.scored_events = span.with_columns(pl.col("slate").rle_id())
        """A row for each scored event, with the number of the `slate` that it is scored against."""
        self.slates = _group_slates(self.scored_events, interactions, span_start_time)
        """A row for each request, with the fields of `SlateRequest`."""
        self.sample_rate = len(self.scored_events) / (len(log) - self.span_start)

    def iterate_requests(self) -> Iterator[SlateRequest]:
        """Return the requests in time order."""
        for user, time, items, ratings, stage, targets, context in self.slates.iter_rows():
            yield SlateRequest(
                user, time, items, ratings, SessionStage(stage), targets, decode_context(context)
            )


def _add_persons(interactions: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Add `person`, which merged ids share, and whether the event's id `is_merged` by then."""
    merges = deque(event for _, event in log.state_events if type(event) is Merge)
    if not merges:
        return interactions.with_columns(person="user", is_merged=False)
    ids = {user for event in merges for user in (event.user, event.source)}
    users = pl.col("user").cast(pl.String)
    rows = interactions.select("index", users, "time").filter(users.is_in(ids))
    aliases, merged_ids, owners, is_merged = Aliases(), set[str](), [], []
    successors: dict[str, str] = {}  # who took over the events that were kept under an id

    def apply_merges(end_time: float) -> None:
        while merges and (merges[0].time or 0.0) < end_time:
            merged_ids.update((merges[0].user, merges[0].source))
            if user := aliases.merge_ids(event := merges.popleft()):
                successors[event.source] = user

    def find_person(owner: str) -> str:
        while owner in successors:
            owner = successors[owner]
        return owner

    for _, user, time in rows.iter_rows():
        apply_merges(time)
        owners.append(aliases.resolve_id(user))
        is_merged.append(user in merged_ids)
    apply_merges(math.inf)
    persons = rows.select(
        "index",
        person=pl.Series(map(find_person, owners), dtype=pl.String),
        is_merged=pl.Series(is_merged, dtype=pl.Boolean),
    )
    return interactions.join(persons, "index", "left", maintain_order="left").with_columns(
        pl.col("person").fill_null(users), pl.col("is_merged").fill_null(False)
    )


def _add_sessions(interactions: pl.DataFrame) -> pl.DataFrame:
    """Add each event's `session`, from 0 for each person, and that session's `session_start`."""
    time = pl.col("time")
    session = (time.diff() > SESSION_GAP).fill_null(False).cum_sum().over("person")
    return interactions.with_columns(session=session).with_columns(
        session_start=time.first().over("person", "session"),
        first_session=pl.when("is_merged")
        .then(0)
        .otherwise(pl.col("session").first().over("user")),
    )


def _classify_requests(span_start_time: float) -> pl.Expr:
    """Return each event's `SessionStage`. A session that predates the span has no start in it."""
    time = pl.col("time")
    is_start = (time == time.min().over("person", "session")) & (
        pl.col("session_start") >= span_start_time
    )
    return (
        pl.when(~is_start)
        .then(pl.lit(SessionStage.LATER_EVENT.value))
        .when(pl.col("session") == pl.col("first_session"))
        .then(pl.lit(SessionStage.FIRST_EVENT.value))
        .otherwise(pl.lit(SessionStage.RETURNING_START.value))
        .cast(pl.Enum(SessionStage))
    )


def _group_slates(
    scored_events: pl.DataFrame, interactions: pl.DataFrame, span_start_time: float
) -> pl.DataFrame:
    """Return a row for each slate. A session's items come from all `interactions`, unsampled."""
    distinct_items = pl.col("item").unique(maintain_order=True)
    sessions = (
        interactions.filter(pl.col("session_start") >= span_start_time)
        .group_by("person", "session")
        .agg(session_items=distinct_items)
    )
    is_later = pl.col("stage") == SessionStage.LATER_EVENT.value
    return (
        scored_events.group_by("slate", maintain_order=True)
        .agg(
            pl.first("user", "person", "time", "session", "stage"),
            "item",
            "value",
            pl.col("context").first(ignore_nulls=True),
            basket=distinct_items,
        )
        .join(sessions, on=["person", "session"], how="left", maintain_order="left")
        .select(
            *("user", "time", "item", "value", "stage"),
            targets=pl.when(is_later).then("basket").otherwise("session_items"),
            context="context",
        )
    )


def _is_new(column: str) -> pl.Expr:
    time = pl.col("time")
    return time <= time.head(COLD_START_THRESHOLD).max().over(column)


def _backdate_to_impressions(span: pl.DataFrame, log: Log, join_window: float) -> pl.DataFrame:
    """Give each event that names a logged slate the time of that slate's latest impression.

    After the impression, a model that learns fatigue has demoted the items on that slate.
    """
    if "slate" not in span:
        return span
    impressions = log.list_shown_items().select("user", "slate", "time").unique().sort("time")
    impression_times = span.select(pl.col("user").cast(pl.String), "slate", "time").join_asof(
        impressions, on="time", by=["user", "slate"], coalesce=False, check_sortedness=False
    )["time_right"]
    time = pl.col("time")
    is_joined = (time - impression_times).is_between(0, join_window)
    return span.with_columns(time=pl.when(is_joined).then(impression_times).otherwise(time))
