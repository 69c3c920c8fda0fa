"""Plain transitions: all that an agent learns from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States

Outcomes: TypeAlias = NDArray[np.int8]
#: Names a row as the user knows it: by its line in a file, say.
Place: TypeAlias = Callable[[int], str]


def by_index(row: int) -> str:
    return f"row {row}"


def refuse(wrong: Bools, column: str, cause: Callable[[int], str], place: Place = by_index) -> None:
    """Raise for the first wrong row, if there is one."""
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(f"{place(row)}, column {column!r}: {cause(row)}")


def check_range(name: str, values: Ints, allowed: range, place: Place = by_index) -> None:
    def cause(row: int) -> str:
        from_one = values.min() > 0 and values.max() == len(allowed)
        return (
            f"{values[row]} is out of range: the log's {name} is a number from {allowed[0]} to "
            f"{allowed[-1]}{'; is it counted from 1?' if from_one else ''}"
        )

    refuse((values < allowed.start) | (values >= allowed.stop), name, cause, place)


def is_indexed(states: States) -> bool:
    """Whether these are state numbers, and not observations."""
    return states.ndim == 1 and states.dtype.kind in "iu"


class Outcome:
    """What followed a row: the values of `Transitions.outcome`."""

    #: The problem went on from the next state.
    CONTINUES = np.int8(0)
    #: The episode's rows stop here, and the log does not say why.
    UNKNOWN = np.int8(1)
    #: The problem itself ended, so nothing more is paid.
    ENDED = np.int8(2)
    #: A clock or the end of the record cut the episode off. The problem would have gone on.
    TIMED_OUT = np.int8(3)
    #: `terminated` was given without `truncated`: timed out at the horizon, and ended before it.
    #: Only tuples made by hand have it. A dataset decides it, and so does `Transitions.ended`.
    DONE = np.int8(4)


@dataclass(slots=True, eq=False, init=False)
class Transitions:
    """N tuples (h, s, a, r, s'), in columns.

    `state` and `next_state` are indices (N,) where states are shown, and observations (N, ...)
    elsewhere. `reward` is None where it is withheld or was never logged. Episodes lie one after
    another, each in the order played.

    Give each row's `Outcome` as `outcome`, or give the flags `terminated` and `truncated`. `weight`
    holds inverse-probability-of-censoring weights. `has_next` is False where no next state was
    logged, and `next_state` merely repeats `state`. Each is None where all would be 1.
    """

    step: Ints
    state: States
    action: Ints
    reward: Floats | None
    next_state: States
    outcome: Outcomes
    weight: Floats | None
    has_next: Bools | None

    def __init__(
        self,
        step: Ints,
        state: States,
        action: Ints,
        reward: Floats | None,
        next_state: States,
        terminated: Bools | None = None,
        truncated: Bools | EllipsisType | None = ...,
        *,
        outcome: Outcomes | None = None,
        weight: Floats | None = None,
        has_next: Bools | None = None,
    ) -> None:
        self.step, self.state, self.action, self.reward = step, state, action, reward
        self.next_state, self.weight, self.has_next = next_state, weight, has_next
        if outcome is not None:
            self.outcome = outcome
            if terminated is None and truncated is ...:
                return
            # `dataclasses.replace` passes the old outcome beside a new flag.
            terminated = self.terminated if terminated is None else terminated
            if truncated is ... and (truncated := self.truncated) is not None:
                truncated = truncated & terminated
        self.outcome = outcome_of(terminated, None if truncated is ... else truncated)

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Transitions":
        return type(self)(
            self.step[rows],
            self.state[rows],
            self.action[rows],
            None if self.reward is None else self.reward[rows],
            self.next_state[rows],
            outcome=self.outcome[rows],
            weight=None if self.weight is None else self.weight[rows],
            has_next=None if self.has_next is None else self.has_next[rows],
        )

    @property
    def terminated(self) -> Bools:
        """(N,): the rows with no next value: ended, timed out or without a next state."""
        stopped = self.outcome >= Outcome.ENDED
        return stopped if self.has_next is None else stopped | ~self.has_next

    @terminated.setter
    def terminated(self, flags: Bools) -> None:
        self.outcome = replace(self, terminated=flags).outcome  # type: ignore[call-arg]

    @property
    def truncated(self) -> Bools | None:
        """(N,): those of the `terminated` rows that only timed out; None if it is not known."""
        if ((self.outcome == Outcome.UNKNOWN) | (self.outcome == Outcome.DONE)).any():
            return None
        timed_out: Bools = self.outcome == Outcome.TIMED_OUT
        return timed_out

    @property
    def lacks_next(self) -> Bools:
        """(N,): the rows whose next state was not logged."""
        return np.zeros(len(self), np.bool_) if self.has_next is None else ~self.has_next

    def ended(self, horizon: int | None) -> Bools:
        """(N,): the true endings, which hold at any step, unlike those of the `horizon`'s clock."""
        ended: Bools = self.outcome == Outcome.ENDED
        done = self.outcome == Outcome.DONE
        ended |= done if horizon is None else done & (self.step != horizon - 1)
        return ended

    @property
    def starts(self) -> States:
        """The states in which episodes began."""
        states: States = self.state[self.step == 0]
        return states

    def without_rewards(self) -> "Transitions":
        """The same tuples with no rewards."""
        return replace(self, reward=None)

    def check(
        self, horizon: int, n_states: int | None, n_actions: int, place: Place = by_index
    ) -> None:
        """Refuse columns that cannot come from a model of this size; `n_states` may be unknown."""
        sizes = {"step": horizon, "action": n_actions}
        if n_states is not None:
            sizes |= {"state": n_states, "next_state": n_states}
        for field in fields(self):
            column = getattr(self, field.name)
            if column is not None and len(column) != len(self):
                raise ValueError(f"the log has {len(self)} steps, but {len(column)} {field.name}s")
        for name, size in sizes.items():
            column = getattr(self, name)
            if column.ndim != 1 or column.dtype != np.int64:
                raise ValueError(f"the log's {name} must be a column of int64, got {column.dtype}")
            check_range(name, column, range(size), place)
        if self.reward is not None:
            checks.finite_array("the log's reward", self.reward)

    def by_step(self) -> Iterator[tuple[int, "Transitions"]]:
        """Each step that occurs, with its tuples in their order."""
        order = np.argsort(self.step, kind="stable")
        start = 0
        for h, count in enumerate(np.bincount(self.step).tolist()):
            if count:
                yield h, self[order[start : start + count]]
            start += count

    @staticmethod
    def concatenate(parts: Sequence["Transitions"]) -> "Transitions":
        """The parts in a row, with rewards only if they all have them."""
        rewards = [part.reward for part in parts if part.reward is not None]

        def joined(name: str, dtype: type) -> NDArray[Any] | None:
            columns = [getattr(part, name) for part in parts]
            if all(column is None for column in columns):
                return None
            pairs = zip(parts, columns, strict=True)
            return np.concatenate([np.ones(len(x), dtype) if y is None else y for x, y in pairs])

        return Transitions(
            np.concatenate([part.step for part in parts]),
            np.concatenate([part.state for part in parts]),
            np.concatenate([part.action for part in parts]),
            np.concatenate(rewards) if len(rewards) == len(parts) else None,
            np.concatenate([part.next_state for part in parts]),
            outcome=np.concatenate([part.outcome for part in parts]),
            weight=joined("weight", np.float64),
            has_next=joined("has_next", np.bool_),
        )


def outcome_of(terminated: Bools | None, truncated: Bools | None) -> Outcomes:
    terminated = _flags("terminated", terminated)
    if truncated is None:
        return terminated.view(np.int8) * Outcome.DONE
    truncated = _flags("truncated", truncated)
    if truncated.shape != terminated.shape:
        raise ValueError(f"truncated must have {len(terminated)} entries, got {truncated.shape}")
    cause = "in Transitions it marks those of the terminated rows that a clock alone ended"
    refuse(truncated > terminated, "truncated", lambda _: cause)
    return np.where(truncated, Outcome.TIMED_OUT, terminated.view(np.int8) * Outcome.ENDED)


def _flags(name: str, values: Bools | None) -> Bools:
    if (flags := np.asarray(values)).dtype != np.bool_:
        raise ValueError(f"{name} must hold bool, got {flags.dtype}")
    return flags


class PlainRows(Transitions):
    """Rows (s, a, r, s') that hold at any step. Their steps are made up, so none is a start."""

    __slots__ = ()

    @classmethod
    def of(cls, tuples: Transitions) -> "PlainRows":
        return cls(**{field.name: getattr(tuples, field.name) for field in fields(Transitions)})

    @property
    def starts(self) -> States:
        return self.state[:0]
