"""The policy of a model that was trained outside the loop."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from linmdp_baselines.algorithms import EPSILON_GREEDY, algorithm_class
from linmdp_baselines.snapshots import NetworkPolicy
from linmdp_envs import FeatureObservation, Features, Policy
from linmdp_envs.arrays import States
from linmdp_envs.environments.wrapping import network_inputs
from linmdp_envs.features import FiniteFeatures, OneHotFeatures
from linmdp_envs.features.observations import Codec

Observe = Callable[[int, States], Any]


def trained_policy(model: BaseAlgorithm, env: gym.Env[Any, Any], deterministic: bool) -> Policy:
    if not isinstance(model, BaseAlgorithm):
        raise ValueError(f"model must be an SB3 model, such as PPO.load(path), got {model!r}")
    algorithm_class(type(model))
    if type(model).predict.__qualname__ not in {"BaseAlgorithm.predict", *EPSILON_GREEDY}:
        raise ValueError(
            f"{type(model).__name__} cannot be scored: it has a `predict` of its own, so its "
            "network does not tell how it acts"
        )
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be a single Gymnasium environment, got {env!r}")
    if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.start != 0:
        raise ValueError(f"env must have discrete actions counted from 0, got {env.action_space}")
    if model.action_space != env.action_space:
        raise ValueError(f"the model's actions are {model.action_space}, not {env.action_space}")

    observe = _observer(model, env)
    if normaliser := model.get_vec_normalize_env():
        observe = partial(_normalised, copy.deepcopy(normaliser), observe)
    elif _was_normalised(model, env):
        raise ValueError(
            "the model was trained under VecNormalize, whose statistics are saved apart from it: "
            "load it with env=VecNormalize.load(path, venv)"
        )
    if deterministic:
        return NetworkPolicy(model.policy, observe, epsilon=0.0)
    is_stochastic = isinstance(model.policy, ActorCriticPolicy)
    epsilon = None if is_stochastic else getattr(model, "exploration_rate", 0.0)
    return NetworkPolicy(model.policy, observe, epsilon)


def _observer(model: BaseAlgorithm, env: gym.Env[Any, Any]) -> Observe:
    """What the model was shown in training, from the states that policies are asked about."""
    space, features = model.observation_space, getattr(env.unwrapped, "feature_map", None)
    if not isinstance(features, Features):
        if _is_alike(space, env.observation_space):
            return partial(_observations, space)
        raise ValueError(f"the model observes {space}, but env shows {env.observation_space}")
    core = env.unwrapped
    with_features = FeatureObservation(core).observation_space
    if _is_alike(space, with_features):
        return partial(network_inputs, features)
    if _is_alike(space, core.observation_space):
        return _pairs if isinstance(features, FiniteFeatures) else partial(_observations, space)
    if isinstance(features, OneHotFeatures) and space == gym.spaces.Discrete(features.n_states - 1):
        return partial(_observations, space)  # It was trained before `from_gymnasium` was applied.
    raise ValueError(
        f"the model observes {space}, but env shows {core.observation_space}, "
        f"and FeatureObservation(env) shows {with_features}"
    )


def _is_alike(space: gym.Space[Any], other: gym.Space[Any]) -> bool:
    """The bounds of a Box may differ, as they do between instances of one environment."""
    if isinstance(space, gym.spaces.Box) and isinstance(other, gym.spaces.Box):
        return space.shape == other.shape
    return space == other


def _pairs(h: int, states: States) -> States:
    return np.column_stack([np.full(len(states), h), states])


def _observations(space: gym.Space[Any], h: int, observations: States) -> Any:
    codec = Codec(space)
    batch = codec.observations(codec.states(observations))
    if isinstance(space, gym.spaces.Dict):
        return {key: batch[key] for key in space}
    if isinstance(space, gym.spaces.Discrete):
        # `from_gymnasium` adds a last state for endings, in which the action does not matter.
        return np.where(batch == space.start + space.n, space.start, batch)
    return batch


def _normalised(normaliser: VecNormalize, observe: Observe, h: int, states: States) -> Any:
    return normaliser.normalize_obs(observe(h, states))


def _was_normalised(model: BaseAlgorithm, env: gym.Env[Any, Any]) -> bool:
    """A saved model has lost its VecNormalize, but it keeps its latest observation."""
    shown: Any = model._last_obs
    original: Any = model._last_original_obs
    if not isinstance(model, OffPolicyAlgorithm):  # These keep an original only if normalised.
        return original is not None and not np.array_equal(shown, original)
    features = getattr(env.unwrapped, "feature_map", None)
    if shown is None or not isinstance(features, Features):
        return False
    has_step = shown.shape[-1] == features.flat_dim + features.horizon + 1
    return has_step and not np.isin(shown[:, features.flat_dim :], (0, 1)).all()
