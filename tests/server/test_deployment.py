"""What the README and the compose file tell people to run."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.docs.pages import ROOT, iter_code_blocks
from tests.services.cluster import KafkaTestCluster
from tests.services.processes import ServerProcess
from tests.services.programs import wait_until


def test_the_readme_walkthrough(tmp_path: Path) -> None:
    [walkthrough] = [b.text for b in iter_code_blocks(ROOT / "README.md") if "/v1/events" in b.text]
    with ServerProcess(tmp_path) as server:
        script = walkthrough.replace("localhost:8000", f"127.0.0.1:{server.port}")
        environment = os.environ | {"no_proxy": "*"}
        process_result = subprocess.run(
            ["sh", "-ec", script], env=environment, capture_output=True, check=True
        )
    responses = [json.loads(text) for text in re.findall(rb"\{.*?\}", process_result.stdout)]
    posted, before, clicked, after = responses
    assert (posted, clicked) == ({"accepted": 6}, {"accepted": 1})
    assert sorted(before["items"]) == ["coffee", "mug", "tea", "teapot"]
    assert sorted(after["items"]) == ["coffee", "mug", "teapot"]
    assert after["items"][0] == "teapot"


def test_the_compose_files_commands_work_together(cluster: KafkaTestCluster) -> None:
    """There is no Docker here, so the server's and the generator's commands run as they are."""
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    program, command, *flags = services["server"]["command"]
    assert (program, command) == ("slatestream", "serve")
    assert flags[:4] == ["--kafka", "kafka:9092", "--state", "redis://redis:6379/0"]
    assert services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].endswith(flags[1])
    worker = cluster.create_worker(*flags[4:], api_key="key").start()
    _, script, _ = services["traffic"]["command"]
    generator = [sys.executable, ROOT / script[1:], worker.url, "--visits", "20", "--rate", "1000"]
    subprocess.run(generator, env=os.environ | {"SLATESTREAM_API_KEY": "key"}, check=True)
    worker.http.headers["Authorization"] = "Bearer key"
    wait_until(lambda: worker.get_json("/v1/stats")["impressions"] == 20)
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        if line.startswith("COPY"):
            assert all((ROOT / source).exists() for source in shlex.split(line)[1:-1])
