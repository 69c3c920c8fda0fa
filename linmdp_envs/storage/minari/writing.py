"""Writing a log as a local Minari dataset."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import concatenate, create_empty_array

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Ints, States
from linmdp_envs.storage import episodes
from linmdp_envs.storage.metadata import labels_of
from linmdp_envs.storage.minari.library import (
    ARRAY_SPACES,
    OUR_METADATA,
    PROPENSITY_INFO,
    STEP_INFO,
    folder_of,
    library,
)
from linmdp_envs.storage.rows import Rows


class Interface(NamedTuple):
    """What Minari keeps of an environment."""

    spec: EnvSpec | None
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    #: Whether observations are the pairs (h, s) of a linmdp environment.
    shows_steps: bool


def write(
    rows: Rows, dataset_id: str, interface: Interface, metadata: dict[str, str], max_episodes: int
) -> Path:
    minari, target = library(), folder_of(dataset_id)
    if target.exists():
        raise ValueError(f"the Minari dataset {dataset_id} exists already, in {target}")
    if rows.tuples.reward is None:
        raise ValueError("Minari needs rewards, and this log has none")
    if rows.tuples.lacks_next.any():
        raise ValueError("Minari needs each episode's last state, which this log lacks: save it")
    first_rows = _first_rows(rows)
    if first_rows.sum() > checks.integer("max_episodes", max_episodes):
        raise ValueError(
            f"the log has {first_rows.sum():,} episodes, counting each independent tuple as one, "
            f"and max_episodes is {max_episodes:,}; Minari takes about 14 KB for each"
        )
    spec, observation_space, action_space, _ = interface
    # Minari cannot overwrite, so the remains of a failed export would block the next.
    with tempfile.TemporaryDirectory(prefix=".", dir=minari.storage.get_dataset_path()) as scratch:
        draft = Path(scratch, "dataset")
        draft.mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", observation_space, action_space, spec, jpeg_encoding=False
        )
        identity = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        storage.update_metadata({**identity, **metadata, OUR_METADATA: labels_of(rows)})
        storage.update_episodes(_buffers(rows, first_rows, interface))
        namespace = dataset_id.rpartition("/")[0]
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        return draft.rename(target)


def _first_rows(rows: Rows) -> Bools:
    if rows.episode is None:
        return np.ones(len(rows), np.bool_)
    return episodes.changes(rows.episode) | episodes.starts(rows.seen)


def _buffers(rows: Rows, first_rows: Bools, interface: Interface) -> Iterator[Any]:
    tuples = rows.seen
    for start, stop in pairwise([*np.flatnonzero(first_rows), len(rows)]):
        run = tuples[start:stop]
        steps = np.append(run.step, run.step[-1] + 1)
        infos: dict[str, Any] = {} if interface.shows_steps else {STEP_INFO: steps}
        if rows.propensity is not None:
            # An episode's first info is that of its reset.
            infos[PROPENSITY_INFO] = np.append(1.0, rows.propensity[start:stop])
        ended = run.ended(None)
        states = np.concatenate([run.state, run.next_state[-1:]])
        yield library().data_collector.EpisodeBuffer(
            observations=_observations(steps, states, interface),
            actions=run.action,
            rewards=run.reward,
            terminations=ended,
            truncations=(run.step == run.step[-1]) & ~ended,
            infos=infos or None,
        )


def _observations(steps: Ints, states: States, interface: Interface) -> Any:
    space = interface.observation_space
    if interface.shows_steps:
        return np.column_stack([steps, states])
    if isinstance(space, ARRAY_SPACES):
        return states
    each = [gym.spaces.unflatten(space, state) for state in states]
    batch: Any = create_empty_array(space, len(each))
    return concatenate(space, each, batch)
