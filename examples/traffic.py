"""Simulated visitors, who use a server as a site would: request a slate, show it, post events.

    python examples/traffic.py http://127.0.0.1:8000 --rate 20

Start the server with --repeats, since these visitors return to items that they liked.
"""

import itertools
import os
import time
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

import cyclopts
import msgspec

from slatestream.simulators.world import World


class Client:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def get_slate(self, user: str) -> dict[str, Any]:
        return self._send_request("GET", f"/v1/recommend?{urlencode({'user': user})}")

    def post_events(self, events: list[Any]) -> None:
        if events:
            self._send_request("POST", "/v1/events", msgspec.json.encode(events))

    def _send_request(self, method: str, target: str, body: bytes | None = None) -> Any:
        self._connection.request(method, target, body, self._headers)
        response = self._connection.getresponse()
        response_body = response.read()
        if response.status != 200:
            raise SystemExit(f"{method} {target}: {response.status} {response_body.decode()}")
        return msgspec.json.decode(response_body)


def main(url: str, /, *, rate: float = 20, visits: int | None = None) -> None:
    """Make about `rate` visits per second. The API key is taken from SLATESTREAM_API_KEY."""
    client, world = Client(url, os.environ.get("SLATESTREAM_API_KEY")), World(start=time.time())
    for _ in itertools.islice(itertools.count(), visits):
        visit = world.visit(time.time())
        client.post_events(visit.events)  # new and retired items
        slate = client.get_slate(visit.user)
        client.post_events(world.show(visit, slate["id"], slate["items"]).events)
        time.sleep(1 / rate)


if __name__ == "__main__":
    cyclopts.run(main)
