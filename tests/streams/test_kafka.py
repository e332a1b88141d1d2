import asyncio
import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from slatestream.events import parse_events
from slatestream.server.settings import load_settings
from slatestream.streams.kafka.tools import paced, publish_events
from tests.server.support import (
    START,
    USERS,
    assert_same_counts,
    assert_same_slates,
    build_expected_recommender,
    get_checkpointed_count,
    make_click,
    make_events,
    wait_for_status,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import SLATESTREAM, ForkedServer, build_set_flags
from tests.services.programs import SASL_PASSWORD, SASL_USER, find_free_ports, wait_until

MAPPING_SETTINGS = """
[mapping]
time_unit = "ms"
fields = { type = "event.name", user = "who.id", item = "what.sku", time = "at" }
types = { product_opened = "click", paid = 5, heartbeat = "ignore" }
"""


def run_command(*arguments: str) -> str:
    process_result = subprocess.run(
        [SLATESTREAM, *arguments], capture_output=True, text=True, timeout=300
    )
    assert process_result.returncode == 0, process_result.stderr
    return process_result.stdout


def publish_raw_events(cluster: KafkaTestCluster, events: list[dict], partitions: int = 4) -> None:
    assignments = [f"topics.events={cluster.name}.events", f"topics.partitions={partitions}"]
    settings = load_settings(None, {"kafka.brokers": cluster.kafka.address}, assignments)
    assert publish_events(parse_events(events, rating_scale=5), settings) == len(events)


async def produce_compressed(cluster: KafkaTestCluster, codec: str, values: list[dict]) -> None:
    options = {"bootstrap_servers": cluster.kafka.address, "compression_type": codec}
    async with AIOKafkaProducer(**options) as producer:
        for value in values:
            await producer.send(f"{cluster.name}.orders", json.dumps(value).encode())


def test_posts_are_written_to_kafka_and_produce_slates_and_metrics(
    cluster: KafkaTestCluster,
) -> None:
    worker, events = cluster.create_worker(partitions=1, slate_size=5).start(), make_events(900)
    worker.post_events(events).raise_for_status()
    assert_same_slates(worker, events)
    records = cluster.read_topic("events")
    assert [key for key, _ in records] == [each.get("user") or each["item"] for each in events]
    worker.post_events([make_click("user-3", "item-1", START + 10**5)]).raise_for_status()
    emitted = cluster.wait_for_slates(["user-3"], START + 10**5)
    assert emitted.keys() == set(USERS)
    served = worker.get_slate("user-3", k=5)
    assert (emitted["user-3"]["id"], emitted["user-3"]["items"]) == (served["id"], served["items"])
    wait_until(lambda: any(report["events"] == 901 for _, report in cluster.read_topic("metrics")))
    assert worker.get_report()["lag"].keys() == {f"{cluster.name}.events/0"}
    with closing(
        KafkaConsumer(bootstrap_servers=cluster.kafka.address, group_id=cluster.name)
    ) as consumer:
        wait_until(lambda: consumer.committed(TopicPartition(f"{cluster.name}.events", 0)) == 901)
    assert worker.stop() == 0
    assert {json.loads(line)["level"] for line in worker.read_output().splitlines()} == {"info"}


def test_source_records_are_mapped_and_invalid_ones_become_dead_letters(
    cluster: KafkaTestCluster, tmp_path: Path
) -> None:
    (tmp_path / "shop.toml").write_text(MAPPING_SETTINGS)
    topics = f"{cluster.name}.events,{cluster.name}.orders"
    worker = cluster.create_worker(
        "--config", str(tmp_path / "shop.toml"), topics__events=topics
    ).start()

    def make_source_record(name: str, sku: object, late: int = 0, **extra_fields: object) -> dict:
        timestamp_ms = (START - late) * 1000
        return {
            "event": {"name": name},
            "who": {"id": 7},
            "what": {"sku": sku},
            "at": timestamp_ms,
            **extra_fields,
        }

    invalid_records = [
        b"\xff{",
        b"[" * 5_000,
        make_source_record("paid", ["x"]),
        make_source_record("waved", "a"),
        {"who": 3},
    ]
    cluster.produce(
        [
            make_source_record("product_opened", "a"),
            *invalid_records,
            make_source_record("heartbeat", None),
        ]
    )
    cluster.produce([make_source_record("product_opened", "large", padding="x" * 900_000)])
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        asyncio.run(
            produce_compressed(
                cluster, codec, [make_source_record("paid", codec, late=86_400)] * 10
            )
        )
    worker.post_events([make_click("7", "posted", START + 1)]).raise_for_status()
    worker.wait_for_events(43)
    assert worker.get_json("/v1/item", item="zstd")["clicks"] == 10
    assert worker.get_json("/v1/stats")["time"] == START + 1
    wait_until(lambda: worker.get_report()["rejected"] == len(invalid_records))
    reasons = sorted(dead_letter["reason"] for _, dead_letter in cluster.read_topic("dead_letters"))
    prefixes = ["JSON is nested", "field 'item'", "field 'type'", "field 'type'", "not JSON"]
    assert [
        reason[: len(start)] for reason, start in zip(reasons, prefixes, strict=True)
    ] == prefixes
    worker.stop()
    assert worker.start().get_report()["rejected"] == len(invalid_records)
    assert 'skipped_records_total{reason="ignored"} 1.0' in worker.http.get("/metrics").text
    printed = run_command("tail", "dead-letters", "--no-follow", *cluster.flags).splitlines()
    assert sorted(json.loads(line)["reason"] for line in printed) == reasons
    assert worker.read_output().count("records are rejected") == 1
    flags = *cluster.flags, "--config", str(tmp_path / "shop.toml"), f"--set=topics.events={topics}"
    decoded = [
        json.loads(line)
        for line in run_command("tail", "events", "--no-follow", *flags).splitlines()
    ]
    assert sorted(each["reason"] for each in decoded if "reason" in each) == reasons
    assert sum(len(each) for each in decoded if "reason" not in each) == 43
    assert [make_click("7", "a")] in decoded


def test_posts_are_not_written_to_a_topic_with_another_schema(cluster: KafkaTestCluster) -> None:
    response = (
        cluster.create_worker(mapping__fields__user="who")
        .start()
        .post_events([make_click("u", "a")])
    )
    assert (response.status_code, cluster.read_topic("events")) == (422, [])
    assert "topics.events" in response.json()["error"]


def test_aborted_transactions_are_skipped_and_leave_no_lag(cluster: KafkaTestCluster) -> None:
    worker = cluster.create_worker(partitions=1).start()
    options = {"bootstrap_servers": cluster.kafka.address, "transactional_id": cluster.name}
    with closing(KafkaProducer(**options)) as producer:
        producer.init_transactions()
        for item, end in ("kept", producer.commit_transaction), ("no", producer.abort_transaction):
            producer.begin_transaction()
            producer.send(f"{cluster.name}.events", json.dumps(make_click("u", item)).encode())
            producer.send(f"{cluster.name}.events", None, b"a key with no value")
            producer.flush()
            end()
    wait_until(lambda: cluster.redis.client.get(f"slatestream:{cluster.name}:head").count(b'/0":6'))
    assert worker.get_slate("other")["items"] == ["kept"]
    wait_until(lambda: worker.get_report()["lag"] == {f"{cluster.name}.events/0": 0})
    wait_until(lambda: worker.get_report()["skipped"] == {"tombstone": 1})
    assert (worker.get_report()["rejected"], cluster.read_topic("dead_letters")) == (0, [])
    assert [event and event["item"] for _, event in cluster.read_topic("events")] == ["kept", None]


def test_a_backlog_is_learned_in_order_and_its_slates_are_coalesced(
    cluster: KafkaTestCluster,
) -> None:
    publish_raw_events(cluster, [], partitions=3)
    events = make_events(12_000)
    with closing(KafkaProducer(bootstrap_servers=cluster.kafka.address, linger_ms=50)) as producer:
        topic = f"{cluster.name}.events"
        now = producer.send(topic, b"[]", partition=0).get().timestamp
        for number, event in enumerate(events):
            partition = min(number % 7, 2)  # one holds most, so its fetches span less time
            value = json.dumps(event).encode()
            producer.send(topic, value, partition=partition, timestamp_ms=now + number)
    assert_same_slates(cluster.create_worker().start(), events)
    cluster.wait_for_slates(USERS)
    assert len(cluster.read_topic("slates")) < len(events) / 20


def test_a_saved_model_starts_at_the_latest_offsets_with_a_state_directory(
    cluster: KafkaTestCluster,
) -> None:
    events = make_events(1_200)
    publish_raw_events(cluster, events[:700], partitions=1)
    build_expected_recommender(events[:700]).save(cluster.directory / "model")
    settings = {"state": str(cluster.directory / "state"), "kafka__start": "latest"}
    worker = cluster.create_worker("--load", str(cluster.directory / "model"), **settings).start()
    worker.kill()
    cluster.produce(events[700:])
    assert_same_slates(worker.start(), events)


def test_added_partitions_are_read(cluster: KafkaTestCluster) -> None:
    worker, events = cluster.create_worker(partitions=1).start(), make_events(600)
    with closing(KafkaAdminClient(bootstrap_servers=cluster.kafka.address)) as admin:
        admin.create_partitions({f"{cluster.name}.events": 3})
    cluster.produce(events, batch_size=500)
    assert_same_counts(worker, events)
    cluster.wait_for_slates(USERS)


def test_publish_and_tail_over_tls_with_a_password(
    cluster: KafkaTestCluster, tmp_path: Path
) -> None:
    credentials = {"kafka__ca_file": cluster.kafka.ca_file, "kafka__username": SASL_USER}
    credentials |= {"kafka__password": SASL_PASSWORD, "log_level": "debug"}
    worker = cluster.create_worker(
        kafka__brokers=cluster.kafka.secure_address, **credentials
    ).start()
    flags = [
        "--kafka",
        cluster.kafka.secure_address,
        *build_set_flags(**cluster.topics, **credentials),
    ]
    rows = [f"00{n % 7},{n % 31},{START + n}" for n in range(200)]
    (tmp_path / "log.csv").write_text("\n".join(["userId,sku,timestamp", *rows]))
    assert "Published 200 events" in run_command("publish", str(tmp_path / "log.csv"), *flags)
    worker.wait_for_events(200)
    printed = run_command("tail", "--from-start", "--user", "003", "--limit", "1", *flags)
    assert json.loads(printed)["user"] == "003"
    assert worker.stop() == 0
    assert SASL_PASSWORD not in worker.read_output()
    assert "test-only" not in worker.read_output()  # nor Redis's


@pytest.mark.parametrize("fault", ["kafka", "redis", "password", "certificate"])
def test_an_error_names_the_unreachable_service(cluster: KafkaTestCluster, fault: str) -> None:
    closed, secure = f"127.0.0.1:{find_free_ports(1)[0]}", cluster.kafka.secure_address
    credentials = {
        "kafka__brokers": secure,
        "kafka__username": SASL_USER,
        "kafka__password": "hunter2",
    }
    settings, expected_service = {
        "kafka": ({"kafka__brokers": closed}, f"Kafka at {closed}"),
        "redis": ({"state": f"redis://:hunter2@{closed}"}, f"Redis at {closed}"),
        "password": (credentials | {"kafka__ca_file": cluster.kafka.ca_file}, f"Kafka at {secure}"),
        "certificate": (credentials | {"kafka__tls": True}, f"Kafka at {secure}"),
    }[fault]
    worker: ForkedServer = cluster.create_worker(**settings)
    worker.launch()
    assert worker.process.wait(120) == 1
    assert worker.read_output().startswith(f"slatestream: cannot use {expected_service}")
    assert "hunter2" not in worker.read_output()


def test_events_are_paced_by_rate_or_speed(monkeypatch: pytest.MonkeyPatch) -> None:
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr("time.sleep", lambda seconds: clock.append(clock.pop() + seconds))
    events = parse_events(
        [make_click("u", "a", START + gap) for gap in (0, 60, 30, 600)], rating_scale=5
    )

    def list_yield_times(**pace: float) -> list[float]:
        clock[0] = 0.0
        return [clock[0] for _ in paced(events, **pace)]

    assert list_yield_times() == [0, 0, 0, 0]
    assert list_yield_times(rate=2) == [0, 0.5, 1, 1.5]
    assert list_yield_times(speed=60) == [0, 1, 1, 10]


def test_dead_letters_survive_an_unconfirmed_write_and_a_kill(cluster: KafkaTestCluster) -> None:
    cluster.create_topic("dead_letters", **{"max.message.bytes": "100"})  # it refuses every letter
    worker = cluster.create_worker(partitions=1).start()
    cluster.produce([b"first bad record", make_click("u", "a")])
    worker.wait_for_events(1)
    wait_until(
        lambda: f"{cluster.name}.dead_letters" in str(worker.get_json("/healthz")["problems"])
    )
    worker.kill()
    worker.start()
    cluster.produce([b"second bad record", make_click("u", "b")])
    worker.wait_for_events(2)
    cluster.delete_topic("dead_letters")  # the worker creates it again, with the default limit
    wait_until(lambda: get_checkpointed_count(cluster) == 4, "a checkpoint")
    values = {dead_letter["value"] for _, dead_letter in cluster.read_topic("dead_letters")}
    assert values == {"first bad record", "second bad record"}
    wait_for_status(worker, "ok")


def test_an_event_that_only_the_engine_refuses_is_a_dead_letter(cluster: KafkaTestCluster) -> None:
    cluster.create_topic()
    cluster.produce([{"type": "item", "item": str(n), "vector": [1.0] * n} for n in (2, 3)])
    cluster.produce([b"\xef\xbb\xbf" + json.dumps(make_click("u", "a")).encode()])
    worker = cluster.create_worker().start()
    worker.wait_for_events(2)
    [(_, dead_letter)] = wait_until(lambda: cluster.read_topic("dead_letters"))
    assert (dead_letter["offset"], json.loads(dead_letter["value"])["item"]) == (1, "3")
