"""The `slatestream demo` command."""

import dataclasses
import sys
from functools import partial
from typing import Annotated
lazy import tempfile
lazy import threading
lazy import webbrowser

from cyclopts import Parameter, validators

from slatestream.cli import output
from slatestream.cli.log_options import DEFAULT_LOG_OPTIONS, LogOptions, LogPaths
from slatestream.cli.settings_options import NO_LOG_SETTINGS, LogSettingsOptions
from slatestream.config import parse_settings
from slatestream.errors import InputError
lazy from slatestream.dashboard import Dashboard, traffic
lazy from slatestream.logs import read_log
lazy from slatestream.server.lifecycle import Server
lazy from slatestream.server.settings import load_settings

_VISITS_PER_SECOND, _EVENTS_PER_SECOND = 300, 1_000


def demo(
    paths: Annotated[LogPaths, Parameter(show_default=False)] = [],  # noqa: B006
    /,
    *,
    port: int = 8000,
    rate: Annotated[float | None, Parameter(validator=validators.Number(gt=0, lte=1e5))] = None,
    browser: bool = True,
    log_options: LogOptions = DEFAULT_LOG_OPTIONS,
    settings: LogSettingsOptions = NO_LOG_SETTINGS,
) -> None:
    """Serve simulated visitors, or a log if one is named, and show the dashboard.

    Its state is deleted when it stops.

    Parameters
    ----------
    port
        The port of the dashboard and the HTTP API.
    rate
        Visits per second (default: 300), or events of the log (default: 1000).
    browser
        Open the dashboard, when run from a terminal.
    """
    engine_settings = settings.get_overrides()
    seed = parse_settings(engine_settings).seed
    if paths:
        log = read_log(paths, log_options)
        output.print_notes([*log.notes, *log.skip_notes()])
        title = f"Demo: {', '.join(paths)}"
        engine_settings |= {"repeats": log.repeats, "rating_scale": log.rating_scale}
        send_traffic = partial(traffic.publish_log, rate=rate or _EVENTS_PER_SECOND, log=log)
    elif dataclasses.replace(log_options, repeats=None) != DEFAULT_LOG_OPTIONS:
        raise InputError("options for reading a log require a PATH")
    else:
        title = "Demo: simulated visitors"
        engine_settings |= {"repeats": log_options.repeats is not False}
        send_traffic = partial(
            traffic.simulate_visitors, rate=rate or _VISITS_PER_SECOND, seed=seed
        )

    async def run_demo(server: Server) -> None:
        output.print_notes([f"The dashboard is at {server.url}/ until Ctrl-C."])
        if browser and sys.stderr.isatty():
            # It runs in a thread, since a browser's launcher may wait for it to close.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        await send_traffic(server)
        output.print_notes(["The log has ended. The dashboard stays up."])

    output.print_notes(["Starting the engine. The first run compiles it, which takes a minute."])
    with tempfile.TemporaryDirectory(prefix="slatestream-demo-") as state_directory:
        flags = {
            "port": port,
            "state": state_directory,
            "log_level": "warning",
            "engine": engine_settings,
        }
        # The environment is ignored, since its settings could point the demo at a real cluster.
        Server(load_settings(flags=flags, environment={}), Dashboard(title)).run(run_demo)
