"""A server's settings, and how a file, the environment and flags combine into them."""

import ipaddress
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from deepmerge.merger import Merger
from msgspec import Meta, field

from slatestream import limits
from slatestream.config import Scenario, ScenarioName, Settings
from slatestream.errors import InputError
from slatestream.streams.settings import (
    KafkaSettings,
    MappingSettings,
    NonEmptyString,
    Seconds,
    SettingsSection,
    TopicSettings,
)

ENVIRONMENT_PREFIX = "SLATESTREAM_"
_LOG_READER_VARIABLES = {"SLATESTREAM_CACHE", "SLATESTREAM_MOVIELENS_URL"}
_MERGER = Merger([(dict, "merge")], ["override"], ["override"])


class ServerSettings(SettingsSection, frozen=True, kw_only=True):
    """The settings of `slatestream serve`."""

    host: NonEmptyString = "127.0.0.1"
    """The address to listen on. A non-loopback address requires `api_key`."""
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8000
    """The port of the HTTP API and the dashboard. 0 selects a free port."""
    api_key: NonEmptyString | None = None
    """The key that every request except `/healthz` must send."""
    state: NonEmptyString = "slatestream-state"
    """The state directory or, with Kafka, a redis://, rediss:// or unix:// URL."""
    load: NonEmptyString | None = None
    """A saved model to start from, when `state` holds none."""
    slate_size: Annotated[int, Meta(ge=1, le=limits.MAX_K)] = 10
    """The number of items in each slate that is emitted to Kafka, unless its scenario sets `k`."""
    slate_scenarios: str | list[ScenarioName] | None = None
    """The scenarios whose slates are emitted to Kafka, as a list or separated by commas."""
    checkpoint_interval: Seconds = 2.0
    """Seconds between checkpoints."""
    report_interval: Seconds = 0.5
    """Seconds between updates of the metrics."""
    failover: Seconds = 10.0
    """Seconds until an unresponsive worker is replaced. Kafka's default minimum is 6."""
    stall_timeout: Seconds = 60.0
    """Seconds that work may wait before `/healthz` fails."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The minimum level to log. `debug` adds the Kafka clients' own messages."""
    engine: dict[str, Any] = field(default_factory=dict)
    """Settings of the `Recommender`. A saved state keeps its own values for those not set."""
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    topics: TopicSettings = field(default_factory=TopicSettings)
    mapping: MappingSettings = field(default_factory=MappingSettings)

    @property
    def uses_redis(self) -> bool:
        """Whether `state` is a URL."""
        return "://" in self.state

    @property
    def emitted_scenarios(self) -> list[str]:
        """The distinct names in `slate_scenarios`, as a list."""
        names = self.slate_scenarios or []
        return list(dict.fromkeys(names.split(",") if isinstance(names, str) else names))

    def validate_for_serving(self) -> None:
        """Raise `InputError` for a combination of settings that is unsafe to serve with."""
        if not self.api_key and not is_loopback(self.host):
            raise InputError(
                f"{self.host} is open to the network, so it needs an API key: "
                f"set {ENVIRONMENT_PREFIX}API_KEY, or api_key in the settings file"
            )
        if self.uses_redis and not self.kafka.brokers:
            raise InputError(
                "state in Redis needs --kafka; without Kafka, give --state a directory"
            )


def is_loopback(host: str) -> bool:
    """Whether a host name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def load_settings(
    path: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    assignments: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
) -> ServerSettings:
    """Merge a TOML file, the environment, `KEY=VALUE` assignments and flags in that order.

    Keys are dotted paths, such as `kafka.brokers`. A flag whose value is None is ignored.
    """
    overrides = [
        *_read_environment(environment),
        *map(_parse_assignment, assignments),
        *((key, value) for key, value in (flags or {}).items() if value is not None),
    ]
    values = reduce(
        _MERGER.merge, starmap(_nest_value, overrides), _read_file(path) if path else {}
    )
    settings = _validate_section(values, ServerSettings, "")
    if isinstance(scenarios := settings.engine.get("scenarios"), dict):
        for name, scenario in scenarios.items():  # msgspec's errors omit the keys of a dict
            _validate_section(scenario, Scenario, f"engine.scenarios.{name}.")
    engine = _validate_section(settings.engine, Settings, "engine.")
    explicit_values = {name: getattr(engine, name) for name in settings.engine}
    return msgspec.structs.replace(settings, engine=explicit_values)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the settings in {path}: {error}") from None


def _read_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in environment.items():
        if name.startswith(ENVIRONMENT_PREFIX) and value and name not in _LOG_READER_VARIABLES:
            key = name.removeprefix(ENVIRONMENT_PREFIX).lower().replace("__", ".")
            if key.partition(".")[0] not in ServerSettings.__struct_fields__:
                raise InputError(f"the environment variable {name} names no setting")
            yield key, value


def _parse_assignment(assignment: str) -> tuple[str, str]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise InputError("--set takes KEY=VALUE, such as topics.events=clicks")
    return key, value


def _nest_value(key: str, value: Any) -> Any:
    """Return `{"a": {"b": value}}` for the key `a.b`. A type name or a path may contain dots."""
    has_dotted_name = key.startswith(("mapping.types.", "mapping.ignore_when."))
    for name in reversed(key.split(".", 2 if has_dotted_name else -1)):
        value = {name: value}
    return value


def _validate_section[T](values: dict[str, Any], settings_type: type[T], section: str) -> T:
    try:
        return msgspec.convert(values, settings_type, strict=False)
    except msgspec.ValidationError as error:
        reason, _, key = str(error).partition(" - at ")
        key = (section + key.rpartition("$")[2].strip(".`")).strip(".")
        raise InputError(f"invalid setting{key and f' in {key}'}: {reason}") from None
