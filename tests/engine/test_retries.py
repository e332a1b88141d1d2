"""Which events are dropped as retries, and for how long."""

import random

import pytest

from slatestream import Recommender
from slatestream.state import retries
from tests.engine.support import (
    START,
    build_recommender,
    export_state,
    make_click,
    make_impression,
    make_rating,
)

FIRST = make_click("u", "a", id="order-17")


@pytest.mark.parametrize(
    "other",
    [
        FIRST | {"item": "b"},
        FIRST | {"user": "v"},
        FIRST | {"weight": 4},
        FIRST | {"slate": "s"},
        make_rating("u", "a", 5) | {"id": "order-17"},
        {"type": "item", "item": "a", "hidden": True, "id": "order-17"},
        {"type": "forget", "user": "u", "id": "order-17"},
    ],
)
def test_another_event_with_the_same_id_is_applied_once(other):
    recommender = build_recommender([FIRST])
    assert recommender.learn([other, other]) == 1
    stats = recommender.stats()
    assert (stats.events, stats.dropped["retry"]) == (2, 1)


@pytest.mark.parametrize("change", [{}, {"time": None}, {"time": START + 1e7}, {"weight": 1}])
def test_the_same_event_is_a_retry_at_any_time(change):
    recommender = build_recommender([FIRST, FIRST | change])
    assert (recommender.stats().clicks, recommender.has_learned("order-17")) == (1, True)
    assert not recommender.has_learned("order-18")


def test_the_order_of_attributes_does_not_matter():
    event = {"type": "user", "user": "u", "id": "1", "attributes": {"a": "1", "b": "2"}}
    assert Recommender().learn([event, event | {"attributes": {"b": "2", "a": "1"}}]) == 1


def test_without_an_id_only_an_event_that_names_a_slate_is_recognized():
    events = [
        make_impression("u", "s", ["a"]),
        make_click("u", "a", slate="s"),
        make_click("u", "b"),
    ]
    recommender = build_recommender(events)
    assert recommender.learn(events) == 1
    assert (recommender.item("a").clicks, recommender.item("b").clicks) == (1, 2)


def test_pending_retries_are_dropped():
    events = [make_click("u", "a", id="1"), make_click("v", "b"), make_click("v", "c")]
    recommender, new = build_recommender(events, repeats=True), make_click("u", "b", id="1")
    expected = recommender.recommend("u", pending=[new])
    assert recommender.recommend("u", pending=[events[0], new, new]) == expected
    assert expected != recommender.recommend("u")


def make_stream(first, count, rate):
    return [
        make_click(f"u{n % 5_000}", f"i{n % 7}", START + n / rate, id=str(n))
        for n in range(first, first + count)
    ]


def test_a_retry_is_recognized_after_200_000_other_ids():
    recommender = build_recommender(make_stream(0, 200_000, rate=1_000), effort=0.01)
    assert recommender.learn(make_stream(0, 1_000, rate=1_000)) == 0


@pytest.mark.parametrize("rate", [2, 10])
def test_the_window_is_a_time_and_its_memory_is_reused(rate, monkeypatch):
    monkeypatch.setattr(retries, "MIN_ENTRIES", 1_024)
    window_count = 3_600 * rate
    recommender = build_recommender(make_stream(0, 3 * window_count, rate), effort=0.01)
    assert recommender.learn(make_stream(2 * window_count, window_count, rate)) == 0
    assert not recommender.has_learned(str(2 * window_count - 2_000))
    assert len(export_state(recommender)["retry_pages"]) * 512 < window_count + 2_000


def test_the_window_holds_an_hour_at_1_000_events_a_second():
    table, count = retries.RetryTable(), 3_600_000
    for digest in range(1, count + 1):
        if table.is_page_full:
            table.open_page(digest / 1_000, window=3_600)
        table.append(digest * 0x9E3779B1, 0, 0)
    assert table.has_event(0x9E3779B1) and not table.has_event((count + 1) * 0x9E3779B1)


def test_a_replica_and_a_loaded_model_drop_the_same_events(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "MIN_ENTRIES", 1_024)
    rng, learner = random.Random(0), Recommender(retry_window=600, effort=0.01)
    replica = Recommender.restore(learner.changes())
    for first in range(0, 9_000, 300):
        events = make_stream(first, 300, rate=1)
        learner.learn([event | {"id": str(rng.randrange(5_000))} for event in events])
        replica.apply(learner.changes())
    learner.save(tmp_path / "model")
    expected = [learner.has_learned(str(n)) for n in range(5_000)]
    assert 500 < sum(expected) < 2_500
    for copy in (replica, Recommender.load(tmp_path / "model")):
        assert [copy.has_learned(str(n)) for n in range(5_000)] == expected
