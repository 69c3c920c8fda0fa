"""LinearContinuousLock-v0: the lock of LinearLock-v0, with a strip of live and dead cells.

Each live cell maps its actions to A "door" coordinates by a permutation of its own, with a blur
that changes along the cell. The features are the same at every step, but the right door is not:
only mu says which it is, and at the last step only theta. Dead cells use the other coordinates.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.suite import lock
from linmdp_envs.suite.streams import instance_stream, permutations
from linmdp_envs.suite.strip import Strip, StripEnv

_CELLS_PER_CLASS = 8


class ContinuousLockEnv(StripEnv):
    """`dim` must exceed `n_actions`, and defaults to twice that."""

    def __init__(
        self,
        state_dim: int = 2,
        n_actions: int = 4,
        dim: int | None = None,
        horizon: int = 12,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        n_actions = checks.integer("n_actions", n_actions, 2)
        horizon = checks.integer("horizon", horizon)
        # The dead cells' actions must be enough to cover their coordinates.
        dim = 2 * n_actions if dim is None else dim
        dim = checks.integer("dim", dim, n_actions + 1, _CELLS_PER_CLASS * n_actions)
        checks.fits_in_memory(
            "this LinearContinuousLock-v0", 8 * dim * (4000 * n_actions + 6 * horizon)
        )
        stream, dead_dim = instance_stream("continuous lock", instance), dim - n_actions

        ends = np.zeros((2, 2 * _CELLS_PER_CLASS, n_actions, dim))
        pairs = (2, _CELLS_PER_CLASS, n_actions)
        doors = np.eye(n_actions)[permutations(stream, _CELLS_PER_CLASS, n_actions)]
        blur = 2 * lock.door_blur(horizon) * stream.random_sample((*pairs, 1))
        noise = stream.dirichlet(np.full(n_actions, 0.3), pairs)
        ends[:, 0::2, :, :n_actions] = (1 - blur) * doors + blur * noise
        concentration = np.full(dead_dim, lock.DEAD_CONCENTRATION / dead_dim)
        ends[:, 1::2, :, n_actions:] = stream.dirichlet(concentration, pairs)

        leads_to_life = lock.right_doors(stream, n_actions, dim, horizon)
        theta = lock.reward_weights(stream, leads_to_life)

        strip = Strip.drawn(stream, state_dim, 2, _CELLS_PER_CLASS)
        mdp = ContinuousMDP.from_parts(
            strip.features(ends[0], ends[1], horizon),
            strip.distributions(),
            np.stack([leads_to_life, ~leads_to_life], axis=-1).astype(np.float64),
            np.array([1 - lock.DEAD_AT_START, lock.DEAD_AT_START]),
            theta,
            reward_range=(0.0, 1.0),
        )
        super().__init__(mdp, strip, ".x", reward_noise, render_mode)
