"""Damaged state is refused with its location, or gives the same state."""

import random
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from slatestream import StateError
from slatestream.events import Click
from slatestream.server.checkpoints import restore_recommender
from slatestream.server.journal import Journal
from slatestream.state.backends.base import Checkpoint, CheckpointStore, Position
from slatestream.state.backends.directory import DirectoryStore
from slatestream.state.backends.redis import RedisStore
from tests.server.support import (
    assert_same_slates,
    build_expected_recommender,
    make_events,
    read_startup_error,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ForkedServer, build_set_flags
from tests.services.programs import Redis, wait_until

POSITION = Position({"events/0": 200}, rejected=3, topic_ids={"events": "id"})


def flip_bit(data: bytes, bit_index: int) -> bytes:
    flipped = bytearray(data)
    flipped[bit_index // 8] ^= 1 << bit_index % 8
    return bytes(flipped)


def write_checkpoints(store: CheckpointStore) -> Checkpoint:
    """Write a full and an incremental checkpoint, and return the merged result."""
    events = make_events(200, ids=True)
    recommender = build_expected_recommender(events[:100])
    store.write(Checkpoint(recommender.changes(everything=True), Position(), full=True))
    recommender.learn(events[100:])
    store.write(Checkpoint(recommender.changes(), POSITION, full=False))
    return store.read(full=True)


def classify_read(
    open_store: Callable[[], CheckpointStore], expected: Checkpoint, location: str
) -> str:
    """Open the state as a server does, and fail if it is accepted but differs."""
    try:
        with closing(open_store()) as store:
            checkpoint = store.read()
            if checkpoint == expected:
                return "identical"
            restore_recommender(store, checkpoint.changes, {})
    except StateError as error:
        assert location in str(error)
        return "refused"
    pytest.fail("damaged state was accepted")


def test_a_flipped_bit_in_the_sqlite_file(tmp_path: Path) -> None:
    with closing(DirectoryStore(tmp_path)) as store:
        expected = write_checkpoints(store)
    path, rng = tmp_path / "checkpoint.sqlite", random.Random(0)
    original = path.read_bytes()
    position_start, schema_start = original.index(b'{"offsets"'), original.index(b"CREATE VIEW")
    byte_ranges = [
        (0, len(original)),
        (0, 110),  # the file's header
        (schema_start, 4096),
        (position_start, original.index(b'"}', original.index(b'"checksum"', position_start))),
    ]
    bits = [rng.randrange(8 * a, 8 * b) for a, b in byte_ranges for _ in range(120)]
    pages = range(4096, len(original), 4096)
    bits += [8 * page + rng.randrange(8 * 16) for page in rng.choices(pages, k=120)]
    outcomes = Counter()
    for bit in bits:
        path.write_bytes(flip_bit(original, bit))
        outcomes[classify_read(lambda: DirectoryStore(tmp_path), expected, str(path))] += 1
    assert outcomes["refused"] > len(bits) / 2


def test_a_flipped_bit_in_redis(redis: Redis) -> None:
    def open_store() -> CheckpointStore:
        return RedisStore(redis.url, "g", "worker", lease=60)

    client, rng, location = redis.client, random.Random(0), f"Redis at 127.0.0.1:{redis.port}"
    expected = write_checkpoints(open_store())
    for name, rows in expected.changes.items():
        for row in rng.choices(list(rows), k=8):
            key, payload = f"slatestream:g:table:{name}", rows[row]
            client.hset(key, row, flip_bit(payload, rng.randrange(8 * len(payload))))
            assert classify_read(open_store, expected, location) == "refused"
            client.hset(key, row, payload)
    head = client.get("slatestream:g:head")
    for index in range(len(head)):
        client.set("slatestream:g:head", flip_bit(head, 8 * index + rng.randrange(8)))
        assert classify_read(open_store, expected, location) == "refused"


def test_every_flipped_bit_in_a_journal(tmp_path: Path) -> None:
    appends = [[Click(user="u", item=item, time=1.5)] for item in ("J *", "b")]
    journal = Journal(tmp_path, 0)
    for events in appends:
        journal.append(events)
    [segment] = tmp_path.iterdir()
    original = segment.read_bytes()
    for bit in range(8 * len(original)):
        segment.write_bytes(flip_bit(original, bit))
        try:
            assert list(Journal(tmp_path, 0).replay()) == appends
        except StateError as error:
            assert str(segment) in str(error)


def test_a_missing_journal_segment_is_refused(tmp_path: Path) -> None:
    for item in "abc":
        Journal(tmp_path, 0).append([Click(user="u", item=item, time=1.5)])
    (tmp_path / "000000000001.journal").unlink()
    with pytest.raises(StateError, match=r"1\.journal is missing"):
        list(Journal(tmp_path, 0).replay())


def test_the_command_refuses_an_incomplete_state_directory(
    tmp_path: Path, cluster: KafkaTestCluster
) -> None:
    events, state = make_events(200), tmp_path / "state"
    path = state / "checkpoint.sqlite"
    with ForkedServer(tmp_path, *build_set_flags(checkpoint_interval=3600)) as server:
        server.post_events(events[:100]).raise_for_status()
        server.stop()
        server.start().post_events(events[100:]).raise_for_status()
        server.kill()
        shutil.copy(path, intact := tmp_path / "intact")
        for statement in ("DELETE FROM head", "DROP TABLE head", "UPDATE head SET position = 7"):
            with closing(sqlite3.connect(path)) as connection, connection:
                connection.execute(statement)
            assert str(path) in read_startup_error(server)
            shutil.copy(intact, path)
        for damage in (lambda: path.write_bytes(b""), path.unlink):
            damage()
            assert str(path) in read_startup_error(server)
        shutil.copy(intact, path)
        assert "holds a journal" in read_startup_error(cluster.create_worker(state=str(state)))
        assert_same_slates(server.start(), events)


def test_a_running_server_writes_a_deleted_checkpoint_again(tmp_path: Path) -> None:
    events, path = make_events(200), tmp_path / "state" / "checkpoint.sqlite"
    with ForkedServer(tmp_path, *build_set_flags(checkpoint_interval=0.05)) as server:
        server.post_events(events).raise_for_status()
        path.unlink()
        wait_until(path.exists, "a new checkpoint")
        server.stop()
        assert_same_slates(server.start(), events)
