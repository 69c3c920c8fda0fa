"""Figures of several panels that share a legend."""

import io
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from linmdp_bench.report.selection import failed, groups, is_estimated
from linmdp_bench.report.styles import WARNING, Styles
from linmdp_bench.study.report_options import Look

_MOST_PANELS = 9
_LEGEND_LINE = 0.18
_LETTERS_PER_INCH = 13


@dataclass(frozen=True)
class Chart:
    """A figure that is yet to be drawn: a heading and a content for each panel, and how."""

    name: str
    title: str
    caption: str
    panels: Sequence[tuple[str, Any]]
    draw: Callable[["Panel", Any], None]
    #: Of one panel, in inches.
    size: tuple[float, float] = (3.3, 2.5)
    #: The axis on which the panels of one environment have the same range, to be compared.
    shared: Literal["x", "y"] | None = None


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes
    inches: float


class Panel:
    def __init__(
        self, axes: Axes, styles: Styles, legend: dict[str, Line2D], left: Axes | None
    ) -> None:
        self.axes, self._styles, self._legend = axes, styles, legend
        #: The nearest panel to the left whose y axis shows its labels.
        self.left = left
        self._inner: tuple[list[tuple[Line2D, str]], str | None] = [], None

    def agents(self, rows: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
        """Each agent's rows and style. Runs that failed are noted on the panel itself."""
        for (label,), series in groups(rows, ["legend"]):
            yield series, self.entry(label, self.style(series))
        self.note_failures(rows)

    def style(self, series: pd.DataFrame, by_log: bool = False) -> dict[str, Any]:
        return self._styles.of(series, by_log)

    def entry(self, label: str, style: dict[str, Any]) -> dict[str, Any]:
        self._legend.setdefault(label, Line2D([], [], **style))
        return style

    def level(self, at: float, label: str, style: dict[str, Any], upright: bool = False) -> None:
        """A line across the panel.

        `axhline` may round 0 to 1e-13, and a log scale would then reach down to there.
        """
        axes, style, level, span = self.axes, self.entry(label, style), [at, at], [0, 1]
        if upright:
            axes.add_artist(Line2D(level, span, transform=axes.get_xaxis_transform(), **style))
        else:
            axes.add_artist(Line2D(span, level, transform=axes.get_yaxis_transform(), **style))
        axes.update_datalim([level], updatex=upright, updatey=not upright)
        axes.autoscale_view()

    def note_failures(self, rows: pd.DataFrame) -> None:
        counts = {agent: failed(series) for (agent,), series in groups(rows, ["agent"])}
        if said := ", ".join(f"{count} of {agent}" for agent, count in counts.items() if count):
            text = textwrap.fill(f"Failed or missing runs: {said}", 45)
            self.axes.annotate(text, (0.03, 0.97), xycoords="axes fraction", **WARNING)

    def label(self, x: str, y: str, rows: pd.DataFrame | None = None) -> None:
        """Name the axes. If any of `rows` is an estimate, y says so."""
        estimated = rows is not None and is_estimated(rows)
        self.axes.set_xlabel(x)
        self.axes.set_ylabel(textwrap.fill(f"{y} (estimated)" if estimated else y, 32))

    def bars(self, x: Any, y: Any, style: dict[str, Any], whole: bool = True) -> None:
        """Points with intervals, from y as (value, low, high).

        Unless they must be `whole`, long intervals leave the panel, so as not to flatten the rest.
        """
        segments = [[(at, low), (at, high)] for at, low, high in zip(x, *y[1:], strict=True)]
        intervals = LineCollection(segments, color=style["color"], lw=0.9, alpha=0.6, zorder=1.5)
        self.axes.add_collection(intervals, autolim=whole)
        self.axes.plot(x, y[0], **style)
        if not whole:
            near = np.clip(y[1:], y[0] / 2, y[0] * 2)
            self.axes.update_datalim(np.column_stack([np.tile(x, 2), near.ravel()]))

    def inner_legend(self, entries: list[tuple[Line2D, str]], title: str | None = None) -> None:
        """A legend for this panel alone. It is drawn last, when the scales are settled."""
        self._inner = entries, title

    def finish(self, look: Look) -> None:
        for which, scale in (("x", look.xscale), ("y", look.yscale)):
            if scale == "log":
                self.logarithmic("x" if which == "x" else "y")
            elif scale and scale != getattr(self.axes, f"get_{which}scale")():
                self.axes.set(**{f"{which}scale": scale})
                self.axes.autoscale(axis="x" if which == "x" else "y")
        self.axes.set(**look.model_dump(include={"xlabel", "ylabel"}, exclude_none=True))
        entries, title = self._inner
        if entries:
            lines = sum(text.count("\n") + 1 for _, text in entries) + bool(title)
            self._make_room_above(0.1 * lines)
            handles, texts = zip(*entries, strict=True)
            sizes: dict[str, Any] = {"fontsize": 7, "title_fontsize": 7, "borderaxespad": 0}
            self.axes.legend(handles, texts, title=title, loc="upper left", **sizes)

    def _make_room_above(self, share: float) -> None:
        scale = self.axes.yaxis.get_transform()
        low, high = scale.transform(np.array(self.axes.get_ylim()))
        top = scale.inverted().transform(np.array([high + share * (high - low)]))
        self.axes.set_ylim(top=top.item())

    def logarithmic(self, which: Literal["x", "y"]) -> None:
        """Call this after drawing: the ticks suit the range of the data."""
        axis = self.axes.xaxis if which == "x" else self.axes.yaxis
        if not (0 < axis.get_minpos() < np.inf):
            return
        self.axes.set(**{f"{which}scale": "log"})
        self.axes.autoscale(axis=which)
        low, high = axis.get_view_interval()
        decades = math.log10(high / low)
        if decades < 0.6:
            axis.set_major_locator(ticker.MaxNLocator(4))
        else:
            steps = (1,) if decades > 2.2 else (1, 2, 5) if decades < 1.7 else (1, 3)
            axis.set_major_locator(ticker.LogLocator(subs=steps))
        axis.set_major_formatter(_tick)
        axis.set_minor_formatter(ticker.NullFormatter())


def pictures(chart: Chart, styles: Styles, look: Look) -> Iterator[Picture]:
    """One picture, or several if there are many panels, or none if there are none."""
    across = _columns(chart)
    most = max(1, _MOST_PANELS // across)
    rows = math.ceil(len(chart.panels) / across)
    count = math.ceil(rows / most)
    each = across * math.ceil(rows / max(count, 1))
    for part in range(count):
        figure = Figure(layout="constrained", dpi=matplotlib.rcParams["savefig.dpi"])
        some = replace(chart, panels=chart.panels[part * each : (part + 1) * each])
        fill_figure(figure, some, styles, look)
        # A figure that kept its layout engine would be drawn twice for each file.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        png = _saved(figure, "png", {"Software": None})
        pdf = _saved(figure, "pdf", {"CreationDate": None})
        suffix, of = (f"-{part + 1}", f" ({part + 1} of {count})") if count > 1 else ("", "")
        title = (look.title or chart.title) + of
        yield Picture(chart.name + suffix, title, chart.caption, png, pdf, figure.get_figwidth())


def fill_figure(figure: Figure, chart: Chart, styles: Styles, look: Look) -> list[Axes]:
    """Lay the chart out on an empty figure, with one legend below."""
    columns, count = _columns(chart), len(chart.panels)
    rows = math.ceil(count / columns)
    grid = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    legend = fill_axes(grid, chart, styles, look, columns)
    size = look.size or chart.size
    width, lines = columns * size[0] if look.size else max(columns * size[0], 4.4), 0
    if legend:
        labels = [textwrap.fill(label, 55) for label in legend]
        entry_width = 0.6 + min(max(map(len, labels)), 55) / (_LETTERS_PER_INCH + 2)
        across = min(len(labels), max(1, int(width / entry_width)))
        lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
        figure.legend(legend.values(), labels, loc="outside lower center", ncols=across)
    if look.title:
        figure.suptitle(look.title)
    figure.set_size_inches(width, rows * size[1] + lines * _LEGEND_LINE + 0.15)
    return grid


def fill_axes(
    grid: Sequence[Axes], chart: Chart, styles: Styles, look: Look, columns: int = 1
) -> dict[str, Line2D]:
    """Draw each panel on its axes, and return the entries of their legend."""
    legend: dict[str, Line2D] = {}
    by_env = defaultdict(list)
    for place, (axes, (heading, content)) in enumerate(zip(grid, chart.panels, strict=True)):
        axes.set_title("\n".join(textwrap.fill(line, 46) for line in heading.splitlines()))
        axes.xaxis.set_major_formatter(_tick)
        axes.locator_params(nbins=5)
        before = reversed(grid[place - place % columns : place])
        panel = Panel(axes, styles, legend, next((a for a in before if a.get_yticklabels()), None))
        chart.draw(panel, content)
        panel.finish(look)
        by_env[heading.partition("\n")[0]].append(axes)
    for together in by_env.values() if chart.shared else ():
        limits = np.array([getattr(axes, f"get_{chart.shared}lim")() for axes in together])
        for axes in together:
            axes.set(**{f"{chart.shared}lim": (limits.min(), limits.max())})
    # Reference lines, which have no markers, come after the agents.
    return dict(sorted(legend.items(), key=lambda entry: entry[1].get_marker() == "None"))


def _columns(chart: Chart) -> int:
    """Where every environment has the same few panels, each gets a row."""
    sizes = set(Counter(heading.partition("\n")[0] for heading, _ in chart.panels).values())
    if chart.shared and len(sizes) == 1 and 2 <= max(sizes) <= 4:
        return max(sizes)
    return 2 if len(chart.panels) == 4 else min(max(len(chart.panels), 1), 3)


def _saved(figure: Figure, kind: str, metadata: dict[str, None]) -> bytes:
    figure.savefig(file := io.BytesIO(), format=kind, metadata=metadata)
    return file.getvalue()


def _tick(value: float, position: float) -> str:
    for unit, letter in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:g}{letter}"
    return f"{round(value, 12):g}"
