"""What replay and simulation need of a model, and how they find one by name."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import msgspec

from slatestream.config import Settings
from slatestream.engine.results import Slate
from slatestream.errors import InputError
from slatestream.events import Event
lazy from slatestream.engine.recommender import Recommender
lazy from slatestream.reference import MODELS

ENGINE, BASELINE = "default", "trending"


class Model(Protocol):
    """A recommender that can be evaluated.

    It may also have `predict(user, item) -> float`, whose RMSE is then reported, and
    `expect(scored_from, total)`, which tells it beforehand how many interactions will come, and
    `rerank(user, items, *, time) -> Slate`, whose `scores` are evaluated as click probabilities.
    """

    def learn(self, events: list[Event], /) -> object:
        """Take in the next events, which are in time order. Other models get the same list."""

    def recommend(self, user: str, k: int, /, *, time: float) -> Slate | Sequence[str]:
        """Up to `k` different item ids, best first."""


type Factory = Callable[[Settings], Model]
type Models = Iterable[str] | Mapping[str, Factory | str]
"""Names, or a label for each factory or name."""


def engine(settings: Settings, **changes: Any) -> Recommender:
    """The engine, with its kernels loaded, so that no timing includes their compilation."""
    recommender = Recommender(**msgspec.structs.asdict(settings) | changes)
    recommender.warm_up()
    return recommender


def find_factories(models: Models, extra: Mapping[str, Factory] = {}) -> dict[str, Factory]:
    """Look up each name: `default`, one of `extra`, a reference model, or `module:factory`."""
    if not isinstance(models, Mapping):
        models = {name: name for name in ([models] if isinstance(models, str) else models)}
    return {
        label: _find(model, {ENGINE: engine, **extra}) if isinstance(model, str) else model
        for label, model in models.items()
    }


def search_working_directory(names: Iterable[str]) -> None:
    """Let `module:factory` name a module in the working directory, after all installed ones."""
    if any(":" in name for name in names):
        sys.path.append("")


def build(name: str, factory: Factory, settings: Settings) -> Model:
    """Make a model, and check that it is one."""
    model = factory(settings)
    for method in ("learn", "recommend"):
        if not callable(getattr(model, method, None)):
            raise InputError(f"model {name!r}: {type(model).__name__} has no `{method}` method")
    return model


def slate_items(name: str, slate: Slate | Iterable[str], k: int) -> list[str]:
    """The ids that a model returned. A malformed slate would only score badly, so it is refused."""
    items = getattr(slate, "items", slate)
    if isinstance(items, str) or not hasattr(items, "__iter__"):
        raise InputError(f"model {name!r} must return a list of item ids, got {slate!r:.200}")
    ids = list(items)
    if len(ids) > k or (ids and not isinstance(ids[0], str)) or len(set(ids)) < len(ids):
        raise InputError(
            f"model {name!r} must return up to {k} different ids, as strings, got {ids!r:.200}"
        )
    return ids


def _find(name: str, own: Mapping[str, Factory]) -> Factory:
    if name in own:
        return own[name]
    if ":" in name:
        try:
            factory: Factory = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load model {name!r}: {error}") from error
        if not callable(factory):
            raise InputError(f"model {name!r} is neither a class nor a function")
        return factory
    if name not in MODELS:
        names = ", ".join({**own, **dict.fromkeys(MODELS)})
        raise InputError(f"unknown model {name!r}; choose from {names}, or give module:factory")
    return MODELS[name]
