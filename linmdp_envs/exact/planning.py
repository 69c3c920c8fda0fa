"""Optimal values, policy values and occupancies, by dynamic programming on the true model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import overload

import numpy as np

from linmdp_envs.arrays import Floats, Ints, States, at_step
from linmdp_envs.available import AvailableLike, as_available
from linmdp_envs.domain import Domain
from linmdp_envs.exact.integration import DEFAULT_RTOL, Estimate, Occupancy, Visits, integrate
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP, checked_model
from linmdp_envs.models.nodes import LinearFunction, Nodes, RewardLike, checked_policy
from linmdp_envs.policies import BasePolicy, PolicyLike, greedy, members, tabulate

_TIE = 1e-12
_CANCELLED = 0.1


@dataclass(frozen=True, eq=False)
class Solution:
    """V* from the start distribution, an optimal `policy` (H, S), and Q* as `q` (H, S, A)."""

    value: float
    policy: Ints = field(repr=False)
    q: Floats = field(repr=False)
    #: The numerical error of `value`, of which a finite model has none.
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class GreedyIn(BasePolicy):
    """The policy that takes the best actions of `q`, a function (h, observations) -> (n, A)."""

    q: Callable[[int, States], Floats]

    def probabilities(self, h: int, observations: States) -> Floats:
        return greedy(self.q(h, observations))


@dataclass(frozen=True, eq=False)
class ContinuousSolution:
    """V* with its numerical `error`, and a `policy` and Q* that read observations."""

    value: Estimate
    policy: GreedyIn
    q: LinearFunction
    error: float


@overload
def solve(
    mdp: LinearMDP,
    reward: RewardLike = None,
    *,
    rtol: float = ...,
    available: AvailableLike | None = ...,
) -> Solution: ...
@overload
def solve(
    mdp: ContinuousMDP, reward: RewardLike = None, *, rtol: float = ...
) -> ContinuousSolution: ...
def solve(
    mdp: LinearMDP | ContinuousMDP,
    reward: RewardLike = None,
    *,
    rtol: float = DEFAULT_RTOL,
    available: AvailableLike | None = None,
) -> Solution | ContinuousSolution:
    """Backward induction. On a continuous model, the error is at most `rtol` of the value.

    On a finite model, the policy takes the lowest action within 1e-12 of the best, among
    those that are `available`. The others have a Q* of minus infinity.
    """
    if isinstance(mdp, ContinuousMDP):
        if available is not None:
            raise ValueError("only a finite model can be solved over the `available` actions")
        return _solve_on_nodes(mdp, reward, rtol)
    rewards = reward_table(checked_model(mdp), reward)
    q, best = np.empty(mdp.shape), np.empty(mdp.shape[:2])
    values = np.zeros(mdp.n_states)
    allowed = as_available(available, mdp.feature_map.domain)
    if allowed and allowed.table is not None:
        rewards = np.where(allowed.table, rewards, -np.inf)
    for h in reversed(range(mdp.horizon)):
        q[h] = rewards[h] + mdp.dynamics.expect(h, values)
        # NumPy reduces a short axis several times faster when it comes first.
        values = best[h] = q[h].T.copy().max(axis=0)
    # Rewards far below 1 would otherwise all tie.
    tie = _TIE * min(1.0, np.abs(q).max(where=q > -np.inf, initial=0))
    policy = (q >= best[..., None] - tie).argmax(axis=2)
    return Solution(float(mdp.initial @ values), policy, q)


def evaluate(
    mdp: LinearMDP | ContinuousMDP,
    policy: PolicyLike,
    reward: RewardLike = None,
    *,
    rtol: float = DEFAULT_RTOL,
) -> Estimate:
    """The expected return of a policy, as a float whose `error` is at most `rtol` of it."""
    if not isinstance(mdp, ContinuousMDP):
        return Estimate(np.einsum("hsa,hsa->", occupancy(mdp, policy), reward_table(mdp, reward)))

    def figures(nodes: Nodes) -> Floats:
        return _value_and_size(nodes.finite, nodes.policy(policy), nodes.rewards(reward))

    return integrate(mdp, figures, rtol, scale=_scale_of_value)[0]


@overload
def occupancy(mdp: LinearMDP, policy: PolicyLike) -> Floats: ...
@overload
def occupancy(mdp: ContinuousMDP, policy: PolicyLike) -> Occupancy: ...
def occupancy(mdp: LinearMDP | ContinuousMDP, policy: PolicyLike) -> Floats | Occupancy:
    """(H, S, A): the chance d_h(s, a) that an episode is in s and takes a at step h.

    That of a continuous model is no array, but `coverage` takes it alike.
    """
    if isinstance(mdp, ContinuousMDP):
        shares = ((x, np.full(mdp.horizon, weight)) for weight, x in members(policy))
        return Occupancy(tuple(Visits(checked_policy(x), share) for x, share in shares))
    total = np.zeros(checked_model(mdp).shape)
    for weight, member in members(policy):
        states = weight * mdp.initial
        for h, probabilities in enumerate(tabulate(member, mdp.shape)):
            mass = states[:, None] * probabilities
            total[h] += mass
            states = mdp.dynamics.push(h, mass)
    return total


def on_nodes(nu: Occupancy, nodes: Nodes) -> Floats:
    """(H, S, A): a continuous model's occupancy, in the finite model on some nodes."""
    total = np.zeros(nodes.finite.shape)
    for visits in nu.visits:
        mass = occupancy(nodes.finite, nodes.policy(visits.policy))
        if visits.uniform_actions:
            mass = mass.mean(axis=2, keepdims=True)
        total += visits.shares[:, None, None] * mass
    return total


def reward_table(mdp: LinearMDP, reward: RewardLike) -> Floats:
    """(H, S, A), from whatever the model takes as a reward, or a function of (h, states)."""
    if callable(reward):
        states = np.arange(mdp.n_states)
        reward = np.array([reward(h, states) for h in range(mdp.horizon)])
    return mdp.reward_table(reward)


def _solve_on_nodes(mdp: ContinuousMDP, reward: RewardLike, rtol: float) -> ContinuousSolution:
    def figures(nodes: Nodes) -> Floats:
        finite, rewards = nodes.finite, nodes.rewards(reward)
        best = solve(finite, rewards)
        # Q*_h is the reward plus phi . (the mean of V*_(h+1) under each distribution).
        ahead = np.zeros((mdp.horizon, mdp.dim))
        for h in range(mdp.horizon - 1):
            ahead[h] = at_step(finite.dynamics.right, h) @ best.q[h + 1].max(axis=1)
        return np.append(_value_and_size(finite, best.policy, rewards), ahead)

    value, _, *ahead = integrate(mdp, figures, rtol, scale=_scale_of_value)
    weights = np.reshape(ahead, (mdp.horizon, mdp.dim))
    if callable(reward):
        q = LinearFunction(mdp.feature_map, weights, plus=reward)
    else:
        paid = mdp.theta if reward is None else mdp.weights("reward", reward)
        q = LinearFunction(mdp.feature_map, weights + paid)
    domain = Domain(mdp.horizon, None, mdp.n_actions, state_shape=(mdp.state_dim + 1,), step_at=-1)
    return ContinuousSolution(value, GreedyIn(q).labelled(domain=domain), q, value.error)


def _value_and_size(mdp: LinearMDP, policy: PolicyLike, rewards: Floats) -> Floats:
    paid = occupancy(mdp, policy) * rewards
    return np.array([paid.sum(), np.abs(paid).sum()])


def _scale_of_value(figures: Floats) -> Floats:
    """Only the value must be accurate. Where rewards cancel in it, their size sets its scale."""
    scales = np.full(len(figures), np.inf)
    scales[0] = max(abs(figures[0]), _CANCELLED * figures[1])
    return scales
