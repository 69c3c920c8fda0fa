"""The ridge sweep as one compiled kernel, for models small enough to sweep every state."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.least_squares import kernels
from linmdp_agents.least_squares.backups import (
    Adjustment,
    Backup,
    Follow,
    Noise,
    Perturbed,
    Softmax,
    StepQ,
    maximum,
)
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import StepFunction, Table, as_table
from linmdp_agents.least_squares.gram import Gram, gram_class
from linmdp_agents.least_squares.history import Tightened
from linmdp_agents.least_squares.points import Points, WeightedPoints, all_points
from linmdp_agents.least_squares.policies import FittedPolicy, TabulatedPolicy
from linmdp_agents.least_squares.regression import Target
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Units
from linmdp_agents.least_squares.sweep import LinearFit
from linmdp_envs import Features, Policy, Transitions, checks
from linmdp_envs.arrays import Floats, at_step, frozen
from linmdp_envs.available import among
from linmdp_envs.policies import TIE_TOLERANCE, tabulate

#: Rank-one updates per step before all is recomputed from the exact counts, lest rounding build up.
_UPDATES_BEFORE_REFRESH = 1000
#: A batch of more tuples per step than this is cheaper to absorb by recomputing.
_LARGE_BATCH = 16
_NOTHING = np.zeros(0)
_NO_LIMIT = np.zeros((0, 0))
_NO_TABLE = np.zeros((0, 0, 0))
_ALL_ALLOWED = np.zeros((0, 0, 0), np.bool_)
_NO_POLICY = frozen(np.zeros((0, 0, 0)))


class FusedFit(LinearFit):
    """It can be `stationary` only if the features are too. Its arrays then have a single step."""

    sweeps_every_state = True

    def __init__(self, features: Features, ridge: float, stationary: bool = False) -> None:
        super().__init__(features, ridge, stationary)
        (horizon, n_states, n_actions), dim = features.shape, features.dim
        checks.fits_in_memory("the Gram matrices", 24 * (1 if stationary else horizon) * dim**2)
        table = np.array([features.at(h) for h in range(1 if features.stationary else horizon)])
        steps = 1 if stationary else horizon
        self._points = [all_points(features, h) for h in range(horizon + 1)]
        # Pairs are numbered a * S + s throughout, as the kernels want them.
        self._phi = table.transpose(0, 2, 1, 3).copy().reshape(len(table), -1, dim)
        self._phi_by_coordinate = np.ascontiguousarray(self._phi.transpose(0, 2, 1))
        self._counts = np.zeros((steps, n_states * n_actions))
        # Column s' sums the features that led to s'; the last two sum phi * r and phi.
        self._sums = np.zeros((steps, dim, n_states + 2))
        self._whiteners = np.zeros((steps, dim, dim))
        # Empty until first needed, so that agents with no bonus never pay for it.
        self._leverage = np.zeros((0, n_states * n_actions))
        self._updates_left = 0
        self._grams: dict[int, Gram] = {}

    def gram(self, h: int) -> Gram:
        if (h := h % len(self._counts)) not in self._grams:
            self._grams[h] = _gram(self._points[h], self._counts[h], self.ridge, self.survey.units)
        return self._grams[h]

    def log_dets(self) -> Floats:
        self._refresh()
        log_dets = -2 * np.log(self._whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return log_dets.repeat(self.features.horizon) if self.stationary else log_dets  # type: ignore[no-any-return]

    def leverage(self, h: int | None = None) -> Table:
        self._refresh(with_leverage=True)
        rows = self._leverage if h is None else at_step(self._leverage, h)[None]
        return Table(rows.reshape(len(rows), self.features.n_actions, -1).swapaxes(1, 2).copy())

    def successors(self, h: int) -> Points:
        return self._points[h + 1]

    def push(self, h: int, mean_feature: Floats) -> WeightedPoints:
        arrived = self._solve(h, mean_feature.copy()) @ at_step(self._sums, h)[:, :-2]
        return WeightedPoints(self._points[h + 1], arrived)

    def occupancy(self, start: WeightedPoints, policy: Policy, step: int) -> WeightedPoints:
        self._refresh()
        states = np.zeros(len(self._points[0]))
        np.add.at(states, start.points.states, start.weights)
        table = self._table_of(policy)
        mass = kernels.occupancy(self._phi, self._sums, self._whiteners, states, table, step)
        return WeightedPoints(self._points[step], mass)

    def _weights(self, target: Target) -> Floats:
        values = np.empty(self._sums.shape[2])
        values[:-2] = target.values_at(self._points[target.h + 1])
        values[-2:] = target.logged, -target.shift
        return self._solve(target.h, at_step(self._sums, target.h) @ values)

    def _solve(self, h: int, vector: Floats) -> Floats:
        self._refresh()
        kernels.solve(at_step(self._whiteners, h), vector)
        return vector

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        size, horizon = len(tuples.step), self.features.horizon
        self._updates_left = 0 if size > _LARGE_BATCH * horizon else self._updates_left - size
        self._grams = {}
        kernels.add(
            self._phi,
            self._phi_by_coordinate,
            self._counts,
            self._sums,
            self._whiteners,
            self._leverage,
            self._updates_left > 0,
            horizon,
            tuples.step,
            tuples.state,
            tuples.action,
            _NOTHING if tuples.reward is None else tuples.reward,
            tuples.next_state,
            tuples.terminated,
            _NOTHING if weights is None else weights,
        )

    def _sweep(
        self,
        bounds: Bounds,
        bonus: float,
        reward: StepFunction | None,
        backup: Backup,
        adjust: Adjustment | None,
        rough: bool,
    ) -> FittedPolicy:
        is_compiled = backup is maximum or type(backup) in (Follow, Softmax)
        if not is_compiled or not (adjust is None or type(adjust) in (Noise, Tightened)):
            return super()._sweep(bounds, bonus, reward, backup, adjust, rough)
        self._refresh(with_leverage=bonus != 0)
        features, shifts = self.features, bounds.centres(self.survey.spans_constant, reward is None)
        rewards, followed, noise = _NO_TABLE, _NO_POLICY, _NO_TABLE
        if reward is not None:
            rewards = for_kernel(as_table(reward, features, len(shifts)))
        if isinstance(backup, Follow):
            followed = frozen(np.ascontiguousarray(self._table_of(backup.policy)))
        if isinstance(adjust, Noise):
            shape = (len(shifts), adjust.samples, features.dim)
            noise = adjust.scale * adjust.rng.standard_normal(shape)[::-1]
        ceiling = floor = _NO_LIMIT
        if isinstance(adjust, Tightened):
            ceiling, floor = _limits(adjust, bounds)
        q, table = np.empty((features.horizon, self._phi.shape[1])), np.empty(features.shape)
        weights = np.empty((len(shifts), features.dim))
        allowed = features.allowed
        kernels.sweep(
            self._phi_by_coordinate,
            self._sums,
            self._whiteners,
            self._leverage,
            rewards,
            bounds.low,
            bounds.high,
            shifts,
            float(bonus),
            noise,
            ceiling,
            floor,
            followed,
            _ALL_ALLOWED if allowed is None else np.array(allowed.swapaxes(1, 2), order="C"),
            backup.temperature if isinstance(backup, Softmax) else 0.0,
            TIE_TOLERANCE,
            q,
            table,
            weights,
        )
        if allowed is not None and len(shifts) < features.horizon:
            table = among(table, allowed)
        if isinstance(adjust, Tightened):  # Its Q is no longer linear.
            return TabulatedPolicy(features, None, bounds, backup, q, table)
        counts = self._counts.copy() if bonus else None
        fitted = (counts, weights, shifts, noise)
        steps = _Steps(features, self.ridge, self.survey.units, *fitted, reward, bonus, bounds)
        return TabulatedPolicy(features, steps, bounds, backup, q, table)

    def _table_of(self, policy: Policy) -> Floats:
        return among(tabulate(policy, self.features.shape), self.features.allowed)

    def _refresh(self, with_leverage: bool = False) -> None:
        if with_leverage and not len(self._leverage):
            self._leverage, self._updates_left = np.empty(self._counts.shape), 0
        if self._updates_left > 0:
            return
        for h in range(len(self._counts)):
            self._whiteners[h] = self.gram(h).whitener
            if len(self._leverage):
                self._leverage[h] = self.gram(h).leverage(self._points[h]).T.ravel()
        self._updates_left = _UPDATES_BEFORE_REFRESH * self.features.horizon


@dataclass(slots=True, eq=False)
class _Steps:
    """What the kernel fitted, from which each step's Q is built when `save` asks for it."""

    features: Features
    ridge: float
    units: Units
    counts: Floats | None
    weights: Floats
    shifts: Floats
    noise: Floats
    reward: StepFunction | None
    bonus: float
    bounds: Bounds

    def __call__(self) -> list[StepFunction]:
        return [self._step(h) for h in range(len(self.weights))]

    def _step(self, h: int) -> StepFunction:
        gram, low, high = None, self.bounds.low[h], self.bounds.high[h]
        if self.counts is not None:
            points = all_points(self.features, h)
            gram = _gram(points, at_step(self.counts, h), self.ridge, self.units)
        estimate = LinearEstimate(self.weights[h], gram)
        q = StepQ(h, estimate, self.shifts[h], self.reward, self.bonus * (high - low), low, high)
        return Perturbed(q, self.noise[h]) if len(self.noise) else q


def for_kernel(table: Floats) -> Floats:
    """Contiguous and writeable, since any other kind of array would be compiled for anew."""
    return table if table.flags.carray else table.copy()


def _limits(adjust: Tightened, bounds: Bounds) -> tuple[Floats, Floats]:
    """The ceiling and the floor of Q, one of which may be the past Q."""
    past = adjust.past
    if not isinstance(past, TabulatedPolicy) or not np.array_equal(past.bounds, bounds):
        return _NO_LIMIT, _NO_LIMIT
    q = past.q_by_action
    return (q, _NO_LIMIT) if adjust.combine is np.minimum else (_NO_LIMIT, q)


def _gram(points: Points, counts: Floats, ridge: float, units: Units) -> Gram:
    sums = points.second_moment(counts.reshape(-1, len(points)).T)
    return gram_class(points.features)(sums, ridge, units)
