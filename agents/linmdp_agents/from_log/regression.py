"""One step's regression, row by row, and the states and actions that it supports."""

from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.least_squares import LinearFit, Points, WeightedPoints
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.points import row_blocks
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
        self._going_on = ~(tuples.ended(horizon) if fit.stationary else tuples.terminated)

    @cached_property
    def design(self) -> Any:
        """(n, d): the features of the rows, in a sparse matrix if they are one-hot."""
        features, states, actions = self._fit.features, self.tuples.state, self.tuples.action
        if features.one_hot:
            from scipy.sparse import csr_array

            pairs, n = states * features.n_actions + actions, len(states)
            return csr_array((np.ones(n), pairs, np.arange(n + 1)), (n, features.dim))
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
        leverage = np.empty(len(self.rows))
        for rows in row_blocks(len(leverage), features):
            leverage[rows] = np.square(self.design[rows] @ self.gram.whitener.T).sum(axis=1)
        return leverage.clip(0, 1)

    def fitted(self, targets: Floats) -> Floats:
        """(n,): the least-squares fit to one target per row."""
        return np.asarray(self.design @ self.gram.solve((self.weights * targets) @ self.design))

    def following(self, values: Floats) -> Floats:
        """(n,): for each row, the entry of `values` at its successor, or 0 after an ending."""
        following = np.zeros(len(self.rows))
        following[self._going_on] = values[self._successors]
        return following

    @cached_property
    def _successors(self) -> Ints | slice:
        """A fit lists each numbered state once, and other states row by row."""
        if (n_states := self._fit.features.n_states) is None:
            return slice(None)
        listed, positions = self._fit.successors(self._h).states, np.zeros(n_states, np.int64)
        positions[listed] = np.arange(len(listed))
        return positions[self.tuples.next_state[self._going_on]]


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
            self._whitener = gram.units.raw_weights((axes[:, seen] / np.sqrt(spectrum[seen])).T).T
            self.is_complete = bool(seen.all())

    def __call__(self, points: Points) -> Floats:
        if points.features.one_hot:
            return points.linear(1.0 * (self._gram.sums == 0))
        if points.memo.get("support") is not self:
            shares = points.by_pair([self._open_shares(phi) for _, phi in points.blocks()])
            points.memo.update(support=self, open_shares=shares)
        return np.asarray(points.memo["open_shares"])

    def covered_mean(self, occupancy: WeightedPoints) -> Floats:
        """(d,): the part of an occupancy's mean feature that the regression serves."""
        points, mass = occupancy
        mean, units = points.mean(mass * (self(points) < 1)), self._gram.units
        if points.features.one_hot:
            return mean
        return mean - units.raw(self._unseen @ (units.standardised(mean) @ self._unseen))

    def _open_shares(self, phi: Floats) -> Floats:
        shares, whitened = np.zeros(len(phi)), phi @ self._whitener
        if not self.is_complete:
            z = self._gram.units.standardised(phi)
            lengths = np.linalg.norm(z, axis=1).clip(1e-300)
            outside = np.linalg.norm(z @ self._unseen, axis=1) / lengths
            # Each of the k unseen directions may hold a weight as large as the range of values.
            shares = (outside > _ROUNDING) * np.minimum(outside * len(self._unseen.T) ** 0.5, 1)
        return np.where(np.einsum("nd,nd->n", whitened, whitened) > self._most_leverage, 1, shares)
