"""Fitted Q evaluation and iteration, with what each row of the log contributes to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.from_log.problem import Problem
from linmdp_agents.from_log.support import Support, support_of
from linmdp_agents.least_squares import Bounds, FittedPolicy, Follow, Points, StepQ, maximum
from linmdp_agents.least_squares.backups import Backup
from linmdp_agents.least_squares.fits import RidgeFit
from linmdp_agents.least_squares.gram import DenseGram, Gram
from linmdp_agents.least_squares.points import row_blocks
from linmdp_envs import OneHotFeatures, Policy, greedy
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.features import FiniteFeatures

#: Only enough to invert the Gram matrix: what the log does not support is dealt with apart.
_RIDGE = 1e-9
_NO_LIMIT = 1e150
#: What a sweep assumes of the values that the log leaves open.
WORST, BEST = -1, 1


class Regression:
    """The rows of the log that one step's regression reads."""

    def __init__(self, problem: Problem, h: int, gram: Gram) -> None:
        self._features, self._h, self.gram = problem.features, h, gram
        self.rows = np.flatnonzero((problem.tuples.step == h) | problem.stationary)
        self.tuples = problem.tuples if problem.stationary else problem.tuples[self.rows]
        self.support = support_of(gram, problem.ranges.known)

    @cached_property
    def design(self) -> Any:
        """(n, d): the features of the rows, in a sparse matrix if they are one-hot."""
        features, states, actions = self._features, self.tuples.state, self.tuples.action
        if isinstance(features, OneHotFeatures):
            from scipy.sparse import csr_array

            pairs, n = states * features.n_actions + actions, len(states)
            return csr_array((np.ones(n), pairs, np.arange(n + 1)), (n, features.dim))
        design = np.empty((len(states), features.dim))
        for rows in row_blocks(len(states), features):
            design[rows] = features.taken(self._h, states[rows], actions[rows])
        return design

    @cached_property
    def leverage(self) -> Floats:
        """(n,): the share of each row's fitted value that comes from the row itself."""
        if not isinstance(self.gram, DenseGram):
            return np.asarray(self.design @ self.gram.solve(np.ones(self._features.dim)))
        leverage = np.empty(len(self.rows))
        for rows in row_blocks(len(leverage), self._features):
            leverage[rows] = np.square(self.design[rows] @ self.gram.whitener.T).sum(axis=1)
        return leverage.clip(0, 1)

    def scaled_design(self, rows: slice, scales: Floats) -> Any:
        """Some rows of `design`, each times its scale."""
        if isinstance(self.design, np.ndarray):
            return self.design[rows] * scales[:, None]
        entries = scales, self.design.indices[rows], self.design.indptr[: len(scales) + 1]
        return type(self.design)(entries, (len(scales), self._features.dim))

    def weights_for(self, targets: Floats) -> Floats:
        """(d,): the least-squares weights for one target per row."""
        return self.gram.solve(self.design.T @ targets)


@dataclass(frozen=True, eq=False)
class Residuals:
    """One step's targets r + V(s'), about their `fitted` values. All arrays are (n,)."""

    fitted: Floats
    #: Enlarged by what the fit to the row itself took away.
    errors: Floats
    #: What a row's noise may be though its residual does not show it, as when a pair has one row.
    hidden: Floats
    #: The least and the most that an outcome that was never logged could be worth.
    extremes: tuple[float, float]


class Regressions:
    """The regressions of all steps of a problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.bounds = problem, problem.ranges.bounds
        self.fit = RidgeFit(problem.features, _RIDGE, problem.stationary)
        self.fit.add(problem.tuples, offline=True)
        self.steps: list[Regression] = []
        for h in range(problem.horizon):
            if h and self.fit.gram(h) is self.fit.gram(0):
                self.steps.append(self.steps[0])
            else:
                self.steps.append(Regression(problem, h, self.fit.gram(h)))
        self.best: Backup = maximum if problem.actions.all() else _BestOf(problem.actions)

    def points(self, h: int) -> Points:
        """The states of step h whose values matter."""
        return self.fit.successors(h - 1) if h else self.problem.start.points

    def sweep(
        self,
        backup: Backup,
        assumed: int,
        *,
        noise: Floats | None = None,
        centres: Floats | None = None,
        clipped: bool = True,
    ) -> FittedPolicy:
        """Values, with the `assumed` ones where the log is silent, or else the `centres` (H,).

        `noise` (H, d) is added to the weights. Clipping keeps the values in their range, but
        biases them.
        """

        def adjust(q: StepQ) -> _Completed:
            limits = self.bounds.low[q.h], self.bounds.high[q.h]
            added = None if noise is None else noise[q.h]
            return _Completed(q, self.steps[q.h].support, assumed, limits, added)

        if centres is None:
            centres = self.bounds.centres(self.fit.survey.spans_constant, logged=True)
        limit = np.full(len(centres) + 1, _NO_LIMIT)
        low, high = self.bounds[:2] if clipped else (-limit, limit)
        return self.fit.sweep(_Centred(low, high, centres), backup=backup, adjust=adjust)

    def value(self, fitted: FittedPolicy) -> float:
        points, chances = self.problem.start
        return float(chances @ fitted.value(points))

    def occupancies(self, backup: Backup) -> Iterator[tuple[Points, Floats, Floats]]:
        """Forwards: each step's points, a fixed policy's mass (n, A) on them, and the covered
        part of its mean feature.
        """
        points, weights = self.problem.start
        for h in range(self.problem.horizon):
            mass = np.zeros((len(points), self.problem.features.n_actions))
            feature = np.zeros(self.problem.features.dim)
            if len(points):
                mass = weights[:, None] * backup(points, mass)
                feature = self.steps[h].support.covered_feature(points, mass)
            yield points, mass, feature
            if h + 1 < self.problem.horizon:
                points, weights = self.fit.push(h, feature)

    def residuals(self, fitted: FittedPolicy, h: int) -> Residuals:
        step, (least, most) = self.steps[h], self.problem.ranges.reward
        assert step.tuples.reward is not None
        following = self.next_values(fitted, h)
        targets = step.tuples.reward + following
        shift = fitted.bounds.offset[h]
        predicted = step.design @ step.weights_for(targets - shift) + shift
        errors = (targets - predicted) / np.sqrt((1 - step.leverage).clip(1e-6))
        hidden = np.sqrt(step.leverage * (targets.var() if len(targets) else 0.0))

        low, high = self.bounds.low[h], self.bounds.high[h]
        if len(targets) and h + 1 < len(self.steps) and self.steps[h + 1].support.is_complete:
            # No state that the log lacks can then be of a new kind.
            low, high = max(low, least + following.min()), min(high, most + following.max())
        return Residuals(predicted, errors, hidden, (float(low), float(max(low, high))))

    def next_values(self, fitted: FittedPolicy, h: int) -> Floats:
        """(n,): V(s') for each row of step h."""
        tuples, features = self.steps[h].tuples, self.problem.features
        values, going_on = np.zeros(len(tuples)), ~tuples.terminated
        if h + 1 < len(self.steps) and going_on.any():
            points = self.points(h + 1)
            reached = fitted.value(points)
            if isinstance(features, FiniteFeatures):  # Other states are listed row by row.
                by_state = np.zeros(features.n_states)
                by_state[points.states] = reached
                reached = by_state[tuples.next_state[going_on]]
            values[going_on] = reached
        return values


class Following:
    """`Follow`, for the points of one `Regressions`, about which it asks the policy only once."""

    def __init__(self, policy: Policy) -> None:
        self._follow = Follow(policy)
        self._chances: dict[int, Floats] = {}

    def __call__(self, points: Points, q: Floats) -> Floats:
        if points.h not in self._chances:
            blocks = row_blocks(len(points), points.features)
            parts = (Points(points.features, points.h, points.states[rows]) for rows in blocks)
            self._chances[points.h] = np.concatenate([self._follow(part, q) for part in parts])
        return self._chances[points.h]


def best_of(q: Floats, allowed: Bools) -> Floats:
    """(n, A): equal chances for the best of the `allowed` actions, (A,) or (n, A)."""
    return greedy(np.where(allowed, q, q.min() - np.abs(q).max() - 1e-300))


@dataclass(frozen=True, eq=False)
class _BestOf:
    actions: Bools

    def __call__(self, points: Points, q: Floats) -> Floats:
        return best_of(q, self.actions)


class _Centred(Bounds):
    """Bounds whose regressions shrink towards `offset`, whatever the features."""

    def centres(self, spans_constant: bool, logged: bool) -> Floats:
        return self.offset


@dataclass(frozen=True, eq=False)
class _Completed:
    """A fitted Q, moved towards one of its `limits` as far as the log leaves it open."""

    q: StepQ
    support: Support
    direction: int
    limits: tuple[float, float]
    noise: Floats | None

    @property
    def weights(self) -> Floats:
        fitted: Floats = self.q.estimate.weights  # type: ignore[attr-defined]
        return fitted if self.noise is None else fitted + self.noise

    def __call__(self, points: Points) -> Floats:
        q = points.linear(self.weights) + self.q.shift
        if not (open_share := self.support(points)).any():
            return q
        low, high = self.limits
        moved = q.clip(low, high) + self.direction * (high - low) * open_share
        return np.where(open_share > 0, moved.clip(low, high), q)
