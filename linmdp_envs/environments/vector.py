"""Many copies of an environment, stepped as arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.environments.env import ModelEnv, checked_action

Array = NDArray[Any]


class LinearVectorEnv(VectorEnv[Array, Array, Array]):
    """`num_envs` copies of `env`. They all end together, and the next call to `step` resets them.

    That call ignores its actions and pays 0, so it is not a transition. Episodes are truncated
    after any `max_episode_steps`, as under `TimeLimit`.
    """

    metadata = {**ModelEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, env: ModelEnv, num_envs: int, max_episode_steps: int | None = None) -> None:
        self.num_envs = checks.integer("num_envs", num_envs)
        limit = max_episode_steps
        self._limit = None if limit is None else checks.integer("max_episode_steps", limit)
        if not isinstance(env, ModelEnv):
            raise ValueError(f"env must be one of linmdp's, such as env.unwrapped, got {env!r}")
        checks.fits_in_memory(
            f"{self.num_envs} copies",
            self.num_envs * (100 + 50 * math.prod(env.observation_space.shape or ())),
        )
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, self.num_envs)
        self.action_space = batch_space(env.action_space, self.num_envs)
        self._env, self.mdp, self.render_mode = env, env.mdp, env.render_mode
        self._h, self._states = -1, np.full((self.num_envs, *np.shape(env.state)), env.state)

    @property
    def lambda_star(self) -> float:
        """The reachability of the model, computed on first use."""
        return self._env.lambda_star

    def features(self, observations: Array) -> Floats:
        """(n, A, d)"""
        return np.stack([self._env.features(observation) for observation in observations])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if options and not np.all(options.get("reset_mask", True)):
            raise ValueError("the copies run in step, so reset_mask cannot leave some of them out")
        super().reset(seed=None if seed is None else checks.integer("seed", seed, 0))
        self._h, self._states = 0, self.mdp.simulator.starts(self._uniforms())
        return self._observe(), {}

    def step(self, actions: Array) -> tuple[Array, Floats, Bools, Bools, dict[str, Any]]:
        if self._h < 0:
            raise ValueError("step was called before the first episode: call reset first")
        n, rng = self.num_envs, self.np_random
        if self._h in (self.mdp.horizon, self._limit):
            observations, rewards = self.reset()[0], np.zeros(n)
        else:
            self._states, rewards = self.mdp.simulator.step(
                self._h, self._states, self._checked(actions), self._uniforms()
            )
            if self._env.reward_noise:
                rewards += self._env.reward_noise * rng.standard_normal(n)
            self._h += 1
            observations = self._observe()
        terminated = np.full(n, self._h == self.mdp.horizon)
        return observations, rewards, terminated, np.full(n, self._h == self._limit), {}

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(self._env.picture(max(self._h, 0), s) for s in self._states)

    def _uniforms(self) -> Floats:
        return self.np_random.random((self.num_envs, *self._env.uniforms_per_state))

    def _checked(self, actions: Array) -> Array:
        actions, n_actions = np.asarray(actions), self.mdp.n_actions
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise ValueError(
                f"actions must be {self.num_envs} integers, "
                f"got {actions.dtype} of shape {actions.shape}"
            )
        if actions.min() < 0 or actions.max() >= n_actions:
            for action in actions.tolist():
                checked_action(action, n_actions)
        return np.ascontiguousarray(actions, np.int64)

    def _observe(self) -> Array:
        if self._env.sensor:
            return self._env.sensor.observe(self._h, self._states, self.np_random)
        if self._states.ndim > 1:  # Continuous states are kept as their observations.
            return self._states.copy()
        observations = np.empty((self.num_envs, 2), np.int64)
        observations[:, 0], observations[:, 1] = self._h, self._states
        return observations


def vectorised(make_env: Callable[..., ModelEnv]) -> Callable[..., LinearVectorEnv]:
    """The entry point that `gym.make_vec` needs, from that of `gym.make`."""

    def make_vector_env(
        num_envs: int = 1, max_episode_steps: int | None = None, **arguments: Any
    ) -> LinearVectorEnv:
        return LinearVectorEnv(make_env(**arguments), num_envs, max_episode_steps)

    return make_vector_env
