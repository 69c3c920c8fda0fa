"""A few numbers that tell one model from another, and agree on every CPU up to rounding.

Each is a random linear functional of the model. Stored logs hold them, so the probes and their
order are part of the file format and must never change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from linmdp_envs.arrays import Floats, at_step
from linmdp_envs.environments.env import Sensor
from linmdp_envs.environments.wrapping import KnownEnv
from linmdp_envs.models.continuous import ContinuousMDP, examples_of

_TOLERANCE = 1e-9
_PROBES = 4
_SENSOR_DRAWS = 2000


@dataclass(frozen=True)
class Fingerprint:
    #: (H, S, A), where S is 0 for a continuous model.
    shape: tuple[int, int, int]
    initial: tuple[float, ...]
    dynamics: tuple[float, ...]
    rewards: tuple[float, ...]
    #: The mean and deviation of a projected observation, in each of a few states.
    sensor: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, env: KnownEnv) -> Self:
        mdp, random = env.mdp, np.random.RandomState(0)
        if isinstance(mdp, ContinuousMDP):
            return cls((mdp.horizon, 0, mdp.n_actions), *_continuous_probes(mdp, random))
        values = random.uniform(-1, 1, (_PROBES, mdp.n_states))
        pairs = random.uniform(-1, 1, (_PROBES, mdp.n_states, mdp.n_actions))
        steps = random.uniform(-1, 1, (mdp.horizon, _PROBES))
        dynamics, rewards = np.zeros((2, _PROBES))
        for h, weights in enumerate(steps):
            expected = [mdp.dynamics.expect(h, probe) for probe in values]
            dynamics += weights * (pairs * expected).sum(axis=(1, 2))
            rewards += weights * (pairs * mdp.rewards(h)).sum(axis=(1, 2))
        return cls(
            mdp.shape,
            tuple((values @ mdp.initial).tolist()),
            tuple(dynamics.tolist()),
            tuple(rewards.tolist()),
            _sensor_moments(env.sensor, mdp.horizon, mdp.n_states) if env.sensor else (),
        )

    def difference(self, other: "Fingerprint", *, rewards: bool = True) -> str | None:
        """In words, the first thing in which two models differ."""
        if self.shape != other.shape:
            return f"size (H, S, A): {self.shape} and {other.shape}"
        if not _close(self.dynamics, other.dynamics, least_scale=1.0):
            return "transitions"
        if not _close(self.initial, other.initial, least_scale=1.0):
            return "start distribution"
        if rewards and not _close(self.rewards, other.rewards, least_scale=0.0):
            return "rewards"
        if len(self.sensor) != len(other.sensor) or not all(map(_alike, self.sensor, other.sensor)):
            return "observations"
        return None


def _continuous_probes(
    mdp: ContinuousMDP, random: np.random.RandomState
) -> tuple[tuple[float, ...], tuple[float, ...], tuple[float, ...]]:
    """Of the start, the transitions and the rewards, at some fixed states of each distribution."""
    states = examples_of(mdp.parts)
    waves = np.sin(states @ random.uniform(-1, 1, (mdp.state_dim, _PROBES)))
    values = waves.reshape(len(mdp.parts), -1, _PROBES).mean(axis=1)
    pairs = random.uniform(-1, 1, (_PROBES, len(states), mdp.n_actions))
    dynamics, rewards = np.zeros((2, _PROBES))
    for h, weights in enumerate(random.uniform(-1, 1, (mdp.horizon, _PROBES))):
        phi: Floats = np.einsum("pna,nad->pd", pairs, mdp.feature_map.of_states(h, states))
        dynamics += weights * np.einsum("pd,dp->p", phi, at_step(mdp.mixing, h) @ values)
        rewards += weights * (phi @ mdp.theta[h])
    initial = mdp.initial_mixing @ values
    return tuple(initial.tolist()), tuple(dynamics.tolist()), tuple(rewards.tolist())


def _sensor_moments(sensor: Sensor, horizon: int, n_states: int) -> tuple[tuple[float, float], ...]:
    random, rng = np.random.RandomState(1), np.random.default_rng(0)
    moments = []
    for _ in range(_PROBES):
        h, state = random.randint(horizon), random.randint(n_states)
        seen = sensor.observe(h, np.full(_SENSOR_DRAWS, state), rng).reshape(_SENSOR_DRAWS, -1)
        projected = seen @ random.uniform(-1, 1, seen.shape[1])
        moments.append((float(projected.mean()), float(projected.std())))
    return tuple(moments)


def _close(ours: tuple[float, ...], theirs: tuple[float, ...], least_scale: float) -> bool:
    slack = _TOLERANCE * max([least_scale, *map(abs, ours)])
    return len(ours) == len(theirs) and bool(np.allclose(ours, theirs, rtol=0, atol=slack))


def _alike(ours: tuple[float, float], theirs: tuple[float, float]) -> bool:
    # Six standard errors, since a later NumPy may draw other noise from the same seed.
    slack = 6 * np.sqrt(2 / _SENSOR_DRAWS) * max(ours[1], theirs[1]) + 1e-5 * abs(ours[0])
    return bool(np.allclose(ours, theirs, rtol=0, atol=slack))
