"""A worker's engine with its input position and, on a replica, the events after that position."""

import asyncio
import time
from collections import Counter

import msgspec
from msgspec.structs import replace

from slatestream import limits
from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Attribution
from slatestream.errors import EventError
from slatestream.events import Event, Forget, User
from slatestream.logger import logger
from slatestream.server.observer import WorkerObserver, suppress_hook_errors
from slatestream.server.pending_events import PendingEvents, ResolvedUser
from slatestream.server.reports import Meters
from slatestream.state.backends.base import Offsets, Position
from slatestream.streams.batch import Batch, Origin

type EventErrors = list[tuple[int, EventError]]
"""The index of each event that the engine rejected, with its error."""


class LiveModel:
    """Keeps an engine consistent with its position: both change with no await in between."""

    def __init__(self, recommender: Recommender, observer: WorkerObserver, meters: Meters) -> None:
        self.recommender = recommender
        self.position = Position()
        self.read_position = Position()
        """The position of the last processed batch. On a replica it is ahead of `position`."""
        self.generation = 0
        """Counts rewinds, each of which makes the batches in flight obsolete."""
        self.write_lock = asyncio.Lock()
        """Held to change or export the engine, so that the event loop never waits on its lock."""
        self.is_learner = False
        self.is_preloaded = False
        """Whether the engine is a saved model that no checkpoint holds."""
        self.is_dirty = True
        self._pending = PendingEvents(recommender)
        self._vector_length: int | None = None
        self._observer, self._meters = observer, meters

    @property
    def read_offsets(self) -> Offsets:
        """The offsets of `read_position`."""
        return self.read_position.offsets

    def get_vector_length(self) -> int:
        """Return the length of the engine's item vectors, or 0 while it has none."""
        if self._vector_length is None:
            self._vector_length = self.recommender.stats().vector_length  # O(items)
        return self._vector_length

    def set_read_position(self, position: Position) -> None:
        """Set `read_position`, which on the learner is the engine's position too."""
        self.read_position = position
        if self.is_learner and position != self.position:
            self.position, self.is_dirty = position, True

    def process_batch(self, batch: Batch) -> EventErrors:
        """Learn a batch or, on a replica, buffer it until a checkpoint includes it."""
        errors: EventErrors = []
        if self.is_learner:
            errors = self._learn_with_observer(batch.events)
        else:
            self._buffer_events(batch)
        if batch.progress:
            self.set_read_position(_add_progress(self.read_position, batch.progress))
        if Forget in map(type, batch.events):
            self._meters.redact_rejections()
        if batch.events:
            self._meters.events.count += len(batch.events)
            self._meters.latency["event"].add(time.time() - batch.arrival)
        return errors

    def learn_events(self, events: list[Event]) -> EventErrors:
        """Learn the events that the engine accepts, and count the others as rejected."""
        errors: EventErrors = []
        ranges = [(0, len(events))]
        while ranges:
            start, stop = ranges.pop()
            try:
                self.recommender.learn(events[start:stop], on_attribution=self._on_attribution)
            except EventError as error:
                index, reason = start + error.position, f"field '{error.field}': {error.reason}"
                logger.warning("the engine rejected an event", field=error.field)
                self._meters.record_rejection("engine", reason, msgspec.json.encode(events[index]))
                ranges += (index + 1, stop), (start, index)
                errors.append((index, error))
        self.is_dirty, self._vector_length = True, self._vector_length or None
        if errors:
            position = self.read_position
            self.set_read_position(replace(position, rejected=position.rejected + len(errors)))
        return errors

    @property
    def pending_count(self) -> int:
        """The number of buffered events."""
        return self._pending.count

    def resolve_user(self, user: str) -> ResolvedUser:
        """Return the user that an id names, given the engine and the buffered events."""
        return self._pending.resolve_user(user)

    def get_pending_events(self, user: str | None) -> list[Event]:
        """Return a user's latest events that are not in the engine yet, for its `pending=`."""
        return self.resolve_user(user).events if user and self._pending.count else []

    def is_forgotten(self, user: str, latest_event: Event | None = None) -> bool:
        """Whether a user was forgotten, and no event has been applied for them since."""
        resolved, get_drop_reason = self.resolve_user(user), self.recommender.get_drop_reason
        if resolved.exists or resolved.has_pending_forget:
            return not resolved.exists
        earliest_event = User(user=user, time=limits.MIN_TIME)  # dropped after any `forget`
        has_forget = type(latest_event) is Forget or get_drop_reason(earliest_event)
        return bool(has_forget) and all(map(get_drop_reason, resolved.events))

    def is_after_checkpoint(self, origin: Origin) -> bool:
        """Whether the engine lacks the record at `origin`."""
        partition, offset = origin
        return offset >= self.position.offsets.get(partition, 0)

    def advance_to_checkpoint(self, recommender: Recommender, position: Position) -> None:
        """Record that the replica has caught up with a checkpoint, which `recommender` holds."""
        if recommender is not self.recommender or not self._vector_length:
            self._vector_length = None
        self.recommender, self.position, self.is_preloaded = recommender, position, False
        if position.offsets == self.read_offsets:
            self.read_position = position  # the learner may have merged partitions in another order
        self._pending.retain(recommender, self.is_after_checkpoint)

    def rewind(self, position: Position) -> None:
        """Drop the buffered events, since reading restarts at `position`."""
        if any(
            offset > self.read_offsets.get(name, 0) for name, offset in position.offsets.items()
        ):
            self._meters.redact_rejections()  # the records that are skipped may hold a `forget`
        self.position = self.read_position = position
        self._pending = PendingEvents(self.recommender)
        self.generation += 1

    def _learn_with_observer(self, events: list[Event]) -> EventErrors:
        errors: EventErrors = []
        learned_count, split_points = 0, None
        while learned_count < len(events):
            stop = len(events)
            with suppress_hook_errors("before_learn"):
                split_points = (
                    self._observer.before_learn(events) if split_points is None else split_points
                )
                stop = next(split_points, stop)
            if stop > learned_count:
                errors += [
                    (learned_count + i, error)
                    for i, error in self.learn_events(events[learned_count:stop])
                ]
                learned_count = stop
        return errors

    def _on_attribution(self, attribution: Attribution) -> None:
        with suppress_hook_errors("on_attribution"):
            self._observer.on_attribution(attribution)

    def _buffer_events(self, batch: Batch) -> None:
        for origin, event in zip(batch.origins, batch.events, strict=True):
            if self.is_after_checkpoint(origin):
                self._pending.add(origin, event)


def _add_progress(position: Position, progress: Position) -> Position:
    return replace(
        position,
        offsets=position.offsets | progress.offsets,
        rejected=position.rejected + progress.rejected,
        skipped=dict(Counter(position.skipped) + Counter(progress.skipped)),
        last_records=position.last_records | progress.last_records,
        ratings=progress.ratings,
    )
