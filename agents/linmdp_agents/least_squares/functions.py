"""Step functions: rewards, widths, variances and action values, on any set of points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.least_squares.points import Points, all_points, points_of
from linmdp_envs import Transitions, checks
from linmdp_envs.arrays import Floats, States, at_step
from linmdp_envs.features import Features
from linmdp_envs.signatures import takes

#: From n points of a step to (n, A) numbers. It never changes once it is made.
StepFunction: TypeAlias = Callable[[Points], Floats]
#: (H, d) or (d,) weights, an (H, S, A) table, or a function (h, observations) -> (n, A).
RewardLike: TypeAlias = ArrayLike | Callable[[int, States], ArrayLike]


@dataclass(eq=False)
class Table:
    """`values` (steps, S, A), or (1, S, A) for the same at every step."""

    values: Floats

    def __call__(self, points: Points) -> Floats:
        table = at_step(self.values, points.h)
        return table if points.is_every_state else table[points.states]


@dataclass(frozen=True, eq=False)
class Linear:
    """phi . `weights` (steps, d) + `offsets` (steps,); one step stands for all."""

    weights: Floats
    offsets: Floats | None = None

    def __call__(self, points: Points) -> Floats:
        offset = 0.0 if self.offsets is None else at_step(self.offsets, points.h)
        return points.linear(at_step(self.weights, points.h)) + offset


@dataclass(frozen=True, eq=False)
class BySteps:
    """A function of its own for each step."""

    steps: Sequence[StepFunction]

    def __call__(self, points: Points) -> Floats:
        return self.steps[points.h](points)


@dataclass(frozen=True, eq=False)
class PaidAt:
    """`reward` at one step, and 0 at the others."""

    step: int
    reward: StepFunction

    def __call__(self, points: Points) -> Floats:
        return self.reward(points) if points.h == self.step else zero(points)


@dataclass(frozen=True, eq=False)
class _Mapped:
    formula: Callable[..., Floats]
    arguments: Sequence[StepFunction]

    def __call__(self, points: Points) -> Floats:
        return self.formula(*(argument(points) for argument in self.arguments))


@dataclass(frozen=True, eq=False)
class _UsersReward:
    function: Callable[[int, States], ArrayLike]

    def __call__(self, points: Points) -> Floats:
        features = points.features
        rewards = self.function(points.h, features.observations_of(points.states.copy()))
        name = "reward(h, observations)"
        return checks.finite_array(name, rewards, n=len(points), A=features.n_actions)


@dataclass(frozen=True, eq=False)
class RewardFunction:
    """A step function in the form in which users give rewards, so that any planner can read it."""

    function: StepFunction
    features: Features

    def __call__(self, h: int, observations: States) -> Floats:
        return self.function(points_of(self.features, h, self.features.states_of(observations)))


def zero(points: Points) -> Floats:
    return np.zeros((len(points), points.features.n_actions))


def mapped(formula: Callable[..., Floats], *functions: StepFunction) -> StepFunction:
    """An elementwise formula of step functions. That of tables is a table."""
    tables = [function.values for function in functions if isinstance(function, Table)]
    return Table(formula(*tables)) if len(tables) == len(functions) else _Mapped(formula, functions)


def as_table(function: StepFunction, features: Features, steps: int) -> Floats:
    """(steps, S, A): a step function at every state."""
    shape = (steps, *features.shape[1:])
    if isinstance(function, Table):
        values = function.values
        return values[:steps] if len(values) >= steps else np.broadcast_to(values, shape)
    if isinstance(function, PaidAt):
        table, reward, h = np.zeros(shape), function.reward, function.step
        is_table = isinstance(reward, Table)
        table[h] = at_step(reward.values, h) if is_table else reward(all_points(features, h))  # type: ignore[attr-defined]
        return table
    return np.stack([function(all_points(features, h)) for h in range(steps)])


def tabulated_if_finite(
    function: StepFunction, features: Features, steps: int | None = None
) -> StepFunction:
    if features.n_states is None:
        return function
    return Table(as_table(function, features, steps or features.horizon))


def as_reward(reward: RewardLike, features: Features) -> StepFunction:
    """A user's reward as a step function."""
    if isinstance(reward, RewardFunction) and reward.features is features:
        return reward.function
    if callable(reward):
        if not takes(reward, 2):
            raise ValueError(f"a reward function must take (h, observations), got {reward!r}")
        return _UsersReward(reward)
    if features.from_data:
        raise ValueError(
            "kernel features change at each refit, so a reward cannot be their weights: "
            "give a function (h, observations) -> (n, A)"
        )
    array = checks.finite_array("reward", reward).copy()
    if array.shape in ((features.horizon, features.dim), (features.dim,)):
        return Linear(np.atleast_2d(array))
    if features.n_states and array.shape == features.shape:
        return Table(array)
    table = f", a table of shape (H, S, A) = {features.shape}" if features.n_states else ""
    raise ValueError(
        f"reward must be weights of shape (H, d) = {(features.horizon, features.dim)}{table} or a "
        f"function (h, observations) -> (n, A), got shape {array.shape}"
    )


def at_tuples(function: StepFunction, features: Features, tuples: Transitions) -> Floats:
    """(N,): a step function at the state and action of each tuple."""
    if isinstance(function, Table):
        table = function.values
        return table[tuples.step % len(table), tuples.state, tuples.action]
    values = np.empty(len(tuples))
    for h, part in tuples.by_step():
        rows = function(points_of(features, h, part.state))
        values[tuples.step == h] = rows[np.arange(len(part)), part.action]
    return values
