"""Episodes within a log's rows."""

import numpy as np

from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.transitions import Outcome, Outcomes, Transitions


def moved(data: Transitions) -> Bools:
    """(N,): whether a row's state is not the next state of the row before it."""
    differs = (data.state[1:] != data.next_state[:-1]).any(axis=tuple(range(1, data.state.ndim)))
    return np.append(True, differs)[: len(data)]


def starts(data: Transitions) -> Bools:
    """(N,): whether a row does not go on from where the row before it left off."""
    skips: Bools = np.diff(data.step, prepend=0) != 1
    return moved(data) | skips | np.roll(data.terminated, 1)


def numbered(first_rows: Bools) -> Ints:
    """(N,): the episode of each row, counted from 0."""
    return np.cumsum(first_rows, dtype=np.int64) - 1


def changes(labels: Ints) -> Bools:
    """(N,): whether a row's label differs from that of the row before it."""
    return np.append(True, labels[1:] != labels[:-1])[: len(labels)]


def renumbered(labels: Ints) -> Ints:
    return numbered(changes(labels))


def last_rows(labels: Ints) -> Bools:
    """(N,): whether a row is the last of its episode."""
    return np.roll(changes(labels), -1)


def in_order(labels: Ints, values: Ints | Floats) -> Ints:
    """The rows by episode, and within each by value. Most tables are in that order already."""
    ahead = np.diff(labels)
    if ((ahead > 0) | ((ahead == 0) & (np.diff(values) >= 0))).all():
        return np.arange(len(labels))
    return np.lexsort((values, labels))


def positions(labels: Ints) -> Ints:
    """(N,): how many rows of its episode come before each row."""
    first = changes(labels)
    return np.arange(len(labels)) - np.flatnonzero(first)[numbered(first)]


def from_gymnasium_flags(step: Ints, terminated: Bools, truncated: Bools) -> Outcomes:
    """A truncation at the log's last step is a clock's. One before it merely stops the record."""
    by_clock = truncated & (step == step.max(initial=0))
    return np.select([terminated, by_clock], [Outcome.ENDED, Outcome.TIMED_OUT], Outcome.CONTINUES)
