"""LinearBellmanComplete-v0: linear Q functions are closed under backups, yet P is not low rank.

A state is a type k and a scale c, with phi = c * psi_k(a), where the types and psi are a ladder's.
So max_a phi . w is c times a function of k, and completeness needs only E[c' 1{k' = k}] to be
linear in phi. It is, as long as the next scale has mean c. How the scale spreads around that mean
is drawn anew for every state, action and next type, which makes the rank of P far larger than d.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.features import TableFeatures
from linmdp_envs.models.dynamics import Dynamics, Sparse
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.ladder import draw_ladder
from linmdp_envs.suite.streams import instance_stream

_SMALLEST_SCALE = 0.25


class BellmanCompleteEnv(LinearMDPEnv):
    def __init__(
        self,
        n_types: int = 12,
        n_scales: int = 8,
        n_actions: int = 4,
        dim: int = 6,
        horizon: int = 8,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        dim, horizon = checks.integer("dim", dim, 2), checks.integer("horizon", horizon)
        n_types = checks.integer("n_types", n_types, dim)
        n_scales = checks.integer("n_scales", n_scales, 2)
        n_actions = checks.integer("n_actions", n_actions, 2)
        n_pairs = n_types * n_scales * n_actions
        checks.fits_in_memory("this model", 8 * n_pairs * (14 * n_types + 3 * horizon))

        stream = instance_stream("bellman complete", instance)
        ladder = draw_ladder(stream, n_types, n_actions, dim, 1 / dim)
        kind, level = np.divmod(np.arange(n_types * n_scales), n_scales)
        phi = np.linspace(_SMALLEST_SCALE, 1, n_scales)[level, None, None] * ladder.phi[kind]

        # The scale moves to a level at or below its own, or to one at or above, keeping its mean.
        shape, now = (len(kind), n_actions, n_types), level[:, None, None]
        below = (stream.random_sample(shape) * (now + 1)).astype(np.int64)
        above = now + (stream.random_sample(shape) * (n_scales - now)).astype(np.int64)
        rises = (now - below) / np.maximum(above - below, 1)
        next_type = (ladder.phi @ ladder.mu)[kind]
        first_state = np.arange(n_types) * n_scales
        targets = np.concatenate([first_state + below, first_state + above], axis=-1)
        chances = np.concatenate([next_type * (1 - rises), next_type * rises], axis=-1)

        mdp = LinearMDP.from_parts(
            TableFeatures(np.broadcast_to(phi, (horizon, *phi.shape))),
            Dynamics(sparse=Sparse(targets[None], chances[None])),
            np.tile(ladder.theta, (horizon, 1)),
            ladder.initial[kind] / n_scales,
            reward_range=(0.0, 1.0),
        )
        super().__init__(mdp, reward_noise, render_mode)
