"""Arrays in anonymous memory maps, which take physical memory only where they are written."""

import mmap
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slatestream.jit import RawArray

_MAP_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_NORESERVE


def _map_memory(byte_count: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, byte_count, flags=_MAP_FLAGS)
    except OSError as error:
        raise MemoryError(f"cannot map {byte_count:,} bytes: {error.strerror}") from None


def allocate_zeros(dtype: DTypeLike, length: int) -> RawArray:
    return np.frombuffer(_map_memory(length * np.dtype(dtype).itemsize), dtype)


def as_bytes(rows: RawArray) -> NDArray[np.uint8]:
    """Return the same memory as a matrix of shape (row count, record size)."""
    matrix: NDArray[np.uint8] = rows.view(np.uint8).reshape(len(rows), rows.itemsize)
    return matrix


class GrowableArray:
    """Zero-filled `rows`, whose capacity doubles."""

    def __init__(self, dtype: DTypeLike, capacity: int) -> None:
        self._memory = _map_memory(capacity * np.dtype(dtype).itemsize)
        self.rows: RawArray = np.frombuffer(self._memory, dtype)
        self.on_move: Callable[[], None] = lambda: None
        """Called before `rows` is replaced, so that its views can be dropped."""

    def ensure_capacity(self, capacity: int) -> None:
        """Grow to at least `capacity` rows, or raise `MemoryError` and change nothing."""
        if capacity <= len(self.rows):
            return
        dtype = self.rows.dtype
        byte_count = max(capacity, 2 * len(self.rows)) * dtype.itemsize
        self.on_move()
        del self.rows
        try:
            self._memory.resize(byte_count)  # remaps the pages, and copies nothing
        except BufferError, OSError, AttributeError:  # a view exists, or the system cannot remap
            larger = _map_memory(byte_count)
            larger.write(self._memory)
            self._memory = larger
        finally:
            self.rows = np.frombuffer(self._memory, dtype)
