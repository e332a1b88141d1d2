"""`slatestream serve` resumes from version 1 state, and version 1 can tell that ours is newer."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from slatestream.state.schema import FORMAT_VERSION
from tests.server.support import (
    START,
    get_checkpointed_count,
    make_click,
    read_startup_error,
    wait_for_role,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ApiClient, ForkedServer
from tests.services.programs import wait_until

ARCHIVE = Path(__file__).parent.parent / "formats" / "version-1.tar.xz"
NEW_EVENTS = [make_click("after-upgrade", f"item-{n}", START + 20_000 + n) for n in range(10)]


@pytest.fixture
def events(tmp_path: Path) -> list[dict]:
    """Extract the archive into `tmp_path`, and return the events that its state holds."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "events.json").read_text())


def load_redis(cluster: KafkaTestCluster, events: list[dict]) -> str:
    """Give the group the archive's Redis keys and the topic behind them. Returns the key prefix."""
    prefix = f"slatestream:{cluster.name}:"
    for key, value in msgspec.msgpack.decode(
        (cluster.directory / "redis.msgpack").read_bytes()
    ).items():
        key = key.replace(b"slatestream:slatestream:", prefix.encode())
        if isinstance(value, dict):
            cluster.redis.client.hset(key, mapping=value)
        else:
            topic = f"{cluster.name}.events".encode()
            cluster.redis.client.set(key, value.replace(b"slatestream.events", topic))
    cluster.create_topic()
    cluster.produce(events)
    return prefix


def assert_has_events(server: ApiClient, events: list[dict]) -> None:
    server.wait_for_events(len(events))
    assert server.http.get("/v1/user", params={"user": "forgotten-user"}).status_code == 404
    assert server.get_json("/v1/item", item="retired")["hidden"]
    for user in ("user-0", "user-39"):
        last = [event for event in events if event.get("user") == user][-1]
        assert server.get_json("/v1/user", user=user)["history"][0]["item"] == last["item"]


def test_a_directory_and_its_journal(tmp_path: Path, events: list[dict]) -> None:
    path = tmp_path / "state" / "checkpoint.sqlite"
    assert b"forgotten-user" in path.read_bytes()  # its `forget` is in the journal
    with ForkedServer(tmp_path) as server:
        assert_has_events(server, events)
        assert not any(b"forgotten-user" in each.read_bytes() for each in path.parent.iterdir())
        server.post_events(NEW_EVENTS).raise_for_status()
        server.kill()
        assert_has_events(server.start(), events + NEW_EVENTS)
    with closing(sqlite3.connect(path)) as connection:  # the statements that version 1 runs
        connection.execute("CREATE TABLE IF NOT EXISTS rows (name, row, payload)")
        [(position,)] = connection.execute("SELECT position FROM head")
        rows = {(name, row): data for name, row, data in connection.execute("SELECT * FROM rows")}
    assert "journal" in json.loads(position)["offsets"]
    assert json.loads(rows["header", 0])["version"] == FORMAT_VERSION


def test_redis_and_kafka(cluster: KafkaTestCluster, events: list[dict]) -> None:
    prefix, client = load_redis(cluster, events), cluster.redis.client
    cluster.produce(NEW_EVENTS)
    worker = cluster.create_worker().start()
    assert_has_events(worker, events + NEW_EVENTS)
    wait_until(
        lambda: "forgotten-user" in dict(cluster.read_topic("slates")), "its slate or tombstone"
    )
    assert dict(cluster.read_topic("slates"))["forgotten-user"] is None
    worker.stop()
    assert json.loads(client.hget(prefix + "table:header", 0))["version"] == FORMAT_VERSION
    listed = {f"{prefix}table:{name}" for name in json.loads(client.get(prefix + "head"))["tables"]}
    assert {key.decode() for key in client.keys(prefix + "table:*")} == listed
    assert prefix + "table:retries" not in listed
    assert_has_events(worker.start(), events + NEW_EVENTS)
    assert worker.get_report()["rejected"] == 2


def test_an_evicted_table_of_version_1_is_refused(
    cluster: KafkaTestCluster, events: list[dict]
) -> None:
    cluster.redis.client.delete(load_redis(cluster, events) + "table:users")
    assert "table:users is missing" in read_startup_error(cluster.create_worker())


def test_a_replica_follows_a_version_1_learner_and_then_succeeds_it(
    cluster: KafkaTestCluster, events: list[dict]
) -> None:
    prefix, client = load_redis(cluster, events), cluster.redis.client
    client.set(prefix + "learner", "version-1")
    replica = cluster.create_worker().start()
    assert_has_events(replica, events)

    # An incremental checkpoint as version 1 writes it, which changes one user's id.
    head, users = json.loads(client.get(prefix + "head")), client.hgetall(prefix + "table:users")
    [(row, payload)] = [(int(n), data) for n, data in users.items() if b"newcomer" in data]
    step = {"id": "next", "rows": {"header": [0], "users": [row]}}
    transaction = client.pipeline()
    transaction.hset(prefix + "table:users", row, payload.replace(b"newcomer", b"new-name"))
    transaction.set(f"{prefix}after:{head['id']}", msgspec.msgpack.encode(step))
    transaction.set(prefix + "head", json.dumps(head | {"id": "next"})).execute()
    wait_until(lambda: replica.http.get("/v1/user", params={"user": "new-name"}).is_success)
    assert replica.get_report()["role"] == "replica"

    client.delete(prefix + "learner")
    wait_for_role(replica, "learner")
    cluster.produce(NEW_EVENTS)
    wait_until(lambda: get_checkpointed_count(cluster) == len(events + NEW_EVENTS))
    replica.kill()
    assert_has_events(replica.start(), events + NEW_EVENTS)
    assert replica.get_json("/v1/user", user="new-name")["likes"] == ["c1"]
