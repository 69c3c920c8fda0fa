"""Large problems, each in a process of its own so that its peak memory can be read."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import gymnasium as gym

import linmdp_envs as le
from benchmarks.timing import Row, in_new_process, seconds_and_gigabytes, side_by_side
from linmdp_agents import LSVIUCB, HyQ, LayerwiseDesign, UniformExplorer, run


def many_states() -> None:
    """S = 100,000: build, solve, certify lambda*, 1,000 episodes of Hy-Q"""
    env = gym.make("LinearMDP-v0", n_states=100_000)
    le.solve(env.unwrapped.mdp)
    assert le.reachability(env.unwrapped.mdp).certified
    run(HyQ(), env, 1000, offline=le.generate_dataset(env, "noisy-expert", 100))


def many_dimensions() -> None:
    """d = 100, S = 1,000: certify lambda*, 1,000 episodes of LSVI-UCB"""
    env = gym.make("LinearMDP-v0", n_states=1000, dim=100)
    assert le.reachability(env.unwrapped.mdp).certified
    run(LSVIUCB(), env, 1000)


def many_steps() -> None:
    """H = 200: certify lambda*, 1,000 episodes of LSVI-UCB"""
    env = gym.make("LinearMDP-v0", horizon=200)
    assert le.reachability(env.unwrapped.mdp).certified
    run(LSVIUCB(), env, 1000)


def taxi() -> None:
    """Taxi, d = 3,006, H = 30: 1,000 episodes of LSVI-UCB"""
    run(LSVIUCB(), _taxi(30), 1000)


def _taxi(horizon: int) -> gym.Env:
    latest = max(name for name in gym.registry if name.startswith("Taxi-"))
    return le.from_gymnasium(gym.make(latest), horizon=horizon)


def _design_and_hyq(horizon: int) -> tuple[float, float, float]:
    """Hy-Q refits only 8 times. By default it would after every episode, and take far longer."""
    env, agents = (
        _taxi(horizon),
        (HyQ(stationary=True, deployments=8), LayerwiseDesign(stationary=True)),
    )
    hyq, design = (partial(run, agent, env, 400) for agent in agents)
    return *side_by_side(hyq, repeats=1), *seconds_and_gigabytes(design)


def design_on_taxi() -> Iterator[Row]:
    for horizon in (50, 200, 1000):
        hyq, design, gigabytes = in_new_process(_design_and_hyq, horizon)
        work = f"LayerwiseDesign on Taxi, H = {horizon}, against Hy-Q"
        measured = f"{design / hyq:.1f}x the time ({design:.1f} s), {gigabytes:.2f} GB"
        yield Row(work, measured, "10x, 1 GB", design <= 10 * hyq and gigabytes < 1)
    env = _taxi(50)
    design, uniform = (
        fmean(run(make(stationary=True), env, 400, seed).gap for seed in range(5))
        for make in (LayerwiseDesign, UniformExplorer)
    )
    work = "Its mean gap over 5 seeds, H = 50, against uniform play"
    yield Row(work, f"{design:.2f} against {uniform:.2f}", "no larger", design <= uniform)


def many_episodes() -> None:
    """A million episodes of LSVI-UCB"""
    run(LSVIUCB(), gym.make("LinearMDP-v0"), 10**6)


def large_problems() -> Iterator[Row]:
    for work in (many_states, many_dimensions, many_steps, taxi, many_episodes):
        seconds, gigabytes = in_new_process(seconds_and_gigabytes, work)
        yield Row(work.__doc__, f"{seconds:.1f} s, {gigabytes:.2f} GB", "4 GB", gigabytes < 4)
