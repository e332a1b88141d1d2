"""Accuracy and lift over a sliding window of scored events, and drift in the hit rate."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from river import drift

from slatestream.evaluation.metrics.intervals import estimate_rmse
from slatestream.evaluation.metrics.ranking import (
    STANDARD_CUTOFF,
    compute_gains,
    estimate_accuracy,
    estimate_lift,
)
from slatestream.evaluation.online.series import MetricValues, expand_estimate
from slatestream.evaluation.protocol import BASELINE, ENGINE


class Hyperparameters(NamedTuple):
    window_size: int = 2_000
    """Scored events behind each live metric."""
    max_drift_count: int = 50
    """The latest drifts that are kept."""
    drift_user_spacing: int = 2
    """The drift detector skips an event if one of its last this many was by the same user."""


PARAMS = Hyperparameters()


class ScoredEvent(Struct, frozen=True, array_like=True, gc=False):
    """A click or rating, scored against slates from before it. It is stored as an array."""

    user_group: int
    """The bootstrap's resampling unit. Many users share one, so it identifies none of them."""
    ranks: tuple[float, ...]
    """The item's rank on each model's slate, or infinity for a miss."""
    rating_error: float = math.nan
    """The engine's predicted rating minus the actual one, or NaN for a click."""
    is_attributed: bool = False
    """Whether it names a slate, or the engine joined it to an impression."""
    sample_rate: float = 1.0
    """Its probability of being sampled."""


class Drift(Struct, frozen=True):
    """A shift in the engine's hit rate. It is stored under these field names."""

    at: float
    """Unix seconds, or events into a replay."""
    direction: Literal["up", "down"]


class QualityWindow:
    """Computes replay's metrics on the latest events. `models` needs `ENGINE` and `BASELINE`."""

    def __init__(
        self,
        models: Sequence[str] = (ENGINE, BASELINE),
        k: int = STANDARD_CUTOFF,
        window_size: int = PARAMS.window_size,
    ) -> None:
        self.models, self.cutoff = list(models), min(k, STANDARD_CUTOFF)
        self.events: deque[ScoredEvent] = deque(maxlen=window_size)
        self.drifts: deque[Drift] = deque(maxlen=PARAMS.max_drift_count)
        self._drift_detector = drift.ADWIN()
        self._recent_groups: deque[int] = deque(maxlen=PARAMS.drift_user_spacing)
        self._cached_metrics: MetricValues | None = None

    def add_events(self, events: Sequence[ScoredEvent], at: float | None) -> None:
        """Add `events`. A drift among them is recorded with `at`, unless that is None."""
        if not events:
            return
        self.events.extend(events)
        self._cached_metrics = None
        engine_index = self.models.index(ENGINE)
        gains = compute_gains([event.ranks[engine_index] for event in events], self.cutoff)
        for event, hit in zip(events, gains[f"hit@{self.cutoff}"].tolist(), strict=True):
            # ADWIN assumes independent events, and would report one user's long session as drift.
            if event.user_group not in self._recent_groups:
                self._recent_groups.append(event.user_group)
                self._detect_drift(hit, at)

    def compute_metrics(self) -> MetricValues:
        """Return the metrics of the window, or {} if it is empty."""
        if self._cached_metrics is None:
            self._cached_metrics = self._estimate_metrics() if self.events else {}
        return self._cached_metrics

    def _detect_drift(self, hit: float, at: float | None) -> None:
        detector = self._drift_detector
        previous_rate = detector.estimation
        detector.update(hit)
        if detector.drift_detected and at is not None:
            self.drifts.append(Drift(at, "up" if detector.estimation > previous_rate else "down"))

    def _estimate_metrics(self) -> MetricValues:
        events, k = self.events, self.cutoff
        groups = [event.user_group for event in events]
        ranks = dict(zip(self.models, np.array([event.ranks for event in events]).T, strict=True))
        is_attributed = np.array([event.is_attributed for event in events])
        metrics = {
            "scored_events": float(len(events)),
            "sample_rate": len(events) / sum(1 / event.sample_rate for event in events),
            "prompted_share": float(is_attributed.mean()),
        }
        accuracy = {model: estimate_accuracy(ranks[model], groups, k) for model in self.models}
        lift = estimate_lift(ranks[ENGINE], ranks[BASELINE], groups, k)
        for name, gain in (("hit_rate", f"hit@{k}"), ("ndcg", f"ndcg@{k}")):
            for model in self.models:
                metrics |= expand_estimate(name, accuracy[model][gain], model)
            metrics |= expand_estimate(f"{name}_lead", lift[gain])
        if is_attributed.any():
            rows = ~is_attributed
            lift = estimate_lift(
                ranks[ENGINE][rows], ranks[BASELINE][rows], np.array(groups)[rows].tolist(), k
            )
            metrics |= expand_estimate("unprompted_ndcg_lead", lift.get(f"ndcg@{k}"))
        rmse = estimate_rmse([event.rating_error for event in events], groups)
        return metrics | expand_estimate("rating_error", rmse)
