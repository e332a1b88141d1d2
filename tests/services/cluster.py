"""Kafka topics, a consumer group and workers that belong to one test."""

import json
import secrets
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from slatestream.streams.kafka.tools import read_topic
from slatestream.streams.settings import KafkaSettings
from tests.services.processes import ForkedServer, build_set_flags
from tests.services.programs import Kafka, Redis, wait_until


class KafkaTestCluster(ExitStack):
    """A consumer group and topics that no other test uses, on a shared broker."""

    def __init__(self, kafka: Kafka, redis: Redis, directory: Path) -> None:
        super().__init__()
        self.kafka, self.redis, self.directory = kafka, redis, directory
        self.name = secrets.token_hex(4)
        kinds = ("events", "slates", "metrics", "dead_letters", "starts")
        self.topics = {f"topics__{kind}": f"{self.name}.{kind}" for kind in kinds}
        self.flags = ["--kafka", kafka.address, *build_set_flags(**self.topics)]

    def create_worker(self, *flags: str, partitions: int = 4, **settings: Any) -> ForkedServer:
        """Return a worker that is not yet started, and will be killed when the test ends."""
        intervals = {"checkpoint_interval": 0.1, "report_interval": 0.1, "failover": 2}
        topic_options = {"kafka__group": self.name, "topics__partitions": partitions}
        address = settings.pop("kafka__brokers", self.kafka.address)
        state = settings.pop("state", self.redis.url)
        setting_flags = build_set_flags(**self.topics | intervals | topic_options | settings)
        directory = self.directory / f"worker-{secrets.token_hex(2)}"
        worker = ForkedServer(
            directory, "--kafka", address, "--state", state, *setting_flags, *flags
        )
        self.callback(worker.kill)
        return worker

    def produce(self, values: Iterable[Any], topic: str = "events", **options: Any) -> None:
        """Write records with no key, as an external producer might."""
        with closing(KafkaProducer(bootstrap_servers=self.kafka.address, **options)) as producer:
            futures = [
                producer.send(f"{self.name}.{topic}", _encode_value(value)) for value in values
            ]
            producer.flush()
        assert all(future.succeeded() for future in futures)

    def open_admin(self) -> closing[KafkaAdminClient]:
        return closing(KafkaAdminClient(bootstrap_servers=self.kafka.address))

    def create_topic(self, topic: str = "events", **configs: str) -> None:
        """Create a topic of one partition, and wait until it has a leader."""
        with self.open_admin() as admin:
            topic_options = {"num_partitions": 1, "replication_factor": 1, "configs": configs}
            admin.create_topics({f"{self.name}.{topic}": topic_options}, wait_for_metadata=True)

    def delete_topic(self, topic: str = "events") -> None:
        with self.open_admin() as admin:
            admin.delete_topics([name := f"{self.name}.{topic}"])
            wait_until(lambda: name not in admin.list_topics(), "the topic's deletion")

    def expire_records(self, before_offset: int) -> None:
        """Delete the first records of the first partition, as retention would."""
        with self.open_admin() as admin:
            admin.delete_records({TopicPartition(f"{self.name}.events", 0): before_offset})

    def read_topic(self, topic: str) -> list[tuple[str | None, Any]]:
        """Return the keys and decoded values of all records of a topic."""
        settings = KafkaSettings(brokers=self.kafka.address)
        records = read_topic(settings, f"{self.name}.{topic}", from_start=True, follow=False)
        return [(r.key and r.key.decode(), r.value and json.loads(r.value)) for r in records]

    def wait_for_slates(self, users: Iterable[str], time: float | None = None) -> dict[str, Any]:
        """Return each user's latest slate, once all have one (that reflects `time`)."""

        def get_latest_slates() -> dict[str, Any] | None:
            slates = dict(self.read_topic("slates"))
            user_slates = [slates.get(user) for user in users]
            return slates if all(s and time in (None, s["time"]) for s in user_slates) else None

        return wait_until(get_latest_slates, "a slate for each user")


def _encode_value(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
