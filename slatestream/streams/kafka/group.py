"""A worker's place in the consumer group, which shares out the work of making slates."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError
from aiokafka.partitioner import murmur2

from slatestream.state.backends.base import Offsets
from slatestream.streams.kafka.connection import (
    CONNECT_TIMEOUT,
    client_options,
    reaching,
    stop_briefly,
)
from slatestream.streams.kafka.reader import partition_name
from slatestream.streams.settings import StreamSettings

_TIMEOUT = 5.0


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    """A user belongs to the partition of the first events topic that their id hashes to.

    That is Kafka's default for a record keyed by user, but it holds however records are keyed,
    since every worker reads them all. So this member fetches nothing.
    """

    def __init__(self, settings: StreamSettings, on_assigned: Callable[[], None]) -> None:
        self._kafka, self._topics = settings.kafka, settings.topics.inputs
        self._failover_ms, self._on_assigned = round(settings.failover * 1000), on_assigned
        self._assigned: set[TopicPartition] = set()
        self._committed: dict[TopicPartition, int] = {}
        self._homes = 1
        self._member: Any = None
        self.partitions: list[TopicPartition] = []
        """All those of the events topics, whoever has them."""
        self.owned: frozenset[int] | None = None
        """None while the group is rebalancing."""

    async def _join(self) -> None:
        """Connect, and return once the topics are known. Partitions are assigned later."""
        self._member = member = AIOKafkaConsumer(
            **client_options(self._kafka),
            group_id=self._kafka.group,
            enable_auto_commit=False,
            isolation_level="read_committed",
            session_timeout_ms=self._failover_ms,
            heartbeat_interval_ms=self._failover_ms // 10,
            metadata_max_age_ms=self._failover_ms,
        )
        try:
            await member.start()
            member.subscribe(self._topics, listener=self)
            while not all(map(member.partitions_for_topic, self._topics)):
                await asyncio.sleep(0.02)
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        """Hand the partitions over at once."""
        member, self._member, self.owned = self._member, None, None
        if member:
            await stop_briefly(member)

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self.owned, self._assigned, self._committed = None, set(), {}

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._member.pause(*assigned)
        self._assigned = set(assigned)
        self._homes = len(self._member.partitions_for_topic(self._topics[0]) or [0])
        self.owned = frozenset(tp.partition for tp in assigned if tp.topic == self._topics[0])
        self._on_assigned()

    def owns(self, user: str) -> bool:
        """Whether this worker emits that user's slates."""
        owned = self.owned or ()
        if len(owned) == self._homes:
            return True
        return (murmur2(user.encode()) & 0x7FFFFFFF) % self._homes in owned

    async def end_offsets(self) -> Offsets:
        """Join the group if need be, and ask Kafka where each partition ends."""
        async with reaching(self._kafka, _TIMEOUT if self._member else CONNECT_TIMEOUT):
            if not self._member:
                await self._join()
            partitions = [
                TopicPartition(topic, partition)
                for topic in self._topics
                for partition in sorted(self._member.partitions_for_topic(topic) or ())
            ]
            ends = await self._member.end_offsets(partitions)
        self.partitions = partitions or self.partitions
        return {partition_name(partition): end for partition, end in ends.items()}

    async def commit(self, offsets: Offsets) -> None:
        """Show Kafka's own tools how far this worker is. We never resume from these offsets."""
        async with reaching(self._kafka, _TIMEOUT):
            await self._poll()
            named = {partition: partition_name(partition) for partition in self._assigned}
            due = {partition: offsets[name] for partition, name in named.items() if name in offsets}
            if due and due != self._committed:
                with suppress(CommitFailedError, IllegalStateError):  # a rebalance began
                    await self._member.commit(due)
                    self._committed = due

    async def _poll(self) -> None:
        """Stay in the group, and start afresh if the client's own tasks have failed."""
        try:
            with suppress(TimeoutError):  # it waits out a rebalance
                await asyncio.wait_for(self._member.getmany(), 0.01)
        except KafkaError:
            await self.leave()
            raise
