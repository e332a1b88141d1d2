import math
import random
from itertools import accumulate

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import InputError, Recommender
from slatestream.evaluation.metrics.intervals import Estimate
from slatestream.events import Click, Impression, Item, Rating
from slatestream.logs import read_log
from slatestream.simulators import chronological, generated_log, replay


def build_frame(rows):
    return pl.DataFrame(
        rows, schema=["user", "item", "time", "rating"][: len(rows[0])], orient="row"
    )


def strip_timings(result):
    """Return each model's result with its timings set to 0."""
    return {
        name: msgspec.structs.replace(model, seconds=0, events_per_second=0)
        for name, model in result.models.items()
    }


class FixedModel:
    """Returns a fixed slate and rating, and records how much it had learned at each request."""

    def __init__(self, slate=("a", "b")):
        self.slate, self.learned, self.requests = slate, [], []

    def learn(self, events):
        self.learned += [event for event in events if isinstance(event, Click | Rating)]

    def recommend(self, user, k, *, time):
        self.requests.append((user, time, len(self.learned)))
        return self.slate

    def predict(self, user, item):
        return 3.0

    def expect(self, scored_from, total):
        self.expected_counts = scored_from, total, len(self.learned)


@pytest.fixture(scope="module")
def log():
    return generated_log(5_000)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.sampled_from([0, 0, 0, 1]), min_size=100, max_size=100), st.integers(1, 40))
def test_a_slate_follows_all_earlier_events_and_no_others(gaps, block_size):
    times = [1_700_000_000 + time for time in (-2, -1, *accumulate(gaps))]
    rows = [(f"u{index % 3}", f"i{index}", time) for index, time in enumerate(times)]
    model = FixedModel()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chronological, "_BLOCK_SIZE", block_size)
        replay(build_frame(rows), {"spy": lambda _: model}, score_last=1)
    assert model.expected_counts == (0, len(rows), 0)
    assert sorted((event.user, event.item, event.time) for event in model.learned) == sorted(rows)
    assert sorted(model.requests) == sorted(
        {(user, time, sum(other < time for other in times)) for user, _, time in rows}
    )


def test_metrics_of_a_small_log_equal_their_closed_forms():
    start = 1_700_000_000
    past = [("old", f"i{index}", start + index, 3.0) for index in range(96)]
    scored = [
        ("old", "a", start + 100, 5.0),  # rank 1
        ("old", "b", start + 100, 3.0),  # rank 2, on the same slate
        ("new", "b", start + 101, 3.0),  # rank 2
        ("new", "z", start + 102, 1.0),  # a miss
    ]
    result = replay(build_frame(past + scored), {"fixed": lambda _: FixedModel()}, score_last=0.04)
    rank_2_gain = 1 / math.log2(3)
    fixed = result.summary()["models"]["fixed"]
    assert (result.events, result.users, result.items) == (100, 2, 99)
    assert (result.scored, result.slates, result.sample_rate) == (4, 3, 1)
    assert result.scored_by_group == {"new_users": 2, "returning_users": 2, "new_items": 4}
    assert (fixed["hit@10"], fixed["mrr@10"]) == (0.75, 0.5)
    assert fixed["ndcg@10"] == pytest.approx((1 + 2 * rank_2_gain) / 4)
    assert fixed["new_users"]["ndcg@10"] == pytest.approx(rank_2_gain / 2)
    assert fixed["returning_users"]["ndcg@10"] == pytest.approx((1 + rank_2_gain) / 2)
    assert fixed["rmse"] == pytest.approx(2**0.5)
    assert (fixed["coverage"], fixed["turnover"], fixed["intra_list"]) == (2 / 99, 0, None)
    assert [(point["events"], point["hit@10"]) for point in fixed["curve"]] == [
        (98, 1),
        (99, 1),
        (100, 0),
    ]
    assert fixed["against"]["trending"]["hit@10"] == 0.5  # trending knows "b" the second time


def test_a_log_with_nothing_to_learn_scores_at_chance_though_its_ties_are_sorted():
    rng, items, tie_count = random.Random(0), 200, 20
    rows = [
        (f"u{second}", f"{item:03}", 1_700_000_000 + second)
        for second in range(600)
        for item in sorted(rng.sample(range(items), tie_count))
    ]
    result = replay(build_frame(rows), score_last=0.5)
    for model in result.models.values():
        assert model.accuracy["hit@10"].value == pytest.approx(10 / items, abs=0.01)


def test_shuffling_the_rows_changes_nothing(log, tmp_path):
    rows = log.interactions.select("user", "item", time=pl.col("time") // 600 * 600, rating="value")
    results = []
    for name, order in {
        "sorted": rows,
        "mixed": rows.sample(fraction=1, shuffle=True, seed=1),
    }.items():
        order.write_csv(tmp_path / f"{name}.csv")
        results.append(strip_timings(replay(tmp_path / f"{name}.csv")))
    assert results[0] == results[1]


def test_the_engine_beats_trending_on_a_generated_log():
    result = replay(generated_log(20_000))
    assert result.models["default"].against["trending"]["ndcg@10"].low > 0
    assert "generated" in result.notes[0]


def test_scoring_leaves_the_engine_as_plain_learning_would(log):
    replayed, plain = Recommender(), Recommender()
    replay(log, {"engine": lambda _: replayed})
    plain.learn(log.events())
    assert replayed.stats().events == plain.stats().events
    for user in log.users[:20]:
        assert replayed.recommend(user) == plain.recommend(user)


def test_identical_models_have_a_lift_of_zero(log):
    result = replay(log, {"copy": "trending"})
    assert result.models["copy"].accuracy["hit@10"].value > 0
    assert set(result.models["copy"].against["trending"].values()) == {Estimate(0, 0, 0)}


def test_a_sample_is_reported_and_every_event_is_still_learned(log):
    model = FixedModel()
    result = replay(log, {"spy": lambda _: model}, max_slates=300)
    unsampled = replay(log, ["trending"], max_slates=None)
    assert (result.slates, len(model.requests), len(model.learned)) == (300, 300, len(log))
    assert result.sample_rate == result.scored / unsampled.scored
    assert "sample" in result.notes[-1]
    assert "sample" not in unsampled.notes[-1]
    sampled = result.models["trending"].accuracy["hit@10"]
    assert sampled.low < unsampled.models["trending"].accuracy["hit@10"].value < sampled.high


def test_an_observer_sees_each_event_and_slate_once(log):
    updates = []
    result = replay(log, ["trending"], score_last=0.7, observer=updates.append)
    assert [progress.done for progress in updates] == [2_000, 4_000, 5_000]
    assert [event for progress in updates for event in progress.events] == log.events()
    assert sum(len(progress.slates["trending"]) for progress in updates) == result.slates
    ranks = np.concatenate([progress.ranks["trending"] for progress in updates])
    assert len(ranks) == sum(len(progress.scored_users) for progress in updates) == result.scored
    assert (ranks <= 10).mean() == pytest.approx(result.models["trending"].accuracy["hit@10"].value)


def test_repeats_come_from_the_log_unless_overridden():
    log = read_log(build_frame([(f"u{i % 7}", f"i{i % 7}", 1_700_000_000 + i) for i in range(200)]))
    for overrides, hit in [({}, 1), ({"repeats": False}, 0)]:
        result = replay(log, ["trending"], settings=overrides)
        assert (result.repeats, result.models["trending"].accuracy["hit@10"].value) == (hit, hit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"score_last": 0}, "share to score"),
        ({"score_last": math.nan}, "share to score"),
        ({"max_slates": -1}, "number of slates"),
        ({"settings": {"novelty": -1}}, "novelty"),
        ({"models": ["trendy"]}, "unknown model 'trendy'; choose from default, .*trending"),
        ({"models": ["no_such_module:make"]}, "cannot load"),
        ({"models": ["math:pi"]}, "neither a class nor a function"),
        ({"models": {"invalid": lambda _: object()}}, "'invalid': object has no `learn`"),
        ({"models": {"invalid": lambda _: FixedModel(["a", "a"])}}, "different ids"),
        ({"models": {"invalid": lambda _: FixedModel([1, 2])}}, "as strings"),
        ({"models": {"invalid": lambda _: FixedModel(list("abc"))}, "k": 2}, "up to 2"),
        ({"models": {"invalid": lambda _: FixedModel(None)}}, "list of item ids"),
        ({"models": {"invalid": lambda _: FixedModel({"a": 0.5})}}, "list of item ids"),
    ],
)
def test_invalid_arguments_and_models_are_rejected(log, options, message):
    with pytest.raises(InputError, match=message):
        replay(log, **{"models": ["trending"]} | options)


def test_a_log_that_cannot_be_scored_says_why():
    log = read_log(build_frame([(f"u{i}", f"i{i % 9}", 1_700_000_000) for i in range(200)]))
    with pytest.raises(InputError) as error:
        replay(log)
    assert str(error.value) == log.unscorable


def test_a_generated_log_is_seeded_and_skewed():
    log = generated_log(20_000, seed=1)
    rows = log.interactions
    assert rows.equals(generated_log(20_000, seed=1).interactions)
    assert len(log) == rows.n_unique(["user", "item"]) == 20_000
    assert set(rows["value"]) == {1, 2, 3, 4, 5}
    assert all(log.catalogue[item].title for item in log.items)
    for column in ("user", "item"):
        counts = rows[column].value_counts(sort=True)["count"]
        assert counts.head(len(counts) // 5).sum() > 0.5 * len(log)
        assert set(rows[column].tail(4_000)) - set(rows[column].head(16_000))
    with pytest.raises(InputError, match="1,000 to"):
        generated_log(10)


def test_a_batch_model_is_told_how_much_precedes_its_first_slate():
    model = FixedModel()
    rows = [(f"u{i % 7}", f"i{i}", 1_700_000_000 + i // 30) for i in range(100)]
    replay(build_frame(rows), {"spy": lambda _: model})
    assert (model.expected_counts, model.requests[0][2]) == ((60, 100, 0), 60)


def test_a_logs_own_item_events_keep_their_order_and_count_in_coverage(tmp_path):
    start = 1_700_000_000
    events = [Click(user=f"u{i % 3}", item=f"i{i}", time=start + i) for i in range(38)]
    events += [Item(item=item, categories=[item], time=start + 35) for item in "ab"]
    (tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))

    class NewItemsModel(FixedModel):
        def learn(self, events):
            self.slate = [*self.slate, *(e.item for e in events if isinstance(e, Item))]

    updates = []
    result = replay(
        tmp_path / "log.jsonl", {"new": lambda _: NewItemsModel([])}, observer=updates.append
    )
    assert updates[0].slates["new"] == [[]] * 6 + [["a", "b"]] * 2
    assert result.models["new"].diversity.coverage == 2 / 40


def test_only_ratings_have_an_error(tmp_path):
    events = [
        Rating(user=f"u{i % 3}", item=f"i{i}", value=5, time=1_700_000_000 + i)
        if i % 2
        else Click(user=f"u{i % 3}", item=f"i{i}", time=1_700_000_000 + i)
        for i in range(20)
    ]
    (tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    updates = []
    result = replay(
        tmp_path / "log.jsonl", {"fixed": lambda _: FixedModel()}, observer=updates.append
    )
    np.testing.assert_equal(
        updates[0].errors, {"fixed": [np.nan, -2] * 2, "trending": [np.nan] * 4}
    )
    assert (result.models["fixed"].rmse.value, result.models["trending"].rmse) == (2, None)


def test_clicks_on_a_logged_slate_are_scored_as_of_its_impression(tmp_path):
    start = 1_700_000_000
    events = [Click(user=f"u{i % 3}", item=f"i{i}", time=start + i) for i in range(20)]
    events += [
        Impression(user="u0", slate="s", items=["a", "b", "c"], time=start + 100),
        Click(user="u0", item="a", slate="s", time=start + 110),
        Click(user="u1", item="a", slate="s", time=start + 115),  # another user's slate
        Click(user="u0", item="b", slate="s", time=start + 120),
        Click(user="u0", item="d", time=start + 130),
        Click(user="u0", item="c", slate="s", time=start + 9_000),  # after the join window
    ]
    (tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    model = FixedModel()
    result = replay(tmp_path / "log.jsonl", {"spy": lambda _: model})
    requests = [(user, time - start, learned) for user, time, learned in model.requests]
    assert requests == [("u0", 100, 20), ("u1", 115, 21), ("u0", 130, 23), ("u0", 9_000, 24)]
    assert (result.scored, result.models["spy"].accuracy["hit@10"].value) == (5, 0.6)
