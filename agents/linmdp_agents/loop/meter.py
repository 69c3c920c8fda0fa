"""The side of the loop that holds the truth: it plays, charges, records and scores."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmdp_agents.loop.deployment import Deployment
from linmdp_agents.loop.interface import Traits
from linmdp_agents.loop.players import BatchPlayer, GymPlayer
from linmdp_agents.loop.record import Record
from linmdp_agents.loop.rewards import KnownRange, RewardRange
from linmdp_agents.loop.scoring import Scorer
from linmdp_agents.loop.task import Task
from linmdp_envs import Transitions
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.environments.env import checked_action
from linmdp_envs.environments.wrapping import is_bare
from linmdp_envs.policies import PolicyLike

#: Called with each deployed policy and the number of episodes played before it.
Watcher = Callable[[PolicyLike, int], object]
#: A long deployment is played in parts of about this many steps, to bound its scratch memory.
_STEPS_AT_ONCE = 2**17


@dataclass
class Meter:
    task: Task
    traits: Traits
    scorer: Scorer
    budget: int
    score_every: int
    env_seed: int
    #: Draws the actions of deployed policies and the members of mixtures.
    rng: np.random.Generator
    watch: Watcher | None
    progress: Callable[[int], object]
    #: Whether the budget is of steps. Where there is a model, it is turned into episodes.
    counts_steps: bool = False

    def __post_init__(self) -> None:
        horizon = self.task.features.horizon
        self._unit, self._units = (1, "steps") if self.counts_steps else (horizon, "episodes")
        self.record = Record(self.task, self.budget * self._unit)
        self.hide_rewards = self.traits.reward_free
        if not self.traits.may_stop_early:
            self.record.check_memory(self.budget * self._unit)
        #: The steps of unscored episodes that have not ended, and so are not yet in the record.
        self.under_way = 0
        self._under_way_at_end: dict[int, int] = {}
        hidden = KnownRange((0.0, 0.0), horizon)
        self.rewards: RewardRange = hidden if self.hide_rewards else self.task.told_of_rewards()
        self.episodes, self.log_used = 0, False
        self.deployed_at = array("q")
        # The score of each stretch of episodes, and its length.
        self._scores, self._stretches = array("d"), array("q")
        self.player: GymPlayer | BatchPlayer
        if self.task.known and is_bare(self.task.env):
            self.player = BatchPlayer(self.task.known, self.env_seed)
            self.gym_player = GymPlayer(self.task, seed=None)
        else:
            self.player = self.gym_player = GymPlayer(self.task, self.env_seed)
        self._policy: PolicyLike | None = None
        self._deployment: Deployment | None = None
        self._awaiting_first_step = False
        #: The policy bound to the episode that the agent is stepping through, if there is one.
        self._bound: Deployment | None = None
        self._is_in_batch = False
        self._next_memory_check = 1 if self.traits.may_stop_early else np.inf

    @property
    def values(self) -> Floats:
        """(episodes,): the score of the policy played in each, or NaN."""
        return np.repeat(self._scores, self._stretches)

    @property
    def spent(self) -> int:
        return self.record.size + self.under_way if self.counts_steps else self.episodes

    @property
    def ended_at(self) -> Ints:
        """(episodes,): the steps that had been played, on all copies, when each episode ended."""
        ends = self.record.ends()
        for episode, steps in self._under_way_at_end.items():
            ends[episode] += steps
        return ends

    def announce(self, policy: PolicyLike, episodes: int = 1) -> None:
        self._deployment = Deployment(policy, self.task, as_tables=self._is_scored(episodes))
        self._policy = policy
        self.deployed_at.append(self.episodes)
        if self.watch:
            self.watch(policy, self.episodes)

    def play(self, episodes: int) -> Transitions:
        """Play whole episodes of the announced policy."""
        self.require_episode_over("deploy")
        self._awaiting_first_step = False
        batch = self._play_steps(episodes) if self.counts_steps else self._play_episodes(episodes)
        return batch.without_rewards() if self.hide_rewards else batch

    def _play_steps(self, steps: int) -> Transitions:
        first_row, horizon = self.record.size, self.task.features.horizon
        while (left := self.budget - self.spent) and self.spent < first_row + steps:
            deployment = self._charge(1)
            uniforms = self.rng.random((1, min(horizon, left)))
            self._keep(self.player.play(deployment, deployment.draw_members(1, self.rng), uniforms))
        return self.record.transitions(first_row)

    def _play_episodes(self, episodes: int) -> Transitions:
        deployment = self._charge(episodes)
        members = deployment.draw_members(episodes, self.rng)
        at_once = _STEPS_AT_ONCE // self.task.features.horizon or 1
        if episodes <= at_once:
            return self._play_part(deployment, members)
        first_row = self.record.size
        for start in range(0, episodes, at_once):
            self._play_part(deployment, members[start : start + at_once])
        return self.record.transitions(first_row)

    def reset(self) -> Any:
        """The first state of the next episode. Asking again does not draw another."""
        self.require_episode_over("reset")
        if not self._awaiting_first_step:
            self.gym_player.reset()
            self._awaiting_first_step = True
        return self.gym_player.state

    def allowed_now(self) -> Bools:
        """(A,): the actions that are allowed in the episode that the agent is stepping through."""
        return self.gym_player.allowed(self._awaiting_first_step or self._bound is not None)

    def allowed_instead(self, action: Any) -> Any:
        """`Deployment.allowed_instead`, in the episode that the agent is stepping through."""
        features, deployment = self.task.features, self._bound or self._deployment
        if not (features.available and deployment):
            return action
        if self.allowed_now()[checked_action(action, features.n_actions)]:
            return action
        h, states = self.gym_player.h, np.array([self.gym_player.state])
        return deployment.allowed_instead(h, states, np.array([action]), self.rng).item()

    def step(self, action: Any) -> tuple[Any, float, bool]:
        """The next state, the reward, and whether the episode is over."""
        action = checked_action(action, self.task.features.n_actions)
        player = self.gym_player
        if self._awaiting_first_step:
            self._bound, self._awaiting_first_step = self._charge(1), False
        if self._bound is None:
            raise ValueError("step was called before an episode or after its end: call reset first")
        self._bound.check(player.h, player.state, action)
        reward, ended = player.step(action)
        if ended := ended or (self.counts_steps and self.spent + player.h == self.budget):
            self._bound = None
            self._keep(player.episode())
        return player.state, 0.0 if self.hide_rewards else reward, ended

    @property
    def plays_in_batches(self) -> bool:
        """Whether there is a model, and none of the user's code that must see each step."""
        return self.player is not self.gym_player

    def begin_batch(self, episodes: int) -> Deployment:
        """Charge for episodes that are stepped through elsewhere, and return their policy."""
        self.require_episode_over("begin more episodes")
        deployment = self._charge(episodes)
        self._is_in_batch, self._awaiting_first_step = True, False
        return deployment

    def end_batch(self, batch: Transitions) -> None:
        self._is_in_batch = False
        self._keep(batch)

    def keep_deployments(self, batch: Transitions, values: list[float]) -> None:
        """Charge for episodes that were played elsewhere, each by a new policy of known value."""
        self.require_episode_over("deploy")
        self._check_budget(len(values))
        self._policy, self._deployment, self._awaiting_first_step = None, None, False
        self.deployed_at.extend(range(self.episodes, self.episodes + len(values)))
        self._scores.extend(values)
        self._stretches.extend([1] * len(values))
        self.episodes += len(values)
        self._keep(batch)

    def keep_unscored(self, episode: Transitions) -> None:
        self.under_way -= len(episode)
        self._under_way_at_end[self.episodes] = self.under_way
        self.episodes += 1
        self._keep(episode)

    def require_episode_over(self, doing: str) -> None:
        if self._bound is not None or self._is_in_batch or self.under_way:
            raise ValueError(f"cannot {doing} in mid-episode: an episode is played to its end")

    def close(self, agent: str) -> None:
        """End the run, after which nothing more can be played."""
        self.require_episode_over("return from learn")
        if self.spent < self.budget and not self.traits.may_stop_early:
            raise ValueError(
                f"{agent} played {self.spent} of its {self.budget} {self._units}; an agent spends "
                "its whole budget, unless it has traits = Traits(may_stop_early=True), or "
                "Traits(plays=False)"
            )
        self.budget = self.spent
        self.record.trim()

    def _is_scored(self, episodes: int) -> bool:
        """Whether a model is to score the next episodes: the first, the last or a checkpoint."""
        start, stop = self.episodes, self.episodes + episodes
        passes_checkpoint = stop // self.score_every > start // self.score_every
        is_due = passes_checkpoint or start == 0 or stop == self.budget
        return is_due and self.task.known is not None

    def _check_budget(self, episodes: int) -> None:
        if (spent := self.spent + episodes) > self.budget:
            raise ValueError(
                f"{episodes} more {self._units} were asked for, but {self.budget - self.spent} "
                f"remain of the budget of {self.budget}"
            )
        if spent >= self._next_memory_check:
            self.record.check_memory(spent * self._unit)
            self._next_memory_check = 1.05 * spent

    def _charge(self, episodes: int) -> Deployment:
        if self._deployment is None or self._policy is None:
            raise ValueError("no policy is announced: call loop.announce(policy) before playing")
        self._check_budget(episodes)
        if self._deployment.value is None and self._is_scored(episodes):
            if self._deployment.choices is None:
                self._deployment = Deployment(self._policy, self.task, as_tables=True)
            self._deployment.value = self.scorer.played(self._deployment)
        self._scores.append(np.nan if self._deployment.value is None else self._deployment.value)
        self._stretches.append(episodes)
        self.episodes += episodes
        return self._deployment

    def _play_part(self, deployment: Deployment, members: Ints) -> Transitions:
        uniforms = self.rng.random((len(members), self.task.features.horizon))
        self._keep(batch := self.player.play(deployment, members, uniforms))
        return batch

    def _keep(self, batch: Transitions) -> None:
        self.record.append(batch)
        self.rewards.note(batch)
        self.progress(self.spent)


class HoldsMeter:
    """What an agent is given. A copy has no meter, since it would be a simulator that is free."""

    _meter: Meter

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_meter"}
