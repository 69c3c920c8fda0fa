"""What can be told of a user's wrappers from their classes, without playing."""

import math
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium import wrappers

from linmdp_envs.environments.env import ContinuousEnv, LinearMDPEnv, ModelEnv
from linmdp_envs.environments.wrappers import FeatureObservation

Env: TypeAlias = gym.Env[Any, Any]
KnownEnv: TypeAlias = LinearMDPEnv | ContinuousEnv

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
    """Whether nothing needs to see the steps, so that the simulator may play them in batches."""
    return not suspects(env) and all(type(layer) in _FROM_MAKE for layer in wrappers_of(env))


def transforming_wrappers(env: Env) -> tuple[str, ...]:
    """The suspects that are made to change actions, observations or rewards. A log names them."""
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
