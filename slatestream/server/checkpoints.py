"""Transfers the engine's dirty rows and their position between a worker and its store."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from slatestream.engine.recommender import Recommender
from slatestream.errors import StateError, UnavailableError
from slatestream.logger import logger
from slatestream.server.live_model import LiveModel
from slatestream.state import checkpoint as engine_checkpoint
from slatestream.state.backends.base import (
    Changes,
    Checkpoint,
    CheckpointStore,
    DamagedStateError,
    DivergedError,
    Position,
)
from slatestream.state.schema import FORMAT_VERSION


def restore_recommender(
    store: CheckpointStore, changes: Changes, overrides: dict[str, Any]
) -> Recommender:
    """Return the engine of a full checkpoint, or raise a `StateError` that names `store`."""
    with _translate_engine_errors(store, changes):
        return Recommender.restore(changes, **overrides)


@contextmanager
def report_damage(store: CheckpointStore) -> Iterator[None]:
    """If the block finds the checkpoint damaged, ask a running learner to rewrite it."""
    try:
        yield
    except DamagedStateError:
        with suppress(UnavailableError):
            store.request_full_write()
        raise


class Checkpointer:
    """Writes the learner's checkpoints, or applies them to a replica. Calls must not overlap."""

    def __init__(
        self,
        store: CheckpointStore,
        model: LiveModel,
        overrides: dict[str, Any],
        *,
        is_detached: bool,
    ) -> None:
        """`is_detached` means that the engine's rows are not those of the store's checkpoint.

        That holds for a new, loaded or migrated engine, and after damage. No incremental
        checkpoint can then be applied in either direction.
        """
        self._store, self._model, self._overrides = store, model, overrides
        self.is_detached = is_detached
        self._unwritten = Checkpoint({}, model.position, full=False)
        self._must_read_full = False
        self._damage_error: DamagedStateError | None = None
        self._synced_at = time.monotonic()

    @property
    def age(self) -> float:
        """Seconds since the engine and the store were last in sync."""
        return time.monotonic() - self._synced_at

    @property
    def has_unwritten_rows(self) -> bool:
        """Whether the next write has anything to store."""
        return bool(self._unwritten.changes)

    async def capture_changes(self) -> None:
        """Add the dirty rows to the next write, which still has those of a failed write."""
        model, full = self._model, self.is_detached and not self._unwritten.full
        if not model.is_dirty and not full:
            return
        changes: Changes = {} if full else self._unwritten.changes

        def collect_rows() -> None:
            for name, rows in model.recommender.changes(everything=full).items():
                changes.setdefault(name, {}).update(rows)

        async with model.write_lock:
            position, model.is_dirty = model.position, False
            await asyncio.to_thread(collect_rows)
        self._unwritten = Checkpoint(changes, position, full or self._unwritten.full)

    async def write_changes(self) -> None:
        """Write the captured rows.

        Raises `UnavailableError`; `FencedError` if this learner is stale; or `DivergedError`,
        after which the next capture is a full checkpoint.
        """
        try:
            await asyncio.to_thread(self._verify_and_write)
        except DivergedError as error:
            logger.warning("writing a full checkpoint", reason=str(error))
            self.is_detached = True
            raise
        self._unwritten = Checkpoint({}, self._model.position, full=False)
        self._model.is_preloaded = False
        self.is_detached, self._damage_error, self._synced_at = False, None, time.monotonic()

    def discard_changes(self) -> None:
        """Drop the captured rows. The engine is then ahead of the store by unknown rows."""
        self._unwritten = Checkpoint({}, self._model.position, full=False)
        self.is_detached = self._must_read_full = True

    async def sync_replica(self, validate_position: Callable[[Position], object]) -> bool:
        """Apply the store's checkpoint to a replica, unless `validate_position` raises.

        Returns whether events must be read again from the model's position. After
        `DamagedStateError`, the engine is unchanged and may still replace the checkpoint.
        """
        try:
            must_rewind = await self._apply_checkpoint(validate_position)
        except DamagedStateError as error:
            self.is_detached, self._must_read_full, self._damage_error = True, False, error
        if self._damage_error:
            with suppress(UnavailableError):
                await asyncio.to_thread(self._store.request_full_write)
            raise self._damage_error.with_traceback(None)
        return must_rewind

    async def _apply_checkpoint(self, validate_position: Callable[[Position], object]) -> bool:
        model, store = self._model, self._store
        checkpoint = await asyncio.to_thread(self._read_checkpoint)
        if checkpoint is None:
            if not model.pending_count and not self._damage_error:
                self._synced_at = time.monotonic()
            return False
        validate_position(checkpoint.position)
        changes, recommender = checkpoint.changes, model.recommender
        if checkpoint.full:
            recommender = await asyncio.to_thread(
                restore_recommender, store, changes, self._overrides
            )
            self._must_read_full, self._damage_error = False, None
            if not recommender.stats().events and self.is_detached and model.is_preloaded:
                return False  # a saved model replaces an empty checkpoint
            self.is_detached = engine_checkpoint.needs_migration(changes)
        are_topics_replaced = checkpoint.position.topic_ids != model.position.topic_ids
        async with model.write_lock:
            if not checkpoint.full:
                with _translate_engine_errors(store, changes):
                    recommender.apply(changes)
            model.advance_to_checkpoint(recommender, checkpoint.position)
        self._synced_at = time.monotonic()
        return checkpoint.full or are_topics_replaced

    def _read_checkpoint(self) -> Checkpoint | None:
        checkpoint = self._store.read(full=self._must_read_full)
        if checkpoint is None or checkpoint.full:
            return checkpoint
        with _translate_engine_errors(self._store, checkpoint.changes):
            if not self.is_detached and not engine_checkpoint.needs_migration(checkpoint.changes):
                return checkpoint
        self.is_detached = self._must_read_full = True  # the store will not return them again
        return self._store.read(full=True)

    def _verify_and_write(self) -> None:
        """Write, and verify a sample of stored rows while the learner can still repair them."""
        self._store.write(self._unwritten)
        if not self._unwritten.full:
            try:
                engine_checkpoint.verify_rows(self._store.sample_rows())
            except ValueError as error:
                raise DivergedError(str(error)) from None


@contextmanager
def _translate_engine_errors(store: CheckpointStore, changes: Changes) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        error_type = StateError if _is_newer_format(changes) else DamagedStateError
        raise error_type(f"cannot resume from {store.location}: {error}") from None


def _is_newer_format(changes: Changes) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        header = msgspec.json.decode(changes[engine_checkpoint.HEADER][0])
        return bool(header["version"] > FORMAT_VERSION)
    return False
