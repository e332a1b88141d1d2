"""Each event is applied exactly once, whatever fails."""

import json
import random
import signal
import time
from contextlib import closing
from itertools import batched

from kafka import KafkaProducer

from tests.server.support import (
    START,
    USERS,
    assert_same_counts,
    assert_same_slates,
    get_checkpointed_count,
    make_click,
    make_events,
    wait_for_assignments,
    wait_for_role,
    wait_for_status,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ForkedServer
from tests.services.programs import wait_until

LATER = START + 10**6


def test_twenty_kills_at_random_moments_change_nothing(cluster: KafkaTestCluster) -> None:
    rng, events = random.Random(0), make_events(21_000, ids=True)
    events = [each if n % 2 else each | {"id": None} for n, each in enumerate(events)]
    worker = cluster.create_worker(partitions=1, failover=0.3, checkpoint_interval=0.02).start()
    *rounds, last = batched(events, 1_000, strict=True)
    with closing(KafkaProducer(bootstrap_servers=cluster.kafka.address)) as producer:
        for part in rounds:
            before = worker.get_event_count()
            for event in part:
                producer.send(f"{cluster.name}.events", json.dumps(event).encode())
            wait_until(lambda: worker.get_event_count() > before, "progress")  # noqa: B023
            time.sleep(rng.uniform(0, 0.08))
            worker.kill()
            worker.start()
    assert get_checkpointed_count(cluster) > 0
    retried = [each for each in events[:500] if each["id"]]
    cluster.produce([*retried, *last])
    assert_same_slates(worker, events)


def test_slates_pending_at_a_kill_are_emitted_after_the_restart(cluster: KafkaTestCluster) -> None:
    worker, client = cluster.create_worker().start(), cluster.redis.client
    emitted_key = f"slatestream:{cluster.name}:emitted"

    def has_emitted(count: int) -> bool:
        return [sum(json.loads(offsets).values()) for offsets in client.hvals(emitted_key)] == [
            count
        ] * 4

    cluster.produce([make_click(user, "a") for user in USERS[:30]])
    wait_until(lambda: has_emitted(30))
    earlier = client.hgetall(emitted_key)
    cluster.produce([make_click(user, "a") for user in USERS[30:]])
    wait_until(lambda: has_emitted(40) and get_checkpointed_count(cluster) == 40)
    worker.stop()
    # As if it had died between the checkpoint and the slates.
    client.hset(emitted_key, mapping=earlier)
    worker.start()
    wait_until(lambda: has_emitted(40))
    assert sorted(user for user, _ in cluster.read_topic("slates")) == sorted(USERS + USERS[30:])


def test_a_worker_tolerates_a_kafka_restart(cluster: KafkaTestCluster) -> None:
    worker, events = cluster.create_worker(partitions=1).start(), make_events(4_000, ids=True)
    cluster.produce(events[:2_000])
    wait_until(worker.get_event_count)
    cluster.kafka.kill()
    try:
        response = worker.post_events(events[2_000:2_010])
        assert response.status_code == 503
        assert f"Kafka at {cluster.kafka.address}" in response.json()["error"]
        assert "Kafka at" in wait_for_status(worker, "degraded")[0]
        assert len(worker.get_slate("user-1")["items"]) == 10
    finally:
        cluster.kafka.start()
    wait_until(lambda: worker.post_events(events[2_000:]).status_code == 200)
    assert_same_slates(worker, events)
    worker.post_events([make_click("user-1", "a", LATER)]).raise_for_status()
    cluster.wait_for_slates(["user-1"], LATER)
    wait_for_status(worker, "ok")


def test_redis_restarts_rolls_back_fills_up_and_is_emptied(cluster: KafkaTestCluster) -> None:
    worker = cluster.create_worker(partitions=1).start()
    redis, events = cluster.redis, make_events(4_200)
    parts, sent = batched(events, 700, strict=True), 0

    def send_batch() -> None:
        nonlocal sent
        worker.post_events(next(parts)).raise_for_status()
        worker.wait_for_events(sent := sent + 700)

    def wait_for_checkpoint() -> None:
        wait_until(lambda: get_checkpointed_count(cluster) == sent, "a checkpoint")

    send_batch()
    wait_for_checkpoint()
    redis.client.save()
    send_batch()
    wait_for_checkpoint()

    # It rolls back under a running learner, which continues to learn.
    redis.kill()
    assert f"Redis at 127.0.0.1:{redis.port}" in wait_for_status(worker, "degraded")[0]
    send_batch()
    assert_same_slates(worker, events[:sent])
    redis.start()
    wait_for_checkpoint()

    # It rolls back while no worker runs.
    worker.kill()
    redis.kill()
    redis.start()
    assert get_checkpointed_count(cluster) == 700
    assert_same_slates(worker.start(), events[:sent])

    # It is full, and refuses writes.
    wait_for_checkpoint()
    redis.client.config_set("maxmemory", 1)
    send_batch()
    assert "maxmemory" in str(wait_for_status(worker, "degraded"))
    assert get_checkpointed_count(cluster) == sent - 700
    redis.client.config_set("maxmemory", 0)
    send_batch()
    wait_for_checkpoint()

    # It is emptied, and the learner has nothing new to prompt a write.
    redis.client.flushall()
    wait_for_checkpoint()
    worker.kill()
    worker.start()
    assert worker.get_event_count() == sent
    send_batch()
    assert_same_slates(worker, events)


def test_workers_join_and_leave(cluster: KafkaTestCluster) -> None:
    events = make_events(5_000)
    parts = batched(events, 1_000, strict=True)
    first = cluster.create_worker().start()
    cluster.produce(next(parts), batch_size=500)
    second = cluster.create_worker().start()
    cluster.produce(next(parts), batch_size=500)
    third = cluster.create_worker().start()
    wait_for_assignments(first, second, third)
    wait_until(lambda: len(third.get_json("/v1/workers")) == 3, "every worker's report")
    assert [report["role"] for report in third.get_json("/v1/workers")].count("learner") == 1
    cluster.produce(next(parts), batch_size=500)
    assert first.stop() == 0
    cluster.produce(next(parts), batch_size=500)
    learner, other = wait_until(
        lambda: next(
            (pair for pair in [(second, third), (third, second)] if is_learner(pair[0])), None
        )
    )
    learner.kill()
    latest = [make_click(user, "item-1", LATER) for user in USERS]
    cluster.produce([*next(parts)], batch_size=500)
    assert_same_counts(other, events)
    cluster.produce(latest)
    cluster.wait_for_slates(USERS, LATER)


def is_learner(worker: ForkedServer) -> bool:
    return worker.get_report()["role"] == "learner"


def test_a_dead_workers_users_get_their_slates_from_another(cluster: KafkaTestCluster) -> None:
    survivor, killed_worker = cluster.create_worker().start(), cluster.create_worker().start()
    wait_for_assignments(survivor, killed_worker)
    killed_worker.kill()
    cluster.produce([make_click(user, "a", LATER) for user in USERS])
    cluster.wait_for_slates(USERS, LATER)


def test_a_stale_learner_becomes_a_replica_when_it_resumes(cluster: KafkaTestCluster) -> None:
    events = make_events(4_000)
    stale = cluster.create_worker(partitions=1).start()
    successor = cluster.create_worker(partitions=1).start()
    cluster.produce(events[:1_000])
    successor.wait_for_events(1_000)
    cluster.produce(events[1_000:2_000])
    stale.send_signal(signal.SIGSTOP)
    wait_for_role(successor, "learner")
    cluster.produce(events[2_000:3_000])
    wait_until(lambda: get_checkpointed_count(cluster) == 3_000)
    stale.send_signal(signal.SIGCONT)
    wait_for_role(stale, "replica")
    assert get_checkpointed_count(cluster) == 3_000
    cluster.produce(events[3_000:3_500])
    assert_same_slates(stale, events[:3_500])
    successor.kill()
    cluster.produce(events[3_500:])
    assert_same_slates(stale, events)


def test_after_forget_the_id_is_in_no_redis_key(cluster: KafkaTestCluster) -> None:
    user, client = "forget-me-41c7", cluster.redis.client
    client.config_set("rdbcompression", "no")

    def is_stored() -> bool:
        return any(user.encode() in key + (client.dump(key) or b"") for key in client.scan_iter())

    learner, replica = cluster.create_worker().start(), cluster.create_worker().start()
    cluster.produce([{"type": "click", "user": user}])
    wait_until(is_stored, "the bad record, in a report")
    replica.post_events([*make_events(600), *(make_click(user, f"item-{n}") for n in range(9))])
    learner.wait_for_events(609)
    cluster.wait_for_slates([user])
    replica.http.delete("/v1/user", params={"user": user}).raise_for_status()
    replica.wait_for_events(610)
    wait_until(lambda: not is_stored(), "the removal of the id")
    wait_until(lambda: dict(cluster.read_topic("slates"))[user] is None, "a tombstone")
    assert replica.http.get("/v1/user", params={"user": user}).status_code == 404
