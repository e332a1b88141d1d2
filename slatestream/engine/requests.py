"""Validates what a request asks for, and turns its ids into rows."""

import base64
import numbers
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from slatestream import limits
from slatestream.config import Rules, Scenario, Settings
from slatestream.engine.options import Id
from slatestream.engine.rules import compile_rules, parse_rules
from slatestream.errors import InputError
from slatestream.events import digest_text, parse_time
from slatestream.jit import RawArray
from slatestream.state.rules import CompiledRules
from slatestream.state.tables import StateTables

DEFAULT_K = 10

NO_ROWS = np.empty(0, np.int32)
_NO_SCENARIO = Scenario()


class RankingWeights(NamedTuple):
    diversity: float
    exploration: float
    novelty: float


class UserRef(NamedTuple):
    """Whom a slate is for, and when."""

    user_id: str
    row: int
    time: float
    is_overlay: bool = False
    """Whether `row` is one of the overlay users."""


class Request(NamedTuple):
    k: int
    weights: RankingWeights
    rules: CompiledRules
    excluded_ids: list[str]
    excluded_rows: RawArray
    earlier_codes: bytes
    """The items of earlier pages: rows, and the codes of unknown items."""
    id_prefix: str
    """Of the slate's id. It names the scenario."""

    def encode_cursor(self, page_codes: bytes) -> str:
        """Return the cursor that rules out the earlier pages and this one."""
        return base64.urlsafe_b64encode(self.earlier_codes + page_codes).decode()


class RequestParser:
    def __init__(self, tables: StateTables, settings: Settings) -> None:
        self._tables, self._settings = tables, settings
        self._no_rules = compile_rules(tables, [], [], 0, NO_ROWS)
        self._weights = RankingWeights(
            *(float(getattr(settings, n)) for n in RankingWeights._fields)
        )

    def parse(
        self,
        k: object,
        options: Mapping[str, Any],
        accepted: Any,
        *,
        default_k: int = DEFAULT_K,
        basket: RawArray = NO_ROWS,
    ) -> Request:
        """Validate `options`, which must be keys of the `TypedDict` that is `accepted`."""
        if unexpected := options.keys() - accepted.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unexpected)!r}")
        if len(options) == ("time" in options) and not len(basket):  # the commonest request
            k = default_k if k is None else validate_k(k)
            return Request(k, self._weights, self._no_rules, [], NO_ROWS, b"", "")
        tables, name = self._tables, options.get("scenario")
        scenario = _NO_SCENARIO if name is None else self._get_scenario(name)
        excluded_ids = validate_ids("exclude", options.get("exclude"))
        excluded_rows, earlier_codes = find_rows(tables.items.rows_by_id, excluded_ids), b""
        if after := options.get("after"):
            earlier_codes = _decode_cursor(after, tables.items.size)
            codes = np.frombuffer(earlier_codes, "<i4")
            excluded_rows = np.concatenate([excluded_rows, codes[codes >= 0]])
        layers: list[Rules] = [] if name is None else [scenario]
        if own_rules := parse_rules(options):
            layers.append(own_rules)
        categories, rules = validate_ids("categories", options.get("categories")), self._no_rules
        if layers or categories or len(basket):
            rules = compile_rules(tables, layers, categories, len(earlier_codes) // 4, basket)
        if len(basket) and scenario.exploration is None:  # impressions do not train complements
            scenario = msgspec.structs.replace(scenario, exploration=0.0)
        weights = [self._get_weight(field, options, scenario) for field in RankingWeights._fields]
        return Request(
            scenario.k or default_k if k is None else validate_k(k),
            RankingWeights(*weights),
            rules,
            excluded_ids,
            np.concatenate([excluded_rows, basket]) if len(basket) else excluded_rows,
            earlier_codes,
            "" if name is None else f"{name}:",
        )

    def _get_scenario(self, name: object) -> Scenario:
        scenarios = self._settings.scenarios
        if not (isinstance(name, str) and name in scenarios):
            known = f"the settings have {', '.join(scenarios):.200}" if scenarios else "none is set"
            raise InputError(f"scenario: {name!r:.80} is unknown; {known}")
        return scenarios[name]

    def _get_weight(self, name: str, options: Mapping[str, Any], scenario: Scenario) -> float:
        if (value := options.get(name)) is None:
            value = getattr(scenario, name)
            return float(getattr(self._settings, name) if value is None else value)
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= limits.MAX_RANKING_WEIGHT):
            raise InputError(f"{name}: expected a number from 0 to {limits.MAX_RANKING_WEIGHT:g}")
        return float(value)


def encode_unknown_item(item_id: str) -> int:
    """Return the negative code that stands in a cursor for an item that has no row."""
    return ~(digest_text(item_id) % 2**31)


def find_rows(rows_by_id: dict[str, int], ids: list[str]) -> RawArray:
    """Return the rows of those `ids` that are known."""
    if not ids:
        return NO_ROWS
    return np.array([rows_by_id[name] for name in ids if name in rows_by_id], np.int32)


def validate_id(field: str, value: object) -> str:
    if type(value) is not str:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
            raise InputError(f"{field}: an id is text or an integer, not {type(value).__name__}")
        value = str(value)
    if not 0 < len(value) <= limits.MAX_ID_LENGTH:
        raise InputError(f"{field}: an id has 1 to {limits.MAX_ID_LENGTH} characters")
    return value


def validate_ids(field: str, values: Iterable[Id] | None) -> list[str]:
    if values is None or (type(values) is tuple and not values):
        return []
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{field}: expected a list, got {type(values).__name__}")
    ids = [validate_id(field, value) for value in islice(values, limits.MAX_LISTED_ITEMS + 1)]
    if len(ids) > limits.MAX_LISTED_ITEMS:
        raise InputError(f"{field}: at most {limits.MAX_LISTED_ITEMS:,} may be listed")
    return ids


def validate_k(k: object) -> int:
    is_integer = type(k) is int or isinstance(k, np.integer)
    if not (is_integer and isinstance(k, int | np.integer) and 1 <= k <= limits.MAX_K):
        raise InputError(f"k: expected a whole number from 1 to {limits.MAX_K:,}")
    return int(k)


def validate_time(time: object) -> float:
    try:
        return parse_time(time)
    except InputError as error:
        raise InputError(f"time: {error}") from None


def _decode_cursor(cursor: str, item_count: int) -> bytes:
    if len(cursor) > 16 * limits.MAX_LISTED_ITEMS // 3 + 4:
        raise InputError(f"after: pages end after {limits.MAX_LISTED_ITEMS:,} items")
    try:
        codes = base64.b64decode(cursor, altchars=b"-_", validate=True)
        if np.frombuffer(codes, "<i4").max() < item_count:
            return codes
    except ValueError:
        pass
    raise InputError("after: not the cursor of an earlier slate")
