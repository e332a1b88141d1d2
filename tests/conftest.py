from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.services.cluster import KafkaTestCluster
from tests.services.obtain import describe_missing_kafka, describe_missing_redis
from tests.services.programs import Kafka, Redis, require_program


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    require_program(describe_missing_kafka())
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def redis(tmp_path: Path) -> Iterator[Redis]:
    require_program(describe_missing_redis())
    with Redis(tmp_path / "redis", password="test-only-77d0b3") as server:
        yield server


@pytest.fixture
def cluster(kafka: Kafka, redis: Redis, tmp_path: Path) -> Iterator[KafkaTestCluster]:
    with KafkaTestCluster(kafka, redis, tmp_path) as test_cluster:
        yield test_cluster
