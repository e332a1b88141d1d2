"""Scenarios, merges and item properties on Kafka workers."""

import asyncio
import json
import os
import signal
from typing import Any

import pytest

from slatestream import Recommender
from slatestream.server.lifecycle import Server
from slatestream.server.settings import load_settings
from tests.server.support import (
    START,
    get_checkpointed_count,
    make_catalogue,
    make_click,
    make_merge,
    read_startup_error,
    wait_for_assignments,
    wait_for_status,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ThreadedServer
from tests.services.programs import wait_until
from tests.streams.trackers import write_example

SCENARIOS = {"home": {"filter": {"in_stock": True}}, "email": {"k": 4, "objective": "revenue"}}
PAIRS = [(f"user-{n}", f"visitor-{n}") for n in range(12)]


def wait_for_tombstones(cluster: KafkaTestCluster, keys: list[str]) -> None:
    def has_tombstones() -> bool:
        slates = dict(cluster.read_topic("slates"))
        return all(slates.get(key, "missing") is None for key in keys)

    wait_until(has_tombstones, "tombstones")


def make_visits(time: float) -> list[dict[str, Any]]:
    """Return a click on item-0 for each user, and one on item-1 for each visitor."""
    return [make_click(pair[n], f"item-{n}", time) for pair in PAIRS for n in range(2)]


def test_each_scenario_has_a_record_in_the_latest_context(cluster: KafkaTestCluster) -> None:
    flags = ["--config", str(write_example("slate_scenarios", cluster.directory))]
    events, library = make_catalogue(), Recommender(scenarios=SCENARIOS)
    for n in range(600):
        context = {"device": ["mobile", "desktop"][n % 2]}
        item = f"item-{n % 2 * 15 + n // 2 % 15}"
        events.append(make_click(f"u{n // 2 % 100}", item, START + n, context=context))
    events.append(make_click("ann", "item-2", START + 600, context={"device": "mobile"}))
    library.learn(events)
    worker = cluster.create_worker(*flags, partitions=1).start()
    cluster.produce(events)
    slates = cluster.wait_for_slates(["home:ann", "email:ann"])
    assert "ann" not in slates
    for name in SCENARIOS:
        slate = library.recommend("ann", scenario=name, context={"device": "mobile"})
        assert slate.scores != library.recommend("ann", scenario=name).scores
        expected = {"user": "ann", "id": slate.id, "items": slate.items, "scores": slate.scores}
        assert slates[f"{name}:ann"] == expected | {"time": START + 600, "scenario": name}

    worker.stop()
    cluster.create_worker(partitions=1).start()  # it emits no scenario
    cluster.produce([make_click("ann", "item-3")])
    assert [*cluster.wait_for_slates(["ann"])["ann"]] == ["user", "id", "items", "scores", "time"]
    cluster.produce([{"type": "forget", "user": "ann"}])
    wait_for_tombstones(cluster, ["ann", "home:ann", "email:ann"])


def test_a_scenario_waits_for_its_property(cluster: KafkaTestCluster) -> None:
    config = write_example("slate_scenarios", cluster.directory)
    worker = cluster.create_worker("--config", str(config)).start()
    [problem] = wait_for_status(worker, "degraded")
    assert "'home'" in problem and "unknown property 'in_stock'" in problem
    worker.post_events([make_click("ann", "a"), make_click("bob", "b")]).raise_for_status()
    assert {*cluster.wait_for_slates(["email:ann", "email:bob"])} == {"email:ann", "email:bob"}
    worker.post_events(make_catalogue(1)).raise_for_status()
    assert cluster.wait_for_slates(["home:ann", "home:bob"])["home:ann"]["items"] == ["item-0"]
    assert wait_for_status(worker, "ok") == []


def test_an_unknown_scenario_is_a_startup_error(cluster: KafkaTestCluster) -> None:
    message = read_startup_error(cluster.create_worker(slate_scenarios="home"))
    assert "slate_scenarios: 'home' is not in engine.scenarios" in message


def test_a_property_of_the_wrong_kind_is_refused_or_a_dead_letter(
    cluster: KafkaTestCluster,
) -> None:
    worker = cluster.create_worker(partitions=1).start()
    invalid = {"type": "item", "item": "a", "properties": {"price": "low"}}
    cluster.produce([*make_catalogue(), invalid, make_click("ann", "item-1")])
    worker.wait_for_events(31)
    [(_, letter)] = wait_until(lambda: cluster.read_topic("dead_letters"))
    assert "'price' holds numbers" in letter["reason"] and letter["offset"] == 30
    assert worker.post_events([make_click("ann", "item-2"), invalid]).status_code == 422
    assert len(cluster.read_topic("events")) == 32
    wait_until(lambda: worker.get_report()["rejected"] == 1)


@pytest.mark.parametrize("checkpoint_interval", [0.1, 3600])
def test_merge_and_forget_hold_on_every_worker(
    cluster: KafkaTestCluster, checkpoint_interval: float
) -> None:
    """Both workers emit, and with no checkpoint the replica has only pending events."""
    model = Recommender(repeats=False)
    model.learn([*make_catalogue(6), *make_visits(START)])
    model.save(path := cluster.directory / "model")
    settings = {"checkpoint_interval": checkpoint_interval}
    workers = [cluster.create_worker("--load", str(path), **settings).start() for _ in range(2)]
    wait_for_assignments(*workers)
    users, visitors = map(list, zip(*PAIRS, strict=True))

    def post_events(events: list[dict[str, Any]]) -> None:
        workers[0].post_events(events).raise_for_status()

    post_events([make_click(user, "item-2", START + 1) for user in users])
    post_events([make_click(visitor, "item-3", START + 1) for visitor in visitors])
    cluster.wait_for_slates(users + visitors, START + 1)
    post_events([make_merge(*pair, START + 2) for pair in PAIRS])
    post_events([make_click(visitor, "item-4", START + 3) for visitor in visitors])
    slates = cluster.wait_for_slates(users, START + 3)
    assert all(slates[user]["items"] == ["item-5"] for user in users)
    wait_for_tombstones(cluster, visitors)
    for worker in workers:
        query = {"users": users + visitors}
        wait_until(
            lambda: all(
                slate["items"] == ["item-5"]
                for slate in worker.http.post("/v1/recommend-many", json=query).json()  # noqa: B023
            )
        )
        assert worker.get_slate(visitors[0])["items"] == ["item-5"]

    post_events([{"type": "forget", "user": pair[n % 2]} for n, pair in enumerate(PAIRS)])
    wait_for_tombstones(cluster, users + visitors)
    for worker in workers:
        for user in users + visitors:
            wait_until(lambda: len(worker.get_slate(user)["items"]) == 6)  # noqa: B023


def test_a_forget_by_alias_leaves_no_slate_when_the_owner_dies_first(
    cluster: KafkaTestCluster,
) -> None:
    """The learner's checkpoint removes the aliases, so no later owner could resolve them."""
    learner, replica = (cluster.create_worker().start() for _ in range(2))
    wait_for_assignments(learner, replica)
    users, visitors = map(list, zip(*PAIRS, strict=True))
    events = [*make_visits(START), *(make_merge(*pair, START + 1) for pair in PAIRS)]
    learner.post_events(events[:24]).raise_for_status()
    learner.post_events(events[24:]).raise_for_status()
    learner.post_events([make_click(user, "a", START + 2) for user in users]).raise_for_status()
    cluster.wait_for_slates(users, START + 2)
    os.kill(replica.process.pid, signal.SIGSTOP)
    learner.post_events([{"type": "forget", "user": user} for user in visitors]).raise_for_status()
    wait_until(lambda: get_checkpointed_count(cluster) == 5 * len(PAIRS), "the checkpoint")
    replica.kill()
    learner.kill()
    wait_for_tombstones(cluster, users)


def test_a_lagging_replica_removes_the_slates_of_a_user_forgotten_by_alias(
    cluster: KafkaTestCluster,
) -> None:
    """It emits after the learner's tombstones, and applies the checkpoint before the forgets."""
    learner = cluster.create_worker().start()
    assignments = [a for a in learner.arguments if "=" in a]
    flags = {"port": 0, "state": cluster.redis.url, "kafka.brokers": cluster.kafka.address}
    users, visitors = map(list, zip(*PAIRS, strict=True))
    with ThreadedServer(Server(load_settings(None, flags, assignments, {}))) as replica:
        worker = replica.server.worker
        owned = wait_until(
            lambda: len(worker.get_partitions()) == 2 and [*filter(worker.group.owns, users)]
        )
        learner.post_events([make_merge(*pair) for pair in PAIRS]).raise_for_status()
        slates = cluster.wait_for_slates(users)
        replica.wait_for_events(len(PAIRS))

        may_process, send_batch = asyncio.Event(), worker.send_batch

        async def send_batch_later(batch: Any) -> None:
            await may_process.wait()
            await send_batch(batch)

        async def resume_processing() -> None:
            may_process.set()

        worker.send_batch = send_batch_later
        learner.post_events([{"type": "forget", "user": v} for v in visitors]).raise_for_status()
        wait_for_tombstones(cluster, users)
        late_records = [(user.encode(), json.dumps(slates[user]).encode()) for user in owned]
        replica.run_coroutine(worker.output.slates(late_records))
        replica.wait_for_events(2 * len(PAIRS))
        replica.run_coroutine(resume_processing())
        wait_for_tombstones(cluster, users)
