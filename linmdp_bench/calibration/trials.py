"""Logs of one case and size, each with its intervals beside the truth."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import t as student

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.from_log.problem import describe
from linmdp_agents.from_log.values import Following
from linmdp_bench.calibration.cases import MODELS, RTOL, Case, Setup
from linmdp_envs.policies import PolicyLike, as_policy

LEVEL = 0.95
_RESAMPLES = 20


def run_trials(case: Case, episodes: int, seeds: range, instance: int) -> dict[str, Any]:
    """A row for each log and policy."""
    setup = MODELS[case.model](case.noise, instance)
    best = le.solve(setup.mdp, rtol=RTOL, available=setup.known.get("available"))
    fixed = {"best": best.policy, "uniform": setup.uniform}
    fixed = fixed if setup.policy is None else {"best": setup.policy}
    truths = {name: setup.value(policy) for name, policy in fixed.items()}
    fixed = {name: setup.for_log(policy) for name, policy in fixed.items()}
    logged = None if case.control else setup.logged_value(case.behaviour)
    rows = []
    for seed in seeds:
        log, policies = setup.draw(case.behaviour, episodes, seed), dict(fixed)
        if setup.policy is None:
            policies["fitted"] = la.fit_policy(la.FQI(), log, **setup.known)
            truths["fitted"] = setup.value(policies["fitted"])
        if case.plain_table:
            policies["fitted"] = policies["fitted"].labelled(provenance={})
        plain = bootstrap(setup, log, list(policies.values()), seed)
        for (name, policy), ends in zip(policies.items(), plain, strict=True):
            row = {"policy": name, "seed": seed, "truth": truths[name]}
            row |= _interval(setup, log, policy)
            row |= dict(zip(("bootstrap_low", "bootstrap_high"), ends, strict=True))
            if logged is not None:
                gain = la.improvement(policy, log, level=LEVEL, **setup.known)
                row |= {f"gain_{x}": getattr(gain, x) for x in ("value", "low", "high")}
                row["gain_truth"] = truths[name] - logged
            if name == "fitted":
                row["gap"] = float(best.value - truths[name])
                row["gap_bound"] = float(la.gap_bound(policy, log, LEVEL, **setup.known))
            rows.append(row)
    return {"rows": rows}


def _interval(setup: Setup, log: le.Dataset, policy: PolicyLike) -> dict[str, Any]:
    found = la.value_interval(policy, log, LEVEL, **setup.known)
    other, check = found.doubly_robust, found.feature_check
    return {
        "value": found.value,
        "low": found.low,
        "high": found.high,
        "optimism": found.optimism,
        "uncovered": sum(found.uncovered),
        "misfit_found": float(not check.passed) if check else math.nan,
        "doubly_robust_low": other.low if other else math.nan,
        "doubly_robust_high": other.high if other else math.nan,
    }


def bootstrap(
    setup: Setup, log: le.Dataset, policies: list[Any], seed: int
) -> list[tuple[float, float]]:
    """For each policy, Student's interval from fitted Q evaluation on resampled episodes."""
    problem, rng = describe(log, **setup.known), np.random.default_rng(seed)
    model, units, n = problem.model(la.FQI.ridge), problem.units, problem.units[-1] + 1
    # Every resample has the same points, with other weights.
    backups, values = [Following(as_policy(policy, problem.domain)) for policy in policies], []
    for resample in range(1 + _RESAMPLES):
        counts = np.ones(n) * (rng.multinomial(n, np.full(n, 1 / n)) if resample else 1)
        fit = model.refitted(replace(problem.tuples, weight=counts[units[problem.rows]])).fit
        points, chances = problem.start
        if len(first := problem.first_rows):
            chances = np.bincount(problem.first_points, counts[units[first]]) / len(first)
        fitted = (fit.sweep(problem.ranges.bounds, backup=backup) for backup in backups)
        values.append([chances @ each.value(points) for each in fitted])
    margins = student.ppf((1 + LEVEL) / 2, _RESAMPLES - 1) * np.std(values[1:], axis=0, ddof=1)
    return [(float(v - m), float(v + m)) for v, m in zip(values[0], margins, strict=True)]
