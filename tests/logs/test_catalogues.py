"""A catalogue's further columns become properties of one type each."""

import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slatestream import EventError, InputError, Recommender, limits
from slatestream.events import Item
from slatestream.logs import ReadOptions, read_catalogue, read_log
from slatestream.logs.summary import print_summary, summarize_log
from tests.logs.support import encode_json_lines

LOG = "user,item,time\nu,a,1\nv,b,2\n"


def read_items(source, known_types=None, removes_empty=False, **options):
    """Return the items, which the engine must accept, and the notes."""
    notes = []
    tables = read_catalogue(
        source, ReadOptions(**options), known_types=known_types or {}, notes=notes
    )
    items = [item for table in tables for item in table.iter_items(removes_empty=removes_empty)]
    assert Recommender().learn(items) == len(items)
    return items, "\n".join(notes)


def list_values(items, name):
    """Return a property as JSON, which tells 1 from true."""
    return json.dumps([(item.properties or {}).get(name) for item in items])


def encode_column(name, cells):
    csv.writer(text := io.StringIO()).writerows([("sku", name), *enumerate(cells)])
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("stock", ["3", "", "1,200"], [3, None, 1200]),
        ("margin", ["0.5", "N/A", "-2", "15%"], [0.5, None, -2.0, 0.15]),
        ("price", ["$2.50", "$1,200.00", "3 EUR", "2,5 €"], [2.5, 1200.0, 3.0, 2.5]),
        ("shipping", ["£2.50", "£0.00"], [2.5, 0.0]),
        ("level", ["$", "$$"], ["$", "$$"]),
        ("in_stock", ["TRUE", "no", "", "Yes"], [True, False, None, True]),
        ("active", ["t", "f"], [True, False]),
        ("gender", ["F", "F"], ["F", "F"]),
        ("country", ["NO", "NA", "SE"], ["NO", "NA", "SE"]),
        ("aisle", ["007", "12"], ["007", "12"]),
        ("brand_id", ["7", "8.0"], ["7", "8"]),
        ("sellerId", ["7"], ["7"]),
        ("paid", ["7"], [7]),
        ("serial", ["12345678901234567"], ["12345678901234567"]),
        ("size", ["38", "XL"], ["38", "XL"]),
        ("shops", ["a|b", "c", ""], [["a", "b"], ["c"], None]),
        ("widths", ["[1, 2.5]", "[]"], [[1.0, 2.5], []]),
        ("shops", ['["1", "2"]', "['3']"], [["1", "2"], ["3"]]),
        ("shops", ["{a,b}", "{c}"], [["a", "b"], ["c"]]),
        ("store_ids", ["1|2", "3"], [["1", "2"], ["3"]]),
        ("sizes", ["38,40", "42"], [[38, 40], [42]]),
        ("colors", ["red, dark blue", "green"], [["red", "dark blue"], ["green"]]),
        ("maker", ["Acme, Inc.", "Zed"], ["Acme, Inc.", "Zed"]),
        ("slogan", ["Acme | The best mugs"], ["Acme | The best mugs"]),
        ("remark", ["[new]", "[sale]"], ["[new]", "[sale]"]),
    ],
)
def test_types_of_text_columns(name, cells, expected, write_file):
    items, notes = read_items(write_file(encode_column(name, cells)), strict=True)
    assert list_values(items, name) == json.dumps(expected)
    assert f"properties {name} (" in notes


def test_types_of_parquet_columns(tmp_path):
    columns = {
        "sku": ["a", "b"],
        "Unit Price": pl.Series([2.55, float("nan")], dtype=pl.Float32),
        "cost": [Decimal("1.10"), None],
        "brand_id": [7, 8],
        "size": ["10", "12"],
        "in_stock": [True, None],
        "stores": [["x", None, ""], None],
        "shelf_ids": [[1, 2], []],
        "added": [date(2024, 1, 31), None],
        "changed": [datetime(2024, 1, 31, 15), None],
        "box": [{"width": 2, "depth": None}, {"width": None, "depth": 3}],
        "makers": [[{"name": "m"}], []],
        "hidden": [False, True],
        "vector": [[1.0, 0.0], [0.0, 1.0]],
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "products.parquet")
    (first, second), notes = read_items(path, strict=True)
    assert first.properties == {
        **{"price": 2.55, "cost": 1.1, "brand_id": "7", "size": "10", "in_stock": True},
        **{"stores": ["x"], "shelf_ids": ["1", "2"], "added": "2024-01-31"},
        **{"changed": "2024-01-31T15:00:00", "box.width": 2, "makers": ["m"]},
    }
    assert second == Item(
        item="b",
        hidden=True,
        vector=[0, 1],
        properties={"brand_id": "8", "size": "12", "shelf_ids": [], "box.depth": 3, "makers": []},
    )
    assert "price (numbers, from 'Unit Price')" in notes


def test_types_of_json_fields(write_file):
    records = [
        {"id": 1, "name": "A", "url": "/a", "price": "2.50", "size": "10", "stock": 3},
        {"id": 2, "widths": [1, 2], "codes": ["1"], "new": True, "properties": {"kg": 0.5}},
        {"id": 3, "attributes": {"color": "red", "legs": 4}},
    ]
    items, _ = read_items(write_file(encode_json_lines(records)), removes_empty=True, strict=True)
    assert [(item.item, item.properties) for item in items] == [
        ("1", {"url": "/a", "price": 2.5, "size": "10", "stock": 3}),
        ("2", {"widths": [1, 2], "codes": ["1"], "new": True, "kg": 0.5}),
        ("3", {"attributes.color": "red", "attributes.legs": 4}),
    ]


def test_item_events_are_read_as_they_are(write_file):
    records = [
        {"type": "item", "item": "a", "categories": ["c"], "properties": {"n": 1, "brand_id": 2}},
        {"type": "item", "item": "a", "properties": {"n": None, "code": "1"}},
    ]
    items, _ = read_items(write_file(encode_json_lines(records)), removes_empty=True)
    assert items == [
        Item(item="a", categories=["c"], properties={"n": 1, "brand_id": 2}),
        Item(item="a", properties={"n": None, "code": "1"}),
    ]
    records[1]["properties"] = {"box": {"width": 1}}
    with pytest.raises(InputError, match="line 2 has invalid properties: 'box'"):
        read_items(write_file(encode_json_lines(records)))


def test_an_empty_cell_can_remove_a_property(write_file):
    path = write_file("sku,sale\na,2\nb,\n")
    assert read_items(path)[0][1].properties is None
    assert read_items(path, removes_empty=True)[0][1].properties == {"sale": None}


def test_stated_and_known_types(write_file):
    path = write_file("sku,size,zip,new,parts,secret,stock\na,38,10001,1,x;y,s,many\n")
    flags = ("zip=number,new=boolean", "parts=list", "secret=ignore")
    (item,), notes = read_items(path, {"size": "text", "stock": "numbers"}, property=flags)
    expected = {"size": "38", "zip": 10001, "new": True, "parts": ["x", "y"]}
    assert json.dumps(item.properties) == json.dumps(expected)
    assert "'stock' is left out in 1 row, as 'many' on line 2: it holds numbers" in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"property": ("size=big",)}, "expected COLUMN=text, number"),
        ({"property": ("colour=text",)}, "no further column 'colour' for --property"),
        ({"price": "cost"}, "no column 'cost' for --price"),
        ({"item": "code"}, "no column 'code' for --item"),
    ],
)
def test_invalid_flags(options, message, write_file):
    with pytest.raises(InputError, match=message):
        read_items(write_file("sku,size\na,1\n"), **options)


def test_a_log_is_not_a_catalogue(write_file):
    with pytest.raises(InputError, match="looks like a log"):
        read_items(write_file(LOG + "w,a,3\n"))


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("price", "on request", "'price' is left out in 1 row, as 'on request' on line 3"),
        ("body", "x" * (limits.MAX_PROPERTY_LENGTH + 1), "the limits are 2,000 characters"),
        ("parts", "x|" * limits.MAX_PROPERTY_ELEMENTS + "y", "1,000 list entries"),
        ("mass", "1.0e31", "'mass' is left out in 1 row"),
        ("$cost", "2", "no property can have that name"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_left_out_is_named(name, cell, message, write_file):
    path = write_file(encode_column(name, ["1", cell]))
    items, notes = read_items(path)
    assert message in notes
    assert (len(items), items[1].properties) == (2, None)
    with pytest.raises(InputError, match=message):
        read_items(path, strict=True)


def test_a_strict_log_is_read_whatever_its_catalogue_leaves_out(write_file):
    path = write_file("item,title,categories,$cost\na,A,x,1\n", "products.csv")
    options = ReadOptions(catalogue=str(path), title="none", categories="none", strict=True)
    log = read_log(write_file(LOG), options)
    assert log.catalogue == {"a": Item(item="a")}
    assert sum("left out" in note for note in log.notes) == 1


def test_lists_of_objects_without_names_are_left_out(write_file):
    records = [{"Title": "Mug", "Variant SKU": sku, "offers": [{"price": 2}]} for sku in "ab"]
    for source in (write_file(encode_json_lines(records)), pl.DataFrame(records)):
        items, notes = read_items(source)
        assert items == [Item(item=sku, title="Mug") for sku in "ab"]
        assert "'offers' is left out: it holds lists of objects" in notes


def test_columns_past_the_limit_are_named(write_file):
    names = [f"c{n}" for n in range(limits.MAX_PROPERTIES + 2)]
    (item,), notes = read_items(write_file(f"sku,{','.join(names)}\na{',x' * len(names)}\n"))
    assert list(item.properties) == names[:-2]
    assert "2 columns, from 'c256' on, left out" in notes


def test_a_cell_that_makes_numbers_text_is_named(write_file):
    _, notes = read_items(write_file(encode_column("mass", [*"123456789", "10", "heavy"])))
    assert "'mass' is text, because of 'heavy' on line 12" in notes


def test_skipped_and_repeated_rows_are_counted(write_file):
    items, notes = read_items(write_file("sku,stock\na,1\n,2\na,3\nTotal,6\n"))
    assert items == [Item(item="a", properties={"stock": 3})]
    assert "skipped 1 row with no valid id, as line 3" in notes
    assert "skipped the last row, 'Total'" in notes
    assert "a later row has the id of 1 row" in notes


def test_files_agree_on_a_propertys_kind(write_file):
    paths = [write_file("sku,size\na,38\n", "shoes.csv"), write_file("sku,size\nb,XL\n", "b.csv")]
    assert list_values(read_items(paths)[0], "size") == '["38", "XL"]'


def test_a_log_announces_properties_and_inspect_reports_them(write_file, capsys):
    catalogue = write_file("item,title,price,shops\na,A,$2,x|y\nc,C,$3,\n", "products.csv")
    log = read_log(write_file(LOG), ReadOptions(catalogue=str(catalogue)))
    properties = {"price": 2, "shops": ["x", "y"]}
    assert log.events()[0] == Item(item="a", title="A", properties=properties, time=1)
    unannounced = [Item(item="c", title="C", properties={"price": 3}, time=2)]
    assert log.list_unannounced_items() == unannounced
    print_summary(summarize_log(log, 0))
    assert "price (numbers; 2 items), shops (lists of text; 1 item)" in capsys.readouterr().out


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_catalogues_too(library, write_file):
    columns = {"sku": ["a", "b"], "title": ["A", "B"], "brand_id": [7, None], "shops": [["x"], []]}
    expected = {"brand_id": "7", "shops": ["x"]}
    recommender = Recommender()
    assert recommender.learn(library(columns)) == 2
    assert (recommender.item("a").title, recommender.item("a").properties) == ("A", expected)
    recommender.learn(library({"sku": ["a"], "in_stock": [False]}))
    assert recommender.item("a").properties == expected | {"in_stock": False}
    path = write_file(LOG)
    for log in (
        read_log([path, library(columns)]),
        read_log(path, ReadOptions(catalogue=library(columns))),
    ):
        assert log.catalogue["a"].properties == expected
    with pytest.raises(EventError, match="item") as raised:
        recommender.learn(library({"sku": ["a", None], "price": [1, 2]}))
    assert raised.value.position == 1


def test_a_pandas_column_of_mixed_objects():
    frame = pd.DataFrame({"sku": [1, "b"], "size": [38, "XL"], "box": [{"a": 1}, {"b": "x"}]})
    assert [item.properties for item in read_items(frame)[0]] == [
        {"size": "38", "box.a": 1},
        {"size": "XL", "box.b": "x"},
    ]


def test_a_catalogue_given_as_a_log_points_to_its_command(write_file):
    with pytest.raises(InputError, match=r"no user column.*slatestream catalogue FILE"):
        read_log(write_file("sku,title\na,A\n"))
