"""Policies as tables: a row for each step, state and action that may be taken."""

from pathlib import Path

import numpy as np
import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.domain import Domain, Names, named, numbers_of
from linmdp_envs.storage.tables import csv_files
from linmdp_envs.storage.tables.table import Column, Table, natural

_HEADINGS = ("policy", "weight", "step", "state", "action", "probability")
#: How far probabilities that somebody has rounded may miss a sum of 1.
_ROUNDING = 0.011
#: With no problem to say which, larger whole numbers are taken for labels.
_LARGEST_NUMBER = 10**6


def read_rows(
    rows: pd.DataFrame | Path, problem: Domain | None
) -> tuple[Floats | None, Floats, Domain]:
    """A mixture's weights, the tables (K, H, S, A), which are 0 where no row is, and their domain.

    `step` and `probability` may be left out.
    """
    table = csv_files.read(rows, _HEADINGS) if isinstance(rows, Path) else Table.of(rows, _HEADINGS)
    if not len(table):
        raise ValueError("the policy's table has no rows")
    if table.vector("state"):
        raise ValueError("a table cannot list all vector states: save such a policy as .npz")
    states, state_names = _coded(table, "state", problem)
    actions, action_names = _coded(table, "action", problem)
    steps = table["step"].indices() if "step" in table else 0 * states
    if steps.min():
        raise ValueError("the policy's table has no step 0, but its steps must count from 0")
    member = table["policy"].groups() if "policy" in table else 0 * states
    chances = _chances(table["probability"]) if "probability" in table else 1.0
    _, horizon, *sizes = shape = [int(x.max()) + 1 for x in (member, steps, states, actions)]
    checks.fits_in_memory("the policy's table", 32 * np.prod(shape, dtype=float))
    tables, listed = np.zeros(shape), np.zeros(shape[:3], np.bool_)
    np.add.at(tables, (member, steps, states, actions), chances)
    listed[member, steps, states] = True
    totals = tables.sum(axis=3)
    if (wrong := listed & (np.abs(totals - 1) > _ROUNDING)).any():
        _, h, state = np.argwhere(wrong)[0]
        raise ValueError(
            f"at step {h} (counted from 0), state {named(state, state_names)} has probabilities "
            f"that add up to {totals[wrong][0]:g}, not 1"
        )
    tables[listed] /= totals[listed][:, None]
    steps_held = horizon if "step" in table else None
    domain = Domain(steps_held, sizes[0], sizes[1], state_names, action_names, source="table")
    return _weights(table, member) if "policy" in table else None, tables, domain


def _coded(table: Table, kind: str, problem: Domain | None) -> tuple[Ints, Names | None]:
    """The states or the actions: names where the problem has names, and otherwise numbers."""
    column = table[kind]
    numbers = column.floats
    is_number = (numbers % 1 == 0) & (numbers >= 0) & (numbers < _LARGEST_NUMBER)
    if not getattr(problem, f"{kind}_names", None) and (problem or is_number.all()):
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
