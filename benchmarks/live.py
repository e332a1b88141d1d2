"""The live server's speed on real Kafka and Redis, which share this machine with it and the load.

    python tests/services/obtain.py
    python -m benchmarks.live COMMAND [LOG] [ENGINE SETTINGS]

Without a LOG, it generates one of `--events` ratings.
"""

import asyncio
import gc
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from itertools import batched, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import psutil
from cyclopts import App

from benchmarks import live_load as load
from benchmarks.live_environment import (
    DEFAULT_OPTIONS,
    TOPICS,
    Environment,
    Options,
    format_percentiles_ms,
    generate_later_clicks,
)
from slatestream.evaluation.metrics.ranking import compute_gains, find_rank
from slatestream.events import Click, Event, Impression, Item
from slatestream.streams.kafka.tools import publish_events, read_topic
from tests.services.processes import ServerProcess
from tests.services.programs import wait_until

EVENT_RATE = 1_000

app = App(help=__doc__)


@app.command
def backlog(options: Options = DEFAULT_OPTIONS, *, rounds: int = 3) -> None:
    """Catch up on a topic of one event per record, alternating with a stock Faust agent."""
    with Environment(options) as environment:
        total, rates = publish_events(environment.log.events(0), environment.settings), []
        for number in range(rounds):
            stock_rate = _measure_stock_faust_rate(environment, f"stock-{number}")
            slates = f"slates-{number}"
            flags = f"--set=kafka.group=round-{number}", f"--set=topics.slates={slates}"
            with environment.create_worker(*flags) as server:
                server_rate = _measure_backlog_rate(environment, server, slates, total)
            rates.append((stock_rate, server_rate, server_rate / stock_rate))
        rates.append(tuple(map(median, zip(*rates, strict=True))))
        rows = [
            [str(name), f"{stock_rate:,.0f}", f"{server_rate:,.0f}", f"{ratio:.1f}"]
            for name, (stock_rate, server_rate, ratio) in zip(
                [*range(rounds), "median"], rates, strict=True
            )
        ]
        environment.print_table(
            "Backlog, events/s", ["round", "stock Faust", "slatestream", "times"], rows
        )


@app.command
def latency(options: Options = DEFAULT_OPTIONS, *, seconds: float = 10) -> None:
    """Time slates, over Kafka and HTTP, while a trained server learns 1,000 events a second."""
    with Environment(options) as environment:
        model_flags, clicks, broker = (
            environment.train_model(),
            generate_later_clicks(environment.log),
            environment.kafka.address,
        )
        users = [click.user for click in islice(clicks, 10_000)]
        gc.freeze()  # the load generator's own pauses would count as latency

        def take_clicks(seconds: float = seconds) -> list[Click]:
            return list(islice(clicks, round(EVENT_RATE * seconds)))

        def measure_http(name: str, port: int, learn: Callable[[], Any]) -> Iterator[list[str]]:
            for rate in (500, 2_000):
                times, _ = _run_concurrently(
                    load.request_at_rate(port, users, rate, seconds), learn()
                )
                yield [f"{name}: HTTP at {rate:,} requests/s", *format_percentiles_ms(times)]
            times, _ = _run_concurrently(load.request_at_max_rate(port, users, seconds), learn())
            yield [
                f"{name}: HTTP flat out, {len(times) / seconds:,.0f}/s",
                *format_percentiles_ms(times),
            ]

        with environment.create_worker(*model_flags) as server:
            wait_until(lambda: server.get_report()["partitions"])
            # Warm up the broker.
            asyncio.run(load.measure_click_to_slate(broker, take_clicks(15), EVENT_RATE))
            times = asyncio.run(load.measure_click_to_slate(broker, take_clicks(), EVENT_RATE))
            rows = [["Kafka: click to emitted slate", *format_percentiles_ms(times)]]
            rows += measure_http(
                "Kafka",
                server.port,
                lambda: load.produce_at_rate(broker, take_clicks(), EVENT_RATE),
            )
        with environment.create_embedded_server(*model_flags) as server:
            # Warm up the server while torch loads.
            asyncio.run(load.post_at_rate(server.port, take_clicks(5), EVENT_RATE))
            rows += measure_http(
                "Embedded",
                server.port,
                lambda: load.post_at_rate(server.port, take_clicks(), EVENT_RATE),
            )
        environment.print_table(
            "Latency, ms", ["", "p50", "p99"], rows, f"Each load lasts {seconds:g} s."
        )


@app.command
def workers(options: Options = DEFAULT_OPTIONS, *, scored: int = 4_000) -> None:
    """Score the end of the log on a learner, which equals a single worker, and on a replica."""

    async def collect_ranks(servers: list[ServerProcess], last: list[Event]) -> list[list[float]]:
        connections = [await load.Connection.open(server.port) for server in servers]
        ranks: list[list[float]] = [[] for _ in servers]
        for event, post_connection in zip(last, cycle(connections), strict=False):
            if not isinstance(event, Item):
                target = f"{load.make_slate_url(event.user)}&time={event.time}"
                for connection, worker_ranks in zip(connections, ranks, strict=True):
                    slate = msgspec.json.decode(await connection.send_request(target))
                    worker_ranks.append(find_rank(event.item, slate["items"]))
            await post_connection.send_request("/v1/events", msgspec.json.encode([event]))
        return ranks

    with Environment(options) as environment:
        first = len(environment.log) - scored
        with (
            environment.create_worker(*environment.train_model(first)) as learner,
            environment.create_worker() as replica,
        ):
            wait_until(lambda: replica.get_report()["partitions"])
            ranks = asyncio.run(collect_ranks([learner, replica], environment.log.events(first)))
        learner_ndcg, replica_ndcg = (
            compute_gains(worker_ranks)["ndcg@10"].mean() for worker_ranks in ranks
        )
        mean_ndcg = (learner_ndcg + replica_ndcg) / 2
        rows = [
            [
                f"{learner_ndcg:.4f}",
                f"{mean_ndcg:.4f}",
                f"{mean_ndcg / learner_ndcg - 1:+.1%}",
                f"{replica_ndcg:.4f}",
                f"{replica_ndcg / learner_ndcg - 1:+.1%}",
            ]
        ]
        environment.print_table(
            "NDCG@10",
            ["one worker", "two workers", "difference", "replica", "replica's difference"],
            rows,
        )


@app.command
def start(options: Options = DEFAULT_OPTIONS, *, rounds: int = 3) -> None:
    """Time `slatestream serve` from its launch to its first slate, resuming from a checkpoint."""
    with Environment(options) as environment:
        model_flags, rows = environment.train_model(), []
        for name, server in (
            ("Embedded", environment.create_embedded_server(*model_flags)),
            ("Kafka", environment.create_worker(*model_flags)),
        ):
            times = []
            for _ in range(rounds + 1):  # the first only makes the checkpoint
                started = time.perf_counter()
                with server:
                    assert server.get_slate(environment.log.users[0])["items"]
                    times.append(time.perf_counter() - started)
                    server.stop()
            rows.append([name, f"{median(times[1:]):.1f}", f"{max(times[1:]):.1f}"])
        environment.print_table("Seconds to the first slate", ["", "median", "slowest"], rows)


@app.command
def soak(
    options: Options = DEFAULT_OPTIONS,
    *,
    minutes: float = 30,
    periods: int = 10,
    rate: float = 300,
    requests: float = 50,
) -> None:
    """Load a worker with the log's own users and items, and measure it in each period.

    Each second has `rate` events, all with ids, and `requests` for slates over HTTP.
    """
    seconds, rows = minutes * 60 / periods, []
    with (
        Environment(options) as environment,
        environment.create_worker(*environment.train_model()) as server,
    ):
        process, traffic = psutil.Process(server.process.pid), _generate_mixed_events(environment)
        wait_until(lambda: server.get_report()["partitions"])
        before = server.get_event_count()
        for period in range(1, periods + 1):
            sent, cpu_seconds = (
                list(islice(traffic, round(rate * seconds))),
                sum(process.cpu_times()[:2]),
            )
            emitted, served = _run_concurrently(
                load.measure_click_to_slate(environment.kafka.address, sent, rate),
                load.request_at_rate(server.port, environment.log.users, requests, seconds),
            )
            server.wait_for_events(before + period * len(sent))
            memory = process.memory_info().rss, environment.redis.client.info()["used_memory"]
            cpu_share = (sum(process.cpu_times()[:2]) - cpu_seconds) / seconds
            row = [f"{period * seconds / 60:g}", *(f"{size / 1e6:.1f}" for size in memory)]
            rows.append(
                [
                    *row,
                    f"{cpu_share:.0%}",
                    *format_percentiles_ms(emitted),
                    *format_percentiles_ms(served),
                ]
            )
            print(*rows[-1], file=sys.stderr)
        latencies = [f"{kind} {p}, ms" for kind in ("slate", "HTTP") for p in ("p50", "p99")]
        environment.print_table(
            "Soak", ["minute", "worker, MB", "Redis, MB", "of a core", *latencies], rows
        )


def _generate_mixed_events(environment: Environment) -> Iterator[Click | Impression]:
    """Yield one impression per four clicks. The model already knows every user-item pair."""
    by_user = environment.log.interactions.group_by("user").head(10).group_by("user").agg("item")
    items_by_user = dict(by_user.rows())
    for number, (first, *others) in enumerate(
        batched(generate_later_clicks(environment.log), 5, strict=True)
    ):
        name = f"s{number}"
        yield Impression(
            user=first.user, slate=name, items=items_by_user[first.user], time=first.time, id=name
        )
        for index, click in enumerate(others):
            yield msgspec.structs.replace(click, id=f"{number}-{index}")


def _run_concurrently(*coroutines: Coroutine[Any, Any, Any]) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*coroutines)

    return asyncio.run(gather())


def _measure_stock_faust_rate(environment: Environment, group: str) -> float:
    script = Path(__file__).with_name("live_stock_faust.py")
    command = [sys.executable, script, group, environment.kafka.address, TOPICS.inputs[0], "6"]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=90).stdout)


def _measure_backlog_rate(
    environment: Environment, server: ServerProcess, slates: str, total: int
) -> float:
    """Return events per second, from the first response until the last slate is in Kafka."""
    initial_count, started = server.get_event_count(), time.time()
    while server.get_event_count() < total:
        time.sleep(0.25)
    wait_until(
        lambda: (report := server.get_report())["slates"] and not report["slates_per_second"]
    )
    records = read_topic(environment.settings.kafka, slates, from_start=True, follow=False)
    return (total - initial_count) / (max(record.timestamp for record in records) / 1000 - started)


if __name__ == "__main__":
    app()
