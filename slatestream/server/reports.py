"""A worker's status report, and the meters that it is built from."""

import re
import time
from collections import deque
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from slatestream.events import FIELD_TYPES

LATENCY_WINDOW = 10.0
RATE_WINDOW = 2.0

_FIELD_IN_REASON = re.compile(
    rf"(?:event \d+, )?(field '(?:{'|'.join(FIELD_TYPES)}|price|quantity)')"
)

type Status = Literal["ok", "degraded", "stalled"]


class Percentiles(Struct, frozen=True):
    """Percentiles of a latency, in seconds."""

    p50: float
    p95: float
    p99: float


class Rejection(Struct, frozen=True):
    """A record or post that contained an invalid event."""

    time: float
    source: str
    """`http`, or a record's `topic/partition@offset`."""
    reason: str
    excerpt: str
    """The first 200 bytes of it. Every rejection is redacted when any user is forgotten."""

    def redact(self) -> Rejection:
        """Return a copy with no text from the record: the reason keeps only the field's name."""
        match = _FIELD_IN_REASON.match(self.reason)
        reason = f"{match[1]}: invalid" if match else "invalid"
        return structs.replace(self, reason=reason, excerpt="")


class Report(Struct, frozen=True, kw_only=True):
    """One worker's status, as in `/v1/workers` and the metrics topic."""

    worker: str
    role: Literal["learner", "replica"]
    time: float
    status: Status
    problems: list[str]
    events: int
    """The total number of events applied."""
    events_per_second: float
    """Every worker reads every event, so do not sum this over workers."""
    slates: int
    """The number of slates that this process served or emitted."""
    slates_per_second: float
    latency: dict[str, Percentiles]
    """`request`: a slate over HTTP. `event`: arrival to processed. `slate`: arrival to emitted."""
    lag: dict[str, int]
    """Records not yet read, by `topic/partition`."""
    partitions: list[int]
    """This worker emits slates for the users who hash to these."""
    checkpoint_age: float
    memory: int
    """Resident memory, in bytes."""
    rejected: int
    """The total number of invalid records."""
    refused: int
    """Posts to this process that contained an invalid event."""
    rejections: list[Rejection]
    figures: dict[str, float]
    """The gauges of the extension's `get_metrics`."""
    details: Any = None
    skipped: dict[str, int] = {}
    """Total Kafka records with no event, by reason: `ignored` types, and each `tombstone`."""
    ignored: int = 0
    """Events of an ignored type that were posted to this process."""


class RateMeter:
    """A counter and its recent rate of increase."""

    def __init__(self) -> None:
        self.count = 0
        self._samples = deque([(time.monotonic(), 0)])

    def measure_rate(self) -> float:
        """Sample the count, and return the rate over the last `RATE_WINDOW` seconds."""
        now, samples = time.monotonic(), self._samples
        while len(samples) > 1 and samples[1][0] <= now - RATE_WINDOW:
            samples.popleft()
        since, count = samples[0]
        samples.append((now, self.count))
        return (self.count - count) / max(now - since, 1e-3)


class LatencyMeter:
    """A ring buffer of the latest `size` durations."""

    def __init__(self, size: int = 4096) -> None:
        self._times, self._durations = np.full(size, -np.inf), np.zeros(size)
        self._next_index = 0

    def add(self, seconds: float) -> None:
        """Record a duration. A negative one results from clock skew, and counts as 0."""
        self._times[self._next_index], self._durations[self._next_index] = (
            time.monotonic(),
            max(seconds, 0),
        )
        self._next_index = (self._next_index + 1) % len(self._times)

    def compute_percentiles(self) -> Percentiles | None:
        """Return the percentiles of the last `LATENCY_WINDOW` seconds, or None if it is empty."""
        recent = self._durations[self._times > time.monotonic() - LATENCY_WINDOW]
        return Percentiles(*np.percentile(recent, [50, 95, 99]).tolist()) if recent.size else None


class Meters:
    """A worker's counters, latency meters and latest rejections."""

    def __init__(self) -> None:
        self.events, self.slates = RateMeter(), RateMeter()
        self.latency = {name: LatencyMeter() for name in ("request", "event", "slate")}
        self.refused = self.ignored = 0
        self.rejections: deque[Rejection] = deque(maxlen=20)

    def record_rejection(self, source: str, reason: str, text: bytes | None) -> None:
        """Add an invalid record or post to the latest rejections."""
        excerpt = (text or b"")[:200].decode(errors="replace")
        self.rejections.append(Rejection(time.time(), source, reason, excerpt))

    def redact_rejections(self) -> None:
        """Remove the text of every rejection, which could contain a user id in any encoding."""
        for index in range(len(self.rejections)):
            self.rejections[index] = self.rejections[index].redact()
