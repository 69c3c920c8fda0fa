"""Fits in plain NumPy, whose cost follows the states seen, and the choice among fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from linmdp_agents.least_squares.discounted import DiscountedFit
from linmdp_agents.least_squares.functions import StepFunction, zero
from linmdp_agents.least_squares.fused import FusedFit
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.kernel_fit import KernelFit
from linmdp_agents.least_squares.points import Points, WeightedPoints, row_blocks
from linmdp_agents.least_squares.regression import Regressor, Samples, Target
from linmdp_agents.least_squares.ridge import Ridge
from linmdp_agents.least_squares.sweep import Fit, LinearFit
from linmdp_envs import Features, Outcome, Transitions
from linmdp_envs.arrays import Floats

_Part = tuple[int, Transitions, Floats | None]


class StepwiseFit(Fit):
    """A regressor of any kind for each step."""

    def __init__(
        self, features: Features, regressors: Sequence[Regressor], stationary: bool, balanced: bool
    ) -> None:
        super().__init__(features, stationary)
        steps = range(1 if stationary else features.horizon)
        self._samples = [Samples(features, h, balanced) for h in steps]
        self.regressors = regressors

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        if self.stationary:
            self.survey.check_stationary(tuples.state)
            self.survey.check_stationary(tuples.next_state[~tuples.terminated])
        for h, part, part_weights in _by_step(self, tuples, weights, self.stationary):
            self._samples[h].add(replace(part, weight=part_weights), offline)

    def _fit(self, target: Target) -> StepFunction:
        samples = self._samples[target.h % len(self._samples)]
        if not len(samples):
            return zero
        varies = self.stationary and not self.survey.stationary
        return self.regressors[target.h].fit(samples.batch(target, varies))


class RidgeFit(LinearFit):
    """Ridge regression. If `balanced`, offline and online data weigh half each.

    A stationary fit keeps its data once if the features too are the same at every step.
    """

    def __init__(
        self,
        features: Features,
        ridge: float,
        stationary: bool = False,
        balanced: bool = False,
        norm_bound: float | None = None,
    ) -> None:
        super().__init__(features, ridge, stationary)
        self._balanced, self._norm_bound = balanced, norm_bound
        self._begin(shared=stationary and features.stationary)

    def gram(self, h: int) -> Gram:
        return self.regressors[h].gram

    def successors(self, h: int) -> Points:
        return self.regressors[h].successors.at_step(h + 1)

    def push(self, h: int, mean_feature: Floats) -> WeightedPoints:
        points, weights = self.regressors[h].push(mean_feature)
        return WeightedPoints(points.at_step(h + 1), weights)

    def _begin(self, shared: bool) -> None:
        horizon, self._shared = self.features.horizon, shared
        settings = (self.ridge, self.survey, shared, self._balanced, self._norm_bound)
        distinct = [Ridge(self.features, h, *settings) for h in range(1 if shared else horizon)]
        self.regressors = distinct * (horizon if shared else 1)
        # What was shared on trust, in case a later state shows that the features do vary.
        self._trusted: list[tuple[Transitions, bool, Floats | None]] = []

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        batches = [(tuples, offline, weights)]
        if self._shared and self.features.provisional:
            for rows in row_blocks(len(tuples), self.features):
                self.survey.check_stationary(tuples.state[rows])
                self.survey.check_stationary(tuples.next_state[rows][~tuples.terminated[rows]])
            self._trusted += batches
            if not self.survey.stationary:
                batches = self._trusted
                self._begin(shared=False)
        for batch, is_offline, batch_weights in batches:
            for h, part, part_weights in _by_step(self, batch, batch_weights, self._shared):
                self.regressors[h].add(part, is_offline, part_weights)

    def _weights(self, target: Target) -> Floats:
        return self.regressors[target.h].weights(target)


def _by_step(
    fit: Fit, tuples: Transitions, weights: Floats | None, shared: bool = False
) -> Iterator[_Part]:
    """The tuples that each step's regressor is to get, once the survey has seen them."""
    horizon = fit.features.horizon
    if fit.stationary:
        groups = [(h, np.arange(len(tuples))) for h in range(1 if shared else horizon)]
    else:
        order = np.argsort(tuples.step, kind="stable")
        edges = np.bincount(tuples.step).cumsum()
        groups = list(enumerate(np.split(order, edges[:-1])))
    for h, rows in groups:
        if not len(part := tuples[rows]):
            continue
        if h == horizon - 1 and not shared:
            part = replace(part, outcome=np.full(len(part), Outcome.TIMED_OUT))
        for block in row_blocks(len(part), fit.features):
            fit.survey.see(h, part.state[block])
        yield h, part, None if weights is None else weights[rows]


def discounted_fit(
    features: Features,
    ridge: float,
    gamma: float | None,
    regressor: Regressor | None = None,
    balanced: bool = False,
) -> DiscountedFit:
    kind = KernelFit if features.from_data else DiscountedFit
    return kind(features, ridge, gamma, regressor, balanced)


def _is_fused(features: Features, of_a_log: bool) -> bool:
    """On larger problems it is faster to visit only the states seen, or to keep only a diagonal."""
    if features.one_hot:
        return features.dim <= 100
    if features.n_states is None:
        return False
    # Up to 10,000 states, a run scores each policy at all of them, and so visits them anyway.
    is_small = math.prod(features.shape) * features.dim <= 2**25
    return features.n_states <= (10_000 if is_small and not of_a_log else 2000)


def linear_fit(
    features: Features,
    ridge: float,
    stationary: bool | None = False,
    gamma: float | None = None,
    *,
    of_a_log: bool = False,
) -> LinearFit:
    """An empty ridge fit, of the kind that is fastest for these features.

    If `stationary`, every step's regression reads the tuples of all steps; None leaves that to
    the problem. With a discount `gamma`, which kernel features imply, there is one Q for all steps.
    For kernel features, the ridge is chosen from the data, and `ridge` is the least that it may be.
    `of_a_log` says that its policies will be asked about the data's states, and not about all.
    """
    if features.is_discounted(gamma):
        return discounted_fit(features, ridge, gamma)
    stationary = features.pools(stationary)
    if _is_fused(features, of_a_log) and (features.stationary or not stationary):
        return FusedFit(features, ridge, stationary)
    return RidgeFit(features, ridge, stationary)
