"""Policies as people write them: a table of rows, a mapping, or a function of the state.

This module loads pandas, so import it only when it is needed.
"""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.domain import Domain, Names, are_sparse, columns_of, numbers_of, respelt, typed
from linmdp_envs.policies.base import RuleFunction, TabularPolicy
from linmdp_envs.signatures import takes
from linmdp_envs.storage.tables import csv_files
from linmdp_envs.storage.tables.table import Column, Table, natural

_HEADINGS = ("policy", "weight", "step", "state", "action", "probability")
#: How far probabilities that somebody has rounded may miss a sum of 1.
_ROUNDING = 0.011


def _by_step(function: RuleFunction) -> RuleFunction:
    """The rule as a function of (h, state)."""
    return (lambda _, state: function(state)) if takes(function, 1) else function


def rows_of(
    rule: RuleFunction | Mapping[Any, Any], domain: Domain, visited: Bools | None
) -> pd.DataFrame:
    """A mapping as a table of rows; or a function, on numbered or named states."""
    headings = ["state"]
    choices: dict[tuple[Any, ...], Any]
    if isinstance(rule, Mapping):
        choices = {(state,): choice for state, choice in rule.items()}
        if domain.state_shape:
            headings = list(domain.state_columns or ())
            choices = {x if isinstance(x, tuple) else (x,): y for x, y in rule.items()}
            if any(len(state) != len(headings) for state in choices):
                raise ValueError(f"each key of the rule must be a tuple of the columns {headings}")
    else:
        choices, function, steps = {}, _by_step(rule), not takes(rule, 1)
        states = domain.state_names or range(domain.n_states or 0)
        shown = typed(domain.state_names) if domain.state_names else states
        for h in range((domain.horizon or 1) if steps else 1):
            for number, state in enumerate(states):
                # A rule need not be defined where nobody acts, as in a final state.
                is_needed = visited is None or visited[h if steps else slice(None), number].any()
                with nullcontext() if is_needed else suppress(LookupError):
                    if (choice := function(h, shown[number])) is not None or is_needed:
                        choices[(h, state) if steps else (state,)] = choice
        headings = ["step"] * steps + headings
    rows = [(*state, *pair) for state, x in choices.items() for pair in _as_chances(x).items()]
    frame = pd.DataFrame(rows, columns=[*headings, "action", "probability"])
    if domain.n_actions:
        numbers = domain.actions([action for *_, action, _ in rows])
        frame["action"] = np.array(domain.action_names)[numbers] if domain.action_names else numbers
    return frame if (frame["probability"] != 1).any() else frame.drop(columns="probability")


def _as_chances(choice: Any) -> Mapping[Any, float]:
    if isinstance(choice, Mapping):
        return choice
    if isinstance(choice, list | tuple) or getattr(choice, "ndim", 0) > 0:
        raise ValueError(
            f"a rule must give one action, or a mapping from actions to chances; got {choice!r}"
        )
    return {choice.item() if isinstance(choice, np.ndarray) else choice: 1.0}


@dataclass(frozen=True)
class VectorRule:
    """A function of vector states. One with headings comes as a record, as `row["age"]` reads."""

    function: RuleFunction
    domain: Domain

    @property
    def varies_by_step(self) -> bool:
        return not takes(self.function, 1)

    def probabilities(self, h: int, observations: States) -> Floats:
        rows = np.array(observations)
        if headings := self.domain.state_columns:
            columns = list(columns_of(rows, self.domain).values())
            rows = np.rec.fromarrays(columns, names=list(headings))  # type: ignore[call-overload]
        function = _by_step(self.function)
        choices = [_as_chances(function(h, row)) for row in rows]
        actions = list({action: None for choice in choices for action in choice})
        number = dict(zip(actions, self.domain.actions(actions).tolist(), strict=True))
        chances = np.zeros((len(rows), self.domain.n_actions or 0))
        for row, choice in enumerate(choices):
            for action, chance in choice.items():
                chances[row, number[action]] += chance
        return chances


class Lookup:
    """A table with a row for each combination of some of a vector state's columns, and "step"."""

    def __init__(self, rows: pd.DataFrame | Path, domain: Domain) -> None:
        columns = domain.state_columns or ()
        table = _table(rows, (*columns, "step", "action", "probability"))
        if not (used := tuple(x for x in (*columns, "step") if x in table)):
            raise ValueError(
                "a table for vector states needs some of the log's columns "
                f"{', '.join(map(repr, columns))}; or save the policy as .npz"
            )
        cells = [
            domain.entries(x, table[x].texts()) if x in domain.categories else table[x].numbers()
            for x in used
        ]
        keys, which = np.unique(np.column_stack(cells), axis=0, return_inverse=True)
        where = which, domain.actions(table["action"].texts().tolist())
        self._chances = _distributions(table, used, where, [len(keys), domain.n_actions or 0])
        self._row = {tuple(key): row for row, key in enumerate(keys.tolist())}
        self._at = [(*columns, "step").index(x) for x in used]
        self._domain, self.varies_by_step = domain, "step" in used

    def probabilities(self, h: int, observations: States) -> Floats:
        keys = np.column_stack([observations, np.full(len(observations), h)])[:, self._at]
        rows = [self._row.get(tuple(key), -1) for key in keys.tolist()]
        if -1 in rows:
            columns = columns_of(np.asarray(observations)[[rows.index(-1)]], self._domain)
            cells = [f"{name}={x[0]}" for name, x in (columns | {"step": [h]}).items()]
            state = ", ".join(cells[at] for at in self._at)
            raise ValueError(f"{state} is in the log but has no action in the policy's table")
        return self._chances[rows]


def read_rows(
    rows: pd.DataFrame | Path, problem: Domain | None
) -> tuple[list[TabularPolicy], Floats | None]:
    """The policies of a table, and their weights if they are a mixture.

    `step` and `probability` may be left out. In a state with no row, a policy takes the table's
    actions equally.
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
    taken, listed = tables.any(axis=(0, 1, 2)), tables.sum(axis=3) > 0
    tables[~listed] = elsewhere = taken / taken.sum()
    pairs = zip(tables, listed, strict=True)
    policies = [TabularPolicy(x, domain, listed=its, elsewhere=elsewhere) for x, its in pairs]
    return policies, _weights(table, member) if "policy" in table else None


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
    return bool(((numbers == numbers.round()) & (numbers >= 0) & (numbers < 2**53)).all())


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
