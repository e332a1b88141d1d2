"""Nested objects, lists and the lines of an order give one event for each item."""

import json

import polars as pl
import pytest

from slatestream import InputError
from slatestream.logs import delimited, read_log
from tests.logs.support import START, encode_json_lines, join_notes, join_rows, list_column

SESSIONS = [
    {
        "session": 1,
        "events": [{"aid": 7, "ts": 10, "type": "clicks"}, {"aid": 8, "ts": 20, "type": "carts"}],
    },
    {"session": 2, "events": []},
    {"session": 3, "events": [{"aid": 7, "ts": 30, "type": "orders"}]},
]
EXPECTED = [
    ("1", "7", 10, None, 1),
    ("1", "8", 20, None, 2),
    ("3", "7", 30, None, 1),
]
SOURCES = {
    "json lines": encode_json_lines(SESSIONS),
    "wrapped array": json.dumps({"sessions": SESSIONS}),
    "json in csv": pl.DataFrame(
        [s | {"events": json.dumps(s["events"])} for s in SESSIONS]
    ).write_csv(),
}


@pytest.mark.parametrize("name", [*SOURCES, "frame"])
def test_events_of_a_session(name, read_content):
    log = (
        read_content(SOURCES[name], strict=True)
        if name in SOURCES
        else read_log(pl.DataFrame(SESSIONS))
    )
    assert log.interactions.drop("is_purchase").rows() == EXPECTED
    assert log.interactions["is_purchase"].to_list() == [False, False, True]
    assert list(log.skipped) == ["an empty list"]


def test_single_session_is_not_a_wrapper(read_content):
    assert read_content(json.dumps(SESSIONS[0])).interactions.rows() == EXPECTED[:2]


def test_events_keep_their_own_times_at_any_depth(read_content):
    visits = [{"hits": [{"product": {"id": n}, "created_at": START + n} for n in (1, 2)]}]
    log = read_content(json.dumps([{"user_id": "u", "timestamp": START, "visits": visits}]))
    assert log.interactions.select("item", "time").rows() == [("1", START + 1), ("2", START + 2)]


def test_analytics_export_with_several_lists(read_content):
    def make_event(name, user, *items):
        return {
            "event_timestamp": START * 10**6,
            "event_name": name,
            "event_params": [{"key": "page", "value": {"string_value": "x"}}],
            "user_id": user,
            "user_pseudo_id": "12.34",
            "device": {"category": "mobile"},
            "items": [
                {"item_id": item, "item_name": item.upper(), "quantity": 1} for item in items
            ],
        }

    events = [make_event("page_view", None)] * 5 + [make_event("view_item_list", None, "a", "c")]
    events += [make_event("view_item", None, "a"), make_event("purchase", "u", "a", "b")]
    log = read_content(encode_json_lines(events), strict=True)
    rows = sorted(log.interactions.select("user", "item", "is_purchase").rows())
    assert rows == [("anonymous:12.34", "a", False), ("u", "a", True), ("u", "b", True)]
    assert (log.catalogue["b"].title, log.catalogue["b"].categories) == ("B", None)


def test_two_lists_of_items_need_the_flag(read_content):
    content = json.dumps(
        [{"user": "u", "ts": 1, "views": [{"sku": "a"}], "returns": [{"sku": "b"}]}]
    )
    with pytest.raises(InputError, match=r"'views' and in 'returns'.*--item"):
        read_content(content)
    log = read_content(content, item="views.sku")
    assert log.items == ["a"]
    assert "not read: 'returns'" in join_notes(log)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("products", [["p1", "p2"], ["p3"]]),
        ("item", [["p1", "p2"], ["p3"]]),
        ("item_ids", ["['p1' 'p2']", "['p3']"]),
        ("sku", ['["p1", "p2"]', "p3"]),
        ("skus", ["{p1,p2}", "{p3}"]),
        ("basket", ["p1; p2", "p3"]),
        ("product", ["p1|p2", "p3"]),
        ("items", ["p1 p2", "p3"]),
    ],
)
def test_products_of_an_order(name, cells):
    log = read_log(pl.DataFrame({"customer": ["u", "v"], "ts": [1, 2], name: cells}))
    assert sorted(log.interactions.select("user", "item").rows()) == [
        ("u", "p1"),
        ("u", "p2"),
        ("v", "p3"),
    ]


@pytest.mark.parametrize("items", [["Fear, The", "Up"], ["[REC]", "Blade 2"], ["A1 B2", "A1 B3"]])
def test_single_items_are_not_split(items):
    assert read_log(pl.DataFrame({"user": "u", "ts": [1, 2], "movie": items})).items == sorted(
        items
    )


def test_parallel_lists(read_content):
    record = {"user": "u", "item_ids": [1, 2], "ratings": [5, 1], "timestamps": [10, 20]}
    log = read_content(encode_json_lines([record]))
    assert log.interactions.rows() == [("u", "1", 10, 5, 1), ("u", "2", 20, 1, 1)]


@pytest.mark.parametrize("block", [1, 1 << 20])
def test_later_lines_of_an_order_take_its_first_lines_cells(block, read_content, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    rows = [("#1", "a@example.org", START, "paid", "p1"), ("#1", "", "", "", "p2")]
    rows += [("#2", "b@example.org", START + 5, "refunded", "p1"), ("#2", "", "", "", "p3")]
    rows += [("#3", "c@example.org", "", "paid", "p4")]
    log = read_content(join_rows("Name,Email,Created at,Financial Status,Lineitem sku", rows))
    assert (log.users, log.items, list_column(log, "time")) == (
        ["a@example.org"],
        ["p1", "p2"],
        [START] * 2,
    )
    assert {reason: rows.count for reason, rows in log.skipped.items()} == {
        "an ignored event type": 2,
        "no time": 1,
    }


def test_objects_that_supply_no_missing_role_stay_nested(read_content):
    record = {"user": "u", "item": "a", "created_at": START, "properties": {"sku": "b"}}
    record |= {"history": [{"item": "c", "timestamp": 5}] * 2, "tags": [{"label": "x"}] * 2}
    assert read_content(json.dumps([record])).interactions.rows() == [("u", "a", START, None, 1)]


def test_list_entries_keep_their_characters_and_null_is_no_item(read_content):
    log = read_content(json.dumps([{"user": "u", "ts": 1, "items": ['12", red', "null", None]}]))
    assert (log.items, log.skipped["no item"].count) == (['12", red', "null"], 1)


def test_catalogue_is_not_unnested(read_content, write_file):
    product = {"id": "a", "title": "A", "reviews": [{"user": "v", "sku": "a-1", "ts": 1}]}
    path = write_file(json.dumps([product]), "products.json")
    assert read_content("user,item,ts\nu,a,1\n", catalogue=str(path)).catalogue["a"].title == "A"
    assert read_content(json.dumps([product]), user="reviews.user").users == ["v"]
