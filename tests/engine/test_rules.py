"""Filters, caps, pins, boosts and scenarios, against brute force on every path."""

import math
import operator
import random
from collections import Counter

import numpy as np
import pytest

from slatestream import InputError, Recommender
from slatestream.models.retrieval import search
from tests.engine.support import (
    START,
    assign_times,
    build_recommender,
    make_click,
    make_clustered_events,
    make_impression,
    make_item,
    make_purchase,
)

VALUES = {
    "price": [0, 1, 2.5, 3, 10, 99.9],
    "brand": ["acme", "bolt", "core", "dash", "echo"],
    "in_stock": [True, False],
    "stores": ["a", "b", "c", "d"],
    "sizes": [36, 38, 40],
    "categories": ["x", "y", "z"],
}
LISTS = ("stores", "sizes", "categories")
ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def draw_properties(rng):
    return {
        name: rng.sample(values, rng.randrange(3)) if name in LISTS else rng.choice(values)
        for name, values in VALUES.items()
        if rng.random() < 0.85
    }


def make_catalogue_event(name, properties):
    own = {key: properties.get(key) for key in VALUES if key != "categories"}
    return make_item(name, *properties.get("categories", ()), properties=own)


def draw_filter(rng, depth=0):
    if depth < 2 and rng.random() < 0.4:
        name = rng.choice(["$and", "$or", "$not"])
        inner = [draw_filter(rng, depth + 1) for _ in range(rng.randint(1, 3))]
        return {name: inner[0] if name == "$not" else inner}
    name = rng.choice([*VALUES])
    value, values = rng.choice(VALUES[name]), rng.sample(VALUES[name], rng.randrange(3))
    conditions = [value, {"$eq": value}, {"$ne": value}, {"$in": values}, {"$nin": values}]
    conditions += [{"$all": values}, {"$not": {"$in": values}}]
    if name != "categories":
        conditions += [{"$exists": rng.random() < 0.5}, None]
    if name != "in_stock":
        conditions += [{ordering: value} for ordering in ORDERINGS]
        conditions.append({"$gt": min(VALUES[name]), "$lte": value})
    return {name: rng.choice(conditions)}


def list_elements(properties, name):
    value = properties.get(name, [])
    return value if isinstance(value, list) else [value]


def satisfies(properties, name, condition):
    elements = list_elements(properties, name)
    if condition is None:
        return name not in properties
    if not isinstance(condition, dict):
        return condition in elements
    checks = {
        "$eq": lambda value: value in elements,
        "$ne": lambda value: value not in elements,
        "$in": lambda values: any(value in elements for value in values),
        "$nin": lambda values: not any(value in elements for value in values),
        "$all": lambda values: bool(values) and all(value in elements for value in values),
        "$exists": lambda flag: (name in properties) == flag,
        "$not": lambda inner: not satisfies(properties, name, inner),
    }
    return all(
        checks[key](operand) if key in checks else any(ORDERINGS[key](e, operand) for e in elements)
        for key, operand in condition.items()
    )


def passes(properties, document):
    checks = {
        "$and": lambda inner: all(passes(properties, entry) for entry in inner),
        "$or": lambda inner: any(passes(properties, entry) for entry in inner),
        "$not": lambda inner: not passes(properties, inner),
    }
    return all(
        checks[key](value) if key in checks else satisfies(properties, key, value)
        for key, value in document.items()
    )


def fits_caps(catalogue, chosen, item, caps):
    for name, limit in caps.items():
        counts = Counter(e for other in chosen for e in list_elements(catalogue[other], name))
        if any(counts[element] >= limit for element in list_elements(catalogue[item], name)):
            return False
    return True


@pytest.fixture(scope="module")
def shop():
    rng = random.Random(0)
    catalogue = {f"i{n}": draw_properties(rng) for n in range(600)}
    events = [make_catalogue_event(*pair) for pair in catalogue.items()]
    seen = {f"u{n}": [f"i{int(600 * rng.random() ** 3)}" for _ in range(12)] for n in range(60)}
    events += [make_purchase(user, item, 5) for user, items in seen.items() for item in items]
    hidden = {f"i{n}" for n in range(0, 600, 7)}
    events += [{"type": "item", "item": name, "hidden": True} for name in sorted(hidden)]
    recommender = Recommender(exploration=5, repeats=False)
    recommender.learn(assign_times(events))
    return recommender, catalogue, seen, hidden


def request_slate(recommender, path, user, k, options):
    """Return a slate, and the items that its path alone rules out."""
    listed = [f"i{n}" for n in range(0, 600, 2)]
    match path:
        case "recommend":
            return recommender.recommend(user, k, **options), set()
        case "many":
            return recommender.recommend_many(["u1"] * 70 + [user], k, **options)[-1], set()
        case "complements":
            return recommender.recommend_complements(["i1", "i2"], k, user, **options), {"i1", "i2"}
        case "rerank":
            return recommender.rerank(user, listed, k, **options), {
                f"i{n}" for n in range(1, 600, 2)
            }
        case "similar":
            return recommender.similar("i3", k, user=user, **options), {"i3"}
    return recommender.trending(k, user=user, **options), set()


@pytest.mark.parametrize("is_searched", [False, True])
@pytest.mark.parametrize(
    "path", ["recommend", "many", "complements", "rerank", "similar", "trending"]
)
def test_filters_caps_and_pins_agree_with_brute_force(shop, path, is_searched, monkeypatch):
    recommender, catalogue, seen, hidden = shop
    if is_searched:
        monkeypatch.setattr(search, "MAX_EXHAUSTIVE_ITEMS", 0)
        monkeypatch.setattr(search, "_MAX_UNSEARCHED_ITEMS", 100)
        recommender = Recommender.restore(recommender.changes(everything=True))
    rng = random.Random(path)
    for _ in range(25 if path == "many" else 150):
        user, k, repeats = rng.choice([*seen]), rng.choice([1, 5, 10, 60]), rng.random() < 0.5
        document = draw_filter(rng)
        caps = {name: rng.randint(1, 4) for name in rng.sample([*VALUES], rng.randrange(3))}
        positions = rng.sample(range(k), min(k, rng.randrange(4)))
        pins = dict(zip(rng.sample([*catalogue], len(positions)), positions, strict=True))
        options = {
            "filter": document,
            "max_per": caps,
            "pins": [{"item": item, "position": position} for item, position in pins.items()],
            "repeats": repeats,
            "objective": rng.choice(["click", "revenue"]),
            "boosts": rng.choice([[], [{"property": "price"}]]),
        }
        slate, ruled_out = request_slate(recommender, path, user, k, options)
        ruled_out |= hidden | set(() if repeats else seen[user])
        eligible = {i for i in catalogue if passes(catalogue[i], document)} - ruled_out
        assert len(set(slate.items)) == len(slate.items) <= k
        assert set(slate.items) <= eligible, options

        pinned = sorted(pins.keys() & eligible, key=pins.get)
        for index, item in enumerate(pinned):
            last_position = len(slate.items) - len(pinned) + index
            assert slate.items.index(item) == min(pins[item], last_position), options
        chosen = [*pinned]
        for item in (item for item in slate.items if item not in pinned):
            assert fits_caps(catalogue, chosen, item, caps), options
            chosen.append(item)
        if len(slate.items) < k:
            others = eligible - set(chosen)
            assert not any(fits_caps(catalogue, chosen, item, caps) for item in others), options


def test_a_capped_list_is_the_greedy_choice_from_the_whole_order(shop):
    recommender, catalogue, *_ = shop
    caps, expected = {"brand": 2, "stores": 3}, []
    for item in recommender.trending(1000).items:
        if len(expected) < 10 and fits_caps(catalogue, expected, item, caps):
            expected.append(item)
    assert recommender.trending(max_per=caps).items == expected


@pytest.mark.parametrize("path", ["recommend", "complements", "rerank", "similar", "trending"])
def test_pages_cover_the_filter_once_and_count_pins_from_the_first(shop, path):
    recommender, catalogue, seen, hidden = shop
    document = {"brand": "acme", "in_stock": True}
    expected = {i for i in catalogue if passes(catalogue[i], document)} - hidden - set(seen["u1"])
    options = {"filter": document}
    first_page, ruled_out = request_slate(recommender, path, "u1", 4, options)
    options["pins"] = [{"item": first_page.items[0], "position": 6}]
    items = []
    while (page := request_slate(recommender, path, "u1", 4, options)[0]).items:
        items, options["after"] = items + page.items, page.cursor
    assert sorted(items) == sorted(expected - ruled_out)
    assert items[6] == first_page.items[0]


def test_changed_properties_count_at_the_next_request_and_after_a_reload(tmp_path):
    rng, catalogue, recommender = random.Random(1), {}, Recommender()
    for round_number in range(30):
        changes = {f"i{rng.randrange(80)}": draw_properties(rng) for _ in range(150)}
        for properties in changes.values():  # distinct values, so that unused codes are freed
            properties |= {"price": rng.random() * 12, "sizes": [rng.random(), 38]}
        recommender.learn([make_catalogue_event(*pair) for pair in changes.items()])
        catalogue |= changes
        if round_number == 25:
            recommender.save(tmp_path / "model")
            recommender = Recommender.load(tmp_path / "model")
        for document in (draw_filter(rng) for _ in range(10)):
            expected = {i for i in catalogue if passes(catalogue[i], document)}
            assert set(recommender.recommend(k=100, filter=document).items) == expected
    for name, properties in catalogue.items():
        properties.pop("categories", None)
        assert recommender.item(name).properties == properties


@pytest.fixture(scope="module")
def clusters():
    items = [
        make_item(f"{c}{n}", properties={"brand": c, "margin": 1 + n, "organic": n == 7})
        for c in "abcd"
        for n in range(100)
    ]
    scenarios = {
        "home": {"k": 4, "filter": {"margin": {"$lt": 50}}, "max_per": {"brand": 1}},
        "sale": {"pins": [{"item": "d1", "position": 0}], "exploration": 0},
    }
    return build_recommender(items + make_clustered_events(size=100), scenarios=scenarios)


def test_a_boost_multiplies_the_score_by_its_factor_and_its_property(clusters):
    boosts = [{"filter": {"organic": True}, "factor": 3}, {"property": "margin"}]
    listed = [f"a{n}" for n in range(20)]
    plain = clusters.rerank("newcomer", listed)
    expected = {
        item: score * (1 + int(item[1:])) * (3 if item == "a7" else 1)
        for item, score in zip(plain.items, plain.scores, strict=True)
    }
    boosted = clusters.rerank("newcomer", listed, boosts=boosts, explain=True)
    assert boosted.items == sorted(expected, key=expected.get, reverse=True) != plain.items
    for reason in boosted.reasons:
        assert math.exp(reason.gain) == pytest.approx(expected[reason.item], rel=1e-4)


def test_a_boost_brings_in_items_that_retrieval_would_miss_and_a_zero_buries(clusters):
    assert {item[0] for item in clusters.recommend("u0").items} == {"a"}
    for factor, brand in ((1e6, "c"), (0, "a")):
        boosts = [{"filter": {"brand": brand}, "factor": factor}]
        for slate in (clusters.recommend("u0", boosts=boosts), clusters.trending(boosts=boosts)):
            assert [item[0] == brand for item in slate.items] == [factor > 1] * 10


def test_unknown_items_count_toward_a_pins_position_in_rerank(clusters):
    pins = [{"item": "a1", "position": 2}, {"item": "a2", "position": 9}]
    slate = clusters.rerank("new", ["a1", "x", "a2", "b1", "y"], 10, pins=pins, explain=True)
    assert slate.items == [r.item for r in slate.reasons] == ["b1", "x", "a1", "y", "a2"]
    assert [score > 0 for score in slate.scores] == [True, False, True, False, True]


def test_a_scenario_bundles_options_and_a_request_adds_to_them(clusters):
    slate = clusters.recommend("u0", scenario="home")
    assert slate.id.startswith("home:") and sorted(i[0] for i in slate.items) == [*"abcd"]
    narrowed = clusters.recommend(
        "u0", 6, scenario="home", filter={"margin": {"$gt": 47}}, max_per={"brand": 9}
    )
    assert len(narrowed.items) == 6 and {item[1:] for item in narrowed.items} <= {"47", "48"}
    assert clusters.recommend("u0", scenario="sale", explain=True).reasons[0].pinned
    own_pins = [{"item": "c1", "position": 0}]
    assert clusters.recommend("u0", scenario="sale", pins=own_pins).items[0] == "c1"


def test_metrics_are_kept_by_scenario(tmp_path):
    recommender = Recommender(scenarios={"home": {}, "basket": {}})
    recommender.learn(make_item(name) for name in "abc")
    home, basket = (recommender.recommend("u", scenario=name) for name in ("home", "basket"))
    events = [make_impression("u", slate.id, slate.items) for slate in (home, basket)]
    events += [make_impression("v", home.id, ["a"]), make_impression("v", "other:1", ["b"])]
    events += [make_click("u", "a", slate=home.id), make_click("v", "b", slate="other:1")]
    recommender.learn([*events, make_purchase("u", "a", 12.5, START + 86_400)])
    recommender.save(tmp_path / "model")
    found = Recommender.load(tmp_path / "model").stats().scenarios
    assert {
        name: (s.impressions, s.shown, s.clicks, s.purchases, s.revenue)
        for name, s in found.items()
    } == {
        "home": (2, 4, 1, 1, 12.5),
        "basket": (1, 3, 0, 0, 0),
    }


def nest_filter(depth):
    document = {"brand": "a"}
    for _ in range(depth):
        document = {"$not": document}
    return document


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"filter": {"margin": {"$regex": "a"}}},
            r"filter: unknown operator '\$regex' on 'margin'",
        ),
        ({"filter": {"$where": "1"}}, r"unknown operator '\$where'"),
        ({"filter": {"brnad": "a"}}, "unknown property 'brnad'; did you mean 'brand'"),
        ({"filter": {"margin": {"$lt": "3"}}}, "'margin' holds numbers, .* with '3'"),
        ({"filter": {"organic": 1}}, "'organic' holds booleans"),
        ({"filter": {"brand": ["a"]}}, r"on 'brand' .* use \$in"),
        ({"filter": {"brand": {"$in": "a"}}}, r"\$in on 'brand' takes a list"),
        ({"filter": {"margin": {"$lt": math.nan}}}, "takes a number within"),
        ({"filter": {"$or": []}}, r"\$or takes a list"),
        ({"filter": "margin < 3"}, "filter: Expected `object"),
        ({"filter": nest_filter(100_000)}, "nest at most 12 deep"),
        ({"filter": {"$or": [{"brand": "a"}] * 129}}, "at most 128 conditions"),
        ({"filter": {"brand": {"$in": ["a"] * 10_001}}}, "at most 10,000 values"),
        ({"boosts": [{"property": "brand"}]}, "boosts: 'brand' holds text"),
        ({"boosts": [{"factor": 2}]}, r"boosts\[0\]: a boost needs"),
        ({"boosts": [{"filter": {"size": 1}, "factor": 2}]}, "boosts: unknown property 'size'"),
        ({"boosts": [{"property": "margin", "factor": -1}]}, r"boosts\[0\].factor"),
        ({"pins": [{"item": "a1", "position": -1}]}, r"pins\[0\].position"),
        ({"pins": [{"item": i, "position": 0} for i in "ab"]}, "two have the position 0"),
        ({"max_per": {"size": 1}}, "max_per: unknown property 'size'"),
        ({"max_per": {"brand": 0}}, "max_per"),
        ({"objective": "profit"}, "objective: .*'profit'"),
        ({"context": {"page": {"url": "/"}}}, "context"),
        ({"scenario": "hmoe"}, "'hmoe' is unknown; the settings have home, sale"),
    ],
)
def test_an_invalid_option_is_named(clusters, options, message):
    with pytest.raises(InputError, match=message):
        clusters.recommend("u0", **options)


def test_an_invalid_scenario_or_keyword_is_refused(clusters):
    with pytest.raises(InputError, match=r"unknown operator '\$near'"):
        Recommender(scenarios={"home": {"filter": {"price": {"$near": 3}}}})
    for unsavable in (math.inf, np.float32(3)):
        with pytest.raises(InputError, match="scenarios"):
            Recommender(scenarios={"home": {"filter": {"price": {"$lt": unsavable}}}})
    with pytest.raises(TypeError, match="'explain'"):
        clusters.trending(explain=True)


@pytest.mark.parametrize("other_factor", [0, 2])
def test_a_search_finds_a_strongly_boosted_item_beside_a_broad_boost(other_factor, monkeypatch):
    monkeypatch.setattr(search, "MAX_EXHAUSTIVE_ITEMS", 0)
    monkeypatch.setattr(search, "_MAX_UNSEARCHED_ITEMS", 100)
    recommender = build_recommender(make_item(f"i{n}", properties={"n": n}) for n in range(12_000))
    for number in range(5_000, 9_000, 400):
        boosts = [
            {
                "filter": {
                    "n": {"$gte": 9_000} if other_factor == 0 else {"$gte": 4_500, "$lt": 9_500}
                },
                "factor": other_factor,
            },
            {"filter": {"n": number}, "factor": 1e6},
        ]
        assert recommender.recommend("u", boosts=boosts).items[0] == f"i{number}"
