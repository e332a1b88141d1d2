"""Event types and graded signals mean the same in a file as live."""

import math

import pytest

from slatestream import EventError, InputError, limits
from slatestream.events import parse_events
from slatestream.logs.event_types import EventTypeMapping

TYPES = ["VIEW", "like", "Add to cart", "purchase", "thumbs_down", "remove_from_cart", "hover"]
TYPED = "user,item,time,event\n" + "".join(f"u,i,{n},{kind}\n" for n, kind in enumerate(TYPES))


def test_usual_types(read_content):
    log = read_content(TYPED, strict=True)
    rows = log.interactions.select("value", "weight").rows()
    assert rows == [(None, 1), (None, 2), (None, 2), (None, 1), (0, 1), (None, 1)]
    assert log.interactions["is_purchase"].arg_true().to_list() == [3]
    assert list(log.skipped) == ["an ignored event type"]
    assert any("hover (1; unknown, so a plain click)" in note for note in log.notes)


def test_stated_types(read_content):
    log = read_content(
        TYPED, type=("view=ignore,hover=0.25", "Purchase=9", "add_to_cart=0", "like=dislike")
    )
    rows = log.interactions.select("time", "value", "weight").rows()
    assert rows == [(1, 0, 1), (3, None, 9), (4, 0, 1), (6, None, 0.25)]


def test_types_can_be_left_unread(read_content):
    assert read_content(TYPED, event_type="none").interactions["weight"].to_list() == [1] * len(
        TYPES
    )


def test_ignored_rows_are_not_bad_rows(read_content):
    assert (
        len(read_content("user,item,time,event\n" + "u,i,1,impression\n" * 9 + "u,i,2,click\n"))
        == 1
    )
    with pytest.raises(InputError, match="no clicks or ratings"):
        read_content("user,item,time,event\nu,i,1,impression\n")


@pytest.mark.parametrize(
    ("cells", "unit", "weights"),
    [
        (["0.25", "50%", "", "0"], None, [0.25, 0.5, 1]),
        (["10", "20", "80", "-3", "long"], None, [0.5, 1, 4]),
        (["30", '"1,200"', "1e9"], 60, [0.5, 20, limits.MAX_WEIGHT]),
    ],
    ids=["a fraction", "the median is a plain click", "a stated unit"],
)
def test_graded_signal(cells, unit, weights, read_content):
    content = "user,item,time,dwell\n" + "".join(f"u,i,{n},{c}\n" for n, c in enumerate(cells))
    log = read_content(content, weight="dwell", weight_unit=unit)
    assert log.interactions["weight"].to_list() == weights


def test_live_records_give_the_files_events(read_content):
    types = ("hover=0.5", "like=ignore")
    records = [
        {"user": "u", "item": "i", "time": time, "type": kind, "watched": watched}
        for time, (kind, watched) in enumerate((k, w) for k in TYPES for w in (0, 15, 1e6))
    ]
    content = "\n".join(
        ",".join(map(str, row)) for row in [records[0], *(r.values() for r in records)]
    )
    log = read_content(content, type=types, weight="watched", weight_unit=30)
    translated = map(EventTypeMapping.parse(types, "watched", 30).translate, records)
    assert parse_events(list(filter(None, translated)), rating_scale=5) == log.events()


@pytest.mark.parametrize(
    "record", [{"type": "click"}, {"type": "forget"}, {"type": "hover"}, {"type": []}, {}, 5]
)
def test_live_records_of_other_kinds_are_untouched(record):
    assert EventTypeMapping().translate(record) is record


@pytest.mark.parametrize("signal", [-1, math.nan, math.inf, "long", True, 10**400])
def test_bad_live_signal_is_refused(signal):
    record = {"type": "view", "user": "u", "item": "i", "dwell": signal}
    with pytest.raises(EventError, match="weight"):
        parse_events([EventTypeMapping(signal="dwell").translate(record)], rating_scale=5)


@pytest.mark.parametrize("flag", ["view", "=2", "view=-1", "view=nan", "view=101", "view=much"])
def test_bad_type_flag(flag):
    with pytest.raises(InputError, match="NAME=WEIGHT"):
        EventTypeMapping.parse([flag])
