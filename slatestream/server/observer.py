"""The hooks that a worker calls as it learns events and makes slates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slatestream.engine.results import Attribution, Slate
from slatestream.events import Event
from slatestream.logger import logger


class WorkerObserver:
    """Every hook runs on the server's event loop, so it must return quickly."""

    def before_learn(self, events: list[Event]) -> Iterator[int]:
        """Observe a batch before the learner does. Yield n to have `events[:n]` learned first."""
        return iter(())

    def on_attribution(self, attribution: Attribution) -> None:
        """Observe a click that the learner has joined to an impression."""

    def on_slate(self, user: str | None, slate: Slate) -> None:
        """Observe a slate that this worker served or emitted."""

    def get_metrics(self) -> dict[str, float]:
        """Return gauges for the report and /metrics, keyed by `name` or `name{label="x"}`."""
        return {}

    def get_details(self) -> Any:
        """Return a small JSON value for the report's `details`."""


@contextmanager
def suppress_hook_errors(hook: str) -> Iterator[None]:
    """Log and suppress an exception from `hook`, so that an extension cannot stop the server."""
    try:
        yield
    except Exception:
        logger.exception("an extension failed", hook=hook)
