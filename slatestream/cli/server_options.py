"""The arguments of every command that takes a server's settings."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Brokers = Annotated[str | None, Parameter(help="Kafka's comma-separated HOST:PORT addresses.")]
ApiKey = Annotated[
    str | None,
    Parameter(help="The server's key. SLATESTREAM_API_KEY keeps it out of the process list."),
]
ConfigFile = Annotated[Path | None, Parameter(help="A TOML file of settings.")]
Assignments = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        negative_iterable=(),
        help="Any setting as KEY=VALUE, such as topics.events=clicks. Repeat it for more.",
    ),
]
