"""The rows of a log: what every format reads and writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.domain import Domain, Levels, Names, numbers_of, recoded
from linmdp_envs.storage import episodes
from linmdp_envs.transitions import (
    Outcome,
    Place,
    Transitions,
    by_index,
    check_range,
    is_indexed,
    refuse,
)

#: The columns of a log, with their types. States are numbers or observations of any type.
COLUMNS: dict[str, type | None] = {
    "step": np.int64,
    "state": None,
    "action": np.int64,
    "reward": np.float64,
    "next_state": None,
    "outcome": np.int8,
    "weight": np.float64,
    "has_next": np.bool_,
    "episode": np.int64,
    "propensity": np.float64,
    "observation": None,
    "next_observation": None,
}
REQUIRED = ("step", "state", "action", "next_state")
_OF_TUPLES = tuple(field.name for field in fields(Transitions))


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels:
    """What holds for all of a log's rows. Files keep it as JSON, and `Dataset` explains it."""

    state_names: Names | None = None
    action_names: Names | None = None
    #: Whether the reader chose the numbers behind the names, which then fit no environment.
    numbering_is_arbitrary: bool = False
    state_columns: Names | None = None
    state_levels: Levels | None = None
    n_actions: int | None = None
    stationary: bool = False
    #: Whether the log came without the flag `truncated`.
    one_flag: bool = False

    @property
    def labels(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Labels)}

    @property
    def domain(self) -> Domain:
        names = self.state_names, self.action_names, self.state_columns
        return Domain(None, None, self.n_actions, *names, state_levels=self.state_levels)


@dataclass(frozen=True, eq=False)
class Rows(Labels):
    """Tuples, and whatever else a log says of each."""

    tuples: Transitions
    episode: Ints | None = None
    propensity: Floats | None = None
    observation: States | None = None
    next_observation: States | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Any], labels: Labels) -> "Rows":
        given: dict[str, Any] = {name: columns.get(name) for name in COLUMNS}
        tuples = Transitions(**{name: given.pop(name) for name in _OF_TUPLES})
        return cls(tuples, **given, **labels.labels)

    def __len__(self) -> int:
        return len(self.tuples)

    def __getitem__(self, rows: Ints | Bools) -> "Rows":
        return Rows.of({name: array[rows] for name, array in self.columns.items()}, self)

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """Those of `COLUMNS` that this log has."""
        every = {x: getattr(self.tuples if x in _OF_TUPLES else self, x) for x in COLUMNS}
        return {name: array for name, array in every.items() if array is not None}

    @property
    def seen(self) -> Transitions:
        """The tuples, with observations in place of hidden states."""
        if self.observation is None or self.next_observation is None:
            return replace(self.tuples)
        return replace(self.tuples, state=self.observation, next_state=self.next_observation)

    def with_columns(self, **columns: Any) -> "Rows":
        return Rows.of(self.columns | columns, self)

    def in_actions(self, space: Any, values: Ints, place: Place = by_index) -> "Rows":
        """With these `values` of a Discrete space. Unless it starts at 0, they become names."""
        allowed = range(space.start, space.start + space.n)
        check_range("action", values, allowed, place)
        rows = replace(self, n_actions=len(allowed)).with_columns(action=values - allowed.start)
        if allowed.start and not self.action_names:
            return replace(rows, action_names=tuple(map(str, allowed)))
        return rows


def well_formed(rows: Rows, place: Place = by_index) -> Rows:
    """The same columns, checked against each other and in their standard types."""
    given, length = dict.fromkeys(REQUIRED) | rows.columns, np.size(rows.tuples.step)
    rows = Rows.of({name: _column(name, x, length) for name, x in given.items()}, rows)
    data = rows.tuples
    if data.state.shape != data.next_state.shape:
        raise ValueError(
            f"state and next_state differ in shape: {data.state.shape} and {data.next_state.shape}"
        )
    if is_indexed(data.state) != is_indexed(data.next_state):
        raise ValueError("state and next_state must both be integers, or both be observations")
    refuse(data.step < 0, "step", lambda row: f"{data.step[row]} is negative", place)
    check_range("outcome", data.outcome.astype(np.int64), range(Outcome.DONE + 1), place)
    if rows.action_names is None and data.action.min(initial=0) < 0:
        codes, data.action = np.unique(data.action, return_inverse=True)
        rows = replace(rows, action_names=tuple(map(str, codes)), numbering_is_arbitrary=True)
    if rows.n_actions is not None:
        check_range("action", data.action, range(rows.n_actions), place)
    if rows.state_columns and (len(rows.state_columns),) != data.state.shape[1:]:
        raise ValueError(f"state_columns do not fit states of shape {data.state.shape[1:]}")
    if rows.state_levels and len(rows.state_levels) != len(rows.state_columns or ()):
        raise ValueError("state_levels do not fit state_columns")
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


def _column(name: str, values: Any, length: int) -> NDArray[Any]:
    """`length` finite entries of the column's type."""
    array, dtype = np.asarray(values), COLUMNS[name]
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


def joined(parts: Sequence[Rows]) -> Rows:
    """The parts in a row, with the columns that all of them have, and matched by their names."""
    domains = [part.domain for part in parts]
    whole = reduce(Domain.joined, domains)
    for heading in whole.categories:
        if not all(heading in x.categories for x in domains):
            raise ValueError(f"the column {heading!r} has categories in only some of the logs")
    states = whole.state_names if all(x.state_names for x in parts) else None
    actions = whole.action_names if all(x.action_names for x in parts) else None
    if any(part.observation is None for part in parts):
        parts = [replace(x, tuples=x.seen, observation=None, next_observation=None) for x in parts]
    tuples = Transitions.concatenate([_renamed(x, whole) for x in parts])
    shared = set.intersection(*(set(part.columns) for part in parts)) - set(_OF_TUPLES)
    extras: Any = {name: np.concatenate([getattr(x, name) for x in parts]) for name in shared}
    if "episode" in shared:
        firsts = [episodes.changes(part.columns["episode"]) for part in parts]
        extras["episode"] = episodes.numbered(np.concatenate(firsts))
    n_actions = max(whole.n_actions or 0, int(tuples.action.max(initial=0)) + 1)
    renumbered = (states, actions) != (parts[0].state_names, parts[0].action_names)
    return Rows(
        tuples,
        state_names=states,
        action_names=actions,
        numbering_is_arbitrary=parts[0].numbering_is_arbitrary or renumbered,
        state_columns=whole.state_columns,
        state_levels=whole.state_levels,
        n_actions=n_actions if any(part.n_actions for part in parts) else None,
        stationary=parts[0].stationary,
        one_flag=all(part.one_flag for part in parts),
        **extras,
    )


def _renamed(rows: Rows, whole: Domain) -> Transitions:
    data = replace(rows.tuples)
    if rows.state_columns:
        data.state = recoded(data.state, rows.domain, whole)
        data.next_state = recoded(data.next_state, rows.domain, whole)
    if rows.state_names:
        numbers = numbers_of("state", rows.state_names, whole.state_names)
        data.state, data.next_state = numbers[data.state], numbers[data.next_state]
    if rows.action_names:
        data.action = numbers_of("action", rows.action_names, whole.action_names)[data.action]
    return data
