"""`slatestream publish`."""

import sys
import time
from itertools import chain, islice
from typing import Annotated

from cyclopts import Parameter, validators

from slatestream.cli.log_options import DEFAULT_LOG_OPTIONS, LogOptions, LogPaths
from slatestream.cli.server_options import Assignments, Brokers, ConfigFile
lazy from slatestream.config import parse_settings
lazy from slatestream.logs import read_log
lazy from slatestream.server.settings import load_settings
lazy from slatestream.streams.kafka.connection import client_options
lazy from slatestream.streams.kafka.tools import paced, publish_events

_POSITIVE = Parameter(validator=validators.Number(gt=0))


def publish(
    paths: LogPaths,
    /,
    *,
    kafka: Brokers = None,
    topic: str | None = None,
    rate: Annotated[float | None, _POSITIVE] = None,
    speed: Annotated[float | None, _POSITIVE] = None,
    limit: Annotated[int | None, _POSITIVE] = None,
    config: ConfigFile = None,
    assignments: Assignments = (),
    reading: LogOptions = DEFAULT_LOG_OPTIONS,
) -> None:
    """Replay a log into Kafka, one event per record, keyed by user.

    Parameters
    ----------
    topic
        The topic to write to. Default: the first events topic in the settings.
    rate
        Events per second. Without this or --speed, the rate is unlimited.
    speed
        Keep the log's own timing, this many times faster.
    limit
        Stop after this many events.
    """
    settings = load_settings(config, {"kafka.brokers": kafka, "topics.events": topic}, assignments)
    client_options(settings.kafka)  # validate them before a large log is read
    log = read_log(paths, reading)
    notes = [*log.notes, *log.skip_notes()]
    if log.rating_scale != parse_settings(settings.engine).rating_scale:
        notes.append(f"The server needs --rating-scale {log.rating_scale:g} for this log.")
    if count := len(log.list_unannounced_items()):
        notes.append(
            f"No event names {count:,} of the catalogue's items, so they are not published. "
            "`slatestream catalogue` loads them all."
        )
    for note in notes:
        print(note, file=sys.stderr)
    events = islice(chain.from_iterable(log.chunks()), limit)
    start_time = time.monotonic()
    count = publish_events(paced(events, rate=rate, speed=speed), settings)
    seconds = time.monotonic() - start_time
    print(f"Published {count:,} events to {settings.topics.inputs[0]} in {seconds:.1f} s.")
