"""Optimism by a bonus whose backup is linear, after Golowich and Moitra (2024)."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, LinearFit, Points, StepFunction, linear_fit
from linmdp_agents.least_squares.backups import chances_under, maximum
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.functions import BySteps, Linear
from linmdp_agents.least_squares.points import all_points
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import Mixture, Policy, TabularPolicy, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.checks import setting
from linmdp_envs.policies import MarkovPolicy


@dataclass
class BellmanLinearUCB(RefittingAgent):
    """Add to V_h the bonus `bonus` * R_h * mean_j max_a u_j . phi, for draws u_j from N(0, L_h^-1).

    It is a mean of maxima of linear functions, so Bellman completeness makes its backup linear.
    The draws come in `pairs` of opposite sign. The bonus favours no action, so at one random step
    of each episode the agent is greedy in a fresh draw instead. Nothing is clipped.

    After Golowich and Moitra (2024), https://arxiv.org/abs/2406.11640
    """

    bonus: float = setting(0.1, checks.number, 0)
    pairs: int = setting(16, checks.integer, 1, 10_000)
    ridge: float = setting(0.01, checks.positive)
    role = Traits(log="never", needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary)
        for episodes in self.rounds(loop):
            optimistic, steps = self._optimistic(loop, fit), loop.rng.permutation(loop.horizon)
            drawn = Linear(fit.draws(loop.rng, 1)[:, 0])
            probes = [_with_step(optimistic, h, drawn) for h in steps[:episodes]]
            fit.add(loop.deploy(Mixture(probes), episodes))
        return fit.sweep(loop.bounds)

    def _optimistic(self, loop: Loop, fit: LinearFit) -> FittedPolicy:
        """Fits are linear, so the fitted reward and the bonus can be a sweep's given reward."""
        bounds = Unclipped.around(loop.bounds.centres(fit.survey.spans_constant, logged=True))
        shifts, scales = -np.diff(bounds.offset), self.bonus * loop.bounds.widths
        fitted = Linear(np.array([fit.reward_weights(h, x) for h, x in enumerate(shifts)]), shifts)
        draws = scales[:, None, None] * fit.draws(loop.rng, self.pairs)
        return fit.sweep(bounds, reward=BySteps([WithStateBonus(fitted, x) for x in draws]))


def _with_step(policy: FittedPolicy, h: int, q: StepFunction) -> MarkovPolicy:
    """The same policy, but greedy in `q` at step `h`."""
    if isinstance(policy, TabularPolicy):
        table, points = policy.table.copy(), all_points(policy.features, h)
        table[h] = chances_under(maximum, points, q(points))
        return table
    steps = [*policy.steps[:h], q, *policy.steps[h + 1 :]]
    return FittedPolicy(policy.features, steps, policy.bounds)


@dataclass(frozen=True, eq=False)
class WithStateBonus:
    """`q` plus the mean of max_a u . phi, over the `draws` u (n, d) and their opposites."""

    q: StepFunction
    draws: Floats

    def __call__(self, points: Points) -> Floats:
        # NumPy reduces a short axis several times faster when it comes first.
        scores = points.linear(self.draws.T).swapaxes(0, 1).copy()
        allowed = True if points.allowed is None else points.allowed.T[..., None]
        most = scores.max(axis=0, where=allowed, initial=-np.inf)
        spread = most - scores.min(axis=0, where=allowed, initial=np.inf)
        optimistic: Floats = self.q(points) + spread.sum(axis=1)[:, None] / (2 * len(self.draws))
        return optimistic
