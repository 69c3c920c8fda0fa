"""LinearMDP-v0: a ladder of latent classes, whose lambda* is known in closed form.

State s is in class s % d. The first d - 1 classes are rungs, and the last is a ledge. Coordinate k
of phi is the chance of latent k, which sends the agent to a state of class k, or now and then on
or off the ledge. In every state one action holds on: its feature is exactly e_k. On a rung one
other action climbs, one falls to the bottom and the rest slip to random lower rungs, all with
blurred features that avoid the ledge's coordinate.

Why lambda* = x: the ledge starts with mass x, and the flows on and off it balance at x if all who
are there hold on, and lower otherwise. Only holding on there has the last coordinate, so no policy
passes x in that direction. Holding on everywhere gives a diagonal covariance, with x for the ledge
and (1 - x) / (d - 1) for each rung, which is at least x as long as x <= 1 / d.
"""

from typing import NamedTuple

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.features import TableFeatures
from linmdp_envs.models.dynamics import Dynamics, LowRank, Sparse
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.suite.streams import instance_stream, permutations

_BLUR = 0.15
_TURNOVER = 0.25
_LOWEST_RUNG_REWARD = 0.3
_LEDGE_REWARD = 0.15


class Ladder(NamedTuple):
    """One step's phi (S, A, d), mu (d, S) and theta (d,); `holds` (S, A) marks who holds on."""

    phi: Floats
    mu: Floats
    theta: Floats
    initial: Floats
    holds: Bools


def draw_ladder(
    stream: np.random.RandomState, n_states: int, n_actions: int, dim: int, ledge_mass: float
) -> Ladder:
    n_rungs = ledge = dim - 1
    classes = np.arange(n_states) % dim
    here = classes[:, None]

    role = permutations(stream, n_states, n_actions)
    holds, climbs = role == 0, (role == 1) & (here != ledge)
    slip_to = (stream.random_sample(role.shape) * np.maximum(here, 1)).astype(np.int64)
    slip_to[role == 2] = 0
    aim = np.where(climbs, np.minimum(here + 1, n_rungs - 1), slip_to)
    phi = np.zeros((n_states, n_actions, dim))
    # Blur on the top rung would be a short cut, which the short-sighted would find too.
    below_top = max(1, n_rungs - 1)
    phi[..., :below_top] = _BLUR * stream.dirichlet(np.full(below_top, 0.3), role.shape)
    phi[(*np.indices(role.shape), aim)] += 1 - _BLUR
    phi[holds] = 0.0
    phi[holds, classes] = 1.0

    onto_ledge, off_ledge = _TURNOVER * ledge_mass, _TURNOVER * (1 - ledge_mass)
    next_class = (1 - onto_ledge) * np.eye(dim)
    next_class[:, ledge] = onto_ledge
    next_class[ledge] = np.append(np.full(n_rungs, off_ledge / n_rungs), 1 - off_ledge)
    popularity = 0.1 + stream.standard_exponential(n_states)
    mu = next_class[:, classes] * popularity / np.bincount(classes, popularity)[classes]

    # The low rungs pay a little, to tempt the short-sighted; the top one pays most.
    theta = np.append(np.linspace(_LOWEST_RUNG_REWARD, 0, n_rungs - 1), [1.0, _LEDGE_REWARD])
    class_mass = np.append(np.full(n_rungs, (1 - ledge_mass) / n_rungs), ledge_mass)
    initial = (class_mass / np.bincount(classes))[classes]
    order = permutations(stream, dim)
    return Ladder(phi[..., order], mu[order], theta[order], initial, holds)


def checked_ledge_mass(reachability: float | None, dim: int) -> float:
    mass = 1 / dim if reachability is None else checks.positive("reachability", reachability)
    if mass > 1 / dim * (1 + 1e-5):
        raise ValueError(
            f"reachability can be at most {1 / dim:.6g} with dim={dim}, got {reachability}"
        )
    return mass


class LadderEnv(LinearMDPEnv):
    """`reachability` sets lambda*, which is 1 / dim by default and at most.

    `misspecification` moves each mean reward, and each next-state distribution in L1 norm, by at
    most that much. It leaves lambda* as it is.
    """

    def __init__(
        self,
        n_states: int = 100,
        n_actions: int = 5,
        dim: int = 10,
        horizon: int = 10,
        instance: int = 0,
        reachability: float | None = None,
        misspecification: float = 0.0,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        dim, horizon = checks.integer("dim", dim, 2), checks.integer("horizon", horizon)
        n_states = checks.integer("n_states", n_states, dim)
        n_actions = checks.integer("n_actions", n_actions, 2)
        checks.fits_in_memory(
            "this LinearMDP-v0", 8 * n_states * n_actions * (4 * dim + 3 * horizon)
        )
        ledge_mass = checked_ledge_mass(reachability, dim)
        off_linear = checks.number("misspecification", misspecification, 0, 1)

        stream = instance_stream("ladder", instance)
        ladder = draw_ladder(stream, n_states, n_actions, dim, ledge_mass)
        features = TableFeatures(np.broadcast_to(ladder.phi, (horizon, *ladder.phi.shape)))
        rewards = features.linear(0, ladder.theta)
        if off_linear:
            rewards += off_linear * (stream.randint(2, size=rewards.shape) - rewards)
            dynamics = _diverted(stream, ladder, off_linear / 2)
        else:
            dynamics = Dynamics(LowRank(features, ladder.mu[None]))
        table = np.broadcast_to(rewards, features.shape)
        mdp = LinearMDP.from_parts(features, dynamics, table, ladder.initial, (0.0, 1.0))
        super().__init__(mdp, reward_noise, render_mode)


def _diverted(stream: np.random.RandomState, ladder: Ladder, chance: float) -> Dynamics:
    """Each action that does not hold on leads, with this chance, to its own state on a rung."""
    n_states, _, dim = ladder.phi.shape
    on_rungs = np.flatnonzero(np.arange(n_states) % dim != dim - 1)
    targets = on_rungs[stream.randint(len(on_rungs), size=ladder.holds.shape)][None, ..., None]
    chances = np.where(ladder.holds, 0.0, chance)[None, ..., None]
    return Dynamics(LowRank((1 - chances) * ladder.phi, ladder.mu[None]), Sparse(targets, chances))
