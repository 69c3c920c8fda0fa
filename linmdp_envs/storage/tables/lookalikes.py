"""Unused columns that may be ours under another name. Their values tell, whatever the heading."""

import re
import warnings

import numpy as np
import pandas as pd

from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.storage import episodes
from linmdp_envs.storage.tables.cells import Column

_TIME_HEADING = re.compile(r"((event|log|visit|order)[ _]?)?(time|date|datetime|timestamp)", re.I)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")


def could_be_step(column: Column, order: Ints, episode: Ints | None) -> bool:
    """Whether it counts steps, and says something that the order of the rows does not."""
    values = column.floats[order]
    if np.isnan(values).any() or values.min() not in (0, 1):
        return False
    counted = values - values.min()
    if episode is None:
        distinct = np.unique(counted)
        return 2 < len(distinct) < len(values) and np.array_equal(distinct, range(len(distinct)))
    positions = episodes.positions(episode)
    in_order = counted[np.lexsort((counted, episode))]
    return np.array_equal(in_order, positions) and not np.array_equal(counted, positions)


def back_in_time(column: Column, order: Ints, episode: Ints) -> Bools:
    """(N,): the rows at which a column of times falls within an episode, however it is read.

    Dates under another heading, such as a day of birth, count only if they never rise.
    """
    is_named = bool(_TIME_HEADING.fullmatch(column.heading.strip()))
    inside, wrong = ~episodes.changes(episode), np.zeros(len(order), np.bool_)
    for times in _as_times(column, is_named):
        moves = np.diff(times[order], prepend=np.nan)[inside]
        if not (moves < 0).any() or (not is_named and (moves > 0).any()):
            return np.zeros(len(order), np.bool_)
        wrong[order[inside]] = moves < 0
    return wrong


def _as_times(column: Column, is_named: bool) -> list[Floats]:
    """Each way to read a column as times. 01/02/2024 has two, and most columns have none."""
    if not pd.api.types.is_datetime64_any_dtype(column.cells) and np.isfinite(column.floats).all():
        return [column.floats] if is_named else []
    codes, texts = column.distinct
    if not _DATE.match(texts[0]):
        return []
    readings = []
    for day_first in (False,) if texts[0][:4].isdigit() else (False, True):
        with warnings.catch_warnings(action="ignore"):  # It warns of each format that it guesses.
            dates = pd.to_datetime(texts[:-1], errors="coerce", dayfirst=day_first, utc=True)
        if dates.notna().all():
            readings.append(np.append((dates - dates[0]).total_seconds(), np.nan)[codes])
    return readings
