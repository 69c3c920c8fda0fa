"""Hybrid offline/online value iteration, after Xie, Jiang, Wang, Xiong and Bai (2021)."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.least_squares import linear_fit
from linmdp_agents.least_squares.backups import Bonuses
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import Policy, checks
from linmdp_envs.checks import setting


@dataclass
class HOOVI(RefittingAgent):
    """For a log that covers only the steps before `split`: pessimistic there, optimistic after.

    `split` defaults to H // 2, or to the first step that the log lacks if that is earlier.
    `bonus` and `penalty` are in the units of `LSVIUCB`'s bonus.

    After Xie, Jiang, Wang, Xiong and Bai (2021), https://arxiv.org/abs/2106.04895
    """

    split: int | None = setting(None, checks.integer, 0)
    bonus: float = setting(0.1, checks.number, 0)
    penalty: float = setting(0.003, checks.number, 0)
    ridge: float = setting(0.01, checks.positive)
    role = Traits(log="always", needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary)
        fit.add(log := loop.required_log("HOOVI"), offline=True)
        if self.split is None:
            split = min({*range(loop.horizon)}.difference(log.step.tolist()) | {loop.horizon // 2})
        else:
            split = checks.integer("split", self.split, 0, loop.horizon)
        bonuses = Bonuses(
            np.where(np.arange(loop.horizon) < split, -self.penalty, float(self.bonus))
        )
        self._play_compiled(loop, fit, adjust=bonuses)  # The loop below, faster, where it can be.
        for episodes in self.rounds(loop):
            fit.add(loop.deploy(fit.sweep(loop.bounds, adjust=bonuses), episodes))
        return fit.sweep(loop.bounds, -self.penalty)
