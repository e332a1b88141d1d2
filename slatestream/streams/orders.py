"""Splits a record that lists several products, such as an order, into one event for each."""

from typing import Any

import msgspec

from slatestream import limits
from slatestream.errors import EventError
from slatestream.events import digest_text, parse_id


def split_products(mapped: dict[str, Any], record: Any, arrival: float) -> list[dict[str, Any]]:
    """Return a mapped click or purchase once for each product whose quantity is not 0.

    A purchase uses its `items` if it has any, and a click only if it has no `item`.
    """
    items, is_purchase = mapped.get("items"), mapped["type"] == "purchase"
    has_items = isinstance(items, list) and any(item is not None for item in items)
    if not has_items or not (is_purchase or mapped.get("item") is None):
        events = [mapped]
    else:
        record_id = parse_id(mapped["id"])
        if record_id is None:
            # The time tells an equal, later order from a retry.
            record_id = str(digest_text(repr([record, mapped.get("time") or arrival])))
        events = [
            _make_product_event(mapped, record_id, index, item)
            for index, item in enumerate(mapped["items"])
        ]
    if not is_purchase:
        return events
    purchases = []
    for index, event in enumerate(events):
        price, quantity = (
            _get_amount(mapped, n, index, len(events)) for n in ("price", "quantity")
        )
        if price is not None:
            event["value"] = price * (1 if quantity is None else quantity)
        elif len(events) > 1:
            event["value"] = None  # the record's `value` is that of the whole order
        elif isinstance(event.get("value"), str):
            event["value"] = _get_amount(mapped, "value", 0, 1)
        if quantity != 0:
            purchases.append(event)
    return purchases


def _make_product_event(
    mapped: dict[str, Any], record_id: Any, index: int, item: Any
) -> dict[str, Any]:
    """Each product gets its own event id, so that two equal products are not a retry."""
    if item is None:
        raise EventError(0, "items", f"product {index} has no id (see mapping.fields)")
    if index and isinstance(record_id, str):
        record_id = f"{digest_text(record_id)}-{index}"
    return mapped | {"item": item, "id": record_id}


def _get_amount(mapped: dict[str, Any], field: str, index: int, product_count: int) -> float | None:
    """Return the `price`, `quantity` or `value` of one product. It may be a string."""
    value = mapped[field]
    values = value if isinstance(value, list) else [value]
    if all(entry is None for entry in values):
        return None
    if len(values) != product_count:
        raise EventError(0, field, f"has {len(values)} values for {product_count} products")
    try:
        amount: float | None = msgspec.convert(values[index], float | None, strict=False)
        if amount is None or 0 <= amount <= limits.MAX_NUMBER:
            return amount
    except msgspec.ValidationError:
        pass
    reason = f"product {index} has {values[index]!r:.60}, which is not a number of at least 0"
    raise EventError(0, field, reason)
