"""Drawing a log. `RandomState` streams are frozen, so a seed names one log for good."""

import numpy as np
from numpy.random import RandomState

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.environments.env import Sensor
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import PolicyLike, members, tabulate
from linmdp_envs.transitions import Transitions


def stream(seed: int, purpose: str = "log") -> RandomState:
    """`purpose` keeps these numbers apart from those that built the instance of the same number."""
    words = divmod(checks.integer("seed", seed, 0, 2**64 - 1), 2**32)
    return RandomState([*purpose.encode(), *words])


def independent_tuples(mdp: LinearMDP, nu: Floats, size: int, random: RandomState) -> Transitions:
    """`size` tuples at each step that nu covers, step after step."""
    steps = np.flatnonzero(nu.any(axis=(1, 2)))
    data = _blank(np.repeat(steps, size), mdp.horizon)
    for block, h in enumerate(steps.tolist()):
        states, actions = np.divmod(_draw(nu[h].ravel(), size, random), mdp.n_actions)
        rows = slice(block * size, (block + 1) * size)
        data.state[rows], data.action[rows] = states, actions
        uniforms = random.random_sample(size)
        data.next_state[rows], _ = mdp.simulator.step(h, states, actions, uniforms)
    return data


def episodes(mdp: LinearMDP, policy: PolicyLike, size: int, random: RandomState) -> Transitions:
    """`size` whole episodes, each played by one member of the mixture."""
    horizon = mdp.horizon
    weights, players = zip(*members(policy), strict=True)
    chosen = _draw(np.array(weights), size, random)
    data = _blank(np.tile(np.arange(horizon), size), horizon)
    for index in np.unique(chosen).tolist():
        mine = np.flatnonzero(chosen == index)
        played = mdp.simulator.episodes(
            tabulate(players[index], mdp.shape),
            random.random_sample((len(mine), 1 + horizon)),
            random.random_sample((len(mine), horizon)),
        )
        for name in ("state", "action", "next_state"):
            by_episode = getattr(data, name).reshape(size, horizon)
            by_episode[mine] = getattr(played, name).reshape(-1, horizon)
    return data


def rewards(mdp: LinearMDP, data: Transitions, noise: float, random: RandomState) -> Floats:
    means: Floats = mdp.reward_table()[data.step, data.state, data.action]
    return means + noise * random.standard_normal(len(data)) if noise else means


def observations(
    sensor: Sensor, data: Transitions, chained: bool, random: RandomState
) -> tuple[States, States]:
    """What the sensor shows before and after each tuple. In an episode, each is shown once."""
    rng = np.random.default_rng(random.randint(2**31, size=4))
    shape = (len(data), *sensor.space.shape)
    before, after = np.empty(shape, sensor.space.dtype), np.empty(shape, sensor.space.dtype)
    for h in np.unique(data.step).tolist():
        rows = np.flatnonzero(data.step == h)
        if chained and h > 0:
            before[rows] = after[rows - 1]
        else:
            before[rows] = sensor.observe(h, data.state[rows], rng)
        after[rows] = sensor.observe(h + 1, data.next_state[rows], rng)
    return before, after


def _draw(chances: Floats, size: int, random: RandomState) -> Ints:
    cumulative = chances.cumsum()
    cumulative /= cumulative[-1]
    return cumulative.searchsorted(random.random_sample(size), side="right")


def _blank(step: Ints, horizon: int) -> Transitions:
    state, action, next_state = (np.empty_like(step) for _ in range(3))
    return Transitions(step, state, action, None, next_state, step == horizon - 1)
