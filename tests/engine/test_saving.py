import os
import random
import zipfile

import pytest

from slatestream import InputError, Recommender, StateError
from tests.engine.support import (
    build_recommender,
    export_state,
    make_click,
    make_mixed_events,
    make_rating,
)

SETTINGS = [{"repeats": True, "prior": "katz"}, {"user_expiry": 2_000, "item_expiry": 9_000}]


@pytest.fixture
def path(tmp_path):
    build_recommender(make_mixed_events(300)).save(tmp_path / "model.slate")
    return tmp_path / "model.slate"


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_a_loaded_recommender_resumes_exactly(seed, settings, path):
    events = make_mixed_events(20_000 if "user_expiry" in settings else 2_000, seed, items=400)
    cut = random.Random(seed).randrange(len(events))
    original = build_recommender(events[:cut], **settings)
    original.save(path)
    loaded = Recommender.load(path)
    assert loaded.recommend("u1", exploration=1) == original.recommend("u1", exploration=1)
    for each in (original, loaded):
        each.learn(events[cut:])
    assert export_state(loaded) == export_state(original)


@pytest.mark.parametrize("settings", SETTINGS)
def test_changes_add_up_to_the_state(settings):
    events = make_mixed_events(20_000 if "user_expiry" in settings else 3_000, items=400)
    learner = Recommender(**settings)
    stored = learner.changes()
    replica = Recommender.restore(stored)
    for first in range(0, len(events), 37):
        learner.learn(events[first : first + 37])
        changes = learner.changes()
        replica.apply(changes)
        for name, rows in changes.items():
            stored.setdefault(name, {}).update(rows)
    restored = Recommender.restore(stored)
    assert replica.recommend("u1") == learner.recommend("u1")
    assert export_state(restored) == export_state(learner)
    for each in (learner, replica):
        each.learn(make_mixed_events(500, seed=1))
    assert export_state(replica) == export_state(learner)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(path, kept):
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(StateError, match="truncated"):
        Recommender.load(path)


def test_a_flipped_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(StateError, match="damaged"):
        Recommender.load(path)


@pytest.mark.parametrize(
    ("member", "text", "message"),
    [
        ("data.pkl", "", "not slatestream state"),
        ("header", '{"format": "slatestream", "version": 999}', "newer slatestream"),
    ],
)
def test_a_foreign_or_newer_file(path, member, text, message):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, text)
    with pytest.raises(StateError, match=message):
        Recommender.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        build_recommender([make_click("u", "a")]).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_settings_are_kept_unless_overridden(path):
    build_recommender([make_rating("u", "a", 9)], rating_scale=10, seed=3).save(path)
    settings = Recommender.load(path, diversity=2).settings
    assert (settings.seed, settings.diversity) == (3, 2)
    with pytest.raises(InputError, match="rating_scale of 10"):
        Recommender.load(path, rating_scale=5)
