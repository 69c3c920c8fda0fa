"""LinearDeterministicLock-v0: Bellman-complete with deterministic moves, yet no linear MDP.

A state is a room and a scale c, and phi is c times a unit vector for the room and the action. The
start draws the scale, and moves keep it. So max_a phi . w at the next state is c times a number
that the room and the action decide, which is linear in phi. But P has rank rooms * scales.

Episodes start in room 0, where one action at each step stays, and pays c at the last step. The
other rooms never lead back, and pay less than c / 2 in all. So V* is the mean scale, 5 / 8.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.rendering import Board
from linmdp_envs.features import TableFeatures
from linmdp_envs.models.dynamics import Dynamics, Sparse
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream

_SMALLEST_SCALE = 0.25
#: What the rewards outside room 0 can add up to in an episode, at scale 1.
_DISTRACTION = 0.5


class DeterministicLockEnv(LinearMDPEnv):
    """The dimension is `n_rooms` * `n_actions`."""

    def __init__(
        self,
        n_rooms: int = 3,
        n_scales: int = 8,
        n_actions: int = 4,
        horizon: int = 8,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        n_rooms = checks.integer("n_rooms", n_rooms, 2)
        n_scales = checks.integer("n_scales", n_scales, 2)
        n_actions = checks.integer("n_actions", n_actions, 2)
        horizon, dim = checks.integer("horizon", horizon), n_rooms * n_actions
        checks.fits_in_memory("this lock", 8 * dim * n_scales * (4 * dim + 8 * horizon))

        stream = instance_stream("deterministic lock", instance)
        room, level = np.divmod(np.arange(n_rooms * n_scales), n_scales)
        scale = np.linspace(_SMALLEST_SCALE, 1, n_scales)[level]

        # A reflection keeps the vectors orthonormal, and takes them off the axes.
        normal = stream.standard_normal(dim)
        vectors = np.eye(dim) - 2 * np.outer(normal, normal) / (normal @ normal)
        phi = scale[:, None, None] * vectors.reshape(n_rooms, n_actions, dim)[room]

        right_action = stream.randint(n_actions, size=horizon)
        next_room = stream.randint(1, n_rooms, size=(horizon, n_rooms, n_actions))
        next_room[np.arange(horizon), 0, right_action] = 0
        targets = (next_room[:, room] * n_scales + level[:, None])[..., None]
        paid = _DISTRACTION / horizon * stream.random_sample(next_room.shape)
        paid[:, 0] = 0.0
        paid[-1, 0, right_action[-1]] = 1.0

        mdp = LinearMDP.from_parts(
            TableFeatures(np.broadcast_to(phi, (horizon, *phi.shape))),
            Dynamics(sparse=Sparse(targets, np.ones(targets.shape))),
            paid[:, room] * scale[:, None],
            (room == 0) / n_scales,
            reward_range=(0.0, 1.0),
        )
        super().__init__(mdp, reward_noise, render_mode)
        self.board = Board("." * n_scales + "x" * (mdp.n_states - n_scales), n_scales)
