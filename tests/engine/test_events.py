from datetime import UTC, datetime

import numpy as np
import pytest

from slatestream import EventError, InputError, Recommender
from slatestream.events import Click
from tests.engine.support import (
    START,
    build_recommender,
    export_state,
    make_click,
    make_item,
    make_rating,
)

INVALID = [
    ({"type": "tap", "user": "u", "item": "a"}, "type"),
    ({"user": "u", "item": "a"}, "type"),
    ({"type": "click", "item": "a"}, "user"),
    (make_click("", "a"), "user"),
    (make_click("u", 1.5), "item"),
    (make_click("u", True), "item"),
    (make_click("u" * 513, "a"), "user"),
    (make_click("\ud800", "a"), "user"),
    (make_click("u", "a", "yesterday"), "time"),
    (make_click("u", "a", float("nan")), "time"),
    (make_click("u", "a", START * 1000), "time"),
    (make_click("u", "a", weight=0), "weight"),
    (make_rating("u", "a", float("nan")), "value"),
    (make_rating("u", "a", 6), "value"),
    (make_item("a", vector=[1, float("inf")]), "vector"),
    (make_item("a", vector=[1, 2, 3]), "vector"),
    ({"type": "impression", "user": "u", "slate": "s", "items": "a"}, "items"),
]


@pytest.mark.parametrize(("event", "field"), INVALID)
def test_an_invalid_event_is_named_and_changes_nothing(event, field):
    recommender = build_recommender([make_item("b", vector=[1, 0])])
    before = export_state(recommender)
    with pytest.raises(EventError, match=f"event 1, field '{field}'"):
        recommender.learn([make_click("u", "b", id="first"), event])
    assert export_state(recommender) == before


def test_one_event_is_not_a_list():
    with pytest.raises(InputError, match="list of events"):
        Recommender().learn(make_click("u", "a"))


@pytest.mark.parametrize(
    "event",
    [
        make_click(7, 50, "2023-11-14T22:13:20Z"),
        make_click("7", "50", "2023-11-14T23:13:20+01:00"),
        make_click(np.int64(7), np.str_("50"), np.datetime64("2023-11-14T22:13:20")),
        make_click("7", "50", datetime.fromtimestamp(START, UTC), slate=None, page="home"),
        Click(user="7", item="50", time=START),
    ],
)
def test_encodings_of_one_event(event):
    assert export_state(build_recommender([event])) == export_state(
        build_recommender([make_click("7", "50")])
    )


def test_ids_are_text():
    assert (
        build_recommender([make_click("u", name) for name in ("007", "7", 7, "a/b")]).stats().items
        == 3
    )


def test_a_retry_counts_once_after_100_000_events():
    recommender = build_recommender([make_click("u", "a", id="once")], effort=0.01)
    recommender.learn([{"type": "forget", "user": "x", "id": str(n)} for n in range(100_000)])
    assert recommender.learn([make_click("u", "a", START + 1e7, id="once")]) == 0
    assert recommender.stats().clicks == 1


def test_an_item_event_changes_only_what_it_names():
    events = [make_item("a", "tea", title="Assam"), {"type": "item", "item": "a", "hidden": True}]
    view = build_recommender(events).item("a")
    assert (view.title, view.categories, view.hidden) == ("Assam", ["tea"], True)


@pytest.mark.parametrize("settings", [{"diversty": 1}, {"novelty": -1}, {"prior": "fame"}])
def test_an_invalid_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Recommender(**settings)
