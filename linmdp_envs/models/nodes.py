"""A continuous model as a finite one, whose states are quasi-Monte-Carlo nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.features import TableFeatures
from linmdp_envs.models.continuous import ContinuousFeatures, ContinuousMDP, observed
from linmdp_envs.models.dynamics import Dynamics, LowRank
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import (
    Mixture,
    Policy,
    PolicyLike,
    TabularPolicy,
    action_probabilities,
    is_policy,
    members,
)

#: A reward or Q function: from a step and n observations to (n, A) numbers.
PairFunction: TypeAlias = Callable[[int, States], ArrayLike]
RewardLike: TypeAlias = ArrayLike | PairFunction | None

_SOBOL_BITS = 30


class Nodes:
    """`size` scrambled Sobol' points of each of a model's distributions; `size` is a power of 2.

    `finite` is the model on those `states`. Each `replicate` is scrambled independently.
    """

    def __init__(self, mdp: ContinuousMDP, size: int, replicate: int = 0) -> None:
        from scipy.stats.qmc import Sobol

        self._horizon, self._n_actions, features = mdp.horizon, mdp.n_actions, mdp.feature_map
        seed = np.random.default_rng([size, replicate])
        sobol = Sobol(mdp.simulator.width - 1, bits=_SOBOL_BITS, seed=seed)
        # Each point moves to the middle of its tiny cell, and so off any edge such as 1/2.
        middle = 0.5 ** (_SOBOL_BITS + 1)
        self.states = np.concatenate([x.states(sobol.random(size) + middle) for x in mdp.parts])
        steps = range(1 if features.stationary else mdp.horizon)
        phi = np.stack([features.of_states(h, self.states) for h in steps])
        table = TableFeatures(np.broadcast_to(phi, (mdp.horizon, *phi.shape[1:])))
        dynamics = Dynamics(LowRank(table, (mdp.mixing / size).repeat(size, axis=2)))
        initial = (mdp.initial_mixing / size).repeat(size)
        self.finite = LinearMDP.from_parts(table, dynamics, mdp.theta, initial)

    def observations(self, h: int) -> Floats:
        return observed(h, self.states)

    def policy(self, policy: PolicyLike) -> PolicyLike:
        """A policy of observations, as a policy of the finite model."""
        weights, policies = zip(*members(policy), strict=True)
        on_nodes = [_OnNodes(checked_policy(member), self) for member in policies]
        return Mixture(on_nodes, weights) if isinstance(policy, Mixture) else on_nodes[0]

    def rewards(self, reward: RewardLike) -> Floats:
        """(H, S, A), from None (the model's own reward), weights or a function."""
        if reward is None:
            return self.finite.reward_table()
        if callable(reward):
            name, sizes = "reward(h, observations)", {"n": len(self.states), "A": self._n_actions}
            steps = (reward(h, self.observations(h)) for h in range(self._horizon))
            return np.stack([checks.finite_array(name, step, **sizes) for step in steps])
        weights, shape = checks.finite_array("reward", reward), (self._horizon, self.finite.dim)
        if weights.shape not in (shape, shape[1:]):
            raise ValueError(
                f"reward must be weights of shape (H, d) = {shape} or a function "
                f"(h, observations) -> (n, A), got shape {weights.shape}"
            )
        return self.finite.reward_table(np.broadcast_to(weights, shape))


def bytes_per_node(mdp: ContinuousMDP) -> int:
    """About what one node takes while its model is built and solved."""
    steps = 1 if mdp.feature_map.stationary else mdp.horizon
    tables = mdp.dim * (steps * mdp.n_actions + len(mdp.mixing))
    return int(8 * (3 * tables + 5 * mdp.horizon * mdp.n_actions + 4 * mdp.state_dim))


def checked_policy(policy: Any) -> Policy:
    if isinstance(policy, TabularPolicy) or not is_policy(policy):
        raise ValueError(
            "states are continuous here, so a policy must be an object with a method "
            f"probabilities(h, observations) -> (n, A); got {type(policy).__name__}"
        )
    return policy  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class _OnNodes:
    policy: Policy
    nodes: Nodes

    def probabilities(self, h: int, numbers: States) -> Floats:
        observations = observed(h, self.nodes.states.take(numbers, axis=0))
        return action_probabilities(self.policy, h, observations, self.nodes.finite.n_actions)


@dataclass(frozen=True, eq=False)
class LinearFunction:
    """(h, observations) -> (n, A): phi . `weights` (H, d), `plus` another such function."""

    features: ContinuousFeatures
    weights: Floats
    plus: PairFunction | None = None

    def __call__(self, h: int, observations: States) -> Floats:
        phi = self.features(h, observations)
        values = (phi.reshape(-1, phi.shape[2]) @ self.weights[h]).reshape(phi.shape[:2])
        return values if self.plus is None else values + self.plus(h, observations)  # type: ignore[no-any-return]
