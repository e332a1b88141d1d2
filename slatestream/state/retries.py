"""Digests of recent events, so that a retry is applied once. No id's text is kept.

The digests lie in pages, and the oldest page is reused once it has left the retry window. Two
open-addressing indexes, which are not stored, find an entry by either of its digests. A slot that
points into a reused page no longer matches, and is dropped when the indexes are next rebuilt.
"""

from collections import deque

import numpy as np

from slatestream.jit import Array, Matrix, RawArray, entry, kernel
from slatestream.state import dirty
from slatestream.state.dirty import edit
from slatestream.state.memory import allocate_zeros
from slatestream.state.schema.learning import RetryPage
from slatestream.state.schema.sizes import RETRY_PAGE_SIZE
from slatestream.state.table import RecordTable

MIN_ENTRIES = 1 << 20
"""These stay whatever their age, since a backfill passes through an hour in an instant."""
MAX_ENTRIES = 1 << 24

_EVENT, _ID = range(2)  # the indexes, and the columns of `digests`
_MAX_LOAD = 0.75
_OWNER_HINT_MASK = 0xFFFF  # too few bits to identify a user


class RetryTable(RecordTable):
    def __init__(self) -> None:
        super().__init__(RetryPage, capacity=1)
        self._pages: deque[int] = deque()  # rows, from the oldest to the open one
        self._slots = allocate_zeros((np.uint32, 2 * RETRY_PAGE_SIZE), 2)
        self._insertion_count = 0
        self.is_page_full = True

    def has_event(self, event_digest: int) -> bool:
        return _contains(self.rows, self._slots, _EVENT, event_digest)

    def has_id(self, id_digest: int) -> bool:
        return _contains(self.rows, self._slots, _ID, id_digest)

    def has_anonymized(self, id_digest: int, owner: int) -> bool:
        """Return whether `anonymize(owner)` met an event with this id."""
        return self.has_event(id_digest ^ (owner & _OWNER_HINT_MASK))

    def reserve(self, entry_count: int) -> None:
        """Allocate for `entry_count` more entries."""
        super().reserve(entry_count // RETRY_PAGE_SIZE + 1)
        if self._insertion_count + entry_count > _MAX_LOAD * self._slots.shape[1]:
            self._rebuild_indexes(entry_count)

    def open_page(self, elapsed: float, window: float) -> None:
        """Close the full page at `elapsed`, and open a new one or reuse the oldest."""
        self.reserve(RETRY_PAGE_SIZE)
        pages, closed_at, sequence = self._pages, self.rows["closed_at"], 0
        if pages:
            self.write(pages[-1], closed_at=elapsed)
            sequence = self.rows["sequence"][pages[-1]] + 1
        entry_count = len(pages) * RETRY_PAGE_SIZE
        is_expired = entry_count > MIN_ENTRIES and elapsed - closed_at[pages[0]] > window
        row = pages.popleft() if is_expired or entry_count > MAX_ENTRIES else self.size
        self.extend_to(row + 1)
        self.clear(row)
        self.write(row, sequence=sequence)
        pages.append(row)
        self.is_page_full = False

    def append(self, event_digest: int, id_digest: int, owner: int) -> None:
        """Add an entry to the open page, which must not be full."""
        self._insertion_count += 1
        self.is_page_full = _append(
            self.rows, self._slots, self._pages[-1], event_digest, id_digest, owner
        )

    def anonymize(self, owner: int) -> None:
        """Remove what ties entries to a user and their items. Their ids still mark a retry."""
        pages, columns = np.nonzero(self.rows["owners"][: self.size] == owner)
        if len(pages):
            self.reserve(len(pages) + RETRY_PAGE_SIZE)
            id_digests = self.rows["digests"][pages, _ID, columns]
            hinted = np.where(id_digests, id_digests ^ (owner & _OWNER_HINT_MASK), 0)
            self.rows["digests"][pages, _EVENT, columns] = hinted
            self.rows["owners"][pages, columns] = 0
            dirty.mark_dirty(self.rows, pages)
            self._index(pages * RETRY_PAGE_SIZE + columns)

    def import_rows(self, rows: list[int], payloads: list[bytes]) -> None:
        super().import_rows(rows, payloads)
        written = np.flatnonzero(dirty.get_written_mask(self.get_used_rows()))
        self._pages = deque(written[np.argsort(self.rows["sequence"][written])].tolist())
        self.is_page_full = bool(self.rows["count"][self._pages[-1]] == RETRY_PAGE_SIZE)
        self.reserve(len(rows) * RETRY_PAGE_SIZE)
        self._index(_list_locations(rows))

    def _rebuild_indexes(self, extra_count: int) -> None:
        slot_count = 1 << (2 * (len(self._pages) * RETRY_PAGE_SIZE + extra_count)).bit_length()
        self._slots, self._insertion_count = allocate_zeros((np.uint32, slot_count), 2), 0
        self._index(_list_locations(list(self._pages)))

    def _index(self, locations: RawArray) -> None:
        self._insertion_count += len(locations)
        _insert_all(self.rows, self._slots, locations)


def _list_locations(pages: list[int]) -> RawArray:
    firsts = np.array(pages, np.int64) * RETRY_PAGE_SIZE
    return (firsts[:, None] + np.arange(RETRY_PAGE_SIZE)).ravel()


@kernel
def _get_digest(pages: Array[RetryPage], column: int, location: int) -> int:
    return pages[location // RETRY_PAGE_SIZE].digests[column, location % RETRY_PAGE_SIZE]


@kernel
def _probe(pages: Array[RetryPage], slots: Matrix[int], column: int, digest: int) -> int:
    """Return the slot that holds a digest's location plus one, or else the empty slot for it."""
    mask = len(slots[column]) - 1
    slot = digest & mask
    while slots[column, slot] and _get_digest(pages, column, slots[column, slot] - 1) != digest:
        slot = (slot + 1) & mask
    return slot


@kernel
def _insert(pages: Array[RetryPage], slots: Matrix[int], location: int) -> None:
    """Index an entry. Of those that share a digest, the index keeps the newest."""
    for column in (_EVENT, _ID):
        digest = _get_digest(pages, column, location)
        if digest:
            slot = _probe(pages, slots, column, digest)
            indexed = slots[column, slot] - 1
            sequence = pages[location // RETRY_PAGE_SIZE].sequence
            if indexed < 0 or pages[indexed // RETRY_PAGE_SIZE].sequence <= sequence:
                slots[column, slot] = location + 1


@entry
def _contains(pages: Array[RetryPage], slots: Matrix[int], column: int, digest: int) -> bool:
    return bool(slots[column, _probe(pages, slots, column, digest)])


@entry
def _insert_all(pages: Array[RetryPage], slots: Matrix[int], locations: Array[int]) -> None:
    for location in locations:
        _insert(pages, slots, location)


@entry
def _append(
    pages: Array[RetryPage],
    slots: Matrix[int],
    row: int,
    event_digest: int,
    id_digest: int,
    owner: int,
) -> bool:
    """Return whether the page is now full."""
    page = edit(pages[row])
    page.digests[_EVENT, page.count], page.digests[_ID, page.count] = event_digest, id_digest
    page.owners[page.count] = owner
    _insert(pages, slots, row * RETRY_PAGE_SIZE + page.count)
    page.count += 1
    return page.count == RETRY_PAGE_SIZE
