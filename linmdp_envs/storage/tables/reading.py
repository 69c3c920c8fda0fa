"""From a table to the rows of a log, with whatever its episodes and order imply."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Ints, States
from linmdp_envs.storage import episodes
from linmdp_envs.storage.rows import Names, Rows, checked_names, well_formed
from linmdp_envs.storage.tables import cells, lookalikes
from linmdp_envs.storage.tables.cells import Column
from linmdp_envs.storage.tables.headings import Layout
from linmdp_envs.transitions import Outcome, Place, Transitions, refuse


class _Table:
    """A frame's columns, by our names for them."""

    def __init__(self, frame: pd.DataFrame, layout: Layout) -> None:
        self.frame, self.layout = frame, layout

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return name in self.layout.found

    def __getitem__(self, name: str) -> Column:
        return self.columns(name)[0]

    def place(self, row: int) -> str:
        return f"row {self.frame.index[row]}"

    def at(self, position: int) -> Column:
        return Column(self.layout.headings[position], self.frame.iloc[:, position], self.place)

    def columns(self, name: str) -> list[Column]:
        found = self.layout.found.get(name, [])
        return [self.at(at) for at in (found if isinstance(found, list) else [found])]

    def is_vector(self, name: str) -> bool:
        return isinstance(self.layout.found.get(name), list)

    def flags(self, name: str) -> Bools:
        return self[name].flags() if name in self else np.zeros(len(self), np.bool_)

    def ask(self, name: str, could_be: Callable[..., bool], *evidence: Any) -> None:
        for at in self.layout.unused if self.layout.lacks(name) else ():
            if could_be(self.at(at), *evidence):
                raise self.layout.question(name, at)


def read(
    frame: pd.DataFrame,
    layout: Layout,
    first_step: int | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
) -> tuple[Rows, Place]:
    """The rows, with episodes one after another, and where each stands in the frame's index."""
    if frame.empty:
        raise ValueError("it has headings but no rows")
    table = _Table(frame, layout)
    rows = _as_written(
        table,
        first_step,
        None if state_names is None else checked_names("state", state_names),
        None if action_names is None else checked_names("action", action_names),
    )
    cut = table.flags("truncated")
    episode = _episodes(table, rows.tuples, cut)
    order = np.arange(len(rows)) if episode is None else np.lexsort((rows.tuples.step, episode))
    rows, cut = replace(rows, episode=episode)[order], cut[order]
    table.ask("step", lookalikes.could_be_step, order, rows.episode)

    def place(row: int) -> str:
        return table.place(int(order[row]))

    if "step" not in table and rows.episode is not None:
        for column in map(table.at, layout.unused):
            column.refuse(
                lookalikes.back_in_time(column, order, rows.episode),
                "is earlier than the row before it in its episode, and with no column 'step' the "
                "rows count in their order: sort them oldest first, or drop this column",
            )
        rows = rows.with_tuples(step=episodes.positions(rows.episode))
    elif "step" not in table:
        rows = replace(rows, stationary=True)
    elif episode is None and not rows.tuples.step.any() and not rows.tuples.ended(None).all():
        warnings.warn(
            "every row has step 0, so agents learn nothing of later steps; if the rows hold at "
            "any step, pass columns={'step': None}",
            stacklevel=3,
        )
    if episode is not None:
        rows = _with_successors(rows, episode[order])
        _check_episodes(rows, episode[order], place)
    return well_formed(_with_endings(rows, table, cut, order, place), place), place


def _as_written(
    table: _Table, first_step: int | None, state_names: Names | None, action_names: Names | None
) -> Rows:
    """What the cells say, row by row. An unknown step is 0."""
    state, next_state, has_next, states = _states(table, state_names)
    (action,), actions = cells.numbered("action", [table["action"]], action_names)
    reward = table["reward"].numbers() if "reward" in table else None
    before, after = (
        cells.vectors(table.columns(name)) if name in table else None
        for name in ("observation", "next_observation")
    )
    step, ended = _steps(table, first_step), table.flags("terminated")
    return Rows(
        Transitions(step, state, action, reward, next_state, ended, has_next=has_next),
        propensity=table["propensity"].numbers() if "propensity" in table else None,
        observation=before,
        next_observation=after,
        state_names=states,
        action_names=actions,
        one_flag="truncated" not in table,
        numbering_is_arbitrary=(states, actions) != (state_names, action_names),
    )


def _steps(table: _Table, first_step: int | None) -> Ints:
    if "step" not in table:
        return np.zeros(len(table), np.int64)
    step = table["step"].indices()
    if first_step is None and step.min() > 0:
        table["step"].refuse(
            step == step.min(),
            "is the lowest step; pass first_step=1 if steps are counted from 1, or first_step=0 "
            "if step 0 was not logged",
        )
    return step - checks.integer("first_step", first_step or 0, 0, 1)


def _states(table: _Table, names: Names | None) -> tuple[States, States, Bools, Names | None]:
    """The states, the next states, where the latter are given, and their names."""
    here, there = table.columns("state"), table.columns("next_state")
    if there and len(here) != len(there):
        raise ValueError(f"state has {len(here)} columns, but next_state has {len(there)}")
    if not table.is_vector("state"):
        numbers, names = cells.numbered("state", here + there, names)
        has_next = numbers[-1] >= 0 if there else np.zeros(len(table), np.bool_)
        return numbers[0], np.where(has_next, numbers[-1], numbers[0]), has_next, names
    state = cells.vectors(here)
    has_next = np.zeros(len(table), np.bool_)
    for column in there:
        has_next |= ~column.missing
    for column in there:
        column.refuse(column.missing & has_next, "is not a finite number")
    next_state = cells.vectors(there, optional=True) if there else state
    next_state = np.where(has_next[:, None], next_state, state)
    return state.astype(next_state.dtype, copy=False), next_state, has_next, names


def _episodes(table: _Table, data: Transitions, cut: Bools) -> Ints | None:
    """Each row's episode. Only a table that lacks next states must imply them by its order."""
    if "episode" in table:
        return table["episode"].groups()
    if "next_state" in table:
        return None
    if "step" in table:
        table["step"].refuse(
            (data.step != 0) & (np.diff(data.step, prepend=-1) != 1),
            "does not follow the step above it, so the order gives no next state; name the column "
            "of episodes or of next states with columns={'episode': ...} or {'next_state': ...}",
        )
        return episodes.numbered(data.step == 0)
    if not (ends := data.ended(None) | cut).any():
        raise ValueError(
            "it has no column 'next_state', nor 'episode', 'step' or endings to imply it; name one "
            "with columns={'episode': ...} or the like"
        )
    return episodes.numbered(np.append(True, ends[:-1]))


def _with_successors(rows: Rows, episode: Ints) -> Rows:
    """A missing next state is the state of the episode's next step, if that was logged."""
    data = rows.tuples
    followed = ~episodes.last_rows(episode) & (np.roll(data.step, -1) == data.step + 1)
    implied = np.flatnonzero(data.lacks_next & followed)
    next_state = data.next_state.copy()
    next_state[implied] = data.state[implied + 1]
    return rows.with_tuples(next_state=next_state, has_next=~data.lacks_next | followed)


def _check_episodes(rows: Rows, episode: Ints, place: Place) -> None:
    """Rows may be missing from an episode, but those that are there must fit together."""
    data, inside = rows.tuples, ~episodes.changes(episode)
    advance = np.diff(data.step, prepend=0)
    remedy = "; if the rows are independent tuples, pass columns={'episode': None}"

    def arrival(row: int) -> object:
        state = data.next_state[row]
        return repr(rows.state_names[state]) if rows.state_names else state

    refuse(
        inside & (advance == 0),
        "step",
        lambda row: f"its episode has step {data.step[row]} in {place(row - 1)} too{remedy}",
        place,
    )
    refuse(
        inside & np.roll(data.ended(None), 1),
        "terminated",
        lambda row: f"its episode already ended in {place(row - 1)}",
        place,
    )
    refuse(
        inside & (advance == 1) & episodes.starts(data),
        "state",
        lambda row: f"{place(row - 1)} led its episode to {arrival(row - 1)}{remedy}",
        place,
    )


def _with_endings(rows: Rows, table: _Table, cut: Bools, order: Ints, place: Place) -> Rows:
    """What the flags say of each row. Without them, it is unknown why an episode stops."""
    data, lacking = rows.tuples, rows.tuples.lacks_next
    outcome, ended = data.outcome, data.ended(None)
    last = np.zeros_like(cut) if rows.episode is None else episodes.last_rows(rows.episode)
    if "truncated" in table:
        outcome = episodes.from_gymnasium_flags(data.step, ended, cut & (not rows.stationary))
    if "terminated" in table:
        unknown = table["terminated"].says_unknown[order]
    elif "truncated" in table:  # An episode that has no next state, and was not cut off, ended.
        outcome[last & ~cut & lacking], unknown = Outcome.ENDED, last & ~cut & ~lacking
    else:
        unknown = last
    if rows.episode is None:
        cause = "the value is missing, and no later row of an episode gives it"
        refuse(lacking & ~(ended | cut | unknown), "next_state", lambda _: cause, place)
    return rows.with_tuples(outcome=np.where(unknown, Outcome.UNKNOWN, outcome))
