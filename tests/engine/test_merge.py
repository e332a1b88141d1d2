"""`merge`: a visitor's id becomes another id of the user who logs in."""

import random

import pytest

from slatestream import Recommender
from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    close_windows,
    export_state,
    get_tables,
    make_click,
    make_clustered_events,
    make_impression,
    make_merge,
    make_purchase,
)

LATER = START + 100_000


def list_history(recommender, user):
    return [interaction.item for interaction in recommender.user(user).history]


@pytest.mark.parametrize("counts", [(0, 5), (5, 0), (5, 4), (50, 7), (7, 50), (40, 45)])
@pytest.mark.parametrize("ids", [("ann", "visitor"), ("visitor", "ann")])
def test_merged_visits_equal_those_under_one_id(counts, ids):
    rng = random.Random(0)
    items = rng.sample([f"{c}{n}" for c in "abcd" for n in range(30)], sum(counts))
    users = [user for user, count in zip(ids, counts, strict=True) for _ in range(count)]
    visits = assign_times(map(make_click, users, items, strict=True), LATER)
    background = make_clustered_events(size=30, categories=True)
    merged = build_recommender([*background, *visits, make_merge("ann", "visitor", LATER + 999)])
    single = build_recommender([*background, *(visit | {"user": "ann"} for visit in visits)])
    found, expected = merged.user("visitor"), single.user("ann")
    assert (found.user, found.aliases, found.events) == ("ann", ["visitor"], sum(counts))
    assert found.history == expected.history
    assert found.preferences == pytest.approx(expected.preferences, rel=1e-4)
    assert merged.stats().users == single.stats().users
    assert merged.recommend("visitor") == merged.recommend("ann")
    assert not set(merged.recommend("ann", 200).items) & set(items)


def test_interleaved_histories_are_ordered_by_time_and_later_events_follow():
    clicks = assign_times(make_click(["ann", "visitor"][n % 2], f"i{n}") for n in range(6))
    recommender = build_recommender([*clicks, make_merge("ann", "visitor", START + 60)])
    recommender.learn([make_click("visitor", "i6", START + 70)])
    assert list_history(recommender, "ann") == [f"i{n}" for n in range(6, -1, -1)]


def test_impressions_of_both_ids_are_still_joined():
    events = [make_impression(user, user, ["a", "b"]) for user in ("ann", "visitor")]
    events += [make_click("visitor", "b", START + 1, slate="visitor"), make_merge("ann", "visitor")]
    events += [make_click("ann", "a", START + 2, slate=slate) for slate in ("ann", "visitor")]
    recommender = build_recommender([*events, make_purchase("ann", "b", 7, START + 7200)])
    stats = recommender.stats()
    assert (stats.clicked_by_position[:2], stats.attributed_revenue) == ([2, 1], 7)
    assert close_windows(recommender, START + 86_400) == (4, 3)


def test_a_shared_device_follows_its_latest_login_and_mixes_no_histories():
    events = [make_click("tablet", "a"), make_merge("ann", "tablet"), make_click("bob", "b")]
    events += [make_merge("bob", "tablet"), make_click("tablet", "c")]
    recommender = build_recommender(assign_times(events))
    assert list_history(recommender, "ann") == ["a"] and not recommender.user("ann").aliases
    assert list_history(recommender, "bob") == ["c", "b"]


def test_a_late_merge_does_not_take_a_device_back():
    events = [make_merge("bob", "tablet", START), make_merge("bob", "tablet", START + 10)]
    recommender = build_recommender([*events, make_merge("ann", "tablet", START + 5)])
    assert recommender.get_user_id("tablet") == "bob"


@pytest.mark.parametrize(("click_time", "is_kept"), [(START, False), (START + 20, True)])
def test_a_merge_that_arrives_after_a_forget_removes_its_idle_source(click_time, is_kept):
    events = [
        make_click("visitor", "a", click_time),
        {"type": "forget", "user": "ann", "time": START + 10},
    ]
    recommender = build_recommender([*events, make_merge("ann", "visitor", START + 5)])
    assert recommender.user("ann") is None and (recommender.user("visitor") is not None) == is_kept


def test_chains_cycles_and_repeats_of_merges_give_one_user():
    events = [make_click(user, user) for user in "abc"]
    events += [make_merge(*pair) for pair in ("ba", "cb", "ac", "cc", "cb", "ad")]
    recommender = build_recommender(assign_times(events))
    assert recommender.stats().users == 1
    for user in "abcd":
        assert (recommender.user(user).user, recommender.user(user).aliases) == ("c", [*"abd"])
        assert list_history(recommender, user) == [*"cba"]


@pytest.mark.parametrize("seed", range(3))
def test_random_merges_and_forgets_agree_with_a_map_of_ids(seed):
    rng, recommender, owners = random.Random(seed), Recommender(), {}
    for number in range(400):
        user, source = (f"u{rng.randrange(25)}" for _ in range(2))
        owner = owners.setdefault(user, user)
        if rng.random() < 0.1:
            recommender.learn([{"type": "forget", "user": user, "time": START + number}])
            owners = {name: other for name, other in owners.items() if other != owner}
        else:
            recommender.learn([make_merge(user, source, START + number)])
            owners = {name: owner if other == source else other for name, other in owners.items()}
            owners[source] = owner
        for name in (f"u{n}" for n in range(25)):
            view = recommender.user(name)
            ids = sorted(n for n in owners if owners[n] == owners.get(name))
            assert (
                (view.user, sorted([view.user, *view.aliases])) == (owners[name], ids)
                if view
                else not ids
            )


@pytest.mark.parametrize("forgotten", ["secret-ann", "secret-visitor"])
def test_forget_covers_both_ids(forgotten, tmp_path):
    ids, events = ("secret-ann", "secret-visitor"), []
    for number in range(40):
        user = ids[number % 3 == 0]
        events += [
            make_impression(user, f"s{number}", ["a", f"i{number}"]),
            make_purchase(user, f"i{number}"),
        ]
    events += [
        {
            "type": "user",
            "user": user,
            "likes": ["secret-like"],
            "attributes": {"a": "b", "id": user},
        }
        for user in ids
    ]
    events = assign_times([*events, make_merge(*ids)])
    recommender = build_recommender([*events, {"type": "forget", "user": forgotten, "time": LATER}])
    assert recommender.learn(events) == 0 and [*map(recommender.user, ids)] == [None, None]
    tables = get_tables(recommender)
    for name in ("interaction_log", "basket_log"):
        assert not tables.get_filled_rows(name)["item_key"].any()
    for name in ("examples", "candidate_lists", "pending_impressions"):
        assert not tables.get_filled_rows(name)["user"].any()
    assert not tables.attributes.rows_by_id
    recommender.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("user", ["u0", "visitor"])
def test_a_pending_merge_counts_for_one_slate_and_changes_nothing(user):
    visit = assign_times((make_click("visitor", f"b{n}") for n in range(6)), LATER)
    recommender = build_recommender(make_clustered_events() + visit)
    before, merge = export_state(recommender), make_merge("u0", "visitor", LATER + 60)
    pending = recommender.recommend(user, 70, pending=[merge], time=LATER + 60)
    assert export_state(recommender) == before
    recommender.learn([merge])
    learned = recommender.recommend(user, 70, time=LATER + 60)
    assert set(pending.items) == set(learned.items) and len(learned.items) == 80 - 8 - 6


def test_aliases_survive_a_restart_and_expire_with_their_user(tmp_path):
    build_recommender([make_merge("ann", "visitor")], user_expiry=1000).save(tmp_path / "model")
    recommender = Recommender.load(tmp_path / "model")
    assert recommender.user("visitor").user == "ann"
    recommender.learn(make_click(f"u{n}", "a", START + 10 * n) for n in range(200))
    assert recommender.user("visitor") is None and not get_tables(recommender).aliases.rows_by_id
