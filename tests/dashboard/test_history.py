"""The downsampled history of metrics."""

from slatestream.dashboard.history import POINTS_PER_TIER, History


def test_history_is_bounded_and_coarser_tiers_hold_means():
    history = History(steps=(1, 10, 100))
    for half_second in range(10_000):
        history.add_metrics(half_second / 2, {"clock": half_second / 2})
    seconds, tens, hundreds = history.tiers
    assert [len(tier.points) for tier in history.tiers] == [POINTS_PER_TIER, POINTS_PER_TIER, 49]
    assert [point.at for point in hundreds.points][:2] == [49.5, 149.5]
    assert all(p.at == p.metrics["clock"] for tier in history.tiers for p in tier.points)
    assert [history.select_tier(5_000 - span) for span in (300, 3_600, 4_000)] == history.tiers
    assert seconds.get_points_after(4_997) == [*seconds.points][-2:]
    assert tens.points[-1].at == 4_984.5


def test_history_closes_every_tier_after_downtime_and_ignores_an_earlier_time():
    history = History()
    history.add_metrics(100, {"x": 1})
    history.add_metrics(101, {"x": 3})
    assert history.add_metrics(50, {"x": 9}) == []
    added = history.add_metrics(1_000_000, {"x": 5})
    assert [(t.step, p.metrics["x"]) for t, p in added] == [(10, 2), (240, 2), (7_200, 2), (1, 5)]
    assert history.select_tier(0) is history.tiers[0]
