"""What agents and the loop ask of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import gymnasium as gym
import numpy as np

from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import RewardLike
from linmdp_envs import Features, Transitions, checks
from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.checks import Settings, setting
from linmdp_envs.policies import PolicyLike, as_policy


@dataclass(frozen=True, kw_only=True)
class Traits(Settings):
    """Give an agent one as its attribute `traits`. The defaults suit a hybrid agent."""

    #: Whether it reads a log.
    log: Literal["never", "if given", "always"] = setting(
        "if given", checks.one_of, ("never", "if given", "always")
    )
    #: False for an offline agent, whose budget is then 0.
    plays: bool = True
    #: It is shown no rewards, and `learn` returns a planner.
    reward_free: bool = False
    #: The budget is then only a cap.
    may_stop_early: bool = False
    #: It pools the tuples of all steps, so it gets a log without steps once, not at every step.
    #: None leaves that to the problem.
    stationary: bool | None = False
    #: It cannot use features that are made again at each refit.
    needs_fixed_features: bool = False
    #: For an agent that deploys a fixed number of times per step, and needs an episode for each.
    deployments_per_step: int = 0


class SideBySide(Protocol):
    """`num_envs` episodes of the announced policy, which begin together and end together."""

    num_envs: int

    def reset(self) -> States:
        """(num_envs, ...): the first states, as in transitions. Asking again draws no others."""

    def step(self, actions: Ints) -> tuple[States, Floats, bool]:
        """The next states, the rewards, and whether the episodes are over."""


class Loop(Protocol):
    """All that an agent gets: features, a log, a generator and two doors to the environment.

    The defaults are those of a loop that has only a log, and a budget of no episodes.
    """

    features: Features
    rng: np.random.Generator

    @property
    def horizon(self) -> int:
        """The most steps of an episode."""
        return self.features.horizon

    @property
    def n_actions(self) -> int:
        """The number of actions, which count from 0."""
        return self.features.n_actions

    @property
    def offline(self) -> Transitions | None:
        """The log, if there is one."""

    @property
    def reward_range(self) -> tuple[float, float]:
        """The range of one step's mean reward. Where none is stated, it grows with what is seen."""

    @property
    def bounds(self) -> Bounds:
        """The range of values at each step, as a sweep takes it."""

    @property
    def played(self) -> int:
        """The episodes played so far; under a budget of steps, the steps."""
        return 0

    @property
    def remaining(self) -> int:
        """The episodes left in the budget; under a budget of steps, the steps."""
        return 0

    @property
    def counts_steps(self) -> bool:
        """Whether the budget is of steps, on an environment whose episodes differ in length."""
        return False

    @property
    def has_model(self) -> bool:
        """Whether a model scores the policy of each episode, which must then be announced."""
        return False

    def required_log(self, user: str) -> Transitions:
        """The log, for a `user` that cannot do without one."""
        if self.offline is None or not len(self.offline):
            raise ValueError(f"{user} needs a log: pass run(..., offline=dataset)")
        return self.offline

    def finite_features(self, user: object) -> Features:
        """`features`, for an agent that needs to range over all states."""
        if self.features.n_states is None:
            raise ValueError(
                f"{type(user).__name__} is tabular, so it needs numbered states: a finite model, "
                "or a Discrete observation space"
            )
        return self.features

    def deploy(self, policy: PolicyLike, episodes: int = 1) -> Transitions:
        """Play a policy, as one deployment, and return its episodes.

        Under a budget of steps, `episodes` counts steps too. Whole episodes are played until there
        are that many, and only the budget's end cuts one short.
        """
        raise self._lacks("deploy")

    def paced(self, rounds: Iterable[int]) -> Iterator[int]:
        """The sizes of rounds that were fixed beforehand, to be played one after another.

        Under a budget of steps, each is less the steps by which the earlier ones have overrun.
        """
        goal = self.played
        for size in rounds:
            goal += size
            yield max(goal - self.played, 1) if self.counts_steps else size

    def prolong(self, episodes: int = 1) -> Transitions:
        """Play more episodes of the current policy, which is no new deployment."""
        raise self._lacks("prolong")

    @property
    def env(self) -> gym.Env[Any, int]:
        """For learners that call `reset` and `step` themselves, and `announce` each new policy."""
        raise self._lacks("env")

    def vector_env(self, copies: int) -> SideBySide:
        """Like `env`, for `copies` episodes side by side.

        A user's own environment, or one in their wrappers, exists only once and must see every
        step. There the result's `num_envs` is 1.
        """
        raise self._lacks("vector_env")

    def unscored_envs(self, copies: int = 1) -> AbstractContextManager[list[Any]]:
        """With no model: the environment and deep copies, whose policy may change at any step.

        A time-out is `truncated`. A step beyond the budget leaves the `with` block.
        """
        raise self._lacks("unscored_envs")

    def announce(self, policy: PolicyLike) -> None:
        """Deploy the policy that the episodes begun on `env` follow from now on."""
        raise self._lacks("announce")

    def _lacks(self, member: str) -> ValueError:
        return ValueError(
            f"the agent uses loop.{member}, so it needs an environment, and there is none here: "
            "use an offline agent, such as PEVI(), or run(agent, env, episodes, offline=log)"
        )


class Agent(Protocol):
    """An object with a method `learn`, and with `traits` unless the default ones suit it."""

    def learn(self, loop: Loop) -> PolicyLike:
        """Learn, and return the policy that is recommended."""


class Planner(Protocol):
    """What a reward-free agent has learnt."""

    def plan(self, reward: RewardLike) -> PolicyLike:
        """A policy for a reward, given as weights, a table or a function."""


class RewardFreeAgent(ABC):
    """An agent that is never shown a reward, and can plan for any once it has explored."""

    #: What the latest run learnt.
    planner: Planner | None = None
    #: Set by `run`: gives a plan that run's names and allowed actions.
    _finished: Callable[[PolicyLike], PolicyLike] = staticmethod(as_policy)

    @abstractmethod
    def learn(self, loop: Loop) -> Planner:
        """Explore, and return a planner."""

    def plan(self, reward: RewardLike) -> PolicyLike:
        """A policy for a reward, with no further interaction.

        The reward is (H, d) weights, a function (h, observations) -> (n, A), or where states are
        numbered an (H, S, A) table.
        """
        if self.planner is None:
            raise ValueError("plan was called before exploring: call run(agent, env, ...) first")
        if reward is None:
            raise ValueError(
                "reward is None, but a reward-free agent does not know the model's own reward: "
                "pass mdp.reward_table()"
            )
        return self._finished(self.planner.plan(reward))


def traits_of(agent: object) -> Traits:
    """An agent's `traits`. Without them, its attributes `offline_only` and `plan` decide."""
    if type(agent).__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        raise ValueError(
            "agent is an SB3 model: score a trained one with linmdp_baselines.as_policy(model, "
            "env), or train its class in the loop with linmdp_baselines.SB3"
        )
    if isinstance(agent, type) or not callable(getattr(agent, "learn", None)):
        raise ValueError(
            "agent must be an object with a method learn(loop), such as HyQ() with its "
            f"parentheses, got {agent!r}"
        )
    if not isinstance(declared := getattr(agent, "traits", None), Traits):
        plays = not getattr(agent, "offline_only", False)
        return Traits(plays=plays, reward_free=hasattr(agent, "plan"))
    return replace(declared, reward_free=True) if isinstance(agent, RewardFreeAgent) else declared


def traits_on(agent: object, features: Features) -> Traits:
    """An agent's traits, with what it leaves to the problem decided."""
    traits = traits_of(agent)
    if features.from_data and traits.needs_fixed_features:
        raise ValueError(
            f"{type(agent).__name__} needs the same features at every refit, or a regression for "
            "each step, and kernel features give neither: pass features=, a function from an "
            "observation to an (A, d) array, or use an agent that has a `gamma`, such as HyQ"
        )
    if features.from_data and getattr(agent, "stationary", None) is False:
        raise ValueError(
            "kernel features give one Q for all steps, so stationary=False needs features="
        )
    return replace(traits, stationary=features.pools(traits.stationary) or features.from_data)


def budget_of(agent: object, episodes: int | None, features: Features) -> int:
    if not traits_of(agent).plays:
        checks.integer("episodes", episodes or 0, 0)
        return 0
    if episodes is None and callable(own_budget := getattr(agent, "budget", None)):
        episodes = own_budget(features)
    if episodes is None:
        raise ValueError("episodes must be given: pass run a budget, as episodes=100 or steps=1000")
    episodes = checks.integer("episodes", episodes)
    deployments = traits_of(agent).deployments_per_step * features.horizon
    if episodes < deployments and not features.is_discounted(getattr(agent, "gamma", None)):
        raise ValueError(
            f"{type(agent).__name__} makes {deployments} deployments here, so it needs a budget of "
            f"at least {deployments} episodes, got {episodes}"
        )
    return episodes
