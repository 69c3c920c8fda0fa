"""CPU seconds of training until a policy first meets the mark: LSVI-UCB against the RL Zoo's PPO.

PPO is plain SB3, outside the loop, and is judged as it learns. LSVI-UCB is run anew at each budget.
Judging is not timed.
"""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.timing import Row
from linmdp_agents import LSVIUCB, Loop, run

SEEDS = 5
BUDGETS = (1024, 2048, 3072, 4096, 6144, 8192, 12288, 16384)
MOST_STEPS_OF_PPO = 100_000
#: The mark, the Zoo's environments side by side, its budget, and its settings.
TASKS: dict[str, tuple[float, int, int, dict[str, Any]]] = {
    "CartPole-v1": (475, 8, 10**5, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
        "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
    }),
    "Acrobot-v1": (-100, 16, 10**6, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}),
}  # fmt: skip


def seconds_to_the_mark() -> Iterator[Row]:
    torch.set_num_threads(1)
    run(LSVIUCB(), gym.make("CartPole-v1"), steps=100, evaluation_episodes=2)  # A warm-up.
    for name in TASKS:
        ours, theirs = zip(*((_ours(name, x), _ppo(name, x)) for x in range(SEEDS)), strict=True)
        (steps, seconds), (its_steps, its_seconds) = (
            map(median, zip(*costs, strict=True)) for costs in (ours, theirs)
        )
        measured = (
            f"{seconds / its_seconds:.2f}x the time ({seconds:.1f} s for {steps:,} steps, against "
            f"{its_seconds:.1f} s for {its_steps:,})"
        )
        work = f"LSVI-UCB to {TASKS[name][0]} on {name}, against the Zoo's PPO"
        yield Row(work, measured, "0.33x", 3 * seconds <= its_seconds)


class _Timed(LSVIUCB):
    def learn(self, loop: Loop) -> Any:
        start = time.process_time()
        policy = super().learn(loop)
        self.seconds = time.process_time() - start
        return policy


def _ours(name: str, seed: int) -> tuple[float, float]:
    for steps in BUDGETS:
        agent, env = _Timed(), gym.make(name)
        result = run(agent, env, seed=seed, steps=steps, evaluation_episodes=2, progress=False)
        if _meets_mark(name, result.policy, None):
            return steps, agent.seconds
    return np.inf, np.inf


class _UntilMark(BaseCallback):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._start, self.cost = name, time.process_time(), (np.inf, np.inf)

    def _on_rollout_start(self) -> None:
        now, steps = time.process_time(), self.model.num_timesteps
        is_due = steps and steps % BUDGETS[0] == 0
        if is_due and _meets_mark(self._name, self.model, self.model.get_vec_normalize_env()):
            self.cost = steps, now - self._start
        self._start += time.process_time() - now

    def _on_step(self) -> bool:
        return self.cost[0] == np.inf and self.num_timesteps < MOST_STEPS_OF_PPO


def _ppo(name: str, seed: int) -> tuple[float, float]:
    _, copies, budget, settings = TASKS[name]
    env = make_vec_env(name, copies, seed)
    env = VecNormalize(env) if name == "Acrobot-v1" else env
    model = sb3.PPO("MlpPolicy", env, seed=seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    model.learn(budget, watch := _UntilMark(name))
    return watch.cost


def _meets_mark(name: str, policy: Any, normaliser: VecNormalize | None) -> bool:
    """On 10 episodes, and then on 100 others."""
    trials = range(1000, 1010), range(2000, 2100)
    return all(_mean_return(name, policy, normaliser, x) >= TASKS[name][0] for x in trials)


def _mean_return(name: str, policy: Any, normaliser: VecNormalize | None, seeds: range) -> float:
    envs = [gym.make(name) for _ in seeds]
    playing, total = {env: env.reset(seed=x)[0] for env, x in zip(envs, seeds, strict=True)}, 0.0
    while playing:
        shown: Any = np.array(list(playing.values()))
        shown = normaliser.normalize_obs(shown) if normaliser else shown
        actions, _ = policy.predict(shown, deterministic=True)
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)
