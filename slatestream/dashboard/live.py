"""The dashboard of a server: it connects online evaluation to the server's hooks and the page."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from slatestream.dashboard import glossary
from slatestream.dashboard.archive import Archive
from slatestream.dashboard.history import History
from slatestream.dashboard.routes import build_page_routes
from slatestream.dashboard.site import Snapshot
from slatestream.dashboard.workers import find_learner, merge_lags, merge_metrics
from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Attribution, Slate
from slatestream.errors import UnavailableError
from slatestream.evaluation.online.exposure import ExposureWindow
from slatestream.evaluation.online.feedback import FeedbackWindow
from slatestream.evaluation.online.quality import QualityWindow
from slatestream.evaluation.online.sampling import AdaptiveSampler, hash_id
from slatestream.evaluation.online.scorer import OnlineScorer
from slatestream.evaluation.online.series import MetricValues
from slatestream.events import Event
from slatestream.server.extension import Extension, Routes
from slatestream.server.reports import Report
from slatestream.server.service import Service

# The budgets are shares of the server's time.
_SCORING_BUDGET = 0.02
_EXPOSURE_BUDGET = 0.005
# These are in seconds.
_METRICS_INTERVAL = 0.9
_YIELD_INTERVAL = 0.01  # between two groups of metrics, for the requests that the first delayed
_SAVE_INTERVAL = 5.0
_SERVING_IDLE_TIMEOUT = 60.0


class Dashboard(Extension):
    """An extension for a `Server`. A `sample_rate` fixes the share of events that is scored."""

    metric_descriptions = glossary.METRIC_DESCRIPTIONS

    def __init__(self, title: str = "", sample_rate: float | None = None) -> None:
        self.history = History()
        self._title = title
        self._is_started = False  # on Kafka, events may arrive before `start`
        self._quality = QualityWindow()
        self._exposure, self._feedback = ExposureWindow(), FeedbackWindow()
        self._scorer = OnlineScorer(
            lambda: self.recommender,
            AdaptiveSampler(_SCORING_BUDGET, sample_rate),
            self._on_scoring_slate,
        )
        self._exposure_sampler = AdaptiveSampler(_EXPOSURE_BUDGET, sample_rate)
        self._metrics: MetricValues = {}
        self._recent_users: list[str] = []
        self._is_learner = self._has_unsaved_events = False
        self._measured_at = self._saved_at = self._served_at = -math.inf

    def get_routes(self, server: Service) -> Routes:
        return build_page_routes(self)

    async def start(self, server: Service) -> None:
        self._server, self._archive, self._is_started = server, Archive(server), True
        self.history = await self._archive.read_history()
        await self._sync_role()
        await self.before_report()

    def before_learn(self, events: list[Event]) -> Iterator[int]:
        return self._scorer.score_batch(events) if self._is_started else iter(())

    def on_attribution(self, attribution: Attribution) -> None:
        self._scorer.on_attribution(attribution)

    def on_slate(self, user: str | None, slate: Slate) -> None:
        # Users are sampled, so that each sampled slate has that user's previous one to compare.
        if hash_id(user or slate.id) < self._exposure_sampler.threshold and self._is_started:
            self._served_at = time.monotonic()
            self._exposure.add_slate(self.recommender, user, slate.items)
            self._exposure_sampler.charge_time(time.monotonic() - self._served_at)

    async def before_report(self) -> None:
        self._scorer.sampler.recover_rate()
        self._exposure_sampler.recover_rate()
        if time.monotonic() > self._measured_at + _METRICS_INTERVAL:
            self._measured_at = time.monotonic()
            metrics: MetricValues = {}
            for metric_group in self._collect_metrics():
                metrics |= metric_group
                await asyncio.sleep(_YIELD_INTERVAL)
            self._metrics = metrics

    def get_metrics(self) -> MetricValues:
        return self._metrics

    def get_details(self) -> Any:
        drifts = list(self._quality.drifts)
        return {"calibration": self._feedback.calibration_curves, "drifts": drifts}

    async def on_report(self, report: Report) -> None:
        with suppress(UnavailableError):
            await self._sync_role()
        points = self.history.add_metrics(report.time, merge_metrics(self._server.workers))
        if self._is_learner:
            self._archive.queue_points(points)
            if self._has_unsaved_events and time.monotonic() > self._saved_at + _SAVE_INTERVAL:
                self._archive.queue_evaluation(self._quality, self._scorer.baseline.export_counts())
                self._has_unsaved_events, self._saved_at = False, time.monotonic()
            self._archive.start_flush()

    @property
    def recommender(self) -> Recommender:
        return self._server.recommender

    @property
    def stopping(self) -> asyncio.Event:
        return self._server.stopping

    def get_pending_events(self, user: str | None) -> list[Event]:
        return self._server.get_pending_events(user)

    def get_snapshot(self) -> Snapshot:
        server, workers = self._server, self._server.workers
        return Snapshot(
            mode="kafka" if server.settings.kafka.brokers else "embedded",
            title=self._title,
            at=server.report.time,
            models=self._quality.models,
            cutoff=self._quality.cutoff,
            figures=merge_metrics(workers),
            details=find_learner(workers).details,
            totals=self.recommender.stats(),
            recent_users=self._recent_users,
            workers=[replace(worker, figures={}, details=None) for worker in workers],
            lag=merge_lags(workers),
        )

    def _on_scoring_slate(self, user: str, items: list[str]) -> None:
        """Measure the scorer's slates while none is served, as when a log is published."""
        if time.monotonic() > self._served_at + _SERVING_IDLE_TIMEOUT:
            self._exposure.add_slate(self.recommender, user, items)

    def _collect_metrics(self) -> Iterator[MetricValues]:
        """Yield the metrics in groups, each of which takes a few milliseconds."""
        quality = self._quality
        if self._is_learner and (scored_events := self._scorer.take_scored_events()):
            quality.add_events(scored_events, at=time.time())
            self._has_unsaved_events = True
        yield {"last_drift_time": quality.drifts[-1].at} if quality.drifts else {}
        yield quality.compute_metrics()
        yield self._scorer.impressions.compute_metrics()
        self._recent_users = self._exposure.refresh_recent_users(self.recommender)
        self._exposure.probe_exploration(self.recommender)
        yield self._feedback.compute_metrics(self.recommender.stats())
        yield self._exposure.compute_metrics(self.recommender)

    async def _sync_role(self) -> None:
        """Load the previous learner's evaluation state on promotion, and drop it on demotion."""
        if (is_learner := self._server.is_learner) == self._is_learner:
            return
        if is_learner:
            self._quality = await self._archive.read_quality()
            self._scorer.baseline.restore_counts(await self._archive.read_trending_counts())
        else:
            self._quality = QualityWindow()
        self._is_learner = is_learner
