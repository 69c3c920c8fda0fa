"""The policy of a model that was trained outside the loop."""

import copy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from linmdp_baselines.algorithms import EPSILON_GREEDY, algorithm_class
from linmdp_baselines.networks import NetworkPolicy, Observe
from linmdp_baselines.normalisation import check_statistics, was_trained_raw
from linmdp_envs import FeatureObservation, Policy
from linmdp_envs.arrays import States
from linmdp_envs.domain import Domain
from linmdp_envs.environments.playing import check_unchanged
from linmdp_envs.environments.wrapping import Env, clock_of, modelled, suspects, wrappers_of
from linmdp_envs.features.observations import Codec

_WATCHERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def trained_policy(model: BaseAlgorithm, env: Env, deterministic: bool, raw: bool) -> Policy:
    if not isinstance(model, BaseAlgorithm):
        raise ValueError(f"model must be an SB3 model, such as PPO.load(path), got {model!r}")
    algorithm_class(type(model))
    if type(model).predict.__qualname__ not in {"BaseAlgorithm.predict", *EPSILON_GREEDY}:
        raise ValueError(
            f"{type(model).__name__} cannot be scored: it has a `predict` of its own, so its "
            "network does not tell how it acts"
        )
    core = modelled(env)
    if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.start != 0:
        raise ValueError(f"SB3 needs discrete actions counted from 0, got {env.action_space}")
    if model.action_space != env.action_space:
        raise ValueError(f"the model's actions are {model.action_space}, not {env.action_space}")
    _check_training_env(model, env)

    shows_features = any(isinstance(layer, FeatureObservation) for layer in wrappers_of(env))
    if core and not shows_features and model.observation_space != env.observation_space:
        with_features = FeatureObservation(env)
        is_shown = _is_alike(model.observation_space, with_features.observation_space)
        env = with_features if is_shown else env
    observe = _observer(model.observation_space, env)
    if normaliser := model.get_vec_normalize_env():
        check_statistics(normaliser)
        frozen = copy.deepcopy(normaliser)
        frozen.set_venv(normaliser.venv)  # SB3 cannot pickle one that has none.
        observe = partial(_normalised, frozen, observe)
    elif not (raw or was_trained_raw(model, env)):
        raise ValueError(
            "the model may have been trained under VecNormalize, whose statistics are saved apart "
            "from it. If so, load it with env=VecNormalize.load(path, venv); if it was trained on "
            "what env shows, pass vec_normalized=False"
        )
    is_stochastic = isinstance(model.policy, ActorCriticPolicy)
    epsilon = None if is_stochastic else getattr(model, "exploration_rate", 0.0)
    return NetworkPolicy(model.policy, observe, 0.0 if deterministic else epsilon, _domain(env))


def _check_training_env(model: BaseAlgorithm, env: Env) -> None:
    """A model that still has its environment shows what stood between the two."""
    layer: Any = model.get_env()
    while isinstance(layer, vec_env.VecEnvWrapper):
        if layer is not model.get_vec_normalize_env() and type(layer) not in _WATCHERS:
            raise ValueError(
                f"the model was trained under {type(layer).__name__}, which cannot be applied to "
                "a single state; if it changes no observation or action, load the model without env"
            )
        layer = layer.venv
    for kind in (gym.ObservationWrapper, gym.ActionWrapper):
        if layer is None or getattr(layer, "closed", False):
            return
        if any(layer.env_is_wrapped(kind)) and not any(isinstance(x, kind) for x in suspects(env)):
            raise ValueError(
                f"the model was trained under an {kind.__name__}, but env has none: pass the "
                "environment that it was trained on, with its wrappers"
            )


def _observer(space: gym.Space[Any], env: Env) -> Observe:
    """What the model was shown in training, from the states that policies are asked about."""
    core = modelled(env)
    n_states = core.feature_map.n_states if core else None
    if n_states and n_states > 1 and space == gym.spaces.Discrete(n_states - 1):
        return partial(_observations, space)  # It was trained before `from_gymnasium` was applied.
    if not _is_alike(space, env.observation_space):
        raise ValueError(f"the model observes {space}, but env shows {env.observation_space}")
    if core is None:
        return partial(_observations, space)
    observe: Observe = _pairs if n_states else partial(_observations, core.observation_space)
    for layer in reversed(wrappers_of(env)):
        if isinstance(layer, FeatureObservation):
            observe = partial(_features, FeatureObservation(core), observe)
        elif isinstance(layer, gym.ObservationWrapper):
            observe = partial(_transformed, _frozen(layer), layer.env.observation_space, observe)
        elif layer in suspects(env) and not isinstance(
            layer, gym.RewardWrapper | gym.wrappers.TimeLimit
        ):
            _require_watcher(layer)
    return observe


def _frozen(layer: gym.ObservationWrapper[Any, Any, Any]) -> Any:
    """A copy that is cut off from its environment, if it is a function of one observation."""
    check_statistics(layer)
    space = copy.deepcopy(layer.env.observation_space)
    space.seed(0)
    samples = [space.sample() for _ in range(8)]
    try:
        twin: Any = copy.deepcopy(
            layer, {id(x): None for x in (*wrappers_of(layer.env), layer.unwrapped)}
        )
        twin.observation_space, twin.update_running_mean = layer.observation_space, False
        forwards = [twin.observation(copy.deepcopy(x)) for x in samples]
        backwards = [twin.observation(copy.deepcopy(x)) for x in reversed(samples)]
    except Exception as error:  # The user's code may need its environment in any way.
        raise _inapplicable(layer) from error
    is_plain = all(
        getattr(type(layer), x) is getattr(gym.ObservationWrapper, x) for x in ("reset", "step")
    )
    if not (is_plain and data_equivalence(forwards, backwards[::-1])):
        raise _inapplicable(layer)
    return twin


def _require_watcher(layer: Env) -> None:
    if isinstance(layer, gym.ActionWrapper):
        raise _inapplicable(layer)
    try:
        check_unchanged(layer)
    except ValueError as error:
        raise _inapplicable(layer) from error


def _inapplicable(layer: Env) -> ValueError:
    return ValueError(
        f"the wrapper {type(layer).__name__} is not a fixed function of one observation, so the "
        "model under it has no policy of the true states. Play it, as with SB3's evaluate_policy, "
        "or leave the wrapper out if it changes no observation or action"
    )


def _domain(env: Env) -> Domain:
    n_actions = gym.spaces.flatdim(env.action_space)
    if (core := modelled(env)) is None:
        space = env.observation_space
        n_states = int(space.start + space.n) if isinstance(space, gym.spaces.Discrete) else None
        return Domain(
            clock_of(env), n_states, n_actions, state_shape=space.shape or (), space=space
        )
    if core.feature_map.n_states:
        return Domain(*core.feature_map.shape, step_at=0)
    shape, step_at = core.observation_space.shape or (), None if core.sensor else -1
    return Domain(core.mdp.horizon, None, n_actions, state_shape=shape, step_at=step_at)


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


def _features(layer: FeatureObservation, observe: Observe, h: int, states: States) -> Any:
    return layer.inputs(h, observe(h, states))


def _transformed(
    layer: Any, given: gym.Space[Any], observe: Observe, h: int, states: States
) -> Any:
    rows = iterate(batch_space(given, len(states)), copy.deepcopy(observe(h, states)))
    batch: Any = create_empty_array(layer.observation_space, len(states))
    return concatenate(layer.observation_space, [layer.observation(x) for x in rows], batch)


def _normalised(normaliser: vec_env.VecNormalize, observe: Observe, h: int, states: States) -> Any:
    return normaliser.normalize_obs(observe(h, states))
