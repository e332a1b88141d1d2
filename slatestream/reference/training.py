"""PyTorch training utilities that the neural models share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from slatestream.reference.data import IntArray

MIN_BATCH_SIZE = 16
"""The lower bound of `choose_batch_size`."""
MIN_BATCHES_PER_EPOCH = 32
"""The number of optimiser steps per epoch that `choose_batch_size` aims for on a small log."""


@contextmanager
def seed_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's global generator from `rng`, and restore its state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def warm_start[Network: nn.Module](previous: Network | None, network: Network) -> Network:
    """Copy the weights of `previous` into the first rows and columns of `network`; return it."""
    if previous is not None:
        weights = network.state_dict()
        for name, trained_weight in previous.state_dict().items():
            weights[name][tuple(slice(size) for size in trained_weight.shape)] = trained_weight
    return network


def make_embedding(
    row_count: int, dimension: int, std: float = 0.01, sparse: bool = False
) -> nn.Embedding:
    """Return a (row_count, dimension) embedding table, initialised from N(0, std^2)."""
    table = nn.Embedding(row_count, dimension, sparse=sparse)
    nn.init.normal_(table.weight, std=std)
    return table


def choose_batch_size(row_count: int, max_size: int) -> int:
    """Return a batch size of at most `max_size` that leaves a small log enough steps per epoch."""
    return min(max(row_count // MIN_BATCHES_PER_EPOCH, MIN_BATCH_SIZE), max_size)


def make_batches(row_count: int, max_size: int, rng: np.random.Generator) -> list[IntArray]:
    """Shuffle the indices below `row_count` into even batches of at most `max_size`."""
    return (
        np.array_split(rng.permutation(row_count), ceil(row_count / max_size)) if row_count else []
    )


def apply_gradients(loss: Tensor, *optimisers: torch.optim.Optimizer) -> None:
    """Backpropagate `loss`, and take one step with each of `optimisers`."""
    torch.autograd.backward(loss)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()


def train_network(
    network: nn.Module,
    epoch_losses: Callable[[], Iterable[Tensor]],
    epochs: int,
    learning_rate: float,
    weight_decay: float = 0.0,
) -> None:
    """Take an AdamW step on each loss of `epoch_losses()`, in each of `epochs` epochs.

    The learning rate decays linearly from `learning_rate`, once per epoch.
    """
    optimiser = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=weight_decay, fused=True
    )
    network.train()
    for epoch in range(epochs):
        optimiser.param_groups[0]["lr"] = learning_rate * (1 - epoch / epochs)
        for loss in epoch_losses():
            apply_gradients(loss, optimiser)
    network.eval()
