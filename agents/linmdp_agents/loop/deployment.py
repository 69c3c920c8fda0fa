"""A policy as the loop holds it while it is played, and the check that it is what is played."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, maximum
from linmdp_agents.least_squares.policies import TabulatedPolicy
from linmdp_agents.loop.task import Task
from linmdp_envs import Features, Mixture, TabularPolicy
from linmdp_envs.arrays import Choices, Floats, Ints, States, frozen
from linmdp_envs.available import Available, ShownMasks, among
from linmdp_envs.models.kernels import draw, draw_each
from linmdp_envs.policies import (
    BasePolicy,
    PolicyLike,
    action_probabilities,
    as_policy,
    is_policy,
    tabulate,
)
from linmdp_envs.storage.archive import Record

#: An honest agent is stopped with a chance below exp(-this) per deployment, however long it plays.
_LOG_ODDS = 30.0
#: How many actions' worth of trust the announcement gets in each state.
_PRIOR_ACTIONS = 20.0


class Conformance:
    """A likelihood-ratio test of one deployment's policy against the actions seen.

    The rival forecast is the frequency of actions so far. If the announcement is true, the ratio is
    a martingale, so Ville's inequality bounds the chance that it ever grows large.
    """

    def __init__(self) -> None:
        self._log_ratio = 0.0
        self._counts: Counter[tuple[int, ...]] = Counter()

    def check(self, h: int, state: int, action: int, chances: list[float]) -> None:
        """`chances` are those that the members of the policy give to this action."""
        if not any(chances):
            raise _misannounced(f"never takes action {action} at step {h} in state {state}")
        if len(chances) == 1:  # Which member of a mixture plays is the agent's own secret.
            taken, visits = self._counts[h, state, action], self._counts[h, state]
            forecast = (taken + _PRIOR_ACTIONS * chances[0]) / (visits + _PRIOR_ACTIONS)
            self._log_ratio += math.log(forecast / chances[0])
            self._counts[h, state, action], self._counts[h, state] = taken + 1, visits + 1
            if self._log_ratio > _LOG_ODDS:
                raise _misannounced("gives the actions that were played far too small a chance")


def _misannounced(fault: str) -> ValueError:
    return ValueError(
        f"the announced policy {fault}, so its score would not be that of what is played; "
        "call loop.announce again whenever the policy changes"
    )


class Deployment:
    """The members of a policy, tabulated once if at all, so that they are scored as they play."""

    weights: Sequence[float] = (1.0,)
    #: None for a policy that is asked only about the states that it meets.
    choices: Choices | None = None
    #: The score, once there is one.
    value: float | None = None

    def __init__(self, policy: PolicyLike, task: Task, as_tables: bool) -> None:
        features = task.features
        self._horizon, self.n_actions = features.horizon, features.n_actions
        self._available = features.available
        self.members: Sequence[Any] = [policy]
        if type(policy) is TabulatedPolicy and policy.features is features:
            self.choices = policy.choices  # Its sweep has honoured the allowed actions.
            return
        if isinstance(policy, Mixture):
            self.members, self.weights = policy.policies, policy.weights.tolist()
        if task.n_states is None:
            if any(map(_is_table, self.members)):
                raise ValueError(
                    "states are not numbered here, so a policy cannot be a table: "
                    "it needs a method probabilities(h, observations)"
                )
        elif as_tables or any(map(_is_table, self.members)):
            tables = [tabulate(member, features.shape) for member in self.members]
            stacked = frozen(np.stack(tables)) if len(tables) > 1 else tables[0][None]
            if self._available and task.known:
                stacked = frozen(among(stacked, self._available.table))
            self.tables, self.choices = stacked, Choices.of(stacked)

    @cached_property
    def tables(self) -> Floats | None:
        """(M, H, S, A): the `choices`, written out."""
        return None if self.choices is None else self.members[0].table[None]

    @cached_property
    def _conformance(self) -> Conformance:
        return Conformance()

    def check(self, h: int, state: int, action: int) -> None:
        """Stop an agent whose actions clearly follow another policy, if this one is tabulated."""
        if self.tables is not None:
            allowed = self._available(h, np.array([state])) if self._available else None
            chances = among(self.tables[:, h, state], allowed)[:, action]
            self._conformance.check(h, state, action, chances.tolist())

    def allowed_instead(
        self, h: int, states: States, actions: Ints, rng: np.random.Generator
    ) -> Ints:
        """Allowed actions as they are, and for each other a draw from the policy's allowed ones.

        What is played is then the announced policy given that its action is allowed, as is scored.
        """
        if not self._available:
            return actions
        taken = np.equal.outer(actions, range(self.n_actions))
        if (barred := (taken & ~self._available(h, states)).any(axis=1)).any():
            if len(self.members) > 1:
                action = actions[barred.argmax()]
                raise ValueError(f"action {action} is not allowed now: see loop.env.action_masks()")
            actions, chances = np.array(actions), self.probabilities(0, h, states[barred])
            actions[barred] = draw_each(chances, rng.random(len(chances)))
        return actions

    def draw_members(self, episodes: int, rng: np.random.Generator) -> Ints:
        if len(self.members) == 1:
            return np.zeros(episodes, np.int64)
        return rng.choice(len(self.members), episodes, p=self.weights)

    def action(self, member: int, h: int, state: Any, uniform: float) -> int:
        """The action that a uniform number draws in one state."""
        if self.choices is not None and not isinstance(self._available, ShownMasks):
            code: int = self.choices.codes.item(member * self._horizon + h, state)
            if code >= 0:
                return code
        return draw(self.probabilities(member, h, np.array([state]))[0], uniform)

    def probabilities(self, member: int, h: int, states: States) -> Floats:
        """(n, A): the chance of each action, given that it is allowed."""
        policy = self.members[member]
        if self.tables is not None:
            rows = self.tables[member, h, states]
        elif type(policy) is FittedPolicy and policy.backup is maximum:  # It needs no check.
            rows = policy.probabilities(h, states)
            if policy.features.available is self._available:
                return rows
        else:
            rows = action_probabilities(policy, h, states, self.n_actions)
        return among(rows, self._available(h, states)) if self._available else rows


def allowed_only(policy: PolicyLike, features: Features) -> PolicyLike:
    """The policy as the loop plays it: conditioned on the actions that the features allow."""
    if (available := features.available) is None:
        return policy
    if isinstance(policy, Mixture):
        return Mixture([allowed_only(x, features) for x in policy.policies], policy.weights)
    if isinstance(policy, FittedPolicy) and policy.features.available is available:
        return policy
    if features.n_states and not isinstance(available, ShownMasks):
        return TabularPolicy(among(tabulate(policy, features.shape), available.table))
    domain = features.domain
    return _AllowedOnly(as_policy(policy, domain), available).labelled(domain=domain)


@dataclass(frozen=True, eq=False)
class _AllowedOnly(BasePolicy):
    policy: BasePolicy
    available: Available

    def probabilities(self, h: int, observations: States) -> Floats:
        allowed = self.available(h, np.asarray(self.domain.states(observations)))
        return among(self.policy.probabilities(h, observations), allowed)

    def _ranks(self, h: int, states: States) -> Floats | float:
        return self.policy._ranks(h, states)

    def _contents(self) -> Record:
        # An environment shows its masks again, for `predict`.
        is_shown = isinstance(self.available, ShownMasks) and not self.domain.n_states
        return self.policy._contents() if is_shown else super()._contents()


def _is_table(policy: PolicyLike) -> bool:
    return isinstance(policy, TabularPolicy) or not is_policy(policy)
