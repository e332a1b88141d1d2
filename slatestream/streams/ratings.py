"""Detects a source whose ratings are on a larger scale than `rating_scale`.

On a scale of 5, a 4 out of 10 would be learned as positive. So while many recent ratings exceed the
scale, those within it are rejected too.
"""

from collections.abc import Iterable, Sequence

from xxhash import xxh3_64_intdigest

from slatestream.errors import EventError
from slatestream.events import Event, Rating
from slatestream.state.backends.rating_window import ON_SCALE, Observation, RatingWindow


class OffScaleError(EventError):
    """A rating exceeds the scale. `observations` covers every rating of its record or post."""

    observations: Sequence[Observation] = ()


def make_mismatch_error(window: RatingWindow, events: list[Event]) -> EventError:
    """Return the error that rejects `events`, which hold a rating, during a mismatch."""
    index = next(index for index, event in enumerate(events) if _depends_on_scale(event))
    return EventError(index, "value", window.describe_mismatch())


def observe_ratings(events: Iterable[Event], scale: float) -> list[Observation]:
    """Return an observation for each rating of `events` whose meaning depends on `scale`."""
    return [
        ON_SCALE if event.value <= scale else _hash_rating(event)
        for event in events
        if type(event) is Rating and event.value
    ]


def _depends_on_scale(event: Event) -> bool:
    return type(event) is Rating and event.value > 0  # 0 is a dislike on every scale


def _hash_rating(rating: Rating) -> Observation:
    user_hash = xxh3_64_intdigest(rating.user.encode())
    rating_hash = xxh3_64_intdigest(f"{rating.item} {rating.value}".encode(), user_hash)
    return (user_hash & 0xFF) << 8 | rating_hash & 0xFF
