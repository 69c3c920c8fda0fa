"""Policies that aim at one step: the planning problem behind reachability and optimal design."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States, frozen
from linmdp_envs.domain import Domain
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import BasePolicy


class Route(BasePolicy):
    """A policy that takes the given `actions` (steps, S) at first, and uniform ones afterwards."""

    def __init__(self, actions: NDArray[Any], shape: tuple[int, int, int]) -> None:
        self.actions = frozen(actions.astype(np.min_scalar_type(shape[2])))
        self.shape, self.domain = shape, Domain(*shape)

    def probabilities(self, h: int, observations: States) -> Floats:
        n_actions = self.shape[2]
        if h >= len(self.actions):
            return np.full((len(observations), n_actions), 1 / n_actions)
        chosen = self.actions[h, checks.state_numbers(observations), None] == np.arange(n_actions)
        return chosen.astype(np.float64)  # type: ignore[no-any-return]


def best_route(
    mdp: LinearMDP, step: int, reward: Floats, barred: Floats | None = None
) -> tuple[float, Route]:
    """The most of a `reward` (S, A) paid at one step that a policy can expect, and that policy.

    `barred` (H, S, A) is minus infinity for the actions that are not allowed, and otherwise 0.
    """
    actions, states = np.empty((step + 1, mdp.n_states), np.int64), np.arange(mdp.n_states)
    q = reward
    for h in range(step, -1, -1):
        q = q if barred is None else q + barred[h]
        values = q[states, q.argmax(axis=1, out=actions[h])]
        if h:
            q = mdp.dynamics.expect(h - 1, values)
    return float(mdp.initial @ values), Route(actions, mdp.shape)


def mass_at(mdp: LinearMDP, route: Route, step: int) -> Floats:
    """(S, A): the occupancy of a route at one step."""
    here, states = mdp.initial, np.arange(mdp.n_states)
    for h in range(step + 1):
        mass = np.zeros(mdp.shape[1:])
        if h < len(route.actions):
            mass[states, route.actions[h]] = here
        else:
            mass[:] = here[:, None] / mdp.n_actions
        if h < step:
            here = mdp.dynamics.push(h, mass)
    return mass
