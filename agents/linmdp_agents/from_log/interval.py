"""How good is a policy? Its value, with an interval that allows for what the log lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from linmdp_agents.from_log.cross_fitting import CrossFitting, Optimism
from linmdp_agents.from_log.display import Summarised, percent, rounded
from linmdp_agents.from_log.doubly_robust import Estimate, doubly_robust
from linmdp_agents.from_log.misfit import REMEDY, FeatureCheck, cells_of, lack_of_fit
from linmdp_agents.from_log.problem import LogSettings, Problem, describe
from linmdp_agents.from_log.values import (
    BEST,
    NO_EPISODES,
    ROUNDING,
    WORST,
    Influence,
    Route,
    Values,
    margin,
)
from linmdp_envs import Dataset, Policy, Transitions, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.policies import PolicyLike


@dataclass(frozen=True, repr=False)
class ValueInterval(Summarised):
    """A policy's estimated `value`. The true one lies from `low` to `high`, at this `level`.

    If `feature_check` fails, these three are the doubly robust ones, or else NaN, -inf and inf.
    """

    value: float
    low: float
    high: float
    level: float
    #: For each step, the share of the policy's episodes that leave what the log covers there.
    uncovered: tuple[float, ...]
    #: How far `low` was lowered because the policy was, or may have been, chosen on this log.
    optimism: float
    #: None for one-hot features, which can express any values, unless logged steps are pooled.
    feature_check: FeatureCheck | None
    #: None unless the log has propensities and whole episodes, and no `start` is given.
    doubly_robust: Estimate | None

    @property
    def uncovered_step(self) -> int | None:
        """The first step at which the policy leaves what the log covers, if it does."""
        return next((h for h, share in enumerate(self.uncovered) if share), None)

    def summary(self) -> dict[str, str]:
        lines = {
            "Value": "unknown"
            if math.isnan(self.value)
            else rounded(self.value, self.high - self.low),
            f"{percent(self.level)} interval": _span(self.low, self.high),
            "Coverage": "the log covers the policy at every step",
        }
        if self.uncovered_step is not None:
            lines["Coverage"] = (
                f"{percent(min(sum(self.uncovered), 1))} of the policy's episodes leave what the "
                f"log covers, first at step {self.uncovered_step}"
            )
        if math.isinf(self.high) and not math.isnan(self.value):
            lines["To bound it"] = "give the range of rewards or of returns"
        if check := self.feature_check:
            lines["Features"] = f"no misfit found (p = {check.p_value:.2g})"
            if not check.passed:
                answer = (
                    "the answer is doubly robust" if self.doubly_robust else "there is no answer"
                )
                lines["Features"] = f"MISFIT (p = {check.p_value:.2g}), so {answer}; {REMEDY}"
        if other := self.doubly_robust:
            value = rounded(other.value, other.high - other.low)
            lines["Doubly robust"] = f"{value} ({_span(other.low, other.high)})"
        return lines


def value_interval(
    policy: PolicyLike,
    log: Dataset | Transitions,
    level: float = 0.95,
    *,
    held_out: bool = False,
    **settings: Unpack[LogSettings],
) -> ValueInterval:
    """A policy's expected return, from a log alone, even the log on which it was fitted.

    It assumes that the state holds all that affects the outcome and the logged action, and that
    the features can express the policy's values. Where the policy does what the log never tried,
    the interval allows for any value in the given ranges, or has no limits if none is given.
    `held_out` promises that the log had no part in choosing the policy, which saves cross-fitting.
    """
    level, held_out = checked_chance("level", level), checks.flag("held_out", held_out)
    values = Values(describe(log, policy, **settings))
    assert values.problem.policy
    cross_fitting = None if held_out else CrossFitting(values, policy, level)
    return interval_of(values, values.problem.policy.members(), level, cross_fitting)


def checked_chance(name: str, chance: float) -> float:
    if not 0 < (chance := checks.number(name, chance)) < 1:
        raise ValueError(f"{name} is a chance, and must lie between 0 and 1; got {chance:g}")
    return chance


def interval_of(
    values: Values,
    members: Sequence[tuple[float, Policy]],
    level: float,
    cross_fitting: CrossFitting | None,
) -> ValueInterval:
    problem, members = values.problem, [(share, member) for share, member in members if share]
    sums: list[Any] = [None] * 4
    leaving, negative = np.zeros((2, problem.horizon))
    for share, member in members:
        route = Route(values, member)
        leaving, negative = leaving + share * route.leaving, negative + share * route.negative
        own = evaluations(route, level)
        optimism = cross_fitting.optimism(member, own[2]) if cross_fitting else Optimism()
        sums = [_added(x, share, y) for x, y in zip(sums, (*own, optimism), strict=True)]
    worst, best, typical, optimism = sums
    leaving = np.where(leaving > NO_EPISODES, leaving.clip(max=1), 0.0)
    is_open = leaving.any() and not problem.ranges.known
    spread = margin(float(np.sum(np.square(optimism.by_episode))), 0.0, level)

    def corrected(value: float, low: float, high: float) -> Estimate:
        low = value - optimism.low - math.hypot(value - low, spread)
        # The upper end stays, since the refits saw fewer episodes and are worse than the policy.
        least, most = problem.ranges.of_value
        # An estimate whose whole interval is impossible is of no use.
        if is_open or high < least or low > most:
            low, high = least, most
        low, high = max(low, least), min(high, most)
        return Estimate(*map(float, (np.clip(value - optimism.value, low, high), low, high)))

    ends = [*worst.limits(values, level), *best.limits(values, level)]
    slack = 2 * float(negative @ values.bounds.widths)
    found = corrected(typical.value, min(ends) - slack, max(ends) + slack)
    other = doubly_robust(values, members, typical.targets, level)
    other = other and corrected(*other)
    if (check := check_features(problem, typical.residuals)) and not check.passed:
        found = other or Estimate(math.nan, -math.inf, math.inf)
    return ValueInterval(*found, level, tuple(leaving.tolist()), optimism.low, check, other)


def evaluations(route: Route, level: float) -> tuple[Influence, Influence, Influence]:
    """A policy's value if what the log never tried is as bad as can be, as good, and average."""

    def assuming(assumed: int, centres: Floats | None = None) -> Influence:
        return Influence.of(
            route, route.values.sweep(route.backup, assumed, centres=centres), level
        )

    worst = assuming(WORST)
    if route.leaving.sum() <= NO_EPISODES:
        return worst, worst, worst
    best = assuming(BEST)
    return worst, best, assuming(0, (worst.targets + best.targets) / 2)


def check_features(problem: Problem, residuals: Floats) -> FeatureCheck | None:
    if problem.features.one_hot and problem.stationary == problem.log.stationary:
        return None
    if np.abs(residuals).max() <= ROUNDING * problem.ranges.bounds.widths[0]:
        return FeatureCheck(1.0)
    # The cells are by logged step, so that it also shows if pooled steps do not behave alike.
    log, tuples = problem.log, problem.tuples
    if tuples.weight is not None:
        # Each cell needs the censoring weights of its own step. After the last, all is censored.
        weights, (rows, by_step) = np.zeros(len(log)), log.learnable(None)
        weights[rows] = 1.0 if by_step.weight is None else by_step.weight
        if problem.stationary and not log.stationary:
            weights[log.step == log.step.max()] = 0.0
        residuals = residuals * weights[problem.rows]
    cells = cells_of(log.step[problem.rows], tuples.state, tuples.action)
    return FeatureCheck(lack_of_fit(cells, residuals[:, None]))


def _added(total: Any, share: float, term: Any) -> Any:
    """A named tuple's weighted sum, field by field."""
    totals = total or [0.0] * len(term)
    return type(term)(*(x + share * y for x, y in zip(totals, term, strict=True)))


def _span(low: float, high: float) -> str:
    if math.isinf(high):
        return "no limits"
    return f"{rounded(low, high - low)} to {rounded(high, high - low)}"
