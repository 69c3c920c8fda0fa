"""What a run knows of its environment before the first episode."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_agents.loop.rewards import KnownRange, LearntRange, RewardRange
from linmdp_envs import FeatureObservation, LinearMDP, Transitions, checks
from linmdp_envs.available import AvailableLike, ShownMasks, as_available
from linmdp_envs.domain import counted_from
from linmdp_envs.environments.playing import mask_of, started
from linmdp_envs.environments.wrapping import (
    Env,
    KnownEnv,
    clock_of,
    modelled,
    suspects,
    wrappers_of,
)
from linmdp_envs.exact.integration import fine_model
from linmdp_envs.features import Features, KernelFeatures, OneHotFeatures
from linmdp_envs.features.functions import FeaturesLike, as_features
from linmdp_envs.features.observations import Codec
from linmdp_envs.models.mdp import checked_reward_range

#: A function of a Discrete space is computed once for each state, if there are at most this many.
_MOST_TABULATED_STATES = 100_000


@dataclass(frozen=True)
class Task:
    env: Env
    features: Features
    #: None where nobody has stated it, so that it must be learnt from the rewards seen.
    reward_range: tuple[float, float] | None
    #: The environment whose model scores policies, or None if they are scored by their returns.
    known: KnownEnv | None = None
    #: Whether observations are pairs (h, s), of which transitions hold s alone.
    shows_step: bool = False
    #: Whether `features` are those of the model, in which its rewards are linear.
    has_own_features: bool = False

    @property
    def n_states(self) -> int | None:
        """S if states are shown by their numbers, and otherwise None."""
        return self.features.n_states

    @cached_property
    def first_action(self) -> int:
        """What the environment calls the action that agents call 0."""
        return int(self.env.action_space.start)  # type: ignore[attr-defined]

    def restricted(self, given: AvailableLike | None, log: Transitions | None) -> "Task":
        """With the actions that are `given` as available, or else the environment's masks."""
        features = self.features
        names = counted_from(self.first_action, features.n_actions)
        domain = replace(features.domain, action_names=names)
        available = as_available(given, domain, log, features.observations_of)
        # A model can be solved only over a table of allowed actions that is known in advance.
        is_solvable = available is None or available.table is not None
        if available is None and _shows_masks(self.env):
            available, is_solvable = ShownMasks(features.n_states, features.n_actions), False
        known = self.known if is_solvable else None
        return replace(self, features=features.restricted(available), known=known)

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.env.observation_space)

    def state_of(self, observation: Any) -> Any:
        """An observation as it appears in transitions: a state's number, or a fresh array."""
        if self.shows_step:
            return int(observation[1])
        if self.n_states is None:
            return self.codec.state(observation)
        return checks.integer(
            "an observation", np.asarray(observation).item(), 0, self.n_states - 1
        )

    def told_of_rewards(self) -> RewardRange:
        features = self.features
        if self.known is None or self.reward_range is None:
            return LearntRange(self.reward_range, features.horizon)
        mdp = self.known.mdp
        # Where features are the user's own, what they miss of the rewards is no shift.
        if isinstance(mdp, LinearMDP) and self.has_own_features and self.shows_step:
            steps = len(mdp.mean_rewards) if features.stationary else mdp.horizon
            offsets = features.offsets(mdp.reward_table()[:steps])
            return KnownRange(self.reward_range, features.horizon, offsets)
        return KnownRange(self.reward_range, features.horizon)


def describe_task(
    env: Env,
    features: FeaturesLike | None,
    horizon: int | None,
    reward_range: tuple[float, float] | None,
    monte_carlo: bool,
) -> Task:
    core = modelled(env)
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise ValueError(f"env must have discrete actions, got {env.action_space}")
    if reward_range is not None:
        reward_range = checks.interval("reward_range", reward_range)

    if not (core and _has_own_spaces(env, core)):
        if core and not monte_carlo:
            raise ValueError(_changed_spaces(env))
        feature_map = copy.copy(_foreign_features(env, features, horizon))
        # A time limit that is put on from outside is no part of the problem.
        feature_map.pooled = not core and clock_of(env) is not None and feature_map.stationary
        return Task(env, feature_map, reward_range)

    if horizon not in (None, core.mdp.horizon):
        raise ValueError(f"horizon is {horizon}, but the model has {core.mdp.horizon} steps")
    shows_step = core.feature_map.n_states is not None
    if features is None:
        feature_map = core.feature_map
    elif shows_step and isinstance(core.mdp, LinearMDP):
        feature_map = _finite_features(features, *core.mdp.shape)
    else:
        feature_map = _foreign_features(env, features, core.mdp.horizon)
    if monte_carlo:
        return Task(env, feature_map, reward_range, None, shows_step)
    if reward_range is None:
        reward_range = core.mdp.reward_range
    else:
        finite = core.mdp if isinstance(core.mdp, LinearMDP) else fine_model(core.mdp)
        reward_range = checked_reward_range(finite.mean_rewards, reward_range)
    return Task(env, feature_map, reward_range, core, shows_step, feature_map is core.feature_map)


def _shows_masks(env: Env) -> bool:
    if env.has_wrapper_attr("action_masks"):
        return True
    is_ours = modelled(env) and not suspects(env)
    return not is_ours and mask_of(env, started(env, 0)[1]) is not None


def _has_own_spaces(env: Env, core: KnownEnv) -> bool:
    return env.observation_space == core.observation_space and env.action_space == core.action_space


def _changed_spaces(env: Env) -> str:
    if any(isinstance(layer, FeatureObservation) for layer in wrappers_of(env)):
        return "pass env without FeatureObservation: the agents that need it apply it themselves"
    return (
        "a wrapper changes the observations or the actions, so the model no longer describes what "
        "is played; pass monte_carlo=True, features and horizon for estimated scores"
    )


def _finite_features(given: FeaturesLike, horizon: int, n_states: int, n_actions: int) -> Features:
    """Features for a model that shows (h, s)."""
    features = as_features(given, horizon, n_actions, np.zeros(1, np.int64), Codec(shows_step=True))
    return _for_states(features.tabulated(n_states), n_states)


def _foreign_features(env: Env, given: FeaturesLike | None, horizon: int | None) -> Features:
    space, n_actions = env.observation_space, gym.spaces.flatdim(env.action_space)
    is_numbered = isinstance(space, gym.spaces.Discrete) and space.start >= 0
    n_states = int(space.start + space.n) if is_numbered else None  # type: ignore[attr-defined]
    if given is None and n_states is None:
        given = KernelFeatures()
    horizon = horizon if horizon is not None else getattr(given, "horizon", None) or clock_of(env)
    if horizon is None:
        raise ValueError(f"{env} has no time limit and no known model, so run needs a `horizon`")
    horizon, codec = checks.integer("horizon", horizon), Codec(space)
    if given is None:
        return OneHotFeatures(horizon, n_states or 0, n_actions)
    example = codec.state(started(env, 0)[0])[None]
    features = as_features(given, horizon, n_actions, example, codec)
    if n_states and n_states <= _MOST_TABULATED_STATES:
        # A function need not be defined at states that never occur. It is then called as they do.
        with suppress(ArithmeticError, AssertionError, LookupError, ValueError):
            features = features.tabulated(n_states)
    return _for_states(features, n_states)


def _for_states(features: Features, n_states: int | None) -> Features:
    if features.n_states not in (None, n_states):
        raise ValueError(
            f"the features are for {features.n_states} states, but the environment has "
            f"{n_states or 'no numbered ones'}"
        )
    return features
