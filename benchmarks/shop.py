"""What a shop's requests cost, on generated catalogues, and how well baskets are completed.

python -m benchmarks.shop filters           # a million items, whose properties keep changing
python -m benchmarks.shop tags              # 20 tags against 50,000
python -m benchmarks.shop baskets LOG       # an order log, such as online-retail
"""

import gc
import random
from collections import defaultdict
from itertools import batched, groupby
from pathlib import Path
from time import perf_counter

import numpy as np
from cyclopts import App

from benchmarks.scale import CLUSTER_SIZE, format_peak_gigabytes, generate_clicks
from slatestream import Recommender
from slatestream.cli.output import print_tables
from slatestream.events import Click, Impression, Item
from slatestream.logs import read_log
from slatestream.simulators.tables import ReportTable

REQUESTS = {
    "no filter": {},
    "50%: in stock": {"filter": {"in_stock": True}},
    "50%: price, and not a brand": {"filter": {"price": {"$lt": 50}, "brand": {"$ne": "b7"}}},
    "5%: in stock, and price": {"filter": {"in_stock": True, "price": {"$lt": 10}}},
    "0.1%: a brand": {"filter": {"brand": "b7"}},
    "0.1%: in stock, price, and a store": {
        "filter": {"in_stock": True, "price": {"$lt": 3.4}, "stores": "s3"}
    },
    "50%, with a boost and a cap": {
        "filter": {"in_stock": True},
        "boosts": [{"filter": {"brand": "b7"}, "factor": 2}],
        "max_per": {"brand": 2},
    },
}

app = App(help=__doc__)


def draw_properties(rng: random.Random) -> dict:
    return {"price": round(100 * rng.random(), 2), "in_stock": rng.random() < 0.5}


def format_percentiles(seconds: list[float]) -> list[str]:
    return [f"{1e3 * value:.2f}" for value in np.percentile(seconds, [50, 99])]


@app.command(name="filters")
def measure_filters(
    *, items: int = 1_000_000, events: int = 200_000, requests: int = 1_000, rate: int = 1_000
) -> None:
    """Time slates while `rate` items a second change, with the changes that are due."""
    rng, recommender, stores = random.Random(0), Recommender(), [f"s{n}" for n in range(50)]
    recommender.warm_up()
    started_at = perf_counter()
    for rows in batched(range(items), 10_000, strict=False):
        recommender.learn(
            Item(
                item=f"i{n}",
                categories=[f"c{n // CLUSTER_SIZE % 20}"],
                properties=draw_properties(rng)
                | {"brand": f"b{rng.randrange(1000)}", "stores": rng.sample(stores, 3)},
                time=0,
            )
            for n in rows
        )
    load_seconds = perf_counter() - started_at
    for batch in generate_clicks(events // 25, items, events):
        recommender.learn(batch)
    gc.freeze()  # as the server does
    rows = []
    for label, options in REQUESTS.items():
        seconds, change_count, first_at = [], 0, perf_counter()
        for _ in range(requests):
            due_count = int((perf_counter() - first_at) * rate) - change_count
            changes = [
                Item(item=f"i{rng.randrange(items)}", properties=draw_properties(rng), time=0)
                for _ in range(due_count)
            ]
            started_at = perf_counter()
            change_count += recommender.learn(changes)
            slate = recommender.recommend(f"u{rng.randrange(events // 25)}", **options)
            seconds.append(perf_counter() - started_at)
            assert len(slate.items) == 10
        rows.append([label, *format_percentiles(seconds)])
    print_tables(
        f"{items:,} items, loaded in {load_seconds:.0f} s; {format_peak_gigabytes()} GB",
        [ReportTable("recommend", ["items that pass", "p50, ms", "p99, ms"], rows)],
    )


def build_tagged_recommender(
    tag_count: int, items: int, events: int, has_impressions: bool
) -> Recommender:
    """Each item has a tag of its cluster, and four random ones."""
    rng, recommender = random.Random(0), Recommender()
    recommender.learn(
        Item(
            item=f"i{n}",
            categories=[
                f"t{tag % tag_count}"
                for tag in (n // CLUSTER_SIZE, *rng.sample(range(tag_count), 4))
            ],
            time=0,
        )
        for n in range(items)
    )
    for batch in generate_clicks(events // 25, items, events):
        recommender.learn(batch)
        if has_impressions:
            user, time = batch[0].user, batch[-1].time
            slate = recommender.recommend(user)
            recommender.learn([Impression(user=user, slate=slate.id, items=slate.items, time=time)])
    return recommender


@app.command(name="tags")
def measure_tags(*, events: int = 100_000, requests: int = 2_000) -> None:
    """Time slates of two catalogues that differ in their number of tags, in turn."""
    rows = []
    for items, has_impressions in ((5_000, False), (20_000, False), (20_000, True)):
        pair = [build_tagged_recommender(n, items, events, has_impressions) for n in (20, 50_000)]
        seconds: list[list[float]] = [[], []]
        for users in batched(range(requests), 100, strict=False):
            for recommender, samples in zip(pair, seconds, strict=True):
                for user in users:
                    started_at = perf_counter()
                    recommender.recommend(f"u{user}")
                    samples.append(perf_counter() - started_at)
        few, many = 1e3 * np.mean(seconds, axis=1)
        label = f"{items:,} items" + ", with impressions" * has_impressions
        used_count = pair[1].stats().categories
        rows.append([label, f"{few:.2f}", f"{many:.2f}", f"{many / few:.2f}", f"{used_count:,}"])
    columns = ["catalogue", "20 tags, ms", "50,000 tags, ms", "ratio", "tags in use"]
    print_tables("", [ReportTable("Mean time of a slate", columns, rows)])


class PairCounts:
    """The baseline: P(item | held item) from baskets, with each older one weighing less."""

    def __init__(self, item_ids: list[str], half_life: float) -> None:
        self._ids, self._rows = item_ids, {item: row for row, item in enumerate(item_ids)}
        self._counts = np.zeros((len(item_ids), len(item_ids)), np.float32)
        self._line_count, self._half_life = 0, half_life

    def add_basket(self, basket: list[str]) -> None:
        rows = np.array([self._rows[item] for item in basket])
        self._line_count += len(rows)
        self._counts[rows[:, None], rows] += (
            2 ** (self._line_count / self._half_life) / len(rows) ** 0.5
        )

    def complete_basket(self, held: list[str]) -> list[str]:
        rows = [self._rows[item] for item in held]
        prior = 2 ** (self._line_count / self._half_life)
        scores = sum(self._counts[row] / (self._counts[row, row] + prior) for row in rows)
        scores[rows] = -1
        return [self._ids[row] for row in np.argsort(-scores)[:10]]


def compute_ndcg(slate: list[str], relevant: list[str]) -> float:
    discounts = 1 / np.log2(np.arange(2, 12))
    return discounts[: len(slate)] @ np.isin(slate, relevant) / discounts[: len(relevant)].sum()


@app.command(name="baskets")
def measure_baskets(path: Path, *, seed: int = 0) -> None:
    """Hold one item, or up to three, of each basket in the last fifth, and predict its others."""
    events = [event for event in read_log(str(path)).events() if isinstance(event, Click)]
    rng, recommender = random.Random(seed), Recommender(seed=seed)
    baseline = PairCounts(sorted({event.item for event in events}), len(events) / 8)
    first_scored_time, gains = events[len(events) * 4 // 5].time, defaultdict(list)
    for time, group in groupby(events, lambda event: event.time):
        lines, baskets = list(group), defaultdict(dict)
        for line in lines:
            baskets[line.user][line.item] = None
        for user, basket in baskets.items() if time >= first_scored_time else ():
            shuffled = rng.sample([*basket], len(basket))
            for task, count in enumerate((1, min(3, len(basket) - 1)) if len(basket) > 1 else ()):
                held = shuffled[:count]
                for name, slate in {
                    "recommend_complements": recommender.recommend_complements(held).items,
                    "the same, with `user`": recommender.recommend_complements(
                        held, user=user, time=time
                    ).items,
                    "pair counts": baseline.complete_basket(held),
                }.items():
                    gains[name, task].append(compute_ndcg(slate, shuffled[count:]))
        recommender.learn(lines)
        for basket in baskets.values():
            baseline.add_basket([*basket])
    names = dict.fromkeys(name for name, _ in gains)
    rows = [[name, *(f"{np.mean(gains[name, task]):.3f}" for task in range(2))] for name in names]
    print_tables("", [ReportTable("NDCG@10", ["model", "one item held", "up to three"], rows)])


if __name__ == "__main__":
    app()
