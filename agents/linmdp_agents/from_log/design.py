"""Generalised G-optimal design: a mixture under which no policy's features have high leverage.

It minimises max_pi E_pi[phi' (Cov + floor * I)^-1 phi] at one step. By the equivalence of G- and
D-optimal designs that is to maximise log det(Cov + floor * I), which Frank-Wolfe does with one
planning problem per round, and no list of policies.
"""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares import StepFunction, WeightedPoints
from linmdp_agents.least_squares.functions import zero
from linmdp_agents.least_squares.gram import Gram, gram_class
from linmdp_agents.least_squares.points import all_points
from linmdp_agents.least_squares.survey import Survey, Units
from linmdp_envs import Features, LinearMDP, Mixture, checks, occupancy
from linmdp_envs.arrays import Floats
from linmdp_envs.exact.routes import best_route, mass_at
from linmdp_envs.features import FiniteFeatures
from linmdp_envs.policies import MarkovPolicy, PolicyLike, tabulate

_MOST_REWEIGHTINGS = 200
_NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class Design:
    """A `mixture` for one step, with its certificate in the model that it was made for.

    `value` is max_pi E_pi[phi' (Cov + floor * I)^-1 phi]. It cannot be below `effective_rank`,
    trace(Cov (Cov + floor * I)^-1), and no mixture's log det is larger by more than the
    difference. As the floor goes to 0, the effective rank becomes the reachable rank.
    """

    step: int
    mixture: Mixture
    value: float
    effective_rank: float
    floor: float

    def true_value(self, mdp: LinearMDP) -> float:
        """`value` as it really is, for a design that was made from a log."""
        return design_value(mdp, self.mixture, self.step, self.floor)


def design_value(mdp: LinearMDP, policy: PolicyLike, step: int, floor: float = 1e-12) -> float:
    """max_pi E_pi[phi' (Cov(policy) + floor * I)^-1 phi] at one step, exactly."""
    step, floor = checks.integer("step", step, 0, mdp.horizon - 1), checks.positive("floor", floor)
    points, covariances = all_points(mdp.feature_map, step), Covariances.of(mdp, floor)
    covariance = covariances.estimate(WeightedPoints(points, occupancy(mdp, policy)[step]))
    return best_route(mdp, step, covariances.gram(covariance).leverage(points))[0]


def g_optimal_design(
    model: LinearMDP | EmpiricalModel,
    step: int,
    floor: float = 1e-12,
    tolerance: float = 0.005,
    max_rounds: int = 1000,
) -> Design:
    """Add policies until `value` <= (1 + tolerance) * `effective_rank`, or for `max_rounds`."""
    tolerance = checks.positive("tolerance", tolerance)
    space = Covariances.of(model, checks.positive("floor", floor))
    step = checks.integer("step", step, 0, space.features.horizon - 1)

    policy, covariance = best_response(model, space, step, zero)
    policies, covariances, weights = [policy], covariance[None], np.ones(1)
    for rounds_left in reversed(range(1 + checks.integer("max_rounds", max_rounds))):
        gram = space.gram(np.tensordot(weights, covariances, 1))
        policy, covariance = best_response(model, space, step, gram.leverage)
        candidates = np.concatenate([covariances, covariance[None]])
        gains = gram.traces(candidates)  # the gradient of log det in each weight
        # An estimated plan can miss what a member already achieves.
        value, rank = float(gains.max()), float(weights @ gains[:-1])
        if value <= (1 + tolerance) * rank or not rounds_left:
            break
        share = 1 / (1 + max(len(weights), rank))
        weights = np.append((1 - share) * weights, share)
        weights = _reweighted(space, candidates, weights, tolerance / 2)
        kept = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)
        policies, covariances = [[*policies, policy][i] for i in kept], candidates[kept]
        weights = weights[kept] / weights[kept].sum()
    return Design(step, mixture_of(space.features, policies, weights), value, rank, floor)


@dataclass(frozen=True, eq=False)
class Covariances:
    """The covariances E[phi phi'] of some features, with a `floor` in the features' `units`."""

    features: Features
    units: Units
    floor: float

    @classmethod
    def of(cls, model: LinearMDP | EmpiricalModel, floor: float) -> "Covariances":
        if isinstance(model, EmpiricalModel):
            return cls(model.features, model.fit.survey.units, floor)
        return cls(model.feature_map, Survey(model.feature_map).units, floor)

    def estimate(self, occupancy: WeightedPoints) -> Floats:
        """Negative weights are kept, since clipping each would add mass however large the log."""
        sums = occupancy.points.second_moment(occupancy.weights)
        if occupancy.weights.min(initial=0) >= 0:
            return sums
        return gram_class(self.features).semidefinite(sums, self.units)

    def gram(self, covariance: Floats) -> Gram:
        return gram_class(self.features)(covariance, self.floor, self.units)


def best_response(
    model: LinearMDP | EmpiricalModel, space: Covariances, step: int, reward: StepFunction
) -> tuple[MarkovPolicy, Floats]:
    """The policy that earns most of a reward at one step, and its covariance there."""
    if isinstance(model, EmpiricalModel):
        policy = model.aim(step, reward)
        return policy, space.estimate(model.fit.occupancy(model.start, policy, step))
    points = all_points(model.feature_map, step)
    route = best_route(model, step, reward(points))[1]
    return route, space.estimate(WeightedPoints(points, mass_at(model, route, step)))


def mixture_of(
    features: Features, policies: list[MarkovPolicy], weights: Floats | None = None
) -> Mixture:
    """Where states are numbered, the members are tables, which anybody can read and play."""
    if isinstance(features, FiniteFeatures):
        return Mixture([tabulate(policy, features.shape) for policy in policies], weights)
    return Mixture(policies, weights)


def _reweighted(
    space: Covariances, covariances: Floats, weights: Floats, tolerance: float
) -> Floats:
    """The multiplicative algorithm, which raises log det at every iteration."""
    flat = covariances.reshape(len(weights), -1)
    for _ in range(_MOST_REWEIGHTINGS):
        mixed = (weights @ flat).reshape(covariances.shape[1:])
        gains = space.gram(mixed).traces(covariances).clip(0)
        if gains.max() <= (1 + tolerance) * (weights @ gains):
            break
        weights = weights * gains / (weights @ gains)
    return weights
