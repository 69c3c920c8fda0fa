"""Observations for neural agents."""

from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from linmdp_envs.arrays import States
from linmdp_envs.features import Features

Vector: TypeAlias = NDArray[np.float32]


def network_inputs(features: Features, h: int, states: States, unit: float = 1.0) -> Vector:
    """(n, flat_dim + H + 1): the flat features of n states over `unit`, then a one-hot step."""
    inputs = np.zeros((len(states), features.flat_dim + features.horizon + 1), np.float32)
    if h < features.horizon:
        inputs[:, : features.flat_dim] = features.flat(h, states) / unit
    inputs[:, features.flat_dim + h] = 1
    return inputs


class FeatureObservation(gym.Wrapper[Vector, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Show a flat Box of phi(s, .) and a one-hot step: what linear agents know, for networks."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        features = getattr(env.unwrapped, "feature_map", None)
        if not isinstance(features, Features):
            raise ValueError(
                f"FeatureObservation needs a linmdp environment, got {env.unwrapped}; "
                "from_gymnasium converts one that has a transition table"
            )
        self._features, self._h = features, 0
        bound, size = features.flat_bound, features.flat_dim + features.horizon + 1
        self.observation_space = gym.spaces.Box(-bound, bound, (size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._h = 0
        return self.inputs(0, np.array([observation]))[0], info

    def step(self, action: Any) -> tuple[Vector, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._h += 1
        return self.inputs(self._h, np.array([observation]))[0], reward, terminated, truncated, info

    def inputs(self, h: int, observations: States) -> Vector:
        """What this wrapper shows of n observations at step h."""
        are_pairs = self._features.n_states is not None and observations.ndim == 2
        return network_inputs(self._features, h, observations[:, 1] if are_pairs else observations)
