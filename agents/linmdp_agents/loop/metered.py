"""The side of the loop that agents hold. Nothing public here leads to a model or an environment."""

import copy
from contextlib import AbstractContextManager
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.loop.deployment import Deployment
from linmdp_agents.loop.interface import Loop, SideBySide
from linmdp_agents.loop.meter import HoldsMeter, Meter
from linmdp_agents.loop.players import as_episodes
from linmdp_agents.loop.unscored import UnscoredEnv, unscored_envs
from linmdp_envs import LinearMDPEnv, Transitions, checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.environments.env import features_at
from linmdp_envs.environments.vector import LinearVectorEnv
from linmdp_envs.policies import PolicyLike


class MeteredEnv(HoldsMeter, gym.Env[Any, int]):
    """Every ending is `terminated`. Info is empty, unless only some actions are allowed."""

    def __init__(self, meter: Meter, rng: np.random.Generator) -> None:
        self._meter, self._shows_step = meter, meter.task.shows_step
        self.feature_map = meter.task.features
        self.observation_space = copy.deepcopy(meter.task.codec.state_space)
        self.action_space = gym.spaces.Discrete(self.feature_map.n_actions)  # type: ignore[assignment]
        self.action_space.seed(int(rng.integers(2**31)))
        self._h = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. The run's own seed, not this one, decides what happens in it."""
        super().reset(seed=seed)
        state, self._h = self._meter.reset(), 0
        return self._observation(state), self._info()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = self._meter.allowed_instead(action)
        state, reward, ended = self._meter.step(action)
        self._h += 1
        return self._observation(state), reward, ended, False, self._info(action=action)

    def action_masks(self) -> Bools:
        """(A,): the actions that are allowed now."""
        return self._meter.allowed_now()

    def _info(self, **more: int) -> dict[str, Any]:
        if self.feature_map.available is None:
            return {}
        return {"action_mask": self.action_masks().astype(np.int8), **more}

    def features(self, observation: Any) -> Floats:
        """(A, d): the features of an observation of the current step."""
        if self._shows_step:
            return features_at(self.feature_map, observation)
        h = min(self._h, self.feature_map.horizon - 1)
        return self.feature_map(h, np.asarray(observation)[None]).squeeze(0)

    def _observation(self, state: Any) -> Any:
        if self._shows_step:
            return np.array((self._h, state))
        return np.array(state) if np.ndim(state) else np.asarray(state).item()


class _SingleVector(HoldsMeter):
    """Plays one episode, through all the user's wrappers."""

    num_envs = 1

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def reset(self) -> States:
        return np.array([self._meter.reset()])

    def step(self, actions: Ints) -> tuple[States, Floats, bool]:
        if np.shape(actions) != (1,):
            raise ValueError(f"actions must have shape (num_envs,) = (1,), got {actions!r}")
        state, reward, ended = self._meter.step(self._meter.allowed_instead(actions[0]))
        return np.array([state]), np.array([reward]), ended


class _SimulatedVector(_SingleVector):
    """Plays on the simulator of a model that has no wrappers."""

    def __init__(self, meter: Meter, core: LinearMDPEnv, copies: int) -> None:
        super().__init__(meter)
        self.num_envs, self._copies = copies, LinearVectorEnv(core, copies)
        self._copies.np_random = core.np_random  # The run has seeded it.
        # The episodes under way: their policy, their states so far, and what lay between those.
        self._deployment: Deployment | None = None
        self._states: list[States] = []
        self._actions: list[Ints] = []
        self._rewards: list[Floats] = []
        self._checks_made = 0

    def __getstate__(self) -> dict[str, Any]:
        return {"num_envs": self.num_envs}

    def reset(self) -> States:
        self._meter.require_episode_over("reset")
        if not self._states:
            self._show(self._copies.reset()[0])
        return self._states[0].copy()

    def step(self, actions: Ints) -> tuple[States, Floats, bool]:
        if not self._states:
            raise ValueError("step was called before an episode or after its end: call reset first")
        if self._deployment is None:
            self._deployment = self._meter.begin_batch(self.num_envs)
        if np.shape(actions) == (self.num_envs,):  # Others are for `step` to refuse.
            h, states, rng = len(self._actions), self._states[-1], self._meter.rng
            actions = self._deployment.allowed_instead(h, states, actions, rng)
        observations, rewards, terminated, _, _ = self._copies.step(actions)
        actions = np.array(actions, np.int64)
        self._check(self._deployment, actions)
        self._actions.append(actions)
        self._rewards.append(rewards)
        states, ended = self._show(observations).copy(), bool(terminated[0])
        if ended:
            self._meter.end_batch(as_episodes(self._states, self._actions, self._rewards))
            self._deployment, self._states, self._actions, self._rewards = None, [], [], []
        return states, np.zeros_like(rewards) if self._meter.hide_rewards else rewards.copy(), ended

    def _show(self, observations: States) -> States:
        self._states.append(observations[:, 1] if self._meter.task.shows_step else observations)
        return self._states[-1]

    def _check(self, deployment: Deployment, actions: Ints) -> None:
        """Every action must be possible, but only one copy's, in turn, is tested for its chance.

        Copies may share random numbers, as in SB3's epsilon-greedy play. Each still follows the
        policy, yet together they would fail a test that takes them to be independent.
        """
        if deployment.tables is None:
            return
        h, states = len(self._actions), self._states[-1]
        is_possible = deployment.tables[:, h, states, actions].any(axis=0)
        copy = self._checks_made % self.num_envs if is_possible.all() else is_possible.argmin()
        self._checks_made += 1
        deployment.check(h, int(states[copy]), int(actions[copy]))


class MeteredLoop(HoldsMeter, Loop):
    def __init__(self, meter: Meter, offline: Transitions | None, rng: np.random.Generator) -> None:
        self._meter, self._log, self._env = meter, offline, MeteredEnv(meter, rng)
        self.features, self.rng = meter.task.features, rng

    @property
    def offline(self) -> Transitions | None:
        self._meter.log_used = self._log is not None
        return self._log

    @property
    def played(self) -> int:
        return self._meter.spent

    @property
    def remaining(self) -> int:
        return self._meter.budget - self._meter.spent

    @property
    def counts_steps(self) -> bool:
        return self._meter.counts_steps

    @property
    def has_model(self) -> bool:
        return self._meter.task.known is not None

    @property
    def reward_range(self) -> tuple[float, float]:
        return self._meter.rewards.range

    @property
    def bounds(self) -> Bounds:
        return self._meter.rewards.bounds

    def deploy(self, policy: PolicyLike, episodes: int = 1) -> Transitions:
        if self.counts_steps and not self.remaining:  # Whole episodes have used up this round.
            return self._meter.play(0)
        episodes = checks.integer("episodes", episodes)
        self._meter.announce(policy, episodes)
        return self._meter.play(episodes)

    def prolong(self, episodes: int = 1) -> Transitions:
        return self._meter.play(checks.integer("episodes", episodes))

    @property
    def env(self) -> MeteredEnv:
        return self._env

    def vector_env(self, copies: int) -> SideBySide:
        meter, core = self._meter, self._meter.task.known
        is_many = checks.integer("copies", copies) > 1
        if is_many and meter.plays_in_batches and isinstance(core, LinearMDPEnv):
            return _SimulatedVector(meter, core, int(copies))
        return _SingleVector(meter)

    def unscored_envs(self, copies: int = 1) -> AbstractContextManager[list[UnscoredEnv]]:
        return unscored_envs(self._meter, checks.integer("copies", copies))

    def announce(self, policy: PolicyLike) -> None:
        self._meter.announce(policy)
