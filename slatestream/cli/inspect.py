"""The `slatestream inspect` command."""

import json as json_text
from typing import Annotated

from cyclopts import Parameter

from slatestream.cli.log_options import DEFAULT_LOG_OPTIONS, LogOptions, LogPaths
lazy from slatestream.logs import read_log
lazy from slatestream.logs.summary import print_summary, summarize_log


def inspect(
    paths: LogPaths,
    /,
    *,
    events: int = 5,
    json: Annotated[bool, Parameter(negative=())] = False,
    log_options: LogOptions = DEFAULT_LOG_OPTIONS,
) -> None:
    """Show how a log is read: its span, sparsity, ties and repeats, and its first events.

    Parameters
    ----------
    events
        How many of the first interactions to show.
    json
        Print one JSON object instead.
    """
    summary = summarize_log(read_log(paths, log_options), max(events, 0))
    if json:
        print(json_text.dumps(summary, indent=2))
    else:
        print_summary(summary)
