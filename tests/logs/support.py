"""Builders and summaries that the tests of the log reader share."""

import json

from slatestream.events import Click, Impression, Rating

START = 1_700_000_000


def join_rows(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def encode_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def list_impressions(events):
    """Return the user, the shown items and the clicked items of each impression."""
    impressions = {}
    for event in events:
        if isinstance(event, Impression):
            assert event.slate not in impressions
            impressions[event.slate] = (event.user, event.items, [])
        elif isinstance(event, Click | Rating) and event.slate:
            user, shown, clicked = impressions[event.slate]
            assert user == event.user
            assert event.item in shown
            clicked.append(event.item)
    return [(user, shown, sorted(clicked)) for user, shown, clicked in impressions.values()]


def list_column(log, name):
    return log.interactions[name].to_list()


def join_notes(log):
    return "\n".join(log.notes + log.skip_notes())
