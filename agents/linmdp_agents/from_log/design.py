"""Optimal designs: mixtures of policies under which no policy's features have high leverage.

To minimise max_pi E_pi[phi' L^-1 phi] is to maximise log det L, by the equivalence of G- and
D-optimal designs. Frank-Wolfe does that with one planning problem per round, and no list of
policies. A design for many steps maximises sum_h log det(L_h + n Cov_h), where L_h is the Gram
matrix of the data held and Cov_h the mixture's covariance.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares import Points, StepFunction, WeightedPoints, mapped
from linmdp_agents.least_squares.backups import Backup, UniformWhereUnknown, chances_under, maximum
from linmdp_agents.least_squares.functions import BySteps, Table, as_table, zero
from linmdp_agents.least_squares.gram import Gram, gram_class
from linmdp_agents.least_squares.points import all_points
from linmdp_agents.least_squares.survey import Survey, Units
from linmdp_envs import Features, LinearMDP, Mixture, checks, occupancy, solve
from linmdp_envs.arrays import Floats
from linmdp_envs.exact.routes import best_route, mass_at
from linmdp_envs.policies import MarkovPolicy, PolicyLike, tabulate

_REWEIGHTINGS = 8
_NEGLIGIBLE_WEIGHT = 1e-4
#: A one-hot pair with n rows has leverage about 1 / n, so above this it counts as unexplored.
_UNKNOWN_LEVERAGE = 0.6
_UNKNOWN_CHANCE = 0.25
#: A policy, and its covariances or its occupancy.
Member = tuple[MarkovPolicy, Floats]


class Optimum(NamedTuple):
    """`value` is the gradient's largest mean under any policy, and `own` that under the mixture."""

    mixture: Mixture
    mixed: Floats
    value: float
    own: float


def frank_wolfe(
    features: Features,
    first: Member,
    best_response: Callable[[Floats], Member],
    gradient: Callable[[Floats], Floats],
    tolerance: float,
    max_rounds: int,
    power: float = 1.0,
    assessed: bool = True,
) -> Optimum:
    """Maximise a concave function of the members' mean, until `value` <= (1 + tolerance) * `own`.

    Each round adds the best response to the mean, and corrects the weights by the multiplicative
    algorithm, whose `power` is 1 for D-optimality and 1/2 for A-optimality. Unless the result is
    `assessed`, a search that runs out of rounds saves its last sweep, and has no `value` or `own`.
    """

    def gains(members: Floats, weights: Floats) -> Floats:
        flat = members.reshape(len(members), -1)
        slope = gradient((weights @ flat).reshape(members.shape[1:]))
        return np.asarray(flat @ slope.ravel()).clip(0)

    policies, members, weights = [first[0]], first[1][None], np.ones(1)
    for rounds_left in reversed(range(1 + max_rounds)):
        mixed, value, own = np.tensordot(weights, members, 1), np.nan, np.nan
        if not (rounds_left or assessed):
            break
        policy, response = best_response(mixed)
        candidates = np.concatenate([members, response[None]])
        slopes = gains(candidates, np.append(weights, 0))
        # Planning is approximate, so a current member may beat the best response.
        value, own = float(slopes.max()), float(weights @ slopes[:-1])
        if value <= (1 + tolerance) * own or not rounds_left:
            break
        share = 1 / (1 + len(weights))
        weights = np.append((1 - share) * weights, share)
        for _ in range(_REWEIGHTINGS):
            weights *= gains(candidates, weights) ** power
            weights /= weights.sum()
        kept = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)
        policies, members = [[*policies, policy][i] for i in kept], candidates[kept]
        weights = weights[kept] / weights[kept].sum()
    if features.n_states:  # A table can be saved and played without the features.
        policies = [
            x if getattr(x, "ndim", 0) == 3 else tabulate(x, features.shape) for x in policies
        ]
    return Optimum(Mixture(policies, weights), mixed, value, own)


@dataclass(frozen=True, eq=False)
class Covariances:
    """The covariances E[phi phi'] of some features, with a `floor` in the features' `units`."""

    features: Features
    units: Units
    floor: float

    @classmethod
    def of(cls, model: LinearMDP | EmpiricalModel, floor: float) -> Self:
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

    def inverse(self, covariances: Floats) -> Floats:
        """The gradient of log det, for one covariance or a stack of them."""
        if self.features.one_hot:
            return 1 / (covariances + self.floor)
        return np.linalg.inv(covariances + self.floor * self.units.penalty).astype(np.float64)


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
    space = Covariances.of(model, checks.positive("floor", floor))
    step = checks.integer("step", step, 0, model.horizon - 1)

    def aimed(reward: StepFunction) -> Member:
        if isinstance(model, EmpiricalModel):
            policy = model.aim(step, reward)
            *_, (reached, _) = model.occupancies(policy.chances, step + 1)
            return policy, space.estimate(reached)
        points = all_points(space.features, step)
        route = best_route(model, step, reward(points))[1]
        return route, space.estimate(WeightedPoints(points, mass_at(model, route, step)))

    found = frank_wolfe(
        space.features,
        aimed(zero),
        lambda covariance: aimed(space.gram(covariance).leverage),
        space.inverse,
        checks.positive("tolerance", tolerance),
        checks.integer("max_rounds", max_rounds),
    )
    mixture = model.named(found.mixture) if isinstance(model, EmpiricalModel) else found.mixture
    return Design(step, mixture, found.value, found.own, floor)


@dataclass(frozen=True, eq=False)
class Stage:
    """The covariances of the first `steps`, once new episodes have joined those `held`.

    `held` has one block for each step, or one in all if the steps are `pooled`. It is the old
    data's part of the covariance, and the new episodes have the `share` that remains.
    """

    space: Covariances
    steps: int
    held: Floats
    share: float
    pooled: bool

    @classmethod
    def of(cls, model: EmpiricalModel, steps: int, episodes: int, optimistic: bool = False) -> Self:
        """If pooled and `optimistic`, an untried action counts once for each step that is left.

        Least squares has it lead nowhere, so a design would rather circle among known pairs. A
        second block therefore sums (H - 1 - h) Cov_h. It holds the data over the ridge, which
        leaves only the untried directions to gain from.
        """
        fit, total = model.fit, episodes + model.n_tuples / model.horizon
        pooled = fit.stationary and fit.survey.stationary
        held = np.array([fit.gram(h).sums for h in range(1 if pooled else steps)]) / total
        if fit.stationary and not pooled:  # Each step's Gram matrix holds the tuples of all.
            held /= model.horizon
        if pooled and optimistic:
            held = np.concatenate([held, held / fit.ridge])
        # The eigenvalue floor is 1 / N, which ignores directions too rare to meet in N episodes.
        return cls(Covariances.of(model, 1 / total), steps, held, episodes / total, pooled)

    def covariances(self, occupancies: Iterator[WeightedPoints]) -> Floats:
        """A policy's covariance in each block."""
        if not self.pooled:
            return np.array([self.space.estimate(occupancy) for occupancy in occupancies])
        first = self.space.estimate(next(occupancies))
        blocks = np.array([first, (self.steps - 1) * first][: len(self.held)])
        # Later steps share their points, so their masses can be summed first.
        mass = mass_by_steps_left = np.zeros(())
        for points, weights in occupancies:  # noqa: B007
            mass, mass_by_steps_left = mass + weights, mass_by_steps_left + mass
        for block, summed in zip(blocks, (mass, mass_by_steps_left), strict=False):
            block += self.space.estimate(WeightedPoints(points, summed)) if summed.any() else 0
        return blocks

    def leverage(self, covariances: Floats) -> StepFunction:
        """The reward whose value is the objective's slope."""
        grams = [self.space.gram(block) for block in self.held + self.share * covariances]
        if self.pooled and len(grams) == 2:
            return BySteps([_Optimistic(grams[0], grams[1], x) for x in range(self.steps)][::-1])
        return BySteps([gram.leverage for gram in grams] * (self.steps // len(grams)))

    def gradient(self, covariances: Floats) -> Floats:
        inverses = self.space.inverse(self.held + self.share * covariances)
        return inverses if self.pooled else inverses / self.steps


@dataclass(frozen=True, eq=False)
class _Optimistic:
    """The leverage under `gram`, plus that under `untried` for each of the `steps_left`."""

    gram: Gram
    untried: Gram
    steps_left: int

    def __call__(self, points: Points) -> Floats:
        return self.gram.leverage(points) + self.steps_left * self.untried.leverage(points)

    @property
    def terms(self) -> dict[str, Floats]:
        """The same as one quadratic form, which is how a policy's file holds it."""
        parts = self.gram.whitener, self.steps_left**0.5 * self.untried.whitener
        return {"leverage_whitener": np.vstack(parts)}


@dataclass(frozen=True, eq=False)
class StageDesign(Design):
    """A `mixture` for all steps, whose frontier is `step`, and which has these `covariances`.

    `value` and `effective_rank` are means over the steps, for the old and the new data together.
    """

    stage: Stage
    covariances: Floats

    def true_value(self, mdp: LinearMDP) -> float:
        stage, features = self.stage, self.stage.space.features
        points = (all_points(features, h) for h in range(stage.steps))
        occupancies = map(WeightedPoints, points, occupancy(mdp, self.mixture))
        reward, leverage = np.zeros(mdp.shape), stage.leverage(stage.covariances(occupancies))
        reward[: stage.steps] = as_table(leverage, features, stage.steps)
        value = solve(mdp, reward, available=features.available).value
        return value if stage.pooled else value / stage.steps


def stage_design(
    model: EmpiricalModel,
    stage: Stage,
    frontier: int,
    tolerance: float,
    max_rounds: int,
    assessed: bool = True,
) -> StageDesign:
    """The design for all of a stage's steps. Past `frontier` it is uniform where unexplored."""
    backup: Backup = maximum
    if frontier < stage.steps - 1:
        backup = UniformWhereUnknown(frontier, model.fit.leverage(), _UNKNOWN_LEVERAGE)

    space = stage.space

    def covariances_of(chances: StepFunction) -> Floats:
        return stage.covariances(x for x, _ in model.occupancies(chances, stage.steps))

    def pursuing(reward: StepFunction) -> Member:
        policy = model.pursue(reward, stage.steps, backup=backup)
        if not space.features.n_states:
            return policy, covariances_of(policy.chances)
        table = as_table(policy.chances, space.features, model.horizon)  # The mixture needs it.
        return table, covariances_of(Table(table))

    def best_response(covariances: Floats) -> Member:
        return pursuing(stage.leverage(covariances))

    if stage.held.any():
        # Do not start from the uniform policy, whose weight would decay slowly.
        first = best_response(covariances_of(lambda x: chances_under(maximum, x, zero(x))))
    else:
        first = pursuing(zero)
    search = best_response, stage.gradient, tolerance, max_rounds
    mixture, covariances, value, rank = frank_wolfe(
        space.features, first, *search, assessed=assessed
    )
    return StageDesign(frontier, mixture, value, rank, space.floor, stage, covariances)


def last_known_step(model: EmpiricalModel, least: int = 0) -> int:
    """The frontier: the first step from `least` on by which an unexplored pair is reachable.

    Some policy must reach one with a chance above `_UNKNOWN_CHANCE`. A design can aim at that step,
    since the transitions before it are known. It is at most H - 1.
    """
    unknown = mapped(lambda leverage: 1.0 * (leverage > _UNKNOWN_LEVERAGE), model.fit.leverage())

    def is_lost(step: int) -> bool:
        return not len(model.start.points) or (
            model.value(model.pursue(unknown, step + 1, most=1)) > _UNKNOWN_CHANCE
        )

    # A sweep costs as much as it is long, so search by doubling before bisecting.
    last = model.horizon - 1
    low = high = min(least, last)
    while high < last and not is_lost(high):
        low, high = high + 1, min(2 * high + 1, last)
    return bisect_left(range(high), True, lo=low, key=is_lost)
