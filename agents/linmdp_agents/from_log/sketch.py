"""A light model of a log, for searches that sweep the same data hundreds of times."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.evidence import Evidence
from linmdp_agents.least_squares import (
    FittedPolicy,
    LinearFit,
    Points,
    StepFunction,
    WeightedPoints,
)
from linmdp_agents.least_squares.backups import Backup, maximum
from linmdp_agents.least_squares.bounds import bounds_of_steps
from linmdp_agents.least_squares.functions import Table, tabulated_if_finite
from linmdp_agents.least_squares.sweep import acting
from linmdp_envs import Policy
from linmdp_envs.arrays import Floats
from linmdp_envs.features import FiniteFeatures


@dataclass(frozen=True, eq=False)
class Sketch:
    """The dynamics, as a `fit`, and the `start` distribution."""

    fit: LinearFit
    start: WeightedPoints

    @classmethod
    def of(cls, evidence: Evidence) -> "Sketch":
        """The model itself if its states are numbered, or else a fit to a sample of its data."""
        model = evidence.model
        if isinstance(model.features, FiniteFeatures) or not evidence.n_tuples:
            return cls(model.fit, model.start)
        return cls(evidence.fit_to(*evidence.summary()), model.start)

    def seen(self, h: int) -> Points:
        return self.fit.successors(h - 1) if h else self.start.points

    def pursue(
        self, reward: StepFunction, steps: int, most: float = np.inf, backup: Backup = maximum
    ) -> FittedPolicy:
        """The plan for the first `steps` of a reward, with values of at most `most` in size."""
        if self.fit.sweeps_every_state:
            reward = tabulated_if_finite(reward, self.fit.features, steps)
        if isinstance(reward, Table):
            paid = list(reward.values[:steps])
        else:
            paid = [reward(self.seen(h)) for h in range(steps)]
        lows, highs = np.array([(x.min(initial=0), x.max(initial=0)) for x in paid]).T
        bounds = bounds_of_steps(lows, highs)
        bounds = bounds._replace(low=bounds.low.clip(-most), high=bounds.high.clip(max=most))
        return self.fit.sweep(bounds, reward=reward, backup=backup)

    def value(self, policy: FittedPolicy) -> float:
        """What a plan expects to earn."""
        points, chances = self.start
        return float(chances @ policy.value(points)) if len(points) else 0.0

    def occupancies(self, policy: Policy, steps: int) -> Iterator[tuple[WeightedPoints, Floats]]:
        """For each of the first `steps`, a policy's occupancy and its mean feature."""
        states = self.start
        for h in range(steps):
            occupancy = acting(states, policy)
            mean = occupancy.points.mean(occupancy.weights)
            yield occupancy, mean
            if h + 1 < steps:
                states = self.fit.push(h, mean)
