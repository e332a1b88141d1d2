"""Reads and writes the checkpoint in Redis. `docs/formats.md` lists the keys."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

import msgspec
import redis
from xxhash import xxh3_64_intdigest

from slatestream.state.backends.base import (
    Changes,
    Checkpoint,
    DivergedError,
    FencedError,
    Position,
)
from slatestream.state.backends.checksums import NewerRecordError, decode_record, encode_record

MAX_TRANSACTION_BYTES = 32 * 2**20
"""A larger checkpoint is staged first. Redis 8 disconnects a client whose MULTI exceeds 1 GB."""
MAX_INCREMENTAL_BYTES = 256 * 2**20
"""Merging more would block Redis for seconds. A full checkpoint only renames its tables."""

_BYTES_PER_COMMAND = 128 * 1024
_BYTES_PER_ROW = 64  # what Redis adds to the payload of a queued row
_ROWS_PER_COMMAND = 32  # hiredis packs a long command slowly, and holds the GIL meanwhile
_COMMANDS_PER_PIPELINE = 64
_ROWS_PER_READ = 1_000
_ROWS_PER_SAMPLE = 250
_STEP_TTL_SECONDS = 300
_MERGE_HASH_SCRIPT = """
local cursor = '0'
repeat
    local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 100)
    cursor = page[1]
    for i = 1, #page[2], 2 do redis.call('HSET', KEYS[2], page[2][i], page[2][i + 1]) end
until cursor == '0'
redis.call('UNLINK', KEYS[1])
"""


class _Head(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    """A random id, since a counter would repeat itself after Redis rolls back."""
    epoch: int
    position: Position
    tables: list[str]


class _Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    rows: dict[str, list[int]]
    checksum: int | None = None
    """The checksum of `id` and `rows`. Version 1 has none."""


class RedisCheckpoint:
    """Methods raise `RedisError` in an outage, and `ValueError` for damaged keys."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._prefix = client, prefix
        self._base: _Head | None = None
        """The checkpoint that this object last read or wrote."""
        self._min_row_counts: dict[str, int] = {}
        """The row count of each table of `_base`. Only a full checkpoint removes rows."""
        self._unconfirmed: _Head | None = None
        self._max_transaction_bytes = MAX_TRANSACTION_BYTES
        self._sample_cursors: dict[str, int] = {}

    def read(self, *, full: bool) -> Checkpoint | None:
        """See `CheckpointStore.read`."""
        while (head := self._read_head(self._client)) and (full or head != self._base):
            try:
                if checkpoint := self._read_up_to_head(head, None if full else self._base):
                    return checkpoint
            except ValueError:
                if self._read_head(self._client) == head:
                    self._base = head  # so that a full write may replace it
                    raise
        if head is None and self._list_table_keys():
            if self._read_head(self._client):  # the first checkpoint was written meanwhile
                return self.read(full=full)
            raise ValueError("the key head is missing, but tables exist")
        return None

    def write(self, checkpoint: Checkpoint, epoch: int) -> None:
        """See `CheckpointStore.write`. `epoch` is that of the lease, or 0 without the lease."""
        tables = checkpoint.changes.values()
        size = sum(sum(map(len, rows.values())) + _BYTES_PER_ROW * len(rows) for rows in tables)
        if size > MAX_INCREMENTAL_BYTES and not checkpoint.full:
            raise DivergedError("too many rows have changed")
        if size <= self._max_transaction_bytes:
            try:
                self._write(checkpoint, epoch, is_staged=False)
                return
            except redis.ConnectionError, redis.WatchError:
                if size <= _BYTES_PER_COMMAND:
                    raise
            # The server's `client-query-buffer-limit` may be lower than the default.
            self._write(checkpoint, epoch, is_staged=True)
            self._max_transaction_bytes = size // 2
        else:
            self._write(checkpoint, epoch, is_staged=True)

    def sample_rows(self) -> Changes:
        """See `CheckpointStore.sample_rows`."""
        names = self._base.tables if self._base else []
        pipeline = self._client.pipeline(transaction=False)
        for name in names:
            cursor = self._sample_cursors.get(name, 0)
            pipeline.hscan(self._get_table_key(name), cursor, count=_ROWS_PER_SAMPLE)
        sample: Changes = {}
        for name, (cursor, rows) in zip(names, pipeline.execute(), strict=True):
            self._sample_cursors[name] = cursor
            sample[name] = {_parse_row_number(row): payload for row, payload in rows.items()}
        return sample

    def _write(self, checkpoint: Checkpoint, epoch: int, *, is_staged: bool) -> None:
        with self._client.pipeline() as transaction:
            old_head = self._watch_base(transaction, epoch, full=checkpoint.full)
            self._discard_staged_rows()
            changes = {name: rows for name, rows in checkpoint.changes.items() if rows}
            if not changes:
                return
            kept_tables = old_head.tables if old_head and not checkpoint.full else []
            tables = sorted({*kept_tables, *changes})
            head = _Head(secrets.token_hex(8), epoch, checkpoint.position, tables)
            try:
                if is_staged:
                    self._stage_rows(transaction, head, changes)
                stale_keys = self._list_table_keys() if checkpoint.full else []
                transaction.multi()
                if checkpoint.full:
                    transaction.unlink(f"{self._prefix}damaged", *stale_keys)
                elif old_head:
                    step_key = f"{self._prefix}after:{old_head.id}"
                    transaction.set(step_key, _encode_step(head, changes), ex=_STEP_TTL_SECONDS)
                self._queue_rows(transaction, head, changes, is_staged, checkpoint.full)
                self._commit(transaction, head, checkpoint.full)
            except redis.RedisError:
                with suppress(redis.RedisError):  # otherwise the next write discards them
                    self._discard_staged_rows()
                raise

    def _get_table_key(self, name: str) -> str:
        return f"{self._prefix}table:{name}"

    def _get_staging_key(self, head: _Head, name: str) -> str:
        return f"{self._prefix}staging:{head.id}:{name}"

    def _list_table_keys(self) -> list[bytes]:
        return list(self._client.scan_iter(self._get_table_key("*"), count=10_000))

    def _read_head(self, client: Any) -> _Head | None:
        try:
            text = client.get(f"{self._prefix}head")
        except redis.ResponseError as error:
            if not str(error).startswith("WRONGTYPE"):
                raise
            raise ValueError("the key head is not a string") from None
        return None if text is None else decode_record(text, _Head)

    def _count_rows(self, head: _Head, min_row_counts: dict[str, int]) -> dict[str, int]:
        """Return the size of each table of `head`, or raise `ValueError` if one lost rows."""
        pipeline = self._client.pipeline(transaction=False)
        for name in head.tables:
            pipeline.hlen(self._get_table_key(name))
        counts = dict(zip(head.tables, pipeline.execute(raise_on_error=False), strict=True))
        for name, count in counts.items():
            if isinstance(count, Exception) and not str(count).startswith("WRONGTYPE"):
                raise count
            if isinstance(count, Exception) or count < min_row_counts.get(name, 1):
                raise ValueError(f"the key table:{name} is missing, or has lost rows")
        return counts

    def _watch_base(self, transaction: Any, epoch: int, *, full: bool) -> _Head | None:
        """Return the stored head, and make `transaction` fail if anything it builds on changes."""
        transaction.watch(f"{self._prefix}epoch", f"{self._prefix}head")
        try:
            head = self._read_head(transaction)
        except NewerRecordError:
            raise
        except ValueError:
            head = None
        if head and head == self._unconfirmed:  # it was written, but the reply was lost
            self._base = head
        base_epoch = self._base.epoch if self._base else 0
        is_superseded = head and head != self._base and head.epoch > base_epoch
        if not epoch or is_superseded or int(transaction.get(f"{self._prefix}epoch") or 0) != epoch:
            self._base = None
            raise FencedError
        if not full:
            if head is None or head != self._base or transaction.exists(f"{self._prefix}damaged"):
                raise DivergedError("the checkpoint was lost, rolled back or found damaged")
            transaction.watch(*map(self._get_table_key, head.tables))
            try:
                self._count_rows(head, self._min_row_counts)
            except ValueError as error:
                raise DivergedError(str(error)) from None
        return head

    def _stage_rows(self, transaction: Any, head: _Head, changes: Changes) -> None:
        """Write `changes` to temporary hashes, outside any MULTI."""
        keys = {name: self._get_staging_key(head, name) for name in changes}
        commands = (
            (keys[name], chunk) for name, rows in changes.items() for chunk in _split_rows(rows)
        )
        for group in batched(commands, _COMMANDS_PER_PIPELINE, strict=False):
            pipeline = self._client.pipeline(transaction=False)
            pipeline.sadd(f"{self._prefix}staging", *keys.values())
            for key, chunk in group:
                pipeline.hset(key, mapping=chunk)
            pipeline.execute()
        # MULTI does not roll back, so none of its commands may find a key missing.
        transaction.watch(*keys.values())
        if any(transaction.hlen(keys[name]) != len(rows) for name, rows in changes.items()):
            raise redis.ResponseError("staged rows were evicted before the checkpoint was complete")

    def _discard_staged_rows(self) -> None:
        """Delete what a failed write staged, whichever worker made it."""
        index = f"{self._prefix}staging"
        if keys := self._client.smembers(index):
            self._client.unlink(*keys)
            self._client.srem(index, *keys)

    def _queue_rows(
        self, transaction: Any, head: _Head, changes: Changes, is_staged: bool, full: bool
    ) -> None:
        for name, rows in changes.items():
            key, staging_key = self._get_table_key(name), self._get_staging_key(head, name)
            if not is_staged:
                for chunk in _split_rows(rows):
                    transaction.hset(key, mapping=chunk)
                continue
            if full:
                transaction.rename(staging_key, key)
            else:
                transaction.eval(_MERGE_HASH_SCRIPT, 2, staging_key, key)
            transaction.srem(f"{self._prefix}staging", staging_key)

    def _commit(self, transaction: Any, head: _Head, full: bool) -> None:
        transaction.set(f"{self._prefix}head", encode_record(head))
        for name in head.tables:
            transaction.hlen(self._get_table_key(name))
        self._unconfirmed = head
        if full:
            self._min_row_counts = {}
        counts = transaction.execute()[-len(head.tables) :]
        self._base, self._unconfirmed = head, None
        self._min_row_counts = dict(zip(head.tables, counts, strict=True))

    def _read_up_to_head(self, head: _Head, base: _Head | None) -> Checkpoint | None:
        """Return the changes since `base`, or else all rows, or None if they were replaced."""
        changes: Changes = {}
        reached = base and self._catch_up(base, changes)
        full = reached is None
        if full:
            # The learner writes during this scan; `_catch_up` rereads the rows that it changed.
            self._count_rows(head, {})
            changes = {name: self._scan_table(name) for name in head.tables}
            reached = self._catch_up(head, changes)
        if reached is None:
            return None
        scanned_counts = {name: max(len(rows), 1) for name, rows in changes.items()}
        counts = self._count_rows(reached, scanned_counts if full else self._min_row_counts)
        self._base, self._min_row_counts = reached, counts
        return Checkpoint(changes, reached.position, full)

    def _scan_table(self, name: str) -> dict[int, bytes]:
        rows = self._client.hscan_iter(self._get_table_key(name), count=_ROWS_PER_READ)
        return {_parse_row_number(row): payload for row, payload in rows}

    def _catch_up(self, start: _Head, changes: Changes) -> _Head | None:
        """Add the rows changed since `start` to `changes`, and return the head that they reach.

        Returns None if no chain of steps leads from `start` to the head.
        """
        reached, missing_table = start.id, None
        while head := self._read_head(self._client):
            changed: defaultdict[str, set[int]] = defaultdict(set)
            while reached != head.id and (step := self._read_step(reached)):
                reached = step.id
                for name, rows in step.rows.items():
                    changed[name].update(rows)
            if reached != head.id:
                break
            for name, row_numbers in changed.items():
                for chunk in batched(row_numbers, _ROWS_PER_READ, strict=False):
                    payloads = self._client.hmget(self._get_table_key(name), chunk)
                    changes.setdefault(name, {}).update(zip(chunk, payloads, strict=True))
                    missing_table = name if None in payloads else missing_table
            if self._read_head(self._client) == head:
                if missing_table:
                    raise ValueError(f"the key table:{missing_table} is missing, or has lost rows")
                return head
        return None

    def _read_step(self, head_id: str) -> _Step | None:
        """Return the step after `head_id`, or None if it is missing or damaged."""
        data = self._client.get(f"{self._prefix}after:{head_id}")
        with suppress(ValueError):
            step = msgspec.msgpack.decode(data or b"", type=_Step)
            return step if step.checksum in (None, _hash_step(step)) else None
        return None


def _hash_step(step: _Step) -> int:
    return xxh3_64_intdigest(msgspec.msgpack.encode((step.id, step.rows)))


def _encode_step(head: _Head, changes: Changes) -> bytes:
    step = _Step(head.id, {name: list(rows) for name, rows in changes.items()})
    return msgspec.msgpack.encode(_Step(step.id, step.rows, _hash_step(step)))


def _parse_row_number(field: bytes) -> int:
    if b"%d" % (row := int(field)) != field:
        raise ValueError("a row number is malformed")
    return row


def _split_rows(rows: dict[int, bytes]) -> Iterator[dict[int, bytes]]:
    """Yield `rows` in parts that each fit one HSET."""
    chunk: dict[int, bytes] = {}
    size = 0
    for row, payload in rows.items():
        if chunk and (len(chunk) == _ROWS_PER_COMMAND or size + len(payload) > _BYTES_PER_COMMAND):
            yield chunk
            chunk, size = {}, 0
        chunk[row] = payload
        size += len(payload)
    yield chunk
