"""Incremental checkpoints always add up to a full one."""

import random
import re
from pathlib import Path

import pytest

import slatestream
from slatestream import Recommender
from slatestream.state import schema
from tests.engine.support import START, export_state, make_click, make_impression, make_mixed_events

SETTINGS = [
    {},
    {"repeats": True, "prior": "pagerank", "join_window": 100},
    {"user_expiry": 2_000, "item_expiry": 3_000},
]


def merge_changes(stored, changes):
    for name, rows in changes.items():
        stored.setdefault(name, {}).update(rows)


def assert_checkpoints_add_up(recommender, batches):
    """Compare after every batch, since a later write to a row would hide a missed one."""
    stored = recommender.changes()
    for batch in batches:
        recommender.learn(batch)
        merge_changes(stored, recommender.changes())
        full = export_state(recommender)
        assert [name for name in full if stored.get(name) != full[name]] == [], batch
    return stored


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(2))
def test_after_each_event_of_a_random_stream(settings, seed):
    events = make_mixed_events(700, seed, users=12, items=40)
    assert_checkpoints_add_up(Recommender(**settings), ([event] for event in events))


def test_in_every_table_with_a_bot_a_large_catalogue_and_purging():
    rng, recommender = (
        random.Random(0),
        Recommender(item_expiry=150_000, effort=0.05, scenarios={"home": {}}),
    )
    recommender.learn([make_click("bot", f"x{n % 50}", START) for n in range(2_000)])
    recommender.learn([{"type": "item", "item": "gone", "hidden": True, "time": START}])
    events = []
    for event in make_mixed_events(9_000, users=200, items=3_000):
        time, name = event["time"], f"tail{len(events) // 2}"
        events += [event, make_click(f"v{rng.randrange(300)}", name, time)]
        if rng.random() < 0.6:
            events.append(make_impression("bot", str(time), [name], START))
    batches = (events[first : first + 500] for first in range(0, len(events), 500))
    assert assert_checkpoints_add_up(recommender, batches).keys() >= schema.TABLES.keys()
    assert recommender._tables.items.size > 4_096 < recommender._tables.totals["item_count"]


def test_only_one_module_touches_the_flag():
    package = Path(slatestream.__file__).parent
    pattern = re.compile(r"\.dirty_flag|\"dirty_flag\"")
    users = [path.name for path in package.rglob("*.py") if pattern.search(path.read_text())]
    assert users == ["dirty.py"]
