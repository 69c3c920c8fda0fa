"""LinearContinuousMDP-v0: the ladder of LinearMDP-v0, with a strip of states for its classes.

One action holds on throughout a cell, with the feature e_k. The others have one role at the cell's
left end and another at its right, and slide between the two. So the best action changes inside
cells, at places that depend on the values. The proof in `ladder` that lambda* = x holds as it is.
"""

import numpy as np

from linmdp_envs import checks
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.suite.ladder import checked_ledge_mass, draw_ladder
from linmdp_envs.suite.streams import instance_stream, permutations
from linmdp_envs.suite.strip import Strip, StripEnv

_CELLS_PER_CLASS = 4


class ContinuousLadderEnv(StripEnv):
    """`reachability` sets lambda*, which is 1 / dim by default and at most."""

    def __init__(
        self,
        state_dim: int = 2,
        n_actions: int = 4,
        dim: int = 6,
        horizon: int = 10,
        instance: int = 0,
        reachability: float | None = None,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        dim, horizon = checks.integer("dim", dim, 2), checks.integer("horizon", horizon)
        n_actions, n_cells = checks.integer("n_actions", n_actions, 2), _CELLS_PER_CLASS * dim
        checks.fits_in_memory(
            "this LinearContinuousMDP-v0", 8 * dim * (n_actions * (4000 + 100 * dim) + horizon)
        )
        stream = instance_stream("continuous ladder", instance)
        ledge_mass = checked_ledge_mass(reachability, dim)
        # States j and j + n_cells of a finite ladder are in one class: they are the ends of cell j.
        ladder = draw_ladder(stream, 2 * n_cells, n_actions, dim, ledge_mass)
        left, right = np.split(ladder.phi, 2)
        left_holds, right_holds = np.split(ladder.holds, 2)
        others = permutations(stream, n_cells, n_actions - 1)[..., None]
        moves = right[~right_holds].reshape(n_cells, n_actions - 1, dim)
        right = left.copy()
        right[~left_holds] = np.take_along_axis(moves, others, axis=1).reshape(-1, dim)

        strip = Strip.drawn(stream, state_dim, dim, _CELLS_PER_CLASS)
        mdp = ContinuousMDP.from_parts(
            strip.features(left, right, horizon),
            strip.distributions(),
            ladder.mu.reshape(1, dim, -1, dim).sum(axis=2),
            ladder.initial.reshape(-1, dim).sum(axis=0),
            ladder.theta,
            reward_range=(0.0, 1.0),
        )
        super().__init__(mdp, strip, "." * (dim - 2) + "G.", reward_noise, render_mode)
