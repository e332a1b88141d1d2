"""The base class of the embedded worker and the Kafka worker."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import psutil

from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Slate
from slatestream.errors import EventError, InputError, OverloadedError
from slatestream.events import Event
from slatestream.logger import logger
from slatestream.server.checkpoints import Checkpointer, report_damage, restore_recommender
from slatestream.server.health import Health
from slatestream.server.journal import list_segments
from slatestream.server.live_model import LiveModel
from slatestream.server.observer import WorkerObserver, suppress_hook_errors
from slatestream.server.reports import Meters, Report, Status
from slatestream.server.scenarios import resolve_engine_overrides
from slatestream.server.settings import ServerSettings
from slatestream.server.tasks import BackgroundTasks
from slatestream.state.backends.base import Checkpoint, CheckpointStore, Position
from slatestream.state.backends.rating_window import Observation, RatingWindow
from slatestream.state.checkpoint import needs_migration
from slatestream.streams.agents import AgentApp
from slatestream.streams.batch import Batch
from slatestream.streams.decoding import Decoder
from slatestream.streams.ratings import OffScaleError, make_mismatch_error, observe_ratings

SLATES_PER_YIELD = 16
"""Slates made before the event loop runs other tasks, such as HTTP requests."""


class Worker(ABC):
    """One process's engine, agents and checkpoints. A subclass supplies the events."""

    max_queued_events: ClassVar[int] = 100_000
    """Posts get 429 while this many posted events are queued."""

    def __init__(
        self,
        name: str,
        settings: ServerSettings,
        store: CheckpointStore,
        observer: WorkerObserver,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self.name, self.settings, self.store = name, settings, store
        self.meters, self.health = Meters(), Health(settings.stall_timeout)
        self.lag: dict[str, int] = {}
        self.agents = AgentApp(self.health.track_progress, on_crash)
        self.tasks = BackgroundTasks(on_crash)
        self.exit_stack = AsyncExitStack()
        self._observer = observer
        self._checkpoint_lock = asyncio.Lock()
        self._queued_event_count = 0

    async def load_model(self, recommender: Recommender | None) -> None:
        """Restore the engine from the store, or else use `recommender`, `load` or a new one.

        A checkpoint that holds no event does not count as state.
        """
        path = self.settings.load
        overrides = await asyncio.to_thread(
            resolve_engine_overrides, self.store, self.settings.engine
        )
        checkpoint, restored = await asyncio.to_thread(self._restore_checkpoint, overrides)
        self.stored_position = checkpoint.position if checkpoint else None
        is_preloaded = bool(recommender or path)
        if restored and (not is_preloaded or restored.stats().events or self._has_journal()):
            recommender, is_preloaded = restored, False
            logger.info("resuming from the checkpoint", **({"not_loading": path} if path else {}))
        elif recommender is None:
            recommender = Recommender.load(path, **overrides) if path else Recommender(**overrides)
        await asyncio.to_thread(recommender.warm_up, training=False)
        self.is_new = recommender is not restored
        self.model = LiveModel(recommender, self._observer, self.meters)
        self.model.is_preloaded = is_preloaded
        self.model.rewind(self.stored_position or Position())
        is_detached = not checkpoint or self.is_new or needs_migration(checkpoint.changes)
        self.checkpointer = Checkpointer(self.store, self.model, overrides, is_detached=is_detached)
        self._create_decoder()
        self.send_batch = self.agents.add_agent("learning", self._process_batch)

    async def submit_body(self, body: bytes) -> tuple[int, int]:
        """Submit the events of an HTTP body, and return how many were accepted and ignored."""
        decoder, ignored_before = self.decoder, self.decoder.ignored_count
        try:
            events = decoder.decode_body(body)
            ignored_count = decoder.ignored_count - ignored_before
            positions = decoder.kept_positions
            try:
                await self.submit_events(events)
            except EventError as error:
                raise EventError(positions[error.position], error.field, error.reason) from None
        except InputError as error:
            self.meters.refused += 1
            self.meters.record_rejection("http", str(error), body)
            if isinstance(error, OffScaleError):
                await self._record_posted_ratings(error.observations)
            raise
        self.meters.ignored += ignored_count
        return len(events), ignored_count

    async def submit_events(self, events: list[Event]) -> None:
        """Return once the events are durable and, normally, reach this worker's next slate."""
        if self._queued_event_count >= self.max_queued_events:
            raise OverloadedError(f"{self._queued_event_count} posted events are still waiting")
        window = self._get_rating_window()
        if window.is_mismatched and (observations := observe_ratings(events, math.inf)):
            # Even if they end the mismatch, so that it has ended before the first is learned.
            await self._record_posted_ratings(observations)
            if window.add(observations).is_mismatched:
                raise make_mismatch_error(window, events)
        self._queued_event_count += len(events)
        try:
            if events:
                await self._persist_events(events)
        finally:
            self._queued_event_count -= len(events)

    def recommend(self, user: str | None, k: int | None, **options: Any) -> Slate:
        """Make a slate, count it, and pass it to the observer."""
        arguments = self.get_user_arguments(user)
        slate = self.model.recommender.recommend(k=k, **arguments, **options)
        self._record_slate(arguments["user"], slate)
        return slate

    def recommend_complements(self, user: str | None, **options: Any) -> Slate:
        """Like `recommend`, for what is bought together with the `items` in `options`."""
        arguments = self.get_user_arguments(user)
        slate = self.model.recommender.recommend_complements(**arguments, **options)
        self._record_slate(arguments["user"], slate)
        return slate

    def get_user_arguments(self, user: str | None) -> dict[str, Any]:
        """Return the engine's `user` and `pending`, which are the same for all ids of a user."""
        if not (user and self.model.pending_count):
            return {"user": user}
        resolved = self.model.resolve_user(user)
        if resolved.user_id != user:
            resolved = self.model.resolve_user(resolved.user_id)
        return {"user": resolved.user_id, "pending": resolved.events}

    def recommend_many(self, users: Sequence[str], k: int | None, **options: Any) -> list[Slate]:
        """Call `recommend` for each of `users`, of which there are at most `SLATES_PER_YIELD`."""
        model = self.model
        if model.pending_count and any(
            resolved.events or resolved.user_id != user
            for user, resolved in zip(users, map(model.resolve_user, users), strict=True)
        ):
            return [self.recommend(user, k, **options) for user in users]
        slates = model.recommender.recommend_many(users, k, **options)
        for user, slate in zip(users, slates, strict=True):
            self._record_slate(user, slate)
        return slates

    async def save_snapshot(self, path: Path) -> None:
        """Write the engine to `path`. Learning waits meanwhile; slates and health do not."""
        async with self.model.write_lock:
            with self.health.pause_stall_detection():
                await asyncio.to_thread(self.model.recommender.save, path)
            self._record_snapshot()

    def check_health(self) -> tuple[Status, list[str]]:
        """Return the status, and a sentence for each problem."""
        status, problems = self.health.get_status()
        if (window := self._get_rating_window()).is_mismatched:
            problems.append(window.describe_mismatch())
        return "degraded" if problems and status == "ok" else status, problems

    def build_report(self) -> Report:
        """Return a report with the current values of the meters."""
        meters, (status, problems) = self.meters, self.check_health()
        latency = {name: meter.compute_percentiles() for name, meter in meters.latency.items()}
        metrics, details = {}, None
        with suppress_hook_errors("get_metrics"):
            gauges = self._observer.get_metrics().items()
            metrics = {key: float(value) for key, value in gauges if math.isfinite(value)}
            details = msgspec.to_builtins(self._observer.get_details())
        return Report(
            worker=self.name,
            role="learner" if self.model.is_learner else "replica",
            time=time.time(),
            status=status,
            problems=problems,
            events=self.model.recommender.stats().events,
            events_per_second=meters.events.measure_rate(),
            slates=meters.slates.count,
            slates_per_second=meters.slates.measure_rate(),
            latency={name: percentiles for name, percentiles in latency.items() if percentiles},
            lag=self.lag,
            partitions=self.get_partitions(),
            checkpoint_age=self.checkpointer.age,
            memory=psutil.Process().memory_info().rss,
            rejected=self.model.position.rejected,
            refused=meters.refused,
            rejections=list(meters.rejections),
            figures=metrics,
            details=details,
            skipped=self.model.position.skipped,
            ignored=meters.ignored,
        )

    def get_partitions(self) -> list[int]:
        """Return the partitions whose users this worker emits slates for."""
        return []

    async def publish_report(self, report: Report) -> None:  # noqa: B027
        """Send a report to the metrics topic, if there is one."""

    async def connect(self) -> None:  # noqa: B027
        """Connect to the event source. It runs before `load_model`, so that it fails early."""

    @abstractmethod
    async def start(self) -> None:
        """Start the agents, and begin to consume events."""

    @abstractmethod
    async def shut_down(self) -> None:
        """Stop consuming events, and write a final checkpoint."""

    async def close(self) -> None:
        """Release all resources, whether or not `start` and `shut_down` were called."""
        await self.tasks.cancel_and_wait()
        await self.agents.stop()
        await self.exit_stack.aclose()

    def _record_slate(self, user: str | None, slate: Slate) -> None:
        self.meters.slates.count += 1
        with suppress_hook_errors("on_slate"):
            self._observer.on_slate(user, slate)

    def _restore_checkpoint(
        self, overrides: dict[str, Any]
    ) -> tuple[Checkpoint, Recommender] | tuple[None, None]:
        store = self.store
        with report_damage(store):
            if checkpoint := store.read():
                recommender = restore_recommender(store, checkpoint.changes, overrides)
                return checkpoint, recommender
        return None, None

    def _create_decoder(self) -> None:
        scale = self.model.recommender.settings.rating_scale
        self.decoder = Decoder(self.settings.mapping, scale, self.model.get_vector_length)

    def _get_rating_window(self) -> RatingWindow:
        return self.model.read_position.ratings.with_scale(self.decoder.source_scale)

    def _has_journal(self) -> bool:
        """Whether the state directory holds posts that its checkpoint may lack."""
        settings = self.settings
        return not settings.uses_redis and any(list_segments(Path(settings.state)).values())

    def _record_snapshot(self) -> None:  # noqa: B027
        """Record the position of the engine that was just saved."""

    async def _process_batch(self, batch: Batch) -> None:
        """Handle one batch of the learning agent."""
        async with self.model.write_lock:
            self.model.process_batch(batch)

    @abstractmethod
    async def _persist_events(self, events: list[Event]) -> None:
        """Write posted events to the journal or Kafka, and wait until they are processed."""

    @abstractmethod
    async def _record_posted_ratings(self, observations: Sequence[Observation]) -> None:
        """Add ratings to the rating window, without their events."""
