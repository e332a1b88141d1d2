"""The cost of a server's operations as its state grows. It reads Linux's I/O counters.

    python tests/services/obtain.py
    python -m benchmarks.operations COMMAND

The users, items and events are generated.
"""

import json
import os
import tempfile
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import batched, islice
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
from cyclopts import App

from slatestream import Recommender
from slatestream.cli.output import print_tables
from slatestream.events import Click, Item
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from slatestream.simulators.tables import ReportTable
from slatestream.state.backends.base import Checkpoint, Position
from slatestream.state.backends.redis import RedisStore
from tests.services.processes import ServerProcess, ThreadedServer
from tests.services.programs import Redis, wait_until

START = 1_700_000_000
CLICKS_PER_USER = 3

app = App(help=__doc__)


@app.command
def deletions(*, users: tuple[int, ...] = (2_000, 200_000), count: int = 10) -> None:
    """Delete `count` users from an embedded server, each with a checkpoint of its own."""
    rows = []
    for user_count in users:
        with _run_server(user_count) as server:
            state, process = server.directory / "state", psutil.Process(server.process.pid)
            bytes_before, durations = process.io_counters().write_chars, []
            for number in range(count):
                started = time.perf_counter()
                server.http.delete("/v1/user", params={"user": f"user-{number}"}).raise_for_status()
                durations.append(time.perf_counter() - started)
                wait_until(lambda: not any(state.glob("*.journal")), "a checkpoint")  # noqa: B023
            written = process.io_counters().write_chars - bytes_before
            size = (state / "checkpoint.sqlite").stat().st_size
        values = size / 1e6, written / 1e6, median(durations) * 1000
        rows.append([f"{user_count:,}", *(f"{value:,.1f}" for value in values)])
    columns = ["Users", "checkpoint.sqlite, MB", "Written, MB", "Median request, ms"]
    _print_table(f"{count} deletions", columns, rows)


@app.command
def vectors(*, items: tuple[int, ...] = (1_000, 300_000), records: int = 1_000) -> None:
    """Decode Kafka records of items with 32-number vectors, as a worker does."""
    rows, vector = [], [0.5] * 32
    value = json.dumps({"type": "item", "item": "new", "vector": vector}).encode()
    for item_count in items:
        recommender = Recommender()
        recommender.learn([Item(item=f"item-{n}", time=START) for n in range(item_count - 1)])
        recommender.learn([Item(item="first", vector=vector, time=START)])
        with tempfile.TemporaryDirectory() as directory:
            settings = ServerSettings(port=0, state=directory, checkpoint_interval=3600)
            with ThreadedServer(Server(settings, recommender=recommender)) as running:
                decode = partial(
                    running.server.worker.decoder.decode_record, value, None, "events", START
                )
                timer = timeit.Timer(partial(decode, is_native=False), timer=time.thread_time)
                seconds = median(timer.repeat(9, records)) / records
        rows.append([f"{item_count:,}", f"{seconds * 1e6:,.1f}"])
    _print_table("Item records with vectors", ["Items", "CPU µs a record"], rows)


@app.command
def snapshot(*, users: int = 200_000) -> None:
    """Request /healthz and slates in turn, while a snapshot is written and downloaded."""
    latencies: dict[str, list[float]] = {"/healthz": [], "/v1/recommend?user=user-1": []}
    with _run_server(users) as server, ThreadPoolExecutor() as pool:
        process = psutil.Process(server.process.pid)
        memory_before = peak_memory = process.memory_info().rss

        def download() -> int:
            url = f"{server.url}/v1/snapshot"
            with httpx.stream("GET", url, timeout=600, trust_env=False) as response:
                return sum(map(len, response.raise_for_status().iter_raw()))

        started, downloading = time.perf_counter(), pool.submit(download)
        while not downloading.done():
            for path, durations in latencies.items():
                requested = time.perf_counter()
                server.http.get(path).raise_for_status()
                durations.append(time.perf_counter() - requested)
            peak_memory = max(peak_memory, process.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - started
    rows = [
        [
            path,
            str(len(durations)),
            *(f"{s * 1000:,.1f}" for s in np.percentile(durations, [50, 100])),
        ]
        for path, durations in latencies.items()
    ]
    note = (
        f"{downloading.result() / 1e6:,.0f} MB in {seconds:.1f} s. "
        f"The server's memory grew by at most {(peak_memory - memory_before) / 1e6:,.0f} MB."
    )
    columns = ["Request", "Count", "Median, ms", "Maximum, ms"]
    _print_table(f"During a snapshot of {users:,} users", columns, rows, note)


@app.command
def checkpoint(*, users: int = 700_000) -> None:
    """Write a full checkpoint to Redis, and then an incremental one of 150,000 users."""
    changes, rows = _make_recommender(users).changes(everything=True), []
    size = sum(len(payload) for table in changes.values() for payload in table.values())
    with tempfile.TemporaryDirectory() as directory, Redis(Path(directory)) as redis:
        version = redis.client.info()["redis_version"]
        redis.client.config_set("latency-monitor-threshold", 1)
        with closing(RedisStore(redis.url, "benchmark", "learner", lease=600)) as store:
            changed = {"users": dict(islice(changes["users"].items(), 150_000))}
            for name, written in (("Whole", changes), ("Incremental", changed)):
                redis.client.latency_reset()
                started = time.perf_counter()
                store.write(Checkpoint(written, Position({"events/0": users}), written is changes))
                seconds = time.perf_counter() - started
                longest_ms = max((entry[3] for entry in redis.client.latency_latest()), default=0)
                is_identical = store.read(full=True).changes == changes
                rows.append([name, f"{seconds:.1f}", f"{longest_ms:,}", str(is_identical)])
    columns = ["Checkpoint", "Written in, s", "Longest Redis command, ms", "Reads back identical"]
    _print_table(f"{users:,} users, {size / 2**30:.2f} GiB, on Redis {version}", columns, rows)


def _make_recommender(user_count: int) -> Recommender:
    recommender, rng = Recommender(effort=0.01), np.random.default_rng(0)
    items = rng.integers(5_000, size=user_count * CLICKS_PER_USER).tolist()
    clicks = (
        Click(user=f"user-{n // CLICKS_PER_USER}", item=f"item-{item}", time=START + n)
        for n, item in enumerate(items)
    )
    for batch in batched(clicks, 10_000, strict=False):
        recommender.learn(list(batch))
    return recommender


@contextmanager
def _run_server(user_count: int) -> Iterator[ServerProcess]:
    """Yield an embedded server that has finished warming up."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _make_recommender(user_count).save(directory / "model")
        flags = "--load", str(directory / "model"), "--set", "checkpoint_interval=0.2"
        with ServerProcess(directory, *flags) as server:
            process = psutil.Process(server.process.pid)
            wait_until(lambda: process.cpu_percent(1) < 15, "the server to be idle", timeout=300)
            yield server


def _print_table(title: str, columns: list[str], rows: list[list[str]], note: str = "") -> None:
    heading = f"{os.process_cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}."
    print_tables(heading, [ReportTable(title, columns, rows, note)])


if __name__ == "__main__":
    app()
