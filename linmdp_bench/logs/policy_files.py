"""Policies for the commands: their files, their tables, and their actions in a table of states."""

from pathlib import Path

import numpy as np
import pandas as pd

from linmdp_agents import load_policy
from linmdp_agents.from_log.problem import Problem
from linmdp_envs import BasePolicy
from linmdp_envs.arrays import Floats
from linmdp_envs.domain import columns_of
from linmdp_envs.policies import as_policy, from_rows
from linmdp_envs.storage.archive import reading
from linmdp_envs.storage.tables import csv_files
from linmdp_envs.storage.tables.table import Column
from linmdp_envs.transitions import is_indexed


def read_policy(path: Path, problem: Problem) -> BasePolicy:
    if path.suffix.lower() != ".npz":
        with reading(path):
            return from_rows(path, problem.domain)
    if problem.features.n_states:
        return load_policy(path)
    features = None if problem.has_covariates else problem.features
    return load_policy(path, features, available=problem.settings.get("available"))


def recommended(policy_file: Path, path: Path, step: str | None) -> pd.DataFrame:
    """A table's cells as they were written, and the policy's action in each row."""
    policy = load_policy(policy_file)
    domain, by_column = policy.domain, step is not None and not step.isdecimal()
    if step is None and any(member.varies_by_step for _, member in policy.members()):
        raise ValueError("the policy depends on the step, so pass --step")
    wanted = (
        list(columns_of(np.zeros((0, *domain.state_shape)), domain))
        if domain.state_shape
        else ["state"]
    )
    with reading(path):
        headings = {f"column {x!r}": x for x in wanted + [step] * by_column}
        table = csv_files.read(path, list(headings), headings, as_text=True)
        columns = [table[name] for name in headings]
        kinds = domain.state_levels or [domain.state_names] * len(wanted)
        cells = [
            x.texts() if names else _numbers(x) for x, names in zip(columns, kinds, strict=False)
        ]
        states = pd.DataFrame(dict(zip(wanted, cells, strict=True)), table.frame.index)
        actions = policy.recommend(states, columns[-1].indices() if by_column else int(step or 0))
    frame = table.frame.iloc[:, : len(table.headings)].set_axis(table.headings, axis=1)
    return pd.concat([frame, actions.rename("recommended")], axis=1)


def _numbers(column: Column) -> Floats:
    """A log reads true and false as 1 and 0."""
    are_flags = column.each(lambda text: text.lower() in ("true", "false"), np.bool_).all()
    return column.flags().astype(np.float64) if are_flags else column.numbers()


def policy_frame(policy: BasePolicy, problem: Problem) -> pd.DataFrame:
    """`to_frame()`; where the states cannot all be listed, those of the log stand for them."""
    if policy.domain.n_states:
        return policy.to_frame()
    log, states = problem.log, problem.log.transitions.state
    is_pooled = is_indexed(states) or log.stationary
    steps = range(1 if problem.beyond_horizon else problem.horizon)
    by_step = [np.unique(states if is_pooled else states[log.step == h], axis=0) for h in steps]
    return as_policy(policy, problem.domain).to_frame(by_step)
