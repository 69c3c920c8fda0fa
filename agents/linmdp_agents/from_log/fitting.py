"""Which policy? An offline agent, run with a log and no environment."""

from __future__ import annotations

import zlib
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from linmdp_agents.from_log.model import discounted
from linmdp_agents.from_log.problem import LogSettings, Problem, describe, only
from linmdp_agents.from_log.ranges import Range
from linmdp_agents.least_squares import Bounds, FittedPolicy
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.functions import as_table
from linmdp_agents.loop.interface import Agent, Loop, traits_of
from linmdp_agents.loop.logs import with_steps
from linmdp_agents.offline.cloning import BehaviourCloning
from linmdp_agents.offline.fqi import FQI
from linmdp_agents.offline.pevi import PEVI
from linmdp_agents.offline.vapvi import VAPVI
from linmdp_agents.settings import DiscountingAgent, LinearAgent
from linmdp_envs import Dataset, Features, Mixture, TabularPolicy, Transitions, checks
from linmdp_envs.available import among
from linmdp_envs.policies import BasePolicy, PolicyLike, as_policy, tabulate

#: The agents that a policy's file can name.
OFFLINE_AGENTS: dict[str, Any] = {x.__name__: x for x in (PEVI, FQI, VAPVI, BehaviourCloning)}
#: The agent behind each living policy. As an attribute, it could keep the policy from pickling.
_FITTED_BY: WeakKeyDictionary[BasePolicy, Agent] = WeakKeyDictionary()


def fit_policy(
    agent: Agent, log: Dataset | Transitions, *, seed: int = 0, **settings: Unpack[LogSettings]
) -> BasePolicy:
    """The policy that an offline agent learns from a log. Numbered states give a `PolicyTable`.

    Args:
        agent: An object with a method `learn(loop)` that plays no episodes, such as `PEVI()`.
        log: A dataset with rewards.
        seed: Decides all that is random in the agent.
        settings: Those of `LogSettings`. The policy does not depend on `start`. With the default
            features, a table takes only actions that the log contains.
    """
    traits, name = traits_of(agent), type(agent).__name__
    # An agent that declares no traits may well be an offline one.
    if traits.reward_free or (traits.plays and hasattr(agent, "traits")):
        raise ValueError(
            f"{name} learns by playing, but fit_policy has only a log: use an offline agent, such "
            "as PEVI(), or one with traits = Traits(plays=False)"
        )
    if getattr(log, "stationary", False):  # A log with no steps is pooled in any case.
        if settings.get("gamma") is None and not settings.get("horizon"):
            settings["gamma"] = getattr(agent, "gamma", None)
    elif settings.get("stationary") is None and (
        traits.stationary or isinstance(agent, LinearAgent)
    ):
        settings["stationary"] = traits.stationary
    problem, seed = describe(log, agent=agent, **settings), checks.integer("seed", seed, 0)
    provenance: dict[str, Any] = {"agent": name, "seed": seed, "log": fingerprint(problem)}
    if problem.basis:
        provenance["features"] = problem.basis
    if type(agent) is OFFLINE_AGENTS.get(name) and is_dataclass(agent):
        chosen = asdict(agent)
        if all(isinstance(x, str | int | float | None) for x in chosen.values()):
            provenance["settings"] = chosen
    policy = by_codes(learnt(agent, problem, seed), problem)
    policy = policy.labelled(provenance=provenance | problem.source)
    _FITTED_BY[policy] = agent
    return policy


def fitted_by(policy: object) -> Agent | None:
    """The agent with which `fit_policy` made a policy, if that is still known."""
    if not isinstance(policy, BasePolicy):
        return None
    known = policy.provenance
    if policy not in _FITTED_BY and "settings" in known and known.get("agent") in OFFLINE_AGENTS:
        return OFFLINE_AGENTS[known["agent"]](**known["settings"])  # type: ignore[no-any-return]
    return _FITTED_BY.get(policy)


def fingerprint(problem: Problem) -> int:
    """A checksum that is the same when an agent is shown the same rows in the same way."""
    features, tuples = problem.features, problem.tuples
    checksum = zlib.crc32(
        repr((features.horizon, features.dim, problem.stationary, problem.gamma)).encode()
    )
    for column in (tuples.action, tuples.reward, features.allowed):
        checksum = zlib.crc32(b"" if column is None else column.tobytes(), checksum)
    return checksum


def learnt(agent: Agent, problem: Problem, seed: int = 0) -> BasePolicy:
    """What an agent recommends for a problem."""
    features, tuples, bounds = problem.features, problem.tuples, problem.ranges.bounds
    if problem.settings.get("features") is None and features.n_states:
        features = only(features, np.unique(problem.log.action))
    if problem.gamma < 1 and getattr(agent, "gamma", None) is None:
        if isinstance(agent, DiscountingAgent) and (problem.beyond_horizon or features.from_data):
            agent = replace(agent, gamma=problem.gamma)
        elif isinstance(agent, LinearAgent):
            tuples = discounted(tuples, problem.gamma)
        else:
            raise ValueError(f"to be fitted with gamma, {type(agent).__name__} needs its own gamma")
    if problem.stationary:
        if isinstance(agent, LinearAgent) and is_dataclass(agent):
            agent = replace(agent, stationary=True)
        tuples = with_steps(tuples, problem.horizon, bool(traits_of(agent).stationary))
    elif features.by_action and type(agent) is FQI and agent.gamma is None:
        # The Q-learning of treatment regimes is plain least squares, and clips nothing.
        bounds = Unclipped.around(bounds.low[:-1])
    loop = _LogLoop(features, np.random.default_rng(seed), tuples, problem.ranges.reward, bounds)
    if (policy := agent.learn(loop)) is None:
        raise ValueError(
            f"{type(agent).__name__}.learn returned None, not the policy that it recommends"
        )
    if not isinstance(policy := in_names(policy, problem, features), TabularPolicy):
        return policy
    counts, rows = np.zeros(policy.table.shape, np.int64), problem.tuples
    np.add.at(counts, (rows.step, rows.state, rows.action), 1)
    counts[1:] += counts[0] * problem.stationary
    # A discounted problem with no horizon has one rule for every step.
    steps = slice(1 if problem.beyond_horizon else None)
    has_q = policy.q_table is not None and not isinstance(agent, BehaviourCloning)
    return TabularPolicy(
        policy.table[steps],
        replace(policy.domain, horizon=None) if problem.beyond_horizon else policy.domain,
        listed=policy.listed[steps],  # type: ignore[index]
        elsewhere=policy.elsewhere,
        q_table=policy.q_table[steps].copy() if has_q else None,  # type: ignore[index]
        counts=counts[steps].copy(),
    )


def by_codes(policy: BasePolicy, problem: Problem) -> BasePolicy:
    """The policy as the user gets it, which takes and gives the log's own numbers."""
    if not problem.coded:
        return policy
    if isinstance(policy, Mixture):
        return Mixture([by_codes(x, problem) for _, x in policy.members()], policy.weights)
    return policy.labelled(domain=replace(policy.domain, coded=problem.coded))


def in_names(policy: PolicyLike, problem: Problem, features: Features) -> BasePolicy:
    """A policy with the log's names: where states are numbered, a table of allowed actions."""
    if isinstance(policy, Mixture):
        return Mixture([in_names(x, problem, features) for x in policy.policies], policy.weights)
    if not features.n_states:
        return as_policy(policy, problem.domain)
    states, tuples, allowed = np.arange(features.n_states), problem.tuples, features.allowed
    # With one-hot features, any other number is a final state, or no state at all.
    met = np.union1d(problem.log.transitions.state, tuples.next_state[~tuples.terminated])
    listed = np.isin(states, met) | (not features.one_hot)
    anywhere = None if allowed is None else np.asarray(allowed.any(axis=(0, 1)))
    elsewhere = among(np.full(features.n_actions, 1 / features.n_actions), anywhere)
    table = among(tabulate(policy, features.shape), allowed)
    q = None
    if isinstance(policy, FittedPolicy):
        q = as_table(policy.q_function, features, problem.horizon)
    return TabularPolicy(table, problem.domain, listed=listed, elsewhere=elsewhere, q_table=q)


@dataclass
class _LogLoop(Loop):
    """A loop with a budget of no episodes."""

    features: Features
    rng: np.random.Generator
    _tuples: Transitions
    _reward_range: Range
    _bounds: Bounds

    @property
    def offline(self) -> Transitions:
        return self._tuples

    @property
    def reward_range(self) -> Range:
        return self._reward_range

    @property
    def bounds(self) -> Bounds:
        return self._bounds
