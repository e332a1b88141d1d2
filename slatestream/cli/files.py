"""Opens and checks the files that the commands are given."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from slatestream.errors import InputError
lazy from slatestream.engine.recommender import Recommender


def check_writable(path: Path, paths_in_use: Iterable[str | Path | None]) -> None:
    """Raise `InputError` for an unusable output path before the work, instead of after it."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if any(other and Path(other).resolve() == path.resolve() for other in paths_in_use):
        raise InputError(f"cannot write {path}: this command already uses that file")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: {path.parent} is not a writable directory")


def load_model(path: Path, overrides: Mapping[str, Any]) -> Recommender:
    """Load a saved model, with `overrides` of its settings."""
    try:
        return Recommender.load(path, **overrides)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
