"""How every Kafka client of ours connects, and which topics it expects."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from slatestream.errors import InputError, UnavailableError
from slatestream.streams.settings import KafkaSettings, TopicSettings

OUR_SHAPE = ("slatestream", b"1")
"""The header of a record that is in our own shape, so that the mapping leaves it alone."""
POSTED_RATINGS = "slatestream-ratings"
"""The header, on an empty array, that tells every worker of ratings that were posted."""
CONNECT_TIMEOUT = 10.0

_METRICS_RETENTION_MS = 24 * 3600 * 1000


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return keyword arguments that aiokafka and kafka-python both take."""
    if not settings.brokers:
        raise InputError("say where Kafka is, with --kafka HOST:PORT")
    brokers = [broker.strip().removeprefix("kafka://") for broker in settings.brokers.split(",")]
    if not all(broker.rpartition(":")[2].isdecimal() and "@" not in broker for broker in brokers):
        raise InputError("--kafka takes HOST:PORT, or several with commas between them")
    options: dict[str, Any] = {"bootstrap_servers": brokers, "client_id": "slatestream"}
    options["security_protocol"] = "SSL" if settings.uses_tls else "PLAINTEXT"
    if settings.uses_tls:
        options["ssl_context"] = _tls_context(settings)
    if settings.username:
        options["security_protocol"] = f"SASL_{options['security_protocol']}"
        options["sasl_mechanism"] = settings.mechanism
        options["sasl_plain_username"] = settings.username
        options["sasl_plain_password"] = settings.password
    return options


def unreachable(settings: KafkaSettings, error: BaseException) -> UnavailableError:
    """Say where Kafka was sought, and what went wrong."""
    reason = "no answer" if isinstance(error, TimeoutError) else str(error)
    secured = settings.uses_tls or settings.username
    hint = "; check the TLS and SASL settings too" if secured else ""
    return UnavailableError(f"cannot use Kafka at {settings.brokers}: {reason}{hint}")


@asynccontextmanager
async def reaching(settings: KafkaSettings, timeout: float | None) -> AsyncIterator[None]:
    """Raise `UnavailableError` for a client error, or after `timeout` seconds."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except (KafkaError, OSError) as error:
        raise unreachable(settings, error) from None


async def stop_briefly(client: Any) -> None:
    """Stop an aiokafka client, which in an outage would wait for Kafka to come back."""
    stopping = asyncio.gather(client.stop(), return_exceptions=True)
    await asyncio.wait([stopping], timeout=2)  # and then it carries on by itself


async def create_topics(
    settings: KafkaSettings, topics: TopicSettings, names: list[str] | None = None
) -> None:
    """Create those of `names` that are missing, with the cluster's default replication.

    The default is every topic but `topics.starts`, which few deployments need.
    """
    shapes: dict[str, tuple[int, dict[str, str]]] = {
        **dict.fromkeys(topics.inputs, (topics.partitions, {})),
        topics.slates: (topics.partitions, {"cleanup.policy": "compact"}),
        topics.metrics: (1, {"retention.ms": str(_METRICS_RETENTION_MS)}),
        topics.dead_letters: (1, {}),
        topics.starts: (1, {"cleanup.policy": "compact"}),
    }
    expected = set(names or shapes.keys() - {topics.starts})
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        async with reaching(settings, CONNECT_TIMEOUT):
            await admin.start()
            missing = expected - set(await admin.list_topics())
            if not missing:
                return
            response = await admin.create_topics([_new(name, *shapes[name]) for name in missing])
    finally:
        await admin.close()
    for name, code, reason in response.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            raise UnavailableError(
                f"cannot create the topic {name} at {settings.brokers}: {reason}"
            )


def _new(name: str, partitions: int, configs: dict[str, str]) -> NewTopic:
    topic = NewTopic(name, partitions, 1, topic_configs=configs)
    topic.replication_factor = -1  # the broker's default, which the constructor will not take
    return topic


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        files = ", ".join(filter(None, [settings.ca_file, settings.cert_file, settings.key_file]))
        raise InputError(f"cannot load the TLS files ({files}): {error}") from None
    return context
