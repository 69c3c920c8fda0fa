"""The episodes of a table, and the order of the rows within each."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.errors import Argument, ArgumentError
from linmdp_envs.storage import episodes
from linmdp_envs.storage.tables.cells import Column, natural
from linmdp_envs.storage.tables.table import Table

#: Plain numbers are taken for times only under such a heading.
_TIME_HEADING = re.compile(
    r"((event|log|visit|order)[ _]?)?(time|date|datetime)|.*(timestamp|_at)", re.I
)
IF_INDEPENDENT = (
    "; if the rows are independent tuples, pass ",
    Argument("columns", {"episode": None}),
)


def episodes_and_steps(table: Table, stopped: Bools, first: int | None) -> tuple[Ints | None, Ints]:
    """Each row's episode and step. Only a table without next states must imply its episodes."""
    episode = table["episode"].groups() if "episode" in table else None
    if "step" in table:
        step = _steps(table, episode, first)
        if episode is None and "next_state" not in table:
            table["step"].refuse(
                (step != 0) & (np.diff(step, prepend=-1) != 1),
                "does not follow the step above it, so the order gives no next state; name the ",
                ("column of episodes with ", Argument("columns", {"episode": ...})),
                (", or of next states with ", Argument("columns", {"next_state": ...})),
            )
            episode = episodes.numbered(step == 0)
        return episode, step
    if episode is None and "next_state" not in table:
        if table.lacks("episode") and not stopped.any():
            raise ArgumentError(
                "it has no column 'next_state', nor 'episode', 'step' or endings to imply it; ",
                ("name one with ", Argument("columns", {"episode": ...}), " or the like, or pass "),
                (Argument("columns", {"episode": None}), " if each row is a decision of its own"),
            )
        episode = episodes.numbered(np.append(True, stopped[:-1]) | (not stopped.any()))
    step = np.zeros(len(table), np.int64)
    if episode is not None:
        step = _ranks(np.arange(len(table)), episode)
    for column in table.unused if table.lacks("step") else ():
        if _counts_steps(column, episode, step):
            raise table.question("step", column)
        if episode is not None:
            _check_times(column, episode)
    return episode, step


def _steps(table: Table, episode: Ints | None, first: int | None) -> Ints:
    column = table["step"]
    if episode is not None and first is None and not _are_step_numbers(table, episode):
        return _steps_by_order(column, episode)
    if episode is None and (np.isnan(column.floats).all() or column.dates()):
        ask = Argument("columns", {"episode": ...})
        column.refuse(~column.missing, "can only order the rows of an episode: pass ", ask)
    step = column.indices()
    if first is None and step.min() > 0:
        column.refuse(
            step == step.min(),
            (
                "is the lowest step; pass ",
                Argument("first_step", 1),
                " if steps are counted from 1",
            ),
            (", or ", Argument("first_step", 0), " if step 0 was not logged"),
        )
    if episode is not None:
        _refuse_repeats(column, step, episode)
    return step - checks.integer("first_step", first or 0, 0, 1)


def _are_step_numbers(table: Table, episode: Ints) -> bool:
    """Whether they count from 0 or 1, and by ones more often than not, unlike weeks 0, 4 and 8."""
    values = table["step"].floats
    if (values % 1 != 0).any() or values.min() not in (0, 1):
        return False
    if "next_state" in table:
        return True
    moves = _moves(values, episode, episodes.in_order(episode, values))
    return bool((moves == 1).sum() >= (moves > 1).sum())


def _steps_by_order(column: Column, episode: Ints) -> Ints:
    column.refuse(column.missing, "stands for a missing value")
    readings = _sort_keys(column)
    _refuse_repeats(column, readings[0], episode)
    step, other = _ranks(readings[0], episode), _ranks(readings[-1], episode)
    cause = "may have the day first or the month, and the order differs: write dates as 2024-01-31"
    column.refuse(step != other, cause)
    return step


def _sort_keys(column: Column) -> list[NDArray[Any]]:
    """Each way to read the order of a column's values."""
    if isinstance(dtype := column.cells.dtype, pd.CategoricalDtype) and dtype.ordered:
        return [column.cells.cat.codes.to_numpy(np.float64)]
    if column.cells.dtype.kind in "iu":  # A float could not tell nanoseconds apart.
        return [column.cells.rank(method="dense").to_numpy(np.float64)]
    if dates := column.dates():
        return dates
    if np.isfinite(column.floats[0]):
        return [column.numbers()]
    # The alphabet says nothing of months, nor natural order of Q4 2023 and Q1 2024.
    forms = column.each(lambda x: re.sub(r"(?<=^\d{4})(\D+)\d+|^[a-zA-Z]$", r"\1", x), object)
    forms = pd.Series(forms).str.replace(r"\d+", "", n=1, regex=True).to_numpy()
    column.refuse(
        forms != forms[0],
        f"has no known order beside {column.text(0)!r}: use numbers, dates, labels that differ in "
        "one number, or an ordered categorical column",
    )
    ranks = {text: rank for rank, text in enumerate(sorted(column.distinct[1], key=natural))}
    return [column.each(ranks.get, np.float64)]


def _refuse_repeats(column: Column, values: Floats | Ints, episode: Ints) -> None:
    if (repeats := _moves(values, episode, episodes.in_order(episode, values)) == 0).any():
        row = repeats.argmax()
        twin = column.cells.index[((episode == episode[row]) & (values == values[row])).argmax()]
        column.refuse(repeats, f"is its episode's step in row {twin} too", IF_INDEPENDENT)


def _check_times(column: Column, episode: Ints) -> None:
    """Rows count in their order, so times that change within episodes must rise, however read."""
    is_named = _TIME_HEADING.fullmatch(column.heading)
    order = np.argsort(episode, kind="stable")
    readings = column.dates() or ([column.floats] if is_named else [])
    moves = [_moves(times, episode, order) for times in readings]
    if moves and all((x <= 0).any() and (np.abs(x) > 0).any() for x in moves):
        column.refuse(
            moves[0] <= 0,
            "is no later than the row before it in its episode, and with no column 'step' ",
            "the rows count in their order: drop repeats and sort them oldest first, or pass ",
            (Argument("columns", {"step": column.heading}), " to sort by this column, or "),
            (Argument("columns", {"step": None}), " if the order is right"),
        )


def _counts_steps(column: Column, episode: Ints | None, step: Ints) -> bool:
    """Whether an unused column does, and says something that the order of the rows does not."""
    if np.isnan(values := column.floats).any() or values.min() not in (0, 1):
        return False
    counted = values - values.min()
    if episode is None:
        distinct = np.unique(counted)
        return 2 < len(distinct) < len(values) and np.array_equal(distinct, range(len(distinct)))
    return np.array_equal(_ranks(counted, episode), counted) and not np.array_equal(counted, step)


def _ranks(values: Floats | Ints, episode: Ints) -> Ints:
    """(N,): how many rows of its episode have lower values than each row."""
    order, ranks = episodes.in_order(episode, values), np.empty(len(values), np.int64)
    ranks[order] = episodes.positions(episode[order])
    return ranks


def _moves(values: Floats | Ints, episode: Ints, order: Ints) -> Floats:
    """(N,): each value less the one before it in `order`; NaN for the first of an episode."""
    moves = np.empty(len(values))
    moves[order] = np.diff(values[order], prepend=0)
    moves[order[episodes.changes(episode[order])]] = np.nan
    return moves
