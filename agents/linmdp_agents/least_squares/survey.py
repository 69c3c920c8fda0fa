"""What a fit knows of its features as a whole: their units, and whether they span a constant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmdp_envs.arrays import Bools, Floats, States
from linmdp_envs.features.base import Features, Moments, is_rounding

#: A coordinate that is always this many times smaller than the longest feature is taken to be
#: measured in other units, as an age is beside an income.
_OTHER_UNITS = 5.0
#: A coordinate is far from zero if it varies by less than this share of its size.
_FAR = 0.05
#: The sums of a Gram matrix cannot resolve a smaller share, nor can single precision.
_UNRESOLVED = 5e-7
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Units:
    """The matrix U with phi = z U, for the standardised features z on which a ridge acts.

    So the penalty on weights w is |U w|^2. `matrix` is (d, d), or (d,) if U is diagonal.
    The methods take vectors as rows.
    """

    matrix: Floats

    def standardised(self, phi: Floats) -> Floats:
        return _times(phi, self._inverse)

    def raw(self, z: Floats) -> Floats:
        return _times(z, self.matrix)

    def standardised_weights(self, weights: Floats) -> Floats:
        return _times(weights, self.matrix.T)

    def raw_weights(self, weights: Floats) -> Floats:
        return _times(weights, self._inverse.T)

    def standardised_sums(self, sums: Floats) -> Floats:
        """(d, d): the sum of z z', from that of phi phi'."""
        return self.standardised(self.standardised(sums).T)

    @cached_property
    def penalty(self) -> Floats:
        """(d, d): U' U."""
        return self.raw(np.diag(self.matrix) if self.matrix.ndim == 1 else self.matrix.T)

    @cached_property
    def _inverse(self) -> Floats:
        matrix = self.matrix
        return np.asarray(1 / matrix if matrix.ndim == 1 else np.linalg.inv(matrix), np.float64)


class Survey:
    """A table is known in full. A function is known only on the states seen so far."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._extents, self._moments = features.extents, features.moments
        self._longest = features.scale if self._extents.any() else 0.0
        self.spans_constant, self.stationary = features.spans_constant, features.stationary
        self._units: Units | None = None
        self._is_stale = True
        # For each step, a few features that fix the weights of the constant, and those weights.
        self._constants: dict[int, tuple[Floats, Floats]] = {}

    @property
    def units(self) -> Units:
        """The units in which a ridge is measured: the same object for as long as they hold."""
        if self._units is None or self._is_stale:
            matrix, self._is_stale = _centred(self._scales(), self._moments), False
            if self._units is None or not np.array_equal(matrix, self._units.matrix):
                self._units = Units(matrix)
        return self._units

    def see(self, h: int, states: States) -> None:
        if not self._features.provisional:
            return
        phi = self._features(h, states).reshape(-1, self._features.dim)
        self._extents = np.maximum(self._extents, np.abs(phi).max(axis=0))
        self._longest = max(self._longest, float(np.einsum("nd,nd->n", phi, phi).max()) ** 0.5)
        new, old = Moments.of(phi), self._moments
        self._moments, self._is_stale = Moments(*map(np.add, old, new)) if old else new, True
        if self.spans_constant:
            self.spans_constant = self._fits_constant(h, phi)

    def check_stationary(self, states: States) -> None:
        self.stationary = self.stationary and self._features.same_at_every_step(states)

    def _scales(self) -> Floats:
        longest = self._longest or 1.0
        own = np.where(self._extents > _ROUNDING * longest, _OTHER_UNITS * self._extents, longest)
        return np.minimum(own, longest)

    def _fits_constant(self, h: int, phi: Floats) -> bool:
        """Whether some weights give 1 on all the features of step h so far."""
        rows, weights = self._constants.get(h, (phi[:0], np.zeros(phi.shape[1])))
        while not is_rounding(misses := phi @ weights - 1, 1.0):
            rows, scales = np.vstack([rows, phi[np.abs(misses).argmax()]]), self._scales()
            weights = np.linalg.lstsq(rows / scales, np.ones(len(rows)))[0] / scales
            if not is_rounding(rows @ weights - 1, 1.0):
                return False
        self._constants[h] = rows, weights
        return True


def _centred(scales: Floats, moments: Moments | None) -> Floats:
    """U, in which the coordinates that are far from zero are centred and then whitened.

    To centre them is to take their residuals from a regression on the other coordinates, among
    which is the intercept, or one for each action or category.
    """
    if moments is None or not (far := _far_from_zero(moments)).any():
        return scales
    sums, near = moments.second / np.outer(scales, scales), ~far
    slopes = np.linalg.lstsq(sums[np.ix_(near, near)], sums[np.ix_(near, far)])[0]
    residuals = sums[np.ix_(far, far)] - sums[np.ix_(far, near)] @ slopes
    sizes = np.sqrt(sums.diagonal()[far])
    shares, axes = np.linalg.eigh(residuals / np.outer(sizes, sizes))
    spreads = np.sqrt(shares.clip(0))
    spreads = np.where(spreads > _UNRESOLVED, np.minimum(_OTHER_UNITS * spreads, 1), 1)
    matrix = np.eye(len(scales))
    matrix[np.ix_(near, far)] = slopes
    matrix[np.ix_(far, far)] = (axes * spreads) @ axes.T * sizes / np.sqrt(moments.nonzero[far])
    return matrix * scales


def _far_from_zero(moments: Moments) -> Bools:
    """(d,): the coordinates that are nearly, but not exactly, constant where they are not 0, or a
    multiple of an earlier one. A year is the first kind, and a year times a dose the second."""
    lengths = np.sqrt(moments.second.diagonal()).clip(1e-150)
    to_constant = moments.first / (lengths * np.sqrt(moments.nonzero.clip(1)))
    to_earlier = np.tril(moments.second / np.outer(lengths, lengths), -1)
    squared_sines = 1 - np.column_stack([to_constant, to_earlier]) ** 2
    is_close = (squared_sines > _UNRESOLVED**2) & (squared_sines < _FAR**2)
    far: Bools = is_close.any(axis=1) & (squared_sines[:, 0] > _UNRESOLVED**2)
    return far


def _times(rows: Floats, matrix: Floats) -> Floats:
    return rows * matrix if matrix.ndim == 1 else rows @ matrix
