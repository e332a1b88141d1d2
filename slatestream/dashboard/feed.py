"""The stream of server-sent events that keeps one page up to date."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from slatestream.dashboard.glossary import TERMS
from slatestream.dashboard.site import Site

_UPDATE_INTERVAL = 0.8  # seconds, so that a busy server still sends an update every second


async def stream_updates(site: Site, span: float) -> AsyncIterator[bytes]:
    """Yield the glossary, and then each snapshot with the unsent points of the last `span`.

    Nothing is queued, so a slow browser only gets fewer updates.
    """
    yield _encode_event("hello", {"terms": TERMS, "settings": site.recommender.settings})
    previous_tier, sent_until = None, 0.0
    while not site.stopping.is_set():
        snapshot = site.get_snapshot()
        tier = site.history.select_tier(snapshot.at - span)
        if replaces_points := tier is not previous_tier:
            previous_tier, sent_until = tier, snapshot.at - span
        if points := tier.get_points_after(sent_until):
            sent_until = points[-1].at
        update = {
            "snapshot": snapshot,
            "points": points,
            "step": tier.step,
            "replaces_points": replaces_points,
        }
        yield _encode_event("update", update)
        with suppress(TimeoutError):
            await asyncio.wait_for(site.stopping.wait(), _UPDATE_INTERVAL)


def _encode_event(name: str, value: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(value))
