import json
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import msgspec
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from prometheus_client.parser import text_string_to_metric_families

from slatestream import Recommender, SlatestreamError, limits
from slatestream.dashboard import Dashboard
from slatestream.events import parse_events
from slatestream.server.extension import Extension
from slatestream.server.http import listener, request_limits
from slatestream.server.http.api import OPERATIONS
from slatestream.server.journal import Journal
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from slatestream.server.worker import Worker
from tests.server.support import START, USERS, build_expected_recommender, make_click, make_events
from tests.services.processes import ThreadedServer
from tests.services.programs import wait_until

EVENTS = make_events(700)


def create_server(
    directory: Path, extension: Extension | None = None, **extra_fields: Any
) -> ThreadedServer:
    server_settings = ServerSettings(
        port=0, state=str(directory), report_interval=0.05, **extra_fields
    )
    return ThreadedServer(Server(server_settings, extension))


@pytest.fixture(scope="module")
def api(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ThreadedServer]:
    """A server that holds `EVENTS`, for tests that add none."""
    with create_server(tmp_path_factory.mktemp("state")) as server:
        assert server.post_events(EVENTS).json() == {"accepted": len(EVENTS)}
        yield server


def to_json_value(value: Any) -> Any:
    return json.loads(msgspec.json.encode(value))


def test_every_response_equals_the_library_result(api: ThreadedServer, tmp_path: Path) -> None:
    library, user, item = build_expected_recommender(EVENTS), "user-1", "item-0"
    options = {"k": 5, "exclude": ["item-1", "item-2"], "categories": ["c1", "c2"]}
    personal = {"time": START + 9_000, "diversity": 0.0, "history": ["item-3"], "explain": True}
    first = library.recommend(user, **options, **personal)
    assert api.get_slate(user, **options, **personal) == to_json_value(first)
    posted = api.http.post("/v1/recommend", json={"user": user, **options, **personal})
    assert posted.json() == to_json_value(first)
    page = library.recommend(user, after=first.cursor)
    assert api.get_slate(user, after=first.cursor) == to_json_value(page)
    iso = api.get_slate(user, time="2023-11-15T00:00:00Z")
    assert iso == to_json_value(library.recommend(user, time=1_700_006_400))
    assert api.get_json("/v1/recommend") == to_json_value(library.recommend(None))
    many = api.http.post("/v1/recommend-many", json={"users": [*USERS, 7], **options}).json()
    assert many == to_json_value([library.recommend(entry, **options) for entry in [*USERS, "7"]])
    reranked = api.http.post("/v1/rerank", json={"user": user, "items": ["item-9", "item-4", 7]})
    assert reranked.json() == to_json_value(library.rerank(user, ["item-9", "item-4", "7"]))
    assert api.get_json("/v1/similar", item=item, **options) == to_json_value(
        library.similar(item, **options)
    )
    assert api.get_json("/v1/trending", **options) == to_json_value(library.trending(**options))
    assert api.get_json("/v1/predict", user=user, item=item) == {
        "rating": library.predict(user, item)
    }
    assert api.get_json("/v1/user", user=user) == to_json_value(library.user(user))
    assert api.get_json("/v1/item", item=item) == to_json_value(library.item(item))
    assert api.get_json("/v1/search", text="title") == to_json_value(library.search("title"))
    assert list(api.get_json("/v1/diffusion").values()) == to_json_value(library.diffusion())
    assert api.get_json("/v1/stats") == to_json_value(library.stats())
    vectors = api.http.post("/v1/vectors", json={"items": [item]}).json()
    assert vectors == {"vectors": library.vectors([item]).tolist()}
    (tmp_path / "model").write_bytes(api.http.get("/v1/snapshot").content)
    assert Recommender.load(tmp_path / "model").recommend(user) == library.recommend(user)


@pytest.mark.parametrize(
    ("target", "status", "field"),
    [
        (f"/v1/recommend?k={limits.MAX_K + 1}", 422, "k"),
        ("/v1/recommend?k=0", 422, "k"),
        ("/v1/recommend?k=1&k=2", 422, "k"),
        ("/v1/recommend?usr=u", 422, "usr"),
        ("/v1/recommend?user=", 422, "user"),
        ("/v1/recommend?diversity=nan", 422, "diversity"),
        ("/v1/recommend?time=soon", 422, "time"),
        ("/v1/recommend?time=inf", 422, "time"),
        ("/v1/recommend?after=nonsense", 422, "after"),
        ("/v1/recommend?user=%ff", 400, None),
        ("/v1/similar", 422, "item"),
        ("/v1/similar?item=unheard-of", 404, "item"),
        ("/v1/user?user=nobody", 404, "user"),
        ("/v1/nothing", 404, None),
        ("/v1/events", 405, None),
    ],
)
def test_an_error_names_the_field(
    api: ThreadedServer, target: str, status: int, field: str
) -> None:
    response = api.http.get(target)
    assert (response.status_code, response.json().get("field")) == (status, field)
    assert response.json()["error"]


def test_a_post_with_one_invalid_event_applies_none(api: ThreadedServer) -> None:
    response = api.post_events([make_click("u", "a"), {"type": "rating", "user": "u", "item": "a"}])
    assert response.status_code == 422
    assert (response.json()["position"], response.json()["field"]) == (1, "value")
    assert api.get_event_count() == len(EVENTS)
    wait_until(lambda: any("value" in entry.reason for entry in api.server.report.rejections))


def test_bodies_are_limited(api: ThreadedServer, monkeypatch: pytest.MonkeyPatch) -> None:
    assert api.http.post("/v1/events", content=b"[" * 10**6).status_code == 400
    assert api.http.post("/v1/rerank", content=b"{").status_code == 400
    large = b" " * (request_limits.MAX_BODY_BYTES + 1)
    assert api.http.post("/v1/events", content=large).status_code == 413
    assert api.http.post("/v1/events", content=iter([large])).status_code == 413  # no length
    monkeypatch.setattr(request_limits, "MAX_BODY_BYTES_IN_FLIGHT", 5)
    assert api.http.post("/v1/events", content=b"[     ]").status_code == 429
    assert api.http.post("/v1/events", content=b"[]").status_code == 200


def test_a_slow_body_times_out(api: ThreadedServer, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(request_limits, "BODY_TIMEOUT", 0.05)
    with socket.create_connection(("127.0.0.1", httpx.URL(api.url).port), 60) as connection:
        head = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
        connection.sendall(head + b"[")
        assert connection.recv(1_000).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b'{"k": "5"}', 422, "k"),
        (b'{"usr": "u"}', 422, "usr"),
        (b'{"time": "soon"}', 422, "time"),
        (b'{"exclude": [null]}', 422, "exclude"),
        (b"[]", 422, None),
        (b"", 400, None),
    ],
)
def test_a_json_body_is_validated_strictly(
    api: ThreadedServer, body: bytes, status: int, field: str | None
) -> None:
    response = api.http.post("/v1/recommend", content=body)
    assert (response.status_code, response.json().get("field")) == (status, field)


def test_head_is_get_without_the_body(api: ThreadedServer) -> None:
    for path in ("/healthz", "/v1/stats"):
        head, expected = api.http.head(path), api.http.get(path)
        assert (head.status_code, head.content) == (200, b"")
        assert head.headers["Content-Length"] == expected.headers["Content-Length"]


def test_an_unexpected_exception_is_logged_and_not_sent(
    api: ThreadedServer, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setattr(Recommender, "trending", lambda *_, **__: 1 / 0)
    response = api.http.get("/v1/trending")
    assert (response.status_code, response.json()) == (500, {"error": "Internal Server Error"})
    assert "ZeroDivisionError" in caplog.text


def test_the_dashboard_serves_only_its_static_files(tmp_path: Path) -> None:
    with create_server(tmp_path, Dashboard()) as server:
        headers = server.http.get("/dashboard/static/icon.svg").raise_for_status().headers
        assert headers["Content-Type"] == "image/svg+xml"
        assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == (
            "no-cache",
            "nosniff",
        )
        for name in ("missing.js", "vendor", "%2e%2e/routes.py", "%00", "icon.svg/x", "x" * 300):
            response = server.http.get(f"/dashboard/static/{name}")
            assert (response.status_code, response.json()) == (404, {"error": "Not Found"})


def test_headers_are_limited(api: ThreadedServer) -> None:
    with pytest.raises(httpx.TransportError):
        api.http.get("/healthz", headers={"Padding": "x" * 2 * listener.MAX_HEAD_BYTES})


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_cross_site_requests_are_rejected(
    api: ThreadedServer, headers: dict[str, str], status: int
) -> None:
    read = api.http.get("/v1/stats", headers=headers)
    posted = api.http.post("/v1/events", content=b"[]", headers=headers)
    assert (read.status_code, posted.status_code) == (status, status)
    assert "access-control-allow-origin" not in read.headers


def test_every_route_except_the_health_check_requires_the_api_key(tmp_path: Path) -> None:
    with create_server(tmp_path, api_key="sésame") as server:
        get = server.http.get
        for path in ("/", "/metrics", "/openapi.json", *(entry.path for entry in OPERATIONS)):
            assert get(path).status_code == 401
        assert get("/healthz").status_code == 200
        assert get("/v1/stats", auth=("anyone", "wrong")).status_code == 401
        assert get("/v1/stats", headers={"Authorization": "Basic ="}).status_code == 401
        assert get("/v1/stats", auth=("anyone", "sésame")).status_code == 200
        bearer = {"Authorization": "Bearer sésame".encode(), "Host": "shop.example"}
        assert get("/v1/stats", headers=bearer).status_code == 200


def test_json_lines_special_characters_retries_and_forgetting(tmp_path: Path) -> None:
    user = "a/b c+d&é,"
    lines = "\n".join(json.dumps(make_click(user, item, id=item)) for item in ("007", "7", "7"))
    with create_server(tmp_path) as server:
        assert server.http.post("/v1/events", content=lines).json() == {"accepted": 3}
        assert server.get_event_count() == 2
        assert set(server.get_slate("other", exclude=["7"])["items"]) == {"007"}
        assert server.get_json("/v1/user", user=user)["events"] == 2
        server.http.delete("/v1/user", params={"user": user}).raise_for_status()
        assert server.http.get("/v1/user", params={"user": user}).status_code == 404


def test_a_body_may_begin_with_a_byte_order_mark(api: ThreadedServer) -> None:
    for path, body in (("/v1/events", "[]"), ("/v1/recommend", '{"user": "user-1"}')):
        assert api.http.post(path, content=body.encode("utf-8-sig")).status_code == 200


def test_every_event_that_is_not_learned_is_counted_by_reason(tmp_path: Path) -> None:
    forget = {"type": "forget", "user": "gone", "time": START + 1}
    events = [
        *[make_click("u", "a", id="1")] * 3,
        forget,
        make_click("gone", "a"),
        {"type": "refund"},
    ]
    with create_server(tmp_path) as server:
        assert server.post_events(events).json() == {"accepted": 5, "ignored": 1}
        server.post_events([make_click("u", "a", START + n) for n in range(300)]).raise_for_status()
        wait_until(lambda: server.server.report.ignored)
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        counts = {
            family.name: {sample.labels.get("reason"): sample.value for sample in family.samples}
            for family in families
            if family.type == "counter"
        }
        unlearned = server.get_json("/v1/stats")["unlearned"]
    assert counts["slatestream_dropped_events"] == {"retry": 2, "forgotten": 1}
    assert counts["slatestream_unlearned_events"] == unlearned and any(unlearned.values())
    assert counts["slatestream_ignored_posted_events"] == {None: 1}


def test_a_vector_of_another_length_is_refused(tmp_path: Path) -> None:
    two, three = ({"type": "item", "item": str(n), "vector": [1.0] * n} for n in (2, 3))
    with create_server(tmp_path) as server:
        assert server.post_events([two, three]).json()["position"] == 1
        server.post_events([three]).raise_for_status()
        assert server.post_events([two]).json()["field"] == "vector"
        # Two that arrive together both pass that check, so the engine rejects one.
        concurrent_events = parse_events(
            [make_click("u", "a"), two, make_click("u", "b")], rating_scale=5
        )
        server.run_coroutine(server.server.worker.submit_events(concurrent_events))
        assert server.get_event_count() == 3
    with create_server(tmp_path) as server:
        assert (server.get_event_count(), server.server.report.rejected) == (3, 1)


def test_a_blocked_journal_causes_429_and_a_failing_health_check(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    released, append = threading.Event(), Journal.append
    monkeypatch.setattr(Journal, "append", lambda *args: released.wait() and append(*args))
    monkeypatch.setattr(Worker, "max_queued_events", 1)
    with create_server(tmp_path, stall_timeout=0.05) as server, ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(server.post_events, [make_click("u", "a")])
            wait_until(lambda: server.http.get("/healthz").status_code == 503)
            assert "the journal" in server.http.get("/healthz").json()["problems"][0]
            response = server.post_events([make_click("u", "b")])
            assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
            assert server.get_slate("u")["items"] == []
        finally:
            released.set()
        assert first.result().status_code == 200
        assert (server.get_event_count(), server.get_json("/healthz")["status"]) == (1, "ok")


def test_an_engine_failure_stops_the_server_and_loses_nothing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with (
        pytest.raises(SlatestreamError, match="stopped on an error"),
        create_server(tmp_path) as server,
    ):
        monkeypatch.setattr(Recommender, "learn", lambda *_: 1 / 0)
        assert server.post_events([make_click("u", "a")]).status_code == 503
    monkeypatch.undo()
    with create_server(tmp_path) as server:
        assert server.get_event_count() == 1


class RecordingExtension(Extension):
    metric_descriptions = {"seen": "Events seen."}  # noqa: RUF012

    async def start(self, server: Server) -> None:
        self.server, self.applied, self.slates = server, [], []

    def before_learn(self, events: list[Any]) -> Iterator[int]:
        for stop in (2, 3):
            self.applied.append(self.server.recommender.stats().events)
            yield stop
        raise RuntimeError("a fault in the extension")

    def on_slate(self, user: str | None, slate: Any) -> None:
        self.slates.append((user, slate.id))

    def get_metrics(self) -> dict[str, float]:
        return {'seen{kind="a"}': 1, 'seen{kind="b"}': len(self.slates)}


def test_an_extension_observes_batches_before_they_are_learned(tmp_path: Path) -> None:
    with create_server(tmp_path, extension := RecordingExtension()) as server:
        server.run_coroutine(server.server.submit_events(EVENTS[:10]))
        assert (extension.applied, server.get_event_count()) == ([0, 2], 10)
        assert [("u", server.get_slate("u")["id"])] == extension.slates
        wait_until(lambda: server.server.report.slates)
        text = server.http.get("/metrics").text
        families = {family.name: family for family in text_string_to_metric_families(text)}
        assert families["slatestream_events"].samples[0].value == 10
        assert families["slatestream_seen"].documentation == "Events seen."
        assert [sample.value for sample in families["slatestream_seen"].samples] == [1, 1]
        server.run_coroutine(server.server.append_to_list("history", b"x", keep=5))
    with create_server(tmp_path) as server:
        assert server.run_coroutine(server.server.read_list("history", last=5)) == [b"x"]


def test_the_api_conforms_to_its_openapi_description(tmp_path: Path) -> None:
    names = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
    checks = [
        getattr(schemathesis.checks, name) for name in [*names, "response_schema_conformance"]
    ]
    hypothesis_settings = settings(
        max_examples=10,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with create_server(tmp_path) as server:
        server.post_events([*EVENTS, make_click("0", "0")])
        schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        schema.validate()
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) == len(OPERATIONS) + 2
        succeeded = set()
        for operation in sorted(operations, key=lambda entry: entry.method == "delete"):
            for mode in schemathesis.GenerationMode:
                if mode.is_negative and not (operation.query or operation.body):
                    continue

                @hypothesis_settings
                @given(operation.as_strategy(mode))
                def check_case(case: schemathesis.Case) -> None:
                    if case.call_and_validate(checks=checks).status_code == 200:
                        succeeded.add(case.operation.label)

                check_case()
        assert succeeded == {operation.label for operation in operations}
