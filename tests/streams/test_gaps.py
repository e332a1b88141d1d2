"""Every record of the topics is applied once, or the server refuses and names the gap."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.server.support import (
    START,
    assert_same_slates,
    build_expected_recommender,
    get_checkpointed_count,
    make_click,
    make_events,
    read_startup_error,
    wait_for_exit,
    wait_for_role,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ForkedServer
from tests.services.programs import Kafka, Redis, wait_until


def accept_gap(worker: ForkedServer, error_message: str) -> ForkedServer:
    """Give a worker the flag that `error_message` names, in place of any earlier one."""
    if "--accept-gap" in worker.arguments:
        del worker.arguments[-2:]
    worker.arguments += re.search(r"--accept-gap \S+$", error_message)[0].split()
    return worker


def make_clicks(count: int, prefix: str) -> list[dict]:
    return [make_click(f"user-{n % 7}", f"{prefix}-{n}", START + n) for n in range(count)]


def run_and_stop(
    cluster: KafkaTestCluster, events: list[dict], *flags: str, **settings: object
) -> ForkedServer:
    """Return a stopped worker whose checkpoint holds `events`, on one partition."""
    worker = cluster.create_worker(*flags, partitions=1, **settings).start()
    before = worker.get_event_count()
    cluster.produce(events)
    worker.wait_for_events(before + len(events))
    assert worker.stop() == 0
    return worker


def save_model(cluster: KafkaTestCluster, events: list[dict]) -> list[str]:
    build_expected_recommender(events).save(path := cluster.directory / "shop.slate")
    return ["--load", str(path)]


def test_latest_resumes_from_its_first_offsets_after_redis_is_lost(
    cluster: KafkaTestCluster,
) -> None:
    exported = [make_click("leaver", "a"), *make_events(100)]
    later = [*make_clicks(100, "new"), {"type": "forget", "user": "leaver", "time": START + 10**4}]
    cluster.create_topic()
    cluster.produce(exported)
    worker = run_and_stop(cluster, later, *save_model(cluster, exported), kafka__start="latest")
    cluster.redis.client.flushall()
    with cluster.open_admin() as admin:
        admin.delete_groups([cluster.name])  # as when its committed offsets expire
    assert_same_slates(worker.start(), exported + later)
    assert worker.http.get("/v1/user", params={"user": "leaver"}).status_code == 404

    worker.stop()
    cluster.redis.client.flushall()
    cluster.expire_records(111)
    assert f"10 records of {cluster.name}.events/0, offsets 101 to 110" in read_startup_error(
        worker
    )


def test_latest_begins_at_the_end_for_a_newer_export(cluster: KafkaTestCluster) -> None:
    events = make_events(300)
    worker = run_and_stop(
        cluster, events[100:200], *save_model(cluster, events[:100]), kafka__start="latest"
    )
    cluster.redis.client.flushall()
    save_model(cluster, events[:200])
    worker.start()
    cluster.produce(events[200:])
    assert_same_slates(worker, events)


def test_latest_is_refused_if_the_groups_first_start_was_not_recorded(
    cluster: KafkaTestCluster,
) -> None:
    run_and_stop(cluster, make_clicks(10, "old"))
    worker = cluster.create_worker(kafka__start="latest")
    worker.start().stop()  # as an upgraded deployment resumes
    cluster.redis.client.flushall()
    with cluster.open_admin() as admin:
        admin.delete_groups([cluster.name])
    error_message = read_startup_error(worker)
    assert "would skip every record since" in error_message
    cluster.produce(make_clicks(5, "skipped"))
    accept_gap(worker, error_message).start()
    cluster.produce(make_clicks(3, "new"))
    worker.wait_for_events(3)


@pytest.mark.parametrize("settings", [{}, {"kafka__start": "latest"}], ids=["default", "latest"])
def test_a_snapshot_resumes_from_its_own_offsets(
    cluster: KafkaTestCluster, settings: dict[str, str]
) -> None:
    events, worker = make_events(300), cluster.create_worker(partitions=1).start()
    cluster.produce(events[:200])
    worker.wait_for_events(200)
    (path := cluster.directory / "snapshot").write_bytes(worker.http.get("/v1/snapshot").content)
    worker.stop()
    cluster.produce(events[200:])
    cluster.redis.client.flushall()
    cluster.expire_records(150)
    assert_same_slates(cluster.create_worker("--load", str(path), **settings).start(), events)


def test_a_model_is_not_given_its_own_events_again_by_default(cluster: KafkaTestCluster) -> None:
    events = make_events(400)
    cluster.create_topic()
    cluster.produce(events[280:])
    error_message = read_startup_error(cluster.create_worker(*save_model(cluster, events[:300])))
    assert "learned twice" in error_message and "kafka.start=latest" in error_message
    assert_same_slates(cluster.create_worker(*save_model(cluster, events[:280])).start(), events)


def test_an_empty_redis_is_refused_once_records_have_expired(cluster: KafkaTestCluster) -> None:
    hide = {"type": "item", "item": "old-0", "hidden": True}
    worker = run_and_stop(cluster, [*make_clicks(100, "old"), hide, *make_clicks(10, "new")])
    cluster.redis.client.flushall()
    cluster.expire_records(101)
    error_message = read_startup_error(worker)
    assert f"101 records of {cluster.name}.events/0" in error_message
    accept_gap(worker, error_message).start().wait_for_events(10)

    worker.stop()
    cluster.redis.client.flushall()
    cluster.expire_records(105)
    assert "105 records" in read_startup_error(worker)  # although the flag is still there


def test_a_checkpoint_is_refused_once_its_next_records_have_expired(
    cluster: KafkaTestCluster,
) -> None:
    worker = run_and_stop(cluster, make_clicks(10, "old"))
    cluster.expire_records(10)
    worker.start().stop()  # only records that it has learned are gone
    cluster.produce(make_clicks(30, "new"))
    cluster.expire_records(35)
    error_message = read_startup_error(worker)
    assert "25 records" in error_message
    accept_gap(worker, error_message).start().wait_for_events(15)


def test_a_gap_that_opens_under_a_running_learner_stops_it(cluster: KafkaTestCluster) -> None:
    worker = cluster.create_worker(partitions=1, checkpoint_interval=3600).start()
    cluster.produce(make_clicks(10, "old"))
    worker.wait_for_events(10)
    worker.send_signal(signal.SIGSTOP)
    padding = {"padding": "x" * 2_000}  # more than the fetch in flight can return
    cluster.produce([event | padding for event in make_clicks(300, "new")])
    cluster.expire_records(300)
    worker.send_signal(signal.SIGCONT)
    error_message = wait_for_exit(worker)
    lost_count = int(re.search(r"(\d+) records of", error_message)[1])
    accept_gap(worker, error_message).start().wait_for_events(310 - lost_count)


def test_a_replica_crosses_a_gap_by_the_learners_checkpoint(cluster: KafkaTestCluster) -> None:
    learner, replica = (cluster.create_worker(partitions=1).start() for _ in range(2))
    wait_for_role(learner, "learner")
    replica.send_signal(signal.SIGSTOP)
    events = make_events(301)
    cluster.produce([event | {"padding": "x" * 2_000} for event in events[:300]])
    wait_until(lambda: get_checkpointed_count(cluster) == 300)
    cluster.expire_records(300)
    replica.send_signal(signal.SIGCONT)
    replica.wait_for_events(300)
    learner.stop()
    cluster.produce(events[300:])
    assert_same_slates(replica, events)


@pytest.mark.parametrize(("is_running", "new_count"), [(False, 150), (False, 40), (True, 150)])
def test_a_recreated_topic_is_refused_and_then_read_from_its_start(
    cluster: KafkaTestCluster, is_running: bool, new_count: int
) -> None:
    worker = run_and_stop(cluster, make_clicks(100, "old"))
    if is_running:
        worker.start().send_signal(signal.SIGSTOP)
    cluster.delete_topic()
    cluster.create_topic()
    cluster.produce(make_clicks(new_count, "new"))
    if is_running:
        worker.send_signal(signal.SIGCONT)
    error_message = wait_for_exit(worker) if is_running else read_startup_error(worker)
    assert f"{cluster.name}.events was recreated" in error_message
    accept_gap(worker, error_message).start().wait_for_events(100 + new_count)


def test_a_truncated_partition_is_refused_even_after_it_has_grown_again(
    kafka: Kafka, redis: Redis, tmp_path: Path
) -> None:
    """A broker that restarts on an older copy of a partition keeps the topic's id."""
    with KafkaTestCluster(kafka, redis, tmp_path) as cluster:
        worker = run_and_stop(cluster, make_clicks(40, "kept"))
        partition = kafka.directory / "data" / f"{cluster.name}.events-0"
        shutil.copy(segment := next(partition.glob("*.log")), tmp_path / "segment")
        run_and_stop(cluster, make_clicks(60, "lost"))
        kafka.kill()
        try:
            shutil.copy(tmp_path / "segment", segment)
        finally:
            kafka.start()
        cluster.produce(make_clicks(10, "new"))
        error_message = read_startup_error(worker)
        assert "was truncated" in error_message
        cluster.produce(make_clicks(140, "newer"))
        assert read_startup_error(worker) == error_message
        accept_gap(worker, error_message).start().wait_for_events(250)


def test_another_deployments_checkpoint_is_refused(cluster: KafkaTestCluster) -> None:
    shared, first, second = (f"{cluster.name}.{name}" for name in ("events", "first", "second"))
    worker = cluster.create_worker(topics__events=f"{shared},{first}").start()
    for topics in (second, f"{shared},{second}"):
        error_message = read_startup_error(cluster.create_worker(topics__events=topics))
        assert first in error_message and "kafka.group" in error_message
    worker.post_events([make_click("u", "a")]).raise_for_status()
    worker.stop()

    added = cluster.create_worker(topics__events=f"{shared},{first},{second}").start()
    added.wait_for_events(1)
    added.stop()
    accept_gap(worker, read_startup_error(worker)).start().wait_for_events(1)


@pytest.mark.parametrize("is_killed", [False, True])
def test_load_replaces_an_empty_checkpoint(cluster: KafkaTestCluster, is_killed: bool) -> None:
    events, empty = make_events(300), cluster.create_worker(partitions=1).start()
    empty.kill() if is_killed else empty.stop()  # a kill leaves the lease taken
    worker = cluster.create_worker(*save_model(cluster, events[:200])).start()
    cluster.produce(events[200:])
    assert_same_slates(worker, events)
    worker.stop()
    assert_same_slates(empty.start(), events)
