"""Everything that a worker writes to Kafka."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError, OutOfOrderSequenceNumber, ProducerFenced, UnknownProducerId

from slatestream.errors import InputError
from slatestream.events import Event, Item
from slatestream.state.backends.base import Offsets
from slatestream.streams.kafka.connection import (
    OUR_SHAPE,
    POSTED_RATINGS,
    client_options,
    reaching,
    stop_briefly,
)
from slatestream.streams.settings import StreamSettings

ACKNOWLEDGE_TIMEOUT = 5.0

_MAX_RECORD_BYTES = 1_000_000  # just under Kafka's default limit
_DEAD_LETTER_BYTES = 64 * 1024
# A producer never recovers from these, so it is replaced.
_FATAL = (KafkaError, OutOfOrderSequenceNumber, ProducerFenced, UnknownProducerId)


class DeadLetter(msgspec.Struct):
    """A record of the dead-letter topic."""

    reason: str
    topic: str
    partition: int
    offset: int
    key: str | None
    value: str | None
    """Cut short if it is long; the original is at the offset."""

    @classmethod
    def of(cls, record: ConsumerRecord, error: InputError) -> DeadLetter:
        """Describe a record that could not be decoded."""
        reason = str(error).removeprefix("event 0").lstrip(",: ")
        origin = record.topic, record.partition, record.offset
        return cls.create(reason, *origin, record.key, record.value)

    @classmethod
    def create(
        cls, reason: str, topic: str, partition: int, offset: int, *key_and_value: bytes | None
    ) -> DeadLetter:
        """Truncate and decode a record's key and value."""
        key, value = (
            None if part is None else part[:_DEAD_LETTER_BYTES].decode(errors="backslashreplace")
            for part in key_and_value
        )
        return cls(reason, topic, partition, offset, key, value)


def event_key(event: Event) -> bytes:
    """Key by user, so that one user's events stay in order."""
    return (event.item if isinstance(event, Item) else event.user).encode()


class Output:
    """One idempotent producer. Its methods raise `UnavailableError`."""

    def __init__(self, settings: StreamSettings) -> None:
        self._kafka, self._topics = settings.kafka, settings.topics
        self._producer: Any = None
        self._connecting = asyncio.Lock()

    async def stop(self) -> None:
        """Send what is left, and disconnect."""
        producer, self._producer = self._producer, None
        if producer:
            await stop_briefly(producer)

    async def events(self, events: list[Event]) -> Offsets:
        """Write events, and return the offsets that follow them."""
        records = [(event_key(event), msgspec.json.encode(event)) for event in events]
        for place, (_, value) in enumerate(records):
            if len(value) > _MAX_RECORD_BYTES:
                raise InputError(f"event {place} is too large for a Kafka record")
        offsets: Offsets = {}
        for start in range(0, len(records), 1_000):
            part = records[start : start + 1_000]
            for written in await self._write(self._topics.inputs[0], part, [OUR_SHAPE]):
                offsets[f"{written.topic}/{written.partition}"] = written.offset + 1
        return offsets

    async def write_posted_ratings(self, observations: Sequence[int]) -> Offsets:
        """Write a record with no event that carries `observations`. Returns the next offset."""
        headers = [OUR_SHAPE, (POSTED_RATINGS, msgspec.json.encode(observations))]
        [written] = await self._write(self._topics.inputs[0], [(b"ratings", b"[]")], headers)
        return {f"{written.topic}/{written.partition}": written.offset + 1}

    async def write_starts(self, records: list[tuple[bytes, bytes]]) -> None:
        """Write keyed records to the starts topic."""
        await self._write(self._topics.starts, records)

    async def slates(self, records: list[tuple[bytes, bytes | None]]) -> None:
        """Write slates, keyed by user."""
        await self._write(self._topics.slates, records)

    async def dead_letters(self, letters: list[DeadLetter]) -> None:
        """Write bad records, with their reasons."""
        records = [(None, msgspec.json.encode(letter)) for letter in letters]
        await self._write(self._topics.dead_letters, records)

    async def metrics(self, worker: str, report: bytes) -> None:
        """Write a report, keyed by worker."""
        await self._write(self._topics.metrics, [(worker.encode(), report)])

    async def _write(
        self,
        topic: str,
        records: Iterable[tuple[bytes | None, bytes | None]],
        headers: list[tuple[str, bytes]] | None = None,
    ) -> list[Any]:
        async with reaching(self._kafka, ACKNOWLEDGE_TIMEOUT):
            producer = self._producer or await self._connect()
            receipts = []
            try:
                for key, value in records:
                    receipts.append(await producer.send(topic, value, key, headers=headers))
                return [await receipt for receipt in receipts]
            except BaseException as error:
                # Collect the other failures, which asyncio would otherwise log one by one.
                asyncio.gather(*receipts, return_exceptions=True)
                if type(error) in _FATAL and producer is self._producer:
                    await self.stop()
                raise

    async def _connect(self) -> Any:
        async with self._connecting:
            if not self._producer:
                options = client_options(self._kafka) | {"max_batch_size": 128 * 1024}
                producer = AIOKafkaProducer(**options, enable_idempotence=True)
                try:
                    await producer.start()
                except BaseException:
                    await stop_briefly(producer)
                    raise
                self._producer = producer
            return self._producer
