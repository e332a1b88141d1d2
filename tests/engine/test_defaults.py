"""What the default settings learn of repeats, and of an id that many visitors share."""

import random

import pytest

from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    make_click,
    make_clustered_events,
    make_rating,
)


def make_habits(user_count=100):
    """Each user keeps returning to three items."""
    rng = random.Random(0)
    users = [rng.randrange(user_count) for _ in range(2_000)]
    return [make_click(f"u{user}", f"i{3 * user + rng.randrange(3)}") for user in users]


@pytest.mark.parametrize(("setting", "is_allowed"), [(None, True), (True, True), (False, False)])
def test_the_default_learns_that_users_return_and_an_explicit_value_wins(setting, is_allowed):
    recommender = build_recommender(assign_times(make_habits()), repeats=setting)
    assert recommender.stats().repeats is is_allowed
    own_items = {"i15", "i16", "i17"}
    assert own_items & {*recommender.recommend("u5", 3).items} == (
        own_items if is_allowed else set()
    )


@pytest.mark.parametrize(
    "get_sequel",
    [
        lambda event: [],
        lambda event: [make_rating(event["user"], event["item"], 5)],
        lambda event: [event | {"weight": 2}, event | {"weight": 4}],
    ],
)
def test_rating_or_buying_a_clicked_item_is_no_return(get_sequel):
    events = [
        each for event in make_clustered_events()[80:] for each in (event, *get_sequel(event))
    ]
    recommender = build_recommender(assign_times(events))
    assert not recommender.stats().repeats
    chosen = {entry.item for entry in recommender.user("u1").history}
    assert not chosen & {*recommender.recommend("u1", 80).items}


def test_one_users_repeats_do_not_decide_for_everyone():
    assert (
        not build_recommender(
            assign_times(make_clustered_events() + [make_click("fan", "a0")] * 1_500)
        )
        .stats()
        .repeats
    )


def test_the_decision_follows_a_change_of_habit():
    later = [make_click(f"v{n // 10}", f"i{n % 300}") for n in range(40_000)]
    assert not build_recommender(assign_times(make_habits() + later), effort=0.01).stats().repeats


@pytest.mark.parametrize(("step", "reason"), [(0.1, "bot"), (100, "repeated_item")])
def test_clicks_under_a_shared_id_are_counted_and_the_id_is_named(step, reason):
    others = [make_click("anonymous", f"x{n}", START) for n in range(2_100 * (reason == "bot"))]
    events = assign_times([make_click("anonymous", "new")] * 10_000, step=step)
    recommender = build_recommender([*make_clustered_events(20), *others, *events], effort=0.05)
    stats = recommender.stats()
    assert recommender.item("new").clicks == 10_000
    assert stats.unlearned[reason] > 9_900
    assert stats.unlearned_by_user == {"anonymous": sum(stats.unlearned.values())}
