"""Errors whose message is written for the person who caused them."""


class SlatestreamError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(SlatestreamError, ValueError):
    """A request, setting or file that cannot be used."""


class EventError(InputError):
    """An invalid event. Nothing in the batch that held it was applied."""

    def __init__(self, position: int, field: str, reason: str) -> None:
        super().__init__(position, field, reason)
        self.position, self.field, self.reason = position, field, reason

    def __str__(self) -> str:
        where = f", field '{self.field}'" if self.field else ""
        return f"event {self.position}{where}: {self.reason}"


class StateError(InputError):
    """Saved state that is damaged, foreign or from a newer release."""


class UnavailableError(SlatestreamError):
    """Kafka, Redis or the disk is failing. The message names the service and its address."""


class OverloadedError(UnavailableError):
    """A queue of the server is full."""
