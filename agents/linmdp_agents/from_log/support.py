"""Which states and actions a log says nothing about, or too little."""

from typing import cast

import numpy as np

from linmdp_agents.least_squares import Points
from linmdp_agents.least_squares.gram import DiagonalGram, Gram
from linmdp_envs.arrays import Floats

#: Eigenvalues of the Gram matrix below this share of the largest are rounding errors.
_ZERO_EIGENVALUE = 1e-12
#: So are smaller shares of a feature, which may have been computed in single precision.
_ROUNDING = 1e-5
#: A pair of higher leverage has less than half a row's worth of data. A regression multiplies
#: noise there, so that a known range says more about its value.
_MOST_LEVERAGE = 2.0


class CountSupport:
    """The pairs that a regression on one-hot features has seen.

    As a step function it gives the share of each value's range that is left open: 0 or 1.
    """

    #: Whether the log fixes the value of any state, even of one that it does not contain.
    is_complete = False

    def __init__(self, gram: Gram) -> None:
        self._gram = gram

    def __call__(self, points: Points) -> Floats:
        return points.linear(1.0 * (self._gram.sums == 0))

    def leverage(self, points: Points) -> Floats:
        """(n, A): about 1 over the number of rows that speak for each pair."""
        return self._gram.leverage(points)

    def covered_feature(self, points: Points, mass: Floats) -> Floats:
        """(d,): the part of the mean feature of some `mass` (n, A) that the regression serves."""
        return np.where(self._gram.sums > 0, points.mean(mass), 0.0)


class SpanSupport:
    """The same for other features, of which any share may lie outside the span of those seen."""

    def __init__(self, gram: Gram, has_range: bool) -> None:
        self._units, self._most_leverage = gram.units, _MOST_LEVERAGE if has_range else np.inf
        spectrum, axes = np.linalg.eigh(gram.units.standardised_sums(gram.sums))
        seen = spectrum > _ZERO_EIGENVALUE * spectrum[-1]
        self._unseen = axes[:, ~seen]
        self._whitener = gram.units.raw_weights((axes[:, seen] / np.sqrt(spectrum[seen])).T).T
        self.is_complete = bool(seen.all())

    def __call__(self, points: Points) -> Floats:
        return self._measured(points)[0]

    def leverage(self, points: Points) -> Floats:
        return self._measured(points)[1]

    def covered_feature(self, points: Points, mass: Floats) -> Floats:
        feature = points.mean(mass * (self(points) < 1))
        outside: Floats = self._units.raw(
            self._unseen @ (self._units.standardised(feature) @ self._unseen)
        )
        return feature - outside

    def _measured(self, points: Points) -> tuple[Floats, Floats]:
        if points.memo.get("support") is not self:
            shares, leverages = zip(*(self._of(phi) for _, phi in points.blocks()), strict=True)
            measured = points.by_pair([*shares]), points.by_pair([*leverages])
            points.memo.update(support=self, measured=measured)
        return cast(tuple[Floats, Floats], points.memo["measured"])

    def _of(self, phi: Floats) -> tuple[Floats, Floats]:
        whitened, shares = phi @ self._whitener, np.zeros(len(phi))
        leverage = np.einsum("nd,nd->n", whitened, whitened)
        if not self.is_complete:
            phi = self._units.standardised(phi)
            lengths = np.linalg.norm(phi, axis=1).clip(1e-300)
            outside = np.linalg.norm(phi @ self._unseen, axis=1) / lengths
            # Each of the k unseen directions may hold a weight as large as the range of values.
            shares = (outside > _ROUNDING) * np.minimum(outside * len(self._unseen.T) ** 0.5, 1)
        return np.where(leverage > self._most_leverage, 1.0, shares), leverage


Support = CountSupport | SpanSupport


def support_of(gram: Gram, has_range: bool) -> Support:
    return CountSupport(gram) if isinstance(gram, DiagonalGram) else SpanSupport(gram, has_range)
