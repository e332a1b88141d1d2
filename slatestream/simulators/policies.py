"""The policies that the closed loop compares with the engine, and the Amazon Stream ablation."""

import heapq
import random
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import msgspec
lazy from river import bandit, proba

from slatestream.config import Objective, Settings
from slatestream.engine.results import Slate
from slatestream.evaluation.protocol import ENGINE
from slatestream.events import Click, Event, Impression, Item
from slatestream.simulators.model import Factory, engine


class Hyperparameters(NamedTuple):
    """Tuned for clicks in the default world with seed 100."""

    greedy_prior_clicks: float = 10.0
    """With `greedy_prior_impressions`, an optimistic prior, under which new items are tried."""
    greedy_prior_impressions: float = 60.0
    thompson_prior_failures: int = 10
    """A Thompson bandit's prior on a click rate is Beta(1, this)."""
    ucb_delta: float = 0.1
    """Scale of the upper confidence bound's exploration bonus."""


PARAMS = Hyperparameters()


class RandomPolicy:
    """Samples available items uniformly. It also tracks the catalogue for its subclasses."""

    def __init__(self, settings: Settings) -> None:
        self.rng = random.Random(settings.seed)
        self.categories_by_item: dict[str, list[str]] = {}
        """Holds the available items only."""

    def learn(self, events: list[Event]) -> None:
        """Update the catalogue and the rewards. An impression and its clicks must be one call."""
        clicks = {(event.slate, event.item) for event in events if isinstance(event, Click)}
        for event in events:
            if isinstance(event, Item) and event.hidden:
                del self.categories_by_item[event.item]
            elif isinstance(event, Item):
                self.categories_by_item[event.item] = event.categories or []
            elif isinstance(event, Impression):
                for item in event.items:
                    self.record_reward(event.user, item, (event.slate, item) in clicks)

    def record_reward(self, user: str, item: str, is_clicked: bool) -> None:
        """Learn from one item that was shown."""

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        return self.rng.sample(list(self.categories_by_item), min(k, len(self.categories_by_item)))


class GreedyPolicy(RandomPolicy):
    """Recommends the items with the highest smoothed click rates."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._click_counts: Counter[str] = Counter()
        self._impression_counts: Counter[str] = Counter()
        self._click_rates = defaultdict[str, float](
            lambda: PARAMS.greedy_prior_clicks / PARAMS.greedy_prior_impressions
        )

    def record_reward(self, user: str, item: str, is_clicked: bool) -> None:
        self._click_counts[item] += is_clicked
        self._impression_counts[item] += 1
        self._click_rates[item] = (self._click_counts[item] + PARAMS.greedy_prior_clicks) / (
            self._impression_counts[item] + PARAMS.greedy_prior_impressions
        )

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        return heapq.nlargest(k, self.categories_by_item, key=self._click_rates.__getitem__)


class ItemBanditPolicy(RandomPolicy):
    """Fills a slate from a River bandit over items, which pulls one arm at a time.

    The items are split at random into k partitions and one arm is pulled from each, which costs
    one pass over the catalogue instead of k. Further pulls order those k items.
    """

    def __init__(self, settings: Settings, item_bandit: bandit.base.Policy) -> None:
        super().__init__(settings)
        self._item_bandit = item_bandit

    def record_reward(self, user: str, item: str, is_clicked: bool) -> None:
        self._item_bandit.update(item, is_clicked)

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        shuffled_items = super().recommend(user, len(self.categories_by_item), time=time)
        partitions = (shuffled_items[start::k] for start in range(min(k, len(shuffled_items))))
        candidates = [str(self._item_bandit.pull(partition)) for partition in partitions]
        slate = []
        while candidates:
            slate.append(str(self._item_bandit.pull(candidates)))
            candidates.remove(slate[-1])
        return slate


class PersonalBanditPolicy(RandomPolicy):
    """Each visitor's own River bandit pulls a category, and a shared one pulls an item of it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._item_bandit = self._create_bandit()
        self._category_bandits = defaultdict[str, bandit.base.Policy](self._create_bandit)

    def record_reward(self, user: str, item: str, is_clicked: bool) -> None:
        self._item_bandit.update(item, is_clicked)
        self._category_bandits[user].update(self.categories_by_item[item][0], is_clicked)

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        items_by_category = defaultdict(list)
        for item, categories in self.categories_by_item.items():
            items_by_category[categories[0]].append(item)
        slate: list[str] = []
        while items_by_category and len(slate) < k:
            category = str(self._category_bandits[user].pull(list(items_by_category)))
            slate.append(str(self._item_bandit.pull(items_by_category[category])))
            items_by_category[category].remove(slate[-1])
            if not items_by_category[category]:
                del items_by_category[category]
        return slate

    def _create_bandit(self) -> bandit.base.Policy:
        return _create_thompson_bandit(self.rng.getrandbits(32))


class MultinomialPolicy(RandomPolicy):
    """Amazon Stream's baseline (Teo et al., 2016), on the engine's own ranker.

    Each position draws a category uniformly, and takes its best remaining item.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._ranker = engine(settings, diversity=0.0, category_weights="fixed", diffusion=0.0)

    def learn(self, events: list[Event]) -> None:
        super().learn(events)
        self._ranker.learn(events)

    def recommend(self, user: str, k: int, *, time: float) -> list[str]:
        categories = sorted(set().union(*self.categories_by_item.values()))
        slate: list[str] = []
        while categories and len(slate) < k:
            category = self.rng.choice(categories)
            best = self._ranker.recommend(user, 1, time=time, categories=[category], exclude=slate)
            slate += best.items
            if not best.items:
                categories.remove(category)
        return slate


class ObjectivePolicy:
    """The engine, asked for another objective than clicks."""

    def __init__(self, settings: Settings, objective: Objective) -> None:
        self._engine, self._objective = engine(settings), objective
        self.learn = self._engine.learn

    def recommend(
        self, user: str, k: int, *, time: float, context: dict[str, str] | None = None
    ) -> Slate:
        return self._engine.recommend(
            user, k, time=time, context=context, objective=self._objective
        )


class ContextBlindPolicy:
    """The engine, given no context with its events or its requests."""

    def __init__(self, settings: Settings) -> None:
        self._engine = engine(settings)

    def learn(self, events: list[Event]) -> None:
        self._engine.learn(
            msgspec.structs.replace(event, context=None) if hasattr(event, "context") else event
            for event in events
        )

    def recommend(self, user: str, k: int, *, time: float) -> Slate:
        return self._engine.recommend(user, k, time=time)


def _create_thompson_bandit(seed: int) -> bandit.base.Policy:
    return bandit.ThompsonSampling(proba.Beta(1, PARAMS.thompson_prior_failures), seed=seed)


def create_thompson_policy(settings: Settings) -> ItemBanditPolicy:
    """Return a policy that samples from a Beta posterior of each item's click rate."""
    return ItemBanditPolicy(settings, _create_thompson_bandit(settings.seed))


def create_ucb_policy(settings: Settings) -> ItemBanditPolicy:
    """Return a policy that ranks by the upper confidence bound of each item's click rate."""
    return ItemBanditPolicy(settings, bandit.UCB(PARAMS.ucb_delta, seed=settings.seed))


_BASELINE_FACTORIES: dict[str, Factory] = {
    "river-personal": PersonalBanditPolicy,
    "river-thompson": create_thompson_policy,
    "river-ucb": create_ucb_policy,
    "greedy": GreedyPolicy,
    "random": RandomPolicy,
}
_ABLATION_FACTORIES: dict[str, Factory] = {
    "multinomial": MultinomialPolicy,
    "submodular": partial(engine, category_weights="fixed", diffusion=0.0),
    "adaptive": partial(engine, category_weights="global", diffusion=0.0),
    "personal": partial(engine, category_weights="personal", diffusion=0.0),
    "diffusion": partial(engine, category_weights="personal"),
}
POLICIES: dict[str, Factory] = {
    **_BASELINE_FACTORIES,
    **_ABLATION_FACTORIES,
    "no-exploration": partial(engine, exploration=0.0),
    "no-diversity": partial(engine, diversity=0.0),
    "no-diffusion": partial(engine, diffusion=0.0),
    "no-context": ContextBlindPolicy,
    "purchase": partial(ObjectivePolicy, objective="purchase"),
    "revenue": partial(ObjectivePolicy, objective="revenue"),
}
DEFAULT_POLICIES = (ENGINE, *_BASELINE_FACTORIES)
ABLATION_POLICIES = tuple(_ABLATION_FACTORIES)
"""Each adds one component of Amazon Stream to the one before it."""
