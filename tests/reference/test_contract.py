"""The contract that every reference model satisfies."""

import random
import subprocess
import sys
from functools import cache

import polars as pl
import pytest
import torch
from msgspec.structs import replace

from slatestream.config import Settings
from slatestream.events import Click, Forget, Impression, Item, Merge, Purchase, Rating, User
from slatestream.reference import MODELS
from slatestream.simulators import replay

MODEL_NAMES = [name for name in MODELS if not name.startswith("prin-")] + ["prin-closeness"]
BASELINES = {"counting", "trending", "popular", "random"}
RANKED_BY_RATING = {"mf-biased", "als-ratings"}
ITEMS = [f"{genre}{number}" for genre in "ab" for number in range(12)]
NOW = 1e6

for_every_model = pytest.mark.parametrize("name", MODEL_NAMES)


@cache
def make_two_genre_events():
    """Return events in which each user gives 5 to eight items of one genre, and 1 to another's."""
    rng = random.Random(0)
    events = [Item(item=item, categories=[item[0]], time=0) for item in ITEMS]
    for user in range(60):
        liked_genre, other_genre = (ITEMS[:12], ITEMS[12:])[:: (-1) ** user]
        for item, value in [
            (rng.choice(other_genre), 1),
            *((item, 5) for item in rng.sample(liked_genre, 8)),
        ]:
            events.append(Rating(user=f"u{user}", item=item, value=value, time=60.0 * len(events)))
    return events


def train_model(name, events=None, *, batch_size=10_000, **settings):
    """Return a model whose only fit runs nine events before the end of `events`."""
    events = make_two_genre_events() if events is None else events
    model = MODELS[name](Settings(**settings))
    if hasattr(model, "expect"):
        interaction_count = sum(isinstance(event, Click | Rating) for event in events)
        model.expect(interaction_count - 9, 10**6)
    for start in range(0, len(events), batch_size):
        model.learn(events[start : start + batch_size])
    return model


get_cached_model = cache(train_model)


def get_slates(model):
    return [model.recommend(f"u{user}", 10, time=NOW) for user in (0, 1, 58, 59, 99)]


@for_every_model
def test_an_empty_log_gives_an_empty_slate(name):
    model = MODELS[name](Settings())
    model.learn([])
    assert model.recommend("u", 10, time=0) == []
    if hasattr(model, "predict"):
        assert 0 <= model.predict("u", "i") <= 5


@for_every_model
def test_a_slate_is_short_only_when_too_few_items_are_eligible(name):
    seen_items = {
        event.item for event in make_two_genre_events() if getattr(event, "user", None) == "u3"
    }
    assert len(set(get_cached_model(name).recommend("u3", 10, time=NOW)) - seen_items) == 10
    assert sorted(get_cached_model(name).recommend("u3", 100, time=NOW)) == sorted(
        set(ITEMS) - seen_items
    )


@for_every_model
def test_an_unknown_user_gets_a_full_slate(name):
    assert (
        len(set(get_cached_model(name).recommend("unknown-user", 10, time=NOW)) & set(ITEMS)) == 10
    )


@for_every_model
def test_slates_do_not_depend_on_batching_reads_or_torchs_global_seed(name):
    torch.manual_seed(1)
    torch_rng_state = torch.get_rng_state()
    model = train_model(name, batch_size=7)
    get_slates(model)
    assert get_slates(model) == get_slates(get_cached_model(name))
    assert torch.equal(torch_rng_state, torch.get_rng_state())


@pytest.mark.parametrize(
    "name", [name for name in MODEL_NAMES if name not in BASELINES | RANKED_BY_RATING]
)
def test_a_user_who_is_new_since_the_fit_gets_a_personalised_slate(name):
    model = train_model(name)
    for genre in "ab":
        model.learn(
            [Rating(user=genre, item=f"{genre}{n}", value=5, time=NOW + n) for n in range(4)]
        )
    genre_matches = [
        item[0] == genre for genre in "ab" for item in model.recommend(genre, 5, time=NOW + 60)
    ]
    # Unpersonalised slates match half at best: 12 of the 20 eligible items are of the other genre.
    assert sum(genre_matches) >= 7


@for_every_model
def test_new_items_hidden_items_and_forget_take_effect_immediately(name):
    model = train_model(
        name, [event for event in make_two_genre_events()[:100] if not isinstance(event, Item)]
    )
    eligible_before = set(model.recommend("unknown-user", 100, time=NOW))
    model.learn(
        [
            Click(user="new-user", item="new-item", time=NOW),
            Item(item="a1", hidden=True),
            Item(item="a1", title="Still hidden"),
            Item(item="catalogue-only"),
            Forget(user="u0"),
            Forget(user="absent-user"),
            User(user="u1", likes=["a"]),
            Impression(user="u1", slate="s", items=["never learned"], time=NOW),
        ]
    )
    expected_items = eligible_before - {"a1"} | {"catalogue-only"}
    assert set(model.recommend("new-user", 100, time=NOW)) == expected_items
    assert set(model.recommend("u0", 100, time=NOW)) == expected_items | {"new-item"}
    model.learn([Item(item="a1", hidden=False)])
    assert "a1" in model.recommend("u0", 100, time=NOW)


@for_every_model
def test_one_user_clicking_one_item_at_one_time(name):
    model = MODELS[name](Settings(repeats=True))
    model.learn([Click(user="u", item="i", time=0)] * 45)
    assert model.recommend("u", 10, time=0) == ["i"]


@pytest.mark.parametrize("name", ["rrn", "mf", "mf-biased", "als-ratings"])
def test_ratings_are_predicted_on_the_logs_scale(name):
    events = [
        replace(event, value=20.0 * event.value) if type(event) is Rating else event
        for event in make_two_genre_events()
    ]
    model = train_model(name, events, rating_scale=100.0)
    for user, item in [
        ("u0", "a0"),
        ("u59", "b0"),
        ("unknown-user", "a0"),
        ("u0", "?"),
        ("?", "?"),
    ]:
        assert 50 < model.predict(user, item) <= 100


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_slate_does_not_depend_on_later_events(name):
    """Two logs that differ only in their last ten items get the same slates before those items."""

    def replay_slates(last_items):
        rng = random.Random(1)
        items = [rng.choice(ITEMS) for _ in range(50)] + last_items
        frame = pl.DataFrame({"user": list("uvwxyz") * 10, "item": items, "time": range(60)})
        served_slates = []
        replay(
            frame,
            {"model": build_model},
            observer=lambda step: served_slates.extend(step.slates["model"]),
            score_last=0.25,
        )
        return served_slates

    def build_model(settings):
        model = MODELS[name](settings)
        model.refits = 2
        return model

    original, altered = replay_slates(ITEMS[:10]), replay_slates([f"later{n}" for n in range(10)])
    assert len(original) == 15
    assert original[:6] == altered[:6]


def test_the_engine_imports_no_reference_model_and_baselines_import_no_torch():
    engine_script = """
import sys
from slatestream import Recommender
Recommender()
assert "slatestream.reference" not in sys.modules
"""
    baselines_script = f"""
import sys
from slatestream.config import Settings
from slatestream.reference import MODELS
for name in {sorted(BASELINES)}:
    MODELS[name](Settings()).recommend("u")
assert "torch" not in sys.modules
"""
    for source in (baselines_script, engine_script):
        subprocess.run([sys.executable, "-c", source], check=True)


@for_every_model
def test_merged_ids_share_one_history_until_it_is_forgotten(name):
    model = train_model(name)
    events = make_two_genre_events()
    seen_items = {e.item for e in events if getattr(e, "user", None) in ("u0", "u1")}
    bought_item = min(set(ITEMS) - seen_items)
    model.learn([Merge(user="u0", source="u1", time=NOW)])
    model.learn([Purchase(user="u1", item=bought_item, value=1e3, time=NOW)])
    for user in ("u0", "u1"):
        assert set(model.recommend(user, 100, time=NOW)) == {*ITEMS} - seen_items - {bought_item}
    if hasattr(model, "predict"):
        assert model.predict("u0", "a0") == model.predict("u1", "a0")
    model.learn([Forget(user="u1", time=NOW)])
    for user in ("u0", "u1"):
        assert set(model.recommend(user, 100, time=NOW)) == set(ITEMS)
