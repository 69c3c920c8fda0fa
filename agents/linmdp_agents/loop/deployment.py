"""A policy as the loop holds it while it is played, and the check that it is what is played."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.loop.task import Task
from linmdp_envs import Mixture, TabularPolicy
from linmdp_envs.arrays import Floats, Ints, States, frozen
from linmdp_envs.policies import PolicyLike, action_probabilities, tabulate

#: An honest agent is stopped with a chance below exp(-this) per deployment, however long it plays.
_LOG_ODDS = 30.0
#: How many actions' worth of trust the announcement gets in each state.
_PRIOR_ACTIONS = 20.0


class Conformance:
    """A likelihood-ratio test of one deployment's `tables` (M, H, S, A) against the actions seen.

    The rival forecast is the frequency of actions so far. If the announcement is true, the ratio is
    a martingale, so Ville's inequality bounds the chance that it ever grows large.
    """

    def __init__(self, tables: Floats) -> None:
        self._tables, self._log_ratio = tables, 0.0
        self._counts: Counter[tuple[int, ...]] = Counter()

    def check(self, h: int, state: int, action: int) -> None:
        chances = self._tables[:, h, state, action].tolist()
        if not any(chances):
            raise _misannounced(f"never takes action {action} at step {h} in state {state}")
        if len(chances) == 1:  # Which member of a mixture plays is the agent's own secret.
            taken, visits = self._counts[h, state, action], self._counts[h, state]
            forecast = (taken + _PRIOR_ACTIONS * chances[0]) / (visits + _PRIOR_ACTIONS)
            self._log_ratio += math.log(forecast / chances[0])
            self._counts[h, state, action], self._counts[h, state] = taken + 1, visits + 1
            if self._log_ratio > _LOG_ODDS:
                raise _misannounced("gives the actions that were played far too small a chance")


def _misannounced(fault: str) -> ValueError:
    return ValueError(
        f"the announced policy {fault}, so its score would not be that of what is played; "
        "call loop.announce again whenever the policy changes"
    )


class Deployment:
    """The members of a policy, tabulated once if at all, so that they are scored as they play."""

    def __init__(self, policy: PolicyLike, task: Task, as_tables: bool) -> None:
        self.n_actions = task.features.n_actions
        self.members: Sequence[Any] = [policy]
        self.weights: Sequence[float] = (1.0,)
        if isinstance(policy, Mixture):
            self.members, self.weights = policy.policies, policy.weights.tolist()
        #: (M, H, S, A), or None for a policy that is asked only about the states that it meets.
        self.tables: Floats | None = None
        #: The score, once there is one.
        self.value: float | None = None
        if task.n_states is None:
            if any(map(_is_table, self.members)):
                raise ValueError(
                    "states are not numbered here, so a policy cannot be a table: "
                    "it needs a method probabilities(h, observations)"
                )
        elif as_tables or any(map(_is_table, self.members)):
            shape = (task.features.horizon, task.n_states, self.n_actions)
            if len(self.members) > 1:
                self.tables = frozen(np.stack([tabulate(m, shape) for m in self.members]))
            else:
                self.tables = tabulate(self.members[0], shape)[None]

    @cached_property
    def conformance(self) -> Conformance | None:
        return None if self.tables is None else Conformance(self.tables)

    def draw_members(self, episodes: int, rng: np.random.Generator) -> Ints:
        if len(self.members) == 1:
            return np.zeros(episodes, np.int64)
        return rng.choice(len(self.members), episodes, p=self.weights)

    def probabilities(self, member: int, h: int, states: States) -> Floats:
        if self.tables is not None:
            rows: Floats = self.tables[member, h, states]
            return rows
        return action_probabilities(self.members[member], h, states, self.n_actions)


def _is_table(policy: PolicyLike) -> bool:
    return isinstance(policy, TabularPolicy) or not hasattr(policy, "probabilities")
