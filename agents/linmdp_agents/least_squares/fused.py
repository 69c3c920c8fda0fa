"""The ridge sweep as one compiled kernel, for models small enough to sweep every state."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from linmdp_agents.least_squares import kernels
from linmdp_agents.least_squares.backups import (
    Adjustment,
    Backup,
    Bonuses,
    Follow,
    Noise,
    Softmax,
    maximum,
)
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import StepFunction, Table, as_table
from linmdp_agents.least_squares.gram import Gram, gram_class
from linmdp_agents.least_squares.history import Tightened
from linmdp_agents.least_squares.points import Points, WeightedPoints, all_points
from linmdp_agents.least_squares.policies import FittedPolicy, TabulatedPolicy
from linmdp_agents.least_squares.regression import Target
from linmdp_agents.least_squares.sweep import LinearFit
from linmdp_envs import Features, Outcome, Transitions, checks
from linmdp_envs.arrays import Choices, Codes, Floats, at_step, frozen
from linmdp_envs.available import among
from linmdp_envs.policies import tabulate
from linmdp_envs.transitions import Outcomes

#: Rank-one updates per step before all is recomputed from the exact counts, lest rounding build up.
_UPDATES_BEFORE_REFRESH = 1000
#: A batch of more tuples per step than this is cheaper to absorb by recomputing.
_LARGE_BATCH = 16
_NOTHING = np.zeros(0)
_LOGGED = np.zeros((0, 0, 0))


class Loan(NamedTuple):
    """A fit's arrays, for compiled code that sweeps it and adds an episode to it, many times."""

    episodes: int
    #: The arguments of `kernels.sweep`: its inputs, each episode's noise, and what it fills.
    to_sweep: tuple[Any, ...]
    noise: Floats | None
    outputs: tuple[Floats, Codes, Floats]
    #: The arguments of `kernels.add` before the tuples, and an episode's outcomes and weights.
    to_add: tuple[Any, ...]
    after_tuples: tuple[Outcomes, Floats]


class FusedFit(LinearFit):
    """It can be `stationary` only if the features are too. Its arrays then have a single step."""

    sweeps_every_state = True

    def __init__(self, features: Features, ridge: float, stationary: bool = False) -> None:
        super().__init__(features, ridge, stationary)
        horizon, n_states, n_actions = self._shape = features.shape
        dim = features.dim
        checks.fits_in_memory("the Gram matrices", 24 * (1 if stationary else horizon) * dim**2)
        table = np.array([features.at(h) for h in range(1 if features.stationary else horizon)])
        steps = 1 if stationary else horizon
        self._points = [all_points(features, h) for h in range(horizon + 1)]
        # Pairs are numbered a * S + s throughout, as the kernels want them.
        self._phi = table.transpose(0, 2, 1, 3).copy().reshape(len(table), -1, dim)
        coordinates = dim + -dim % kernels.BLOCK
        self._phi_by_coordinate = _aligned_zeros(len(table), coordinates, n_states * n_actions)
        self._phi_by_coordinate[:, :dim] = self._phi.transpose(0, 2, 1)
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
            sums = self._points[h].second_moment(self._counts[h].reshape(-1, self._shape[1]).T)
            self._grams[h] = gram_class(self.features)(sums, self.ridge, self.survey.units)
        return self._grams[h]

    def log_dets(self) -> Floats:
        self._refresh()
        log_dets = -2 * np.log(self._whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return log_dets.repeat(self.features.horizon) if self.stationary else log_dets  # type: ignore[no-any-return]

    def draws(self, rng: np.random.Generator, n: int) -> Floats:
        self._refresh()
        return rng.standard_normal((self._shape[0], n, self.features.dim)) @ self._whiteners

    def leverage(self, h: int | None = None) -> Table:
        self._refresh(with_leverage=True)
        rows = self._leverage if h is None else at_step(self._leverage, h)[None]
        return Table(rows.reshape(len(rows), self.features.n_actions, -1).swapaxes(1, 2).copy())

    def successors(self, h: int) -> Points:
        return self._points[h + 1]

    def push(self, h: int, mean_feature: Floats) -> WeightedPoints:
        arrived = self._solve(h, mean_feature) @ at_step(self._sums, h)[:, :-2]
        return WeightedPoints(self._points[h + 1], arrived)

    def _weights(self, target: Target) -> Floats:
        values = np.empty(self._sums.shape[2])
        values[:-2] = target.values_at(self._points[target.h + 1])
        values[-2:] = target.logged, -target.shift
        return self._solve(target.h, at_step(self._sums, target.h) @ values)

    def _solve(self, h: int, vector: Floats) -> Floats:
        self._refresh()
        whitener = at_step(self._whiteners, h)
        return (whitener @ vector) @ whitener

    def lend(self, most: int, bounds: Bounds, bonus: float, adjust: Noise | Bonuses | None) -> Loan:
        """The arrays for `most` episodes, or those before the next refresh. All must be added."""
        self.require_rewards()
        horizon, noise = self._shape[0], adjust if type(adjust) is Noise else None
        to_sweep = self._to_sweep(bounds, bonus, None, maximum, adjust)
        times = min(most, math.ceil(self._updates_left / horizon))
        self._updates_left, self._grams = self._updates_left - times * horizon, {}
        # Pooled steps know no clock, as in `Fit.add`.
        outcome = np.full(horizon, Outcome.CONTINUES)
        outcome[-1] = Outcome.CONTINUES if self.stationary else Outcome.TIMED_OUT
        draws = self._noise(noise, times, horizon) if noise else None
        outputs = self._outputs()
        return Loan(times, to_sweep, draws, outputs, self._to_add(True), (outcome, _NOTHING))

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        size, horizon = len(tuples.step), self.features.horizon
        self._updates_left = 0 if size > _LARGE_BATCH * horizon else self._updates_left - size
        self._grams = {}
        if not tuples.step.flags.writeable:  # A dataset's columns would be compiled for anew.
            tuples = tuples[np.arange(size)]
        kernels.add(  # type: ignore[call-arg]
            *self._to_add(update_factors=self._updates_left > 0),
            tuples.step,
            tuples.state,
            tuples.action,
            _NOTHING if tuples.reward is None else tuples.reward,
            tuples.next_state,
            tuples.outcome if tuples.has_next is None else Outcome.ENDED * tuples.terminated,
            _NOTHING if weights is None else weights,
        )

    def _to_add(self, update_factors: bool) -> tuple[Any, ...]:
        """The arguments of `kernels.add` that come before the tuples."""
        sums = self._counts, self._sums, self._whiteners, self._leverage
        return self._phi, self._phi_by_coordinate, *sums, update_factors, self._shape[0]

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
        if not is_compiled or not (adjust is None or type(adjust) in (Bonuses, Noise, Tightened)):
            return super()._sweep(bounds, bonus, reward, backup, adjust, rough)
        steps = len(bounds.low) - 1
        to_sweep = self._to_sweep(bounds, bonus, reward, backup, adjust)
        noise = self._noise(adjust, 1, steps)[0] if type(adjust) is Noise else None
        q, codes, mixed = self._outputs()
        first_row = kernels.sweep(*to_sweep, noise, q, codes, mixed)  # type: ignore[call-arg]
        if steps < len(q):  # The policy is uniform from there on.
            q[steps:], allowed = 0.0, self.features.allowed
            chances = np.full((1, self._shape[2]), 1 / self._shape[2])
            if allowed is not None:
                chances = among(chances, np.broadcast_to(allowed, self._shape)[steps:])
            shape, chances = chances.shape[:-1], chances.reshape(-1, self._shape[2])
            first_row -= len(chances)
            mixed[first_row : first_row + len(chances)] = chances
            codes[steps:] = np.arange(len(chances)).reshape(shape) + (first_row - len(mixed))
        choices = Choices(codes, frozen(mixed[first_row:]))
        return TabulatedPolicy(self.features, bounds, backup, q, choices)

    def _to_sweep(
        self,
        bounds: Bounds,
        bonus: float,
        reward: StepFunction | None,
        backup: Backup,
        adjust: Adjustment | None,
    ) -> tuple[Any, ...]:
        """The arguments of `kernels.sweep` that come before the noise."""
        self._refresh(with_leverage=bonus != 0 or type(adjust) is Bonuses)
        features, shifts = self.features, bounds.centres(self.survey.spans_constant, reward is None)
        followed, allowed = None, features.allowed
        if type(backup) is Follow:
            table = among(tabulate(backup.policy, self._shape), allowed)
            followed = frozen(np.ascontiguousarray(table))
        return (
            self._phi_by_coordinate,
            self._sums,
            self._whiteners,
            self._leverage,
            _LOGGED if reward is None else _for_kernel(as_table(reward, features, len(shifts))),
            bounds.low,
            bounds.high,
            shifts,
            adjust.by_step if type(adjust) is Bonuses else _at_every_step(float(bonus)),
            _limit(adjust, bounds) if type(adjust) is Tightened else None,
            None if allowed is None else np.array(allowed.swapaxes(1, 2), order="C"),
            followed,
            float(backup.temperature) if type(backup) is Softmax else None,
        )

    def _noise(self, noise: Noise, sweeps: int, steps: int) -> Floats:
        """(sweeps, steps, M, d), drawn from the last step to the first, as by any other fit."""
        shape = (sweeps, steps, noise.samples, self.features.dim)
        return noise.scale * noise.rng.standard_normal(shape)[:, ::-1]

    def _outputs(self) -> tuple[Floats, Codes, Floats]:
        """The arrays that `kernels.sweep` fills."""
        horizon, n_states, n_actions = self._shape
        q = np.empty((horizon, n_actions * n_states))
        codes = np.empty((horizon, n_states), np.int32)
        return q, codes, np.empty((horizon * n_states, n_actions))

    def _refresh(self, with_leverage: bool = False) -> None:
        if with_leverage and not len(self._leverage):
            self._leverage, self._updates_left = np.empty(self._counts.shape), 0
        if self._updates_left > 0:
            return
        are_alike = self.features.stationary and not self._counts.any()
        for h in range(1 if are_alike else len(self._counts)):
            steps = slice(None) if are_alike else h
            self._whiteners[steps] = self.gram(h).whitener
            if len(self._leverage):
                self._leverage[steps] = self.gram(h).leverage(self._points[h]).T.ravel()
        self._updates_left = _UPDATES_BEFORE_REFRESH * self.features.horizon


def _for_kernel(table: Floats) -> Floats:
    """Contiguous and writeable, since any other kind of array would be compiled for anew."""
    return table if table.flags.carray else table.copy()


@lru_cache(maxsize=16)
def _at_every_step(bonus: float) -> Floats:
    return np.array([bonus])


def _aligned_zeros(*shape: int) -> Floats:
    """An array that begins a cache line, which vector code reads a quarter faster."""
    space = np.zeros(math.prod(shape) + 8)
    return space[-space.ctypes.data % 64 // 8 :][: len(space) - 8].reshape(shape)


def _limit(adjust: Tightened, bounds: Bounds) -> tuple[Floats, float] | None:
    """The past Q, with 1 if it is a ceiling and -1 if it is a floor."""
    past = adjust.past
    if not isinstance(past, TabulatedPolicy) or not np.array_equal(past.bounds, bounds):
        return None
    return past.q_by_action, 1.0 if adjust.combine is np.minimum else -1.0
