"""NeuMF's protocol: each user's last item is ranked against 99 items that they never rated.

All hyperparameters, including the epoch counts, are fixed in advance.
"""

from pathlib import Path

import numpy as np
import torch
from common import (
    ResultWriter,
    build_parser,
    compute_sampled_accuracy,
    load_interactions,
    split_leave_one_out,
)

from slatestream.reference import item_knn, mf
from slatestream.reference.data import FloatArray, extend_factors
from slatestream.reference.ncf import Network
from slatestream.reference.training import seed_torch

FACTORS = 16


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("log", type=Path, help="the path of MovieLens 1M")
    parser.add_argument(
        "--validate", action="store_true", help="score each user's second-to-last item instead"
    )
    options = parser.parse_args()
    _, data = load_interactions(options.log)
    rng = np.random.default_rng(options.seed)
    user_items, candidates = split_leave_one_out(data, rng, validate=options.validate)
    results = ResultWriter(options.out, "neumf-validation" if options.validate else "neumf")

    @torch.no_grad()
    def record_network(name: str, network: Network) -> Network:
        scores = network(
            network.user_embeddings.weight[:, None], network.item_embeddings.weight[candidates]
        )
        results.add(name, **compute_sampled_accuracy(scores.numpy()))
        return network

    def record_scores(name: str, scores: FloatArray) -> None:
        results.add(
            name, **compute_sampled_accuracy(np.take_along_axis(scores, candidates, axis=1))
        )

    record_scores("popularity", user_items.sum(axis=0)[None])
    record_scores("item kNN", (user_items @ item_knn.compute_similarities(user_items)).toarray())
    user_factors, item_factors = (
        extend_factors(np.zeros((0, 65)), row_count, rng) for row_count in user_items.shape
    )
    mf.fit_bpr(user_items, user_factors, item_factors, 60, rng)
    record_scores("BPR", user_factors @ item_factors.T)
    with seed_torch(rng):
        gmf = record_network(
            "GMF", Network(*user_items.shape, FACTORS, "gmf").fit(user_items, 8, rng)
        )
        mlp = record_network(
            "MLP", Network(*user_items.shape, FACTORS, "mlp").fit(user_items, 10, rng, 0.005)
        )
        record_network(
            "NeuMF", Network.from_pretrained(gmf, mlp).fit(user_items, 2, rng, learning_rate=0.001)
        )


if __name__ == "__main__":
    main()
