"""Behaviour cloning: imitate the log, whatever its rewards."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, Points, Softmax, StepQ, maximum
from linmdp_agents.least_squares.functions import zero
from linmdp_agents.least_squares.gram import DenseGram
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Survey, Units
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import LinearAgent
from linmdp_envs import Features, Policy, Transitions, checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.checks import setting

#: The logit of an action that was never taken, whose exp is 0.
_NEVER = -1e3


@dataclass
class BehaviourCloning(LinearAgent):
    """Maximum likelihood for pi_h(a | s) proportional to exp(phi . w_h); counts if phi is one-hot.

    If `deterministic`, it recommends the likeliest action, which strips a noisy expert's noise.
    """

    ridge: float = setting(0.1, checks.positive)
    deterministic: bool = setting(True, checks.flag)
    role = Traits(log="always", plays=False, needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        log, features = loop.required_log("BehaviourCloning"), loop.features
        steps: list[StepQ] = []
        pooled = features.pools(self.stationary)
        for h in range(loop.horizon):
            if not (h and pooled and features.stationary):
                weights = self._weights(features, h, log if pooled else log[log.step == h])
            steps.append(StepQ(h, LinearEstimate(weights, None), 0.0, None, 0.0, 0.0, 0.0))
        return FittedPolicy(
            features, steps, loop.bounds, maximum if self.deterministic else Softmax()
        )

    def _weights(self, features: Features, h: int, tuples: Transitions) -> Floats:
        if not len(tuples):
            return np.zeros(features.dim)
        if features.one_hot:
            counts = np.bincount(
                tuples.state * features.n_actions + tuples.action, None, features.dim
            )
            return np.where(counts > 0, np.log(counts.clip(1)), _NEVER)
        survey = Survey(features)
        survey.see(h, tuples.state)
        points = points_of(features, h, tuples.state, shared=True)
        return likeliest_weights(points, tuples.action, self.ridge, survey.units)


def likeliest_weights(points: Points, actions: Ints, ridge: float, units: Units) -> Floats:
    """(d,): the multinomial logit of an action at each point, among those that are allowed."""
    from scipy.optimize import minimize

    n_actions, barred = points.features.n_actions, points.masked(zero(points))
    taken = points.mean(1.0 * (actions[:, None] == np.arange(n_actions)))
    # Whitened features need few iterations.
    sums = points.second_moment(np.full(barred.shape, 1 / n_actions))
    whitener = DenseGram(sums, ridge, units).whitener

    def loss(whitened: Floats) -> tuple[float, Floats]:
        weights = whitened @ whitener
        # NumPy reduces a short axis faster when it is first.
        scores = np.ascontiguousarray((points.linear(weights) + barred).T)
        odds = np.exp(scores - (top := scores.max(axis=0)))
        total, pull = odds.sum(axis=0), ridge * units.penalty @ weights
        value = np.sum(np.log(total) + top) + (pull / 2 - taken) @ weights
        return float(value), whitener @ (points.mean((odds / total).T) - taken + pull)

    found: Floats = minimize(loss, np.zeros(len(taken)), jac=True, method="L-BFGS-B").x
    return found @ whitener
