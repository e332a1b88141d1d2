"""The dashboard of a real server, over HTTP."""

import math
import re
import time

import msgspec
import pytest

from slatestream.dashboard import glossary
from slatestream.events import Click, Impression, Rating
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from tests.dashboard.support import (
    create_server,
    read_first_update,
    read_metrics,
    scrape_gauges,
    simulate_events,
)
from tests.services.processes import ThreadedServer
from tests.services.programs import wait_until


def post_and_wait(server, events):
    server.post_events(events).raise_for_status()
    interaction_count = sum(isinstance(event, Click | Rating) for event in events)
    wait_until(
        lambda: read_metrics(server).get("scored_events") == interaction_count,
        "the events to be scored",
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with create_server(tmp_path_factory.mktemp("state")) as running:
        post_and_wait(running, simulate_events(300, control_every=4))
        yield running


def test_the_metrics_endpoint_exports_the_values_on_the_page(server):
    shown, exported = read_metrics(server), scrape_gauges(server)
    names = {series: series.partition("{")[0] for series in shown}
    gauges = {s: shown[s] for s, name in names.items() if name in glossary.METRIC_DESCRIPTIONS}
    assert gauges.items() <= exported.items()
    assert set(glossary.METRIC_DESCRIPTIONS) - set(names.values()) <= {"last_drift_time"}
    assert all(re.sub("_(low|high)$", "", name) in glossary.TERMS for name in names.values())
    assert "# HELP slatestream_hit_rate How often" in server.http.get("/metrics").text


def test_the_playground_and_lookups_leave_the_model_and_metrics_untouched(server):
    def read_state():
        measured = {
            s: v
            for s, v in read_metrics(server).items()
            if s.split("{")[0] in glossary.METRIC_DESCRIPTIONS
        }
        return server.get_json("/v1/stats"), server.get_json("/v1/workers")[0]["slates"], measured

    before, slates = read_state(), set()
    for query in ({}, {"clicked": ["1", "2"]}, {"user": "visitor-1", "clicked": ["3"]}):
        reply = server.http.post("/dashboard/playground", json=query).json()
        slates.add(tuple(reply["slate"]["items"]))
    server.http.post("/dashboard/user", json={"user": "unknown"}).raise_for_status()
    previous_at = read_first_update(server)["snapshot"]["at"]
    wait_until(
        lambda: read_first_update(server)["snapshot"]["at"] > previous_at + 1.2,
        "another measurement",
    )
    assert len(slates) == 3
    assert read_state() == before


@pytest.mark.parametrize(
    ("name", "query", "field"),
    [
        ("user", {}, "user"),
        ("item", {"item": "x" * 513}, "item"),
        ("playground", {"diversity": -1}, "diversity"),
        ("playground", {"clicked": ["1"] * 101}, "clicked"),
    ],
)
def test_an_invalid_lookup_names_its_field(server, name, query, field):
    response = server.http.post(f"/dashboard/{name}", json=query)
    assert (response.status_code, response.json()["field"]) == (422, field)


@pytest.mark.parametrize("span", ["nan", "inf", "0", "soon"])
def test_an_invalid_span_is_rejected(server, span):
    assert server.http.get("/dashboard/updates", params={"span": span}).status_code == 422


def test_history_window_and_baseline_survive_a_restart_and_name_no_user(tmp_path):
    def read_saved(name):
        return server.run_coroutine(server.server.read_list(f"dashboard.{name}", 1_000))

    with create_server(tmp_path) as server:
        post_and_wait(server, simulate_events(60))
        wait_until(
            lambda: read_saved("quality") and len(read_saved("history.1")) > 2, "the history"
        )
        before = read_first_update(server)
        for name in ("quality", "trending", "history.1"):
            assert b"visitor" not in b"".join(read_saved(name))
        [saved_counts] = map(msgspec.msgpack.decode, read_saved("trending"))
    with create_server(tmp_path) as server:
        after = read_first_update(server)
        top_item = max(saved_counts, key=saved_counts.get)
        server.post_events([Click(user="new", item=top_item)]).raise_for_status()
        scored_count = after["snapshot"]["figures"]["scored_events"]
        wait_until(lambda: read_metrics(server)["scored_events"] > scored_count, "the new click")
        wait_until(
            lambda: read_saved("trending") != [msgspec.msgpack.encode(saved_counts)], "counts"
        )
        [resumed_counts] = map(msgspec.msgpack.decode, read_saved("trending"))
    decay = 2 ** (-1 / 3_000)
    expected_counts = {
        item: decay * count + (item == top_item) for item, count in saved_counts.items()
    }
    assert resumed_counts == pytest.approx(expected_counts)
    assert after["points"][:3] == before["points"][:3]
    for series in ("scored_events", 'ndcg{model="default"}', "ndcg_lead_low", "rating_error"):
        assert after["snapshot"]["figures"][series] == before["snapshot"]["figures"][series]


def test_history_in_the_layout_of_the_first_release_opens(tmp_path):
    point, drift = [time.time() - 10, {"ndcg_lead": 0.25}], {"at": 1.5, "direction": "up"}
    window = [[[7, [1.0, math.inf], -2.0, True, 0.5]], [drift]]
    with ThreadedServer(Server(ServerSettings(port=0, state=str(tmp_path)))) as server:
        for name, value in (("history.1", point), ("quality", window)):
            entry = msgspec.msgpack.encode(value)
            server.run_coroutine(server.server.append_to_list(f"dashboard.{name}", entry, 1))
    with create_server(tmp_path) as server:
        update = read_first_update(server)
    assert update["points"][0] == point
    assert update["snapshot"]["details"]["drifts"] == [drift]
    expected = {"ndcg_lead": 1, "rating_error": 2, "prompted_share": 1, "sample_rate": 0.5}
    assert expected.items() <= update["snapshot"]["figures"].items()


def test_a_click_posted_before_its_impression_counts_on_the_page(tmp_path):
    with create_server(tmp_path) as server:
        post_and_wait(server, [Click(user="u", item="a", slate="s", time=11)])
        impression = Impression(user="u", slate="s", items=["a", "b"], time=10)
        server.post_events([impression]).raise_for_status()
        series = 'clicks_per_slate{model="default"}'
        wait_until(lambda: series in read_metrics(server), "the impression")
        assert read_metrics(server)[series] == 1


def test_the_api_key_protects_every_route(tmp_path):
    with create_server(tmp_path, api_key="test-only") as server:
        for path in ("/", "/dashboard/updates", "/dashboard/static/main.js"):
            assert server.http.get(path).status_code == 401
        assert server.http.post("/dashboard/search", json={}).status_code == 401
        assert (
            read_first_update(server, auth=("anyone", "test-only"))["snapshot"]["mode"]
            == "embedded"
        )
