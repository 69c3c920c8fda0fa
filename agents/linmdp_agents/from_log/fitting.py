"""Which policy? An offline agent, run with a log and no environment."""

from __future__ import annotations

from dataclasses import dataclass, is_dataclass, replace
from typing import NoReturn

import numpy as np

from linmdp_agents.from_log.problem import Problem, Start, describe
from linmdp_agents.from_log.ranges import Range
from linmdp_agents.from_log.tables import NamedActions, PolicyTable
from linmdp_agents.least_squares import Bounds, FittedPolicy
from linmdp_agents.loop.interface import Agent, Loop, traits_of
from linmdp_agents.loop.logs import with_steps
from linmdp_agents.settings import LinearAgent
from linmdp_envs import Dataset, Mixture, Transitions, checks, greedy
from linmdp_envs.arrays import Bools
from linmdp_envs.features import FiniteFeatures, OneHotFeatures
from linmdp_envs.features.given import FeaturesLike
from linmdp_envs.policies import MarkovPolicy, PolicyLike, members, tabulate


def fit_policy(
    agent: Agent,
    log: Dataset | Transitions,
    *,
    features: FeaturesLike | None = None,
    horizon: int | None = None,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    stationary: bool | None = None,
    start: Start | None = None,
    seed: int = 0,
) -> PolicyLike:
    """The policy that an offline agent learns from a log. Numbered states give a `PolicyTable`.

    Args:
        agent: An object with a method `learn(loop)` that plays no episodes, such as `PEVI()`.
        log: A dataset with rewards.
        features: An (H, S, A, d) or (S, A, d) array, a feature map or a function of a state. By
            default they are one-hot, and the policy takes only actions that the log contains.
        horizon: The steps of an episode; by default those of the log's longest.
        reward_range: The least and the most that one step can pay on average.
        return_range: The same for a whole episode.
        stationary: Whether all steps share their data; by default only if the log has no steps.
        start: Where episodes begin: a state, a distribution or some observations. By default,
            where those of the log did. The policy does not depend on it.
        seed: Decides all that is random in the agent.
    """
    traits, name = traits_of(agent), type(agent).__name__
    # An agent that declares no traits may well be an offline one.
    if traits.reward_free or (traits.plays and hasattr(agent, "traits")):
        raise ValueError(
            f"{name} learns by playing, but fit_policy has only a log: use an offline agent, such "
            "as PEVI(), or one with traits = Traits(plays=False)"
        )
    if stationary is None and traits.stationary:
        stationary = True
    problem = describe(log, None, features, horizon, reward_range, return_range, stationary, start)
    if isinstance(agent, LinearAgent) and is_dataclass(agent) and problem.stationary:
        agent = replace(agent, stationary=True)
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    policy = agent.learn(_LogLoop(problem, traits_of(agent).stationary, name, rng))
    if policy is None:
        raise ValueError(f"{name}.learn returned None, not the policy that it recommends")

    allowed = problem.actions
    if features is None:
        allowed = np.isin(np.arange(len(allowed)), problem.log.action)
    tables = [as_table(member, problem, allowed) for _, member in members(policy)]
    return Mixture(tables, policy.weights) if isinstance(policy, Mixture) else tables[0]


def as_table(policy: MarkovPolicy, problem: Problem, allowed: Bools) -> MarkovPolicy:
    """Where states are numbered, the policy as a table that takes only the `allowed` actions."""
    features = problem.features
    if not isinstance(features, FiniteFeatures):
        names = problem.names.actions
        if names and hasattr(policy, "probabilities"):
            return NamedActions(policy, names)
        return policy
    table, states = tabulate(policy, features.shape) * allowed, np.arange(features.n_states)
    for h, rows in enumerate(table):
        if (empty := ~rows.any(axis=1)).any():
            q = policy.q(h, states[empty]) if isinstance(policy, FittedPolicy) else rows[empty]
            rows[np.ix_(empty, allowed)] = greedy(q[:, allowed])
    if isinstance(features, OneHotFeatures):
        # Any other number is a final state, or no state at all.
        tuples = problem.tuples
        states = np.union1d(problem.log.transitions.state, tuples.next_state[~tuples.terminated])
    table /= table.sum(axis=2, keepdims=True)
    return PolicyTable(table, problem.names, allowed / allowed.sum(), states)


@dataclass
class _NoEnvironment:
    agent: str

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ValueError(
            f"{self.agent} needs an environment, but fit_policy has only a log: use an offline "
            "agent, such as PEVI(), or run(agent, env, episodes, offline=log)"
        )


class _LogLoop(Loop):
    """A loop with a budget of no episodes."""

    def __init__(
        self, problem: Problem, pools_steps: bool, agent: str, rng: np.random.Generator
    ) -> None:
        self.features, self.rng, self._ranges = problem.features, rng, problem.ranges
        self._log = problem.tuples
        if problem.stationary:
            self._log = with_steps(problem.tuples, self.horizon, pools_steps)

    @property
    def offline(self) -> Transitions | None:
        return self._log

    @property
    def played(self) -> int:
        return 0

    @property
    def remaining(self) -> int:
        return 0

    @property
    def reward_range(self) -> Range:
        return self._ranges.reward

    @property
    def bounds(self) -> Bounds:
        return self._ranges.bounds
