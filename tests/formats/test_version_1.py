"""A version 1 model with every kind of row holds what it held in release 0.1.0.

That release wrote `version-1-profiles.tar.xz`. Its `expected.json` holds the events that the
model learned, and that release's own answers, before and after it learned the `later` events.
Its `forgotten.slate` is a model whose only user was forgotten.
"""

import json
import tarfile
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import pytest
import xxhash
from numpy.lib.format import descr_to_dtype

from slatestream import Recommender, StateError
from slatestream.state.checkpoint import needs_migration
from slatestream.state.migrations.version_1 import read_layout
from tests.engine.support import close_windows, export_state, get_workspace, make_click
from tests.server.support import USERS


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version-1")
    with tarfile.open(Path(__file__).with_name("version-1-profiles.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def expected(directory):
    return json.loads((directory / "expected.json").read_text())


def read_rows(path):
    """Return a model as that release's `changes()` did."""
    with zipfile.ZipFile(path) as archive:
        rows = {"header": {0: archive.read("header")}}
        for member in archive.namelist()[1:]:
            block = zip(*msgspec.msgpack.decode(archive.read(member)), strict=True)
            rows.setdefault(member.partition("/")[0], {}).update(block)
    return rows


@pytest.fixture
def rows(directory):
    return read_rows(directory / "model.slate")


def test_users_and_items_are_the_releases(directory, expected):
    recommender = Recommender.load(directory / "model.slate")
    stats = msgspec.to_builtins(recommender.stats())
    assert {name: stats[name] for name in expected["stats"]} == expected["stats"]
    for name, view in expected["items"].items():
        found_view = msgspec.to_builtins(recommender.item(name))
        assert found_view.pop("categories") == view.pop("categories")
        assert (found_view.pop("properties"), found_view.pop("purchases")) == ({}, 0)
        assert {field: found_view[field] for field in view} == pytest.approx(view)
    for name, (view, _) in expected["users"].items():
        found_view = msgspec.to_builtins(recommender.user(name))
        assert found_view.pop("preferences") == pytest.approx(view.pop("preferences"))
        assert found_view.pop("diffused").keys() == view.pop("diffused").keys()
        assert found_view == view | {"aliases": []}


def test_diffusion_uses_the_releases_counts_of_likes(tmp_path):
    """The release took one step, so its own results are no reference. Its stored counts are."""
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extract("model.slate", tmp_path, filter="data")
    rows, recommender = (
        read_rows(tmp_path / "model.slate"),
        Recommender.load(tmp_path / "model.slate"),
    )
    dtypes = {name: descr_to_dtype(descr) for name, descr in read_layout().records.items()}
    stored = [msgspec.msgpack.decode(payload) for _, payload in sorted(rows["categories"].items())]
    names, count = [name for name, *_ in stored], len(stored)
    pair_counts, like_totals = np.zeros((count, count)), np.zeros(count)
    for row, payload in rows["coliked"].items():
        (record,) = np.frombuffer(payload, dtypes["coliked"])
        np.add.at(pair_counts[:, row], record["keys"], record["weights"])
        like_totals[row] = record["total"]
    assert pair_counts.any()
    matrix = pair_counts / (like_totals + 1)
    for user in USERS:
        view = recommender.user(user)
        entries = get_workspace(recommender).context.preferences.categories[:count]
        clicks, site = entries["click_count"], entries["global_weight"]
        first = matrix @ clicks
        reach = first + 2.5 * (clicks == 0) * (matrix @ (first * (first > 0.005 * first.sum())))
        lifts = (reach / max(reach.sum(), 1e-30) + 0.3 / count) / (
            like_totals / like_totals.sum() + 0.3 / count
        )
        spread = site * (lifts if reach.any() else 1)
        counts = 0.7 * clicks + 0.3 * clicks.sum() * spread / spread.sum() + 4 * site
        diffused = dict(zip(names, counts / counts.sum(), strict=True))
        assert view.diffused == pytest.approx(
            {name: diffused[name] for name in view.diffused}, rel=1e-4
        )


def test_the_migrated_rankers_score_as_the_releases_did(directory, expected):
    """The release's splines become a linear unit, so its scores are approximated."""
    recommender, pairs = Recommender.load(directory / "model.slate"), []
    for name, (_, slate) in expected["users"].items():
        found = recommender.rerank(name, slate["items"])
        scores = dict(zip(found.items, found.scores, strict=True))
        pairs += zip(map(scores.get, slate["items"]), slate["scores"], strict=True)
    found_scores, release_scores = np.log(pairs).T
    assert np.corrcoef(found_scores, release_scores)[0, 1] > 0.97
    assert abs((found_scores - release_scores).mean()) < 0.2


def test_open_impressions_and_early_clicks_are_still_joined(directory, expected):
    recommender = Recommender.load(directory / "model.slate")
    recommender.learn(expected["later"])
    assert recommender.stats().clicked_by_position == expected["clicked_by_position"]
    counts = close_windows(recommender, recommender.stats().time + 86_400)
    assert list(counts) == expected["example_counts"]


def test_old_ids_mark_retries_but_never_stop_a_deletion(directory, expected):
    recommender = Recommender.load(directory / "model.slate")
    with_ids = [event for event in expected["events"] if "id" in event]
    assert recommender.learn(with_ids) == 0 and recommender.has_learned(with_ids[0]["id"])
    recommender.learn([with_ids[0] | {"type": "forget"}])
    assert recommender.user(with_ids[0]["user"]) is None


def test_what_forgotten_users_left_behind_is_removed(directory, tmp_path):
    digest = xxhash.xxh3_64_hexdigest(repr(("mail", "gone@example.org")).encode()).encode()
    Recommender.load(directory / "forgotten.slate").save(tmp_path / "migrated")
    for text in (digest, b"private-like"):
        assert text in (directory / "forgotten.slate").read_bytes()
        assert text not in (tmp_path / "migrated").read_bytes()


def test_new_changes_can_be_laid_over_the_old_rows(rows):
    recommender = Recommender.restore(rows)
    assert needs_migration(rows)
    with pytest.raises(StateError, match="version 1, which only `restore` migrates"):
        recommender.apply(rows)
    recommender.learn([make_click("new", "i1")])
    for name, changed_rows in recommender.changes().items():
        rows.setdefault(name, {}).update(changed_rows)
    assert export_state(Recommender.restore(rows)) == export_state(recommender)


@pytest.mark.parametrize("name", ["users", "items", "keys", "categories", "weights", "counters"])
def test_a_missing_table_is_refused(rows, name):
    del rows[name]
    with pytest.raises(StateError, match="damaged"):
        Recommender.restore(rows)


def test_a_row_number_outside_its_table_is_refused(rows):
    user, record, ledgers = msgspec.msgpack.decode(rows["users"][1])
    damaged = record[:11] + b"\x40" + record[12:]  # the high byte of the first history item
    rows["users"][1] = msgspec.msgpack.encode((user, damaged, ledgers))
    with pytest.raises(StateError, match="missing row of table 'items'"):
        Recommender.restore(rows)
