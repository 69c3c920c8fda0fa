"""Behaviour cloning: imitate the log, whatever its rewards."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, Points, Softmax, StepQ, maximum
from linmdp_agents.least_squares.functions import zero
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Survey
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import LinearAgent
from linmdp_envs import Features, Policy, Transitions, checks
from linmdp_envs.arrays import Floats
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
        points, units = Points(features, h, tuples.state), survey.units
        barred = points.masked(zero(points))
        weights = _likeliest_weights(units.standardised(points.phi), barred, tuples, self.ridge)
        return units.raw_weights(weights)


def _likeliest_weights(phi: Floats, barred: Floats, tuples: Transitions, ridge: float) -> Floats:
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    taken = phi[np.arange(len(tuples)), tuples.action].sum(axis=0)

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = phi @ weights + barred
        normalisers = logsumexp(scores, axis=1, keepdims=True)
        expected = np.tensordot(np.exp(scores - normalisers), phi, 2)
        value = normalisers.sum() - taken @ weights + ridge / 2 * weights @ weights
        return float(value), expected - taken + ridge * weights

    return minimize(loss, np.zeros(phi.shape[2]), jac=True, method="L-BFGS-B").x
