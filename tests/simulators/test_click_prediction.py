import json
import math
from itertools import product
from types import SimpleNamespace

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import InputError
from slatestream.cli import app
from slatestream.evaluation.metrics.classification import compute_terms
from slatestream.events import Click, Impression, Rating
from slatestream.simulators import chronological, generated_log, replay
from slatestream.simulators.click_prediction import CLICK_RATE_TABLE

START = 1_700_000_000


class FixedScores:
    """Gives fixed probabilities, and records the latest time that it had learned at each call."""

    def __init__(self, scores):
        self.scores, self.times, self.calls = scores, [], []

    def learn(self, events):
        self.times += [event.time for event in events]

    def recommend(self, user, k, *, time):
        return []

    def rerank(self, user, items, *, time):
        self.calls.append((time, items, len(self.times)))
        known = [item for item in items if item in self.scores]
        return SimpleNamespace(items=known, scores=[self.scores[item] for item in known])


def make_frame(impression_count, seed=0):
    """Each user clicks mostly the items of their own parity, which no item's rate can tell."""
    rng = np.random.default_rng(seed)
    rows = [
        (
            user,
            item,
            START + 600 * n,
            rng.random() < (0.5 if user % 2 == item % 2 else 0.03),
            f"c{item % 2}",
        )
        for n, user in enumerate(rng.integers(20, size=impression_count).tolist())
        for item in rng.choice(30, 4, replace=False).tolist()
    ]
    return pl.DataFrame(rows, ["user_id", "item_id", "ts", "click", "category"], orient="row")


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.booleans()), max_size=20))
def test_terms_average_to_the_definitions(rows):
    rows += [(0.3, True), (0.5, False)]
    terms = compute_terms(*map(np.array, zip(*rows, strict=True)))
    pairs = product((p for p, y in rows if y), (p for p, y in rows if not y))
    assert terms["auc"].mean() == pytest.approx(np.mean([(a > b) + (a == b) / 2 for a, b in pairs]))
    losses = [-math.log(p if y else 1 - p) for p, y in rows]
    assert terms["log_loss"].tolist() == pytest.approx(losses)


def test_one_class_has_no_auc():
    assert list(compute_terms(np.array([0.2, 0.4]), np.array([False, False]))) == ["log_loss"]


def test_metrics_of_a_small_log_equal_their_closed_forms(tmp_path):
    events = [Click(user=f"u{n % 2}", item=f"i{n}", time=START + n) for n in range(20)]
    events += [
        Impression(user="u0", slate="s", items=["a", "b"], time=START + 100),
        Click(user="u0", item="a", slate="s", time=START + 200),  # unknown to the next impression
        Impression(user="u1", slate="t", items=["b", "a"], time=START + 200),
        Click(user="u1", item="b", time=START + 210),
        Rating(user="u1", item="a", value=1, slate="t", time=START + 220),  # a dislike
        Impression(user="u0", slate="v", items=["a", "c"], time=START + 300),
    ]
    (path := tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    result = replay(path, {"fixed": lambda _: FixedScores({"a": 0.6, "b": 0.2})}).click_prediction
    assert (result.impressions, result.shown, result.clicks) == (3, 6, 2)
    assert list(result.models) == ["fixed", CLICK_RATE_TABLE]
    fixed, table = result.models.values()
    # The overall rate is 1/2, 1/4 and 3/6 at the three impressions, and the last replaces "c".
    assert (fixed.unscored, fixed.metrics["auc"].value) == (1, pytest.approx(3.5 / 8))
    likelihoods = [0.6, 0.8, 0.4, 0.2, 0.4, 0.5]
    assert fixed.metrics["log_loss"].value == pytest.approx(-np.log(likelihoods).mean())
    table_likelihoods = [0.5, 0.5, 7 / 9, 2 / 9, 0.5, 0.5]
    assert table.metrics["log_loss"].value == pytest.approx(-np.log(table_likelihoods).mean())
    difference = fixed.against[CLICK_RATE_TABLE]["auc"].value
    assert difference == pytest.approx(fixed.metrics["auc"].value - table.metrics["auc"].value)


@pytest.mark.parametrize("block", [1, 7, 2_000])
def test_impression_is_scored_after_all_earlier_events_and_no_others(block, monkeypatch):
    monkeypatch.setattr(chronological, "_BLOCK_SIZE", block)
    frame = make_frame(80).with_columns(pl.col("ts") // 1_500)
    model = FixedScores({})
    result = replay(frame, {"spy": lambda _: model}, score_last=1)
    assert len(model.calls) == result.click_prediction.impressions > 70
    assert result.click_prediction.shown == len(frame)
    for time, items, learned_count in model.calls:
        assert learned_count == sum(other < time for other in model.times)
        assert items == sorted(items)


def test_max_slates_bounds_the_impressions():
    result = replay(make_frame(200), {"spy": lambda _: FixedScores({})}, max_slates=10)
    assert result.click_prediction.impressions == 10


def test_score_that_is_not_a_probability_is_rejected():
    with pytest.raises(InputError, match=r"'logits'.*from 0 to 1"):
        replay(make_frame(80), {"logits": lambda _: FixedScores({"3": -2.0})})


def test_log_without_impressions_has_no_click_prediction():
    assert replay(generated_log(1_000), ["trending"]).summary()["click_prediction"] is None


def test_command_reports_the_engine_beside_the_table(tmp_path, capsys):
    make_frame(1_500).write_csv(path := tmp_path / "shown.csv")
    report = tmp_path / "report.html"
    app(["replay", str(path), "--json", "--report", str(report)], result_action="return_value")
    models = json.loads(capsys.readouterr().out)["click_prediction"]["models"]
    assert models["default"]["against"][CLICK_RATE_TABLE]["intervals"]["auc"][0] > 0.1
    assert models["default"]["log_loss"] < models[CLICK_RATE_TABLE]["log_loss"]
    page = report.read_text(encoding="utf-8")
    assert "Click prediction" in page
    assert f"{models['default']['auc']:.4f} ±" in page


def test_click_on_a_reused_slate_id_belongs_to_its_latest_impression(tmp_path):
    events = [Click(user=f"u{n % 2}", item=f"i{n}", time=START + n) for n in range(20)]
    events += [Impression(user="u0", slate="home", items=["a"], time=START + n) for n in (30, 40)]
    events += [Click(user="u0", item="a", slate="home", time=START + 45)]
    (path := tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    result = replay(path, {"fixed": lambda _: FixedScores({})})
    clicks = result.click_prediction
    assert (clicks.impressions, clicks.clicks) == (2, 1)
    expected = -(math.log(1 / 2) + math.log(1 / 3)) / 2  # the first is not clicked, the second is
    assert clicks.models["fixed"].metrics["log_loss"].value == pytest.approx(expected)
    assert result.models["fixed"].curve[-1].time == START + 40
