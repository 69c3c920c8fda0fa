"""The same work through two interfaces, with and without a feature, or at two sizes."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import linmdp_agents as la
import linmdp_bench as lb
import linmdp_envs as le
from benchmarks.intervals import covariates
from benchmarks.timing import Row, side_by_side
from linmdp_baselines import PPO

#: What is compared, the ratio to stay within, the work, and what it is compared with.
Pair = tuple[str, float, Callable[[], object], Callable[[], object]]

RUNS, EPISODES = 200, 200
_OWN_AGENT = "import linmdp_agents as la\nclass Mine(la.LSVIUCB): ..."
_IMPORTS = "import pandas as pd, linmdp_agents as la, linmdp_envs as le\n"
_IMPROVE = "la.improvement(la.load_policy('policy.npz'), le.load_dataset('log.npz'))"
_APPLY = """
table = pd.read_csv('new.csv')
table.assign(to=la.load_policy('policy.npz').recommend(table, 0)).to_csv('out.csv', index=False)
"""


def ratios() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for pairs in (_studies, _commands, _environments):
            for work, target, *both in pairs():
                ours, other = side_by_side(*both, repeats=1)
                measured = f"{ours / other:.1f}x the time ({ours:.2f} s against {other:.2f} s)"
                yield Row(work, measured, f"{target:g}x", ours <= target * other)


def _studies() -> Iterator[Pair]:
    Path("lab.py").write_text(_OWN_AGENT)
    env, agents = gym.make("LinearMDP-v0"), [{"name": "lab:Mine"}]
    study = {"episodes": EPISODES, "seeds": RUNS, "env": [{"id": env.spec.id}], "agent": agents}

    def loop() -> None:
        for seed in range(RUNS):
            la.run(la.LSVIUCB(), env, EPISODES, seed, progress=False)

    def stored() -> None:
        lb.run_study(study, tempfile.mkdtemp(dir="."), jobs=1, report=False, progress=False)

    yield f"A study of {RUNS} runs of a user's class, against a loop over `run`", 3, stored, loop


def _commands() -> Iterator[Pair]:
    def python(*arguments: str) -> Callable[[], object]:
        return partial(subprocess.check_output, [sys.executable, *arguments])

    def read(table: pd.DataFrame) -> le.Dataset:
        return le.Dataset.from_frame(table, columns={"state": list(table)[:10]})

    def answer(log: le.Dataset, **settings: object) -> None:
        la.improvement(la.fit_policy(la.PEVI(), log, **settings), log, **settings)

    log, large = read(covariates(5000)), covariates(50_000)
    log.save("log.npz")
    la.fit_policy(la.PEVI(), log).save("policy.npz")
    large.round(3).to_csv("new.csv", index=False)
    for command, program in (
        ("improvement log.npz policy.npz", _IMPROVE),
        ("apply-policy policy.npz new.csv --step 0 --force", _APPLY),
    ):
        work = f"`linmdp {command.split()[0]}`, against the same in Python"
        typed = python("-m", "linmdp_bench.cli", *command.split())
        yield work, 1.5, typed, python("-c", _IMPORTS + program)
    work = "`fit_policy` and `improvement`, 50,000 rows against 5,000"
    yield work, 12, partial(answer, read(large)), partial(answer, log)
    plain = le.generate_dataset(gym.make("FrozenLake-v1"), "uniform", 500)
    discounted = partial(answer, plain, stationary=True)
    work = "The same on pooled steps, gamma = 0.99 against 0.9"
    yield work, 12, partial(discounted, gamma=0.99), partial(discounted, gamma=0.9)


def _environments() -> Iterator[Pair]:
    env, car = gym.make("LinearMDP-v0"), gym.make("MountainCar-v0")
    allowed = np.random.default_rng(0).random((100, 5)) < 0.6
    allowed[:, 0] = True
    for agent, episodes in ((la.LSVIUCB(), 4000), (PPO(), 160)):
        run = partial(la.run, agent, env, episodes, progress=False)
        work = f"{type(agent).__name__} with `available`, against without"
        yield work, 1.5, partial(run, available=allowed), run

    def step() -> None:
        for actions in np.random.default_rng(0).integers(3, size=(100, 200)).tolist():
            car.reset()
            for action in actions:
                car.step(action)

    work = "Recording MountainCar, against stepping it"
    yield work, 2, partial(le.generate_dataset, car, "uniform", 100), step
