"""One pass over a log's tables, which parses the rows into a compact form with skip reasons."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import or_

import polars as pl

from slatestream import limits
from slatestream.logs import values
from slatestream.logs.contexts import encode_contexts
from slatestream.logs.details import count_details
from slatestream.logs.event_types import STATE_TYPES
from slatestream.logs.names import NONE
from slatestream.logs.nesting import EMPTY_LIST
from slatestream.logs.purchases import compute_values
from slatestream.logs.roles import LogColumns
from slatestream.logs.rows import DISLIKE, IGNORED, PURCHASE, apply_roles, get_weights
from slatestream.logs.table import LINE_NUMBER, SKIP_REASON
from slatestream.logs.times import parse_times
from slatestream.logs.values import is_filled, is_unreadable, parse_ids, parse_numbers

STATE_EVENT = "an event that chooses no item"  # marks the rows that are parsed separately
IGNORED_TYPE, ZERO_WEIGHT = "an ignored event type", "a weight of 0"
ANONYMOUS_USER = "an anonymous user"
INTENTIONAL_REASONS = (IGNORED_TYPE, ZERO_WEIGHT, ANONYMOUS_USER, EMPTY_LIST)
IS_VALID = pl.col("reason").is_null()

type Columns = dict[str, pl.Series]


class Scan:
    """The rows of all `tables`, in their order.

    `rows` has line, user, item, reason (null for a valid row) and the time's candidates; also
    value, weight, signal, label, position, slate_key, slate, id, amount and context, if any
    table does.
    """

    def __init__(self, tables: list[LogColumns], anonymous_id: str | None) -> None:
        self.tables, self._anonymous_id = tables, None if anonymous_id == NONE else anonymous_id
        self._id_dtypes = {
            role: pl.Categorical(pl.Categories.random()) for role in ("user", "item")
        }
        self._reason_dtype = pl.Categorical(pl.Categories.random(physical=pl.UInt8))
        self.type_counts: Counter[str] = Counter()
        self.state_batches: list[pl.DataFrame] = []
        self.details: list[pl.DataFrame] = []
        self._context_dtype = pl.Categorical(pl.Categories.random())
        self.unread_value_count = self.invalid_value_count = self.invalid_context_count = 0
        self.slices: list[slice] = []
        """The range of each table in `rows`."""
        batches: list[pl.DataFrame] = []
        with ThreadPoolExecutor(1) as executor:  # parses one batch while the next is read
            for columns in tables:
                start, parse = sum(map(len, batches)), partial(self._parse, columns)
                parsed = list(executor.map(parse, columns.table.iter_batches(), buffersize=2))
                self.slices.append(slice(start, start + sum(map(len, parsed))))
                batches += parsed
        self.rows = pl.concat(batches, how="diagonal")

    def skip_rows(self, condition: pl.Expr, reason: str) -> None:
        """Give `reason` to the valid rows that meet `condition`."""
        reasons = pl.when(condition).then(pl.lit(reason, self._reason_dtype))
        self.rows = self.rows.with_columns(pl.col("reason").fill_null(reasons))

    def get_valid(self, name: str) -> pl.Series:
        """Return a column's cells in the valid rows, without nulls."""
        return self.rows.select(pl.col(name).filter(IS_VALID).drop_nulls()).to_series()

    def _parse(self, columns: LogColumns, batch: pl.DataFrame) -> pl.DataFrame:
        raw = apply_roles(batch, columns, self._anonymous_id)
        cells = {
            role: ids.set(ids == "", None) if columns.is_native_json else parse_ids(ids)
            for role, ids in raw.items()
            if role in ("user", "item", "slate", "id")
        }
        too_long = (ids.str.len_chars() > limits.MAX_ID_LENGTH for ids in cells.values())
        errors = {
            "no user": cells["user"].is_null(),
            "no item": cells["item"].is_null(),
            f"an id of over {limits.MAX_ID_LENGTH} characters": reduce(or_, too_long),
        }
        if self._anonymous_id:
            errors[ANONYMOUS_USER] = cells["user"] == self._anonymous_id
        self._parse_numbers(columns, raw, cells, errors)
        if "label" in raw:
            cells["label"], errors["an unreadable label"] = raw["label"], raw["label"].is_null()
            if "position" in raw:
                cells["position"] = parse_numbers(raw["position"]).cast(pl.Float32)
            if (slates := cells.pop("slate", None)) is not None:
                cells["slate_key"] = slates.hash().set(slates.is_null(), None)
        if (types := raw.get("event_type")) is not None:
            is_state = self._take_state_rows(batch, types, columns)
            counts = types.filter(~is_state).drop_nulls().rename("type").value_counts()
            self.type_counts.update(dict(counts.rows()))
            weights = cells["weight"] = get_weights(types, columns.options.mapping, default=1)
            errors = {STATE_EVENT: is_state, IGNORED_TYPE: weights == IGNORED} | errors
            is_unrated = cells["value"].is_null() if "value" in cells else columns.is_native
            errors["no rating"] = (types == "rating") & is_unrated
            if ZERO_WEIGHT in errors:
                errors[ZERO_WEIGHT] &= weights != DISLIKE
            self._parse_purchases(columns, raw, cells, cells["user"].is_not_null())
        if columns.context_columns:
            contexts, invalid_count = encode_contexts(batch, columns.context_columns)
            cells["context"] = contexts.cast(self._context_dtype)
            self.invalid_context_count += invalid_count

        dtype = self._reason_dtype
        reasons = [
            pl.when(rows).then(pl.lit(why, dtype)) for why, rows in errors.items() if rows.any()
        ]
        rows = pl.DataFrame(cells).with_columns(
            *(pl.col(role).cast(id_dtype) for role, id_dtype in self._id_dtypes.items()),
            line=batch[LINE_NUMBER],
            reason=pl.coalesce(batch[SKIP_REASON].cast(dtype), *reasons),
        )
        # A skipped row may hold a note, such as "damaged", as its title.
        if "price" in raw:
            raw["price"] = values.parse_money(raw["price"], columns.table.decimal_comma)
        self.details += count_details(raw, cells["item"], rows["reason"].is_null())
        return rows

    def _parse_numbers(
        self, columns: LogColumns, raw: Columns, cells: Columns, errors: Columns
    ) -> None:
        """Add the time's candidates, the rating and the signal to `cells`, with their `errors`."""
        decimal_comma = columns.table.decimal_comma
        if "time" in raw:
            candidates = parse_times(raw["time"], columns.options, decimal_comma)
            cells |= candidates.to_dict()
            if all(candidate.has_nulls() for candidate in candidates):
                errors["no time"] = ~is_filled(raw["time"])
        if "rating" in raw:
            cells["value"] = values.parse_numbers_or_booleans(raw["rating"], decimal_comma)
            errors["an unreadable rating"] = is_unreadable(raw["rating"], cells["value"])
        if "weight" in raw:
            signal = cells["signal"] = parse_numbers(raw["weight"], decimal_comma)
            errors["an unreadable weight"] = is_unreadable(raw["weight"], signal) | (signal < 0)
            # A rating or a dislike counts, however little was watched.
            errors[ZERO_WEIGHT] = (signal == 0) & ("value" not in cells or cells["value"].is_null())

    def _parse_purchases(
        self, columns: LogColumns, raw: Columns, cells: Columns, has_user: pl.Series
    ) -> None:
        """Add the value of each purchase to `cells`, and count the values that are not read."""
        is_purchase = cells["weight"] == PURCHASE
        if is_purchase.any() and raw.keys() & {"purchase_value", "price"}:
            amounts, is_invalid = compute_values(raw, columns.table.decimal_comma)
            cells["amount"] = amounts.set(~is_purchase, None)
            self.invalid_value_count += int((is_invalid & is_purchase & has_user).sum())
        if "event_value" in raw:
            is_unread = is_filled(raw["event_value"]) & raw["rating"].is_null()
            if columns.roles["event_value"] == columns.roles.get("purchase_value"):
                is_unread &= ~is_purchase
            self.unread_value_count += int(is_unread.sum())

    def _take_state_rows(
        self, batch: pl.DataFrame, types: pl.Series, columns: LogColumns
    ) -> pl.Series:
        """Keep the rows of `STATE_TYPES` in `state_batches`, and return which those are."""
        # A row for each shown item is not a native impression.
        kinds = [kind for kind in STATE_TYPES if kind != "impression" or "items" in batch]
        is_state = types.is_in(kinds if columns.is_native else []).fill_null(False)
        is_state &= batch[SKIP_REASON].is_null()
        if is_state.any():  # a site's own `merge`, such as of a pull request, names an item
            is_state &= (types != "merge") | ~is_filled(batch[columns.roles["item"]])
        if is_state.any():
            time = batch.get_column(columns.roles.get("time", ""), default=None)
            rows = batch.with_columns(type=types, time=time).filter(is_state)
            self.state_batches.append(rows.with_columns(pl.col(pl.String).replace("", None)))
        return is_state
