"""Two ways to play episodes: through the user's environment, or in batches on its simulator.

Both use random numbers in the same order, so a wrapper that only watches changes no episode
(unless rewards or observations are noisy).
"""

from typing import Any

import numpy as np

from linmdp_agents.loop.deployment import Deployment
from linmdp_agents.loop.task import Task
from linmdp_envs import LinearMDP, Outcome, Transitions
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.available import ShownMasks
from linmdp_envs.environments.playing import Player
from linmdp_envs.environments.wrapping import KnownEnv
from linmdp_envs.models.base import Sampler
from linmdp_envs.models.kernels import draw_each


class GymPlayer(Player):
    """Plays the task's environment step by step, and notes the masks that it shows."""

    def __init__(self, task: Task, seed: int | None) -> None:
        super().__init__(task.env, task.features.horizon, seed, task.state_of, task.known)
        available = task.features.available
        self._features = task.features
        self._masks = available if isinstance(available, ShownMasks) else None

    def reset(self) -> None:
        super().reset()
        if self._masks:
            self._masks.note(self.state, self.mask)

    def step(self, action: int) -> tuple[float, bool]:
        reward, ended = super().step(action)
        if self._masks:
            mask = self.mask
            if not ended or np.any(mask):
                self._masks.note(self.state, mask)
        return reward, ended

    def allowed(self, is_playing: bool) -> Bools:
        """(A,): the actions that are allowed now, which between episodes are all."""
        if self._features.available is None or not is_playing:
            return np.ones(self._features.n_actions, np.bool_)
        allowed: Bools = self._features.available(self.h, np.array([self.state]))[0]
        return allowed

    def play(self, deployment: Deployment, played: Ints, action_uniforms: Floats) -> Transitions:
        episodes = []
        for member, uniforms in zip(played.tolist(), action_uniforms.tolist(), strict=True):
            self.reset()
            for h, uniform in enumerate(uniforms):
                if self.step(deployment.action(member, h, self.state, uniform))[1]:
                    break
            episodes.append(self.episode())
        return episodes[0] if len(episodes) == 1 else Transitions.concatenate(episodes)


class BatchPlayer:
    """Plays all episodes at once, as the native vector environment does."""

    def __init__(self, core: KnownEnv, seed: int) -> None:
        self._core = core
        self._simulator: Sampler = core.mdp.simulator
        # This is how `reset(seed=seed)` seeds it, and both players then share one stream.
        self._rng = core.np_random = np.random.default_rng(seed)

    def play(self, deployment: Deployment, played: Ints, action_uniforms: Floats) -> Transitions:
        mdp = self._core.mdp
        uniforms = self._rng.random((len(played), 1 + mdp.horizon, *self._core.uniforms_per_state))
        if deployment.choices is None or not isinstance(mdp, LinearMDP):
            batch = self._step_by_step(deployment, played, uniforms, action_uniforms)
        else:
            batch = mdp.simulator.episodes(deployment.choices, played, uniforms, action_uniforms)
        if self._core.reward_noise and batch.reward is not None:
            batch.reward += self._core.reward_noise * self._rng.standard_normal(len(batch))
        return batch

    def draws(self, episodes: int) -> tuple[Floats, Floats]:
        """The uniform numbers and reward noise of a finite model's episodes, if played singly."""
        horizon, deviation = self._core.mdp.horizon, self._core.reward_noise
        if not deviation:
            return self._rng.random((episodes, 1 + horizon)), np.zeros((episodes, horizon))
        uniforms, noise = np.empty((episodes, 1 + horizon)), np.empty((episodes, horizon))
        for episode in range(episodes):
            self._rng.random(out=uniforms[episode])
            self._rng.standard_normal(out=noise[episode])
        return uniforms, deviation * noise

    def _step_by_step(
        self, deployment: Deployment, played: Ints, uniforms: Floats, action_uniforms: Floats
    ) -> Transitions:
        groups = {member: np.flatnonzero(played == member) for member in set(played.tolist())}
        chances = np.empty((len(played), deployment.n_actions))
        states = self._simulator.starts(uniforms[:, 0])
        shown, actions, rewards = [self._show(0, states)], [], []
        for h in range(action_uniforms.shape[1]):
            for member, rows in groups.items():
                chances[rows] = deployment.probabilities(member, h, shown[h][rows])
            actions.append(draw_each(chances, action_uniforms[:, h].copy()))
            states, paid = self._simulator.step(h, states, actions[h], uniforms[:, 1 + h].copy())
            rewards.append(paid)
            shown.append(self._show(h + 1, states))
        return as_episodes(shown, actions, rewards)

    def _show(self, h: int, states: States) -> States:
        sensor = self._core.sensor
        return sensor.observe(h, states, self._rng) if sensor else states


def as_episodes(states: list[States], actions: list[Ints], rewards: list[Floats]) -> Transitions:
    """Episodes that were played side by side, from the columns of each of their steps."""
    step = np.tile(np.arange(len(actions)), len(states[0]))
    columns: list[Any] = [states[:-1], actions, rewards, states[1:]]
    rows = (np.stack(x, axis=1).reshape(len(step), *x[0].shape[1:]) for x in columns)
    return Transitions(step, *rows, outcome=Outcome.TIMED_OUT * (step == len(actions) - 1))
