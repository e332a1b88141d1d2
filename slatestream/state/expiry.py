"""Removes users, and lets idle users and items expire.

Expiry is paced by event time: an idle user is removed, and an idle item is tombstoned, which
hides it and frees its id. Purging is paced by event count: the sweeps of a round remove all that
points to the tombstoned items, a slice of the tables at a time. Only then are their rows reused.
"""

import math

import numpy as np

from slatestream.config import Settings
from slatestream.jit import Array, RawArray, entry, kernel
from slatestream.state import hash_map, impression_log, interaction_log, profiles
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.common import ExpiringRow
from slatestream.state.schema.items import PURGING, TOMBSTONED, CooccurringItems, ItemRecord
from slatestream.state.schema.learning import Clock
from slatestream.state.schema.sizes import (
    EXAMPLE_CAPACITY,
    HEAD_SIZE,
    LOG_CAPACITY,
    MAX_HISTORY_LENGTH,
)
from slatestream.state.schema.users import UNKNOWN_USER_ROW, AttributeGroup, UserRecord
from slatestream.state.tables import StateTables
from slatestream.state.watermark import MAX_PLAUSIBLE_GAP

EVENTS_PER_SWEEP = 1024
_USERS_PER_SWEEP = 4096
_MIN_SWEEP_COUNT = 8
_CHECKS_PER_EXPIRY = 32  # so a row outlives its expiry by about 3%
_MAX_USERS_PER_CHECK = 4096


@kernel
def postpone_expiry(row: ExpiringRow, watermark: Clock, event_time: float) -> None:
    """Record that an event named a user or an item. An implausible time is overwritten."""
    if row.last_event_time > watermark.time + MAX_PLAUSIBLE_GAP:
        row.last_event_time = event_time
    row.last_event_time = max(row.last_event_time, event_time)
    row.last_seen_at = watermark.elapsed


def remove_users(tables: StateTables, rows: list[int]) -> None:
    """Remove users, with all that the shared tables hold of them."""
    _erase_log_entries(tables.get_state(), np.array(rows, np.int64))
    table_names = ["examples", "candidate_lists"]
    if tables.users.rows["shown_items"]["count"][rows].any():  # spares a scan of the largest ring
        table_names.append("pending_impressions")
    for name in table_names:
        is_theirs = np.isin(tables.get_filled_rows(name)["user"], rows)
        tables.by_name[name].clear(np.flatnonzero(is_theirs))
    for row in rows:
        profiles.remove_profile(tables, row)
    reported_users = tables.totals["reported_users"]
    reported_users[np.isin(reported_users, rows)] = UNKNOWN_USER_ROW
    tables.aliases.free([alias for row in rows for alias in tables.get_alias_rows(row)])
    tables.users.free(rows)


def get_due_time(tables: StateTables, settings: Settings) -> float:
    """Return the event time from which `expire_idle` may have work to do."""
    interval = _get_check_interval(settings)
    return tables.totals["expired_at_time"] + interval if interval < math.inf else interval


def expire_idle(tables: StateTables, settings: Settings) -> None:
    """Remove the idle users and tombstone the idle items, if a check is due."""
    totals, watermark, users = tables.totals, tables.watermark, tables.users
    if watermark["elapsed"] - totals["expired_at"] >= _get_check_interval(settings):
        idle_users: list[int] = []
        if settings.user_expiry:
            is_idle = _is_idle(users.get_used_rows(), watermark, settings.user_expiry)
            idle_users = [row for row in np.flatnonzero(is_idle).tolist() if users.ids[row]]
        if idle_users:
            remove_users(tables, idle_users[:_MAX_USERS_PER_CHECK])
        if settings.item_expiry:
            _tombstone_idle_items(tables, settings.item_expiry)
        if len(idle_users) <= _MAX_USERS_PER_CHECK:
            totals["expired_at"] = watermark["elapsed"]
    totals["expired_at_time"] = watermark["time"] - (watermark["elapsed"] - totals["expired_at"])


def purge_tombstoned(tables: StateTables) -> None:
    """Take one sweep. The first of a round frees the rows that the last round purged."""
    totals, users = tables.totals, tables.users
    if totals["remaining_sweep_count"] == 0:
        sweep_count = max(users.size // _USERS_PER_SWEEP, _MIN_SWEEP_COUNT)
        totals["sweep_count"] = totals["remaining_sweep_count"] = sweep_count
        stages = tables.items.get_used_rows()["tombstone_stage"].copy()
        tables.items.free(np.flatnonzero(stages == PURGING).tolist())
        tables.items.write(np.flatnonzero(stages == TOMBSTONED), tombstone_stage=PURGING)
        totals["purging_item_count"] = np.count_nonzero(stages == TOMBSTONED)
    totals["remaining_sweep_count"] -= 1
    if totals["purging_item_count"]:
        first_row, stride = int(totals["remaining_sweep_count"]), int(totals["sweep_count"])
        for name, arena in users.arenas.items():
            arena.reserve(int(users.get_used_rows()[name]["capacity"][first_row::stride].sum()))
        _purge_slice(tables.get_state(), first_row, stride, users.size, tables.attributes.size)


def _get_check_interval(settings: Settings) -> float:
    shortest_expiry = min(settings.user_expiry or math.inf, settings.item_expiry or math.inf)
    return shortest_expiry / _CHECKS_PER_EXPIRY


def _is_idle(records: RawArray, watermark: RawArray, expiry: float) -> RawArray:
    """A row is idle both by arrival and by date, so that no backfill can expire what is live."""
    ages = watermark["time"] - records["last_event_time"]
    is_old = (ages > expiry) | (ages < -MAX_PLAUSIBLE_GAP)
    is_idle: RawArray = is_old & (records["last_seen_at"] < watermark["elapsed"] - expiry)
    return is_idle


def _tombstone_idle_items(tables: StateTables, expiry: float) -> None:
    items = tables.items.get_used_rows()
    is_idle = items["is_initialized"] & _is_idle(items, tables.watermark, expiry)
    rows = np.flatnonzero(is_idle).tolist()
    for row in rows:
        if tables.item_embeddings.rows["is_hidden"][row]:
            tables.hidden_items.find_or_add(tables.items.ids[row])
    tables.items.free(rows)
    tables.items.write(rows, tombstone_stage=TOMBSTONED)
    tables.item_embeddings.write(rows, is_hidden=True)
    tables.item_facets.clear([row for row in rows if tables.item_facets.rows["count"][row]])
    tables.item_contents.clear(
        [row for row in rows if tables.item_contents.rows["is_present"][row]]
    )


@entry
def _erase_log_entries(state: ModelState, user_rows: Array[int]) -> None:
    for row in user_rows:
        user, totals = state.users[row], state.totals
        interaction_log.erase(state.interaction_log, totals.log_sequence, user.last_log_sequence)
        interaction_log.erase(state.basket_log, totals.basket_sequence, user.last_basket_sequence)
        impression_log.erase_unsampled(state, user)


@entry
def _purge_slice(
    state: ModelState, first_row: int, stride: int, user_count: int, attribute_count: int
) -> None:
    """Remove tombstoned items from every `stride`-th row of each table."""
    items, totals = state.items, state.totals
    for row in range(first_row, user_count, stride):
        _purge_user(state, state.users[row])
    for log, newest in (
        (state.interaction_log, totals.log_sequence),
        (state.basket_log, totals.basket_sequence),
    ):
        for row in range(first_row, min(newest, LOG_CAPACITY) + 1, stride):
            if log[row].item_key and items[log[row].item_key - 1].tombstone_stage:
                edit(log[row]).item_key = 0
    for row in range(first_row, min(totals.example_count, EXAMPLE_CAPACITY), stride):
        if items[state.examples[row].target].tombstone_stage:
            edit(state.examples[row]).weight = 0
    for row in range(first_row, attribute_count, stride):
        _purge_neighbors(items, state.attributes[row], False)
    for slot in range(first_row, min(totals.item_count, HEAD_SIZE), stride):
        is_tombstoned = items[state.head_items[slot].item].tombstone_stage != 0
        _purge_neighbors(items, state.cooccurrences[slot], is_tombstoned)


@kernel
def _purge_neighbors(
    items: Array[ItemRecord], neighbors: AttributeGroup | CooccurringItems, clears_all: bool
) -> None:
    for slot in range(len(neighbors.keys)):
        if neighbors.weights[slot] and (clears_all or items[neighbors.keys[slot]].tombstone_stage):
            edit(neighbors).weights[slot] = 0
    if clears_all and neighbors.total:
        edit(neighbors).total = 0


@kernel
def _purge_user(state: ModelState, user: UserRecord) -> None:
    if hash_map.remove_tombstoned(state.clicked_items, user.clicked_items, state.items):
        edit(user)
    had_seen = hash_map.remove_tombstoned(state.seen_items, user.seen_items, state.items)
    if hash_map.remove_tombstoned(state.shown_items, user.shown_items, state.items) or had_seen:
        for interaction in edit(user).history[: min(user.interaction_count, MAX_HISTORY_LENGTH)]:
            if state.items[interaction.item].tombstone_stage:
                interaction.feedback_weight, interaction.rating = 0, -1
