"""Settings of the Kafka clients, the topics and the record mapping."""

from typing import TYPE_CHECKING, Annotated, Literal, Protocol

import msgspec
from msgspec import Meta, field

from slatestream.events import FIELD_TYPES, OBJECT_FIELDS

Seconds = Annotated[float, Meta(ge=0.01, le=86_400)]
NonEmptyString = Annotated[str, Meta(min_length=1)]
TopicName = Annotated[str, Meta(pattern=r"^[\w.-]{1,249}$")]
TopicNames = Annotated[str, Meta(pattern=r"^[\w.-]{1,249}(,[\w.-]{1,249})*$")]
Paths = NonEmptyString | list[NonEmptyString]
if TYPE_CHECKING:
    EventField = str
else:
    # `mapping.weight` is the path of the weight.
    EventField = Literal[*(name for name in FIELD_TYPES if name != "weight"), "price", "quantity"]


class SettingsSection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # some fields are secrets


class KafkaSettings(SettingsSection, frozen=True, kw_only=True):
    """The connection to Kafka."""

    brokers: NonEmptyString | None = None
    """Comma-separated HOST:PORT addresses. Without them the server runs embedded."""
    group: TopicName = "slatestream"
    """The consumer group, which is also part of the Redis key prefix."""
    start: Literal["earliest", "latest"] | None = None
    """Where to start without a checkpoint: `earliest` by default, `latest` to skip old records."""
    accept_gap: NonEmptyString | None = None
    """The id of a gap to accept, from the error that reports it. No other gap is accepted."""
    tls: bool | None = None
    """Use TLS, and verify the broker's certificate. A PEM file or a password implies it."""
    ca_file: NonEmptyString | None = None
    """The PEM file of a private certificate authority."""
    cert_file: NonEmptyString | None = None
    """The PEM file of a client certificate."""
    key_file: NonEmptyString | None = None
    """The PEM file of the client's private key, if `cert_file` does not contain it."""
    username: NonEmptyString | None = None
    """The SASL username. SASL runs over TLS unless `tls` is false."""
    password: NonEmptyString | None = None
    """The SASL password. Prefer the variable `SLATESTREAM_KAFKA__PASSWORD` to a file or a flag."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """The SASL mechanism used when `username` is set."""

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password must be set together")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file are for TLS, but tls is false")

    @property
    def uses_tls(self) -> bool:
        """Whether to use TLS. A password is sent in plain text only if `tls` is false."""
        implied = bool(self.ca_file or self.cert_file or self.password)
        return implied if self.tls is None else self.tls


class TopicSettings(SettingsSection, frozen=True, kw_only=True):
    """Topic names. Those that do not exist are created."""

    events: TopicNames | Annotated[list[TopicName], Meta(min_length=1)] = "slatestream.events"
    """The topic or topics of events. Events posted over HTTP are written to the first."""
    slates: TopicName = "slatestream.slates"
    """The topic that receives a new slate for each active user."""
    metrics: TopicName = "slatestream.metrics"
    """The topic that receives each worker's reports."""
    dead_letters: TopicName = "slatestream.dead-letters"
    """The topic that receives invalid records, with the reasons."""
    starts: TopicName = "slatestream.starts"
    """The topic that stores the first offsets of `kafka.start=latest`, and those of snapshots."""
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 6
    """The partition count of an events or slates topic that the server creates."""

    def __post_init__(self) -> None:
        names = [*self.inputs, self.slates, self.metrics, self.dead_letters, self.starts]
        if len(set(names)) < len(names):
            raise ValueError("topic names must be distinct")

    @property
    def inputs(self) -> list[str]:
        """The topic names in `events`, as a list."""
        return self.events.split(",") if isinstance(self.events, str) else self.events


class MappingSettings(SettingsSection, frozen=True, kw_only=True):
    """The mapping from records in another JSON schema to events."""

    fields: dict[EventField, Paths | dict[NonEmptyString, Paths]] = field(default_factory=dict)
    """The dotted path of each field in a Kafka record, or several to try in order."""
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    """The unit of a numeric time in a Kafka record."""
    types: dict[str, str | float] = field(default_factory=dict)
    """Maps each type name to an event type, a click weight, `dislike` or `ignore`."""
    ignore_other_types: bool = False
    """Ignore a Kafka record whose type name is neither in `types` nor an event type."""
    ignore_when: dict[NonEmptyString, str | list[str]] = field(default_factory=dict)
    """Ignore a Kafka record that has one of these strings at one of these paths."""
    merge_ids: bool = False
    """Merge `source` into `user` whenever a Kafka record that is not ignored has both."""
    weight: NonEmptyString | None = None
    """The path of a graded signal, such as dwell time, that multiplies a click's weight."""
    weight_unit: Annotated[float, Meta(gt=0)] = 1.0
    """The value of that signal that equals a click of weight 1."""
    rating_scale: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    """The highest rating that the source gives. Ratings are converted to the engine's scale."""

    def __post_init__(self) -> None:
        for name, paths in self.fields.items():
            if isinstance(paths, dict) and name not in OBJECT_FIELDS:
                raise ValueError(f"fields.{name} takes a path or a list of paths, not a table")
        if self.merge_ids and "source" not in self.fields:
            raise ValueError("merge_ids needs fields.source")


class StreamSettings(Protocol):
    """The part of the server's settings that the Kafka clients read."""

    @property
    def kafka(self) -> KafkaSettings: ...

    @property
    def topics(self) -> TopicSettings: ...

    @property
    def failover(self) -> float: ...
