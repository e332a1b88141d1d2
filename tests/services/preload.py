"""Imported once by the fork server, so that each test server starts with the engine loaded."""

import gc
import os
import signal
import sys

import slatestream.cli.serve
import slatestream.dashboard.live
import slatestream.server.lifecycle
import slatestream.state.backends.redis  # noqa: F401
from slatestream import Recommender
from slatestream.cli import main

recommender = Recommender()
recommender.warm_up()
Recommender.restore(recommender.changes())
gc.freeze()


def run_command(arguments: list[str], output: str) -> None:
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    sys.argv = ["slatestream", *arguments]
    main()
