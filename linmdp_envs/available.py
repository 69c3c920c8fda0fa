"""Which actions are allowed in each state, in the one form that everything else reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Immutable, States, at_step, frozen
from linmdp_envs.domain import Domain, Names
from linmdp_envs.transitions import Transitions

#: A mapping from states to their actions, an (S, A) or (H, S, A) array of booleans, a function
#: (h, observations) -> (n, A), or "logged".
AvailableLike: TypeAlias = Mapping[Any, Any] | ArrayLike | Callable[[int, States], ArrayLike]


class Available(Immutable, ABC):
    """The allowed actions. Every state has at least one."""

    #: (H, S, A), or (1, S, A) for the same at every step; None where states are not numbered.
    table: Bools | None = None

    @abstractmethod
    def __call__(self, h: int, states: States) -> Bools:
        """(n, A): whether each action is allowed at step h, in each of n states."""


class AvailableTable(Available):
    table: Bools

    def __init__(self, table: Bools) -> None:
        self.table = frozen(table.copy())

    def __call__(self, h: int, states: States) -> Bools:
        rows: Bools = at_step(self.table, h)[states]
        return rows


class _AvailableFunction(Available):
    def __init__(
        self,
        function: Callable[[int, States], ArrayLike],
        n_actions: int,
        observations_of: Callable[[States], States],
    ) -> None:
        self._function, self._n_actions = function, n_actions
        self._observations_of = observations_of

    def __call__(self, h: int, states: States) -> Bools:
        if not len(states):
            return np.ones((0, self._n_actions), np.bool_)
        given = self._function(h, self._observations_of(states.copy()))
        return checked_masks("available(h, observations)", given, n=len(states), A=self._n_actions)


class ShownMasks(Available):
    """The latest mask that an environment showed in each state. Other states allow everything."""

    def __init__(self, n_states: int | None, n_actions: int) -> None:
        self._everything, self._masks = np.ones(n_actions, np.bool_), dict[bytes, Bools]()
        if n_states is not None:
            self.table = np.ones((1, n_states, n_actions), np.bool_)

    def note(self, state: Any, mask: ArrayLike) -> None:
        known = self._masks.get(_key(state)) if self.table is None else self.table[0, state]
        if known is not None and known.tolist() == np.asarray(mask).tolist():
            return  # The check would take longer than the environment's step.
        allowed = checked_masks("the environment's action mask", mask, A=len(self._everything))
        if self.table is None:
            self._masks[_key(state)] = allowed
        else:
            self.table[0, state] = allowed

    def __call__(self, h: int, states: States) -> Bools:
        if self.table is not None:
            rows: Bools = self.table[0, states]
            return rows
        masks = [self._masks.get(_key(state), self._everything) for state in states]
        return np.array(masks, np.bool_).reshape(len(states), len(self._everything))


def as_available(
    given: AvailableLike | None,
    domain: Domain,
    logged: Transitions | None = None,
    observations_of: Callable[[States], States] = np.asarray,
) -> Available | None:
    """The user's `available=`. Where states are numbered, any form becomes a table."""
    horizon, n_states, n_actions = domain.horizon or 1, domain.n_states, domain.n_actions or 0
    if given is None or isinstance(given, Available):
        return given
    if callable(given):
        function = _AvailableFunction(given, n_actions, observations_of)
        if n_states is None:
            return function
        return AvailableTable(np.stack([function(h, np.arange(n_states)) for h in range(horizon)]))
    if n_states is None:
        raise ValueError(
            "states are not numbered or named here, so `available` must be a function "
            "(h, observations) -> (n, A)"
        )
    if isinstance(given, str):
        checks.one_of("available, as text,", given, ("logged",))
        return AvailableTable(_logged(logged, n_states, n_actions)[None])
    if isinstance(given, Mapping):
        table = np.ones((n_states, n_actions), np.bool_)
        for state, actions in given.items():
            several = isinstance(actions, Iterable) and not isinstance(actions, str)
            row = table[_number("state", state, domain.state_names, n_states)]
            row[:] = False
            for action in actions if several else [actions]:
                row[_number("action", action, domain.action_names, n_actions)] = True
            if not row.any():
                raise ValueError(f"available allows no action in state {state!r}")
        return AvailableTable(table[None])
    steps = {"H": horizon} if np.ndim(given) == 3 else {}
    table = checked_masks("available", given, **steps, S=n_states, A=n_actions)
    return AvailableTable(table.reshape(-1, n_states, n_actions))


def among(chances: Floats, allowed: Bools | None) -> Floats:
    """Probabilities (..., A) conditioned on the allowed actions; uniform if those have none."""
    if allowed is None:
        return chances
    kept = chances * allowed
    totals = np.einsum("...a->...", kept)[..., None]  # `sum` is slow along a short last axis.
    if not totals.all():
        kept = np.where(totals > 0, kept, allowed)
        totals = kept.sum(axis=-1, keepdims=True)
    conditional: Floats = kept / totals
    return conditional


def checked_masks(name: str, masks: ArrayLike, **axes: int) -> Bools:
    numbers = checks.finite_array(name, masks, **axes)
    if (wrong := (numbers != 0) & (numbers != 1)).any():
        raise ValueError(f"{name} must be True or False for each action, got {numbers[wrong][0]:g}")
    if not (some := numbers.any(axis=-1)).all():
        place = f" at index {checks.first_index(~some)}" if some.ndim else ""
        raise ValueError(f"{name} allows no action{place}; allow one even where nothing follows")
    return numbers.astype(np.bool_)


def _logged(tuples: Transitions | None, n_states: int, n_actions: int) -> Bools:
    """(S, A): the actions taken in each state at any step, and all in a state with no rows."""
    if tuples is None:
        raise ValueError("available='logged' needs a log")
    taken = np.zeros((n_states, n_actions), np.bool_)
    taken[tuples.state, tuples.action] = True
    return taken | ~taken.any(axis=1, keepdims=True)


def _number(kind: str, given: Any, names: Names | None, size: int) -> int:
    if names is None:
        return checks.integer(f"each {kind} in available", given, 0, size - 1)
    if str(given) not in names:
        raise ValueError(
            f"available names the {kind} {given!r}, but the {kind}s are "
            f"{', '.join(map(repr, names[:10]))}{', ...' * (len(names) > 10)}"
        )
    return names.index(str(given))


def _key(state: Any) -> bytes:
    return np.asarray(state, np.float64).tobytes()
