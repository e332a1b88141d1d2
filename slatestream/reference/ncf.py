"""Neural collaborative filtering (He et al., WWW 2017).

    y(u, i) = sigmoid(h . [p_u * q_i ; MLP([p'_u ; q'_i])])

GMF is the first branch alone and MLP the second. NeuMF combines the two after pre-training each.
"""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slatestream.config import Settings
from slatestream.reference.base import Refitted
from slatestream.reference.data import FloatArray, Interactions, SparseMatrix, sample_negatives
from slatestream.reference.fold_in import FoldIn, make_logistic_loss
from slatestream.reference.training import (
    choose_batch_size,
    make_batches,
    make_embedding,
    seed_torch,
    train_network,
    warm_start,
)

type Variant = Literal["neumf", "gmf", "mlp"]

NEGATIVE_SAMPLE_COUNT = 4
"""The number of negative items per positive pair."""
MAX_BATCH_SIZE = 1024
"""The maximum number of positive pairs per batch."""
LEARNING_RATE = 0.01
"""The initial learning rate of a branch that is trained from scratch."""
FINE_TUNING_LEARNING_RATE = 0.001
"""The learning rate of NeuMF's one epoch after its branches are combined."""
REFIT_LEARNING_RATE = 0.003
"""The initial learning rate of a warm-started refit."""


class Network(nn.Module):
    """GMF, MLP or NeuMF. An embedding row is the GMF embedding followed by the MLP embedding."""

    def __init__(self, user_count: int, item_count: int, factors: int, variant: Variant) -> None:
        super().__init__()
        gmf_dim, mlp_dim = factors * (variant != "mlp"), factors * (variant != "gmf")
        self.branch_dims = [gmf_dim, 4 * mlp_dim]
        self.user_embeddings = make_embedding(user_count, sum(self.branch_dims))
        self.item_embeddings = make_embedding(item_count, sum(self.branch_dims))
        self.mlp = nn.Sequential()
        for width in (4 * mlp_dim, 2 * mlp_dim, mlp_dim) if mlp_dim else ():
            self.mlp.extend([nn.Linear(2 * width, width), nn.ReLU(inplace=True)])
        self.output_layer = nn.Linear(gmf_dim + mlp_dim, 1)

    def forward(self, user_embeddings: Tensor, item_embeddings: Tensor) -> Tensor:
        """Return the logit of each pair. `user_embeddings` is broadcast to `item_embeddings`."""
        p, p_mlp = torch.split(user_embeddings.expand_as(item_embeddings), self.branch_dims, -1)
        q, q_mlp = torch.split(item_embeddings, self.branch_dims, -1)
        branches = [p * q, self.mlp(torch.cat([p_mlp, q_mlp], -1))]
        logits: Tensor = self.output_layer(torch.cat(branches, -1))
        return logits.squeeze(-1)

    @classmethod
    @torch.no_grad()
    def from_pretrained(cls, gmf: Network, mlp: Network) -> Self:
        """Build NeuMF from pre-trained branches, with each output layer weighted by 0.5."""
        neumf = cls(
            gmf.user_embeddings.num_embeddings,
            gmf.item_embeddings.num_embeddings,
            gmf.branch_dims[0],
            "neumf",
        )
        neumf.user_embeddings.weight.copy_(
            torch.cat([gmf.user_embeddings.weight, mlp.user_embeddings.weight], 1)
        )
        neumf.item_embeddings.weight.copy_(
            torch.cat([gmf.item_embeddings.weight, mlp.item_embeddings.weight], 1)
        )
        neumf.mlp.load_state_dict(mlp.mlp.state_dict())
        neumf.output_layer.weight.copy_(
            torch.cat([gmf.output_layer.weight, mlp.output_layer.weight], 1) / 2
        )
        neumf.output_layer.bias.copy_((gmf.output_layer.bias + mlp.output_layer.bias) / 2)
        return neumf

    def fit(
        self,
        user_items: SparseMatrix,
        epochs: int,
        rng: np.random.Generator,
        learning_rate: float = LEARNING_RATE,
    ) -> Self:
        """Minimise log loss on the positives of `user_items`, resampling negatives each epoch."""
        users, items = (axis.astype(np.int64) for axis in user_items.tocoo().coords)
        labels = torch.tensor([1.0] + [0.0] * NEGATIVE_SAMPLE_COUNT)

        def iterate_losses() -> Iterator[Tensor]:
            negatives = sample_negatives(user_items, users.repeat(NEGATIVE_SAMPLE_COUNT), rng)
            candidates = np.column_stack([items, negatives.reshape(-1, NEGATIVE_SAMPLE_COUNT)])
            for rows in make_batches(
                len(users), choose_batch_size(len(users), MAX_BATCH_SIZE), rng
            ):
                user_embeddings = self.user_embeddings(torch.from_numpy(users[rows, None]))
                logits = self(
                    user_embeddings, self.item_embeddings(torch.from_numpy(candidates[rows]))
                )
                yield functional.binary_cross_entropy_with_logits(logits, labels.expand_as(logits))

        train_network(self, iterate_losses, epochs, learning_rate)
        return self


class NCF(Refitted):
    """NCF with fold-in, since the paper has no method for a user who is new since training.

    At request time, the user's embedding is fitted to minimise the training loss, with the network
    linearised around the mean user embedding.
    """

    def __init__(
        self, settings: Settings, *, variant: Variant = "neumf", factors: int = 8, epochs: int = 10
    ) -> None:
        super().__init__(settings)
        self.variant, self.factors, self.epochs = variant, factors, epochs
        self.network: Network | None = None

    def _fit(self, data: Interactions) -> None:
        user_items, epochs = data.matrix(), self._get_epoch_count(self.epochs)
        previous_network = None if self.is_full_fit else self.network

        def fit_network(variant: Variant, learning_rate: float = LEARNING_RATE) -> Network:
            network = warm_start(
                previous_network, Network(*user_items.shape, self.factors, variant)
            )
            return network.fit(user_items, epochs, self.rng, learning_rate)

        with seed_torch(self.rng):
            if not self.is_full_fit:
                self.network = fit_network(self.variant, learning_rate=REFIT_LEARNING_RATE)
            elif self.variant == "neumf":
                neumf = Network.from_pretrained(fit_network("gmf"), fit_network("mlp"))
                self.network = neumf.fit(
                    user_items, 1, self.rng, learning_rate=FINE_TUNING_LEARNING_RATE
                )
            else:
                self.network = fit_network(self.variant)
        user_embeddings = self.network.user_embeddings.weight.detach()
        mean_embedding = user_embeddings.mean(0).repeat(data.n_items, 1).requires_grad_()
        logits = self.network(mean_embedding, self.network.item_embeddings.weight)
        (jacobian,) = torch.autograd.grad(logits.sum(), mean_embedding)
        self._fold_in = FoldIn(logits.detach().numpy(), jacobian.numpy(), user_embeddings.numpy())

    @torch.inference_mode()
    def _scores(self, past: Interactions, time: float) -> FloatArray:
        assert self.network is not None
        positive_weights = self._profile(past)
        is_unseen = (positive_weights == 0).astype(np.float32)
        negative_weights = is_unseen * (
            NEGATIVE_SAMPLE_COUNT * positive_weights.sum() / max(is_unseen.sum(), 1)
        )
        user_embedding = torch.from_numpy(
            self._fold_in.solve(make_logistic_loss(positive_weights, negative_weights))
        )
        scores: FloatArray = self.network(
            user_embedding, self.network.item_embeddings.weight
        ).numpy()
        return scores
