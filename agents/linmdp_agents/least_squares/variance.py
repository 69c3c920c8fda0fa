"""Estimated variances, and the regressions that are weighted by them."""

from dataclasses import replace
from functools import cache

import numpy as np

from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import StepFunction, at_tuples, mapped, zero
from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.regression import StateFunction, Target
from linmdp_agents.least_squares.ridge import LinearEstimate, Ridge
from linmdp_agents.least_squares.sweep import Fit, LinearFit
from linmdp_envs import Transitions
from linmdp_envs.arrays import Floats


def relative_variance(
    fit: LinearFit, h: int, value: StateFunction | None, bounds: Bounds
) -> StepFunction:
    """The variance of V(s'), as a share of R_h^2: Fit_h(V^2) - Fit_h(V)^2, for V scaled to [0, 1].

    A tuple weighted by the inverse of this counts for as many tuples of the worst variance.
    """
    if value is None or h + 1 == fit.features.horizon:
        return zero
    low, width = bounds.low[h + 1], bounds.widths[h]
    at_end = min(max(-low / width, 0.0), 1.0)

    @cache  # Both regressions read it at the same points.
    def scaled(points: Points) -> Floats:
        shares: Floats = (value(points) - low) / width
        return shares

    second = fit.regress(h, lambda points: scaled(points) ** 2, at_end**2)
    return mapped(_variance, second, fit.regress(h, scaled, at_end))


def _variance(second_moment: Floats, mean: Floats) -> Floats:
    variance: Floats = np.minimum(second_moment, 1) - np.minimum(np.maximum(mean, 0), 1) ** 2
    return np.maximum(variance, 0)


class VarianceWeightedFit(Fit):
    """A tuple weighs R_h^2 over the variance of its V(s'), or over one reward's width squared.

    Variances come from `plain`, which must hold the same data. V is that of the sweep in progress,
    or of an `earlier` one.
    """

    def __init__(
        self, plain: LinearFit, bounds: Bounds, earlier: FittedPolicy | None = None
    ) -> None:
        super().__init__(plain.features, plain.stationary)
        self.survey, self._plain, self._bounds, self._earlier = plain.survey, plain, bounds, earlier
        self._data: list[Transitions] = []

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        self._data.append(tuples)

    def _fit(self, target: Target) -> LinearEstimate:
        features, h = self.features, target.h
        value = self._earlier.value if self._earlier else target.next_value
        variance = relative_variance(self._plain, h, value, self._bounds)
        floor = (features.horizon - h) ** -2.0
        regression = Ridge(features, h, self._plain.ridge, self.survey)
        for tuples in self._data:
            mine = tuples if self.stationary else tuples[tuples.step == h]
            mine = replace(mine, step=np.full_like(mine.step, h))
            counts = 1.0 if mine.weight is None else mine.weight
            regression.add(mine, False, counts / at_tuples(variance, features, mine).clip(floor))
        return LinearEstimate(regression.weights(target), regression.gram)
