"""Decides which events are dropped: retries, and those dated before their user's `forget`."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from slatestream.events import Event, Forget, Item, Merge, digest_event, digest_text
from slatestream.state.schema.learning import DROP_REASONS
from slatestream.state.tables import StateTables

RETRY, FORGOTTEN = DROP_REASONS


class Admission:
    """`flush` must apply the events admitted so far, so that the watermark includes them."""

    def __init__(self, tables: StateTables, retry_window: float, flush: Callable[[], None]) -> None:
        self._tables, self._retry_window, self._flush = tables, retry_window, flush

    def get_drop_reason(self, event: Event, event_digest: int) -> str | None:
        """`event_digest` is `digest_event(event)`."""
        tables = self._tables
        if event_digest and (tables.retries.has_event(event_digest) or self._has_bare_id(event)):
            return RETRY
        if not tables.forgotten_users.rows_by_id or isinstance(event, Item | Forget):
            return None
        user_ids = (event.user, event.source) if type(event) is Merge else (event.user,)
        times = [time for time in map(self.get_forget_time, user_ids) if time is not None]
        if not times:
            return None
        if (event.time or 0.0) < max(times):
            return FORGOTTEN
        if event.id and tables.retries.has_anonymized(*map(digest_text, (event.id, event.user))):
            return RETRY
        return None

    def get_forget_time(self, user_id: str) -> float | None:
        tombstones = self._tables.forgotten_users
        row = tombstones.rows_by_id.get(self._get_tombstone_id(user_id))
        return None if row is None else tombstones.rows["time"].item(row)

    def filter_pending(self, events: list[Event]) -> list[Event]:
        """Return those of one user's events that `admit` would let through, and change nothing."""
        digests: set[int] = set()
        admitted, forgotten_at = [], -math.inf
        for event in events:
            digest, time = digest_event(event), event.time or 0.0
            is_forgotten = time < forgotten_at and not isinstance(event, Item | Forget)
            if is_forgotten or digest in digests or self.get_drop_reason(event, digest):
                continue
            admitted.append(event)
            digests |= {digest} - {0}
            forgotten_at = max(forgotten_at, time) if isinstance(event, Forget) else forgotten_at
        return admitted

    def admit(self, event: Event) -> bool:
        """Remember an event and return True, or count it as dropped and return False."""
        tables, event_digest = self._tables, digest_event(event)
        if not (event_digest or tables.forgotten_users.rows_by_id):
            return True
        if reason := self.get_drop_reason(event, event_digest):
            tables.totals["dropped_counts"][DROP_REASONS.index(reason)] += 1
            return False
        if event_digest:
            if tables.retries.is_page_full:
                self._flush()
                tables.retries.open_page(tables.watermark["elapsed"], self._retry_window)
            owner = 0 if isinstance(event, Item | Forget) else digest_text(event.user)
            tables.retries.append(event_digest, digest_text(event.id) if event.id else 0, owner)
        return True

    def add_tombstone(self, user_id: str, time: float | None) -> None:
        """Refuse the user's earlier events from now on, whether or not the user is known."""
        tables, tombstones = self._tables, self._tables.forgotten_users
        if not tombstones.rows_by_id:  # any value that differs between deployments will do
            entropy = (
                tables.watermark["time"].tobytes() + tables.network.rows["parameters"].tobytes()
            )
            tables.totals["tombstone_salt"] = np.frombuffer(
                hashlib.sha256(entropy).digest()[:16], np.uint8
            )
        tombstone_id = self._get_tombstone_id(user_id)
        row = tombstones.rows_by_id.get(tombstone_id)
        if row is None or tombstones.rows["time"][row] < time:
            tombstones.write(tombstones.find_or_add(tombstone_id), time=time)
        tables.retries.anonymize(digest_text(user_id))

    def _get_tombstone_id(self, user: str) -> str:
        salt = self._tables.totals["tombstone_salt"].tobytes()
        return hashlib.blake2b(user.encode(), digest_size=12, salt=salt).hexdigest()

    def _has_bare_id(self, event: Event) -> bool:
        """Return whether format version 1 stored the event's id. A deletion is never its retry."""
        totals = self._tables.totals
        return bool(
            totals["has_bare_ids"]
            and event.id
            and event.time <= totals["bare_ids_time"] + self._retry_window
            and not (type(event) is Forget or (type(event) is Item and event.hidden is not None))
            and self._tables.retries.has_event(digest_text(event.id))
        )
