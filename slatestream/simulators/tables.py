"""Formats results as tables of plain text, for the terminal and for reports."""

from collections.abc import Iterable, Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

import msgspec

from slatestream.evaluation.comparison import ALL_EVENTS, SCOPES, Comparison
from slatestream.evaluation.metrics.intervals import Estimate, Estimates
from slatestream.evaluation.protocol import BASELINES, COLD_START_THRESHOLD, ENGINE
from slatestream.reference.sessions import SessionStage
from slatestream.simulators.results import (
    ClickPredictionResult,
    GroupResult,
    PolicyResult,
    ReplayResult,
    SimulationResult,
)


class _Column(NamedTuple):
    heading: str
    format_spec: str


# The keys are fields of `Diversity`.
_SLATE_COLUMNS = {
    "categories_per_slate": _Column("categories", ".2f"),
    "intra_list": _Column("intra-list", ".3f"),
    "temporal": _Column("temporal", ".3f"),
    "turnover": _Column("turnover", ".3f"),
}
_CATALOGUE_COLUMNS = {
    "coverage": _Column("coverage", ".3f"),
    "gini": _Column("Gini", ".3f"),
    "novelty": _Column("novelty", ".2f"),
}
_OUTCOME_HEADINGS = {"clicks": "clicks", "expected_clicks": "expected", "regret": "regret"}
_SALES_HEADINGS = {"purchases": "purchases", "revenue": "revenue", "expected_revenue": "expected"}
_MISSING_VALUE = "-"
_MAX_MODELS_FOR_ALL_PAIRS = 4  # more are compared only with the first and with the baselines
_NO_CATEGORIES_NOTE = " No item has a category: --categories COLUMN or --catalogue FILE adds them."
_SHARED_HISTORY_NOTE = "The policies learned the same events, so exploration gets no credit."
_SINGLE_RUN_NOTE = (
    "One run's intervals leave out the variance between runs. For a small difference, use --runs "
    "or --shared-history."
)


class ReportTable(msgspec.Struct, frozen=True):
    """A table whose first column names each row."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def build_replay_tables(result: ReplayResult) -> list[ReportTable]:
    """Return the tables that `slatestream replay` prints."""
    models = result.models
    first_name, first_model = next(iter(models.items()))
    metrics = list(first_model.accuracy)
    pairs = [
        pair
        for pair in combinations(models, 2)
        if len(models) <= _MAX_MODELS_FOR_ALL_PAIRS or {first_name, *BASELINES} & {*pair}
    ]
    tables = [
        _build_headline_table(result.headline),
        ReportTable(
            "Accuracy",
            ["model", *metrics],
            [[name, *_format_cells(model.accuracy, metrics)] for name, model in models.items()],
            "Means over all scored events. ± is half of a 95% interval, resampled by user.",
        ),
        ReportTable(
            "Paired differences",
            ["models", *metrics],
            [
                [f"{name} - {other}", *_format_cells(models[name].against[other], metrics, "+.4f")]
                for name, other in pairs
            ],
        ),
        *(_build_stage_table(result, stage) for stage in SessionStage),
        _build_group_table(result, metric=metrics[1]),
        _build_diversity_table(
            "Diversity",
            "model",
            {name: msgspec.structs.asdict(model.diversity) for name, model in models.items()},
            _SLATE_COLUMNS | _CATALOGUE_COLUMNS,
            "Categories are per slate, and novelty is in bits."
            + ("" if first_model.diversity.categories_per_slate else _NO_CATEGORIES_NOTE),
        ),
        ReportTable(
            "Rating error",
            ["model", "RMSE"],
            [[name, format_metric(model.rmse)] for name, model in models.items() if model.rmse],
        ),
        *_build_click_tables(result.click_prediction),
        ReportTable(
            "Speed",
            ["model", "seconds", "events/s"],
            [
                [name, f"{model.seconds:,.1f}", f"{model.events_per_second:,.0f}"]
                for name, model in models.items()
            ],
            "Learning and scoring together.",
        ),
    ]
    return [table for table in tables if table.rows]


def _build_headline_table(headline: Mapping[str, Comparison]) -> ReportTable:
    """Return the engine against the strongest baseline, in each scope of `headline`."""
    rows = [
        [
            SCOPES[scope].label,
            format_metric(comparison.values[ENGINE]),
            f"{comparison.baseline} {format_metric(comparison.values[comparison.baseline])}",
            format_metric(comparison.lift, "+.4f"),
            _describe_lift(comparison.lift),
        ]
        for scope, comparison in headline.items()
    ]
    metric = headline[ALL_EVENTS].metric if headline else ""
    return ReportTable(
        "Against the strongest baseline",
        [metric, ENGINE, "baseline", "difference", "result"],
        rows,
        "The first row is a mean over events. The others are means over slates, each scored "
        "against a set of items, so compare within a row.",
    )


def build_simulation_tables(
    result: SimulationResult, *, is_ablation: bool = False
) -> list[ReportTable]:
    """Return the tables that `slatestream simulate` prints.

    Each policy is compared with the first or, if `is_ablation`, with the one before it.
    """
    policies = result.policies
    first_name, *other_names = policies
    if is_ablation:
        pairs = [(name, previous) for previous, name in pairwise(policies)]
    else:
        pairs = [(first_name, other) for other in other_names]
    metrics = {name: policy.metrics for name, policy in policies.items()}
    lift_note = _SHARED_HISTORY_NOTE if result.shared_history else ""
    if result.runs == 1 and not result.shared_history:
        lift_note = _SINGLE_RUN_NOTE
    new_users = {name: policy.new_users for name, policy in policies.items()}
    method = f"over {result.runs} runs" if result.runs > 1 else "resampled by visitor in one run"
    tables = [
        ReportTable(
            "Clicks and regret per slate",
            ["policy", *_OUTCOME_HEADINGS.values(), "seconds"],
            [
                [
                    name,
                    *_format_cells(policy.metrics, _OUTCOME_HEADINGS, ".3f"),
                    f"{policy.seconds:,.1f}",
                ]
                for name, policy in policies.items()
            ],
            f"± is half of a 95% interval, {method}. "
            "Expected clicks are the click probabilities' sum, which varies less than clicks.",
        ),
        _build_lift_table("Paired differences", policies, pairs, lift_note),
        ReportTable(
            "Purchases and revenue per slate",
            ["policy", *_SALES_HEADINGS.values()],
            [
                [name, *_format_cells(values, _SALES_HEADINGS, ".3f")]
                for name, values in metrics.items()
                if "revenue" in values
            ],
        ),
        ReportTable(
            "New users' clicks and regret per slate",
            ["policy", *_OUTCOME_HEADINGS.values()],
            [
                [name, *_format_cells(group.metrics, _OUTCOME_HEADINGS, ".3f")]
                for name, group in new_users.items()
            ],
            f"Visits up to number {result.new_user_visits} of each visitor.",
        ),
        _build_lift_table("New users' paired differences", new_users, pairs, lift_note),
        _build_diversity_table(
            "Diversity of a visitor's slates", "policy", metrics, _SLATE_COLUMNS
        ),
        _build_diversity_table("Use of the catalogue", "policy", metrics, _CATALOGUE_COLUMNS),
    ]
    return [table for table in tables if table.rows]


def format_metric(metric: Estimate | float | None, format_spec: str = ".4f") -> str:
    """Return a metric as text, with its margin of error if it has one."""
    if not isinstance(metric, Estimate):
        return _MISSING_VALUE if metric is None else format(metric, format_spec)
    margin = f" ± {metric.margin:{format_spec.lstrip('+')}}" if metric.margin else ""
    return f"{metric.value:{format_spec}}{margin}"


def _describe_lift(lift: Estimate) -> str:
    if not lift.margin or lift.low <= 0 <= lift.high:
        return "unclear"
    return "better" if lift.value > 0 else "worse"


def _build_stage_table(result: ReplayResult, stage: SessionStage) -> ReportTable:
    estimates = {name: model.sessions[stage].metrics for name, model in result.models.items()}
    metrics = list(next(iter(estimates.values())))
    return ReportTable(
        SCOPES[stage].label,
        ["model", *metrics],
        [[name, *_format_cells(values, metrics)] for name, values in estimates.items() if values],
        f"{SCOPES[stage].description} Slates: {result.slates_by_stage[stage]:,}.",
    )


def _build_group_table(result: ReplayResult, metric: str) -> ReportTable:
    event_counts = result.scored_by_group
    rows = [
        [name, *(format_metric(getattr(model, group).get(metric)) for group in event_counts)]
        for name, model in result.models.items()
    ]
    return ReportTable(
        f"{metric} by group",
        ["model", *(group.replace("_", " ") for group in event_counts)],
        [*rows, ["events", *(f"{count:,}" for count in event_counts.values())]],
        f"New means fewer than {COLD_START_THRESHOLD} earlier events.",
    )


def _build_click_tables(result: ClickPredictionResult | None) -> list[ReportTable]:
    if result is None:
        return []
    metrics = ["auc", "log_loss"]
    *names, baseline = models = result.models
    rows = [[name, *_format_cells(model.metrics, metrics)] for name, model in models.items()]
    note = (
        f"{result.impressions:,} impressions, with {result.clicks:,} clicks on {result.shown:,} "
        "shown items. A lower log loss is better."
    )
    for name in names:
        lift = models[name].against[baseline]
        rows.append([f"{name} - table", *_format_cells(lift, metrics, "+.4f")])
        if count := models[name].unscored:
            note += f" {name} gave {count:,} no score, and they took the overall click rate."
    return [ReportTable("Click prediction", ["model", "AUC", "log loss"], rows, note)]


def _build_diversity_table(
    title: str,
    row_heading: str,
    metrics_by_row: Mapping[str, Mapping[str, Estimate | float | None]],
    columns: Mapping[str, _Column],
    note: str = "",
) -> ReportTable:
    rows = [
        [name, *(format_metric(metrics.get(key), spec) for key, (_, spec) in columns.items())]
        for name, metrics in metrics_by_row.items()
    ]
    headings = [column.heading for column in columns.values()]
    return ReportTable(title, [row_heading, *headings], rows, note)


def _build_lift_table(
    title: str,
    results: Mapping[str, PolicyResult | GroupResult],
    pairs: Iterable[tuple[str, str]],
    note: str,
) -> ReportTable:
    rows = []
    for name, other in pairs:
        lift, other_clicks = results[name].against[other], results[other].metrics["clicks"].value
        change = f"{lift['clicks'].value / other_clicks:+.1%}" if other_clicks else _MISSING_VALUE
        clicks, *other_cells = _format_cells(lift, _OUTCOME_HEADINGS, "+.3f")
        rows.append([f"{name} - {other}", clicks, change, *other_cells])
    clicks_heading, *other_headings = _OUTCOME_HEADINGS.values()
    return ReportTable(title, ["policies", clicks_heading, "change", *other_headings], rows, note)


def _format_cells(metrics: Estimates, names: Iterable[str], format_spec: str = ".4f") -> list[str]:
    return [format_metric(metrics.get(name), format_spec) for name in names]
