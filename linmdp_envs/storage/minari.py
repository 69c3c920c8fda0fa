"""Logs as local Minari datasets. Minari is optional, and is loaded on first use."""

import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from linmdp_envs import checks
from linmdp_envs.arrays import Bools
from linmdp_envs.features.observations import ARRAY_SPACES, Codec
from linmdp_envs.storage import episodes
from linmdp_envs.storage.archive import parsed
from linmdp_envs.storage.rows import Labels, Rows
from linmdp_envs.transitions import Transitions

#: Where observations do not show the step, an export keeps it in the episode's infos.
_STEP_INFO, _PROPENSITY_INFO = "linmdp_step", "linmdp_propensity"
#: The key of the metadata under which an export keeps the log's labels.
_OUR_METADATA = "linmdp"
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


def folder_of(dataset_id: str) -> Path:
    if not re.fullmatch(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+", str(dataset_id)):
        raise ValueError(
            f"a Minari id must look like 'name-v0' or 'group/name-v0', got {dataset_id!r}"
        )
    return Path(_library().storage.get_dataset_path(dataset_id))


def read(folder: Path) -> Recording:
    try:
        metadata = json.loads((folder / "data" / "metadata.json").read_bytes())
        dataset = _opened(folder / "data", metadata)
        spec = json.loads(metadata.get("env_spec") or "{}")
        return Recording(
            _rows(dataset, parsed(Labels, metadata.get(_OUR_METADATA, {}))),
            dataset.observation_space,
            spec.get("id") and str(spec["id"]),
            dict(spec.get("kwargs") or {}),
            tuple(str(wrapper["name"]) for wrapper in spec.get("additional_wrappers", ())),
        )
    except (*_DAMAGE, FileNotFoundError) as error:
        raise ValueError(f"it is not a whole Minari dataset ({error!r})") from error


def write(
    rows: Rows,
    dataset_id: str,
    env: gym.Env[Any, Any],
    shows_steps: bool,
    facts: dict[str, str],
    max_episodes: int,
) -> Path:
    """`env` gives the spec and spaces. If it `shows_steps`, its observations are pairs (h, s)."""
    minari, target = _library(), folder_of(dataset_id)
    if target.exists():
        raise ValueError(f"the Minari dataset {dataset_id} exists already, in {target}")
    if rows.tuples.reward is None:
        raise ValueError("Minari needs rewards, and this log has none")
    if rows.tuples.lacks_next.any():
        raise ValueError("Minari needs each episode's last state, which this log lacks: save it")
    first_rows = np.ones(len(rows), np.bool_)
    if rows.episode is not None:
        first_rows = episodes.changes(rows.episode) | episodes.starts(rows.seen)
    if first_rows.sum() > checks.integer("max_episodes", max_episodes):
        raise ValueError(
            f"the log has {first_rows.sum():,} episodes, counting each independent tuple as one, "
            f"and max_episodes is {max_episodes:,}; Minari takes about 14 KB for each"
        )
    # `create_dataset_from_buffers` writes in place, and what a failure leaves would block the next
    # export. Only the storage under it can write elsewhere.
    with tempfile.TemporaryDirectory(prefix=".", dir=minari.storage.get_dataset_path()) as scratch:
        (draft := Path(scratch, "dataset")).mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", env.observation_space, env.action_space, env.spec, jpeg_encoding=False
        )
        identity = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        storage.update_metadata({**identity, **facts, _OUR_METADATA: rows.labels})
        storage.update_episodes(_buffers(rows, first_rows, env, shows_steps))
        namespace = dataset_id.rpartition("/")[0]
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        return draft.rename(target)


def _library() -> Any:
    try:
        import minari.namespace
    except ImportError as error:
        raise checks.missing_extra("a Minari dataset", "minari") from error
    return minari


def _opened(folder: Path, metadata: dict[str, Any]) -> Any:
    minari = _library()
    import h5py

    # Without them Minari would call `gym.make` on the spec, which imports whatever that names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError("its metadata do not state its observation_space and action_space")
    checks.one_of("its data_format", metadata["data_format"], ["hdf5"])
    dataset = minari.MinariDataset(folder)
    space = dataset.observation_space
    if not isinstance(dataset.action_space, gym.spaces.Discrete):
        raise ValueError(f"its actions must be Discrete, got {dataset.action_space}")
    if not space.is_np_flattenable:
        raise ValueError(f"its observations must have a fixed size, got {space}")
    flattened = 0 if isinstance(space, ARRAY_SPACES) else 8 * gym.spaces.flatdim(space)
    stored: list[int] = []
    with h5py.File(folder / "main_data.hdf5") as file:
        file.visititems(lambda _, item: stored.append(getattr(item, "nbytes", 0)))
    # Each observation is kept twice: as a state, and as a next state.
    checks.fits_in_memory("unpacking it", 2 * max(sum(stored), flattened * dataset.total_steps))
    return dataset


def _rows(dataset: Any, labels: Labels) -> Rows:
    recorded = list(dataset.iterate_episodes())
    runs = [_tuples(episode, dataset.observation_space) for episode in recorded]
    if not runs or sum(map(len, runs)) != dataset.total_steps:
        raise ValueError(f"it is empty, or does not hold the {dataset.total_steps} steps it states")
    data = Transitions.concatenate(runs)
    cut = np.concatenate([episode.truncations for episode in recorded]).astype(np.bool_)
    data.outcome = episodes.from_gymnasium_flags(
        data.step, data.terminated, cut & (not labels.stationary)
    )
    chances: list[Any] = [(episode.infos or {}).get(_PROPENSITY_INFO) for episode in recorded]
    has_chances = all(x is not None for x in chances)
    episode = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    rows = Rows(
        data,
        episode=None if len(runs) == len(data) else episode,
        propensity=np.concatenate([x[1:] for x in chances]) if has_chances else None,
        **labels.labels,
    )
    return replace(rows, one_flag=False).in_actions(dataset.action_space, data.action)


def _tuples(episode: Any, space: gym.Space[Any]) -> Transitions:
    seen, length = episode.observations, len(episode.actions)
    if not isinstance(space, ARRAY_SPACES):
        seen = Codec(space).states(list(iterate(batch_space(space), seen)))
    steps = (episode.infos or {}).get(_STEP_INFO, np.arange(length + 1))
    lengths = set(map(len, (episode.rewards, episode.terminations, episode.truncations)))
    if lengths | {len(seen) - 1, len(steps) - 1} != {length}:
        raise ValueError(
            f"episode {episode.id} has {length} actions, so it needs as many rewards, "
            f"terminations and truncations, and {length + 1} observations"
        )
    ended = episode.terminations.astype(np.bool_)
    return Transitions(steps[:-1], seen[:-1], episode.actions, episode.rewards, seen[1:], ended)


def _buffers(rows: Rows, first_rows: Bools, env: Any, shows_steps: bool) -> Iterator[Any]:
    tuples, space = rows.seen, env.observation_space
    for start, stop in pairwise([*np.flatnonzero(first_rows), len(rows)]):
        run = tuples[start:stop]
        steps = np.append(run.step, run.step[-1] + 1)
        infos: dict[str, Any] = {} if shows_steps else {_STEP_INFO: steps}
        if rows.propensity is not None:
            # An episode's first info is that of its reset.
            infos[_PROPENSITY_INFO] = np.append(1.0, rows.propensity[start:stop])
        seen: Any = np.concatenate([run.state, run.next_state[-1:]])
        if shows_steps:
            seen = np.column_stack([steps, seen])
        elif not isinstance(space, ARRAY_SPACES):
            each = [gym.spaces.unflatten(space, state) for state in seen]
            batch: Any = create_empty_array(space, len(each))
            seen = concatenate(space, each, batch)
        ended = run.ended(None)
        yield _library().data_collector.EpisodeBuffer(
            observations=seen,
            actions=run.action + env.action_space.start,
            rewards=run.reward,
            terminations=ended,
            truncations=(run.step == run.step[-1]) & ~ended,
            infos=infos or None,
        )
