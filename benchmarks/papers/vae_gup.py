"""VAE-GUP against its point estimate, and the engine's ranking weights on the same axes.

20% of the users are test users, and a random 20% of their items are held out. Every rating is a
positive. Each test user gets two slates of 5. Distances are between sentence embeddings of genres.
The engine learns every event that is not held out, in order. It is queried immediately after the
user's last event, and again a minute later.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from common import ResultWriter, build_parser, compute_ndcg, load_interactions, sample_holdout_mask
from msgspec.structs import replace
from numpy.typing import NDArray

from slatestream import Recommender
from slatestream.events import Click
from slatestream.logs import Log
from slatestream.reference.content import ContentEmbeddings
from slatestream.reference.data import FloatArray, IntArray, SparseMatrix, select_top_k
from slatestream.reference.training import seed_torch
from slatestream.reference.vae_gup import Network, select_diverse_items

type SlateRuns = Iterator[tuple[str, IntArray, IntArray]]

K = 5
PROFILE_COUNTS = (2, 3, 4)  # the paper samples 2
ZERO_WEIGHTS = {"diversity": 0.0, "exploration": 0.0, "novelty": 0.0}
WEIGHT_GRID = {"diversity": (1, 3, 10), "exploration": (0.25, 1, 3, 10), "novelty": (0.25, 0.5, 1)}
DIVERSITY_LABELS = {"intra_list": "Intra-list", "temporal": "Temporal", "aggregate": "Aggregate"}


def compute_metrics(
    first_slates: IntArray, second_slates: IntArray, relevance: FloatArray, item_vectors: FloatArray
) -> dict[str, float]:
    """Return the paper's metrics, from two slates per user, each array of shape (users, K)."""
    first_sums = item_vectors[first_slates].sum(axis=1)
    second_sums = item_vectors[second_slates].sum(axis=1)
    self_similarities = np.square(item_vectors[first_slates]).sum(axis=(1, 2))
    pair_similarity_sum = np.mean(np.square(first_sums).sum(axis=1) - self_similarities)
    is_repeated = (second_slates[:, :, None] == first_slates[:, None]).any(axis=2)
    return {
        "ndcg": compute_ndcg(first_slates, relevance),
        "intra_list": 1 - pair_similarity_sum / (K * (K - 1)),
        "temporal": 1 - np.mean((first_sums * second_sums).sum(axis=1)) / K**2,
        "aggregate": len(np.unique(first_slates)) / len(item_vectors),
        "new_in_second": 1 - is_repeated.mean(),
    }


def run_vae(
    user_items: SparseMatrix,
    test_users: IntArray,
    item_vectors: FloatArray,
    rng: np.random.Generator,
) -> SlateRuns:
    """Yield the name of each run, and its two slates for each of `test_users`."""
    with seed_torch(rng):
        train_users = np.delete(np.arange(user_items.shape[0]), test_users)
        network = Network(user_items.shape[1]).fit(user_items[train_users], 30, rng)
    histories = torch.from_numpy(user_items[test_users].toarray())

    @torch.no_grad()
    def sample_slates(noise_scale: float) -> IntArray:
        noise = rng.standard_normal((len(test_users), 200), np.float32) * noise_scale
        scores = network(histories, torch.from_numpy(noise)).masked_fill(histories > 0, -np.inf)
        return np.stack([select_top_k(row, K) for row in scores.numpy()])

    def select_from_pool(profile_count: int) -> IntArray:
        slates_by_user = zip(*(sample_slates(1) for _ in range(profile_count)), strict=True)
        return np.stack(
            [
                select_diverse_items(list(user_slates), item_vectors, K)
                for user_slates in slates_by_user
            ]
        )

    popularity_scores = np.where(
        histories.numpy() > 0, -np.inf, user_items[train_users].sum(axis=0)
    )
    yield "popularity", *[np.stack([select_top_k(row, K) for row in popularity_scores])] * 2
    yield "point estimate", sample_slates(0), sample_slates(0)
    for profile_count in PROFILE_COUNTS:
        yield (
            f"VAE-GUP, {profile_count} profiles",
            select_from_pool(profile_count),
            select_from_pool(profile_count),
        )


def run_engine(
    log: Log, users: IntArray, is_held_out: NDArray[np.bool_], test_users: IntArray, seed: int
) -> SlateRuns:
    """Yield runs as `run_vae` does. `users` holds the user of every event, held out or not."""
    recommender = Recommender(seed=seed)
    recommender.learn([log.catalogue[item] for item in log.items if item in log.catalogue])
    events = log.interactions.filter(~is_held_out).select("user", "item", "time")
    last_row_by_user = {user: row for row, user in enumerate(users[~is_held_out].tolist())}
    item_indices = {item: n for n, item in enumerate(log.items)}

    def learn_rows(start: int, stop: int) -> None:
        for chunk in events[start:stop].iter_slices(50_000):
            recommender.learn(
                [Click(user=u, item=i, time=time) for u, i, time in chunk.iter_rows()]
            )

    def request_two_slates(
        user: int, now: float, ranking_weights: dict[str, float]
    ) -> list[list[int]]:
        recommend = partial(recommender.recommend, log.users[user], K, **ranking_weights)
        return [
            [item_indices[item] for item in recommend(time=time).items] for time in (now, now + 60)
        ]

    runs = {"zero weights": ZERO_WEIGHTS, "defaults": {}}
    runs |= {
        f"{weight_name} {value}": ZERO_WEIGHTS | {weight_name: value}
        for weight_name in WEIGHT_GRID
        for value in WEIGHT_GRID[weight_name]
    }
    slates, learned_count = {name: {} for name in runs}, 0
    for user in sorted(test_users, key=last_row_by_user.get):
        learn_rows(learned_count, last_row_by_user[user] + 1)
        learned_count = last_row_by_user[user] + 1
        for name, ranking_weights in runs.items():
            slates[name][user] = request_two_slates(
                user, events["time"][last_row_by_user[user]], ranking_weights
            )
    learn_rows(learned_count, len(events))
    slates["zero weights, at the log's end"] = {
        user: request_two_slates(user, events["time"][-1], ZERO_WEIGHTS) for user in test_users
    }
    for name, by_user in slates.items():
        yield f"engine, {name}", *np.stack([by_user[user] for user in test_users], axis=1)


def save_chart(rows: dict[str, dict[str, float]], path: Path) -> None:
    """Plot each model's change relative to its own ranking by relevance alone."""
    lines = {"VAE-GUP": ["point estimate", *(f"VAE-GUP, {n} profiles" for n in PROFILE_COUNTS)]}
    for weight_name, values in WEIGHT_GRID.items():
        lines[f"engine, {weight_name}"] = [
            "engine, zero weights",
            *(f"engine, {weight_name} {v}" for v in values),
        ]
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), sharey=True, layout="constrained")
    for axis, (metric, title) in zip(axes, DIVERSITY_LABELS.items(), strict=True):
        for label, names in lines.items():
            if all(name in rows for name in names):
                points = np.array([[rows[name][metric], rows[name]["ndcg"]] for name in names])
                axis.plot(*(100 * (points / points[0] - 1)).T, "o-", label=label)
        axis.set_xlabel(f"{title} diversity, % change")
    axes[0].set_ylabel("NDCG@5, % change")
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("log", type=Path, help="the path of a log with titles and categories")
    parser.add_argument("text_model", help="a sentence-transformers model, by name or directory")
    parser.add_argument(
        "--only", choices=["vae", "engine"], help="run one model, and keep the other's saved rows"
    )
    parser.add_argument("--titles", action="store_true", help="embed titles as well as genres")
    options = parser.parse_args()
    log, data = load_interactions(options.log)
    rng = np.random.default_rng(options.seed)
    results = ResultWriter(options.out, "vae-gup-titles" if options.titles else "vae-gup")
    test_users = rng.permutation(data.n_users)[: data.n_users // 5]
    is_held_out = sample_holdout_mask(data, 0.2, rng) & np.isin(data.users, test_users)
    relevance = data[is_held_out].matrix()[test_users].toarray()
    content_embeddings = ContentEmbeddings(options.text_model)
    for item_index, item in enumerate(log.items):
        if entry := log.catalogue.get(item):
            content_embeddings.update(
                item_index, entry if options.titles else replace(entry, title=None)
            )
    item_vectors = content_embeddings.get_vectors(data.n_items)
    runs_by_model = {
        "vae": run_vae(data[~is_held_out].matrix(), test_users, item_vectors, rng),
        "engine": run_engine(log, data.users, is_held_out, test_users, options.seed),
    }
    for model_name in [options.only] if options.only else runs_by_model:
        for name, *slates in runs_by_model[model_name]:
            results.add(name, **compute_metrics(*slates, relevance, item_vectors))
    save_chart(results.rows, results.path.with_suffix(".png"))


if __name__ == "__main__":
    main()
