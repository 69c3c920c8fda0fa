"""RFLin, after Wagenmaker, Chen, Simchowitz, Du and Jamieson (2022)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares import mapped
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.reward_free.explorer import Explorer, even_split
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import checks
from linmdp_envs.arrays import Floats
from linmdp_envs.checks import setting


@dataclass
class RFLin(Explorer, RefittingAgent):
    """For each step, in epochs, pay a regret minimiser to visit the features not yet covered.

    A feature is covered once its leverage is at most gamma^2, which starts at `threshold` * d / N
    for N episodes per step, and quadruples with each epoch while the epochs halve in length. The
    regret minimiser is LSVI-UCB with this `bonus`, and planning is optimistic by `plan_bonus`.

    After Wagenmaker, Chen, Simchowitz, Du and Jamieson (2022), https://arxiv.org/abs/2201.11206
    """

    threshold: float = setting(0.5, checks.positive)
    epochs: int = setting(3, checks.integer, 1, 30)
    bonus: float = setting(0.01, checks.number, 0)
    plan_bonus: float = setting(0.01, checks.number, 0)
    ridge: float = setting(1e-3, checks.positive)
    role = Traits(reward_free=True, needs_fixed_features=True)

    def learn(self, loop: Loop) -> EmpiricalModel:
        model = self.model_from_log(loop, self.ridge, self.plan_bonus)
        for h, share in enumerate(even_split(loop.remaining, loop.horizon)):
            gamma_squared = self.threshold * loop.features.dim / max(share, 1)
            uncovered = mapped(np.ones_like, model.fit.leverage(h))
            for length in _halving(share, self.epochs):
                for episodes in self.rounds(loop, length):
                    reward = mapped(
                        partial(_reward, gamma_squared), uncovered, model.fit.leverage(h)
                    )
                    model.add(loop.deploy(model.aim(h, reward, self.bonus), episodes))
                left = mapped(partial(_left, gamma_squared), uncovered, model.fit.leverage(h))
                # With all covered the paper would stop, but the budget is there to be spent.
                uncovered = left if left(model.seen(h)).any() else uncovered
                gamma_squared *= 4
        return model


def _reward(gamma_squared: float, uncovered: Floats, leverage: Floats) -> Floats:
    return uncovered * np.minimum(leverage / gamma_squared, 1)


def _left(gamma_squared: float, uncovered: Floats, leverage: Floats) -> Floats:
    return uncovered * (leverage > gamma_squared)


def _halving(total: int, parts: int) -> list[int]:
    later = [(total << (parts - 1 - part)) // (2**parts - 1) for part in range(1, parts)]
    return [total - sum(later), *later]
