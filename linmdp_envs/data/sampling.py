"""Drawing a log. `RandomState` streams are frozen, so a seed names one log for good."""

from typing import Any

import numpy as np
from numpy.random import RandomState

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.data.behaviours import Behaviour, Model, steps_of
from linmdp_envs.environments.env import Sensor
from linmdp_envs.exact.integration import Occupancy
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import action_probabilities, members, tabulate
from linmdp_envs.transitions import Outcome, Transitions


def stream(seed: int, purpose: str = "log") -> RandomState:
    """`purpose` keeps these numbers apart from those that built the instance of the same number."""
    words = divmod(checks.integer("seed", seed, 0, 2**64 - 1), 2**32)
    return RandomState([*purpose.encode(), *words])


def drawn(
    mdp: Model, source: Behaviour, size: int, chained: bool, random: RandomState
) -> tuple[Transitions, Floats | None]:
    """`size` tuples of each step; or `size` episodes, and the chance of each of their actions."""
    if not chained:
        parts = [_of_step(mdp, source.nu, h, size, random) for h in steps_of(source.nu)]
        return Transitions.concatenate(parts), None
    if isinstance(mdp, LinearMDP):
        return _episodes(mdp, source.policy, size, random)
    steps, chances = zip(*_play(mdp, source.nu, mdp.horizon - 1, size, random), strict=True)
    order = np.arange(mdp.horizon * size).reshape(mdp.horizon, size).T.ravel()
    return Transitions.concatenate(steps)[order], np.concatenate(chances)[order]


def _of_step(mdp: Model, nu: Any, h: int, size: int, random: RandomState) -> Transitions:
    if isinstance(mdp, ContinuousMDP):  # Each tuple takes an episode of its own.
        return _play(mdp, nu, h, size, random)[-1][0]
    here, actions = np.divmod(_draw(nu[h].ravel(), size, random), mdp.n_actions)
    there, paid = mdp.simulator.step(h, here, actions, random.random_sample(size))
    outcome = np.full(size, Outcome.TIMED_OUT * (h == mdp.horizon - 1))
    return Transitions(np.full(size, h), here, actions, paid, there, outcome=outcome)


def _episodes(
    mdp: LinearMDP, policy: Any, size: int, random: RandomState
) -> tuple[Transitions, Floats]:
    """Each is played by one member of the mixture."""
    weights, players = zip(*members(policy), strict=True)
    chosen, parts, chances = _draw(np.array(weights), size, random), [], []
    for index, count in zip(*np.unique(chosen, return_counts=True), strict=True):
        table = tabulate(players[index], mdp.shape)
        uniforms = [random.random_sample((count, x)) for x in (1 + mdp.horizon, mdp.horizon)]
        parts.append(played := mdp.simulator.episodes(table, uniforms[0], uniforms[1]))
        chances.append(table[played.step, played.state, played.action])
    order = np.argsort(np.repeat(np.argsort(chosen, kind="stable"), mdp.horizon), kind="stable")
    return Transitions.concatenate(parts)[order], np.concatenate(chances)[order]


def _play(
    mdp: ContinuousMDP, nu: Occupancy, last: int, size: int, random: RandomState
) -> list[tuple[Transitions, Floats]]:
    """Episodes whose `last` pairs follow nu: each step's tuples, and the chances of its actions."""
    simulator, steps = mdp.simulator, []
    players = _draw(np.array([visits.shares[last] for visits in nu.visits]), size, random)
    here = simulator.starts(random.random_sample((size, simulator.width)))
    for h in range(last + 1):
        chances = np.full((size, mdp.n_actions), 1 / mdp.n_actions)
        for index, visits in enumerate(nu.visits):
            if (mine := players == index).any() and not (h == last and visits.uniform_actions):
                chances[mine] = action_probabilities(visits.policy, h, here[mine], mdp.n_actions)
        actions = _draw(chances, size, random)
        there, paid = simulator.step(
            h, here, actions, random.random_sample((size, simulator.width))
        )
        outcome = np.full(size, Outcome.TIMED_OUT * (h == mdp.horizon - 1))
        tuples = Transitions(np.full(size, h), here, actions, paid, there, outcome=outcome)
        steps.append((tuples, chances[np.arange(size), actions]))
        here = there
    return steps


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
    """(size,): indices drawn from one distribution, or one from each row of `chances`."""
    sums, uniforms = chances.cumsum(axis=-1), random.random_sample(size)
    if chances.ndim == 1:
        return np.searchsorted(sums / sums[-1], uniforms, side="right")
    indices: Ints = (sums <= uniforms[:, None] * sums[:, -1:]).sum(axis=1)
    return indices
