"""The command line. Each command has a module here, which imports its dependencies lazily."""

import sys

from cyclopts import App

from slatestream.errors import SlatestreamError

app = App(name="slatestream", help="A recommender that learns from every event as it arrives.")

_COMMANDS = {
    "demo": "Serve simulated visitors, and show the dashboard.",
    "replay": "Replay a log, and score each model's slates against it.",
    "inspect": "Show how a log is read.",
    "simulate": "Run the closed loop against simulated visitors.",
    "serve": "Learn from live events, and serve slates over HTTP and Kafka.",
    "publish": "Replay a log into Kafka.",
    "catalogue": "Load a catalogue into a saved model, a server or Kafka.",
    "export": "Write slates, similar items and embeddings as Parquet or CSV.",
    "tail": "Print slates, metrics, dead letters or events from Kafka.",
}
for _index, (_name, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"slatestream.cli.{_name}:{_name}", name=_name, help=_summary, sort_key=_index)


def main() -> None:
    """Run a command, and report a `SlatestreamError` in one line."""
    try:
        app(sys.argv[1:])
    except SlatestreamError as error:
        sys.exit(f"slatestream: {error}")
