"""A worker's report and the engine's totals, as Prometheus metrics."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST as CONTENT_TYPE
from prometheus_client import Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from slatestream.engine.results import Stats
from slatestream.server.reports import Report

__all__ = ["CONTENT_TYPE", "ScenarioMetrics", "render_metrics"]

_PREFIX = "slatestream_"
_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
_SCENARIO_TOTALS = {
    "impressions": "Impressions of the scenario's slates.",
    "shown": "Items in those impressions.",
    "clicks": "Items of those impressions that were clicked.",
    "purchases": "Purchases attributed to those impressions.",
    "revenue": "The value of those purchases.",
}


class _StaticCollector(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class ScenarioMetrics:
    """The metrics by scenario. Their labels are only the configured `names`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._requests = Counter(
            _PREFIX + "scenario_requests",
            "Successful requests to this process that named the scenario.",
            ["scenario"],
            registry=None,
        )
        self._latency = Histogram(
            _PREFIX + "scenario_latency_seconds",
            "The time to make the slates of those requests.",
            ["scenario"],
            registry=None,
            buckets=_LATENCY_BUCKETS,
        )
        for name in self._names:  # each series starts at 0
            self._requests.labels(name)
            self._latency.labels(name)

    def record_request(self, name: str, seconds: float) -> None:
        """Count a successful request."""
        if name in self._names:
            self._requests.labels(name).inc()
            self._latency.labels(name).observe(seconds)

    def collect_families(self, stats: Stats) -> Iterator[Metric]:
        """Yield the request metrics, and the engine's totals."""
        if not self._names:
            return
        yield from self._requests.collect()
        yield from self._latency.collect()
        for total, text in _SCENARIO_TOTALS.items():
            family = CounterMetricFamily(f"{_PREFIX}scenario_{total}", text, labels=["scenario"])
            for name in self._names:
                family.add_metric([name], getattr(stats.scenarios.get(name), total, 0))
            yield family


def render_metrics(
    report: Report, stats: Stats, scenarios: ScenarioMetrics, descriptions: Mapping[str, str]
) -> bytes:
    """Return the text of /metrics."""
    families = [
        *_collect_totals(report, stats),
        *scenarios.collect_families(stats),
        *_collect_health(report),
        *_collect_extension_metrics(report, descriptions),
    ]
    return generate_latest(_StaticCollector(families))


def _collect_totals(report: Report, stats: Stats) -> Iterator[Metric]:
    for name, text, value in (
        ("events", "Events applied.", stats.events),
        ("clicks", "Clicks applied.", stats.clicks),
        ("purchases", "Purchases applied.", stats.purchases),
        ("revenue", "The value of the purchases.", stats.revenue),
        ("attributed_purchases", "Purchases attributed to a slate.", stats.attributed_purchases),
        ("attributed_revenue", "The value of the attributed purchases.", stats.attributed_revenue),
        ("ratings", "Ratings applied.", stats.ratings),
        ("impressions", "Impressions applied.", stats.impressions),
        ("rejected_records", "Records sent to the dead-letter topic.", report.rejected),
        ("refused_posts", "Posts to this process that contained an invalid event.", report.refused),
        ("ignored_posted_events", "Events of an ignored type posted here.", report.ignored),
        ("slates", "Slates that this process served or emitted.", report.slates),
    ):
        yield CounterMetricFamily(_PREFIX + name, text, value)
    for name, text, counts in (
        ("dropped_events", "Events that the engine did not apply.", stats.dropped),
        ("unlearned_events", "Events applied that trained no shared weight.", stats.unlearned),
        ("skipped_records", "Kafka records that hold no event.", report.skipped),
    ):
        family = CounterMetricFamily(_PREFIX + name, text, labels=["reason"])
        for reason, count in counts.items():
            family.add_metric([reason], count)
        yield family
    yield GaugeMetricFamily(_PREFIX + "users", "Users in the model.", stats.users)
    yield GaugeMetricFamily(_PREFIX + "items", "Items in the model.", stats.items)


def _collect_health(report: Report) -> Iterator[Metric]:
    for name, text, value in (
        ("learner", "Whether this worker is the learner.", report.role == "learner"),
        ("healthy", "Whether nothing is failing or stalled.", report.status == "ok"),
        (
            "events_per_second",
            "Events consumed per second, over the last 2 s.",
            report.events_per_second,
        ),
        ("checkpoint_age_seconds", "Seconds since the last checkpoint.", report.checkpoint_age),
        ("memory_bytes", "Resident memory.", report.memory),
    ):
        yield GaugeMetricFamily(_PREFIX + name, text, value)
    lag = GaugeMetricFamily(_PREFIX + "lag", "Records not yet read.", labels=["topic", "partition"])
    for name, records in report.lag.items():
        lag.add_metric(name.split("/"), records)
    yield lag
    latency = GaugeMetricFamily(
        _PREFIX + "latency_seconds",
        "Latency percentiles over the last 10 s.",
        labels=["of", "percentile"],
    )
    for name, percentiles in report.latency.items():
        for percentile, seconds in (
            ("50", percentiles.p50),
            ("95", percentiles.p95),
            ("99", percentiles.p99),
        ):
            latency.add_metric([name, percentile], seconds)
    yield latency


def _collect_extension_metrics(report: Report, descriptions: Mapping[str, str]) -> Iterator[Metric]:
    families: dict[str, Metric] = {}
    text = "".join(f"{key} {value!r}\n" for key, value in report.figures.items())
    for parsed in text_string_to_metric_families(text):
        name = _PREFIX + parsed.name
        family = families.setdefault(name, Metric(name, descriptions.get(parsed.name, ""), "gauge"))
        for sample in parsed.samples:
            family.add_sample(name, sample.labels, sample.value)
    return iter(families.values())
