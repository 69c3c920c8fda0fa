"""Fitted Q evaluation and iteration, and the error that each episode adds to them.

With w the weight that a row has in an estimate, the error is the sum of w (r + V(s') - Q(s, a)) for
the true V and Q (Duan and Wang 2020, https://arxiv.org/abs/2002.09516). No behaviour probabilities
enter. Summed by episode, these terms are the estimate's influence function.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.model import NO_RIDGE
from linmdp_agents.from_log.problem import Problem
from linmdp_agents.from_log.ranges import Range, discounted_bounds
from linmdp_agents.from_log.regression import Regression, Support
from linmdp_agents.least_squares import (
    Bounds,
    FittedPolicy,
    Points,
    StepFunction,
    StepQ,
    WeightedPoints,
)
from linmdp_agents.least_squares.backups import Backup
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.functions import Linear
from linmdp_agents.least_squares.points import row_blocks
from linmdp_envs import Features, Policy, UniformPolicy
from linmdp_envs.arrays import Floats
from linmdp_envs.available import among
from linmdp_envs.domain import named
from linmdp_envs.policies import action_probabilities

#: Whether a sweep gives the pairs that the log does not cover their lowest or highest value.
WORST, BEST = -1, 1
#: A smaller share of episodes is a rounding error.
NO_EPISODES = 1e-9
#: A difference below this share of the range of values is a rounding error.
ROUNDING = 1e-6
#: If the range of values is known, a pair whose leverage phi' L^-1 phi exceeds this counts as
#: uncovered: it has less than half a row of data, so the range says more than the regression.
MOST_LEVERAGE = 2.0


def chances_at(policy: Policy, points: Points) -> Floats:
    """(n, A). Pooled steps share their points, and ask a policy that ignores the step only once."""
    features, is_steady = points.features, not getattr(policy, "varies_by_step", True)
    if is_steady and points.memo.get("policy") is policy:
        return np.asarray(points.memo["chances"])
    if isinstance(policy, FittedPolicy) and len(points) and _are_same(features, policy.features):
        chances = policy.chances(points)  # It reads the features that the points keep.
    else:
        blocks = (points.states[rows] for rows in row_blocks(len(points), features))
        parts = [action_probabilities(policy, points.h, x, features.n_actions) for x in blocks]
        chances = np.concatenate([np.zeros((0, features.n_actions)), *parts])
    if is_steady:
        points.memo.update(policy=policy, chances=chances)
    return chances


def _are_same(first: Features, second: Features) -> bool:
    ours, theirs = (getattr(x, "function", x) for x in (first, second))
    return ours is theirs and first.available is second.available and not first.n_states


class Following:
    """`Follow`, for the points of one model, about which it asks the policy only once."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._chances: dict[int, Floats] = {}

    def __call__(self, points: Points, q: Floats | None = None) -> Floats:
        if (h := points.h) not in self._chances:
            self._chances[h] = chances_at(self.policy, points)
        return self._chances[h]

    def chances(self, points: Points) -> Floats:
        return among(self(points), points.allowed)


class Residuals(NamedTuple):
    """One step's targets r + V(s'), as `fitted` values and `errors`, (n,) each."""

    fitted: Floats
    errors: Floats
    #: The least and the most that an outcome that was never logged could be worth.
    extremes: Range


class Values:
    """Backward sweeps with no ridge penalty, which track the pairs that the log covers."""

    def __init__(self, problem: Problem, most_leverage: float | None = None) -> None:
        if problem.tuples.reward is None:
            raise ValueError("the log has no rewards, so it says nothing of any policy's value")
        self.problem, self.bounds = problem, problem.ranges.bounds
        self.model = model = problem.model(NO_RIDGE, problem.gamma)
        self._spans_constant = model.fit.survey.spans_constant
        most = most_leverage or (MOST_LEVERAGE if problem.ranges.known else np.inf)
        supports = {step: Support(step.gram, most) for step in dict.fromkeys(model.steps)}
        self.supports = [supports[step] for step in model.steps]

    def sweep(
        self,
        backup: Backup,
        assumed: int = 0,
        *,
        noise: Floats | None = None,
        centres: Floats | None = None,
        clipped: bool = False,
    ) -> FittedPolicy:
        """Fitted values, in which uncovered pairs are `assumed` to be WORST or BEST.

        With `assumed` 0 they take the `centres` (H,). `noise` (H, d) is added to the weights.
        Clipping keeps the values in their range, but biases them.
        """

        def adjust(q: StepQ) -> StepFunction:
            limits = self.bounds.low[q.h], self.bounds.high[q.h]
            linear = as_linear(q, 0.0 if noise is None else noise[q.h])
            return Completed(linear, self.supports[q.h], assumed, limits)

        bounds = self.bounds if clipped else self.unclipped(centres)
        return self.model.fit.sweep(bounds, backup=backup, adjust=adjust)

    def unclipped(self, centres: Floats | None = None) -> Bounds:
        """Bounds that never clip. `centres` would bias features that cannot express a constant."""
        if centres is None or not self._spans_constant:
            centres = self.bounds.centres(self._spans_constant, logged=True)
        return Unclipped.around(centres)

    def residuals(self, fitted: FittedPolicy, h: int) -> Residuals:
        step, shift = self.model.steps[h], fitted.bounds.centres(self._spans_constant, True)[h]
        following, is_last = np.zeros(len(step.rows)), h + 1 == self.problem.horizon
        if not is_last and len(points := self.model.seen(h + 1)):
            following = self.problem.gamma * step.following(fitted.value(points))
        targets = following + step.rewards
        predicted = step.fitted(targets - shift) + shift
        low, high = self.plausible.low[h], self.plausible.high[h]
        if len(targets):
            if not is_last and self.supports[h + 1].is_complete:
                # The log spans the next step's features, so use the range of its next values.
                least, most = self.problem.ranges.reward
                low, high = max(low, least + following.min()), min(high, most + following.max())
            # Those are bounds on means. A single outcome may be as extreme as any reward seen.
            least, most = self.problem.ranges.seen
            low = min(low, targets.min(), least + following.max())
            high = max(high, targets.max(), most + following.min())
        return Residuals(predicted, targets - predicted, (float(low), float(high)))

    @cached_property
    def plausible(self) -> Bounds:
        """The stated bounds of the values, or else those that the fitted mean rewards imply."""
        if self.problem.ranges.known:
            return self.bounds
        steps, (least, most) = dict.fromkeys(self.model.steps), self.problem.ranges.reward
        means = np.concatenate([step.fitted(step.rewards) for step in steps])
        if self.problem.tuples.ended(self.problem.horizon).any():
            means = np.append(means, 0.0)
        means = means.clip(least, most)
        return discounted_bounds(
            (means.min(), means.max()), self.problem.horizon, self.problem.gamma
        )

    def inflation(self, level: float) -> float:
        """The factor t / z * sqrt(G / (G - 1)) for a cluster-robust error with G clusters."""
        from scipy.special import ndtri, stdtrit

        freedom, quantile = max(int(self.problem.units[-1]), 1), (1 + level) / 2
        return float(stdtrit(freedom, quantile) / ndtri(quantile) * np.sqrt(1 + 1 / freedom))


def as_linear(q: StepQ, noise: Floats | float = 0.0) -> Linear:
    return Linear((q.estimate.weights + noise)[None], np.array([q.shift]))  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Completed:
    """A `linear` Q, shifted in `direction` by each pair's uncovered share of the range."""

    linear: Linear
    support: StepFunction
    direction: int
    limits: Range

    def __call__(self, points: Points) -> Floats:
        if points.memo.get("linear") is not self.linear:  # The residuals ask again after a sweep.
            points.memo.update(linear=self.linear, q=self.linear(points))
        q: Floats = points.memo["q"]
        if not (open_share := self.support(points)).any():
            return q
        low, high = self.limits
        moved = q.clip(low, high) + self.direction * (high - low) * open_share
        return np.where(open_share > 0, moved.clip(low, high), q)


class Route:
    """A Markov policy's estimated occupancy, and each row's weight in its estimated value.

    The occupancy of step h is discounted by gamma^h.
    """

    def __init__(self, values: Values, policy: Policy, checked: bool = True) -> None:
        self.values, self.backup, model = values, Following(policy), values.model
        self._checked = checked
        # A row's weight is its feature times the step's direction (d,), plus any prior weight.
        self._directions: list[Floats] = []
        self._priors: dict[int, Floats] = {}
        #: (H,): the absolute occupancy that leaves the log's coverage at each step, and its
        #: negative part. Regression weights can be negative, and there a lower value raises the
        #: estimate.
        self.leaving, self.negative = np.zeros((2, model.horizon))
        #: The first step at which the policy has driven the covariates beyond the log. All that
        #: follows is unknown, so it counts in both arrays above.
        self.first_beyond: int | None = None
        occupancies = model.occupancies(self.backup.chances, model.horizon, self._split)
        for h, (step, support) in enumerate(zip(model.steps, values.supports, strict=True)):
            with model.seen(h).holding_features():
                (points, mass), mean = next(occupancies)
            self._directions.append(step.gram.solve(mean))
            lost = mass * support(points)
            self.leaving[h], self.negative[h] = np.abs(lost).sum(), -lost.clip(max=0).sum()
            if h == self.first_beyond:
                self.leaving[h] = self.negative[h] = mass.sum()
            if checked:
                self._check_allowed(points, np.abs(mass).sum(axis=1, keepdims=True))

    def weights(self, h: int) -> Floats:
        """(n,): those of a step's rows. Their features add up to the policy's mean feature."""
        step = self.values.model.steps[h]
        weights: Floats = step.weights * (step.design @ self._directions[h])
        return weights + self._priors.get(h, 0.0)

    def _split(self, occupancy: WeightedPoints) -> tuple[Floats, Floats | None]:
        """Only covered mass goes on. On covariates, marginal importance weights carry it first.

        They are the states' density ratio times pi / b, which makes the estimate doubly robust
        (Kallus and Uehara 2020). The regression carries what they miss of the mean feature.
        """
        problem, h = self.values.problem, occupancy.points.h
        step, mean = self.values.model.steps[h], self.values.supports[h].covered_mean(occupancy)
        if not (problem.is_reweighted and len(step.rows)):
            return mean, None
        points, mass = step.points.at_step(h), occupancy.weights.sum()
        is_watched = self._checked and self.first_beyond is None and mass > NO_EPISODES
        if is_watched and step.is_beyond(mean / mass):
            self.first_beyond = h
        chances = among(chances_at(self.backup.policy, points), points.allowed)
        ratios = step.taken(chances) / problem.propensities[problem.rows[step.rows]]
        self._priors[h] = prior = step.weights * step.state_ratios(mean) * ratios
        return mean - prior @ step.design, problem.gamma * prior[step.going_on]

    def _check_allowed(self, points: Points, reached: Floats) -> None:
        if (allowed := points.allowed) is None or isinstance(self.backup.policy, UniformPolicy):
            return
        if (wrong := reached * self.backup(points) * ~allowed > NO_EPISODES).any():
            (row, action), domain = np.argwhere(wrong)[0], self.values.problem.domain
            raise ValueError(
                f"the policy takes action {named(action, domain.action_names)} at step {points.h} "
                f"in state {named(points.states[row], domain.state_names)}, but `available` does "
                "not allow it there; fit it with the same `available`"
            )


class Influence(NamedTuple):
    """An estimated `value`, and what the log adds to its error. It is linear in a mixture."""

    value: float
    #: The influence function: each independent unit's term, with that of its first state.
    by_episode: Floats
    #: A residual lacks the share `leverage` of its tuple's noise variance. This is the standard
    #: deviation of that part, times the tuple's weight.
    unobserved: Floats
    #: How far the estimate would fall or rise if a tuple had the most extreme plausible outcome.
    #: The last entry of each is for a first state that the log lacks.
    fall: Floats
    rise: Floats
    #: Each tuple's residual, summed over the steps that read it.
    residuals: Floats
    #: (H,): the mean of each step's targets.
    targets: Floats

    @classmethod
    def of(cls, route: Route, fitted: FittedPolicy, level: float) -> "Influence":
        values, model, problem = route.values, route.values.model, route.values.problem
        errors, unobserved, summed = np.zeros((3, model.n_tuples))
        (fall, rise), targets = np.zeros((2, model.n_tuples + 1)), np.zeros(model.horizon)
        shrinkage: dict[Regression, Floats] = {}
        for h, step in enumerate(model.steps):
            predicted, residuals, extremes = values.residuals(fitted, h)
            if not len(step.rows):
                targets[h] = np.mean(extremes)
                continue
            rows = slice(model.n_tuples) if problem.stationary else step.rows
            weights, expected = route.weights(h), predicted.clip(*extremes)
            errors[rows] += weights * residuals
            unobserved[rows] += weights * np.sqrt(step.leverage * np.var(predicted + residuals))
            if step not in shrinkage:
                # With n = 1 / leverage rows, an unseen outcome has a chance of at most 1 -
                # tail^(1/n). Scale the rule of three, log(1 / tail) / n, down to that.
                missed = np.log(2 / (1 - level)) * step.leverage.clip(1e-12)
                shrinkage = {step: -np.expm1(-missed) / missed}
            if problem.is_reweighted and weights.any():
                # Cap the importance weights, so that one heavy row does not set this term.
                typical = weights @ weights / np.abs(weights).sum()
                weights = weights.clip(-typical, typical)
            moves = [weights * shrinkage[step] * (x - expected) for x in extremes]
            fall[rows] -= np.minimum(*moves)
            rise[rows] += np.maximum(*moves)
            summed[rows] += residuals
            targets[h] = expected.mean()

        first_values, units = fitted.value(model.start.points), problem.units
        value = float(model.start.weights @ first_values)
        terms = np.bincount(units[problem.rows], errors, units[-1] + 1).astype(np.float64)
        if n := len(first := problem.first_rows):
            terms[units[first]] += (first_values[problem.first_points] - value) / n
            if not values.supports[0].is_complete:
                # Only then can an unseen first state have an unknown value.
                low, high = values.plausible.low[0], values.plausible.high[0]
                fall[-1], rise[-1] = (value - low) / n, (high - value) / n
        if problem.is_reweighted:
            # Add the doubly robust correction, the weighted sum of residuals. It is 0 without
            # importance weights.
            value += float(errors.sum())
        return cls(value, terms, unobserved, fall, rise, summed, targets)

    def less(self, other: "Influence") -> "Influence":
        """The paired difference of two estimates from one log."""
        gain = Influence(*(x - y for x, y in zip(self, other, strict=True)))  # type: ignore[operator]
        # Where a row weighs more in `other`, a better outcome lowers the difference.
        fall, rise = np.maximum(gain.fall, -gain.rise), np.maximum(gain.rise, -gain.fall)
        return gain._replace(fall=fall, rise=rise)

    def variance(self, values: Values, level: float) -> float:
        terms = values.inflation(level) * self.by_episode
        return float(terms @ terms + self.unobserved @ self.unobserved)

    def limits(self, values: Values, level: float) -> Range:
        variance = self.variance(values, level)
        below, above = (margin(variance, float(x.max()), level) for x in (self.fall, self.rise))
        return self.value - below, self.value + above


def margin(variance: float, largest_effect: float, level: float) -> float:
    """An interval's half-width: the hypotenuse of z * sd and log(1 / tail) * `largest_effect`.

    The second term is the rule of three: an outcome that is expected log(1 / tail) times is never
    seen with the chance `tail`. It dominates where the log shows no variance, and falls as 1 / n.
    """
    tail = (1 - level) / 2
    normal = NormalDist().inv_cdf(1 - tail) * np.sqrt(variance)
    return float(np.hypot(normal, np.log(1 / tail) * largest_effect))
