"""Load generators for live.py. Their schedules do not depend on the server's latency."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from itertools import cycle
from urllib.parse import quote

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.live_environment import TOPICS
from slatestream.events import Click, Impression
from slatestream.server.slate_records import EmittedSlate

CONNECTIONS = 32


async def iter_schedule(rate: float, count: int) -> AsyncIterator[tuple[int, float]]:
    """Yield `count` indexes at `rate` per second, each with its scheduled time."""
    started = time.perf_counter()
    for number in range(count):
        due = started + number / rate
        if (wait := due - time.perf_counter()) > 0:
            await asyncio.sleep(wait)
        yield number, due


class Connection:
    """A minimal HTTP/1.1 client, which uses far less CPU than the server does."""

    @classmethod
    async def open(cls, port: int) -> Connection:
        self = cls()
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def send_request(self, target: str, body: bytes = b"") -> bytes:
        head = f"{'POST' if body else 'GET'} {target} HTTP/1.1\r\nHost: localhost\r\n"
        self._writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await self._reader.readuntil(b"\r\n\r\n")
        response_body = await self._reader.readexactly(
            int(head.split(b"content-length:")[1].split()[0])
        )
        assert head.startswith(b"HTTP/1.1 200"), response_body
        return response_body

    def close(self) -> None:
        self._writer.close()


def make_slate_url(user: str) -> str:
    return f"/v1/recommend?user={quote(user, safe='')}"


async def request_at_rate(
    port: int, users: Sequence[str], rate: float, seconds: float
) -> list[float]:
    """Return each request's latency, counted from when it was due."""
    latencies: list[float] = []
    waiting: asyncio.Queue[tuple[int, float]] = asyncio.Queue()

    async def run_client(connection: Connection) -> None:
        try:
            while True:
                number, due = await waiting.get()
                await connection.send_request(make_slate_url(users[number % len(users)]))
                latencies.append(time.perf_counter() - due)
        except asyncio.QueueShutDown:
            connection.close()

    async with asyncio.TaskGroup() as clients:
        for _ in range(CONNECTIONS):
            clients.create_task(run_client(await Connection.open(port)))
        async for entry in iter_schedule(rate, round(rate * seconds)):
            waiting.put_nowait(entry)
            if waiting.qsize() > max(rate, 1_000):  # the server is saturated
                break
        waiting.shutdown()
    return latencies


async def request_at_max_rate(port: int, users: Sequence[str], seconds: float) -> list[float]:
    """Return the latencies of a closed loop of 8 connections."""
    user_cycle, end, latencies = cycle(users), time.perf_counter() + seconds, []

    async def run_client() -> None:
        connection = await Connection.open(port)
        while (request_time := time.perf_counter()) < end:
            await connection.send_request(make_slate_url(next(user_cycle)))
            latencies.append(time.perf_counter() - request_time)
        connection.close()

    await asyncio.gather(*(run_client() for _ in range(8)))
    return latencies


async def post_at_rate(port: int, clicks: Sequence[Click], rate: float, size: int = 20) -> None:
    connection = await Connection.open(port)
    async for number, _ in iter_schedule(rate / size, len(clicks) // size):
        part = clicks[number * size : (number + 1) * size]
        await connection.send_request("/v1/events", msgspec.json.encode(part))
    connection.close()


async def produce_at_rate(
    broker: str, clicks: Sequence[Click | Impression], rate: float
) -> list[float]:
    """Write one click per record, and return the scheduled time of each."""
    due_times, topic = [], TOPICS.inputs[0]
    async with AIOKafkaProducer(bootstrap_servers=broker, linger_ms=5) as producer:
        await producer.partitions_for(topic)
        async for number, due in iter_schedule(rate, len(clicks)):
            click = clicks[number]
            await producer.send(topic, msgspec.json.encode(click), click.user.encode())
            due_times.append(due)
    return due_times


async def measure_click_to_slate(
    broker: str, clicks: Sequence[Click | Impression], rate: float
) -> list[float]:
    """Return the time from each click to the receipt of a slate that reflects it.

    The clicks' times must increase.
    """
    pending_clicks: defaultdict[str, deque[int]] = defaultdict(deque)
    for number, click in enumerate(clicks):
        pending_clicks[click.user].append(number)
    slate_times: dict[int, float] = {}
    slates = TOPICS.slates
    async with AIOKafkaConsumer(slates, bootstrap_servers=broker) as consumer:
        for partition in consumer.partitions_for_topic(slates):
            await consumer.position(TopicPartition(slates, partition))
        producing = asyncio.create_task(produce_at_rate(broker, clicks, rate))
        async with asyncio.timeout(len(clicks) / rate + 30):
            while len(slate_times) < len(clicks):
                slate = msgspec.json.decode((await consumer.getone()).value, type=EmittedSlate)
                waiting = pending_clicks[slate.user]
                while waiting and clicks[waiting[0]].time <= slate.time:
                    slate_times[waiting.popleft()] = time.perf_counter()
    return [slate_times[number] - due for number, due in enumerate(await producing)]
