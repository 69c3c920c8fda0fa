"""LinearHiddenDoor-v0: the dH bound on deterministic deployments, after Huang et al. (2022).

In the corridor, action 0 waits and each of d - 3 others is a door. One door at one step before the
last leads to the good state, and all the rest to the bad one. Both are absorbing, and the good one
pays 1 at the last step. A deterministic policy tries one door, however often it is played.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.rendering import Board
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream

_CORRIDOR, _BAD, _GOOD = range(3)


class HiddenDoorEnv(LinearMDPEnv):
    """The (d - 3)(H - 1) doors are numbered step by step. `door` overrides the instance's."""

    def __init__(
        self,
        dim: int = 6,
        horizon: int = 6,
        instance: int = 0,
        door: int | None = None,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        dim, horizon = checks.integer("dim", dim, 4), checks.integer("horizon", horizon, 2)
        checks.fits_in_memory("this LinearHiddenDoor-v0", 72 * horizon * dim**2)
        self.n_doors = (dim - 3) * (horizon - 1)
        drawn = instance_stream("hidden door", instance).randint(self.n_doors)
        self.door = checks.integer("door", drawn if door is None else door, 0, self.n_doors - 1)

        n_actions = dim - 2
        step, which = divmod(self.door, n_actions - 1)

        # The coordinates are the corridor's actions, the bad state and the good state.
        phi = np.zeros((3, n_actions, dim))
        phi[_CORRIDOR], phi[_BAD, :, -2], phi[_GOOD, :, -1] = np.eye(n_actions, dim), 1.0, 1.0
        leads_to = np.full((horizon, dim), _BAD)
        leads_to[:, 0], leads_to[:, -1], leads_to[step, 1 + which] = _CORRIDOR, _GOOD, _GOOD
        theta = np.zeros((horizon, dim))
        theta[-1, -1] = 1.0
        mdp = LinearMDP(
            np.broadcast_to(phi, (horizon, *phi.shape)), np.eye(3)[leads_to], theta, _CORRIDOR
        )
        super().__init__(mdp, reward_noise, render_mode)
        self.board = Board(".xG", 3)
