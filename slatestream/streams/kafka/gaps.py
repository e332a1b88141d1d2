"""Verifies that Kafka still holds every record after a position."""

import asyncio
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from slatestream.errors import StateError, UnavailableError
from slatestream.logger import logger
from slatestream.state.backends.base import Position
from slatestream.streams.kafka.connection import (
    CONNECT_TIMEOUT,
    client_options,
    reaching,
    stop_briefly,
    unreachable,
)
from slatestream.streams.kafka.reader import partition_name
from slatestream.streams.settings import StreamSettings

_REQUEST_TIMEOUT_MS = 5_000
_MAX_GAPS_IN_MESSAGE = 8


class GapError(StateError):
    """Reading on would skip or repeat records, and `kafka.accept_gap` does not name this gap."""


class Gap(NamedTuple):
    """A discontinuity between a position and the topics."""

    description: str
    """It is hashed into the gap's id, so it holds nothing that changes as a topic grows."""
    topic_id: str


def require_acceptance(settings: StreamSettings, gaps: list[Gap]) -> None:
    """Raise `GapError` unless `gaps` is empty, or `kafka.accept_gap` holds their id."""
    if not gaps:
        return
    gap_id = xxh3_64_hexdigest(repr((settings.kafka.group, sorted(gaps))).encode())[:12]
    text = "; ".join(gap.description for gap in gaps[:_MAX_GAPS_IN_MESSAGE])
    if len(gaps) > _MAX_GAPS_IN_MESSAGE:
        text += f"; and {len(gaps) - _MAX_GAPS_IN_MESSAGE} more partitions"
    accepted_ids = settings.kafka.accept_gap.split(",") if settings.kafka.accept_gap else []
    if gap_id not in accepted_ids:
        flag = f"--accept-gap {','.join([*accepted_ids, gap_id])}"
        raise GapError(f"{text}. To accept this gap and continue, start with {flag}")
    logger.info("accepting a gap", gap=text)


def verify_deployment(settings: StreamSettings, position: Position, location: str) -> Position:
    """Refuse a checkpoint of topics that `topics.events` lacks, or return it without their ids."""
    inputs, topic_ids = settings.topics.inputs, position.topic_ids
    if not topic_ids:  # version 1 keeps the offsets of a topic that was removed
        topics = {name.rpartition("/")[0] for name in position.offsets if "/" in name}
        topic_ids = dict.fromkeys(topics if topics.isdisjoint(inputs) else (), "")
    if foreign := sorted(topic_ids.keys() - inputs):
        description = (
            f"{location} holds events of {', '.join(foreign)}, which topics.events does not name; "
            "if that is another deployment, give this one its own kafka.group"
        )
        identity = ",".join(topic_ids[topic] for topic in foreign)
        require_acceptance(settings, [Gap(description, identity)])
    kept_ids = {topic: topic_ids[topic] for topic in inputs if topic in topic_ids}
    return replace(position, topic_ids=kept_ids)


class Topics:
    """The identity and the bounds of the events topics. Methods raise `UnavailableError`."""

    def __init__(self, settings: StreamSettings) -> None:
        self._settings, self._kafka = settings, settings.kafka
        self._admin: Any = None
        self.ids: dict[str, str] = {}
        """By name, as of the last `refresh`. A broker before Kafka 2.8 gives empty ones."""
        self.partitions: list[TopicPartition] = []

    async def close(self) -> None:
        """Disconnect."""
        if self._admin:
            await asyncio.to_thread(self._admin.close)

    async def refresh(self) -> None:
        """Update `ids` and `partitions`."""
        described = await self._call_admin("describe_topics", self._settings.topics.inputs)
        if missing := [topic["name"] for topic in described if topic["error_code"]]:
            raise UnavailableError(
                f"cannot describe the topic {missing[0]} at {self._kafka.brokers}"
            )
        self.ids = {topic["name"]: str(topic.get("topic_id") or "") for topic in described}
        self.partitions = sorted(
            TopicPartition(topic["name"], index)
            for topic in described
            for index in range(len(topic["partitions"]))
        )

    async def has_committed_offsets(self) -> bool:
        """Whether a worker of this group has read the events topics. Kafka expires that fact."""
        group = self._kafka.group
        committed = (await self._call_admin("list_group_offsets", {group: None}))[group]
        return any(tp.topic in self.ids and entry.offset > 0 for tp, entry in committed.items())

    def list_recreated(self, position: Position) -> list[str]:
        """Return the topics whose id differs from that in `position`."""
        stored_ids = position.topic_ids
        return [
            t for t, found in self.ids.items() if found and (stored_ids.get(t) or found) != found
        ]

    async def verify_position(self, position: Position) -> Position:
        """Return the position to read from, with the topics' ids, or raise `GapError`."""
        await self.refresh()
        ids, partitions, recreated = self.ids, self.partitions, self.list_recreated(position)
        offsets, last_records = dict(position.offsets), dict(position.last_records)
        gaps = [
            Gap(
                f"the topic {topic} was recreated, or is in another cluster: its id is "
                f"{ids[topic]}, not {position.topic_ids[topic]}, so unread records of the old one "
                "are lost, and the new one would be read from its beginning",
                ids[topic],
            )
            for topic in sorted(recreated)
        ]
        for name in [name for name in offsets if name.rpartition("/")[0] in recreated]:
            del offsets[name]
            last_records.pop(name, None)
        consumer = AIOKafkaConsumer(
            **client_options(self._kafka), enable_auto_commit=False, auto_offset_reset="earliest",
            fetch_max_wait_ms=10, max_partition_fetch_bytes=1024,
        )  # fmt: skip
        try:
            async with reaching(self._kafka, 3 * CONNECT_TIMEOUT):
                await consumer.start()
                consumer.assign(partitions)
                starts = await consumer.beginning_offsets(partitions)
                ends = await consumer.end_offsets(partitions)
                retained = {
                    tp: last
                    for tp in partitions
                    if (last := last_records.get(partition_name(tp)))
                    and starts[tp] <= last[0] < ends[tp]
                }
                overwritten = await _find_overwritten(consumer, retained)
                for tp in partitions:
                    name = partition_name(tp)
                    offset = offsets.get(name, 0)
                    if tp.topic in recreated:
                        offsets[name] = starts[tp]
                    elif offset > ends[tp] or tp in overwritten:
                        description = (
                            f"{name} was truncated or recreated: it no longer holds the records "
                            f"that were read up to offset {offset}"
                        )
                        gaps.append(Gap(description, ids[tp.topic]))
                        offsets[name] = starts[tp]
                        if last := last_records.pop(name, None):
                            later = (await consumer.offsets_for_times({tp: last[1] + 1}))[tp]
                            offsets[name] = later.offset if later else ends[tp]
                    elif offset < starts[tp]:
                        description = (
                            f"{starts[tp] - offset} records of {name}, offsets {offset} to "
                            f"{starts[tp] - 1}, expired before this state learned them"
                        )
                        gaps.append(Gap(description, ids[tp.topic]))
                        offsets[name] = starts[tp]
        finally:
            await stop_briefly(consumer)
        require_acceptance(self._settings, gaps)
        return replace(position, offsets=offsets, topic_ids=ids, last_records=last_records)

    async def _call_admin(self, method: str, argument: object) -> Any:
        """Use kafka-python, since aiokafka's metadata requests predate topic ids."""

        def call() -> Any:
            self._admin = self._admin or KafkaAdminClient(
                **client_options(self._kafka),
                request_timeout_ms=_REQUEST_TIMEOUT_MS,
                bootstrap_timeout_ms=CONNECT_TIMEOUT * 1000,
                reconnect_backoff_max_ms=500,
            )
            return getattr(self._admin, method)(argument)

        try:
            async with reaching(self._kafka, 2 * CONNECT_TIMEOUT):
                return await asyncio.to_thread(call)
        except KafkaError as error:
            raise unreachable(self._kafka, error) from None


async def _find_overwritten(
    consumer: Any, last_records: dict[TopicPartition, tuple[int, int]]
) -> set[TopicPartition]:
    """Return the partitions where the offset in `last_records` now has another timestamp."""
    overwritten, unread = set(), dict(last_records)
    for partition, (offset, _) in unread.items():
        consumer.seek(partition, offset)
    while unread:
        fetched = await consumer.getmany(*unread, timeout_ms=100)
        for partition, (offset, timestamp) in list(unread.items()):
            first = next(iter(fetched.get(partition, ())), None)
            if first and first.offset == offset and first.timestamp != timestamp:
                overwritten.add(partition)
            if await consumer.position(partition) > offset:
                del unread[partition]
    return overwritten
