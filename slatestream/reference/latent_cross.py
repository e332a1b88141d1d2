"""Latent Cross (Beutel et al., WSDM 2018): context multiplies a GRU's input and its output.

h <- (1 + w_gap + w_rating) * h    before the cell, with the past event's context
h <- (1 + w_gap) * h               after it, with the time until the request
"""

from torch import Tensor, nn

from slatestream.config import Settings
from slatestream.reference.data import Interactions
from slatestream.reference.sequences import (
    LEARNING_RATE,
    REFIT_LEARNING_RATE,
    NextItemModel,
    NextItemNetwork,
    SequenceBatch,
    shift_states_right,
)
from slatestream.reference.training import make_embedding, seed_torch, warm_start

GAP_BUCKET_COUNT = 20
"""The number of unit-width buckets of log(1 + seconds). The last holds gaps over e^18 seconds."""
DROPOUT = 0.2
"""The dropout probability before and after the GRU."""
INITIAL_EMBEDDING_STD = 0.1
"""The standard deviation of the initial item and context embeddings."""


class Network(NextItemNetwork):
    """A GRU over item embeddings, with multiplicative time-gap and rating context."""

    def __init__(self, item_count: int, hidden_size: int) -> None:
        super().__init__(item_count, hidden_size)
        self.item_embeddings = make_embedding(item_count, hidden_size, INITIAL_EMBEDDING_STD)
        self.pre_gru = nn.Sequential(
            nn.Dropout(DROPOUT), nn.Linear(hidden_size, hidden_size), nn.ReLU()
        )
        self.gru = nn.GRU(hidden_size, hidden_size, batch_first=True)
        self.post_gru = nn.Sequential(
            nn.Linear(hidden_size, hidden_size), nn.ReLU(), nn.Dropout(DROPOUT)
        )
        self.event_gap_embeddings = make_embedding(
            GAP_BUCKET_COUNT, hidden_size, INITIAL_EMBEDDING_STD
        )
        self.request_gap_embeddings = make_embedding(
            GAP_BUCKET_COUNT, hidden_size, INITIAL_EMBEDDING_STD
        )
        self.rating_projection = nn.Linear(1, hidden_size, bias=False)
        nn.init.normal_(self.rating_projection.weight, std=INITIAL_EMBEDDING_STD)

    def compute_queries(self, batch: SequenceBatch) -> Tensor:
        gap_buckets = batch.compute_log_time_gaps().ceil().long().clamp(max=GAP_BUCKET_COUNT - 1)
        context = self.event_gap_embeddings(gap_buckets) + self.rating_projection(
            batch.ratings[..., None]
        )
        states, _ = self.gru((1 + context) * self.pre_gru(self.item_embeddings(batch.items)))
        crossed_states = (1 + self.request_gap_embeddings(gap_buckets)) * shift_states_right(states)
        queries: Tensor = self.post_gru(crossed_states[batch.target_mask])
        return queries


class LatentCross(NextItemModel):
    """Next-item prediction with Latent Cross. `size` is the embedding and GRU dimension."""

    def __init__(self, settings: Settings, *, size: int = 64, epochs: int = 8) -> None:
        super().__init__(settings)
        self.size, self.epochs = size, epochs

    def _fit(self, data: Interactions) -> None:
        learning_rate = LEARNING_RATE if self.is_full_fit else REFIT_LEARNING_RATE
        with seed_torch(self.rng):
            self.network = warm_start(self.network, Network(data.n_items, self.size))
            self.network.fit(data, self._get_epoch_count(self.epochs), self.rng, learning_rate)
