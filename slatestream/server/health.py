"""Tracks the outages and the stalls of a worker's components."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from slatestream.errors import UnavailableError
from slatestream.logger import logger
from slatestream.server.reports import Status


class Health:
    """Distinguishes an outage, which the server tolerates, from a stall, which needs a restart."""

    def __init__(self, stall_timeout: float) -> None:
        self._stall_timeout = stall_timeout
        self._waiting_since: dict[str, float] = {}
        self._outages: dict[str, str] = {}
        self._is_paused = False

    def note_waiting(self, component: str) -> None:
        """Start the stall timer of `component`, unless it is running."""
        self._waiting_since.setdefault(component, time.monotonic())

    def note_progress(self, component: str) -> None:
        """Stop the stall timer of `component`, which has progressed or is blocked by another."""
        self._waiting_since.pop(component, None)

    @contextmanager
    def track_progress(self, component: str) -> Iterator[None]:
        """Report a stall of `component` while the block exceeds `stall_timeout`."""
        self.note_waiting(component)
        try:
            yield
        finally:
            self.note_progress(component)

    @contextmanager
    def pause_stall_detection(self) -> Iterator[None]:
        """Report no stall during the block, which blocks other work deliberately."""
        self._is_paused = True
        try:
            yield
        finally:
            self._waiting_since = dict.fromkeys(self._waiting_since, time.monotonic())
            self._is_paused = False

    @contextmanager
    def tolerate_outage(self, component: str) -> Iterator[None]:
        """Record and suppress `UnavailableError`. The outage lasts until a block succeeds."""
        try:
            yield
        except UnavailableError as error:
            self.record_failure(component, error)
        else:
            self.record_recovery(component)

    def record_failure(self, component: str, error: UnavailableError) -> None:
        """Record that `component` is in an outage. Only the first failure is logged."""
        if component not in self._outages:
            logger.warning("outage", part=component, reason=str(error))
        self._outages[component] = str(error)

    def record_recovery(self, component: str) -> None:
        """End the outage of `component`, if it has one."""
        if self._outages.pop(component, None):
            logger.info("recovered", part=component)

    def is_unavailable(self, component: str) -> bool:
        """Return whether the last operation of `component` failed."""
        return component in self._outages

    def get_status(self) -> tuple[Status, list[str]]:
        """Return the status, and a sentence for each problem."""
        now = time.monotonic()
        stalls = [
            f"{component} has made no progress for {now - since:.0f} s"
            for component, since in self._waiting_since.items()
            if now - since > self._stall_timeout and not self._is_paused
        ]
        outages = sorted(set(self._outages.values()))
        return "stalled" if stalls else "degraded" if outages else "ok", stalls + outages
