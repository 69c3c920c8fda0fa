"""Policies as tables: a row for each step, state and action that may be taken."""

from pathlib import Path

import numpy as np
import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.domain import Domain, Names, are_sparse, numbers_of, respelt
from linmdp_envs.storage.tables import csv_files
from linmdp_envs.storage.tables.table import Column, Table, natural

_HEADINGS = ("policy", "weight", "step", "state", "action", "probability")
#: How far probabilities that somebody has rounded may miss a sum of 1.
_ROUNDING = 0.011


def read_rows(
    rows: pd.DataFrame | Path, problem: Domain | None
) -> tuple[Floats | None, Floats, Domain]:
    """A mixture's weights, the tables (K, H, S, A), which are 0 where no row is, and their domain.

    `step` and `probability` may be left out.
    """
    table = _table(rows, _HEADINGS)
    if table.vector("state"):
        raise ValueError("a table cannot list all vector states: save such a policy as .npz")
    states, state_names = _coded(table, "state", problem)
    actions, action_names = _coded(table, "action", problem)
    if problem and "probability" not in table:
        _check_typed(table, problem)
    steps = table["step"].indices() if "step" in table else 0 * states
    if steps.min():
        raise ValueError("the policy's table has no step 0, but its steps must count from 0")
    member = table["policy"].groups() if "policy" in table else 0 * states
    _, horizon, *sizes = shape = [int(x.max()) + 1 for x in (member, steps, states, actions)]
    checks.fits_in_memory("the policy's table", 32 * np.prod(shape, dtype=float))
    tables = _distributions(table, ("step", "state"), (member, steps, states, actions), shape)
    coded = tuple(x for x in ("state", "action") if _are_codes(table, x, problem))
    steps_held, names = horizon if "step" in table else None, (state_names, action_names)
    domain = Domain(steps_held, sizes[0], sizes[1], *names, source="table", coded=coded)
    return _weights(table, member) if "policy" in table else None, tables, domain


def read_lookup(rows: pd.DataFrame | Path, problem: Domain) -> tuple[Names, Floats, Floats]:
    """A table over some columns of a vector state, and perhaps "step".

    It gives those headings, their distinct values (n, k), and the chances (n, A) at each.
    """
    headings = problem.state_columns or ()
    table = _table(rows, (*headings, "step", "action", "probability"))
    if not (used := tuple(x for x in (*headings, "step") if x in table)):
        raise ValueError(
            "a table for vector states needs some of the log's columns "
            f"{', '.join(map(repr, headings)) or 'by heading'}; or save the policy as .npz"
        )
    cells = [
        problem.entries(x, table[x].texts()) if x in problem.categories else table[x].numbers()
        for x in used
    ]
    keys, which = np.unique(np.column_stack(cells), axis=0, return_inverse=True)
    actions = problem.actions(table["action"].texts().tolist())
    shape = [len(keys), problem.n_actions or 0]
    return used, keys, _distributions(table, used, (which, actions), shape)


def _distributions(table: Table, keys: Names, where: tuple[Ints, ...], shape: list[int]) -> Floats:
    """Each row's probability, put `where` it belongs. The last axis is that of the actions."""
    chances = np.zeros(shape)
    np.add.at(chances, where, _chances(table["probability"]) if "probability" in table else 1.0)
    totals = chances.sum(axis=-1)
    if (wrong := np.abs((of_rows := totals[where[:-1]]) - 1) > _ROUNDING).any():
        row = int(wrong.argmax())
        state = ", ".join(f"{x} {table[x].text(row)}" for x in keys if x in table)
        raise ValueError(
            f"{table.place(row)}: at {state} the probabilities add up to {of_rows[row]:g}, not 1"
        )
    return chances / np.where(totals > 0, totals, 1)[..., None]


def _table(rows: pd.DataFrame | Path, names: Names) -> Table:
    table = csv_files.read(rows, names) if isinstance(rows, Path) else Table.of(rows, names)
    if not len(table):
        raise ValueError("the policy's table has no rows")
    return table


def _check_typed(table: Table, problem: Domain) -> None:
    """In a rule that somebody typed, what the problem lacks is more likely a slip than new."""
    if names := problem.state_names:
        try:
            numbers_of("state", respelt(tuple(set(table["state"].texts())), names), names)
        except ValueError as error:
            raise ValueError(
                f"in the log, {error}. If the policy's is not misspelt, list it in state_names"
            ) from None
    if problem.n_actions:
        problem.actions(sorted(set(table["action"].texts())))


def _are_codes(table: Table, kind: str, problem: Domain | None) -> bool:
    """Whether a column has integers that cannot index an array, and no names to go by."""
    numbers = table[kind].floats
    if getattr(problem, f"{kind}_names", None) or not _are_whole(np.abs(numbers)):
        return False
    return kind == "action" if numbers.min() < 0 else are_sparse(numbers.astype(np.int64))


def _are_whole(numbers: Floats) -> bool:
    return bool(((numbers % 1 == 0) & (numbers >= 0) & (numbers < 2**53)).all())


def _coded(table: Table, kind: str, problem: Domain | None) -> tuple[Ints, Names | None]:
    """The states or the actions: names where the problem has names, and otherwise numbers."""
    column, has_names = table[kind], getattr(problem, f"{kind}_names", None)
    if _are_codes(table, kind, problem):
        codes, positions = np.unique(column.indices(signed=True), return_inverse=True)
        return positions, tuple(map(str, codes))
    if not has_names and (problem or _are_whole(column.floats)):
        return column.indices(), None
    column.refuse((cells := column.texts()) == "", "is no name")
    garbled = column.each(lambda text: "\ufffd" in text, np.bool_)
    column.refuse(garbled, "is in another encoding: save the file as UTF-8")
    names = tuple(sorted(set(cells), key=natural))
    return numbers_of(kind, cells.tolist(), names), names


def _chances(column: Column) -> Floats:
    column.refuse((chances := column.numbers()) < 0, "is negative")
    return chances


def _weights(table: Table, member: Ints) -> Floats:
    if "weight" not in table:
        raise ValueError("it has a column policy, so it needs a column weight too")
    by_row = _chances(table["weight"])
    weights: Floats = by_row[np.unique(member, return_index=True)[1]]
    table["weight"].refuse(by_row != weights[member], "differs from this policy's first weight")
    if abs(weights.sum() - 1) > _ROUNDING:
        raise ValueError(f"the policies' weights add up to {weights.sum():g}, not 1")
    return weights / float(weights.sum())
