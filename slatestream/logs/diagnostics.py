"""Counts the skipped rows, checks the error rate, and collects warnings about a log."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from slatestream import limits
from slatestream.errors import InputError
from slatestream.logs.log import MAX_LOCATIONS, Log, Skipped, format_count
from slatestream.logs.order import get_ids
from slatestream.logs.scan import INTENTIONAL_REASONS, STATE_EVENT, Scan

_YEAR_2100 = 4_102_444_800
_ADVICE = {
    "time": " Check --time, or give the format with --time-format or --time-unit.",
    "rating": " Check --rating and --rating-scale, or do without ratings with --rating none.",
    "header": " Check --separator.",
    "label": " Check --label.",
    "user": " Check --user.",
    "item": " Check --item.",
}


def count_skipped(scan: Scan, strict: bool) -> dict[str, Skipped]:
    """Count the skipped rows by reason. Raise `InputError` if most are bad, or any if `strict`."""
    skipped: defaultdict[str, Skipped] = defaultdict(Skipped)
    lines = pl.col("line").unique(maintain_order=True).head(MAX_LOCATIONS)
    for columns, span in zip(scan.tables, scan.slices, strict=True):
        rows = scan.rows[span].select("reason", "line").filter(pl.col("reason") != STATE_EVENT)
        groups = rows.group_by("reason", maintain_order=True).agg(pl.len(), lines)
        for reason, count, numbers in groups.rows():
            locations = [f"{columns.table.name} {columns.table.row_unit} {n}" for n in numbers]
            if strict and reason not in INTENTIONAL_REASONS:
                raise InputError(
                    f"{locations[0]} has {reason}. Without --strict, it would be skipped."
                )
            skipped[reason].count += count
            skipped[reason].places = (skipped[reason].places + locations)[:MAX_LOCATIONS]
    bad = {reason: rows for reason, rows in skipped.items() if reason not in INTENTIONAL_REASONS}
    if 2 * sum(rows.count for rows in bad.values()) > len(scan.rows):
        commonest, columns = max(bad, key=lambda reason: bad[reason].count), scan.tables[0]
        advice = next((text for word, text in _ADVICE.items() if word in commonest), "")
        causes = "; ".join(rows.describe(reason) for reason, rows in bad.items())
        roles = f"It took {columns.describe()}.{advice} {columns.describe_columns()}"
        raise InputError(f"most rows cannot be used. {causes}. {roles}")
    return dict(skipped)


def collect_warnings(log: Log, scan: Scan) -> Iterator[str]:
    """Yield the unread columns and the signs of a damaged export, then whether users repeat."""
    yield from dict.fromkeys(warning for columns in scan.tables for warning in columns.warnings)
    if any(columns.is_order_export for columns in scan.tables):
        yield "Rows with no type are taken for purchases; --event-type none reads them as clicks."
    if count := scan.unread_value_count:
        yield (
            f"The value of {format_count(count, 'event')} is not read, as the type is not a "
            "rating. --weight COLUMN or --rating COLUMN reads it."
        )
    if count := scan.invalid_value_count:
        yield (
            f"The value of {format_count(count, 'purchase')} is unreadable or negative, and is "
            "left out. Check --purchase-value and --price."
        )
    if count := scan.invalid_context_count:
        yield (
            f"The context of {format_count(count, 'row')} is left out: a context is an object of "
            f"at most {limits.MAX_CONTEXT_VALUES} texts of {limits.MAX_ID_LENGTH} characters. "
            "--context COLUMN chooses its values."
        )
    if log.listed and (missing := [item for item in log.items if item not in log.listed]):
        yield (
            f"The catalogue lacks {len(missing):,} of {format_count(len(log.items), 'item')}, "
            f"such as {missing[0]!r:.60}."
        )
    for role in ("user", "item"):
        yield from _check_ids(role, get_ids(log.interactions[role]))
    times = log.interactions["time"]
    if late_count := int((times > _YEAR_2100).sum()):
        yield f"The time of {format_count(late_count, 'event')} is after the year 2100."
    if times[0] > 100 and times[-1] < 1e8:
        yield "Every time is before 1974. If that is wrong, pass --time-unit or --time-format."
    decision = "Users repeat items" if log.repeats else "Users do not repeat items"
    share = f"{log.repeat_share:.1%} of events repeat an earlier pair"
    if log.stated_repeats is None:
        yield f"{decision} ({share}); --{'no-' * log.repeats}repeats overrules that."
    else:
        yield f"{decision}, as --{'no-' * (not log.repeats)}repeats says ({share})."


def _check_ids(role: str, ids: pl.Series) -> Iterator[str]:
    if len(rounded := ids.filter(ids.str.contains(r"^-?\d\.\d+[eE]\+?\d\d$"))):
        yield (
            f"Some {role} ids, such as {rounded[0]}, were rounded by the export, so different "
            "ones may have merged. Export that column as text."
        )
    folded = ids.str.normalize("NFKC").str.to_lowercase()
    if len(duplicates := folded.filter(folded.is_duplicated())):
        first, second, *_ = ids.filter(folded == duplicates[0])
        yield f"Ids are exact, so {first!r:.60} and {second!r:.60} are different {role}s."
