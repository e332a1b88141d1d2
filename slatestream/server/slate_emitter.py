"""Emits a new slate for each active user that this worker owns, at least once."""

import asyncio
import time
from abc import abstractmethod
from itertools import batched, islice

from aiokafka import ConsumerRecord

from slatestream.errors import InputError
from slatestream.events import Event, Forget, Item, Merge
from slatestream.server.slate_records import Record, SlateRecordBuilder
from slatestream.server.worker import SLATES_PER_YIELD, Worker
from slatestream.state.backends.base import Offsets
from slatestream.streams.batch import Batch
from slatestream.streams.kafka.connection import client_options, reaching
from slatestream.streams.kafka.group import Group
from slatestream.streams.kafka.output import Output
from slatestream.streams.kafka.reader import Reader, events_in

MAX_BACKLOG = 2_000
"""Slates are delayed while more records are unread, so that a user gets one, not one per event."""
MAX_DELAY = 30.0
"""The longest delay of slates during a backlog, in seconds."""

_USERS_PER_WRITE = 512
_MAX_RECENT_USERS = 10_000

type _PendingUsers = dict[str, tuple[Event, float]]
"""Each user's latest event, and the arrival time of their first event that has no slate."""


class EmittingWorker(Worker):
    """A worker with the Kafka clients that `SlateEmitter` uses."""

    group: Group
    output: Output
    end_offsets: Offsets

    @abstractmethod
    def get_backlog_size(self) -> int:
        """Return the approximate number of unread records."""


class SlateEmitter:
    """The store has the offsets up to which each partition's users have had their slates.

    A worker that is assigned a partition reads from those offsets to find its pending users.
    """

    def __init__(self, worker: EmittingWorker, records: SlateRecordBuilder) -> None:
        self._worker, self._records = worker, records
        self._pending_users: _PendingUsers = {}
        self._deferred_users: _PendingUsers = {}
        """The users who missed the slate of a failing scenario."""
        self._recent_users: dict[str, None] = {}
        """The latest users for whom this worker emitted as a replica, oldest first."""
        self._stale_ids: set[str] = set()
        """Ids that a merge or a forget may have left with slates to remove."""
        self._has_unresolved_forget = False
        """Whether a `forget` was read after the checkpoint that holds it."""
        self._forgotten_ids: set[str] = set()
        """The users that the learner forgot by an alias, since its last checkpoint."""
        self._wakeup = asyncio.Event()
        self._complete_from: Offsets = worker.model.read_offsets
        """`_pending_users` includes every user with an event after these offsets and no slate."""
        self._must_recover = True
        self._uncommitted: tuple[frozenset[int], Offsets] | None = None
        self._send_users = worker.agents.add_agent("slates", self._emit_slates)
        records.check_scenarios(worker.settings.emitted_scenarios)

    def note_identity_events(self, batch: Batch) -> None:
        """Schedule the tombstones of merges and forgets, before the model processes `batch`."""
        model = self._worker.model
        for origin, event in zip(batch.origins, batch.events, strict=True):
            if type(event) is Merge:
                stored_id = model.recommender.get_user_id(event.source)
                if stored_id in (None, event.source) or not model.is_after_checkpoint(origin):
                    self._stale_ids.add(event.source)
            elif type(event) is Forget:
                self._has_unresolved_forget |= not model.is_after_checkpoint(origin)
                if (user := model.resolve_user(event.user).user_id) != event.user:
                    self._stale_ids.add(user)
                    if model.is_learner:
                        self._forgotten_ids.add(user)

    async def write_forgotten_tombstones(self) -> None:
        """Call it before a checkpoint, after which no worker can resolve a forgotten alias."""
        await self._remove_stale_slates(self._forgotten_ids, owned_only=False)

    async def retry_scenarios(self) -> None:
        """Schedule the deferred users if a failing scenario has recovered."""
        if self._records.check_scenarios(self._records.failing_scenarios):
            self._pending_users = self._deferred_users | self._pending_users
            self._deferred_users = {}
            self._wakeup.set()

    def add_pending_users(self, events: list[Event], arrival: float) -> None:
        """Schedule a slate for the users of `events`, which the model has processed."""
        pending = self._pending_users
        for event in events:
            if not isinstance(event, Item):
                earlier = pending.get(event.user)
                pending[event.user] = event, earlier[1] if earlier else arrival
        self._wakeup.set()

    def request_recovery(self) -> None:
        """Schedule a search for missed users, as after a change of assigned partitions."""
        self._must_recover = True
        self._wakeup.set()

    def skip_to(self, offsets: Offsets) -> None:
        """Schedule a search for missed users, because the reader moved to `offsets`."""
        self._complete_from = offsets
        self.request_recovery()

    async def run(self) -> None:
        """Emit slates for the pending users, until cancelled."""
        worker = self._worker
        while True:
            await self._wakeup.wait()
            deadline = time.monotonic() + MAX_DELAY
            while worker.get_backlog_size() > MAX_BACKLOG and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            self._wakeup.clear()
            with worker.health.tolerate_outage("slates"):
                await self._drain_pending_users()
            if worker.health.is_unavailable("slates"):
                await asyncio.sleep(1)
                self._wakeup.set()

    async def commit_offsets(self) -> None:
        """Store the offsets up to which this worker's users have had their slates."""
        if self._must_recover:
            self._wakeup.set()  # the store was unavailable at the last attempt
        if (uncommitted := self._uncommitted) and (owned := uncommitted[0]):
            await asyncio.to_thread(
                self._worker.store.write_emitted_offsets, sorted(owned), uncommitted[1]
            )
            self._uncommitted = None if self._uncommitted is uncommitted else self._uncommitted

    async def _drain_pending_users(self) -> None:
        worker, owned = self._worker, self._worker.group.owned
        if owned is None:
            return
        if self._must_recover:
            self._must_recover = False
            # New slates do not wait for an unavailable store.
            with worker.health.tolerate_outage("emitted offsets"):
                await self._recover_pending_users(owned)
        self._must_recover |= worker.health.is_unavailable("emitted offsets")
        is_recovered = not self._must_recover
        if self._has_unresolved_forget:
            # It may name an alias, and this worker's slate may follow the learner's tombstone.
            self._stale_ids.update(self._recent_users, self._deferred_users)
            self._has_unresolved_forget = False
        self._redirect_aliases()
        read_offsets, users = worker.model.read_offsets, iter(list(self._pending_users))
        await self._remove_stale_slates(self._stale_ids, owned_only=True)
        while chunk := list(islice(users, _USERS_PER_WRITE)):
            await self._send_users(chunk)
        excess_count = max(len(self._recent_users) - _MAX_RECENT_USERS, 0)
        for user in list(islice(self._recent_users, excess_count)):
            del self._recent_users[user]
        if is_recovered and worker.group.owned is owned:
            self._uncommitted = owned, read_offsets

    async def _emit_slates(self, users: list[str]) -> None:
        worker = self._worker
        records: list[Record] = []
        emitted_users: _PendingUsers = {}
        try:
            for index, chunk in enumerate(batched(users, SLATES_PER_YIELD, strict=False)):
                if index:
                    await asyncio.sleep(0)
                # An id that has just become an alias stays pending, and is then redirected.
                pending_users = {
                    user: self._pending_users.pop(user)
                    for user in chunk
                    if worker.model.resolve_user(user).user_id == user
                }
                if len(pending_users) < len(chunk):
                    self._wakeup.set()
                for user in pending_users:
                    self._deferred_users.pop(user, None)
                    self._recent_users.pop(user, None)
                owned_users = {
                    user: pending
                    for user, pending in pending_users.items()
                    if worker.group.owns(user)
                }
                if len(owned_users) < len(pending_users):
                    self._complete_from = worker.model.read_offsets
                emitted_users |= owned_users
                records += self._build_records(owned_users)
            await worker.output.slates(records)
        except BaseException:
            self._pending_users = emitted_users | self._pending_users
            raise
        now = time.time()
        for _, arrival in emitted_users.values():
            worker.meters.latency["slate"].add(now - arrival)

    def _build_records(self, pending_users: _PendingUsers) -> list[Record]:
        is_forgotten = self._worker.model.is_forgotten
        active_users = {
            user: latest
            for user, (latest, _) in pending_users.items()
            if not is_forgotten(user, latest)
        }
        records = list(self._records.build_slates(active_users))
        if self._records.failing_scenarios:
            self._deferred_users |= {user: pending_users[user] for user in active_users}
        if not self._worker.model.is_learner:
            self._recent_users |= dict.fromkeys(active_users)
        return records + self._records.build_tombstones(pending_users.keys() - active_users)

    def _redirect_aliases(self) -> None:
        """Move each pending alias to its user, whose slates are under the user's own id."""
        pending, resolve_user = self._pending_users, self._worker.model.resolve_user
        for alias in list(pending):
            if (user := resolve_user(alias).user_id) != alias:
                entries = [pending.get(user) or pending[alias], pending.pop(alias)]
                latest = max((event for event, _ in entries), key=lambda event: event.time or 0.0)
                pending[user] = latest, min(arrival for _, arrival in entries)

    async def _remove_stale_slates(self, user_ids: set[str], *, owned_only: bool) -> None:
        """Write tombstones for those of `user_ids` that are aliases or forgotten, and empty it."""
        worker, model = self._worker, self._worker.model
        for chunk in batched(list(user_ids), _USERS_PER_WRITE, strict=False):
            stale_ids = [
                user
                for user in chunk
                if model.resolve_user(user).user_id != user or model.is_forgotten(user)
            ]
            for user in stale_ids:
                self._deferred_users.pop(user, None)
                self._recent_users.pop(user, None)
            owned_ids = [user for user in stale_ids if not owned_only or worker.group.owns(user)]
            if len(owned_ids) < len(stale_ids):
                self._complete_from = model.read_offsets
            user_ids.difference_update(chunk)
            try:
                if owned_ids:
                    await worker.output.slates(self._records.build_tombstones(owned_ids))
            except BaseException:
                user_ids.update(chunk)
                raise
            await asyncio.sleep(0)

    async def _recover_pending_users(self, owned: frozenset[int]) -> None:
        """Schedule the users with events between the stored offsets and `_complete_from`."""
        worker, end = self._worker, self._complete_from
        stored = await asyncio.to_thread(worker.store.read_emitted_offsets)
        committed = [stored[partition] for partition in owned if partition in stored]
        if not owned or (not committed and worker.settings.kafka.start == "latest"):
            return
        read_offsets = {
            name: min(
                (partition_offsets.get(name, 0) for partition_offsets in committed), default=0
            )
            for name in end
        }
        if all(read_offsets[name] >= end[name] for name in end):
            return
        missed_users: _PendingUsers = {}
        kafka = worker.settings.kafka
        reader = Reader(
            client_options(kafka), worker.group.partitions, read_offsets, skip_gaps=True
        )
        async with reaching(kafka, None), reader:
            # The topic may have been truncated or deleted, so `end` may be unreachable.
            end_offsets = worker.end_offsets
            while any(
                read_offsets[name] < min(end[name], end_offsets.get(name, 0)) for name in end
            ):
                records, offsets = await reader.next()
                read_offsets = read_offsets | offsets
                for name, record in records:
                    if record.offset < end.get(name, 0):
                        missed_users |= self._find_pending_users(record)
                await asyncio.sleep(0)
        self._pending_users = missed_users | self._pending_users

    def _find_pending_users(self, record: ConsumerRecord) -> _PendingUsers:
        try:
            events = events_in(record, self._worker.decoder)
        except InputError:
            return {}
        self._has_unresolved_forget |= Forget in map(type, events)
        self._stale_ids.update(event.source for event in events if type(event) is Merge)
        now = time.time()
        return {event.user: (event, now) for event in events if not isinstance(event, Item)}
