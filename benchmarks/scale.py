"""Memory, cost and pauses at scale, on a generated stream of clicks.

python -m benchmarks.scale growth       # a million users, 100,000 items, 25 million events
python -m benchmarks.scale catalogue    # a million items
"""

import gc
import resource
import threading
from collections.abc import Iterator
from itertools import batched, islice
from time import perf_counter, sleep, thread_time
from unittest.mock import patch

import numpy as np
from cyclopts import App

from slatestream import Recommender
from slatestream.cli.output import print_tables
from slatestream.evaluation.metrics.ranking import compute_gains, find_rank
from slatestream.events import Click, Item
from slatestream.models.retrieval import search
from slatestream.simulators.tables import ReportTable

CLUSTER_SIZE, SESSION_LENGTH, CATEGORY_COUNT = 50, 5, 20
BATCH_SIZE, EVENTS_PER_CHECKPOINT = 250, 20_000  # about a server's batch, and its events per second

app = App(help=__doc__)


def build_recommender(items: int, effort: float = 1.0) -> Recommender:
    recommender = Recommender(effort=effort)
    recommender.warm_up()
    for rows in batched(range(items), 10_000, strict=False):
        recommender.learn(
            Item(item=f"i{n}", categories=[f"c{n // CLUSTER_SIZE % CATEGORY_COUNT}"], time=0)
            for n in rows
        )
    gc.freeze()  # as the server does
    return recommender


def generate_clicks(users: int, items: int, events: int) -> Iterator[list[Click]]:
    """Yield batches of sessions, each within one cluster of items. Popularity is Zipf-like."""
    rng, sessions = np.random.default_rng(0), BATCH_SIZE // SESSION_LENGTH

    def map_to_zipf(count: int, quantiles: np.ndarray) -> np.ndarray:
        return (10 * (1 + count / 10) ** quantiles - 10).astype(int)

    preferred_quantiles = rng.random(users)
    for start_index in range(0, events, BATCH_SIZE):
        old_user_count, user_count = (
            users * count // events for count in (start_index, start_index + BATCH_SIZE)
        )
        visitors = (user_count * rng.random(sessions) ** 2).astype(int)
        visitors[: user_count - old_user_count] = np.arange(old_user_count, user_count)
        cluster_quantiles = np.where(
            rng.random(sessions) < 0.5, preferred_quantiles[visitors], rng.random(sessions)
        )
        clusters = map_to_zipf(items // CLUSTER_SIZE, cluster_quantiles)
        item_indexes = CLUSTER_SIZE * clusters + map_to_zipf(
            CLUSTER_SIZE, rng.random((SESSION_LENGTH, sessions))
        )
        pairs = zip(
            np.tile(visitors, SESSION_LENGTH).tolist(), item_indexes.ravel().tolist(), strict=True
        )
        yield [
            Click(user=f"u{user}", item=f"i{item}", time=0.1 * (start_index + n))
            for n, (user, item) in enumerate(pairs)
        ]


def format_peak_gigabytes() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}"


@app.command(name="growth")
def measure_growth(
    *, users: int = 1_000_000, items: int = 100_000, events: int = 25_000_000, effort: float = 1.0
) -> None:
    """Learn and take checkpoints, while another thread requests 20 slates per second."""
    recommender, latencies, is_finished = build_recommender(items, effort), [], threading.Event()
    recommender.changes()

    def request_slates() -> None:
        while not is_finished.wait(0.05):
            started_at = perf_counter()
            recommender.recommend("u1")
            latencies.append(perf_counter() - started_at)

    report_counts = {events // divisor // BATCH_SIZE * BATCH_SIZE for divisor in (250, 25, 5, 2, 1)}
    rows, learned_count, reported_count, cpu_seconds = [], 0, 0, 0.0
    threading.Thread(target=request_slates, daemon=True).start()
    for batch in generate_clicks(users, items, events):
        started_at = thread_time()
        learned_count += recommender.learn(batch)
        cpu_seconds += thread_time() - started_at
        sleep(1e-4)  # a lock is not fair to the thread that waits for it
        if learned_count % EVENTS_PER_CHECKPOINT == 0:
            recommender.changes()
        if learned_count in report_counts:
            cost_per_event = f"{1e6 * cpu_seconds / (learned_count - reported_count):.1f}"
            known_users = f"{recommender.stats().users:,}"
            rows.append(
                [
                    f"{learned_count:,}",
                    known_users,
                    cost_per_event,
                    format_peak_gigabytes(),
                    f"{1e3 * max(latencies):.0f}",
                ]
            )
            print(*rows[-1], flush=True)
            reported_count, cpu_seconds, latencies[:] = learned_count, 0.0, []
    is_finished.set()
    columns = ["events", "users", "CPU µs per event", "peak memory, GB", "slowest slate, ms"]
    print_tables(f"{items:,} items", [ReportTable("Since the previous row", columns, rows)])


@app.command(name="catalogue")
def measure_catalogue(
    *, items: int = 1_000_000, events: int = 500_000, requests: int = 2_000
) -> None:
    """Predict later clicks through faiss, and by scanning every item."""
    recommender, stream = build_recommender(items), generate_clicks(events // 25, items, 2 * events)
    for batch in islice(stream, events // BATCH_SIZE):
        recommender.learn(batch)
    scan_limits = {"faiss": search.MAX_EXHAUSTIVE_ITEMS, "exact": items}
    times, ranks = {name: [] for name in scan_limits}, {name: [] for name in scan_limits}
    while len(ranks["exact"]) < requests:
        for step in batched(next(stream), BATCH_SIZE // SESSION_LENGTH, strict=True):
            for name, limit in scan_limits.items():
                with patch.object(search, "MAX_EXHAUSTIVE_ITEMS", limit):
                    for click in step:
                        started_at = perf_counter()
                        slate = recommender.recommend(click.user, time=click.time)
                        times[name].append(perf_counter() - started_at)
                        ranks[name].append(find_rank(click.item, slate.items))
            recommender.learn(step)
    rows = [
        [
            name,
            *(f"{1e3 * seconds:.1f}" for seconds in np.percentile(times[name], [50, 99])),
            f"{compute_gains(ranks[name])['ndcg@10'].mean():.4f}",
        ]
        for name in scan_limits
    ]
    table = ReportTable("recommend", ["search", "p50, ms", "p99, ms", "NDCG@10"], rows)
    print_tables(f"{items:,} items; peak memory {format_peak_gigabytes()} GB", [table])


if __name__ == "__main__":
    app()
