"""Array types, and the means by which models keep their arrays safe from their users."""

from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.int32]
#: What agents see of n states: their indices (n,), or else their observations (n, ...).
States: TypeAlias = NDArray[Any]

_Array = TypeVar("_Array", bound=NDArray[Any])


def frozen(array: _Array) -> _Array:
    """Lock an array that nobody else holds, and return a view, which cannot be unlocked."""
    array.setflags(write=False)
    return array.view()


def stored_once(by_step: _Array) -> _Array:
    """A frozen copy of an (H, ...) array, of length 1 if it does not change with the step."""
    first = by_step[0]
    stationary = by_step.strides[0] == 0 or all(np.array_equal(first, x) for x in by_step[1:])
    return frozen((by_step[:1] if stationary else by_step).copy())  # type: ignore[return-value]


def at_step(by_step: _Array, h: int) -> _Array:
    """Step h of an array from `stored_once`."""
    step: _Array = by_step[h % len(by_step)]
    return step


class Choices(NamedTuple):
    """Tables of probabilities (H, S, A), one after another, as the kernels read them.

    Where a policy is sure of its action, `codes` (M * H, S) holds that action. Elsewhere it holds
    a negative index into `mixed` (n, A), whose row has the chances.
    """

    codes: Codes
    mixed: Floats

    @classmethod
    def of(cls, tables: Floats) -> Self:
        """From a frozen (H, S, A) or (M, H, S, A) array."""
        mixed = tables.reshape(-1, tables.shape[-1])
        return cls(_all_mixed(len(mixed), tables.shape[-2]), mixed)


@lru_cache(maxsize=1)  # An agent may deploy a table in every episode.
def _all_mixed(rows: int, n_states: int) -> Codes:
    return np.arange(-rows, 0, dtype=np.int32).reshape(-1, n_states)


class Immutable:
    """An object whose arrays stay frozen, though pickling and copying would thaw them."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            vars(self)[name] = frozen(value) if isinstance(value, np.ndarray) else value
