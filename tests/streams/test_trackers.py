"""Orders, logins and unrelated events from Segment and Snowplow, with the documented mappings."""

import json
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import EventError, InputError, Recommender
from slatestream.events import Click, Event, Impression, Item, Merge, Purchase
from slatestream.server.settings import load_settings
from slatestream.streams.decoding import Decoder
from slatestream.streams.settings import MappingSettings
from tests.services.cluster import KafkaTestCluster
from tests.services.programs import wait_until
from tests.streams.test_decoding import DEFAULT_DECODER, JSON, decode_value
from tests.streams.trackers import (
    TIME,
    make_segment_call,
    make_segment_order,
    make_segment_track,
    make_snowplow_action,
    make_snowplow_event,
    write_example,
)

SEGMENT_FIELDS = {"time": TIME, "id": "m1", "user": "ann", "context": {"device": "ios"}}
SNOWPLOW_FIELDS = {"time": TIME, "id": "e1", "user": "anon", "context": {"platform": "web"}}


def load_decoder(marker: str, directory: Path) -> Decoder:
    return Decoder(load_settings(write_example(marker, directory), environment={}).mapping, 5)


@pytest.fixture(scope="module")
def segment(tmp_path_factory: pytest.TempPathFactory) -> Decoder:
    return load_decoder("messageId", tmp_path_factory.mktemp("segment"))


@pytest.fixture(scope="module")
def snowplow(tmp_path_factory: pytest.TempPathFactory) -> Decoder:
    return load_decoder("domain_userid", tmp_path_factory.mktemp("snowplow"))


def list_purchases(events: list[Event]) -> list[tuple[str, float | None]]:
    assert all(type(event) is Purchase for event in events)
    return [(event.item, event.value) for event in events]


def assert_ignored(decoder: Decoder, records: list[dict[str, Any]]) -> None:
    count_before = decoder.ignored_count
    assert decode_value(decoder, records) == []
    assert decoder.ignored_count - count_before == len(records)


def test_a_segment_order_is_a_purchase_for_each_line(segment: Decoder) -> None:
    events = decode_value(segment, make_segment_order())
    assert list_purchases(events) == [("game", 19), ("cards", 6), ("game", 19)]
    assert events[0] == Purchase(item="game", value=19, **SEGMENT_FIELDS)


@pytest.mark.parametrize("message_id", ["m1", "m" * 512, 7, None])
def test_a_retry_of_an_order_is_applied_once(segment: Decoder, message_id: Any) -> None:
    recommender, order = Recommender(), make_segment_order(message_id)
    assert recommender.learn(decode_value(segment, [order, order])) == 3
    later_order = order | {"messageId": message_id and "m2", "timestamp": TIME + 60}
    assert recommender.learn(decode_value(segment, later_order)) == 3
    assert (recommender.stats().revenue, recommender.stats().dropped["retry"]) == (88, 3)


def test_products_may_lack_fields_and_have_strings_for_numbers(segment: Decoder) -> None:
    products = [{"sku": 1, "price": "2.50", "quantity": "2"}, {"product_id": "b", "price": 4}]
    products += [{"product_id": "c"}, {"product_id": "d", "price": 1, "quantity": 0}]
    order = make_segment_track("order completed", products=products) | {"value": 99}
    assert list_purchases(decode_value(segment, order)) == [("1", 5), ("b", 4), ("c", None)]
    single = make_segment_track("Order Completed", product_id="a", price=2, quantity=3)
    assert list_purchases(decode_value(segment, single)) == [("a", 6)]


@pytest.mark.parametrize(
    ("product", "message"),
    [
        ({"price": 1}, "field 'items': product 1 has no id"),
        ({"product_id": "b", "price": "$3"}, r"field 'price': product 1 has '\$3'"),
        ({"product_id": "b", "price": 1, "quantity": -1}, "field 'quantity': product 1 has -1"),
        ({"product_id": ["b"]}, "field 'item'"),
    ],
)
def test_an_invalid_product_rejects_its_record(
    segment: Decoder, product: dict[str, Any], message: str
) -> None:
    order = make_segment_track("Order Completed", products=[{"product_id": "a"}, product])
    with pytest.raises(EventError, match=f"^event 1, {message}"):
        decode_value(segment, [make_segment_order(), order])


def test_segment_browsing_events(segment: Decoder) -> None:
    products = [{"product_id": "a", "price": 1}, {"product_id": "b"}]
    records = [
        make_segment_track("Product List Viewed", list_id="home:1", products=products),
        make_segment_track("Product List Viewed", products=products),
        make_segment_track("Product Viewed", product_id="a", price=9, value=9),
        make_segment_track("Product Added", product_id="a", quantity=2),
    ]
    assert decode_value(segment, records) == [
        Impression(slate="home:1", items=["a", "b"], **SEGMENT_FIELDS),
        Impression(slate="m1", items=["a", "b"], **SEGMENT_FIELDS),
        Click(item="a", **SEGMENT_FIELDS),
        Click(item="a", weight=2, **SEGMENT_FIELDS),
    ]
    [event] = decode_value(segment, records[2] | {"userId": "", "context": {"ip": "192.0.2.1"}})
    assert (event.user, event.context) == ("anon", None)


def test_segment_identify_and_alias_merge(segment: Decoder) -> None:
    identify = make_segment_call("identify", userId="ann", traits={"plan": "pro"})
    alias = make_segment_call("alias", userId="ann", previousId="old")
    assert decode_value(segment, [identify, alias]) == [
        Merge(user="ann", source=source, time=TIME, id="m1") for source in ("anon", "old")
    ]
    assert_ignored(segment, [identify | {"userId": None}, identify | {"anonymousId": None}])


def test_unrelated_segment_events_are_ignored(segment: Decoder) -> None:
    calls = [make_segment_call(call_type, name="Home") for call_type in ("page", "screen", "group")]
    names = ("Signed Up", "Products Searched", "Checkout Started", "Order Refunded", "Share")
    assert_ignored(segment, [*calls, *map(make_segment_track, names)])
    with pytest.raises(EventError, match="field 'type'"):
        segment.decode_body(b'{"type": "clack", "user": "u", "item": "a"}')


def test_snowplow_orders_in_both_schemas(snowplow: Decoder) -> None:
    products = [{"id": "a", "price": 2.5, "quantity": 2}, {"id": "b", "price": 4, "quantity": None}]
    action = make_snowplow_action({"type": "transaction"}, products)
    assert list_purchases(decode_value(snowplow, action)) == [("a", 5), ("b", 4)]
    line = make_snowplow_event("transaction_item", ti_sku="a", ti_price=20, ti_quantity=2)
    assert decode_value(snowplow, line) == [Purchase(item="a", value=40, **SNOWPLOW_FIELDS)]
    unrelated = [make_snowplow_event(name) for name in ("transaction", "page_ping", "page_view")]
    assert_ignored(snowplow, [*unrelated, make_snowplow_action({"type": "refund"}, products)])


def test_snowplow_browsing_events_and_logins(snowplow: Decoder) -> None:
    products, merge = (
        [{"id": "a", "price": 1}],
        Merge(user="ann", source="anon", time=TIME, id="e1"),
    )
    records = [
        make_snowplow_action({"type": "list_view", "name": "home:1"}, products),
        make_snowplow_action({"type": "list_click", "name": "home:1"}, products),
        make_snowplow_event("page_view", user_id="ann"),
        make_snowplow_action({"type": "product_view"}, products, user_id="ann"),
    ]
    assert decode_value(snowplow, records) == [
        Impression(slate="home:1", items=["a"], **SNOWPLOW_FIELDS),
        Click(item="a", slate="home:1", **SNOWPLOW_FIELDS),
        merge,
        merge,
        Click(item="a", **SNOWPLOW_FIELDS | {"user": "ann"}),
    ]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([*make_segment_order(), "previousId", "value"]),
    st.sampled_from(["product_id", "price", "quantity"]),
    JSON,
    JSON,
)
def test_any_mistyped_order_is_decoded_or_rejected(
    segment: Decoder, field: str, product_field: str, value: Any, product_value: Any
) -> None:
    order = make_segment_order()
    order["properties"]["products"][1][product_field] = product_value
    for record in (order, order | {field: value}):
        try:
            events = decode_value(segment, record)
        except InputError as error:
            assert str(error).encode()
        else:
            assert Recommender().learn(events) == len(events)


def test_a_mapping_with_no_new_setting_keeps_working() -> None:
    fields = {"type": "event", "user": ["userId", "anonymousId"], "item": "properties.sku"}
    fields |= {"items": "properties.products.sku", "time": "timestamp"}
    decoder = Decoder(MappingSettings(fields=fields, types={"Paid": 5, "Listed": "item"}), 5)
    common_fields = {"user": "ann", "time": TIME}
    for name, expected in [
        ("Product Clicked", Click(item="a", **common_fields)),
        ("Order Completed", Purchase(item="a", **common_fields)),
        ("Listed", Item(item="a", time=TIME)),
    ]:
        record = make_segment_track(name, sku="a", nested={"a": 1}) | {"value": {"amount": 1}}
        assert decode_value(decoder, record) == [expected]
    clicks = decode_value(decoder, make_segment_track("Paid", products=[{"sku": 1}, {"sku": 2}]))
    assert [(click.item, click.weight) for click in clicks] == [("1", 5), ("2", 5)]
    with pytest.raises(EventError, match=r"field 'source'.*mapping.fields"):
        decode_value(decoder, make_segment_track("merge") | {"source": "web"})


def test_without_mapped_fields_only_a_native_event_must_have_a_valid_context() -> None:
    record = {"type": "view", "user": "u", "item": "a", "time": 1, "context": {"page": {"n": 1}}}
    expected, native_record = Click(user="u", item="a", time=1), record | {"type": "click"}
    assert decode_value(DEFAULT_DECODER, record) == [expected]
    assert DEFAULT_DECODER.decode_body(json.dumps(record).encode()) == [expected]
    assert decode_value(Decoder(MappingSettings(types={"a": 2}), 5), native_record) == [expected]
    [event] = decode_value(DEFAULT_DECODER, record | {"type": "order", "context": {"page": 1}})
    assert (type(event), event.context) == (Purchase, {"page": "1"})
    with pytest.raises(EventError, match="field 'context'"):
        decode_value(DEFAULT_DECODER, native_record)


def test_item_properties_are_mapped_by_name() -> None:
    assignments = [f"mapping.fields.properties.{name}=data.{name}" for name in ("price", "brand")]
    mapping = load_settings(assignments=assignments, environment={}).mapping
    record = {"type": "item", "item": "a", "time": 1, "data": {"price": 0, "other": {}}}
    assert decode_value(Decoder(mapping, 5), record) == [
        Item(item="a", time=1, properties={"price": 0})
    ]


def test_a_worker_learns_a_segment_topic(cluster: KafkaTestCluster) -> None:
    config = write_example("messageId", cluster.directory)
    worker = cluster.create_worker("--config", str(config), partitions=1).start()
    view = make_segment_track("Product Viewed", "m2", product_id="dice") | {"userId": None}
    identify = make_segment_call("identify", "m3", userId="ann")
    unrelated = [make_segment_call("page", "m4"), make_segment_track("Signed Up", "m5")]
    cluster.produce([view, identify, make_segment_order(), make_segment_order(), *unrelated])
    wait_until(lambda: worker.get_report()["skipped"] == {"ignored": 2}, "the last record")
    stats, user = worker.get_json("/v1/stats"), worker.get_json("/v1/user", user="anon")
    assert (stats["clicks"], stats["purchases"], stats["revenue"]) == (1, 3, 44)
    assert (user["user"], user["aliases"]) == ("ann", ["anon"])
    assert cluster.read_topic("dead_letters") == []
