"""Items' properties: what an event may set, and what the model learns from them."""

import random

import numpy as np
import pytest

from slatestream import EventError, Recommender
from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    export_state,
    make_click,
    make_item,
)


def test_an_event_changes_only_the_properties_that_it_names():
    first = {"price": np.float32(2.5), "brand": "acme", "in_stock": True, "stores": ("a", "b")}
    recommender = build_recommender([make_item("tea", properties=first)])
    recommender.learn([make_item("tea", properties={"brand": None, "in_stock": False, "x": None})])
    assert recommender.item("tea").properties == {
        "price": 2.5,
        "in_stock": False,
        "stores": ["a", "b"],
    }
    expected_kinds = {"price": "numbers", "brand": "text", "in_stock": "booleans", "stores": "text"}
    assert recommender.stats().properties == expected_kinds


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"price": "2.50"}, "'price' holds numbers, so it cannot be '2.50'"),
        ({"price": True}, "'price' holds numbers"),
        ({"price": float("nan")}, "'price'"),
        ({"size": {"width": 3}}, "'size'"),
        ({"size": [1, "m"]}, "'size' mixes numbers and text"),
        ({"notes": "x" * 2_001}, "'notes'.* 2000"),
        ({"stores": ["a"] * 1_001}, "'stores'.* 1000"),
        ({"categories": ["a"]}, "'categories' is reserved"),
        ({"$or": 1}, "is reserved"),
        ({f"p{n}": 1 for n in range(256)}, "limit of 256 properties"),
    ],
)
def test_an_invalid_property_is_named_and_nothing_is_applied(properties, message):
    recommender = build_recommender([make_item("tea", properties={"price": 2})])
    before = export_state(recommender)
    with pytest.raises(EventError, match=message) as caught:
        recommender.learn([make_click("u", "tea"), make_item("mug", properties=properties)])
    assert (caught.value.position, caught.value.field) == (1, "properties")
    assert export_state(recommender) == before


@pytest.mark.parametrize("batch_size", [1, 9])
def test_a_property_that_no_item_has_may_change_its_kind(batch_size):
    values = [("a", "1"), ("b", "2"), ("a", None), ("b", None), ("a", 1)]
    events = [make_item(item, properties={"price": value}) for item, value in values]
    recommender = build_recommender(events[:2])
    for start in range(2, len(events), batch_size):
        recommender.learn(events[start : start + batch_size])
    assert recommender.recommend(filter={"price": {"$lt": 2}}).items == ["a"]


def test_an_expired_item_leaves_no_properties_in_its_row():
    recommender = Recommender(item_expiry=1000)
    recommender.learn([make_item("old", "c", properties={"brand": "acme"})])
    recommender.learn(make_click(f"u{n}", f"i{n}", START + n) for n in range(30_000))
    assert recommender.item("old") is None and len(recommender._tables.items.ids) < 30_000
    assert not recommender.recommend(filter={"$or": [{"brand": "acme"}, {"categories": "c"}]}).items


@pytest.mark.parametrize(
    ("name", "values"), [("brand", ["acme", "bolt", "core", "dash"]), ("price", [2, 12, 70, 400])]
)
def test_a_new_item_of_a_liked_brand_or_price_range_ranks_well(name, values):
    rng, events, groups = random.Random(0), [], [[] for _ in values]

    def add_item(item, group):
        value = values[group] if name == "brand" else values[group] * rng.uniform(0.9, 1.1)
        events.append(
            make_item(item, properties={name: value, "sku": item, "color": rng.choice("rgb")})
        )

    for number in range(6_000):
        if number < 160 or number % 30 == 0:
            groups[group := rng.randrange(4)].append(f"i{number}")
            add_item(f"i{number}", group)
        elif groups[(user := rng.randrange(400)) % 4]:
            events.append(make_click(f"u{user}", rng.choice(groups[user % 4])))
    new_items = [f"new{group}" for group in range(4)]
    for group, item in enumerate(new_items):
        add_item(item, group)
    recommender = build_recommender(assign_times(events), repeats=False)
    firsts = [recommender.rerank(f"u{user}", new_items).items[0] for user in range(100)]
    assert sum(item == f"new{user % 4}" for user, item in enumerate(firsts)) >= 95
    slates = [recommender.recommend(f"u{user}", 90).items for user in range(100)]
    assert sum(f"new{user % 4}" in slate for user, slate in enumerate(slates)) >= 90
