"""Turns the rules of a request and of its scenario into the arrays that kernels read."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

import msgspec
import numpy as np

from slatestream import limits
from slatestream.config import Boost, Objective, Pin, Rules
from slatestream.engine.filtering import evaluate_filter, get_column
from slatestream.errors import InputError
from slatestream.events import normalize_labels
from slatestream.filters import Comparison, Condition, Junction, parse_filter
from slatestream.jit import RawArray, as_numpy, get_dtype
from slatestream.models.embeddings import latent_cross
from slatestream.state.model_state import LEARNED_REPEATS
from slatestream.state.properties import CATEGORIES, KIND_NAMES, NUMBER
from slatestream.state.rules import CompiledRules, PinnedItem
from slatestream.state.tables import StateTables

_MIN_FACTOR = 1e-9  # a lower one, such as 0, ranks an item last and does not remove it
_PIN_DTYPE = get_dtype(PinnedItem)
_NO_ARRAYS: dict[str, RawArray] = {
    "is_allowed": np.empty(0, bool),
    "log_boosts": np.empty(0, np.float32),
    "pins": np.empty(0, _PIN_DTYPE),
    "cap_limits": np.empty(0, np.int64),
    "cap_codes": np.empty((0, 1), np.int32),
    "cap_spans": np.empty((0, 2), np.int32),
    "cap_elements": np.empty(0, np.int32),
    "cap_counts": np.empty(0, np.int32),
    "basket": np.empty(0, np.int32),
}


def parse_rules(options: Mapping[str, Any]) -> Rules | None:
    """Validate those of a request's `options` that are rules, or return None if it has none."""
    given = {n: options[n] for n in Rules.__struct_fields__ if options.get(n) is not None}
    if not given:
        return None
    if isinstance(given.get("context"), Mapping):
        given["context"] = normalize_labels(given["context"])
    try:
        return msgspec.convert(given, Rules)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).partition(" - at `$.")
        raise InputError(f"{path.rstrip('`')}: {reason:.300}" if path else reason) from None


def compile_rules(
    tables: StateTables,
    layers: list[Rules],
    categories: list[str],
    page_start: int,
    basket: RawArray,
) -> CompiledRules:
    """Combine `layers`: all filters and boosts hold, and a later layer wins any other conflict."""
    arrays = _NO_ARRAYS | {"basket": basket}
    conditions: list[Condition] = (
        [Comparison(CATEGORIES, "$in", (*categories,))] if categories else []
    )
    with _name_errors("filter"):
        conditions += [parse_filter(layer.filter) for layer in layers if layer.filter]
        if conditions:
            arrays["is_allowed"] = evaluate_filter(tables, Junction("$and", (*conditions,)))
    if boosts := [boost for layer in layers for boost in layer.boosts or ()]:
        with _name_errors("boosts"):
            arrays["log_boosts"] = _compute_log_boosts(tables, boosts)
    if pins := [pin for layer in layers for pin in layer.pins or ()]:
        arrays["pins"] = _place_pins(tables, pins, page_start)
    if caps := {name: n for layer in layers for name, n in (layer.max_per or {}).items()}:
        with _name_errors("max_per"):
            arrays |= _list_capped_values(tables, caps)
    rules, context = CompiledRules(**arrays), dict[str, str]()
    rules.repeats = LEARNED_REPEATS
    for layer in layers:
        context |= layer.context or {}
        if layer.objective is not None:
            rules.objective = get_args(Objective).index(layer.objective)
        if layer.repeats is not None:
            rules.repeats = layer.repeats
    if len(context) > limits.MAX_CONTEXT_VALUES:
        raise InputError(
            f"context: at most {limits.MAX_CONTEXT_VALUES} values, with the scenario's"
        )
    as_numpy(rules.context_slots)[: len(context)] = latent_cross.compute_slots(context)
    return rules


@contextmanager
def _name_errors(option: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{option}: {error}") from None


def _compute_log_boosts(tables: StateTables, boosts: list[Boost]) -> RawArray:
    total = np.zeros(tables.items.size + 1, np.float32)
    for boost in boosts:
        log_factors: Any = np.float32(
            math.log(max(1 if boost.factor is None else boost.factor, _MIN_FACTOR))
        )
        if boost.property is not None:
            log_factors = log_factors + np.log(_read_factors(tables, boost.property))
        if boost.filter:
            log_factors = log_factors * evaluate_filter(tables, parse_filter(boost.filter))
        total += log_factors
    return total


def _read_factors(tables: StateTables, name: str) -> RawArray:
    """Return each item's number, and their mean for an item that has none."""
    column, kind = get_column(tables, name)
    if kind != NUMBER:
        raise InputError(
            f"{name!r} holds {KIND_NAMES[kind]}, and only numbers can multiply a score"
        )
    numbers = np.maximum(column.get_numbers(), _MIN_FACTOR).astype(np.float32)
    factors: RawArray = numbers.take(column.get_item_codes(tables.items.size + 1))
    is_missing = np.isnan(factors)
    factors[is_missing] = 1 if is_missing.all() else factors[~is_missing].mean(dtype=np.float64)
    return factors


def _place_pins(tables: StateTables, pins: list[Pin], page_start: int) -> RawArray:
    """Return the known items that are pinned from `page_start` on, in the order of position."""
    positions = {str(pin.item): pin.position - page_start for pin in pins}
    items, rows_by_id = (
        {position: item for item, position in positions.items()},
        tables.items.rows_by_id,
    )
    pairs = [
        (rows_by_id[item], n) for n, item in sorted(items.items()) if n >= 0 and item in rows_by_id
    ]
    return np.array(pairs, _PIN_DTYPE)


def _list_capped_values(tables: StateTables, caps: dict[str, int]) -> dict[str, RawArray]:
    """Join the capped properties' codes into one range."""
    item_codes, spans, elements = [], [], []
    code_count = element_count = 0
    for name in caps:
        column, _ = get_column(tables, name)
        column_spans, column_elements = column.list_elements()
        item_codes.append(column.get_item_codes(tables.items.size + 1) + code_count)
        spans.append(column_spans + element_count)
        elements.append(column_elements + code_count)
        code_count, element_count = (
            code_count + len(column_spans),
            element_count + len(column_elements),
        )
    return {
        "cap_limits": np.array([*caps.values()], np.int64),
        "cap_codes": np.stack(item_codes),
        "cap_spans": np.concatenate(spans),
        "cap_elements": np.concatenate(elements),
        "cap_counts": np.zeros(code_count, np.int32),
    }
