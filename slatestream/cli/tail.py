"""`slatestream tail`."""

import json
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import Parameter, validators

from slatestream.cli.server_options import Assignments, Brokers, ConfigFile
from slatestream.config import parse_settings
from slatestream.errors import InputError
lazy from slatestream.server.settings import load_settings
lazy from slatestream.streams.decoding import Decoder
lazy from slatestream.streams.kafka.output import DeadLetter
lazy from slatestream.streams.kafka.reader import events_in
lazy from slatestream.streams.kafka.tools import read_topic


def tail(
    what: Literal["slates", "metrics", "dead-letters", "events"] = "slates",
    /,
    *,
    kafka: Brokers = None,
    user: str | None = None,
    from_start: Annotated[bool, Parameter(negative=())] = False,
    follow: bool = True,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gt=0))] = None,
    config: ConfigFile = None,
    assignments: Assignments = (),
) -> None:
    """Print slates, metrics, dead letters or events from Kafka, as JSON Lines.

    Parameters
    ----------
    what
        Which topic to read. `events` tests a mapping: it prints each record as the server
        would read it, or why it would be rejected. Nothing is consumed or learned.
    user
        Print only the records with this key and, given `slate_scenarios`, this user's slates.
    from_start
        Begin at the oldest record, and not at the next.
    follow
        Wait for new records. --no-follow prints the topic's current records, and exits.
    limit
        Stop after this many records.
    """
    settings = load_settings(config, {"kafka.brokers": kafka}, assignments)
    topics = getattr(settings.topics, "inputs" if what == "events" else what.replace("-", "_"))
    records = read_topic(settings.kafka, topics, from_start=from_start or not follow, follow=follow)
    decoder = Decoder(settings.mapping, parse_settings(settings.engine).rating_scale)
    keys = {
        key.encode() for key in (f"{user}", *(f"{n}:{user}" for n in settings.emitted_scenarios))
    }
    selected = (record for record in records if user is None or record.key in keys)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        for record in islice(selected, limit):
            value = _decode_event_record(record, decoder) if what == "events" else record.value
            print(_format_line(record.key or b"", value), flush=True)


def _decode_event_record(record: Any, decoder: Decoder) -> bytes:
    """Return the JSON of the record's events (none for an ignored type), or of its dead letter."""
    try:
        return msgspec.json.encode(events_in(record, decoder))
    except InputError as error:
        return msgspec.json.encode(DeadLetter.of(record, error))


def _format_line(key: bytes, value: bytes | None) -> str:
    """Re-encode `value` as ASCII, so that no id or title can contain a terminal escape code."""
    if value is None:
        return json.dumps({"user": key.decode(errors="replace"), "forgotten": True})
    try:
        return json.dumps(json.loads(value))
    except ValueError, RecursionError:
        return json.dumps(value.decode(errors="replace"))
