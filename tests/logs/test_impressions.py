"""Logs of shown items become impressions and clicks."""

from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import InputError, Recommender, limits
from slatestream.events import Click, Impression, Item, parse_events
from slatestream.logs import impressions, read_log
from tests.logs.support import (
    START,
    encode_json_lines,
    join_notes,
    join_rows,
    list_column,
    list_impressions,
)

EXPECTED = [
    ("ann", ["c", "a", "b"], ["a"]),
    ("bob", ["b", "d"], []),
    ("ann", ["d", "a"], ["a", "d"]),
]
ROWS = [
    (user, item, START + 60 * number, item in clicked)
    for number, (user, shown, clicked) in enumerate(EXPECTED)
    for item in shown
]


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [
        *(("click", 0, 1), ("clk", "0.0", "1.0"), ("is_click", "False", "True")),
        *(("Clicked?", "no", "YES"), ("label", -1, 1), ("clicks", 0, 3), ("target", 0, 1)),
        *(("was_clicked", "", 1), ("clicked_at", "", "2023-11-15 00:00:00")),
    ],
)
def test_label_column(name, no, yes, read_content):
    rows = [(*row[:3], yes if row[3] else no) for row in ROWS]
    log = read_content(join_rows(f"user_id,item_id,ts,{name}", rows), strict=True)
    assert list_impressions(log.events()) == EXPECTED
    assert (len(log), log.impression_count, log.skipped) == (3, 3, {})


def test_label_flag_names_or_disables_the_column(read_content):
    content = join_rows("user,item,ts,hit", ROWS)
    assert "Columns of 0 and 1 are not read: 'hit'. See --label" in join_notes(
        read_content(content)
    )
    assert list_impressions(read_content(content, label="hit").events()) == EXPECTED
    assert len(read_content(content.replace("hit", "click"), label="none")) == len(ROWS)


@pytest.mark.parametrize("values", [("neg", "pos"), (2, 5)])
def test_label_that_is_not_binary_is_rejected(values, read_content):
    content = join_rows("user,item,ts,label", [(*row[:3], values[row[3]]) for row in ROWS])
    with pytest.raises(InputError, match=r"'label'.*not 0 and 1.*--label none.*'user', 'item'"):
        read_content(content)


@pytest.mark.parametrize("name", ["click", "label", "target"])
@pytest.mark.parametrize("values", [(0, 1), ("no", "yes")])
def test_unreadable_label_is_a_bad_row(name, values, read_content):
    rows = [(*row[:3], values[row[3]]) for row in ROWS] + [("u", "i", 1, "?"), ("u", "i", 2, "NA")]
    log = read_content(join_rows(f"user,item,ts,{name}", rows))
    assert list_impressions(log.events()) == EXPECTED
    assert log.skipped["an unreadable label"].count == 2


def test_labels_that_are_all_positive_give_no_impressions(read_content):
    log = read_content(join_rows("user,item,ts,click", [(*row[:3], 1) for row in ROWS]))
    assert {type(event) for event in log.events()} == {Click}


def test_positions_order_rows_that_were_logged_milliseconds_apart(read_content):
    rows = [("u", "c", 5.001, 3, 0), ("u", "a", 5.002, 1, 1), ("u", "b", 5.003, 2, 0)]
    events = read_content(join_rows("user,item,ts,position,click", rows)).events()
    assert list_impressions(events) == [("u", ["a", "b", "c"], ["a"])]
    assert [event.time for event in events] == [5.001, 5.002]


def test_slate_column_separates_impressions_and_may_be_reused(read_content):
    rows = [("u", "a", 0, "x", 0), ("u", "b", 0, "y", 0), ("u", "c", 9, "x", 1)]
    rows += [("u", "d", 90_000, "x", 0)]
    log = read_content(join_rows("user,item,ts,request_id,click", rows))
    expected = [("u", ["a", "c"], ["c"]), ("u", ["b"], []), ("u", ["d"], [])]
    assert sorted(list_impressions(log.events())) == expected


def test_identical_rows_are_separate_impressions(read_content):
    rows = [("u", "a", 0, 1), ("u", "a", 0, 1), ("u", "a", 0, 0)]
    events = read_content(join_rows("user,item,ts,click", rows)).events()
    assert sorted(clicked for _, _, clicked in list_impressions(events)) == [[], ["a"], ["a"]]
    recommender = Recommender()
    recommender.learn(events)
    assert (recommender.stats().impressions, recommender.stats().clicks) == (3, 2)


def test_impression_over_the_limit_is_split(read_content):
    rows = [("u", n, 0, int(n == 7)) for n in range(limits.MAX_IMPRESSION_ITEMS + 5)]
    events = read_content(join_rows("user,item,ts,click", rows)).events()
    lengths = sorted(len(shown) for _, shown, _ in list_impressions(events))
    assert lengths == [5, limits.MAX_IMPRESSION_ITEMS]


def test_flags_beside_a_label(read_content):
    rows = [("u", "a", 1, 1, 0, 0), ("u", "b", 2, 0, 1, 0), ("u", "c", 3, 0, 0, 1)]
    rows += [("u", "d", 4, 0, 0, 0)]
    log = read_content(join_rows("user,item,ts,is_click,is_like,is_hate", rows))
    rows = log.interactions.select("item", "value", "weight").rows()
    assert (rows, log.impression_count) == ([("a", None, 1), ("b", None, 2), ("c", 0, 1)], 4)


def test_score_beside_a_label_is_not_a_rating(read_content):
    log = read_content(join_rows("user,item,ts,click,score", [(*row, 0.5) for row in ROWS]))
    assert list_column(log, "value") == [None] * 3


def make_records(encode_shown, encode_clicked, shown_name="shown", clicked_name="clicked"):
    return [
        {"user_id": user, "ts": START + 60 * number, shown_name: encode_shown(shown, clicked)}
        | ({clicked_name: encode_clicked(shown, clicked)} if encode_clicked else {})
        for number, (user, shown, clicked) in enumerate(EXPECTED)
    ]


def list_flags(shown, clicked):
    return [int(item in clicked) for item in shown]


LAYOUTS = {
    "clicked ids": make_records(lambda s, c: s, lambda s, c: c),
    "long names": make_records(lambda s, c: s, lambda s, c: c, "ids_inview", "ids_clicked"),
    "parallel flags": make_records(lambda s, c: s, list_flags, "item_ids", "labels"),
    "joined text": make_records(
        lambda s, c: "|".join(s), lambda s, c: "|".join(c), "impressions", "clicks"
    ),
    "list literals": make_records(lambda s, c: str(s), lambda s, c: str(c)),
    "suffixes": make_records(
        lambda s, c: " ".join(f"{i}-{int(i in c)}" for i in s), None, "impressions"
    ),
    "objects": make_records(
        lambda s, c: [{"sku": i, "rank": s.index(i), "clicked": i in c} for i in sorted(s)],
        None,
        "results",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_json", [False, True])
def test_lists(layout, is_json, read_content):
    records = LAYOUTS[layout]
    log = read_content(encode_json_lines(records)) if is_json else read_log(pl.DataFrame(records))
    assert list_impressions(log.events()) == EXPECTED


def test_headerless_behaviors_with_their_news(write_file, tmp_path):
    write_file(
        "1\tU1\t11/13/2019 1:05:58 PM\tN1 N2\tN7-0 N8-1\n"
        "2\tU2\t11/14/2019 9:00:00 AM\t\tN8-0 N9-0\n",
        "behaviors.tsv",
    )
    write_file('N7\tnews\tmovies\t"Big" win\tText, more\thttps://example.org\t[]\t[]\n', "news.tsv")
    item, *events = read_log(tmp_path).events()
    assert (item.item, item.title, item.time) == ("N7", '"Big" win', 1573650358)
    assert list_impressions(events) == [("U1", ["N7", "N8"], ["N8"]), ("U2", ["N8", "N9"], [])]


def test_item_beside_a_shown_list_is_the_click(read_content):
    rows = [("u", f"i{n}", n, f"i9|i{n}") for n in range(5)] + [("u", "i7", 8, "")]
    events = read_content(join_rows("USER_ID,ITEM_ID,TIMESTAMP,IMPRESSION", rows)).events()
    assert list_impressions(events) == [("u", ["i9", f"i{n}"], [f"i{n}"]) for n in range(5)]
    assert events[-1] == Click(user="u", item="i7", time=8)


@pytest.mark.parametrize("shown", ["c|a|b|d", "2024-03-13 10:00:00", "x1|x2"])
def test_shown_column_does_not_override_a_label_on_each_row(shown, read_content):
    content = join_rows("user,item,ts,click,shown", [(*row, shown) for row in ROWS])
    assert list_impressions(read_content(content).events()) == EXPECTED


def test_shown_list_without_clicks_is_rejected(read_content):
    records = [{"user": "u", "ts": 1, "shown": [0, 1, 2], "click_index": 1}]
    with pytest.raises(InputError, match=r"'shown'.*which were clicked.*--label"):
        read_content(encode_json_lines(records))


def test_catalogue_item_is_announced_before_its_first_impression(read_content):
    rows = [("u", "a", 1, 0, "A"), ("u", "b", 2, 1, "B"), ("u", "a", 3, 1, "A")]
    events = read_content(join_rows("user,item,ts,click,title", rows)).events()
    assert [type(e) for e in events] == [
        Item,
        Impression,
        Item,
        Impression,
        Click,
        Impression,
        Click,
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    st.lists(st.tuples(*[st.integers(1, 4)] * 3, st.booleans()), max_size=15),
    st.integers(1, 5),
    st.randoms(),
)
def test_every_row_is_shown_once_in_any_row_order(rows, chunk_size, random):
    rows = [
        (*row, position) for position, row in enumerate([(1, 1, 1, True), (2, 1, 2, False), *rows])
    ]

    def read_rows(rows):
        return read_log(pl.DataFrame(rows, ["user", "item", "ts", "click", "rank"], orient="row"))

    events = read_rows(rows).events()
    grouped = list_impressions(events)
    for index, expected in ((1, rows), (2, [row for row in rows if row[3]])):
        actual = Counter((entry[0], item) for entry in grouped for item in entry[index])
        assert actual == Counter((str(user), str(item)) for user, item, *_ in expected)
    assert events == parse_events(events, rating_scale=5)
    assert [event.time for event in events] == sorted(event.time for event in events)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(impressions, "_ROWS_PER_PARTITION", 4)
        shuffled = read_rows(random.sample(rows, len(rows)))
    assert [event for chunk in shuffled.chunks(chunk_size) for event in chunk] == events


@pytest.mark.parametrize(
    ("ratings", "expected"), [((4, 4, 5), [None]), (("", 4, 0), [4]), ((2, 4, 0), [2, 4])]
)
def test_rating_beside_a_label_is_read_only_if_it_is_the_users(ratings, expected, read_content):
    rows = [("u", n, n, int(n == 1), rating) for n, rating in enumerate(ratings)]
    log = read_content(join_rows("user,item,ts,label,rating", rows))
    assert (list_column(log, "value"), log.impression_count) == (expected, 3)


def test_label_flag_that_names_no_shown_item_is_rejected(read_content):
    with pytest.raises(InputError, match="which were clicked"):
        read_content("user,ts,items,hit\nu,1,p1|p2,1\nu,2,p3|p4,0\n", label="hit")
