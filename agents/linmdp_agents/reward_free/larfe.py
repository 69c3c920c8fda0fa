"""LARFE, after Qiao, Yin, Min and Wang (2022): tabular exploration in 2H deployments."""

from dataclasses import dataclass, replace

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.functions import RewardLike, Table, as_reward, as_table
from linmdp_agents.loop.interface import Loop, Planner, Traits
from linmdp_agents.reward_free.explorer import Explorer, even_split
from linmdp_envs import (
    Features,
    Mixture,
    OneHotFeatures,
    Outcome,
    Transitions,
    UniformPolicy,
    checks,
)
from linmdp_envs.checks import setting
from linmdp_envs.policies import PolicyLike

#: A state that the crude model reaches with less than this chance is not worth a policy.
_UNREACHABLE = 1e-9
_RIDGE = 1e-6


@dataclass
class Larfe(Explorer):
    """Deploy, for each step, the policies that best reach each state and action; then once more.

    The crude stage takes `crude_share` of the budget, and its model sends every transition seen
    fewer than `min_count` times to an absorbing state. Features serve only to read rewards.

    After Qiao, Yin, Min and Wang (2022), https://arxiv.org/abs/2202.06385
    """

    crude_share: float = setting(0.9, checks.number, 0, 1)
    min_count: int = setting(1, checks.integer)
    role = Traits(reward_free=True, deployments_per_step=2)

    def learn(self, loop: Loop) -> Planner:
        features, horizon = loop.finite_features(self), loop.horizon
        crude_total = horizon + round(self.crude_share * (loop.remaining - 2 * horizon))
        crude = EmpiricalModel(
            OneHotFeatures(*features.shape).restricted(features.available), ridge=_RIDGE
        )
        if loop.offline is not None:
            crude.add(self._rare_ones_absorbed(loop.offline))
        fine = EmpiricalModel(crude.features, loop.offline, _RIDGE, stationary=self.stationary)
        for h, episodes in enumerate(loop.paced(even_split(crude_total, horizon))):
            batch = loop.deploy(_reaching_each_state(crude, h), episodes)
            crude.add(self._rare_ones_absorbed(batch[batch.step == h]))
            fine.add(batch)
        for h, episodes in enumerate(loop.paced(even_split(loop.remaining, horizon))):
            fine.add(loop.deploy(_reaching_each_state(crude, h), episodes))
        return _TabularPlanner(features, fine)

    def _rare_ones_absorbed(self, tuples: Transitions) -> Transitions:
        moves = np.stack([tuples.step, tuples.state, tuples.action, tuples.next_state], axis=1)
        _, which, counts = np.unique(moves, axis=0, return_inverse=True, return_counts=True)
        is_rare = counts[which] < self.min_count
        return replace(tuples, outcome=np.where(is_rare, Outcome.ENDED, tuples.outcome))


def _reaching_each_state(model: EmpiricalModel, h: int) -> PolicyLike:
    """One member per state. Its actions tie at step h, so it stands for all that state's pairs."""
    features, (starts, chances), policies = model.features, model.start, []
    for state in _arrivals(model, h):
        reward = np.zeros((1, len(starts), features.n_actions))
        reward[0, state] = 1.0
        policy = model.aim(h, Table(reward))
        if chances @ policy.value(starts) > _UNREACHABLE:
            policies.append(policy)
    return Mixture(policies) if policies else UniformPolicy(features.n_actions)


def _arrivals(model: EmpiricalModel, h: int) -> list[int]:
    """The states that the model's data lead to at step h. No policy reaches any other."""
    if h == 0:
        return []
    points, weights = model.fit.push(h - 1, np.ones(model.features.dim))
    return list(np.unique(points.states[weights > 0]))


@dataclass(frozen=True)
class _TabularPlanner:
    """Reads rewards in the environment's features, and plans on the one-hot model."""

    features: Features
    model: EmpiricalModel

    def plan(self, reward: RewardLike) -> PolicyLike:
        features = self.features
        return self.model.plan(as_table(as_reward(reward, features), features, features.horizon))
