"""JODIE, RRN and LatentCross under JODIE's protocol, and the speed-up of t-Batch.

The first 80% of events train, the next 10% select the epoch count, and the last 10% test. Each
event's item is ranked among all items before the event is learned, so training never stops.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from time import process_time

import numpy as np
import torch
from common import ResultWriter, build_parser, load_interactions
from torch import Tensor

from slatestream.evaluation.metrics.ranking import compute_gains
from slatestream.reference import jodie, latent_cross, rrn
from slatestream.reference.als import RatingFactors
from slatestream.reference.data import IntArray, Interactions
from slatestream.reference.sequences import NextItemNetwork, UserSequences
from slatestream.reference.training import apply_gradients, seed_torch

WINDOWS_PER_EPOCH = 500  # optimiser steps per pass over the log, as published


def compute_ranks(scores: Tensor, target_items: Tensor) -> IntArray:
    """Return the rank of each row's target item, from 1. Ties favour the target, as published."""
    return (1 + (scores > scores.gather(1, target_items[:, None])).sum(1)).numpy()


def compute_metrics(target_ranks: IntArray) -> dict[str, float]:
    return {
        "mrr": np.mean(1 / target_ranks),
        "recall@10": compute_gains(target_ranks)["hit@10"].mean(),
    }


@torch.no_grad()
def compute_jodie_scores(
    network: jodie.Network,
    window: jodie.Window,
    start_item_states: Tensor,
    predicted_state: Tensor,
    predicted_one_hot: Tensor,
) -> Tensor:
    """Score every item for each event, using the item's state just before that event."""
    plan, event_count = window.plan, len(window.event_nodes)
    changed_items = plan.nodes[plan.nodes < network.item_count]
    version_rows = np.tile(np.arange(len(changed_items)), (event_count + 1, 1))
    columns = np.searchsorted(changed_items, window.event_nodes[:, 1].numpy())
    version_rows[np.arange(event_count) + 1, columns] = plan.write_rows[:, 1]
    version_rows = torch.from_numpy(np.maximum.accumulate(version_rows)[:-1])
    scores = predicted_state @ start_item_states.T
    scores[:, changed_items] = (predicted_state @ window.state_versions.T).gather(1, version_rows)
    return scores + predicted_one_hot


def evaluate_jodie(
    trainer: jodie.Trainer, states: jodie.DynamicStates, events: Interactions
) -> IntArray:
    """Return the target rank of each of `events`, training on each window after scoring it."""
    network, target_ranks = trainer.network, []
    for window_events in trainer.iterate_windows(events):
        start_item_states = network.read_states(states, torch.arange(network.item_count))
        window = network.run_window(states, window_events)
        prediction = network.predict_window(window)
        scores = compute_jodie_scores(network, window, start_item_states, *prediction)
        target_ranks.append(compute_ranks(scores, window.event_nodes[:, 1]))
        apply_gradients(network.compute_loss(window, *prediction), *trainer.optimisers)
    return np.concatenate(target_ranks)


def run_jodie(data: Interactions, train_count: int, epochs: int) -> Iterator[IntArray]:
    """Yield, after each epoch, the ranks of all validation and test events."""
    network = jodie.Network(data.n_users, data.n_items, data[:train_count])
    trainer = jodie.Trainer(network, window_size=len(data) // WINDOWS_PER_EPOCH)
    for _ in range(epochs):
        states = network.create_states()
        trainer.train(states, data[:train_count])
        yield evaluate_jodie(deepcopy(trainer), states, data[train_count:])


def run_sequential(
    network: NextItemNetwork,
    data: Interactions,
    train_count: int,
    epochs: int,
    rng: np.random.Generator,
) -> IntArray:
    """Train on `train_count` events, then rank the rest with one optimiser step per window."""
    network.trains_ratings = False
    network.fit(data[:train_count], epochs, rng)
    optimiser = torch.optim.Adam(network.parameters(), 0.001, fused=True)
    sequences, target_ranks = UserSequences(data), []
    evaluation_rows = np.arange(train_count, len(data))
    for rows in np.split(
        evaluation_rows, np.arange(0, len(evaluation_rows), len(data) // WINDOWS_PER_EPOCH)[1:]
    ):
        queries = network.compute_queries(
            sequences.build_prediction_batch(data.users[rows], data.times[rows], row_limits=rows)
        )
        items = torch.from_numpy(data.items[rows])
        target_ranks.append(compute_ranks(network.output_layer(queries).detach(), items))
        apply_gradients(network.compute_next_item_loss(queries, items), optimiser)
    return np.concatenate(target_ranks)


def measure_t_batch(data: Interactions, results: ResultWriter) -> None:
    """Train on the same events with t-Batch and one at a time, from the same weights."""
    window_size, events = len(data) // WINDOWS_PER_EPOCH, data[len(data) // 2 :][:20_000]
    initial_network = jodie.Network(data.n_users, data.n_items, data)
    update_seconds, training_seconds, final_states, batch_counts = {}, {}, {}, {}
    for batched in (True, False):
        network = deepcopy(initial_network)
        states = network.create_states()
        trainer = jodie.Trainer(network, window_size=window_size)
        start = process_time()
        with torch.no_grad():
            windows = (
                network.run_window(states, window_events, batched=batched)
                for window_events in trainer.iterate_windows(events)
            )
            batch_counts[batched] = sum(len(window.plan.batches) for window in windows)
        update_seconds[batched] = process_time() - start
        final_states[batched] = states.vectors
        start = process_time()
        trainer.train(network.create_states(), events, batched=batched)
        training_seconds[batched] = process_time() - start
    max_state_difference = (final_states[True] - final_states[False]).abs().max()
    results.add(
        "t-batch",
        events_per_batch=len(events) / batch_counts[True],
        updating_speed_up=update_seconds[False] / update_seconds[True],
        training_speed_up=training_seconds[False] / training_seconds[True],
        largest_state_difference_in_millionths=1e6 * max_state_difference,
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("log", type=Path, help="the path of JODIE's Wikipedia edit log")
    experiments = ["t-batch", "jodie", "rrn", "latent-cross"]
    parser.add_argument(
        "--only", nargs="+", choices=experiments, default=experiments, help="the experiments to run"
    )
    parser.add_argument("--epochs", type=int, default=8, help="JODIE's maximum epoch count")
    parser.add_argument(
        "--baseline-epochs",
        type=int,
        nargs="+",
        default=[5, 10, 20],
        help="the epoch counts to try for RRN and LatentCross",
    )
    options = parser.parse_args()
    _, data = load_interactions(options.log)
    train_count, validation_count = int(0.8 * len(data)), int(0.1 * len(data))
    results = ResultWriter(options.out, "jodie")
    network_factories = {
        "rrn": lambda: rrn.Network(data[:train_count], RatingFactors(), hidden_size=128),
        "latent-cross": lambda: latent_cross.Network(data.n_items, hidden_size=128),
    }

    def run_trials(name: str, rng: np.random.Generator) -> Iterable[tuple[int, IntArray]]:
        if name == "jodie":
            return enumerate(run_jodie(data, train_count, options.epochs), start=1)
        return (
            (epochs, run_sequential(network_factories[name](), data, train_count, epochs, rng))
            for epochs in options.baseline_epochs
        )

    for name in options.only:
        rng = np.random.default_rng(options.seed)
        with seed_torch(rng):
            if name == "t-batch":
                measure_t_batch(data, results)
                continue
            best_mrr = 0
            for epochs, target_ranks in run_trials(name, rng):
                validation_mrr = compute_metrics(target_ranks[:validation_count])["mrr"]
                print(f"  {name}, {epochs} epochs: validation MRR {validation_mrr:.4f}", flush=True)
                if validation_mrr > best_mrr:
                    best_mrr = validation_mrr
                    test_metrics = {
                        **compute_metrics(target_ranks[validation_count:]),
                        "epochs": epochs,
                    }
            results.add(name, **test_metrics, validation_mrr=best_mrr)


if __name__ == "__main__":
    main()
