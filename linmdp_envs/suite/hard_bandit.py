"""LinearHardBandit-v0: the d^2 H^2 / eps^2 bound on episodes, after Wagenmaker et al. (2022).

An action is k = d - 2 signs. At step 0 it leads to the good state with chance 1/2 + margin * c,
where c is the mean of its signs times k hidden ones. The state then stays as it is, and the good
one pays 1 at each later step. So V* = (H - 1) (1/2 + margin).
"""

import math

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream

#: K episodes get a sign wrong with chance Phi(-x), for x = 2 margin sqrt(K) / k, and the gap is in
#: proportion to x Phi(-x). That peaks at twice this number.
_HARDEST = 0.376
_DEFAULT_MARGIN = 0.1


def hard_bandit(dim: int, horizon: int, instance: int, margin: float) -> LinearMDP:
    n_bits = dim - 2
    checks.fits_in_memory("this LinearHardBandit-v0", 48 * 2**n_bits * (dim + horizon))
    signs = 2.0 * (np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1) - 1
    hidden = 2.0 * instance_stream("hard bandit", instance).randint(2, size=n_bits) - 1

    # The coordinates are the indicators of the bad and the good state, and the action's signs.
    # Episodes start in either state, so that every direction can be reached at every step.
    per_state, per_sign = math.sqrt(1 / 2), math.sqrt(1 / (2 * n_bits))
    phi = np.zeros((2, len(signs), dim))
    phi[..., :2], phi[..., 2:] = per_state * np.eye(2)[:, None], per_sign * signs
    mu, theta = np.zeros((horizon, dim, 2)), np.zeros((horizon, dim))
    mu[0, :2] = 0.5 / per_state
    mu[0, 2:] = np.outer(margin * hidden / (n_bits * per_sign), [-1, 1])
    mu[1:, :2], theta[1:, 1] = np.eye(2) / per_state, 1 / per_state
    return LinearMDP(np.broadcast_to(phi, (horizon, *phi.shape)), mu, theta, [0.5, 0.5], (0.0, 1.0))


def _hardest_margin(dim: int, budget: int) -> float:
    least = math.ceil((2 * _HARDEST * (dim - 2)) ** 2)
    return _HARDEST * (dim - 2) / math.sqrt(checks.integer("budget", budget, least))


class HardBanditEnv(LinearMDPEnv):
    """Give the `margin`, by default 0.1, or the `budget` of episodes for which it is hardest."""

    def __init__(
        self,
        dim: int = 6,
        horizon: int = 6,
        instance: int = 0,
        margin: float | None = None,
        budget: int | None = None,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        dim, horizon = checks.integer("dim", dim, 3, 62), checks.integer("horizon", horizon, 2)
        if margin is None:
            margin = _DEFAULT_MARGIN if budget is None else _hardest_margin(dim, budget)
        elif budget is not None:
            raise ValueError("margin and budget each set the margin: give one of them")
        self.margin = checks.number("margin", margin, 0, 0.5)
        mdp = hard_bandit(dim, horizon, instance, self.margin)
        super().__init__(mdp, reward_noise, render_mode)
