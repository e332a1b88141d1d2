"""The `slatestream export` command."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, get_args

from cyclopts import Parameter

from slatestream.cli import files, output
from slatestream.cli.server_options import ApiKey, Assignments, ConfigFile
from slatestream.errors import InputError
lazy from slatestream.cli import export_tables
lazy from slatestream.cli.client import ServerClient, is_url
lazy from slatestream.engine.recommender import Recommender
lazy from slatestream.server.settings import ServerSettings, load_settings

TableName = Literal["slates", "similar", "user_embeddings", "item_embeddings"]


def export(
    model: str,
    directory: Path,
    /,
    *,
    table: Annotated[list[TableName] | None, Parameter(negative=())] = None,
    format: Literal["parquet", "csv"] = "parquet",
    k: Annotated[int | None, Parameter(name="-k")] = None,
    scenario: str | None = None,
    api_key: ApiKey = None,
    config: ConfigFile = None,
    assignments: Assignments = (),
) -> None:
    """Write every user's slate, each item's similar items, and the embeddings of both.

    Parameters
    ----------
    model
        A saved model, or the URL of a running server, whose snapshot is downloaded.
    directory
        Where to write a file for each table. It is created if it does not exist.
    table
        Write only this table. May be repeated.
    format
        The format of the files.
    k
        Items for each user and each item. Default: the scenario's, or 10.
    scenario
        A scenario of the model's settings, for the slates and the similar items.
    """
    settings = load_settings(config, {"api_key": api_key}, assignments)
    paths = {name: directory / f"{name}.{format}" for name in table or get_args(TableName)}
    try:
        with output.create_progress_bar() as bar:
            task = bar.add_task("Loading the model", total=None)
            recommender = _load_model(model, settings)
            recommender.recommend_many([], k, scenario=scenario)  # validates both
            bar.remove_task(task)
            directory.mkdir(parents=True, exist_ok=True)
            for path in paths.values():
                files.check_writable(path, [model])
            with TemporaryDirectory(dir=directory, prefix=".export-") as staging_directory:
                row_counts = {}
                for name, path in paths.items():
                    id_count, batches = export_tables.build_table(name, recommender, k, scenario)
                    task = bar.add_task(f"Writing {path.name}", total=id_count)
                    frames = export_tables.report_progress(batches, partial(bar.advance, task))
                    staged_path = Path(staging_directory, path.name)
                    row_counts[path] = export_tables.write_table(frames, staged_path)
                for path in paths.values():
                    Path(staging_directory, path.name).replace(path)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from None
    for path, row_count in row_counts.items():
        print(f"Wrote {row_count:,} rows to {path}.")


def _load_model(source: str, settings: ServerSettings) -> Recommender:
    if not is_url(source):
        return files.load_model(Path(source), settings.engine)
    with TemporaryDirectory(prefix="slatestream-export-") as download_directory:
        path = Path(download_directory, "snapshot.slate")
        ServerClient(source, settings.api_key).download_snapshot(path)
        return files.load_model(path, settings.engine)
