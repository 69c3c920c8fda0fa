"""Playing a user's environment step by step, and comparing its wrappers with the model under them.

An audit can show that a wrapper changes the MDP, but never that it does not.
"""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, at_step
from linmdp_envs.environments.env import ModelEnv
from linmdp_envs.environments.wrapping import Env, FeatureObservation, suspects, wrappers_of
from linmdp_envs.exact.planning import solve
from linmdp_envs.transitions import Outcome, Transitions

_TRIAL_EPISODES = 100


class Player:
    """Plays by `reset` and `step`, so that every wrapper sees every step. Actions count from 0.

    `state_of` turns an observation into what transitions hold. Given the `audited` environment
    under the wrappers, it raises at the first step that differs from that one's.
    """

    def __init__(
        self,
        env: Env,
        horizon: int,
        seed: int | None,
        state_of: Callable[[Any], Any],
        audited: ModelEnv | None = None,
    ) -> None:
        self._env, self._horizon, self._seed, self._state_of = env, horizon, seed, state_of
        self._first_action = int(env.action_space.start)  # type: ignore[attr-defined]
        self._audit = _Audit(env, audited) if audited else None
        self._rows: list[tuple[Any, ...]] = []
        self.observation: Any = None
        self.state: Any = None
        # Many environments say `terminated` at their time limit. At the horizon that counts as an
        # ending only once this environment has been seen to time out without saying it.
        self._terminated_is_trusted = False

    @property
    def h(self) -> int:
        return len(self._rows)

    @property
    def mask(self) -> Any:
        """The actions that the environment now allows, or None if it does not say."""
        return mask_of(self._env, self._info)

    def reset(self) -> None:
        self.observation, self._info = started(self._env, self._seed)
        self._seed, self._rows = None, []
        if self._audit:
            self._audit.reset(self.observation)
        self.state = self._state_of(self.observation)

    def step(self, action: int) -> tuple[float, bool]:
        """The reward, and whether the episode is over."""
        h = self.h
        if len(step := self._env.step(action + self._first_action)) != 5:
            raise ValueError(
                "env.step must return (observation, reward, terminated, truncated, info), as in "
                f"Gymnasium; got {len(step)} values"
            )
        self.observation, paid, terminated, truncated, self._info = step
        if type(paid) not in (float, int):  # From a Box observation, it is often an array.
            paid = np.asarray(paid, np.float64).squeeze()[()]
        reward = checks.number("a reward", paid)
        ended = bool(terminated or truncated)
        if self._audit:
            self._audit.step(h, action, self.observation, reward, ended)
        if h + 1 == self._horizon:
            self._terminated_is_trusted |= bool(truncated or not terminated)
            terminated, ended = terminated and self._terminated_is_trusted, True
        state, self.state = self.state, self._state_of(self.observation)
        outcome = Outcome.TIMED_OUT if ended else Outcome.CONTINUES
        # A model says `terminated` only when its time is up.
        outcome = Outcome.ENDED if terminated and not self._audit else outcome
        self._rows.append((h, state, action, reward, self.state, outcome))
        return reward, ended

    def episode(self) -> Transitions:
        """The steps since the latest reset."""
        *columns, outcome = map(np.array, zip(*self._rows, strict=True))
        return Transitions(*columns, outcome=outcome)


def started(env: Env, seed: int | None) -> tuple[Any, Any]:
    """Reset, and name the fault if the environment was written for the older Gym."""
    rule = "env.reset must take `seed` and return (observation, info), as in Gymnasium"
    try:
        start = env.reset(seed=seed)
    except TypeError as error:
        if "'seed'" not in str(error):
            raise
        raise ValueError(rule) from error
    if not (isinstance(start, tuple | list) and len(start) == 2):
        raise ValueError(f"{rule}; got {start!r}")
    return start[0], start[1]


def mask_of(env: Env, info: Any) -> Any:
    """The allowed actions, as Gymnasium or sb3-contrib show them, or None."""
    if isinstance(info, dict) and "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


def spare_of(env: Env) -> Env:
    """A deep copy of `env` from its outermost suspect layer down, or the original if that fails."""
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
    player = Player(env, core.mdp.horizon, 0, lambda _: None, core)
    rng = np.random.default_rng(0)
    for episode in range(_TRIAL_EPISODES):
        player.reset()
        for h in range(core.mdp.horizon):
            if episode % 2:
                mask = 1 if allowed is None else at_step(allowed, h)[core.state]
                action = int(np.argmax(mask * rng.random(core.mdp.n_actions)))
            elif isinstance(best, np.ndarray):
                action = int(best[h, core.state])
            else:
                action = int(best.probabilities(h, np.append(core.state, h)[None]).argmax())
            player.step(action)


def check_unchanged(env: Env) -> None:
    """Refuse wrappers that are seen to change the model."""
    if suspects(env):
        try_out(spare_of(env))


class _Audit:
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
        has_stayed = _is_same(core.state, after) and (h == 0 or _is_same(before, self._state))
        if not (has_stayed and _is_same(observation, shown)):
            raise _changed("states")
        self._state = after
        return action, reward


def _is_same(ours: Any, theirs: Any) -> bool:
    """As `np.array_equal`, which takes five times as long on a single observation."""
    try:
        return ours is theirs or np.asarray(ours).tolist() == np.asarray(theirs).tolist()
    except ValueError:  # One of them is ragged.
        return False


def _changed(what: str) -> ValueError:
    return ValueError(
        f"a wrapper changes {what}, so the model no longer describes what is played, and its "
        "scores and logs would be wrong; remove it, or pass monte_carlo=True to run for estimates"
    )
