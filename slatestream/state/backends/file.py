"""The whole state in one file: a zip of the header and of MessagePack blocks of rows."""

import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec

from slatestream.config import Settings
from slatestream.state import checkpoint
from slatestream.state.checkpoint import HEADER
from slatestream.state.tables import StateTables

_HEADER_MEMBERS = (HEADER, f"{HEADER}.crc32")  # the rows of the header table
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


def write_file(tables: StateTables, settings: Settings, path: Path) -> None:
    """Replace `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f".{path.name}.", delete=False
    ) as file:
        try:
            with zipfile.ZipFile(file, "w") as archive:
                _write_members(archive, tables, settings)
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def read_file(path: Path) -> tuple[StateTables, dict[str, Any]]:
    """Return the state and the settings that `write_file` wrote."""
    with (
        path.open("rb") as file,
        checkpoint.translate_errors(str(path), *_ZIP_ERRORS),
        zipfile.ZipFile(file) as archive,
    ):
        members = archive.namelist()
        header_rows = {
            row: archive.read(member)
            for row, member in enumerate(_HEADER_MEMBERS)
            if member in members
        }
        header = checkpoint.read_header(header_rows, str(path))
        block_members = [member for member in members if member not in _HEADER_MEMBERS]
        if int(archive.comment) != len(block_members):
            raise ValueError("blocks are missing")
        blocks = (_read_block(archive, member) for member in block_members)
        return checkpoint.load_blocks(header, blocks, str(path)), header.settings


def _read_block(archive: zipfile.ZipFile, member: str) -> checkpoint.Block:
    rows, payloads = msgspec.msgpack.decode(archive.read(member))
    return member.partition("/")[0], rows, payloads


def _write_members(archive: zipfile.ZipFile, tables: StateTables, settings: Settings) -> None:
    blocks = checkpoint.export_blocks(tables, settings, everything=True)
    _, _, header_payloads = next(blocks)
    for member, payload in zip(_HEADER_MEMBERS, header_payloads, strict=True):
        archive.writestr(zipfile.ZipInfo(member), payload)
    for name, rows, payloads in blocks:
        block = msgspec.msgpack.encode((rows, payloads))
        archive.writestr(zipfile.ZipInfo(f"{name}/{rows[0]}"), block)
    archive.comment = b"%d" % (len(archive.infolist()) - len(_HEADER_MEMBERS))
