"""SB3 with its own defaults, on a task with no model. Updates may fall in mid-episode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from linmdp_agents import Loop
from linmdp_baselines.networks import NetworkPolicy, Observe
from linmdp_baselines.training import fill, isolated, new_model, unweighted_log, with_room_for
from linmdp_envs import Features, Outcome, Policy, Transitions
from linmdp_envs.arrays import Floats, States
from linmdp_envs.environments.wrapping import network_inputs
from linmdp_envs.transitions import PlainRows

#: SB3's default.
_BUFFER_SIZE = 1_000_000


def train_unscored(
    algorithm: type | str,
    loop: Loop,
    arguments: dict[str, Any],
    n_envs: int,
    normalize: bool | dict[str, Any],
    n_timesteps: int | None,
    prefill: bool,
) -> Policy:
    features, budget = loop.features, loop.remaining
    if "episodes_per_update" in arguments:
        raise ValueError(
            "SB3 counts its rollouts in steps here: in place of episodes_per_update, give "
            "options={'n_steps': ...}, or to a Q-learner options={'train_freq': ...}"
        )
    if "final_epsilon" in arguments:
        arguments["exploration_final_eps"] = arguments.pop("final_epsilon")
    if isinstance(arguments.get("train_freq"), list):  # A study file has no tuples.
        arguments["train_freq"] = tuple(arguments["train_freq"])
    if not _is_timeless(features):
        arguments.setdefault("gamma", 1.0)
    if log := _usable(unweighted_log(loop), features) if prefill else None:
        defaults = {"buffer_size": max(_BUFFER_SIZE, len(log)), "learning_starts": 0}
        arguments = with_room_for(log, defaults | arguments)

    with isolated(), loop.unscored_envs(n_envs) as envs:
        shown = DummyVecEnv([partial(_Shown, env, features) for env in envs])
        model = new_model(algorithm, loop, shown, arguments, normalize)

        def on_budget(schedule: Callable[[float], float], _: float) -> float:
            steps = model.num_timesteps
            left = 1 - steps / n_timesteps if n_timesteps else loop.remaining / budget
            return schedule(max(left, 0.0))

        def announce() -> None:
            epsilon = getattr(model, "exploration_rate", None)
            envs[0].announce(partial(_policy, model, features, epsilon))

        # SB3 reckons progress in steps, of which a budget of episodes gives only a bound.
        for name in ("lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule"):
            if schedule := getattr(model, name, None):
                setattr(model, name, partial(on_budget, schedule))
        if log:
            is_last = (log.step + 1 == loop.horizon) & (not _is_timeless(features))
            fill(model, log, partial(_inputs, features), (log.outcome == Outcome.ENDED) | is_last)
        model.learn(budget * (1 if loop.counts_steps else loop.horizon), _BeforeRollouts(announce))
    model.logger.close()
    return _policy(model, features, epsilon=0.0)


def _is_timeless(features: Features) -> bool:
    """Whether the time limit is put on from outside, and so is no part of the problem."""
    return features.from_data or features.pooled


def _inputs(features: Features, h: int, states: States) -> States:
    if features.from_data:
        return np.asarray(states)
    if _is_timeless(features):
        return features.flat(0, states).astype(np.float32)
    return network_inputs(features, h, states)


class _Shown(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the observation itself, or else the features that were given."""

    def __init__(self, env: Any, features: Features) -> None:
        super().__init__(env)
        self._features, self._played = features, env
        if not features.from_data:
            size = features.flat_dim + (0 if _is_timeless(features) else features.horizon + 1)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        state, info = self.env.reset()
        return _inputs(self._features, 0, np.asarray(state)[None])[0], info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not _is_timeless(self._features):
            terminated, truncated = True, False
        shown = _inputs(self._features, self._played.h, np.asarray(state)[None])[0]
        return shown, reward, terminated, truncated, info


class _BeforeRollouts(BaseCallback):
    def __init__(self, call: Callable[[], None]) -> None:
        super().__init__()
        self._call = call

    def _on_rollout_start(self) -> None:
        self._call()

    def _on_step(self) -> bool:
        return True


def _policy(model: Any, features: Features, epsilon: float | None) -> Policy:
    observe: Observe = partial(_inputs, features)
    if (normaliser := model.get_vec_normalize_env()) and normaliser.norm_obs:
        moments = normaliser.obs_rms.copy()
        unit = np.sqrt(moments.var + normaliser.epsilon)
        observe = partial(_normalised, observe, moments.mean, unit, normaliser.clip_obs)
    available = features.available if epsilon == 0 else None
    return NetworkPolicy(model.policy, observe, epsilon, features.domain, available)


def _normalised(
    observe: Observe, mean: Floats, unit: Floats, limit: float, h: int, states: States
) -> States:
    rows: States = ((observe(h, states) - mean) / unit).clip(-limit, limit).astype(np.float32)
    return rows


def _usable(log: Transitions, features: Features) -> Transitions:
    """With no step in the input, drop per-step copies of rows, and rows that cannot bootstrap."""
    if not _is_timeless(features):
        return log
    is_copy = isinstance(log, PlainRows) & (log.step < features.horizon - 1)
    return log[~is_copy & (~log.lacks_next | (log.outcome == Outcome.ENDED))]
