"""Applies the roles to a batch, for files and for data frames alike."""

import math

import polars as pl

from slatestream.logs import values
from slatestream.logs.event_types import EventTypeMapping
from slatestream.logs.names import match_name
from slatestream.logs.nesting import LIST_LABEL
from slatestream.logs.roles import LogColumns
from slatestream.logs.times import TIME_PARTS, join_time_parts
from slatestream.logs.values import is_filled, mask_cells, parse_booleans, parse_ids, parse_text

# The weights of the types that are not clicks. A row that has several types takes the highest.
PURCHASE, DISLIKE, IGNORED = 5e2, 1e3, math.inf
_RATING_TYPE = r"(?i)^(rat(e|ed|ings?)|review)$"
_NEGATIVE_NUMBER = r"^\D*[-\u2212(]\D*[\d.,]*[1-9]|[1-9][\d.,]*-$"  # also -$5, (5) and 5-


def apply_roles(
    batch: pl.DataFrame, columns: LogColumns, anonymous_id: str | None
) -> dict[str, pl.Series]:
    """Return a column for each role, after combining the columns that modify one another.

    `label` is boolean, and null where it is unreadable.
    """
    cells = {role: batch[name] for role, name in columns.roles.items()}
    if parts := {part: cells.pop(part) for part in TIME_PARTS if part in cells}:
        cells["time"] = join_time_parts(parts)
    if "anonymous" in cells and (anonymous_id or not is_filled(cells["user"]).all()):
        users, substitutes = parse_ids(cells["user"]), "anonymous:" + parse_ids(cells["anonymous"])
        is_anonymous = users.is_null() | users.eq_missing(anonymous_id)
        users = cells["user"] if cells["user"].dtype == pl.String else users
        cells["user"] = substitutes.zip_with(is_anonymous & substitutes.is_not_null(), users)
    if "event_type" in cells and cells["event_type"].dtype != pl.Object:
        cells["event_type"] = parse_text(cells["event_type"])
    if columns.is_order_export:
        cells["event_type"] = pl.repeat("purchase", len(batch), eager=True)
    if "event_value" in cells:
        is_rating = cells["event_type"].str.contains(_RATING_TYPE).fill_null(True)
        cells["rating"] = mask_cells(cells["event_value"], is_rating)
    mapping = columns.options.mapping
    modifiers = [_parse_modifier(batch[c], kind, mapping) for c, kind in columns.modifiers.items()]
    if "quantity" in cells:
        is_return = parse_text(cells["quantity"]).str.contains(_NEGATIVE_NUMBER)
        modifiers.append(_parse_modifier(is_return, "return", mapping))
    for modifier in filter(pl.Series.count, modifiers):
        types = cells.get("event_type", modifier)
        is_higher = get_weights(modifier, mapping) > get_weights(types, mapping)
        cells["event_type"] = modifier.zip_with(is_higher, types)
    if "label" in cells:
        _apply_label(cells, columns)
    return cells


def get_weights(types: pl.Series, mapping: EventTypeMapping, default: float = 0) -> pl.Series:
    """Return each type's weight, `PURCHASE`, `DISLIKE` or `IGNORED`, and `default` for a null."""
    special = {None: 1.0, "purchase": PURCHASE, "dislike": DISLIKE, "ignore": IGNORED}
    meanings = {name: mapping.get_meaning(name) for name in types.drop_nulls().unique()}
    weights = {name: m if isinstance(m, float) else special[m] for name, m in meanings.items()}
    return types.replace_strict(weights, default=default, return_dtype=pl.Float64)


def _parse_modifier(column: pl.Series, kind: str | None, mapping: EventTypeMapping) -> pl.Series:
    """Return `kind` where a flag is true or, with no `kind`, the statuses that are not clicks."""
    if kind:
        return pl.select(pl.when(parse_booleans(column)).then(pl.lit(kind))).to_series()
    return mask_cells(statuses := parse_text(column), get_weights(statuses, mapping) >= DISLIKE)


def _apply_label(cells: dict[str, pl.Series], columns: LogColumns) -> None:
    """Parse the label, and clear the type, rating and weight of the rows that were only shown."""
    raw = cells["label"]
    is_time = match_name(values.CLICK_TIME, raw.name)
    numbers = values.parse_numbers_or_booleans(parse_booleans(raw) if is_time else raw)
    label = (numbers > 0).fill_null(False).set(values.is_unreadable(raw, numbers), None)
    if (types := cells.get("event_type")) is not None:
        types = cells["event_type"] = mask_cells(types, ~types.str.contains("(?i)^impressions?$"))
    if raw.name != LIST_LABEL:  # a like, a dislike or a rating is an interaction without a click
        if types is not None:
            weights = get_weights(types, columns.options.mapping)
            is_flag = types.is_in([*filter(None, columns.modifiers.values())]).fill_null(False)
            label |= (is_flag & (weights != IGNORED)) | (weights == DISLIKE)
        if "rating" in cells:
            label |= (values.parse_numbers(cells["rating"]) > 0).fill_null(False)
    cells["label"] = label
    for role in cells.keys() & {"event_type", "rating", "weight"}:
        cells[role] = mask_cells(cells[role], label)
