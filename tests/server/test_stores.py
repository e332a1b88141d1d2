import random
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from slatestream import InputError, StateError
from slatestream.errors import UnavailableError
from slatestream.state.backends.base import (
    Changes,
    Checkpoint,
    CheckpointStore,
    DivergedError,
    FencedError,
    Position,
)
from slatestream.state.backends.directory import DirectoryStore
from slatestream.state.backends.redis import RedisStore
from tests.services.programs import Redis, find_free_ports

LEASE_KEY = "slatestream:g:learner"


def open_redis_store(redis: Redis, worker: str) -> RedisStore:
    return RedisStore(redis.url, "g", worker, lease=600)


def write_checkpoint(
    store: CheckpointStore, offset: int, changes: Changes, full: bool = False
) -> None:
    store.write(Checkpoint(changes, Position({"t/0": offset}), full))


@pytest.fixture(params=["directory", "redis"])
def open_store(
    request: pytest.FixtureRequest, tmp_path: Path
) -> Callable[[], closing[CheckpointStore]]:
    if request.param == "directory":
        return lambda: closing(DirectoryStore(tmp_path))
    redis = request.getfixturevalue("redis")
    return lambda: closing(open_redis_store(redis, "a"))


def test_incremental_checkpoints_are_merged(
    open_store: Callable[[], closing[CheckpointStore]],
) -> None:
    with open_store() as store:
        assert store.acquire_lease()
        assert store.read() is None
        write_checkpoint(store, 1, {"users": {0: b"a", 1: b"b"}}, full=True)
        write_checkpoint(store, 2, {"users": {1: b""}, "items": {-1: b"\0"}})
        write_checkpoint(store, 3, {})
        assert store.read() is None
    with open_store() as store:
        tables = {"users": {0: b"a", 1: b""}, "items": {-1: b"\0"}}
        assert store.read() == (tables, Position({"t/0": 2}), True)
        write_checkpoint(store, 4, {"users": {5: b"z"}}, full=True)
    with open_store() as store:
        assert store.read().changes == {"users": {5: b"z"}}


def test_lists_are_trimmed_and_emitted_offsets_persist(
    open_store: Callable[[], closing[CheckpointStore]],
) -> None:
    with open_store() as store:
        for number in range(9):
            store.append_to_list("history", b"%d" % number, keep=3)
        store.write_emitted_offsets([0, 1], {"t/0": 1})
        store.write_emitted_offsets([1], {"t/0": 2})
    with open_store() as store:
        assert store.read_list("history", 100) == [b"6", b"7", b"8"]
        assert store.read_list("history", 1) == [b"8"]
        assert store.read_list("other", 5) == []
        assert store.read_emitted_offsets() == {0: {"t/0": 1}, 1: {"t/0": 2}}


def test_an_error_names_the_damaged_file(tmp_path: Path) -> None:
    (tmp_path / "checkpoint.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StateError, match=r"checkpoint\.sqlite is damaged"):
        DirectoryStore(tmp_path)


def test_a_stale_learner_is_fenced_even_after_its_successor_left(redis: Redis) -> None:
    old, new = open_redis_store(redis, "old"), open_redis_store(redis, "new")
    write_checkpoint(old, 1, {"t": {0: b"first"}}, full=True)
    assert not new.acquire_lease()
    redis.client.delete(LEASE_KEY)  # as if it had expired
    assert new.acquire_lease()
    new.read()
    write_checkpoint(new, 2, {"t": {0: b"second"}})
    new.close()
    with pytest.raises(FencedError):
        write_checkpoint(old, 5, {"t": {0: b"stale"}})
    assert old.read() == ({"t": {0: b"second"}}, Position({"t/0": 2}), True)


def test_an_election_aborts_a_write_that_had_passed_its_checks(redis: Redis) -> None:
    old, new = open_redis_store(redis, "old"), open_redis_store(redis, "new")
    write_checkpoint(old, 1, {"t": {0: b"first"}}, full=True)

    class InterruptedRows(dict[int, bytes]):
        def items(self):
            redis.client.delete(LEASE_KEY)
            assert new.acquire_lease()
            return super().items()

    with pytest.raises(UnavailableError):
        write_checkpoint(old, 2, {"t": InterruptedRows({0: b"stale"})})
    assert new.read().changes == {"t": {0: b"first"}}
    with pytest.raises(FencedError):
        write_checkpoint(old, 2, {"t": {0: b"stale"}})


def test_renewing_the_lease_does_not_abort_the_learners_own_write(redis: Redis) -> None:
    learner = open_redis_store(redis, "a")

    class InterruptedRows(dict[int, bytes]):
        def items(self):
            assert learner.acquire_lease()
            return super().items()

    write_checkpoint(learner, 1, {"t": InterruptedRows({0: b"a"})}, full=True)
    assert open_redis_store(redis, "b").read().changes == {"t": {0: b"a"}}


def test_changes_are_never_applied_to_a_checkpoint_that_rolled_back(redis: Redis) -> None:
    learner, replica = open_redis_store(redis, "a"), open_redis_store(redis, "b")
    write_checkpoint(learner, 1, {"t": {0: b"a"}}, full=True)
    redis.client.save()
    write_checkpoint(learner, 2, {"t": {1: b"b"}})
    replica.read()
    redis.kill()
    redis.start()
    with pytest.raises(DivergedError):
        write_checkpoint(learner, 3, {})
    assert replica.read() == ({"t": {0: b"a"}}, Position({"t/0": 1}), True)


def test_a_replica_reads_consistent_checkpoints_while_the_learner_writes(redis: Redis) -> None:
    learner, rng = open_redis_store(redis, "a"), random.Random(0)
    states = [dict.fromkeys(range(3_000), b"0")]
    steps = [dict.fromkeys(rng.sample(range(3_000), 200), b"%d" % n) for n in range(1, 150)]
    for step in steps:
        states.append(states[-1] | step)
    write_checkpoint(learner, 0, {"t": states[0]}, full=True)
    writer = threading.Thread(
        target=lambda: [
            write_checkpoint(learner, n, {"t": step}) for n, step in enumerate(steps, 1)
        ]
    )
    writer.start()
    replica, replica_rows, offset = open_redis_store(redis, "b"), {}, 0
    while offset < len(steps):
        if checkpoint := replica.read():
            assert checkpoint.full == (not replica_rows)
            replica_rows |= checkpoint.changes["t"]
            offset = checkpoint.position.offsets["t/0"]
            assert replica_rows == states[offset]
    writer.join()


def test_an_error_has_the_redis_address_but_not_the_password(redis: Redis) -> None:
    [closed] = find_free_ports(1)
    for port in (closed, redis.port):
        with pytest.raises(UnavailableError, match=f"Redis at 127.0.0.1:{port}") as raised:
            RedisStore(f"redis://me:hunter2@127.0.0.1:{port}", "g", "a", 1)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(InputError, match="percent-encode") as raised:
        RedisStore(f"redis://me:hunter2#x@127.0.0.1:{closed}", "g", "a", 1)
    assert "hunter2" not in str(raised.value)
