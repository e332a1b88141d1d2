"""The statistics that describe a log, and their display."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from slatestream.events import Item
from slatestream.logs.log import Log, format_count

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_SECONDS = 253_402_300_799
_TYPE_NAMES = {bool: "booleans", int: "numbers", float: "numbers", str: "text"}


def summarize_log(log: Log, events: int) -> dict[str, Any]:
    """Describe a log in plain values, with its first `events` interactions."""
    rows, times = log.interactions, log.interactions["time"]
    entries = [log.catalogue[item] for item in log.items if item in log.catalogue]
    tied = (times == times.shift(1)).fill_null(False) | (times == times.shift(-1)).fill_null(False)
    return {
        "events": len(log),
        "ratings": rows["value"].count(),
        "purchases": int(rows["is_purchase"].sum()) if "is_purchase" in rows else 0,
        "revenue": rows["amount"].filter(rows["is_purchase"]).sum() if "amount" in rows else 0.0,
        "other_events": len(log.state_events) + len(log.impressions),
        "impressions": log.impression_count,
        "users": len(log.users),
        "items": len(log.items),
        "items_in_catalogue": len(entries),
        "categories": len({name for entry in entries for name in entry.categories or ()}),
        "properties": _describe_properties(log.catalogue.values()),
        "contexts": rows["context"].drop_nulls().n_unique() if "context" in rows else 0,
        "first_time": times[0],
        "last_time": times[-1],
        "sparsity": 1 - log.pairs / (len(log.users) * len(log.items)),
        "tied_share": tied.mean(),
        "repeat_share": log.repeat_share,
        "repeats": log.repeats,
        "rating_scale": log.rating_scale,
        "skipped": log.skipped_rows,
        "skipped_by_reason": {reason: asdict(rows) for reason, rows in log.skipped.items()},
        "unscorable": log.unscorable,
        "notes": log.notes + log.skip_notes(),
        "first_events": msgspec.to_builtins(log.events(0, events)),
    }


def _describe_properties(items: Iterable[Item]) -> dict[str, dict[str, Any]]:
    """Return each property's type, and the number of items that have it."""
    properties: dict[str, dict[str, Any]] = {}
    for item in items:
        for name, value in (item.properties or {}).items():
            if value is not None:
                entry = properties.setdefault(name, {"type": "lists", "items": 0})
                entry["items"] += 1
                if not isinstance(value, list):
                    entry["type"] = (
                        _TYPE_NAMES[type(value)] if entry["type"] == "lists" else entry["type"]
                    )
                elif value:
                    entry["type"] = f"lists of {_TYPE_NAMES[type(value[0])]}"
    return properties


def print_summary(summary: dict[str, Any]) -> None:
    """Print a summary as text."""
    statistics = (f"{name:<11}{text}" for name, text in _format_statistics(summary).items())
    lines = [*summary["notes"], "", *statistics, ""]
    for event in summary["first_events"]:
        lines.append(json.dumps(event | {"time": _format_time(event["time"])}, ensure_ascii=False))
    if summary["unscorable"]:
        lines += ["", f"Cannot be scored: {summary['unscorable']}"]
    print(*map(_escape_text, lines), sep="\n")


def _format_statistics(summary: dict[str, Any]) -> dict[str, str]:
    events, ratings, impressions = summary["events"], summary["ratings"], summary["impressions"]
    first, last = summary["first_time"], summary["last_time"]
    counts = {"purchase": summary["purchases"], "rating": ratings}
    kinds = _join_counts({"click": events - sum(counts.values())} | counts)
    properties = ", ".join(
        f"{name} ({entry['type']}; {format_count(entry['items'], 'item')})"
        for name, entry in summary["properties"].items()
    )
    others = {"impression": impressions, "other event": summary["other_events"] - impressions}
    days = (last - first) / 86_400
    statistics = {
        "Events": f"{events:,} ({kinds}), beside {_join_counts(others)}".removesuffix(", beside "),
        "Revenue": f"{summary['revenue']:,.2f}" if summary["revenue"] else "",
        "Contexts": f"{summary['contexts']:,}" if summary["contexts"] else "",
        "Users": f"{summary['users']:,}",
        "Items": f"{summary['items']:,}",
        "Catalogue": f"{format_count(summary['items_in_catalogue'], 'item')} of these, "
        f"with {summary['categories']:,} categories"
        if summary["items_in_catalogue"]
        else "none; --catalogue FILE adds titles and categories",
        "Properties": properties,
        "Span": f"{_format_time(first)} to {_format_time(last)} ({days:,.1f} days)",
        "Sparsity": f"{summary['sparsity']:.2%} of user-item pairs have no event",
        "Ties": f"{summary['tied_share']:.1%} of events share their time with another",
        "Repeats": f"{summary['repeat_share']:.1%} of events repeat an earlier pair",
        "Skipped": format_count(summary["skipped"], "row"),
    }
    return {name: text for name, text in statistics.items() if text}


def _join_counts(counts: dict[str, int]) -> str:
    return ", ".join(format_count(count, noun) for noun, count in counts.items() if count)


def _format_time(seconds: float) -> str:
    time = _EPOCH + timedelta(seconds=min(seconds, _MAX_SECONDS))
    return time.isoformat().replace("+00:00", "Z")


def _escape_text(text: str) -> str:
    """Escape control characters, and those that stdout cannot encode."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
