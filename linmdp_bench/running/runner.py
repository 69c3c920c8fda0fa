"""Running what a study's folder lacks."""

from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
from loky import cpu_count
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from linmdp_agents.loop.progress import rich_progress
from linmdp_bench.jobs.job import Job, Record, failure, short_digest
from linmdp_bench.jobs.own_code import unchanged
from linmdp_bench.jobs.versions import differences
from linmdp_bench.results import Results
from linmdp_bench.running.cluster import connect, run_on_dask
from linmdp_bench.running.local import run_locally
from linmdp_bench.spreadsheets import as_csv
from linmdp_bench.store import Store, write_bytes
from linmdp_bench.study.plan import Plan, plan_study
from linmdp_bench.study.reading import StudyLike
from linmdp_envs import checks
from linmdp_envs.storage.atomic import PathLike


class FailedRuns(RuntimeError):
    """Some jobs failed. The others are stored, and `results` has a row for every run."""

    def __init__(self, message: str, results: pd.DataFrame) -> None:
        super().__init__(message)
        self.results = results


def run_study(
    study: StudyLike,
    out: PathLike,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    mix_versions: bool = False,
    report: bool = True,
    progress: bool = True,
) -> pd.DataFrame:
    """Do the runs that the folder `out` lacks, and return the table of results.csv.

    `study` is a built-in study's name, a TOML file or a dictionary of the same form. It runs in
    `jobs` processes, one per core by default, or on the Dask `scheduler` at that address.
    Results from other library versions are run again, unless `mix_versions` accepts them.
    """
    runner = Runner(plan_study(study), Store(out), mix_versions)
    results = runner.run(jobs, scheduler, progress, report)
    if problems := results.problems:
        first = problems[0]
        message = f"{len(problems)} failed, first {first.what}: {first.error}"
        raise FailedRuns(message, results.to_frame())
    return results.to_frame()


class Runner:
    def __init__(self, plan: Plan, store: Store, mix_versions: bool) -> None:
        store.check_is_ours()
        self._plan, self._store, self._mix_versions = plan, store, mix_versions

    def status(self, job: Job) -> str:
        """One of "stored", "to do", and "outdated" if it is stored under other versions only."""
        if found := self._stored_under(job, self._mix_versions):
            return "to do" if self._code_changed(job, found) else "stored"
        return "outdated" if self._stored_under(job, any_versions=True) else "to do"

    def run(
        self, workers: int | None, scheduler: str | None, progress: bool, report: bool = False
    ) -> Results:
        """Do what is missing, and write results.csv and the report, with the folder locked."""
        if workers is not None and scheduler is not None:
            raise ValueError("jobs counts local processes; with a scheduler, leave it out")
        workers = cpu_count() if workers is None else checks.integer("jobs", workers)
        with ExitStack() as stack:
            client = scheduler and stack.enter_context(connect(scheduler))
            stack.enter_context(self._store.locked())
            self._store.begin(self._plan.manifest(self._mix_versions))
            missing = [job for job in self._plan.jobs if not self._is_done(job)]
            ended = run_on_dask(missing, client) if client else run_locally(missing, workers)
            with closing(ended), progress_bar(progress and bool(missing)) as bar:
                task, failed = bar.add_task("Running", total=len(missing)), 0
                for job, record in ended:
                    failed += not self._keep(job, record)
                    bar.update(task, advance=1, description=f"{failed} failed" if failed else None)
            results = Results.stored_in(self._store.folder)
            write_outputs(results, self._store, report)
        return results

    def _stored_under(self, job: Job, any_versions: bool) -> str | None:
        return self._store.finished_under(job.key, short_digest(job.versions), any_versions)

    def _code_changed(self, job: Job, versions: str) -> bool:
        record = self._store.load(job.key, versions, any_versions=False) or {}
        return not unchanged(record.get("imported", {}))

    def _is_done(self, job: Job) -> bool:
        """Records from code that has since been edited are set aside, so that none is reported."""
        while found := self._stored_under(job, self._mix_versions):
            if not self._code_changed(job, found):
                return True
            self._store.set_aside(job.key, found)
        return False

    def _keep(self, job: Job, record: Record) -> bool:
        """Store a record, and say whether it serves."""
        if "result" in record:
            self._store.save(job.key, short_digest(record["versions"]), _with_settings(record, job))
            if record["versions"] == job.versions or self._mix_versions:
                return True
            other = differences(job.versions, record["versions"])
            record = failure(job, f"the worker has {other}; --mix-versions would use its result")
        self._store.save(job.key, short_digest(job.versions), _with_settings(record, job))
        return False


def write_outputs(results: Results, store: Store, report: bool) -> None:
    write_bytes(store.folder / "results.csv", as_csv(results.to_frame()))
    if report:
        from linmdp_bench.report.page import write_page  # Matplotlib is slow to load

        write_page(results, store)


def write_report(folder: PathLike) -> Path:
    """Rebuild results.csv and the report from a study's folder, and return the page's path."""
    write_outputs(Results.stored_in(folder), Store(folder), report=True)
    return Path(folder, "report.html")


def _with_settings(record: Record, job: Job) -> Record:
    return {"settings": job.settings, **record}


def progress_bar(show: bool, transient: bool = False) -> Progress:
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    return rich_progress(*columns, show=show, transient=transient)
