"""Policies in the names that the log uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.least_squares import FittedPolicy
from linmdp_envs import Policy, TabularPolicy, checks
from linmdp_envs.arrays import Floats, Immutable, States
from linmdp_envs.storage.atomic import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Names:
    """Position i names number i. None stands for the numbers themselves."""

    states: Sequence[str] | None = None
    actions: Sequence[str] | None = None


class PolicyTable(Immutable):
    """A `table` (H, S, A) with the log's names.

    In a state that it does not list, it takes the actions with the chances `elsewhere` (A,), which
    are equal by default. `listed` are the numbers of the states that `to_frame` shows.
    """

    def __init__(
        self,
        table: ArrayLike,
        names: Names,
        elsewhere: Floats | None = None,
        listed: States | None = None,
    ) -> None:
        self.table = TabularPolicy(table).table
        _, n_states, n_actions = self.table.shape
        self.state_names, self.action_names = names.states, names.actions
        self.elsewhere = np.full(n_actions, 1 / n_actions) if elsewhere is None else elsewhere
        self.listed = np.arange(n_states) if listed is None else listed

    def __repr__(self) -> str:
        steps, _, actions = self.table.shape
        return f"Policy for {steps} steps, {len(self.listed)} states and {actions} actions"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=20)

    def probabilities(self, h: int, observations: States) -> Floats:
        """(n, A): the chance of each action in n states, given by their numbers or names."""
        h, states = (
            checks.integer("the step h", h, 0, len(self.table) - 1),
            np.asarray(observations),
        )
        if states.dtype.kind in "OU":
            states = numbers_of("state", states.tolist(), self.state_names)
        inside = checks.state_numbers(states) < self.table.shape[1]
        rows: Floats = np.where(inside[:, None], self.table[h, states * inside], self.elsewhere)
        return rows

    def to_frame(self) -> "pd.DataFrame":
        """A row for each step, state and action that may be taken there, with its probability."""
        import pandas as pd

        table = self.table[:, self.listed]
        step, state, action = np.nonzero(table)
        return pd.DataFrame(
            {
                "step": step,
                "state": named(self.listed[state], self.state_names),
                "action": named(action, self.action_names),
                "probability": table[step, state, action],
            }
        )

    def renumbered(self, names: Names) -> "PolicyTable":
        """The same policy for a log that numbers the names in its own way."""
        table, elsewhere, states, actions = self.table, self.elsewhere, names.states, names.actions
        listed = self.listed
        if actions is not None and self.action_names is not None:
            actions, moves = _merged(actions, self.action_names)
            table, elsewhere = table @ moves, elsewhere @ moves
        if states is not None and self.state_names is not None:
            rows = {name: row for row, name in enumerate(self.state_names)}
            padded = np.concatenate([table, np.broadcast_to(elsewhere, table[:, :1].shape)], 1)
            order = [rows.get(name, -1) for name in states]
            table, listed = padded[:, order], np.flatnonzero(np.isin(order, listed))
        return PolicyTable(table, Names(states, actions), elsewhere, listed)


@dataclass(frozen=True, eq=False)
class NamedActions:
    """A `policy` whose states cannot be listed, with the names of its actions.

    Whatever else that policy offers, such as `q`, this one does too.
    """

    policy: Policy
    action_names: Sequence[str]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "policy":
            raise AttributeError(name)
        return getattr(self.policy, name)

    def probabilities(self, h: int, observations: States) -> Floats:
        """(n, A): the chance of each of `action_names` in n states."""
        return self.policy.probabilities(h, observations)

    def save(self, path: PathLike) -> None:
        """Write a linear policy's weights and these names to an .npz file, for `load_policy`."""
        if not isinstance(self.policy, FittedPolicy):
            raise ValueError(f"a {type(self.policy).__name__} has no weights to save")
        self.policy.save(path, self.action_names)

    def renumbered(self, actions: Sequence[str] | None) -> Policy:
        """The same policy for a log that numbers the actions in its own way."""
        if actions is None or tuple(actions) == tuple(self.action_names):
            return self.policy
        return _Renumbered(self.policy, _merged(actions, self.action_names)[1])


@dataclass(frozen=True, eq=False)
class _Renumbered:
    policy: Policy
    moves: Floats

    def probabilities(self, h: int, observations: States) -> Floats:
        return self.policy.probabilities(h, observations) @ self.moves


def _merged(actions: Sequence[str], own: Sequence[str]) -> tuple[list[str], Floats]:
    """A log's `actions` and then a policy's `own`, and the matrix that moves its chances there."""
    merged = list(dict.fromkeys([*actions, *own]))
    return merged, np.eye(len(merged))[numbers_of("action", own, merged)]


def named(numbers: States, names: Sequence[str] | None) -> States:
    return numbers if names is None else np.array(names, object)[numbers]


def numbers_of(kind: str, given: Sequence[Any], names: Sequence[str] | None) -> States:
    """The numbers of some named states or actions."""
    numbers = {name: number for number, name in enumerate(names or ())}
    for name in given:
        if name not in numbers:
            has = f"are {', '.join(map(repr, names[:8]))}" if names else "are numbered"
            more = " and others" if names and len(names) > 8 else ""
            raise ValueError(f"there is no {kind} {name!r}: the {kind}s {has}{more}")
    return np.array([numbers[name] for name in given], np.int64)
