"""Agents against one another: paired differences, aggregates, and rankings of settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from linmdp_bench.names import NO_LOG, as_text, require_known
from linmdp_bench.report.selection import (
    at_largest_budget,
    by_seed,
    failed,
    groups,
    measured,
    over_rewards,
    own_reward,
    panels,
    uniform_gaps,
)
from linmdp_bench.report.summary import finished_seeds, remarks
from linmdp_bench.report.tables import Table
from linmdp_bench.results import Results, ResultsLike, as_results
from linmdp_bench.statistics import Estimate, chance_of_lower, interquartile_mean, mean
from linmdp_bench.study.report_options import NAMES

#: A setting is scored on each combination of these.
_TASK = ["env", "log", "budget"]


def difference(
    results: ResultsLike,
    a: str,
    b: str,
    measure: str = "regret",
    *,
    env: str | None = None,
    log: str | None = None,
) -> Estimate:
    """The mean of agent `a`'s `measure` minus agent `b`'s, with Student's 95% interval.

    Runs are paired by seed, at the largest budget that both had. `measure` is "regret", "gap",
    "value", "worst_gap", "panel_gap", "episodes", "steps", "deployments" or "seconds". `env` and
    `log` choose one if the study has several. An agent that ran both with and without the log is
    named as in the legends: "HyQ, no log".
    """
    results = as_results(results).select(env=env or (), log=log or ())
    require_known("measure", [measure], NAMES)
    if measure == "worst_gap" and results.worst != measure:
        raise ValueError("this study did not search for the worst gap; ask for 'panel_gap'")
    found = panels(measured(results, measure)[1])
    if not found:
        raise ValueError(f"no agent has a {NAMES[measure]}")
    if len(found) > 1:
        titles = "; ".join(title.replace("\n", ", ") for title, _ in found)
        raise ValueError(f"choose one with env= or log=, of {titles}")
    differences = _paired(_named(found[0][1], a), _named(found[0][1], b), "measure")
    if differences.empty:
        raise ValueError(f"{a} and {b} have no {NAMES[measure]} at the same budget and seed")
    return mean(differences)


def _named(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    require_known("agent", [name], dict.fromkeys([*rows["agent"], *rows["legend"]]))
    named = rows[(rows["agent"] == name) | (rows["legend"] == name)]
    if len(names := named["legend"].unique()) > 1:
        raise ValueError(f"{name!r} could be {' or '.join(map(repr, names))}")
    return named


def _paired(ours: pd.DataFrame, theirs: pd.DataFrame, column: str) -> "pd.Series[float]":
    """By seed, at the largest budget in common. Budgets mean nothing to an offline agent."""
    if not any((runs["episode"] == 0).any() for runs in (ours, theirs)):
        budget = max(set(ours["budget"]) & set(theirs["budget"]), default=0)
        ours, theirs = (runs[runs["budget"] == budget] for runs in (ours, theirs))
    first, second = (
        at_largest_budget(runs).set_index("seed")[column].astype(float) for runs in (ours, theirs)
    )
    return (first - second).dropna()


def difference_table(results: Results) -> Table:
    runs = own_reward(results.runs)
    runs = runs.assign(regret=runs["regret"].mask(runs["reward_given"]))
    columns = {"regret": "regret", "gap": "final_gap", NAMES[results.worst]: results.worst}
    rows = []
    for _, here in panels(runs):
        measures = columns if here["optimal_value"].notna().any() else {"value": "final_value"}
        agents = [series for _, series in groups(here, ["legend"])]
        log = next((log for log in here["log"] if log != NO_LOG), "")
        for series, baseline in _against_baseline(agents, results):
            pairs = {name: _paired(series, baseline, column) for name, column in measures.items()}
            if seeds := max(map(len, pairs.values())):
                rows.append(
                    {
                        "environment": series["env"].iloc[0],
                        "log": log,
                        "agent": series["legend"].iloc[0],
                        "minus": baseline["legend"].iloc[0],
                        "seeds": seeds,
                        **{name: mean(pair) for name, pair in pairs.items()},
                        "remarks": remarks(pd.concat([series, baseline]).assign(shortfall="")),
                    }
                )
    caption = (
        "Each agent minus the baseline, seed by seed, at the largest budget that both had. An "
        "interval that excludes 0 is a difference at the 5% level, for that one comparison: among "
        "many, expect one in twenty by chance."
    )
    return Table("differences", "Paired differences", caption, rows)


def _against_baseline(
    agents: list[pd.DataFrame], results: Results
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Unless the study names a baseline, it is the first agent of the same kind."""
    named = [runs for runs in agents if runs["agent_block"].iloc[0] == results.options.baseline]
    for runs in agents:
        kind = runs["reward_given"].iloc[0]
        alike = (other for other in agents if other["reward_given"].iloc[0] == kind)
        if (baseline := named[0] if named else next(alike)) is not runs:
            yield runs, baseline


def aggregate_table(results: Results) -> Table:
    runs = at_largest_budget(own_reward(results.runs))
    runs = runs[runs["optimal_value"].notna().groupby(runs["env"]).transform("any")]
    regret = runs["regret"].mask(runs["reward_given"]) / runs["episode"]
    scale, count = uniform_gaps(runs), runs["env"].nunique()
    runs = runs.assign(regret=regret / scale, gap=runs["final_gap"] / scale)
    agents = [each for _, each in groups(runs, ["agent", "log"]) if each["env"].nunique() == count]
    rivals = {id(series): baseline for series, baseline in _against_baseline(agents, results)}
    rows = [_aggregates(series, rivals.get(id(series))) for series in agents] if count > 1 else []
    caption = (
        f"Agents that ran on all {count} environments, at their largest budgets. Regret per "
        "episode and gap are divided by the uniform policy's gap, so 0 is optimal and 1 is no "
        "better than uniform. IQM is the mean of the middle half of all runs. A chance is that of "
        "one run beating one of the baseline's on an environment picked at random, with ties "
        "counted half."
    )
    return Table("aggregates", "Across environments", caption, rows)


def _aggregates(runs: pd.DataFrame, baseline: pd.DataFrame | None) -> dict[str, Any]:
    scores = {measure: _complete(runs, measure) for measure in ("regret", "gap")}
    row = {"agent": runs["agent"].iloc[0], "log": _log(runs), "seeds": len(scores["gap"])}
    for measure, ours in scores.items():
        row[f"IQM of {measure}"] = None if ours.empty else interquartile_mean(ours.to_numpy(float))
    row["baseline"] = None
    row |= {f"chance of lower {measure}": None for measure in scores}
    if baseline is not None:
        row["baseline"] = ", ".join(filter(None, [baseline["agent"].iloc[0], _log(baseline)]))
        for measure, ours in scores.items():
            if not (ours.empty or (theirs := _complete(baseline, measure)).empty):
                sides = (list(side[ours.columns].to_numpy(float).T) for side in (ours, theirs))
                row[f"chance of lower {measure}"] = chance_of_lower(*sides)
    return row | {"remarks": remarks(runs)}


def _complete(runs: pd.DataFrame, measure: str) -> pd.DataFrame:
    """(seeds, environments), for the seeds that have the measure on every environment."""
    return by_seed(runs, "env", measure).reindex(columns=runs["env"].unique()).dropna()


def _log(runs: pd.DataFrame) -> str:
    return "" if (log := runs["log"].iloc[0]) == NO_LOG else str(log)


def ranking_table(results: Results) -> Table:
    rows = []
    for (block,), runs in groups(
        results.runs[results.runs["agent_swept"].map(bool)], ["agent_block"]
    ):
        measure, scored = _scored(runs, results)
        by_task = scored.groupby(["agent", *_TASK], sort=False)["score"].mean().unstack(_TASK)
        places = by_task.rank(na_option="bottom").mean(axis=1)
        for rank, (agent, setting) in enumerate(_ranked(scored), 1):
            samples = setting.pivot(index="seed", columns=_TASK, values="score")
            by_env = {env: here["score"].mean() for (env,), here in groups(setting, ["env"])}
            rows.append(
                {
                    "agent": block,
                    "rank": rank,
                    "setting": as_text(setting["agent_swept"].iloc[0]),
                    "measure": measure,
                    "seeds": finished_seeds(setting),
                    "score": mean(samples.mean(axis=1, skipna=False)),
                    "mean place": places[agent],
                    **{f"on {env}": score for env, score in by_env.items()},
                    "remarks": remarks(setting),
                }
            )
    caption = (
        "Lower is better. Regret per episode and gap are divided by the uniform policy's gap, so "
        "that 0 is optimal and 1 is no better than uniform; other measures are not scaled. The "
        "score is the mean over environments, logs and budgets, and the mean place is the "
        "setting's average rank among them. Settings with failed runs come last."
    )
    return Table("ranking", "Settings, ranked", caption, rows)


def best_settings(results: Results) -> set[str]:
    """The label of each agent's best variant."""
    blocks = groups(results.runs, ["agent_block"])
    return {_ranked(_scored(runs, results)[1])[0][0] for _, runs in blocks}


def _ranked(scored: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    def standing(setting: pd.DataFrame) -> tuple[bool, float]:
        score = setting.groupby(_TASK)["score"].mean().mean()
        return bool(failed(setting)), np.nan_to_num(score, nan=np.inf)

    settings = [(agent, setting) for (agent,), setting in groups(scored, ["agent"])]
    return sorted(settings, key=lambda pair: standing(pair[1]))


def _scored(runs: pd.DataFrame, results: Results) -> tuple[str, pd.DataFrame]:
    """The measure that suits an agent, and its runs with a `score` in that measure."""
    if len(joined := over_rewards(runs, results.worst)) and joined[results.worst].notna().any():
        return NAMES[results.worst], joined.assign(score=joined[results.worst])
    finished = runs[runs["status"] == "ok"]
    if finished["optimal_value"].isna().any():
        return "minus the value", runs.assign(score=-runs["final_value"])
    scale, earning = uniform_gaps(runs), not runs["reward_given"].any()
    if results.options.rank_by == "regret" and earning and finished["regret"].notna().all():
        return "regret", runs.assign(score=runs["regret"] / runs["episode"] / scale)
    return "gap", runs.assign(score=runs["final_gap"] / scale)
