"""A column takes a role only if its values fit, and none that matters is ignored silently."""

import pytest

from slatestream import InputError
from slatestream.logs import read_log
from tests.logs.support import START, join_notes, join_rows, list_column

MARCH_13 = 1_710_288_000


def add_columns(header, cells):
    """Return a log with a user, an item, a time and the given cells in each row."""
    rows = [(f"u{n % 3}", f"i{n}", START + n, cell) for n, cell in enumerate(cells)]
    return join_rows(f"user_id,item_id,ts,{header}", rows)


@pytest.mark.parametrize(
    ("name", "kept", "returned"),
    [
        *(("Quantity", "2", "-1"), ("qty", "0", "-2.0"), ("Lineitem quantity", "", "3-")),
        *(("amount", "$4.00", "($4.00)"), ("returned", "no", "yes"), ("is_refunded", 0, 1)),
        *(("order_status", "Shipped", "Cancelled"), ("cancelled_at", "NULL", "2024-03-13")),
    ],
)
def test_returns_are_ignored_and_counted(name, kept, returned, read_content):
    log = read_content(add_columns(name, [kept, returned, kept]), strict=True)
    assert log.items == ["i0", "i2"]
    assert log.skipped["an ignored event type"].count == 1


def test_returns_can_be_kept_or_redefined(read_content):
    content = add_columns("quantity", [1, -1])
    assert len(read_content(content, quantity="none")) == 2
    assert list_column(read_content(content, type=("return=dislike",)), "value") == [None, 0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("dislike", [0, 1]),
        ("is_disliked", ["", "TRUE"]),
        ("feedback", ["like", "thumbs down"]),
        ("event,reaction", ["view,", "view,dislike"]),
        ("event,not_interested", ["purchase,0", "purchase,1"]),
    ],
)
def test_dislikes(header, cells, read_content):
    assert list_column(read_content(add_columns(header, cells)), "value") == [None, 0]


def test_flag_column_takes_its_meaning_from_the_type_option(read_content):
    log = read_content(add_columns("skipped,purchased", ["0,1", "1,0"]), type=("skipped=dislike",))
    assert log.interactions.select("value", "is_purchase").rows() == [(None, True), (0, False)]


def test_event_value_is_the_rating_of_rating_events(read_content):
    log = read_content(add_columns("EVENT_TYPE,EVENT_VALUE", ["RATING,9", "Rate,2", "WATCH,640"]))
    assert (list_column(log, "value"), log.rating_scale) == ([9, 2, None], 10)
    assert "The value of 1 event is not read" in join_notes(log)


def test_boolean_ratings(read_content):
    log = read_content(add_columns("is_recommended", ["true", "false"]))
    assert (list_column(log, "value"), log.rating_scale) == ([1, 0], 1)


def test_ratings_that_are_mostly_zero_need_the_flag(read_content):
    content = add_columns("rating", [0, 0, 8] * 8)
    with pytest.raises(InputError, match=r"67% of the ratings are 0.*--unrated 0"):
        read_content(content)
    assert list_column(read_content(content, unrated="0"), "value")[:3] == [None, None, 8]
    assert list_column(read_content(content, unrated="none"), "value")[:3] == [0, 0, 8]


@pytest.mark.parametrize(
    ("name", "cells", "flag"),
    [
        ("long_view", [0, 1], "--label"),
        ("dislike", ["", "x"], "--label"),
        ("Menge", [2, -1], "--quantity"),
        ("play_count", [3, 40], "--weight"),
        ("event_value", [3, 4], "--rating"),
        ("kind", ["buy", "peek"], "--event-type"),
    ],
)
def test_unread_column_is_reported(name, cells, flag, read_content):
    notes = read_content(add_columns(name, cells)).notes
    assert any(f"not read: {name!r}" in note and flag in note for note in notes)


def test_event_types_are_recognized_in_a_numbered_column(read_content):
    log = read_content(f"1,5,9,pv,{START}\n1,5,9,buy,{START + 1}\n", user="1", item="2", time="5")
    assert list_column(log, "is_purchase") == [False, True]


def test_file_names_are_event_types(write_file, tmp_path):
    for time, name in enumerate(["views_01.csv", "purchases.csv", "dislikes.csv"]):
        write_file(f"user,item,ts\nu,i,{time}\n", f"orders/{name}")
    rows = read_log(tmp_path / "orders").interactions.select("value", "is_purchase").rows()
    assert rows == [(None, False), (None, True), (0, False)]


def test_average_rating_and_review_title_describe_no_event_or_item(read_content):
    rows = [(n, n % 6, START + n, 3.1 + n % 6 / 5, f"Review {n}") for n in range(18)]
    log = read_content(join_rows("user_id,item_id,ts,rating,title", rows))
    assert (set(list_column(log, "value")), log.catalogue) == ({None}, {})
    assert "not read: 'rating'" in join_notes(log)


def test_title_is_the_commonest_description_of_the_valid_rows(read_content):
    rows = [("u", "a", 1, "MUG"), ("v", "a", 2, "MUG"), ("w", "a", 3, "mug?")]
    rows += [("", "a", 4, "wet")] * 3
    assert read_content(join_rows("user,sku,ts,Description", rows)).catalogue["a"].title == "MUG"


def test_title_is_the_commonest_across_files(write_file):
    first = write_file("user,sku,ts,title\nu,a,1,Mug\nv,a,2,Mug\n")
    second = write_file("user,sku,ts,title\nw,a,3,mug?\n", "second.csv")
    assert read_log([first, second]).catalogue["a"].title == "Mug"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("postcode", [1000, 2000]),
        ("track_number", [1, 2]),
        ("page", [1, 2]),
        ("items", [3, 4]),
        ("video", [0, 1]),
    ],
)
def test_column_that_is_not_an_item(name, cells, read_content):
    rows = [("u", START, cell, f"/a/{cell}") for cell in cells]
    assert read_content(join_rows(f"user,ts,{name},url", rows)).items == [f"/a/{c}" for c in cells]
    with pytest.raises(InputError, match=r"no item column.*--item"):
        read_content(join_rows(f"user,ts,{name},other", rows))


def test_column_that_is_not_a_user(read_content):
    with pytest.raises(InputError, match=r"no user column.*do not fit.*--user"):
        read_content("device,member,item,ts\nmobile,true,a,1\ndesktop,false,b,2\n")


@pytest.mark.parametrize(
    ("header", "cells", "seconds"),
    [
        ("day,month,year", "13,3,2024", 0),
        ("Year,Month,Day", "2024,March,13", 0),
        ("date_day,date_month,date_year,date_hour,date_minute", "13,3,2024,1,5", 3_900),
        ("fecha", "13/03/2024", 0),
        ("logged,birth_date", "2024-03-13,1990-01-01", 0),
        ("zeit,phone", f"{MARCH_13 + 7},1234567890", 7),
        ("seen,price", "45364.375,45000", 32_400),
        ("day,visit_start", "13,2024-03-13", 0),
        ("time,date", "95,2024-03-13", 0),
        ("order_date,order_time,ship_date", "2024-03-13,01:00,2024-03-20", 3_600),
        ("Datum,Uhrzeit,Duration", "13.03.2024,02:00,03:15", 7_200),
        ("date,hour", "20240313,3", 10_800),
        ("timestamp", "2024031304", 14_400),
    ],
)
def test_time_columns(header, cells, seconds, read_content):
    assert list_column(read_content(f"user,item,{header}\nu,i,{cells}\n"), "time") == [
        MARCH_13 + seconds
    ]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("day", "13", "no time column: the values of 'day' do not fit"),
        ("signup_date", "2024-03-13", "no time column"),
        ("start,end", "2024-03-13,2024-03-14", "'start' or 'end'"),
    ],
)
def test_unknown_time_is_rejected(header, cells, message, read_content):
    with pytest.raises(InputError, match=f"{message}.*--time.*Its columns are 'user'"):
        read_content(f"user,item,{header}\nu,i,{cells}\n")


def test_error_lists_all_the_columns(read_content):
    names = [f"field {n}" for n in range(60)]
    with pytest.raises(InputError, match=r"'field 0'.*'field 59'"):
        read_content(join_rows(",".join(["user", "ts", *names]), [range(62)]))


def make_anonymous_log(placeholder, session_column):
    rows = [(placeholder if n < 18 else n // 3, n // 3, f"i{n}", START + n) for n in range(30)]
    return join_rows(f"user_id,{session_column},item_id,ts", rows)


@pytest.mark.parametrize("placeholder", ["NA", "0", "a99f", ""])
def test_anonymous_visitors_are_identified_by_session(placeholder, read_content):
    log = read_content(make_anonymous_log(placeholder, "session_id"), strict=True)
    assert log.users == ["6", "7", "8", "9", *(f"anonymous:{n}" for n in range(6))]


@pytest.mark.parametrize("placeholder", ["NA", "a99f"])
def test_dominant_user_without_sessions_needs_the_flag(placeholder, read_content):
    content = make_anonymous_log(placeholder, "other")
    with pytest.raises(InputError, match=f"'{placeholder}' owns 60%.*--anonymous.*'other'"):
        read_content(content)
    assert len(read_content(content, anonymous="none").users) == 5
    log = read_content(content, anonymous=placeholder, strict=True)
    assert (len(log), log.skipped["an anonymous user"].count) == (12, 18)


def test_dominant_one_of_few_users_is_only_reported(read_content):
    log = read_content(
        join_rows("user,item,ts", [("ann" if n else "bob", n, n) for n in range(30)])
    )
    assert log.users == ["ann", "bob"]
    assert "'ann' owns 97% of the log" in join_notes(log)


def test_files_that_are_read_alike_share_a_note(write_file, tmp_path):
    for number in range(12):
        write_file(add_columns("flag", [0, 1]) + "é,i,1,0\n" * (number == 3), f"{number:02}.csv")
    for number in range(2):
        write_file(f"item_id,title\ni{number},T\n", f"items{number}.csv")
    notes = read_log(tmp_path).notes
    assert [
        note.removeprefix(str(tmp_path))[1:].partition(":")[0] for note in notes if ".csv" in note
    ] == [
        "00.csv and 11 more files",
        "items0.csv and 1 more file",
    ]
    assert sum("'flag'" in note for note in notes) == 1


def test_flag_column_may_have_missing_values(read_content):
    log = read_content(add_columns("dislike", ["NA", 1, 0]))
    assert list_column(log, "value") == [None, 0, None]
