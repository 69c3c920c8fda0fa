"""Policies as tables: a row for each step, state and action that may be taken."""

import numpy as np
import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.domain import Domain, Names, named
from linmdp_envs.storage.tables.cells import Column

_HEADINGS = ("policy", "weight", "step", "state", "action", "probability")
#: How far probabilities that somebody has rounded may miss a sum of 1.
_ROUNDING = 0.011
#: With no problem to say which, larger whole numbers are taken for labels.
_LARGEST_NUMBER = 10**6


def read_rows(frame: pd.DataFrame, problem: Domain | None) -> tuple[Floats | None, Floats, Domain]:
    """A mixture's weights, the tables (K, H, S, A), which are 0 where no row is, and their domain.

    `step` and `probability` may be left out.
    """
    columns = _columns(frame)
    states, state_names = _coded(columns["state"], problem and bool(problem.state_names))
    actions, action_names = _coded(columns["action"], problem and bool(problem.action_names))
    steps = columns["step"].indices() if "step" in columns else 0 * states
    member = columns["policy"].groups() if "policy" in columns else 0 * states
    chances = _chances(columns["probability"]) if "probability" in columns else 1.0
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
    steps_held = horizon if "step" in columns else None
    domain = Domain(steps_held, sizes[0], sizes[1], state_names, action_names, source="table")
    return _weights(columns, member) if "policy" in columns else None, tables, domain


def _columns(frame: pd.DataFrame) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for heading, cells in frame.items():
        if (name := str(heading).strip().lower()) in columns:
            raise ValueError(f"two columns are called {name!r}")
        if name in _HEADINGS:
            columns[name] = Column(name, cells)
    if not {"state", "action"} <= set(columns) or frame.empty:
        raise ValueError(
            "a policy's table needs rows under the headings state and action; it cannot list all "
            "vector states, so save a policy for those as .npz"
        )
    return columns


def _coded(column: Column, has_names: bool | Domain | None) -> tuple[Ints, Names | None]:
    if has_names is None:
        numbers = column.floats
        has_names = not ((numbers % 1 == 0) & (numbers >= 0) & (numbers < _LARGEST_NUMBER)).all()
    if not has_names:
        return column.indices(hint=f", as the {column.heading}s have no names here"), None
    codes, texts = column.distinct
    cells = np.array(texts, object)[codes]
    column.refuse(cells == "", "is no name")
    column.refuse(
        np.array(["\ufffd" in text for text in texts])[codes],
        "is in another encoding: save the file as UTF-8",
    )
    numbered, names = pd.factorize(cells, sort=True)
    return numbered.astype(np.int64), tuple(names)


def _chances(column: Column) -> Floats:
    column.refuse((chances := column.numbers()) < 0, "is negative")
    return chances


def _weights(columns: dict[str, Column], member: Ints) -> Floats:
    if "weight" not in columns:
        raise ValueError("it has a column policy, so it needs a column weight too")
    by_row = _chances(columns["weight"])
    weights: Floats = by_row[np.unique(member, return_index=True)[1]]
    columns["weight"].refuse(by_row != weights[member], "differs from this policy's first weight")
    if abs(weights.sum() - 1) > _ROUNDING:
        raise ValueError(f"the policies' weights add up to {weights.sum():g}, not 1")
    return weights / weights.sum()
