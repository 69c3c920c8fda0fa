"""How far is a policy from the best? A bound on the gap, from problems that fit the log."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from linmdp_agents.from_log.interval import (
    assessed,
    check_features,
    checked_chance,
    evaluations,
    interval_of,
)
from linmdp_agents.from_log.misfit import REMEDY, FeatureCheck
from linmdp_agents.from_log.problem import LogSettings, describe
from linmdp_agents.from_log.values import BEST, NO_EPISODES, WORST, Route, Values, margin
from linmdp_agents.least_squares import FittedPolicy, maximum
from linmdp_agents.least_squares.backups import Backup
from linmdp_agents.least_squares.functions import BySteps
from linmdp_envs import Dataset, Policy, Transitions
from linmdp_envs.arrays import Floats
from linmdp_envs.policies import RuleLike

#: There are enough draws for this many to lie beyond the quantile, within `_DRAWS`.
_BEYOND = 5
_DRAWS = (100, 2000)
#: The numbers that are drawn or held at a time.
_BLOCK = 2**22


class NoBound(float):
    """Infinity, which says why when it is printed."""

    reason: str

    @classmethod
    def because(cls, reason: str) -> NoBound:
        bound = cls(math.inf)
        bound.reason = reason
        return bound

    def __repr__(self) -> str:
        return f"inf ({self.reason})"


def gap_bound(
    policy: RuleLike,
    log: Dataset | Transitions,
    level: float = 0.95,
    **settings: Unpack[LogSettings],
) -> float:
    """The most that any other policy earns beyond this one, at this level of confidence.

    What the log never tried may be as good as the given ranges allow. The bound is infinite if none
    is given and some policy could get there, or if the features do not fit and no doubly robust
    estimate stands in. The assumptions are those of `value_interval`.
    """
    level, values = checked_chance("level", level), Values(describe(log, policy, **settings))
    return bound_of(values, values.problem.policies[0].members(), level, policy)


def bound_of(
    values: Values, members: Sequence[tuple[float, Policy]], level: float, given: object = None
) -> float:
    problem, model = values.problem, values.model
    routes = [(share, Route(values, member)) for share, member in members if share]
    best = [(1.0, Route(values, values.sweep(maximum, WORST, clipped=True)))]
    # The features must express the values of this policy, and those of the best.
    for mixture in (routes, best):
        residuals = sum(share * evaluations(route, level)[2].residuals for share, route in mixture)
        if (check := check_features(problem, np.asarray(residuals))) and not check.passed:
            return _despite_misfit(values, members, level, given, check)
    # The largest chance of leaving what the log covers.
    leaving = model.value(model.pursue(BySteps(values.supports), most=1))
    leaving = max(leaving, *(route.leaving.sum() for _, route in routes))
    if leaving > NO_EPISODES and not problem.ranges.known:
        return NoBound.because("the log lacks some actions: give the range of rewards or returns")
    if any(route.first_beyond is not None for _, route in routes + best):
        least, most = problem.ranges.of_value
        if not problem.ranges.known:
            return NoBound.because("the policy that looks best takes a covariate beyond the log")
        return most - least
    backups = [(share, route.backup) for share, route in routes]
    return _largest_loss(values, backups, level) + problem.beyond_horizon


def _despite_misfit(
    values: Values,
    members: Sequence[tuple[float, Policy]],
    level: float,
    given: object,
    check: FeatureCheck,
) -> float:
    """No policy earns more than the range allows, and this one has a doubly robust lower end."""
    if math.isfinite((possible := values.problem.ranges.of_value)[1]):
        found = assessed(values, members, level, members[0][1] if given is None else given)
        interval = interval_of(values, found, level, possible)
        if robust := interval if values.problem.is_reweighted else interval.doubly_robust:
            return possible[1] - max(robust.low, possible[0])
    return NoBound.because(f"the features do not fit, p = {check.p_value:.2g}: {REMEDY}")


def _largest_loss(values: Values, members: Sequence[tuple[float, Backup]], level: float) -> float:
    """A quantile of what a mixture loses against the best policy of each perturbed problem."""
    problem, draws = values.problem, int(np.clip(_BEYOND / (1 - level), *_DRAWS))
    (points, chances), (losses, spreads) = problem.start, np.zeros((2, draws))
    sides = [(1.0, maximum, BEST), *((-share, backup, WORST) for share, backup in members)]
    noises = [
        _weight_noise(values, values.sweep(backup, assumed, clipped=True), draws, level)
        for _, backup, assumed in sides
    ]
    for draw in range(draws):
        lost = sum(
            share * values.sweep(backup, assumed, noise=next(noise), clipped=True).value(points)
            for (share, backup, assumed), noise in zip(sides, noises, strict=True)
        )
        losses[draw] = chances @ lost
        spreads[draw] = chances @ (lost - losses[draw]) ** 2
    bound = max(0.0, float(np.quantile(losses, level, method="higher")))
    span = float(values.plausible.high[0] - values.plausible.low[0])
    if n := len(problem.first_rows):
        # The first states are a sample too, and may lack one in which the policy does badly.
        centre, unseen = max(0.0, float(np.median(losses))), span / n
        unseen *= not values.supports[0].is_complete
        sampling = margin(spreads.mean() / n, unseen, max(2 * level - 1, 0.0))
        bound = min(bound, centre) + math.hypot(max(bound - centre, 0.0), sampling)
    return min(bound, span) if problem.ranges.known else bound


def _weight_noise(
    values: Values, fitted: FittedPolicy, draws: int, level: float
) -> Iterator[Floats]:
    """Draws (H, d) of the error in a sweep's weights: the Bayesian bootstrap, to first order.

    Each episode gets one exponential weight, the same in every step and call, so errors that move
    together do so here too. Each direction of the features also gets an outcome that was never
    logged, as large as it can be, and of either sign.
    """
    problem, steps, dim = values.problem, values.model.steps, values.problem.features.dim
    units, n_units, scales = problem.units[problem.rows], problem.units[-1] + 1, []
    for h, step in enumerate(steps):
        _, errors, extremes = values.residuals(fitted, h)
        errors = values.inflation(max(2 * level - 1, 0.5)) * step.weights * errors
        scales.append((errors, np.ptp(extremes) * np.sqrt(step.leverage)))

    # Steps that read the same rows share their signs.
    every = range(len(steps))
    groups = [list(every)] if problem.stationary else [[h] for h in every]
    at_once = max(1, 4 * _BLOCK // max(len(steps) * dim, n_units))
    for first in range(0, draws, at_once):
        count, rng = min(at_once, draws - first), np.random.default_rng(first)
        weights = rng.standard_exponential((n_units, count), np.float32)
        sums, size = np.zeros((len(steps), dim, count)), _BLOCK // max(count, 50)
        for group in groups:
            rows = steps[group[0]].rows
            for block in (slice(row, row + size) for row in range(0, len(rows), size)):
                by_episode = weights[units[rows[block]]].astype(np.float64) - 1
                signs = 2.0 * rng.integers(0, 2, by_episode.shape, np.int8) - 1
                for h in group:
                    design = steps[h].design[block].T
                    for scale, multipliers in zip(scales[h], (by_episode, signs), strict=True):
                        sums[h] += (design * scale[block]) @ multipliers
        for draw in range(count):
            yield np.array([step.gram.solve(sums[h, :, draw]) for h, step in enumerate(steps)])
