"""Building, solving and learning on the continuous environments.

Each is measured in a process of its own, since memory is.
"""

from collections.abc import Iterator
from functools import partial

import gymnasium as gym

import linmdp_agents as la
import linmdp_envs as le
from benchmarks.timing import Row, cpu_seconds, in_new_process, seconds_and_gigabytes


def measure(env_id: str, state_dim: int) -> tuple[float, ...]:
    make = partial(gym.make, env_id, state_dim=state_dim)
    first, later = (cpu_seconds(lambda: le.solve(make().unwrapped.mdp)) for _ in range(2))
    log = le.generate_dataset(make(), "noisy-expert", 1000)
    lsvi = cpu_seconds(lambda: la.run(la.LSVIUCB(), make(), 1000))
    hyq, peak = seconds_and_gigabytes(lambda: la.run(la.HyQ(), make(), 1000, offline=log))
    return first, later, lsvi, hyq, peak


def solving_and_learning() -> Iterator[Row]:
    for env_id in ("LinearContinuousMDP-v0", "LinearContinuousLock-v0"):
        for state_dim in (2, 20):
            first, later, lsvi, hyq, peak = in_new_process(measure, env_id, state_dim)
            name = f"{env_id} in {state_dim} dimensions"
            measured = f"{later:.2f} s; {first:.2f} s at first, which imports scipy.stats"
            yield Row(f"Build and solve {name}", measured, "1 s", first < 1)
            yield Row(
                f"1,000 scored episodes of {name}",
                f"LSVI-UCB {lsvi:.1f} s, Hy-Q {hyq:.1f} s, {peak:.2f} GB",
                "10 s, 1 GB",
                max(lsvi, hyq) < 10 and peak < 1,
            )
