"""Hash maps, expiry, and search in a large catalogue."""

import random

import numpy as np
import pytest

from slatestream import Recommender
from slatestream.models.retrieval import search
from slatestream.state.schema.sizes import HEAD_SIZE
from tests.engine.support import (
    assign_times,
    build_recommender,
    get_tables,
    get_workspace,
    make_click,
    make_clustered_events,
    make_item,
)


def test_every_choice_is_remembered_as_hash_maps_grow_and_are_reused():
    rng, chosen, events = random.Random(0), {}, []
    for _ in range(30_000):
        user = f"u{int(rng.random() ** 3 * 50)}"
        if rng.random() < 0.002:
            events.append({"type": "forget", "user": user})
            chosen.pop(user, None)
        else:
            events.append(make_click(user, f"i{rng.randrange(900)}"))
            chosen.setdefault(user, set()).add(events[-1]["item"])
    recommender = build_recommender(assign_times(events), effort=0.01, repeats=False)
    for user, names in chosen.items():
        offered = recommender.recommend(user, 1_000).items
        assert set(offered) == {f"i{n}" for n in range(900)} - names


def test_expiry_caps_the_tables_and_keeps_what_is_active():
    def make_transient_events(first):
        """Users and items that come and go, and one of each that stays."""
        for n in range(first, first + 40_000):
            yield (
                make_click("loyal", "staple")
                if n % 100 == 0
                else make_click(f"u{n // 7}", f"i{n // 10}")
            )

    recommender = Recommender(user_expiry=30_000, item_expiry=30_000, effort=0.05)
    sizes, tables = [], recommender._tables
    for first in (0, 40_000, 80_000):
        recommender.learn(assign_times(make_transient_events(first), start=10.0 * first))
        sizes.append((tables.users.size, tables.items.size))
    assert sizes[2] == pytest.approx(sizes[0], rel=0.1)
    assert recommender.user("u1") is None and recommender.item("i1") is None
    assert recommender.user("loyal").events == recommender.item("staple").clicks == 1_200
    assert all(map(recommender.item, recommender.recommend("loyal", 1_000).items))


def test_a_new_item_in_an_expired_row_is_not_taken_for_seen():
    events = [make_click("loyal", f"i{n // 20}") for n in range(40_000)]
    events[1::2] = [make_click("other", f"j{n // 10}") for n in range(20_000)]
    recommender = build_recommender(
        assign_times(events, step=60), item_expiry=100_000, effort=0.05, repeats=False
    )
    alive = {f"j{n}" for n in range(2_000) if recommender.item(f"j{n}")}
    assert 50 < len(alive) < 1_000
    assert set(recommender.recommend("loyal", 1_000).items) == alive


@pytest.fixture(scope="module")
def large():
    padding = [make_item(f"x{n}", "padding") for n in range(search.MAX_EXHAUSTIVE_ITEMS)]
    busy = [make_click(f"v{n}", f"x{n % HEAD_SIZE}") for n in range(12 * HEAD_SIZE)]
    return build_recommender(
        assign_times(padding + make_clustered_events(600, 40) + busy), effort=0.5
    )


def test_search_finds_the_best_items_outside_the_head(large):
    """The head is always scanned, so only the 28,800 other items show what the search finds."""
    tables, recalls = get_tables(large), []
    embeddings = tables.item_embeddings.get_used_rows()
    for user in range(40):
        seen = [tables.items.rows_by_id[entry.item] for entry in large.user(f"u{user}").history]
        tail = np.setdiff1d(np.flatnonzero(~embeddings["is_in_head"]), seen)
        large.recommend(f"u{user}")
        workspace = get_workspace(large)
        scores = embeddings["vector"][tail] @ workspace.context.query["vector"]
        best_rows = tail[np.argsort(-scores)[:20]]
        recalls.append(np.isin(best_rows, workspace.scan.items[: workspace.scan.count]).mean())
    assert np.mean(recalls) > 0.98


def test_a_searched_slate_is_as_relevant_as_a_scanned_one(large, monkeypatch):
    """Near ties make the items differ, since the retrieval score is normalized over the scan."""
    users = [f"u{n}" for n in range(40)]
    searched = [slate.items for slate in large.recommend_many(users)]
    monkeypatch.setattr(search, "MAX_EXHAUSTIVE_ITEMS", 10**9)
    scanned = [slate.items for slate in large.recommend_many(users)]
    assert sum(len({*a} & {*b}) for a, b in zip(searched, scanned, strict=True)) > 0.7 * 400
    found, best = (
        sum(
            sum(large.rerank(user, items).scores) for user, items in zip(users, slates, strict=True)
        )
        for slates in (searched, scanned)
    )
    assert found > 0.98 * best
    found, best = (
        sum(name[0] == "abcd"[n % 4] for n, slate in enumerate(slates) for name in slate)
        for slates in (searched, scanned)
    )
    assert found >= 0.95 * best > 100


def test_a_reloaded_index_finds_the_same(large, tmp_path):
    large.save(tmp_path / "model")
    loaded = Recommender.load(tmp_path / "model")
    assert loaded.recommend("u3", 100) == large.recommend("u3", 100)
    assert loaded.similar("x30000") == large.similar("x30000")


def test_new_and_hidden_items_take_effect_at_once(large):
    best = large.recommend("u0").items
    large.learn([{"type": "item", "item": name, "hidden": True} for name in best])
    assert not {*best} & {*large.recommend("u0", exploration=5).items}
    large.learn([make_item("new", "rare")])
    assert large.recommend("u0", categories=["rare"]).items == ["new"]
    slates = large.recommend_many([f"u{n}" for n in range(100)], exploration=1)
    assert any("new" in slate.items for slate in slates)
