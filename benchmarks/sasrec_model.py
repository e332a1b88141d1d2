"""SASRec+: RecTools' SASRec network, trained with cross-entropy over the whole catalogue.

RecTools' own `fit` cannot warm-start on new items, keeps only each user's last events, and computes
logits for padding. This training loop avoids all three, so it uses newer data at a lower cost.
"""

from dataclasses import dataclass, field
from time import process_time

import numpy as np
import torch
from numpy.typing import NDArray
from rectools.models.nn.item_net import IdEmbeddingsItemNet, SumOfEmbeddingsConstructor
from rectools.models.nn.transformers.net_blocks import LearnableInversePositionalEncoding
from rectools.models.nn.transformers.sasrec import SASRecTransformerLayers
from rectools.models.nn.transformers.similarity import DistanceSimilarityModule
from rectools.models.nn.transformers.torch_backbone import TransformerTorchBackbone
from torch import Tensor

type IntArray = NDArray[np.int64]

BLOCK_COUNT, HEAD_COUNT = 2, 1
EVENTS_PER_BATCH = 1024


@dataclass(frozen=True)
class Events:
    """Parallel arrays in time order. Item indices start at 1, in order of arrival; 0 is padding."""

    users: IntArray
    items: IntArray
    times: IntArray


@dataclass(frozen=True)
class Config:
    """The hyperparameters. Each is also a flag of `sasrec.py`."""

    width: int = field(default=64, metadata={"help": "the embedding dimension"})
    length: int = field(default=50, metadata={"help": "the maximum sequence length"})
    dropout: float = field(default=0.2, metadata={"help": "the dropout probability"})
    rate: float = field(default=0.003, metadata={"help": "Adam's learning rate"})


def pad_left(sequences: list[IntArray]) -> Tensor:
    rows = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    for row, items in zip(rows, sequences, strict=True):
        row[len(row) - len(items) :] = items
    return torch.from_numpy(rows)


class SASRec:
    def __init__(self, config: Config, item_capacity: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.config, self.rng = config, np.random.default_rng(seed)
        self.fitted_event_count = self.fitted_item_count = 0
        self.training_seconds = 0.0
        width, dropout, row_count = config.width, config.dropout, item_capacity + 1
        self.network = TransformerTorchBackbone(
            HEAD_COUNT,
            dropout,
            SumOfEmbeddingsConstructor(row_count, [IdEmbeddingsItemNet(width, row_count, dropout)]),
            LearnableInversePositionalEncoding(True, config.length, width, use_scale_factor=True),
            SASRecTransformerLayers(BLOCK_COUNT, width, HEAD_COUNT, dropout),
            DistanceSimilarityModule(),
            use_key_padding_mask=True,
        )
        for weight in self.network.parameters():
            if weight.dim() > 1:
                torch.nn.init.xavier_normal_(weight)
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), config.rate, betas=(0.9, 0.98), fused=True
        )

    def train_epoch(
        self, events: Events, stop: int, new_from: int = 0, learning_rate_scale: float = 1
    ) -> None:
        """Train on the sequences that end in rows `new_from:stop`, and on as many older ones."""
        start = process_time()
        self.fitted_event_count, self.fitted_item_count = stop, int(events.items[:stop].max())
        self.optimiser.param_groups[0]["lr"] = learning_rate_scale * self.config.rate
        self.network.train()
        for batch in self._make_batches(self._split_sequences(events, stop, new_from)):
            inputs = pad_left([events.items[sequence[:-1]] for sequence in batch])
            targets = pad_left([events.items[sequence[1:]] for sequence in batch])
            states, item_embeddings = self._encode(inputs)
            logits = states[targets > 0] @ item_embeddings[1:].T
            torch.nn.functional.cross_entropy(logits, targets[targets > 0] - 1).backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
        self.training_seconds += process_time() - start

    @torch.inference_mode()
    def score_items(self, histories: list[IntArray]) -> Tensor:
        """Return scores of shape (histories, 1 + fitted_item_count). Column 0 is the padding."""
        self.network.eval()
        states, item_embeddings = self._encode(
            pad_left([history[-self.config.length :] for history in histories])
        )
        return states[:, -1] @ item_embeddings.T

    def _encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        item_embeddings = self.network.item_model.get_all_embeddings()[: self.fitted_item_count + 1]
        return self.network.encode_sessions({"x": inputs}, item_embeddings), item_embeddings

    def _split_sequences(self, events: Events, stop: int, new_from: int) -> list[IntArray]:
        """Split each user's rows into sequences, with tie order and offsets resampled per call."""
        users, length = events.users[:stop], self.config.length
        order = np.lexsort((self.rng.random(stop), events.times[:stop], users))
        new_sequences, old_sequences = [], []
        for rows in np.split(order, np.flatnonzero(np.diff(users[order])) + 1):
            first_offset = -int(self.rng.integers(length)) if len(rows) > length + 1 else 0
            for offset in range(first_offset, len(rows) - 1, length):
                if len(sequence := rows[max(offset, 0) : offset + length + 1]) > 1:
                    (new_sequences if sequence[-1] >= new_from else old_sequences).append(sequence)
        return new_sequences + [
            old_sequences[n] for n in self.rng.permutation(len(old_sequences))[: len(new_sequences)]
        ]

    def _make_batches(self, sequences: list[IntArray]) -> list[list[IntArray]]:
        """Batch sequences of similar length together, to minimise padding."""
        lengths = np.array([len(sequence) - 1 for sequence in sequences])
        order = np.lexsort((self.rng.random(len(sequences)), lengths))
        groups = np.split(
            order, np.flatnonzero(np.diff(lengths[order].cumsum() // EVENTS_PER_BATCH)) + 1
        )
        return [
            [sequences[n] for n in groups[group_index]]
            for group_index in self.rng.permutation(len(groups))
        ]
