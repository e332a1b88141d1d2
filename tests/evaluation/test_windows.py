"""The sliding windows and the sampler of online evaluation, without a server."""

import math
import random

import pytest
from msgspec.structs import replace

from slatestream import Recommender
from slatestream.engine.results import Attribution, CalibrationBin
from slatestream.evaluation.metrics.ranking import estimate_accuracy
from slatestream.evaluation.online import impressions
from slatestream.evaluation.online.exposure import ExposureWindow
from slatestream.evaluation.online.feedback import FeedbackWindow
from slatestream.evaluation.online.quality import QualityWindow, ScoredEvent
from slatestream.evaluation.online.sampling import AdaptiveSampler
from slatestream.events import Click, Impression, Item, digest_slate

MISS = math.inf


def test_quality_is_replays_accuracy_of_the_latest_events():
    rng = random.Random(0)
    ranks = [1, 2, 7, 10, MISS, MISS]
    events = [ScoredEvent(rng.randrange(30), tuple(rng.choices(ranks, k=2))) for _ in range(900)]
    quality = QualityWindow(window_size=500)
    for start in range(0, 900, 90):
        quality.add_events(events[start : start + 90], at=start)
    metrics, latest = quality.compute_metrics(), events[-500:]
    groups = [event.user_group for event in latest]
    for column, model in enumerate(["default", "trending"]):
        accuracy = estimate_accuracy([event.ranks[column] for event in latest], groups)
        for name, key in (("hit_rate", "hit@10"), ("ndcg", "ndcg@10")):
            actual = [metrics[f'{name}{end}{{model="{model}"}}'] for end in ("", "_low", "_high")]
            expected = accuracy[key]
            assert actual == pytest.approx([expected.value, expected.low, expected.high])
    assert metrics["scored_events"] == 500
    assert "rating_error" not in metrics


def test_quality_separates_attributed_events_and_reports_the_sample_rate():
    quality = QualityWindow()
    quality.add_events([ScoredEvent(1, (1, MISS), is_attributed=True, sample_rate=0.5)] * 3, at=0)
    quality.add_events([ScoredEvent(2, (MISS, 3), rating_error=-2.0, sample_rate=0.25)], at=0)
    metrics = quality.compute_metrics()
    assert metrics["ndcg_lead"] == (3 - 0.5) / 4
    assert metrics["unprompted_ndcg_lead"] == -0.5
    assert metrics["prompted_share"] == 0.75
    assert metrics["sample_rate"] == 4 / (3 * 2 + 4)
    assert metrics["rating_error"] == 2


def test_drift_is_detected_only_where_the_hit_rate_shifts():
    rng, quality = random.Random(0), QualityWindow()
    for at, hit_rate in enumerate([0.4, 0.4, 0.05, 0.05, 0.5, 0.5]):
        ranks = rng.choices([1, MISS], [hit_rate, 1 - hit_rate], k=1500)
        quality.add_events([ScoredEvent(user, (rank, 1)) for user, rank in enumerate(ranks)], at)
    quality.add_events([ScoredEvent(7, (MISS, 1))] * 1500, at=6)  # one user's session of misses
    assert {(drift.at, drift.direction) for drift in quality.drifts} == {(2, "down"), (4, "up")}


@pytest.mark.parametrize("cost", [1e-4, 2e-2])
def test_the_sample_rate_falls_to_meet_its_budget_and_recovers(cost):
    now, spent_seconds, rng = 0.0, 0.0, random.Random(0)
    sampler = AdaptiveSampler(0.02, clock=lambda: now)
    for step in range(600_000):  # a minute at 10,000 events per second
        now += 1e-4
        if rng.getrandbits(64) < sampler.threshold:
            spent_seconds += cost
            sampler.charge_time(cost)
        if step % 5_000 == 0:
            sampler.recover_rate()
    assert 0.01 < spent_seconds / 60 < 0.03
    for _ in range(60):
        now += 0.5
        sampler.recover_rate()
    assert sampler.rate == 1


def test_click_rates_and_calibration_cover_only_the_window():
    empty_stats, window = Recommender().stats(), FeedbackWindow()
    assert window.compute_metrics(empty_stats) == {}
    padding = [0] * (len(empty_stats.shown_by_position) - 2)
    shown = clicked = 0
    for step in range(200):
        shown, clicked = shown + 500, clicked + (250 if step < 100 else 50)
        bins = [CalibrationBin(shown, shown * 0.3, clicked), *empty_stats.click_calibration[1:]]
        metrics = window.compute_metrics(
            replace(
                empty_stats,
                shown_by_position=[shown, shown, *padding],
                clicked_by_position=[clicked, 0, *padding],
                click_calibration=bins,
            )
        )
    assert metrics == pytest.approx(
        {
            "click_rate": 0.05,
            'position_click_rate{position="1"}': 0.1,
            'position_click_rate{position="2"}': 0,
            'calibration_error{ranker="click"}': 0.2,
        }
    )
    [point] = window.calibration_curves["click"]
    assert (point.predicted, point.observed) == pytest.approx((0.3, 0.1))


def test_a_control_group_gives_a_lift_in_clicks_over_a_bounded_window():
    window, size = impressions.ImpressionWindow(), impressions.PARAMS.window_size
    for n in range(size + 400):
        slate = f"control-{n}" if n % 4 == 0 else f"s{n}"
        impression = Impression(user=f"u{n}", slate=slate, items=["a", "b"], time=0)
        window.add_impression(impression, impressions.SampledSlates([], 1.0))
        if n % 8:
            window.count_click(Attribution(f"u{n}", "a", digest_slate(slate), 0))
    metrics = window.compute_metrics()
    assert metrics['clicks_per_slate{model="default"}'] == 1
    assert metrics['clicks_per_slate{model="trending"}'] == 0.5
    assert 0.4 < metrics["clicks_per_slate_lead_low"] < metrics["clicks_per_slate_lead"] == 0.5
    assert len(window.sampled_counts) == size
    assert window.get_latest("u399", "s399") is None
    assert window.count_click(Attribution("u399", "b", digest_slate("s399"), 0)) is None


def test_a_click_on_a_reused_slate_id_counts_on_the_impression_of_its_time():
    window = impressions.ImpressionWindow()
    for time in (1, 2):
        window.add_impression(Impression(user="u", slate="s", items=["a"], time=time), None)
    assert window.count_click(Attribution("u", "a", digest_slate("s"), 1.0)).time == 1
    assert window.get_latest("u", "s").click_count == 0


def test_exposure_of_known_slates():
    recommender = Recommender(exploration=0)
    recommender.learn([Item(item=n, categories=[c]) for n, c in zip("abcd", "xxyz", strict=True)])
    recommender.learn([Click(user=f"u{n}", item="a", time=n) for n in range(8)])
    window = ExposureWindow()
    window.add_slate(recommender, "u1", ["a", "b"])
    window.add_slate(recommender, "u1", ["a", "c"])
    window.add_slate(recommender, "unknown", [])
    window.probe_exploration(recommender)
    assert window.compute_metrics(recommender) == pytest.approx(
        {
            "categories_per_slate": 1.5,
            "intra_list": 0.5,
            "temporal": 0.5,
            "turnover": 0.5,
            "coverage": 0.75,
            "gini": 0.5,
            "novelty": 1.5,
            "new_item_share": 0.5,
            "exploration_share": 0,
        }
    )
    recommender.learn([Item(item="b", hidden=True)])
    window.add_slate(recommender, "u1", ["a"])
    assert window.compute_metrics(recommender)["coverage"] == 0.75
    assert window.refresh_recent_users(recommender) == ["u1"]
    recommender.forget("u1")
    assert window.refresh_recent_users(recommender) == []
