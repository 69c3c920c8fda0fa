"""What a network is shown of a state."""

import numpy as np

from linmdp_envs import Features
from linmdp_envs.arrays import States
from linmdp_envs.environments.wrapping import Vector
from linmdp_envs.features import FiniteFeatures

#: Up to this many numbers, the inputs of all states are worked out once and kept.
_MOST_TABULATED = 10**7


class Inputs:
    """The flat features in units of their `scale`, then a one-hot of the step."""

    def __init__(self, features: Features) -> None:
        self.features, self._scale = features, features.scale
        self.size = features.flat_dim + features.horizon + 1
        #: (H + 1, S, size), or None if states are too many.
        self.table: Vector | None = None
        if isinstance(features, FiniteFeatures):
            horizon, n_states, _ = features.shape
            if horizon * n_states * self.size <= _MOST_TABULATED:
                self.table = np.stack([self(h, np.arange(n_states)) for h in range(horizon + 1)])

    def __call__(self, h: int, states: States) -> Vector:
        """(n, size). After the last step there are no features."""
        if self.table is not None:
            rows: Vector = self.table[h, states]
            return rows
        inputs, flat_dim = np.zeros((len(states), self.size), np.float32), self.features.flat_dim
        if h < self.features.horizon:
            inputs[:, :flat_dim] = self.features.flat(h, states) / self._scale
        inputs[:, flat_dim + h] = 1
        return inputs
