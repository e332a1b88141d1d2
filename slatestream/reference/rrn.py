"""Recurrent recommender networks (Wu et al., WSDM 2017).

    h_t        = LSTM(h_t-1, [embedded ratings of step t; is new; time])     for users and items
    r(u, i, t) = <P h_ut + b, Q h_it + b'> + <a_u, b_i>

The stationary factors a and b come from ALS. The user LSTM takes one step per event, and the item
LSTM one step per calendar period. The two are trained alternately, each against the other's
frozen states. A softmax on h_ut ranks the next item.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from slatestream.config import Settings
from slatestream.reference.als import RatingFactors
from slatestream.reference.data import FloatArray, IntArray, Interactions
from slatestream.reference.sequences import (
    MAX_SEQUENCE_LENGTH,
    REFIT_LEARNING_RATE,
    NextItemModel,
    NextItemNetwork,
    SequenceBatch,
    UserSequences,
    shift_states_right,
)
from slatestream.reference.training import make_batches, make_embedding, seed_torch, warm_start

SECONDS_PER_DAY = 86_400
DYNAMIC_DIM = 1 + 20
"""The dimension of a dynamic state: one bias, followed by the latent factors."""
DYNAMIC_L2 = torch.tensor([0.1] + [0.5] * (DYNAMIC_DIM - 1))
"""The L2 regularisation of each component of a dynamic state."""
DROPOUT = 0.2
"""The dropout probability of the embeddings and of the user LSTM's output."""
SAME_DAY_DROPOUT = 0.5
"""The probability that a user state's same-day term is dropped in training."""
INITIAL_EMBEDDING_STD = 0.1
"""The standard deviation of the initial item embeddings."""
LOG_GAP_SCALE = 10
"""The divisor that brings log(1 + seconds between events) to about unit range."""
LOG_COUNT_SCALE = 3
"""The divisor that brings log(1 + an item's ratings in a period) to about unit range."""
RATING_COUNT_SMOOTHING = 2
"""The pseudo-count that shrinks an item's mean input in a period towards zero."""
ITEMS_PER_BATCH = 64
"""The maximum number of items in a training batch of the item LSTM."""
ITEMS_PER_INFERENCE_BATCH = 2048
"""The number of items whose states are computed at once, which bounds memory."""
ALS_SWEEPS = 10
"""The number of ALS sweeps over the stationary factors in a full fit."""


class Network(NextItemNetwork):
    """The user and item LSTMs, which model the residuals of the `stationary` factors.

    Time is normalised to run from 0 to 1 over `data`, which is `period_count` steps of the item
    LSTM. `l2_scale` multiplies `DYNAMIC_L2`, which shrinks predictions towards the stationary
    model.
    """

    def __init__(
        self,
        data: Interactions,
        stationary: RatingFactors,
        hidden_size: int = 40,
        period_count: int = 24,
        l2_scale: float = 1,
    ) -> None:
        super().__init__(data.n_items, hidden_size)
        self.start_time, self.duration = data.times.min(), np.ptp(data.times) + 1
        self.stationary = stationary
        self.period_count = period_count
        self.l2 = l2_scale * DYNAMIC_L2
        self.trains_ranking = self.trains_ratings = True
        self.item_embeddings = make_embedding(data.n_items, hidden_size, INITIAL_EMBEDDING_STD)
        self.rated_item_embeddings = make_embedding(data.n_items, hidden_size)
        self.user_embeddings = make_embedding(data.n_users, hidden_size)
        self.user_lstm = nn.LSTM(hidden_size + 4, hidden_size, batch_first=True)
        self.item_lstm = nn.LSTM(hidden_size + 4, hidden_size, batch_first=True)
        self.user_projection, self.same_day_projection, self.item_projection = (
            nn.Linear(hidden_size, DYNAMIC_DIM) for _ in range(3)
        )
        self.dropout = nn.Dropout(DROPOUT)

    def normalise_times(self, times: NDArray[np.float64]) -> Tensor:
        return torch.from_numpy((times - self.start_time) / self.duration).float()

    def get_periods(self, times: NDArray[np.float64]) -> Tensor:
        return (self.normalise_times(times) * self.period_count).long().clamp(min=0)

    def compute_residuals(self, rating_events: Interactions) -> Tensor:
        """Return each rating minus the stationary model's prediction."""
        return torch.from_numpy(rating_events.ratings - self.stationary.predict(rating_events))

    def encode_users(self, batch: SequenceBatch) -> Tensor:
        """Return h_ut before each step, of shape (sequences, steps, hidden_size)."""
        rating_weighted = self.rated_item_embeddings(batch.items) * batch.ratings[..., None]
        is_new = (torch.arange(batch.items.shape[1]) == 0).expand_as(batch.ratings)
        relative_times = self.normalise_times(batch.times).clamp(0, 1)
        features = torch.stack(
            [batch.ratings, is_new, relative_times, batch.compute_log_time_gaps() / LOG_GAP_SCALE],
            2,
        )
        embedded = self.dropout(self.item_embeddings(batch.items) + rating_weighted)
        states, _ = self.user_lstm(torch.cat([embedded, features], 2))
        hidden_states: Tensor = self.dropout(shift_states_right(states))
        return hidden_states

    def compute_queries(self, batch: SequenceBatch) -> Tensor:
        return self.encode_users(batch)[batch.target_mask]

    def compute_user_states(self, batch: SequenceBatch, hidden_states: Tensor) -> Tensor:
        """Return P h_ut + b for each target step, with h_ut taken at the start of that day.

        Earlier ratings on the same day add a separate term, because their effect is transient.
        """
        days, positions = batch.times // SECONDS_PER_DAY, np.arange(batch.times.shape[1])
        day_starts = np.maximum.accumulate(
            positions * (np.diff(days, prepend=days[:, :1]) != 0), axis=1
        )
        sequence, step = np.nonzero(batch.target_mask.numpy())
        has_same_day_event = torch.from_numpy(day_starts[sequence, step] < step)
        if self.training:
            has_same_day_event &= torch.rand(len(has_same_day_event)) > SAME_DAY_DROPOUT
        day_start_state: Tensor = self.user_projection(
            hidden_states[sequence, day_starts[sequence, step]]
        )
        same_day_term: Tensor = self.same_day_projection(hidden_states[sequence, step])
        return day_start_state + has_same_day_event[:, None] * same_day_term

    def compute_item_states(self, rating_events: Interactions, items: IntArray) -> Tensor:
        """Return Q h_it + b' for the sorted `items`, of shape (items, periods + 1, DYNAMIC_DIM).

        Axis 1 holds the state before each period, followed by the state after the last.
        """
        last_time = rating_events.times.max(initial=self.start_time, keepdims=True)
        step_count = 2 + int(self.get_periods(last_time))
        item_events = rating_events[np.isin(rating_events.items, items)]
        item_positions = torch.from_numpy(np.searchsorted(items, item_events.items))
        flat_indices = item_positions * step_count + self.get_periods(item_events.times)
        residuals = self.compute_residuals(item_events)[:, None]
        user_embeddings = self.dropout(self.user_embeddings(torch.from_numpy(item_events.users)))
        event_inputs = torch.cat([user_embeddings * residuals, residuals], 1)
        sums = torch.zeros(len(items) * step_count, event_inputs.shape[1]).index_add(
            0, flat_indices, event_inputs
        )
        counts = flat_indices.bincount(minlength=len(sums)).view(len(items), step_count, 1)
        embedded = sums.view(len(items), step_count, -1) / (counts + RATING_COUNT_SMOOTHING)
        relative_times = (
            (torch.arange(step_count)[:, None] / self.period_count).clamp(max=1).expand_as(counts)
        )
        features = [
            embedded,
            counts.log1p() / LOG_COUNT_SCALE,
            counts.cumsum(1) == 0,
            relative_times,
        ]
        states, _ = self.item_lstm(torch.cat(features, 2))
        projected: Tensor = self.item_projection(shift_states_right(states))
        return projected

    @torch.no_grad()
    def compute_all_item_states(self, rating_events: Interactions) -> Tensor:
        """Return `compute_item_states` for the whole catalogue, without gradients."""
        items = np.arange(self.item_embeddings.num_embeddings)
        chunks = np.split(items, items[ITEMS_PER_INFERENCE_BATCH::ITEMS_PER_INFERENCE_BATCH])
        return torch.cat([self.compute_item_states(rating_events, chunk) for chunk in chunks])

    def iterate_losses(
        self, sequences: UserSequences, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield one epoch's losses: the user LSTM's batches, followed by the item LSTM's."""
        if not self.trains_ratings:
            yield from super().iterate_losses(sequences, rng)
            return
        data, rating_events = sequences.data, sequences.data.filter_ratings()
        is_rating, periods = ~np.isnan(data.ratings), self.get_periods(data.times)
        residuals = self.compute_residuals(data)
        user_states = torch.zeros(len(data), DYNAMIC_DIM)
        item_states = self.compute_all_item_states(rating_events)
        for batch in sequences.iterate_epoch(rng):
            hidden_states, rows = self.encode_users(batch), batch.rows[batch.target_mask.numpy()]
            user_state = self.compute_user_states(batch, hidden_states)[is_rating[rows]]
            rows = rows[is_rating[rows]]
            user_states[rows] = user_state.detach()
            item_state = item_states[data.items[rows], periods[rows]]
            loss = _compute_rating_loss(residuals[rows], user_state, item_state, self.l2)
            if self.trains_ranking:
                loss = loss + self.compute_next_item_loss(
                    hidden_states[batch.target_mask], batch.items[batch.target_mask]
                )
            yield loss
        rated_items = np.unique(rating_events.items)
        for item_batch in make_batches(len(rated_items), ITEMS_PER_BATCH, rng):
            items = np.sort(rated_items[item_batch])
            rows = np.flatnonzero(is_rating & np.isin(data.items, items))
            states = self.compute_item_states(data[rows], items)
            item_state = states[np.searchsorted(items, data.items[rows]), periods[rows]]
            yield _compute_rating_loss(residuals[rows], user_states[rows], item_state, self.l2)

    @torch.inference_mode()
    def predict_dynamic_term(
        self, sequences: UserSequences, item_states: Tensor, targets: Interactions
    ) -> FloatArray:
        """Return the dynamic term for each (user, item, time) of `targets`, from earlier events."""
        row_limits = np.searchsorted(sequences.data.times, targets.times)
        batch = sequences.build_prediction_batch(targets.users, targets.times, row_limits)
        periods = self.get_periods(targets.times).clamp(max=item_states.shape[1] - 1)
        user_state = self.compute_user_states(batch, self.encode_users(batch))
        return _compute_dynamic_term(user_state, item_states[targets.items, periods]).numpy()


def _compute_dynamic_term(user_states: Tensor, item_states: Tensor) -> Tensor:
    return user_states[:, 0] + item_states[:, 0] + (user_states[:, 1:] * item_states[:, 1:]).sum(1)


def _compute_rating_loss(
    residuals: Tensor, user_states: Tensor, item_states: Tensor, l2: Tensor
) -> Tensor:
    squared_errors = (_compute_dynamic_term(user_states, item_states) - residuals).square()
    penalties = (user_states.square() + item_states.square()) @ l2
    return (squared_errors + penalties).sum() / max(len(residuals), 1)


class RRN(NextItemModel):
    """Ranks the next item and predicts ratings. `size` is the embedding and LSTM dimension."""

    network: Network | None = None

    def __init__(self, settings: Settings, *, size: int = 40, epochs: int = 8) -> None:
        super().__init__(settings)
        self.size, self.epochs = size, epochs
        self.stationary = RatingFactors()

    def predict(self, user: str, item: str) -> float:
        """Return the predicted rating, with a_u folded in and h_it taken from the last fit."""
        past = self._filter_fitted_items(self.history.get_user_events(user))
        item_index = self.history.item_indices.get(item)
        if self.network is None or item_index is None or item_index >= self.fitted_item_count:
            return self._rescale_rating(self.stationary.mean)
        rating = self.stationary.fold_in(past.filter_ratings())[item_index]
        if len(past):
            request_times = np.array([max(self.history.latest_time, past.times.max()) + 1])
            targets = replace(past[:1], items=np.array([item_index]), times=request_times)
            rating += self.network.predict_dynamic_term(
                UserSequences(past[-MAX_SEQUENCE_LENGTH:]), self._item_states, targets
            )[0]
        return self._rescale_rating(float(rating))

    def _fit(self, data: Interactions) -> None:
        self.stationary.fit(data.filter_ratings(), self._get_epoch_count(ALS_SWEEPS), self.rng)
        with seed_torch(self.rng):
            self.network = warm_start(self.network, Network(data, self.stationary, self.size))
            # The rating loss gets one epoch: it would overfit in as many as ranking needs.
            if self.is_full_fit:
                self.network.trains_ratings = False
                self.network.fit(data, self.epochs, self.rng)
                self.network.trains_ratings = True
            self.network.fit(data, 1, self.rng, learning_rate=REFIT_LEARNING_RATE)
        self._item_states = self.network.compute_all_item_states(data.filter_ratings())
