"""What the sweep asks of a function class: a regression on a target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from linmdp_agents.least_squares.functions import StepFunction
from linmdp_agents.least_squares.points import Points
from linmdp_envs import Features, Transitions
from linmdp_envs.arrays import Floats, Ints

#: From n points to (n,) numbers.
StateFunction = Callable[[Points], Floats]


@dataclass(frozen=True)
class Target:
    """What step `h` regresses on: r + V(s') - shift, where V is 0 after an ending."""

    h: int
    #: V at points of the next step, or None if nothing follows this step.
    next_value: StateFunction | None
    #: Whether the logged reward r counts. It does not where the reward is given.
    logged: bool = False
    shift: float = 0.0
    #: The next step's fit, from which an iterative method may start.
    next_estimate: StepFunction | None = None

    def values_at(self, successors: Points) -> Floats:
        if self.next_value is None or not len(successors):
            return np.zeros(len(successors))
        return self.next_value(successors.at_step(self.h + 1))


class Batch(NamedTuple):
    """What a regressor is to fit: for each of n rows, Q of its point and action is its target."""

    #: They have `inputs` (n, k) for a network, and with fixed features also `phi` (n, A, d).
    points: Points
    actions: Ints
    targets: Floats
    weights: Floats
    #: The next step's fit, from which an iterative method may start.
    next_estimate: StepFunction | None = None


class Regressor(Protocol):
    """One model of Q, which is trained further on each batch."""

    def fit(self, batch: Batch) -> StepFunction:
        """Train, and return a function from points to Q (n, A) that later training leaves as is."""


class FunctionClass(Protocol):
    """A class of Q functions of your own, for `HyQ` and `FQI`."""

    def regressor(self, features: Features, rng: np.random.Generator) -> Regressor:
        """A fresh model: the only one if there is a discount, and otherwise that of one step."""


def source_weights(n_offline: float, n_online: float, balanced: bool) -> tuple[float, float]:
    """The weights of one offline and one online tuple. All the tuples together keep their total."""
    if not (balanced and n_offline and n_online):
        return 1.0, 1.0
    half = (n_offline + n_online) / 2
    return half / n_offline, half / n_online


class Samples:
    """The tuples of one step, or of all, for regressors that need the raw data."""

    def __init__(self, features: Features, h: int, balanced: bool) -> None:
        nothing = np.zeros(0, np.int64)
        self.points = Points(features, h, nothing)
        self.actions = nothing
        self._successors = Points(features, h + 1, nothing)
        self._rewards = self._weights = np.zeros(0)
        self._going_on = self._offline = np.zeros(0, np.bool_)
        self._balanced = balanced

    def __len__(self) -> int:
        return len(self.actions)

    def add(self, tuples: Transitions, offline: bool) -> None:
        rewards = np.zeros(len(tuples)) if tuples.reward is None else tuples.reward
        self.points = self.points.extended(tuples.state)
        self.actions = np.concatenate([self.actions, tuples.action])
        self._successors = self._successors.extended(tuples.next_state[~tuples.terminated])
        self._rewards = np.concatenate([self._rewards, rewards])
        weights = np.ones(len(tuples)) if tuples.weight is None else tuples.weight
        self._weights = np.concatenate([self._weights, weights])
        self._going_on = np.concatenate([self._going_on, ~tuples.terminated])
        self._offline = np.concatenate([self._offline, np.full(len(tuples), offline)])

    def batch(self, target: Target, varies: bool) -> Batch:
        """If the rows serve all steps and their features `varies`, those are computed afresh."""
        points, successors = self.points.at_step(target.h), self._successors
        if varies:
            points = Points(points.features, target.h, points.states)
            successors = Points(points.features, target.h + 1, successors.states)
        targets = target.logged * self._rewards - target.shift
        targets[self._going_on] += target.values_at(successors)
        n_offline = int(self._offline.sum())
        offline, online = source_weights(n_offline, len(self) - n_offline, self._balanced)
        weights = self._weights * np.where(self._offline, offline, online)
        return Batch(points, self.actions, targets, weights, target.next_estimate)
