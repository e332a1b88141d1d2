"""Diversity of the latest slates, and the share of exposure that new and explored items get."""

import time
from collections import deque
from itertools import islice
from typing import NamedTuple

import msgspec
from river import stats, utils

from slatestream.engine.recommender import Recommender
from slatestream.evaluation.metrics.diversity import ItemDescription, compute_diversity
from slatestream.evaluation.online.sampling import hash_id
from slatestream.evaluation.online.series import MetricValues
from slatestream.evaluation.protocol import COLD_START_THRESHOLD

_DECIMAL_PLACES = 12  # a rolling mean accumulates rounding errors, such as -1e-17


class Hyperparameters(NamedTuple):
    window_size: int = 1_000
    """Slates behind each metric."""
    max_slate_length: int = 20
    """Positions that are measured at the top of each slate."""
    probe_window_size: int = 200
    """Explained slates behind `exploration_share`."""
    probe_timeout: float = 0.002
    """Seconds after which `probe_exploration` requests no further slate."""
    recent_user_count: int = 12
    """The latest users, for whom those slates are requested."""


PARAMS = Hyperparameters()


class _ServedSlate(NamedTuple):
    user_hash: int
    items: dict[str, ItemDescription]
    hidden_count: int
    """The approximate number of hidden items when the slate was served."""


class ExposureWindow:
    """Computes replay's diversity metrics on a sliding window of slates."""

    def __init__(self) -> None:
        self._slates: deque[_ServedSlate] = deque(maxlen=PARAMS.window_size)
        self._new_item_share = utils.Rolling(stats.Mean, window_size=PARAMS.window_size)
        self._exploration_share = utils.Rolling(stats.Mean, window_size=PARAMS.probe_window_size)
        self._recent_users: deque[str] = deque(maxlen=PARAMS.recent_user_count)
        self._cached_metrics: MetricValues = {}
        # These three are refreshed after each `compute_metrics`.
        self._description_cache: dict[str, ItemDescription] = {}
        self._new_slate_count = self._hidden_count = 0

    def add_slate(self, recommender: Recommender, user: str | None, items: list[str]) -> None:
        """Add a slate that was served to `user`. An empty one is ignored."""
        if not items:
            return
        if not self._new_slate_count:
            self._hidden_count = recommender.stats().hidden
        descriptions = {
            item: self._describe_item(recommender, item)
            for item in items[: PARAMS.max_slate_length]
        }
        # An anonymous visitor has no previous slate, so each gets a unique value.
        user_hash = time.monotonic_ns() if user is None else hash_id(user)
        self._slates.append(_ServedSlate(user_hash, descriptions, self._hidden_count))
        new_item_count = sum(count < COLD_START_THRESHOLD for _, count in descriptions.values())
        self._new_item_share.update(new_item_count / len(descriptions))
        self._new_slate_count += 1
        if user is not None and user not in self._recent_users:
            self._recent_users.appendleft(user)

    def refresh_recent_users(self, recommender: Recommender) -> list[str]:
        """Drop unknown and forgotten users from those of the latest slates, and return the rest."""
        stored_ids = (recommender.get_user_id(user) for user in self._recent_users)
        known_users = list(dict.fromkeys(filter(None, stored_ids)))
        self._recent_users = deque(known_users, PARAMS.recent_user_count)
        return known_users

    def probe_exploration(self, recommender: Recommender) -> None:
        """Request a few explained slates, since only those say which items were explored."""
        deadline = time.perf_counter() + PARAMS.probe_timeout
        for user in islice(self._recent_users or [None], self._new_slate_count):
            if reasons := recommender.recommend(user, explain=True).reasons:
                explored_count = sum(reason.explored for reason in reasons)
                self._exploration_share.update(explored_count / len(reasons))
            if time.perf_counter() > deadline:
                break

    def compute_metrics(self, recommender: Recommender) -> MetricValues:
        """Return the metrics of the window, or {} if it is empty."""
        if self._new_slate_count:
            self._cached_metrics = self._measure_window(recommender)
            self._new_slate_count, self._description_cache = 0, {}
        return self._cached_metrics

    def _describe_item(self, recommender: Recommender, item: str) -> ItemDescription:
        if item not in self._description_cache:
            view = recommender.item(item)
            self._description_cache[item] = (view.categories, view.clicks) if view else ((), 0)
        return self._description_cache[item]

    def _measure_window(self, recommender: Recommender) -> MetricValues:
        descriptions: dict[str, ItemDescription] = {}
        for slate in self._slates:
            descriptions |= slate.items
        totals = recommender.stats()
        diversity = compute_diversity(
            [list(slate.items) for slate in self._slates],
            [slate.user_hash for slate in self._slates],
            descriptions.__getitem__,
            # An item that was hidden after the oldest slate may still be in the window.
            catalogue_size=totals.items - min(totals.hidden, self._slates[0].hidden_count),
            interaction_count=totals.clicks + totals.purchases + totals.ratings,
        )
        values = msgspec.structs.asdict(diversity)
        metrics = {name: value for name, value in values.items() if value is not None}
        for name, rolling_mean in (
            ("new_item_share", self._new_item_share),
            ("exploration_share", self._exploration_share),
        ):
            if rolling_mean.window:
                metrics[name] = round(rolling_mean.obj.get(), _DECIMAL_PLACES)
        return metrics
