"""PRIN's eight priors and PRN: accuracy against evenness and novelty, at a cut-off of 100.

A random 20% of each user's ratings is held out. The gain is the rating if it is at least 4, else 0.
Evenness is 1 - Gini, which the paper calls Gini. Novelty is self-information summed over a list.
"""

from pathlib import Path
from typing import get_args

import matplotlib.pyplot as plt
import numpy as np
import torch
from common import ResultWriter, build_parser, compute_ndcg, load_interactions, sample_holdout_mask

from slatestream.config import Prior
from slatestream.evaluation.metrics.diversity import compute_gini
from slatestream.models.reranking.centrality import compute_log_prior
from slatestream.reference.data import FloatArray, SparseMatrix, select_top_k
from slatestream.reference.prin import Network
from slatestream.reference.training import seed_torch

CUTOFF = 100


def fit_log_probabilities(
    profiles: SparseMatrix, rng: np.random.Generator, hidden_size: int = 64, epochs: int = 30
) -> FloatArray:
    """Train a network on `profiles`, and return its log probabilities for them."""
    with seed_torch(rng):
        network = Network(profiles.shape[1], hidden_size).fit(profiles, epochs, rng)
    with torch.no_grad():
        return network(profiles).numpy()


def compute_metrics(
    scores: FloatArray, user_items: SparseMatrix, relevance: FloatArray
) -> dict[str, float]:
    slates = np.stack(
        [select_top_k(row, CUTOFF) for row in np.where(user_items.toarray(), -np.inf, scores)]
    )
    self_information = np.log2(user_items.shape[0] / user_items.sum(axis=0).clip(min=1))
    return {
        "ndcg@100": compute_ndcg(slates, relevance),
        "evenness": 1 - compute_gini(np.bincount(slates.ravel(), minlength=user_items.shape[1])),
        "novelty": self_information[slates].sum(axis=1).mean(),
    }


def save_chart(rows: dict[str, dict[str, float]], path: Path) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    for axis, metric, label in zip(
        axes, ("evenness", "novelty"), ("1 - Gini", "Novelty, bits per list"), strict=True
    ):
        for (name, row), marker in zip(rows.items(), "osD^vPX*h", strict=True):
            axis.plot(row[metric], row["ndcg@100"], marker, label=name, markersize=8, alpha=0.8)
        axis.set_xlabel(label)
    axes[0].set_ylabel("nDCG@100")
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("log", type=Path, help="the path of a rating log")
    options = parser.parse_args()
    _, data = load_interactions(options.log)
    rng, results = np.random.default_rng(options.seed), ResultWriter(options.out, "prin")
    is_held_out = sample_holdout_mask(data, 0.2, rng)
    ratings, user_items = data[~is_held_out].to_rating_matrix(), data[~is_held_out].matrix()
    relevance = data[is_held_out & (data.ratings >= 4)].to_rating_matrix().toarray()
    log_likelihood = fit_log_probabilities(ratings.T.tocsr(), rng).T
    for prior in get_args(Prior):
        results.add(
            prior,
            **compute_metrics(
                log_likelihood + compute_log_prior(prior, user_items), user_items, relevance
            ),
        )
    results.add(
        "PRN", **compute_metrics(fit_log_probabilities(ratings, rng), user_items, relevance)
    )
    save_chart(results.rows, options.out / "prin.png")


if __name__ == "__main__":
    main()
