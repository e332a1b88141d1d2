"""The worker without Kafka: posts are appended to a journal on disk, and then learned."""

import asyncio
import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, batched
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slatestream.errors import EventError, StateError, UnavailableError
from slatestream.events import Event
from slatestream.server.journal import Journal
from slatestream.server.worker import Worker
from slatestream.state.backends.base import DivergedError
from slatestream.state.backends.rating_window import Observation
from slatestream.streams.batch import BATCH_SIZE, Batch
from slatestream.streams.ratings import observe_ratings

_JOURNAL_OFFSET_KEY = "journal"
_STOPPING_MESSAGE = "the server is stopping"


class _QueuedPost(NamedTuple):
    events: list[Event]
    arrival: float
    completion: asyncio.Future[None]


class EmbeddedWorker(Worker):
    """The only worker of its state directory, and so always the learner."""

    async def start(self) -> None:
        model = self.model
        model.is_learner = True
        self._posts: asyncio.Queue[_QueuedPost] = asyncio.Queue()  # `submit_events` bounds it
        self._journal_lock = asyncio.Lock()  # held while the journal is ahead of the engine
        if self.stored_position is None and self._has_journal():
            raise StateError(f"{self.store.location} is missing or empty, but a journal follows it")
        self._journal = Journal(
            Path(self.settings.state), model.read_offsets.get(_JOURNAL_OFFSET_KEY, 0)
        )
        for events in self._journal.replay():
            model.learn_events(events)
        if self.checkpointer.is_detached:
            # The journal can be replayed only on a checkpoint of the initial engine.
            await self._write_checkpoint()
        await self.agents.start()
        self.tasks.create_task(self._commit_posts())
        self.tasks.run_periodically(self.settings.checkpoint_interval, self._try_checkpoint)

    async def shut_down(self) -> None:
        self._posts.shutdown()
        await self._posts.join()
        async with self._checkpoint_lock:
            await self.tasks.cancel_and_wait()
        await self._try_checkpoint()

    async def _persist_events(self, events: list[Event]) -> None:
        self._add_ratings(observe_ratings(events, math.inf))
        post = _QueuedPost(events, time.time(), asyncio.get_running_loop().create_future())
        try:
            self._posts.put_nowait(post)
        except asyncio.QueueShutDown:
            raise UnavailableError(_STOPPING_MESSAGE) from None
        await asyncio.shield(post.completion)

    async def _record_posted_ratings(self, observations: Sequence[Observation]) -> None:
        self._add_ratings(observations)

    def _add_ratings(self, observations: Sequence[Observation]) -> None:
        if observations:
            window = self._get_rating_window().add(observations)
            self.model.set_read_position(replace(self.model.position, ratings=window))

    async def _commit_posts(self) -> None:
        """Commit all queued posts as a group, so that they share one fsync."""
        while True:
            try:
                posts = [await self._posts.get()]
            except asyncio.QueueShutDown:
                return
            posts += [self._posts.get_nowait() for _ in range(self._posts.qsize())]
            failure: UnavailableError | None = UnavailableError(_STOPPING_MESSAGE)
            try:
                failure = await self._commit_group(posts)
            finally:
                for post in posts:
                    if failure and not post.completion.done():
                        post.completion.set_exception(failure)
                    elif not post.completion.done():
                        post.completion.set_result(None)
                    self._posts.task_done()

    async def _commit_group(self, posts: list[_QueuedPost]) -> UnavailableError | None:
        async with self._journal_lock:
            if not (events := self._reject_invalid_posts(posts)):
                return None
            try:
                with self.health.track_progress("the journal"):
                    await asyncio.to_thread(self._journal.append, events)
            except UnavailableError as error:
                self.health.record_failure("journal", error)
                return error
            self.health.record_recovery("journal")
            for chunk in batched(events, BATCH_SIZE, strict=False):
                await self.send_batch(Batch(list(chunk), posts[0].arrival))
        return None

    def _reject_invalid_posts(self, posts: list[_QueuedPost]) -> list[Event]:
        """Fail each post that the engine would reject, and return the events of the others."""
        posts = posts.copy()
        while True:
            events = [event for post in posts for event in post.events]
            try:
                self.model.recommender.validate(events)
            except EventError as error:
                starts = [0, *accumulate(len(post.events) for post in posts)]
                index = bisect_right(starts, error.position) - 1
                post_error = EventError(error.position - starts[index], error.field, error.reason)
                posts.pop(index).completion.set_exception(post_error)
            else:
                return events

    async def _try_checkpoint(self) -> None:
        async with self._checkpoint_lock:
            with self.health.tolerate_outage("checkpoint"):
                await self._write_checkpoint()

    async def _write_checkpoint(self) -> None:
        model = self.model
        async with self._journal_lock:
            segment = self._journal.seal()
            model.set_read_position(
                replace(model.position, offsets=model.read_offsets | {_JOURNAL_OFFSET_KEY: segment})
            )
            await self.checkpointer.capture_changes()
        try:
            await self.checkpointer.write_changes()
        except DivergedError:
            await self._write_checkpoint()  # this one is a full checkpoint
            return
        async with self._journal_lock:
            await asyncio.to_thread(self._journal.discard_before, segment)
