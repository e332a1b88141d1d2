"""Terminal output of the commands: results go to stdout, and notes and progress to stderr."""

import json
from collections.abc import Iterable
from typing import Annotated

import msgspec
from cyclopts import Parameter
lazy from rich import box, progress
lazy from rich import table as rich_table
lazy from rich.console import Console

lazy from slatestream.simulators.tables import ReportTable

Flag = Annotated[bool, Parameter(negative=())]

_REDIRECTED_WIDTH = 240  # so that a row in a file or a pipe stays on one line


def create_progress_bar() -> progress.Progress:
    """Return a progress bar that is drawn only on a terminal, and erased when it ends."""
    console = Console(stderr=True)
    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )


def print_notes(notes: Iterable[str]) -> None:
    """Print lines on stderr."""
    console = _create_console(stderr=True)
    for note in notes:
        console.print(note, soft_wrap=True)


def print_json(summary: object) -> None:
    """Print one JSON object."""
    print(msgspec.json.format(msgspec.json.encode(summary).decode()), flush=True)


def print_json_lines(values: Iterable[object]) -> None:
    """Print each value as a line of JSON, in ASCII, which any terminal can show."""
    for value in values:
        print(json.dumps(msgspec.to_builtins(value)))


def print_tables(heading: str, tables: Iterable[ReportTable]) -> None:
    """Print tables under a heading."""
    console = _create_console()
    if not console.is_terminal:
        console.width = _REDIRECTED_WIDTH
    console.print(heading, soft_wrap=True)
    for table in tables:
        rendered = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for index, column in enumerate(table.columns):
            rendered.add_column(column, justify="right" if index else "left", overflow="fold")
        for row in table.rows:
            rendered.add_row(*row)
        console.print(f"\n{table.title}", style="bold")
        console.print(rendered)
        if table.note:
            console.print(table.note, style="dim")


def _create_console(*, stderr: bool = False) -> Console:
    # Names and notes hold users' text, which must not be read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
