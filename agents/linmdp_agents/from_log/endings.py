"""Where a log's episodes truly end, where they were only cut short, and what can be learnt then."""

from dataclasses import replace

import numpy as np

from linmdp_envs import Dataset, Outcome, Transitions
from linmdp_envs.arrays import Bools, Ints
from linmdp_envs.transitions import is_indexed

#: A state that is reached this often and never acted in is not missing by chance.
_MANY_ARRIVALS = 10


def learnable(log: Dataset, horizon: int, stationary: bool) -> tuple[Ints, Transitions]:
    """The rows that can be learnt from, and their tuples, where `terminated` is a true ending."""
    ended, unknown = _true_endings(log), _cut_by_clock(log) & ~log.has_next
    kept = ~unknown & ~surplus_endings(log.transitions, ended, unknown)
    if stationary:
        kept |= horizon == 1
    else:
        kept = (log.step == horizon - 1) | (kept & (log.step < horizon))
    step = 0 * log.step if stationary else log.step
    tuples = replace(
        log.transitions, step=step, outcome=Outcome.ENDED * (ended | unknown), has_next=None
    )
    return np.flatnonzero(kept), tuples if kept.all() else tuples[kept]


def has_whole_episodes(log: Dataset, horizon: int) -> bool:
    """Whether every episode runs from step 0 to its ending or to the horizon."""
    if log.episode is None or log.stationary:
        return False
    first = np.diff(log.episode, prepend=-1) != 0
    last = np.roll(first, -1)
    in_order = np.where(first, log.step == 0, np.diff(log.step, prepend=0) == 1)
    complete = (log.step >= horizon - 1) | _true_endings(log)
    return bool(in_order.all() and complete[last].all())


def dead_ends(log: Dataset) -> Bools:
    """In a log that marks no ending, the rows that lead to a common state where nobody acts."""
    early = (log.step < log.step.max(initial=0)) | log.stationary
    going_on = early & ~_cut_by_clock(log)
    if log.origin or not is_indexed(log.next_state) or log.terminated[going_on].any():
        return np.zeros(len(log), np.bool_)
    states, arrivals = np.unique(log.next_state[going_on], return_counts=True)
    return np.isin(log.next_state, np.setdiff1d(states[arrivals >= _MANY_ARRIVALS], log.state))


def _true_endings(log: Dataset) -> Bools:
    marked = log.terminated & ~_cut_by_clock(log)
    # Independent rows need not have been drawn from every state, so they prove no ending.
    return marked if log.episode is None else marked | dead_ends(log)


def _cut_by_clock(log: Dataset) -> Bools:
    """The rows after which the log stops, though the problem would have gone on."""
    if log.truncated is not None:
        return log.truncated | log.censored
    # Without that column, a clock shows in that it stops every episode of the last step.
    last = log.step == log.step.max(initial=0)
    cut: Bools = last & log.terminated[last].all() & (not log.stationary)
    if is_indexed(log.next_state):
        final_states = log.next_state[log.terminated & log.has_next & ~last]
        cut &= ~np.isin(log.next_state, np.setdiff1d(final_states, log.state))
    return cut | log.censored


def surplus_endings(data: Transitions, ended: Bools, unknown: Bools) -> Bools:
    """The same share of the endings as is `unknown` among like rows that go on.

    A row whose next state is unknown must be left out, but an ending needs no next state. So
    keeping all of those would make endings look too common.
    """
    surplus = np.zeros(len(data), np.bool_)
    if not (unknown.any() and ended.any()):
        return surplus
    alike = [data.step, data.action, *([data.state] if is_indexed(data.state) else [])]
    cells = np.unique(np.column_stack(alike), axis=0, return_inverse=True)[1].ravel()
    steps = np.unique(data.step, return_inverse=True)[1]
    of_step = np.bincount(steps, unknown) / np.bincount(steps, ~ended).clip(1)
    # The whole step's share counts as one more row, and so decides in a cell that has few.
    lost, going_on = np.bincount(cells, unknown)[cells], np.bincount(cells, ~ended)[cells]
    shares = (lost + of_step[steps]) / (going_on + 1)
    rows = np.flatnonzero(ended)[np.argsort(cells[ended], kind="stable")]
    surplus[rows] = np.diff(np.floor(0.5 + shares[rows].cumsum()), prepend=0) > 0
    return surplus
