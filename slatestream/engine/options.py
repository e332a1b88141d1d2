"""The keywords that the methods of `Recommender` take. None stands for a keyword's default."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from slatestream.config import Boost, Objective, Pin
from slatestream.events import RawEvent

type Id = str | int


class RuleOptions(TypedDict, total=False):
    exclude: Iterable[Id]
    """Items to leave out."""
    categories: Iterable[str]
    """If given, only items in one of these are eligible."""
    filter: Mapping[str, Any] | None
    """This and the next six are the fields of `config.Rules`."""
    boosts: Sequence[Mapping[str, Any] | Boost] | None
    pins: Sequence[Mapping[str, Any] | Pin] | None
    max_per: Mapping[str, int] | None
    objective: Objective | None
    repeats: bool | None
    context: Mapping[str, str | int] | None
    scenario: str | None
    """The name of a set of options in the settings, which the request's own are added to."""


class ListOptions(RuleOptions, total=False):
    after: str | None
    """The `cursor` of the previous page."""


class BatchOptions(RuleOptions, total=False):
    time: object
    """Unix seconds or ISO 8601. The default is the watermark, or the user's later event."""
    diversity: float | None
    """This and the next two override the settings."""
    exploration: float | None
    novelty: float | None


class SlateOptions(BatchOptions, ListOptions, total=False):
    history: Iterable[Id]
    """Items that the visitor has just chosen, oldest first."""
    pending: Iterable[RawEvent]
    """This user's events that `learn` has not had. They count for this slate alone."""
    explain: bool
    """Also return the `reasons`."""
