"""What the linear reward-free agents have in common, and the baseline that adds nothing to it."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares import FittedPolicy, bounds_of_range
from linmdp_agents.least_squares.discounted import DiscountedFit
from linmdp_agents.least_squares.fits import discounted_fit
from linmdp_agents.least_squares.functions import RewardLike, as_reward
from linmdp_agents.loop.interface import Loop, Planner, RewardFreeAgent, Traits
from linmdp_agents.settings import DiscountingAgent, LinearAgent
from linmdp_envs import UniformPolicy, checks
from linmdp_envs.checks import setting


@dataclass
class Explorer(LinearAgent, RewardFreeAgent):
    role = Traits(reward_free=True)

    def model_from_log(self, loop: Loop, ridge: float, plan_bonus: float = 0.0) -> EmpiricalModel:
        """The model before any play: that of the log, if there is one."""
        return EmpiricalModel(
            loop.features, loop.offline, ridge, plan_bonus, stationary=self.stationary
        )


@dataclass(frozen=True)
class DiscountedModel:
    """What an explorer has learnt, if it plans with a discount."""

    fit: DiscountedFit

    def plan(self, reward: RewardLike) -> FittedPolicy:
        features = self.fit.features
        unused = bounds_of_range((0.0, 0.0), features.horizon)
        # A sweep moves the ridge, which must not pass to the next plan. Copies share the algebra.
        self.fit.gram(0)
        return copy.copy(self.fit).sweep(unused, reward=as_reward(reward, features))


@dataclass
class DiscountingExplorer(Explorer, DiscountingAgent):
    def explore_discounted(
        self, loop: Loop, ridge: float, rounds: Iterable[int], uniformly: bool = False
    ) -> DiscountedModel:
        """Each round deploys the policy that meets the most width, which fills the data's holes."""
        fit = discounted_fit(loop.features, ridge, self.gamma)
        fit.add(loop.offline)
        for episodes in takewhile(lambda _: loop.remaining, rounds):
            policy = UniformPolicy(loop.n_actions) if uniformly else fit.explore()
            fit.add(loop.deploy(policy, episodes))
        return DiscountedModel(fit)


@dataclass
class UniformExplorer(DiscountingExplorer):
    """Uniform actions, in one deployment."""

    ridge: float = setting(1e-3, checks.positive)

    def learn(self, loop: Loop) -> Planner:
        if self.discounts(loop):
            return self.explore_discounted(loop, self.ridge, [loop.remaining], uniformly=True)
        model = self.model_from_log(loop, self.ridge)
        model.add(loop.deploy(UniformPolicy(loop.n_actions), loop.remaining))
        return model


def even_split(total: int, parts: int) -> list[int]:
    return [(total + parts - 1 - part) // parts for part in range(parts)]
