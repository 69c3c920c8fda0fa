"""LinearCombinationLock-v0: the lock of the Hy-Q paper, with its latent state in view."""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.rendering import Board
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream

BOARD = Board("..x", 3)
_DEAD = 2
_EITHER_GOOD_STATE = (0.5, 0.5, 0.0)
_CONSOLATION = 0.05


def combination_lock(n_actions: int, horizon: int, instance: int) -> LinearMDP:
    """Each of two good states has one right action per step. Any other kills, and pays a little."""
    n_actions = checks.integer("n_actions", n_actions, 2)
    horizon = checks.integer("horizon", horizon)
    checks.fits_in_memory("this combination lock", 400 * horizon * n_actions)
    right = instance_stream("combination lock", instance).randint(n_actions, size=(horizon, 2))
    is_right = np.zeros((horizon, 3, n_actions), np.bool_)
    is_right[:, :_DEAD] = np.arange(n_actions) == right[..., None]

    transitions = np.where(is_right[..., None], _EITHER_GOOD_STATE, np.eye(3)[_DEAD])
    rewards = np.where(is_right, 0.0, _CONSOLATION)
    rewards[:, _DEAD] = 0.0
    rewards[-1][is_right[-1]] = 1.0
    return LinearMDP.from_tabular(transitions, rewards, _EITHER_GOOD_STATE)


class CombinationLockEnv(LinearMDPEnv):
    def __init__(
        self,
        n_actions: int = 10,
        horizon: int = 10,
        instance: int = 0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(combination_lock(n_actions, horizon, instance), reward_noise, render_mode)
        self.board = BOARD
