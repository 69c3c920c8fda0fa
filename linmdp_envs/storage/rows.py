"""The rows of a log: what every format reads and writes."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.storage.archive import parsed
from linmdp_envs.transitions import (
    Outcome,
    Place,
    Transitions,
    by_index,
    check_range,
    is_indexed,
    refuse,
)

#: Position i names number i.
Names: TypeAlias = tuple[str, ...]
#: The columns that a log may have beside its tuples, with their types.
EXTRA_COLUMNS: dict[str, type | None] = {
    "episode": np.int64,
    "propensity": np.float64,
    "observation": None,
    "next_observation": None,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels:
    """What holds for all of a log's rows. Files keep it as JSON, and `Dataset` explains it."""

    state_names: Names | None = None
    action_names: Names | None = None
    #: Whether the reader chose the numbers behind the names, which then fit no environment.
    numbering_is_arbitrary: bool = False
    state_columns: Names | None = None
    n_actions: int | None = None
    stationary: bool = False
    #: Whether the log came without the flag `truncated`.
    one_flag: bool = False

    @staticmethod
    def read(metadata: object) -> dict[str, Any]:
        return asdict(parsed(Labels, metadata))

    @property
    def labels(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Labels)}


@dataclass(frozen=True, eq=False)
class Rows(Labels):
    """Tuples, and whatever else a log says of each."""

    tuples: Transitions
    episode: Ints | None = None
    propensity: Floats | None = None
    observation: States | None = None
    next_observation: States | None = None

    def __len__(self) -> int:
        return len(self.tuples)

    def __getitem__(self, rows: Ints | Bools) -> "Rows":
        extras: dict[str, Any] = {name: array[rows] for name, array in self.extras.items()}
        return replace(self, tuples=self.tuples[rows], **extras)

    @property
    def extras(self) -> dict[str, NDArray[Any]]:
        """Those of `EXTRA_COLUMNS` that this log has."""
        return {name: x for name in EXTRA_COLUMNS if (x := getattr(self, name)) is not None}

    @property
    def seen(self) -> Transitions:
        """The tuples, with observations in place of hidden states."""
        if self.observation is None or self.next_observation is None:
            return replace(self.tuples)
        return replace(self.tuples, state=self.observation, next_state=self.next_observation)

    def with_tuples(self, **columns: Any) -> "Rows":
        return replace(self, tuples=replace(self.tuples, **columns))

    def in_actions(self, space: Any, values: Ints, place: Place = by_index) -> "Rows":
        """With these `values` of a Discrete space. Unless it starts at 0, they become names."""
        allowed = range(space.start, space.start + space.n)
        check_range("action", values, allowed, place)
        rows = replace(self, n_actions=len(allowed)).with_tuples(action=values - allowed.start)
        if allowed.start and not self.action_names:
            return replace(rows, action_names=tuple(map(str, allowed)))
        return rows


def well_formed(rows: Rows, place: Place = by_index) -> Rows:
    """The same columns, checked against each other and in their standard types."""
    data = _well_formed_tuples(rows.tuples, place)
    extras: dict[str, Any] = {
        name: _column(name, array, len(data), EXTRA_COLUMNS[name])
        for name, array in rows.extras.items()
    }
    rows = replace(rows, tuples=data, **extras)
    if rows.action_names is None and data.action.min(initial=0) < 0:
        codes, data.action = np.unique(data.action, return_inverse=True)
        rows = replace(rows, action_names=tuple(map(str, codes)), numbering_is_arbitrary=True)
    if rows.n_actions is not None:
        check_range("action", data.action, range(rows.n_actions), place)
    if rows.state_columns and (len(rows.state_columns),) != data.state.shape[1:]:
        raise ValueError(f"state_columns do not fit states of shape {data.state.shape[1:]}")
    if len({getattr(x, "shape", None) for x in (rows.observation, rows.next_observation)}) > 1:
        raise ValueError("observation and next_observation must come together, in one shape")
    if (chance := rows.propensity) is not None:
        refuse(
            (chance <= 0) | (chance > 1 + checks.TOLERANCE),
            "propensity",
            lambda row: f"{chance[row]:g} is no chance of a logged action, which lies in (0, 1]",
            place,
        )
    if rows.stationary:
        check_range("step", data.step, range(1), place)
    for name, names in (
        ("state", rows.state_names),
        ("next_state", rows.state_names),
        ("action", rows.action_names),
    ):
        if names is not None:
            if not is_indexed(values := getattr(data, name)):
                raise ValueError("states that are vectors cannot have names")
            check_range(name, values, range(len(checked_names(f"{name}_names", names))), place)
    return rows


def checked_names(argument: str, names: Any) -> Names:
    if np.ndim(names) != 1 or not 0 < len(names) == len(set(map(str, names))):
        raise ValueError(f"{argument} must be a list of distinct names, got {names!r}")
    return tuple(map(str, names))


def _well_formed_tuples(data: Transitions, place: Place) -> Transitions:
    n = np.size(data.step)
    data = Transitions(
        _column("step", data.step, n, np.int64),
        _column("state", data.state, n),
        _column("action", data.action, n, np.int64),
        None if data.reward is None else _column("reward", data.reward, n, np.float64),
        _column("next_state", data.next_state, n),
        outcome=_column("outcome", data.outcome, n, np.int8),
        weight=None if data.weight is None else _column("weight", data.weight, n, np.float64),
        has_next=None if data.has_next is None else _column("has_next", data.has_next, n, np.bool_),
    )
    if data.state.shape != data.next_state.shape:
        raise ValueError(
            f"state and next_state differ in shape: {data.state.shape} and {data.next_state.shape}"
        )
    if is_indexed(data.state) != is_indexed(data.next_state):
        raise ValueError("state and next_state must both be integers, or both be observations")
    refuse(data.step < 0, "step", lambda row: f"{data.step[row]} is negative", place)
    check_range("outcome", data.outcome.astype(np.int64), range(Outcome.DONE + 1), place)
    return data


def _column(name: str, values: ArrayLike, length: int, dtype: type | None = None) -> NDArray[Any]:
    """`length` finite entries of `dtype`; without one, either indices or observations."""
    array = np.asarray(values)
    if array.shape[:1] != (length,) or (dtype and array.ndim > 1):
        raise ValueError(f"{name} must have {length} entries, one a tuple, got {array.shape}")
    target = dtype or (np.int64 if is_indexed(array) else array.dtype)
    if array.dtype.kind not in "biuf" or not np.can_cast(array.dtype, target, "same_kind"):
        wanted = np.dtype(dtype).name if dtype else "numbers"
        raise ValueError(f"{name} must hold {wanted}, got {array.dtype}")
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        row = checks.first_index(~np.isfinite(array))[0]
        raise ValueError(f"{by_index(row)}, column {name!r}: the value must be finite")
    return array.astype(target, copy=False)
