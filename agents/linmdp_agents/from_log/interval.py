"""How good is a policy? Its value or gain, with an interval that allows for what the log lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from linmdp_agents.from_log.cross_fitting import CrossFitting, Optimism
from linmdp_agents.from_log.display import Summarised, percent, rounded
from linmdp_agents.from_log.doubly_robust import ByEpisode, Estimate, doubly_robust
from linmdp_agents.from_log.misfit import REMEDY, FeatureCheck, cells_of, lack_of_fit
from linmdp_agents.from_log.problem import LogSettings, Problem, describe
from linmdp_agents.from_log.ranges import Range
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
from linmdp_envs import Dataset, Policy, Transitions, UniformPolicy, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.policies import RuleLike

#: The share of the cross-fitted bias that is taken off the upper end of a gain.
_TRUSTED = 0.5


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
            "Value": rounded(self.value, self.high - self.low),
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


@dataclass(frozen=True, repr=False)
class Improvement(ValueInterval):
    """The same for a policy's gain, as `value`. `uncovered` is the sum for the two policies."""

    #: The estimated value of what the policy is compared with.
    baseline: float

    def summary(self) -> dict[str, str]:
        (_, gain), interval, *others = super().summary().items()
        verdict = "better" if self.low > 0 else "worse" if self.high < 0 else "the log cannot tell"
        baseline = rounded(self.baseline, self.high - self.low)
        own = [("Improvement", gain), interval, ("Verdict", verdict), ("Baseline", baseline)]
        return dict(own + others)


class Assessment(NamedTuple):
    """All that a log says of a policy's value, or of the difference of two."""

    #: The estimates with uncovered pairs at their lowest, highest and average values.
    worst: Influence
    best: Influence
    typical: Influence
    #: The selection bias of the policy, and in a difference that of the policy subtracted.
    optimism: Optimism
    pessimism: Optimism
    #: As in `Route`.
    leaving: Floats
    negative: Floats
    check: FeatureCheck | None
    doubly_robust: ByEpisode | None

    def less(self, other: Assessment) -> Assessment:
        checked = [x.check for x in (self, other) if x.check]
        ours, theirs = self.doubly_robust, other.doubly_robust
        return Assessment(
            self.worst.less(other.best),
            self.best.less(other.worst),
            self.typical.less(other.typical),
            self.optimism,
            other.optimism,
            self.leaving + other.leaving,
            self.negative + other.negative,
            min(checked, default=None),
            ours.less(theirs) if ours and theirs else None,
        )


def value_interval(
    policy: RuleLike,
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
    found = assessed(
        values, values.problem.policies[0].members(), level, None if held_out else policy
    )
    return interval_of(values, found, level, values.problem.ranges.of_value)


def improvement(
    policy: RuleLike,
    log: Dataset | Transitions,
    over: RuleLike | None = None,
    level: float = 0.95,
    *,
    held_out: bool = False,
    **settings: Unpack[LogSettings],
) -> Improvement:
    """How much more a policy earns per episode than the logged behaviour, or than `over`.

    The interval is paired, so what the two values share cancels. Its assumptions and its other
    arguments are those of `value_interval`.
    """
    level, held_out = checked_chance("level", level), checks.flag("held_out", held_out)
    given = [policy] if over is None else [policy, over]
    values = Values(describe(log, *given, **settings))
    found, *others = (
        assessed(values, matched.members(), level, None if held_out else x)
        for x, matched in zip(given, values.problem.policies, strict=True)
    )
    baseline = others[0] if others else _behaviour(values, level)
    least, most = values.problem.ranges.of_value
    difference = _paired(values, found.less(baseline), level)
    gain = interval_of(values, difference, level, (least - most, most - least), _TRUSTED)
    alone = interval_of(values, baseline, level, (least, most))
    return Improvement(**vars(gain), baseline=alone.value)


def _paired(values: Values, difference: Assessment, level: float) -> Assessment:
    """Policies that are nearly the same share their selection bias, and it cancels.

    However they were chosen, their difference errs by at most sqrt(chi-squared) of its standard
    errors, with a degree for each weight (Scheffe 1953). That replaces any larger correction.
    """
    from scipy.special import chdtri

    weights = values.problem.horizon * values.problem.features.dim
    most = math.sqrt(chdtri(weights, 1 - level) * difference.typical.variance(values, level))
    if most >= max(difference.optimism.low, difference.pessimism.low):
        return difference
    return difference._replace(optimism=Optimism(low=most), pessimism=Optimism(low=most))


def _behaviour(values: Values, level: float) -> Assessment:
    """The logged behaviour's value: the mean return, if the log has that of every episode."""
    problem, log = values.problem, values.problem.log
    n = len(problem.first_rows)
    if n != problem.units[-1] + 1 or not log.has_whole_episodes(problem.horizon):
        chain = Values(problem.without_actions())
        return assessed(chain, [(1.0, UniformPolicy(1))], level, None)
    paid = log.reward * problem.gamma**log.step * (log.step < problem.horizon)  # type: ignore[operator]
    returns = np.bincount(problem.units, paid).astype(np.float64)
    low = min(values.plausible.low[0], returns.min())
    high = max(values.plausible.high[0], returns.max())
    mean, zeros, none = (
        float(returns.mean()),
        np.zeros(len(problem.rows)),
        np.zeros(problem.horizon),
    )
    fall, rise = (np.full(len(zeros) + 1, x / n) for x in (mean - low, high - mean))
    own = Influence(mean, (returns - mean) / n, zeros, fall, rise, zeros, none)
    robust = ByEpisode(returns, 0.0, high - low) if log.propensity is not None else None
    return Assessment(own, own, own, Optimism(), Optimism(), none, none, None, robust)


def checked_chance(name: str, chance: float) -> float:
    if not 0 < (chance := checks.number(name, chance)) < 1:
        raise ValueError(f"{name} is a chance, and must lie between 0 and 1; got {chance:g}")
    return chance


def assessed(
    values: Values, members: Sequence[tuple[float, Policy]], level: float, given: object
) -> Assessment:
    """`given` is the policy as the user passed it, or None if the log did not help to choose it."""
    problem, members = values.problem, [(share, member) for share, member in members if share]
    single = members[0][1] if len(members) == 1 else None
    cross_fitting = None if given is None else CrossFitting(values, given, single, level)
    sums: list[Any] = [None] * 4
    leaving, negative = np.zeros((2, problem.horizon))
    for share, member in members:
        route = Route(values, member)
        leaving, negative = leaving + share * route.leaving, negative + share * route.negative
        own = evaluations(route, level)
        optimism = cross_fitting.optimism(member, own[2]) if cross_fitting else Optimism()
        sums = [_added(x, share, y) for x, y in zip(sums, (*own, optimism), strict=True)]
    worst, best, typical, optimism = sums
    check = check_features(problem, typical.residuals, problem.has_covariates)
    robust = doubly_robust(values, members, typical.targets)
    return Assessment(worst, best, typical, optimism, Optimism(), leaving, negative, check, robust)


def interval_of(
    values: Values, found: Assessment, level: float, possible: Range, trusted: float = 0.0
) -> ValueInterval:
    """The interval, corrected for selection bias and clipped to the `possible` range.

    Cross-fitting overstates the bias, since the refits saw fewer episodes and are worse than the
    policy. So the upper end is lowered by only the share `trusted` of the bias.
    """
    problem, (least, most) = values.problem, possible
    leaving = np.where(found.leaving > NO_EPISODES, found.leaving.clip(max=1), 0.0)
    is_open = leaving.any() and not problem.ranges.known

    def lowered(bias: Optimism, distance: float) -> float:
        spread = margin(float(np.sum(np.square(bias.by_episode))), 0.0, level)
        return bias.low + math.hypot(distance, spread)

    def corrected(value: float, low: float, high: float) -> Estimate:
        low = value - lowered(found.optimism, value - low) + trusted * found.pessimism.value
        high = value + lowered(found.pessimism, high - value) - trusted * found.optimism.value
        # Report the whole range if uncovered values are unbounded, or the interval lies outside it.
        if is_open or high < least or low > most:
            low, high = least, most
        low, high = max(low, least), min(high, most)
        value += found.pessimism.value - found.optimism.value
        return Estimate(*map(float, (np.clip(value, low, high), low, high)))

    ends = [*found.worst.limits(values, level), *found.best.limits(values, level)]
    slack = 2 * float(found.negative @ values.bounds.widths) + problem.beyond_horizon
    estimate = corrected(found.typical.value, min(ends) - slack, max(ends) + slack)
    other = corrected(*found.doubly_robust.interval(level)) if found.doubly_robust else None
    if found.check and not found.check.passed:
        estimate = other or Estimate(math.nan, -math.inf, math.inf)
    uncovered = tuple(leaving.tolist())
    return ValueInterval(*estimate, level, uncovered, found.optimism.low, found.check, other)


def evaluations(route: Route, level: float) -> tuple[Influence, Influence, Influence]:
    """A policy's value with uncovered pairs at their lowest, highest and average values."""

    def assuming(assumed: int, centres: Floats | None = None) -> Influence:
        return Influence.of(
            route, route.values.sweep(route.backup, assumed, centres=centres), level
        )

    worst = assuming(WORST)
    if route.leaving.sum() <= NO_EPISODES:
        return worst, worst, worst
    best = assuming(BEST)
    return worst, best, assuming(0, (worst.targets + best.targets) / 2)


def check_features(
    problem: Problem, residuals: Floats, robust: bool = False
) -> FeatureCheck | None:
    """A lack-of-fit test of the Bellman residuals, or None if there is nothing to test.

    For a doubly `robust` estimate, it tests only that the pooled steps share one model.
    """
    robust &= not problem.is_control
    if (robust or problem.features.one_hot) and problem.stationary == problem.log.stationary:
        return None
    if np.abs(residuals).max() <= ROUNDING * problem.ranges.bounds.widths[0]:
        return FeatureCheck(1.0)
    # The cells are by logged step, so that it also shows if pooled steps do not behave alike.
    log, tuples = problem.log, problem.tuples
    if tuples.weight is not None:
        # Use each step's own censoring weights. If steps are pooled, leave out the last, where
        # every row that does not end is censored.
        weights, (rows, by_step) = np.zeros(len(log)), log.learnable(None)
        weights[rows] = 1.0 if by_step.weight is None else by_step.weight
        if problem.stationary and not log.stationary:
            weights[log.step == log.step.max()] = 0.0
        residuals = residuals * weights[problem.rows]
    states = 0 * tuples.action if robust else tuples.state
    cells = cells_of(log.step[problem.rows], states, tuples.action)
    return FeatureCheck(lack_of_fit(cells, residuals[:, None]))


def _added(total: Any, share: float, term: Any) -> Any:
    """A named tuple's weighted sum, field by field."""
    totals = total or [0.0] * len(term)
    return type(term)(*(x + share * y for x, y in zip(totals, term, strict=True)))


def _span(low: float, high: float) -> str:
    if math.isinf(high):
        return "no limits"
    return f"{rounded(low, high - low)} to {rounded(high, high - low)}"
