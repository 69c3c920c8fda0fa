"""The tables that every study has: results, environments, logs and libraries."""

from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from linmdp_bench.names import NO_LOG, as_text
from linmdp_bench.report.selection import (
    at_largest_budget,
    failed,
    flagged,
    groups,
    is_estimated,
    log_use,
    over_rewards,
    unit_of,
)
from linmdp_bench.report.tables import Table, number
from linmdp_bench.results import KINDS, SERIES, Results
from linmdp_bench.statistics import mean

MEANINGS = {
    "worst_gap": "The worst gap is the largest that a search over linear rewards found.",
    "panel_gap": "The panel gap is the largest over a fixed panel of rewards, and may lie far "
    "below the worst.",
}


def identity(rows: pd.DataFrame) -> dict[str, Any]:
    """The first cells of a row that describes one series."""
    env, log, agent = (rows[kind].iloc[0] for kind in SERIES)
    log = "" if log == NO_LOG else log
    return {"environment": env, "log": log, "agent": agent, "seeds": finished_seeds(rows)}


def finished_seeds(rows: pd.DataFrame) -> float | str:
    """How many seeds stand behind each point of a series; a range if that varies."""
    points = (rows[key].tolist() for key in (*SERIES, "budget", "reward", "point") if key in rows)
    # Grouping in pandas is slow, and a large sweep has thousands of series.
    seeds = defaultdict[tuple[Any, ...], set[int]](set)
    for seed, status, *point in zip(rows["seed"], rows["status"].tolist(), *points, strict=True):
        seeds[tuple(point)] |= {seed} if status == "ok" else set()
    return _span(pd.Series(map(len, seeds.values())))


def remarks(rows: pd.DataFrame, *others: str) -> str:
    said = {
        f"{failed(rows)} of {len(rows)} runs FAILED or missing": failed(rows),
        "estimated": is_estimated(rows),
        "log not read": log_use(rows) == "log not read",
    }
    holding = [remark for remark, holds in said.items() if holds]
    return "; ".join(filter(None, [*holding, *rows["shortfall"].unique(), *others]))


def summary_table(results: Results) -> Table:
    runs = results.runs
    joined = over_rewards(runs[runs["reward"] != ""], results.worst)
    runs = at_largest_budget(pd.concat([runs[runs["reward"] == ""], joined]).sort_index())
    caption = (
        "Each agent at its largest budget. Regret is summed over the episodes played; the gap is "
        "V* minus the value of the policy recommended at the end."
    )
    if runs["reward_given"].any():
        caption += (
            " Rows marked 'reward given' explored without rewards and then planned for the "
            f"environment's own. {MEANINGS['panel_gap']}"
        )
        caption += f" {MEANINGS['worst_gap']}" * (results.worst == "worst_gap")
    return Table(
        "summary", "Results", caption, [_summary(rows) for _, rows in groups(runs, SERIES)]
    )


def _summary(rows: pd.DataFrame) -> dict[str, Any]:
    rewards, reward_given = rows["reward"].iloc[0], rows["reward_given"].iloc[0]
    an_episode = rows["horizon"].fillna(1) if unit_of(rows) == "steps" else 1
    return {
        **identity(rows),
        "steps": rows["step"].mean() if unit_of(rows) == "steps" else None,
        "episodes": rows["episode"].mean(),
        "deployments": rows["deployments"].mean(),
        "regret": None if rewards or reward_given else mean(rows["regret"]),
        "gap": None if rewards else mean(rows["final_gap"]),
        "value": mean(rows["final_value"]) if rows["optimal_value"].isna().all() else None,
        "worst gap": mean(rows["worst_gap"]),
        "panel gap": mean(rows["panel_gap"]),
        "remarks": remarks(
            rows,
            "reward given" * bool(reward_given),
            "only some episodes scored" * bool(flagged(rows, "thinned").any()),
            "stopped early" * bool(rows["spent"].between(1, rows["budget"] - an_episode).any()),
            rewards and f"trained on {rewards}",
        ),
    }


def environment_table(results: Results) -> Table:
    names = {
        **{"S": "states", "A": "actions", "d": "dim", "H": "horizon"},
        **{"V*": "optimal_value", "uniform policy": "uniform_value"},
        **{"λ*": "lambda_star", "λ* on the reachable span": "lambda_on_span"},
    }
    rows = []
    for (env,), runs in groups(results.runs, ["env"]):
        own = runs[runs["reward"] == ""]
        spans = {
            title: _span((own if name.endswith("value") else runs)[name])
            for title, name in names.items()
        }
        remark = runs["env_remark"].max()
        count = {"seeds": runs["seed"].nunique(), "instances": runs["env_key"].nunique()}
        rows.append({"environment": env, **count, **spans, "remarks": remark})
    caption = (
        "λ* is the reachability: the least, over steps, of the largest minimum eigenvalue that a "
        "mixture of policies can give the features' covariance. Ranges are over instances."
    )
    return Table("environments", "Environments", caption, rows)


def log_table(results: Results) -> Table:
    names = {
        "transfer coefficient": "transfer",
        "density ratio": "density_ratio",
        "relative condition number": "relative_condition",
    }
    rows = []
    for (env, log), runs in groups(results.runs[results.runs["log"] != NO_LOG], ["env", "log"]):
        spans = {title: _span(runs[name]) for title, name in names.items()}
        remark = runs["log_remark"].max() if runs["transfer"].notna().any() else "not measured"
        seeds = runs["seed"].nunique()
        rows.append({"environment": env, "log": log, "seeds": seeds, **spans, "remarks": remark})
    caption = (
        "How well each log's distribution covers the optimal policy. Ranges are over instances."
    )
    return Table("logs", "Coverage of the logs", caption, rows)


def settings_table(results: Results) -> Table:
    """From each label to what it stood for, as its runs recorded it."""
    rows: list[dict[str, Any]] = []
    runs = results.runs[results.runs["status"] != "missing"]
    for kind in KINDS:
        for (label,), some in groups(runs, [kind]):
            stored = [results.records[key]["settings"][kind] for key in some["key"]]
            if stored[0] is not None:
                arguments = [settings.get("arguments", settings) for settings in stored]
                shared = {
                    name: value
                    if all(other.get(name) == value for other in arguments)
                    else "varies"
                    for name, value in arguments[0].items()
                }
                made_by = stored[0].get("id") or stored[0].get("name", "")
                rows.append({"kind": kind, "label": label, "is": made_by, "with": as_text(shared)})
    return Table("settings", "Settings", "Every argument, defaults included.", rows)


def version_counts(results: Results) -> Counter[tuple[str, str]]:
    finished = (record for record in results.records.values() if "result" in record)
    return Counter(pair for record in finished for pair in record["versions"].items())


def mixed_libraries(results: Results) -> list[str]:
    libraries = Counter(library for library, _ in version_counts(results))
    return [library for library, versions in libraries.items() if versions > 1]


def version_table(results: Results) -> Table:
    rows: list[dict[str, Any]] = [
        {"library": library, "version": version, "stored records": count}
        for (library, version), count in sorted(version_counts(results).items())
    ]
    caption = "What the stored results were computed with. linmdp's ends in a digest of its source."
    return Table("versions", "Library versions", caption, rows)


def _span(values: "pd.Series[Any]") -> float | str:
    low, high = values.min(), values.max()
    return low if number(low) == number(high) else f"{number(low)} to {number(high)}"
