"""The baselines: trending's incremental order equals a full sort, and random is uniform."""

import random
from collections import Counter, defaultdict

import pytest

from slatestream.config import Settings
from slatestream.events import Click, Item
from slatestream.reference import MODELS


@pytest.mark.parametrize("half_life", [3000, 40, 7, float("inf")])
def test_trending_equals_a_full_sort(half_life):
    """One heavy user exhausts the sorted top entries, and a half-life of 7 forces a rescale."""
    rng = random.Random(0)
    model = MODELS["trending"](Settings(), half_life=half_life)
    scores, seen_by_user, hidden_items, event_count = Counter(), defaultdict(set), set(), 0
    while event_count < 6000:
        events = []
        for _ in range(rng.choice([1, 1, 2, 30, 200])):
            user, item = rng.choice("aaaaaabc"), str(int(1500 * rng.random() ** 2))
            event_count += 1
            scores[item] += 2 ** (event_count / half_life)
            seen_by_user[user].add(item)
            events.append(Click(user=user, item=item))
        hidden_items ^= {item}
        model.learn([*events, Item(item=item, hidden=item in hidden_items)])
        user = rng.choice("abcd")
        eligible = scores.keys() - hidden_items - seen_by_user[user]
        assert model.recommend(user, 10) == sorted(eligible, key=lambda i: (-scores[i], i))[:10]


def test_trending_never_overflows():
    model = MODELS["trending"](Settings(repeats=True), half_life=1)
    for latest_item in "abcabc":
        model.learn([Click(user="u", item=latest_item)] * 1000)
        assert model.recommend("u", 1) == [latest_item]


def test_random_is_uniform_and_depends_on_the_seed():
    models = [MODELS["random"](Settings(seed=seed)) for seed in (0, 1)]
    for model in models:
        model.learn([Click(user="u", item=str(n)) for n in range(20) for _ in range(n + 1)])
    exposure_counts = Counter(
        item for time in range(1000) for item in models[0].recommend("v", 2, time=time)
    )
    assert len(exposure_counts) == 20
    assert 60 < min(exposure_counts.values()) <= max(exposure_counts.values()) < 140
    assert models[0].recommend("v", 10, time=0) != models[1].recommend("v", 10, time=0)
