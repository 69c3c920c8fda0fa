"""Doing jobs: in this process, in others on this machine, or on a Dask cluster."""

import gc
import os
import pickle
import random
import signal
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

import numpy as np
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from linmdp_agents.loop.progress import rich_progress
from linmdp_bench.jobs.job import Job, Record, execute, failure
from linmdp_bench.jobs.user_code import dumps
from linmdp_envs import checks

#: Each job with its record, as it ends.
Ended: TypeAlias = Generator[tuple[Job, Record]]

_ONE_THREAD = dict.fromkeys(
    [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")], "1"
) | {"VECLIB_MAXIMUM_THREADS": "1"}
# By default loky takes the loading of torch for a leak, and restarts the worker after each run.
_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
_PATIENCE_SECONDS = 10
_QUIET_SECONDS = 3.0


@contextmanager
def workers(
    count: int | None, scheduler: str | None, progress: bool, here: bool = False
) -> Iterator[Callable[[Sequence[Job]], Ended]]:
    """A function that does jobs in `count` processes, on a `scheduler`, or `here` in this process.

    Whatever is still running at the end of the block is stopped.
    """
    if count is not None and scheduler is not None:
        raise ValueError("jobs counts local processes; with a scheduler, leave it out")
    processes = cpu_count() if count is None else checks.integer("jobs", count)
    with ExitStack() as stack:
        client = scheduler and stack.enter_context(_connect(scheduler))

        def run(jobs: Sequence[Job]) -> Ended:
            if client:
                ended = _run_on_dask(jobs, client)
            else:
                ended = _run_here(jobs) if here else run_locally(jobs, processes)
            stack.callback(ended.close)
            return stack.enter_context(closing(_with_bar(ended, len(jobs), progress)))

        yield run


def _with_bar(ended: Ended, total: int, show: bool) -> Ended:
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    with rich_progress(*columns, show=show and total > 0, transient=True) as bar:
        task, failed = bar.add_task("Running", total=total), 0
        for job, record in ended:
            yield job, record
            failed += "error" in record
            bar.update(task, advance=1, description=f"{failed} failed" if failed else None)


def _run_here(jobs: Iterable[Job]) -> Ended:
    """Jobs seed the global generators, which here are the user's."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield from ((job, execute(job)) for job in jobs)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def run_locally(jobs: Iterable[Job], processes: int) -> Ended:
    """A worker that dies breaks its whole pool, so each worker has a pool to itself.

    A free worker takes a job whose libraries the fewest others are using. It then keeps to one kind
    while that lasts, so that not all of them load torch, and not all compile the same kernels.
    """
    waiting = defaultdict[frozenset[str], deque[Job]](deque)
    for job in jobs:
        waiting[job.distributions].append(job)
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Record], tuple[Job, ProcessPoolExecutor]] = {}
    try:
        while (kinds := [kind for kind in waiting if waiting[kind]]) or busy:
            if kinds and len(busy) < processes:
                in_use = Counter(job.distributions for job, _ in busy.values())
                queue = waiting[min(kinds, key=in_use.__getitem__)]
                pool = idle.pop() if idle else _new_pool()
                with suppress(BrokenProcessPool):  # its worker died between jobs
                    future = pool.submit(_call, dumps(partial(execute, queue[0])))
                    busy[future] = queue.popleft(), pool
                continue
            # The oldest, so that a run of quick jobs keeps no other worker waiting.
            ended = wait(busy, return_when=FIRST_COMPLETED).done
            job, pool = busy.pop(future := next(filter(ended.__contains__, busy)))
            try:
                record = future.result()
                idle.append(pool)
            except BrokenProcessPool as error:
                record = _worker_died(job, error)
                pool.shutdown(kill_workers=True)
            yield job, record
    finally:
        for pool in idle:
            pool.shutdown()
        for _, pool in busy.values():
            pool.shutdown(kill_workers=True)


def _call(pickled: bytes) -> Any:
    return pickle.loads(pickled)()


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=_ENVIRONMENT)


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive one that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    gc.freeze()  # Collections, which some jobs begin with, then skip all that was imported.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise checks.missing_extra("a scheduler", "dask") from error
    try:
        return Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None


def _run_on_dask(jobs: Sequence[Job], client: Any) -> Ended:
    """Dask blames a worker's death on all the tasks that it held, so those are retried alone."""
    from distributed import KilledWorker

    # A scheduler unpickles its tasks. This one is sent by value and its job as bytes, so that only
    # the workers need linmdp.
    def linmdp_job(pickled: bytes) -> Any:
        return pickle.loads(pickled)()

    submitted, ended, suspects = {}, SimpleQueue[Any](), []
    for job in jobs:
        future = client.submit(linmdp_job, dumps(partial(execute, job)), pure=False)
        submitted[future.key] = job, future
        future.add_done_callback(ended.put)
    while submitted:
        job, future = submitted.pop(_next_to_end(ended, client).key)
        try:
            record = future.result()
        except KilledWorker as error:
            if len(jobs) > 1:
                suspects.append(job)
                continue
            record = _worker_died(job, error)
        except Exception as error:
            record = failure(job, f"the cluster could not run it: {type(error).__name__}: {error}")
        yield job, record
        future.release()
    for job in suspects:
        yield from _run_on_dask([job], client)


def _next_to_end(ended: SimpleQueue[Any], client: Any) -> Any:
    """Workers may still be in a batch system's queue, so their absence is told but not fatal."""
    told = False
    while True:
        try:
            return ended.get(timeout=_QUIET_SECONDS)
        except Empty:
            if not told and not client.nthreads():
                told = True
                print(
                    "The Dask cluster has no workers. Waiting for one: start it with "
                    f"`dask worker {client.scheduler.address} --nthreads 1`.",
                    file=sys.stderr,
                )


def _worker_died(job: Job, error: BaseException) -> Record:
    return failure(job, "the worker process died, perhaps for lack of memory", str(error))
