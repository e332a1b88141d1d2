"""Writes this release's fixture: a saved model, a state directory and a Redis checkpoint.

    python -m tests.formats.make

Run it when a format changes, and keep the earlier archives: every later release must open them.
"""

import json
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from slatestream import Recommender
from slatestream.state.backends.base import Checkpoint, Position
from slatestream.state.backends.redis import RedisStore
from slatestream.state.schema import FORMAT_VERSION
from tests.server.support import START, USERS, build_expected_recommender, make_click, make_events
from tests.services.processes import ServerProcess
from tests.services.programs import Redis

FORGOTTEN = "forgotten-user"
# A model holds all of them. A checkpoint holds the earlier, and a journal or an update the later.
EARLIER = [make_click(FORGOTTEN, "item-1"), *make_events(600, ids=True)]
LATER = [
    {"type": "forget", "user": FORGOTTEN, "time": START},
    {"type": "user", "user": "newcomer", "likes": ["c1"], "time": START},
    {"type": "item", "item": "retired", "title": "Retiré", "hidden": True, "time": START},
    *(
        make_click(user, f"item-{n}", START + 10_000 + n, id=f"later-{n}")
        for n, user in enumerate(USERS)
    ),
]
EVENTS = EARLIER + LATER


def write_state_directory(directory: Path) -> None:
    with ServerProcess(directory, "--set", "checkpoint_interval=3600") as server:
        server.post_events(EARLIER).raise_for_status()
        server.stop()
        server.start().post_events(LATER).raise_for_status()


def dump_redis_keys(directory: Path) -> dict[bytes, Any]:
    """Plain keys and values, since one version of Redis may not read another's dump."""
    recommender = Recommender()
    with Redis(directory) as redis:
        store = RedisStore(redis.url, "slatestream", "fixture", lease=60)
        for events, full in ((EARLIER, True), (LATER, False)):
            recommender.learn(events)
            position = Position({"slatestream.events/0": recommender.stats().events}, rejected=2)
            changes = recommender.changes(everything=full)
            store.write(Checkpoint(changes, position, full))
        store.close()
        client = redis.client
        read = {b"string": client.get, b"hash": client.hgetall}
        return {key: read[client.type(key)](key) for key in sorted(client.keys())}


def main() -> None:
    target = Path(__file__).with_name(f"version-{FORMAT_VERSION}.tar.xz")
    with tempfile.TemporaryDirectory() as name, tarfile.open(target, "w:xz") as archive:
        directory = Path(name)
        (directory / "events.json").write_text(json.dumps(EVENTS))
        build_expected_recommender(EVENTS).save(directory / "model.slate")
        write_state_directory(directory)
        (directory / "redis.msgpack").write_bytes(
            msgspec.msgpack.encode(dump_redis_keys(directory / "redis"))
        )
        archived_patterns = (
            "events.json",
            "model.slate",
            "redis.msgpack",
            "state/checkpoint.*",
            "state/*.journal",
        )
        for path in (
            path for pattern in archived_patterns for path in sorted(directory.glob(pattern))
        ):
            entry = tarfile.TarInfo(path.relative_to(directory).as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)
    print(f"Wrote {target}, {target.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
