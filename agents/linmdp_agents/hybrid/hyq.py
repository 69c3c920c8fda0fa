"""Hybrid Q-iteration."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from linmdp_agents.least_squares import Fit
from linmdp_agents.least_squares.function_classes import (
    FunctionClassLike,
    check_function_class,
    fit_for,
)
from linmdp_agents.loop.interface import Loop
from linmdp_agents.settings import BudgetedAgent, DiscountingAgent
from linmdp_envs import BasePolicy, Policy, Transitions, UniformPolicy, checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.checks import setting

#: The rounds that a budget is cut into by default, where every refit reads all the data.
_COSTLY_ROUNDS = 20


@dataclass
class HyQ(BudgetedAgent, DiscountingAgent):
    """Fitted Q-iteration on offline and online data together, with greedy play and no bonus.

    `function_class` is "linear", "neural", a scikit-learn-style regressor or a `FunctionClass`.
    The linear class has a `ridge`, and a `norm_bound` (B) on the weights of Q less its minimum.

    Each round collects `batch` (m_on) tuples per step, from whole episodes or, with `roll_in`, from
    separate episodes for each step. By default the linear class follows `growth`, and any other,
    whose refits cost far more, spends the budget in 20 rounds.
    `uniform_action` replaces the action at the collected step by a uniform one.

    Song, Zhou, Sekhari, Bagnell, Krishnamurthy and Sun (2023), https://arxiv.org/abs/2210.06718
    """

    function_class: FunctionClassLike = setting("linear", check_function_class)
    ridge: float = setting(1e-3, checks.positive)
    norm_bound: float | None = setting(None, checks.positive)
    weighting: Literal["union", "half"] = setting("union", checks.one_of, ("union", "half"))
    batch: int | None = setting(None, checks.integer)
    roll_in: bool = setting(False, checks.flag)
    uniform_action: bool = setting(False, checks.flag)
    exclusive = ("batch", "growth", "deployments")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm_bound and self.function_class != "linear":
            raise ValueError("norm_bound applies to the linear function class alone")
        if self.roll_in and self.deployments:
            raise ValueError("deployments needs whole episodes, so roll_in must be False")
        if self.uniform_action and not self.roll_in:
            raise ValueError("uniform_action needs roll_in=True: an episode has no collected step")

    def learn(self, loop: Loop) -> Policy:
        fit, batches = self._empty_fit(loop), self._batches(loop)
        fit.add(loop.offline, offline=True)
        if not (self.batch or self.roll_in):
            self._play_compiled(loop, fit)  # The loop below, faster, where it can be.
        policy: Policy = UniformPolicy(loop.n_actions)  # greedy in f = 0
        if loop.offline is not None or loop.played:
            policy = fit.sweep(loop.bounds)
        while loop.remaining:
            fit.add(self._collect(loop, policy, next(batches)))
            policy = fit.sweep(loop.bounds, rough=loop.remaining > 0)
        return policy

    def _empty_fit(self, loop: Loop) -> Fit:
        settings = (self.ridge, self.stationary, self.gamma, self.norm_bound)
        return fit_for(
            self.function_class, loop.features, loop.rng, *settings, self.weighting == "half"
        )

    def _batches(self, loop: Loop) -> Iterator[int]:
        """The tuples per step of each round."""
        if self.batch:
            return itertools.repeat(self.batch)
        episodes_per_tuple = loop.horizon if self.roll_in else 1
        if self.function_class == "linear" or self.deployments or self.growth is not None:
            return (math.ceil(episodes / episodes_per_tuple) for episodes in self.rounds(loop))
        return itertools.repeat(math.ceil(loop.remaining / (_COSTLY_ROUNDS * episodes_per_tuple)))

    def _collect(self, loop: Loop, policy: Policy, batch: int) -> Transitions:
        if not self.roll_in:
            return loop.deploy(policy, min(batch, loop.remaining))
        kept = []
        for h in range(loop.horizon):
            if not (size := min(batch, loop.remaining)):
                break
            if self.uniform_action:
                episodes = loop.deploy(_UniformAt(h, policy, loop.n_actions), size)
            else:
                episodes = loop.prolong(size) if h else loop.deploy(policy, size)
            kept.append(episodes[episodes.step == h])
        return Transitions.concatenate(kept)


@dataclass(frozen=True)
class _UniformAt(BasePolicy):
    step: int
    policy: Policy
    n_actions: int

    def probabilities(self, h: int, observations: States) -> Floats:
        acting = UniformPolicy(self.n_actions) if h == self.step else self.policy
        return acting.probabilities(h, observations)
