"""Ratings from 1 to 10 are not learned on a scale of 5."""

import random
from pathlib import Path

import pytest

from slatestream.events import parse_events
from slatestream.state.backends.rating_window import RECOVERY_COUNT, RatingWindow
from slatestream.streams.ratings import observe_ratings
from tests.server.support import START, make_click, wait_for_status
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ApiClient, ForkedServer, build_set_flags


def make_ratings(values: list[int], user: str | None = None) -> list[dict]:
    return [
        make_click(user or f"user-{n % 37}", f"item-{n}", START + n)
        | {"type": "rating", "value": value}
        for n, value in enumerate(values)
    ]


def count_ratings(server: ApiClient) -> int:
    return server.get_json("/v1/stats")["ratings"]


def list_mismatches(ratings: list[dict]) -> list[bool]:
    window, mismatches = RatingWindow(5), []
    for observation in observe_ratings(parse_events(ratings, rating_scale=100), 5):
        window = window.add([observation])
        mismatches.append(window.is_mismatched)
    return mismatches


TEN_POINT = make_ratings([n % 10 + 1 for n in range(200)])
FIVE_POINT = make_ratings([n % 5 + 1 for n in range(100)])


def test_outliers_retries_and_one_user_cause_no_mismatch() -> None:
    rng = random.Random(0)
    strays = make_ratings([9 if rng.random() < 0.02 else 4 for _ in range(20_000)])
    assert not any(list_mismatches(strays))
    assert not any(list_mismatches(make_ratings([9]) * 100))
    assert not any(list_mismatches(FIVE_POINT + make_ratings([9] * 500, user="one") + FIVE_POINT))


@pytest.mark.parametrize("user", [None, "only-user"])
def test_a_ten_point_stream_is_detected_early_and_stays_detected(user: str | None) -> None:
    rng = random.Random(0)
    mismatches = list_mismatches(make_ratings([rng.randint(1, 10) for _ in range(20_000)], user))
    assert all(mismatches[20:])


def test_kafka_ratings_become_dead_letters_until_the_source_is_corrected(
    cluster: KafkaTestCluster,
) -> None:
    cluster.create_topic()
    cluster.produce(
        [*TEN_POINT, {"type": "dislike", "user": "u", "item": "a"}, make_click("u", "b")]
    )
    learner, replica = (cluster.create_worker().start() for _ in range(2))
    for worker in (learner, replica):
        worker.wait_for_events(2)
        assert "rating_scale" in wait_for_status(worker, "degraded")[0]
    reasons = [letter["reason"] for _, letter in cluster.read_topic("dead_letters")]
    assert len(reasons) == 200 and all("rating_scale" in reason for reason in reasons)

    replica.stop()
    learner.stop()
    assert "rating_scale" in learner.start().get_json("/healthz")["problems"][0]
    cluster.produce(FIVE_POINT)
    learner.wait_for_events(2 + 100 - (RECOVERY_COUNT - 1))
    wait_for_status(learner, "ok")


def test_one_outlier_on_kafka_blocks_no_other_rating(cluster: KafkaTestCluster) -> None:
    worker = cluster.create_worker(partitions=1).start()
    cluster.produce([*make_ratings([9]), *FIVE_POINT])
    worker.wait_for_events(100)
    assert len(cluster.read_topic("dead_letters")) == 1
    assert worker.get_json("/healthz")["status"] == "ok"


def test_posts_refused_by_one_worker_count_on_all(cluster: KafkaTestCluster) -> None:
    first, second = (cluster.create_worker().start() for _ in range(2))
    assert first.post_events(TEN_POINT).status_code == 422
    assert "rating_scale" in wait_for_status(second, "degraded")[0]
    response = second.post_events([make_click("u", "a"), *make_ratings([4])])
    assert (response.status_code, response.json()["position"]) == (422, 1)
    second.post_events(FIVE_POINT).raise_for_status()
    first.wait_for_events(100)
    assert cluster.read_topic("dead_letters") == []


def test_posts_are_refused_and_state_on_the_wrong_scale_can_continue(tmp_path: Path) -> None:
    with ForkedServer(tmp_path) as server:
        statuses = [server.post_events([rating]).status_code for rating in TEN_POINT[:60]]
        assert statuses == [200] * 5 + [422] * 55
        server.post_events([make_click("u", "a")]).raise_for_status()
        server.stop()
        assert "mapping.rating_scale" in wait_for_status(server.start(), "degraded")[0]
        server.stop()
        server.arguments += build_set_flags(mapping__rating_scale=10)
        assert server.start().get_json("/healthz")["status"] == "ok"
        server.post_events(make_ratings([4, 10], user="new")).raise_for_status()
        history = server.get_json("/v1/user", user="new")["history"]
        assert [entry["value"] for entry in history] == [5, 2]
        assert count_ratings(server) == 7
