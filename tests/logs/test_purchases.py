"""Purchases and their values, contexts and merges, in files and in data frames."""

import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slatestream import InputError
from slatestream.events import Click, Impression, Item, Merge, Purchase, parse_events
from slatestream.logs import ReadOptions, read_log
from slatestream.logs.event_types import EventTypeMapping
from slatestream.logs.frames import convert_to_events
from slatestream.logs.summary import summarize_log
from tests.logs.support import encode_json_lines, join_notes

ORDERS = """InvoiceNo,StockCode,Quantity,InvoiceDate,UnitPrice,CustomerID
1,a,6,2024-01-01,2.55,u
1,b,1,2024-01-01,0,u
2,a,100,2024-01-02,2.10,v
3,a,1,2024-01-03,2.55,w
C4,a,-1,2024-01-04,2.55,w
"""
NATIVE = [
    {"type": "item", "item": "a", "time": 1, "properties": {"price": 2.5, "sizes": [1, 2]}},
    {"type": "item", "item": "b", "time": 2, "properties": {"code": "007", "new": True}},
    {"type": "click", "user": "anon", "item": "a", "time": 3, "context": {"device": "tv"}},
    {"type": "merge", "user": "u", "source": "anon", "time": 4},
    {"type": "impression", "user": "u", "slate": "s", "items": ["b"], "time": 5}
    | {"context": {"store": 7}},
    {"type": "purchase", "user": "u", "item": "b", "value": 19.9, "slate": "s", "time": 6},
    {"type": "purchase", "user": "u", "item": "a", "time": 7},
    {"type": "rating", "user": "u", "item": "a", "value": 4, "time": 8, "context": {"store": 8}},
]
REMOVAL = {"type": "item", "item": "a", "time": 9, "properties": {"sizes": None}}


def list_values(events):
    return [e.value if type(e) is Purchase else "click" for e in events if isinstance(e, Click)]


def parse_frame(frame):
    return parse_events(convert_to_events(frame), rating_scale=5)


def test_an_order_export_is_a_log_of_purchases_with_prices(read_content):
    log = read_content(ORDERS, strict=True)
    assert sorted(list_values(log.events())) == [0, 2.55, 15.3, 210]
    assert {item: entry.properties for item, entry in log.catalogue.items()} == {
        "a": {"price": 2.55}
    }
    summary = summarize_log(log, 0)
    assert (summary["purchases"], summary["revenue"]) == (4, pytest.approx(227.85))
    assert "taken for purchases" in join_notes(log)
    assert list_values(read_content(ORDERS, event_type="none").events()) == ["click"] * 4
    weighted = read_content(ORDERS, type=("purchase=5",)).events()
    assert {(type(e), e.weight) for e in weighted if isinstance(e, Click)} == {(Click, 5)}


@pytest.mark.parametrize(("cell", "expected"), [("9", 9), ("", 2.55)])
def test_a_catalogues_price_precedes_the_logs(cell, expected, read_content, write_file):
    catalogue = write_file(f"item,title,price\na,A,{cell}\nb,B,1\n", "products.csv")
    log = read_content(ORDERS, catalogue=str(catalogue))
    assert (log.catalogue["a"].title, log.catalogue["a"].properties) == ("A", {"price": expected})


@pytest.mark.parametrize(
    ("header", "rows", "options", "expected"),
    [
        ("event,revenue", ["view,", "buy,$12.50"], {}, ["click", 12.5]),
        ("type,value", ["view,3", "purchase,12.5"], {}, ["click", 12.5]),
        ("event,price,qty", ["view,2,", "order,2,3", "order,2,"], {}, ["click", 6, 2]),
        ("price,qty,total", ["2,3,5", "2,3,"], {}, [5, 6]),
        ("amount", ["12.5", "3"], {}, [12.5, 3]),
        ("amount,price", ["2,9.5", "1,20"], {}, [19, 20]),
        ("order_id", ["1", "2"], {}, [None, None]),
        ("purchased,price", ["0,2", "1,2"], {}, ["click", 2]),
        ("price", ["2", "3"], {}, ["click", "click"]),
        ("paid", ["2", "3"], {"purchase_value": "paid"}, [2, 3]),
        ("each,qty", ["2,2"], {"price": "each"}, [4]),
        ("event,total", ["buy,2"], {"purchase_value": "none"}, [None]),
        ("event,total", ["pay,2", "buy,3"], {"type": ("pay=purchase", "buy=5")}, [2, "click"]),
    ],
)
def test_values(header, rows, options, expected, read_content):
    content = f"user,item,time,{header}\n" + "".join(f"u,i,{n},{r}\n" for n, r in enumerate(rows))
    assert list_values(read_content(content, strict=True, **options).events()) == expected
    if not options:
        assert list_values(parse_frame(pl.read_csv(io.StringIO(content)))) == expected


def test_an_orders_total_is_not_the_value_of_each_line(read_content):
    rows = ["u,a,1,7,30,10", "u,b,1,7,30,20", "v,a,2,8,10,10"]
    content = "user,item,time,order_id,total,{}\n" + "\n".join(rows)
    assert sorted(list_values(read_content(content.format("price")).events())) == [10, 10, 20]
    log = read_content(content.format("other"))
    assert list_values(log.events()) == [None] * 3
    assert "'total' is taken for a whole order's total" in join_notes(log)


def test_a_tracked_order_gives_a_purchase_for_each_product(read_content):
    products = [{"product_id": "a", "price": 2, "quantity": 3}, {"product_id": "b", "price": 5}]
    record = {"type": "track", "event": "Order Completed", "userId": "u", "timestamp": 1}
    record |= {"properties": {"revenue": 11, "products": products}, "context": {"locale": "de"}}
    log = read_content(encode_json_lines([record]), context=("locale",))
    purchases = {e.item: (e.value, e.context) for e in log.events() if type(e) is Purchase}
    assert purchases == {"a": (6, {"locale": "de"}), "b": (5, {"locale": "de"})}


def test_a_purchase_with_an_unreadable_value_is_kept(read_content):
    log = read_content("user,item,time,event,total\nu,a,1,buy,2\nu,b,2,buy,soon\n")
    assert list_values(log.events()) == [2, None]
    assert "The value of 1 purchase is unreadable" in join_notes(log)


def test_live_purchases_keep_their_value():
    mapping = EventTypeMapping.parse(["pay=purchase", "buy=5"])
    translated = [mapping.translate({"type": name, "value": 3}) for name in ("pay", "buy")]
    assert translated == [
        {"type": "purchase", "value": 3, "weight": 1},
        {"type": "click", "value": 3, "weight": 5},
    ]


@pytest.mark.parametrize("flag", ["price", "purchase_value", "context"])
def test_a_flag_names_an_unknown_column(flag, read_content):
    with pytest.raises(InputError, match=f"no column 'x' for --{flag.replace('_', '-')}"):
        read_content(ORDERS, **{flag: ("x",) if flag == "context" else "x"})


def test_context_columns(read_content):
    content = "user,item,time,device,store\nu,a,1,tv,7.0\nu,b,2,,8\nu,c,3,,\n"
    contexts = [e.context for e in read_content(content, context=("device,store",)).events()]
    assert contexts == [{"device": "tv", "store": "7"}, {"store": "8"}, None]
    assert [event.context for event in read_content(content).events()] == [None] * 3
    log = read_content(content + f"u,d,4,{'x' * 513},\n", context=("device",))
    assert (len(log), log.events()[-1].context) == (4, None)
    assert "The context of 1 row is left out" in join_notes(log)


def test_an_impression_takes_the_context_of_its_rows(read_content):
    content = "user,item,time,click,device\nu,a,1,0,tv\nu,b,1,1,tv\nv,a,2,0,\n"
    log = read_content(content, context=("device",))
    assert [(type(event), event.context) for event in log.events()] == [
        (Impression, {"device": "tv"}),
        (Click, {"device": "tv"}),
        (Impression, None),
    ]


def test_native_json_is_read_as_it_would_be_posted(read_content):
    records = [*NATIVE, REMOVAL]
    log = read_content(encode_json_lines(records), strict=True)
    assert log.events() == parse_events(records, rating_scale=5)
    assert log.catalogue["a"].properties == {"price": 2.5, "sizes": None}
    assert "is not read" not in join_notes(log)


@pytest.mark.parametrize("has_further_column", [False, True])
@pytest.mark.parametrize("library", ["polars", "arrow", "pandas", "parquet"])
def test_a_structs_absent_keys_remove_nothing(library, has_further_column, tmp_path):
    records = [record | {"remark": "x"} for record in NATIVE] if has_further_column else NATIVE
    frame = pl.DataFrame(records, infer_schema_length=None)
    frame.write_parquet(path := tmp_path / "events.parquet")
    frames = {"polars": frame, "arrow": pa.table(frame), "pandas": pd.DataFrame(records)}
    expected = parse_events(NATIVE, rating_scale=5)
    assert read_log(frames.get(library, path), ReadOptions(strict=True)).events() == expected
    if library in frames:
        assert parse_frame(frames[library]) == expected


def test_none_in_a_pandas_dictionary_removes_a_property():
    expected = Item(item="a", time=9, properties={"sizes": None})
    assert parse_frame(pd.DataFrame([NATIVE[0], REMOVAL]))[1] == expected


def test_a_sites_own_merge_and_context_are_not_our_fields(read_content):
    content = "type,user,item,time,source,context\nmerge,u,a,1,web,home\nmerge,u,,2,anon,\n"
    assert read_content(content, strict=True).events() == [
        Click(user="u", item="a", time=1),
        Merge(user="u", source="anon", time=2),
    ]
    frame = pl.DataFrame({"type": "click", "user": "u", "item": "a", "time": 1, "context": "home"})
    assert parse_frame(frame) == [Click(user="u", item="a", time=1)]


def test_a_trackers_properties_are_columns(read_content):
    record = {"type": "track", "userId": "u", "timestamp": 1, "properties": {"product_id": 7}}
    expected = [Click(user="u", item="7", time=1)]
    assert read_content(encode_json_lines([record])).events() == expected
    assert read_log(pl.DataFrame([record])).events() == expected
