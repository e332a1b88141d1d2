"""The rankers' features. Each is declared here once, and computed in `models/ranking/features.py`.

Saved weights are matched to features by `id`, so a feature may be added, moved or removed. One
whose meaning or range changes needs a new `id`.
"""

from typing import NamedTuple

LAST_CHANGED_VERSION = 2

KNOT_COUNT = 6  # of each feature's piecewise-linear curve
LEVELS_PER_KNOT = 50  # of a feature that is stored in a byte


class Feature(NamedTuple):
    """A real-valued input of both rankers."""

    id: str
    name: str
    """The key under which explanations report it."""
    low: float
    high: float
    implicit_prior: float = 0.0
    """What the implicit ranker expects it to add from `low` to `high`, before any data."""
    ctr_prior: float = 0.0
    """What the click ranker expects of it likewise."""
    is_logarithmic: bool = False
    """Whether `low` and `high` bound the logarithm of the value."""
    has_wide_ctr_prior: bool = False
    """Whether impressions train it freely, beyond its share in the implicit ranker's score."""
    needs_impressions: bool = False
    """Whether only the click ranker learns it. This implies `has_wide_ctr_prior`."""


FEATURES: list[Feature] = []


def _declare(
    id: str,
    name: str,
    low: float,
    high: float,
    implicit_prior: float = 0.0,
    ctr_prior: float = 0.0,
    **flags: bool,
) -> int:
    """Add a feature to `FEATURES`, and return its index."""
    FEATURES.append(Feature(id, name, low, high, implicit_prior, ctr_prior, **flags))
    return len(FEATURES) - 1


_LOG = {"is_logarithmic": True}
_WIDE_LOG = _LOG | {"has_wide_ctr_prior": True}
_SHOWN_LOG = _LOG | {"needs_impressions": True}

# Features of the item alone
CLICKS_NOW = _declare("clicks_now", "clicks just now", -4, 3, 0.2)
CLICKS_LATELY = _declare("clicks_lately", "clicks lately", -4, 6, 0.3)
CLICKS_SEASON = _declare("clicks_season", "clicks this season", -3, 7, -0.3)
CLICKS_EVER = _declare("clicks_ever", "clicks ever", 0, 9, **_LOG)
AGE = _declare("age", "age", 7, 19, -0.2, **_WIDE_LOG)
IDLE = _declare("idle", "time since its last click", 2, 18, -0.7, **_LOG)
RATING = _declare("rating", "rating", -1, 1, 0.1)
YEARS_OLD = _declare("years_old", "release year", 0, 4.3, **_LOG)
SURGE = _declare("surge", "share of the latest clicks", 0.05, 0.5, 1.5)
TRIED = _declare("tried", "tried by others", 0, 1, 1.6)
RETURNING_CLICKS = _declare("returning_clicks", "clicks by returning users", -2, 5)
REPEAT_RATE = _declare("repeat_rate", "often chosen again", -3.5, 0, **_LOG)

# Features of the user and the item
RETRIEVAL = _declare("retrieval", "user state", -10, -1, 2.0)
RANK = _declare("rank", "retrieval rank", 0, 7.5, -0.4, **_LOG)
TRANSITION = _declare("transition", "follows the last items", -7, -0.5, 0.3, **_LOG)
KNN = _declare("knn", "chosen on similar paths", -6.5, 0, 1.0, **_LOG)
KNN_LIFT = _declare("knn_lift", "follows more than it trends", -1, 8)
AUDIENCE = _declare("audience", "item audience", -0.5, 3, 0.2)
LIKE_LAST = _declare("like_last", "like the last item", -0.4, 1)
PREFERENCE = _declare("preference", "category preference", -2, 3, 0.8, **_WIDE_LOG)
DIFFUSED = _declare("diffused", "diffused preference", -1.5, 2, 0.2, **_WIDE_LOG)
POPULARITY_GAP = _declare("popularity_gap", "as popular as the last items", -2.5, 2.5)
RATING_GAP = _declare("rating_gap", "as well rated as the last items", -2.5, 2.5)
YEAR_GAP = _declare("year_gap", "as old as the last items", -2.5, 2.5)
TRAIT_MATCH = _declare("trait_match", "of a kind with the last items", -4, 0, 0.2)
LONG_TERM = _declare("long_term", "long-term taste", -0.4, 1)
LIFETIME = _declare("lifetime", "like the whole history", -0.4, 1)
ATTENTION = _declare("attention", "like several recent items", -6, 1.5, **_LOG)
COOCCURRENCE = _declare("cooccurrence", "chosen with recent items", -6, 0, 0.4, **_LOG)
LAST_COOCCURRENCE = _declare("last_cooccurrence", "chosen with the last items", -6.5, -0.5, **_LOG)
PREDICTED_RATING = _declare("predicted_rating", "predicted rating", -1.2, 1.2)
BEST_PREFERENCE = _declare("best_preference", "favorite category", -1.5, 2.5, **_WIDE_LOG)
RECENT_CATEGORIES = _declare("recent_categories", "recent categories", -1.4, 2.2)
MISSING_CATEGORY = _declare("missing_category", "current category", 0, 0.6)
SAME_WORD = _declare("same_word", "same first word", 0, 1, 0.4)
TEXT_PROFILE = _declare("text_profile", "text profile", 0, 0.9, 1.0)
CLOSEST_TEXT = _declare("closest_text", "closest text", 0, 1, 1.0)
# 0 is in the middle of these two ranges, so that they add nothing where they are absent.
PROPERTIES = _declare("properties", "liked properties", -6, 6, 2.9, has_wide_ctr_prior=True)
CONTEXT = _declare("context", "fits the context", -3, 3, 1.0, has_wide_ctr_prior=True)
REPEATS = _declare("repeats", "repeats", 0, 5, 0.3, **_WIDE_LOG)
RECENT_REPEATS = _declare("recent_repeats", "recent repeats", -3.5, 2, 0.6, **_WIDE_LOG)
REPEAT_TIME = _declare("repeat_time", "time since repeat", -17, -2, 0.5, **_WIDE_LOG)
REPEAT_EVENTS = _declare("repeat_events", "events since repeat", -5.5, 0, 0.5, **_WIDE_LOG)
REPEAT_SESSIONS = _declare("repeat_sessions", "sessions since repeat", -4, 0, 0.2, **_LOG)
REPEAT_SHARE = _declare("repeat_share", "share of sessions", -4.5, 0.5, 0.5, **_LOG)
INTERVAL = _declare("interval", "usual interval", 0, 8)
OVERDUE = _declare("overdue", "due again", 0, 7)

# Features of what was shown
SHOWN_TODAY = _declare("shown_today", "shown today", 0, 2.2, 0, -0.6, **_SHOWN_LOG)
SHOWN_LATELY = _declare("shown_lately", "shown lately", 0, 3.3, 0, -1.2, **_SHOWN_LOG)
SHOWN_TIME = _declare("shown_time", "time since shown", -16, -4, **_SHOWN_LOG)
OVERLAP = _declare("overlap", "similar items above", 0, KNOT_COUNT - 1, needs_impressions=True)
