"""Deployment-efficient exploration by covariance estimation, after Huang et al. (2022)."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.design import Covariances
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.functions import mapped, zero
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.reward_free.explorer import Explorer, even_split
from linmdp_envs import Mixture, checks
from linmdp_envs.checks import setting
from linmdp_envs.policies import MarkovPolicy

#: C starts as this multiple of the identity.
_PRIOR = 0.01


@dataclass
class CovarianceCover(Explorer):
    """For each step, list policies offline until they cover it, then deploy their uniform mixture.

    Each policy is optimistic, by `bonus`, for the reward sqrt(phi' C^-1 phi), where C sums the
    estimated covariances of those before it. The list ends when its optimistic value is at most
    `threshold`. Planning is optimistic by `plan_bonus`.

    After Huang, Chen, Zhao, Qin, Jiang and Liu (2022), https://arxiv.org/abs/2202.06450
    """

    threshold: float = setting(0.3, checks.positive)
    bonus: float = setting(0.003, checks.number, 0)
    max_rounds: int = setting(200, checks.integer)
    ridge: float = setting(1e-3, checks.positive)
    plan_bonus: float = setting(0.003, checks.number, 0)
    role = Traits(reward_free=True, deployments_per_step=1, needs_fixed_features=True)

    def learn(self, loop: Loop) -> EmpiricalModel:
        model = self.model_from_log(loop, self.ridge, self.plan_bonus)
        for h, episodes in enumerate(loop.paced(even_split(loop.remaining, loop.horizon))):
            model.add(loop.deploy(self._cover(model, h), episodes))
        return model

    def _cover(self, model: EmpiricalModel, h: int) -> Mixture:
        space, seen, start = Covariances.of(model, _PRIOR), model.seen(h), model.start
        policies: list[MarkovPolicy] = []
        covered = seen.second_moment(zero(seen))
        for _ in range(self.max_rounds):
            reward = mapped(np.sqrt, space.gram(covered).leverage)
            policies.append(policy := model.aim(h, reward, self.bonus))
            if start.weights @ policy.value(start.points) <= self.threshold:
                break
            *_, (reached, _) = model.occupancies(policy.chances, h + 1)
            covered = covered + space.estimate(reached)
        return Mixture(policies)
