"""SASRec+ under replay's protocol, on a MovieLens `u.data` or `ratings.dat`.

Run it in the peers' environment (see requirements-peers.txt). The last 20% of events are scored,
each from the user's earlier events, against all items that the user has not yet interacted with.

Each configuration is trained on the first 72%. The next 8% select the configuration, the epoch
count and the passes per refit. The selected model is then refitted with a warm start before every
2% of the log. Training time is CPU time on one thread, without validation or other configurations.
"""

import argparse
import json
import zlib
from copy import deepcopy
from dataclasses import asdict, fields
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from sasrec_model import Config, Events, IntArray, SASRec

K = 10
VALIDATE_FROM, SCORE_FROM, REFIT_EVERY = 72, 80, 2  # per cent of the log
EARLY_STOPPING_EPOCHS = 4  # training stops after this many epochs without improvement
FINE_TUNING_RATE_SCALE = 0.3  # for the first fit's last epoch, and for refits
TRENDING_WINDOW = 3000  # the window of the fallback for users without history


def read_events(path: Path) -> Events:
    """Read the log in time order. A hash breaks ties, because the file's order leaks item ids."""
    rows = [line.replace("::", "\t").split("\t") for line in path.read_text().splitlines()]
    rows.sort(key=lambda row: (int(row[3]), zlib.crc32(f"{row[0]}|{row[1]}".encode())))
    item_indices: dict[str, int] = {}
    columns = [
        (int(u), item_indices.setdefault(i, len(item_indices) + 1), int(t)) for u, i, _, t in rows
    ]
    return Events(*np.array(columns).T.copy())


class ReplayProtocol:
    def __init__(self, events: Events) -> None:
        self.events = events
        self.earlier_counts = np.searchsorted(events.times, events.times)
        """For each event, the number of events with an earlier timestamp."""
        order = np.argsort(events.users, kind="stable")
        by_user = np.split(order, np.flatnonzero(np.diff(events.users[order])) + 1)
        self._rows_by_user = {events.users[rows[0]]: rows for rows in by_user}

    def get_row(self, per_cent: int) -> int:
        return len(self.earlier_counts) * per_cent // 100

    def count_events_before(self, per_cent: int) -> int:
        return int(self.earlier_counts[self.get_row(per_cent)])

    def compute_ranks(self, model: SASRec, rows: IntArray) -> IntArray:
        """Return the rank of each event's item on its slate, from 1, or 0 for a miss."""
        assert model.fitted_event_count <= self.earlier_counts[rows].min(), (
            "fitted_event_count includes events that are not earlier than the scored rows"
        )
        requests = np.column_stack([self.events.users[rows], self.earlier_counts[rows]])
        requests, request_indices = np.unique(requests, axis=0, return_inverse=True)
        chunks = np.split(requests, range(256, len(requests), 256))
        slates = np.concatenate([self._build_slates(model, chunk) for chunk in chunks])
        return (slates[request_indices] == self.events.items[rows, None]) @ np.arange(1, K + 1)

    def _build_slates(self, model: SASRec, requests: IntArray) -> IntArray:
        """Return a slate per (user, known_count) request. An empty history gets trending."""
        items, histories = self.events.items, []
        for user, known_count in requests:
            history = items[
                self._rows_by_user[user][: np.searchsorted(self._rows_by_user[user], known_count)]
            ]
            histories.append(history[history <= model.fitted_item_count])
        scores = model.score_items(
            [history if len(history) else np.ones(1, np.int64) for history in histories]
        )
        scores = scores.numpy()
        for row, history, known_count in zip(scores, histories, requests[:, 1], strict=True):
            if not len(history):
                recent = items[max(known_count - TRENDING_WINDOW, 0) : known_count]
                row[:] = np.bincount(recent, minlength=len(row))[: len(row)]
            row[history] = row[0] = -np.inf
        return torch.from_numpy(scores).topk(K).indices.numpy()

    def evaluate_with_refits(self, model: SASRec, start: int, stop: int, passes: int) -> IntArray:
        """Return the ranks for `start:stop` per cent of the log, refitting `model` in place."""
        rank_chunks = []
        for begin, end in pairwise(range(start, stop + 1, REFIT_EVERY)):
            new_from, known_count = model.fitted_event_count, self.count_events_before(begin)
            for _ in range(passes if known_count > new_from else 0):
                model.train_epoch(self.events, known_count, new_from, FINE_TUNING_RATE_SCALE)
            rank_chunks.append(
                self.compute_ranks(model, np.arange(self.get_row(begin), self.get_row(end)))
            )
        return np.concatenate(rank_chunks)


def compute_accuracy(ranks: IntArray) -> dict[str, float]:
    gains = (ranks > 0) / np.log2(ranks.clip(min=1) + 1)
    return {"ndcg@10": float(gains.mean()), "hit@10": float((ranks > 0).mean())}


def print_metrics(stage: str, **metrics: float) -> None:
    print(stage, json.dumps({name: round(value, 4) for name, value in metrics.items()}), flush=True)


def fit_initial_model(
    protocol: ReplayProtocol, config: Config, epochs: int, seed: int
) -> tuple[float, SASRec]:
    """Train with early stopping, then fine-tune for one epoch. Return the NDCG and the model."""
    events, known_count = protocol.events, protocol.count_events_before(VALIDATE_FROM)
    rows = np.arange(protocol.get_row(VALIDATE_FROM), protocol.get_row(SCORE_FROM))
    rows = np.random.default_rng(0).permutation(rows)[:8000]
    model = SASRec(config, int(events.items.max()), seed)
    best_ndcg, best_epoch, best_model = -1.0, 0, model
    for epoch in range(1, epochs + 1):
        model.train_epoch(events, known_count)
        metrics = compute_accuracy(protocol.compute_ranks(model, rows))
        print_metrics("epoch", epoch=epoch, **metrics, cpu_seconds=model.training_seconds)
        if metrics["ndcg@10"] > best_ndcg:
            best_ndcg, best_epoch, best_model = metrics["ndcg@10"], epoch, deepcopy(model)
        if epoch - best_epoch >= EARLY_STOPPING_EPOCHS:
            break
    best_model.train_epoch(events, known_count, learning_rate_scale=FINE_TUNING_RATE_SCALE)
    metrics = compute_accuracy(protocol.compute_ranks(best_model, rows))
    print_metrics("setting", **asdict(config), epochs=best_epoch + 1, **metrics)
    return metrics["ndcg@10"], best_model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ratings", type=Path, help="the path of a `u.data` or `ratings.dat`")
    for field in fields(Config):
        parser.add_argument(
            f"--{field.name}",
            type=field.type,
            nargs="+",
            default=[field.default],
            help=field.metadata["help"],
        )
    parser.add_argument(
        "--epochs", type=int, default=40, help="the maximum epoch count of the first fit"
    )
    parser.add_argument(
        "--passes", type=int, nargs="+", default=[1, 3], help="the epoch counts per refit to try"
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed")
    options = parser.parse_args()
    torch.set_num_threads(1)
    protocol = ReplayProtocol(read_events(options.ratings))

    candidate_values = (getattr(options, field.name) for field in fields(Config))
    grid = [Config(*values) for values in product(*candidate_values)]
    fits = (fit_initial_model(protocol, config, options.epochs, options.seed) for config in grid)
    _, initial_model = max(fits, key=lambda fit: fit[0])
    trials = []
    for passes in options.passes:
        model = deepcopy(initial_model)
        metrics = compute_accuracy(
            protocol.evaluate_with_refits(model, VALIDATE_FROM, SCORE_FROM, passes)
        )
        print_metrics("refits", passes=passes, **metrics)
        trials.append((metrics["ndcg@10"], passes, model))
    _, passes, model = max(trials, key=lambda trial: trial[0])

    first_ranks = protocol.evaluate_with_refits(model, SCORE_FROM, SCORE_FROM + REFIT_EVERY, passes)
    frozen_ranks = protocol.compute_ranks(
        model, np.arange(protocol.get_row(SCORE_FROM), protocol.get_row(100))
    )
    print_metrics(
        "test, frozen", **compute_accuracy(frozen_ranks), cpu_seconds=model.training_seconds
    )
    ranks = np.append(
        first_ranks, protocol.evaluate_with_refits(model, SCORE_FROM + REFIT_EVERY, 100, passes)
    )
    selected_settings = asdict(model.config) | {"passes": passes, "scored": len(ranks)}
    print_metrics(
        "test, refitted",
        **compute_accuracy(ranks),
        cpu_seconds=model.training_seconds,
        **selected_settings,
    )


if __name__ == "__main__":
    main()
