"""What the reader does when it cannot know, or a row cannot be used."""

import pytest

from slatestream import InputError, limits
from slatestream.logs import delimited

HEADER = "user,item,time,rating\n"
GOOD = "".join(f"u{n % 3},i{n},{n},4\n" for n in range(20))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (",i,1,4", "no user"),
        ("u, ,1,4", "no item"),
        ("Total", "no item"),
        ("u,i,,4", "no time"),
        ("u,i,never,4", "an unreadable time"),
        ("u,i,1,good", "an unreadable rating"),
        ("u,i,1,NaN", "an unreadable rating"),
        ("u,i,1,inf", "an unreadable rating"),
        ("u,i,1,-1", "a rating outside 0 to 5"),
        ("u,i,1,99", "a rating outside 0 to 5"),
        ("u,i,1,4,5", "more fields than the header"),
        ("u" * (limits.MAX_ID_LENGTH + 1) + ",i,1,4", "an id of over 512 characters"),
    ],
)
def test_bad_row_is_skipped_or_stops_a_strict_read(row, reason, read_content):
    content = f"{HEADER}{GOOD}{row}\n{GOOD}"
    log = read_content(content)
    assert (len(log), log.skipped_rows, list(log.skipped)) == (40, 1, [reason])
    assert log.users == ["u0", "u1", "u2"]
    with pytest.raises(InputError, match=f"line 22 has {reason}"):
        read_content(content, strict=True)


def test_strict_names_the_earliest_error(read_content):
    with pytest.raises(InputError, match="line 2 has an unreadable time"):
        read_content(f"{HEADER}u,i,never,4\n,i,1,4\n{GOOD}", strict=True)


@pytest.mark.parametrize("block", [1, 1 << 20])
def test_line_numbers_are_the_editors(block, read_content, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    log = read_content(
        'Title\r\n\r\nuser,item,time,note\r\na,x,1,"two\r\nlines"\r\n\r\n,x,2,\r\nb,x,3,\r\n'
    )
    assert log.skipped["no user"].places[0].endswith("log.csv line 7")


def test_only_the_first_few_locations_are_kept(read_content):
    (note,) = read_content(HEADER + ",i,1,4\n" * 7 + GOOD).skip_notes()
    assert note.startswith("Skipped 7 rows: no user (")
    assert note.endswith("log.csv line 2, 3, 4, 5, 6, ...).")


def test_damaged_json_line_costs_that_line_alone(read_content):
    good = '{"user": "u", "item": "i", "time": 1, "price": NaN}\n'
    log = read_content('{"user": "u", "it\n' + good * 2 + "\n[1]\n" + good)
    assert len(log) == 3
    assert [location[-6:] for location in log.skipped["no valid JSON object"].places] == [
        "line 1",
        "line 5",
    ]


def test_empty_rating_is_a_click(read_content):
    assert read_content(HEADER + "u,i,1,\nu,j,2,3\n").interactions["value"].to_list() == [None, 3]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (" \n\n", {}, "is empty"),
        ("[]", {}, "is empty"),
        (HEADER, {}, "is empty: it has column names, and no rows"),
        (HEADER + "u,i,x,4\n" * 21 + GOOD, {}, "most rows.*21 rows: an unreadable time.*--time"),
        ("user_id,CustomerID,item,time\n1,2,3,4\n", {}, "'user_id' or 'CustomerID'.*--user"),
        ("user,sku,product_id,time\n1,2,3,4\n", {}, "'sku' or 'product_id'.*--item"),
        ("who,item,time\n1,2,3\n", {}, "no user column.*--user.*'who', 'item', 'time'"),
        ("1,2,3\n4,5,6\n", {}, "no user column.*'1', '2', '3'"),
        (HEADER + GOOD, {"item": "thing"}, "no column 'thing' for --item"),
        (HEADER + GOOD, {"user": "item", "item": "item"}, "different columns"),
        (HEADER + "u,i,1,250\n", {}, "--rating-scale"),
        (HEADER + GOOD, {"rating_scale": 0}, "--rating-scale"),
        (HEADER + GOOD, {"encoding": "zip"}, "--encoding"),
        (HEADER + GOOD, {"time_format": "%Q"}, "--time-format"),
        (HEADER + GOOD, {"type": ("buy=lots",)}, "NAME=WEIGHT"),
    ],
)
def test_message_names_the_cause(content, options, message, read_content):
    with pytest.raises(InputError, match=message):
        read_content(content, **options)


@pytest.mark.parametrize(
    ("row", "count", "message"),
    [
        ("u,i{0},{0}", 30, "single user, 'u'"),
        ("u{0},i,{0}", 30, "single item, 'i'"),
        ("u{0},i{0},5", 30, "same timestamp"),
        ("u{0},i{0},{0}", 3, "too small to score: it has 3 events"),
    ],
)
def test_unscorable_log_is_explained(row, count, message, read_content):
    assert (
        message
        in read_content("user,item,time\n" + "\n".join(map(row.format, range(count)))).unscorable
    )


def test_ordinary_log_is_scorable(read_content):
    assert read_content(HEADER + GOOD).unscorable is None


@pytest.mark.parametrize(
    ("ratings", "scale"), [("0 1", 1), ("1 3", 5), ("2 7 8", 10), ("40 90", 100)]
)
def test_rating_scale(ratings, scale, read_content):
    log = read_content(HEADER + "".join(f"u,i,1,{rating}\n" for rating in ratings.split()))
    assert (log.rating_scale, log.skipped) == (scale, {})


def test_damaged_ids_are_warned_about(read_content):
    notes = " ".join(read_content("user,item,time\nAnn,8.84530E+18,1\nann,5,2\n").notes)
    assert "such as 8.84530E+18, were rounded" in notes
    assert "'Ann' and 'ann' are different users" in notes
