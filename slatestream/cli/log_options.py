"""The arguments of every command that reads a log."""

from typing import Annotated

from cyclopts import Parameter

from slatestream.logs.options import ReadOptions

LogPaths = Annotated[
    list[str],
    Parameter(
        name="PATH",
        help="Files, directories or zips; - for standard input; or a MovieLens name, as ml-100k.",
    ),
]
LogOptions = Annotated[
    ReadOptions,
    Parameter(name="*", group="Reading the log", negative_iterable=(), show_default=False),
]
DEFAULT_LOG_OPTIONS = ReadOptions()
