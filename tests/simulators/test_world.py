from collections import Counter
from dataclasses import replace
from itertools import permutations

import msgspec
import numpy as np
import pytest

from slatestream import InputError
from slatestream.events import Impression, Purchase, parse_events
from slatestream.simulators import WORLDS, World
from slatestream.simulators.catalogue import Taxonomy, draw_preferences

STATIONARY = {"fatigue": 0, "taste_half_life": 1e15, "item_half_life": 1e15}


def get_expected_clicks(world, items):
    return world.show(world.visit(), "slate", items).expected_clicks


def test_the_first_visit_announces_a_catalogue_with_distinct_titles():
    catalogue = World(items=2000, users=1, **STATIONARY).visit().events
    assert len({item.title for item in catalogue}) == len(catalogue) == 2000
    assert all(1 <= len(item.categories) <= 3 for item in catalogue)


def test_events_are_valid_on_the_wire_and_take_the_callers_time():
    world, events = World(users=5, items=30, item_half_life=50), []
    for second in range(50):
        visit = world.visit(time=1000.0 + second)
        events += [
            *visit.events,
            *world.show(visit, "s", world.select_oracle_slate(visit, 5)).events,
        ]
    decoded = msgspec.json.decode(msgspec.json.encode(events))
    assert parse_events(decoded, rating_scale=5) == events
    assert {event["type"] for event in decoded} == {"item", "impression", "click"}
    assert [event.time for event in events] == sorted(event.time for event in events)
    assert {int(event.time) for event in events} == set(range(1000, 1050))


@pytest.mark.parametrize("name", WORLDS)
def test_visitors_and_items_do_not_depend_on_the_slates(name):
    served, unserved = (World(item_half_life=100, **WORLDS[name]) for _ in range(2))
    for _ in range(200):
        visit = served.visit()
        item_events = [event for event in visit.events if not isinstance(event, Purchase)]
        assert replace(visit, events=item_events) == unserved.visit()
        served.show(visit, "slate", served.select_oracle_slate(visit, 10))


def test_clicks_average_to_their_expectation():
    world, residuals = World(users=50, items=40), []
    for _ in range(4000):
        visit = world.visit()
        outcome = world.show(visit, "slate", world.select_oracle_slate(visit, 10))
        residuals.append(len(outcome.clicked_items) - outcome.expected_clicks)
        assert isinstance(outcome.events[0], Impression)
        assert [click.item for click in outcome.events[1:]] == outcome.clicked_items
        assert outcome.oracle_clicks == pytest.approx(outcome.expected_clicks)
    assert abs(np.mean(residuals)) < 3 * np.std(residuals) / len(residuals) ** 0.5


def test_lower_positions_are_examined_less():
    world = World(users=1, patience=0.5, **STATIONARY)
    assert get_expected_clicks(world, ["unknown", "gone", "1"]) == pytest.approx(
        get_expected_clicks(world, ["1"]) / 4
    )


def test_items_of_one_category_share_a_click_and_others_do_not():
    world = World(users=1, patience=1, **STATIONARY)
    main_category = {item.item: item.categories[0] for item in world.visit().events}
    same_category_item = next(
        item for item in main_category if item != "1" and main_category[item] == main_category["1"]
    )
    other_category_item = next(
        item for item in main_category if main_category[item] != main_category["1"]
    )

    def compute_overlap(other):
        return (
            get_expected_clicks(world, ["1"])
            + get_expected_clicks(world, [other])
            - get_expected_clicks(world, ["1", other])
        )

    assert compute_overlap(same_category_item) > 1e-4
    assert compute_overlap(other_category_item) == pytest.approx(0, abs=1e-6)


def test_fatigue_accumulates_and_decays():
    world = World(users=1, **STATIONARY | {"fatigue": 0.3, "fatigue_half_life": 50})
    first, *_, tenth = (get_expected_clicks(world, ["1"]) for _ in range(10))
    assert tenth < first / 10
    for _ in range(1000):
        world.visit()
    assert get_expected_clicks(world, ["1"]) == pytest.approx(first, rel=1e-3)


@pytest.mark.parametrize(("half_life", "drifts"), [(20, True), (1e15, False)])
def test_preferences_drift(half_life, drifts):
    world = World(users=1, **STATIONARY | {"taste_half_life": half_life})
    top_items = {world.select_oracle_slate(world.visit(), 1)[0] for _ in range(300)}
    assert (len(top_items) > 1) == drifts


def test_half_of_the_items_are_replaced_in_a_half_life():
    world = World(items=1000, item_half_life=500)
    events = [event for _ in range(500) for event in world.visit().events]
    hidden_items = {event.item for event in events if event.hidden}
    assert Counter(bool(event.hidden) for event in events)[False] == 1000 + len(hidden_items)
    assert 450 < sum(int(item) <= 1000 for item in hidden_items) < 550
    assert get_expected_clicks(world, sorted(hidden_items)[:10]) == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_oracle_is_close_to_the_best_of_all_slates(seed):
    world = World(seed=seed, users=1, items=7, **STATIONARY)
    best = max(get_expected_clicks(world, slate) for slate in permutations("1234567", 3))
    assert get_expected_clicks(world, world.select_oracle_slate(world.visit(), 3)) >= 0.97 * best


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"users": 0}, "users"),
        ({"unknown": 1}, "unknown"),
        ({"users": 10**6}, "users x items"),
        ({"users": 10**5, "categories": 5_000}, "users x categories"),
        ({"arrival_rate": 2}, "arrival_rate"),
        ({"family_size": 0}, "family_size"),
    ],
)
def test_the_error_names_an_invalid_setting(settings, message):
    with pytest.raises(InputError, match=message):
        World(**settings)


def test_browsing_favours_attractive_items_and_changes_no_visit():
    world, control_world = World(users=1, **STATIONARY), World(users=1, **STATIONARY)
    ratings = []
    for _ in range(300):
        visit = world.visit()
        assert visit == control_world.visit()
        ratings += world.browse(visit)
    assert parse_events(msgspec.to_builtins(ratings), rating_scale=5) == ratings
    top_items = set(world.select_oracle_slate(visit, 40))  # a tenth of the catalogue
    assert sum(rating.item in top_items for rating in ratings) > 90  # chance gives 30
    assert len({rating.value for rating in ratings}) >= 3


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_preferences_are_correlated_only_within_a_family(correlation):
    preferences = draw_preferences(np.random.default_rng(0), 20_000, Taxonomy(7, 3, correlation))
    families = np.array([0, 0, 0, 1, 1, 1, 2])
    expected = np.maximum(correlation * (families[:, None] == families), np.eye(7))
    np.testing.assert_allclose(np.cov(preferences.T), expected, atol=0.04)


def test_the_sparse_world_has_hundreds_of_categories_and_steady_arrivals():
    world = World(**WORLDS["sparse"])
    visits = [world.visit() for _ in range(12_000)]
    assert len({name for item in visits[0].events for name in item.categories}) == 300
    first_visit_numbers = {visit.user: visit.number for visit in reversed(visits)}
    arrival_counts = Counter((number - 1) // 4_000 for number in first_visit_numbers.values())
    assert 340 < arrival_counts[1] < 460
    assert 340 < arrival_counts[2] < 460


def test_a_new_visitor_has_new_preferences_and_no_fatigue():
    world = World(users=1, arrival_rate=1, **STATIONARY | {"fatigue": 0.9})
    users, top_items, expected_clicks = set(), set(), []
    for _ in range(100):
        visit = world.visit()
        users.add(visit.user)
        top_items.update(world.select_oracle_slate(visit, 1))
        expected_clicks.append(world.show(visit, "slate", ["1"]).expected_clicks)
    assert len(users) == 100
    assert len(top_items) > 10
    assert np.median(expected_clicks[50:]) > np.median(expected_clicks[:5]) / 10 > 0


def test_a_preview_equals_the_outcome_and_causes_no_fatigue():
    world = World(users=1)
    visit = world.visit()
    items = world.select_oracle_slate(visit, 10)
    preview = world.preview(visit, "slate", items)
    assert world.show(visit, "slate", items) == preview
    assert world.preview(visit, "slate", items).expected_clicks < preview.expected_clicks


def test_an_items_random_draw_does_not_depend_on_its_position():
    world, click_count = World(patience=1), 0
    for _ in range(200):
        visit = world.visit()
        items = world.select_oracle_slate(visit, 1)
        clicked_items = world.preview(visit, "slate", items).clicked_items
        assert world.preview(visit, "slate", ["unknown", *items]).clicked_items == clicked_items
        click_count += len(clicked_items)
    assert 20 < click_count < 180
