"""Names a metric's time series as Prometheus does, such as `hit_rate{model="trending"}`."""

import json

from slatestream.evaluation.metrics.intervals import Estimate

type MetricValues = dict[str, float]
"""Maps a series name to its value. A metric that is not known yet is left out."""


def format_series_name(name: str, **labels: object) -> str:
    """Return `name` with those of `labels` that are not None."""
    pairs = ",".join(
        f"{label}={json.dumps(str(value), ensure_ascii=False)}"
        for label, value in labels.items()
        if value is not None
    )
    return f"{name}{{{pairs}}}" if pairs else name


def expand_estimate(name: str, estimate: Estimate | None, model: str | None = None) -> MetricValues:
    """Return the series `name`, `name_low` and `name_high`, or {} if `estimate` is None."""
    if estimate is None:
        return {}
    values = {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {format_series_name(series, model=model): value for series, value in values.items()}
