"""Loading a log, in the format that its name implies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Ints, States
from linmdp_envs.data import endings
from linmdp_envs.data.behaviours import checked_nu
from linmdp_envs.data.bundled import bundled_path, list_datasets
from linmdp_envs.data.dataset import Dataset
from linmdp_envs.data.origin import Origin, Provenance, is_ours, make_ours, without_rendering
from linmdp_envs.environments.wrapping import HARMLESS_WRAPPERS, Env, KnownEnv, modelled
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.storage import episodes, minari, native
from linmdp_envs.storage.archive import parsed, read_archive, reading
from linmdp_envs.storage.atomic import PathLike, path_text
from linmdp_envs.storage.minari import Recording
from linmdp_envs.storage.rows import Rows, checked_names
from linmdp_envs.transitions import Outcome, is_indexed

MINARI_PREFIX = "minari:"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def load_dataset(
    source: PathLike,
    env: Env | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    first_step: int | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    stops: str | None = None,
    approximate: bool = False,
) -> Dataset:
    """A bundled log by name, an .npz or .csv file, or a Minari dataset: "minari:ID" or its folder.

    With `env`, a log that does not belong to it is refused, unless it is said to be `approximate`.
    `stops` says why episodes stop where the log does not: they "ended", or were "censored".

    The other options are for CSV files. `columns` maps our names to the file's headings: to a list
    of them for a vector, and to None for a column that the log lacks. `first_step` says whether
    steps count from 0 or from 1, and is needed if there is no step 0. `state_names` and
    `action_names` list the names in the order of their numbers, in a Minari dataset too.
    """
    path = _located(path_text("source", source))
    known = Provenance(approximate=checks.flag("approximate", approximate))
    if stops is not None:
        checks.one_of("stops", stops, endings.STOPS)
    names = {"state_names": state_names, "action_names": action_names}
    given = {name: checked_names(name, x) for name, x in names.items() if x is not None}
    if path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        from linmdp_envs.storage.tables import csv_files, logs

        with reading(path):
            rows, place = logs.read(csv_files.read(path, columns=columns), first_step, **given)
            return Dataset.adopted(endings.with_stops(rows, stops), env, known, place)
    if columns is not None or first_step is not None or (given and not path.is_dir()):
        raise ValueError(f"columns, first_step and names apply to CSV files alone, not to {source}")
    with reading(path):
        if path.is_dir():
            return _from_minari(path, env, known, given)
        data = unpacked(*read_archive(path, native.FORMAT, native.VERSION), stops)
    if env is None and approximate:  # It may then be of any environment.
        return Dataset(data._rows, Provenance(data.behaviour, data.seed, approximate=True))
    return data if env is None else data.on(env, approximate=approximate)


def _located(name: str) -> Path:
    if name in list_datasets():
        return bundled_path(name)
    if name.startswith(MINARI_PREFIX):
        return minari.folder_of(name.removeprefix(MINARI_PREFIX))
    if not Path(name).suffix and not Path(name).exists():
        raise ValueError(
            f"{name!r} is neither a file nor a bundled log; those are {', '.join(list_datasets())}"
        )
    return Path(name)


def unpacked(
    metadata: dict[str, Any], arrays: dict[str, NDArray[Any]], stops: str | None = None
) -> Dataset:
    """The log that `Dataset.packed` gave, in this release or an earlier one."""
    rows, nu = endings.with_stops(native.unpacked(metadata, arrays), stops), arrays.get("nu")
    known = parsed(Provenance, metadata)
    origin = known.environment
    if origin and origin.model and not origin.wrappers:
        horizon, n_states, n_actions = shape = origin.model.shape
        checks.fits_in_memory("its model", 16 * math.prod(shape))
        rows.tuples.check(horizon, n_states if is_indexed(rows.tuples.state) else None, n_actions)
        rows = endings.decided(rows, horizon)
        nu = None if nu is None else checked_nu(nu, shape)
        if (
            metadata["version"] == 1
            and rows.tuples.terminated[rows.tuples.step < horizon - 1].any()
        ):
            # Version 1 measured such a sample without its steps in the absorbing state.
            known.coverage.pop("sample_nu", None)
    elif nu is not None:
        raise ValueError("it has a nu, but no model")
    return Dataset(rows, known, nu)


def _from_minari(folder: Path, env: Env | None, known: Provenance, names: Any) -> Dataset:
    recording, claim = minari.read(folder), None
    if recording.env_id:
        claim = Origin(recording.env_id, without_rendering(recording.kwargs), None)
    wrapped = set(recording.wrappers) - {kind.__name__ for kind in HARMLESS_WRAPPERS}
    if env is None and is_ours(recording.env_id) and not wrapped:
        env = make_ours(recording.env_id, recording.kwargs)
    elif env is not None and claim and not known.approximate:
        claim.check_claim(env)
    rows, up_to_features = _decoded(recording, env)
    known = replace(known, claimed=claim, approximate=known.approximate or up_to_features)
    return Dataset.adopted(replace(rows, **names), env, known, recording.place)


def _decoded(recording: Recording, env: Env | None) -> tuple[Rows, bool]:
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
    elif base is None or base.feature_map.n_states is not None:
        return rows, False
    # A linmdp environment calls its horizon terminated, so its flags do not tell a clock's ending.
    ended, cut = (data.outcome == x for x in (Outcome.ENDED, Outcome.TIMED_OUT))
    outcome = episodes.from_gymnasium_flags(rows.tuples.step, ended, cut)
    is_stated = rows.stationary or (outcome == Outcome.TIMED_OUT).any()
    return rows.with_tuples(outcome=outcome if is_stated else Outcome.DONE * ended), False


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
    if features.n_states is not None:
        shown = np.concatenate([state, following])
        numbers, twins = _numbers(np.append(step, step + has_next), shown, features)
        state, following = np.split(numbers, 2)
    rows = rows.with_tuples(step=step, state=state, next_state=following, has_next=has_next)
    return rows.with_tuples(outcome=Outcome.TIMED_OUT * ~has_next), twins


def _numbers(step: Ints, shown: States, features: Any) -> tuple[Ints, bool]:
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
