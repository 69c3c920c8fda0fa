"""SB3 through the loop, scoring included, against SB3 alone on one environment."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import stable_baselines3 as sb3
from stable_baselines3.common.logger import Logger

from benchmarks.timing import Row, side_by_side
from linmdp_agents import run
from linmdp_baselines import A2C, DQN, PPO
from linmdp_baselines.agents import TUNED
from linmdp_baselines.training import minibatch_size
from linmdp_envs import FeatureObservation

EPISODES = 640


def against_plain_sb3() -> Iterator[Row]:
    env = gym.make("LinearMDP-v0")
    for agent, target in ((PPO(), 0.55), (A2C(), 1.0), (DQN(), 1.0)):
        ours, plain = side_by_side(
            partial(run, agent, env, EPISODES), partial(_train_plainly, agent, env), repeats=3
        )
        work = f"{type(agent).__name__}, {EPISODES} episodes, against plain SB3"
        measured = f"{ours / plain:.2f}x the time ({ours:.1f} s against {plain:.1f} s)"
        yield Row(work, measured, f"{target:g}x", ours / plain <= target)


def _train_plainly(agent: PPO | A2C | DQN, env: gym.Env[Any, Any]) -> None:
    """The same hyper-parameters, and so as many steps and updates, with nothing scored."""
    horizon, arguments = env.unwrapped.mdp.horizon, dict(TUNED[type(agent).__name__])
    steps = arguments.pop("episodes_per_update") * horizon
    if isinstance(agent, DQN):
        arguments["exploration_final_eps"] = arguments.pop("final_epsilon")
        arguments |= {"train_freq": steps, "learning_starts": 0, "buffer_size": EPISODES * horizon}
    else:
        arguments["n_steps"] = steps
    if isinstance(agent, PPO):
        arguments["batch_size"] = minibatch_size(steps)
    algorithm = getattr(sb3, type(agent).__name__)
    model = algorithm("MlpPolicy", FeatureObservation(env), gamma=1.0, device="cpu", **arguments)
    model.set_logger(Logger(None, []))
    model.learn(EPISODES * horizon)
