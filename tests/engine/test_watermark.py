"""A few events cannot move the clock, a backfill cannot rewind it, and expiry follows it."""

import random

import pytest

from slatestream import Recommender
from tests.engine.support import (
    START,
    build_recommender,
    close_windows,
    make_click,
    make_impression,
    make_item,
)

HOUR, DAY = 3_600, 86_400


def make_visits(count, step, start=START, seed=0):
    """Impressions of ten items, each with a click a minute later, in time order."""
    rng, events = random.Random(seed), []
    for number in range(count):
        user, slate, time = f"u{rng.randrange(500)}", f"{start}-{number}", start + step * number
        items = [f"i{n}" for n in rng.sample(range(100), 10)]
        events += [
            make_impression(user, slate, items, time),
            make_click(user, items[0], time + 60, slate=slate),
        ]
    return sorted(events, key=lambda event: event["time"])


def count_examples(recommender):
    return sum(b.count for b in recommender.stats().click_calibration)


@pytest.mark.parametrize("lead", [2 * HOUR, 20 * DAY, 3_000 * DAY])
@pytest.mark.parametrize("index", [0, 8, 200])
@pytest.mark.parametrize("users", [["x"], [*"abcdefghij"], ["device"] * 60])
def test_a_few_events_ahead_change_neither_the_clock_nor_the_join(lead, index, users):
    events = make_visits(400, step=18)
    ahead = [make_click(user, "i0", events[index]["time"] + lead) for user in users]
    expected, recommender = (
        build_recommender(events),
        build_recommender(events[:index] + ahead + events[index:]),
    )
    assert recommender.stats().time == expected.stats().time
    assert count_examples(recommender) == pytest.approx(count_examples(expected), abs=100)
    assert close_windows(recommender, START + DAY) == (4_000, 400)


def test_an_established_clock_ignores_an_event_ahead_at_once():
    events = make_visits(50, step=18)
    assert (
        build_recommender([*events, make_click("x", "i0", START + 20 * DAY)]).stats().time
        == events[-1]["time"]
    )


def test_a_click_with_no_time_before_a_backfill_has_no_effect():
    recommender = build_recommender([{"type": "click", "user": "x", "item": "i0"}])
    events = make_visits(1_000, step=28 * DAY / 1_000, start=recommender.stats().time - 29 * DAY)
    recommender.learn(events)
    assert recommender.stats().time == events[-1]["time"]
    assert count_examples(recommender) == count_examples(build_recommender(events)) == 9_990


@pytest.mark.parametrize("age", [2 * DAY, 40 * DAY, 1_000 * DAY])
def test_a_backfill_neither_rewinds_the_clock_nor_closes_a_live_window(age):
    live = [*make_visits(50, step=1), make_impression("me", "open", ["i1"], START + 200)]
    old = [make_click(f"old{n % 300}", "i0", START - age + 30 * n) for n in range(5_000)]
    recommender = build_recommender(live + old, effort=0.05)
    assert recommender.stats().time == START + 200
    recommender.learn([make_click("me", "i1", START + 210, slate="open")])
    assert close_windows(recommender, START + DAY) == (501, 51)


def test_a_long_backfill_of_impressions_is_learned_behind_a_live_clock():
    live = make_visits(50, step=1)
    recommender = build_recommender(live + make_visits(9_000, 200, START - 30 * DAY), effort=0.05)
    assert recommender.stats().time == live[-1]["time"]
    assert count_examples(recommender) > 90_000


@pytest.mark.parametrize("silence", [8 * HOUR, 30 * DAY, 5_000 * DAY])
def test_the_clock_resumes_after_a_silence_and_no_window_closes_early(silence):
    events = make_visits(100, step=5) + make_visits(100, step=5, start=START + silence)
    recommender = build_recommender(events)
    assert recommender.stats().time == events[-1]["time"]
    assert close_windows(recommender, START + silence + DAY) == (2_000, 200)


def test_a_burst_of_absurd_times_is_undone():
    events = make_visits(200, step=18)
    absurd = [make_click(f"x{n}", "i0", 4e9) for n in range(200)]
    assert (
        build_recommender(events[:200] + absurd + events[200:]).stats().time == events[-1]["time"]
    )


def test_a_request_defaults_to_its_users_latest_event_until_the_clock_follows():
    recommender = build_recommender([*make_visits(50, step=1), make_click("u1", "i5", START + DAY)])
    assert recommender.recommend("u1") == recommender.recommend("u1", time=START + DAY)
    assert recommender.recommend_many(["u1", "u2"]) == [
        recommender.recommend(u) for u in ("u1", "u2")
    ]


@pytest.mark.parametrize("head_start", [0, 1_000])
def test_a_backfill_beside_live_traffic_expires_no_live_user(head_start):
    events = [make_click(f"live{n}", "a", START - 1) for n in range(head_start)]
    for second in range(600):
        for number in range(40 * second, 40 * second + 40):
            events.append(make_click(f"old{number % 4_000}", "b", START - 60 * DAY + 100 * number))
        events.append(make_click(f"live{second}", "a", START + second))
    recommender = build_recommender(events, user_expiry=7 * DAY, item_expiry=7 * DAY, effort=0.01)
    assert all(recommender.user(f"live{n}") for n in range(max(head_start, 600)))
    assert recommender.item("a").clicks == head_start + 600


@pytest.mark.parametrize("user_count", [1, 50])
@pytest.mark.parametrize("step", [1, 60, 600])
def test_idle_items_and_users_expire_on_time_at_any_rate(step, user_count):
    recommender = build_recommender(
        [make_click("idle", "idle")], item_expiry=HOUR, user_expiry=HOUR, effort=0.05
    )

    def run(first, last):
        times = range(first + step, last + 1, step)
        recommender.learn(
            [make_click(f"u{t // step % user_count}", "busy", START + t) for t in times]
        )
        served = "idle" in recommender.recommend().items
        return served, recommender.user("idle") is not None

    assert run(0, HOUR) == (True, True)
    assert run(HOUR, HOUR + 600) == (False, False)


def test_a_hidden_item_stays_hidden_through_expiry(tmp_path):
    events = [make_item("recalled", hidden=True), make_item("plain")]
    events += [make_click(f"u{n}", "busy", START + 60 * n) for n in range(100)]
    build_recommender(events, item_expiry=HOUR).save(tmp_path / "model")
    recommender, now = Recommender.load(tmp_path / "model"), START + 6_000
    assert recommender.item("recalled") is recommender.item("plain") is None
    recommender.learn([make_click("u", "recalled", now), make_click("u", "plain", now)])
    assert set(recommender.recommend().items) == {"busy", "plain"}
    recommender.learn([make_item("recalled", hidden=False, time=now)])
    assert "recalled" in recommender.recommend().items
