"""`linmdp bench` and `linmdp report`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from linmdp_bench.results import Results

_BUILT_IN = ", ".join(
    sorted(["calibration", *(x.stem for x in Path(__file__).parents[1].glob("studies/*.toml"))])
)


def bench(
    study: Annotated[str, Argument(help=f"A TOML file, or one of {_BUILT_IN}.")] = "quickstart",
    out: Annotated[
        Path | None, Option(help="The study's folder.", show_default="results/STUDY")
    ] = None,
    jobs: Annotated[
        int | None, Option(help="Local worker processes.", show_default="one per core")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study and list its runs.")
    ] = False,
    mix_versions: Annotated[
        bool, Option("--mix-versions", help="Accept results from other library versions.")
    ] = False,
    draw: Annotated[bool, Option("--report/--no-report", help="Write report.html.")] = True,
) -> None:
    """Run what is missing of a study, then write results.csv and the report."""
    from linmdp_bench.names import job_name
    from linmdp_bench.runner import Runner
    from linmdp_bench.store import Store
    from linmdp_bench.study.plan import plan_study

    out = out or Path("results", Path(study).stem)
    if study == "calibration":
        if mix_versions or not draw:
            raise ValueError("the calibration study takes neither --mix-versions nor --no-report")
        _calibrate(out, jobs, scheduler, dry_run)
        return
    plan = plan_study(study)
    runner = Runner(plan, Store(out), mix_versions)
    statuses = [runner.status(jobs["run"]) for _, jobs in plan.runs]
    if dry_run:
        for status, run in zip(statuses, plan.manifest()["runs"], strict=True):
            typer.echo(f"{status:8}  {job_name('run', run, plan.study.unit)}")
    counts = Counter(statuses)
    typer.echo(
        f"{len(statuses)} runs: {counts['stored']} stored in {out}, {counts['to do']} to do."
    )
    if counts["outdated"]:
        typer.echo(
            f"{counts['outdated']} more are stored under other library versions and will be run "
            "again; --mix-versions would use them as they are."
        )
    if not dry_run:
        _conclude(runner.run(jobs, scheduler, progress=True, report=draw), out, draw)


def report(folder: Annotated[Path, Argument(help="The folder of a study.")]) -> None:
    """Rebuild results.csv and the report from the stored runs."""
    from linmdp_bench.runner import write_outputs

    _conclude(write_outputs(folder, report=True), folder, drawn=True)


def _calibrate(out: Path, jobs: int | None, scheduler: str | None, dry_run: bool) -> None:
    """Its jobs are logs and not runs of agents, so it has a table and a page of its own."""
    from linmdp_bench.calibration.study import plan_jobs, run_calibration, unfinished
    from linmdp_bench.calibration.summary import overall, widths
    from linmdp_bench.store import Store

    planned = plan_jobs()
    to_do = len(unfinished(planned, Store(out)))
    typer.echo(f"{len(planned)} runs: {len(planned) - to_do} stored in {out}, {to_do} to do.")
    if not dry_run:
        trials = run_calibration(out, planned, jobs=jobs, scheduler=scheduler)
        typer.echo(f"{overall(trials).text()}\n\n{widths(trials).text()}")
        typer.echo(f"Wrote {out / 'calibration.csv'} and {out / 'calibration.html'}")


def _conclude(results: "Results", folder: Path, drawn: bool) -> None:
    from linmdp_bench.report.terminal import print_summary

    print_summary(results)
    written = ["results.csv", "report.html"] if drawn else ["results.csv"]
    typer.echo(f"Wrote {' and '.join(str(folder / name) for name in written)}")
    if results.problems:
        raise typer.Exit(1)
