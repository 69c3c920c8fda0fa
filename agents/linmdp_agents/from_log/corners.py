"""Linear rewards that are as large as they may be, whatever the units of the features."""

import numpy as np

from linmdp_agents.least_squares import Points
from linmdp_envs import OneHotFeatures
from linmdp_envs.arrays import Floats

_ROUNDING = 1e-6


class Corners:
    """The rewards of one step that are 1 or -1 at each of d pairs, which span the features seen."""

    def __init__(self, points: Points) -> None:
        from scipy.linalg import qr

        self._to_weights: Floats | None = None
        if not isinstance(points.features, OneHotFeatures) and len(points):
            rows = points.phi.reshape(-1, points.features.dim)
            sizes = np.abs(rows).max(axis=0)
            rows = rows / (sizes := np.where(sizes > 0, sizes, 1))
            triangle, pivots = qr(rows.T, mode="r", pivoting=True)
            rank = int((np.abs(np.diagonal(triangle)) > _ROUNDING).sum())
            self._to_weights = np.linalg.pinv(rows[pivots[:rank]]) / sizes[:, None]

    def along(self, slope: Floats) -> Floats:
        """(d,): the weights of the corner that lies farthest along a slope."""
        if self._to_weights is None:
            return np.sign(slope)
        return self._to_weights @ np.sign(slope @ self._to_weights)
