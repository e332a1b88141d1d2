from pathlib import Path

import pytest

from slatestream import InputError
from slatestream.server.settings import ServerSettings, load_settings
from slatestream.streams.kafka.connection import client_options
from slatestream.streams.settings import KafkaSettings


def test_flags_override_the_environment_which_overrides_the_file(tmp_path: Path) -> None:
    file = tmp_path / "settings.toml"
    file.write_text('port = 1\nslate_size = 3\nfailover = 7\n[kafka]\ngroup = "shop"\n')
    environment = {"SLATESTREAM_PORT": "2", "SLATESTREAM_SLATE_SIZE": "4", "HOME": "/"}
    environment |= {"SLATESTREAM_KAFKA__TLS": "true", "SLATESTREAM_ENGINE__DIVERSITY": "0.5"}
    settings = load_settings(file, {"port": 3, "host": None}, ["topics.events=a,b"], environment)
    assert (settings.port, settings.slate_size, settings.failover) == (3, 4, 7)
    assert (settings.kafka.group, settings.kafka.tls, settings.host) == ("shop", True, "127.0.0.1")
    assert settings.topics.inputs == ["a", "b"]
    assert settings.engine == {"diversity": 0.5}


def test_tables_are_merged_lists_are_replaced_and_text_is_not_interpreted(tmp_path: Path) -> None:
    file = tmp_path / "settings.toml"
    file.write_text('[topics]\nevents = ["a"]\n[mapping.types]\npaid = 5\n')
    environment = {"SLATESTREAM_API_KEY": "007", "SLATESTREAM_KAFKA__PASSWORD": "${HOME"}
    assignments = ["mapping.types.Page.Viewed=click", "kafka.username=true"]
    settings = load_settings(file, {"topics.events": ["b"]}, assignments, environment)
    assert settings.topics.inputs == ["b"]
    assert settings.mapping.types == {"paid": 5, "Page.Viewed": "click"}
    kafka = settings.kafka
    assert (settings.api_key, kafka.username, kafka.password) == ("007", "true", "${HOME")


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("prot=1", "`prot`"),
        ("kafka.broker=x", "in kafka: .*`broker`"),
        ("engine.diversty=1", "in engine: .*`diversty`"),
        ("engine.diversity=-1", "engine.diversity"),
        ("port=eighty", "in port"),
        ("port.number=80", "in port"),
        ("mapping.fields.usr=a.b", "mapping.fields.*usr"),
        ("mapping.fields.user.id=a", "fields.user takes a path"),
        ("mapping.merge_ids=true", "merge_ids needs fields.source"),
        ("engine.scenarios.home.k=0", "in engine.scenarios.home.k"),
        ("engine.scenarios.home.filter.price.$less=1", r"in engine.scenarios.home: .*'\$less'"),
        ("kafka.username=me", "username and password"),
        ("topics.slates=slatestream.events", "must be distinct"),
        ("topics.slates=a b", "topics.slates"),
        ("port", "KEY=VALUE"),
    ],
)
def test_a_validation_error_names_the_setting(assignment: str, expected_message: str) -> None:
    with pytest.raises(InputError, match=expected_message):
        load_settings(assignments=[assignment], environment={})


def test_an_error_names_an_unknown_variable_or_an_invalid_file(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="SLATESTREAM_PROT"):
        load_settings(environment={"SLATESTREAM_PROT": "1"})
    assert load_settings(environment={"SLATESTREAM_CACHE": "logs"}) == ServerSettings()
    (tmp_path / "bad.toml").write_text("port = = 1")
    with pytest.raises(InputError, match=r"bad\.toml.*line 1"):
        load_settings(tmp_path / "bad.toml", environment={})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "shop.example"])
def test_a_non_loopback_host_requires_an_api_key(host: str) -> None:
    with pytest.raises(InputError, match="API key"):
        ServerSettings(host=host).validate_for_serving()
    ServerSettings(host=host, api_key="key").validate_for_serving()


def test_redis_needs_kafka() -> None:
    with pytest.raises(InputError, match="--kafka"):
        ServerSettings(state="redis://localhost").validate_for_serving()


def test_a_password_enables_tls_unless_it_is_disabled() -> None:
    credentials = {"brokers": "localhost:1", "username": "me", "password": "hunter2"}
    plain = client_options(KafkaSettings(**credentials, tls=False))
    assert plain["security_protocol"] == "SASL_PLAINTEXT"
    with pytest.raises(ValueError, match="tls is false"):
        KafkaSettings(**credentials, tls=False, ca_file="ca.pem")
    options = client_options(KafkaSettings(**credentials))
    assert options["security_protocol"] == "SASL_SSL"
    assert options["ssl_context"].check_hostname
    assert "hunter2" not in repr(
        ServerSettings(kafka=KafkaSettings(**credentials), api_key="hunter2")
    )
