"""State that earlier releases wrote opens with the same contents, and continues to learn."""

import json
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from slatestream import Recommender
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from slatestream.state.backends.base import Position
from slatestream.state.backends.redis import RedisStore
from slatestream.state.schema import FORMAT_VERSION
from tests.server.support import START, make_click
from tests.services.processes import ThreadedServer
from tests.services.programs import Redis


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def fixture(request: pytest.FixtureRequest, tmp_path: Path) -> Path:
    """If this version's archive is missing, run `python -m tests.formats.make`."""
    with tarfile.open(Path(__file__).with_name(f"version-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def assert_has_fixture_events(recommender: Recommender, fixture: Path) -> None:
    events = json.loads((fixture / "events.json").read_text())
    type_counts, stats = Counter(event["type"] for event in events), recommender.stats()
    users = {event["user"] for event in events if "user" in event} - {"forgotten-user"}
    assert (stats.events, stats.users, stats.hidden) == (len(events), len(users), 1)
    counts = stats.clicks, stats.ratings, stats.impressions
    assert counts == (type_counts["click"], type_counts["rating"], type_counts["impression"])
    assert recommender.user("forgotten-user") is None
    assert recommender.user("newcomer").likes == ["c1"]
    assert recommender.item("retired").title == "Retiré"

    interactions = [event for event in events if event["type"] in ("click", "rating")]
    for user in users - {"newcomer"}:
        user_interactions = [
            (event["item"], event.get("value")) for event in interactions if event["user"] == user
        ]
        history = [(entry.item, entry.value) for entry in recommender.user(user).history]
        assert history[0] == user_interactions[-1]
        assert len(history) > 1 and set(history) <= set(user_interactions)
        slate = recommender.recommend(user).items
        assert len(slate) == 10 and not {*slate} & {item for item, _ in user_interactions}

    assert recommender.learn([event for event in events if "id" in event]) == 0
    later = [make_click("newcomer", f"item-{n % 50}", START + 20_000 + n) for n in range(1_100)]
    assert recommender.learn(later) == len(later)
    assert recommender.stats().training_steps > stats.training_steps


def test_a_saved_model(fixture: Path) -> None:
    assert_has_fixture_events(Recommender.load(fixture / "model.slate"), fixture)


def test_a_checkpoint_and_its_journal(fixture: Path) -> None:
    assert list(fixture.glob("state/*.journal"))
    with ThreadedServer(Server(ServerSettings(port=0, state=str(fixture / "state")))) as running:
        recommender = running.server.recommender
    assert_has_fixture_events(recommender, fixture)


def test_a_redis_checkpoint(fixture: Path, redis: Redis) -> None:
    for key, value in msgspec.msgpack.decode((fixture / "redis.msgpack").read_bytes()).items():
        if isinstance(value, dict):
            redis.client.hset(key, mapping=value)
        else:
            redis.client.set(key, value)
    with closing(RedisStore(redis.url, "slatestream", "tester", lease=60)) as store:
        checkpoint = store.read()
    recommender = Recommender.restore(checkpoint.changes)
    offsets = {"slatestream.events/0": recommender.stats().events}
    assert checkpoint.position == Position(offsets, rejected=2)
    assert_has_fixture_events(recommender, fixture)
