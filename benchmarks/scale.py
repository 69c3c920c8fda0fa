"""Large problems, each in a process of its own so that its peak memory can be read."""

from collections.abc import Iterator

import gymnasium as gym

import linmdp_envs as le
from benchmarks.timing import Row, in_new_process, seconds_and_gigabytes
from linmdp_agents import LSVIUCB, HyQ, run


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
    latest = max(name for name in gym.registry if name.startswith("Taxi-"))
    run(LSVIUCB(), le.from_gymnasium(gym.make(latest), horizon=30), 1000)


def many_episodes() -> None:
    """A million episodes of LSVI-UCB"""
    run(LSVIUCB(), gym.make("LinearMDP-v0"), 10**6)


def large_problems() -> Iterator[Row]:
    for work in (many_states, many_dimensions, many_steps, taxi, many_episodes):
        seconds, gigabytes = in_new_process(seconds_and_gigabytes, work)
        yield Row(work.__doc__, f"{seconds:.1f} s, {gigabytes:.2f} GB", "4 GB", gigabytes < 4)
