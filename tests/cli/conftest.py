from collections.abc import Callable
from pathlib import Path

import pytest

from slatestream.cli import app


@pytest.fixture
def run_command(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Callable[[str], str]:
    """Run a command in the test's directory, and return what it printed on stdout."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments: str) -> str:
        app(arguments, result_action="return_value", exit_on_error=False)
        return capsys.readouterr().out

    return run_command
