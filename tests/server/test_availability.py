"""Idle connections and slow exports do not stop health checks or slates."""

import http.client
import resource
import socket
import threading
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from slatestream import Recommender
from slatestream.server.http import listener
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from tests.server.support import build_expected_recommender, make_click, make_events
from tests.services.processes import ForkedServer, ThreadedServer
from tests.services.programs import wait_until


@pytest.fixture
def raised_file_limit() -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2_048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.usefixtures("raised_file_limit")
def test_idle_connections_are_bounded_and_refuse_no_request(tmp_path: Path) -> None:
    with ForkedServer(tmp_path) as server, ExitStack() as stack:
        for index in range(1_300):
            connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
            stack.enter_context(closing(connection)).connect()
            if index % 10:  # the rest never send a byte
                connection.request("GET", "/healthz")
                response = connection.getresponse()
                assert (response.status, bool(response.read())) == (200, True)
        assert server.post_events([make_click("u", "a")]).status_code == 200
        assert server.get_slate("v")["items"] == ["a"]
        process = psutil.Process(server.process.pid)
        wait_until(lambda: len(process.net_connections("tcp")) <= listener.MAX_CONNECTIONS + 1)


def test_requests_in_progress_are_bounded_but_health_still_answers(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(listener, "MAX_REQUESTS", 5)
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 8)
    head = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
    with ThreadedServer(Server(ServerSettings(port=0, state=str(tmp_path)))) as server:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        with ExitStack() as stack:
            posts = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(5)]
            for post in posts:
                post.sendall(head + b"Expect: 100-continue\r\n\r\n")
                assert b" 100 " in post.recv(1_000)
            idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(9)]
            assert idle[0].recv(1) == b""
            assert server.http.get("/v1/stats").status_code == 503
            assert server.http.get("/healthz").status_code == 200
            for post in posts:
                post.sendall(b"[]")
                assert b" 200 " in post.recv(1_000)
        assert server.http.get("/v1/stats").status_code == 200


@pytest.mark.parametrize("method", ["save", "changes"])
def test_an_export_blocks_neither_health_nor_slates(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, method: str
) -> None:
    """The export holds the engine's write lock until the test releases it."""
    entered, released, export = threading.Event(), threading.Event(), getattr(Recommender, method)

    def export_slowly(recommender: Recommender, *arguments: object, **options: object) -> object:
        with recommender._write_lock:
            entered.set()
            assert released.wait(120)
            return export(recommender, *arguments, **options)

    stall_timeout = 1e-6 if method == "save" else 600  # a snapshot of any length is no stall
    settings = ServerSettings(
        port=0, state=str(tmp_path / "state"), checkpoint_interval=0.05, stall_timeout=stall_timeout
    )
    with ThreadedServer(Server(settings)) as server, ThreadPoolExecutor() as pool:
        server.post_events([make_click("u", "a")]).raise_for_status()
        monkeypatch.setattr(Recommender, method, export_slowly)
        server.post_events([make_click("u", "b")] if method == "save" else []).raise_for_status()
        server.server.worker.model.is_dirty = True
        snapshot = pool.submit(server.http.get, "/v1/snapshot")
        try:
            assert entered.wait(60)
            post = pool.submit(server.post_events, [make_click("u", "c")])
            wait_until(lambda: server.server.worker._queued_event_count, "the post to arrive")
            for path in ("/healthz", "/v1/recommend", "/metrics") * 5:
                assert server.http.get(path, timeout=30).status_code == 200
            assert not post.done()
        finally:
            released.set()
        assert (post.result().status_code, snapshot.result().status_code) == (200, 200)
    (tmp_path / "model").write_bytes(snapshot.result().content)
    assert Recommender.load(tmp_path / "model").item("a").clicks == 1


def test_a_snapshot_is_not_held_in_memory(tmp_path: Path) -> None:
    users = [make_click(f"visitor-{n}", f"item-{n % 50}") for n in range(25_000)]
    recommender = Recommender(effort=0.01)
    recommender.learn(users)
    settings = ServerSettings(port=0, state=str(tmp_path), checkpoint_interval=3600)
    with ThreadedServer(Server(settings, recommender=recommender)) as server:
        tracemalloc.start()
        try:
            with server.http.stream("GET", "/v1/snapshot") as response:
                size = sum(map(len, response.iter_bytes()))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert size == int(response.headers["Content-Length"])
    assert peak < size / 2


def test_vector_records_do_not_each_scan_the_items(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    calls, get_stats = [], Recommender.stats
    settings = ServerSettings(port=0, state=str(tmp_path), report_interval=3600)
    with ThreadedServer(
        Server(settings, recommender=build_expected_recommender(make_events(50)))
    ) as server:
        monkeypatch.setattr(Recommender, "stats", lambda self: calls.append(1) or get_stats(self))
        for number in range(50):
            item = {"type": "item", "item": f"new-{number}", "vector": [1.0, number]}
            server.post_events([item]).raise_for_status()
        assert len(calls) <= 2
        assert server.post_events([item | {"vector": [1.0]}]).status_code == 422
