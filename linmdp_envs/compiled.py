"""The one place that imports numba, which is slow to load: import this only when needed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a full disk or a forbidden folder must not fail a call."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def compiled(function: _Function) -> _Function:
    """Compile on first use, and cache the result on disk if any cache folder is writable."""
    return _cached(function, _nrt=True)


def compiled_in_place(function: _Function) -> _Function:
    """The same for a kernel that makes no array, and so need not count references to any.

    In kernels that run for microseconds, counting them is a large share of the time.
    """
    return _cached(function, _nrt=False, forceinline=True)


def _cached(function: _Function, **options: bool) -> _Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    # This is what `cache=True` does, with our cache. It raises if it finds no folder.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _OptionalCache(function)
    return cast(_Function, dispatcher)
