"""The items' properties, as a dictionary-encoded column for each.

Each distinct value, a whole list included, has a code, and a column holds one code for each item.
A condition is decided once for each value, so an item costs a single lookup. The codes are not
stored, and no result depends on them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatestream.filters import Scalar
from slatestream.jit import Array, RawArray, entry, uint32
from slatestream.state.memory import GrowableArray

type Value = Scalar | tuple[Scalar, ...]
type Mask = NDArray[np.bool_]

CATEGORIES = "categories"
"""The name under which rules read an item's categories. No property may have it."""
KIND_NAMES = ("nothing", "numbers", "text", "booleans")
UNTYPED, NUMBER, TEXT, BOOLEAN = range(len(KIND_NAMES))

_MIN_COLLECTION_INTERVAL = 1024
_BOOLEAN_KEYS = (b"false", b"true")  # since False equals 0 as a key


def get_kind(scalar: Scalar) -> int:
    return TEXT if isinstance(scalar, str) else BOOLEAN if isinstance(scalar, bool) else NUMBER


class PropertyColumn:
    """Code 0 stands for an item that lacks the property."""

    def __init__(self, item_capacity: int) -> None:
        self.holder_count = 0
        self._item_codes = GrowableArray(np.int32, item_capacity)
        self._values: list[Value | None] = [None]
        self._codes: dict[Any, int] = {}
        self._free_codes: list[int] = []
        self._added_count = 0
        self._numbers = GrowableArray(np.float64, 512)
        self._numbers.rows[0] = math.nan
        # A pair for each element of each list, with those of one list in a row.
        self._list_codes = GrowableArray(np.int32, 1024)
        self._element_codes = GrowableArray(np.int32, 1024)
        self._pair_count = 0

    def ensure_capacity(self, item_capacity: int) -> None:
        self._item_codes.ensure_capacity(item_capacity)

    def get_item_codes(self, item_count: int) -> RawArray:
        return self._item_codes.rows[:item_count]

    def get_values(self, rows: list[int]) -> list[Value | None]:
        return [self._values[code] for code in self._item_codes.rows[rows].tolist()]

    def set_value(self, row: int, value: Scalar | Sequence[Scalar] | None) -> None:
        code = 0 if value is None else self._codes.get(_get_key(value)) or self._add_value(value)
        item_codes = self._item_codes.rows
        self.holder_count += (code != 0) - (item_codes.item(row) != 0)
        item_codes[row] = code

    def clear_rows(self, rows: list[int]) -> None:
        codes = self._item_codes.rows
        self.holder_count -= int(np.count_nonzero(codes[rows]))
        codes[rows] = 0

    def get_numbers(self) -> RawArray:
        """Return each code's number, or NaN for any other value."""
        return self._numbers.rows[: len(self._values)]

    def find_equal(self, scalars: Iterable[Scalar]) -> Mask:
        """Return, by code, whether the value is one of `scalars`."""
        is_match = np.zeros(len(self._values), bool)
        is_match[[code for s in scalars if (code := self._codes.get(_get_key(s)))]] = True
        return is_match

    def find_texts(self, predicate: Callable[[str], bool]) -> Mask:
        """Return, by code, whether the value is a text that satisfies `predicate`."""
        return np.array([type(value) is str and predicate(value) for value in self._values])

    def match_items(self, is_match: Mask, item_count: int) -> Mask:
        """Return, by item, whether its value or any element of it has a code in `is_match`."""
        mask, pairs = np.empty(item_count, bool), slice(self._pair_count)
        lists, elements = self._list_codes.rows[pairs], self._element_codes.rows[pairs]
        _match_items(self.get_item_codes(item_count), lists, elements, is_match, mask)
        return mask

    def list_elements(self) -> tuple[RawArray, RawArray]:
        """Return each code's span, shape (codes, 2), in a list of its distinct elements' codes.

        A value that is no list is its own one element.
        """
        codes = np.arange(len(self._values), dtype=np.int32)
        spans = np.column_stack([codes, codes + (codes > 0)])
        if empty_code := self._codes.get(()):
            spans[empty_code] = 0
        lists = self._list_codes.rows[: self._pair_count]
        starts = np.flatnonzero(np.diff(lists, prepend=0))
        spans[lists[starts], 0] = len(codes) + starts
        spans[lists[starts], 1] = len(codes) + np.append(starts, len(lists))[1:]
        return spans, np.concatenate([codes, self._element_codes.rows[: len(lists)]])

    def _add_value(self, value: Scalar | Sequence[Scalar]) -> int:
        if self._added_count > max(len(self._item_codes.rows) // 16, _MIN_COLLECTION_INTERVAL):
            self._free_unused_codes()
        return self._encode(_normalize(value))

    def _encode(self, value: Value) -> int:
        key = _get_key(value)
        if code := self._codes.get(key):
            return code
        elements = list(map(self._encode, dict.fromkeys(value))) if type(value) is tuple else []
        if not self._free_codes:
            self._free_codes.append(len(self._values))
            self._values.append(None)
            self._numbers.ensure_capacity(len(self._values))
        code = self._codes[key] = self._free_codes.pop()
        self._values[code] = value
        self._numbers.rows[code] = value if type(value) in (int, float) else math.nan
        self._added_count += 1
        if elements:
            start, self._pair_count = self._pair_count, self._pair_count + len(elements)
            for array, codes in ((self._list_codes, code), (self._element_codes, elements)):
                array.ensure_capacity(self._pair_count)
                array.rows[start : self._pair_count] = codes
        return code

    def _free_unused_codes(self) -> None:
        is_used = np.zeros(len(self._values), bool)
        is_used[self._item_codes.rows] = is_used[self._free_codes] = is_used[0] = True
        kept = np.flatnonzero(is_used[self._list_codes.rows[: self._pair_count]])
        for array in (self._list_codes, self._element_codes):
            array.rows[: len(kept)] = array.rows[kept]
        self._pair_count, self._added_count = len(kept), 0
        is_used[self._element_codes.rows[: len(kept)]] = True
        for code in np.flatnonzero(~is_used).tolist():
            del self._codes[_get_key(self._values[code])]
            self._values[code] = None
            self._free_codes.append(code)


def _get_key(value: Value | Sequence[Scalar] | None) -> Any:
    return (
        _BOOLEAN_KEYS[value]
        if type(value) is bool
        else tuple(value)
        if type(value) is list
        else value
    )


def _normalize(value: Any) -> Any:
    """Give equal values one form, so that an item's does not depend on which came first."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) <= 2**63 - 1 else value
    return tuple(map(_normalize, value)) if isinstance(value, list | tuple) else value


@entry
def _match_items(
    item_codes: Array[int],
    list_codes: Array[int],
    element_codes: Array[int],
    is_match: Array[bool],
    mask: Array[bool],
) -> None:
    for pair in range(len(list_codes)):
        is_match[uint32(list_codes[pair])] |= is_match[uint32(element_codes[pair])]
    for row in range(len(mask)):
        mask[row] = is_match[uint32(item_codes[row])]
