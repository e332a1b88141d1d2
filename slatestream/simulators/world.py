"""Simulated visitors, who click on the slates that they are shown.

On each visit a visitor has an intent for category c with probability intent_c, which follows
their preferences. They examine position p with probability patience^p, and an examined item
attracts them with probability a_i. In each category that they have an intent for, they click the
first item that attracts them, so

    E[clicks] = sum_c intent_c * (1 - prod_{p: i_p's main category is c} (1 - patience^p * a_{i_p}))

No random draw depends on a slate: with one seed, every policy meets the same visitors and items.
A visit has one uniform draw for each item, whatever its position, so two policies that show an
item at similar positions nearly always get the same response to it (common random numbers).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from scipy.special import expit

from slatestream.errors import InputError
from slatestream.events import Click, Event, Impression, Item, Purchase, Rating, Time
from slatestream.simulators.catalogue import (
    DEFAULT_TAXONOMY,
    ItemGenerator,
    Taxonomy,
    draw_preferences,
)
from slatestream.simulators.shop import Shop

type Floats = NDArray[np.float64]

_MAX_PAIR_COUNT = 100_000_000  # a value is stored for each user and item, and user and category
_DEVICES = ("desktop", "mobile")
_MIN_PROBABILITY = 1e-30  # keeps a logarithm finite


class WorldSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keyword arguments of `World`. Half-lives count the visits of all visitors."""

    seed: Annotated[int, Meta(ge=0)] = 0
    users: Annotated[int, Meta(ge=1, le=1_000_000)] = 1_000
    """Visitors who are active at any one time."""
    items: Annotated[int, Meta(ge=1, le=100_000)] = 400
    """Items that are available at any one time."""
    categories: Annotated[int, Meta(ge=1, le=10_000)] = DEFAULT_TAXONOMY.category_count
    family_size: Annotated[int, Meta(ge=1, le=10_000)] = DEFAULT_TAXONOMY.family_size
    """Categories in a family."""
    family_correlation: Annotated[float, Meta(ge=0, le=1)] = DEFAULT_TAXONOMY.family_correlation
    """The correlation between a visitor's preferences for two categories of one family."""
    arrival_rate: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """Probability that a visit is by a new visitor, who replaces a random active one."""
    intent_intercept: Annotated[float, Meta(ge=-20, le=20)] = -1.2
    """Constant term of the intent logit."""
    preference_weight: Annotated[float, Meta(ge=0, le=20)] = 1.4
    """Weight of the visitor's standard normal preference in the intent logit."""
    category_bias_deviation: Annotated[float, Meta(ge=0, le=20)] = 0.4
    """Standard deviation of a category's term in the intent logit, which all visitors share."""
    context_weight: Annotated[float, Meta(ge=0, le=20)] = 0.0
    """Standard deviation of the intent logit's term for a category on the visit's device."""
    conversion_rate: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """Purchases for each click on the median item. Above 0, items have prices."""
    patience: Annotated[float, Meta(gt=0, le=1)] = 0.85
    """Each position is examined this many times as often as the one above it."""
    fatigue: Annotated[float, Meta(ge=0, lt=1)] = 0.15
    """Share of an item's attractiveness that is lost each time a visitor is shown it."""
    fatigue_half_life: Annotated[float, Meta(gt=0)] = 5_000
    taste_half_life: Annotated[float, Meta(gt=0)] = 30_000
    item_half_life: Annotated[float, Meta(gt=0)] = 15_000
    start: Time = 1_767_225_600.0
    pace: Annotated[float, Meta(gt=0, le=1e6)] = 30.0
    """Seconds of event time between two visits."""


WORLDS: Mapping[str, Mapping[str, Any]] = {
    "default": {},
    "sparse": {
        "users": 500,
        "items": 1_500,
        "categories": 300,
        "family_size": 20,
        "family_correlation": 0.8,
        "arrival_rate": 0.1,
        "intent_intercept": -3.5,
        "preference_weight": 2.5,
        "category_bias_deviation": 0.8,
    },
    "shop": {"conversion_rate": 0.1, "context_weight": 3.0, "intent_intercept": -3.0},
}
"""Named sets of `WorldSettings`. `sparse` has the many categories and the few clicks per visitor
of Amazon Stream (Teo et al., RecSys 2016); its values are assumptions, not that site's data. `shop`
has prices and purchases, and intents that depend strongly on the device."""


class Hyperparameters(NamedTuple):
    log_activity_deviation: float = 1.0
    """Standard deviation of the log of a visitor's share of visits."""
    item_bias: tuple[float, float] = (-1.3, 1.0)
    """Mean and standard deviation of an item's term in the attractiveness logit."""
    latent_dim: int = 4
    """Latent factors of an item, which are independent of its categories."""
    item_factor_deviation: float = 0.8
    """Standard deviation of each of those factors."""
    exposures_per_click: int = 6
    """A click or rating causes as much fatigue as this many impressions."""
    click_delay: float = 1e-3
    """Seconds between an impression and its clicks."""
    browse_exponent: float = 3.0
    """A browsing visitor draws an item in proportion to this power of its click probability."""
    rating_intercept: float = 1.5
    """The mean rating is this plus `rating_slope` times the item's attractiveness."""
    rating_slope: float = 4.0
    rating_noise: float = 0.5
    """Standard deviation of a rating around that mean, before rounding."""


PARAMS = Hyperparameters()


@dataclass(frozen=True, slots=True)
class Visit:
    """A visitor's request for a slate."""

    user: str
    time: float
    events: list[Event]
    """Item events and purchases since the previous visit. Learn them before choosing the slate."""
    user_row: int
    number: int
    """The 1-based sequence number of the visit."""
    context: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """A visitor's response to a slate."""

    events: list[Event]
    """The impression, then the clicks."""
    clicked_items: list[str]
    expected_clicks: float
    oracle_clicks: float
    """The expected clicks of `World.select_oracle_slate`, or of this slate if they are more."""
    purchases: list[Purchase]
    """They come with later visits' events."""
    expected_revenue: float


class World:
    """A site's visitors and catalogue. Call `visit`, choose a slate, and pass it to `show`."""

    def __init__(self, **settings: Any) -> None:
        try:
            self.settings = msgspec.convert(settings, WorldSettings)
        except msgspec.ValidationError as error:
            raise InputError(f"invalid world: {str(error).replace('$.', '')}") from None
        user_count, item_count = self.settings.users, self.settings.items
        category_count = self.settings.categories
        for name, count in (("items", item_count), ("categories", category_count)):
            if user_count * count > _MAX_PAIR_COUNT:
                raise InputError(f"invalid world: users x {name} is at most {_MAX_PAIR_COUNT:,}")
        self._taxonomy = Taxonomy(
            category_count, self.settings.family_size, self.settings.family_correlation
        )
        self._rng = rng = np.random.default_rng(self.settings.seed)
        self._visit_count = 0
        rate, self._context_rng = (
            self.settings.conversion_rate,
            np.random.default_rng([self.settings.seed, 0, 1]),
        )
        self._shop = Shop(self.settings.seed, item_count, rate) if rate else None
        self._device_biases = {
            device: self._context_rng.normal(0, self.settings.context_weight, category_count)
            for device in _DEVICES
        }

        activity = rng.lognormal(0, PARAMS.log_activity_deviation, user_count)
        self._cumulative_activity = np.cumsum(activity) / activity.sum()
        self._category_biases = rng.normal(0, self.settings.category_bias_deviation, category_count)
        self._preferences = draw_preferences(rng, user_count, self._taxonomy)
        self._user_factors = self._draw_user_factors(user_count)
        self._user_numbers = np.arange(1, user_count + 1)
        self._last_user_number = user_count
        self._last_visit_numbers = np.zeros(user_count, np.int64)
        self._exposure_counts = np.zeros((user_count, item_count), np.float32)

        self._item_generator = ItemGenerator(rng, self._taxonomy)
        self._item_ids = [""] * item_count
        self._slot_by_item: dict[str, int] = {}
        self._item_categories = np.zeros(item_count, np.int64)
        self._item_biases = np.zeros(item_count)
        self._item_factors = np.zeros((item_count, PARAMS.latent_dim))
        self._pending_items = [self._create_item(slot) for slot in range(item_count)]

    def visit(self, time: float | None = None) -> Visit:
        """Return the next visit. `time` only stamps the events: the world advances by visits."""
        settings = self.settings
        time = settings.start + self._visit_count * settings.pace if time is None else time
        self._visit_count += 1
        churn_rate = settings.items * (1 - 0.5 ** (1 / settings.item_half_life))
        for _ in range(self._rng.poisson(churn_rate)):
            self._replace_item(int(self._rng.integers(settings.items)))
        if settings.arrival_rate and self._rng.random() < settings.arrival_rate:
            user_row = int(self._rng.integers(settings.users))
            self._replace_user(user_row)
        else:
            user_row = int(self._cumulative_activity[:-1].searchsorted(self._rng.random()))
        self._advance_user(user_row)
        events: list[Event] = [msgspec.structs.replace(i, time=time) for i in self._pending_items]
        self._pending_items = []
        user = f"visitor-{self._user_numbers[user_row]}"
        if self._shop:
            events += self._shop.pop_due(self._visit_count, time)
        context = (
            {"device": str(self._context_rng.choice(_DEVICES))} if settings.context_weight else None
        )
        return Visit(user, time, events, user_row, self._visit_count, context)

    def show(self, visit: Visit, slate: str, items: Sequence[str], k: int = 0) -> Outcome:
        """Show `items` under the slate id `slate`. An unavailable item is never clicked.

        `k` is the length of the oracle's slate, if that exceeds the length of `items`.
        """
        outcome = self.preview(visit, slate, items, k)
        exposure_counts = self._exposure_counts[visit.user_row]
        for item in items:
            if (slot := self._slot_by_item.get(item)) is not None:
                is_clicked = item in outcome.clicked_items
                exposure_counts[slot] += 1 + PARAMS.exposures_per_click * is_clicked
        if self._shop:
            for purchase in outcome.purchases:
                self._shop.schedule(visit.number, purchase)
        return outcome

    def preview(self, visit: Visit, slate: str, items: Sequence[str], k: int = 0) -> Outcome:
        """Return what `show` would return, without causing fatigue or purchases."""
        intents, attractiveness = self._compute_click_model(visit)
        rng = np.random.default_rng([self.settings.seed, visit.number])
        has_intent = rng.random(len(intents)) < intents
        draws = rng.random(len(attractiveness))
        unmet_intents, expected_clicks, clicked_items = intents.copy(), 0.0, []
        shop, purchases, expected_revenue = self._shop, [], 0.0
        for position, item in enumerate(items):
            if (slot := self._slot_by_item.get(item)) is None:
                continue
            category = self._item_categories[slot]
            probability = self.settings.patience**position * attractiveness[slot]
            expected_clicks += float(unmet_intents[category] * probability)
            if shop:
                click_value = shop.conversion_rates[slot] * shop.prices[slot]
                expected_revenue += float(unmet_intents[category] * probability * click_value)
            unmet_intents[category] *= 1 - probability
            if has_intent[category] and draws[slot] < probability:
                has_intent[category] = False
                clicked_items.append(item)
                if shop and shop.is_bought(visit.number, slot):
                    purchases.append(
                        Purchase(user=visit.user, item=item, value=float(shop.prices[slot]))
                    )

        user, context, click_time = visit.user, visit.context, visit.time + PARAMS.click_delay
        events: list[Event] = [
            Impression(user=user, slate=slate, items=list(items), time=visit.time, context=context),
            *(
                Click(user=user, item=item, slate=slate, time=click_time, context=context)
                for item in clicked_items
            ),
        ]
        _, oracle_clicks = self._select_greedily(intents, attractiveness, max(k, len(items)))
        oracle_clicks = max(oracle_clicks, expected_clicks)
        return Outcome(
            events, clicked_items, expected_clicks, oracle_clicks, purchases, expected_revenue
        )

    def browse(self, visit: Visit) -> list[Event]:
        """Return the rating, from 1 to 5, of an item that the visitor finds without a slate."""
        intents, attractiveness = self._compute_click_model(visit)
        rng = np.random.default_rng([self.settings.seed, visit.number, 1])
        probabilities = (intents[self._item_categories] * attractiveness).clip(_MIN_PROBABILITY)
        logits = PARAMS.browse_exponent * np.log(probabilities)
        slot = int((logits + rng.gumbel(size=len(logits))).argmax())  # Gumbel-max sampling
        mean_rating = PARAMS.rating_intercept + PARAMS.rating_slope * attractiveness[slot]
        value = float(np.clip(round(rng.normal(mean_rating, PARAMS.rating_noise)), 1, 5))
        self._exposure_counts[visit.user_row, slot] += PARAMS.exposures_per_click
        return [Rating(user=visit.user, item=self._item_ids[slot], value=value, time=visit.time)]

    def select_oracle_slate(self, visit: Visit, k: int) -> list[str]:
        """Return the greedy slate of an oracle that knows all but this visit's sampled intents."""
        return self._select_greedily(*self._compute_click_model(visit), k)[0]

    def _compute_click_model(self, visit: Visit) -> tuple[Floats, Floats]:
        """Return each category's intent probability, and each item's attractiveness."""
        user_row = visit.user_row
        preferences = self.settings.preference_weight * self._preferences[user_row]
        if visit.context:
            preferences += self._device_biases[visit.context["device"]]
        intents = expit(preferences + self._category_biases + self.settings.intent_intercept)
        logits = self._item_biases + self._item_factors @ self._user_factors[user_row]
        fatigue_factors = (1 - self.settings.fatigue) ** self._exposure_counts[user_row]
        return intents, expit(logits) * fatigue_factors

    def _select_greedily(
        self, intents: Floats, attractiveness: Floats, k: int
    ) -> tuple[list[str], float]:
        """Return the slate that maximizes each position's marginal clicks, and their sum."""
        unmet_intents, remaining = intents.copy(), attractiveness.copy()
        items, expected_clicks = [], 0.0
        for position in range(min(k, len(remaining))):
            slot = int((unmet_intents[self._item_categories] * remaining).argmax())
            category = self._item_categories[slot]
            probability = self.settings.patience**position * remaining[slot]
            expected_clicks += float(unmet_intents[category] * probability)
            unmet_intents[category] *= 1 - probability
            remaining[slot] = -1.0
            items.append(self._item_ids[slot])
        return items, expected_clicks

    def _advance_user(self, user_row: int) -> None:
        """Drift a visitor's preferences (Ornstein-Uhlenbeck), and decay their exposure counts."""
        elapsed_visits = self._visit_count - self._last_visit_numbers[user_row]
        self._last_visit_numbers[user_row] = self._visit_count
        correlation = 0.5 ** (elapsed_visits / self.settings.taste_half_life)
        noise = (1 - correlation**2) ** 0.5 * draw_preferences(self._rng, 1, self._taxonomy)[0]
        self._preferences[user_row] = correlation * self._preferences[user_row] + noise
        self._exposure_counts[user_row] *= 0.5 ** (elapsed_visits / self.settings.fatigue_half_life)

    def _replace_user(self, user_row: int) -> None:
        """Give `user_row` to a new visitor, who keeps only its share of the visits."""
        self._last_user_number += 1
        self._user_numbers[user_row] = self._last_user_number
        self._preferences[user_row] = draw_preferences(self._rng, 1, self._taxonomy)[0]
        self._user_factors[user_row] = self._draw_user_factors(1)[0]
        self._exposure_counts[user_row] = 0

    def _draw_user_factors(self, user_count: int) -> Floats:
        return self._rng.normal(0, PARAMS.latent_dim**-0.5, (user_count, PARAMS.latent_dim))

    def _replace_item(self, slot: int) -> None:
        del self._slot_by_item[self._item_ids[slot]]
        self._pending_items.append(Item(item=self._item_ids[slot], hidden=True))
        self._pending_items.append(self._create_item(slot))
        self._exposure_counts[:, slot] = 0

    def _create_item(self, slot: int) -> Item:
        item, self._item_categories[slot] = self._item_generator.generate_item()
        self._item_ids[slot], self._slot_by_item[item.item] = item.item, slot
        self._item_biases[slot] = self._rng.normal(*PARAMS.item_bias)
        self._item_factors[slot] = self._rng.normal(
            0, PARAMS.item_factor_deviation, PARAMS.latent_dim
        )
        if self._shop:
            item.properties = {"price": self._shop.draw_item(slot)}
        return item
