"""Turns fetched records into a batch of events, and the rest into dead letters."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence

import msgspec
from aiokafka import ConsumerRecord

from slatestream.errors import EventError, InputError, UnavailableError
from slatestream.events import Event
from slatestream.logger import logger
from slatestream.state.backends.base import Offsets, Position
from slatestream.state.backends.rating_window import Observation, RatingWindow
from slatestream.streams.batch import Batch, Origin
from slatestream.streams.decoding import Decoder
from slatestream.streams.kafka.connection import POSTED_RATINGS, create_topics
from slatestream.streams.kafka.output import DeadLetter, Output
from slatestream.streams.kafka.reader import Records, events_in
from slatestream.streams.ratings import OffScaleError, make_mismatch_error, observe_ratings
from slatestream.streams.settings import StreamSettings

MAX_UNCONFIRMED_BYTES = 64 * 2**20
"""The learner stops reading while its unconfirmed dead letters exceed this."""

_WARNING_INTERVAL = 60.0
_LETTERS_PER_WRITE = 256

type Rejected = list[tuple[ConsumerRecord, InputError]]


def decode_batch(
    records: Records, offsets: Offsets, decoder: Decoder, window: RatingWindow
) -> tuple[Batch, Rejected]:
    """Decode `records`, which follow the ratings in `window`."""
    ignored_before = decoder.ignored_count
    decoded = [_decode_record(record, decoder) for _, record in records]
    window = window.with_scale(decoder.source_scale)
    is_initially_mismatched = window.is_initially_mismatched(
        [observation for _, observations in decoded for observation in observations]
    )
    events: list[Event] = []
    origins: list[Origin] = []
    rejected: Rejected = []
    for (name, record), (result, observations) in zip(records, decoded, strict=True):
        if observations:
            window = window.add(observations)
            is_initially_mismatched &= not window.is_mismatched
            if (window.is_mismatched or is_initially_mismatched) and isinstance(result, list):
                result = result and make_mismatch_error(window, result)
        if isinstance(result, InputError):
            rejected.append((record, result))
        else:
            events += result
            origins += [(name, record.offset)] * len(result)
    skipped = Counter(
        ignored=decoder.ignored_count - ignored_before,
        tombstone=sum(record.value is None for _, record in records),
    )
    last_records = {name: (r.offset, r.timestamp) for name, r in dict(records).items()}
    progress = Position(offsets, len(rejected), +skipped, last_records=last_records, ratings=window)
    arrival = records[0][1].timestamp / 1000 if records else time.time()
    return Batch(events, arrival, origins, progress), rejected


def _decode_record(
    record: ConsumerRecord, decoder: Decoder
) -> tuple[list[Event] | InputError, Sequence[Observation]]:
    try:
        events = events_in(record, decoder)
    except OffScaleError as error:
        return error, error.observations
    except InputError as error:
        return error, ()
    if events:
        return events, observe_ratings(events, decoder.rating_scale)
    try:
        header = dict(record.headers).get(POSTED_RATINGS) or b"[]"
        return events, msgspec.json.decode(header, type=list[int])
    except ValueError:
        return events, ()


class DeadLetters:
    """Holds dead letters until Kafka confirms them. No checkpoint may pass their records first."""

    def __init__(self, settings: StreamSettings, output: Output) -> None:
        self._settings, self._output = settings, output
        self._unconfirmed: list[DeadLetter] = []
        self._size = 0
        """Approximate bytes added since the queue was last empty."""
        self._flushing = asyncio.Lock()
        self._has_failed = False
        self._warned_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._unconfirmed)

    @property
    def is_full(self) -> bool:
        """Whether reading must wait for a `flush`."""
        return self._size > MAX_UNCONFIRMED_BYTES

    def add(self, letter: DeadLetter) -> None:
        """Queue a letter for the next `flush`."""
        self._unconfirmed.append(letter)
        self._size += 256 + len(letter.key or "") + len(letter.value or "")
        if time.monotonic() > self._warned_at + _WARNING_INTERVAL:
            self._warned_at = time.monotonic()
            logger.warning("records are rejected; `slatestream tail dead-letters` says why")

    def add_refused_event(self, event: Event, origin: Origin, error: EventError) -> None:
        """Queue a letter for a decoded event that the engine refused."""
        topic, _, partition = origin[0].rpartition("/")
        reason, value = f"field '{error.field}': {error.reason}", msgspec.json.encode(event)
        self.add(DeadLetter.create(reason, topic, int(partition), origin[1], None, value))

    def clear(self) -> None:
        """Drop the queue, since the next learner reads those records again."""
        self._unconfirmed, self._size = [], 0

    async def flush(self) -> None:
        """Write the letters queued so far, or raise `UnavailableError` and keep the unconfirmed."""
        async with self._flushing:
            queue, remaining = self._unconfirmed, len(self._unconfirmed)
            try:
                if remaining and self._has_failed:  # the topic may have been deleted
                    topics = self._settings.topics
                    await create_topics(self._settings.kafka, topics, [topics.dead_letters])
                while part := queue[: min(remaining, _LETTERS_PER_WRITE)]:
                    await self._output.dead_letters(part)
                    del queue[: len(part)]
                    remaining -= len(part)
            except UnavailableError as error:
                self._has_failed, topic = True, self._settings.topics.dead_letters
                raise UnavailableError(f"checkpoints wait for the topic {topic}: {error}") from None
            self._has_failed = False
            if not self._unconfirmed:
                self._size = 0
