"""Running what a study's folder lacks."""

from pathlib import Path

import pandas as pd

from linmdp_bench.jobs.job import Job, Record, differences, failure, short_digest
from linmdp_bench.jobs.user_code import unchanged
from linmdp_bench.jobs.workers import workers
from linmdp_bench.results import Results
from linmdp_bench.store import Store, as_csv, write_bytes
from linmdp_bench.study.plan import Plan, StudyLike, plan_study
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

    `study` is a built-in study's name, a TOML file or a dictionary of the same form. A dictionary
    may hold classes and functions in place of import paths. The study runs in `jobs` processes, one
    per core by default, or on the Dask `scheduler` at that address.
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
        self, jobs: int | None, scheduler: str | None, progress: bool, report: bool = False
    ) -> Results:
        """Do what is missing, and write results.csv and the report, with the folder locked."""
        with workers(jobs, scheduler, progress) as run, self._store.locked():
            self._store.begin(self._plan.manifest(self._mix_versions))
            for job, record in run([job for job in self._plan.jobs if not self._is_done(job)]):
                self._keep(job, record)
            return write_outputs(self._store.folder, report)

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

    def _keep(self, job: Job, record: Record) -> None:
        """A result from a worker with other versions is kept, but is also a failure of the job."""
        settings = {"settings": job.settings}
        if "result" in record:
            self._store.save(job.key, short_digest(record["versions"]), settings | record)
            if record["versions"] == job.versions or self._mix_versions:
                return
            other = differences(job.versions, record["versions"])
            record = failure(job, f"the worker has {other}; --mix-versions would use its result")
        self._store.save(job.key, short_digest(job.versions), settings | record)


def write_outputs(folder: PathLike, report: bool) -> Results:
    results = Results.stored_in(folder)
    write_bytes(Path(folder, "results.csv"), as_csv(results.to_frame()))
    if report:
        from linmdp_bench.report.page import write_page  # Matplotlib is slow to load

        write_page(results, Store(folder))
    return results


def write_report(folder: PathLike) -> Path:
    """Rebuild results.csv and the report from a study's folder, and return the page's path."""
    write_outputs(folder, report=True)
    return Path(folder, "report.html")
