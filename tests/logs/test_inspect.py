import json
import os
import subprocess
import sys

import pytest

from slatestream.cli import app

LOG = """\
who,sku,ts,kind
ann,a,0,buy
ann,a,86400,view
bob,b,86400,view
bob,c,172800,peek
,a,5,view
"""


@pytest.fixture
def run_inspect(write_file, capsys):
    def run_inspect(content, *flags):
        app(["inspect", str(write_file(content)), *flags], result_action="return_value")
        return capsys.readouterr().out

    return run_inspect


def test_statistics(run_inspect):
    flags = ["--user", "who", "--event-type", "kind", "--type", "buy=7", "--type", "peek=0.5"]
    summary = json.loads(run_inspect(LOG, *flags, "--no-repeats", "--json", "--events", "1"))
    expected = {"events": 4, "users": 2, "items": 3, "skipped": 1, "repeats": False}
    expected |= {"first_time": 0, "last_time": 172_800, "sparsity": 0.5, "tied_share": 0.5}
    expected |= {"repeat_share": 0.25}
    assert {name: summary[name] for name in expected} == expected
    assert summary["first_events"] == [
        {"type": "click", "user": "ann", "item": "a", "time": 0, "weight": 7}
    ]


def test_text(run_inspect):
    text = run_inspect(LOG, "--user", "who")
    for part in (
        "separated by commas; user from 'who', item from 'sku', time from 'ts'; times are seconds",
        "1970-01-01T00:00:00Z to 1970-01-03T00:00:00Z (2.0 days)",
        "Skipped 1 row: no user",
        '"user": "ann", "item": "a"',
        "too small to score",
    ):
        assert part in text


def test_users_text_stays_text(run_inspect):
    text = run_inspect("user,item,time,event\n[red]:smile:,i,1,\x1b[2J\n")
    assert "[red]:smile:" in text
    assert "\x1b" not in text


def test_standard_input_under_an_ascii_locale():
    result = subprocess.run(
        [sys.executable, "-c", "from slatestream.cli import main; main()", "inspect", "-"],
        input="user,item,time\nJosé,i,31 Jan 2024\n".encode(),
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "TZ": "Asia/Tokyo"},
        capture_output=True,
        check=True,
    )
    assert rb'"user": "Jos\xe9"' in result.stdout
    assert b"2024-01-31T00:00:00Z" in result.stdout
