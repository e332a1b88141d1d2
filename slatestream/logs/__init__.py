"""The log reader, which every command that takes a log shares."""

lazy from slatestream.logs.log import Log
lazy from slatestream.logs.options import ReadOptions
lazy from slatestream.logs.reader import read_catalogue, read_log

__all__ = ["Log", "ReadOptions", "read_catalogue", "read_log"]
