"""The simulated shop: prices, delayed purchases and devices."""

import pytest

from slatestream.cli import app
from slatestream.events import Item, Purchase
from slatestream.simulators import WORLDS, World, simulate

SMALL_SHOP = {**WORLDS["shop"], "users": 100, "items": 100}


def test_purchases_come_later_at_their_price_and_average_to_their_expectation():
    world, prices, caused, delivered, expected = World(**SMALL_SHOP), {}, [], [], 0.0
    for number in range(9_000):
        visit = world.visit()
        for event in visit.events:
            if isinstance(event, Item) and event.properties:
                prices[event.item] = event.properties["price"]
            elif isinstance(event, Purchase):
                assert (event.value, event.time) == (prices[event.item], visit.time)
                delivered.append((event.user, event.item))
        if number < 6_000:
            outcome = world.show(visit, "s", world.select_oracle_slate(visit, 10))
            assert {purchase.item for purchase in outcome.purchases} <= {*outcome.clicked_items}
            caused += outcome.purchases
            expected += outcome.expected_revenue
    assert sorted(delivered) == sorted((purchase.user, purchase.item) for purchase in caused)
    assert sum(purchase.value for purchase in caused) == pytest.approx(expected, rel=0.12)


def test_the_revenue_objective_earns_more_and_a_context_gets_more_clicks():
    result = simulate(["default", "revenue", "no-context"], visits=5_000, world=WORLDS["shop"])
    assert result.policies["revenue"].against["default"]["expected_revenue"].low > 0
    assert result.policies["default"].against["no-context"]["expected_clicks"].low > 0


@pytest.mark.parametrize("world", ["default", "shop"])
def test_only_a_shop_reports_revenue(world, capsys):
    arguments = ["simulate", "--world", world, "--visits", "50", "--policy", "greedy"]
    app(arguments, result_action="return_value")
    assert ("Purchases and revenue per slate" in capsys.readouterr().out) == (world == "shop")
