"""Which runs belong together in a row, a curve or a panel."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linmdp_bench.names import NO_LOG, labelled
from linmdp_bench.results import KINDS, SERIES, Results
from linmdp_bench.statistics import ZERO, drawn_means
from linmdp_bench.study.report_options import NAMES
from linmdp_envs.arrays import Floats

COLUMNS = {"gap": "final_gap", "value": "final_value", "episodes": "episode", "steps": "step"}


def groups(rows: pd.DataFrame, by: list[str]) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    """In the order of the study file."""
    return iter(rows.groupby(by, sort=False, dropna=False))


def flagged(rows: pd.DataFrame, flag: str) -> "pd.Series[bool]":
    return rows[flag].fillna(False).astype(bool)


def is_estimated(rows: pd.DataFrame) -> bool:
    return bool(((rows["status"] == "ok") & ~flagged(rows, "exact")).any())


def unit_of(rows: pd.DataFrame) -> str:
    """What `budget` and `spent` count."""
    return str(rows["unit"].iloc[0])


def failed(rows: pd.DataFrame) -> int:
    """The runs that have no result. Each has one row, also in a table of curves."""
    return int((rows["status"] != "ok").sum())


def at_largest_budget(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["budget"] == rows.groupby(SERIES)["budget"].transform("max")]


def own_reward(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["reward"] == ""]


def uniform_gaps(runs: pd.DataFrame) -> "pd.Series[float]":
    """The uniform policy's gap, by which scores are normalised; 1 where that gap is 0."""
    gaps = runs["optimal_value"] - runs["uniform_value"]
    return gaps.mask(gaps < ZERO, 1.0)


def over_rewards(runs: pd.DataFrame, worst: str) -> pd.DataFrame:
    """The runs that have a worst gap, with those on named rewards joined into one per seed.

    A joined run costs the sum of its parts, has their largest gap as `worst`, and
    fails if any does.
    """
    named = runs["reward"] != ""
    no_model = (runs["status"] == "ok") & runs["panel_gap"].isna()
    kept = [runs[runs["reward_given"] & ~no_model]]
    for _, parts in groups(runs[named], [*SERIES, "budget", "seed"]):
        costs = parts[["episode", "step", "spent", "deployments"]].sum(skipna=False).to_dict()
        kept.append(
            parts.iloc[:1].assign(
                **{str(name): cost for name, cost in costs.items()},
                **{worst: parts["final_gap"].max(skipna=False)},
                reward=", ".join(parts["reward"]),
                status="failed" if failed(parts) else "ok",
            )
        )
    return pd.concat(kept).sort_index()


def measured(results: Results, measure: str) -> tuple[str, pd.DataFrame]:
    """A measure's name, and the runs that may have it, with it in the column `measure`."""
    if measure in ("worst_gap", "panel_gap"):
        measure = results.worst if measure == "worst_gap" else measure
        runs = over_rewards(results.runs, measure)
    else:
        runs = own_reward(results.runs)
    return NAMES[measure], runs.assign(measure=runs[COLUMNS.get(measure, measure)])


def reswept(runs: pd.DataFrame, kind: str, swept: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """The runs, labelled as if the sweep of their `kind` of block had given them these values."""
    columns: dict[str, Any] = {
        kind: list(map(labelled, runs[f"{kind}_block"], swept)),
        f"{kind}_swept": np.array(swept, object),
    }
    return runs.assign(**columns)


def without_argument(runs: pd.DataFrame, kind: str, name: str) -> pd.DataFrame:
    """Runs that differ only in one swept argument become one series."""
    swept = [{k: v for k, v in each.items() if k != name} for each in runs[f"{kind}_swept"]]
    return reswept(runs, kind, swept)


def worst_case(runs: pd.DataFrame, over: Sequence[str] | None, sign: int = 1) -> pd.DataFrame:
    """At each budget, the setting of the arguments `over` whose mean `measure` is the largest.

    Failed runs stay whatever their setting, since the worst case may be among them.
    """
    if not over or runs.empty:
        return runs
    by_setting = (sign * runs["measure"]).groupby([runs[key] for key in (*SERIES, "budget")])
    runs = runs.assign(badness=by_setting.transform("mean"), setting=by_setting.ngroup())
    for kind in KINDS:
        swept = [
            {name: "worst" if f"{kind}.{name}" in over else value for name, value in each.items()}
            for each in runs[f"{kind}_swept"]
        ]
        runs = reswept(runs, kind, swept)
    ranked = runs.sort_values("badness", ascending=False, kind="stable")
    worst = ranked.groupby([*SERIES, "budget"])["setting"].transform("first").sort_index()
    return runs[(runs["setting"] == worst) | (runs["status"] != "ok")]


def log_use(series: pd.DataFrame) -> str:
    """Whether an agent had a log, and read it."""
    if (series["log"] == NO_LOG).all():
        return "no log"
    if series["log_used"].isna().all():
        return "log given"
    return "with log" if flagged(series, "log_used").any() else "log not read"


def panels(rows: pd.DataFrame, side_by_side: bool = False) -> list[tuple[str, pd.DataFrame]]:
    """One per environment and log, in which the column `legend` names each series.

    Agents that have no log appear in each log's panel, or in their own if `side_by_side`.
    """
    rows = rows.assign(legend=rows["agent"])
    if (rows["log"] != NO_LOG).any():
        for (_, _, agent), series in groups(rows, SERIES):
            rows.loc[series.index, "legend"] = f"{agent}, {log_use(series)}"
    found = []
    for (env,), here in groups(rows, ["env"]):
        without = here["log"] == NO_LOG
        if without.all() or (side_by_side and without.any()):
            found.append((env if without.all() else f"{env}\nno log", here[without]))
        for log in here.loc[~without, "log"].unique():
            shown = here[(here["log"] == log) | (without & (not side_by_side))]
            all_read_it = all(log_use(each) == "with log" for _, each in groups(shown, SERIES))
            found.append((f"{env}\nlog: {log}{'' if all_read_it else ' (some agents)'}", shown))
    return found


def by_seed(rows: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """`y` with a row for each seed, and a column for each `x` at which it was measured."""
    return rows[list({"seed", x, y})].dropna().pivot(index="seed", columns=x, values=y)


def drawn(samples: pd.DataFrame) -> Floats:
    return drawn_means(samples.to_numpy(float), samples.index.tolist())


def curves_by_seed(rows: pd.DataFrame, y: str) -> pd.DataFrame:
    """(seeds, checkpoints): each seed's curve, interpolated on the range that all seeds cover.

    Runs may stop at different times, and a mean over those still running would be biased.
    """
    samples = by_seed(rows, "spent", y)
    if samples.empty:
        return samples
    at = samples.columns.to_numpy()
    curves = [(at[~np.isnan(row)], row[~np.isnan(row)]) for row in samples.to_numpy(float)]
    spent = min((x for x, _ in curves), key=np.max)
    spent = spent[spent >= max(x[0] for x, _ in curves)]
    return pd.DataFrame([np.interp(spent, *curve) for curve in curves], samples.index, spent)
