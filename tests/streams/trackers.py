"""The mappings in docs/kafka.md, and records in the standard schemas of Segment and Snowplow."""

from pathlib import Path
from typing import Any

from tests.docs.pages import ROOT, iter_code_blocks

TIMESTAMP, TIME = "2023-11-14T22:13:20.000Z", 1_700_000_000
_ECOMMERCE = "com_snowplowanalytics_snowplow_ecommerce"


def write_example(marker: str, directory: Path) -> Path:
    """Write the one settings example of docs/kafka.md that contains `marker` to a file."""
    [text] = (b.text for b in iter_code_blocks(ROOT / "docs" / "kafka.md") if marker in b.text)
    (path := directory / "example.toml").write_text(text)
    return path


def make_segment_call(call_type: str, message_id: str = "m1", **fields: Any) -> dict[str, Any]:
    context = {"device": {"type": "ios", "id": "d1"}, "library": {"name": "analytics.js"}}
    common_fields = {"anonymousId": "anon", "userId": None, "context": context}
    common_fields |= {"messageId": message_id, "timestamp": TIMESTAMP, "version": 2}
    return {"type": call_type, **common_fields, **fields}


def make_segment_track(event: str, message_id: str = "m1", **properties: Any) -> dict[str, Any]:
    return make_segment_call("track", message_id, event=event, userId="ann", properties=properties)


def make_segment_order(message_id: str = "m1") -> dict[str, Any]:
    """Return an order with two equal lines, for a value of 44 in all."""
    game = {"product_id": "game", "sku": "45790-32", "price": 19, "quantity": 1, "name": "Game"}
    products = [game, {"product_id": "cards", "price": 3, "quantity": 2}, game]
    totals = {"total": 49, "revenue": 44, "shipping": 3, "tax": 2, "currency": "USD"}
    return make_segment_track(
        "Order Completed", message_id, order_id="o1", products=products, **totals
    )


def make_snowplow_event(event: str, event_id: str = "e1", **fields: Any) -> dict[str, Any]:
    common_fields = {"platform": "web", "user_id": None, "domain_userid": "anon"}
    common_fields |= {"collector_tstamp": TIMESTAMP, "derived_tstamp": TIMESTAMP}
    return {"event": event, "event_name": event, "event_id": event_id, **common_fields, **fields}


def make_snowplow_action(
    action: dict[str, Any], products: list[dict[str, Any]], **fields: Any
) -> dict[str, Any]:
    entities = [{"category": "games", "currency": "USD"} | product for product in products]
    fields[f"unstruct_event_{_ECOMMERCE}_snowplow_ecommerce_action_1"] = action
    fields[f"contexts_{_ECOMMERCE}_product_1"] = entities
    return make_snowplow_event("unstruct", event_name="snowplow_ecommerce_action", **fields)
