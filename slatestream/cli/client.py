"""Calls a running server's HTTP API, for the commands that take its URL."""

import http.client
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from slatestream.errors import InputError, UnavailableError
from slatestream.events import Event

MAX_BATCH_BYTES, MAX_BATCH_EVENTS = 2**20, 2_000  # small, so that slates are served in between
_TIMEOUT = 300.0  # seconds without a byte; a large snapshot is written before its first
_MAX_RETRIES = 60
_RETRY_INTERVAL = 1.0
_RETRIED_STATUSES = (429, 503)


def is_url(text: str) -> bool:
    """Whether `text` names a server, and not a file."""
    return text.startswith(("http://", "https://"))


class ServerClient:
    def __init__(self, url: str, api_key: str | None) -> None:
        if not is_url(url):
            raise InputError(f"--url must begin with http:// or https://, not {url!r}")
        self._url, self._api_key = url.rstrip("/"), api_key
        self.posted_count = 0
        """The events that the server has accepted."""

    def get_stats(self) -> Any:
        with self._request("/v1/stats") as response:
            return msgspec.json.decode(response.read())

    def download_snapshot(self, path: Path) -> None:
        with self._request("/v1/snapshot") as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)

    def post_events(self, events: Iterable[Event]) -> None:
        """Post events in order, in batches. A batch may be retried, so they must be idempotent."""
        for body, event_count in _encode_batches(events):
            with self._request("/v1/events", body):
                self.posted_count += event_count

    @contextmanager
    def _request(self, path: str, body: bytes | None = None) -> Iterator[http.client.HTTPResponse]:
        try:
            request = urllib.request.Request(self._url + path, body)
            request.add_header("Content-Type", "application/x-ndjson")
            if self._api_key:
                request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
            with _open_with_retries(request) as response:
                yield response
        except urllib.error.HTTPError as error:
            with error:
                cause = _read_message(error)
            advice = " Pass --api-key, or set SLATESTREAM_API_KEY." * (error.code == 401)
            raise InputError(f"{self._url}{path} answered {error.code}: {cause}.{advice}") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = str(getattr(error, "reason", error))
            raise UnavailableError(f"the request to {self._url}{path} failed: {cause}") from None


def _open_with_retries(request: urllib.request.Request) -> Any:
    for _ in range(_MAX_RETRIES):
        try:
            return urllib.request.urlopen(request, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            if error.code not in _RETRIED_STATUSES:
                raise
            error.close()
            time.sleep(_RETRY_INTERVAL)
    return urllib.request.urlopen(request, timeout=_TIMEOUT)


def _read_message(error: urllib.error.HTTPError) -> str:
    with suppress(OSError, msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(error.read())["error"])
    return error.reason


def _encode_batches(events: Iterable[Event]) -> Iterator[tuple[bytes, int]]:
    """Yield JSON Lines, with the number of events in each."""
    lines: list[bytes] = []
    size = 0
    for line in map(msgspec.json.encode, events):
        if lines and (size + len(line) > MAX_BATCH_BYTES or len(lines) == MAX_BATCH_EVENTS):
            yield b"\n".join(lines), len(lines)
            lines, size = [], 0
        lines.append(line)
        size += len(line) + 1
    if lines:
        yield b"\n".join(lines), len(lines)
