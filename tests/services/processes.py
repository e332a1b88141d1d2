"""A slatestream server, as a process or on a thread."""

import asyncio
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

import httpx
import msgspec

from tests.services.programs import Program, find_free_ports, wait_until

SLATESTREAM = str(Path(sys.executable).with_name("slatestream"))

_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(["tests.services.preload"])


def build_set_flags(**settings: Any) -> list[str]:
    """Format `topics__events="x"` as `--set topics.events=x`."""
    assignments = (f"{name.replace('__', '.')}={value}" for name, value in settings.items())
    return [part for pair in assignments for part in ("--set", pair)]


class ApiClient:
    """An HTTP client of the server at `url`."""

    url: str
    http: httpx.Client

    def connect(self, url: str) -> None:
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False)

    def get_json(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params=query).raise_for_status().json()

    def post_events(self, events: Iterable[Any]) -> httpx.Response:
        return self.http.post("/v1/events", content=msgspec.json.encode(list(events)))

    def get_slate(self, user: str, **query: Any) -> dict[str, Any]:
        return self.get_json("/v1/recommend", user=user, **query)

    def get_event_count(self) -> int:
        return self.get_json("/v1/stats")["events"]

    def wait_for_events(self, count: int) -> None:
        """Wait until `count` events are applied, and fail if more are."""
        wait_until(lambda: self.get_event_count() >= count, f"{count} events")
        assert self.get_event_count() == count


class ServerProcess(Program, ApiClient):
    """`slatestream serve` with `flags`. It keeps its port and `directory` on restart."""

    def __init__(self, directory: Path, *flags: str) -> None:
        super().__init__(directory)
        [self.port] = find_free_ports(1)
        self.connect(f"http://127.0.0.1:{self.port}")
        state = [] if "--state" in flags else ["--state", str(directory / "state")]
        self.arguments = ["serve", "--port", str(self.port), *state, *flags]

    def build_command(self) -> list[str]:
        return [SLATESTREAM, *self.arguments]

    def get_report(self) -> dict[str, Any]:
        """Return this process's own entry in /v1/workers."""
        pid_pattern = f"-{self.process.pid}-"
        return next(
            report for report in self.get_json("/v1/workers") if pid_pattern in report["worker"]
        )


class ForkedServer(ServerProcess):
    """The same command, forked from a process that has already loaded the engine."""

    def launch(self) -> None:
        (self.directory / "output.log").touch()
        self.process = _ForkedProcess(self.arguments, str(self.directory / "output.log"))


class _ForkedProcess:
    """The part of `Popen` that `Program` uses."""

    def __init__(self, arguments: list[str], output: str) -> None:
        self._process = _fork_context.Process(
            target=_run_forked, args=(arguments, output), daemon=True
        )
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int | None:
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, signal_number: int) -> None:
        os.kill(self.pid, signal_number)


def _run_forked(arguments: list[str], output: str) -> None:
    from tests.services.preload import run_command  # slow, except in a fork

    run_command(arguments, output)


class ThreadedServer(ApiClient):
    """Runs a `Server` on an event loop of its own, until the `with` block exits."""

    def __init__(self, server: Any) -> None:
        self.server = server

    def run_coroutine(self, coroutine: Any) -> Any:
        """Run a coroutine on the server's loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def __enter__(self) -> Self:
        self._started: Future[None] = Future()
        self._ended: Future[None] = Future()
        threading.Thread(target=self._run, daemon=True).start()
        self._started.result(600)
        self.connect(self.server.url)
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        if not self.server.stopping.is_set():
            self._loop.call_soon_threadsafe(self.server.stop)
        self._ended.result(120)

    def _run(self) -> None:
        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            async with self.server.serve():
                self._started.set_result(None)
                await self.server.stopping.wait()

        try:
            self._ended.set_result(asyncio.run(serve()))
        except BaseException as error:
            (self._ended if self._started.done() else self._started).set_exception(error)
