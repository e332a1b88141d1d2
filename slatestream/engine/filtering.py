"""Evaluates a parsed filter on every item at once, and checks it against the catalogue."""

import difflib
import operator
from functools import reduce

import numpy as np

from slatestream.errors import InputError
from slatestream.filters import Comparison, Condition, Junction, Negation
from slatestream.state.properties import (
    CATEGORIES,
    KIND_NAMES,
    NUMBER,
    TEXT,
    UNTYPED,
    Mask,
    PropertyColumn,
    get_kind,
)
from slatestream.state.tables import StateTables

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def get_column(tables: StateTables, name: str) -> tuple[PropertyColumn, int]:
    """Return a property's column and kind, or raise `InputError` if no item has ever had it."""
    if name == CATEGORIES:
        return tables.items.category_column, TEXT
    row = tables.properties.rows_by_id.get(name)
    if row is None:
        names = [*tables.properties.rows_by_id, CATEGORIES]
        similar = difflib.get_close_matches(name[:100], names, 1)
        hint = f"did you mean {similar[0]!r}?" if similar else "no item event has set it"
        raise InputError(f"unknown property {name!r:.60}; {hint}")
    return tables.items.get_column(row), tables.properties.rows["kind"].item(row)


def evaluate_filter(tables: StateTables, condition: Condition) -> Mask:
    """Return whether each item passes. One more value, the last, is for an unknown item."""
    match condition:
        case Negation(inner):
            return ~evaluate_filter(tables, inner)
        case Junction(_, ()):
            return np.ones(tables.items.size + 1, bool)
        case Junction(name, conditions):
            combine = operator.iand if name == "$and" else operator.ior
            return reduce(combine, (evaluate_filter(tables, inner) for inner in conditions))
        case Comparison():
            return _compare(tables, condition)


def _compare(tables: StateTables, comparison: Comparison) -> Mask:
    name, operator_name, operands = comparison
    (column, kind), item_count = get_column(tables, name), tables.items.size + 1
    if operator_name == "$exists":
        return column.get_item_codes(item_count).astype(bool)
    if name == CATEGORIES:
        operands = tuple(str(value) if type(value) is int else value for value in operands)
    for operand in operands:
        if kind not in (UNTYPED, get_kind(operand)):
            raise InputError(
                f"{name!r} holds {KIND_NAMES[kind]}, so it cannot be compared with {operand!r:.60}"
            )
    if name == CATEGORIES:  # its column holds rows
        rows_by_id = tables.categories.rows_by_id
        if ordering := _ORDERINGS.get(operator_name):
            operands = tuple(category for category in rows_by_id if ordering(category, operands[0]))
        is_match = column.find_equal(rows_by_id[str(c)] for c in operands if c in rows_by_id)
    elif operator_name == "$in":
        is_match = column.find_equal(operands)
    elif get_kind(operands[0]) == NUMBER:
        is_match = _ORDERINGS[operator_name](column.get_numbers(), float(operands[0]))
    else:
        is_match = column.find_texts(lambda text: _ORDERINGS[operator_name](text, operands[0]))
    return column.match_items(is_match, item_count)
