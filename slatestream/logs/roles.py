"""Infers which column of a log has which role, from its name and a sample of its values."""

import math
import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from slatestream.events import FIELD_TYPES
from slatestream.logs import nesting
from slatestream.logs.contexts import find_context_columns
from slatestream.logs.names import (
    NONE,
    Predicate,
    has_catalogue_columns,
    has_role,
    match_name,
    normalize_field_name,
    rank_name,
)
from slatestream.logs.options import ReadOptions
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.purchases import PurchaseColumns
from slatestream.logs.table import RawTable
from slatestream.logs.time_columns import pick_time_columns
from slatestream.logs.values import (
    CANCELLATION_TIME,
    CLICK_TIME,
    is_scalar,
    parse_booleans,
    parse_numbers,
    parse_numbers_or_booleans,
)

_NATIVE_NAMES = {"event_type": "type", "rating": "value", "weight": "weight"}
_NOT_IDS = (
    r"(?i)^(0|1|true|false|yes|no|mobile|desktop|tablet|phone|web|app|ios|android|tv|pc|other)$"
)
_BINARY = r"(?i)^(-?1(\.0)?|0(\.0)?|true|false|t|f|yes|no|y|n)$"
_STATUS = (
    r"(order|financial|payment|item|transaction|invoice)?status|feedback|reaction|vote|thumbs?"
)
_NOT_FLAGS = "orders?|transaction|checkout|impressions?|(dis)?likes"  # usually ids or counts
_FLAG_AFFIX = "^(is|has|was|did|user)|flag$"
_GRADED = r".*(weight|count|plays|dwell|duration|watch|playtime|hours|percent|ratio|value).*"
_DISPLAY_NAMES = {"event_type": "type", "event_value": "rating", "quantity": "returns"}
_DISPLAY_NAMES |= {"anonymous": "anonymous users", "purchase_value": "purchase value"}
_DISPLAY_NAMES |= {"unit_count": "quantity"}
_INTERACTION_FIELDS = {*FIELD_TYPES} - {"source", "properties"}
_CATALOGUE_ADVICE = ", or if it is a catalogue, load it with `slatestream catalogue FILE`"


class LogColumns(ColumnPicker):
    """What the columns of a log mean, once `table` is unnested to one row for each item.

    A frame for `Recommender.learn` has no `options`, and needs no time.
    """

    def __init__(self, table: RawTable, options: ReadOptions | None) -> None:
        self.options = options or ReadOptions()
        flags, names = dict(options.flags) if options else {}, set(table.columns)
        fields = {name for name in names if not name.startswith("context.")}
        self.is_native = {"user", "item"} <= names and (
            "type" in names or fields <= _INTERACTION_FIELDS
        )
        """Whether the table is in our own event format."""
        is_typed = self.is_native and "type" in names
        self.is_native_json = is_typed and "JSON" in table.format
        """Whether its rows must be read as the same events would be over HTTP or Kafka."""
        for role, name in _NATIVE_NAMES.items():
            if self.is_native and name in names - {*flags.values()} and not flags.get(role):
                flags[role] = name
        if not (is_typed and "slate" in names):
            table, list_roles = nesting.unnest_lists(ColumnPicker(table, flags))
            flags |= list_roles
        super().__init__(table, flags)
        is_catalogue = has_catalogue_columns(table.columns) or not has_role(
            "time", table.columns, {}
        )
        self.require("user", self._has_ids, _CATALOGUE_ADVICE * is_catalogue)
        self.require("item", self._has_ids)
        self._pick_label()
        pick_time_columns(self, self.options, self.is_native)
        self._pick_types_and_ratings()
        self.pick("quantity", self._has_numbers, strict=False)
        self.assign("id", ["id"] if is_typed and "id" in names else [])
        if "label" in self.roles:
            self.pick(
                "slate", lambda c: len(table.values[c]) < table.sample[c].count(), strict=False
            )
            self.pick("position", self._has_numbers)
        elif "slate" in names:
            self.assign("slate", ["slate"])
        if self.options.anonymous != NONE:
            self.pick("anonymous", lambda c: is_scalar(table.sample[c]) and self._has_ids(c))
        if options:
            self._pick_details()
        self.modifiers = dict(self._find_modifiers())
        """The event type that each flag column stands for, or None for a column of statuses."""
        order = self.pick("order", self._is_order_id)
        self.warnings: list[str] = []
        self.is_order_export = False
        """Whether the rows are purchases, though no column says so."""
        self._pick_purchase_columns()
        self.context_columns = find_context_columns(self, self.options.context, self.is_native)
        self.warnings += self._describe_unread()
        if order:
            shared = [c for role, c in self.roles.items() if role in ("user", "date", "time")]
            shared += [column for column, kind in self.modifiers.items() if kind is None]
            shared += filter(partial(match_name, CANCELLATION_TIME), self.modifiers)
            self.table = nesting.fill_order_lines(table, order, shared)

    def describe(self) -> str:
        """Return the column of each role as text."""
        first = ("user", "item", "date", "time", "rating", "event_type")
        roles = {role: self.roles[role] for role in first if role in self.roles} | self.roles
        pairs = [(r, c) for r, c in roles.items() if c not in nesting.LIST_ROLES.values()]
        pairs += [(kind or "status", column) for column, kind in self.modifiers.items()]
        pairs += [("context", column) for column in self.context_columns]
        return ", ".join(f"{_DISPLAY_NAMES.get(role, role)} from {name!r}" for role, name in pairs)

    def _pick_purchase_columns(self) -> None:
        purchases, get_meaning = (
            PurchaseColumns(self, self.options),
            self.options.mapping.get_meaning,
        )
        has_flag = "purchase" in map(get_meaning, filter(None, self.modifiers.values()))
        is_untyped = not (has_flag or self.roles.keys() & {"event_type", "label", "rating"})
        if is_untyped and self.options.event_type != NONE and purchases.describes_orders():
            self.is_order_export = True
        if self.is_order_export or has_flag or "event_type" in self.roles:
            self.roles |= purchases.roles
            self.warnings += purchases.warnings
        elif self.options.price and "price" in purchases.roles:
            self.roles["price"] = purchases.roles["price"]

    def _is_binary(self, column: str) -> bool:
        """Whether most cells are booleans, and any others are text such as `NA`."""
        share = self.table.get_share(column, _BINARY)
        return share > 0.5 and share == self.table.get_share(column, rf"{_BINARY}|^-?\d")

    def _has_ids(self, column: str) -> bool:
        is_count = (
            re.search("(?i)(page|s)$", column) and self.table.get_share(column, r"^\d\d?$") == 1
        )
        is_unfit = is_count or self.table.get_share(column, _NOT_IDS) == 1
        return bool(match_name("user|item|session|.*id", column)) or not is_unfit

    def _has_numbers(self, column: str) -> bool:
        has_digit = self.table.values[column].str.contains(r"\d")
        return is_scalar(self.table.sample[column]) and 2 * has_digit.sum() >= len(has_digit)

    def _is_order_id(self, column: str) -> bool:
        is_named = rank_name("order", column) < 1 and is_scalar(self.table.sample[column])
        return is_named or self.table.get_share(column, r"^#\w*\d") == 1

    def _get_known_share(self, column: str) -> float:
        """Return the share of a column's distinct values that are known event types."""
        if not 0 < len(values := self.table.values[column]) <= 30:
            return 0
        return len(list(filter(self.options.mapping.get_meaning, values))) / len(values)

    def _has_types(self, column: str) -> bool:
        return self._get_known_share(column) == 1 and len(self.table.values[column]) > 1

    def _pick_label(self) -> None:
        """Pick a column of 0 and 1, of click counts, or of click times with empty cells."""

        def has_click_counts(column: str) -> bool:
            numbers = parse_numbers(self.table.text[column])
            return rank_name("label", column) < 1 and 2 * numbers.null_count() <= len(numbers)

        self.pick("label", lambda column: self._is_binary(column) or has_click_counts(column))
        for column in self.list_unassigned() if self.is_open("label") else ():
            values, rank = self.table.values[column], rank_name("label", column)
            cells = self.table.sample[column]
            is_categorical = 0 < len(values) <= 3 or self.table.get_share(column, r"^\d+$") == 1
            if match_name(CLICK_TIME, column) and parse_booleans(cells).sum() <= 0.9 * len(cells):
                self.roles["label"] = column
            elif rank < (2 if is_categorical else 1) and not self._has_types(column):
                problem = f"has a label, {column!r}, with values such as {values.max()!r:.40}"
                alternatives = ", read it with --rating or --event-type, or pass --label none"
                raise self.build_error(f"{problem}, not 0 and 1", "label", alternatives)

    def _pick_types_and_ratings(self) -> None:
        self.pick("event_type", self._get_known_share)
        typed = self.list_unassigned(self._has_types)
        self.assign("event_type", [c for c in typed if not has_role("categories", [c], {})][:1])
        self.pick("event_type")
        self.pick("rating", self._has_user_ratings)
        if "event_type" in self.roles and self.roles.get("rating") == "value":
            self.roles["event_value"] = self.roles.pop("rating")
        elif "event_type" in self.roles and self.is_open("rating"):
            self.pick("event_value")

    def _has_user_ratings(self, column: str) -> bool:
        """Reject an item's average rating, and beside a label what unclicked rows have too."""
        sample = self.table.sample
        if not (label := self.roles.get("label")):
            has_fractions = self.table.get_share(column, r"\.[0-9]*[1-46-9]")
            return not has_fractions or self._get_constant_share(column) != 1
        if rank_name("rating", column) >= 1 or not is_scalar(sample[column]):
            return False
        if label == nesting.LIST_LABEL or match_name(CLICK_TIME, label):
            return True
        ratings = parse_numbers(sample[column])
        is_click = parse_numbers_or_booleans(sample[label]).fill_null(0) > 0
        return not (ratings.filter(~is_click) >= (ratings.filter(is_click).min() or math.inf)).any()

    def _get_constant_share(self, column: str) -> float:
        """Return the share of repeated items that have one value in `column`; NaN if under five."""
        item, value = self.table.sample[self.roles["item"]], self.table.sample[column]
        if pl.Object in (item.dtype, value.dtype):
            return math.nan
        rows = pl.DataFrame({"item": item, "value": value}).drop_nulls().group_by("item")
        counts = rows.agg(pl.len(), pl.n_unique("value")).filter(pl.col("len") > 1)["value"]
        return int((counts == 1).sum()) / len(counts) if len(counts) >= 5 else math.nan

    def _pick_details(self) -> None:
        """Pick an item's title and categories. A bare `name` could be the user's."""
        has_text = self.list_unassigned(lambda c: re.fullmatch("(?i)(review)?(text|body)", c))
        excluded = "name|title" if has_text and "rating" in self.roles else "name"

        def is_title(column: str) -> bool:
            return not (match_name(excluded, column) or self._get_constant_share(column) < 0.5)

        self.pick("title", is_title, strict=False)
        described = self.list_unassigned(lambda c: rank_name("description", c) < 1 and is_title(c))
        self.assign("title", described[:1])
        self.pick("categories", lambda c: not match_name("class|tags|department", c), strict=False)

    def _find_modifiers(self) -> Iterator[tuple[str, str | None]]:
        """Yield the boolean columns that are named after an event type, and the statuses."""
        columns = self.list_unassigned(lambda column: is_scalar(self.table.sample[column]))
        for column in columns if self.options.event_type != NONE else ():
            name = normalize_field_name(column)
            kind = name if name in self.options.mapping.types else re.sub(_FLAG_AFFIX, "", name)
            meaning = self.options.mapping.get_meaning(kind)
            if cancellation := match_name(CANCELLATION_TIME, column):
                yield column, cancellation[1]
            elif meaning not in (None, 1.0) and not match_name(_NOT_FLAGS, column):
                # A rare flag, such as a dislike, may be empty throughout the sample.
                is_rare = meaning in ("dislike", "ignore") and self.table.text[column].is_empty()
                if is_rare or self._is_binary(column):
                    yield column, kind
            elif self._has_types(column) or (
                match_name(_STATUS, column) and not self._is_binary(column)
            ):
                yield column, None

    def _describe_unread(self) -> Iterator[str]:
        """Yield a warning for each kind of unread column that may change a row's meaning."""

        def is_graded(column: str) -> bool:
            is_named = match_name(_GRADED, column) or has_role("rating", [column], {})
            return bool(is_named) and self._has_numbers(column)

        def has_negatives(column: str) -> bool:
            is_count = self.table.get_share(column, r"^-?\d{1,4}([.,]0+)?$") == 1
            return is_count and self.table.get_share(column, "^-") > 0

        def is_event_name(column: str) -> bool:
            name = normalize_field_name(column)
            kind = re.sub(f"{_FLAG_AFFIX}|(item|product|article)?(id)?s$|count$", "", name)
            meaning = self.options.mapping.get_meaning(kind)
            return meaning in ("dislike", "ignore") or bool(meaning and kind != name)

        kinds: list[tuple[str, Predicate, str]] = [
            ("0 and 1", self._is_binary, "--label or --type COLUMN=MEANING"),
            ("event types", lambda column: self._get_known_share(column) >= 0.5, "--event-type"),
            ("graded values", is_graded, "--weight or --rating"),
            ("negative counts", has_negatives, "--quantity"),
            ("other events", is_event_name, "--item, --label or --weight"),
        ]
        excluded = {
            *self.modifiers,
            *self.context_columns,
            *(FIELD_TYPES if self.is_native else ()),
        }
        varied = self.list_unassigned(lambda column: len(self.table.values[column]) > 1)
        for kind, fits, flag in kinds:
            columns = self.list_unassigned() if fits is is_event_name else varied
            if found := [column for column in columns if column not in excluded and fits(column)]:
                names = ", ".join(map(repr, found))
                advice = flag if "user" in self.flags else "read_log"
                yield f"Columns of {kind} are not read: {names}. See {advice}."
                excluded.update(found)
