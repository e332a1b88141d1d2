"""The docs' examples run, their commands parse, and their links resolve."""

import doctest
import json
import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from slatestream.cli import app
from slatestream.events import Item, parse_events
from slatestream.server.http.api import OPERATIONS
from slatestream.server.settings import load_settings
from slatestream.simulators import generated_log
from slatestream.streams.decoding import Decoder
from tests.docs.pages import PAGES, ROOT, get_anchors, iter_code_blocks, iter_links
from tests.docs.references import REFERENCES


def parametrize_pages(*languages: str) -> pytest.MarkDecorator:
    matching_pages = [
        page for page in PAGES if any(b.language in languages for b in iter_code_blocks(page))
    ]
    return pytest.mark.parametrize("page", matching_pages, ids=lambda page: page.name)


@pytest.fixture
def directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working directory, with the two files that examples may read."""
    log = generated_log(2_000)
    log.interactions.select("user", "item", "time", rating="value").write_csv(
        tmp_path / "events.csv"
    )
    items = (event for event in log.events(0) if isinstance(event, Item))
    rows = (f'{item.item},"{item.title}",{"|".join(item.categories)}\n' for item in items)
    (tmp_path / "products.csv").write_text("item,title,categories\n" + "".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@parametrize_pages("python", "pycon")
def test_python_examples_run(page: Path, directory: Path) -> None:
    """A page's blocks share their names. One that begins with `# name.py` becomes that file."""
    names = {"__name__": "example"}
    for block in iter_code_blocks(page):
        if block.language == "pycon":
            test = doctest.DocTestParser().get_doctest(block.text, names, "", str(page), block.line)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
        elif block.language == "python":
            if named := re.match(r"# (\w+\.py)\n", block.text):
                (directory / named[1]).write_text(block.text)
            exec(compile("\n" * block.line + block.text, page, "exec"), names)


@parametrize_pages("sh", "console")
def test_commands_parse(page: Path) -> None:
    for block in iter_code_blocks(page):
        if block.language in ("sh", "console"):
            text = block.text.replace("\\\n", " ")
            for command in re.findall(r"^(?:\$ |.*\| )?slatestream ([a-z][^|>&\n]*)", text, re.M):
                if "[OPTIONS]" not in command:
                    app.parse_args(shlex.split(command, comments=True), exit_on_error=False)


@parametrize_pages("toml")
def test_settings_files_load(page: Path, tmp_path: Path) -> None:
    for block in iter_code_blocks(page):
        if block.language == "toml":
            (path := tmp_path / "example.toml").write_text(block.text)
            Decoder(load_settings(path, environment={}).mapping, rating_scale=5)


@parametrize_pages("json", "jsonl")
def test_json_parses_and_events_are_valid(page: Path) -> None:
    for block in iter_code_blocks(page):
        if block.language in ("json", "jsonl"):
            values = [json.loads(text) for text in re.split(r"\n(?=[{\[])", block.text)]
            parse_events([value for value in values if "type" in value], rating_scale=5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page: Path) -> None:
    def is_broken(link: str) -> bool:
        parts = urlsplit(link)
        target = page.parent / parts.path if parts.path else page
        return not target.exists() or (parts.fragment and parts.fragment not in get_anchors(target))

    assert [
        link for link in iter_links(page) if not urlsplit(link).scheme and is_broken(link)
    ] == []


def test_the_readme_lists_every_page() -> None:
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= {
        *iter_links(ROOT / "README.md")
    }


@pytest.mark.parametrize("name", REFERENCES)
def test_references_are_current(name: str) -> None:
    written = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert written == REFERENCES[name](), "run `make references`"


def test_the_http_page_names_every_operation() -> None:
    named = re.findall(r"/v1/[\w-]+", (ROOT / "docs" / "http.md").read_text(encoding="utf-8"))
    assert set(named) == {operation.path for operation in OPERATIONS}
