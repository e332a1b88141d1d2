"""The `slatestream catalogue` command."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import batched, chain
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from slatestream.cli import files, output
from slatestream.cli.output import Flag
from slatestream.cli.server_options import ApiKey, Assignments, Brokers, ConfigFile
from slatestream.errors import EventError, InputError, SlatestreamError
from slatestream.events import Item
from slatestream.logs.options import ReadOptions
lazy from slatestream.cli.client import ServerClient
lazy from slatestream.engine.recommender import Recommender
lazy from slatestream.logs import read_catalogue
lazy from slatestream.server.settings import ServerSettings, load_settings
lazy from slatestream.streams.kafka.connection import client_options
lazy from slatestream.streams.kafka.tools import publish_events

_ITEMS_PER_CALL = 10_000
_PREVIEW_ITEM_COUNT = 3


@Parameter(name="*", group="Reading the catalogue", negative=(), show_default=False)
@dataclass(frozen=True, kw_only=True)
class CatalogueOptions:
    """The fields of `ReadOptions` that apply to a catalogue."""

    item: str | None = None
    """The column of item ids."""
    title: str | None = None
    """The column of titles, or `none`."""
    categories: str | None = None
    """The column of categories, or `none`."""
    price: str | None = None
    """The column that becomes the property `price`, or `none`."""
    property: tuple[str, ...] = ()
    """A column's type: COLUMN=text, number, boolean, list or ignore. Repeatable."""
    encoding: str | None = None
    """The text encoding, if it is not detected."""
    separator: str | None = None
    """The text between fields."""
    sheet: str | None = None
    """The sheet of a workbook that holds the catalogue."""
    strict: bool = False
    """Load nothing if a row, a column or a cell would be left out."""


_DEFAULT_OPTIONS = CatalogueOptions()


def catalogue(
    paths: Annotated[list[str], Parameter(name="FILE", negative_iterable=())],
    /,
    *,
    model: Path | None = None,
    url: str | None = None,
    api_key: ApiKey = None,
    kafka: Brokers = None,
    topic: str | None = None,
    dry_run: Flag = False,
    config: ConfigFile = None,
    assignments: Assignments = (),
    reading: CatalogueOptions = _DEFAULT_OPTIONS,
) -> None:
    """Load a whole catalogue into a saved model, a running server or Kafka.

    Parameters
    ----------
    paths
        Tables of items, in any format that a log may have; - for standard input.
    model
        A saved model to update. If the file does not exist, a new model is saved there.
    url
        A running server, such as http://127.0.0.1:8000.
    topic
        The topic to write to. Default: the first events topic in the settings.
    dry_run
        Show how the catalogue is read and its first items, and load nothing.
    """
    if sum(target is not None for target in (model, url, kafka or topic)) > 1:
        raise InputError("give only one of --model, --url and --kafka")
    flags = {"kafka.brokers": kafka, "topics.events": topic, "api_key": api_key}
    settings = load_settings(config, flags, assignments)
    options = ReadOptions(**{field.name: getattr(reading, field.name) for field in fields(reading)})
    recommender, client, known_types = None, None, None
    if model:
        files.check_writable(model, paths)
        recommender = _open_model(model, settings)
        known_types = recommender.stats().properties
    elif url is not None:
        client = ServerClient(url, settings.api_key)
        known_types = client.get_stats().get("properties", {})
    elif not dry_run:
        if not settings.kafka.brokers:
            raise InputError("say where to load it: --model FILE, --url URL or --kafka BROKERS")
        client_options(settings.kafka)  # validate them before a large file is read

    with output.create_progress_bar() as bar:
        task = bar.add_task("Reading the catalogue", total=None)
        item_count, items = _read_items(paths, options, known_types)
        if dry_run:
            bar.stop()
            return output.print_json_lines(next(batched(items, _PREVIEW_ITEM_COUNT, strict=False)))
        bar.update(task, description="Loading the items")
        tracked_items = bar.track(items, item_count, task_id=task)
        if recommender and model:
            _learn_items(recommender, tracked_items)
            bar.update(task, description="Saving the model")
            _save_model(recommender, model)
        elif client:
            _post_items(client, tracked_items, item_count)
        else:
            publish_events(tracked_items, settings)
    print(f"Loaded {item_count:,} items into {model or url or settings.topics.inputs[0]}.")
    return None


def _read_items(
    paths: list[str], options: ReadOptions, known_types: Mapping[str, str] | None
) -> tuple[int, Iterator[Item]]:
    """Return the number of items, and their events. `known_types` is None if it is unknown."""
    notes: list[str] = []
    tables = read_catalogue(paths, options, known_types=known_types or {}, notes=notes)
    output.print_notes(notes)
    if not (item_count := sum(map(len, tables))):
        raise InputError(f"{', '.join(paths)} holds no items")
    removes_empty = known_types is None or bool(known_types)
    return item_count, chain.from_iterable(
        t.iter_items(removes_empty=removes_empty) for t in tables
    )


def _open_model(path: Path, settings: ServerSettings) -> Recommender:
    if path.exists():
        return files.load_model(path, settings.engine)
    return Recommender(**settings.engine)


def _learn_items(recommender: Recommender, items: Iterable[Item]) -> None:
    time = recommender.stats().time or None  # the model's own clock, if it has started
    for batch in batched(items, _ITEMS_PER_CALL, strict=False):
        for item in batch:
            item.time = time
        try:
            recommender.learn(list(batch))
        except EventError as error:
            cause = f"item {batch[error.position].item!r}: {error.field}: {error.reason}"
            raise InputError(f"{cause}. The model is unchanged.") from None


def _save_model(recommender: Recommender, path: Path) -> None:
    try:
        recommender.save(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _post_items(client: ServerClient, items: Iterable[Item], item_count: int) -> None:
    try:
        client.post_events(items)
    except SlatestreamError as error:
        progress = f"{client.posted_count:,} of {item_count:,} items were loaded"
        raise InputError(f"{progress}, and loading them again does no harm. Then {error}") from None
