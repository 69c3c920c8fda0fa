"""The two choices in a backup: how a fitted Q is adjusted, and how it becomes a policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from linmdp_agents.least_squares.functions import StepFunction, zero
from linmdp_agents.least_squares.gram import Gram
from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_envs import Policy, checks, greedy
from linmdp_envs.arrays import Floats
from linmdp_envs.available import among
from linmdp_envs.policies import action_probabilities, is_policy


@dataclass(frozen=True, eq=False)
class StepQ:
    """Q_h = `shift` + `estimate` + `reward` + `bonus` * b_h, for values from `low` to `high`."""

    h: int
    estimate: StepFunction
    shift: float
    reward: StepFunction | None
    bonus: float
    low: float
    high: float

    def __call__(self, points: Points) -> Floats:
        q = self.estimate(points) + self.shift
        if self.reward is not None:
            q += self.reward(points)
        if self.bonus:
            q += self.bonus * np.sqrt(self.gram.leverage(points))
        return q

    @property
    def gram(self) -> Gram:
        """L_h"""
        if not isinstance(self.estimate, LinearEstimate) or self.estimate.gram is None:
            raise ValueError("bonuses, penalties and noise need the linear function class")
        return self.estimate.gram


#: From a step's fitted Q to the one that is used in its place.
Adjustment: TypeAlias = Callable[[StepQ], StepFunction]


@dataclass(frozen=True, eq=False)
class Bonuses:
    """A bonus of its own for each step, `by_step` (H,), in place of the sweep's."""

    by_step: Floats

    def __call__(self, q: StepQ) -> StepQ:
        return replace(q, bonus=self.by_step[q.h] * (q.high - q.low))


@dataclass(frozen=True)
class Noise:
    """Add phi . x for `samples` draws of x from N(0, (`scale` * R_h)^2 L_h^-1); keep the most."""

    scale: float
    rng: np.random.Generator
    samples: int = 1

    def __call__(self, q: StepQ) -> StepFunction:
        draws = q.gram.sample(self.rng, checks.integer("samples", self.samples))
        return Perturbed(q, self.scale * (q.high - q.low) * draws)

    def drawn_into(self, q: StepQ, unit: float) -> StepQ:
        """The same as a term of Q, beside its reward, with `unit` for R_h."""
        draws = self.scale * unit * q.gram.sample(self.rng, checks.integer("samples", self.samples))
        return replace(q, reward=Perturbed(q.reward or zero, draws))


@dataclass(frozen=True, eq=False)
class Perturbed:
    q: StepFunction
    draws: Floats  # (M, d)

    def __call__(self, points: Points) -> Floats:
        perturbed: Floats = self.q(points) + points.linear(self.draws.T).max(axis=2)
        return perturbed


#: From n points and their Q (n, A) to the chance of each action (n, A).
Backup: TypeAlias = Callable[[Points, Floats], Floats]


def maximum(points: Points, q: Floats) -> Floats:
    """Take the best action: planning."""
    return greedy(q)


@dataclass(frozen=True)
class Follow:
    """Act as `policy` does: policy evaluation."""

    policy: Policy

    def __post_init__(self) -> None:
        if not is_policy(self.policy):
            raise ValueError(
                "Follow needs a policy with a method probabilities(h, observations), such as a "
                f"TabularPolicy; got {type(self.policy).__name__}"
            )

    def __call__(self, points: Points, q: Floats) -> Floats:
        return action_probabilities(self.policy, points.h, points.states, q.shape[1])


@dataclass(frozen=True)
class Softmax(checks.Settings):
    """Act in proportion to exp(Q / `temperature`)."""

    temperature: float = checks.setting(1.0, checks.positive)

    def __call__(self, points: Points, q: Floats) -> Floats:
        odds = np.exp((q - q.max(axis=1, keepdims=True)) / self.temperature)
        chances: Floats = odds / odds.sum(axis=1, keepdims=True)
        return chances


@dataclass(frozen=True, eq=False)
class UniformWhereUnknown:
    """Greedy, except past the `frontier` in states where a `leverage` exceeds the `threshold`.

    No plan can aim there, and a few greedy policies would try only a few sequences of actions.
    """

    frontier: int
    leverage: StepFunction
    threshold: float

    def __call__(self, points: Points, q: Floats) -> Floats:
        if points.h > self.frontier:
            q = q.copy()
            q[largest(points, self.leverage(points)) > self.threshold] = 0.0
        return maximum(points, q)


def chances_under(backup: Backup, points: Points, q: Floats) -> Floats:
    """(n, A): a backup's policy. It sees minus infinity for an action that is not allowed."""
    if (allowed := points.allowed) is None:
        return backup(points, q)
    chances = backup(points, np.where(allowed, q, -np.inf))
    return chances if backup is maximum else among(chances, allowed)


def backed_up(backup: Backup, points: Points, q: Floats, low: float, high: float) -> Floats:
    """(n,): V. Actions are chosen before Q is clipped, which would tie the best ones."""
    if backup is maximum:
        return largest(points, q).clip(low, high)
    values: Floats = np.einsum("na,na->n", chances_under(backup, points, q), q.clip(low, high))
    return values


def largest(points: Points, q: Floats) -> Floats:
    """(n,): the most of any allowed action. NumPy reduces a short axis faster when it is first."""
    most: Floats = points.masked(q).T.copy().max(axis=0)
    return most
