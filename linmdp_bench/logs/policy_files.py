"""Policies as CSV tables: a row for each step, state and action that may be taken."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from linmdp_agents.from_log.problem import Problem
from linmdp_envs import Mixture, Policy, checks
from linmdp_envs import TabularPolicy as PolicyTable
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.domain import Domain, named
from linmdp_envs.policies import PolicyLike, action_probabilities, as_policy
from linmdp_envs.transitions import is_indexed

#: How far probabilities that somebody has rounded may miss a sum of 1.
_ROUNDING = 0.011


def policy_frame(policy: PolicyLike, problem: Problem) -> pd.DataFrame:
    """A mixture gets two more columns: its members' numbers from 1, and their weights."""
    frames = {
        (number, weight): _member_frame(member, problem)
        for number, (weight, member) in enumerate(as_policy(policy, problem.domain).members(), 1)
    }
    joined = pd.concat(frames, names=["policy", "weight"]).reset_index(["policy", "weight"])
    return joined if isinstance(policy, Mixture) else joined.drop(columns=["policy", "weight"])


def _member_frame(policy: Policy, problem: Problem) -> pd.DataFrame:
    """Where the states cannot all be listed, those of the log stand for them."""
    if isinstance(policy, PolicyTable):
        return policy.to_frame()
    log, frames = problem.log, []
    for h in range(problem.horizon):
        states = log.transitions.state
        if not is_indexed(states) and not log.stationary:
            states = states[log.step == h]
        if not len(states := np.unique(states, axis=0)):
            continue
        chances = action_probabilities(policy, h, states, problem.features.n_actions)
        row, action = np.nonzero(chances)
        if is_indexed(states):
            columns = {"state": named(states[row], log.state_names)}
        else:
            entries = states.reshape(len(states), -1)[row].T
            columns = {f"state_{index}": entry for index, entry in enumerate(entries)}
        actions = {"action": named(action, log.action_names), "probability": chances[row, action]}
        frames.append(pd.DataFrame({"step": h, **columns, **actions}))
    return pd.concat(frames)


def read_policy(path: Path, problem: Problem) -> PolicyLike:
    """A table as `policy_frame` makes it. It may lack `step` and `probability`."""
    try:
        if not is_indexed(problem.tuples.state):
            raise ValueError("a table cannot list all vector states; leave it out, to fit --agent")
        frame = _cells(path)
        if "policy" not in frame:
            return _member(frame, problem)
        parts = [part for _, part in frame.groupby("policy", sort=False)]
        weights = np.array([_weight(part) for part in parts])
        if abs(weights.sum() - 1) > _ROUNDING:
            raise ValueError(f"the policies' weights add up to {weights.sum():g}, not 1")
        return Mixture([_member(part, problem) for part in parts], weights / weights.sum())
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error


def _cells(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(
        path,
        sep=None,
        engine="python",
        dtype=str,
        keep_default_na=False,
        encoding="utf-8-sig",
        index_col=False,
    )
    frame = frame.rename(columns=lambda x: x.strip().lower()).fillna("").map(str.strip)
    frame = frame[(frame != "").any(axis=1)]
    if frame.columns.has_duplicates:
        raise ValueError(f"two columns are called {frame.columns[frame.columns.duplicated()][0]!r}")
    if not {"state", "action"} <= set(frame) or frame.empty:
        raise ValueError("it needs rows under the headings state and action")
    return frame


def _weight(member: pd.DataFrame) -> float:
    if "weight" not in member:
        raise ValueError("it has a column policy, so it needs a column weight too")
    weights = _numbers(member, "weight", 1)
    _refuse(member, "weight", weights != weights[0], "the weight in this policy's first row")
    return float(weights[0])


def _member(frame: pd.DataFrame, problem: Problem) -> PolicyTable:
    tuples, horizon, sizes = problem.tuples, problem.horizon, problem.features
    states, state_names = _coded(frame, "state", problem.domain.state_names)
    actions, action_names = _coded(frame, "action", problem.domain.action_names)
    steps = _whole(frame, "step") if "step" in frame else 0 * states
    n_states = max(states.max(), tuples.state.max(), tuples.next_state.max()) + 1
    n_states = max(n_states, len(state_names or ()), getattr(sizes, "n_states", 0))
    shape = max(steps.max() + 1, horizon), n_states, max(actions.max() + 1, sizes.n_actions)
    checks.fits_in_memory("the table", 32.0 * math.prod(map(int, shape)))
    table = np.zeros(shape)
    np.add.at(table, (steps, states, actions), _numbers(frame, "probability", 1.0))
    if "step" not in frame:
        table[1:] = table[0]

    totals, logged = table.sum(axis=2), np.zeros(shape[:2], np.bool_)
    logged[tuples.step, tuples.state] = True
    logged[:horizon] |= logged[0] & problem.stationary
    if (wrong := (np.abs(totals - 1) > _ROUNDING) & (logged | (totals > 0))).any():
        h, state = np.argwhere(wrong)[0]
        cause = f"has probabilities that add up to {totals[h, state]:g}, not 1"
        raise ValueError(
            f"at step {h} (counted from 0), state {named(state, state_names)} "
            f"{cause if totals[h, state] else 'is in the log but has no action'}"
        )
    table[totals == 0, : sizes.n_actions] = 1
    table /= table.sum(axis=2, keepdims=True)
    names = (x and tuple(x) for x in (state_names, action_names))
    domain = Domain(len(table), None, None, *names, source="log")
    return PolicyTable(table, domain, listed=np.isin(np.arange(n_states), states))


def _coded(
    frame: pd.DataFrame, column: str, names: Sequence[str] | None
) -> tuple[Ints, Sequence[str] | None]:
    """The numbers of a column's cells, and the log's names, followed by any that it lacks."""
    if names is None:
        return _whole(frame, column), None
    _refuse(frame, column, (frame[column] == "").to_numpy(), "a name")
    forms = Counter(map(_as_saved, names))
    originals = {form: name for name in names if forms[form := _as_saved(name)] == 1}
    restored = frame[column].map(lambda x: originals.get(_as_saved(x), x.removeprefix("'")))
    cells = frame[column].where(frame[column].isin(names), restored)
    names = list(dict.fromkeys([*names, *cells]))
    return pd.Index(names).get_indexer(pd.Index(cells)).astype(np.int64), names


def _as_saved(name: str) -> str | float:
    """What survives a spreadsheet, which writes TRUE for true and 7 for 007.

    An apostrophe in front only keeps it from taking a name for a formula.
    """
    name = name.removeprefix("'")
    try:
        return float(name)
    except ValueError:
        return name.casefold()


def _whole(frame: pd.DataFrame, column: str) -> Ints:
    numbers = _numbers(frame, column, 0)
    _refuse(frame, column, (numbers % 1 != 0) | (numbers > 2**53), "a whole number")
    return numbers.astype(np.int64)


def _numbers(frame: pd.DataFrame, column: str, default: float) -> Floats:
    if column not in frame:
        return np.full(len(frame), float(default))
    numbers = pd.to_numeric(frame[column], errors="coerce").to_numpy(np.float64)
    _refuse(frame, column, ~(np.isfinite(numbers) & (numbers >= 0)), "a number such as 0.5 or 2")
    return numbers


def _refuse(frame: pd.DataFrame, column: str, wrong: Bools, expected: str) -> None:
    if wrong.any():
        row = frame.index[int(wrong.argmax())]
        raise ValueError(
            f"row {row + 2}, column {column!r}: {frame[column][row]!r} is not {expected}"
        )
