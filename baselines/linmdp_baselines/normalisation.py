"""Whether a model was trained under VecNormalize, which SB3 does not save with it.

Its only trace is in private attributes, chiefly `_last_obs` and `_last_original_obs`. Under
VecNormalize they are one observation, after and before normalising. Without it an on-policy model
keeps no original, and a Q-learner keeps the observation of the step before.
"""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from linmdp_envs import ContinuousEnv, FeatureObservation
from linmdp_envs.arrays import Floats
from linmdp_envs.environments.wrapping import Env, modelled, suspects

_TRIAL_STEPS = 1000


def check_statistics(normaliser: object) -> None:
    """Refuse a VecNormalize or a NormalizeObservation that was made anew, and not restored."""
    statistics = vars(normaliser).get("obs_rms", {})
    parts = statistics.values() if isinstance(statistics, dict) else [statistics]
    if any(part.count < 1 for part in parts):
        raise ValueError(
            f"this {type(normaliser).__name__} has seen no observation, so it lacks the statistics "
            "of training: pass the one that the model was trained under, or load it"
        )


def was_trained_raw(model: Any, env: Env) -> bool:
    """Whether the trace shows that there was no VecNormalize. In doubt, it does not."""
    shown, original = _rows(model._last_obs), _rows(model._last_original_obs)
    # The last columns may show the step, as a number or one-hot. Normalising makes them fractions.
    columns = 0
    if core := modelled(env):
        is_plain = isinstance(core, ContinuousEnv) and not suspects(env)
        columns = 1 + core.mdp.horizon if isinstance(env, FeatureObservation) else int(is_plain)
    if columns and shown is not None and (shown[:, -columns:] % 1).any():
        return False
    if original is None or not isinstance(model.observation_space, Box | Dict):
        return True
    if not hasattr(model, "replay_buffer"):
        return shown is not None and np.array_equal(shown, original)
    if shown is not None:
        is_live = model.get_env() is not None and model.replay_buffer.size() > 0
        return is_live or columns > 0 or _could_follow(original, shown, env)
    # Loading with an env drops `_last_obs`. After one whole call of `learn`, the original's step
    # still tells whether it is the last observation or the one before.
    steps = model._n_calls
    is_whole = steps * model.n_envs == model.num_timesteps and not model._num_timesteps_at_start
    return is_whole and columns > 2 and original[:, (steps - 1) % (columns - 1) - columns].all()


def _could_follow(before: Floats, after: Floats, env: Env) -> bool:
    """Whether `after` is a start, or as near to `before` as in steps of uniform play."""
    try:
        env = copy.deepcopy(env)
    except Exception:  # Open files, locks and generators refuse with errors of many kinds.
        return False
    env.action_space.seed(0)
    starts = [_rows(env.reset(seed=seed)[0], 1) for seed in range(30)]
    seen, moves = [starts[-1]], []
    for _ in range(_TRIAL_STEPS):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        moves.append(np.abs(_rows(observation, 1) - seen[-1]))
        seen.append(_rows(env.reset()[0] if terminated or truncated else observation, 1))
    # Trained play goes where uniform play does not, so both ranges are doubled.
    reach, spread, rows = 2 * np.max(moves, axis=0), np.ptp(starts, axis=0), np.concatenate(seen)

    def follows(before: Floats, after: Floats) -> Any:
        is_start = (np.abs(after - np.mean(starts, axis=0)) <= spread + 1e-6).all(axis=1)
        return is_start | (np.abs(after - before) <= reach).all(axis=1)

    # Where steps are so large that normalised observations would pass too, nothing is shown.
    normalised = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-8)
    return bool(follows(before, after).all() and follows(rows, normalised).mean() < 0.05)


def _rows(observations: Any, n: int | None = None) -> Any:
    """(n, k) numbers from a batch of arrays or dicts, or with n = 1 from a single one."""
    if isinstance(observations, dict):
        return np.hstack([_rows(observations[key], n) for key in sorted(observations)])
    if observations is None:
        return None
    return np.array(observations, np.float64).reshape(n or len(observations), -1)
