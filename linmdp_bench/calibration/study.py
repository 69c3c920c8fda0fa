"""Running the calibration study, and writing its folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd

from linmdp_bench.calibration.cases import CASES, Case
from linmdp_bench.calibration.summary import page
from linmdp_bench.calibration.trials import run_trials
from linmdp_bench.jobs.job import Job, short_digest
from linmdp_bench.jobs.workers import workers
from linmdp_bench.store import Store, as_csv, write_bytes
from linmdp_envs.storage.atomic import PathLike

#: The episodes of a log, and how many logs of that size each case gets.
LOGS = {20: 20, 200: 40, 2000: 20, 20_000: 5}
_LOGS_PER_JOB = 20


def plan_jobs(
    cases: Sequence[Case] = CASES, logs: Mapping[int, int] = LOGS, instance: int = 0
) -> list[Job]:
    def jobs(case: Case, episodes: int, count: int) -> Iterator[Job]:
        for first in range(0, count, _LOGS_PER_JOB):
            # Logs that shared their seeds would also share their errors.
            offset = int(short_digest([asdict(case), episodes]), 16) // 4
            seeds = range(offset + first, offset + min(first + _LOGS_PER_JOB, count))
            settings = {
                "kind": "calibration",
                "case": asdict(case) | {"episodes": episodes},
                "seeds": [seeds.start, seeds.stop],
                "instance": instance,
            }
            work = partial(run_trials, case, episodes, seeds, instance)
            yield Job(settings, work)

    return [job for size in logs.items() for case in cases for job in jobs(case, *size)]


def run_calibration(
    out: PathLike,
    planned: Sequence[Job] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Do the jobs that `out` lacks, write calibration.csv and .html, and return that table."""
    planned, store = plan_jobs() if planned is None else planned, Store(out)
    with workers(jobs, scheduler, progress) as run, store.locked():
        for job, record in run(unfinished(planned, store)):
            store.save(job.key, short_digest(job.versions), record | {"settings": job.settings})
        trials = pd.concat([_rows(job, store) for job in planned], ignore_index=True)
        write_bytes(Path(out, "calibration.csv"), as_csv(trials))
        write_bytes(Path(out, "calibration.html"), page(trials).encode())
    return trials


def unfinished(planned: Sequence[Job], store: Store) -> list[Job]:
    return [
        job
        for job in planned
        if not store.finished_under(job.key, short_digest(job.versions), any_versions=False)
    ]


def _rows(job: Job, store: Store) -> pd.DataFrame:
    record = store.load(job.key, short_digest(job.versions), any_versions=False) or {}
    if "result" not in record:
        raise ValueError(f"{job.settings['case']} failed: {record.get('error')}")
    rows = pd.DataFrame([job.settings["case"] | row for row in record["result"]["rows"]])
    # The store holds NaN as null, and infinity as text.
    return rows.astype(dict.fromkeys(rows.loc[:, "truth":], float))
