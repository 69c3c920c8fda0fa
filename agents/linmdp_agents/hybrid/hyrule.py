"""HYRULE: LSVI-UCB++, started from the log."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from linmdp_agents.least_squares import (
    Bounds,
    FittedPolicy,
    LinearFit,
    StepFunction,
    Tightened,
    linear_fit,
    mapped,
)
from linmdp_agents.least_squares.functions import BySteps, tabulated_if_finite
from linmdp_agents.least_squares.variance import relative_variance
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import RefittingAgent, until_doubled
from linmdp_envs import Policy, Transitions, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.checks import setting


@dataclass
class Hyrule(RefittingAgent):
    """Variance-weighted optimism, with an upper Q that only falls and a lower Q that only rises.

    `bonus` is in the units of `LSVIUCB`'s. No tuple counts for more than `max_weight`.

    Tan, Fan and Wei (2024), Algorithm 2, https://arxiv.org/abs/2408.04526
    """

    bonus: float = setting(0.2, checks.number, 0)
    ridge: float = setting(0.01, checks.positive)
    max_weight: float = setting(3.0, checks.number, 1)
    role = Traits(needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        fit, rounds = linear_fit(loop.features, self.ridge, self.stationary), self.rounds(loop)
        upper = lower = weights = None
        for tuples in _doubling_batches(loop.offline):
            fit.add(tuples, weights=weights)
            upper, lower, weights = self._update(fit, loop.bounds, upper, lower)
        while loop.remaining:
            upper, lower, weights = self._update(fit, loop.bounds, upper, lower)
            for tuples in until_doubled(loop, upper, fit, rounds):
                fit.add(tuples, weights=weights)
        return fit.sweep(loop.bounds)

    def _update(
        self, fit: LinearFit, bounds: Bounds, upper: FittedPolicy | None, lower: FittedPolicy | None
    ) -> tuple[FittedPolicy, FittedPolicy, StepFunction]:
        upper = fit.sweep(bounds, self.bonus, adjust=Tightened(fit.features, np.minimum, upper))
        lower = fit.sweep(bounds, -self.bonus, adjust=Tightened(fit.features, np.maximum, lower))
        return upper, lower, self._weights(fit, upper, lower)

    def _weights(self, fit: LinearFit, upper: FittedPolicy, lower: FittedPolicy) -> StepFunction:
        """R_h^2 over the variance of the upper V, padded while the two Qs are far apart."""
        steps = []
        for h, width in enumerate(upper.bounds.widths):
            variance = relative_variance(fit, h, upper.value, upper.bounds)
            steps.append(
                mapped(partial(self._weight, width), variance, upper.steps[h], lower.steps[h])
            )
        return tabulated_if_finite(BySteps(steps), fit.features)

    def _weight(self, width: float, variance: Floats, upper: Floats, lower: Floats) -> Floats:
        padding = np.clip((upper - lower) / width, 0, 1) ** 2
        weights: Floats = 1 / (variance + padding).clip(1 / self.max_weight, 1)
        return weights


def _doubling_batches(log: Transitions | None) -> Iterator[Transitions]:
    """The log as if it had been played: 1, 2, 4, ... tuples per step at a time."""
    steps = [] if log is None else [tuples for _, tuples in log.by_step()]
    for power in range(max(map(len, steps), default=0).bit_length()):
        yield Transitions.concatenate([x[2**power - 1 : 2 ** (power + 1) - 1] for x in steps])
