"""Where new episodes would go, by the log's estimate, and what they would add to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.design import Covariances
from linmdp_agents.from_log.regressions import Regressions
from linmdp_agents.least_squares import FittedPolicy, Points, StepFunction, StepQ, WeightedPoints
from linmdp_agents.least_squares.bounds import bounds_of_steps
from linmdp_agents.least_squares.functions import BySteps
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.points import points_of
from linmdp_envs.arrays import Floats, States
from linmdp_envs.transitions import is_indexed

#: In episodes: small, so that a first visit counts for much more than a second.
_FLOOR = 0.1
_MOST_TYPICAL_STATES = 1000


class Outlook:
    """What the log never tried is taken to lead to a typical state of the next step."""

    def __init__(self, regressions: Regressions) -> None:
        self.regressions, problem = regressions, regressions.problem
        self.horizon = problem.horizon
        self._space = Covariances(problem.features, regressions.fit.survey.units, _FLOOR)
        features, logged = problem.features, _sample(problem.tuples.state)
        self._typical: list[WeightedPoints] = []
        self._anywhere: list[Points] = []
        for h, step in enumerate(regressions.steps):
            states, shares = _sample(step.tuples.state) if len(step.rows) else logged
            self._typical.append(WeightedPoints(points_of(features, h, states), shares))
            # A vector of one step may mean nothing at another.
            timeless = features.stationary or is_indexed(states)
            self._anywhere.append(points_of(features, h, logged[0] if timeless else states))

    def grams(self, added: Floats) -> list[Gram]:
        """The Gram matrix of each step, with the sums of phi phi' of new episodes `added`."""
        steps = self.regressions.steps
        if self.regressions.problem.stationary:
            pooled = added.sum(axis=0)
            if steps[0] is steps[-1]:
                return [self._space.gram(steps[0].gram.sums + pooled)] * self.horizon
        return [self._space.gram(s.gram.sums + more) for s, more in zip(steps, added, strict=True)]

    def plan(self, rewards: Sequence[StepFunction], anywhere: bool = False) -> FittedPolicy:
        """The policy that earns most of some rewards, none of which is negative.

        With `anywhere`, what was never tried leads to the best of all logged states instead.
        """
        regressions, onwards = self.regressions, 0.0
        highs = np.array([self._largest(h, reward) for h, reward in enumerate(rewards)])
        bounds = bounds_of_steps(0 * highs, highs)

        def adjust(q: StepQ) -> StepFunction:
            nonlocal onwards
            completed = _GoingOn(q, regressions.steps[q.h].support, onwards)
            points, weights = self._typical[q.h]
            points = self._anywhere[q.h] if anywhere else points
            values = completed(points)[:, regressions.problem.actions].max(axis=1)
            onwards = float(np.clip(values.max() if anywhere else weights @ values, q.low, q.high))
            return completed

        reward = BySteps(rewards)
        return regressions.fit.sweep(bounds, reward=reward, backup=regressions.best, adjust=adjust)

    def covariances(self, policy: FittedPolicy) -> Floats:
        """For each step, E[phi phi'] under a policy, in the form that `grams` takes."""
        regressions, covariances = self.regressions, []
        parts = [regressions.problem.start]
        for h, step in enumerate(regressions.steps):
            acted = [
                WeightedPoints(points, weights[:, None] * policy.chances(points))
                for points, weights in parts
                if len(points)
            ]
            covariances.append(sum(self._space.estimate(part) for part in acted))
            if h + 1 < self.horizon:
                feature = np.sum([step.support.covered_feature(*part) for part in acted], axis=0)
                lost = sum((mass * step.support(points)).sum() for points, mass in acted)
                points, weights = regressions.fit.push(h, feature)
                # Regression on few rows can multiply mass, step after step.
                weights = weights / max(1.0, np.abs(weights).sum() / 2, weights.sum())
                typical, chances = self._typical[h + 1]
                lost = np.clip(lost, 0, max(0.0, 1 - weights.sum()))
                parts = [WeightedPoints(points, weights), WeightedPoints(typical, lost * chances)]
        return np.array(covariances)

    def _largest(self, h: int, reward: StepFunction) -> float:
        sets = (self.regressions.points(h), self._typical[h].points, self._anywhere[h])
        return max(float(reward(points).max()) for points in sets if len(points))


def _sample(states: States) -> tuple[States, Floats]:
    """Few enough states to stand for all, with their shares."""
    if is_indexed(states):
        states, counts = np.unique(states, return_counts=True)
        return states, counts / counts.sum()
    states = states[np.random.default_rng(0).permutation(len(states))[:_MOST_TYPICAL_STATES]]
    return states, np.full(len(states), 1 / len(states))


@dataclass(frozen=True, eq=False)
class _GoingOn:
    q: StepQ
    unsupported: StepFunction
    onwards: float

    def __call__(self, points: Points) -> Floats:
        return self.q(points) + self.onwards * self.unsupported(points)
