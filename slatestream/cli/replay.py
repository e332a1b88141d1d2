"""The `slatestream replay` command."""

import dataclasses
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from slatestream.cli import files, output
from slatestream.cli.log_options import DEFAULT_LOG_OPTIONS, LogOptions, LogPaths
from slatestream.cli.output import Flag
from slatestream.cli.settings_options import NO_LOG_SETTINGS, LogSettingsOptions
from slatestream.config import parse_settings
from slatestream.errors import InputError
from slatestream.evaluation.protocol import ENGINE, Model
from slatestream.simulators.model import add_working_directory_to_path, resolve_factories
lazy from slatestream.dashboard import ReplayDashboard, write_report
lazy from slatestream.engine.recommender import Recommender
lazy from slatestream.logs import Log, read_log
lazy from slatestream.simulators import chronological, generated_log, tables
lazy from slatestream.simulators.results import ReplayResult


def replay(
    paths: Annotated[LogPaths, Parameter(show_default=False)] = [],  # noqa: B006
    /,
    *,
    generated: Flag = False,
    events: int | None = None,
    model: Annotated[list[str] | None, Parameter(negative=())] = None,
    k: Annotated[int, Parameter(name="-k")] = 10,
    score_last: float = 0.2,
    max_slates: int = 50_000,
    json: Flag = False,
    save: Path | None = None,
    report: Path | None = None,
    dashboard: Flag = False,
    port: int = 8000,
    log_options: LogOptions = DEFAULT_LOG_OPTIONS,
    settings: LogSettingsOptions = NO_LOG_SETTINGS,
) -> None:
    """Replay a log, and score each model's slates against it.

    Parameters
    ----------
    generated
        Replay a generated log, instead of a file.
    events
        The length of the generated log. Default: 100000.
    model
        Also score this model, beside the engine and the baselines: a reference model's name, or
        module:factory for your own. May be repeated.
    k
        Items on a slate.
    score_last
        The share of the log, at its end, that is scored. All of it is learned.
    max_slates
        Score a random sample if it would take more slates than this; 0 scores every event.
    json
        Print the metrics as one JSON object.
    save
        Save the trained engine to this file, with the whole catalogue.
    report
        Write the curves and tables to this file, as one self-contained HTML page.
    dashboard
        Show the replay in a browser as it runs.
    port
        The dashboard's port.
    """
    seed = parse_settings(settings.get_overrides()).seed
    if save:
        files.check_writable(save, [*paths, log_options.catalogue])
    if report:
        files.check_writable(report, [*paths, log_options.catalogue, save])
    add_working_directory_to_path(model or ())
    title = "Generated log" if generated else ", ".join(paths)
    models: dict[str, Model] = {}
    with ReplayDashboard(title, k=k, port=port) if dashboard else nullcontext() as viewer:
        if viewer:
            output.print_notes([f"The dashboard is at {viewer.url}"])
        # A user's model may print, and stdout is reserved for the results.
        with redirect_stdout(sys.stderr), output.create_progress_bar() as bar:
            task = bar.add_task("Reading the log", total=None)
            factories = resolve_factories([ENGINE, *(model or ())])
            log = _load_log(paths, log_options, generated, events, seed)
            output.print_notes([*log.notes, *log.skip_notes()])
            bar.update(task, description="Starting the engine (the first run compiles it)")

            def on_progress(progress: chronological.Progress) -> None:
                models.update(progress.models)
                phase = "Scoring" if progress.users else "Learning"
                bar.update(task, description=phase, completed=progress.done, total=progress.total)
                if viewer:
                    viewer.on_progress(progress)

            result = chronological.replay(
                log,
                factories,
                settings=settings.get_overrides(),
                k=k,
                score_last=score_last,
                max_slates=max_slates or None,
                observer=on_progress,
            )

        if save and isinstance(engine := models[ENGINE], Recommender):
            engine.learn(log.list_unannounced_items())  # only now, so that no slate had them
            engine.save(save)
            output.print_notes([f"Saved the trained engine to {save}."])
        if report:
            write_report(report, result, title)
            output.print_notes([f"Wrote the report to {report}."])
        _print_result(result, title, json)
        if viewer:
            output.print_notes([f"The dashboard stays at {viewer.url} until Ctrl-C."])
            viewer.serve_until_interrupted()


def _print_result(result: ReplayResult, title: str, json: bool) -> None:
    scope = result.notes[-1]
    if json:
        output.print_notes([scope])
        output.print_json(result.summary())
    else:
        size = f"{result.events:,} events, {result.users:,} users, {result.items:,} items"
        output.print_tables(f"{title}: {size}.\n{scope}", tables.build_replay_tables(result))


def _load_log(
    paths: list[str], log_options: LogOptions, generated: bool, events: int | None, seed: int
) -> Log:
    if generated:
        if paths or dataclasses.replace(log_options, repeats=None) != DEFAULT_LOG_OPTIONS:
            raise InputError("--generated takes no path, and no option for reading a log")
        return generated_log(100_000 if events is None else events, seed, log_options.repeats)
    if not paths:
        raise InputError("name a log to replay, such as ml-100k or events.csv, or try --generated")
    if events is not None:
        raise InputError("--events is the length of a generated log, so it needs --generated")
    return read_log(paths, log_options)
