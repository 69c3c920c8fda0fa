"""The design of one deployment for many steps at once, given the data already held.

It maximises sum_h log det(L_h + n Cov_h) over mixtures, where L_h is the Gram matrix so far and
Cov_h the mixture's covariance. As for one step, Frank-Wolfe needs one sweep per round.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from linmdp_agents.from_log.design import Covariances, Design, mixture_of
from linmdp_agents.from_log.evidence import Evidence
from linmdp_agents.from_log.sketch import Sketch
from linmdp_agents.least_squares import Points, StepFunction, WeightedPoints, mapped
from linmdp_agents.least_squares.backups import Backup, maximum
from linmdp_agents.least_squares.functions import BySteps, as_table, zero
from linmdp_agents.least_squares.points import all_points
from linmdp_envs import LinearMDP, Mixture, occupancy, solve
from linmdp_envs.arrays import Floats
from linmdp_envs.features import FiniteFeatures
from linmdp_envs.policies import MarkovPolicy, tabulate

#: A feature of higher leverage has been tried less than twice, and where it leads is unknown.
_UNKNOWN_LEVERAGE = 0.6
_UNKNOWN_CHANCE = 0.25
_REWEIGHTINGS = 8
_REWEIGHTINGS_OF_A_GUESS = 20
_NEGLIGIBLE_WEIGHT = 1e-4


def last_known_step(sketch: Sketch, least: int = 0) -> int:
    """The first step from `least` on by which some policy may well have met the unknown.

    The way to that step is known, so a design can aim at it. It is H - 1 if there is none.
    """
    unknown = mapped(lambda leverage: 1.0 * (leverage > _UNKNOWN_LEVERAGE), sketch.fit.leverage())

    def is_lost(step: int) -> bool:
        return not len(sketch.start.points) or (
            sketch.value(sketch.pursue(unknown, step + 1, most=1)) > _UNKNOWN_CHANCE
        )

    last = sketch.fit.features.horizon - 1
    return bisect_left(range(last), True, lo=min(least, last), key=is_lost)


@dataclass(frozen=True, eq=False)
class _UniformWhereUnknown:
    """A greedy backup, except past the `frontier` in states that have an unknown action.

    No plan can aim there, and a few greedy policies would try only a few sequences of actions.
    """

    frontier: int
    leverage: StepFunction

    def __call__(self, points: Points, q: Floats) -> Floats:
        if points.h > self.frontier:
            is_unknown = (self.leverage(points) > _UNKNOWN_LEVERAGE).any(axis=1, keepdims=True)
            q = np.where(is_unknown, 0.0, q)
        return maximum(points, q)


@dataclass(frozen=True, eq=False)
class Stage:
    """The covariances of the first `steps`, once new episodes have joined those `held`.

    `held` has one block for each step, or one in all if the steps are `pooled`. It is the old
    data's part of the covariance, and the new episodes have the `share` that remains.
    """

    space: Covariances
    steps: int
    pooled: bool
    held: Floats
    share: float

    @classmethod
    def of(cls, evidence: Evidence, steps: int, episodes: int) -> "Stage":
        model = evidence.model
        fit, horizon = model.fit, model.features.horizon
        pooled = fit.stationary and fit.survey.stationary
        total = episodes + evidence.n_tuples / horizon
        held = np.array([fit.gram(h).sums for h in range(1 if pooled else steps)]) / total
        if fit.stationary and not pooled:  # Each step's Gram matrix holds the tuples of all.
            held /= horizon
        # I / N stands in for the eigenvalue floor: what N episodes would not meet once is let go.
        return cls(Covariances.of(model, 1 / total), steps, pooled, held, episodes / total)

    def covariances(self, occupancies: Iterable[WeightedPoints]) -> Floats:
        """A policy's blocks."""
        blocks = np.array([self.space.estimate(occupancy) for occupancy in occupancies])
        return blocks.sum(axis=0, keepdims=True) if self.pooled else blocks

    def leverage(self, covariances: Floats) -> StepFunction:
        grams = [self.space.gram(block) for block in self.held + self.share * covariances]
        return BySteps([gram.leverage for gram in grams] * (self.steps if self.pooled else 1))

    def gains(self, members: Floats, weights: Floats) -> Floats:
        """(k,): the mean leverage per block that each of k members meets, under their mixture."""
        flat, units = members.reshape(len(members), -1), self.space.units
        mixed = self.held + self.share * (weights @ flat).reshape(self.held.shape)
        if mixed.ndim == 2:  # One-hot features keep only the diagonal.
            inverse = 1 / (mixed + self.space.floor * units.matrix**2)
        else:
            inverse = np.linalg.inv(mixed + self.space.floor * units.penalty)
        gains: Floats = (flat @ inverse.ravel()).clip(0) / len(mixed)
        return gains


@dataclass(frozen=True, eq=False)
class StageDesign(Design):
    """A `mixture` for all steps, of which the way is known as far as `step`.

    `value` is max_pi E_pi[phi' (Cov + floor * I)^-1 phi], averaged over the steps, where Cov
    is the covariance of the old and the new data together. `effective_rank` is the same mean for
    the mixture itself, and the two meet at the optimum.
    """

    stage: Stage

    def true_value(self, mdp: LinearMDP) -> float:
        stage, mass = self.stage, occupancy(mdp, self.mixture)
        features = stage.space.features
        if not isinstance(features, FiniteFeatures):
            raise ValueError("a design's true value needs numbered states")
        points = (all_points(features, h) for h in range(stage.steps))
        leverage = stage.leverage(stage.covariances(map(WeightedPoints, points, mass)))
        reward = np.zeros(mdp.shape)
        reward[: stage.steps] = as_table(leverage, features, stage.steps)
        return solve(mdp, reward).value / len(stage.held)


def stage_design(
    sketch: Sketch, stage: Stage, frontier: int, tolerance: float, max_rounds: int
) -> StageDesign:
    """Add policies until `value` <= (1 + tolerance) * `effective_rank`, or for `max_rounds`."""
    backup: Backup = maximum
    if frontier < stage.steps - 1:
        backup = _UniformWhereUnknown(frontier, sketch.fit.leverage())

    def best_response(reward: StepFunction) -> tuple[MarkovPolicy, Floats]:
        policy = sketch.pursue(reward, stage.steps, backup=backup)
        return policy, stage.covariances(x for x, _ in sketch.occupancies(policy, stage.steps))

    policy, covariances = best_response(zero)
    if stage.held.any():
        # Uniform play, once in, would linger, and its blurred features make regressions noisy.
        policy, covariances = best_response(stage.leverage(covariances))
    policies, members, weights = [policy], covariances[None], np.ones(1)
    for rounds_left in reversed(range(1 + max_rounds)):
        policy, covariances = best_response(stage.leverage(np.tensordot(weights, members, 1)))
        candidates = np.concatenate([members, covariances[None]])
        gains = stage.gains(candidates, np.append(weights, 0))
        value, rank = float(gains.max()), float(weights @ gains[:-1])
        if value <= (1 + tolerance) * rank or not rounds_left:
            break
        share = 1 / (1 + len(weights))
        weights = np.append((1 - share) * weights, share)
        for _ in range(_REWEIGHTINGS):  # The multiplicative algorithm.
            weights *= stage.gains(candidates, weights)
            weights /= weights.sum()
        kept = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)
        policies, members = [[*policies, policy][i] for i in kept], candidates[kept]
        weights = weights[kept] / weights[kept].sum()
    mixture = mixture_of(stage.space.features, policies, weights)
    return StageDesign(frontier, mixture, value, rank, stage.space.floor, stage)


def with_guessed_steps(design: StageDesign) -> StageDesign:
    """A design for step 0 that goes on with the best design for equally likely states.

    Before any data, that serves better than uniform play. It needs numbered states.
    """
    space, mixture = design.stage.space, design.mixture
    features = space.features
    if not isinstance(features, FiniteFeatures):
        return design
    tables = [tabulate(member, features.shape).copy() for member in mixture.policies]
    for h in range(1, features.horizon):
        points, chances = all_points(features, h), tables[0][h].copy()
        for _ in range(_REWEIGHTINGS_OF_A_GUESS):  # The multiplicative algorithm, in each state.
            leverage = space.gram(points.second_moment(chances / len(points))).leverage(points)
            chances *= np.where(leverage.any(axis=1, keepdims=True), leverage, 1)
            chances /= chances.sum(axis=1, keepdims=True)
        for table in tables:
            table[h] = chances
    return replace(design, mixture=Mixture(tables, mixture.weights))
