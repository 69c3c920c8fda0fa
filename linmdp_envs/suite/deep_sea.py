"""LinearDeepSea-v0: dive down a grid, paying to go right, to the treasure in its far corner."""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.features import OneHotFeatures
from linmdp_envs.models.dynamics import Dynamics, Sparse
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream

_TOTAL_COST = 0.01


class DeepSeaEnv(LinearMDPEnv):
    """The row is the step, so the state is the column."""

    def __init__(
        self,
        size: int = 10,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        size = checks.integer("size", size)
        checks.fits_in_memory("this DeepSea", 160 * size**2)
        right = instance_stream("deep sea", instance).randint(2, size=(size, size, 1))
        goes_right = np.arange(2) == right
        columns = np.arange(size)[:, None]
        targets = (columns + np.where(goes_right, 1, -1)).clip(0, size - 1)[..., None]
        rewards = goes_right * ((columns == size - 1) - _TOTAL_COST / size)
        dynamics = Dynamics(sparse=Sparse(targets, np.ones(targets.shape)))
        mdp = LinearMDP.from_parts(
            OneHotFeatures(size, size, 2), dynamics, rewards, columns[:, 0] == 0
        )
        super().__init__(mdp, reward_noise, render_mode)
