"""LinearRichLock-v0: the combination lock behind the Hy-Q paper's noisy observations."""

import math

import gymnasium as gym
import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Immutable, Ints, States, frozen
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.features import Features
from linmdp_envs.suite.combination_lock import BOARD, combination_lock

#: Observations are clipped this many deviations out, so that their space can be bounded.
_CLIP = 10


class ObservationFeatures(Features):
    """The observation, scaled to unit length, in the block of coordinates that is the action's."""

    def __init__(self, horizon: int, n_actions: int, size: int, bound: float) -> None:
        self.horizon, self.n_actions, self.dim = horizon, n_actions, n_actions * size
        self.flat_bound = bound

    def __call__(self, h: int, states: States) -> Floats:
        checks.fits_in_memory(
            "the observations' features", 8 * len(states) * self.n_actions * self.dim
        )
        units = self.flat(h, states)
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        blocks = np.eye(self.n_actions)[:, :, None] * units[:, None, None, :]
        return blocks.reshape(len(states), self.n_actions, self.dim)

    def flat(self, h: int, states: States) -> Floats:
        if np.shape(states)[1:] != (self.flat_dim,):
            raise ValueError(
                f"this reads (n, {self.flat_dim}) observations, got shape {np.shape(states)}; a "
                "policy that cannot see the state has no exact value: use the result's `value`"
            )
        return np.array(states, np.float64)

    @property
    def flat_dim(self) -> int:
        return self.dim // self.n_actions


class HadamardSensor(Immutable):
    """One-hot state and one-hot step, plus Gaussian noise, times a Hadamard matrix."""

    def __init__(self, horizon: int, n_states: int, n_actions: int, noise: float) -> None:
        self._n_states, self._noise = n_states, noise
        used = n_states + horizon + 1
        size = 1 << (used - 1).bit_length()
        checks.fits_in_memory("the Hadamard matrix", 16 * used * size)
        # Sylvester's matrix. The padding is zero, so its rows are left out.
        odd = np.bitwise_count(np.arange(used)[:, None] & np.arange(size)) % 2
        self._rows = frozen(np.where(odd, -1, 1).astype(np.float32))
        self._bound = math.ceil(2 + _CLIP * noise * math.sqrt(used))
        self.space = gym.spaces.Box(-self._bound, self._bound, (size,), np.float32)
        self.feature_map = ObservationFeatures(horizon, n_actions, size, self._bound)

    def observe(self, h: int, states: Ints, rng: np.random.Generator) -> States:
        code = rng.standard_normal((len(states), len(self._rows)), np.float32)
        code *= self._noise
        code[np.arange(len(states)), states] += 1
        code[:, self._n_states + h] += 1
        observations: States = code @ self._rows
        return observations.clip(-self._bound, self._bound, out=observations)


class RichLockEnv(LinearMDPEnv):
    def __init__(
        self,
        n_actions: int = 10,
        horizon: int = 10,
        instance: int = 0,
        observation_noise: float = 0.1,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        noise = checks.number("observation_noise", observation_noise, 0)
        horizon = checks.integer("horizon", horizon)
        n_actions = checks.integer("n_actions", n_actions, 2)
        sensor = HadamardSensor(horizon, len(BOARD.cells), n_actions, noise)
        super().__init__(
            combination_lock(n_actions, horizon, instance), reward_noise, render_mode, sensor
        )
        self.board = BOARD
