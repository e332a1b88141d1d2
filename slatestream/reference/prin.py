"""PRIN (Landin, Valcarce, Parapar and Barreiro, ECIR 2019), and its dual PRN.

    PRIN   score(u, i) = log p(u | i) + log p(i)
    PRN    score(u, i) = log p(i | u)

A CBOW-style network maps an item's ratings to p(u | i). The prior p(i) is a centrality measure on
the user-item graph. Training does not use the prior, so it can be replaced without refitting.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from slatestream.config import Prior, Settings
from slatestream.models.reranking.centrality import compute_log_prior
from slatestream.reference.base import Refitted
from slatestream.reference.data import FloatArray, Interactions, SparseMatrix
from slatestream.reference.fold_in import FoldIn, make_poisson_loss
from slatestream.reference.training import (
    make_batches,
    make_embedding,
    seed_torch,
    train_network,
    warm_start,
)

BATCH_SIZE = 128
"""The maximum number of profiles per batch."""
LEARNING_RATE = 0.02
"""AdamW's initial learning rate."""
WEIGHT_DECAY = 0.1
"""AdamW's weight decay."""
INPUT_DROPOUT = 0.5
"""The probability that an entry of a profile is dropped in training."""
INITIAL_EMBEDDING_STD = 0.1
"""The standard deviation of the initial input embeddings."""


class Network(nn.Module):
    """Maps an L1-normalised profile through one linear layer to a softmax over its columns."""

    def __init__(self, column_count: int, hidden_size: int) -> None:
        super().__init__()
        self.input_embeddings = make_embedding(column_count, hidden_size, INITIAL_EMBEDDING_STD)
        self.output_layer = nn.Linear(hidden_size, column_count)

    def encode(self, profiles: SparseMatrix) -> Tensor:
        """Return the hidden layer for `profiles`, of shape (rows, hidden_size)."""
        normalised = _normalise_rows(profiles)
        return functional.embedding_bag(
            torch.from_numpy(normalised.indices).long(),
            self.input_embeddings.weight,
            torch.from_numpy(normalised.indptr[:-1]).long(),
            mode="sum",
            per_sample_weights=functional.dropout(
                torch.from_numpy(normalised.data), INPUT_DROPOUT, self.training
            ),
        )

    def forward(self, profiles: SparseMatrix) -> Tensor:
        """Return log probabilities, with the shape of `profiles`."""
        return functional.log_softmax(self.output_layer(self.encode(profiles)), 1)

    def fit(
        self,
        profiles: SparseMatrix,
        epochs: int,
        rng: np.random.Generator,
        weight_decay: float = WEIGHT_DECAY,
    ) -> Self:
        """Minimise the cross-entropy between each normalised profile and its reconstruction."""

        def iterate_losses() -> Iterator[Tensor]:
            for rows in make_batches(profiles.shape[0], BATCH_SIZE, rng):
                batch = profiles[rows]
                yield (
                    -(torch.from_numpy(_normalise_rows(batch).toarray()) * self(batch))
                    .sum(1)
                    .mean()
                )

        train_network(
            self, iterate_losses, epochs, learning_rate=LEARNING_RATE, weight_decay=weight_decay
        )
        return self


def _normalise_rows(profiles: SparseMatrix) -> SparseMatrix:
    row_sums = profiles.sum(axis=1).clip(min=1e-9).repeat(np.diff(profiles.indptr))
    return sparse.csr_array(
        (profiles.data / row_sums, profiles.indices, profiles.indptr), profiles.shape
    )


class PRN(Refitted):
    """Ranks items by p(i | u), from a network with `hidden` units that reads user profiles."""

    def __init__(self, settings: Settings, *, hidden: int = 64, epochs: int = 30) -> None:
        super().__init__(settings)
        self.hidden, self.epochs = hidden, epochs
        self.network: Network | None = None

    def _train_network(self, profiles: SparseMatrix) -> Network:
        with seed_torch(self.rng):
            self.network = warm_start(self.network, Network(profiles.shape[1], self.hidden))
            return self.network.fit(profiles, self._get_epoch_count(self.epochs), self.rng)

    def _fit(self, data: Interactions) -> None:
        self._train_network(data.to_rating_matrix())

    @torch.inference_mode()
    def _scores(self, past: Interactions, time: float) -> FloatArray:
        assert self.network is not None
        scores: FloatArray = self.network(sparse.csr_array(self._profile(past)[None]))[0].numpy()
        return scores


class PRIN(PRN):
    """Ranks items by p(u | i) p(i). A user's output weights are fitted at request time."""

    half_life = 30.0

    def __init__(
        self, settings: Settings, *, prior: Prior = "indegree", hidden: int = 64, epochs: int = 30
    ) -> None:
        super().__init__(settings, hidden=hidden, epochs=epochs)
        self.prior = prior
        """The name of the item prior. It may be changed between requests."""

    def _fit(self, data: Interactions) -> None:
        profiles, graph = data.to_rating_matrix().T.tocsr(), data.matrix()
        network = self._train_network(profiles)
        with torch.no_grad():
            item_encodings = network.encode(profiles)
            log_normalisers = [
                network.output_layer(chunk).logsumexp(1)
                for chunk in torch.split(item_encodings, 1024)
            ]
            user_weights = torch.column_stack(
                [network.output_layer.weight, network.output_layer.bias]
            ).numpy()
        self._jacobian = functional.pad(item_encodings, (0, 1), value=1).numpy()
        self._log_normalisers = torch.cat(log_normalisers).numpy()
        self._fold_in = FoldIn(
            self._compute_log_likelihood(user_weights.mean(axis=0)), self._jacobian, user_weights
        )
        self._item_degrees: FloatArray = graph.sum(axis=0)
        self._get_log_prior = cache(partial(compute_log_prior, graph=graph.astype(np.float64)))

    def _compute_log_likelihood(self, user_weights: FloatArray) -> FloatArray:
        """Return log p(u | i) for every item i, given the user's output weights and bias."""
        log_likelihood: FloatArray = self._jacobian @ user_weights - self._log_normalisers
        return log_likelihood

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        user_weights = self._fold_in.solve(
            make_poisson_loss(self._profile(past), self._item_degrees)
        )
        scores: FloatArray = self._compute_log_likelihood(user_weights) + self._get_log_prior(
            self.prior
        )
        return scores
