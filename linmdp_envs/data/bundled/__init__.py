"""The logs inside the package. `python -m linmdp_envs.data.bundled` writes them again.

A name stands for one log for good: a changed recipe takes the next version.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs.arrays import Floats
from linmdp_envs.data.dataset import Dataset
from linmdp_envs.data.generate import generate_dataset


# These crude rules give the chance of each action, so that their logs have propensities.
def under_the_pole(observation: Floats) -> Floats:
    _, _, angle, angular_velocity = observation
    return np.array([0, 1] if angle + angular_velocity / 2 > 0 else [1, 0])


def with_the_car(observation: Floats) -> Floats:
    _, velocity = observation
    return np.array([0, 0, 1] if velocity > 0 else [1, 0, 0])


def with_the_elbow(observation: Floats) -> Floats:
    *_, angular_velocity = observation
    return np.array([0, 0, 1] if angular_velocity > 0 else [1, 0, 0])


_ENVIRONMENTS = {
    "linear-mdp": "LinearMDP-v0",
    "linear-lock": "LinearLock-v0",
    "combination-lock": "LinearCombinationLock-v0",
    "frozen-lake": "LinearFrozenLake-v0",
    "continuous-mdp": "LinearContinuousMDP-v0",
    "continuous-lock": "LinearContinuousLock-v0",
    "cart-pole": "CartPole-v1",
    "mountain-car": "MountainCar-v0",
    "acrobot": "Acrobot-v1",
}
#: The options of `generate_dataset`. Seeds differ, so that the logs of a family can be joined.
_RECIPES: dict[str, dict[str, Any]] = {
    "linear-mdp/expert-v0": {"behaviour": "expert", "seed": 1},
    "linear-mdp/uniform-v0": {"behaviour": "uniform", "seed": 2},
    "linear-mdp/adversarial-v0": {"behaviour": "adversarial", "seed": 3},
    "linear-mdp/hole-v0": {"behaviour": "hole", "seed": 4},
    "linear-lock/noisy-expert-v0": {"behaviour": "noisy-expert", "seed": 5},
    "linear-lock/transfer-8-v0": {"behaviour": "uniform", "transfer": 8, "seed": 6},
    "linear-lock/uniform-v0": {"behaviour": "uniform", "seed": 7},
    "combination-lock/occupancy-v0": {"behaviour": "occupancy", "seed": 8},
    "combination-lock/trajectory-v0": {
        "behaviour": "trajectory",
        "mode": "trajectories",
        "seed": 9,
    },
    "combination-lock/adversarial-v0": {"behaviour": "adversarial", "seed": 10},
    "frozen-lake/noisy-expert-v0": {
        "behaviour": "noisy-expert",
        "mode": "trajectories",
        "seed": 11,
    },
    "frozen-lake/uniform-v0": {"behaviour": "uniform", "mode": "trajectories", "seed": 12},
    "continuous-mdp/uniform-v0": {"behaviour": "uniform", "mode": "trajectories", "seed": 13},
    "continuous-lock/noisy-expert-v0": {
        "behaviour": "noisy-expert",
        "mode": "trajectories",
        "seed": 14,
    },
    "cart-pole/mediocre-v0": {"behaviour": under_the_pole, "noise": 0.7, "size": 55, "seed": 15},
    "mountain-car/mediocre-v0": {"behaviour": with_the_car, "noise": 0.55, "size": 16, "seed": 16},
    "acrobot/mediocre-v0": {"behaviour": with_the_elbow, "noise": 0.68, "size": 14, "seed": 17},
}


def list_datasets() -> list[str]:
    """The names of the bundled logs, for `load_dataset`."""
    return list(_RECIPES)


def bundled_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name.replace('/', '--')}.npz")


def regenerated(name: str) -> Dataset:
    """A bundled log, drawn afresh from its recipe."""
    env = gym.make(_ENVIRONMENTS[name.partition("/")[0]])
    return generate_dataset(env, **_RECIPES[name])
