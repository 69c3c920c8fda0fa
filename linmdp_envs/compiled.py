"""The one place that imports numba, which is slow to load: import this only when needed."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {
    # Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
}


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Compiling makes so many objects that the garbage collector would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compiled(function: _Function, **options: str) -> _Function:
    """Compile on first use. A cache on disk only saves time, so no fault in it fails a call."""
    uncached = numba.njit(function, **_OPTIONS, **options)
    try:
        kernel = numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # No folder can be written.
        return cast(_Function, uncached)
    compile_with_cache = kernel.compile

    @_without_collecting()
    def compile_anyway(signature: Any) -> Any:
        # A damaged file raises errors of many kinds. One in the code itself comes again below.
        with suppress(Exception):
            return compile_with_cache(signature)
        with suppress(OSError):
            for file in Path(kernel.stats.cache_path).glob(f"*.{function.__qualname__}-*"):
                file.unlink()
        if signature not in kernel.signatures:  # It is there if only the saving failed.
            uncached.compile(signature)
            kernel.add_overload(uncached.overloads[signature])
        return compile_with_cache(signature)

    kernel.compile = compile_anyway
    return cast(_Function, kernel)


def calling(*modules: Any) -> Callable[[_Function], _Function]:
    """`compiled`, for a kernel that calls those of other `modules`.

    Numba renews its cache only when a kernel's own file changes, so theirs go into its name.
    """

    def decorate(function: _Function) -> _Function:
        files = b"".join(module.__loader__.get_data(module.__file__) for module in modules)
        function.__qualname__ += f"_{zlib.crc32(files):x}"
        return compiled(function)

    return decorate


def inlined(function: _Function) -> _Function:
    """A helper that numba writes out in the kernels that call it, and need not compile alone."""
    return compiled(function, inline="always")
