from pathlib import Path

import pytest

from slatestream import StateError
from slatestream.errors import UnavailableError
from slatestream.events import Click, Event
from slatestream.server import journal as journal_module
from slatestream.server.journal import Journal


def make_clicks(*items: str) -> list[Event]:
    return [Click(user="u\n", item=item, time=1.5) for item in items]


def test_a_truncated_journal_keeps_every_complete_append(tmp_path: Path) -> None:
    journal = Journal(tmp_path, 0)
    journal.append(make_clicks("a", "b"))
    [segment] = tmp_path.iterdir()
    first = segment.stat().st_size
    journal.append(make_clicks("c"))
    content = segment.read_bytes()
    for size in range(first, len(content) - 1):
        segment.write_bytes(content[:size])
        assert list(Journal(tmp_path, 0).replay()) == [make_clicks("a", "b")]
    Journal(tmp_path, 0).append(make_clicks("d"))
    assert list(Journal(tmp_path, 0).replay()) == [make_clicks("a", "b"), make_clicks("d")]


def test_damage_before_the_last_line_is_an_error(tmp_path: Path) -> None:
    journal = Journal(tmp_path, 0)
    journal.append(make_clicks("a"))
    journal.append(make_clicks("b"))
    [segment] = tmp_path.iterdir()
    segment.write_bytes(b"?" + segment.read_bytes())
    with pytest.raises(StateError, match="line 1 of"):
        list(Journal(tmp_path, 0).replay())


def test_segments_that_a_checkpoint_holds_are_not_replayed(tmp_path: Path) -> None:
    journal = Journal(tmp_path, 0)
    journal.append(make_clicks("a"))
    checkpoint = journal.seal()
    journal.append(make_clicks("b"))
    assert list(Journal(tmp_path, checkpoint).replay()) == [make_clicks("b")]
    assert len(list(tmp_path.iterdir())) == 1


def test_the_journal_is_bounded_while_checkpoints_fail(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(journal_module, "MAX_JOURNAL_BYTES", 10)
    journal = Journal(tmp_path, 0)
    journal.append(make_clicks("a"))
    with pytest.raises(UnavailableError, match="full"):
        journal.append(make_clicks("b"))
    journal.discard_before(checkpoint := journal.seal())
    journal.append(make_clicks("c"))
    assert list(Journal(tmp_path, checkpoint).replay()) == [make_clicks("c")]


def test_a_complete_but_unknown_last_line_is_not_treated_as_torn(tmp_path: Path) -> None:
    (tmp_path / "000000000000.journal").write_text('[{"type": "from-a-later-release"}]\n')
    with pytest.raises(StateError, match="line 1"):
        list(Journal(tmp_path, 0).replay())
