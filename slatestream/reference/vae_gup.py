"""VAE-GUP (Borar et al., BIAS 2023): diverse slates from user profiles sampled from a Mult-VAE.

    loss = -sum_i x_i log softmax(decode(z))_i + beta KL(q(z | x) || N(0, I))

Each sampled profile z adds its top k items to a candidate pool. The slate is the k candidates with
the largest total distance to the rest of the pool.
"""

from collections.abc import Iterator
from math import ceil
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from xxhash import xxh3_64_intdigest

from slatestream.config import Settings
from slatestream.events import Item
from slatestream.reference.base import Refitted
from slatestream.reference.content import ContentEmbeddings
from slatestream.reference.data import (
    FloatArray,
    IntArray,
    Interactions,
    SparseMatrix,
    select_top_k,
)
from slatestream.reference.training import make_batches, seed_torch, train_network, warm_start

MAX_KL_WEIGHT = 0.2
"""Beta, the weight of the KL term, once annealing has finished."""
INPUT_DROPOUT = 0.5
"""The probability that an item of a history is dropped in training."""
BATCH_SIZE = 128
"""The maximum number of users per batch."""
LEARNING_RATE = 0.003
"""AdamW's initial learning rate in a full fit, which anneals beta."""
REFIT_LEARNING_RATE = 0.001
"""AdamW's initial learning rate in a warm-started refit."""


class Network(nn.Module):
    """Mult-VAE (Liang et al., WWW 2018)."""

    def __init__(self, item_count: int, hidden_size: int = 600, latent_dim: int = 200) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Dropout(INPUT_DROPOUT),
            nn.Linear(item_count, hidden_size),
            nn.Tanh(),
            nn.Linear(hidden_size, 2 * latent_dim),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_dim, hidden_size), nn.Tanh(), nn.Linear(hidden_size, item_count)
        )

    def encode(self, histories: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and log variance of q(z | x), each of shape (users, latent_dim)."""
        mean, log_variance = self.encoder(functional.normalize(histories)).chunk(2, 1)
        return mean, log_variance

    def forward(self, histories: Tensor, noise: Tensor) -> Tensor:
        """Return item logits for the profiles at `noise` standard deviations from the mean."""
        mean, log_variance = self.encode(histories)
        logits: Tensor = self.decoder(mean + noise * (log_variance / 2).exp())
        return logits

    def fit(
        self,
        user_items: SparseMatrix,
        epochs: int,
        rng: np.random.Generator,
        *,
        anneal: bool = True,
    ) -> Self:
        """Train on `user_items`. With `anneal`, beta rises from 0 in the first half of training."""
        step_count = epochs * ceil(user_items.shape[0] / BATCH_SIZE)
        kl_weights = iter(
            MAX_KL_WEIGHT * np.linspace(0 if anneal else 1, 2, step_count).clip(max=1)
        )

        def iterate_losses() -> Iterator[Tensor]:
            for users in make_batches(user_items.shape[0], BATCH_SIZE, rng):
                x = torch.from_numpy(user_items[users].toarray())
                mean, log_variance = self.encode(x)
                z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
                log_likelihood = (x * self.decoder(z).log_softmax(1)).sum(1)
                kl_divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
                yield (next(kl_weights) * kl_divergence - log_likelihood).mean()

        train_network(
            self,
            iterate_losses,
            epochs,
            learning_rate=LEARNING_RATE if anneal else REFIT_LEARNING_RATE,
        )
        return self


def select_diverse_items(
    ranked_lists: list[IntArray], item_vectors: FloatArray, k: int
) -> IntArray:
    """Return the `k` pooled items furthest from the others, ordered by mean rank in the lists."""
    pool, inverse = np.unique(np.concatenate(ranked_lists), return_inverse=True)
    ranks = np.concatenate([np.arange(len(items)) for items in ranked_lists])
    mean_ranks = np.bincount(inverse, ranks) / np.bincount(inverse)
    distances = 1 - item_vectors[pool] @ item_vectors[pool].T
    total_distances = distances.sum(axis=1) - distances.diagonal()
    selected = np.lexsort((mean_ranks, -total_distances))[:k]
    slate: IntArray = pool[selected[np.argsort(mean_ranks[selected], kind="stable")]]
    return slate


class VaeGup(Refitted):
    """Samples `profiles` profiles per request. `profiles=0` is Mult-VAE's point estimate.

    `hidden` and `latent` are the dimensions of the hidden layers and of z.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        profiles: int = 2,
        hidden: int = 300,
        latent: int = 100,
        epochs: int = 40,
    ) -> None:
        super().__init__(settings)
        self.profiles, self.hidden, self.latent, self.epochs = profiles, hidden, latent, epochs
        self.content_embeddings = ContentEmbeddings(settings.text_model if profiles else None)
        self.network: Network | None = None

    def _on_item(self, event: Item) -> None:
        self.content_embeddings.update(self.history.item_indices[event.item], event)

    def _fit(self, data: Interactions) -> None:
        epochs, anneal = self._get_epoch_count(self.epochs), self.is_full_fit
        with seed_torch(self.rng):
            self.network = warm_start(self.network, Network(data.n_items, self.hidden, self.latent))
            self.network.fit(data.matrix(), epochs, self.rng, anneal=anneal)

    @torch.inference_mode()
    def _score_profiles(self, past: Interactions, noise: FloatArray) -> FloatArray:
        assert self.network is not None
        history = torch.from_numpy(self._profile(past))[None]
        scores: FloatArray = self.network(history, torch.from_numpy(noise)).numpy()
        return scores

    def _scores(self, past: Interactions, time: float) -> FloatArray:
        return self._score_profiles(past, np.zeros(self.latent, np.float32)).ravel()

    def _select_slate(
        self, past: Interactions, time: float, exclusion_mask: FloatArray, k: int
    ) -> IntArray:
        if not self.profiles:
            return super()._select_slate(past, time, exclusion_mask, k)
        request_seed = xxh3_64_intdigest(np.append(past.items, time).tobytes(), self.settings.seed)
        noise = np.random.default_rng(request_seed).standard_normal(
            (self.profiles, self.latent), np.float32
        )
        ranked_lists = [
            select_top_k(scores + exclusion_mask[: len(scores)], k)
            for scores in self._score_profiles(past, noise)
        ]
        return select_diverse_items(
            ranked_lists, self.content_embeddings.get_vectors(past.n_items), k
        )
