"""What the observations of a Minari dataset mean in an environment, coming in and going out."""

from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Ints, States
from linmdp_envs.data.origin import Origin, is_ours, make_ours, without_rendering
from linmdp_envs.environments.wrapping import HARMLESS_WRAPPERS, Env, KnownEnv, modelled
from linmdp_envs.features import FiniteFeatures
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.storage.minari.reading import Recording
from linmdp_envs.storage.minari.writing import Interface
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome


def claim_of(recording: Recording) -> Origin | None:
    if not recording.env_id:
        return None
    return Origin(recording.env_id, without_rendering(recording.kwargs), None)


def own_environment(recording: Recording) -> Env | None:
    """The linmdp environment that a dataset names, unless wrappers may have changed it."""
    wrapped = set(recording.wrappers) - {kind.__name__ for kind in HARMLESS_WRAPPERS}
    if wrapped or not is_ours(recording.env_id):
        return None
    return make_ours(recording.env_id, recording.kwargs)


def decoded(recording: Recording, env: Env | None) -> tuple[Rows, bool]:
    """The rows as agents see them, and whether their states are known only up to their features."""
    rows, space = recording.rows, recording.observation_space
    base, data = None if env is None else modelled(env), rows.tuples
    if base and _shows_features(data.state, base):
        if isinstance(base.mdp, ContinuousMDP):
            raise ValueError(
                "the log was recorded through FeatureObservation, from which a continuous model's "
                "states cannot be recovered: record the environment's own observations"
            )
        return _from_features(rows, base)
    pairs = isinstance(space, gym.spaces.MultiDiscrete) and data.state.shape[1:] == (2,)
    paired = pairs and bool((data.next_state[:, 0] == data.state[:, 0] + 1).all())
    if paired and (base or env is None):
        step, state = data.state.T.copy()
        rows = rows.with_tuples(step=step, state=state, next_state=data.next_state[:, 1].copy())
    elif base is None or isinstance(base.feature_map, FiniteFeatures):
        return rows, False
    # A linmdp environment calls its horizon terminated, so its flags do not tell a clock's ending.
    if not rows.stationary:
        rows = rows.with_tuples(outcome=Outcome.DONE * (data.outcome == Outcome.ENDED))
    return rows, False


def interface(env: Env | None, origin: Origin | None) -> Interface:
    if env is not None:
        base = modelled(env)
        env = base or env
        paired = base is not None and isinstance(base.feature_map, FiniteFeatures)
        return Interface(env.spec, env.observation_space, env.action_space, paired)
    if origin is None or origin.model is None or origin.model.sensor or not origin.model.shape[1]:
        raise ValueError("Minari needs the spaces of this log's environment: pass it as env")
    horizon, n_states, n_actions = origin.model.shape
    pairs = gym.spaces.MultiDiscrete([horizon + 1, n_states])
    return Interface(None, pairs, gym.spaces.Discrete(n_actions), shows_steps=True)


def _shows_features(observations: States, env: KnownEnv) -> bool:
    """Whether these are what `FeatureObservation` shows: features, then a one-hot step."""
    features = env.feature_map
    if observations.shape[1:] != (features.flat_dim + features.horizon + 1,):
        return False
    clocks = observations[:, features.flat_dim :]
    return bool(np.isin(clocks, (0, 1)).all() and (clocks.sum(axis=1) == 1).all())


def _from_features(rows: Rows, env: KnownEnv) -> tuple[Rows, bool]:
    data, features = rows.tuples, env.feature_map
    step = data.state[:, features.flat_dim :].argmax(axis=1)
    # Once the episode is over, the wrapper shows no features.
    has_next = step + 1 < features.horizon
    state: States = data.state[:, : features.flat_dim]
    following = np.where(has_next[:, None], data.next_state[:, : features.flat_dim], state)
    twins = False
    if isinstance(features, FiniteFeatures):
        shown = np.concatenate([state, following])
        numbers, twins = _numbers(np.append(step, step + has_next), shown, features)
        state, following = np.split(numbers, 2)
    rows = rows.with_tuples(step=step, state=state, next_state=following, has_next=has_next)
    return rows.with_tuples(outcome=Outcome.TIMED_OUT * ~has_next), twins


def _numbers(step: Ints, shown: States, features: FiniteFeatures) -> tuple[Ints, bool]:
    """The first state with each row's features, and whether any row fits several."""
    checks.fits_in_memory("listing the features", 16 * features.n_states * features.flat_dim)
    numbers, twins = np.empty(len(step), np.int64), False
    for h in np.unique(step).tolist():
        listed = features.flat(h, np.arange(features.n_states)).astype(np.float32)
        states_with: dict[Any, list[int]] = {}
        for state, row in enumerate(listed):
            states_with.setdefault(row.tobytes(), []).append(state)
        for at in np.flatnonzero(step == h):
            if not (fitting := states_with.get(shown[at].astype(np.float32).tobytes())):
                raise ValueError(
                    f"the log belongs to another environment: no state has its features at step {h}"
                )
            numbers[at], twins = fitting[0], twins or len(fitting) > 1
    return numbers, twins
