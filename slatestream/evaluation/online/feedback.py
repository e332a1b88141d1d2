"""Click-through rates and calibration, from differences of the engine's cumulative counters."""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike, NDArray

from slatestream.engine.results import Stats
from slatestream.evaluation.online.series import MetricValues, format_series_name


class Hyperparameters(NamedTuple):
    window_size: int = 20_000
    """Shown items, or labeled examples, behind each metric."""
    snapshots_per_window: int = 50
    """The window slides in steps of its size divided by this."""
    min_bin_size: int = 20
    """Examples that a bin needs to be a point of a calibration curve."""


PARAMS = Hyperparameters()


class CalibrationPoint(Struct, frozen=True):
    """The mean predicted probability and the observed rate of `count` examples."""

    predicted: float
    observed: float
    count: float


class CounterWindow:
    """Gives the increase of a table of counters, while its first column grew by `window_size`."""

    def __init__(self) -> None:
        self._snapshots: deque[NDArray[np.float64]] = deque()

    def compute_increase(self, counters: ArrayLike) -> NDArray[np.float64]:
        """Record `counters`, and return their increase. The first increase is from zero."""
        table, snapshots = np.array(counters, np.float64), self._snapshots
        count = table[:, 0].sum()
        if not snapshots or count < snapshots[-1][:, 0].sum():  # a replica may have been rewound
            snapshots.clear()
            snapshots.append(np.zeros_like(table))
        if count >= snapshots[-1][:, 0].sum() + PARAMS.window_size / PARAMS.snapshots_per_window:
            snapshots.append(table)
        while len(snapshots) > 1 and count - snapshots[1][:, 0].sum() >= PARAMS.window_size:
            snapshots.popleft()
        return table - snapshots[0]


class FeedbackWindow:
    """Measures how often shown items were clicked, and how well the rankers predicted that."""

    def __init__(self) -> None:
        self.calibration_curves: dict[str, list[CalibrationPoint]] = {}
        """The curve of each ranker that has one, as of the last `compute_metrics`."""
        self._position_window = CounterWindow()
        self._ranker_windows = {"click": CounterWindow(), "choice": CounterWindow()}

    def compute_metrics(self, totals: Stats) -> MetricValues:
        """Record `totals`, and return the metrics of the window."""
        return self._compute_click_rates(totals) | self._compute_calibration(totals)

    def _compute_click_rates(self, totals: Stats) -> MetricValues:
        counts = self._position_window.compute_increase(
            np.column_stack([totals.shown_by_position, totals.clicked_by_position])
        )
        metrics = {
            format_series_name("position_click_rate", position=position): clicked / shown
            for position, (shown, clicked) in enumerate(counts.tolist(), 1)
            if shown
        }
        shown, clicked = counts.sum(axis=0).tolist()
        return metrics | {"click_rate": clicked / shown} if shown else {}

    def _compute_calibration(self, totals: Stats) -> MetricValues:
        metrics, curves = {}, {}
        for ranker, window in self._ranker_windows.items():
            cumulative_bins = getattr(totals, f"{ranker}_calibration")
            bins = window.compute_increase(list(map(structs.astuple, cumulative_bins)))
            curve = [
                CalibrationPoint(predicted / count, observed / count, count)
                for count, predicted, observed in bins.tolist()
                if count >= PARAMS.min_bin_size
            ]
            if curve:
                curves[ranker] = curve
                counts, predicted_sums, observed_sums = bins.T
                error = float(np.abs(predicted_sums - observed_sums).sum() / counts.sum())
                metrics[format_series_name("calibration_error", ranker=ranker)] = error
        self.calibration_curves = curves
        return metrics
