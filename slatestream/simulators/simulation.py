"""The closed loop: each policy serves its own copy of a world, and learns from what it showed.

With a shared history, the policies split the visitors of one world and all learn the same events.
That removes the variance which comes from each policy's having tried different items.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from slatestream.config import parse_settings
from slatestream.errors import InputError
from slatestream.evaluation.metrics.diversity import SlateMatrix
from slatestream.evaluation.metrics.intervals import (
    Estimate,
    Estimates,
    combine_runs,
    estimate_mean,
    estimate_means,
    estimate_paired_differences,
)
from slatestream.evaluation.protocol import (
    Model,
    ModelUnderTest,
    validate_slate,
    validate_slate_length,
)
from slatestream.events import Event, Item
from slatestream.simulators.model import ModelSpecs, build_model, resolve_factories
from slatestream.simulators.policies import DEFAULT_POLICIES, POLICIES
from slatestream.simulators.results import GroupResult, PolicyResult, SimulationResult
from slatestream.simulators.world import Outcome, Visit, World

_VISITS_PER_PROGRESS_REPORT = 100


@dataclass(frozen=True, slots=True)
class _PolicyRun:
    """The outcome of one policy in one world."""

    users: list[str]
    outcomes: dict[str, NDArray[np.float64]]
    """The `clicks`, `expected_clicks` and `regret` of each visit, and a shop's sales."""
    diversity: Estimates
    seconds: float

    def estimate_metrics(self) -> Estimates:
        return estimate_means(self.outcomes, self.users) | self.diversity

    def estimate_lift(self, other: _PolicyRun) -> Estimates:
        return estimate_paired_differences(self.outcomes, other.outcomes, self.users)

    def filter_first_visits(self, visit_count: int) -> _PolicyRun:
        """Return the outcomes of each visitor's first `visit_count` visits, with no diversity."""
        visit_counts: Counter[str] = Counter()
        mask = []
        for user in self.users:
            visit_counts[user] += 1
            mask.append(visit_counts[user] <= visit_count)
        outcomes = {name: values[mask] for name, values in self.outcomes.items()}
        return _PolicyRun(list(compress(self.users, mask)), outcomes, {}, 0.0)


def simulate(
    policies: ModelSpecs = DEFAULT_POLICIES,
    *,
    visits: int = 20_000,
    runs: int = 1,
    k: int = 10,
    new_user_visits: int = 5,
    shared_history: bool = False,
    world: Mapping[str, Any] = {},
    settings: Mapping[str, Any] = {},
    observer: Callable[[str, float], object] | None = None,
) -> SimulationResult:
    """Run each policy on the same visitors, in `runs` worlds with consecutive seeds.

    `world` holds `WorldSettings`, and `settings` the engine's, whose seed is the world's default.
    Each visitor's first `new_user_visits` visits are also reported separately. With
    `shared_history`, each visitor is served by one policy, every policy learns all visitors'
    events, and every policy's slate is scored at each visit.
    `observer` gets the name of the running policy, and the share of all the work that is done.
    """
    if visits < 1 or runs < 1:
        raise InputError(f"visits and runs must be at least 1, got {visits} and {runs}")
    if new_user_visits < 1:
        raise InputError(f"new_user_visits must be at least 1, got {new_user_visits}")
    validate_slate_length(k)
    factories = resolve_factories(policies, POLICIES)
    if not factories:
        raise InputError("name at least one policy")
    base_settings = parse_settings({"repeats": True, **settings})
    world_settings = msgspec.structs.asdict(World(**{"seed": base_settings.seed, **world}).settings)
    runs_by_policy: dict[str, list[_PolicyRun]] = {name: [] for name in factories}
    groups = [list(factories)] if shared_history else [[name] for name in factories]

    def report_progress(names: Collection[str], visit_count: int) -> None:
        if observer:
            run_count = sum(map(len, runs_by_policy.values())) + len(names) * visit_count / visits
            observer(", ".join(names), run_count / (runs * len(factories)))

    for run_index in range(runs):
        run_settings = msgspec.structs.replace(base_settings, seed=base_settings.seed + run_index)
        for names in groups:
            report_progress(names, 0)
            group = {name: build_model(name, factories[name], run_settings) for name in names}
            run_world = World(**world_settings | {"seed": world_settings["seed"] + run_index})
            for name, run in _run_policies(group, run_world, visits, k, report_progress).items():
                runs_by_policy[name].append(run)
    return SimulationResult(
        visits=visits,
        runs=runs,
        k=k,
        new_user_visits=new_user_visits,
        shared_history=shared_history,
        world=world_settings,
        policies=_summarize_policies(runs_by_policy, new_user_visits),
    )


def _run_policies(
    policies: Mapping[str, Model],
    world: World,
    visit_count: int,
    k: int,
    report_progress: Callable[[Collection[str], int], None],
) -> dict[str, _PolicyRun]:
    """Score every policy's slate at each visit, and show that of the visitor's assigned policy."""
    has_sales = world.settings.conversion_rate > 0
    recorders = [_PolicyRecorder(name, policy, k, has_sales) for name, policy in policies.items()]
    categories_by_item: dict[str, list[str]] = {}
    assignments: dict[str, _PolicyRecorder] = {}
    users = []
    for visit_number in range(1, visit_count + 1):
        visit = world.visit()
        users.append(visit.user)
        for event in visit.events:
            if isinstance(event, Item) and event.categories:
                categories_by_item[event.item] = event.categories
        serving = assignments.setdefault(visit.user, recorders[len(assignments) % len(recorders)])
        for recorder in recorders:
            if recorder is not serving:  # before `show`, which causes fatigue
                recorder.score_slate(visit, world.preview)
        events = serving.score_slate(visit, world.show).events
        for recorder in recorders:
            recorder.learn(events)
        if visit_number % _VISITS_PER_PROGRESS_REPORT == 0:
            report_progress(policies, visit_number)
    return {recorder.name: recorder.build_run(users, categories_by_item) for recorder in recorders}


class _PolicyRecorder:
    """Records one policy's slates, their outcomes, and the time that it takes."""

    def __init__(self, name: str, policy: Model, k: int, has_sales: bool) -> None:
        self.name, self._policy, self._k, self._has_sales = name, policy, k, has_sales
        self._build_options = ModelUnderTest(name, policy, k).build_options
        self._slates: list[list[str]] = []
        self._outcomes = defaultdict[str, list[float]](list)
        self._click_counts: Counter[str] = Counter()
        self._seconds = 0.0

    def learn(self, events: list[Event]) -> None:
        started_at = perf_counter()
        if events:
            self._policy.learn(events)
        self._seconds += perf_counter() - started_at

    def score_slate(
        self, visit: Visit, respond: Callable[[Visit, str, list[str], int], Outcome]
    ) -> Outcome:
        """Request a slate for `visit`, and record the outcome that `respond` returns for it."""
        self.learn(visit.events)
        options = self._build_options("recommend", visit.time, visit.context)
        started_at = perf_counter()
        slate = self._policy.recommend(visit.user, self._k, **options)
        self._seconds += perf_counter() - started_at
        items = validate_slate(self.name, slate, self._k)
        outcome = respond(visit, getattr(slate, "id", str(visit.number)), items, self._k)
        self._slates.append(items)
        self._click_counts.update(outcome.clicked_items)
        self._outcomes["clicks"].append(len(outcome.clicked_items))
        self._outcomes["expected_clicks"].append(outcome.expected_clicks)
        self._outcomes["regret"].append(outcome.oracle_clicks - outcome.expected_clicks)
        if self._has_sales:
            self._outcomes["purchases"].append(len(outcome.purchases))
            self._outcomes["revenue"].append(sum(sale.value or 0 for sale in outcome.purchases))
            self._outcomes["expected_revenue"].append(outcome.expected_revenue)
        return outcome

    def build_run(
        self, users: list[str], categories_by_item: Mapping[str, list[str]]
    ) -> _PolicyRun:
        outcomes = {name: np.array(values, np.float64) for name, values in self._outcomes.items()}
        diversity = _estimate_diversity(users, self._slates, self._click_counts, categories_by_item)
        return _PolicyRun(users, outcomes, diversity, self._seconds)


def _estimate_diversity(
    users: list[str],
    slates: list[list[str]],
    click_counts: Counter[str],
    categories_by_item: Mapping[str, list[str]],
) -> Estimates:
    matrix = SlateMatrix(
        slates, users, lambda item: (categories_by_item.get(item, ()), click_counts[item])
    )
    metrics = {
        name: estimate
        for name, values in matrix.compute_per_slate(click_counts.total()).items()
        if (estimate := estimate_mean(values, users))
    }
    # An aggregate metric has one value a run, so only several runs give it an interval.
    aggregate = matrix.compute_aggregate(len(categories_by_item))
    return metrics | {name: Estimate(value, value, value) for name, value in aggregate.items()}


def _summarize_policies(
    runs_by_policy: Mapping[str, Sequence[_PolicyRun]], new_user_visits: int
) -> dict[str, PolicyResult]:
    new_user_runs = {
        name: [run.filter_first_visits(new_user_visits) for run in runs]
        for name, runs in runs_by_policy.items()
    }
    results = {}
    for name, runs in runs_by_policy.items():
        all_visits = _summarize_runs(name, runs_by_policy)
        results[name] = PolicyResult(
            metrics=all_visits.metrics,
            against=all_visits.against,
            new_users=_summarize_runs(name, new_user_runs),
            seconds=sum(run.seconds for run in runs),
        )
    return results


def _summarize_runs(name: str, runs_by_policy: Mapping[str, Sequence[_PolicyRun]]) -> GroupResult:
    runs = runs_by_policy[name]
    return GroupResult(
        metrics=combine_runs([run.estimate_metrics() for run in runs]),
        against={
            other_name: combine_runs(
                list(map(_PolicyRun.estimate_lift, runs, other_runs, strict=True))
            )
            for other_name, other_runs in runs_by_policy.items()
            if other_name != name
        },
    )
