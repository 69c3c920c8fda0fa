"""Regularised Gram matrices: dense, or diagonal for one-hot features."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.survey import Units
from linmdp_envs.arrays import Floats
from linmdp_envs.features import Features

#: This share of each diagonal entry is added, since a smaller ridge would be lost to rounding.
_LEAST_RIDGE = 1e-13


class Gram(ABC):
    """L = `sums` + `ridge` * U' U, where `sums` adds up phi phi' and U is `units`."""

    def __init__(self, sums: Floats, ridge: float, units: Units) -> None:
        self.sums, self.ridge, self.units = sums, ridge, units
        self._memo: dict[str, Any] = {}

    @abstractmethod
    def solve(self, vector: Floats) -> Floats:
        """L^-1 vector"""

    @abstractmethod
    def leverage(self, points: Points) -> Floats:
        """(n, A): phi' L^-1 phi."""

    @abstractmethod
    def log_det(self) -> float: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, *shape: int) -> Floats:
        """(*shape, d): draws from N(0, L^-1)."""

    @cached_property
    @abstractmethod
    def whitener(self) -> Floats:
        """(d, d): the lower triangular W with W' W = L^-1."""

    @staticmethod
    @abstractmethod
    def semidefinite(sums: Floats, units: Units) -> Floats:
        """The nearest semidefinite matrix to sums that had negative weights."""

    @abstractmethod
    def _spectrum(self, vector: Floats) -> tuple[Floats, Floats]:
        """The eigenvalues of `sums` in these units, and a vector in its eigenvectors."""

    def solve_within(self, vector: Floats, norm_bound: float) -> Floats:
        """The minimiser of w' L w - 2 w . vector over the ball |U w| <= norm_bound."""
        weights = self.solve(vector)
        if np.linalg.norm(self.units.standardised_weights(weights)) <= norm_bound:
            return weights
        from scipy.optimize import brentq

        spectrum, rotated = self._spectrum(self.units.standardised(vector))

        def excess(multiplier: float) -> float:
            shrunk = rotated / (spectrum.clip(0) + self.ridge + multiplier)
            return float(np.linalg.norm(shrunk) - norm_bound)

        # On the boundary, the Lagrange multiplier acts as more ridge.
        enough = 2 * float(np.linalg.norm(rotated)) / norm_bound
        multiplier = brentq(excess, 0, enough) if excess(0) > 0 else 0
        return type(self)(self.sums, self.ridge + multiplier, self.units).solve(vector)


class DenseGram(Gram):
    """`sums` is (d, d)."""

    @cached_property
    def whitener(self) -> Floats:
        from scipy.linalg.lapack import dtrtri

        regularised = self.sums + self.ridge * self.units.penalty
        regularised.reshape(-1)[:: len(regularised) + 1] *= 1 + _LEAST_RIDGE
        whitener: Floats = dtrtri(np.linalg.cholesky(regularised).T)[0].T
        return whitener

    def solve(self, vector: Floats) -> Floats:
        return (self.whitener @ vector) @ self.whitener

    def leverage(self, points: Points) -> Floats:
        # A pooled sweep asks this of the same points at every step, for up to three matrices.
        kept: dict[Gram, Floats] = points.memo.setdefault("leverages", {})
        if self not in kept:
            if len(kept) == 3:
                del kept[next(iter(kept))]
            kept[self] = points.leverage(self.whitener, self.ridge, self._memo)
        return kept[self]

    def log_det(self) -> float:
        return float(-2 * np.log(np.diagonal(self.whitener)).sum())

    def sample(self, rng: np.random.Generator, *shape: int) -> Floats:
        return rng.standard_normal((*shape, len(self.sums))) @ self.whitener

    @staticmethod
    def semidefinite(sums: Floats, units: Units) -> Floats:
        spectrum, axes = np.linalg.eigh(units.standardised_sums(sums))
        axes = units.raw(axes.T).T
        # Taking away only the negative part leaves tiny true eigenvalues as exact as they were.
        projected: Floats = sums - (axes * spectrum.clip(max=0)) @ axes.T
        return projected

    def _spectrum(self, vector: Floats) -> tuple[Floats, Floats]:
        spectrum, axes = np.linalg.eigh(self.units.standardised_sums(self.sums))
        return spectrum, vector @ axes


class DiagonalGram(Gram):
    """`sums` is (d,): the counts of one-hot features."""

    @cached_property
    def _inverse(self) -> Floats:
        return 1 / (self.sums + self.ridge * self.units.matrix**2)

    @cached_property
    def whitener(self) -> Floats:
        return np.diag(np.sqrt(self._inverse))

    def solve(self, vector: Floats) -> Floats:
        return vector * self._inverse

    def leverage(self, points: Points) -> Floats:
        return points.linear(self._inverse)

    def log_det(self) -> float:
        return float(-np.log(self._inverse).sum())

    def sample(self, rng: np.random.Generator, *shape: int) -> Floats:
        return rng.standard_normal((*shape, len(self.sums))) * np.sqrt(self._inverse)

    @staticmethod
    def semidefinite(sums: Floats, units: Units) -> Floats:
        return sums.clip(0)

    def _spectrum(self, vector: Floats) -> tuple[Floats, Floats]:
        return self.sums, vector


def gram_class(features: Features) -> type[Gram]:
    return DiagonalGram if features.one_hot else DenseGram
