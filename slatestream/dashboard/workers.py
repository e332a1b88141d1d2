"""Merges the reports of a group's workers into the values that one page shows."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import asdict

from slatestream.dashboard.glossary import DIVERSITY_TERMS
from slatestream.evaluation.online.series import MetricValues, format_series_name
from slatestream.server.reports import Report


def find_learner(workers: Sequence[Report]) -> Report:
    """Return the learner or, during a failover, the worker that has applied the most events."""
    return max(workers, key=lambda worker: (worker.role == "learner", worker.events, worker.time))


def merge_lags(workers: Sequence[Report]) -> dict[str, int]:
    """Return each partition's largest lag, since every worker reads every partition."""
    lags: dict[str, int] = {}
    for worker in workers:
        for partition, record_count in worker.lag.items():
            lags[partition] = max(record_count, lags.get(partition, 0))
    return lags


def merge_metrics(workers: Sequence[Report]) -> MetricValues:
    """Return the learner's quality, since it sees every event, and the other metrics pooled."""
    learner = find_learner(workers)
    metrics = learner.figures | {
        "events_per_second": learner.events_per_second,
        "slates_per_second": sum(worker.slates_per_second for worker in workers),
        "checkpoint_age": learner.checkpoint_age,
        "memory": sum(worker.memory for worker in workers),
    }
    if lags := merge_lags(workers):
        metrics["lag"] = sum(lags.values())
    for worker in workers:
        for kind, percentiles in worker.latency.items():
            for percentile, seconds in asdict(percentiles).items():
                series = format_series_name(f"{kind}_latency", percentile=percentile)
                metrics[series] = max(seconds, metrics.get(series, 0.0))
    for name in DIVERSITY_TERMS:
        if reporting := [worker for worker in workers if name in worker.figures]:
            slate_rates = [worker.slates_per_second for worker in reporting]
            values = [worker.figures[name] for worker in reporting]
            metrics[name] = fmean(values, slate_rates if any(slate_rates) else None)
    return metrics
