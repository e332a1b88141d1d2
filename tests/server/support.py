"""Generated events, and assertions and waits on running servers."""

import json
import random
from collections.abc import Iterable
from typing import Any

from slatestream import Recommender
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ApiClient, ForkedServer
from tests.services.programs import wait_until

START = 1_700_000_000
USERS = [f"user-{number}" for number in range(40)]


def make_click(user: str, item: str, time: float = START, **extra_fields: Any) -> dict[str, Any]:
    return {"type": "click", "user": user, "item": item, "time": time, **extra_fields}


def make_events(count: int, *, seed: int = 0, ids: bool = False) -> list[dict[str, Any]]:
    """Return clicks, ratings, impressions and item events, some of them out of order."""
    rng = random.Random(seed)
    events: list[dict[str, Any]] = []
    for number in range(count):
        user, item = rng.choice(USERS), f"item-{int(rng.random() ** 2 * 600)}"
        event = make_click(user, item, START + number * 7 - rng.choice([0, 0, 0, 500]))
        match rng.randrange(10):
            case 0:
                event = {"type": "item", "item": item, "time": event["time"]}
                event |= {"title": f"Title of {item}", "categories": [f"c{rng.randrange(6)}"]}
            case 1:
                event |= {"type": "rating", "value": rng.randint(1, 5)}
            case 2:
                shown_items = [f"item-{n}" for n in rng.sample(range(30), 5)]
                event = {"type": "impression", "user": user, "time": event["time"]}
                event |= {"slate": f"s{number}", "items": shown_items}
        events.append(event | {"id": f"{seed}-{number}"} if ids else event)
    return events


def build_expected_recommender(events: Iterable[dict[str, Any]]) -> Recommender:
    recommender = Recommender()
    recommender.learn(list(events))
    return recommender


def assert_same_slates(server: ApiClient, events: list[dict[str, Any]]) -> None:
    """Assert that the server's slates are those of an engine that learned `events` in order."""
    expected = build_expected_recommender(events)
    server.wait_for_events(expected.stats().events)
    for user in USERS:
        served, expected_slate = server.get_slate(user), expected.recommend(user)
        assert (served["items"], served["scores"]) == (expected_slate.items, expected_slate.scores)


def assert_same_counts(server: ApiClient, events: list[dict[str, Any]]) -> None:
    """Assert that the server has applied each of `events` once, in any order."""
    expected = build_expected_recommender(events)
    server.wait_for_events(expected.stats().events)
    stats = server.get_json("/v1/stats")
    for total in ("clicks", "ratings", "impressions", "users"):
        assert stats[total] == getattr(expected.stats(), total)
    for user in USERS:
        assert server.get_json("/v1/user", user=user)["events"] == expected.user(user).events


def wait_for_assignments(*workers: ForkedServer, partitions: int = 4) -> None:
    """Wait until these workers have split all the partitions between them."""

    def is_balanced() -> bool:
        assignments = [worker.get_report()["partitions"] for worker in workers]
        return all(assignments) and sorted(p for assignment in assignments for p in assignment) == [
            *range(partitions)
        ]

    wait_until(is_balanced, "the rebalance")


def read_startup_error(server: ForkedServer) -> str:
    """Launch a server that must refuse to start, and return its message."""
    server.launch()
    wait_until(lambda: server.process.poll() is not None or server.is_ready(), "a refusal")
    assert server.process.poll() is not None, "the server started"
    return wait_for_exit(server)


def wait_for_exit(server: ForkedServer) -> str:
    """Wait until a server exits on an error, and return its message."""
    assert server.process.wait(60) == 1
    message = server.read_output().splitlines()[-1]
    assert message.startswith("slatestream: ")
    return message


def wait_for_status(server: ApiClient, status: str) -> list[str]:
    """Wait until /healthz gives `status`, and return its problems."""

    def get_health() -> dict[str, Any] | None:
        health = server.get_json("/healthz")
        return health if health["status"] == status else None

    return wait_until(get_health, f"the status {status}")["problems"]


def wait_for_role(worker: ForkedServer, role: str) -> None:
    wait_until(lambda: worker.get_report()["role"] == role, f"a {role}")


def get_checkpointed_count(cluster: KafkaTestCluster) -> int:
    """Return how many records the checkpoint in Redis covers."""
    head = cluster.redis.client.get(f"slatestream:{cluster.name}:head")
    return sum(json.loads(head)["position"].get("offsets", {}).values()) if head else 0


def make_catalogue(count: int = 30) -> list[dict[str, Any]]:
    """Return items whose price is their number. Those with an even number are in stock."""
    return [
        {"type": "item", "item": f"item-{n}", "time": START}
        | {"properties": {"price": n, "brand": f"b{n % 3}", "in_stock": n % 2 == 0}}
        for n in range(count)
    ]


def make_merge(user: str, source: str, time: float = START) -> dict[str, Any]:
    return {"type": "merge", "user": user, "source": source, "time": time}
