"""Our weighted ALS and BPR against implicit's, with the same settings, under NeuMF's protocol.

implicit samples BPR's negatives by popularity, and the paper uniformly. Ours is run both ways.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import (
    ResultWriter,
    build_parser,
    compute_sampled_accuracy,
    load_interactions,
    split_leave_one_out,
)
from scipy import sparse

from slatestream.reference import als, mf
from slatestream.reference.data import FloatArray, SparseMatrix, extend_factors

FACTORS, ALS_WEIGHT, ALS_L2, ALS_SWEEPS, BPR_EPOCHS = 32, 5, 20, 10, 40
BPR_LEARNING_RATE, BPR_L2 = 0.03, 0.01

# ALS starts from the same item factors on both sides, so its scores should agree elementwise.
IMPLICIT_SCRIPT = f"""
import time
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse

user_items = sparse.csr_matrix(sparse.load_npz("user_items.npz"))
als = AlternatingLeastSquares(
    {FACTORS}, regularization={ALS_L2}, alpha={ALS_WEIGHT}, iterations={ALS_SWEEPS},
    use_cg=False, num_threads=1,
)
als.item_factors = np.load("initial_factors.npy")
bpr = BayesianPersonalizedRanking(
    {FACTORS}, {BPR_LEARNING_RATE}, regularization={BPR_L2}, iterations={BPR_EPOCHS},
    num_threads=1, random_state=0,
)
for name, model in ("ALS", als), ("BPR", bpr):
    start = time.process_time()
    model.fit(user_items, show_progress=False)
    seconds = time.process_time() - start
    np.savez(name, users=model.user_factors, items=model.item_factors, seconds=seconds)
"""


def fit_bpr_with_popularity_sampling(
    user_items: SparseMatrix,
    user_factors: FloatArray,
    item_factors: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Take both items from random events, and skip a triple if its user has seen the negative."""
    pairs = np.column_stack(user_items.tocoo().coords).astype(np.int64)
    for _ in range(BPR_EPOCHS):
        positive_rows, negative_rows = rng.integers(len(pairs), size=(2, len(pairs)))
        triples = np.column_stack([pairs[positive_rows], pairs[negative_rows, 1]])
        is_negative = user_items[triples[:, 0], triples[:, 2]] == 0
        mf.apply_bpr_updates(
            user_factors,
            item_factors,
            triples[is_negative],
            BPR_LEARNING_RATE,
            BPR_L2,
            BPR_LEARNING_RATE,
        )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("log", type=Path, help="the path of an interaction log")
    parser.add_argument(
        "--python", default=sys.executable, help="a Python interpreter that can import implicit"
    )
    options = parser.parse_args()
    _, data = load_interactions(options.log)
    rng = np.random.default_rng(options.seed)
    user_items, candidates = split_leave_one_out(data, rng)
    initial_factors = extend_factors(np.zeros((0, FACTORS)), data.n_items, rng)
    results = ResultWriter(options.out, "implicit")

    def record_accuracy(
        name: str, user_factors: FloatArray, item_factors: FloatArray, **extra_metrics: float
    ) -> FloatArray:
        scores = np.einsum("uf,ucf->uc", user_factors, item_factors[candidates])
        results.add(name, **compute_sampled_accuracy(scores), **extra_metrics)
        return scores

    our_scores = {}
    negative_weights = als.compute_negative_weights(user_items, popularity=0)
    our_scores["ALS"] = record_accuracy(
        "ALS",
        *als.fit_weighted_als(
            user_items,
            initial_factors,
            negative_weights,
            weight=ALS_WEIGHT,
            l2=ALS_L2,
            sweeps=ALS_SWEEPS,
        ),
    )
    factors = [
        extend_factors(np.zeros((0, 1 + FACTORS)), row_count, rng) for row_count in user_items.shape
    ]
    uniform_factors = [matrix.copy() for matrix in factors]
    mf.fit_bpr(user_items, *uniform_factors, BPR_EPOCHS, rng, BPR_LEARNING_RATE, BPR_L2)
    record_accuracy("BPR, uniform draws", *uniform_factors)
    fit_bpr_with_popularity_sampling(user_items, *factors, rng)
    our_scores["BPR"] = record_accuracy("BPR", *factors)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        user_items.indices, user_items.indptr = sparse.safely_cast_index_arrays(user_items)
        sparse.save_npz(directory / "user_items.npz", user_items)
        np.save(directory / "initial_factors.npy", initial_factors)
        subprocess.run([options.python, "-c", IMPLICIT_SCRIPT], cwd=directory, check=True)
        for method, scores in our_scores.items():
            with np.load(directory / f"{method}.npz") as implicit_output:
                implicit_scores = record_accuracy(
                    f"{method}, implicit",
                    implicit_output["users"],
                    implicit_output["items"],
                    cpu_seconds=implicit_output["seconds"],
                )
            results.add(
                f"{method}, agreement",
                correlation=np.corrcoef(scores.ravel(), implicit_scores.ravel())[0, 1],
                largest_difference=np.abs(scores - implicit_scores).max(),
            )


if __name__ == "__main__":
    main()
