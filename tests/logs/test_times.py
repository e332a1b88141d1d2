import time
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import InputError
from slatestream.logs import ReadOptions, read_log

AFTERNOON = datetime(2024, 1, 31, 15, 4, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 1, 31, tzinfo=UTC).timestamp()


def make_time_log(*times):
    return "user,item,time\n" + "".join(f'u,i,"{time}"\n' for time in times)


TIME_FORMATS = {
    AFTERNOON: [
        *("1706713445", "1706713445000", "1706713445000000", "1706713445000000000"),
        *("1.706713445e9", "1 706 713 445", "20240131150405", "45322.62783564815"),
        *("2024-01-31T15:04:05", "2024-01-31 15:04:05", "2024-01-31T15:04:05Z"),
        *("2024-01-31T20:34:05+05:30", "2024-01-31 10:04:05-05", "2024-01-31 15:04:05 UTC"),
        *("2024-01-31 16:04:05 +0100", "2024-02-01T00:04:05+09:00[Asia/Tokyo]", "20240131T150405Z"),
        *("31/01/2024 15:04:05", "1/31/2024 3:04:05 PM", "1/31/24, 3:04:05\u202fp.m."),
        *("31.01.2024 15:04:05", "31-01-24 15:04:05", "2024/01/31 15:04:05"),
        *("2024年1月31日 15:04:05", "31 Jan 2024 15:04:05", "31-JAN-24 03:04:05 PM"),
        *("January 31st, 2024 at 3:04:05 pm", "Wed, 31 Jan 2024 15:04:05 GMT"),
        *("Wed Jan 31 15:04:05 +0000 2024", "31/Jan/2024:08:04:05 -0700"),
        "Wed Jan 31 2024 16:04:05 GMT+0100 (Central European Standard Time)",
    ],
    AFTERNOON + 0.123: [
        *("1706713445.123", "1706713445,123", "1706713445123", "1706713445123000000"),
        *("2024-01-31T15:04:05.123Z", "2024-01-31 15:04:05.123000000", "31.01.2024 15:04:05,123"),
    ],
    MIDNIGHT: [
        "2024-01-31",
        "20240131",
        "31/1/2024",
        "Jan 31, 2024",
        "45322",
        "1/31/2024 12:00 AM",
    ],
    MIDNIGHT + 12 * 3600: ["1/31/2024 12:00 PM", "2024-01-31T12:00"],
}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(text, seconds) for seconds in TIME_FORMATS for text in TIME_FORMATS[seconds]],
)
def test_time_format(text, seconds, read_content):
    assert read_content(make_time_log(text)).interactions["time"].to_list() == [seconds]


def test_time_formats_may_be_mixed(read_content):
    log = read_content(
        make_time_log("2024-01-31T15:04:05Z", "31 Jan 2024 15:04:05", "1706713445"), strict=True
    )
    assert log.interactions["time"].to_list() == [AFTERNOON] * 3


def test_close_times_stay_apart(read_content):
    times = read_content(make_time_log(1706713445002, 1706713445001, 1706713446000)).interactions[
        "time"
    ]
    assert times.to_list() == [1706713445.001, 1706713445.002, 1706713446]


def test_times_from_zero_are_seconds(read_content):
    assert (
        read_content(make_time_log(0, 40_000, 45_000, 90_000)).interactions["time"].max() == 90_000
    )


def test_date_and_time_in_two_columns(read_content):
    log = read_content("Date,Time,user,item\n31/01/2024,3:04:05 PM,u,i\n")
    assert log.interactions["time"].to_list() == [AFTERNOON]


def test_swappable_dates_need_the_flag(read_content):
    content = make_time_log("01/02/2024", "03/03/2024")
    with pytest.raises(InputError, match=r"day and month.*01/02/2024.*--date-order"):
        read_content(content)
    assert read_content(content, date_order="dmy").interactions["time"][0] == MIDNIGHT + 86_400
    assert read_content(content, date_order="mdy").interactions["time"][0] == MIDNIGHT - 29 * 86_400


def test_one_date_in_another_file_settles_the_order(write_file):
    log = read_log(
        [write_file(make_time_log("01/02/2024")), write_file(make_time_log("01/31/2024"), "b.csv")]
    )
    assert log.interactions["time"].to_list() == [MIDNIGHT - 29 * 86_400, MIDNIGHT]


def test_dates_in_both_orders_need_the_flag(read_content):
    content = make_time_log("31/01/2024", "30/01/2024", "01/29/2024")
    with pytest.raises(InputError, match=r"day first.*--date-order"):
        read_content(content)
    assert read_content(content, date_order="dmy").skipped["an unreadable time"].count == 1


@pytest.mark.parametrize("good", ["1706713445", "1706713445000", "2024-01-31T15:04:05Z"])
@pytest.mark.parametrize(
    "bad", ["soon", "NaN", "inf", "1e300", "2024-02-30", "2024-01-31 25:00", "31 Jan 2024 9:00 EST"]
)
def test_unreadable_time_is_skipped(good, bad, read_content):
    log = read_content(make_time_log(good, bad, good))
    assert log.interactions["time"].to_list() == [AFTERNOON] * 2
    assert log.skipped["an unreadable time"].places[0].endswith("line 3")


@pytest.mark.parametrize(
    ("usual", "stray"),
    [(1706713445, 1706713445000), (1706713445000, 1706713445), ("2024-01-31", 5)],
)
def test_time_in_another_unit_is_not_misread(usual, stray, read_content):
    assert read_content(make_time_log(usual, stray, usual)).skipped["an unreadable time"].count == 1


def test_year_9999_is_kept_and_warned_about(read_content):
    log = read_content(make_time_log(1706713445, 253402300799, 1706713446))
    assert log.interactions["time"].to_list() == [1706713445, 1706713446, 253402300799]
    assert "The time of 1 event is after the year 2100." in log.notes


def test_unit_and_format_flags(read_content):
    assert read_content(make_time_log(1500), time_unit="ms").interactions["time"][0] == 1.5
    assert read_content(make_time_log(45322), time_unit="s").interactions["time"][0] == 45322
    assert (
        read_content(make_time_log("2024|031"), time_format="%Y|%j").interactions["time"][0]
        == MIDNIGHT
    )


def test_row_order_is_taken_only_when_asked_for(read_content):
    content = "user,item\nb,x\na,y\nc,z\n"
    with pytest.raises(InputError, match=r"no time column.*--time row"):
        read_content(content)
    assert read_content(content, time="row").interactions["user"].to_list() == ["b", "a", "c"]


def test_machine_zone_changes_nothing(read_content, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5EDT")
            time.tzset()
            log = read_content(make_time_log("2024-01-31 15:04:05", "31 Jan 2024 15:04:05"))
    finally:
        time.tzset()
    assert log.interactions["time"].to_list() == [AFTERNOON] * 2


@pytest.mark.parametrize("text", ["May", "Jan 2024", "15:04", "31 Jan", "2024-01-31 15:04 CET"])
def test_incomplete_date_is_not_completed(text, read_content):
    log = read_content(make_time_log("2024-01-31", text, "2024-01-31"))
    assert log.skipped["an unreadable time"].count == 1


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2068, 12, 31)), min_size=1, max_size=5),
    st.sampled_from(
        [
            *(("%d/%m/%Y %H:%M:%S", "dmy"), ("%m/%d/%y %I:%M:%S %p", "mdy")),
            *(("%Y/%m/%d %H:%M:%S", "dmy"), ("%d-%b-%y %H:%M:%S", "mdy")),
            *(("%A, %B %d, %Y %I:%M:%S%p", "dmy"), ("%H:%M:%S %d.%m.%Y", "dmy")),
        ]
    ),
)
def test_what_strftime_writes_is_read_back(times, format_and_order):
    time_format, order = format_and_order
    frame = pl.DataFrame({"user": "u", "item": "i", "time": [f"{t:{time_format}}" for t in times]})
    actual = read_log(frame, ReadOptions(date_order=order)).interactions["time"].to_list()
    assert actual == sorted(t.replace(microsecond=0, tzinfo=UTC).timestamp() for t in times)
