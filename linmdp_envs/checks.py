"""Checks of users' arguments. Each error names the argument, its value and what would be right."""

import math
import os
from collections.abc import Callable, Collection
from dataclasses import field
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs.arrays import Floats, Ints

#: How far probabilities may miss a sum of 1, or features a norm of 1, through rounding.
TOLERANCE = 1e-9
#: The same for numbers that were rounded to float32.
FLOAT32_TOLERANCE = 1e-5
#: Arrays of fewer entries are converted without a look at the memory limit.
_LARGE = 10**7
MEMORY_LIMIT_VARIABLE = "LINMDP_MEMORY_LIMIT_GB"
DEFAULT_MEMORY_LIMIT_GB = 4.0


def integer(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """`value` as an int from `low` to `high`, both included. Whole floats, such as 1e4, pass."""
    if type(value) is int and high is None and value >= low:  # The loop asks in every episode.
        return value
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        whole = int(value)
        if low <= whole and (high is None or whole <= high):
            return whole
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float from `low` to `high`, both included."""
    # The abstract class is slow to test, and the loop asks at every step.
    if isinstance(value, (float, int, Real)) and not isinstance(value, bool):
        real = float(value)
        if math.isfinite(real) and low <= real <= high:
            return real
    raise ValueError(f"{name} must be a finite number in [{low:g}, {high:g}], got {value!r}")


def positive(name: str, value: object) -> float:
    """`value` as a finite float above 0."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
        return float(value)
    raise ValueError(f"{name} must be a finite number above 0, got {value!r}")


def discount(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < 1:
        return float(value)
    raise ValueError(f"{name} must be a discount of at least 0 and below 1, got {value!r}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def setting(default: Any, check: Callable[..., object], *limits: Any, **options: Any) -> Any:
    """A field of `Settings`, which must pass `check(name, value, *limits)`.

    It may be None if its default is. `options` go to `dataclasses.field`.
    """
    return field(default=default, metadata={"check": (check, limits)}, **options)


class Settings:
    """A dataclass that checks the fields which it declares by `setting`."""

    #: Settings of which at most one may be given, since each decides the same thing.
    exclusive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        # A subclass that only changes a default keeps the range that its parent declared.
        declared = {
            name: found
            for parent in reversed(type(self).__mro__)
            for name, found in vars(parent).get("__dataclass_fields__", {}).items()
            if "check" in found.metadata
        }
        for name, found in declared.items():
            (check, limits), value = found.metadata["check"], getattr(self, name)
            if value is not None or found.default is not None:
                checked = check(name, value, *limits)
                if check is integer:  # 1e4 becomes 10000.
                    object.__setattr__(self, name, checked)
        given = [
            x for x in self.exclusive if (y := getattr(self, x)) is not None and y is not False
        ]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the schedule: give one of them")


def interval(name: str, value: ArrayLike) -> tuple[float, float]:
    low, high = finite_array(name, value, ends=2).tolist()
    if low > high:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return low, high


def finite_array(name: str, value: ArrayLike, /, **axes: int | None) -> Floats:
    """`value` as float64, with the named `axes` if any are given; a size of None is free."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be an array of real numbers, got {type(value).__name__} of {array.dtype}"
        )
    fits = array.ndim == len(axes) and all(
        actual > 0 if size is None else actual == size
        for actual, size in zip(array.shape, axes.values(), strict=True)
    )
    if axes and not fits:
        wanted = ", ".join(axis if n is None else f"{axis}={n}" for axis, n in axes.items())
        raise ValueError(f"{name} must have shape ({wanted}), got {array.shape}")
    # A broadcast step axis is read once: its full size may not fit in memory.
    distinct = array[:1] if array.ndim and array.strides[0] == 0 else array
    if distinct.size > _LARGE and (array.dtype != np.float64 or 0 in array.strides[1:]):
        fits_in_memory(f"{name} of shape {array.shape}", 8 * distinct.size)
    if not np.isfinite(distinct).all():
        where = first_index(~np.isfinite(distinct))
        raise ValueError(f"{name} must be finite, got {array[where]} at index {where}")
    if array.dtype == np.float64:
        return array
    converted = distinct.astype(np.float64)
    return converted if converted.shape == array.shape else np.broadcast_to(converted, array.shape)


def tolerance(array: Floats) -> float:
    """The rounding error to allow for in `array`: more if its values were once float32."""
    with np.errstate(over="ignore", under="ignore"):
        if not np.array_equal(array, array.astype(np.float32)):
            return TOLERANCE
        # Numbers as short as 0, 1 and 0.25 fit any type, and show no sign of rounding.
        return TOLERANCE if np.array_equal(array, array.astype(np.float16)) else FLOAT32_TOLERANCE


def renormalised(array: Floats) -> Floats:
    """`array`, with a sum of 1 in each row that misses it through rounding to float32 alone."""
    totals = array.sum(axis=-1, keepdims=True)
    errors = np.abs(totals - 1)
    rounded = (errors > TOLERANCE) & (errors <= FLOAT32_TOLERANCE)
    if not rounded.any() or tolerance(array[rounded[..., 0]]) == TOLERANCE:
        return array
    return array / np.where(rounded, totals, 1.0)


def distributions(name: str, array: Floats) -> Floats:
    """`array`, whose last axis must hold distributions. Those from float32 are renormalised."""
    if array.min(initial=0.0) < 0:
        where = first_index(array < 0)
        raise ValueError(f"{name} has the negative probability {array[where]:g} at index {where}")
    if (np.abs(np.einsum("...a->...", array) - 1) <= TOLERANCE).all():
        return array
    array = renormalised(array)
    totals = array.sum(axis=-1)
    if (wrong := np.abs(totals - 1) > TOLERANCE).any():
        where = first_index(wrong)
        place = f" at index {where}" if where else ""
        raise ValueError(
            f"{name} must be a distribution, but sums to {totals[where]:.12g}{place}, not 1"
        )
    return array


def start_distribution(name: str, value: ArrayLike, n_states: int) -> Floats:
    """(S,), from such a distribution or from the number of the only start state."""
    if isinstance(value, Real):
        start = np.zeros(n_states)
        start[integer(f"{name}, as a state's number,", value, 0, n_states - 1)] = 1.0
        return start
    return distributions(name, finite_array(name, value, S=n_states))


def step_distributions(name: str, value: ArrayLike, shape: tuple[int, int, int]) -> Floats:
    """An (H, S, A) array in which each step is a distribution, or is 0 throughout."""
    array = finite_array(name, value, **dict(zip("HSA", shape, strict=True)))
    steps = [
        distributions(f"{name} at step {h}", mass) if mass.any() else mass
        for h, mass in enumerate(array.reshape(len(array), -1))
    ]
    return np.reshape(steps, shape)


def state_numbers(states: ArrayLike, n_states: int | None = None) -> Ints:
    numbers = np.asarray(states)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min(initial=0) < 0:
        least = f", from {numbers.min(initial=0)} up" if numbers.dtype.kind == "i" else ""
        raise ValueError(
            "states must be n state numbers, such as [s] for the observation (h, s); "
            f"got {numbers.dtype} of shape {numbers.shape}{least}"
        )
    if n_states is not None and numbers.max(initial=0) >= n_states:
        raise ValueError(f"states run from 0 to {n_states - 1}, got {numbers.max()}")
    return numbers


def first_index(mask: ArrayLike) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def missing_extra(user: str, extra: str) -> ImportError:
    return ImportError(
        f"{user} needs the extra linmdp[{extra}]: in linmdp's folder, run pip install '.[{extra}]'"
    )


def memory_limit() -> float:
    """The user's limit, in bytes."""
    setting = os.environ.get(MEMORY_LIMIT_VARIABLE, DEFAULT_MEMORY_LIMIT_GB)
    try:
        return 1e9 * positive(MEMORY_LIMIT_VARIABLE, float(setting))
    except ValueError as error:
        raise ValueError(
            f"{MEMORY_LIMIT_VARIABLE} must be a number of gigabytes above 0, got {setting!r}"
        ) from error


def fits_in_memory(what: str, n_bytes: float) -> None:
    """Refuse, before it is allocated, what is larger than the user's limit."""
    if n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} would need about {n_bytes / 1e9:.3g} GB of memory, over the limit of "
            f"{limit / 1e9:g} GB; set the environment variable {MEMORY_LIMIT_VARIABLE} to raise it"
        )
