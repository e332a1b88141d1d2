"""The engine's speed and rating error beside River's BiasedMF, in one run on one log.

    python -m benchmarks.speed data/ml-100k

Rates differ between machines, so compare the ratios. Set OMP_NUM_THREADS=1 to use one core.
"""

import gc
import subprocess
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import cyclopts
import msgspec
import numpy as np
import polars as pl
from river import optim, reco

from slatestream import Recommender, Settings
from slatestream.cli.output import print_tables
from slatestream.events import Click, Event, Rating
from slatestream.logs import Log, read_log
from slatestream.simulators import replay
from slatestream.simulators.tables import ReportTable, build_replay_tables

BATCH_SIZE, REQUEST_COUNT, RIVER_REQUEST_COUNT = 10_000, 10_000, 500
OPTIMIZERS = [(optim.SGD, rate) for rate in (0.005, 0.01, 0.02, 0.035, 0.05, 0.1)] + [
    (optim.AdaGrad, rate) for rate in (0.03, 0.1, 0.2, 0.3, 0.5, 1.0)
]
SEARCH_GRID: dict[str, list[Any]] = {
    "bias": OPTIMIZERS,
    "latent": OPTIMIZERS,
    "sigma": [0.01, 0.03, 0.1, 0.2],
    "l2_bias": [0.0, 0.01, 0.03, 0.1, 0.3, 1.0],
    "l2_latent": [0.0, 0.01, 0.03, 0.1, 0.3],
    "factors": [5, 10, 20, 50],
}


class RiverRatings:
    """BiasedMF as a replay model that only predicts ratings, clipped to the scale."""

    def __init__(
        self,
        settings: Settings,
        bias: Any = (optim.SGD, 0.02),
        latent: Any = (optim.SGD, 0.05),
        sigma: float = 0.1,
        l2_bias: float = 0.0,
        l2_latent: float = 0.03,
        factors: int = 10,
    ) -> None:
        self._scale = settings.rating_scale
        self._model = reco.BiasedMF(
            n_factors=factors,
            bias_optimizer=bias[0](bias[1]),
            latent_optimizer=latent[0](latent[1]),
            latent_initializer=optim.initializers.Normal(sigma=sigma, seed=settings.seed),
            l2_bias=l2_bias,
            l2_latent=l2_latent,
        )

    def learn(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Rating):
                self._model.learn_one(event.user, event.item, event.value)

    def predict(self, user: str, item: str) -> float:
        # A setting that diverges gets the worst error, instead of stopping the search.
        predicted = self._model.predict_one(user, item)
        return min(predicted, self._scale) if predicted > 0 else 0.0

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        return []


def time_per_unit(function: Callable[[], object], unit_count: int) -> float:
    started_at = perf_counter()
    function()
    return (perf_counter() - started_at) / unit_count


def measure_costs(log: Log, request_count: int, efforts: list[float]) -> dict[str, float]:
    """Return seconds per event and per slate. The engine gets dicts, so validation is included."""
    events = log.events()
    dicts = msgspec.to_builtins(events)
    triples = [
        (event.user, event.item, getattr(event, "value", 1.0))
        for event in events
        if isinstance(event, Click | Rating)
    ]
    rng = np.random.default_rng(0)
    users = [triples[index][0] for index in rng.integers(len(triples), size=request_count)]
    create_engine = partial(Recommender, repeats=log.repeats, rating_scale=log.rating_scale)
    engine, unbatched_engine = create_engine(), create_engine()
    river, catalogue, river_users = (
        reco.BiasedMF(seed=0),
        set(log.items),
        users[:RIVER_REQUEST_COUNT],
    )
    engine.warm_up()
    batches = [list(batch) for batch in batched(dicts, BATCH_SIZE, strict=False)]
    gc.freeze()  # the log is the benchmark's, and neither side should pay to traverse it

    def time_learning(learner: Recommender) -> float:
        return time_per_unit(lambda: [learner.learn(batch) for batch in batches], len(log))

    return {
        "learn_one": time_per_unit(lambda: [river.learn_one(*row) for row in triples], len(log)),
        **{
            f"learn, effort {effort:g}": time_learning(create_engine(effort=effort))
            for effort in efforts
        },
        "learn": time_learning(engine),
        "learn, one event per call": time_per_unit(
            lambda: [unbatched_engine.learn([event]) for event in dicts], len(log)
        ),
        "rank": time_per_unit(
            lambda: [river.rank(user, catalogue) for user in river_users], len(river_users)
        ),
        "recommend": time_per_unit(lambda: [engine.recommend(user) for user in users], len(users)),
        "recommend_many": time_per_unit(lambda: engine.recommend_many(users), len(users)),
    }


def measure_implicit_cost(log: Log, python: str) -> float:
    """Return the seconds per slate of implicit's ALS, which runs in the peers' environment."""
    pairs = log.interactions.select(pl.col("user", "item").to_physical()).to_numpy()
    script = Path(__file__).with_name("speed_implicit.py")
    data = pairs.astype(np.int32).tobytes()
    process = subprocess.run([python, script], input=data, stdout=subprocess.PIPE, check=True)
    return float(process.stdout)


def build_speed_table(
    log: Log, repeats: int, efforts: list[float], peers: str | None
) -> ReportTable:
    runs = [measure_costs(log, REQUEST_COUNT, efforts) for _ in range(repeats)]
    cost = {name: median(run[name] for run in runs) for name in runs[0]}
    learn_one, rank = cost.pop("learn_one"), cost.pop("rank")
    if peers:
        cost["recommend, implicit's ALS"] = measure_implicit_cost(log, peers)
    rows = []
    for task, task_cost in cost.items():
        river_cost = learn_one if task.startswith("learn") else rank
        rows.append(
            [
                task,
                f"{1 / task_cost:,.0f}",
                f"{1 / river_cost:,.0f}",
                f"{river_cost / task_cost:.2f}",
            ]
        )
    note = f"The median of {repeats} runs. A call to learn takes {BATCH_SIZE:,} events."
    return ReportTable(
        "Events or slates per second", ["task", "rate", "River", "ratio"], rows, note
    )


def tune_river(log: Log) -> dict[str, Any]:
    """Return the parameters that coordinate descent finds, by RMSE before the scored span."""
    training_rows = log.interactions.head(int(0.8 * len(log))).select(
        "user", "item", "time", rating="value"
    )
    training_log, best = read_log(training_rows), {}
    for name in [*SEARCH_GRID] * 2:
        trials = {str(value): best | {name: value} for value in SEARCH_GRID[name]}
        factories = {label: partial(RiverRatings, **trial) for label, trial in trials.items()}
        with np.errstate(all="ignore"):
            models = replay(
                training_log, factories, settings={"rating_scale": log.rating_scale}
            ).models
        best = trials[min((models[label].rmse.value, label) for label in trials)[1]]
    return best


def build_error_table(log: Log) -> ReportTable:
    tuned = tune_river(log)
    factories = {"default": "default", "River BiasedMF": partial(RiverRatings, **tuned)}
    result = replay(log, factories, max_slates=None)
    engine_rmse, river_rmse = (result.models[name].rmse.value for name in factories)
    table = next(table for table in build_replay_tables(result) if "RMSE" in table.columns)
    for name in ("bias", "latent"):
        tuned[name] = f"{tuned[name][0].__name__}({tuned[name][1]})"
    note = f"The engine's is {engine_rmse / river_rmse - 1:+.1%} against River's, tuned to {tuned}."
    return msgspec.structs.replace(table, note=note)


def main(
    path: str,
    *,
    repeats: int = 3,
    effort: tuple[float, ...] = (),
    peers: str | None = None,
    rmse: bool = True,
) -> None:
    """Time both on a log, and compare their RMSE on its last 20% if it has ratings.

    Args:
        effort: Also time learning with this value of the setting.
        peers: A Python that has implicit (see requirements-peers.txt).
    """
    log = read_log(path)
    tables = [build_speed_table(log, repeats, list(effort), peers)]
    if rmse and log.interactions["value"].is_not_null().all():
        tables.append(build_error_table(log))
    print_tables(f"{len(log):,} events, {len(log.items):,} items", tables)


if __name__ == "__main__":
    cyclopts.run(main)
