"""Our wrapper for networks, and what the classes of a user's wrappers tell of the MDP."""

import math
from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from numpy.typing import NDArray

from linmdp_envs.arrays import States
from linmdp_envs.environments.env import ContinuousEnv, LinearMDPEnv, ModelEnv
from linmdp_envs.features import Features

Env: TypeAlias = gym.Env[Any, Any]
KnownEnv: TypeAlias = LinearMDPEnv | ContinuousEnv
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
        if (core := modelled(env)) is None:
            raise ValueError(
                f"FeatureObservation needs a linmdp environment, got {env.unwrapped}; "
                "from_gymnasium converts one that has a transition table"
            )
        features = core.feature_map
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


_FROM_MAKE = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
#: Their `reset` and `step` leave the MDP as it is.
HARMLESS_WRAPPERS = (
    *_FROM_MAKE,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    FeatureObservation,
)
#: So do those of SB3's Monitor, which is known by its module since importing it loads torch.
_MONITOR = "stable_baselines3.common.monitor"


def modelled(env: Env) -> KnownEnv | None:
    """The linmdp environment under the wrappers, or None under a foreign one."""
    if not isinstance(env, gym.Env):
        raise ValueError(
            "env must be a Gymnasium environment, such as gym.make('LinearMDP-v0') or "
            f"LinearMDPEnv(mdp), got {env!r}"
        )
    base = env.unwrapped
    return base if isinstance(base, KnownEnv) else None


def wrappers_of(env: Env) -> list[gym.Wrapper[Any, Any, Any, Any]]:
    """From the outside in."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def suspects(env: Env) -> list[Env]:
    """The layers that are not known to leave the MDP as it is, from the outside in.

    An environment of ours is one of them if its `reset` or `step` is the user's.
    """
    core = modelled(env)
    layers: list[Env] = [*wrappers_of(env), *([core] if core else [])]
    return [x for x in layers if not (_is_harmless(x, "reset") and _is_harmless(x, "step"))]


def _is_harmless(layer: Env, method: str) -> bool:
    if method in vars(layer):
        return False
    author = next(kind for kind in type(layer).__mro__ if method in vars(kind))
    if author is wrappers.TimeLimit:
        return (core := modelled(layer)) is None or time_limit(layer) == core.mdp.horizon
    return author in (gym.Wrapper, ModelEnv, *HARMLESS_WRAPPERS) or author.__module__ == _MONITOR


def suspect_wrappers(env: Env) -> tuple[str, ...]:
    return tuple(type(layer).__name__ for layer in suspects(env))


def is_bare(env: Env) -> bool:
    """Whether no wrapper needs to see the steps, so that the simulator may play them in batches."""
    return not suspects(env) and all(type(layer) in _FROM_MAKE for layer in wrappers_of(env))


def transforming_wrappers(env: Env) -> tuple[str, ...]:
    """The names of the action, observation and reward wrappers, which a log records."""
    kinds = (gym.ActionWrapper, gym.ObservationWrapper, gym.RewardWrapper)
    return tuple(type(layer).__name__ for layer in suspects(env) if isinstance(layer, kinds))


def time_limit(env: Env) -> float:
    """The steps after which a TimeLimit wrapper or the model ends an episode, or infinity."""
    base = modelled(env)
    return float(min([base.mdp.horizon if base else math.inf, *_wrappers_limits(env)]))


def clock_of(env: Env) -> int | None:
    """The time limit that was put on by hand, or else the registered one, if there is either."""
    return min(_wrappers_limits(env), default=env.spec.max_episode_steps if env.spec else None)


def _wrappers_limits(env: Env) -> list[int]:
    # The public `spec.max_episode_steps` exists only for a registered environment.
    return [x._max_episode_steps for x in wrappers_of(env) if isinstance(x, wrappers.TimeLimit)]
