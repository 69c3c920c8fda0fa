"""A test of whether a regression's features can express its target.

If they can, residuals have mean 0 at every state and action. If they cannot, the residuals of rows
that are alike are correlated.
"""

from typing import NamedTuple

import numpy as np

from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.transitions import is_indexed

#: The level at which the data are taken to show that the features do not suffice.
_SIGNIFICANT = 0.01
#: Residuals below this share of the largest are rounding errors.
_ROUNDING = 1e-6
REMEDY = "add features, or stop pooling the steps"


class FeatureCheck(NamedTuple):
    """`p_value` is the chance of so clear a pattern in the residuals if the features suffice."""

    p_value: float

    @property
    def passed(self) -> bool:
        """A small log passes with almost any features."""
        return self.p_value >= _SIGNIFICANT


def lack_of_fit(cells: Ints, residuals: Floats, counts: Floats | float = 1.0) -> float:
    """The chance of so large a correlation if the features suffice.

    `residuals` (N, K) are those of K targets, and each row occurred `counts` times.
    """
    from scipy.special import chdtrc

    if not residuals.any():
        return 1.0
    scaled = residuals / np.abs(residuals).max()
    lengths = np.square(scaled).sum(axis=1)

    def by_cell(values: Floats | float) -> Floats:
        return np.bincount(cells, np.broadcast_to(counts * values, len(cells))).astype(np.float64)

    # The products of distinct rows within each cell have mean 0 if the features suffice.
    sizes, squares = by_cell(1.0), by_cell(lengths)
    products = sum(by_cell(x) ** 2 for x in scaled.T) - squares
    moments = sum(by_cell(x * y) ** 2 for x in scaled.T for y in scaled.T)
    variances = 2 * (moments - by_cell(lengths**2)).clip(0)
    # A cell that missed a rare outcome has small residuals of one sign, which understate its noise.
    noisy = counts * (lengths > _ROUNDING**2)
    typical = np.square((noisy * scaled.T) @ scaled / noisy.sum()).sum()
    variances = np.maximum(variances, 2 * sizes * (sizes - 1) * typical * (squares > _ROUNDING))
    if not variances.any():
        return 1.0
    # Their sum is skewed, like a chi-squared with as many degrees as there are cells that matter.
    degrees = variances.sum() ** 3 / (variances**1.5).sum() ** 2
    statistic = degrees + products.sum() * np.sqrt(2 * degrees / variances.sum())
    return float(chdtrc(degrees, max(statistic, 0.0)))


def cells_of(steps: Ints, states: States, actions: Ints) -> Ints:
    """(N,): a number that rows share if they have one step and action, and like states."""
    groups, regions = steps * (actions.max() + 1) + actions, states
    if not is_indexed(states):
        regions = np.empty(len(states), np.int64)
        for group in np.unique(groups):
            regions[groups == group] = _regions(states[groups == group])
    return np.unique(regions * (groups.max() + 1) + groups, return_inverse=True)[1]


def _regions(states: States) -> Ints:
    """(n,): a split of n vectors into about sqrt(n) groups of neighbours."""
    from scipy.spatial import KDTree

    vectors = states.reshape(len(states), -1).astype(np.float64)
    spread, size = vectors.std(axis=0), max(2, int(len(states) ** 0.5))
    order = KDTree(vectors / np.where(spread > 0, spread, 1), leafsize=size // 2).indices
    return np.argsort(order) // size
