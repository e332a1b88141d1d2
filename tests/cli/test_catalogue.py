"""`slatestream catalogue`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from slatestream import InputError, Recommender
from slatestream.cli import client
from slatestream.errors import StateError, UnavailableError
from slatestream.events import Item
from tests.server.support import START, make_click
from tests.services.processes import ForkedServer, build_set_flags
from tests.services.programs import find_free_ports, wait_until

PRODUCTS = "sku,title,price,size,sale\na,Mug,$2.50,XL,yes\nb,Cup,$4,38,\nc,Pot,$9,40,no\n"
UPDATE = "sku,size,sale\na,42,\n"
UPDATED_PROPERTIES = {"price": 2.5, "size": "42"}


@pytest.fixture(autouse=True)
def write_catalogues(run_command):
    Path("products.csv").write_text(PRODUCTS)
    Path("update.csv").write_text(UPDATE)


def test_a_new_model_is_created_and_then_updated(run_command):
    printed = run_command("catalogue products.csv --model shop.slate --set engine.seed=3")
    assert printed == "Loaded 3 items into shop.slate.\n"
    recommender = Recommender.load("shop.slate")
    assert recommender.settings.seed == 3
    assert recommender.recommend(filter={"price": {"$lt": 3}}).items == ["a"]
    recommender.learn([make_click("u", "b")])
    recommender.save("shop.slate")
    run_command("catalogue update.csv --model shop.slate")
    recommender = Recommender.load("shop.slate")
    assert recommender.item("a").title == "Mug"
    assert recommender.item("a").properties == UPDATED_PROPERTIES
    assert (recommender.stats().clicks, recommender.stats().time) == (1, START)


def test_an_unreadable_cell_keeps_the_stored_value_and_a_header_may_differ_in_case(run_command):
    run_command("catalogue products.csv --model shop.slate")
    Path("update.csv").write_text("sku,price,Sale\na,call us,sold out\nb,5,yes\nc,3,\n")
    run_command("catalogue update.csv --model shop.slate")
    found = [Recommender.load("shop.slate").item(item).properties for item in "abc"]
    assert [(p["price"], p.get("sale")) for p in found] == [(2.5, True), (5, True), (3, None)]


@pytest.mark.parametrize(
    "rows", ["Sale price,Regular price|4,5|,25", "list_price,sale_price|5,4|25,"]
)
def test_the_regular_price_stands_in_for_an_empty_sale_price(run_command, rows):
    lines = map(",".join, zip(["sku", "tea", "pot"], rows.split("|"), strict=True))
    Path("prices.csv").write_text("\n".join(lines))
    run_command("catalogue prices.csv --model shop.slate")
    recommender = Recommender.load("shop.slate")
    assert [recommender.item(item).properties["price"] for item in ("tea", "pot")] == [4, 25]


def test_a_failure_leaves_the_model_unchanged(run_command):
    run_command("catalogue products.csv --model shop.slate")
    saved = Path("shop.slate").read_bytes()
    Path("bad.csv").write_text("sku,price,size\nd,1,S\ne,soon,S\n")
    with pytest.raises(InputError, match="'soon' on line 3"):
        run_command("catalogue bad.csv --model shop.slate --strict")
    with pytest.raises(InputError, match=r"item 'd'.*'size' holds text.*unchanged"):
        Path("bad.csv").write_text("sku,size\nd,1\n")
        run_command("catalogue bad.csv --model shop.slate --property size=number")
    assert Path("shop.slate").read_bytes() == saved
    with pytest.raises(StateError):
        run_command("catalogue products.csv --model update.csv")
    assert Path("update.csv").read_text() == UPDATE


def test_a_dry_run_writes_nothing(run_command):
    printed = run_command("catalogue products.csv --model shop.slate --dry-run")
    assert [json.loads(line)["item"] for line in printed.splitlines()] == ["a", "b", "c"]
    assert not Path("shop.slate").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("catalogue products.csv", "say where to load it"),
        ("catalogue products.csv --model a --url http://127.0.0.1", "only one of"),
        ("catalogue products.csv --model products.csv", "already uses that file"),
        ("catalogue products.csv --url 127.0.0.1:8000", "must begin with http"),
        ("catalogue empty.csv --model shop.slate", "holds no items"),
        ("publish products.csv --kafka 127.0.0.1:1", "slatestream catalogue FILE"),
    ],
)
def test_invalid_arguments(arguments, message, run_command):
    Path("empty.csv").write_text("sku,title\n")
    with pytest.raises(InputError, match=message):
        run_command(arguments)


def test_an_unreachable_server_is_named(run_command):
    url = f"http://127.0.0.1:{find_free_ports(1)[0]}"
    with pytest.raises(UnavailableError, match=url):
        run_command(f"catalogue products.csv --url {url}")


def test_a_server_is_loaded_in_batches_and_exported(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MAX_BATCH_EVENTS", 2)
    with ForkedServer(tmp_path, "--api-key", "test-key") as server:
        url = f"http://127.0.0.1:{server.port}"
        with pytest.raises(InputError, match=r"401.*--api-key"):
            run_command(f"catalogue products.csv --url {url}")
        run_command(f"catalogue products.csv --url {url} --api-key test-key")
        monkeypatch.setenv("SLATESTREAM_API_KEY", "test-key")
        connection = client.ServerClient(url, "test-key")
        wait_until(lambda: connection.get_stats()["items"] == 3, "the items")
        run_command(f"catalogue update.csv --url {url}/")
        wait_until(lambda: connection.get_stats()["events"] == 4, "the update")
        connection.download_snapshot(Path("shop.slate"))
        assert Recommender.load("shop.slate").item("a").properties == UPDATED_PROPERTIES
        assert "Wrote 6 rows" in run_command(f"export {url} out --table similar")


def test_batches_are_bounded_and_an_overloaded_server_is_retried(monkeypatch):
    statuses, bodies = [429, 503], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies.extend([] if statuses else [body])
            self.send_response(statuses.pop() if statuses else 200)
            self.end_headers()

    monkeypatch.setattr(client, "_RETRY_INTERVAL", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            connection = client.ServerClient(f"http://127.0.0.1:{server.server_port}", None)
            connection.post_events(Item(item=str(n), description="x" * 20_000) for n in range(120))
        finally:
            server.shutdown()
    assert max(map(len, bodies)) <= client.MAX_BATCH_BYTES
    items = [json.loads(line)["item"] for body in bodies for line in body.splitlines()]
    assert items == list(map(str, range(120)))


def test_kafka_gets_a_record_for_each_item(run_command, cluster):
    flags = " ".join(build_set_flags(**cluster.topics))
    run_command(f"catalogue products.csv --kafka {cluster.kafka.address} {flags}")
    records = {record["item"]: record["properties"] for _, record in cluster.read_topic("events")}
    assert records.keys() == {"a", "b", "c"}
    assert records["b"] == {"price": 4, "size": "38", "sale": None}
