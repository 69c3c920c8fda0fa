"""Which of an agent's swept settings does best across the environments."""

import numpy as np
import pandas as pd

from linmdp_bench.names import as_text
from linmdp_bench.report.selection import NAMES, failed, groups, over_rewards, uniform_gaps
from linmdp_bench.report.summary import finished_seeds, remarks
from linmdp_bench.report.tables import Table
from linmdp_bench.results import Results
from linmdp_bench.statistics import mean

_TASK = ["env", "log", "budget"]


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
