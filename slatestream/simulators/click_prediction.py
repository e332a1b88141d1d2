"""Scores predicted click probabilities on a log's impressions, beside a click-rate table."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np
import polars as pl

from slatestream.errors import InputError
from slatestream.evaluation.metrics.classification import compute_terms
from slatestream.evaluation.metrics.intervals import (
    Estimate,
    estimate_means,
    estimate_paired_differences,
)
from slatestream.evaluation.protocol import ModelUnderTest
from slatestream.logs import Log
from slatestream.logs.contexts import decode_context
from slatestream.simulators.results import ClickModelResult, ClickPredictionResult
lazy from slatestream.models import updates

CLICK_RATE_TABLE = "click-rate table"
_DIRECTIONS: Final = ("backward", "forward")


class Hyperparameters(NamedTuple):
    prior_clicks: float = 2.0
    """The click-rate table starts each item with this many clicks, at the overall click rate."""


PARAMS = Hyperparameters()


class RerankRequest(NamedTuple):
    """The items of one impression, sorted by id so that their positions do not leak."""

    user: str
    time: float
    items: list[str]
    context: dict[str, str] | None = None


class ClickPrediction:
    """The impressions from `start_time` on, or a fixed random sample of them, with labels."""

    def __init__(
        self, log: Log, start_time: float, max_impressions: int | None, join_window: float
    ) -> None:
        shown = log.list_shown_items().sort("time", "user", "slate", "item")
        shown = shown.unique(["user", "time", "item", "slate"], keep="first", maintain_order=True)
        self.requests: list[RerankRequest] = []
        if shown.is_empty():
            return
        shown = _add_click_rates(_add_click_times(shown, log, join_window))
        rows = shown.filter(pl.col("time") >= start_time)
        rows = rows.with_columns(impression=pl.struct("time", "user", "slate").rle_id())
        count = rows["impression"].n_unique()
        if max_impressions is not None and count > max_impressions:
            is_sampled = np.random.default_rng(0).permutation(count) < max_impressions
            rows = rows.filter(is_sampled[rows["impression"].to_numpy()])
        self._rows = rows
        groups = rows.group_by("impression", maintain_order=True)
        requests = groups.agg(pl.first("user", "time"), "item", pl.first("context"))
        self.requests = [
            RerankRequest(user, time, items, decode_context(context))
            for _, user, time, items, context in requests.iter_rows()
        ]

    def score_predictions(
        self, predictions: Mapping[str, list[float]]
    ) -> ClickPredictionResult | None:
        """Return the metrics of each model's probabilities, which are in the order of `requests`.

        The overall click rate replaces a NaN, which marks an item that the model did not score.
        """
        if not self.requests:
            return None
        rows = self._rows
        labels, users = rows["click_time"].is_not_null().to_numpy(), rows["user"].to_list()
        probabilities = {name: np.array(values) for name, values in predictions.items()}
        probabilities[CLICK_RATE_TABLE] = rows["item_rate"].to_numpy()
        terms = {
            name: compute_terms(np.where(np.isnan(values), rows["overall_rate"], values), labels)
            for name, values in probabilities.items()
        }
        models = {
            name: ClickModelResult(
                metrics={
                    metric: _clip_interval(metric, estimate)
                    for metric, estimate in estimate_means(model_terms, users).items()
                },
                against={
                    other: estimate_paired_differences(model_terms, terms[other], users)
                    for other in terms
                    if other != name
                },
                unscored=int(np.isnan(probabilities[name]).sum()),
            )
            for name, model_terms in terms.items()
        }
        return ClickPredictionResult(len(self.requests), len(rows), int(labels.sum()), models)


def predict_clicks(tested: ModelUnderTest, request: RerankRequest) -> list[float]:
    """Return the model's probability for each item, or NaN if it omits the item or gives it 0."""
    name, options = tested.name, tested.build_options("rerank", request.time, request.context)
    model: Any = tested.model
    slate = model.rerank(request.user, request.items, **options)
    try:
        scores = dict(zip(slate.items, map(float, slate.scores), strict=True))
    except AttributeError, TypeError, ValueError:
        raise InputError(f"model {name!r}: `rerank` must return `items` and `scores`") from None
    if not all(0 <= score <= 1 for score in scores.values()):
        raise InputError(f"model {name!r}: the `scores` of `rerank` must be from 0 to 1")
    return [scores.get(item) or np.nan for item in request.items]


def _add_click_times(shown: pl.DataFrame, log: Log, join_window: float) -> pl.DataFrame:
    """Add when each shown item's click became known, or null if it was not clicked.

    A click belongs to the latest impression of its user, item and slate, or else to the next one.
    With no slate, it belongs to the latest of its user and item within `join_window`.
    """
    max_dislike = updates.PARAMS.max_dislike_share * log.rating_scale
    clicks = log.interactions.filter(
        pl.col("value").is_null() | (pl.col("value") > max_dislike)
    ).select(
        pl.col("user", "item").cast(pl.String),
        "time",
        slate="slate" if "slate" in log.interactions else pl.lit(None, pl.String),
    )
    shown = shown.with_row_index("row")
    find_rows = partial(clicks.join_asof, shown, on="time", check_sortedness=False)
    named = (find_rows(by=["user", "item", "slate"], strategy=s)["row"] for s in _DIRECTIONS)
    latest = find_rows(by=["user", "item"], tolerance=join_window)["row"]
    row = pl.when(pl.col("slate").is_null()).then(latest).otherwise(pl.coalesce(named))
    first_clicks = clicks.group_by(row=row).agg(click_time=pl.min("time"))
    rows = shown.join(first_clicks, "row", "left", maintain_order="left")
    return rows.with_columns(pl.col("click_time").clip(lower_bound="time"))


def _add_click_rates(shown: pl.DataFrame) -> pl.DataFrame:
    """Add the overall click rate and each item's smoothed one, from strictly earlier events."""
    clicks = shown.select("item", time="click_time").drop_nulls().sort("time")
    times = shown["time"]
    overall = (clicks["time"].search_sorted(times, "left") + 1) / (
        times.search_sorted(times, "left") + 2
    )
    item_clicks = shown.join_asof(
        clicks.with_columns(count=pl.col("time").cum_count().over("item")),
        on="time",
        by="item",
        allow_exact_matches=False,
        check_sortedness=False,
    )["count"].fill_null(0)
    item_shows = pl.col("time").rank("min").over("item") - 1
    rate = (pl.lit(item_clicks) + PARAMS.prior_clicks) / (
        item_shows + PARAMS.prior_clicks / overall
    )
    return shown.with_columns(overall_rate=overall, item_rate=rate)


def _clip_interval(metric: str, estimate: Estimate) -> Estimate:
    if metric != "auc":
        return estimate
    return Estimate(*np.clip([estimate.value, estimate.low, estimate.high], 0, 1).tolist())
