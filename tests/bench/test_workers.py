"""Real processes: local workers, a killed command, and Dask."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import gymnasium as gym
import pandas as pd
import psutil
import pytest

import linmdp_envs as le
from linmdp_bench import FailedRuns, load_results, run_study
from linmdp_bench.jobs import workers as running
from linmdp_bench.jobs.job import Job, execute
from linmdp_bench.runner import Runner
from linmdp_bench.store import Store
from linmdp_bench.study.plan import plan_study

STUDY = """
episodes = [10, 20]
seeds = 1
[[env]]
id = "lab:river"
[[agent]]
name = "lab:Careless"
seeds = 3
[[agent]]
name = "lab:Fragile"
fate = "{fate}"
spared_by = "{folder}/fixed"
[[agent]]
name = "HyQ"
seeds = 2
"""
# Mixing lets these tests pass while the checkout is being edited.
QUIET = {"report": False, "progress": False, "mix_versions": True}
IMPATIENT = {"distributed.scheduler.allowed-failures": 0, "distributed.comm.timeouts.connect": "5s"}


def write_study(folder, fate):
    (folder / "s.toml").write_text(STUDY.format(fate=fate, folder=folder.as_posix()))


def untimed(out):
    table = pd.read_csv(Path(out, "results.csv"), dtype=str)
    return table[[name for name in table if "seconds" not in name]]


def undisturbed(folder, monkeypatch):
    """The table that the study gives in this process, backwards, when nothing goes wrong."""
    (folder / "fixed").touch()
    with monkeypatch.context() as patch:
        patch.setattr(running, "run_locally", lambda jobs, _: ((j, execute(j)) for j in jobs[::-1]))
        run_study("s.toml", "plain", **QUIET)
    (folder / "fixed").unlink()
    return untimed("plain")


def assert_only_the_fragile_run_is_lost(rows, expected):
    lost = rows[rows["status"] != "ok"]
    assert lost[["agent", "budget"]].to_numpy().tolist() == [["Fragile", "20"]]
    assert "worker process died" in lost["error"].item()
    kept, wanted = (table[table["key"] != lost["key"].item()] for table in (rows, expected))
    assert kept.to_csv(index=False) == wanted.to_csv(index=False)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_worker_that_dies_costs_its_run_alone(folder, monkeypatch):
    write_study(folder, "die")
    with pytest.raises(FailedRuns):
        run_study("s.toml", "out", jobs=2, **QUIET)
    assert_only_the_fragile_run_is_lost(untimed("out"), undisturbed(folder, monkeypatch))


def test_each_worker_keeps_to_the_jobs_of_one_library_while_they_last(monkeypatch):
    pools = []

    class Pool:
        def __init__(self):
            pools.append(self)
            self.did = ""

        def submit(self, _, pickled):
            self.did += pickle.loads(pickled).args[0].settings["kind"]
            (future := Future()).set_result({})
            return future

        def shutdown(self):
            pass

    monkeypatch.setattr(running, "_new_pool", Pool)
    jobs = [Job({"kind": kind}, dict, distributions=frozenset(kind)) for kind in "aabbbbaaaa"]
    assert {job for job, _ in running.run_locally(jobs, 2)} == set(jobs)
    assert [pool.did for pool in pools] == ["aaaaa", "bbbba"]


def test_a_killed_command_resumes_to_the_same_table(folder, monkeypatch):
    write_study(folder, "hang")
    command = [sys.executable, "-m", "linmdp_bench.cli", "bench", "s.toml", "--out", "out"]
    hanging = folder / "fixed.pid"
    with subprocess.Popen(
        [*command, "--jobs", "1", "--mix-versions"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: hanging.exists() and hanging.read_text())
        finally:
            process.kill()
    wait_until(lambda: has_ended(int(hanging.read_text())))
    runs = load_results("out").drop_duplicates("key")
    assert runs["status"].tolist() == ["ok"] * 7 + ["missing"] * 5
    stored = {path: path.read_bytes() for path in Path("out/records").iterdir()}

    expected = undisturbed(folder, monkeypatch)
    (folder / "fixed").touch()
    run_study("s.toml", "out", jobs=1, **QUIET)
    pd.testing.assert_frame_equal(untimed("out"), expected)
    assert all(path.read_bytes() == content for path, content in stored.items())


def test_dask_needs_no_shared_files_and_survives_a_death(folder, monkeypatch):
    distributed = pytest.importorskip("distributed")
    import dask

    write_study(folder, "die")
    env = gym.make("LinearRiverSwim-v0", horizon=4, n_states=3)
    le.generate_dataset(env, "uniform", 20).save("log.csv")
    with (folder / "s.toml").open("a") as file:
        file.write('[[log]]\nfile = "log.csv"\n')
    expected, plan = undisturbed(folder, monkeypatch), plan_study("s.toml")
    for name in ("lab.py", "log.csv", "s.toml"):
        (folder / name).unlink()

    place = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(folder),
    }
    with (
        dask.config.set(IMPATIENT),
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **place) as workers,
    ):
        Runner(plan, Store("out"), True).run(None, workers.scheduler_address, progress=False)
    assert_only_the_fragile_run_is_lost(untimed("out"), expected)


SCHEDULER = """
import asyncio, sys
from distributed import Scheduler
sys.modules.update(dict.fromkeys(["linmdp_bench", "linmdp_agents", "linmdp_envs"]))  # unimportable
async def serve():
    async with Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""


def test_a_scheduler_needs_no_linmdp_and_having_no_workers_is_told(study, monkeypatch):
    distributed = pytest.importorskip("distributed")
    from distributed.utils import LoopRunner, sync

    loop, workers = LoopRunner(), []

    async def start_worker():
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": "."}
        workers.append(await distributed.Worker(address, nthreads=1, memory_limit=0, **local))

    def told(message, file):
        assert f"no workers. Waiting for one: start it with `dask worker {address}" in message
        sync(loop.loop, start_worker)

    monkeypatch.setattr(running, "_QUIET_SECONDS", 0.1)
    monkeypatch.setattr(running, "print", told, raising=False)
    with subprocess.Popen([sys.executable, "-c", SCHEDULER], stdout=subprocess.PIPE) as scheduler:
        loop.start()
        try:
            address = scheduler.stdout.readline().decode().strip()
            assert set(run_study(study, "out", scheduler=address, **QUIET)["status"]) == {"ok"}
        finally:
            for worker in workers:
                sync(loop.loop, worker.close)
            loop.stop()
            scheduler.kill()
    assert len(workers) == 1


def test_a_scheduler_without_dask_names_the_extra(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"linmdp\[dask\]"):
        run_study(study, "out", scheduler="unused")
    assert not Path("out").exists()
