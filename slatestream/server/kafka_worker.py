"""A worker on Kafka. It reads every event; one worker of the group learns them.

The learner writes its changed rows with its offsets, as one checkpoint, and its successor
resumes from those offsets, so each event is applied exactly once. The replicas apply the
checkpoints and buffer the events after them, so any worker can serve any user.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slatestream.errors import InputError, UnavailableError
from slatestream.events import Event
from slatestream.logger import logger
from slatestream.server.reports import Report
from slatestream.server.slate_emitter import MAX_BACKLOG, EmittingWorker, SlateEmitter
from slatestream.server.slate_records import SlateRecordBuilder
from slatestream.state.backends.base import (
    DamagedStateError,
    DivergedError,
    FencedError,
    Offsets,
    Position,
)
from slatestream.state.backends.rating_window import WINDOW_SIZE, Observation
from slatestream.streams.batch import Batch
from slatestream.streams.kafka.batches import DeadLetters, decode_batch
from slatestream.streams.kafka.connection import client_options, create_topics, reaching
from slatestream.streams.kafka.gaps import GapError, Topics, verify_deployment
from slatestream.streams.kafka.group import Group
from slatestream.streams.kafka.output import DeadLetter, Output
from slatestream.streams.kafka.reader import Reader, Records
from slatestream.streams.kafka.starts import Starts, identify_model

MAX_PENDING_EVENTS = 200_000
"""A replica stops reading while it buffers this many events that no checkpoint includes."""

_READ_BACK_TIMEOUT = 2.0
_READER_STALL_TIMEOUT = 20.0
_READER_COMPONENT = "the Kafka reader"


class KafkaWorker(EmittingWorker):
    """Starts as a replica, and becomes the learner whenever the lease is free."""

    async def connect(self) -> None:
        await create_topics(self.settings.kafka, self.settings.topics)

    async def start(self) -> None:
        settings, model = self.settings, self.model
        if self._has_journal():
            raise InputError(
                f"{settings.state} holds a journal that only an embedded server replays; start "
                "one on it without --kafka, and stop that with SIGTERM"
            )
        position = self._verify_deployment(model.position)  # before joining causes a rebalance
        self._reader_task: asyncio.Task[None] | None = None
        self._batch_processed = asyncio.Condition()
        self._slate_emitter = SlateEmitter(self, await asyncio.to_thread(SlateRecordBuilder, self))
        self._send_report = self.agents.add_agent("metrics", self._write_report)
        await self.agents.start()
        self.output, self._topics = Output(settings), Topics(settings)
        self.exit_stack.push_async_callback(self.output.stop)
        self.exit_stack.push_async_callback(self._topics.close)
        self._dead_letters = DeadLetters(settings, self.output)
        self._starts = Starts(settings, self._topics, self.output)
        self.group = Group(settings, self._slate_emitter.request_recovery)
        self.exit_stack.push_async_callback(self.group.leave)
        self.end_offsets = await self.group.end_offsets()
        if self.is_new:
            await self._topics.refresh()
            model.rewind(
                await self._starts.choose_position(
                    model.recommender, self.decoder, self.end_offsets
                )
            )
        else:
            model.rewind(await self._topics.verify_position(position))
            await self._starts.note_resumed()
            await self._flush_starts()
        await self._sync_replica()
        if model.is_learner and self.checkpointer.is_detached:
            await self._write_checkpoint()  # replicas need a checkpoint to start from
        self._restart_reader()
        self.tasks.create_task(self._slate_emitter.run())
        self.tasks.run_periodically(settings.checkpoint_interval, self._run_checkpoint_cycle)
        self.tasks.run_periodically(settings.failover / 10, self._renew_or_acquire_lease)
        self.tasks.run_periodically(settings.report_interval, self._poll_offsets)
        self.tasks.run_periodically(settings.report_interval, self._slate_emitter.retry_scenarios)
        self.tasks.run_periodically(settings.checkpoint_interval, self._flush_starts)

    async def shut_down(self) -> None:
        async with self._checkpoint_lock:
            await self.tasks.cancel_and_wait()
        with self.health.tolerate_outage("checkpoint"):
            if self.model.is_learner:
                await self._write_checkpoint()
            await self._slate_emitter.commit_offsets()

    async def save_snapshot(self, path: Path) -> None:
        await super().save_snapshot(path)
        await self._flush_starts()

    def get_partitions(self) -> list[int]:
        return sorted(self.group.owned or ())

    def get_backlog_size(self) -> int:
        """Return the approximate number of unread records."""
        return sum(self._compute_lag().values())

    async def publish_report(self, report: Report) -> None:
        if not self.health.is_unavailable("kafka"):
            with self.health.tolerate_outage("metrics"):
                await self._send_report(report)

    def _record_snapshot(self) -> None:
        recommender = self.model.recommender
        if recommender.stats().events:
            position = self.model.position  # a version 1 learner's has no ids
            position = replace(position, topic_ids=position.topic_ids or self._topics.ids)
            self._starts.note_snapshot(identify_model(recommender), position)

    async def _flush_starts(self) -> None:
        if not self.health.is_unavailable("kafka"):
            with self.health.tolerate_outage("starts"):
                await self._starts.flush()

    def _verify_deployment(self, position: Position) -> Position:
        return verify_deployment(self.settings, position, self.store.location)

    async def _process_batch(self, batch: Batch) -> None:
        async with self.model.write_lock:
            if batch.generation != self.model.generation:
                return
            self._slate_emitter.note_identity_events(batch)
            for index, error in self.model.process_batch(batch):
                event, origin = batch.events[index], batch.origins[index]
                self._dead_letters.add_refused_event(event, origin, error)
            self._slate_emitter.add_pending_users(batch.events, batch.arrival)

    async def _write_report(self, report: Report) -> None:
        # A record in Kafka could not be redacted when a user is forgotten.
        report = replace(report, rejections=[rejection.redact() for rejection in report.rejections])
        await self.output.metrics(self.name, msgspec.json.encode(report))

    async def _persist_events(self, events: list[Event]) -> None:
        if not self._can_write_posts():
            raise InputError(
                f"posts are not written to {self.settings.topics.inputs[0]}, whose other readers "
                "expect another schema; name a topic for them first in topics.events"
            )
        self.model.recommender.validate(events)
        await self._wait_until_read(await self.output.events(events), len(events))

    async def _record_posted_ratings(self, observations: Sequence[Observation]) -> None:
        """Send them through the topic, so that every worker and every restart counts them."""
        if self._can_write_posts():
            with suppress(UnavailableError):  # a rejected post keeps its own error
                written_offsets = await self.output.write_posted_ratings(
                    observations[-WINDOW_SIZE:]
                )
                await self._wait_until_read(written_offsets, 1)

    def _can_write_posts(self) -> bool:
        return not self.settings.mapping.fields or len(self.settings.topics.inputs) > 1

    async def _wait_until_read(self, written_offsets: Offsets, record_count: int) -> None:
        if self.get_backlog_size() > MAX_BACKLOG + record_count:
            return

        def is_read() -> bool:
            return all(
                self.model.read_offsets.get(name, 0) >= end for name, end in written_offsets.items()
            )

        with suppress(TimeoutError):
            async with asyncio.timeout(_READ_BACK_TIMEOUT), self._batch_processed:
                await self._batch_processed.wait_for(is_read)

    def _restart_reader(self) -> None:
        """Resume reading at the engine's position, and drop the records fetched after it."""
        if self._reader_task:
            self._reader_task.cancel()
        self._rewind()
        self._reader_task = self.tasks.create_task(self._consume_records())

    def _rewind(self) -> None:
        self.model.rewind(self.model.position)
        self._slate_emitter.skip_to(self.model.read_offsets)
        self._create_decoder()  # a checkpoint may have brought another `rating_scale`

    async def _consume_records(self) -> None:
        kafka, model, topics = self.settings.kafka, self.model, self._topics
        while True:
            with self.health.tolerate_outage("reader"):
                await self._verify_read_position()
                partitions = topics.partitions
                reader = Reader(client_options(kafka), partitions, model.read_offsets)
                async with reaching(kafka, None), reader:
                    self.health.record_recovery("reader")
                    while partitions == topics.partitions and not self._is_reader_stalled(reader):
                        records, offsets = await reader.next()
                        if topics.list_recreated(model.read_position):
                            break
                        await self._process_records(records, offsets)
            await asyncio.sleep(0.5)

    async def _verify_read_position(self) -> None:
        """At a gap, stop the learner. A replica waits for a checkpoint that is past the gap."""
        model = self.model
        try:
            model.set_read_position(await self._topics.verify_position(model.read_position))
        except GapError as error:
            async with self._checkpoint_lock:
                if model.is_learner:
                    # Kafka no longer has the events learned since the last checkpoint.
                    await self._write_checkpoint()
                if model.is_learner:
                    raise
                self._rewind()
            raise UnavailableError(str(error)) from None

    def _is_reader_stalled(self, reader: Reader) -> bool:
        """Whether there is a backlog but no fetch succeeds, as can happen after an outage."""
        if not self.get_backlog_size():
            reader.heard_at = time.monotonic()
        return time.monotonic() - reader.heard_at > _READER_STALL_TIMEOUT

    async def _process_records(self, records: Records, offsets: Offsets) -> None:
        if not offsets:
            return
        model, dead_letters = self.model, self._dead_letters
        while model.pending_count > MAX_PENDING_EVENTS or dead_letters.is_full:
            self.health.note_progress(_READER_COMPONENT)
            await asyncio.sleep(0.05)
        batch, rejected = decode_batch(records, offsets, self.decoder, model.read_position.ratings)
        for record, error in rejected:
            dead_letter = DeadLetter.of(record, error)
            source = f"{record.topic}/{record.partition}@{record.offset}"
            self.meters.record_rejection(source, dead_letter.reason, record.value)
            if model.is_learner:
                dead_letters.add(dead_letter)
        if dead_letters and not self.health.is_unavailable("dead letters"):
            with self.health.tolerate_outage("dead letters"):  # after a failure, checkpoints retry
                await dead_letters.flush()
        await self.send_batch(batch._replace(generation=model.generation))
        self.health.note_progress(_READER_COMPONENT)
        async with self._batch_processed:
            self._batch_processed.notify_all()

    def _compute_lag(self) -> dict[str, int]:
        read_offsets = self.model.read_offsets
        return {
            name: max(end - read_offsets.get(name, 0), 0) for name, end in self.end_offsets.items()
        }

    async def _poll_offsets(self) -> None:
        with self.health.tolerate_outage("kafka"):
            self.end_offsets = await self.group.end_offsets()
            self.lag = self._compute_lag()
            await self._topics.refresh()
            await self.group.commit(self.model.read_offsets)
        has_backlog = self.get_backlog_size() and not self.health.is_unavailable("kafka")
        (self.health.note_waiting if has_backlog else self.health.note_progress)(_READER_COMPONENT)

    async def _renew_or_acquire_lease(self) -> None:
        """Renew the lease, even in the middle of a long checkpoint, or acquire it if it is free."""
        with self.health.tolerate_outage("lease"):
            if await asyncio.to_thread(self.store.acquire_lease) and not self.model.is_learner:
                self.tasks.create_task(self._run_checkpoint_cycle())

    async def _run_checkpoint_cycle(self) -> None:
        async with self._checkpoint_lock:
            with self.health.tolerate_outage("checkpoint"):
                if self.model.is_learner:
                    await self._write_checkpoint()
                if not self.model.is_learner and await self._sync_replica():
                    self._restart_reader()
                await self._slate_emitter.commit_offsets()

    async def _write_checkpoint(self) -> None:
        """Write a checkpoint, or become a replica if another worker is the learner."""
        await self.checkpointer.capture_changes()
        if self.checkpointer.has_unwritten_rows and not self.health.is_unavailable("kafka"):
            with suppress(UnavailableError):
                await self._topics.refresh()
        try:
            if self._topics.list_recreated(self.model.position):
                # The engine may hold records of the new topic at offsets of the old one.
                if not await asyncio.to_thread(self.store.acquire_lease):
                    raise FencedError
                return
            await self._dead_letters.flush()
            self.health.record_recovery("dead letters")
            await self._slate_emitter.write_forgotten_tombstones()
            await self.checkpointer.write_changes()
        except DivergedError:
            await self._write_checkpoint()  # this one is a full checkpoint
        except FencedError:
            logger.warning("another worker has become the learner")
            self.model.is_learner = False
            self.checkpointer.discard_changes()
            self._dead_letters.clear()
            self.health.record_recovery("dead letters")

    async def _sync_replica(self) -> bool:
        """Apply the checkpoint, and take over if elected. Returns whether to restart the reader."""
        # In this order: once this worker has the lease, no later checkpoint can appear.
        is_elected = await asyncio.to_thread(self.store.acquire_lease)
        try:
            must_rewind = await self.checkpointer.sync_replica(self._verify_deployment)
        except DamagedStateError as error:
            if not is_elected:
                raise UnavailableError(str(error)) from None
            must_rewind = True  # this engine is intact, and its first checkpoint will be full
        if is_elected:
            logger.info("this worker is the learner", worker=self.name)
            self.model.is_learner = True
        return is_elected or must_rewind
