"""A deletion leaves nothing of the user, at a cost that does not depend on the other users."""

import json
import random
import re
from contextlib import closing
from pathlib import Path

import pytest

from slatestream.state.backends.base import Checkpoint, Position
from slatestream.state.backends.directory import DirectoryStore
from tests.server.support import (
    START,
    USERS,
    build_expected_recommender,
    make_click,
    make_events,
    wait_for_assignments,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ForkedServer
from tests.services.programs import wait_until

USER = "forget-me-41c7"
INVALID_EVENTS = [
    make_click(USER, "a") | {"time": USER},
    make_click(USER, "a") | {"type": USER},
    {"type": "user", "user": USER, "attributes": {USER: [USER]}},
]


@pytest.mark.parametrize("seed", range(3))
def test_no_byte_of_a_replaced_row_stays_in_any_file(tmp_path: Path, seed: int) -> None:
    """Each version of a row repeats a unique marker, so that any fragment of it is found."""
    rng, rows, markers = random.Random(seed), {}, {}

    def make_payload(row: int, step: int) -> bytes:
        markers[row] = b"<%05d:%03d>" % (row, step)
        return markers[row] * rng.choice([1, 3, 8, 20, 21, 60, 150, 700])

    with closing(DirectoryStore(tmp_path)) as store:
        for step in range(40):
            user_count = 600 + 30 * step
            written = rng.sample(range(user_count), 150 if step else user_count)
            changes = {row: make_payload(row, step) for row in written}
            for row in rng.sample(sorted(markers), 60):
                changes[row] = b""
                del markers[row]
            rows |= changes
            store.write(Checkpoint({"users": changes}, Position({"journal": step}), not step))
            stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
            assert set(re.findall(rb"<\d{5}:\d{3}>", stored)) <= set(markers.values())
        assert store.read(full=True).changes == {"users": rows}
    assert len(stored) < 2 * sum(map(len, rows.values()))  # freed slots are reused


def test_a_deletion_rewrites_few_pages_however_many_users_there_are(tmp_path: Path) -> None:
    def count_changed_pages(user_count: int) -> int:
        directory = tmp_path / str(user_count)
        directory.mkdir()
        clicks = [make_click(f"user-{n}", f"item-{n % 50}") for n in range(user_count)]
        build_expected_recommender(clicks).save(directory / "model")
        with ForkedServer(directory, "--load", str(directory / "model")) as server:
            before = (path := directory / "state" / "checkpoint.sqlite").read_bytes()
            server.http.delete("/v1/user", params={"user": "user-7"}).raise_for_status()
            server.stop()
        after = path.read_bytes()
        return sum(before[i : i + 4096] != after[i : i + 4096] for i in range(0, len(after), 4096))

    assert 0 < count_changed_pages(5_000) < 2 * count_changed_pages(200)


def test_rejections_keep_no_value_after_a_forget(cluster: KafkaTestCluster) -> None:
    learner, replica = (cluster.create_worker().start() for _ in range(2))
    cluster.produce(INVALID_EVENTS)
    for event in INVALID_EVENTS:
        assert replica.post_events([event]).status_code == 422

    def list_rejections() -> list[dict]:
        return [each for report in learner.get_json("/v1/workers") for each in report["rejections"]]

    wait_until(lambda: len(list_rejections()) == 3 * len(INVALID_EVENTS))
    assert any(USER in rejection["reason"] for rejection in list_rejections())
    learner.http.delete("/v1/user", params={"user": USER}).raise_for_status()
    for worker in (learner, replica):
        wait_until(lambda: USER not in json.dumps(worker.get_json("/v1/workers")))  # noqa: B023
        assert USER not in worker.read_output()
    assert "field 'time': invalid" in {rejection["reason"] for rejection in list_rejections()}
    client = cluster.redis.client
    keys = client.keys(f"slatestream:{cluster.name}:worker:*")
    assert len(keys) == 2
    wait_until(lambda: USER.encode() not in b"".join(client.mget(keys)), "redacted reports")
    published = wait_until(lambda: [r for _, r in cluster.read_topic("metrics") if r["rejections"]])
    assert USER not in json.dumps(published)


@pytest.mark.parametrize("checkpoint_interval", [0.1, 3600])
def test_a_late_event_does_not_replace_the_tombstone(
    cluster: KafkaTestCluster, checkpoint_interval: float
) -> None:
    """Both workers emit, and with no checkpoint the replica has only pending events."""
    build_expected_recommender(make_events(300)).save(model := cluster.directory / "model")
    settings = {"checkpoint_interval": checkpoint_interval}
    workers = [cluster.create_worker("--load", str(model), **settings).start() for _ in range(2)]
    wait_for_assignments(*workers)
    now, sentinel_users = START + 10**4, [f"sentinel-{n}" for n in range(20)]

    def post_and_check(events: list[dict], time: float, *, has_slate: bool) -> None:
        """The sentinel users' slates show that both workers have read `events`."""
        workers[0].post_events(events).raise_for_status()
        workers[0].post_events(
            [make_click(user, "item-1", time) for user in sentinel_users]
        ).raise_for_status()
        cluster.wait_for_slates(sentinel_users, time)

        def is_as_expected() -> bool:
            slates = dict(cluster.read_topic("slates"))
            return all(user in slates and bool(slates[user]) == has_slate for user in USERS)

        wait_until(is_as_expected, "slates" if has_slate else "tombstones")

    retried = [{"type": "click", "user": user, "item": "item-2", "id": user} for user in USERS]
    forgets = [{"type": "forget", "user": user} for user in USERS]
    late = [make_click(user, "item-1", START) for user in USERS]
    workers[0].post_events(retried).raise_for_status()
    post_and_check(forgets + late[:20], now, has_slate=False)
    post_and_check(late[20:] + retried[:20], now + 1, has_slate=False)
    returned = [{"type": "click", "user": user, "item": "item-3"} for user in USERS]
    post_and_check(returned, now + 2, has_slate=True)
