"""A recommender that learns from every event as it arrives."""

lazy from slatestream.config import Settings
lazy from slatestream.engine.recommender import Recommender
lazy from slatestream.engine.results import Slate
lazy from slatestream.errors import EventError, InputError, SlatestreamError, StateError

__all__ = [
    "EventError",
    "InputError",
    "Recommender",
    "Settings",
    "Slate",
    "SlatestreamError",
    "StateError",
]
