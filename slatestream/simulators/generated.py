"""A generated log of ratings, with the skew and the sequential structure of a real one.

Users and items are heavy-tailed and keep arriving. Within a session, each choice follows a link
from the previous item, stays in its category, or draws a category from the user's preferences.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slatestream.errors import InputError
from slatestream.logs import Log, ReadOptions, read_log
from slatestream.simulators.catalogue import CATEGORIES, ItemGenerator, draw_preferences

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]

MIN_EVENTS, MAX_EVENTS = 1_000, 25_000_000
_START_TIME, _YEAR = 1_735_689_600, 365 * 86_400
_MAX_SESSIONS_PER_BATCH = 100_000
# Repeated choices are dropped, so each round generates more sessions than it needs.
_OVERSAMPLING_FACTOR, _EXTRA_SESSIONS = 1.3, 10


class Hyperparameters(NamedTuple):
    events_per_user: int = 50
    """Mean number of ratings by one user."""
    base_item_count: int = 300
    """The catalogue has this many items, plus `item_count_scale` * sqrt(events)."""
    item_count_scale: float = 5.0
    log_activity_deviation: float = 1.4
    """Standard deviation of the log of a user's share of sessions."""
    log_popularity_deviation: float = 1.5
    """Standard deviation of the log of an item's popularity."""
    mean_user_lifetime: float = 0.3
    """Mean time for which a user is active, as a share of the year."""
    mean_session_length: int = 6
    """Mean of the geometric number of choices in a session."""
    log_gap: tuple[float, float] = (3.5, 1.0)
    """Mean and standard deviation of the log of the seconds between two choices."""
    links_per_item: int = 6
    """Items of its own category that an item links to."""
    link_probability: float = 0.3
    """Probability that a choice follows a link from the previous item."""
    same_category_probability: float = 0.4
    """Probability that it follows no link, but stays in that item's category."""
    preference_weight: float = 1.2
    """Inverse temperature of the softmax over a user's category preferences."""
    new_item_probability: float = 0.25
    """Probability that a draw is restricted to a category's `new_item_count` newest items."""
    new_item_count: int = 8
    user_bias: tuple[float, float] = (3.0, 0.4)
    """Mean and standard deviation of a user's mean rating."""
    item_bias_deviation: float = 0.4
    """Standard deviation of the part of an item's bias that is independent of popularity."""
    popularity_rating_weight: float = 0.25
    """Rating points per standard deviation of an item's log popularity."""
    preference_rating_weight: float = 0.3
    """Rating points per standard deviation of the user's preference for the item's category."""
    rating_noise: float = 0.7
    """Standard deviation of a rating around its expected value, before rounding."""


PARAMS = Hyperparameters()


def generated_log(events: int = 100_000, seed: int = 0, repeats: bool | None = None) -> Log:
    """Return a year of `events` ratings from 1 to 5, on a catalogue with titles and categories."""
    if not MIN_EVENTS <= events <= MAX_EVENTS:
        raise InputError(f"a generated log has {MIN_EVENTS:,} to {MAX_EVENTS:,} events")
    if seed < 0:
        raise InputError(f"a seed cannot be negative, got {seed}")
    generator = _SessionGenerator(np.random.default_rng(seed), events)
    pair_key = pl.col("user") * len(generator.items) + pl.col("item")
    rows = generator.generate_sessions(1)
    while (missing_count := events - len(rows)) > 0:
        session_count = _EXTRA_SESSIONS + math.ceil(
            _OVERSAMPLING_FACTOR * missing_count / PARAMS.mean_session_length
        )
        batch_sizes = [
            min(_MAX_SESSIONS_PER_BATCH, remaining)
            for remaining in range(session_count, 0, -_MAX_SESSIONS_PER_BATCH)
        ]
        rows = pl.concat([rows, *map(generator.generate_sessions, batch_sizes)])
        rows = rows.filter(pair_key.is_first_distinct())
    rows = rows.head(events).with_columns(pl.col("user", "item") + 1)
    log = read_log(rows, ReadOptions(repeats=repeats))
    return dataclasses.replace(
        log,
        listed={item.item: item for item in generator.items},
        notes=[
            f"This log is generated (seed {seed}): its users and films are invented.",
            log.notes[-1],
        ],
    )


class _SessionGenerator:
    """Times are shares of the year. Half of the items are released at time 0."""

    def __init__(self, rng: np.random.Generator, event_count: int) -> None:
        self._rng = rng
        user_count = event_count // PARAMS.events_per_user
        item_count = PARAMS.base_item_count + int(PARAMS.item_count_scale * math.sqrt(event_count))
        item_generator = ItemGenerator(rng)
        self.items, main_categories = zip(
            *(item_generator.generate_item() for _ in range(item_count)), strict=True
        )
        self._item_categories = categories = np.array(main_categories)
        # The stable sort keeps each category's items in order of release.
        self._items_by_category = np.argsort(categories, kind="stable")
        self._category_sizes = np.bincount(categories, minlength=len(CATEGORIES))
        self._category_starts = self._category_sizes.cumsum() - self._category_sizes

        popularity_scores = rng.normal(size=item_count)
        popularity = np.exp(
            PARAMS.log_popularity_deviation * popularity_scores[self._items_by_category]
        )
        self._cumulative_popularity = np.cumsum([0, *popularity])
        self._item_biases = PARAMS.popularity_rating_weight * popularity_scores + rng.normal(
            0, PARAMS.item_bias_deviation, item_count
        )
        release_indexes = np.argsort(self._items_by_category) - self._category_starts[categories]
        release_times = (2 * release_indexes / self._category_sizes[categories] - 1).clip(0)
        self._links = np.stack(
            [self._draw_items(categories, release_times) for _ in range(PARAMS.links_per_item)],
            axis=1,
        )

        activity = rng.lognormal(0, PARAMS.log_activity_deviation, user_count)
        self._activity_shares = activity / activity.sum()
        self._join_times = rng.random(user_count)
        self._lifetimes = np.minimum(
            rng.exponential(PARAMS.mean_user_lifetime, user_count), 1 - self._join_times
        )
        self._user_biases = rng.normal(*PARAMS.user_bias, user_count)
        self._preferences = draw_preferences(rng, user_count)

    def generate_sessions(self, session_count: int) -> pl.DataFrame:
        """Return the ratings of sessions that are generated in parallel, one choice at a time."""
        rng = self._rng
        users = rng.choice(len(self._activity_shares), session_count, p=self._activity_shares)
        times = self._join_times[users] + self._lifetimes[users] * rng.random(session_count)
        items = self._draw_items(self._draw_categories(users), times)
        steps = []
        while len(users):
            ratings = self._draw_ratings(users, items)
            seconds = (_START_TIME + times * _YEAR).astype(np.int64)
            steps.append(
                pl.DataFrame({"user": users, "item": items, "time": seconds, "rating": ratings})
            )
            continues = rng.random(len(users)) > 1 / PARAMS.mean_session_length
            users, items = users[continues], items[continues]
            times = times[continues] + rng.lognormal(*PARAMS.log_gap, len(users)) / _YEAR
            items = self._draw_next_items(users, items, times)
        return pl.concat(steps)

    def _draw_ratings(self, users: Indices, items: Indices) -> Floats:
        preferences = self._preferences[users, self._item_categories[items]]
        offsets = self._item_biases[items] + PARAMS.preference_rating_weight * preferences
        ratings = self._rng.normal(self._user_biases[users] + offsets, PARAMS.rating_noise)
        return np.asarray(ratings).round().clip(1, 5)

    def _draw_next_items(self, users: Indices, items: Indices, times: Floats) -> Indices:
        draws = self._rng.random(len(users))
        keeps_category = draws < PARAMS.link_probability + PARAMS.same_category_probability
        categories = np.where(
            keeps_category, self._item_categories[items], self._draw_categories(users)
        )
        linked = self._links[items, self._rng.integers(PARAMS.links_per_item, size=len(users))]
        follows_link = draws < PARAMS.link_probability
        return np.where(follows_link, linked, self._draw_items(categories, times))

    def _draw_categories(self, users: Indices) -> Indices:
        """Draw each user's category from a softmax of their preferences, by Gumbel-max."""
        noise = self._rng.gumbel(size=(len(users), len(CATEGORIES)))
        scores = PARAMS.preference_weight * self._preferences[users] + noise
        categories: Indices = np.where(self._category_sizes > 0, scores, -np.inf).argmax(axis=1)
        return categories

    def _draw_items(self, categories: Indices, times: Floats) -> Indices:
        """Draw an item of each category that is released by `times`, weighted by popularity."""
        start, cumulative = self._category_starts[categories], self._cumulative_popularity
        released_counts = np.ceil(self._category_sizes[categories] * (1 + times.clip(max=1)) / 2)
        stop = start + released_counts.astype(np.int64)
        is_new = self._rng.random(len(start)) < PARAMS.new_item_probability
        start = np.where(is_new, np.maximum(start, stop - PARAMS.new_item_count), start)
        draws = self._rng.uniform(cumulative[start], cumulative[stop])
        indexes: Indices = (cumulative.searchsorted(draws) - 1).clip(start, stop - 1)
        return self._items_by_category[indexes]
