"""A policy's table for the commands, which show one for vector states too."""

from pathlib import Path

import numpy as np
import pandas as pd

from linmdp_agents import load_policy
from linmdp_agents.from_log.problem import Problem
from linmdp_envs import BasePolicy, Mixture
from linmdp_envs.domain import named
from linmdp_envs.policies import PolicyLike, action_probabilities, as_policy, from_rows
from linmdp_envs.storage.archive import reading
from linmdp_envs.transitions import is_indexed


def read_policy(path: Path, problem: Problem) -> BasePolicy:
    if path.suffix.lower() == ".npz":
        return load_policy(path, None if problem.features.n_states else problem.features)
    with reading(path):
        return from_rows(path, problem.domain)


def policy_frame(policy: PolicyLike, problem: Problem) -> pd.DataFrame:
    """`to_frame()`; where the states cannot all be listed, those of the log stand for them."""
    policy = as_policy(policy, problem.domain)
    if problem.features.n_states:
        return policy.to_frame()
    frames = {(k, w): _in_the_log(x, problem) for k, (w, x) in enumerate(policy.members(), 1)}
    joined = pd.concat(frames, names=["policy", "weight"]).reset_index(["policy", "weight"])
    return joined if isinstance(policy, Mixture) else joined.drop(columns=["policy", "weight"])


def _in_the_log(policy: BasePolicy, problem: Problem) -> pd.DataFrame:
    log, frames = problem.log, []
    for h in range(problem.horizon):
        states = log.transitions.state
        if not is_indexed(states) and not log.stationary:
            states = states[log.step == h]
        if not len(states := np.unique(states, axis=0)):
            continue
        chances = action_probabilities(policy, h, states, None)
        row, action = np.nonzero(chances)
        if is_indexed(states):
            columns = {"state": named(states[row], log.state_names)}
        else:
            entries = states.reshape(len(states), -1)[row].T
            headings = log.state_columns or [f"state_{index}" for index in range(len(entries))]
            columns = dict(zip(headings, entries, strict=True))
        taken = {"action": named(action, policy.action_names), "probability": chances[row, action]}
        frames.append(pd.DataFrame({"step": h, **columns, **taken}))
    return pd.concat(frames)
