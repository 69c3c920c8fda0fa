"""Comparing what comes out of a user's wrappers with what the model did.

An audit can show that a wrapper changes the MDP, but never that it does not.
"""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs.arrays import Bools, at_step
from linmdp_envs.environments.env import ModelEnv
from linmdp_envs.environments.wrappers import FeatureObservation
from linmdp_envs.environments.wrapping import (
    Env,
    suspects,
    wrappers_of,
)
from linmdp_envs.exact.planning import solve

_TRIAL_EPISODES = 100


def spare_of(env: Env) -> Env:
    """The suspect layers of `env`, to play on outside a run: a deep copy, or else themselves."""
    layers = suspects(env)
    # A copy would still call the original's own functions, or lose an EzPickle's later settings.
    if any(vars(x).keys() & {"reset", "step"} or isinstance(x, gym.utils.EzPickle) for x in layers):
        return layers[0]
    try:
        return copy.deepcopy(layers[0])
    except Exception:  # Open files, locks and generators refuse with errors of many kinds.
        return layers[0]


def try_out(env: Env, allowed: Bools | None = None) -> None:
    """Audit episodes of optimal and of uniform play, in turn, among any `allowed` (H, S, A)."""
    core: Any = env.unwrapped
    best: Any = solve(core.mdp, available=allowed).policy
    audit, rng = Audit(env, core), np.random.default_rng(0)
    for episode in range(_TRIAL_EPISODES):
        audit.reset(env.reset(seed=None if episode else 0)[0])
        for h in range(core.mdp.horizon):
            if episode % 2:
                mask = 1 if allowed is None else at_step(allowed, h)[core.state]
                action = int(np.argmax(mask * rng.random(core.mdp.n_actions)))
            elif isinstance(best, np.ndarray):
                action = int(best[h, core.state])
            else:
                action = int(best.probabilities(h, np.append(core.state, h)[None]).argmax())
            observation, reward, terminated, truncated, _ = env.step(action)
            audit.step(h, action, observation, float(reward), bool(terminated or truncated))


def check_unchanged(env: Env) -> None:
    """Refuse wrappers that are seen to change the model."""
    if suspects(env):
        try_out(spare_of(env))


class Audit:
    """Follows the episodes that are played on `env`, and raises at the first difference."""

    def __init__(self, env: Env, core: ModelEnv) -> None:
        self._core, self._mdp = core, core.mdp
        self._calls, self._state = core.calls, core.state
        self._as_features = [x for x in wrappers_of(env) if isinstance(x, FeatureObservation)]

    def reset(self, observation: Any) -> None:
        self._check_move(0, observation)

    def step(self, h: int, action: int, observation: Any, reward: float, ended: bool) -> None:
        true_action, true_reward = self._check_move(h + 1, observation)
        if ended != (h + 1 == self._mdp.horizon):
            raise _changed("when episodes end")
        if action != true_action:
            raise _changed("actions")
        if reward != true_reward:
            raise _changed("rewards")

    def _check_move(self, h: int, observation: Any) -> tuple[int, float]:
        core = self._core
        self._calls += 1
        if core.mdp is not self._mdp:
            raise _changed("the model")
        if core.latest is None or (core.h, core.calls) != (h, self._calls):
            raise _changed("the number of steps or resets")
        action, reward, shown, before, after = core.latest
        if self._as_features:
            shown = self._as_features[0].inputs(h, np.array([shown]))[0]
        pairs = [
            (observation, shown),
            (core.state, after),
            (before if h else self._state, self._state),
        ]
        if not all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs):
            raise _changed("states")
        self._state = after
        return action, reward


def _changed(what: str) -> ValueError:
    return ValueError(
        f"a wrapper changes {what}, so the model no longer describes what is played, and its "
        "scores and logs would be wrong; remove it, or pass monte_carlo=True to run for estimates"
    )
