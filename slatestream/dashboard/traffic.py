"""Generates the demo's traffic: simulated visitors, or a log at a limited rate."""

import asyncio
import time
from collections.abc import AsyncIterator

import aiohttp

from slatestream.evaluation.online.impressions import CONTROL_PREFIX
from slatestream.events import Event
from slatestream.server.lifecycle import Server
from slatestream.simulators.world import Visit, World
lazy from slatestream.logs import Log

_BATCH_INTERVAL = 0.1  # seconds between two batches of events
_VISITS_PER_RATING, _VISITS_PER_CONTROL_SLATE = 3, 5


async def simulate_visitors(server: Server, rate: float, seed: int) -> None:
    """Make `rate` visits per second, which request slates over HTTP and sometimes rate an item.

    Some visits get trending instead, as the control group.
    """
    world = World(seed=seed)
    async with aiohttp.ClientSession(server.url, raise_for_status=True) as client:
        async for visit_count in _generate_batch_sizes(rate):
            events: list[Event] = []
            for _ in range(visit_count):
                visit = world.visit()
                if visit.events:
                    await server.submit_events([*events, *visit.events])
                    events = []
                events += world.show(visit, *await _fetch_slate(client, visit)).events
                if visit.number % _VISITS_PER_RATING == 0:
                    events += world.browse(visit)
            await server.submit_events(events)


async def publish_log(server: Server, rate: float, log: Log) -> None:
    """Submit a log's events in order, at `rate` interactions per second."""
    stop = 0
    async for batch_size in _generate_batch_sizes(rate):
        start, stop = stop, min(stop + batch_size, len(log))
        await server.submit_events(log.events(start, stop))
        if stop == len(log):
            return


async def _fetch_slate(client: aiohttp.ClientSession, visit: Visit) -> tuple[str, list[str]]:
    if visit.number % _VISITS_PER_CONTROL_SLATE == 0:
        async with client.get("/v1/trending") as response:
            return f"{CONTROL_PREFIX}-{visit.number}", (await response.json())["items"]
    query = {"user": visit.user, "time": str(visit.time)}
    async with client.get("/v1/recommend", params=query) as response:
        slate = await response.json()
    return slate["id"], slate["items"]


async def _generate_batch_sizes(rate: float) -> AsyncIterator[int]:
    """Yield a batch size for each interval. A slow consumer lowers the rate, with no backlog."""
    remainder = 0.0
    while True:
        started_at = time.monotonic()
        batch_size, remainder = divmod(remainder + rate * _BATCH_INTERVAL, 1)
        if batch_size:
            yield int(batch_size)
        await asyncio.sleep(max(started_at + _BATCH_INTERVAL - time.monotonic(), 0))
