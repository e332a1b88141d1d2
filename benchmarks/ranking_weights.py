"""Measures each ranking weight's trade-off of accuracy and diversity, as a table and a chart.

    python -m benchmarks.ranking_weights data/ml-100k --chart docs/images/ranking-weights.svg

The weights affect only requests, so one engine learns the log once and serves every configuration.
"""

from functools import partial
from pathlib import Path

import cyclopts
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

from slatestream import Recommender, Settings, Slate
from slatestream.events import Event
from slatestream.logs import read_log
from slatestream.simulators import replay
from slatestream.simulators.results import ModelResult

VALUES_BY_WEIGHT = {
    "diversity": (0.25, 0.5, 1.0, 2.0, 4.0, 8.0),
    "exploration": (0.1, 0.25, 0.5, 1.0, 2.0, 4.0),
    "novelty": (0.05, 0.1, 0.2, 0.4, 0.7, 1.0),
}
METRIC_LABELS = {
    "categories_per_slate": "categories per slate",
    "coverage": "coverage",
    "intra_list": "intra-list diversity",
    "temporal": "temporal diversity",
    "gini": "Gini of exposure",
    "novelty": "novelty (bits)",
}
ZERO_WEIGHTS = dict.fromkeys(VALUES_BY_WEIGHT, 0.0)
ZERO_LABEL, DEFAULTS_LABEL = "all at zero", "defaults"


class WeightedModel:
    """Requests slates from a shared engine with fixed weights. Only one such model trains it."""

    def __init__(
        self,
        settings: Settings,
        engine: Recommender,
        weights: dict[str, float],
        trains_engine: bool,
    ) -> None:
        self._engine, self._weights, self._trains_engine = engine, weights, trains_engine

    def learn(self, events: list[Event]) -> None:
        if self._trains_engine:
            self._engine.learn(events)

    def recommend(self, user: str, k: int, *, time: float) -> Slate:
        return self._engine.recommend(user, k, time=time, **self._weights)


def extract_metrics(model: ModelResult) -> dict[str, float]:
    metrics = {label: getattr(model.diversity, field) for field, label in METRIC_LABELS.items()}
    defined = {label: value for label, value in metrics.items() if value is not None}
    return {"NDCG@10": model.accuracy["ndcg@10"].value, **defined}


def print_table(rows: dict[str, dict[str, float]]) -> None:
    zero_row = rows[ZERO_LABEL]
    table = Table("weights", *zero_row, box=box.MARKDOWN)
    for name, row in rows.items():
        cells = [
            f"{value:.3f}"
            + ("" if name == ZERO_LABEL else f" ({value / zero_row[label] - 1:+.0%})")
            for label, value in row.items()
        ]
        table.add_row(name, *cells)
    Console(width=200).print(table)


def draw_chart(rows: dict[str, dict[str, float]], path: Path) -> None:
    accuracy, *metrics = rows[ZERO_LABEL]
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    panels = figure.subplots(2, len(metrics) // 2 + len(metrics) % 2, sharey=True).flat
    for axes, metric in zip(panels, metrics, strict=False):
        points = {name: (row[metric], row[accuracy]) for name, row in rows.items()}
        for (weight, values), marker in zip(VALUES_BY_WEIGHT.items(), "os^", strict=True):
            line = [points[ZERO_LABEL], *(points[f"{weight} {value:g}"] for value in values)]
            label = f"{weight}: {', '.join(f'{value:g}' for value in values)}"
            axes.plot(*zip(*line, strict=True), marker=marker, markersize=4, label=label)
        axes.plot(*points[ZERO_LABEL], "ko", label=ZERO_LABEL)
        axes.plot(*points[DEFAULTS_LABEL], "k*", markersize=12, label=DEFAULTS_LABEL)
        axes.set(xlabel=metric)
        axes.grid(alpha=0.3)
    figure.supylabel(accuracy, fontsize="medium")
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(path: str, *, chart: Path | None = None, max_slates: int = 50_000) -> None:
    """Vary each weight alone, with the others at zero."""
    log = read_log(path)
    engine = Recommender(repeats=log.repeats, rating_scale=log.rating_scale)
    configurations = {ZERO_LABEL: ZERO_WEIGHTS, DEFAULTS_LABEL: {}} | {
        f"{weight} {value:g}": ZERO_WEIGHTS | {weight: value}
        for weight, values in VALUES_BY_WEIGHT.items()
        for value in values
    }
    factories = {
        name: partial(
            WeightedModel, engine=engine, weights=weights, trains_engine=name == ZERO_LABEL
        )
        for name, weights in configurations.items()
    }
    result = replay(log, factories, max_slates=max_slates)
    rows = {name: extract_metrics(result.models[name]) for name in configurations}
    print(result.notes[-1])
    print_table(rows)
    if chart:
        draw_chart(rows, chart)


if __name__ == "__main__":
    cyclopts.run(main)
