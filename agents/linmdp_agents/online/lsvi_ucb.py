"""Least-squares value iteration with an optimistic bonus."""

from dataclasses import dataclass, replace

from linmdp_agents.least_squares import linear_fit
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import BudgetedAgent, DiscountingAgent, until_doubled
from linmdp_envs import Policy, checks
from linmdp_envs.checks import setting


@dataclass
class LSVIUCB(BudgetedAgent, DiscountingAgent):
    """Play greedily in Q_h = Fit_h(r + V_(h+1)) + `bonus` * R_h * b_h, and refit.

    With `rarely_switching`, it refits only once some det L_h has doubled. With `warm_start` it
    begins from the log, which it otherwise ignores.

    Jin, Yang, Wang and Jordan (2020), https://arxiv.org/abs/1907.05388
    """

    bonus: float = setting(0.1, checks.number, 0)
    ridge: float = setting(0.01, checks.positive)
    rarely_switching: bool = setting(False, checks.flag)
    warm_start: bool = setting(False, checks.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rarely_switching and self.deployments:
            raise ValueError("rarely_switching and deployments each set the schedule: give one")

    @property
    def traits(self) -> Traits:
        return replace(super().traits, log="always" if self.warm_start else "never")

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary, self.gamma)
        rounds = self.rounds(loop)
        if self.rarely_switching and loop.features.from_data:
            raise ValueError("rarely_switching compares determinants, so it needs fixed features")
        if self.warm_start:
            fit.add(loop.required_log("warm_start"), offline=True)
        if not self.rarely_switching:
            self._play_compiled(loop, fit, self.bonus)  # The loop below, faster, where it can be.
        while loop.remaining:
            policy = fit.sweep(loop.bounds, self.bonus, rough=True)
            if self.rarely_switching:
                for tuples in until_doubled(loop, policy, fit, rounds):
                    fit.add(tuples)
            else:
                fit.add(loop.deploy(policy, next(rounds)))
        # The bonus is for exploring: what is recommended is greedy in the plain fit.
        return fit.sweep(loop.bounds)
