"""A bounded history of metrics, in which older points are averaged over longer steps."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from slatestream.evaluation.online.series import MetricValues

POINTS_PER_TIER = 360
LIVE_STEPS = (1, 10, 240, 7_200)
"""Seconds per point of the tiers that cover 6 minutes, an hour, a day and 30 days."""
_SIGNIFICANT_DIGITS = 5


class Point(Struct, frozen=True, array_like=True):
    """The metrics at one x coordinate of the charts. It is stored as an array."""

    at: float
    """Unix seconds, or events into a replay."""
    metrics: MetricValues


class Tier:
    """Holds the latest points, about `step` apart."""

    def __init__(self, step: float) -> None:
        self.step = step
        self.points: deque[Point] = deque(maxlen=POINTS_PER_TIER)

    def get_points_after(self, at: float) -> list[Point]:
        """Return the points later than `at`."""
        return [point for point in self.points.copy() if point.at > at]

    def is_due(self, at: float) -> bool:
        """Return whether `at` is in a later step than the last point."""
        return not self.points or at // self.step > self.points[-1].at // self.step


class History:
    """Each tier is downsampled from the next finer one, so a restart loses no partial step."""

    def __init__(self, steps: Sequence[float] = LIVE_STEPS) -> None:
        self.tiers = [Tier(step) for step in steps]

    def add_metrics(self, at: float, metrics: MetricValues) -> list[tuple[Tier, Point]]:
        """Record `metrics` unless their step has a point, and return the new points."""
        finest = self.tiers[0]
        if not finest.is_due(at):
            return []
        new_points = []
        for finer, tier in pairwise(self.tiers):
            if finer.points and (step_index := finer.points[-1].at // tier.step) < at // tier.step:
                points = [point for point in finer.points if point.at // tier.step == step_index]
                if tier.is_due(points[-1].at):
                    tier.points.append(_average_points(points))
                    new_points.append((tier, tier.points[-1]))
        finest.points.append(Point(at, _round_values(metrics)))
        return [*new_points, (finest, finest.points[-1])]

    def select_tier(self, start: float) -> Tier:
        """Return the finest tier that covers all that was recorded from `start` on."""
        for tier in self.tiers[:-1]:
            if len(tier.points) < POINTS_PER_TIER or tier.points[0].at <= start + 2 * tier.step:
                return tier
        return self.tiers[-1]


def _average_points(points: Sequence[Point]) -> Point:
    values_by_series = defaultdict(list)
    for point in points:
        for series, value in point.metrics.items():
            values_by_series[series].append(value)
    means = {series: fmean(values) for series, values in values_by_series.items()}
    return Point(fmean(point.at for point in points), _round_values(means))


def _round_values(metrics: MetricValues) -> MetricValues:
    return {series: float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for series, value in metrics.items()}
