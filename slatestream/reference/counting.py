"""The counting baseline: the user's own items, plus trend.

    own(u, i)   = the sum of 2^(-age / own_half_life) over u's events on i, with age in u's baskets
    trend(i)    = i's decayed count of all users' events, divided by the highest such count
    score(u, i) = own(u, i) * trend(i)^trend_exponent + trend_weight * trend(i)

A basket is the events of one user at one time. Each `SessionStage` has its own parameters. The
score of an item that is not the user's own rises with its trend alone, so the user's items and the
top k trending items always contain the best k.
"""

import math
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatestream.config import Settings
from slatestream.events import Click, Event, Forget, Merge, Rating
from slatestream.reference.aliases import Aliases
from slatestream.reference.baselines import Trending
from slatestream.reference.sessions import SessionStage, classify_request

MAX_HISTORY_LENGTH = 2_000
"""The number of a user's latest events that are stored."""
MIN_TREND = 1e-3
"""The lower bound of the trend that multiplies `own`, so that an own item never scores 0."""


class CountingParameters(NamedTuple):
    """The parameters of the score, for one `SessionStage`."""

    own_half_life: float = 8
    """In the user's baskets."""
    trend_half_life: float = 3_000
    """In the events of all users."""
    trend_exponent: float = 0.25
    trend_weight: float = 0.1


class ParameterGrid:
    """A list of `CountingParameters`, as arrays that score all of them at once."""

    def __init__(self, points: Sequence[CountingParameters]) -> None:
        self.points = points
        own_half_lives, trend_half_lives, exponents, weights = np.array(points, np.float64).T
        self.own_half_lives, self.own_rows = np.unique(own_half_lives, return_inverse=True)
        self.trend_half_lives, self.trend_rows = np.unique(trend_half_lives, return_inverse=True)
        self.trend_exponents, self.trend_weights = exponents[:, None], weights[:, None]


@dataclass(slots=True)
class _UserHistory:
    last_event_time: float = -math.inf
    basket_count: int = 0
    items: list[str] = field(default_factory=list)
    basket_numbers: array[int] = field(default_factory=lambda: array("I"))
    """The 1-based number of the basket of each of `items`."""
    times: array[float] = field(default_factory=lambda: array("d"))

    def add_event(self, item: str, time: float) -> None:
        self.basket_count += time != self.last_event_time
        self.last_event_time = time
        self.items.append(sys.intern(item))
        self.basket_numbers.append(self.basket_count)
        self.times.append(time)
        if len(self.items) > MAX_HISTORY_LENGTH:
            del self.items[0], self.basket_numbers[0], self.times[0]


def _merge_histories(histories: Iterable[_UserHistory]) -> _UserHistory:
    merged = _UserHistory()
    events = chain.from_iterable(zip(h.items, h.times, strict=True) for h in histories)
    for item, time in sorted(events, key=lambda event: event[1]):
        merged.add_event(item, time)
    return merged


class Counts:
    """Each user's latest events, and the items' trends at each of `trend_half_lives`."""

    def __init__(self, settings: Settings, trend_half_lives: Iterable[float]) -> None:
        self.latest_time = 0.0
        self._allows_repeats = bool(settings.repeats)
        self._histories: dict[str, _UserHistory] = {}
        self._aliases = Aliases()
        self._trends = {
            half_life: Trending(settings, half_life=half_life) for half_life in trend_half_lives
        }

    def learn(self, events: list[Event]) -> None:
        """Count the clicks and ratings among `events`, and apply the other events."""
        for trend in self._trends.values():
            trend.learn(events)
        for event in events:
            if isinstance(event, (Click, Rating)):
                self.latest_time = self.latest_time if event.time is None else event.time
                user_id = self._aliases.resolve_id(event.user)
                if (history := self._histories.get(user_id)) is None:
                    history = self._histories[user_id] = _UserHistory()
                history.add_event(event.item, self.latest_time)
            elif isinstance(event, Merge):
                if (user := self._aliases.merge_ids(event)) and event.source in self._histories:
                    own_history = self._histories.get(user, _UserHistory())
                    source_history = self._histories.pop(event.source)
                    self._histories[user] = _merge_histories([own_history, source_history])
            elif isinstance(event, Forget):
                self._histories.pop(self._aliases.forget_ids(event.user), None)

    def get_last_event_time(self, user: str) -> float | None:
        """Return the time of the latest click or rating of `user`, or None if there is none."""
        history = self._histories.get(self._aliases.resolve_id(user))
        return history.last_event_time if history else None

    def rank_items(
        self, user: str, k: int, grid: ParameterGrid
    ) -> tuple[list[str], NDArray[np.int64]]:
        """Return the candidates, and each slate as indices into them, of shape (points, <= k)."""
        trends = [self._trends[half_life] for half_life in grid.trend_half_lives.tolist()]
        user = self._aliases.resolve_id(user)
        history = (self._allows_repeats and self._histories.get(user)) or _UserHistory()
        own_items = trends[0].filter_eligible(dict.fromkeys(history.items), user)
        trending_items = chain.from_iterable(trend.recommend(user, k) for trend in trends)
        candidates = list(dict.fromkeys(chain(trending_items, own_items)))

        own = _count_own_items(history, candidates, grid.own_half_lives)[grid.own_rows]
        counts = np.array([trend.get_counts(candidates) for trend in trends])
        max_counts = counts.max(axis=1, keepdims=True, initial=sys.float_info.min)
        trend = (counts / max_counts)[grid.trend_rows]
        scores = own * np.maximum(trend, MIN_TREND) ** grid.trend_exponents
        scores += grid.trend_weights * trend
        return candidates, np.argsort(-scores, axis=1, kind="stable")[:, :k]


class Counting:
    """Ranks by the module's score. A stage that `parameters` omits has the default parameters."""

    def __init__(
        self, settings: Settings, *, parameters: Mapping[SessionStage, CountingParameters] = {}
    ) -> None:
        points = {stage: parameters.get(stage, CountingParameters()) for stage in SessionStage}
        self._grids = {stage: ParameterGrid([point]) for stage, point in points.items()}
        self._counts = Counts(settings, {point.trend_half_life for point in points.values()})

    def learn(self, events: list[Event]) -> None:
        self._counts.learn(events)

    def recommend(self, user: str, k: int = 10, *, time: float | None = None) -> list[str]:
        request_time = self._counts.latest_time if time is None else time
        stage = classify_request(self._counts.get_last_event_time(user), request_time)
        candidates, slates = self._counts.rank_items(user, k, self._grids[stage])
        return [candidates[index] for index in slates[0].tolist()]


def _count_own_items(
    history: _UserHistory, candidates: list[str], half_lives: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return own(u, i), of shape (half_lives, candidates)."""
    index_by_item = {item: index for index, item in enumerate(candidates)}
    hidden_index = len(candidates)
    indices = np.array([index_by_item.get(item, hidden_index) for item in history.items], np.int64)
    ages = history.basket_count - np.array(history.basket_numbers, np.float64)
    weights = np.exp2(-ages / half_lives[:, None])
    return np.array([np.bincount(indices, row, hidden_index + 1)[:-1] for row in weights])
