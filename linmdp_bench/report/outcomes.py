"""Figures of how runs ended: the recommended policy's gap, and the worst gap with its cost."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from linmdp_bench.report.canvas import Chart, Panel
from linmdp_bench.report.curves import uniform_gap
from linmdp_bench.report.reach import NAMED_REWARDS
from linmdp_bench.report.selection import (
    at_largest_budget,
    by_seed,
    failed,
    groups,
    is_estimated,
    measured,
    own_reward,
    panels,
)
from linmdp_bench.report.styles import OPTIMUM, UNIFORM
from linmdp_bench.report.summary import MEANINGS
from linmdp_bench.results import SERIES, Results
from linmdp_bench.statistics import ZERO, mean, means
from linmdp_envs.arrays import Floats

_ROW_HEIGHT, _PLOT_WIDTH, _LETTER_WIDTH = 0.19, 2.6, 0.06
_MOST_DECADES = 4


def final_gap_chart(results: Results) -> Chart:
    shown = panels(at_largest_budget(own_reward(results.runs)))
    tallest = max((rows["legend"].nunique() for _, rows in shown), default=0)
    caption = (
        "V* minus the value of the policy that each agent recommends after its largest budget. "
        "Small dots are single seeds. Where gaps differ tenfold, the scale is logarithmic from its "
        "first mark on."
    )
    names = {tuple(_row_names(rows)) for _, rows in shown}
    longest = max((len(name) for each in names for name in each), default=0)
    # Panels with the same rows share one column of names.
    sharing = min(len(shown), 2) if len(names) == 1 else 1
    width = _PLOT_WIDTH + _LETTER_WIDTH * longest / sharing
    size = width, 1.05 + _ROW_HEIGHT * tallest
    return Chart("final-gap", "Gap at the end", caption, shown, _draw_final_gap, size)


def worst_gap_chart(results: Results, against: str) -> Chart:
    """`against` is "episodes" or "deployments"."""
    name, rows = measured(results, "worst_gap")
    caption = f"{MEANINGS[results.worst]} No reward totals more than 1. Each point is one budget."
    if (rows["reward"] != "").any():
        caption += f" {NAMED_REWARDS}"
    draw = partial(_draw_worst_gap, x=against, y=name, targets=results.options.targets)
    title = f"{name.capitalize()} against {against}"
    return Chart(f"worst-gap-{against}", title, caption, panels(rows), draw)


def _draw_final_gap(panel: Panel, rows: pd.DataFrame) -> None:
    known = rows["optimal_value"].notna().any()
    axes, names, y = panel.axes, _row_names(rows), "final_gap" if known else "final_value"
    for place, (_, series) in enumerate(groups(rows, ["legend"])):
        style, outcomes = panel.style(series), series[y]
        value, low, high = mean(outcomes)
        axes.plot(
            outcomes, np.full(len(outcomes), place + 0.25), ".", c=style["color"], alpha=0.5, mew=0
        )
        axes.hlines(place, low, high, color=style["color"])
        axes.plot(value, place, **style)
    uniform = uniform_gap(rows) if known else rows["uniform_value"].mean()
    panel.level(uniform, "uniform policy", UNIFORM, upright=True)
    axes.locator_params(axis="x", nbins=4)
    if known:
        panel.level(0, "optimum", OPTIMUM, upright=True)
        gaps = np.append(rows[y].to_numpy(float), [0, uniform])
        _spread_out(axes, rows.groupby("legend")[y].mean().to_numpy(float), gaps)
    axes.set_yticks(range(len(names)), names, size=7.5)
    if (left := panel.left) and [label.get_text() for label in left.get_yticklabels()] == names:
        axes.set_yticks(range(len(names)), names, visible=False, in_layout=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    measure = "gap" if known else "value"
    axes.set_xlabel(f"final {measure}{' (estimated)' if is_estimated(rows) else ''}")


def _spread_out(axes: Axes, centres: Floats, gaps: Floats) -> None:
    """A scale on which one large gap, such as the uniform policy's, does not flatten the others."""
    low, high = np.nanmin(gaps), np.nanmax(gaps)
    if not high > low:
        return
    least = max(centres[centres > ZERO].min(initial=high), high / 10**_MOST_DECADES)
    if least > high / 10:
        axes.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))
        return
    first = 10 ** np.floor(np.log10(least))
    axes.set_xscale("symlog", linthresh=first, linscale=0.6)
    axes.set_xlim(min(1.4 * low, -0.3 * first), 1.4 * high)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.tick_params(axis="x", labelsize=7)


def _row_names(rows: pd.DataFrame) -> list[str]:
    """Agents, with whatever makes a comparison between them unequal."""
    names, budgets_differ = [], rows.loc[rows["episode"] > 0, "budget"].nunique() > 1
    for (agent,), series in groups(rows, ["legend"]):
        episodes = series["episode"].max()
        notes = {
            "reward given": series["reward_given"].any(),
            f"{episodes:,.0f} ep.": budgets_differ and episodes > 0,
            f"{failed(series)} failed": failed(series),
        }
        names.append(", ".join([agent, *(note for note, holds in notes.items() if holds)]))
    return names


def _draw_worst_gap(panel: Panel, rows: pd.DataFrame, x: str, y: str, targets: list[float]) -> None:
    centres = rows.groupby([*SERIES, "budget"])["measure"].mean()
    logarithmic = centres.min() > 1e-6 and centres.max() > 5 * centres.min()
    for series, style in panel.agents(rows):
        if not (series := series.dropna(subset="measure")).empty:
            costs = by_seed(series, "budget", "episode" if x == "episodes" else x).mean()
            gaps = means(by_seed(series, "budget", "measure"))
            panel.bars(costs.to_numpy(), gaps, style, whole=False)
    for target in targets:
        panel.level(target, "targets", UNIFORM)
    panel.logarithmic("x")
    if logarithmic:
        panel.logarithmic("y")
    else:
        panel.level(0, "optimum", OPTIMUM)
    panel.label(x, y, rows)
