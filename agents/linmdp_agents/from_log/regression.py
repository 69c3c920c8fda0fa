"""One step's regression, row by row, and the states and actions that it supports."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.least_squares import LinearFit, Points, WeightedPoints
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.points import points_of, row_blocks
from linmdp_envs import Transitions
from linmdp_envs.arrays import Floats, Ints

#: Eigenvalues of the Gram matrix below this share of the largest are rounding errors.
_ZERO_EIGENVALUE = 1e-12
#: So are smaller shares of a feature, which may have been computed in single precision.
_ROUNDING = 1e-5


class Regression:
    """The `rows` of a log that step h of a fit reads, each with its censoring weight."""

    def __init__(self, fit: LinearFit, h: int, log: Transitions, horizon: int) -> None:
        self._fit, self._h, self.gram = fit, h, fit.gram(h)
        self.rows = np.flatnonzero((log.step == h) | fit.stationary)
        self.tuples = tuples = log if fit.stationary else log[self.rows]
        self.weights = np.ones(len(tuples)) if tuples.weight is None else tuples.weight
        self.rewards = np.zeros(len(tuples)) if tuples.reward is None else tuples.reward
        self.going_on = ~(tuples.ended(horizon) if fit.stationary else tuples.terminated)

    @cached_property
    def points(self) -> Points:
        """The rows' states, for any step that reads these rows."""
        return points_of(self._fit.features, self._h, self.tuples.state, shared=True)

    def taken(self, by_action: Floats) -> Floats:
        """(n,): each row's entry of an (n, A) array."""
        return by_action[np.arange(len(by_action)), self.tuples.action]

    @cached_property
    def design(self) -> Any:
        """(n, d): the features of the rows, in a sparse matrix if they are one-hot."""
        features, states, actions = self._fit.features, self.tuples.state, self.tuples.action
        if features.one_hot:
            from scipy.sparse import csr_array

            pairs, n = states * features.n_actions + actions, len(states)
            return csr_array((np.ones(n), pairs, np.arange(n + 1)), (n, features.dim))
        if features.by_action:
            return _Taken(self.points, actions)
        design = np.empty((len(states), features.dim))
        for rows in row_blocks(len(states), features):
            design[rows] = features.taken(self._h, states[rows], actions[rows])
        return design

    @cached_property
    def leverage(self) -> Floats:
        """(n,): phi' L^-1 phi, the share of each row's fitted value that the row itself gives."""
        features = self._fit.features
        if features.one_hot:
            return np.asarray(self.design @ self.gram.solve(np.ones(features.dim))).clip(0, 1)
        if features.by_action:
            return self.taken(self.gram.leverage(self.points)).clip(0, 1)
        leverage = np.empty(len(self.rows))
        for rows in row_blocks(len(leverage), features):
            whitened = self.design[rows] @ self.gram.whitener.T
            leverage[rows] = np.einsum("nd,nd->n", whitened, whitened)
        return leverage.clip(0, 1)

    def state_ratios(self, mean: Floats) -> Floats:
        """(n,): the weights, linear in psi, that give the rows' states an occupancy's mean psi."""
        n_actions = self._fit.features.n_actions
        slopes = self._state_inverse @ mean.reshape(n_actions, -1).sum(axis=0)
        return np.asarray(self.design @ np.tile(slopes, n_actions))

    def is_beyond(self, mean: Floats) -> bool:
        """Whether a distribution's mean psi has more leverage than all but sqrt(n) rows.

        Then no importance weights that are truncated at sqrt(n), as in Ionides (2008), reach it.
        A leverage below 1 / sqrt(n) is harmless, since it rests on more than sqrt(n) rows.
        """
        features, root = self._fit.features, math.isqrt(len(self.rows))
        psi = mean.reshape(features.n_actions, -1).sum(axis=0)
        if (leverage := psi @ self._state_inverse @ psi) * root <= 1:
            return False
        blocks = (features.psi(self.tuples.state[x]) for x in row_blocks(len(self.rows), features))
        own = np.concatenate([np.vecdot(x @ self._state_inverse, x) for x in blocks])
        return bool(np.sum(own > (1 - _ROUNDING) * leverage) < root)

    @cached_property
    def _state_inverse(self) -> Floats:
        """(m, m): the pseudoinverse of the sum of psi psi', whatever the rows' actions."""
        n_actions, sums = self._fit.features.n_actions, self.gram.sums
        blocks = sums.reshape(n_actions, len(sums) // n_actions, n_actions, -1)
        return np.linalg.pinv(np.einsum("aiaj->ij", blocks), _ZERO_EIGENVALUE, hermitian=True)

    def fitted(self, targets: Floats) -> Floats:
        """(n,): the least-squares fit to one target per row."""
        return np.asarray(self.design @ self.gram.solve((self.weights * targets) @ self.design))

    def following(self, values: Floats) -> Floats:
        """(n,): for each row, the entry of `values` at its successor, or 0 after an ending."""
        following = np.zeros(len(self.rows))
        following[self.going_on] = values[self._successors]
        return following

    @cached_property
    def _successors(self) -> Ints | slice:
        """A fit lists each numbered state once, and other states row by row."""
        if (n_states := self._fit.features.n_states) is None:
            return slice(None)
        listed, positions = self._fit.successors(self._h).states, np.zeros(n_states, np.int64)
        positions[listed] = np.arange(len(listed))
        return positions[self.tuples.next_state[self.going_on]]


@dataclass(frozen=True, eq=False)
class _Taken:
    """The matrix (n, d) of the features of one action at each point, which is not written out."""

    points: Points
    actions: Ints
    __array_ufunc__ = None  # So that `array @ self` comes here.

    def __matmul__(self, weights: Floats) -> Floats:
        return self.points.linear(weights)[np.arange(len(self.actions)), self.actions]

    def __rmatmul__(self, by_row: Floats) -> Floats:
        is_taken = self.actions[:, None] == np.arange(self.points.features.n_actions)
        return self.points.mean(by_row[:, None] * is_taken)

    def __getitem__(self, rows: slice) -> Floats:
        points = self.points
        return points.features.taken(points.h, points.states[rows], self.actions[rows])


class Support:
    """A step function: the share of each pair's range of values that a regression leaves open.

    It is 0 within the span of the logged features, and 1 where leverage exceeds `most_leverage`.
    """

    def __init__(self, gram: Gram, most_leverage: float = np.inf) -> None:
        self._gram, self._most_leverage = gram, most_leverage
        #: Whether the log fixes the value of any state, even of one that it does not contain.
        self.is_complete = False
        if gram.sums.ndim == 2:  # One-hot features have only counts.
            spectrum, axes = np.linalg.eigh(gram.units.standardised_sums(gram.sums))
            seen = spectrum > _ZERO_EIGENVALUE * spectrum[-1]
            self._unseen = axes[:, ~seen]
            self._whitening = axes[:, seen] / np.sqrt(spectrum[seen])
            self.is_complete = bool(seen.all())

    def __call__(self, points: Points) -> Floats:
        if points.features.one_hot:
            return points.linear(1.0 * (self._gram.sums == 0))
        if points.memo.get("support") is not self:
            points.memo.update(support=self, open_shares=self._open_shares(points))
        return np.asarray(points.memo["open_shares"])

    def covered_mean(self, occupancy: WeightedPoints) -> Floats:
        """(d,): the part of an occupancy's mean feature that the regression serves."""
        points, mass = occupancy
        mean, units = points.mean(mass * (self(points) < 1)), self._gram.units
        if points.features.one_hot:
            return mean
        return mean - units.raw(self._unseen @ (units.standardised(mean) @ self._unseen))

    def _open_shares(self, points: Points) -> Floats:
        units, shares = self._gram.units, np.zeros((len(points), points.features.n_actions))
        if not len(points):
            return shares

        def squares(axes: Floats) -> Floats:
            """(n, A): the squared length of the standardised features along some axes (d, k)."""
            return points.leverage(units.raw_weights(axes.T), 1.0, {})

        if not self.is_complete:
            lengths = squares(np.eye(len(self._unseen))).clip(1e-300)
            outside = np.sqrt(squares(self._unseen) / lengths)
            # Each of the k unseen directions may hold a weight as large as the range of values.
            shares = (outside > _ROUNDING) * np.minimum(outside * len(self._unseen.T) ** 0.5, 1)
        if self._most_leverage == np.inf:
            return shares
        return np.where(squares(self._whitening) > self._most_leverage, 1, shares)
