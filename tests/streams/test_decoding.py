import json
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import EventError, InputError
from slatestream.events import Click, Event, Impression, Rating
from slatestream.streams.decoding import MAX_NESTING, Decoder, MalformedError, decode_json
from slatestream.streams.settings import MappingSettings

DEFAULT_DECODER = Decoder(MappingSettings(), rating_scale=5)
MAPPED_DECODER = Decoder(
    MappingSettings(
        fields={
            "type": ["event.name", "@topic"],
            "user": ["context.userId", "anonymousId", "@key"],
            "item": ["properties.sku", "properties.products.0.sku"],
            "items": "properties.products.sku",
            "slate": "properties.list",
            "value": "properties.stars",
            "time": "sentAt",
        },
        time_unit="ms",
        types={"Listed": "impression", "starred": "rating", "bought": 5, "ping": "ignore"},
        weight="properties.seconds",
        weight_unit=30,
    ),
    rating_scale=5,
)
TEXT = st.text(alphabet='[]{}"\\a\n')
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("sku0"), inner, max_size=3),
    max_leaves=5,
)


def decode_value(
    decoder: Decoder, value: Any, key: bytes | None = None, is_native: bool = False
) -> list[Event]:
    return decoder.decode_record(json.dumps(value).encode(), key, "view", 99.0, is_native=is_native)


def make_source_record(name: str, **properties: Any) -> dict[str, Any]:
    user = {"context": {"userId": 7}}
    return {"event": {"name": name}, **user, "sentAt": 1_700_000_000_500, "properties": properties}


def test_a_mapping_converts_source_records_to_events() -> None:
    common_fields = {"user": "7", "time": 1_700_000_000.5}
    products = [{"sku": "a"}, {"sku": 2}]
    assert decode_value(MAPPED_DECODER, make_source_record("bought", sku="a")) == [
        Click(item="a", weight=5, **common_fields)
    ]
    assert decode_value(MAPPED_DECODER, make_source_record("view", sku="a", seconds=60)) == [
        Click(item="a", weight=2, **common_fields)
    ]
    assert decode_value(MAPPED_DECODER, make_source_record("view", products=products)) == [
        Click(item="a", **common_fields)
    ]
    assert decode_value(MAPPED_DECODER, make_source_record("starred", sku="a", stars=4)) == [
        Rating(item="a", value=4, **common_fields)
    ]
    impression_record = make_source_record("Listed", products=products, list="s")
    assert decode_value(MAPPED_DECODER, impression_record) == [
        Impression(slate="s", items=["a", "2"], **common_fields)
    ]
    assert decode_value(MAPPED_DECODER, make_source_record("ping")) == []


def test_source_id_and_weight_are_ignored_unless_mapped() -> None:
    record = {"type": "click", "user": "u", "id": "sku-1", "weight": 0.4, "uuid": "e1", "time": 1}
    fields = {"item": "id"}
    [event] = decode_value(Decoder(MappingSettings(fields=fields), 5), record)
    assert event == Click(user="u", item="sku-1", time=1)
    mapping = MappingSettings(fields=fields | {"id": "uuid"}, weight="weight")
    [event] = decode_value(Decoder(mapping, 5), record)
    assert (event.id, event.weight) == ("e1", 0.4)


def test_missing_fields_default_to_the_topic_the_key_and_the_timestamp() -> None:
    minimal_record = {"properties": {"sku": "a"}}
    assert decode_value(MAPPED_DECODER, minimal_record, b"u") == [
        Click(user="u", item="a", time=99.0)
    ]
    assert (
        decode_value(DEFAULT_DECODER, {"type": "click", "user": "u", "item": "a"})[0].time == 99.0
    )


@pytest.mark.parametrize("sent_at", ["1700000000500", "2023-11-14T22:13:20.5Z", 1700000000500.0])
def test_source_times_may_be_strings(sent_at: Any) -> None:
    assert (
        decode_value(MAPPED_DECODER, make_source_record("view", sku="a") | {"sentAt": sent_at})[
            0
        ].time
        == 1_700_000_000.5
    )


def test_native_records_bypass_the_mapping() -> None:
    native_record = {"type": "click", "user": "u", "item": "a", "time": 5000.0, "weight": 3.0}
    assert decode_value(MAPPED_DECODER, native_record, is_native=True) == [
        Click(user="u", item="a", time=5000, weight=3)
    ]


def test_posts_map_type_names_and_errors_keep_their_position() -> None:
    post = [{"type": "ping"}, {"type": "bought", "user": "u", "item": "a", "time": 1}]
    assert MAPPED_DECODER.decode_body(json.dumps(post).encode()) == [
        Click(user="u", item="a", time=1, weight=5)
    ]
    with pytest.raises(EventError, match="event 2, field 'item'"):
        MAPPED_DECODER.decode_body(json.dumps([*post, {"type": "bought", "user": "u"}]).encode())


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe", "not JSON"),
        (b'{"type": "click", "user": "\xff", "item": "a"}', "not JSON"),
        (b'{"type": "click", "user": "\\ud800", "item": "a"}', "not JSON"),
        (b'{"type": "click", "user": "u", "item": "a", "time": NaN}', "not JSON"),
        (b'{"type": "click", "user": "u", "item": "a", "time": 1e999}', "not JSON"),
        (b'{"type": "click", "user": "u", "item": "a", "time": 1700000000000}', "time_unit"),
        (b'{"type": "rating", "user": "u", "item": "a", "value": 6}', "rating_scale"),
        (b'{"type": "clack", "user": "u", "item": "a"}', "field 'type'.*mapping.types"),
        (b'{"type": "click", "who": "u", "item": "a"}', "field 'user'.*mapping.fields"),
        (b'{"type": "click", "user": "u", "item": "a", "x": %s}' % (b"[" * 10**5), "nested"),
        (b"7", "expected an object"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_an_invalid_record_has_a_reason(value: bytes | None, reason: str) -> None:
    with pytest.raises(InputError, match=reason):
        DEFAULT_DECODER.decode_record(value, None, "events", 0.0, is_native=False)


@settings(derandomize=True, deadline=None)
@given(st.integers(MAX_NESTING - 2, MAX_NESTING + 2), TEXT)
def test_nesting_depth_ignores_brackets_in_strings(depth: int, text: str) -> None:
    value: Any = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    if depth > MAX_NESTING:
        with pytest.raises(MalformedError, match="nested"):
            decode_json(json.dumps(value).encode())
    else:
        assert decode_json(json.dumps(value).encode()) == value


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(["event", "context", "sentAt", "properties", "type", "weight"]), JSON, JSON)
def test_any_mistyped_record_is_decoded_or_refused(field: str, value: Any, inner: Any) -> None:
    record = make_source_record("view", sku="a", seconds=inner, products=inner) | {field: value}
    for decoder in (MAPPED_DECODER, DEFAULT_DECODER):
        try:
            events = decode_value(decoder, record, b"\xff")
        except InputError as error:
            assert str(error).encode()
        else:
            assert all(event.time is not None for event in events)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_is_accepted(encoding: str) -> None:
    line = '{"type": "click", "user": "é", "item": "a", "time": 1}'
    expected = Click(user="é", item="a", time=1)
    for text in (f"\ufeff[{line}, {line}]", f"\ufeff{line}\n\ufeff{line}\n"):
        assert DEFAULT_DECODER.decode_body(text.encode(encoding)) == [expected] * 2
    for decoder, is_native in ((DEFAULT_DECODER, False), (MAPPED_DECODER, True)):
        value = f"\ufeff{line}".encode(encoding)
        assert decoder.decode_record(value, None, "events", 0.0, is_native=is_native) == [expected]


def test_a_tombstone_holds_no_event() -> None:
    assert DEFAULT_DECODER.decode_record(None, b"key", "events", 0.0, is_native=False) == []
