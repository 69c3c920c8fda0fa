"""The minimum, maximum or sum of all the Q functions that an agent has fitted."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from linmdp_agents.least_squares.backups import StepQ
from linmdp_agents.least_squares.functions import BySteps, StepFunction, Table, as_table
from linmdp_agents.least_squares.gram import DenseGram
from linmdp_agents.least_squares.points import BLOCK_ENTRIES, Points, all_points
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_envs.arrays import Floats
from linmdp_envs.features import Features


@dataclass(frozen=True, eq=False)
class _PastFits:
    """k linear Q functions of one step, stacked so that a point is valued by all at once."""

    combine: np.ufunc
    weights: Floats  # (k, d)
    shifts: Floats  # (k,)
    bonuses: Floats  # (k,)
    whiteners: Floats  # (k, d, d)

    @classmethod
    def of(cls, combine: np.ufunc, q: StepFunction, times: float, past: Self | None) -> Self:
        """The `past` fits, and `times` q."""
        assert isinstance(q, StepQ) and isinstance(q.estimate, LinearEstimate) and q.reward is None
        assert isinstance(q.gram, DenseGram)
        new = (times * q.estimate.weights, times * q.shift, times * q.bonus, q.gram.whitener)
        arrays = [np.array([part]) for part in new]
        if past is not None:
            old = (past.weights, past.shifts, past.bonuses, past.whiteners)
            arrays = [np.concatenate(pair) for pair in zip(old, arrays, strict=True)]
        return cls(combine, *arrays)

    def __call__(self, points: Points) -> Floats:
        size = max(1, BLOCK_ENTRIES // (8 * self.weights.size))
        parts = [
            self._values(phi[start : start + size])
            for _, phi in points.blocks()
            for start in range(0, max(1, len(phi)), size)
        ]
        return points.by_pair(parts)

    def _values(self, phi: Floats) -> Floats:
        k, dim = self.weights.shape
        whitened = (self.whiteners.reshape(-1, dim) @ phi.T).reshape(k, dim, len(phi))
        widths = np.sqrt(np.einsum("kdn,kdn->kn", whitened, whitened))
        q = self.weights @ phi.T + self.shifts[:, None] + self.bonuses[:, None] * widths
        values: Floats = self.combine.reduce(q, axis=0)
        return values


@dataclass(frozen=True, eq=False)
class Tightened:
    """An adjustment under which Q never rises (`np.minimum`) or never falls (`np.maximum`).

    `past` is the result of the sweep before, if any. It is forgotten when the range of values
    changes, since it was a bound only for its own.
    """

    features: Features
    combine: np.ufunc
    past: FittedPolicy | None

    def __call__(self, q: StepQ) -> StepFunction:
        past = self.past
        if past and (past.bounds.low[q.h], past.bounds.high[q.h]) != (q.low, q.high):
            past = None
        if self.features.n_states:
            points = all_points(self.features, q.h)
            return Table(
                (self.combine(q(points), past.q_function(points)) if past else q(points))[None]
            )
        earlier = past.steps[q.h] if past else None
        assert earlier is None or isinstance(earlier, _PastFits)
        return _PastFits.of(self.combine, q, 1.0, earlier)


class RunningSum:
    """The sum of past Q functions, each times a weight for each step."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._table: Floats | float = 0.0
        self._steps: list[_PastFits | None] = [None] * features.horizon

    def add(self, fitted: FittedPolicy, weights: Floats) -> StepFunction:
        """Add a sweep's Q, and return the sum so far."""
        features = self._features
        if features.n_states:
            q = as_table(fitted.q_function, features, features.horizon)
            self._table = table = self._table + weights[:, None, None] * q
            return Table(table)
        terms = zip(fitted.steps, weights, self._steps, strict=True)
        steps = [_PastFits.of(np.add, q, weight, past) for q, weight, past in terms]
        self._steps = [*steps]
        return BySteps(steps)
