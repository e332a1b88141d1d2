"""Rules, scenarios, properties, purchases and merges on an embedded server."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from slatestream import EventError, Recommender, limits
from tests.dashboard.support import scrape_gauges
from tests.server.support import START, make_catalogue, make_click, make_events, make_merge
from tests.server.test_http import create_server, to_json_value
from tests.services.processes import ForkedServer, ThreadedServer

SCENARIOS = {"home": {"k": 4, "filter": {"in_stock": True}}, "unused": {}}
EVENTS = [*make_catalogue(), *make_events(300)]
RULES = {
    "filter": {"price": {"$lt": 25}, "$or": [{"brand": {"$in": ["b0", "b1"]}}, {"price": 2}]},
    "boosts": [{"filter": {"brand": "b1"}, "factor": 9}, {"property": "price"}],
    "pins": [{"item": "item-6", "position": 1}],
    "max_per": {"brand": 2},
    "objective": "revenue",
    "repeats": True,
    "context": {"device": "mobile", "store": 7, "member": True},
    "scenario": "home",
}
REQUESTS = {
    "recommend": {"user": "user-1"},
    "recommend-many": {"users": ["user-1", "user-2"]},
    "recommend-complements": {"items": ["item-0", "item-1"], "user": "user-1"},
    "rerank": {"user": "user-1", "items": [f"item-{n}" for n in range(20)]},
    "similar": {"item": "item-0", "user": "user-1"},
    "trending": {"user": "user-1"},
}
GET_OPERATIONS = ("recommend", "similar", "trending")


@pytest.fixture(scope="module")
def api(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ThreadedServer]:
    with create_server(tmp_path_factory.mktemp("state"), engine={"scenarios": SCENARIOS}) as server:
        server.post_events(EVENTS).raise_for_status()
        yield server


def send_requests(api: ThreadedServer, operation: str, options: dict[str, Any]) -> Iterator[Any]:
    """Yield the response to a POST and, if the operation has one, to the equivalent GET."""
    path, values = f"/v1/{operation}", REQUESTS[operation] | options
    yield api.http.post(path, json=values)
    if operation in GET_OPERATIONS:
        params = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
        yield api.http.get(path, params=params)


def make_item(item: str, **properties: Any) -> dict[str, Any]:
    return {"type": "item", "item": item, "properties": properties}


@pytest.mark.parametrize("operation", REQUESTS)
def test_rules_give_the_library_result(api: ThreadedServer, operation: str) -> None:
    library = Recommender(scenarios=SCENARIOS)
    library.learn(EVENTS)
    method = getattr(library, operation.replace("-", "_"))
    for options in ({}, RULES, *({name: value} for name, value in RULES.items())):
        expected = to_json_value(method(**REQUESTS[operation], **options))
        for response in send_requests(api, operation, options):
            assert response.json() == expected


@pytest.mark.parametrize("operation", REQUESTS)
@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("filter", {"prize": 1}, "did you mean 'price'"),
        ("filter", {"price": {"$regex": "a"}}, "unknown operator '$regex'"),
        ("filter", {"price": "low"}, "'price' holds numbers"),
        ("filter", [1], "Expected `object"),
        ("boosts", [{"factor": 2}], "a boost needs"),
        ("boosts", [{"property": "price", "weight": 2}], "boosts[0]: Object contains unknown"),
        ("pins", [{"item": "a"}], "`position`"),
        ("pins", [{"item": "a", "position": 0}, {"item": "b", "position": 0}], "two have"),
        ("max_per", {"colour": 1}, "unknown property 'colour'"),
        ("max_per", {"": 1}, "length"),
        ("objective", "profit", "'profit'"),
        ("context", {"device": {}}, "got `object`"),
        ("scenario", "hone", "the settings have home"),
    ],
)
def test_an_invalid_rule_is_named(
    api: ThreadedServer, operation: str, field: str, value: Any, cause: str
) -> None:
    for response in send_requests(api, operation, {field: value}):
        assert (response.status_code, response.json()["field"]) == (422, field)
        assert cause in response.json()["error"]


def test_a_parameter_that_is_not_json_is_named(api: ThreadedServer) -> None:
    response = api.http.get("/v1/recommend", params={"filter": "price<3"})
    assert (response.status_code, response.json()["field"]) == (422, "filter")


def test_the_deepest_filter_fits_the_nesting_limit(api: ThreadedServer) -> None:
    deepest: dict[str, Any] = {"price": {"$in": [1, 2]}}
    for _ in range(limits.MAX_FILTER_DEPTH):
        deepest = {"$and": [deepest]}
    options = {"filter": deepest, "boosts": [{"filter": deepest, "factor": 2}], "repeats": True}
    for response in send_requests(api, "recommend", options):
        assert sorted(response.json()["items"]) == ["item-1", "item-2"]
    options = {"boosts": [{"filter": {"$and": [deepest]}, "factor": 2}]}
    for response in send_requests(api, "recommend", options):
        assert response.status_code == 422 and "nest at most" in response.json()["error"]


def test_openapi_describes_structured_parameters_as_json(api: ThreadedServer) -> None:
    description = api.get_json("/openapi.json")
    for operation in GET_OPERATIONS:
        parameters = description["paths"][f"/v1/{operation}"]["get"]["parameters"]
        names = {entry["name"] for entry in parameters if "content" in entry}
        assert names == {"filter", "boosts", "pins", "max_per", "context"}
    schemas = description["components"]["schemas"]
    assert RULES.keys() <= schemas["ComplementsQuery"]["properties"].keys()
    assert {"Purchase", "Merge", "Boost", "Pin"} <= schemas.keys()


def test_a_property_of_the_wrong_kind_rejects_the_whole_post(api: ThreadedServer) -> None:
    events = [{"type": "refund"}, make_click("u", "a"), make_item("a", price="low")]
    response = api.post_events(events)
    assert response.status_code == 422 and "'price' holds numbers" in response.json()["error"]
    assert (response.json()["position"], response.json()["field"]) == (2, "properties")
    assert api.get_event_count() == len(EVENTS)


def test_of_two_conflicting_posts_in_one_commit_only_the_later_fails(tmp_path: Path) -> None:
    posts = [[make_item("a", size=1)], [make_click("u", "b"), make_item("b", size="xl")]]
    posts.append([make_item("c", size=2)])

    async def submit_posts() -> list[Any]:
        calls = map(server.server.submit_events, posts)
        return await asyncio.gather(*calls, return_exceptions=True)

    with create_server(tmp_path) as server:
        first, second, third = server.run_coroutine(submit_posts())
        assert (first, type(second), second.position, third) == (None, EventError, 1, None)
        assert server.get_event_count() == 2


def test_metrics_are_kept_by_scenario(tmp_path: Path) -> None:
    with create_server(tmp_path, engine={"scenarios": SCENARIOS}) as server:
        server.post_events(make_catalogue())
        slate = server.get_slate("ann", scenario="home")
        server.get_json("/v1/trending", scenario="home")
        assert server.http.get("/v1/trending?scenario=unknown").status_code == 422
        impression = {"type": "impression", "user": "ann", "items": slate["items"], "time": START}
        click = make_click("ann", slate["items"][0], START + 1, slate=slate["id"])
        events = [impression | {"slate": slate["id"]}, click]
        events += [click | {"type": "purchase", "value": 7.5}, impression | {"slate": "unknown:1"}]
        events += [make_click("bob", "item-1") | {"type": "purchase", "value": 2}]
        server.post_events(events).raise_for_status()
        metrics = scrape_gauges(server)
    expected = {"requests_total": 2, "latency_seconds_count": 2, "impressions_total": 1}
    expected |= {"shown_total": 4, "clicks_total": 1, "purchases_total": 1, "revenue_total": 7.5}
    for name, value in expected.items():
        assert metrics[f'scenario_{name}{{scenario="home"}}'] == value
        assert metrics[f'scenario_{name}{{scenario="unused"}}'] == 0
    assert not any("unknown" in name for name in metrics)
    assert (metrics["purchases_total"], metrics["revenue_total"]) == (2, 9.5)
    assert metrics["attributed_revenue_total"] == 7.5


def test_scenarios_follow_the_settings_file_at_each_restart(tmp_path: Path) -> None:
    config = tmp_path / "settings.toml"
    server = ForkedServer(tmp_path, "--config", str(config))

    def get_items(scenario: str) -> set[str] | None:
        response = server.http.get("/v1/recommend", params={"scenario": scenario})
        return None if response.status_code == 422 else set(response.json()["items"])

    home = '[engine.scenarios.home.filter]\nprice = {{ "$lt" = {} }}\n'
    for text, expected_home, has_sale in [
        (home.format(2) + "[engine.scenarios.sale]\nk = 1\n", {"item-0", "item-1"}, True),
        (home.format(1), {"item-0"}, False),
        ("", None, False),
    ]:
        config.write_text(text)
        with server:
            if not server.get_event_count():
                server.post_events(make_catalogue()).raise_for_status()
            assert (get_items("home"), bool(get_items("sale"))) == (expected_home, has_sale)
            assert ('scenario="sale"' in server.http.get("/metrics").text) == has_sale
            server.stop()


def test_a_loaded_model_keeps_its_scenarios(tmp_path: Path) -> None:
    model = Recommender(scenarios=SCENARIOS)
    model.learn(make_catalogue())
    model.save(tmp_path / "model")
    for _ in range(2):
        with create_server(tmp_path / "state", load=str(tmp_path / "model")) as server:
            assert len(server.get_slate("ann", scenario="home")["items"]) == 4


def test_the_journal_replays_every_new_event_and_a_forget_removes_both_ids(tmp_path: Path) -> None:
    ids, library = ("secret-ann", "secret-visitor"), Recommender()
    events = [*make_catalogue(), make_item("item-1", brand=None, stores=[1, 2]) | {"time": START}]
    events += [make_click(ids[1], "item-1", context={"device": "mobile"}), make_merge(*ids)]
    events += [make_click(ids[1], "item-2") | {"type": "purchase", "value": 3}]
    library.learn(events)
    server = ForkedServer(tmp_path, "--set", "checkpoint_interval=3600")
    with server:
        server.post_events(events).raise_for_status()
        server.kill()
    with server:
        assert server.get_json("/v1/stats") == to_json_value(library.stats())
        assert server.get_json("/v1/item", item="item-1") == to_json_value(library.item("item-1"))
        assert server.get_slate(ids[1]) == to_json_value(library.recommend(ids[0]))
        server.http.delete("/v1/user", params={"user": ids[1]}).raise_for_status()
        server.stop()
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "state").iterdir())
