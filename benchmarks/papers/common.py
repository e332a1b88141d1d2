"""Argument parsing, data loading, splits, metrics and output that the paper benchmarks share."""

import argparse
import json
from pathlib import Path
from time import process_time

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from slatestream.evaluation.metrics.ranking import compute_gains
from slatestream.logs import Log, read_log
from slatestream.reference.data import (
    MAX_RATING,
    FloatArray,
    IntArray,
    Interactions,
    SparseMatrix,
    sample_negatives,
)

NEGATIVE_SAMPLE_COUNT = 99  # per user, in the leave-one-out protocol


def limit_to_one_thread() -> None:
    """Limit torch and BLAS to one thread, so that CPU time is comparable between runs."""
    torch.set_num_threads(1)
    threadpool_limits(1)


def build_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser with the shared flags. It also limits the process to one thread."""
    limit_to_one_thread()
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/papers"),
        help="the output directory for results and charts",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed")
    return parser


def load_interactions(path: Path) -> tuple[Log, Interactions]:
    log = read_log(path)
    frame = log.interactions
    return log, Interactions(
        users=frame["user"].to_physical().to_numpy().astype(np.int64),
        items=frame["item"].to_physical().to_numpy().astype(np.int64),
        times=frame["time"].to_numpy(),
        ratings=(frame["value"].to_numpy() * MAX_RATING / log.rating_scale).astype(np.float32),
        n_users=len(log.users),
        n_items=len(log.items),
    )


class ResultWriter:
    """Prints each result row, and merges it into the rows already saved in `name`.json."""

    def __init__(self, output_directory: Path, name: str) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self.path = output_directory / f"{name}.json"
        self.rows = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.restart_clock()

    def restart_clock(self) -> None:
        self._clock_start = process_time()

    def add(self, name: str, **metrics: float) -> None:
        """Record the row `name`. `cpu_seconds` defaults to the CPU time since the previous row."""
        metrics.setdefault("cpu_seconds", process_time() - self._clock_start)
        self.rows[name] = {key: round(float(value), 4) for key, value in metrics.items()}
        self.path.write_text(json.dumps(self.rows, indent=1) + "\n")
        formatted = "  ".join(f"{key} {value:g}" for key, value in self.rows[name].items())
        print(f"{name:35} {formatted}", flush=True)
        self.restart_clock()


def sample_holdout_mask(
    data: Interactions, fraction: float, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return a mask that selects a random `fraction` of each user's events, rounded down."""
    order = np.lexsort((rng.random(len(data)), data.users))
    counts = np.bincount(data.users, minlength=data.n_users)
    positions = np.empty(len(data), np.int64)
    positions[order] = np.arange(len(data)) - np.repeat(counts.cumsum() - counts, counts)
    return positions < (fraction * counts).astype(int)[data.users]


def compute_ndcg(slates: IntArray, relevance: FloatArray) -> float:
    """Return the mean NDCG over the users who have a relevant item.

    `slates` has shape (users, k), and `relevance` has shape (users, items).
    """
    discount = 1 / np.log2(np.arange(slates.shape[1]) + 2)
    ideal_dcg = -np.sort(-relevance, axis=1)[:, : slates.shape[1]] @ discount
    dcg = np.take_along_axis(relevance, slates, axis=1) @ discount
    return float(np.mean(dcg[ideal_dcg > 0] / ideal_dcg[ideal_dcg > 0]))


def split_leave_one_out(
    data: Interactions, rng: np.random.Generator, validate: bool = False
) -> tuple[SparseMatrix, IntArray]:
    """Return the training matrix and the candidates, of shape (users, 1 + negatives).

    A user's candidates are their last item, followed by items that they never interacted with. With
    `validate`, the last item is discarded and the one before it is held out.
    """
    all_user_items = data.matrix()
    for _ in range(1 + validate):
        last_rows = len(data) - 1 - np.unique(data.users[::-1], return_index=True)[1]
        held_out, data = data[last_rows], data[np.delete(np.arange(len(data)), last_rows)]
    negatives = sample_negatives(all_user_items, held_out.users.repeat(NEGATIVE_SAMPLE_COUNT), rng)
    return data.matrix(), np.column_stack(
        [held_out.items, negatives.reshape(-1, NEGATIVE_SAMPLE_COUNT)]
    )


def compute_sampled_accuracy(scores: FloatArray) -> dict[str, float]:
    """Return hit rate and NDCG at 10. Column 0 of `scores` is the target, which loses ties."""
    event_gains = compute_gains((scores >= scores[:, :1]).sum(axis=1))
    return {name: event_gains[name].mean() for name in ("hit@10", "ndcg@10")}
