"""Finds the columns that give a purchase its value, and recognizes an order export."""

import math
from collections.abc import Mapping

import polars as pl

from slatestream import limits
from slatestream.logs.names import NONE, find_candidates, find_column, match_name, rank_name
from slatestream.logs.options import ReadOptions
from slatestream.logs.picker import ColumnPicker
from slatestream.logs.values import is_filled, is_scalar, parse_money, parse_numbers

PURCHASE_ROLES = ("purchase_value", "price", "unit_count")

_SHARED_ROLES = ("quantity", "event_value", "weight")  # their columns may have a second role
_PURCHASE_TIME = "(invoice|order|purchase|transaction)(dat|date|time|timestamp|datetime)"
_MIN_ORDER_TOTAL_SHARE = 0.8


class PurchaseColumns:
    """The column of each of `PURCHASE_ROLES`, given the other roles that `picker` has assigned."""

    def __init__(self, picker: ColumnPicker, options: ReadOptions) -> None:
        self._picker, self._table, self._options = picker, picker.table, options
        self.warnings: list[str] = []
        price = self._find_column("price", options.price)
        value = self._find_column("purchase_value", options.purchase_value)
        unit_count = self._find_unit_count()
        self._evidence = [unit_count, picker.roles.get("order")]
        if value and not match_name("(event)?value", value):
            self._evidence.append(value)
        if price and match_name(_PURCHASE_TIME, picker.roles.get("time", "")):
            self._evidence.append(price)
        if value and not options.purchase_value:
            if price and not unit_count and self._is_unit_count(value, price):
                unit_count, value = value, None
            elif self._is_order_total(value):
                if not price:
                    self.warnings.append(
                        f"{value!r} is taken for a whole order's total, so purchases have no "
                        "value. --purchase-value COLUMN or --price COLUMN gives them one."
                    )
                value = None
        columns = (value, price, price and unit_count)
        self.roles = {role: c for role, c in zip(PURCHASE_ROLES, columns, strict=True) if c}

    def describes_orders(self) -> bool:
        """Whether a flag, or a column that most rows fill, shows that the rows are order lines."""
        sample = self._table.sample
        return self._options.purchase_value not in (None, NONE) or any(
            2 * is_filled(sample[column]).sum() > len(sample) for column in self._evidence if column
        )

    def _find_column(self, role: str, flag: str | None) -> str | None:
        if flag == NONE:
            return None
        if flag is not None:
            if (column := find_column(self._table.columns, flag)) is None:
                raise self._picker.build_error(
                    f"has no column {flag!r} for --{role.replace('_', '-')}"
                )
            return column
        taken = {c for name, c in self._picker.roles.items() if name not in _SHARED_ROLES}
        columns = [column for column in self._table.columns if column not in taken]
        return next(iter(find_candidates(role, columns, self._has_amounts)), None)

    def _find_unit_count(self) -> str | None:
        """`--quantity` may name a column of money, whose negative values mark returns."""
        column = self._picker.roles.get("quantity")
        if column and not 1 <= rank_name("quantity", column) < math.inf:
            return column
        column = self._find_column("quantity", None)
        return column if column and rank_name("quantity", column) < 1 else None

    def _has_amounts(self, column: str) -> bool:
        values = self._table.values[column]
        is_numeric = 2 * parse_money(values).count() >= len(values)
        return is_numeric and is_scalar(self._table.sample[column])

    def _is_unit_count(self, column: str, price: str) -> bool:
        """Whether an `amount` is whole, and mostly too small to be a multiple of the price."""
        amounts, prices = (parse_money(self._table.sample[name]) for name in (column, price))
        is_small = 2 * (amounts < prices).sum() > amounts.count()
        return bool(match_name("amount", column)) and is_small and (amounts % 1 == 0).all()

    def _is_order_total(self, column: str) -> bool:
        """Whether the lines of an order share one value of `column`, which orders do not share."""
        roles, sample = self._picker.roles, self._table.sample
        if rank_name("purchase_value", column) < 1 or (column == "value" and "type" in sample):
            return False
        if "[]" in roles["item"] or "[]" in column:
            return column.count("[]") < roles["item"].count("[]")
        keys = [
            roles[role]
            for role in (("order",) if "order" in roles else ("user", "time"))
            if role in roles
        ]
        if not all(is_scalar(sample[name]) for name in (*keys, roles["item"])):
            return False
        orders = sample.group_by(keys).agg(
            pl.col(roles["item"]).n_unique().alias("\0items"),
            pl.col(column).drop_nulls().n_unique().alias("\0values"),
        )
        counts = orders.filter(pl.col("\0items") > 1, pl.col("\0values") > 0)["\0values"]
        is_shared = (counts == 1).sum() > _MIN_ORDER_TOTAL_SHARE * len(counts)
        is_flat_price = len(self._table.values[column]) == 1 and len(orders) > 1
        return is_shared and not is_flat_price and ("order" in roles or "time" in roles)


def compute_values(
    cells: Mapping[str, pl.Series], decimal_comma: bool
) -> tuple[pl.Series, pl.Series]:
    """Return each row's value as a purchase, and whether it has an invalid one instead."""
    values = pl.repeat(None, len(cells["item"]), dtype=pl.Float64, eager=True)
    is_stated = values.is_not_null()
    if (stated := cells.get("purchase_value")) is not None:
        values, is_stated = parse_money(stated, decimal_comma), is_filled(stated)
    if (prices := cells.get("price")) is not None:
        totals = parse_money(prices, decimal_comma)
        if (counts := cells.get("unit_count")) is not None:
            factors = parse_numbers(counts, decimal_comma).set(~is_filled(counts), 1)
            totals = (totals * factors).round_sig_figs(15)  # 6 x 2.55 is 15.3, not 15.2999...
        values, is_stated = values.fill_null(totals), is_stated | is_filled(prices)
    values = values.set(~values.is_between(0, limits.MAX_NUMBER), None)
    return values, is_stated & values.is_null()
