"""The metered environment in the form that SB3 trains on."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from linmdp_agents import Loop
from linmdp_baselines.inputs import Inputs
from linmdp_envs.arrays import Ints
from linmdp_envs.environments.wrapping import Vector


class MeteredVecEnv(VecEnv):
    """Plays `episodes` of the budget, on copies that begin and end together."""

    def __init__(self, loop: Loop, episodes: int, copies: int) -> None:
        self.inputs, self.episodes_left, self._h = Inputs(loop.features), episodes, 0
        self._env = loop.vector_env(copies)
        self.render_mode = None
        observations = gym.spaces.Box(-np.inf, np.inf, (self.inputs.size,), np.float32)
        super().__init__(self._env.num_envs, observations, gym.spaces.Discrete(loop.n_actions))

    def reset(self) -> Vector:
        self._h = 0
        return self.inputs(0, self._env.reset())

    def step_async(self, actions: Ints) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        states, rewards, ended = self._env.step(self._actions)
        self._h += 1
        observations = self.inputs(self._h, states)
        infos = [{"terminal_observation": row} if ended else {} for row in observations]
        if ended:
            self.episodes_left -= self.num_envs
            if self.episodes_left:  # The user's wrappers see no reset that is not played.
                observations = self.reset()
        return observations, rewards, np.full(self.num_envs, ended), infos

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(f"an agent cannot set the environment's {attr_name}")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"an agent cannot call the environment's {method_name}")
