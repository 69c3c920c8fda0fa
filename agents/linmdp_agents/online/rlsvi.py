"""Randomised least-squares value iteration."""

from dataclasses import dataclass

from linmdp_agents.least_squares import Noise, linear_fit
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import DiscountingAgent, RefittingAgent
from linmdp_envs import Policy, checks
from linmdp_envs.checks import setting


@dataclass
class RLSVI(RefittingAgent, DiscountingAgent):
    """At each step, draw `samples` weights from N(fit, (`noise` * R_h)^2 L_h^-1); take the most Q.

    One sample is RLSVI, of Osband, Van Roy and Wen (2016), https://arxiv.org/abs/1402.0635.
    More are LSVI-PHE, of Ishfaq et al. (2021), https://arxiv.org/abs/2106.07841.
    """

    noise: float = setting(0.035, checks.number, 0)
    samples: int = setting(4, checks.integer, 1, 10_000)
    ridge: float = setting(0.01, checks.positive)
    role = Traits(log="never")

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary, self.gamma)
        noise = Noise(self.noise, loop.rng, self.samples)
        self._play_compiled(loop, fit, adjust=noise)  # The loop below, faster, where it can be.
        for episodes in self.rounds(loop):
            fit.add(loop.deploy(fit.sweep(loop.bounds, adjust=noise, rough=True), episodes))
        return fit.sweep(loop.bounds)
