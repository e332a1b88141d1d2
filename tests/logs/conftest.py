from collections.abc import Callable
from pathlib import Path

import pytest

from slatestream.logs import ReadOptions, read_log


@pytest.fixture
def write_file(tmp_path: Path) -> Callable[..., Path]:
    """Write text or bytes to a file in the test's directory."""

    def write_file(content: str | bytes, name: str = "log.csv") -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_content(write_file):
    """Read text or bytes as a log, with options."""
    return lambda content, **options: read_log(write_file(content), ReadOptions(**options))
