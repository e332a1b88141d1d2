"""Hash-based sampling, at a rate that adapts to keep evaluation within a time budget."""

import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

_HASH_RANGE = 2**64
_pack_time = struct.Struct("<d").pack


class Hyperparameters(NamedTuple):
    max_credit: float = 0.06
    """Seconds that a burst may spend before the rate is halved."""
    trial_credit: float = 0.003
    """Seconds that may be spent at a halved rate before it is halved again."""
    recovery_share: float = 0.9
    """The rate doubles while the credit exceeds this share of `max_credit`."""
    min_rate: float = 2.0**-20


PARAMS = Hyperparameters()


def hash_id(identifier: str) -> int:
    """Return a 64-bit hash that is the same in every process."""
    return xxh3_64_intdigest(identifier.encode())


def hash_request(user: str, event_time: float) -> int:
    """Return a 64-bit hash of a user and a time, which is the same in every process."""
    # The time cannot be the seed: XXH3 XORs that into a short input, so nearby pairs collide.
    return xxh3_64_intdigest(_pack_time(event_time) + user.encode())


class AdaptiveSampler:
    """Samples whatever has a 64-bit hash below `threshold`.

    It is a token bucket whose credit accrues at `budget` seconds per second. The rate halves
    whenever the credit runs out, and doubles while it is full. A `fixed_rate` never changes.
    """

    def __init__(
        self,
        budget: float,
        fixed_rate: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._budget, self._is_adaptive, self._clock = budget, fixed_rate is None, clock
        self._credit, self._credited_at = PARAMS.max_credit, clock()
        self._set_rate(1.0 if fixed_rate is None else fixed_rate)

    def charge_time(self, seconds: float) -> None:
        """Deduct `seconds` that were spent on the sample."""
        self._accrue_credit()
        self._credit -= seconds
        if self._credit < 0 and self._is_adaptive:
            self._credit = PARAMS.trial_credit
            self._set_rate(max(self.rate / 2, PARAMS.min_rate))

    def recover_rate(self) -> None:
        """Double the rate if the credit is nearly full. It must be called periodically."""
        self._accrue_credit()
        if self._credit > PARAMS.recovery_share * PARAMS.max_credit and self._is_adaptive:
            self._set_rate(min(self.rate * 2, 1.0))

    def _accrue_credit(self) -> None:
        previous_time, self._credited_at = self._credited_at, self._clock()
        accrued = (self._credited_at - previous_time) * self._budget
        self._credit = min(self._credit + accrued, PARAMS.max_credit)

    def _set_rate(self, rate: float) -> None:
        self.rate, self.threshold = rate, int(rate * _HASH_RANGE)
