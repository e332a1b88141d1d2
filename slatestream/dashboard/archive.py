"""Persists the history and the evaluation's state in the server's store, across restarts."""

import asyncio
from collections import deque
from contextlib import suppress

import msgspec

from slatestream.dashboard.history import POINTS_PER_TIER, History, Point, Tier
from slatestream.errors import UnavailableError
from slatestream.evaluation.online.quality import Drift, QualityWindow, ScoredEvent
from slatestream.server.service import Service

_QUALITY_LIST, _TRENDING_LIST = "dashboard.quality", "dashboard.trending"

_encode = msgspec.msgpack.Encoder().encode


class Archive:
    """Writes in the background, so that an outage of the store delays no report."""

    def __init__(self, server: Service) -> None:
        self._server = server
        self._unsaved_points: deque[tuple[Tier, Point]] = deque(maxlen=2 * POINTS_PER_TIER)
        self._unsaved_entries: dict[str, bytes] = {}  # for the lists that hold one entry
        self._flush_task: asyncio.Task[None] | None = None

    async def read_history(self) -> History:
        """Return the points that earlier runs and other workers saved."""
        history = History()
        for tier in history.tiers:
            for point in await self._read_entries(_get_list_name(tier), POINTS_PER_TIER, Point):
                if tier.is_due(point.at):  # two learners may overlap during a failover
                    tier.points.append(point)
        return history

    async def read_quality(self) -> QualityWindow:
        """Return the window of scored events that the last learner saved."""
        quality = QualityWindow()
        entries = await self._read_entries(_QUALITY_LIST, 1, tuple[list[ScoredEvent], list[Drift]])
        for events, drifts in entries:
            quality.add_events(events, at=None)
            quality.drifts.extend(drifts)
        return quality

    async def read_trending_counts(self) -> dict[str, float]:
        """Return the baseline's item counts that the last learner saved, or {} if none did."""
        entries = await self._read_entries(_TRENDING_LIST, 1, dict[str, float])
        return entries[0] if entries else {}

    def queue_points(self, points: list[tuple[Tier, Point]]) -> None:
        """Queue new points of the history for the next flush."""
        self._unsaved_points.extend(points)

    def queue_evaluation(self, quality: QualityWindow, trending_counts: dict[str, float]) -> None:
        """Queue the window of scored events and the baseline's counts for the next flush."""
        self._unsaved_entries = {
            _TRENDING_LIST: _encode(trending_counts),
            _QUALITY_LIST: _encode((list(quality.events), list(quality.drifts))),
        }

    def start_flush(self) -> None:
        """Start to write what is queued. A write that fails is retried after the next call."""
        if self._flush_task is None or self._flush_task.done():
            self._flush_task = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        server = self._server
        with suppress(UnavailableError):  # the server reports the outage
            while self._unsaved_points and not server.stopping.is_set():
                tier, point = self._unsaved_points[0]
                await server.append_to_list(_get_list_name(tier), _encode(point), POINTS_PER_TIER)
                self._unsaved_points.popleft()
            entries = self._unsaved_entries  # `queue_evaluation` may replace it during a write
            while entries and not server.stopping.is_set():
                list_name = next(iter(entries))
                await server.append_to_list(list_name, entries[list_name], 1)
                del entries[list_name]

    async def _read_entries[T](self, list_name: str, count: int, entry_type: type[T]) -> list[T]:
        entries = []
        for entry in await self._server.read_list(list_name, count):
            with suppress(msgspec.DecodeError):  # a corrupt entry must not prevent a start
                entries.append(msgspec.msgpack.decode(entry, type=entry_type))
        return entries


def _get_list_name(tier: Tier) -> str:
    return f"dashboard.history.{tier.step}"
