"""The operations that a running server offers to its routes and its extension."""

import asyncio
from collections.abc import Iterable
from typing import Any

from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Slate
from slatestream.events import Event, RawEvent
from slatestream.server.reports import Report
from slatestream.server.settings import ServerSettings
from slatestream.server.worker import Worker


class Service:
    """`Server` adds the lifecycle, which assigns `worker`, `report` and `url`."""

    worker: Worker
    report: Report
    """This worker's latest report."""
    url: str

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.stopping = asyncio.Event()
        self._peer_reports: list[Report] = []

    def stop(self) -> None:
        """Request a final checkpoint and shutdown."""
        self.stopping.set()

    @property
    def recommender(self) -> Recommender:
        """The current engine. A replica may replace it, so keep no reference."""
        return self.worker.model.recommender

    @property
    def is_learner(self) -> bool:
        """Whether this worker trains the model."""
        return self.worker.model.is_learner

    @property
    def workers(self) -> list[Report]:
        """The latest report of each live worker in the group."""
        return sorted([self.report, *self._peer_reports], key=lambda report: report.worker)

    async def submit_events(self, events: Iterable[RawEvent]) -> None:
        """Submit events as a post does. Raises `EventError` or `UnavailableError`."""
        await self.worker.submit_events(self.worker.decoder.parse_records(list(events)))

    def get_pending_events(self, user: str | None) -> list[Event]:
        """Return the user's events that a replica's engine does not hold yet."""
        return self.worker.model.get_pending_events(user)

    def recommend(self, user: str | None, k: int | None = None, **options: Any) -> Slate:
        """Make a slate as a request does: it is counted, and passed to the extension."""
        return self.worker.recommend(user, k, **options)

    async def append_to_list(self, name: str, entry: bytes, keep: int) -> None:
        """Append to a persistent list that the group shares. `entry` must contain no user id."""
        await asyncio.to_thread(self.worker.store.append_to_list, name, entry, keep)

    async def read_list(self, name: str, last: int) -> list[bytes]:
        """Return the `last` newest entries of the list `name`, oldest first."""
        return await asyncio.to_thread(self.worker.store.read_list, name, last)
