import math
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slatestream import EventError, InputError, Recommender
from slatestream.events import Click, Forget, Impression, Item, Purchase, Rating, User, parse_events
from slatestream.logs.frames import convert_to_events, is_frame
from tests.logs.support import list_impressions


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def library(request):
    return request.param


def parse_frame(frame):
    assert is_frame(frame)
    return parse_events(convert_to_events(frame), rating_scale=5, arrival=99)


def test_native_shape_with_nulls(library):
    columns = {
        "type": ["item", "click", "rating", "impression", "user", "forget"],
        "user": [None, 1, 2, 1, 1, 2],
        "item": ["007", "007", "7", None, None, None],
        "value": [None, None, 4.5, None, None, None],
        "time": [0, 20, 10, None, 30, 40],
        "slate": [None, "s", None, "s", None, None],
        "items": [None, None, None, ["7"], None, None],
        "categories": [["a"], None, None, None, None, None],
        "attributes": [None, None, None, None, {"age": "30"}, None],
    }
    assert parse_frame(library(columns)) == [
        Item(item="007", categories=["a"], time=0),
        Click(user="1", item="007", slate="s", time=20),
        Rating(user="2", item="7", value=4.5, time=10),
        Impression(user="1", slate="s", items=["7"], time=99),
        User(user="1", attributes={"age": "30"}, time=30),
        Forget(user="2", time=40),
    ]


def test_type_and_time_are_optional(library):
    frame = library(
        {"user": ["u", "v"], "item": ["a", "b"], "value": [None, 3], "weight": [2, None]}
    )
    assert parse_frame(frame) == [
        Click(user="u", item="a", weight=2, time=99),
        Rating(user="v", item="b", value=3, time=99),
    ]


@pytest.mark.parametrize(
    "time",
    [1706713445, 1706713445000, "2024-01-31T15:04:05Z", datetime.fromtimestamp(1706713445, UTC)],
)
def test_usual_names(time, library):
    columns = {
        "id": [1],
        "userId": [-8845298781299428018],
        "SKU": ["a"],
        "rating": [4],
        "ts": [time],
    }
    assert parse_frame(library(columns)) == [
        Rating(user="-8845298781299428018", item="a", value=4, time=1706713445)
    ]


def test_usual_event_types_and_small_times(library):
    frame = library({"visitorid": [1], "itemid": [2], "event": ["transaction"], "ts": [45_000]})
    assert parse_frame(frame) == [Purchase(user="1", item="2", time=45_000)]


def test_catalogue_frame(library):
    frame = library({"type": ["item"], "item": [5], "categories": ["a|b"], "price": [3]})
    assert parse_frame(frame) == [
        Item(item="5", categories=["a", "b"], properties={"price": 3}, time=99)
    ]


def test_fields_may_be_text_as_in_a_file(library):
    columns = {"type": ["item"], "item": ["a"], "hidden": ["true"], "vector": ["[1, 2]"]}
    assert parse_frame(library(columns)) == [Item(item="a", hidden=True, vector=[1, 2], time=99)]


def test_uuids():
    user = uuid.UUID(int=2**127 + 5)
    arrow = pa.table({"user": pa.array([user.bytes], pa.uuid()), "item": ["a"]})
    for frame in (arrow, pd.DataFrame({"user": [user], "item": ["a"]})):
        assert parse_frame(frame) == [Click(user=str(user), item="a", time=99)]


def test_pandas_own_kinds_of_column():
    frame = pd.DataFrame(
        {
            "user": pd.Categorical(["u", "v"]),
            "item": [7, "a"],
            "value": pd.array([pd.NA, 3], dtype="Int64"),
            "time": pd.to_datetime(["1970-01-01 02:00", None]).tz_localize("Etc/GMT-1"),
        }
    )
    assert parse_frame(frame.set_index("user")) == [
        Click(user="u", item="7", time=3600),
        Rating(user="v", item="a", value=3, time=99),
    ]
    vectors = pd.DataFrame({"type": "item", "item": ["a"], "vector": [np.ones(2, np.float32)]})
    assert parse_frame(vectors) == [Item(item="a", vector=[1, 1], time=99)]


@pytest.mark.parametrize(
    ("column", "cells", "field"),
    [
        ("user", ["u", None], "user"),
        ("user", ["u", ""], "user"),
        ("item", [1.0, 2.5], "item"),
        ("item", [1.0, 2.0**60], "item"),
        ("time", ["2024-01-31", "soon"], "time"),
        ("time", ["2024-01-31", "01/02/2024"], "time"),
        ("time", [1.0, math.inf], "time"),
        ("rating", [4, 9], "value"),
        ("rating", ["4", "good"], "value"),
        ("weight", [1, -1], "weight"),
        ("type", ["click", "clik"], "type"),
        ("type", ["view", "refund"], "type"),
    ],
)
def test_invalid_row_names_its_position_and_field(column, cells, field, library):
    with pytest.raises(EventError) as caught:
        parse_frame(library({"user": ["u", "v"], "item": ["a", "b"], column: cells}))
    assert (caught.value.position, caught.value.field) == (1, field)


def test_missing_column_is_explained_without_flags(library):
    with pytest.raises(InputError, match=r"no item column\. Rename") as caught:
        convert_to_events(library({"user": [1], "thing": [2]}))
    assert "--" not in str(caught.value)


def test_empty_frame(library):
    assert parse_frame(library({"user": [], "item": []})) == []


@pytest.mark.parametrize(
    "value", [[], {}, "text", np.zeros((2, 2)), pl.Series([1]), pd.Series([1])]
)
def test_other_values_are_not_frames(value):
    assert not is_frame(value)


def test_light_modules_import_no_frame_library():
    script = (
        "import sys, slatestream.cli.inspect, slatestream.logs.event_types\n"
        "from slatestream.logs.frames import is_frame\n"
        "is_frame([]); print({'polars', 'pandas', 'numpy', 'chardet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_label_column_gives_impressions(library):
    columns = {
        "user_id": [1, 1, 2],
        "item_id": ["b", "a", "a"],
        "ts": [5, 5, 3],
        "click": [0, 1, 0],
    }
    events = parse_frame(library(columns))
    assert list_impressions(events) == [("1", ["b", "a"], ["a"]), ("2", ["a"], [])]
    assert [event.time for event in events] == [5, 5, 3]


def test_list_columns_give_impressions(library):
    columns = {"user": [1, 2], "shown": [[7, 8], [8, 9]], "clicked": [[8], []]}
    recommender = Recommender()
    assert recommender.learn(library(columns)) == 3
    expected = [("1", ["7", "8"], ["8"]), ("2", ["8", "9"], [])]
    assert list_impressions(parse_frame(library(columns))) == expected


def test_nested_events_are_unnested_and_errors_name_the_outer_row(library):
    events = [[{"sku": "a", "ts": 1}, {"sku": "b", "ts": 2}], [{"sku": "c", "ts": 3}]]
    assert [e.item for e in parse_frame(library({"user": [1, 2], "events": events}))] == [*"abc"]
    with pytest.raises(EventError, match="event 1, field 'user'"):
        parse_frame(library({"user": [1, None], "events": events}))


def test_columns_that_change_a_rows_meaning(library):
    columns = {"user": ["u", "v"], "item": ["a", "b"]}
    assert parse_frame(library(columns | {"dislike": [False, True]})) == [
        Click(user="u", item="a", time=99),
        Rating(user="v", item="b", value=0, time=99),
    ]
    rated = columns | {"event_type": ["WATCH", "RATING"], "event_value": [60.0, 4.0]}
    assert [getattr(e, "value", None) for e in parse_frame(library(rated))] == [None, 4]
    with pytest.raises(EventError, match=r"event 1.*'return'"):
        parse_frame(library(columns | {"quantity": [1, -1]}))
    with pytest.warns(UserWarning, match="not read: 'hit'"):
        parse_frame(library(columns | {"hit": [0, 1]}))


def test_time_is_taken_only_when_its_values_fit(library):
    columns = {"user": ["u"], "item": ["a"], "day": [2]}
    assert parse_frame(library(columns | {"month": [1], "year": [1970]}))[0].time == 86_400
    assert parse_frame(library(columns | {"seen": ["1970-01-03"]}))[0].time == 172_800
    with pytest.raises(InputError, match="'day' do not fit"):
        parse_frame(library(columns))


def test_placeholder_user(library):
    columns = {"user_id": ["NA"] * 19 + ["u"], "item_id": list(range(20))}
    events = parse_frame(library(columns | {"session_id": [n // 10 for n in range(20)]}))
    assert {event.user for event in events} == {"anonymous:0", "anonymous:1", "u"}
    with pytest.raises(InputError, match="'NA' owns most"):
        parse_frame(library(columns))
    assert len(parse_frame(library(columns | {"user_id": ["ann"] * 19 + ["u"]}))) == 20


def test_empty_row_is_not_skipped(library):
    with pytest.raises(EventError, match="event 1"):
        parse_frame(library({"user": ["u", None], "item": ["a", None]}))
