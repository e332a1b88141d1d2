"""Impressions and clicks are counted exactly, whatever their slate ids, order and rate."""

import random
from itertools import permutations

import numpy as np
import pytest

from slatestream import Recommender
from slatestream.events import digest_slate
from slatestream.models.ranking import join
from slatestream.state.schema.sizes import PENDING_CAPACITY
from tests.engine.support import (
    START,
    build_recommender,
    close_windows,
    get_tables,
    make_click,
    make_impression,
)

DAY = 86_400
FUNNEL = [
    make_impression("u", "s", ["a", "b"]),
    *(make_click("u", "b", START + 10 * weight, slate="s", weight=weight) for weight in (1, 2, 4)),
]


@pytest.mark.parametrize("events", [*permutations(FUNNEL)])
def test_a_click_a_cart_add_and_a_purchase_are_three_interactions_and_one_label(events):
    recommender = build_recommender(events)
    assert len(recommender.user("u").history) == recommender.item("b").clicks == 3
    assert recommender.stats().clicked_by_position[:2] == [0, 1]
    assert close_windows(recommender, START + DAY) == (2, 1)


@pytest.mark.parametrize("events", [*permutations(FUNNEL[:3])])
def test_each_label_is_reported_once_with_its_impression(events):
    attributions = []
    Recommender().learn(events, on_attribution=attributions.append)
    assert [(a.user, a.item, a.slate_digest, a.time) for a in attributions] == [
        ("u", "b", digest_slate("s"), START)
    ]


def make_visits(gap, clicked=range(5)):
    """Five visits to a list with a constant id."""
    times = [START + gap * visit for visit in range(5)]
    return (
        [make_impression("u", "home", ["a"], time) for time in times],
        [make_click("u", "a", times[visit] + 5, slate="home") for visit in clicked],
    )


@pytest.mark.parametrize("gap", [60, DAY])
@pytest.mark.parametrize("order", ["time", "impressions first", "clicks first", "each click first"])
def test_a_constant_slate_id_counts_every_visit(gap, order):
    impressions, clicks = make_visits(gap)
    events = {
        "time": sorted(impressions + clicks, key=lambda event: event["time"]),
        "impressions first": impressions + clicks,
        "clicks first": clicks + impressions,
        "each click first": [
            event for pair in zip(clicks, impressions, strict=True) for event in pair
        ],
    }[order]
    recommender = build_recommender(events)
    view, stats = recommender.item("a"), recommender.stats()
    assert (view.shown, view.clicks, stats.clicked_by_position[0]) == (5, 5, 5)
    assert close_windows(recommender, START + 10 * DAY)[1] == 5


def test_a_purchase_does_not_label_the_next_visit():
    impressions, clicks = make_visits(60, clicked=[0])
    purchase = clicks[0] | {"time": START + 30, "weight": 4}
    recommender = build_recommender([impressions[0], *clicks, purchase, *impressions[1:]])
    assert close_windows(recommender, START + DAY) == (5, 1)


def test_a_constant_slate_id_hides_no_history_from_the_ranker():
    def get_features(slate_ids):
        events = []
        for number, slate in enumerate(slate_ids):
            time, name = START + 60 * number, f"i{number}"
            events += [
                make_impression("u", slate, [name], time),
                make_click("u", name, time, slate=slate),
            ]
        return (
            get_tables(build_recommender(events)).pending_impressions.rows["features"][:5].tolist()
        )

    assert get_features(["home"] * 5) == get_features("abcde")


def test_an_item_listed_twice_counts_at_its_first_position():
    stats = build_recommender([make_impression("u", "s", ["a", "a", "b"])]).stats()
    assert stats.shown_by_position[:3] == [1, 0, 1]


def test_a_click_on_an_old_impression_of_the_same_item_is_counted_at_its_position():
    events = [
        make_impression("u", f"s{n}", ["a", "b"][:: 1 if n else -1], START + n) for n in range(99)
    ]
    stats = build_recommender([*events, make_click("u", "a", START + 100, slate="s0")]).stats()
    assert stats.clicked_by_position[:2] == [0, 1]


def test_a_rate_far_beyond_the_ring_is_counted_exactly_and_learned_steadily():
    """The ring sustains 8,700 shown items a second over this window, and gets 40,000."""
    rng, rate, window, width = np.random.default_rng(0), 400, 60, 100
    recommender = Recommender(join_window=window, effort=0.01)
    clicks_by_second = [[] for _ in range(200)]
    shown, clicked, example_counts = np.zeros(320, int), np.zeros(width, int), []
    for second in range(100):
        events = []
        for number in range(rate):
            user, slate, time = f"u{rng.integers(300)}", f"{second}-{number}", START + second
            rows = rng.permutation(len(shown) if second > 80 else 300)[:width]  # 20 are new
            events.append(make_impression(user, slate, [f"i{row}" for row in rows], time))
            shown[rows] += 1
            if rng.random() < 0.3:
                position, delay = rng.integers(20), rng.integers(-1, 50)
                clicked[position] += 1
                event = make_click(user, f"i{rows[position]}", time + max(delay, 0), slate=slate)
                if delay < 0:
                    events.insert(-1, event)
                else:
                    clicks_by_second[second + delay].append(event)
        recommender.learn(events + clicks_by_second[second])
        example_counts.append(sum(b.count for b in recommender.stats().click_calibration))
    recommender.learn([event for events in clicks_by_second[100:] for event in events])

    stats = recommender.stats()
    assert [recommender.item(f"i{row}").shown for row in range(320)] == shown.tolist()
    assert stats.clicked_by_position == clicked[:20].tolist()
    assert sum(stats.shown_by_position) == shown.sum()
    sustained = (PENDING_CAPACITY - join.PARAMS.max_burst) / window
    assert np.diff(example_counts[69::5]) == pytest.approx([5 * sustained] * 6, rel=0.2)
    example_count, click_count = close_windows(recommender, START + DAY)
    assert example_count == width * (stats.impressions - stats.unlearned["unsampled_impression"])
    assert click_count / example_count == pytest.approx(0.3 / width, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_bots_impressions_and_clicks_are_counted_and_not_learned(seed):
    rng = random.Random(seed)
    recommender = build_recommender([make_click("bot", "x", START + n) for n in range(2_100)])
    events = []
    for number in range(50):
        time, slate = START + 2_100 + number, str(number)
        events += [
            make_impression("bot", slate, ["a", "b"], time),
            make_click("bot", "b", time, slate=slate),
        ]
    recommender.learn(rng.sample(events, len(events)))
    assert (recommender.item("a").shown, recommender.item("b").clicks) == (50, 50)
    assert recommender.stats().clicked_by_position[:2] == [0, 50]
    assert close_windows(recommender, START + DAY) == (0, 0)
