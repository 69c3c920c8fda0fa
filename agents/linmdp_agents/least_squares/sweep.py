"""The backward sweep of regressions, of which every value-based agent here is made."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from linmdp_agents.least_squares.backups import (
    Adjustment,
    Backup,
    StepQ,
    backed_up,
    maximum,
)
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import BySteps, StepFunction, at_tuples
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.points import Points, WeightedPoints
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.regression import StateFunction, Target
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Survey
from linmdp_envs import Features, Outcome, Transitions, checks
from linmdp_envs.arrays import Floats


class Fit(ABC):
    """The data so far, in the form that sweeps need.

    If `stationary`, the problem is taken not to change with the step, and every step's regression
    reads the tuples of all steps.
    """

    def __init__(self, features: Features, stationary: bool) -> None:
        self.features, self.stationary, self.survey = features, stationary, Survey(features)
        self._has_rewards = True

    def add(
        self,
        tuples: Transitions | None,
        weights: StepFunction | Floats | None = None,
        *,
        offline: bool = False,
    ) -> None:
        """Add data, if there are any. In a linear fit, each tuple may count `weights` times."""
        if tuples is None:
            return
        if tuples.reward is None:
            self._has_rewards = False
        if callable(weights):
            # Tuples that share a regression must be weighed in one step's units.
            placed = replace(tuples, step=0 * tuples.step) if self.stationary else tuples
            weights = at_tuples(weights, self.features, placed)
        if weights is not None:
            weights = checks.finite_array("weights", weights, N=len(tuples))
            if (weights < 0).any():
                raise ValueError(f"weights cannot be negative, got {weights.min():g}")
        if tuples.weight is not None:
            weights = tuples.weight if weights is None else weights * tuples.weight
        if self.stationary:
            tuples = without_clock(tuples, self.features.horizon)
        self._add(tuples, offline, weights)

    def sweep(
        self,
        bounds: Bounds,
        bonus: float = 0.0,
        *,
        reward: StepFunction | None = None,
        backup: Backup = maximum,
        adjust: Adjustment | None = None,
        rough: bool = False,
    ) -> FittedPolicy:
        """Backwards, Q_h = adjust(Fit_h(r + V_(h+1)) + bonus * R_h * b_h) and V_h = backup(Q_h).

        r is the logged reward, unless a `reward` is given, which is then added exactly. `bounds`
        of fewer than H steps end the problem there, and the policy is uniform afterwards.
        With a discount it iterates to a fixed point instead, or only part of the way if `rough`.
        """
        if reward is None:
            self.require_rewards()
        if (steps := len(bounds.low) - 1) > self.features.horizon:
            raise ValueError(
                f"bounds has {steps} steps, but the horizon is {self.features.horizon}"
            )
        return self._sweep(bounds, bonus, reward, backup, adjust, rough)

    def require_rewards(self) -> None:
        """Refuse data without rewards."""
        if not self._has_rewards:
            raise ValueError("the log has no rewards, so only reward-free agents can use it")

    def _sweep(
        self,
        bounds: Bounds,
        bonus: float,
        reward: StepFunction | None,
        backup: Backup,
        adjust: Adjustment | None,
        rough: bool,
    ) -> FittedPolicy:
        logged = reward is None
        shifts = bounds.centres(self.survey.spans_constant, logged)
        steps: list[StepFunction] = []
        next_value = estimate = None
        for h in reversed(range(len(shifts))):
            low, high = bounds.low[h], bounds.high[h]
            estimate = self._fit(Target(h, next_value, logged, shifts[h], estimate))
            q = StepQ(h, estimate, shifts[h], reward, bonus * (high - low), low, high)
            steps.append(adjust(q) if adjust else q)
            next_value = partial(_value, steps[-1], backup, low, high)
        return FittedPolicy(self.features, steps[::-1], bounds, backup)

    @abstractmethod
    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None: ...

    @abstractmethod
    def _fit(self, target: Target) -> StepFunction: ...


class LinearFit(Fit):
    """A fit by ridge regression, with the Gram matrices L_h that exploration needs."""

    #: Whether a sweep ranges over all states, so that it is fastest when it is given tables.
    sweeps_every_state = False

    def __init__(self, features: Features, ridge: float, stationary: bool = False) -> None:
        self.ridge = checks.positive("ridge", ridge)
        Fit.__init__(self, features, stationary)

    @abstractmethod
    def gram(self, h: int) -> Gram:
        """L_h"""

    @abstractmethod
    def successors(self, h: int) -> Points:
        """Points of step h + 1, among which are all that the data of step h lead to."""

    @abstractmethod
    def push(self, h: int, mean_feature: Floats) -> WeightedPoints:
        """The adjoint of `regress`: where mass of step h with this mean feature is, one step on."""

    @abstractmethod
    def _weights(self, target: Target) -> Floats: ...

    def _fit(self, target: Target) -> StepFunction:
        return LinearEstimate(self._weights(target), self.gram(target.h))

    def log_dets(self) -> Floats:
        """(H,): log det L_h."""
        return np.array([self.gram(h).log_det() for h in range(self.features.horizon)])

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        """(H, n, d): draws from N(0, L_h^-1)."""
        return np.array([self.gram(h).sample(rng, n) for h in range(self.features.horizon)])

    def leverage(self, h: int | None = None) -> StepFunction:
        """phi' L_h^-1 phi, which is b_h^2: at every step, or for use at step `h` alone."""
        if h is not None:
            return self.gram(h).leverage
        return BySteps([self.leverage(step) for step in range(self.features.horizon)])

    def regress(self, h: int, next_value: StateFunction, at_end: float = 0.0) -> StepFunction:
        """Fit_h of a function of the next state, which is `at_end` after an ending."""
        target = Target(h, lambda points: next_value(points) - at_end, shift=-at_end)
        return LinearEstimate(self._weights(target), None)

    def reward_weights(self, h: int, shift: float = 0.0) -> Floats:
        """(d,): the weights of Fit_h(r - shift)."""
        return self._weights(Target(h, None, True, shift))


def without_clock(tuples: Transitions, horizon: int) -> Transitions:
    """The tuples as any step sees them: an episode that only ran out of time goes on."""
    return replace(tuples, outcome=Outcome.ENDED * tuples.ended(horizon))


def _value(q: StepFunction, backup: Backup, low: float, high: float, points: Points) -> Floats:
    return backed_up(backup, points, q(points), low, high)
