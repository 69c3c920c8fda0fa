"""Features of numbered states: a table, or one-hot."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints, States, at_step, stored_once
from linmdp_envs.features.base import Features, Moments, is_rounding


class FiniteFeatures(Features):
    """Features of states numbered 0..S-1, with the algebra that ranges over all of them."""

    n_states: int

    @abstractmethod
    def linear(self, h: int, weights: Floats) -> Floats:
        """(S, A): phi . weights."""

    @abstractmethod
    def quadratic(self, h: int, matrix: Floats) -> Floats:
        """(S, A): phi' matrix phi."""

    @abstractmethod
    def covariance(self, h: int, mass: Floats) -> Floats:
        """(d, d): the sum of phi phi', weighted by `mass` (S, A)."""

    def states_of(self, observations: ArrayLike) -> States:
        return checks.state_numbers(observations, self.n_states)

    def as_table(self, name: str, function: ArrayLike) -> Floats:
        """(H, S, A), from a reward or Q function given as (H, d) weights or as such a table."""
        function = checks.finite_array(name, function)
        if function.shape == (self.horizon, self.dim):
            return np.stack([self.linear(h, weights) for h, weights in enumerate(function)])
        if function.shape != self.shape:
            raise ValueError(
                f"{name} must be weights of shape (H, d) = {(self.horizon, self.dim)} or a table "
                f"of shape (H, S, A) = {self.shape}, got shape {function.shape}"
            )
        return function


class TableFeatures(FiniteFeatures):
    """Features listed in an (H, S, A, d) array. `table` has one step if all steps are equal."""

    def __init__(self, phi: ArrayLike) -> None:
        phi = checks.finite_array("phi", phi, H=None, S=None, A=None, d=None)
        self.horizon, self.n_states, self.n_actions, self.dim = phi.shape
        self.table = stored_once(phi)
        self.stationary = len(self.table) == 1
        self.flat_bound = float(max(1.0, self.table.max(), -self.table.min()))

    def __call__(self, h: int, states: States) -> Floats:
        return self.at(h)[checks.state_numbers(states, self.n_states)]

    def taken(self, h: int, states: States, actions: Ints) -> Floats:
        return self.at(h)[states, actions]

    def at(self, h: int) -> Floats:
        return at_step(self.table, h)

    def linear(self, h: int, weights: Floats) -> Floats:
        return (self._rows(h) @ weights).reshape(self.n_states, self.n_actions)

    def quadratic(self, h: int, matrix: Floats) -> Floats:
        rows = self._rows(h)
        forms: Floats = np.einsum("nd,nd->n", rows @ matrix, rows)
        return forms.reshape(self.n_states, self.n_actions)

    def covariance(self, h: int, mass: Floats) -> Floats:
        visited = np.flatnonzero(mass)
        rows = self._rows(h)[visited]
        return (rows.T * mass.ravel()[visited]) @ rows

    @cached_property
    def scale(self) -> float:  # type: ignore[override]
        return float(np.sqrt(np.einsum("hsad,hsad->hsa", self.table, self.table).max())) or 1.0

    @cached_property
    def extents(self) -> Floats:
        extents: Floats = np.maximum(
            self.table.max(axis=(0, 1, 2)), -self.table.min(axis=(0, 1, 2))
        )
        return extents

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.table.reshape(-1, self.dim))

    @cached_property
    def spans_constant(self) -> bool:
        return all(is_rounding(self._outside(h, 1.0), 1.0) for h in range(len(self.table)))

    def offsets(self, table: Floats) -> Floats:
        offsets = np.zeros(len(table))
        for h, values in enumerate(() if self.spans_constant else table.reshape(len(table), -1)):
            constant, rest = self._outside(h, 1.0), self._outside(h, values)
            if not is_rounding(constant, 1.0) and not is_rounding(rest, values):
                offset = constant @ rest / (constant @ constant)
                offsets[h] = offset * is_rounding(rest - offset * constant, values)
        return offsets

    def _outside(self, h: int, values: Floats | float) -> Floats:
        """(S * A,): what the best linear fit leaves of some values."""
        rows = self._rows(h) / np.where(self.extents > 0, self.extents, 1)
        values = np.broadcast_to(values, len(rows))
        outside: Floats = values - rows @ np.linalg.lstsq(rows, values)[0]
        return outside

    def _rows(self, h: int) -> Floats:
        return self.at(h).reshape(-1, self.dim)


class OneHotFeatures(FiniteFeatures):
    """The indicator of coordinate s * A + a, never stored."""

    one_hot = spans_constant = stationary = True

    def __init__(self, horizon: int, n_states: int, n_actions: int) -> None:
        self.horizon = checks.integer("horizon", horizon)
        self.n_states = checks.integer("n_states", n_states)
        self.n_actions = checks.integer("n_actions", n_actions)
        self.dim = self.n_states * self.n_actions

    def __call__(self, h: int, states: States) -> Floats:
        pairs = self.states_of(states)[:, None] * self.n_actions + np.arange(self.n_actions)
        return _indicators(pairs, self.dim)

    def taken(self, h: int, states: States, actions: Ints) -> Floats:
        return _indicators(states * self.n_actions + actions, self.dim)

    def flat(self, h: int, states: States) -> Floats:
        # The state's own indicator tells the same as phi(s, .), in A * A times fewer numbers.
        return _indicators(checks.state_numbers(states, self.n_states), self.n_states)

    @property
    def flat_dim(self) -> int:
        """The numbers in each row of `flat`."""
        return self.n_states

    def linear(self, h: int, weights: Floats) -> Floats:
        return weights.reshape(self.n_states, self.n_actions).copy()

    def quadratic(self, h: int, matrix: Floats) -> Floats:
        return self.linear(h, np.diagonal(matrix))

    def covariance(self, h: int, mass: Floats) -> Floats:
        checks.fits_in_memory("a dense one-hot covariance", 8 * self.dim**2)
        return np.diag(mass.ravel())


def _indicators(indices: States, size: int) -> Floats:
    checks.fits_in_memory("dense one-hot features", 8 * indices.size * size)
    rows = np.zeros((*indices.shape, size))
    np.put_along_axis(rows, indices[..., None], 1.0, axis=-1)
    return rows
