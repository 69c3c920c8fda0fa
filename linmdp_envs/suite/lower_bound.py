"""LinearLowerBound-v0: the chain behind the regret lower bound, after Zhou et al. (2021).

State 0 is the chain, on which the position is the step. State 1 is absorbing and pays 1. Action
a in {-1, 1}^k jumps there with chance jump + m_h . a, where m_h is in {-margin, margin}^k.
"""

import math

import numpy as np

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream


class LowerBoundEnv(LinearMDPEnv):
    """`jump` defaults to 1 / horizon, and `margin` to half the largest that is possible."""

    def __init__(
        self,
        n_bits: int = 3,
        horizon: int = 10,
        instance: int = 0,
        jump: float | None = None,
        margin: float | None = None,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        n_bits = checks.integer("n_bits", n_bits, 1, 62)
        horizon = checks.integer("horizon", horizon, 2)
        jump = 1 / horizon if jump is None else checks.number("jump", jump, 0, 1)
        largest = min(jump, 1 - jump) / n_bits
        margin = largest / 2 if margin is None else checks.number("margin", margin, 0, largest)

        checks.fits_in_memory("this chain", 48 * 2**n_bits * (n_bits + horizon))
        signs = 2.0 * (np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1) - 1
        hidden = margin * (
            2.0 * instance_stream("chain", instance).randint(2, size=(horizon, n_bits)) - 1
        )

        # The coordinates are a constant, the action's signs and the absorbing state's indicator.
        constant, per_sign = math.sqrt(1 / 2), math.sqrt(1 / (2 * n_bits))
        phi = np.zeros((2, len(signs), n_bits + 2))
        phi[0, :, 0], phi[0, :, 1:-1], phi[1, :, -1] = constant, per_sign * signs, 1.0
        mu = np.zeros((horizon, n_bits + 2, 2))
        mu[:, 0] = (1 - jump) / constant, jump / constant
        mu[:, 1:-1] = hidden[..., None] / per_sign * [-1, 1]
        mu[:, -1, 1] = 1.0
        theta = np.tile(phi[1, 0], (horizon, 1))
        mdp = LinearMDP(np.broadcast_to(phi, (horizon, *phi.shape)), mu, theta, [1.0, 0.0])
        super().__init__(mdp, reward_noise, render_mode)
