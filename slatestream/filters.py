"""Parses a MongoDB-style filter into a tree of conditions. A filter is data, and is never run."""

import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from slatestream import limits
from slatestream.errors import InputError

type Scalar = bool | int | float | str
type Condition = Comparison | Junction | Negation

_OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $all $exists $not"


class Comparison(NamedTuple):
    """True of an item whose property, or any element of it, satisfies the operator."""

    name: str
    operator: Literal["$in", "$gt", "$gte", "$lt", "$lte", "$exists"]
    operands: tuple[Scalar, ...] = ()


class Junction(NamedTuple):
    operator: Literal["$and", "$or"]
    conditions: tuple[Condition, ...]


class Negation(NamedTuple):
    condition: Condition


def parse_filter(document: object) -> Condition:
    """Raise `InputError` for an unknown operator, a malformed operand or a limit exceeded."""
    return _Parser().parse_document(document, 0)


class _Parser:
    def __init__(self) -> None:
        self._condition_count = self._operand_count = 0

    def parse_document(self, document: object, depth: int) -> Condition:
        if not isinstance(document, Mapping):
            raise InputError(f"expected an object, got {type(document).__name__}")
        self._count_condition(depth, not document)
        conditions = (self._parse_entry(key, value, depth) for key, value in document.items())
        return _join("$and", *conditions)

    def _count_condition(self, depth: int, added_count: int = 1) -> None:
        self._condition_count += added_count
        if depth > limits.MAX_FILTER_DEPTH:
            raise InputError(f"$and, $or and $not nest at most {limits.MAX_FILTER_DEPTH} deep")
        if self._condition_count > limits.MAX_FILTER_CONDITIONS:
            raise InputError(f"at most {limits.MAX_FILTER_CONDITIONS} conditions are allowed")

    def _parse_entry(self, key: Any, value: Any, depth: int) -> Condition:
        if key in ("$and", "$or"):
            if not (isinstance(value, list | tuple) and value):
                raise InputError(f"{key} takes a list of one or more filters")
            return _join(key, *(self.parse_document(entry, depth + 1) for entry in value))
        if key == "$not":
            return Negation(self.parse_document(value, depth + 1))
        if not isinstance(key, str) or key.startswith("$"):
            raise InputError(
                f"unknown operator {key!r:.60}; expected a property, $and, $or or $not"
            )
        return self._parse_operators(key, value, depth)

    def _parse_operators(self, name: str, value: object, depth: int) -> Condition:
        operators = value if isinstance(value, Mapping) else {"$eq": value}
        if not operators:
            raise InputError(f"{name!r:.60} has no operator")
        return _join("$and", *(self._parse_operator(name, *p, depth) for p in operators.items()))

    def _parse_operator(self, name: str, operator: Any, operand: Any, depth: int) -> Condition:
        self._count_condition(depth)
        subject = f"{operator} on {name!r:.60}"
        match operator:
            case "$not":
                return Negation(self._parse_operators(name, operand, depth + 1))
            case "$eq" | "$ne" | "$in" | "$nin":
                is_list = operator in ("$in", "$nin")
                operands = self._validate_list(subject, operand) if is_list else [operand]
                condition = _match_any(name, subject, operands)
                return Negation(condition) if operator in ("$ne", "$nin") else condition
            case "$all":
                operands = self._validate_list(subject, operand)
                self._count_condition(depth, max(len(operands) - 1, 0))
                matches = [_match_any(name, subject, [entry]) for entry in operands]
                return _join("$and", *matches) if matches else Comparison(name, "$in")
            case "$gt" | "$gte" | "$lt" | "$lte":
                if operand is None or isinstance(bound := _validate_scalar(subject, operand), bool):
                    raise InputError(f"{subject} takes a number or text, not {operand!r}")
                return Comparison(name, operator, (bound,))
            case "$exists":
                if not isinstance(operand, bool):
                    raise InputError(f"{subject} takes true or false, not {operand!r:.60}")
                condition = Comparison(name, "$exists")
                return condition if operand else Negation(condition)
        raise InputError(
            f"unknown operator {operator!r:.60} on {name!r:.60}; the operators are {_OPERATORS}"
        )

    def _validate_list(self, subject: str, operand: Any) -> list[Any]:
        if not isinstance(operand, list | tuple | set | frozenset):
            raise InputError(f"{subject} takes a list, not {type(operand).__name__}")
        self._operand_count += len(operand)
        if self._operand_count > limits.MAX_LISTED_ITEMS:
            raise InputError(f"at most {limits.MAX_LISTED_ITEMS:,} values may be listed")
        return list(operand)


def _join(operator: Literal["$and", "$or"], *conditions: Condition) -> Condition:
    return conditions[0] if len(conditions) == 1 else Junction(operator, conditions)


def _match_any(name: str, subject: str, operands: list[Any]) -> Condition:
    """As in MongoDB, None matches an item that lacks the property."""
    scalars = tuple(_validate_scalar(subject, entry) for entry in operands if entry is not None)
    comparison = Comparison(name, "$in", scalars)
    if len(scalars) == len(operands):
        return comparison
    return Junction("$or", (comparison, Negation(Comparison(name, "$exists"))))


def _validate_scalar(subject: str, value: object) -> Scalar:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real | Decimal):
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        if not abs(number) <= limits.MAX_NUMBER:
            raise InputError(f"{subject} takes a number within ±{limits.MAX_NUMBER:g}")
        return number
    hint = "; use $in or $all for a list" if isinstance(value, list | tuple) else ""
    raise InputError(
        f"{subject} takes a number, text or a boolean, not {type(value).__name__}{hint}"
    )
