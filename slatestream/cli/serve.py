"""`slatestream serve`."""

from slatestream.cli.server_options import Assignments, Brokers, ConfigFile
from slatestream.cli.settings_options import NO_SETTINGS, SettingsOptions
lazy from slatestream.dashboard import Dashboard
lazy from slatestream.server.lifecycle import Server
lazy from slatestream.server.settings import load_settings


def serve(
    *,
    port: int | None = None,
    host: str | None = None,
    state: str | None = None,
    kafka: Brokers = None,
    load: str | None = None,
    accept_gap: str | None = None,
    api_key: str | None = None,
    config: ConfigFile = None,
    assignments: Assignments = (),
    engine: SettingsOptions = NO_SETTINGS,
) -> None:
    """Learn from live events, and serve slates over HTTP and Kafka.

    Flags override SLATESTREAM_* environment variables, which override the file.

    Parameters
    ----------
    port
        The port of the HTTP API and the dashboard. Default: 8000.
    host
        The address to listen on. A non-loopback one requires an API key. Default: 127.0.0.1.
    state
        The state directory or, with --kafka, a redis:// URL. Default: slatestream-state.
    load
        A model from `replay --save` to start from, when the state holds none.
    accept_gap
        Continue past the gap in Kafka that has this id, which the error message gives.
    api_key
        The key that requests must send. SLATESTREAM_API_KEY keeps it out of the process list.
    """
    flags = {"port": port, "host": host, "state": state, "load": load, "api_key": api_key}
    flags |= {"kafka.brokers": kafka, "kafka.accept_gap": accept_gap}
    flags |= {f"engine.{k}": v for k, v in engine.get_overrides().items()}
    settings = load_settings(config, flags, assignments)
    settings.validate_for_serving()
    Server(settings, Dashboard()).run()
