"""The doubly robust estimate, which trusts the logged propensities and not the features.

Jiang and Li (2016), https://arxiv.org/abs/1511.03722
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.values import Following, Values, margin
from linmdp_agents.least_squares.points import points_of
from linmdp_envs import Policy
from linmdp_envs.arrays import Floats
from linmdp_envs.transitions import is_indexed


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class ByEpisode(NamedTuple):
    """Each episode's estimate. The weight that they are `lacking` may lie anywhere in `span`."""

    estimates: Floats
    lacking: float
    span: float

    def less(self, other: "ByEpisode") -> "ByEpisode":
        gains = self.estimates - other.estimates
        return ByEpisode(gains, self.lacking + other.lacking, max(self.span, other.span))

    def interval(self, level: float) -> Estimate:
        n, value = len(self.estimates), float(self.estimates.mean())
        sampling = margin(float(self.estimates.var(ddof=1)) / n, self.span / n, level)
        half = float(np.hypot(sampling, self.lacking * self.span))
        return Estimate(value, value - half, value + half)


def episode_estimates(ratios: Floats, rewards: Floats, q: Floats, v: Floats) -> Floats:
    """(n,): each episode's estimate, from (n, H) arrays.

    `ratios` are the policy's chances of the logged actions over the behaviour's. `q` is the fitted
    value of the logged action and `v` that of the state. After an ending they are 1, 0, 0 and 0.
    """
    weights = ratios.cumprod(axis=1)
    before = np.column_stack([np.ones(len(weights)), weights[:, :-1]])
    estimates: Floats = (weights * (rewards - q) + before * v).sum(axis=1)
    return estimates


def doubly_robust(
    values: Values, members: Sequence[tuple[float, Policy]], centres: Floats
) -> ByEpisode | None:
    """None unless the log has propensities and whole episodes, which start as the problem does.

    Each half of the episodes is scored with the Q of the other, which has not seen its noise.
    """
    problem, log = values.problem, values.problem.log
    if log.propensity is None or not log.has_whole_episodes(problem.horizon):
        return None
    if (n := len(problem.first_rows)) < 2:
        return None
    halves = [Values(problem.part(problem.units[problem.rows] % 2 != half)) for half in (0, 1)]

    estimates, weights = np.zeros(n), np.zeros(n)
    for share, policy in members:
        ratios, rewards, q, v = _by_episode(halves, policy, centres, n)
        estimates += share * episode_estimates(ratios, rewards, q, v)
        weights += share * ratios.prod(axis=1)
    # The weights have mean 1. What they lack belongs to episodes that the log did not contain.
    lacking = max(0.0, 1 - float(weights.mean()))
    return ByEpisode(estimates, lacking, max(values.plausible.widths[0], np.ptp(rewards.sum(1))))


def _by_episode(halves: list[Values], policy: Policy, centres: Floats, n: int) -> Floats:
    """(4, n, H): the arguments of `episode_estimates`."""
    problem, (low, high, _) = halves[0].problem, halves[0].bounds
    log, features, states = problem.log, problem.features, problem.log.transitions.state
    assert log.reward is not None
    columns = np.zeros((4, n, problem.horizon))
    columns[0] = 1
    for half, values in enumerate(halves):
        fitted = values.sweep(Following(policy), centres=centres)
        for h in range(problem.horizon):
            if not len(rows := np.flatnonzero((log.step == h) & (problem.units % 2 == half))):
                continue
            here, at = states[rows], np.arange(len(rows))
            if is_indexed(here):
                here, at = np.unique(here, return_inverse=True)
            points, taken = points_of(features, h, here), (at, log.action[rows])
            chances = Following(policy).chances(points)
            q = fitted.q_function(points).clip(low[h], high[h])
            ratios, v = chances[taken] / problem.propensities[rows], (chances * q).sum(axis=1)[at]
            columns[:, problem.units[rows], h] = ratios, log.reward[rows], q[taken], v
    columns[1:] *= problem.gamma ** np.arange(problem.horizon)
    return columns
