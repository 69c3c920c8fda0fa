"""LinearLock-v0: a low-rank lock whose features do not give its combination away.

Even states are alive and odd ones dead. A live state maps its actions, by a permutation of its
own at each step, to A "door" coordinates that all look alike. Only mu says which door leads to
live states, and at the last step only theta says which pays. Dead states use the other
coordinates, and hold some of the start mass so that lambda* is positive.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.rendering import Board
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream, permutations

DEAD_AT_START = 0.2
#: Shared by the dead coordinates, so that a dead feature leans on a few, however many exist.
DEAD_CONCENTRATION = 1.2
_DOOR_BLUR = 0.03
#: Caps H times the doors' blur, so that the best policy survives long locks too.
_TOTAL_DOOR_BLUR = 0.36
#: What the small rewards, which tell nothing about the doors, can add up to in an episode.
_DISTRACTION = 0.1


def door_blur(horizon: int) -> float:
    return min(_DOOR_BLUR, _TOTAL_DOOR_BLUR / horizon)


def right_doors(stream: np.random.RandomState, n_actions: int, dim: int, horizon: int) -> Bools:
    """(H, d): the coordinate of each step that leads to live states."""
    return np.equal(np.arange(dim), stream.randint(n_actions, size=horizon)[:, None])


def reward_weights(stream: np.random.RandomState, leads_to_life: Bools) -> Floats:
    theta = _DISTRACTION / len(leads_to_life) * stream.random_sample(leads_to_life.shape)
    theta[-1, leads_to_life[-1]] = 1.0
    return theta


class LockEnv(LinearMDPEnv):
    """`dim` must exceed `n_actions`, and defaults to twice that."""

    def __init__(
        self,
        n_states: int = 96,
        n_actions: int = 4,
        dim: int | None = None,
        horizon: int = 12,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        n_actions = checks.integer("n_actions", n_actions, 2)
        horizon = checks.integer("horizon", horizon)
        dim = checks.integer("dim", 2 * n_actions if dim is None else dim, n_actions + 1)
        # The dead states' actions must be enough to cover their coordinates.
        n_states = checks.integer("n_states", n_states, 2 * ((dim - 1) // n_actions))
        checks.fits_in_memory("this LinearLock-v0", 24 * horizon * n_states * n_actions * dim)

        stream = instance_stream("lock", instance)
        alive = np.arange(n_states) % 2 == 0
        n_alive, n_dead, dead_dim = int(alive.sum()), n_states // 2, dim - n_actions

        phi = np.zeros((horizon, n_states, n_actions, dim))
        doors = permutations(stream, horizon, n_alive, n_actions)
        blur = door_blur(horizon)
        noise = stream.dirichlet(np.full(n_actions, 0.3), doors.shape)
        phi[:, alive, :, :n_actions] = (1 - blur) * np.eye(n_actions)[doors] + blur * noise
        concentration = np.full(dead_dim, DEAD_CONCENTRATION / dead_dim)
        phi[:, ~alive, :, n_actions:] = stream.dirichlet(
            concentration, (horizon, n_dead, n_actions)
        )

        leads_to_life = right_doors(stream, n_actions, dim, horizon)
        mu = 0.1 + stream.standard_exponential((horizon, dim, n_states))
        mu *= leads_to_life[..., None] == alive
        mu /= mu.sum(axis=-1, keepdims=True)
        theta = reward_weights(stream, leads_to_life)
        initial = np.where(alive, (1 - DEAD_AT_START) / n_alive, DEAD_AT_START / n_dead)
        mdp = LinearMDP(phi, mu, theta, initial, reward_range=(0.0, 1.0))
        super().__init__(mdp, reward_noise, render_mode)
        self.board = Board((".x" * n_states)[:n_states], self.board.columns)
