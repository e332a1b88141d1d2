"""Structured logs on standard error: JSON lines, or aligned text on a terminal."""

import logging
import sys

import structlog

# These libraries log every retry of an outage, which the server reports once itself.
_LIBRARY_LEVELS = {
    "aiokafka": logging.CRITICAL,
    "kafka": logging.CRITICAL,
    "faust": logging.ERROR,
    "mode": logging.ERROR,
    "uvicorn": logging.ERROR,
}

logger: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("slatestream"),
    processors=[structlog.stdlib.filter_by_level, structlog.stdlib.render_to_log_kwargs],
    wrapper_class=structlog.stdlib.BoundLogger,
)


def configure_logging(level: str) -> None:
    """Send the records of slatestream and its libraries through one renderer."""
    renderer: list[structlog.typing.Processor] = (
        # A rich traceback would print local variables, and some of those are secrets.
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            structlog.stdlib.ExtraAdder(),
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
        ],
        processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderer],
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("slatestream").setLevel(level.upper())
    for name, default_level in _LIBRARY_LEVELS.items():
        # Never below INFO: at DEBUG the Kafka clients print requests, and so credentials.
        logging.getLogger(name).setLevel(logging.INFO if level == "debug" else default_level)
