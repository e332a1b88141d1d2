"""Writes events to Kafka and reads topics back, with kafka-python."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import aiokafka.codec
import kafka.codec
import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import KafkaError
from kafka.record import default_records

from slatestream.errors import InputError
from slatestream.events import Event
from slatestream.streams.kafka.connection import (
    CONNECT_TIMEOUT,
    OUR_SHAPE,
    client_options,
    create_topics,
    unreachable,
)
from slatestream.streams.kafka.output import event_key
from slatestream.streams.settings import KafkaSettings, StreamSettings

_MAX_UNCONFIRMED = 20_000

# kafka-python decompresses LZ4 with the package `lz4`, which has no Python 3.15 wheel.
kafka.codec.has_lz4 = aiokafka.codec.has_lz4
default_records.lz4_decode = aiokafka.codec.lz4_decode


class MissingTopicError(InputError):
    """None of the topics to read exists."""


def paced(
    events: Iterable[Event], *, rate: float | None = None, speed: float | None = None
) -> Iterator[Event]:
    """Yield at most `rate` events a second, and at most `speed` times as fast as they happened."""
    started, first_time = time.monotonic(), None
    for count, event in enumerate(events):
        due = count / rate if rate else 0.0
        if speed and event.time:
            first_time = first_time or event.time
            due = max(due, (event.time - first_time) / speed)
        if due and (wait := started + due - time.monotonic()) > 0:
            time.sleep(wait)
        yield event


def publish_events(events: Iterable[Event], settings: StreamSettings) -> int:
    """Write events to the first events topic, and return how many once Kafka has them all."""
    asyncio.run(create_topics(settings.kafka, settings.topics, settings.topics.inputs))
    topic, count = settings.topics.inputs[0], 0
    failures: list[Exception] = []
    with _client(KafkaProducer, settings.kafka, linger_ms=2, batch_size=128 * 1024) as producer:
        for count, event in enumerate(events, 1):
            sent = producer.send(topic, msgspec.json.encode(event), event_key(event), [OUR_SHAPE])
            sent.add_errback(failures.append)
            if count % _MAX_UNCONFIRMED == 0:
                producer.flush()  # its buffer has no limit of its own
            if failures:
                break
        producer.flush()
        if failures:
            raise failures[0]
    return count


def read_topic(
    settings: KafkaSettings, topics: str | list[str], *, from_start: bool, follow: bool
) -> Iterator[ConsumerRecord]:
    """Yield records. Without `follow`, stop at where the topics ended to begin with."""
    options: dict[str, Any] = {"enable_auto_commit": False, "allow_auto_create_topics": False}
    options |= {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    with _client(KafkaConsumer, settings, **options) as consumer:
        names = [topics] if isinstance(topics, str) else topics
        if not (found := consumer.topics().intersection(names)):
            raise MissingTopicError(
                f"Kafka at {settings.brokers} has no topic {' or '.join(names)}"
            )
        partitions = [TopicPartition(t, n) for t in found for n in consumer.partitions_for_topic(t)]
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        starts = consumer.beginning_offsets(partitions) if from_start else ends
        for partition, start in starts.items():
            consumer.seek(partition, start)
        while follow or any(consumer.position(part) < end for part, end in ends.items()):
            for records in consumer.poll(timeout_ms=500).values():
                yield from records


@contextmanager
def _client(kind: Any, settings: KafkaSettings, **options: Any) -> Iterator[Any]:
    patience = {"bootstrap_timeout_ms": CONNECT_TIMEOUT * 1000, "metrics_enabled": False}
    try:
        with closing(kind(**client_options(settings), **patience, **options)) as client:
            yield client
    except KafkaError as error:
        raise unreachable(settings, error) from None
