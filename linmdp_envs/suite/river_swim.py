"""LinearRiverSwim-v0: swim upstream for a large reward, or drift down for a tiny one."""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.features import OneHotFeatures
from linmdp_envs.models.dynamics import Dynamics, Sparse
from linmdp_envs.models.mdp import LinearMDP

_LEFT, _RIGHT = 0, 1


class RiverSwimEnv(LinearMDPEnv):
    def __init__(
        self,
        n_states: int = 6,
        horizon: int = 20,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        features = OneHotFeatures(horizon, checks.integer("n_states", n_states, 2), 2)
        checks.fits_in_memory("this RiverSwim", 32 * n_states * (horizon + 8))
        states = np.arange(n_states)
        back_stay_advance = states[:, None, None] + np.tile([-1, 0, 1], (2, 1))
        chances = np.empty((n_states, 2, 3))
        chances[:, _LEFT] = 1.0, 0.0, 0.0
        chances[:, _RIGHT] = 0.05, 0.6, 0.35
        chances[0, _RIGHT] = 0.0, 0.4, 0.6
        chances[-1, _RIGHT] = 0.4, 0.6, 0.0
        rewards = np.zeros((n_states, 2))
        rewards[0, _LEFT], rewards[-1, _RIGHT] = 0.005, 1.0
        dynamics = Dynamics(
            sparse=Sparse(back_stay_advance.clip(0, n_states - 1)[None], chances[None])
        )
        table = np.broadcast_to(rewards, features.shape)
        mdp = LinearMDP.from_parts(features, dynamics, table, states == 0)
        super().__init__(mdp, reward_noise, render_mode)
