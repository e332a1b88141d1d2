import json
import random
import resource
import subprocess
import threading
from itertools import batched
from pathlib import Path

import httpx
import psutil
import pytest

from tests.server.support import (
    assert_same_slates,
    build_expected_recommender,
    make_click,
    make_events,
)
from tests.services.processes import SLATESTREAM, ForkedServer, build_set_flags
from tests.services.programs import wait_until

FREQUENT_CHECKPOINTS = build_set_flags(checkpoint_interval=0.05)
NO_CHECKPOINTS = build_set_flags(checkpoint_interval=3600)


def find_files_containing(text: str, directory: Path) -> list[Path]:
    try:
        return [path for path in directory.iterdir() if text.encode() in path.read_bytes()]
    except FileNotFoundError:  # a checkpoint removed it meanwhile
        return find_files_containing(text, directory)


def test_twenty_kills_at_random_moments_change_nothing(tmp_path: Path) -> None:
    rng, events = random.Random(0), make_events(100_000, ids=True)
    posts, acknowledged = [*batched(events, 50, strict=True)], 0
    with ForkedServer(tmp_path, *FREQUENT_CHECKPOINTS) as server:
        for _ in range(20):
            kill_timer = threading.Timer(rng.uniform(0.01, 0.25), server.process.kill)
            kill_timer.start()
            with pytest.raises(httpx.TransportError):
                while True:
                    server.post_events(posts[min(acknowledged, len(posts) - 1)]).raise_for_status()
                    acknowledged = min(acknowledged + 1, len(posts))
            kill_timer.join()
            server.process.wait()
            server.start()
            # The post in flight is applied atomically. It is sent again either way.
            assert server.get_event_count() in (50 * acknowledged, 50 * (acknowledged + 1))
        server.post_events(posts[0]).raise_for_status()
        assert acknowledged > 0
        assert_same_slates(server, events[: server.get_event_count()])


def test_sigterm_checkpoints_and_empties_the_journal(tmp_path: Path) -> None:
    events = make_events(600)
    with ForkedServer(tmp_path, *NO_CHECKPOINTS) as server:
        server.post_events(events).raise_for_status()
        assert list((tmp_path / "state").glob("*.journal"))
        assert server.stop() == 0
        assert not list((tmp_path / "state").glob("*.journal"))
        logged = [json.loads(line) for line in server.read_output().splitlines()]
        assert [(line["level"], line["event"]) for line in logged] == [
            ("info", "serving"),
            ("info", "stopped"),
        ]
        assert_same_slates(server.start(), events)


def test_a_second_server_on_the_same_directory_or_port_is_refused(tmp_path: Path) -> None:
    with ForkedServer(tmp_path) as first:
        same_directory = ForkedServer(tmp_path / "2", "--state", str(tmp_path / "state"))
        same_port = ForkedServer(tmp_path / "3")
        same_port.arguments[2] = str(first.port)
        for second, reason in (
            (same_directory, "another server is using"),
            (same_port, "cannot listen"),
        ):
            second.launch()
            assert second.process.wait(120) == 1
            assert second.read_output().startswith(f"slatestream: {reason}")
        assert first.post_events([make_click("u", "a")]).status_code == 200


def test_the_command_refuses_a_non_loopback_address_without_a_key(tmp_path: Path) -> None:
    command = [SLATESTREAM, "serve", "--host", "192.0.2.1"]
    process_result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (process_result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "needs an API key" in process_result.stderr


def test_a_saved_model_is_loaded_only_at_the_first_start(tmp_path: Path) -> None:
    events = make_events(1_200)
    build_expected_recommender(events[:700]).save(tmp_path / "model")
    with ForkedServer(tmp_path, "--load", str(tmp_path / "model"), *NO_CHECKPOINTS) as server:
        server.post_events(events[700:]).raise_for_status()
        server.kill()
        (tmp_path / "model").unlink()
        assert_same_slates(server.start(), events)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_refuses_posts_and_loses_nothing(tmp_path: Path) -> None:
    events, unlimited = make_events(3_000), resource.RLIM_INFINITY
    with ForkedServer(tmp_path, *FREQUENT_CHECKPOINTS) as server:
        process = psutil.Process(server.process.pid)

        def limit_file_size() -> None:
            """Leave room for 100 events, once the next post must start a new journal segment."""
            wait_until(lambda: not any(tmp_path.glob("state/*.journal")), "a checkpoint")
            process.rlimit(psutil.RLIMIT_FSIZE, (20_000, unlimited))

        server.post_events(events[:600]).raise_for_status()
        limit_file_size()
        server.post_events(events[600:700]).raise_for_status()
        response = server.post_events(events[700:2_000])
        assert response.status_code == 503
        assert "cannot write" in response.json()["error"]
        wait_until(lambda: "checkpoint.sqlite" in str(server.get_json("/healthz")["problems"]))
        assert_same_slates(server, events[:700])
        process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        server.post_events(events[700:2_000]).raise_for_status()
        wait_until(lambda: server.get_json("/healthz")["status"] == "ok")
        limit_file_size()
        server.post_events(events[2_000:2_100]).raise_for_status()
        assert server.post_events(events[2_100:]).status_code == 503
        server.kill()
        assert_same_slates(server.start(), events[:2_100])


@pytest.mark.parametrize("crash", [False, True])
def test_after_forget_the_id_is_in_no_file(tmp_path: Path, crash: bool) -> None:
    user, state = "forget-me-41c7", tmp_path / "state"
    user_events = [make_click(user, f"item-{n}", id=f"{user}-{n}") for n in range(30)]
    user_events.append({"type": "impression", "user": user, "slate": "s", "items": ["item-1"]})
    with ForkedServer(tmp_path, *(NO_CHECKPOINTS if crash else FREQUENT_CHECKPOINTS)) as server:
        server.post_events(
            [*make_events(500), *user_events, *make_events(500, seed=1)]
        ).raise_for_status()
        server.post_events([{"type": "click", "user": user}])
        server.stop()
        assert find_files_containing(user, state) == [state / "checkpoint.sqlite"]
        server.start().post_events(
            [make_click(user, "a"), {"type": "forget", "user": user}]
        ).raise_for_status()
        if crash:
            server.kill()
            server.start().stop()
        wait_until(lambda: not find_files_containing(user, state), "the removal of the id")
        assert user not in server.read_output()


def test_load_replaces_an_empty_checkpoint_unless_a_journal_follows_it(tmp_path: Path) -> None:
    events = make_events(300)
    build_expected_recommender(events).save(tmp_path / "model")
    for name, posted in (("empty", []), ("journal", [make_click("u", "a")])):
        with ForkedServer(tmp_path / name, *NO_CHECKPOINTS) as server:
            server.post_events(posted).raise_for_status()
            server.kill()
            server.arguments += ["--load", str(tmp_path / "model")]
            assert server.start().get_event_count() == len(posted or events)
            server.kill()
            del server.arguments[-2:]
            assert server.start().get_event_count() == len(posted or events)
