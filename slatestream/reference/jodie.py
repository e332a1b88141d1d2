"""JODIE (Kumar, Zhang and Leskovec, KDD 2019): coupled user and item RNNs.

    update    p_u' = unit(tanh(W_U [p_u; q_i; gap_u; f])),  q_i' likewise with W_I and gap_i
    project   p^   = p_u * (1 + w gap_u + b)
    predict   y^   = W [p^; q_j; e_j; e_u] + c,  where j is the user's previous item
    loss      MSE(y^, [q_i; e_i]) + MSE(p_u', p_u) + MSE(q_i', q_i)

e is one-hot, and the feature f is the rating. Items rank by the distance of [q_i; e_i] to y^.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

from slatestream.config import Settings
from slatestream.reference import t_batch
from slatestream.reference.base import Refitted
from slatestream.reference.data import FloatArray, IntArray, Interactions
from slatestream.reference.training import (
    apply_gradients,
    choose_batch_size,
    make_embedding,
    seed_torch,
)

MAX_ONE_HOT_WEIGHTS = 2**24
"""The size above which W's (items, users + items) block is replaced by a low-rank product."""
ONE_HOT_RANK = 256
"""The rank of that product."""
LEARNING_RATE = 0.003
"""Adam's learning rate."""
WEIGHT_DECAY = 1e-5
"""Adam's weight decay, which applies to every parameter except the one-hot rows."""
MAX_WINDOW_SIZE = 256
"""The maximum number of events per optimiser step, and so per truncated backpropagation."""
CAPACITY_FACTOR = 1.4
"""The network's user and item capacity, relative to the counts when it is built."""


class DynamicStates:
    """The state that each event updates. Nodes are the items, one dummy item, then the users."""

    def __init__(
        self, user_count: int, item_count: int, embedding_dim: int, start_time: float
    ) -> None:
        self.first_user_node = item_count + 1
        # A node's vector is zero until its first event.
        self.vectors = torch.zeros(self.first_user_node + user_count, embedding_dim)
        self.times = np.full(len(self.vectors), start_time)
        self.previous_items = np.full(user_count, item_count)

    def advance_times(self, events: Interactions) -> tuple[IntArray, FloatArray]:
        """Record each event's time and item, and return its nodes and time gaps.

        The nodes, of shape (events, 3), are the user, the item and the user's previous item. The
        gaps, of shape (events, 2), are the seconds since the user's and the item's previous events.
        """
        users = events.users + self.first_user_node
        event_nodes = np.column_stack([users, events.items, events.items])
        gaps = np.empty((len(events), 2), np.float32)
        rows = zip(users.tolist(), events.items.tolist(), events.times.tolist(), strict=True)
        for row, (user, item, time) in enumerate(rows):
            event_nodes[row, 2] = self.previous_items[user - self.first_user_node]
            gaps[row] = time - self.times[user], time - self.times[item]
            self.previous_items[user - self.first_user_node] = item
            self.times[user] = self.times[item] = time
        return event_nodes, gaps


@dataclass(frozen=True)
class Window:
    """Consecutive events, with every version of the states that they read or wrote."""

    event_nodes: Tensor
    gaps: Tensor
    plan: t_batch.BatchPlan
    state_versions: Tensor


class Network(nn.Module):
    """The update, projection and prediction layers."""

    def __init__(
        self, user_count: int, item_count: int, sample: Interactions, embedding_dim: int = 128
    ) -> None:
        """Build the layers. `sample` sets the start time, and the gaps' mean and deviation."""
        super().__init__()
        self.user_count = user_count
        self.item_count = item_count
        self.embedding_dim = embedding_dim
        self.start_time = sample.times[0]
        _, gaps = self.create_states().advance_times(sample)
        self.gap_mean, self.gap_std = gaps.mean(axis=0), gaps.std(axis=0).clip(min=1e-3)
        # Row 0 is the initial state of items, and row 1 that of users.
        self.initial_states = nn.Parameter(torch.rand(2, embedding_dim))
        self.user_rnn = nn.Linear(2 * embedding_dim + 2, embedding_dim)
        self.item_rnn = nn.Linear(2 * embedding_dim + 2, embedding_dim)
        self.time_projection = nn.Linear(1, embedding_dim)
        is_full_rank = (user_count + item_count) * item_count <= MAX_ONE_HOT_WEIGHTS
        one_hot_dim = item_count if is_full_rank else ONE_HOT_RANK
        self.state_projection = nn.Linear(2 * embedding_dim, embedding_dim + one_hot_dim)
        self.one_hot_projection = make_embedding(
            item_count + 1 + user_count, embedding_dim + one_hot_dim, 0.0, sparse=True
        )
        self.item_decoder = nn.Identity() if is_full_rank else nn.Linear(ONE_HOT_RANK, item_count)
        # A low-rank product cannot express the identity, so repeating an item has its own weight.
        self.repeat_weight = nn.Parameter(torch.zeros(()), requires_grad=not is_full_rank)
        nn.init.zeros_(self.state_projection.weight)
        nn.init.zeros_(self.state_projection.bias)

    def create_states(self) -> DynamicStates:
        return DynamicStates(self.user_count, self.item_count, self.embedding_dim, self.start_time)

    def read_states(self, states: DynamicStates, nodes: Tensor) -> Tensor:
        """Return the states of `nodes`. A node without events gets the learned initial state."""
        stored = states.vectors[nodes]
        initial = normalize(self.initial_states)[(nodes >= states.first_user_node).long()]
        return torch.where(stored.any(dim=1, keepdim=True), stored, initial)

    def update_states(self, state_pairs: Tensor, context: Tensor) -> Tensor:
        """Map [p_u, q_i] to [p_u', q_i']. `context` holds the time gap and feature of each."""
        concatenated = state_pairs.flatten(1)
        user = self.user_rnn(torch.cat([concatenated, context[:, 0]], 1))
        item = self.item_rnn(torch.cat([concatenated, context[:, 1]], 1))
        return normalize(torch.stack([user, item], 1).tanh(), dim=2)

    def run_window(
        self, states: DynamicStates, events: Interactions, *, batched: bool = True
    ) -> Window:
        """Update `states` with `events`. Gradients propagate back to the first of `events`."""
        event_nodes, gap_seconds = states.advance_times(events)
        gaps = torch.from_numpy((gap_seconds - self.gap_mean) / self.gap_std)
        plan = t_batch.plan_batches(event_nodes, batched=batched)
        features = torch.from_numpy(events.get_centred_ratings())[:, None].expand_as(gaps)
        context = torch.stack([gaps, features], 2)[plan.order]
        read_rows = torch.from_numpy(plan.read_rows[plan.order, :2])
        start_states = self.read_states(states, torch.from_numpy(plan.nodes))
        state_versions = torch.cat(
            [start_states, torch.zeros(read_rows.numel(), self.embedding_dim)]
        )
        for batch in plan.batches:
            batch_states = state_versions.index_select(0, read_rows[batch].flatten())
            state_pairs = batch_states.view(-1, 2, self.embedding_dim)
            rows = slice(len(start_states) + 2 * batch.start, len(start_states) + 2 * batch.stop)
            state_versions[rows] = self.update_states(state_pairs, context[batch]).flatten(0, 1)
        states.vectors[plan.nodes] = state_versions.detach()[plan.final_rows]
        return Window(torch.from_numpy(event_nodes), gaps, plan, state_versions)

    def predict(self, nodes: Tensor, state_pairs: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
        """Return the state part and the one-hot part of y^.

        Each row of `nodes` is [u, j], and each row of `state_pairs` is [p_u, q_j].
        """
        projected = state_pairs[:, 0] * (1 + self.time_projection(gap[:, None]))
        y = self.state_projection(torch.cat([projected, state_pairs[:, 1]], 1))
        y = y + self.one_hot_projection(nodes).sum(1)
        one_hot = self.item_decoder(y[:, self.embedding_dim :])
        if self.repeat_weight.requires_grad:
            previous_items = nodes[:, 1:]
            weight = self.repeat_weight * (previous_items < self.item_count)
            one_hot = one_hot.scatter_add(1, previous_items % self.item_count, weight)
        return y[:, : self.embedding_dim], one_hot

    def predict_window(self, window: Window) -> tuple[Tensor, Tensor]:
        """Return `predict` for each event of `window`, from the states just before it."""
        state_pairs = nn.functional.embedding(
            torch.from_numpy(window.plan.read_rows[:, ::2]), window.state_versions
        )
        return self.predict(window.event_nodes[:, ::2], state_pairs, window.gaps[:, 0])

    def compute_loss(
        self, window: Window, predicted_state: Tensor, predicted_one_hot: Tensor
    ) -> Tensor:
        """Return the prediction loss plus the penalty on state changes."""
        states_before = window.state_versions.detach()[window.plan.read_rows[:, :2]]
        states_after = nn.functional.embedding(
            torch.from_numpy(window.plan.write_rows), window.state_versions
        )
        # |y - e_i|^2, without building e_i
        one_hot_error = (
            predicted_one_hot.square().sum()
            - 2 * predicted_one_hot.gather(1, window.event_nodes[:, 1:2]).sum()
        )
        prediction_loss = 1 + (
            mse_loss(predicted_state, states_before[:, 1], reduction="sum") + one_hot_error
        ) / len(predicted_state)
        change_weight = 2 * (self.embedding_dim + self.item_count)
        return prediction_loss + change_weight * mse_loss(states_after, states_before)


class Trainer:
    """Takes one Adam step for each window of `window_size` events."""

    def __init__(
        self, network: Network, window_size: int, learning_rate: float = LEARNING_RATE
    ) -> None:
        self.network, self.window_size = network, window_size
        sparse_weight = network.one_hot_projection.weight
        dense_weights = [weight for weight in network.parameters() if weight is not sparse_weight]
        self.optimisers = (
            torch.optim.Adam(dense_weights, learning_rate, weight_decay=WEIGHT_DECAY, fused=True),
            torch.optim.SparseAdam([sparse_weight], learning_rate),
        )

    def iterate_windows(self, events: Interactions) -> Iterator[Interactions]:
        return (
            events[row : row + self.window_size] for row in range(0, len(events), self.window_size)
        )

    def train(self, states: DynamicStates, events: Interactions, *, batched: bool = True) -> None:
        for window_events in self.iterate_windows(events):
            window = self.network.run_window(states, window_events, batched=batched)
            loss = self.network.compute_loss(window, *self.network.predict_window(window))
            apply_gradients(loss, *self.optimisers)


class Jodie(Refitted):
    """JODIE with states of dimension `size`, which every event updates.

    After the first fit, a refit trains on the new events only. When the users or items exceed the
    network's capacity (see `CAPACITY_FACTOR`), it is rebuilt and trained from scratch.
    """

    refits = 40

    def __init__(self, settings: Settings, *, size: int = 128, epochs: int = 2) -> None:
        super().__init__(settings)
        self.size, self.epochs = size, epochs
        self._capacity = (0, 0)

    def _fit(self, data: Interactions) -> None:
        if data.n_users <= self._capacity[0] and data.n_items <= self._capacity[1]:
            self._trainer.train(
                self._trained_states, self.history.get_events_since(self._trained_row_count)
            )
        else:
            self._capacity = (
                ceil(CAPACITY_FACTOR * data.n_users),
                ceil(CAPACITY_FACTOR * data.n_items),
            )
            with seed_torch(self.rng):
                self._network = Network(*self._capacity, data, self.size)
            self._trainer: Trainer = Trainer(
                self._network, window_size=choose_batch_size(len(data), MAX_WINDOW_SIZE)
            )
            for _ in range(self.epochs):
                self._trained_states: DynamicStates = self._network.create_states()
                self._trainer.train(self._trained_states, data)
        self._live_states = deepcopy(self._trained_states)
        self._trained_row_count: int = len(self.history)
        self._live_row_count = self._trained_row_count

    @torch.no_grad()
    def _scores(self, past: Interactions, time: float) -> FloatArray:
        network, states, user = self._network, self._live_states, past.users[0]
        new_events = self.history.get_events_since(self._live_row_count)
        self._live_row_count = len(self.history)
        has_node = (new_events.users < network.user_count) & (new_events.items < network.item_count)
        for window_events in self._trainer.iterate_windows(new_events[has_node]):
            network.run_window(states, window_events)
        if user >= network.user_count:
            return np.empty(0, np.float32)
        user_node = user + states.first_user_node
        nodes = torch.tensor([user_node, states.previous_items[user]])
        gap = (time - states.times[user_node] - network.gap_mean[:1]) / network.gap_std[:1]
        predicted_state, predicted_one_hot = network.predict(
            nodes[None], network.read_states(states, nodes)[None], torch.from_numpy(gap).float()
        )
        # Item states have unit length, so the nearest item has the largest dot product.
        scores = states.vectors[: network.item_count] @ predicted_state[0] + predicted_one_hot[0]
        return scores[: self.fitted_item_count].numpy()
