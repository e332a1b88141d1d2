"""The prices and purchases of a simulated site.

Prices are log-normal. The logit of an item's conversion rate falls with its log price, and has a
term of its own. Neither affects clicks, so the most clicked items are not the most valuable.
"""

import heapq
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import expit, logit

from slatestream.events import Purchase


class Hyperparameters(NamedTuple):
    median_price: float = 20.0
    log_price_deviation: float = 0.8
    price_elasticity: float = -0.5
    """Of the conversion logit, by the log price."""
    conversion_deviation: float = 0.7
    """Standard deviation of an item's own term in that logit."""
    mean_delay: float = 240.0
    """Visits to the site between a click and its purchase, which are exponentially distributed."""


PARAMS = Hyperparameters()


class Shop:
    """Holds a price and a conversion rate for each item slot, and the purchases yet to come."""

    def __init__(self, seed: int, slot_count: int, conversion_rate: float) -> None:
        self._seed, self._intercept = seed, logit(conversion_rate)
        self._rng = np.random.default_rng([seed, 0, 2])
        self.prices, self.conversion_rates = np.zeros(slot_count), np.zeros(slot_count)
        self._delayed: list[tuple[float, int, Purchase]] = []
        self._scheduled_count = 0

    def draw_item(self, slot: int) -> float:
        """Give a slot the price and conversion rate of a new item, and return the price."""
        log_price = self._rng.normal(0, PARAMS.log_price_deviation)
        own_term = self._rng.normal(0, PARAMS.conversion_deviation)
        self.prices[slot] = round(PARAMS.median_price * np.exp(log_price), 2)
        logit_value = self._intercept + PARAMS.price_elasticity * log_price + own_term
        self.conversion_rates[slot] = expit(logit_value)
        return float(self.prices[slot])

    def is_bought(self, visit_number: int, slot: int) -> bool:
        """Return whether a click leads to a purchase. The draw does not depend on the slate."""
        draw = np.random.default_rng([self._seed, visit_number, 2, slot]).random()
        return bool(draw < self.conversion_rates[slot])

    def schedule(self, visit_number: int, purchase: Purchase) -> None:
        delay = np.random.default_rng([self._seed, visit_number, 3]).exponential(PARAMS.mean_delay)
        self._scheduled_count += 1
        heapq.heappush(self._delayed, (visit_number + delay, self._scheduled_count, purchase))

    def pop_due(self, visit_number: int, time: float) -> list[Purchase]:
        due = []
        while self._delayed and self._delayed[0][0] <= visit_number:
            due.append(msgspec.structs.replace(heapq.heappop(self._delayed)[2], time=time))
        return due
