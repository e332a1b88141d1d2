"""Reads every partition of the events topics, merged in the order of their timestamps."""

import heapq
import time
from collections import deque
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from slatestream.events import Event
from slatestream.state.backends.base import Offsets
from slatestream.streams.batch import BATCH_SIZE
from slatestream.streams.decoding import Decoder
from slatestream.streams.kafka.connection import OUR_SHAPE, stop_briefly

_FETCH_BYTES = 128 * 1024  # of one partition; unpacking more would hold up HTTP requests
_PATIENCE = 1.0  # seconds for which the others wait for a partition that is behind

type Records = list[tuple[str, ConsumerRecord]]
"""Each with its `topic/partition`."""


def partition_name(partition: TopicPartition) -> str:
    """Spell a partition as offsets and reports do."""
    return f"{partition.topic}/{partition.partition}"


def events_in(record: ConsumerRecord, decoder: Decoder) -> list[Event]:
    """Decode a record, or raise `InputError`."""
    arrival, ours = record.timestamp / 1000, OUR_SHAPE in record.headers
    return decoder.decode_record(record.value, record.key, record.topic, arrival, is_native=ours)


class Reader:
    """Outside any consumer group, so that its position is ours alone to set.

    Without the merge, a backlog would be learned a partition at a time, and the model would
    see time jump back and forth.
    """

    def __init__(
        self,
        options: dict[str, Any],
        partitions: list[TopicPartition],
        start: Offsets,
        *,
        skip_gaps: bool = False,
    ) -> None:
        """Without `skip_gaps`, `next` raises `OffsetOutOfRangeError` at a gap."""
        self._partitions = {partition_name(partition): partition for partition in partitions}
        self._start = start
        self.heard_at = time.monotonic()
        self._queues: dict[str, deque[ConsumerRecord]] = {n: deque() for n in self._partitions}
        self._fetched_to: Offsets = {}
        self._behind = set(self._partitions)
        self._waited_for: dict[str, float] = {}
        self._consumer = AIOKafkaConsumer(
            **options,
            enable_auto_commit=False,
            auto_offset_reset="earliest" if skip_gaps else "none",
            isolation_level="read_committed",
            fetch_max_wait_ms=100,
            max_partition_fetch_bytes=_FETCH_BYTES,
            request_timeout_ms=15_000,
        )

    async def __aenter__(self) -> Self:
        try:
            await self._consumer.start()
            self._consumer.assign(list(self._partitions.values()))
            for name, partition in self._partitions.items():
                self._consumer.seek(partition, self._start.get(name, 0))
        except BaseException:
            await stop_briefly(self._consumer)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop_briefly(self._consumer)

    async def next(self) -> tuple[Records, Offsets]:
        """Return the next records, and the offsets that they move. Both are empty when idle."""
        await self._fetch()
        records = self._merge()
        offsets = {name: record.offset + 1 for name, record in records}
        # Transaction markers and aborted records have offsets too.
        for name in [name for name in self._fetched_to if not self._queues[name]]:
            offsets[name] = self._fetched_to.pop(name)
        if offsets:
            self.heard_at = time.monotonic()
        return records, offsets

    def _is_awaited(self, name: str) -> bool:
        """Whether a partition's next record, which may be the oldest, is still to be fetched."""
        if name not in self._behind or self._queues[name]:
            return False
        return time.monotonic() - self._waited_for.setdefault(name, time.monotonic()) < _PATIENCE

    async def _fetch(self) -> None:
        queues, consumer = self._queues, self._consumer
        low = {n: tp for n, tp in self._partitions.items() if len(queues[n]) < 2 * BATCH_SIZE}
        if not low:
            return
        awaited, idle = any(map(self._is_awaited, low)), not any(queues.values())
        wait = 20 if awaited else 250 if idle else 0
        fetched = await consumer.getmany(*low.values(), timeout_ms=wait)
        for name, partition in low.items():
            if records := fetched.get(partition):
                queues[name].extend(records)
                self._waited_for.pop(name, None)
            end = consumer.last_stable_offset(partition)
            if end is not None and (records or name in self._behind or not fetched):
                position = await consumer.position(partition)
                (self._behind.add if position < end else self._behind.discard)(name)
                if position != self._start.get(name):
                    self._fetched_to[name] = position
                    self._start = self._start | {name: position}

    def _merge(self) -> Records:
        queues = self._queues
        if any(map(self._is_awaited, self._behind)):
            return []
        oldest = [(queue[0].timestamp, name) for name, queue in queues.items() if queue]
        heapq.heapify(oldest)
        records: Records = []
        while oldest and len(records) < BATCH_SIZE:
            name = oldest[0][1]
            queue = queues[name]
            records.append((name, queue.popleft()))
            if queue:
                heapq.heapreplace(oldest, (queue[0].timestamp, name))
            elif name in self._behind:
                break
            else:
                heapq.heappop(oldest)
        return records
