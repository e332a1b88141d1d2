"""What holds for every stream of events."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from slatestream import Recommender
from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    export_state,
    make_click,
    make_clustered_events,
    make_impression,
    make_item,
    make_mixed_events,
)

DAY = 86_400
SETTINGS = [
    {},
    {"repeats": True, "prior": "pagerank"},
    {"user_expiry": 2_000, "item_expiry": 9_000, "effort": 0.3},
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_state_does_not_depend_on_how_events_are_split(seed, settings):
    events = make_mixed_events(20_000 if "user_expiry" in settings else 2_000, seed, items=400)
    cuts = [0, *sorted(random.Random(seed).sample(range(len(events)), 900)), len(events)]
    split = Recommender(**settings)
    for first, last in pairwise(cuts):
        split.learn(events[first:last])
    whole = Recommender(**settings)
    whole.learn(events)
    assert export_state(split) == export_state(whole)


def test_the_seed_matters():
    first, second = (
        build_recommender(make_clustered_events(), seed=seed).recommend("u0") for seed in (0, 1)
    )
    assert first.scores != second.scores


def test_reads_change_nothing():
    events = make_mixed_events(2_000)
    read, unread = Recommender(), Recommender()
    for first in range(0, len(events), 100):
        for each in (read, unread):
            each.learn(events[first : first + 100])
        for user in ("u1", "stranger", None):
            assert read.recommend(user) == read.recommend(user)
            read.recommend(user, explain=True, history=["i1"], pending=events[-30:])
            read.rerank(user, ["i0", "i1", "unknown"])
            read.predict(user, "unknown")
        read.recommend_many(["u1", "other"])
        read.similar("i0")
        read.trending(user="u2")
        read.user("u1")
    assert export_state(read) == export_state(unread)


def test_an_event_reaches_the_next_slate():
    recommender = build_recommender(make_clustered_events())
    steps = recommender.stats().training_steps
    for cluster in "ab":
        recommender.learn([make_click(cluster, f"{cluster}0", recommender.stats().time)])
        assert {name[0] for name in recommender.recommend(cluster, 5).items} == {cluster}
    assert recommender.stats().training_steps <= steps + 1


def test_a_quiet_site_trains_within_a_day():
    recommender = build_recommender(assign_times([make_click("u", name) for name in "abc"]))
    assert recommender.stats().training_steps == 0
    recommender.learn([make_click("u", "d", START + DAY)])
    assert recommender.stats().training_steps == 1


@pytest.mark.parametrize("absurd", [253_402_300_799, 0, -60_000_000_000])
@pytest.mark.parametrize("position", [0, 1_000])
def test_one_absurd_time_moves_no_clock(absurd, position):
    events = make_clustered_events()
    events.insert(80 + position, make_click("odd", "a0", absurd))
    recommender = build_recommender(events)
    assert recommender.stats().time == events[-1]["time"]
    assert {name[0] for name in recommender.recommend("u1", 5).items} == {"b"}
    assert all(0 < score < 1 for score in recommender.recommend("odd").scores)


def test_times_keep_their_fractions():
    recommender = build_recommender([make_click("u", "a", START + 0.001)])
    assert recommender.user("u").history[0].time == START + 0.001


def test_item_and_forget_events_move_no_clock():
    later = {"time": START + DAY}
    events = [make_click("u", "a"), make_item("b") | later, {"type": "forget", "user": "x"} | later]
    assert build_recommender(events).stats().time == START


def test_a_bot_does_not_take_over():
    events = make_clustered_events()
    flood = assign_times([make_click("bot", "spam")] * 20_000, events[-1]["time"], 0.1)
    recommender = build_recommender(events + flood)
    assert recommender.item("spam").recent_clicks < 20
    assert {name[0] for name in recommender.recommend("u1", 5).items} == {"b"}


def test_extreme_values_leave_scores_finite():
    events = [
        make_item("big", vector=[1e30, -1e30]),
        make_item("zero", vector=[0, 0]),
        *make_clustered_events(40),
    ]
    events += [make_click(f"u{n}", "big", weight=100) for n in range(300)]
    events += [make_click(f"u{n}", "zero", weight=1e-300) for n in range(300)]
    slate = build_recommender(events).recommend(
        "u1", 50, diversity=100, exploration=100, novelty=100
    )
    assert len(set(slate.items)) == 50 and all(map(math.isfinite, slate.scores))


def test_state_grows_no_faster_than_the_catalogue():
    def size(items):
        events = assign_times([make_click(f"u{n // 10}", f"i{n}") for n in range(items)])
        tables = export_state(build_recommender(events, effort=0.1)).values()
        return sum(len(row) for table in tables for row in table.values())

    assert size(8_000) < 4.1 * size(2_000)


def test_a_checkpoint_holds_only_what_changed():
    recommender = build_recommender(make_clustered_events())
    recommender.changes()
    assert recommender.changes().keys() == {"header"}
    recommender.learn([make_impression("u3", "s", ["a1"], recommender.stats().time)])
    changes = recommender.changes()
    assert len(changes["users"]) == len(changes["items"]) == 1


def test_many_slates_at_once_equal_single_ones():
    recommender, users = (
        build_recommender(make_mixed_events(2_000), exploration=1),
        [f"u{n}" for n in range(200)],
    )
    assert recommender.recommend_many(users, 7) == [recommender.recommend(u, 7) for u in users]


def test_threads_can_share_a_recommender():
    events, shared = make_mixed_events(3_000), Recommender()
    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(lambda: [shared.recommend(f"u{n % 30}") for n in range(2_000)])
        for event in events:
            shared.learn([event])
    assert all(len(set(slate.items)) == len(slate.items) for slate in reading.result())
    alone = Recommender()
    alone.learn(events)
    assert export_state(shared) == export_state(alone)
