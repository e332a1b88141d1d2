"""Uses the slatestream that is installed beside this interpreter, from an empty directory."""

import json
import subprocess
import sys
import tempfile
import urllib.request
from importlib.resources import files
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "slatestream"
PROGRAM = Path(sys.executable).with_name("slatestream")
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def check_replay(directory: Path) -> None:
    rows = (f"u{n % 50},i{(n % 50 + n // 50) % 90},{1_700_000_000 + n}\n" for n in range(2_000))
    (directory / "log.csv").write_text("user,item,time\n" + "".join(rows))
    command = [PROGRAM, "replay", "log.csv", "--json", "--report", "report.html"]
    assert json.loads(subprocess.check_output(command, cwd=directory))["events"] == 2_000
    assert "uPlot" in (directory / "report.html").read_text(encoding="utf-8")


def check_server(url: str) -> None:
    fetch(f"{url}/v1/events", b'{"type": "click", "user": "ann", "item": "tea"}')
    assert json.load(fetch(f"{url}/v1/recommend?user=bob"))["items"] == ["tea"]
    assert b"<title>" in fetch(url).read()
    static = SOURCE / "dashboard" / "static"
    for path in filter(Path.is_file, static.rglob("*")):
        served = fetch(f"{url}/dashboard/static/{path.relative_to(static).as_posix()}").read()
        assert served == path.read_bytes(), path


assert files("slatestream") != SOURCE
assert files("slatestream").joinpath("py.typed").is_file()
with tempfile.TemporaryDirectory() as directory:
    check_replay(Path(directory))
    command = [PROGRAM, "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE) as server:
        try:
            lines = (json.loads(line) for line in server.stderr)
            check_server(next(line["url"] for line in lines if line["event"] == "serving"))
        finally:
            server.terminate()
    assert server.returncode == 0
print("The installed package replays a log, and serves slates and the dashboard.")
