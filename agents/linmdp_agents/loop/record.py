"""The loop's own copy of every transition played, out of the agent's reach."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linmdp_agents.loop.task import Task
from linmdp_envs import Outcome, Transitions, checks
from linmdp_envs.arrays import Floats, Ints

#: Per tuple, for an agent to sort and absorb a batch, or for the result to become a dataset.
_SCRATCH_BYTES = 40


def episode_ends(step: Ints) -> Ints:
    return np.flatnonzero(np.append(step, 0) == 0)[1:]


class Record:
    """Columns of the smallest types that will do, which grow with what is played."""

    def __init__(self, task: Task, most_steps: int) -> None:
        features, space = task.features, task.codec.state_space
        self._most = most_steps
        self._is_numbered = task.n_states is not None
        if task.n_states is None:
            states: NDArray[Any] = np.empty((0, *(space.shape or ())), space.dtype)
        else:
            states = np.empty(0, np.min_scalar_type(task.n_states))
        self._columns: dict[str, NDArray[Any]] = {
            "step": np.empty(0, np.min_scalar_type(features.horizon)),
            "state": states,
            "action": np.empty(0, np.min_scalar_type(features.n_actions)),
            "reward": np.empty(0),
            "next_state": states,
            "outcome": np.empty(0, np.int8),
        }
        self.size = self._capacity = 0

    def check_memory(self, steps: int) -> None:
        """Refuse a run that could not hold this record, a copy for the agent, and room to work."""
        row_bytes = _SCRATCH_BYTES + sum(
            (2 * column.itemsize + self._widened(name, column).itemsize) * np.prod(column.shape[1:])
            for name, column in self._columns.items()
        )
        checks.fits_in_memory(f"a run of {steps:,} steps", float(row_bytes) * steps)

    def append(self, batch: Transitions) -> None:
        rows = slice(self.size, self.size + len(batch.step))
        if rows.stop > self._capacity:
            self._resize(min(max(2 * self._capacity, rows.stop), self._most))
        for name, column in self._columns.items():
            column[rows] = getattr(batch, name)
        self.size = rows.stop

    def transitions(self, start: int = 0) -> Transitions:
        """A copy of the tuples from row `start` on."""
        rows = slice(start, self.size)
        return Transitions(**{x: self._widened(x, y[rows]) for x, y in self._columns.items()})

    def returns(self) -> Floats:
        """(episodes,), with NaN for an episode that a budget of steps cut short."""
        first_rows = np.flatnonzero(self._columns["step"][: self.size] == 0)
        returns: Floats = np.add.reduceat(self._columns["reward"][: self.size], first_rows)
        returns[self._columns["outcome"][self.ends() - 1] == Outcome.CONTINUES] = np.nan
        return returns

    def ends(self) -> Ints:
        """(episodes,): the row after each episode's last."""
        return episode_ends(self._columns["step"][: self.size])

    def trim(self) -> None:
        if self._capacity > self.size:
            self._resize(self.size)

    def _widened(self, name: str, column: NDArray[Any]) -> NDArray[Any]:
        is_index = name in ("step", "action") or ("state" in name and self._is_numbered)
        return column.astype(np.int64 if is_index else column.dtype)

    def _resize(self, capacity: int) -> None:
        for name, column in self._columns.items():
            self._columns[name] = np.empty((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: self.size] = column[: self.size]
        self._capacity = capacity
