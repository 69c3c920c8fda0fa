"""HTML pages that need no other file: a study's report, and a plain sheet of given parts."""

import base64
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import jinja2
import matplotlib.figure
import matplotlib.style

from linmdp_bench.report.canvas import Chart, Picture, pictures
from linmdp_bench.report.charts import CHARTS, worst_gap_chart
from linmdp_bench.report.differences import (
    aggregate_table,
    best_settings,
    difference_table,
    ranking_table,
)
from linmdp_bench.report.fits import exponent_table, growth_table, relate
from linmdp_bench.report.reach import reach_tables
from linmdp_bench.report.scaling import plain_chart, scaling_chart
from linmdp_bench.report.selection import is_estimated, measured
from linmdp_bench.report.styles import PAPER, Styles
from linmdp_bench.report.summary import (
    environment_table,
    log_table,
    mixed_libraries,
    settings_table,
    summary_table,
    version_table,
)
from linmdp_bench.report.tables import Facts, Table
from linmdp_bench.results import SERIES, Results
from linmdp_bench.store import Store, write_bytes
from linmdp_bench.study.report_options import Figure, Look

#: With more variants than this in one environment, figures show each agent's best alone.
_MOST_VARIANTS = 12


def write_page(results: Results, store: Store) -> None:
    """Write report.html, and its figures and tables as files."""
    runs, drawn = results.runs, results
    if runs.groupby("env")["agent"].nunique().max() > _MOST_VARIANTS:
        drawn = results.only(runs["agent"].isin(best_settings(results)))
    with matplotlib.style.context(["default", PAPER]):
        parts = [part for part in _parts(results, drawn) if isinstance(part, Picture) or part.rows]
    store.replace_report_files(dict(_files(parts)))
    page = rendered(
        "page.html",
        study=results.manifest,
        parts=parts,
        runs=len(runs),
        finished=int((runs["status"] == "ok").sum()),
        problems=results.problems,
        mixed=mixed_libraries(results),
        estimated=is_estimated(runs),
        only_best=len(drawn.runs) < len(runs),
    )
    write_bytes(store.folder / "report.html", page.encode())


def rendered(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(template).render(**values)


def _parts(results: Results, drawn: Results) -> Iterator[Picture | Table]:
    options, styles = results.options, Styles(drawn)

    def figure(name: Figure, chart: Chart) -> Iterator[Picture]:
        if name not in options.omit:
            # Fits pool an agent's swept settings, so their colours are dealt afresh.
            own = Styles(results) if name == "scaling" else styles
            yield from pictures(chart, own, options.figure.get(name, Look()))

    yield ranking_table(results)
    yield from reach_tables(results)
    fits = [relate(results, fit) for fit in options.fit]
    yield from figure("scaling", scaling_chart(fits))
    yield exponent_table(fits)
    for number, plot in enumerate(options.plot, 1):
        chart = plain_chart(relate(results, plot), f"plot-{number}")
        yield from pictures(chart, Styles(results), plot)
    for name in ("regret", "gap", "final-gap"):
        yield from figure(name, CHARTS[name](drawn))
    if (measured(drawn, "worst_gap")[1].groupby(SERIES)["budget"].nunique() > 1).any():
        yield from figure("worst-gap", worst_gap_chart(drawn))
    yield from figure("worst-gap", worst_gap_chart(drawn, "deployments"))
    yield from figure("deployments", CHARTS["deployments"](drawn))
    yield from (summary_table(results), difference_table(drawn), aggregate_table(drawn))
    yield growth_table(results.curves)
    yield from (environment_table(results), log_table(results))
    yield from (settings_table(results), version_table(results))


def _files(parts: list[Picture | Table]) -> Iterator[tuple[str, bytes]]:
    for part in parts:
        if isinstance(part, Picture):
            yield f"figures/{part.name}.png", part.png
            yield f"figures/{part.name}.pdf", part.pdf
        else:
            yield f"tables/{part.name}.csv", part.csv()
            yield f"tables/{part.name}.tex", part.latex().encode()


class Image(NamedTuple):
    title: str
    caption: str
    png: bytes
    inches: float

    @classmethod
    def of(cls, title: str, caption: str, draw: Callable[[], matplotlib.figure.Figure]) -> "Image":
        with matplotlib.style.context(["default", PAPER]):
            figure, content = draw(), BytesIO()
            figure.savefig(content, format="png")
        return cls(title, caption, content.getvalue(), figure.get_figwidth())


Part = Facts | Image | Table


def sheet(title: str, paragraphs: Sequence[str], parts: Sequence[Part]) -> str:
    shown = [part for part in parts if not isinstance(part, Table) or part.rows]
    return rendered("sheet.html", title=title, paragraphs=paragraphs, parts=shown)
