"""Runs replay's `trending` baseline beside a live engine, in bounded memory."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from slatestream import limits
from slatestream.config import Settings
from slatestream.engine.recommender import Recommender
from slatestream.events import Event
from slatestream.reference.baselines import Trending


class Hyperparameters(NamedTuple):
    max_item_count: int = 10_000
    """With more items than this, the less popular half is dropped. Their counts are below 1."""
    checkpoint_item_count: int = 1_000
    """Items whose counts `export_counts` returns."""
    initial_page_size: int = 32
    """Top items whose eligibility is checked first. Each further page doubles their number."""
    max_page_size: int = 256


PARAMS = Hyperparameters()


class OnlineTrending:
    """Ranks by `Trending`, and asks the engine which items are eligible, so it stores no user."""

    def __init__(self, get_recommender: Callable[[], Recommender]) -> None:
        self._get_recommender = get_recommender
        self._replace_counts({})

    def learn(self, events: list[Event]) -> None:
        """Count the clicks and ratings among `events`."""
        self._trending.learn(events)
        if self._trending.item_count > PARAMS.max_item_count:
            self._replace_counts(self._trending.get_top_counts(PARAMS.max_item_count // 2))

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        """Return the `k` most popular items that the engine could recommend to `user`."""
        slate: list[str] = []
        start, stop = 0, PARAMS.initial_page_size
        while len(slate) < k and (page := self._trending.recommend(user, stop)[start:]):
            slate += self._get_recommender().filter_eligible(user, page)
            start, stop = stop, stop + min(stop, PARAMS.max_page_size)
        return slate[:k]

    def export_counts(self) -> dict[str, float]:
        """Return the decayed counts of the most popular items, for `restore_counts`."""
        return self._trending.get_top_counts(PARAMS.checkpoint_item_count)

    def restore_counts(self, counts: Mapping[str, float]) -> None:
        """Resume from exported `counts` or, if there are none, from the engine's recent counts."""
        if not counts:
            slate = self._get_recommender().trending(limits.MAX_K)
            counts = dict(zip(slate.items, slate.scores, strict=True))
        self._replace_counts(counts)

    def _replace_counts(self, counts: Mapping[str, float]) -> None:
        self._trending = Trending(Settings(repeats=True))
        self._trending.add_counts(counts)
