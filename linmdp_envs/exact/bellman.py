"""Bellman errors, and how far a model is from being linear or Bellman-complete in its features.

Action-value functions f are given as (H, S, A) tables or (H, d) weights.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, at_step
from linmdp_envs.exact.planning import occupancy, solve
from linmdp_envs.exact.span import ROUNDING
from linmdp_envs.models.mdp import LinearMDP, checked_model
from linmdp_envs.policies import PolicyLike, greedy

_MOST_TRANSITION_ENTRIES = 2e9


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """The two terms of the hybrid decomposition, (H,) each.

    Together they sum to at least the comparator's value minus that of the greedy policy.
    """

    #: E[T f_(h+1) - f_h] under the comparator.
    offline: Floats
    #: E[f_h - T f_(h+1)] under the policy that is greedy in f.
    online: Floats


def bellman_residuals(mdp: LinearMDP, q: ArrayLike) -> Floats:
    """(H, S, A): f_h - T f_(h+1), with f_H = 0."""
    table = checked_model(mdp).feature_map.as_table("q", q)
    residuals = table - mdp.reward_table()
    for h in range(mdp.horizon - 1):
        residuals[h] -= mdp.dynamics.expect(h, table[h + 1].max(axis=1))
    return residuals


def error_terms(
    mdp: LinearMDP,
    q: ArrayLike,
    comparator: PolicyLike | None = None,
    played: PolicyLike | None = None,
) -> ErrorTerms:
    """The comparator defaults to the optimal policy. `played` may break f's ties its own way."""
    residuals = bellman_residuals(mdp, q)
    comparator = solve(mdp).policy if comparator is None else comparator
    played = greedy(mdp.feature_map.as_table("q", q)) if played is None else played
    return ErrorTerms(
        offline=-(occupancy(mdp, comparator) * residuals).sum(axis=(1, 2)),
        online=(occupancy(mdp, played) * residuals).sum(axis=(1, 2)),
    )


def bilinear_rank(
    mdp: LinearMDP,
    policies: Iterable[PolicyLike],
    functions: Iterable[ArrayLike] | None = None,
    seed: int = 0,
) -> int:
    """The largest rank, over steps, of the matrix E_pi[f_h - T f_(h+1)] of policies by functions.

    `functions` default to random linear ones, one per policy. The rank over all policies and
    functions can only be larger; on a linear or Bellman-complete model it is at most d.
    """
    visits = [occupancy(mdp, policy) for policy in policies]
    if functions is None:
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        functions = rng.standard_normal((len(visits), mdp.horizon, mdp.dim))
    tables = [mdp.feature_map.as_table("a function", function) for function in functions]
    if not (visits and tables):
        raise ValueError("bilinear_rank needs at least one policy and one function")
    residuals = [bellman_residuals(mdp, table) for table in tables]
    errors = np.einsum("phsa,fhsa->hpf", visits, residuals, optimize=True)
    rounding = 1e-11 * max(np.abs(tables).max(), np.abs(mdp.mean_rewards).max())
    return int(np.linalg.matrix_rank(errors, tol=rounding).max())


@dataclass(frozen=True)
class LinearityDistance:
    """The worst errors of the least-squares linear model: 0 exactly if the model is linear.

    Another linear model may have a smaller worst error, so these bound the distance from above.
    """

    #: The largest L1 distance between a true and a fitted next-state distribution.
    transitions: float
    #: The largest difference between a true and a fitted mean reward.
    rewards: float


def distance_from_linear(mdp: LinearMDP) -> LinearityDistance:
    """The worst errors of the least-squares linear model, which are 0 just if it is linear."""
    features = checked_model(mdp).feature_map
    if features.one_hot:
        return LinearityDistance(0.0, 0.0)
    transitions = rewards = 0.0
    varies = not features.stationary or max(mdp.dynamics.distinct_steps, len(mdp.mean_rewards)) > 1
    for h in range(mdp.horizon if varies else 1):
        basis = _column_basis(mdp.features(h))
        rewards = max(rewards, np.abs(_residual(basis, mdp.rewards(h).ravel())).max())
        transitions = max(transitions, _transition_error(mdp, h, basis))
    return LinearityDistance(float(transitions), float(rewards))


def incompleteness_lower_bound(mdp: LinearMDP, samples: int = 20, seed: int = 0) -> float:
    """A sampled LOWER bound on how far, at worst, a backup of a linear f is from every linear one.

    The f are phi . w for random unit vectors w. A result of 0 does not prove completeness.
    """
    samples = checks.integer("samples", samples)
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    if checked_model(mdp).feature_map.one_hot:
        return 0.0
    bound = 0.0
    for h in range(mdp.horizon):
        basis, backups = _column_basis(mdp.features(h)), [mdp.rewards(h)]
        for weights in rng.standard_normal((samples * (h + 1 < mdp.horizon), mdp.dim)):
            values = mdp.feature_map.linear(h + 1, weights / np.linalg.norm(weights)).max(axis=1)
            backups.append(mdp.rewards(h) + mdp.dynamics.expect(h, values))
        for backup in backups:
            if (residual := _residual(basis, backup.ravel())).any():
                # The residual is orthogonal to all linear functions: apply Hoelder's inequality.
                bound = max(bound, float(residual @ residual / np.abs(residual).sum()))
    return bound


def _column_basis(features: Floats) -> Floats:
    """(S * A, rank): an orthonormal basis of the linear functions."""
    vectors, lengths, _ = np.linalg.svd(
        features.reshape(-1, features.shape[-1]), full_matrices=False
    )
    basis: Floats = vectors[:, lengths > ROUNDING * lengths[0]]
    return basis


def _residual(basis: Floats, values: Floats) -> Floats:
    residual = values - basis @ (basis.T @ values)
    is_rounding = np.abs(residual).max(initial=0) <= ROUNDING * np.abs(values).max(initial=0)
    return np.zeros_like(residual) if is_rounding else residual


def _transition_error(mdp: LinearMDP, h: int, basis: Floats) -> float:
    dynamics, n_pairs = mdp.dynamics, len(basis)
    left = at_step(dynamics.left, h).reshape(n_pairs, dynamics.left.shape[-1])
    if not dynamics.targets.size and not _residual(basis, left).any():
        return 0.0
    if n_pairs * mdp.n_states > _MOST_TRANSITION_ENTRIES:
        raise ValueError(
            f"the distance from linear would read {n_pairs * mdp.n_states:.1e} transition "
            f"probabilities per step, over the limit of {_MOST_TRANSITION_ENTRIES:.0e}"
        )
    by_state = basis.reshape(mdp.n_states, mdp.n_actions, -1)
    fitted = sum(
        np.tensordot(by_state[block], dynamics.rows(h, block), axes=([0, 1], [0, 1]))
        for block in dynamics.blocks()
    )
    error = max(
        np.abs(dynamics.rows(h, block) - by_state[block] @ fitted).sum(axis=-1).max()
        for block in dynamics.blocks()
    )
    return float(error) if error > ROUNDING else 0.0
