"""Purchases: their attribution, the objectives that they train, and what is bought together."""

import random

import pytest

from slatestream.state.watermark import DAY
from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    get_tables,
    make_click,
    make_impression,
    make_item,
    make_purchase,
)

SHOWN = [make_impression("u", "s1", ["a", "b"]), make_click("u", "a", START + 5, slate="s1")]


@pytest.mark.parametrize(
    ("purchase", "is_attributed", "click_count"),
    [
        (make_purchase("u", "a", 20, START + 6 * DAY), True, 1),
        (make_purchase("u", "a", 20, START + 6 * DAY, slate="s1"), True, 1),
        (make_purchase("u", "a", 20, START + 8 * DAY), False, 1),
        (make_purchase("u", "a", 20, START + 8 * DAY, slate="s1"), False, 1),
        (make_purchase("u", "a", 20, START - DAY), False, 1),
        (make_purchase("u", "b", 20, START + 60), True, 2),
        (make_purchase("u", "b", 20, START + DAY), False, 1),
        (make_purchase("v", "a", 20, START + 60), False, 1),
    ],
)
def test_a_purchase_is_attributed_within_its_own_window(purchase, is_attributed, click_count):
    recommender, attributions = build_recommender(SHOWN), []
    recommender.learn([purchase], on_attribution=attributions.append)
    stats = recommender.stats()
    assert (stats.purchases, stats.revenue, stats.clicks) == (1, 20, 1)
    assert (stats.attributed_purchases, stats.attributed_revenue) == (
        is_attributed,
        20 * is_attributed,
    )
    assert sum(stats.clicked_by_position) == click_count
    credited = [(a.time, a.purchase_value) for a in attributions if a.purchase_value is not None]
    assert credited == [(START, 20)] * is_attributed


def test_the_purchase_window_is_a_setting():
    events = [*SHOWN, make_purchase("u", "a", 20, START + 8 * DAY)]
    assert build_recommender(events, purchase_window=9 * DAY).stats().attributed_purchases == 1


def make_funnel_events(items, seed=0):
    """`items` maps each to its clicks, conversion rate and value. Purchases come much later."""
    rng, clicks, purchases = random.Random(seed), [], []
    for item, (click_count, rate, value) in items.items():
        for number in range(click_count):
            clicks.append(make_click(f"{item}{number}", item))
            purchases += [make_purchase(f"{item}{number}", item, value)] * (
                number < rate * click_count
            )
    return assign_times(rng.sample(clicks, len(clicks)) + rng.sample(purchases, len(purchases)))


def test_each_objective_puts_its_own_best_item_first():
    items = {"bait": (900, 0, 5), "staple": (100, 0.8, 5), "luxury": (100, 0.2, 500)}
    events = make_funnel_events(items)
    events += assign_times((make_click(f"late{n}", "bait") for n in range(300)), events[-1]["time"])
    recommender = build_recommender(events)
    for objective, expected in (("click", "bait"), ("purchase", "staple"), ("revenue", "luxury")):
        assert recommender.recommend("new", objective=objective).items[0] == expected
    for item, (_, rate, value) in items.items():
        view = recommender.item(item)
        expected = (100 * rate + 1) / (100 + 14) if rate else 0  # 1 click in 14 converts
        assert view.conversion == pytest.approx(expected, abs=0.03)
        assert not rate or view.purchase_value == pytest.approx(value, rel=0.05)


def test_a_new_item_takes_the_conversion_rate_of_its_brand_and_a_new_price_counts_at_once():
    rates = {
        f"{brand}{n}": rate for brand, rate in (("good", 0.4), ("poor", 0.04)) for n in range(20)
    }
    names = [*rates, "good-new", "poor-new"]
    events = [make_item(name, properties={"brand": name[:4], "price": 10}) for name in names]
    events += make_funnel_events({item: (50, rate, 20) for item, rate in rates.items()})
    recommender = build_recommender(events)
    assert recommender.item("good-new").conversion == pytest.approx(0.4, rel=0.25)
    assert recommender.item("poor-new").conversion == pytest.approx(0.04, rel=0.5)
    recommender.learn([make_item("poor-new", properties={"price": 10_000})])
    assert recommender.item("poor-new").purchase_value == pytest.approx(20_000, rel=0.02)
    assert recommender.rerank("u", names[-2:], objective="revenue").items[0] == "poor-new"


@pytest.mark.parametrize("price", [None, 2])
@pytest.mark.parametrize("item", ["i1", "rare"])
def test_one_bulk_order_has_a_bounded_effect(item, price):
    events = [make_item(name, properties={"price": price}) for name in ("i1", "rare")]
    events += [make_purchase(f"u{n}", f"i{n % 10}", 2) for n in range(400)]
    events.insert(200, make_purchase("bulk", item, 1e7))
    recommender = build_recommender(assign_times(events))
    assert recommender.item(item).purchase_value < (3 if item == "i1" else 21)
    assert recommender.stats().revenue == 1e7 + 800


def test_one_bulk_order_does_not_take_over_the_revenue_objective():
    rng = random.Random(0)
    events = [make_purchase(f"u{n % 300}", f"i{rng.randrange(50)}", 20) for n in range(3000)]
    events.insert(1000, make_purchase("wholesaler", "jar", 77_000))
    recommender = build_recommender(assign_times(events, step=60))
    slates = recommender.recommend_many([f"u{n}" for n in range(100)], 1, objective="revenue")
    assert ["jar"] not in [slate.items for slate in slates]


def test_an_order_history_does_not_count_as_conversions():
    events = assign_times((make_purchase(f"h{n}", "old", 5) for n in range(1000)), START - DAY)
    recommender = build_recommender(
        events + make_funnel_events({"old": (1000, 0, 5), "new": (200, 0.2, 5)})
    )
    assert recommender.item("old").conversion < 0.01 and recommender.item("new").conversion > 0.15


def test_purchases_under_other_ids_than_their_clicks_still_count():
    events = [make_click(f"visitor{n}", "a") for n in range(200)]
    events += [make_purchase(f"customer{n}", "a") for n in range(60)]
    assert build_recommender(assign_times(events)).item("a").conversion == pytest.approx(
        0.3, abs=0.02
    )


def test_buying_a_clicked_item_is_no_return_and_buying_it_again_is():
    visits = [
        make(f"u{n}", f"i{n % 7}") for n in range(200) for make in (make_click, make_purchase)
    ]
    recommender = build_recommender(assign_times(visits, step=3600))
    assert not recommender.stats().repeats
    recommender.learn(assign_times(visits[1::2], START + 30 * DAY))
    assert recommender.stats().repeats


def make_orders(make_line, line_gap):
    """Milk is in most orders. Wipes are in most orders with diapers, and in no others."""
    rng, events = random.Random(0), []
    for number in range(1_500):
        lines = [f"other{n}" for n in rng.sample(range(60), 3)] + ["milk"] * (rng.random() < 0.6)
        lines += rng.choice(
            [["diapers"] + ["wipes"] * (rng.random() < 0.6), ["pasta", "sauce"], *[[]] * 8]
        )
        rng.shuffle(lines)
        user, time = f"u{rng.randrange(200)}", START + 3600 * number
        events += [make_line(user, item, time=time + line_gap * n) for n, item in enumerate(lines)]
    return events


@pytest.mark.parametrize(("make_line", "line_gap"), [(make_purchase, 2), (make_click, 0)])
def test_complements_are_what_is_bought_together_and_not_what_everybody_buys(make_line, line_gap):
    recommender = build_recommender(make_orders(make_line, line_gap))
    slate = recommender.recommend_complements(["diapers"], 3, explain=True)
    assert slate.items[0] == "wipes" and slate.reasons[0].because == ["diapers"]
    basket = ["diapers", "unknown", "pasta"]
    found = recommender.recommend_complements(basket, user="u1", repeats=True).items
    assert set(found[:2]) == {"wipes", "sauce"} and not set(found) & set(basket)
    assert len(recommender.recommend_complements([]).items) == 10


def test_items_that_are_only_viewed_together_are_no_complements():
    events = [make_purchase("first", "cable")]
    for number in range(300):
        user, phone = f"u{number}", f"phone{number % 3}"
        events += [make_click(user, f"phone{n}") for n in (0, 1, 2)]
        events += [make_purchase(user, phone), make_purchase(user, f"case{number % 3}")]
    recommender = build_recommender(assign_times(events))
    assert recommender.recommend_complements(["phone1"], 1).items == ["case1"]


def test_a_forgotten_users_baskets_are_erased():
    recommender = build_recommender([make_purchase("u", item) for item in ("a", "b")])
    lines = get_tables(recommender).basket_log.rows["item_key"]
    assert lines.any()
    recommender.forget("u")
    assert not lines.any()
