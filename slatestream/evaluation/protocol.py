"""The test-then-train protocol: how a model is asked for a slate, and how that slate is scored.

A slate for time t is requested after every event before t is learned, and before any event at t.
Replay and the live server differ only in how they choose the requests.
"""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from slatestream import limits
from slatestream.engine.results import Slate
from slatestream.errors import InputError
from slatestream.events import Event

ENGINE, BASELINE = "default", "trending"
"""The names of the two models that every evaluation compares."""
REPEAT_BASELINE = "counting"
"""The name of the model that replay adds if users may be offered an item again."""
BASELINES = (BASELINE, REPEAT_BASELINE)
COLD_START_THRESHOLD = 5
"""A user or item is new while it has fewer earlier clicks and ratings than this."""


class Model(Protocol):
    """A recommender that can be evaluated.

    Three further methods are optional. `predict(user, item) -> float` gives it an RMSE.
    `rerank(user, items, *, time) -> Slate` has its `scores` evaluated as click probabilities.
    `expect(scored_from, total)` tells it beforehand how many interactions will come.

    If `recommend` or `rerank` takes the keyword `context`, it gets that of a request that has one.
    """

    def learn(self, events: list[Event], /) -> object:
        """Learn the next events, which are in time order. Other models get the same list."""

    def recommend(self, user: str, k: int, /, *, time: float) -> Slate | Sequence[str]:
        """Return up to `k` distinct item ids, best first."""


class ModelUnderTest:
    """Asks one model for slates and ratings, and validates what it returns."""

    def __init__(self, name: str, model: Model, k: int) -> None:
        self.name, self.model, self.k = name, model, k
        self._predict = getattr(model, "predict", None)
        self._context_methods = {
            method
            for method in ("recommend", "rerank")
            if _takes_context(getattr(model, method, None))
        }

    def request_slate(
        self, user: str, time: float, context: Mapping[str, str] | None = None
    ) -> list[str]:
        """Return the item ids that the model recommends to `user` at `time`, in `context`."""
        options = self.build_options("recommend", time, context)
        return validate_slate(self.name, self.model.recommend(user, self.k, **options), self.k)

    def build_options(
        self, method: str, time: float, context: Mapping[str, str] | None
    ) -> dict[str, Any]:
        """Return the keywords of a request, without a `context` that `method` does not take."""
        has_context = context and method in self._context_methods
        return {"time": time, "context": context} if has_context else {"time": time}

    def compute_rating_error(self, user: str, item: str, rating: float | None) -> float:
        """Return the predicted minus the actual `rating`, or NaN if either does not exist."""
        if rating is None or not self._predict:
            return math.nan
        predicted: float = self._predict(user, item)
        if not math.isfinite(predicted):
            raise InputError(f"model {self.name!r} predicted a rating of {predicted}")
        return predicted - rating


def _takes_context(method: Callable[..., Any] | None) -> bool:
    if method is None:
        return False
    try:
        signature = inspect.signature(method, annotation_format=Format.STRING)
        signature.bind_partial(context=None)
    except TypeError, ValueError:
        return False
    return True


def validate_slate_length(k: int) -> None:
    """Raise `InputError` unless the engine can return slates of `k` items."""
    if not 1 <= k <= limits.MAX_K:
        raise InputError(f"k must be from 1 to {limits.MAX_K}, got {k}")


def validate_slate(model_name: str, slate: Slate | Iterable[str], k: int) -> list[str]:
    """Return a slate's item ids. A malformed slate raises, since it would only score badly."""
    items = getattr(slate, "items", slate)
    if isinstance(items, str) or not hasattr(items, "__iter__"):
        raise InputError(f"model {model_name!r} must return a list of item ids, got {slate!r:.200}")
    ids = list(items)
    if len(ids) > k or (ids and not isinstance(ids[0], str)) or len(set(ids)) < len(ids):
        raise InputError(
            f"model {model_name!r} must return up to {k} different ids, as strings, "
            f"got {ids!r:.200}"
        )
    return ids
