"""The decorators that compile kernels, with a disk cache that is safe across files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
import xxhash
from numba.core import caching
from numba.core.registry import CPUDispatcher

_CONFIG: Any = numba.config  # its attributes are created at import, so they have no types
_SOURCE_PATTERNS = ("jit/*.py", "state/**/*.py", "models/**/*.py", "reference/mf.py", "limits.py")


def list_kernel_sources() -> list[Path]:
    """Return every file that a kernel's code or constants can come from."""
    package = Path(__file__).parent.parent
    sources = (path for pattern in _SOURCE_PATTERNS for path in package.glob(pattern))
    return sorted(path for path in sources if path.parent.name != "backends")


@cache
def _get_cache_directory() -> Path:
    # Numba notices a change only in a kernel's own file, not in the kernels that it calls.
    contents = (path.read_bytes() for path in list_kernel_sources())
    digest = xxhash.xxh3_64_hexdigest(b"".join(contents))
    return Path(_CONFIG.CACHE_DIR or platformdirs.user_cache_dir("slatestream")) / digest


class _CacheLocator(caching.InTreeCacheLocator):
    """Names our cache directory even if it is read-only, where Numba's locators refuse it."""

    def get_cache_path(self) -> str:
        return str(_get_cache_directory())

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        return cls(py_func, py_file)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = [_CacheLocator]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    """A cache that cannot be read or written costs a compilation, and is no error."""

    _impl_class = _CacheImplementation

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        with suppress(OSError):
            yield


class _Dispatcher(CPUDispatcher):
    """Compiles a kernel once, where Numba would for each constant and each width of integer."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        plain = tuple(
            numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)
            for kind in args
        )
        return super().get_call_template(plain, kws)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(fastmath=True, error_model="numpy", **options)(function)
    compiled.__class__ = _Dispatcher
    return compiled


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that allocates nothing. Only compiled code may call it."""
    return cast(F, _compile(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True))


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel into its callers. Unlike a plain one, it may return a slice of an array."""
    return cast(F, _compile(function, inline="always"))


def entry[F: Callable[..., Any]](function: F) -> F:
    """Compile a function for Python to call, and keep it on disk with all that it calls."""
    compiled = _compile(function, _nrt=True, nogil=True, no_cfunc_wrapper=True)
    compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return cast(F, compiled)
