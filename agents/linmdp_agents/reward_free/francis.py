"""FRANCIS, after Zanette, Lazaric, Kochenderfer and Brunskill (2020)."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.functions import Linear, PaidAt
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.reward_free.explorer import Explorer, even_split
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import checks
from linmdp_envs.checks import setting


@dataclass
class Francis(Explorer, RefittingAgent):
    """For each step in turn, maximise a linear reward drawn from N(0, the inverse Gram matrix).

    After Zanette, Lazaric, Kochenderfer and Brunskill (2020), https://arxiv.org/abs/2008.07737
    """

    ridge: float = setting(0.1, checks.positive)
    role = Traits(reward_free=True, needs_fixed_features=True)

    def learn(self, loop: Loop) -> EmpiricalModel:
        model = self.model_from_log(loop, self.ridge)
        for h, share in enumerate(even_split(loop.remaining, loop.horizon)):
            bounds = Unclipped.around(np.zeros(h + 1))
            for episodes in self.rounds(loop, share):
                reward = PaidAt(h, Linear(model.fit.gram(h).sample(loop.rng, 1)))
                model.add(loop.deploy(model.fit.sweep(bounds, reward=reward), episodes))
        return model
