"""Real Kafka and Redis for the live benchmarks, and the events to give them."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from itertools import count, cycle
from pathlib import Path

import numpy as np
from cyclopts import Parameter

from slatestream import Recommender
from slatestream.cli.output import print_tables
from slatestream.cli.settings_options import NO_SETTINGS, SettingsOptions
from slatestream.events import Click
from slatestream.logs import Log, read_log
from slatestream.server.settings import ServerSettings
from slatestream.simulators.generated import generated_log
from slatestream.simulators.tables import ReportTable
from slatestream.streams.settings import KafkaSettings, TopicSettings
from tests.services.processes import ServerProcess
from tests.services.programs import Kafka, Redis

TOPICS = TopicSettings()


@Parameter(name="*")
@dataclass(frozen=True)
class Options:
    """The options that all benchmarks share."""

    log: str | None = None
    """The log to use, in place of a generated one."""
    _: KW_ONLY
    events: int = 300_000
    """The length of the generated log."""
    engine: SettingsOptions = NO_SETTINGS


DEFAULT_OPTIONS = Options()


class Environment(ExitStack):
    """A log, a broker and Redis. On exit it stops the processes that it started."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        path, engine = options.log, options.engine.get_overrides()
        self.log = log = read_log(path) if path else generated_log(options.events)
        self.engine = {"rating_scale": log.rating_scale, "repeats": log.repeats} | engine
        self._heading = (
            f"{path or 'Generated log'}: {len(log):,} events, {len(log.users):,} users, "
            f"{len(log.items):,} items. Engine settings: {engine or 'the defaults'}. "
            f"{os.process_cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f} at the start."
        )

    def __enter__(self) -> Environment:
        with ExitStack() as starting:
            self.directory = Path(starting.enter_context(tempfile.TemporaryDirectory()))
            self.kafka = starting.enter_context(Kafka(self.directory / "kafka", java=["-Xmx1g"]))
            self.redis = starting.enter_context(Redis(self.directory / "redis"))
            self.push(starting.pop_all())
        self.settings = ServerSettings(kafka=KafkaSettings(brokers=self.kafka.address))
        return self

    def create_embedded_server(self, *flags: str) -> ServerProcess:
        """Return an embedded server that is not yet started."""
        engine = [f"--set=engine.{name}={value}" for name, value in self.engine.items()]
        return ServerProcess(self.directory / secrets.token_hex(4), *engine, *flags)

    def create_worker(self, *flags: str) -> ServerProcess:
        """Return a Kafka worker that is not yet started."""
        return self.create_embedded_server(
            "--kafka", self.kafka.address, "--state", self.redis.url, *flags
        )

    def train_model(self, stop: int | None = None) -> list[str]:
        """Learn the log, and return the flags that start a server from that model."""
        recommender = Recommender(**self.engine)
        for events in self.log.chunks(stop=stop):
            recommender.learn(events)
        recommender.save(self.directory / "model")
        return ["--load", str(self.directory / "model")]

    def print_table(
        self, title: str, columns: list[str], rows: list[list[str]], note: str = ""
    ) -> None:
        print_tables(self._heading, [ReportTable(title, columns, rows, note)])


def generate_later_clicks(log: Log) -> Iterator[Click]:
    """Cycle through the log's user-item pairs in random order, with times after its end."""
    pairs = log.interactions.select("user", "item").sample(fraction=1, shuffle=True, seed=0)
    times = count(log.interactions["time"].max() + 1, 0.125)
    return (Click(user=user, item=item, time=next(times)) for user, item in cycle(pairs.rows()))


def format_percentiles_ms(latencies: list[float]) -> list[str]:
    """Return the median and the 99th percentile, in milliseconds."""
    return [f"{seconds * 1000:.1f}" for seconds in np.percentile(latencies, [50, 99])]
