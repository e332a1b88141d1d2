"""JSON responses, and the mapping from exceptions to error responses."""

from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from litestar.exceptions import HTTPException
from litestar.response.base import ASGIResponse

from slatestream.errors import EventError, OverloadedError, SlatestreamError, UnavailableError
from slatestream.logger import logger
from slatestream.streams.decoding import MalformedError

_encode_json = msgspec.json.Encoder().encode


class Problem(msgspec.Struct, omit_defaults=True):
    """The body of every error response."""

    error: str
    field: str | None = None
    """The invalid parameter, or the invalid field of an event."""
    position: int | None = None
    """The zero-based index of the invalid event."""


class RequestError(SlatestreamError):
    """An error that the server answers with the HTTP status code `status`."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field = status, field


class ErrorDetails(NamedTuple):
    """The parts of an error response."""

    problem: Problem
    status: int
    headers: dict[str, str] | None = None


def make_json_response(
    value: Any, status: int = 200, headers: dict[str, str] | None = None
) -> ASGIResponse:
    """Return an ASGI application that sends `value` as JSON."""
    return ASGIResponse(body=_encode_json(value), status_code=status, headers=headers)


def describe_error(error: Exception) -> ErrorDetails:
    """Return the response to `error`. An unexpected exception is logged, and gets 500."""
    message = str(error).encode(errors="replace").decode()
    match error:
        case RequestError():
            return ErrorDetails(Problem(message, error.field), error.status)
        case EventError():
            return ErrorDetails(Problem(message, error.field or None, error.position), 422)
        case UnavailableError():
            status = 429 if isinstance(error, OverloadedError) else 503
            return ErrorDetails(Problem(message), status, {"Retry-After": "1"})
        case MalformedError():
            return ErrorDetails(Problem(message), 400)
        case SlatestreamError():
            field = message.partition(": ")[0]  # the engine's errors begin with the parameter name
            return ErrorDetails(Problem(message, field if field.isidentifier() else None), 422)
        case HTTPException(status_code=status) if status < 500:
            # Litestar's own `detail` can contain a file system path.
            return ErrorDetails(Problem(HTTPStatus(status).phrase), status, error.headers)
    logger.error("a request failed", exc_info=error)
    return ErrorDetails(Problem(HTTPStatus.INTERNAL_SERVER_ERROR.phrase), 500)
