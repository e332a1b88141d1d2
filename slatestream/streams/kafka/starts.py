"""Chooses where to begin with no checkpoint, and keeps that in Kafka, where it outlives Redis.

A consumer group's committed offsets would not do, since they expire.
"""

import asyncio
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from slatestream.engine.recommender import Recommender
from slatestream.errors import InputError
from slatestream.events import Click, Rating
from slatestream.state.backends.base import Offsets, Position
from slatestream.streams.decoding import Decoder
from slatestream.streams.kafka.connection import (
    CONNECT_TIMEOUT,
    client_options,
    create_topics,
    reaching,
)
from slatestream.streams.kafka.gaps import Gap, Topics, require_acceptance
from slatestream.streams.kafka.output import Output
from slatestream.streams.kafka.reader import Reader, events_in
from slatestream.streams.kafka.tools import MissingTopicError, read_topic
from slatestream.streams.settings import StreamSettings

_MIN_SAMPLE_SIZE = 100
_MIN_EARLIER_SHARE = 0.9


class StartRecord(msgspec.Struct, frozen=True):
    """A record of the starts topic: the position from which a model must read."""

    group: str | None
    """None for a snapshot, which any group may start from."""
    model: str | None
    """A result of `identify_model`. None says only that `group` began at unknown offsets."""
    position: Position


def identify_model(recommender: Recommender) -> str:
    """Identify the events that a model holds, by totals that saving and migrating preserve."""
    stats = recommender.stats()
    totals = stats.events, stats.clicks, stats.ratings, stats.impressions, stats.users, stats.items
    return "-".join(map(str, totals))


class Starts:
    """Methods raise `UnavailableError`."""

    def __init__(self, settings: StreamSettings, topics: Topics, output: Output) -> None:
        self._settings, self._topics, self._output = settings, topics, output
        self._unwritten: list[StartRecord] = []
        self._flushing = asyncio.Lock()

    async def choose_position(
        self, recommender: Recommender, decoder: Decoder, ends: Offsets
    ) -> Position:
        """Return the verified position of an engine that no checkpoint holds."""
        start, model = self._settings.kafka.start, identify_model(recommender)
        has_events = recommender.stats().events > 0
        if start == "earliest" or (start is None and not has_events):
            return await self._topics.verify_position(Position())
        records = await self._read_records()
        if start == "latest" and not any(record.model == model for record in records):
            await self._require_known_origin(records)
            position = Position(ends, topic_ids=self._topics.ids)
            self._unwritten.append(StartRecord(self._settings.kafka.group, model, position))
            await self.flush()
            records = await self._read_records()  # of workers that start together, the first wins
        if recorded := next((each.position for each in records if each.model == model), None):
            return await self._topics.verify_position(recorded)
        position = await self._topics.verify_position(Position())
        await self._refuse_overlap(recommender, decoder, position.offsets, ends)
        return position

    async def note_resumed(self) -> None:
        """If a `latest` deployment has no record, as after an upgrade, note that it has begun."""
        group = self._settings.kafka.group
        if self._settings.kafka.start != "latest":
            return
        if not any(record.group == group for record in await self._read_records()):
            self._unwritten.append(StartRecord(group, None, Position(topic_ids=self._topics.ids)))

    def note_snapshot(self, model: str, position: Position) -> None:
        """Have the next `flush` record the position of a snapshot."""
        if (record := StartRecord(None, model, position)) not in self._unwritten:
            self._unwritten.append(record)

    async def flush(self) -> None:
        """Write the records that Kafka has not confirmed."""
        async with self._flushing:
            if records := list(self._unwritten):
                topics = self._settings.topics
                await create_topics(self._settings.kafka, topics, [topics.starts])
                values = map(msgspec.json.encode, records)
                # Distinct records have distinct keys, so compaction removes none.
                await self._output.write_starts(
                    [(xxh3_64_hexdigest(v).encode(), v) for v in values]
                )
                del self._unwritten[: len(records)]

    async def _read_records(self) -> list[StartRecord]:
        """Return those of this group and of snapshots that concern its topics, oldest first."""
        settings, inputs = self._settings, self._settings.topics.inputs

        def read_values() -> list[bytes]:
            with suppress(MissingTopicError):
                found = read_topic(
                    settings.kafka, settings.topics.starts, from_start=True, follow=False
                )
                return [record.value for record in found if record.value]
            return []

        records = []
        for value in await asyncio.to_thread(read_values):
            try:
                record = msgspec.json.decode(value, type=StartRecord)
            except ValueError as error:
                raise InputError(
                    f"cannot read the topic {settings.topics.starts}: {error}"
                ) from None
            ids = {name: each for name, each in record.position.topic_ids.items() if name in inputs}
            if ids and record.group in (None, settings.kafka.group):
                records.append(replace(record, position=replace(record.position, topic_ids=ids)))
        return records

    async def _require_known_origin(self, records: list[StartRecord]) -> None:
        """Refuse to skip to the end for a group that has run before, from unrecorded offsets."""
        group = self._settings.kafka.group
        own_records = [record for record in records if record.group == group]
        if any(record.model for record in own_records):
            return  # its first model is known, so this is another, which `latest` describes
        if own_records or await self._topics.has_committed_offsets():
            description = (
                f"the group {group} has read {', '.join(sorted(self._topics.ids))} before, but its "
                "state is gone and its first offsets were not recorded, so kafka.start=latest "
                "would skip every record since then"
            )
            identity = ",".join(sorted(self._topics.ids.values()))
            require_acceptance(self._settings, [Gap(description, identity)])

    async def _refuse_overlap(
        self, recommender: Recommender, decoder: Decoder, offsets: Offsets, ends: Offsets
    ) -> None:
        """Refuse to learn the topics on top of a model that holds their first events."""
        kafka = self._settings.kafka
        sample: list[Click | Rating] = []
        reader = Reader(client_options(kafka), self._topics.partitions, offsets)
        async with reaching(kafka, None), reader:
            with suppress(TimeoutError):
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    while len(sample) < _MIN_SAMPLE_SIZE and any(
                        offsets.get(name, 0) < end for name, end in ends.items()
                    ):
                        records, moved = await reader.next()
                        offsets = offsets | moved
                        for _, record in records:
                            with suppress(InputError):
                                events = events_in(record, decoder)
                                sample += [e for e in events if isinstance(e, Click | Rating)]
        if _holds_events(recommender, sample):
            raise InputError(
                "the saved model already holds events that the topics begin with, which would be "
                "learned twice; set kafka.start=latest to skip what the topics hold now, or "
                "kafka.start=earliest to learn all of it"
            )


def _holds_events(recommender: Recommender, sample: list[Click | Rating]) -> bool:
    """Histories are short, so a large sample that predates the model counts as held too."""
    sample = [event for event in sample if not recommender.get_drop_reason(event)]
    for event in sample:
        view = recommender.user(event.user)
        if view and any((e.item, e.time) == (event.item, event.time) for e in view.history):
            return True
    model_time = recommender.stats().time
    earlier_count = sum((event.time or 0) < model_time for event in sample)
    return len(sample) >= _MIN_SAMPLE_SIZE and earlier_count >= _MIN_EARLIER_SHARE * len(sample)
