"""Inferences that need the whole log: the anonymous id, date order, rating scale and weights."""

import math
import re
from collections import Counter, defaultdict

import numpy as np
import polars as pl

from slatestream import limits
from slatestream.errors import InputError
from slatestream.logs.event_types import EventTypeMapping
from slatestream.logs.log import MIN_SCORABLE_EVENTS, format_files
from slatestream.logs.names import NONE, ROW_ORDER
from slatestream.logs.options import ReadOptions
from slatestream.logs.rows import DISLIKE, PURCHASE
from slatestream.logs.scan import Scan
from slatestream.logs.times import CANDIDATES, convert_to_seconds, infer_date_order
from slatestream.logs.values import parse_numbers

NULL_LIKE_ID = re.compile(
    r"(?i)\W*(n/?a|nan|null|none|nil|undefined|unknown|anon(ymous)?|guest|not set|-1|[0-]+|\\N)\W*"
)
_RATING_SCALES = (1.0, 5.0, 10.0, 100.0)
_DEFAULT_SCALE = 5.0
_MIN_USERS = 5  # with fewer, one real user may well own most of a log
_MAX_TYPES_LISTED = 12


def infer_anonymous_id(scan: Scan, notes: list[str]) -> str | None:
    """Return the user id that owns most of the log, if another column can replace it."""
    users, is_native = scan.get_valid("user"), all(t.is_native_json for t in scan.tables)
    if len(users) < MIN_SCORABLE_EVENTS or is_native:
        return None
    counts = np.bincount(codes := users.to_physical().to_numpy())
    user: str = users[int((codes == counts.argmax()).argmax())]
    share, user_count = counts.max() / len(users), np.count_nonzero(counts)
    is_null_like = bool(NULL_LIKE_ID.fullmatch(user))
    cause = f"user {user!r:.60} owns {share:.0%} of the log"
    if share > 0.5 and (is_null_like or user_count > 1):
        if all(replacements := [columns.roles.get("anonymous") for columns in scan.tables]):
            notes.append(
                f"The {cause}, so it is taken for anonymous visitors, who are identified by "
                f"{replacements[0]!r}; --anonymous none overrules that."
            )
            return user
        if user_count >= (2 if is_null_like else _MIN_USERS):
            raise InputError(
                f"{cause}, so it may stand for anonymous visitors. Skip its rows with "
                f"--anonymous={user:.60}, keep it with --anonymous none, or name another column "
                f"with --user COLUMN. {scan.tables[0].describe_columns()}"
            )
    if (is_null_like and share > 5 / user_count) or (share > 0.5 and user_count > 1):
        notes.append(f"The {cause}. If it stands for anonymous visitors, pass --anonymous ID.")
    return None


def resolve_times(scan: Scan, options: ReadOptions, notes: list[str]) -> None:
    """Replace the time's candidates by `time`, and note once how alike tables were read."""
    order, unit = options.date_order or infer_date_order(scan.rows), options.time_unit
    times, names_by_description = [], defaultdict(list)
    for columns, span in zip(scan.tables, scan.slices, strict=True):
        if options.time == ROW_ORDER:
            time = pl.int_range(span.start, span.stop, eager=True).cast(pl.Float64)
            time_format = "the rows' order, a second apart"
        else:
            rows, is_unix = scan.rows[span], columns.is_native_json
            time, time_format = convert_to_seconds(
                rows, rows["reason"].is_null(), order, unit, is_unix
            )
        times.append(time)
        description = f"{columns.table.format}; {columns.describe()}; times are {time_format}"
        names_by_description[description].append(columns.table.name)
    scan.rows = scan.rows.drop(CANDIDATES, strict=False).with_columns(time=pl.concat(times))
    scan.skip_rows(pl.col("time").is_null(), "an unreadable time")
    notes += (f"{format_files(names)}: {text}." for text, names in names_by_description.items())


def resolve_ratings(scan: Scan, options: ReadOptions, notes: list[str]) -> float:
    """Return the rating scale, and skip the rows that are outside it."""
    scale, value = (
        options.rating_scale,
        pl.col("value") if "value" in scan.rows else pl.lit(None, pl.Float64),
    )
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"--rating-scale must be a number above 0, not {scale:g}")
    if options.unrated not in (None, NONE):
        if (unrated := parse_numbers(pl.Series([options.unrated])).item()) is None:
            raise InputError(f"--unrated must be a number or none, not {options.unrated!r}")
        value = value.replace(unrated, None)
    scan.rows = scan.rows.with_columns(value=value)
    if (values := scan.get_valid("value")).is_empty():
        return scale or _DEFAULT_SCALE
    is_native = all(columns.is_native for columns in scan.tables)
    if scale is None:
        # A quantile, since an outlier such as 99 must not set the scale.
        highest = values.filter(values > 0).quantile(0.9, "higher") or 0.0
        if is_native or (values > 1).any():
            highest = max(highest, _DEFAULT_SCALE)
        if (scale := next((scale for scale in _RATING_SCALES if highest <= scale), None)) is None:
            raise InputError(
                f"ratings go up to {highest:g} or more, which is no usual scale. Give it with "
                "--rating-scale, or read that column as --weight COLUMN with --rating none."
            )
        notes.append(f"Ratings are taken to run to {scale:g}; --rating-scale overrules that.")
    zero_share = (values == 0).sum() / len(values)
    is_suspect = len(values) >= MIN_SCORABLE_EVENTS and zero_share > 1 / 3 and (values > 2).any()
    if is_suspect and options.unrated is None and not is_native:
        raise InputError(
            f"{zero_share:.0%} of the ratings are 0, which may mean unrated. Read them as clicks "
            "with --unrated 0, or as dislikes with --unrated none."
        )
    scan.skip_rows(~pl.col("value").is_between(0, scale), f"a rating outside 0 to {scale:g}")
    return scale


def resolve_weights(scan: Scan, options: ReadOptions, notes: list[str]) -> None:
    """Mark purchases, turn each dislike into a `value` of 0, and multiply weights by `signal`."""
    value, weight = pl.col("value"), pl.lit(1.0)
    if "weight" in scan.rows:
        value = pl.when(pl.col("weight") == DISLIKE).then(0.0).otherwise(value)
        weight = pl.when(pl.col("weight") < PURCHASE).then("weight").otherwise(1.0)
        if (scan.rows["weight"] == PURCHASE).any():
            is_purchase = pl.col("weight").eq_missing(PURCHASE) & pl.col("value").is_null()
            scan.rows = scan.rows.with_columns(is_purchase=is_purchase)
    if "signal" in scan.rows:
        unit = options.mapping.unit
        if options.weight and len(signals := scan.get_valid("signal")):
            if options.weight_unit is None and (signals > 1).any():
                unit = signals.quantile(0.5, "lower") or unit
            notes.append(
                f"A {options.weight!r} of {unit:g} weighs as a plain click (--weight-unit)."
            )
        weight = (weight * (pl.col("signal") / unit).fill_null(1)).clip(1e-9, limits.MAX_WEIGHT)
    scan.rows = scan.rows.with_columns(value=value, weight=weight).drop("signal", strict=False)
    if options.type or scan.type_counts.keys() - {"click", "rating"}:
        notes.append(_describe_types(scan.type_counts, options.mapping))


def _describe_types(counts: Counter[str], mapping: EventTypeMapping) -> str:
    labels = {None: "unknown, so a plain click", "ignore": "ignored", "dislike": "a dislike"}
    labels["purchase"] = "a purchase"
    entries = []
    for name in sorted(counts, key=lambda name: (-counts[name], name))[:_MAX_TYPES_LISTED]:
        meaning = mapping.get_meaning(name)
        label = f"weight {meaning:g}" if isinstance(meaning, float) else labels[meaning]
        entries.append(f"{name:.40} ({counts[name]:,}; {label})")
    more = f" and {len(counts) - len(entries):,} more" if len(counts) > len(entries) else ""
    listed = ", ".join(entries) or "none"
    return f"Event types: {listed}{more}. --type NAME=WEIGHT changes what one means."
