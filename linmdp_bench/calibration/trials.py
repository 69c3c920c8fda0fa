"""Logs of one case and size, each with its intervals beside the truth."""

import math
from typing import Any

import numpy as np
from scipy.stats import t as student

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.from_log.problem import describe
from linmdp_agents.from_log.regressions import Following
from linmdp_agents.least_squares import WeightedPoints
from linmdp_agents.least_squares.fits import RidgeFit
from linmdp_agents.least_squares.points import points_of
from linmdp_bench.calibration.cases import MODELS, Case, Setup
from linmdp_envs.policies import PolicyLike

LEVEL = 0.95
_RESAMPLES = 20
#: The relative error of the truth where it is an integral: well below any interval's width.
_RTOL = 1e-3


def run_trials(case: Case, episodes: int, seeds: range, instance: int) -> dict[str, Any]:
    """A row for each log and policy."""
    setup = MODELS[case.model](case.noise, instance)
    best = le.solve(setup.mdp, rtol=_RTOL)
    fixed = {"best": best.policy, "uniform": le.UniformPolicy(setup.mdp.n_actions)}
    fixed = fixed if setup.policy is None else {"best": setup.policy}
    truths = {name: le.evaluate(setup.mdp, policy, rtol=_RTOL) for name, policy in fixed.items()}
    rows = []
    for seed in seeds:
        log, policies = setup.draw(case.behaviour, episodes, seed), dict(fixed)
        if setup.policy is None:
            policies["fitted"] = la.fit_policy(la.FQI(), log, **setup.known)
            truths["fitted"] = le.evaluate(setup.mdp, policies["fitted"], rtol=_RTOL)
        plain = bootstrap(setup, log, list(policies.values()), seed)
        for (name, policy), ends in zip(policies.items(), plain, strict=True):
            row = {"policy": name, "seed": seed, "truth": float(truths[name])}
            row |= _interval(setup, log, policy)
            row |= dict(zip(("bootstrap_low", "bootstrap_high"), ends, strict=True))
            if name == "fitted":
                row["gap"] = float(best.value - truths[name])
                row["gap_bound"] = la.gap_bound(policy, log, LEVEL, **setup.known)
            rows.append(row)
    return {"rows": rows}


def _interval(setup: Setup, log: le.Dataset, policy: PolicyLike) -> dict[str, Any]:
    found = la.value_interval(policy, log, LEVEL, **setup.known)
    other, check = found.doubly_robust, found.feature_check
    return {
        "value": found.value,
        "low": found.low,
        "high": found.high,
        "uncovered": sum(found.uncovered),
        "misfit_found": float(not check.passed) if check else math.nan,
        "doubly_robust_low": other.low if other else math.nan,
        "doubly_robust_high": other.high if other else math.nan,
    }


def bootstrap(
    setup: Setup, log: le.Dataset, policies: list[Any], seed: int
) -> list[tuple[float, float]]:
    """For each policy, Student's interval from fitted Q evaluation on resampled episodes."""
    unknown = dict.fromkeys(("features", "horizon", "reward_range", "return_range", "start"))
    problem = describe(log, None, stationary=None, **unknown | setup.known)
    rng, tuples = np.random.default_rng(seed), problem.tuples
    units = np.arange(len(log)) if log.episode is None else log.episode
    n, followed = int(units.max()) + 1, [problem.members(policy)[0][1] for policy in policies]
    first = tuples.step == 0
    start = problem.start
    if problem.given_start is None:
        start = WeightedPoints(points_of(problem.features, 0, tuples.state[first]), np.ones(n))
    # Every resample has the same points, with other weights.
    backups, values = [Following(policy) for policy in followed], []
    for resample in range(1 + _RESAMPLES):
        counts = rng.multinomial(n, np.full(n, 1 / n)) if resample else np.ones(n)
        fit = RidgeFit(problem.features, la.FQI.ridge)
        fit.add(tuples, weights=counts[units].astype(np.float64))
        weights = counts / n if problem.given_start is None else start.weights
        fitted = (fit.sweep(problem.ranges.bounds, backup=backup) for backup in backups)
        values.append([weights @ each.value(start.points) for each in fitted])
    margins = student.ppf((1 + LEVEL) / 2, _RESAMPLES - 1) * np.std(values[1:], axis=0, ddof=1)
    return [(float(v - m), float(v + m)) for v, m in zip(values[0], margins, strict=True)]
