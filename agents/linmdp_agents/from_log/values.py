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
from linmdp_agents.from_log.ranges import Range
from linmdp_agents.from_log.regression import Support
from linmdp_agents.least_squares import Bounds, FittedPolicy, Points, StepFunction, StepQ
from linmdp_agents.least_squares.backups import Backup
from linmdp_agents.least_squares.bounds import Unclipped, bounds_of_range
from linmdp_agents.least_squares.functions import Linear
from linmdp_agents.least_squares.points import row_blocks
from linmdp_envs import Policy, UniformPolicy
from linmdp_envs.arrays import Floats
from linmdp_envs.available import among
from linmdp_envs.domain import named
from linmdp_envs.policies import action_probabilities

#: What a sweep assumes of the values that the log leaves open.
WORST, BEST = -1, 1
#: A smaller share of episodes is a rounding error.
NO_EPISODES = 1e-9
#: So is a smaller share of the range of values.
ROUNDING = 1e-6
#: A pair of higher leverage has less than half a row's worth of data. A regression multiplies
#: noise there, so that a known range says more about its value.
MOST_LEVERAGE = 2.0


class Following:
    """`Follow`, for the points of one model, about which it asks the policy only once."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._chances: dict[int, Floats] = {}

    def __call__(self, points: Points, q: Floats | None = None) -> Floats:
        if (h := points.h) not in self._chances:
            blocks = (points.states[rows] for rows in row_blocks(len(points), points.features))
            n_actions = points.features.n_actions
            parts = [action_probabilities(self.policy, h, states, n_actions) for states in blocks]
            self._chances[h] = np.concatenate([np.zeros((0, n_actions)), *parts])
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
    """Sweeps of a problem's model that have no shrinkage, and so must know what it supports."""

    def __init__(self, problem: Problem, most_leverage: float | None = None) -> None:
        if problem.tuples.reward is None:
            raise ValueError("the log has no rewards, so it says nothing of any policy's value")
        self.problem, self.bounds = problem, problem.ranges.bounds
        self.model = model = problem.model(NO_RIDGE)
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
        """Values, with the `assumed` ones where the log is silent, or else the `centres` (H,).

        `noise` (H, d) is added to the weights. Clipping keeps the values in their range, but
        biases them.
        """

        def adjust(q: StepQ) -> Completed:
            limits = self.bounds.low[q.h], self.bounds.high[q.h]
            linear = as_linear(q, 0.0 if noise is None else noise[q.h])
            return Completed(linear, self.supports[q.h], assumed, limits)

        bounds = self.bounds if clipped else self.unclipped(centres)
        return self.model.fit.sweep(bounds, backup=backup, adjust=adjust)

    def unclipped(self, centres: Floats | None = None) -> Bounds:
        """Features that cannot express a constant would be biased by any other centres."""
        if centres is None or not self._spans_constant:
            centres = self.bounds.centres(self._spans_constant, logged=True)
        return Unclipped.around(centres)

    def residuals(self, fitted: FittedPolicy, h: int) -> Residuals:
        step, shift = self.model.steps[h], fitted.bounds.centres(self._spans_constant, True)[h]
        following, is_last = np.zeros(len(step.rows)), h + 1 == self.problem.horizon
        if not is_last and len(points := self.model.seen(h + 1)):
            following = step.following(fitted.value(points))
        targets = following + step.rewards
        predicted = step.fitted(targets - shift) + shift
        low, high = self.plausible.low[h], self.plausible.high[h]
        if len(targets):
            if not is_last and self.supports[h + 1].is_complete:
                # No state that the log lacks can then be of a new kind.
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
        return bounds_of_range((means.min(), means.max()), self.problem.horizon)

    def inflation(self, level: float) -> float:
        """What a cluster-robust standard error needs for few clusters: Student's t, and G - 1."""
        from scipy.special import ndtri, stdtrit

        freedom, quantile = max(int(self.problem.units[-1]), 1), (1 + level) / 2
        return float(stdtrit(freedom, quantile) / ndtri(quantile) * np.sqrt(1 + 1 / freedom))


def as_linear(q: StepQ, noise: Floats | float = 0.0) -> Linear:
    return Linear((q.estimate.weights + noise)[None], np.array([q.shift]))  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Completed:
    """A `linear` Q, moved towards one of its `limits` as far as the log leaves it open."""

    linear: Linear
    support: StepFunction
    direction: int
    limits: Range

    def __call__(self, points: Points) -> Floats:
        q = self.linear(points)
        if not (open_share := self.support(points)).any():
            return q
        low, high = self.limits
        moved = q.clip(low, high) + self.direction * (high - low) * open_share
        return np.where(open_share > 0, moved.clip(low, high), q)


class Route:
    """Where a Markov policy goes, as far as the log can tell."""

    def __init__(self, values: Values, policy: Policy, checked: bool = True) -> None:
        self.values, self.backup, model = values, Following(policy), values.model
        #: For each step, (d,): a row's weight in the estimate is its feature times this.
        self.directions = []
        #: (H,): the share of episodes that leave what the log covers at each step, and the part of
        #: that on points of negative weight, where a bound acts the wrong way.
        self.leaving, self.negative = np.zeros((2, model.horizon))
        occupancies = model.occupancies(self.backup.chances, model.horizon, values.supports)
        for h, ((points, mass), mean) in enumerate(occupancies):
            self.directions.append(model.steps[h].gram.solve(mean))
            lost = mass * values.supports[h](points)
            self.leaving[h], self.negative[h] = np.abs(lost).sum(), -lost.clip(max=0).sum()
            if checked:
                self._check_allowed(points, np.abs(mass).sum(axis=1, keepdims=True))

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
    """An estimated `value`, and what each tuple adds to its error. It is linear in a mixture."""

    value: float
    errors: Floats
    #: A fit hides the share `leverage` of a row's noise: all of it where a pair has one row.
    unobserved: Floats
    #: How far an outcome that was never logged would move the estimate, in place of this row's.
    fall: Floats
    rise: Floats
    #: Each row's residual, summed over the steps that read it.
    residuals: Floats
    #: The value of each point of the start, and (H,) the mean of each step's targets.
    first_values: Floats
    targets: Floats

    @classmethod
    def of(cls, route: Route, fitted: FittedPolicy, level: float) -> "Influence":
        values, model = route.values, route.values.model
        errors, unobserved, fall, rise, summed = np.zeros((5, model.n_tuples))
        targets = np.zeros(model.horizon)
        for h, step in enumerate(model.steps):
            predicted, residuals, extremes = values.residuals(fitted, h)
            if not len(rows := step.rows):
                targets[h] = np.mean(extremes)
                continue
            weights = step.weights * (step.design @ route.directions[h])
            errors[rows] += weights * residuals
            unobserved[rows] += weights * np.sqrt(step.leverage * np.var(predicted + residuals))
            expected = predicted.clip(*extremes)
            # Among few rows, the outcomes that were missed cannot be more than all of them.
            missed = np.log(2 / (1 - level)) * step.leverage.clip(1e-12)
            moves = [weights * -np.expm1(-missed) / missed * (x - expected) for x in extremes]
            fall[rows] -= np.minimum(*moves)
            rise[rows] += np.maximum(*moves)
            summed[rows] += residuals
            targets[h] = expected.mean()
        first = fitted.value(model.start.points)
        value = float(model.start.weights @ first)
        return cls(value, errors, unobserved, fall, rise, summed, first, targets)

    def by_episode(self, problem: Problem) -> Floats:
        """The influence function: each independent unit's term, with that of its first state."""
        units, first = problem.units, problem.first_rows
        terms = np.bincount(units[problem.rows], self.errors, units[-1] + 1).astype(np.float64)
        deviations = self.first_values[problem.first_points] - self.value
        terms[units[first]] += deviations / max(len(first), 1)
        return terms

    def limits(self, values: Values, level: float) -> Range:
        terms = values.inflation(level) * self.by_episode(values.problem)
        variance = float(terms @ terms + self.unobserved @ self.unobserved)
        fall, rise = float(self.fall.max()), float(self.rise.max())
        # The log may also lack a first state, unless the features fix the value of any.
        if (n := len(values.problem.first_rows)) and not values.supports[0].is_complete:
            low, high = values.plausible.low[0], values.plausible.high[0]
            fall, rise = max(fall, (self.value - low) / n), max(rise, (high - self.value) / n)
        return self.value - margin(variance, fall, level), self.value + margin(
            variance, rise, level
        )


def margin(variance: float, largest_effect: float, level: float) -> float:
    """One side of an interval, for a sum in which one more outcome could have `largest_effect`.

    An outcome that is expected log(1 / tail) times is missed altogether with the chance `tail`:
    the rule of three. That term decides where the log shows no variance, and soon fades elsewhere.
    """
    tail = (1 - level) / 2
    normal = NormalDist().inv_cdf(1 - tail) * np.sqrt(variance)
    return float(np.hypot(normal, np.log(1 / tail) * largest_effect))
