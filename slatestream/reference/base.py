"""Base classes of the reference models: event handling, slate selection and the refit schedule."""

from abc import ABC, abstractmethod
from math import ceil

import numpy as np

from slatestream.config import Settings
from slatestream.events import Click, Event, Forget, Item, Merge, Rating
from slatestream.reference.data import (
    MAX_RATING,
    FloatArray,
    IntArray,
    Interactions,
    compute_recency_weights,
    select_top_k,
)
from slatestream.reference.history import History

MIN_EVENTS_TO_FIT = 32
"""The event count at which the first fit runs, unless `expect` was called."""
REFIT_GROWTH = 0.25
"""The relative growth of the log that triggers a refit, unless `expect` was called."""
WARM_START_EPOCH_DIVISOR = 10
"""The ratio of the epochs of a full fit to those of a warm-started refit."""


class Scorer(ABC):
    """A model that ranks items by score, and fills the rest of a slate by popularity."""

    half_life = 10.0
    """The half-life of an event's weight in a user's history, counted in that user's events.

    Infinity gives uniform weights, as in the papers.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.history = History(settings.rating_scale)

    def learn(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Click() | Rating():
                    self.history.add_interaction(event)
                    self._on_interaction(event)
                case Item():
                    self.history.update_item(event)
                    self._on_item(event)
                case Merge():
                    self.history.merge_users(event)
                case Forget():
                    self.history.forget_user(event.user)

    def recommend(self, user: str, k: int = 10, *, time: float | None = None) -> list[str]:
        past = self.history.get_user_events(user)
        exclusion_mask = np.zeros(past.n_items, np.float32)
        exclusion_mask[list(self.history.hidden_items)] = -np.inf
        if not self.settings.repeats:
            exclusion_mask[past.items] = -np.inf
        request_time = self.history.latest_time if time is None else time
        slate = self._rank_items(past, request_time, exclusion_mask, k)
        if len(slate) < k:
            exclusion_mask[slate] = -np.inf
            popular_items = select_top_k(exclusion_mask + self.history.item_counts, k - len(slate))
            slate = np.append(slate, popular_items)
        return [self.history.item_ids[item] for item in slate.tolist()]

    @abstractmethod
    def _scores(self, past: Interactions, time: float) -> FloatArray:
        """Return item scores at `time` for the user whose events are `past`.

        The result is indexed by item, and may be shorter than `past.n_items`. Items beyond its end
        have no score.
        """

    def _rank_items(
        self, past: Interactions, time: float, exclusion_mask: FloatArray, k: int
    ) -> IntArray:
        """Return up to `k` item indices, best first, or none if `past` is empty."""
        if not len(past):
            return past.items
        return self._select_slate(past, time, exclusion_mask, k)

    def _select_slate(
        self, past: Interactions, time: float, exclusion_mask: FloatArray, k: int
    ) -> IntArray:
        """Return the top `k` item indices. `exclusion_mask` is -inf for excluded items, else 0."""
        scores = self._scores(past, time)
        return select_top_k(scores + exclusion_mask[: len(scores)], k)

    def _rescale_rating(self, rating: float) -> float:
        """Convert `rating` from the `MAX_RATING` scale to the log's `rating_scale`, clipped."""
        return min(max(rating / MAX_RATING, 0.0), 1.0) * self.settings.rating_scale

    def _on_interaction(self, event: Click | Rating) -> None:  # noqa: B027
        """Handle a click or rating, after it has been added to `history`."""

    def _on_item(self, event: Item) -> None:  # noqa: B027
        """Handle an item event, after it has been applied to `history`."""


class Refitted(Scorer):
    """A batch model. Between fits, a user is folded in from their current history.

    After `expect`, it is fitted when scoring starts and then at even intervals, `refits` times in
    total. Otherwise it is fitted whenever the log has grown by `REFIT_GROWTH`.
    """

    refits = 10
    """The number of fits in the scored span of a replay."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.rng = np.random.default_rng(settings.seed)
        self.fitted_item_count = 0
        self.is_full_fit = True
        """Whether the current fit is the first, or the first since the log doubled in size."""
        self._next_fit_at = MIN_EVENTS_TO_FIT
        self._refit_interval = self._expected_event_count = self._next_full_fit_at = 0

    def expect(self, scored_from: int, total: int) -> None:
        """Schedule `refits` fits between the event counts `scored_from` and `total`."""
        self._next_fit_at, self._expected_event_count = scored_from, total
        self._refit_interval = ceil((total - scored_from) / self.refits)

    @abstractmethod
    def _fit(self, data: Interactions) -> None:
        """Train on `data`, the whole log so far, warm-starting from the previous fit if any."""

    def _on_interaction(self, event: Click | Rating) -> None:
        event_count = len(self.history)
        if event_count >= self._next_fit_at and event_count != self._expected_event_count:
            if event_count < self._expected_event_count:
                self._next_fit_at = event_count + self._refit_interval
            else:
                self._next_fit_at = event_count + int(REFIT_GROWTH * event_count) + 1
            self.is_full_fit = event_count >= self._next_full_fit_at
            if self.is_full_fit:
                self._next_full_fit_at = 2 * event_count
            data = self.history.get_events_since(0)
            self._fit(data)
            self.fitted_item_count = data.n_items

    def _get_epoch_count(self, full_epochs: int) -> int:
        """Return `full_epochs` for a full fit, and a fraction of it for a warm-started refit."""
        return full_epochs if self.is_full_fit else ceil(full_epochs / WARM_START_EPOCH_DIVISOR)

    def _filter_fitted_items(self, past: Interactions) -> Interactions:
        """Return the events of `past` whose items were part of the last fit."""
        return past[past.items < self.fitted_item_count]

    def _profile(self, past: Interactions) -> FloatArray:
        """Return `past` as a vector of recency weights, of shape (fitted_item_count,)."""
        profile = np.zeros(self.fitted_item_count, np.float32)
        np.maximum.at(profile, past.items, compute_recency_weights(past, self.half_life))
        return profile

    def _rank_items(
        self, past: Interactions, time: float, exclusion_mask: FloatArray, k: int
    ) -> IntArray:
        return super()._rank_items(self._filter_fitted_items(past), time, exclusion_mask, k)
