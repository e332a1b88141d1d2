"""Large checkpoints, failover, eviction and damage in Redis."""

import asyncio
import random
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from slatestream.errors import UnavailableError
from slatestream.state.backends import redis_checkpoint
from slatestream.state.backends.base import Checkpoint, DivergedError, Position
from slatestream.state.backends.redis import RedisStore
from tests.server.support import (
    assert_same_slates,
    build_expected_recommender,
    get_checkpointed_count,
    make_click,
    make_events,
    read_startup_error,
    wait_for_role,
    wait_for_status,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.obtain import describe_missing_redis_8
from tests.services.programs import Redis, require_program, wait_until


@contextmanager
def run_proxy(targets: list[int]) -> Iterator[int]:
    """Forward each new connection to the last port in `targets`, as a primary's DNS name does."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target_reader, target_writer = await asyncio.open_connection("127.0.0.1", targets[-1])
        await asyncio.gather(copy(reader, target_writer), copy(target_reader, writer))

    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(forward, "127.0.0.1", 0))
        loop = runner.get_loop()
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def test_checkpoints_larger_than_a_transaction_are_written(cluster: KafkaTestCluster) -> None:
    """Redis 8 holds a MULTI to `client-query-buffer-limit`, which is 1 GB by default."""
    require_program(describe_missing_redis_8())
    cluster.redis.client.config_set("client-query-buffer-limit", "2mb")
    saved, later = ([make_click(f"{p}-{n}", f"item-{n % 50}") for n in range(3_000)] for p in "ab")
    saved = make_events(300) + saved
    build_expected_recommender(saved).save(model := cluster.directory / "model")
    worker = cluster.create_worker(
        "--load", str(model), partitions=1, checkpoint_interval=3600
    ).start()
    cluster.produce(later)
    worker.wait_for_events(len(saved + later))
    worker.stop()  # which writes all of `later` as one incremental checkpoint
    assert get_checkpointed_count(cluster) == len(later)
    assert_same_slates(cluster.create_worker().start(), saved + later)
    assert cluster.redis.client.keys("*staging*") == []


@pytest.mark.parametrize("full", [True, False], ids=["full", "incremental"])
@pytest.mark.parametrize("fault", ["eviction", "election", "crash"])
def test_an_interrupted_staged_write_leaves_the_old_checkpoint(
    redis: Redis, monkeypatch: pytest.MonkeyPatch, fault: str, full: bool
) -> None:
    monkeypatch.setattr(redis_checkpoint, "MAX_TRANSACTION_BYTES", 0)
    learner, reader = (RedisStore(redis.url, "g", name, lease=600) for name in "ab")
    old, new = {"t": {0: b"old", -1: b"kept"}}, dict.fromkeys(range(5_000), b"new")
    learner.write(Checkpoint(old, Position({"t/0": 1}), full=True))

    class InterruptedRows(dict[int, bytes]):
        def items(self):
            yield from new.items()
            assert reader.read(full=True).changes == old
            if fault == "eviction":
                redis.client.delete(*redis.client.keys("*staging:*"))
            elif fault == "election":
                redis.client.incr("slatestream:g:epoch")
            else:
                raise SystemExit

    with pytest.raises(SystemExit if fault == "crash" else UnavailableError):
        learner.write(Checkpoint({"t": InterruptedRows(new)}, Position({"t/0": 2}), full))
    assert reader.read(full=True) == (old, Position({"t/0": 1}), True)
    learner.write(Checkpoint({"t": new}, Position({"t/0": 2}), full))
    assert reader.read(full=True).changes == {"t": new if full else old["t"] | new}
    assert redis.client.keys("*staging*") == []


def test_too_many_changed_rows_require_a_full_checkpoint(
    redis: Redis, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(redis_checkpoint, "MAX_INCREMENTAL_BYTES", 1_000)
    store, changes = RedisStore(redis.url, "g", "a", lease=600), {"t": {0: bytes(1_001)}}
    store.write(Checkpoint(changes, Position(), full=True))
    with pytest.raises(DivergedError, match="too many rows"):
        store.write(Checkpoint(changes, Position(), full=False))


def test_a_worker_reconnects_when_the_primary_is_demoted(
    cluster: KafkaTestCluster, tmp_path: Path
) -> None:
    events, targets = make_events(200), []
    with Redis(tmp_path / "old") as old, Redis(tmp_path / "new") as new, run_proxy(targets) as port:
        targets.append(old.port)
        worker = cluster.create_worker(partitions=1, state=f"redis://127.0.0.1:{port}").start()
        worker.post_events(events[:100]).raise_for_status()
        targets.append(new.port)
        # Its primary never answers: loading a full sync would itself close the connections.
        silent_primary = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))
        old.client.replicaof(*silent_primary.getsockname())
        worker.post_events(events[100:]).raise_for_status()
        wait_until(
            lambda: len(old.client.client_list("normal")) == 1, "only this test's connection"
        )
        cluster.redis = new
        wait_until(
            lambda: get_checkpointed_count(cluster) == 200, "a checkpoint on the new primary"
        )
        wait_for_status(worker, "ok")
        worker.stop()
        assert_same_slates(worker.start(), events)


def damage_redis(cluster: KafkaTestCluster, fault: str) -> None:
    client, prefix = cluster.redis.client, f"slatestream:{cluster.name}:"
    users = prefix + "table:users"
    match fault:
        case "evicted table":
            client.delete(users)
        case "evicted head":
            client.delete(prefix + "head")
        case "deleted row":
            client.hdel(users, 3)
        case "flipped row":
            payload = bytearray(client.hget(users, 3))
            payload[random.Random(0).randrange(len(payload))] ^= 4
            client.hset(users, 3, bytes(payload))
        case "flipped offset":
            client.set(prefix + "head", client.get(prefix + "head").replace(b'/0":3', b'/0":2'))
        case "wrong type":
            client.set(users, "text")


FAULTS = [
    "evicted table", "evicted head", "deleted row", "flipped row", "flipped offset", "wrong type",
]  # fmt: skip


def test_damage_is_refused_at_the_start_and_repaired_by_a_running_learner(
    cluster: KafkaTestCluster,
) -> None:
    events, client = make_events(300), cluster.redis.client
    learner = cluster.create_worker(partitions=1, failover=60).start()
    learner.post_events(events).raise_for_status()
    wait_until(lambda: get_checkpointed_count(cluster) == 300)
    prefix = f"slatestream:{cluster.name}:"
    expected_users = client.hgetall(prefix + "table:users")
    for fault in FAULTS:
        for is_reported in (False, True):
            learner.send_signal(signal.SIGSTOP)
            damage_redis(cluster, fault)
            damaged_head = client.get(prefix + "head")
            if is_reported:
                assert f"Redis at 127.0.0.1:{cluster.redis.port}" in read_startup_error(
                    cluster.create_worker()
                )
            learner.send_signal(signal.SIGCONT)
            wait_until(lambda: client.get(prefix + "head") != damaged_head, fault)  # noqa: B023
            assert client.hgetall(prefix + "table:users") == expected_users
    learner.stop()
    assert_same_slates(learner.start(), events)


def test_a_replica_replaces_a_damaged_checkpoint_when_it_takes_over(
    cluster: KafkaTestCluster,
) -> None:
    events = make_events(400)
    learner, replica = (cluster.create_worker(partitions=1).start() for _ in range(2))
    cluster.produce(events[:200])
    replica.wait_for_events(200)
    replica.send_signal(signal.SIGSTOP)
    cluster.produce(events[200:300])
    learner.wait_for_events(300)
    learner.stop()
    damage_redis(cluster, "evicted table")
    replica.send_signal(signal.SIGCONT)
    wait_for_role(replica, "learner")
    cluster.produce(events[300:])
    assert_same_slates(replica, events)
    replica.stop()
    assert_same_slates(learner.start(), events)
