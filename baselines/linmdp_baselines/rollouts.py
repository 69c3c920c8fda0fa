"""The metered environment as SB3 trains on it: each rollout is whole episodes of one policy."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from linmdp_agents import Loop
from linmdp_baselines.networks import Inputs
from linmdp_envs import Policy
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.environments.wrapping import Vector


class _RolloutOver(Exception):
    """SB3 asked for a step beyond the episodes of a rollout."""


class MeteredVecEnv(VecEnv):
    """Plays as many whole rollouts as the budget holds, on copies that begin and end together."""

    def __init__(self, loop: Loop, per_rollout: int, copies: int) -> None:
        self.inputs, self.per_rollout = Inputs(loop.features), per_rollout
        self.episodes_left = loop.remaining // per_rollout * per_rollout
        self.left_in_rollout, self.h = 0, 0
        self._loop, self._env, self.render_mode = loop, loop.vector_env(copies), None
        observations = gym.spaces.Box(-np.inf, np.inf, (self.inputs.size,), np.float32)
        super().__init__(self._env.num_envs, observations, gym.spaces.Discrete(loop.n_actions))

    def reset(self) -> Vector:
        self.h, self.states = 0, self._env.reset()
        self.shown = self.inputs(0, self.states)
        return self.shown

    def step_async(self, actions: Ints) -> None:
        if not self.left_in_rollout:
            raise _RolloutOver
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        self.states, rewards, ended = self._env.step(self._actions)
        self.h += 1
        self.shown = self.inputs(self.h, self.states)
        infos = [{"terminal_observation": row} if ended else {} for row in self.shown]
        if ended:
            self.episodes_left -= self.num_envs
            self.left_in_rollout -= self.num_envs
            if self.episodes_left:  # The user's wrappers see no reset that is not played.
                self.reset()
        return self.shown, rewards, np.full(self.num_envs, ended), infos

    def action_masks(self) -> Bools:
        """(num_envs, A): the actions that are allowed now, for MaskablePPO."""
        if (available := self._loop.features.available) and self.episodes_left:
            return available(self.h, self.states)
        return np.ones((self.num_envs, self._loop.n_actions), np.bool_)

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(f"an agent cannot set the environment's {attr_name}")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"an agent cannot call the environment's {method_name}")
        return list(self.action_masks())


class Rollouts(BaseCallback):
    """Announces the policy of each rollout, and scales rewards to [0, 1] before SB3 learns.

    Where no range is stated it grows with what is seen, and all rewards are then written again:
    a buffer that mixed two units would describe another problem.
    """

    def __init__(
        self,
        loop: Loop,
        env: MeteredVecEnv,
        buffer: ReplayBuffer | RolloutBuffer,
        next_policy: Callable[[], Policy],
    ) -> None:
        super().__init__()
        self._loop, self._env, self._buffer, self._next_policy = loop, env, buffer, next_policy
        self._paid, self._h, self._ends_early = np.zeros(buffer.rewards.shape), 0, False
        self._new_rows: list[int] = []
        self._unit: tuple[float, float] | None = None

    def teach(self, model: Any) -> None:
        """Spend the budget, in one call of the model's own `learn`."""
        model.learn(self._env.episodes_left * self._loop.horizon, callback=self)
        model.logger.close()
        if self._loop.remaining:  # Too few for a rollout.
            self._loop.deploy(self._next_policy(), self._loop.remaining)

    def note_log(self, rewards: Floats, ends_early: bool) -> None:
        """Record the unscaled rewards of the log with which the buffer was prefilled."""
        self._paid[: len(rewards)], self._ends_early = rewards, ends_early

    def collect_on_policy(
        self, collect_rollouts: Callable[..., bool], *args: Any, **kwargs: Any
    ) -> bool:
        """An on-policy class counts a rollout in steps. This ends it with its last episode."""
        self._buffer.buffer_size = len(self._paid)
        try:
            return collect_rollouts(*args, **kwargs)
        except _RolloutOver:
            self._on_rollout_end()
            return True

    def _on_rollout_start(self) -> None:
        self._env.left_in_rollout = self._env.per_rollout
        self._loop.announce(self._next_policy())

    def _on_step(self) -> bool:
        self._h += 1
        unplayed = 0
        if self.locals["dones"][0]:
            unplayed, self._h = self._loop.horizon - self._h, 0
        # Every episode counts as H steps, so that SB3's schedules and `learn` end with the budget.
        self.model.num_timesteps += unplayed
        self._paid[self._buffer.pos] = self.locals["rewards"]
        self._new_rows.append(self._buffer.pos)
        self._ends_early |= unplayed > 0
        return True

    def _on_rollout_end(self) -> None:
        low, high = self._loop.reward_range
        if self._ends_early:
            # A shift would now favour long episodes or short ones, so there is none.
            low, high = 0.0, max(high, 0.0) - min(low, 0.0)
        rows = self._new_rows if (low, high) == self._unit else slice(None)
        self._buffer.rewards[rows] = (self._paid[rows] - low) / ((high - low) or 1.0)
        self._unit, self._new_rows = (low, high), []
        if isinstance(buffer := self._buffer, RolloutBuffer):
            for name, column in vars(buffer).items():
                if isinstance(column, np.ndarray):
                    setattr(buffer, name, column[: buffer.pos])
            buffer.buffer_size, buffer.full = buffer.pos, True
            buffer.compute_returns_and_advantage(torch.zeros(buffer.n_envs), self.locals["dones"])
