"""The checkpointed state of the rating-scale check in `streams.ratings`."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

WINDOW_SIZE = 50
MIN_OFF_SCALE_COUNT = 5
"""Also the most entries of one user in a window, so that one user cannot block an active site."""
MIN_OFF_SCALE_SHARE = 0.2
RECOVERY_COUNT = 30
"""Consecutive ratings within the scale that end a mismatch."""
INITIAL_COUNT = 25
"""The number of a stream's first ratings that are evaluated together if they arrive together."""

ON_SCALE = -1
type Observation = int
"""`ON_SCALE`, or 8 bits of a hash of the user and 8 of the rating: too few to identify either."""


class RatingWindow(Struct, frozen=True, forbid_unknown_fields=True):
    """The latest ratings. It is checkpointed, so restarts and replicas reach the same result."""

    scale: float = 0.0
    count: int = 0
    """Ratings observed since the window was reset."""
    off_scale: tuple[tuple[int, Observation], ...] = ()
    """The index and observation of those in the window that exceeded `scale`."""
    on_scale_run: int = 0
    is_mismatched: bool = False

    def with_scale(self, scale: float) -> RatingWindow:
        """Return this window, or an empty one if it was filled on another `scale`."""
        return self if scale == self.scale else RatingWindow(scale)

    def add(self, observations: Iterable[Observation]) -> RatingWindow:
        """Return the window after `observations`."""
        count, off_scale = self.count, self.off_scale
        run, is_mismatched = self.on_scale_run, self.is_mismatched
        for observation in observations:
            if observation == ON_SCALE:
                count, run = count + 1, run + 1
                if is_mismatched and run >= RECOVERY_COUNT:
                    off_scale, is_mismatched = (), False
                continue
            run = 0
            off_scale = tuple(entry for entry in off_scale if entry[0] > count - WINDOW_SIZE)
            user_observations = [other for _, other in off_scale if other >> 8 == observation >> 8]
            if (
                observation not in user_observations
                and len(user_observations) < MIN_OFF_SCALE_COUNT
            ):
                count, off_scale = count + 1, (*off_scale, (count, observation))
                threshold = max(MIN_OFF_SCALE_COUNT, MIN_OFF_SCALE_SHARE * min(count, WINDOW_SIZE))
                is_mismatched |= len(off_scale) >= threshold
        return RatingWindow(self.scale, count, off_scale, run, is_mismatched)

    def is_initially_mismatched(self, upcoming: Sequence[Observation]) -> bool:
        """Whether the stream's first `INITIAL_COUNT` ratings, with `upcoming`, show a mismatch."""
        remaining = INITIAL_COUNT - self.count
        return remaining > 0 and self.add(upcoming[:remaining]).is_mismatched

    def describe_mismatch(self) -> str:
        """Return the problem, for the health check and for the reason of a rejection."""
        return (
            f"many recent ratings exceed the rating_scale setting, {self.scale:g}, so no rating is "
            "learned; set mapping.rating_scale to the highest rating that the source gives"
        )
