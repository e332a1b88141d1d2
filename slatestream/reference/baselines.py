"""Trending, popular and random baselines, which are cheap enough to run beside a live engine."""

import heapq
import random
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import filterfalse, islice
from operator import itemgetter

from slatestream.config import Settings
from slatestream.events import Click, Event, Forget, Item, Merge, Rating
from slatestream.reference.aliases import Aliases

type Entry = tuple[float, str]  # (-score, item), so ascending order is best first

_NO_THRESHOLD: Entry = (1.0, "")  # sorts after every entry
_MAX_EVENT_WEIGHT = 2.0**500  # scores are rescaled at this weight, before they can overflow
_INITIAL_TOP_SIZE = 256  # doubled whenever too few of the sorted entries are eligible


class _Baseline:
    """Counts clicks and ratings by item, and tracks which items are eligible for each user."""

    def __init__(self, settings: Settings, half_life: float = float("inf")) -> None:
        self._settings = settings
        # Forward decay: growing the weight of new events ranks as decaying all old ones would.
        self._weight_growth = 2 ** (1 / half_life)
        self._event_weight = 1.0
        self._scores: dict[str, float] = {}
        self._seen_by_user: defaultdict[str, set[str]] = defaultdict(set)
        self._aliases = Aliases()
        self._hidden_items: set[str] = set()
        self._changed_items: set[str] = set()

    def learn(self, events: list[Event]) -> None:
        scores, changed_items, repeats = self._scores, self._changed_items, self._settings.repeats
        for event in events:
            if isinstance(event, (Click, Rating)):
                item = event.item
                self._event_weight *= self._weight_growth
                scores[item] = scores.get(item, 0.0) + self._event_weight
                changed_items.add(item)
                if not repeats:
                    self._seen_by_user[self._aliases.resolve_id(event.user)].add(item)
                if self._event_weight > _MAX_EVENT_WEIGHT:
                    self._rescale_scores()
            elif isinstance(event, Item):
                scores.setdefault(event.item, 0.0)
                changed_items.add(event.item)
                if event.hidden is not None:
                    hidden_items = self._hidden_items
                    (hidden_items.add if event.hidden else hidden_items.discard)(event.item)
            elif isinstance(event, Merge) and not repeats:
                if (user := self._aliases.merge_ids(event)) and event.source in self._seen_by_user:
                    self._seen_by_user[user] |= self._seen_by_user.pop(event.source)
            elif isinstance(event, Forget):
                self._seen_by_user.pop(self._aliases.forget_ids(event.user), None)

    def _get_seen_items(self, user: str) -> Collection[str]:
        return self._seen_by_user.get(self._aliases.resolve_id(user), ())

    def _rescale_scores(self) -> None:
        self._event_weight /= _MAX_EVENT_WEIGHT
        for item in self._scores:
            self._scores[item] /= _MAX_EVENT_WEIGHT
        self._changed_items.update(self._scores)

    def filter_eligible(self, items: Iterable[str], user: str, k: int | None = None) -> list[str]:
        """Return those of `items` that are neither hidden nor seen by `user`, at most `k`."""
        if seen_items := self._get_seen_items(user):
            items = filterfalse(seen_items.__contains__, items)
        if self._hidden_items:
            items = filterfalse(self._hidden_items.__contains__, items)
        return list(islice(items, k))


class Trending(_Baseline):
    """Popularity with a `half_life` in events. An infinite half-life gives plain popularity.

    Only the top items are kept sorted, so the cost of a slate does not grow with the catalogue.
    """

    def __init__(self, settings: Settings, *, half_life: float = 3000) -> None:
        super().__init__(settings, half_life)
        self._top_size = _INITIAL_TOP_SIZE
        self._top_entries: list[Entry] = []  # sorted; every entry up to `_threshold`
        self._entry_by_item: dict[str, Entry] = {}
        self._threshold = _NO_THRESHOLD

    def recommend(self, user: str, k: int = 10, *, time: float | None = None) -> list[str]:
        self._update_top_entries()
        while True:
            slate = self.filter_eligible(map(itemgetter(1), self._top_entries), user, k)
            if len(slate) == k or len(self._top_entries) == len(self._scores):
                return slate
            self._top_size *= 2
            self._rebuild_top_entries(self._iterate_entries())

    @property
    def item_count(self) -> int:
        """The number of items that have a count, which may be 0."""
        return len(self._scores)

    def get_counts(self, items: Iterable[str]) -> list[float]:
        """Return the decayed count of each of `items`, which must all have been learned."""
        scores, event_weight = self._scores, self._event_weight
        return [scores[item] / event_weight for item in items]

    def get_top_counts(self, k: int) -> dict[str, float]:
        """Return the decayed counts of the `k` most popular items."""
        top_items = sorted(self._scores, key=self._scores.__getitem__, reverse=True)[:k]
        return dict(zip(top_items, self.get_counts(top_items), strict=True))

    def add_counts(self, counts: Mapping[str, float]) -> None:
        """Add decayed counts, such as those of `get_top_counts`."""
        for item, count in counts.items():
            self._scores[item] = self._scores.get(item, 0.0) + count * self._event_weight
        self._changed_items.update(counts)

    def _update_top_entries(self) -> None:
        # Every item has changed after a rescale, which also invalidates `_threshold`.
        if len(self._changed_items) == len(self._scores):
            self._rebuild_top_entries(self._iterate_entries())
        else:
            for item in self._changed_items:
                if (entry := (-self._scores[item], item)) <= self._threshold:
                    if item in self._entry_by_item:
                        del self._top_entries[
                            bisect_left(self._top_entries, self._entry_by_item[item])
                        ]
                    insort(self._top_entries, entry)
                    self._entry_by_item[item] = entry
                    if len(self._top_entries) > 2 * self._top_size:
                        self._rebuild_top_entries(self._top_entries)
        self._changed_items.clear()

    def _iterate_entries(self) -> Iterable[Entry]:
        return ((-score, item) for item, score in self._scores.items())

    def _rebuild_top_entries(self, entries: Iterable[Entry]) -> None:
        self._top_entries = heapq.nsmallest(self._top_size, entries)
        self._entry_by_item = {entry[1]: entry for entry in self._top_entries}
        self._threshold = (
            self._top_entries[-1] if len(self._top_entries) == self._top_size else _NO_THRESHOLD
        )


class Random(_Baseline):
    """A uniform sample of the eligible items, seeded by the request's user and time."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._items: list[str] = []

    def recommend(self, user: str, k: int = 10, *, time: float | None = None) -> list[str]:
        new_item_count = len(self._scores) - len(self._items)
        self._items.extend(reversed(list(islice(reversed(self._scores), new_item_count))))
        sample_size = k + len(self._get_seen_items(user)) + len(self._hidden_items)
        rng = random.Random(repr((self._settings.seed, user, time)))
        sampled_items = rng.sample(self._items, min(sample_size, len(self._items)))
        return self.filter_eligible(sampled_items, user, k)
