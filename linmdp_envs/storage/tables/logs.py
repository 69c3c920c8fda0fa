"""From a table to the rows of a log, in their episodes and their order, and back."""

import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.domain import Levels, Names
from linmdp_envs.errors import argument, as_column
from linmdp_envs.storage import episodes
from linmdp_envs.storage.archive import parsed
from linmdp_envs.storage.rows import Labels, Rows, checked_names
from linmdp_envs.storage.tables.table import (
    MISSING,
    OF_A_LOG,
    Column,
    Table,
    float_or_nan,
    key,
    natural,
)
from linmdp_envs.transitions import Outcome, Place, Transitions, refuse

#: Headings that other libraries use for ours.
_SYNONYMS = {
    "reward": ("rewards", "rew", "r"),
    "terminated": ("done", "dones", "terminal", "terminals", "isterminal", "terminations"),
}
#: What the column `terminated` says of a row whose outcome is unknown.
_UNKNOWN = "unknown"
#: One cell of this column holds `_LABELS` as JSON, if the rows alone would not restore them.
_NUMBERING = "linmdp_numbering"
_LABELS = ("state_names", "action_names", "n_actions", "numbering_is_arbitrary")
#: Plain numbers are taken for times only under such a heading.
_TIME_HEADING = re.compile(
    r"((event|log|visit|order)[ _]?)?(time|date|datetime)|.*(timestamp|_at)", re.I
)
_EPISODE_HEADING = re.compile(
    r"(customer|client|user|patient|subject|student|session|trajectory|traj|run|ep)?(id)?"
)


def read(
    table: Table,
    first_step: int | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
) -> tuple[Rows, Place]:
    """The rows, with episodes one after another, and where each stands in the table."""
    if not len(table):
        raise ValueError("it has headings but no rows")
    # Ask about a column that may be ours under another name. With episodes, a missed column of
    # endings is safe, since each last row then gets the outcome UNKNOWN.
    for name in ("reward",) if "episode" in table else _SYNONYMS:
        for column in table.unused if table.lacks(name) else ():
            if key(column.heading) in _SYNONYMS[name]:
                raise table.question(name, column)
    saved = _saved_numbering(table)
    if state_names is not None:
        saved = replace(saved, state_names=checked_names("state_names", state_names))
    if action_names is not None:
        saved = replace(saved, action_names=checked_names("action_names", action_names))
    rows = _as_written(table, saved)
    if action_names is None:
        rows = replace(rows, n_actions=saved.n_actions)
    unlisted = (rows.state_names and state_names is None) or (
        rows.action_names and action_names is None
    )
    if unlisted and saved.numbering_is_arbitrary:
        rows = replace(rows, numbering_is_arbitrary=True)
    ended, cut, unknown = _flags_in(table)
    episode, step = _episodes_and_steps(table, ended | cut, first_step)
    rows = replace(rows, episode=episode, stationary=episode is None and "step" not in table)
    if "truncated" in table:
        outcome = episodes.from_gymnasium_flags(step, ended, cut & (not rows.stationary))
    else:
        outcome = Outcome.DONE * ended
    rows = rows.with_columns(step=step, outcome=np.where(unknown, Outcome.UNKNOWN, outcome))
    if episode is not None:
        order = episodes.in_order(episode, step)
        table = replace(table, frame=table.frame.iloc[order, :0])  # Only its index is still needed.
        rows = _as_episodes(rows[order], table, episode[order], cut[order])
    else:
        lost = rows.tuples.lacks_next & ~(ended | cut | unknown)
        cause = "the value is missing, and no later row of an episode gives it"
        refuse(lost, "next_state", lambda _: cause, table.place)
        if not (rows.stationary or step.any() or ended.all()):
            warnings.warn(
                "every row has step 0, so agents learn nothing of later steps; if the rows hold "
                "at any step, pass columns={'step': None}",
                stacklevel=3,
            )
    return rows, table.place


def to_frame(rows: Rows, one_flag: bool, as_text: bool) -> pd.DataFrame:
    """The frame that `read` takes back. With `one_flag` it has no column `truncated`."""
    data = rows.tuples
    arrays: dict[str, Any] = {
        "episode": rows.episode,
        "step": None if rows.stationary else data.step,
        "state": data.state,
        "action": data.action,
        "reward": data.reward,
        "next_state": data.next_state,
        **_flag_columns(rows, one_flag),
        "propensity": rows.propensity,
        "observation": rows.observation,
        "next_observation": rows.next_observation,
    }
    named = {"state": rows.state_names, "next_state": rows.state_names, "action": rows.action_names}
    own = rows.state_columns or ()
    if any(key(x).rstrip("0123456789") in map(key, OF_A_LOG) or f"next_{x}" in own for x in own):
        own = ()  # These headings would clash with ours, so write state_0, state_1 and so on.
    headings = {"state": own, "next_state": [f"next_{heading}" for heading in own]}
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if array is None:
            continue
        if array.ndim == 1:
            part = {name: _cells(array, named.get(name))}
        else:
            entries = array.reshape(len(array), np.prod(array.shape[1:])).T
            titles = headings.get(name) or [f"{name}_{index}" for index in range(len(entries))]
            levels = (name in named and rows.state_levels) or [()] * len(entries)
            part = dict(zip(titles, map(_cells, entries, levels), strict=True))
        for heading, cells in part.items():
            if name == "next_state" and data.has_next is not None:
                cells = cells.astype("Int64") if cells.dtype == np.int64 else cells
                cells = cells.where(data.has_next)
            columns[heading] = cells
    if len(rows) and not _shows_numbering(rows, as_text):
        kept = _LABELS + ("state_columns", "state_levels") * bool(rows.state_levels)
        numbering = json.dumps({name: getattr(rows, name) for name in kept})
        columns[_NUMBERING] = pd.Series({len(rows) - 1: numbering})
    return pd.DataFrame(columns)


def _cells(values: NDArray[Any], names: Names | None) -> "pd.Series[Any]":
    if not names:
        return pd.Series(values)
    return pd.Series(pd.Categorical.from_codes(values.astype(np.int64), pd.Index(names)))


def _shows_numbering(rows: Rows, as_text: bool) -> bool:
    """Whether reading the rows back restores the numbering. CSV text loses category order."""
    data = rows.tuples
    for at, levels in enumerate(rows.state_levels or ()):
        if levels:
            cells = _cells(np.append(data.state[:, at], data.next_state[:, at]), levels)
            if _levels([Column("", cells.astype(str) if as_text else cells)]) != levels:
                return False
    for names, columns in (
        (rows.state_names, (data.state, data.next_state)),
        (rows.action_names, (data.action,)),
    ):
        if names:
            found = [names[at] for at in np.unique(columns) if names[at] not in MISSING]
            are_numbers = not np.isnan([float_or_nan(name) for name in found]).any()
            if are_numbers or (as_text and tuple(sorted(found, key=natural)) != names):
                return False
    return (
        bool(rows.action_names)
        or not rows.n_actions
        or rows.n_actions == len(pd.unique(data.action))
    )


def _saved_numbering(table: Table) -> Labels:
    cells = {
        x for column in table.unused if column.heading == _NUMBERING for x in column.distinct[1]
    }
    if len(cells := cells - set(MISSING)) > 1:
        raise ValueError(f"the cells of {_NUMBERING!r} differ: drop that column, or use `join`")
    return parsed(Labels, json.loads(cells.pop())) if cells else Labels()


def _flag_columns(rows: Rows, one_flag: bool) -> dict[str, Any]:
    data = rows.tuples
    terminated: Any = data.ended(None)
    if (unknown := data.outcome == Outcome.UNKNOWN).any():
        if rows.episode is not None and np.array_equal(unknown, episodes.last_rows(rows.episode)):
            return {}
        terminated = np.where(unknown, _UNKNOWN, terminated.astype(object))
    truncated = None if one_flag else data.outcome == Outcome.TIMED_OUT
    return {"terminated": terminated, "truncated": truncated}


def _flags_in(table: Table) -> tuple[Bools, Bools, Bools]:
    """The rows that the table calls terminated, truncated, and unknown."""
    ended = unknown = np.zeros(len(table), np.bool_)
    cut = table["truncated"].flags() if "truncated" in table else ended
    if "terminated" in table:
        column = table["terminated"]
        unknown = column.each(lambda text: text.lower() == _UNKNOWN, np.bool_)
        ended = column.flags(unless=unknown)
    return ended, cut, unknown


def _as_written(table: Table, saved: Labels) -> Rows:
    """What the cells say, row by row, but for steps and outcomes."""
    state_names, action_names, levels = saved.state_names, saved.action_names, None
    here = None if state_names else table.vector("state")
    headings = table.own_headings("state", len(here)) if here else None
    if here:
        (state, next_state, has_next, levels), states = _vector_states(table, here, saved), None
        if levels:
            headings = headings or tuple(f"state_{index}" for index in range(len(here)))
    else:
        if isinstance(table.found["state"], list):
            raise ValueError("states that are vectors cannot have names")
        given = [table[name] for name in ("state", "next_state") if name in table]
        (state, *following), states = _numbered("state", given, state_names)
        has_next = following[0] >= 0 if following else np.zeros(len(table), np.bool_)
        next_state = np.where(has_next, following[0], state) if following else state
    (action,), actions = _numbered("action", [table["action"]], action_names)
    reward = table["reward"].numbers() if "reward" in table else None
    before, after = (
        _vectors(table.vector(name) or [table[name]]) if name in table else None
        for name in ("observation", "next_observation")
    )
    blank = np.zeros(len(table), np.int8)
    return Rows(
        Transitions(
            0 * action, state, action, reward, next_state, outcome=blank, has_next=has_next
        ),
        propensity=table["propensity"].numbers() if "propensity" in table else None,
        observation=before,
        next_observation=after,
        state_names=states,
        action_names=actions,
        numbering_is_arbitrary=(states, actions) != (state_names, action_names),
        state_columns=headings if before is None or levels else None,
        state_levels=levels,
        one_flag="truncated" not in table,
    )


def _vector_states(
    table: Table, here: list[Column], saved: Labels
) -> tuple[States, States, Bools, Levels | None]:
    """The states, the next states, where the latter are given, and the columns' categories."""
    there: list[Column] = []
    if "next_state" in table and not table["next_state"].cells.isna().all():
        there = table.vector("next_state") or [table["next_state"]]
        if len(here) != len(there):
            raise ValueError(f"state has {len(here)} columns, but next_state has {len(there)}")
    levels = tuple(_levels([x, *there[at : at + 1]]) for at, x in enumerate(here))
    listed = saved.domain.categories
    listed |= {f"state_{index}": x for index, x in enumerate(saved.state_levels or ())}
    levels = tuple(listed.get(x.heading) or found for x, found in zip(here, levels, strict=True))
    for column, names in zip(here, levels, strict=True):
        if not (saved.state_levels or isinstance(column.cells.dtype, pd.CategoricalDtype)):
            _check_spellings(f"{column.heading!r} value", names, "make the column categorical")
        if column.missing.any():
            raise ValueError(
                f"{table.place(int(column.missing.argmax()))}, column {column.heading!r}: the "
                'value is missing; fill such cells with a category such as "unknown", or with a '
                "number, and then mark them in a further column"
            )
    state, has_next = _vectors(here, levels), np.zeros(len(table), np.bool_)
    next_state = state
    if there:
        has_next = ~np.all([column.missing for column in there], axis=0)
        for column in there:
            column.refuse(column.missing & has_next, "is not a finite number")
        next_state = np.where(has_next[:, None], _vectors(there, levels, optional=True), state)
    state = state.astype(next_state.dtype, copy=False)
    return state, next_state, has_next, levels if any(levels) else None


def _levels(columns: Sequence[Column]) -> Names:
    """The categories that occur in some columns, or none if the first holds numbers."""
    if not columns[0].holds_categories:
        return ()
    found = {text for column in columns for text in column.distinct[1]} - set(MISSING)
    return tuple(name for name in _in_order(columns[0], found) if name in found)


def _vectors(
    columns: Sequence[Column], levels: Levels | None = None, optional: bool = False
) -> NDArray[Any]:
    """(N, d), in the columns' own type if they share one."""
    values = np.empty((len(columns[0].cells), len(columns)))
    hint = "; a column holds either numbers, or categories written as words"
    for at, (column, names) in enumerate(zip(columns, levels or repeat(()), strict=False)):
        values[:, at] = (
            _by_name("state", column, names) if names else column.numbers(optional, hint)
        )
    if all(pd.api.types.is_integer_dtype(column.cells) for column in columns):
        return values.astype(np.int64)
    single = all(column.cells.dtype == np.float32 for column in columns)
    return values.astype(np.float32) if single else values


def _numbered(
    kind: str, columns: Sequence[Column], names: Names | None
) -> tuple[list[Ints], Names | None]:
    """The numbers of the states or actions in some columns, and their names if they have any.

    Only the first column must be filled. Empty cells of the others give -1.
    """
    listed = argument(f"{kind}_names", [...])
    found = {text for column in columns for text in column.distinct[1]}
    found -= set(MISSING) - set(names or ())
    words = {text for text in found if np.isnan(float_or_nan(text))}
    first = columns[0]
    first.refuse(
        first.missing & ~first.each(found.__contains__, np.bool_),
        f"stands for a missing value; if it is a name, list it in {listed}",
    )
    if words or (names and set(map(float_or_nan, found)) <= set(map(float_or_nan, names))):
        names = names or _names_in(kind, columns, found, words)
        return [_by_name(kind, column, names) for column in columns], names
    hint = f"; labels need {listed}"
    if kind == "state":
        hint += f", and measurements a list, as in {as_column('state', ['x'])}"
    numbers = [x.indices(optional=True, hint=hint, signed=kind == "action") for x in columns]
    return [np.where(x.missing, -1, y) for x, y in zip(columns, numbers, strict=True)], names


def _names_in(kind: str, columns: Sequence[Column], found: set[str], words: set[str]) -> Names:
    listed, names = argument(f"{kind}_names", [...]), _in_order(columns[0], found)
    if isinstance(columns[0].cells.dtype, pd.CategoricalDtype):
        return names
    if len(words) == 1 and len(found) > 1:
        # One word in one cell, among numbers, is more likely a slip than a name.
        holds = [column.each(words.__contains__, np.bool_) for column in columns]
        for column, wrong in zip(columns, holds, strict=True):
            if np.sum(holds) == 1:
                column.refuse(wrong, f"is no number; if it is a name, pass {listed}")
    _check_spellings(kind, names, f"pass {listed}")
    return names


def _in_order(column: Column, found: set[str]) -> Names:
    """The categories of a categorical column, and other names in their natural order."""
    listed = getattr(column.cells.dtype, "categories", ())
    categories = dict.fromkeys(str(name).strip() for name in listed)
    return (*categories, *sorted(found - categories.keys(), key=natural))


def _check_spellings(kind: str, names: Names, remedy: str) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if (other := spellings.setdefault(plain, name)) != name and len(plain) > 1:
            raise ValueError(
                f"the {kind}s {other!r} and {name!r} look like one name: spell them alike, or "
                f"{remedy} if they differ"
            )


def _by_name(kind: str, column: Column, names: Names) -> Ints:
    garbled = column.each(lambda text: "\ufffd" in text, np.bool_)
    column.refuse(garbled, "is in another encoding: save the file as UTF-8")
    by_text = {name: number for number, name in enumerate(names)}
    # 1.0 is the name 1, unless it is a name of its own.
    by_value = {x: at for name, at in by_text.items() if not np.isnan(x := float_or_nan(name))}
    numbers = column.each(lambda x: by_text.get(x, by_value.get(float_or_nan(x), -1)), np.int64)
    column.refuse((numbers < 0) & ~column.missing, f"is not among the {kind}_names")
    return numbers


def _as_episodes(rows: Rows, table: Table, episode: Ints, cut: Bools) -> Rows:
    """Fill in next states and outcomes from the episodes, and refuse contradictory rows."""
    data, last = rows.tuples, episodes.last_rows(episode)
    followed = ~last & (np.roll(data.step, -1) == data.step + 1)
    implied = np.flatnonzero(data.lacks_next & followed)
    data.next_state[implied], data.has_next = data.state[implied + 1], ~data.lacks_next | followed

    def led_elsewhere(row: int) -> str:
        state = data.next_state[row - 1]
        state = repr(rows.state_names[state]) if rows.state_names else state
        return f"{table.place(row - 1)} led its episode to {state}{_if_independent()}"

    refuse(
        np.roll(~last & data.ended(None), 1),
        "terminated",
        lambda row: f"its episode already ended in {table.place(row - 1)}",
        table.place,
    )
    refuse(np.roll(followed, 1) & episodes.moved(data), "state", led_elsewhere, table.place)
    if "terminated" not in table:
        data.outcome[last & ~cut] = Outcome.UNKNOWN
        if "truncated" in table:  # What has no next state, and was not cut off, has ended.
            data.outcome[last & ~cut & data.lacks_next] = Outcome.ENDED
    return rows


def _episodes_and_steps(
    table: Table, stopped: Bools, first: int | None
) -> tuple[Ints | None, Ints]:
    """Each row's episode and step. Episodes are inferred only if there are no next states."""
    episode = table["episode"].groups() if "episode" in table else None
    if "step" in table:
        step = _steps(table, episode, first)
        if episode is None and "next_state" not in table:
            table["step"].refuse(
                (step != 0) & (np.diff(step, prepend=-1) != 1),
                "does not follow the step above it, so the order gives no next state; name the "
                f"column of episodes with {as_column('episode')}, or of next states with "
                + as_column("next_state"),
            )
            episode = episodes.numbered(step == 0)
        return episode, step
    if episode is None and "next_state" not in table:
        for column in table.unused if table.lacks("episode") and not stopped.any() else ():
            if _may_name_episodes(column):
                raise ValueError(
                    f"{column.heading!r} repeats, and may name episodes; pass "
                    f"{as_column('episode', column.heading)} if it does, or "
                    f"{as_column('episode', None)} if each row is a decision of its own"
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


def _may_name_episodes(column: Column) -> bool:
    """Whether a column looks like episode ids, by its heading or by how its labels repeat."""
    codes, texts = column.distinct
    if (distinct := len(texts) - 1) == len(codes) or (column.floats % 1 > 0).any():
        return False
    if key(column.heading) and _EPISODE_HEADING.fullmatch(key(column.heading)):
        return True
    in_runs = np.count_nonzero(np.diff(codes)) + 1 == distinct
    if distinct < 2 or column.missing.any() or column.dates():
        return False
    return in_runs or (distinct**2 > len(codes) and not column.is_numeric)


def _steps(table: Table, episode: Ints | None, first: int | None) -> Ints:
    column = table["step"]
    if episode is not None and first is None and not _are_step_numbers(table, episode):
        return _steps_by_order(column, episode)
    if episode is None and (np.isnan(column.floats).all() or column.dates()):
        cause = f"can only order the rows of an episode: pass {as_column('episode')}"
        column.refuse(~column.missing, cause)
    step = column.indices()
    if first is None and step.min() > 0:
        column.refuse(
            step == step.min(),
            f"is the lowest step; pass {argument('first_step', 1)} if steps are counted from 1, "
            f"or {argument('first_step', 0)} if step 0 was not logged",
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
    # Labels must differ in one number or letter: month names, or Q4 2023 and Q1 2024, would sort
    # wrongly.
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
        column.refuse(repeats, f"is its episode's step in row {twin} too{_if_independent()}")


def _if_independent() -> str:
    return f"; if the rows are independent tuples, pass {as_column('episode', None)}"


def _check_times(column: Column, episode: Ints) -> None:
    """Refuse times that do not rise within an episode, since row order is taken for the steps."""
    is_named = _TIME_HEADING.fullmatch(column.heading)
    order = np.argsort(episode, kind="stable")
    readings = column.dates() or ([column.floats] if is_named else [])
    moves = [_moves(times, episode, order) for times in readings]
    if moves and all((x <= 0).any() and (np.abs(x) > 0).any() for x in moves):
        column.refuse(
            moves[0] <= 0,
            "is no later than the row before it in its episode, and with no column 'step' the "
            "rows count in their order: drop repeats and sort them oldest first, or pass "
            f"{as_column('step', column.heading)} to sort by this column, or "
            f"{as_column('step', None)} if the order is right",
        )


def _counts_steps(column: Column, episode: Ints | None, step: Ints) -> bool:
    """Whether an unused column looks like step numbers that differ from the order of the rows."""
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
