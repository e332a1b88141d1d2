"""What a server's state remembers about the scenarios of its earlier starts."""

from typing import Any

from slatestream import limits
from slatestream.state.backends.base import CheckpointStore

_CONFIGURED_LIST, _EMITTED_LIST = "has-configured-scenarios", "emitted-scenarios"
_MAX_EMITTED_NAMES = 5 * limits.MAX_SCENARIOS


def resolve_engine_overrides(store: CheckpointStore, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides`, with no scenarios if they had some at an earlier start and none now.

    Otherwise the saved state would keep the last scenario that was removed from the settings.
    """
    if store.read_list(_CONFIGURED_LIST, 1):
        return {"scenarios": {}} | overrides
    if "scenarios" in overrides:
        store.append_to_list(_CONFIGURED_LIST, b"true", 1)
    return overrides


def record_emitted_scenarios(store: CheckpointStore, names: list[str]) -> list[str]:
    """Store `names`, and return all that were ever emitted, whose keys a `forget` must cover."""
    stored = [name.decode() for name in store.read_list(_EMITTED_LIST, _MAX_EMITTED_NAMES)]
    for name in names:
        if name not in stored:
            store.append_to_list(_EMITTED_LIST, name.encode(), _MAX_EMITTED_NAMES)
    return list(dict.fromkeys(stored + names))
