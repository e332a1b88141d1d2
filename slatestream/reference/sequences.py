"""Users' events as padded sequences, and the next-item head that RRN and LatentCross share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from slatestream.reference.base import Refitted
from slatestream.reference.data import FloatArray, IntArray, Interactions
from slatestream.reference.training import train_network

MAX_SEQUENCE_LENGTH = 32
"""The maximum number of steps in a sequence, including the step that is predicted."""
EVENTS_PER_BATCH = 512
"""The approximate number of events in a training batch."""
SAMPLED_SOFTMAX_SIZE = 2048
"""The number of sampled negatives. A catalogue of at most this size uses the full softmax."""
LEARNING_RATE = 0.01
"""AdamW's initial learning rate in a full fit."""
REFIT_LEARNING_RATE = 0.003
"""AdamW's initial learning rate for a network that is already trained."""
WEIGHT_DECAY = 0.05
"""AdamW's weight decay."""


@dataclass(frozen=True)
class SequenceBatch:
    """Padded sequences, as arrays of shape (sequences, steps).

    A network predicts each step in `target_mask` from the steps before it.
    """

    rows: IntArray
    """The row of the source log that each step comes from."""
    items: Tensor
    ratings: Tensor
    times: NDArray[np.float64]
    target_mask: Tensor

    def compute_log_time_gaps(self) -> Tensor:
        """Return log(1 + seconds since the previous step), which is 0 for the first step."""
        seconds = np.diff(self.times, prepend=self.times[:, :1]).clip(min=0)
        return torch.from_numpy(np.log1p(seconds)).float()


class UserSequences:
    """An index of the events in `data` by user, from which batches of sequences are built."""

    def __init__(self, data: Interactions) -> None:
        self.data, self._ratings = data, data.get_centred_ratings()
        self._rows_by_user = np.argsort(data.users, kind="stable")
        self._sorted_users = data.users[self._rows_by_user]
        self._sort_keys = self._sorted_users * len(data) + self._rows_by_user

    def iterate_epoch(self, rng: np.random.Generator) -> Iterator[SequenceBatch]:
        """Yield every event once, in sequences that are cut at random and batched by length."""
        positions = np.arange(len(self.data)) - np.searchsorted(
            self._sorted_users, self._sorted_users
        )
        event_counts = np.bincount(self._sorted_users)
        offsets = rng.integers(MAX_SEQUENCE_LENGTH, size=len(event_counts)) * (
            event_counts > MAX_SEQUENCE_LENGTH
        )
        starts = np.flatnonzero(
            (positions == 0) | (positions % MAX_SEQUENCE_LENGTH == offsets[self._sorted_users])
        )
        lengths = np.diff(starts, append=len(self.data))
        order = np.lexsort((rng.random(len(starts)), lengths))
        batch_bounds = np.flatnonzero(np.diff(lengths[order].cumsum() // EVENTS_PER_BATCH)) + 1
        batch_groups = np.split(order, batch_bounds)
        for group_index in rng.permutation(len(batch_groups)):
            batch_lengths = lengths[batch_groups[group_index], None]
            rows = self._get_padded_rows(
                starts[batch_groups[group_index]], int(batch_lengths.max())
            )
            yield self._build_batch(
                rows, self.data.times[rows], np.arange(batch_lengths.max()) < batch_lengths
            )

    def build_prediction_batch(
        self, users: IntArray, times: NDArray[np.float64], row_limits: IntArray
    ) -> SequenceBatch:
        """Return each user's latest events, followed by one target step at their time in `times`.

        The sequence of `users[n]` uses only the log's rows below `row_limits[n]`.
        """
        stops = np.searchsorted(self._sort_keys, users * len(self.data) + row_limits)
        starts = np.maximum(
            np.searchsorted(self._sorted_users, users), stops - MAX_SEQUENCE_LENGTH + 1
        )
        history_lengths = (stops - starts)[:, None]
        rows = self._get_padded_rows(starts, int(history_lengths.max()) + 1)
        target_mask = np.arange(rows.shape[1]) == history_lengths
        return self._build_batch(
            rows, np.where(target_mask, times[:, None], self.data.times[rows]), target_mask
        )

    def _get_padded_rows(self, starts: IntArray, length: int) -> IntArray:
        # Padding is the rows that follow the sequence. The networks are causal, so it is ignored.
        return self._rows_by_user.take(starts[:, None] + np.arange(length), mode="clip")

    def _build_batch(
        self, rows: IntArray, times: NDArray[np.float64], target_mask: NDArray[np.bool_]
    ) -> SequenceBatch:
        items, ratings = map(torch.from_numpy, (self.data.items[rows], self._ratings[rows]))
        return SequenceBatch(rows, items, ratings, times, torch.from_numpy(target_mask))


def shift_states_right(outputs: Tensor) -> Tensor:
    """Convert an RNN's `outputs` after each step to its states before each step, starting at 0."""
    return functional.pad(outputs, (0, 0, 1, -1))


class NextItemNetwork(nn.Module, ABC):
    """A softmax over items, computed from one query vector per target step."""

    def __init__(self, item_count: int, query_dim: int) -> None:
        super().__init__()
        self.output_layer = nn.Linear(query_dim, item_count)

    @abstractmethod
    def compute_queries(self, batch: SequenceBatch) -> Tensor:
        """Return a query for each target step, of shape (targets, query_dim)."""

    def compute_next_item_loss(self, queries: Tensor, target_items: Tensor) -> Tensor:
        """Return the mean cross-entropy. A large catalogue uses a uniformly sampled softmax."""
        if self.output_layer.out_features <= SAMPLED_SOFTMAX_SIZE:
            return functional.cross_entropy(self.output_layer(queries), target_items)
        weight, bias = self.output_layer.weight, self.output_layer.bias
        negatives = torch.randperm(len(weight))[:SAMPLED_SOFTMAX_SIZE]
        target_logits = (queries * weight[target_items]).sum(1) + bias[target_items]
        negative_logits = functional.linear(queries, weight[negatives], bias[negatives])
        negative_logits = negative_logits.masked_fill(
            negatives == target_items[:, None], -torch.inf
        )
        return functional.softplus(negative_logits.logsumexp(1) - target_logits).mean()

    def iterate_losses(
        self, sequences: UserSequences, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield the loss of each batch in one epoch."""
        for batch in sequences.iterate_epoch(rng):
            yield self.compute_next_item_loss(
                self.compute_queries(batch), batch.items[batch.target_mask]
            )

    def fit(
        self,
        data: Interactions,
        epochs: int,
        rng: np.random.Generator,
        learning_rate: float = LEARNING_RATE,
    ) -> None:
        sequences = UserSequences(data)
        train_network(
            self,
            lambda: self.iterate_losses(sequences, rng),
            epochs,
            learning_rate,
            weight_decay=WEIGHT_DECAY,
        )


class NextItemModel(Refitted):
    """Runs the network over the user's latest events, so a new user needs no fold-in."""

    network: NextItemNetwork | None = None

    @torch.inference_mode()
    def _scores(self, past: Interactions, time: float) -> FloatArray:
        assert self.network is not None
        latest_events = past[-MAX_SEQUENCE_LENGTH:]
        batch = UserSequences(latest_events).build_prediction_batch(
            past.users[:1], np.array([time]), np.array([len(latest_events)])
        )
        scores: FloatArray = self.network.output_layer(self.network.compute_queries(batch))[
            0
        ].numpy()
        return scores
