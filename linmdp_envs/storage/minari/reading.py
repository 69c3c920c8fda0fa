"""Reading a local Minari dataset.

`minari.load_dataset` may call `gym.make` on the dataset's spec, which imports whatever that names.
So the storage is opened directly, and only once it is known to state its own spaces.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from linmdp_envs import checks
from linmdp_envs.storage import episodes
from linmdp_envs.storage.metadata import labels_in
from linmdp_envs.storage.minari.library import (
    ARRAY_SPACES,
    OUR_METADATA,
    PROPENSITY_INFO,
    STEP_INFO,
    library,
)
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Transitions

#: Minari validates nothing, so damage shows as whichever of these it runs into.
_DAMAGE = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError)


@dataclass(frozen=True)
class Recording:
    """A dataset's rows, whose states are its observations, and what it says of its environment."""

    rows: Rows
    observation_space: gym.Space[Any]
    env_id: str | None
    kwargs: dict[str, Any]
    wrappers: tuple[str, ...]

    def place(self, row: int) -> str:
        episode = np.arange(len(self.rows)) if self.rows.episode is None else self.rows.episode
        return f"episode {episode[row]}, transition {episodes.positions(episode)[row]}"


def read(folder: Path) -> Recording:
    try:
        storage = _storage(folder / "data")
        spec = json.loads(storage.metadata.get("env_spec") or "{}")
        return Recording(
            _rows(storage),
            storage.observation_space,
            spec.get("id") and str(spec["id"]),
            dict(spec.get("kwargs") or {}),
            tuple(str(wrapper["name"]) for wrapper in spec.get("additional_wrappers", ())),
        )
    except _DAMAGE as error:
        raise ValueError(f"it is not a whole Minari dataset ({error!r})") from error


def _storage(folder: Path) -> Any:
    storages = library().dataset.minari_storage.MinariStorage
    metadata = storages.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError("its metadata do not state its observation_space and action_space")
    checks.one_of("its data_format", metadata["data_format"], ["hdf5"])
    storage = storages.read(folder)
    space = storage.observation_space
    if not isinstance(storage.action_space, gym.spaces.Discrete):
        raise ValueError(f"its actions must be Discrete, got {storage.action_space}")
    if not space.is_np_flattenable:
        raise ValueError(f"its observations must have a fixed size, got {space}")
    flattened = 0 if isinstance(space, ARRAY_SPACES) else 8 * gym.spaces.flatdim(space)
    size = max(_stored_bytes(folder / "main_data.hdf5"), flattened * storage.total_steps)
    # Each observation is kept twice: as a state, and as a next state.
    checks.fits_in_memory("unpacking it", 2 * size)
    return storage


def _stored_bytes(path: Path) -> int:
    import h5py

    sizes: list[int] = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _rows(storage: Any) -> Rows:
    recorded = list(storage.get_episodes(range(storage.total_episodes)))
    runs = [_tuples(episode, storage.observation_space) for episode in recorded]
    if not runs or sum(map(len, runs)) != storage.total_steps:
        raise ValueError(f"it is empty, or does not hold the {storage.total_steps} steps it states")
    data, labels = Transitions.concatenate(runs), labels_in(storage.metadata.get(OUR_METADATA, {}))
    cut = np.concatenate([episode["truncations"] for episode in recorded]).astype(np.bool_)
    data.outcome = episodes.from_gymnasium_flags(
        data.step, data.terminated, cut & (not labels["stationary"])
    )
    chances: list[Any] = [(episode["infos"] or {}).get(PROPENSITY_INFO) for episode in recorded]
    episode = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    return Rows(
        data,
        episode=None if len(runs) == len(data) else episode,
        propensity=None if chances[0] is None else np.concatenate([x[1:] for x in chances]),
        **labels | {"one_flag": False},
    )


def _tuples(episode: dict[str, Any], space: gym.Space[Any]) -> Transitions:
    seen, length = episode["observations"], len(episode["actions"])
    if not isinstance(space, ARRAY_SPACES):
        each = iterate(batch_space(space), seen)
        seen = np.array([gym.spaces.flatten(space, observation) for observation in each])
    steps = (episode["infos"] or {}).get(STEP_INFO, np.arange(length + 1))
    lengths = {len(episode[name]) for name in ("rewards", "terminations", "truncations")}
    if lengths | {len(seen) - 1, len(steps) - 1} != {length}:
        raise ValueError(
            f"episode {episode['id']} has {length} actions, so it needs as many rewards, "
            f"terminations and truncations, and {length + 1} observations"
        )
    ended = episode["terminations"].astype(np.bool_)
    return Transitions(
        steps[:-1], seen[:-1], episode["actions"], episode["rewards"], seen[1:], ended
    )
