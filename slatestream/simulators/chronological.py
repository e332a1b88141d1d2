"""Test-then-train replay of a log: a slate for time t is chosen from events before t alone."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from slatestream.config import parse_settings
from slatestream.errors import InputError
from slatestream.evaluation.metrics.ranking import find_rank
from slatestream.evaluation.protocol import (
    BASELINE,
    ENGINE,
    REPEAT_BASELINE,
    Model,
    ModelUnderTest,
    validate_slate_length,
)
from slatestream.events import Event
from slatestream.logs import Log, read_log
from slatestream.reference import MODELS
from slatestream.reference.sessions import SessionStage
from slatestream.simulators.click_prediction import ClickPrediction, RerankRequest, predict_clicks
from slatestream.simulators.model import ModelSpecs, build_model, resolve_factories
from slatestream.simulators.results import ReplayResult
from slatestream.simulators.schedule import Schedule, SlateRequest
from slatestream.simulators.scoring import ModelOutputs, summarize_replay
from slatestream.simulators.tuning import tune_counting

_BLOCK_SIZE = 2_000  # interactions between two calls of the observer
_get_time = attrgetter("time")


@dataclass(frozen=True, slots=True)
class Progress:
    """The events, slates and scores since the previous call of the observer."""

    done: int
    """Interactions read so far, of `total`."""
    total: int
    time: float
    events: list[Event]
    """The events that the models learned."""
    models: dict[str, Model]
    users: list[str]
    """The user of each slate."""
    slates: dict[str, list[list[str]]]
    scored_users: list[str]
    """The user of each scored event."""
    ranks: dict[str, NDArray[np.float64]]
    errors: dict[str, NDArray[np.float64]]
    """Predicted minus actual rating; NaN for a click, or for a model that predicts none."""
    stages: list[SessionStage]
    """The stage of each slate."""
    target_counts: list[int]
    """The size of each slate's target set: its session's items at a start, or else its basket's."""
    target_ranks: dict[str, NDArray[np.float64]]
    """The ranks of those targets, concatenated."""


class _Block(NamedTuple):
    read_count: int
    """Interactions read from the log, up to the end of this block."""
    time: float
    events: list[Event]
    requests: list[SlateRequest]


def replay(
    log: Any,
    models: ModelSpecs = (ENGINE,),
    *,
    settings: Mapping[str, Any] = {},
    k: int = 10,
    score_last: float = 0.2,
    max_slates: int | None = 50_000,
    observer: Callable[[Progress], object] | None = None,
) -> ReplayResult:
    """Score `models` and the baselines on the end of a log, as they learn all of it.

    `log` is a `Log`, or anything that `read_log` takes. It gives `repeats` and `rating_scale`,
    unless `settings` does. The baselines are `trending` and, with `repeats`, `counting`, which is
    tuned on the events before the scored span. Models take each step in the order given.
    """
    validate_slate_length(k)
    factories = resolve_factories(models)
    log = log if isinstance(log, Log) else read_log(log)
    if log.unscorable:
        raise InputError(log.unscorable)
    model_settings = parse_settings(
        {"repeats": log.repeats, "rating_scale": log.rating_scale, **settings}
    )
    schedule = Schedule(log, score_last, max_slates, model_settings.join_window)
    for baseline in (BASELINE, REPEAT_BASELINE) if model_settings.repeats else (BASELINE,):
        factories.setdefault(baseline, MODELS[baseline])
    counting_parameters = {}
    if labels := [
        name for name, factory in factories.items() if factory is MODELS[REPEAT_BASELINE]
    ]:
        counting_parameters = tune_counting(log, schedule.warm_up_count, model_settings, k)
        tuned_factory = partial(MODELS[REPEAT_BASELINE], parameters=counting_parameters)
        factories |= dict.fromkeys(labels, tuned_factory)
    runs = [
        _ModelRun(name, build_model(name, factory, model_settings), k)
        for name, factory in factories.items()
    ]
    for run in runs:
        if hasattr(run.model, "expect"):
            run.model.expect(schedule.warm_up_count, len(log))

    start_time = schedule.scored_events["time"][0] if schedule.span_start else -math.inf
    click_prediction = ClickPrediction(log, start_time, max_slates, model_settings.join_window)
    rerank_requests = deque(click_prediction.requests)

    started_at = perf_counter()
    for block in _iterate_blocks(log, schedule):
        events, learned_count = block.events, 0
        requests: list[SlateRequest | RerankRequest] = [*block.requests]
        while events and rerank_requests and rerank_requests[0].time <= _get_time(events[-1]):
            requests.append(rerank_requests.popleft())
        for request in sorted(requests, key=_get_time):
            stop = bisect_left(events, request.time, learned_count, key=_get_time)
            earlier_events, learned_count = events[learned_count:stop], stop
            for run in runs:
                run.advance(earlier_events, request)
        for run in runs:
            run.advance(events[learned_count:], None)
        if observer:
            observer(_build_progress(block, len(log), runs))
    seconds = perf_counter() - started_at
    outputs = {run.name: run.outputs for run in runs}
    result = summarize_replay(log, schedule, outputs, k, bool(model_settings.repeats), seconds)
    predictions = {
        name: output.click_probabilities
        for name, output in outputs.items()
        if output.click_probabilities
    }
    click_result = click_prediction.score_predictions(predictions)
    return msgspec.structs.replace(
        result,
        click_prediction=click_result,
        counting_parameters={
            stage.value: parameters._asdict() for stage, parameters in counting_parameters.items()
        },
    )


class _ModelRun(ModelUnderTest):
    """Records one model's outputs, and the time that it takes."""

    def __init__(self, name: str, model: Model, k: int) -> None:
        super().__init__(name, model, k)
        self.outputs = ModelOutputs()

    def advance(self, events: list[Event], request: SlateRequest | RerankRequest | None) -> None:
        """Learn `events`, and then serve and score `request`."""
        started_at, outputs = perf_counter(), self.outputs
        if events:
            self.model.learn(events)
        if isinstance(request, SlateRequest):
            user, time, items, ratings, _, targets, context = request
            slate = self.request_slate(user, time, context)
            outputs.slates.append(slate)
            outputs.target_ranks += [find_rank(item, slate) for item in targets]
            for item, rating in zip(items, ratings, strict=True):
                outputs.ranks.append(find_rank(item, slate))
                outputs.rating_errors.append(self.compute_rating_error(user, item, rating))
        outputs.seconds += perf_counter() - started_at
        if isinstance(request, RerankRequest) and hasattr(self.model, "rerank"):
            outputs.click_probabilities += predict_clicks(self, request)


def _iterate_blocks(log: Log, schedule: Schedule) -> Iterator[_Block]:
    """Split the log into blocks, so that events with equal times are in the same block."""
    times = log.interactions["time"].to_numpy()
    requests = schedule.iterate_requests()
    next_request = next(requests, None)
    buffered_events: list[Event] = []
    for start in range(0, len(log), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(log))
        end_time = float(times[stop]) if stop < len(log) else math.inf
        buffered_events += log.events(start, stop)
        event_count = bisect_left(buffered_events, end_time, key=_get_time)
        block = _Block(stop, float(times[stop - 1]), buffered_events[:event_count], [])
        del buffered_events[:event_count]
        while next_request and next_request.time < end_time:
            block.requests.append(next_request)
            next_request = next(requests, None)
        yield block


def _build_progress(block: _Block, total: int, runs: list[_ModelRun]) -> Progress:
    scored_users = [request.user for request in block.requests for _ in request.items]
    first_slate = len(runs[0].outputs.slates) - len(block.requests)
    first_event = len(runs[0].outputs.ranks) - len(scored_users)
    target_counts = [len(request.targets) for request in block.requests]
    first_target = len(runs[0].outputs.target_ranks) - sum(target_counts)
    return Progress(
        done=block.read_count,
        total=total,
        time=block.time,
        events=block.events,
        models={run.name: run.model for run in runs},
        users=[request.user for request in block.requests],
        slates={run.name: run.outputs.slates[first_slate:] for run in runs},
        scored_users=scored_users,
        ranks={run.name: np.array(run.outputs.ranks[first_event:], np.float64) for run in runs},
        errors={
            run.name: np.array(run.outputs.rating_errors[first_event:], np.float64) for run in runs
        },
        stages=[request.stage for request in block.requests],
        target_counts=target_counts,
        target_ranks={
            run.name: np.array(run.outputs.target_ranks[first_target:], np.float64) for run in runs
        },
    )
