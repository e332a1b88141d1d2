"""The options of the log reader. The command line has a flag for each field."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from slatestream.logs.event_types import EventTypeMapping
from slatestream.logs.names import FLAGGED_ROLES, Flags

type DateOrder = Literal["dmy", "mdy"]
type PropertyType = Literal["text", "number", "boolean", "list", "ignore"]
type TimeUnit = Literal["s", "ms", "us", "ns", "excel"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a log. An option that is None is inferred from the log."""

    user: str | None = None
    """The column of user ids, by name or by number from 1."""
    item: str | None = None
    """The column of item ids."""
    time: str | None = None
    """The column of times, or `row` to take the rows' order."""
    rating: str | None = None
    """The column of ratings, or `none` to read every row as a click."""
    event_type: str | None = None
    """The column of event types, such as view or purchase, or `none`."""
    type: tuple[str, ...] = ()
    """What an event type means: NAME=WEIGHT, or NAME=purchase, dislike or ignore. Repeatable."""
    label: str | None = None
    """The column that says whether a shown item was clicked, or lists the clicks; or `none`."""
    slate: str | None = None
    """The column that identifies an impression in a log with labels, or `none`."""
    position: str | None = None
    """The column of positions within an impression, or `none`."""
    quantity: str | None = None
    """The column whose negative values mark returns, or `none`."""
    purchase_value: str | None = None
    """The column of what each purchase cost in all, or `none`."""
    price: str | None = None
    """The column of unit prices, or `none`."""
    context: tuple[str, ...] = ()
    """A column, such as the device or store, that joins each event's context. Repeatable."""
    anonymous: str | None = None
    """The user id that stands for anonymous visitors, or `none`."""
    weight: str | None = None
    """The column of a graded signal, such as dwell time, that weighs each click."""
    weight_unit: float | None = None
    """The value of that signal which weighs as much as a plain click."""
    catalogue: str | None = None
    """A file of items, with titles, categories and properties."""
    title: str | None = None
    """The column of titles, in the catalogue if there is one, or `none`."""
    categories: str | None = None
    """The column of categories, in the catalogue if there is one, or `none`."""
    property: tuple[str, ...] = ()
    """A catalogue column's type: COLUMN=text, number, boolean, list or ignore. Repeatable."""
    rating_scale: float | None = None
    """The highest possible rating."""
    unrated: str | None = None
    """The rating that stands for no rating, such as 0, or `none`."""
    repeats: bool | None = None
    """Whether users return to items that they already chose."""
    date_order: DateOrder | None = None
    """Whether 01/02/2024 has the day or the month first."""
    time_unit: TimeUnit | None = None
    """The unit of times that are numbers; `excel` is a spreadsheet's count of days."""
    time_format: str | None = None
    """A strftime pattern, for times in an unusual format."""
    encoding: str | None = None
    """The text encoding, if it is not detected."""
    separator: str | None = None
    """The text between fields."""
    sheet: str | None = None
    """The sheet of a workbook that holds the log."""
    strict: bool = False
    """Stop at the first bad row, instead of skipping it."""

    @cached_property
    def flags(self) -> Flags:
        """The option of each role that has one."""
        return {role: getattr(self, role) for role in FLAGGED_ROLES}

    @cached_property
    def mapping(self) -> EventTypeMapping:
        """The meanings that `type`, `weight` and `weight_unit` give."""
        return EventTypeMapping.parse(self.type, self.weight, self.weight_unit)
