"""Loading a log, in the format that its name implies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.data import endings
from linmdp_envs.data.bundled import bundled_path, list_datasets
from linmdp_envs.data.consistency import decoded
from linmdp_envs.data.dataset import FORMAT, VERSION, Dataset
from linmdp_envs.data.generate import checked_nu
from linmdp_envs.data.origin import Origin, Provenance, is_ours, make_ours, without_rendering
from linmdp_envs.environments.wrapping import HARMLESS_WRAPPERS, Env
from linmdp_envs.storage import episodes, minari
from linmdp_envs.storage.archive import parsed, read_archive, reading
from linmdp_envs.storage.atomic import PathLike, path_text
from linmdp_envs.storage.rows import REQUIRED, Labels, Rows, checked_names, well_formed
from linmdp_envs.transitions import Outcome, is_indexed, outcome_of

MINARI_PREFIX = "minari:"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class _Contents:
    #: Damage to a zip file's directory can hide a member, which no checksum would show.
    arrays: list[str]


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
        data = unpacked(*read_archive(path, FORMAT, VERSION), stops)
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
    rows, nu = endings.with_stops(_stored_rows(metadata, arrays), stops), arrays.get("nu")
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


def _stored_rows(metadata: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Rows:
    """Each version only added arrays and keys. Before version 3, two flags stood for `outcome`."""
    if missing := {*REQUIRED, "terminated", *parsed(_Contents, metadata).arrays} - arrays.keys():
        raise ValueError(f"it lacks the arrays {sorted(missing)}")
    flagged = {"outcome": outcome_of(arrays["terminated"], arrays.get("truncated"))}
    rows = well_formed(Rows.of(flagged | arrays, parsed(Labels, metadata)))
    if arrays.keys() & {"outcome", "truncated"}:
        return rows
    # Of a table with no flags, only rows without a next state were stored as `terminated`.
    data, unknown = rows.tuples, rows.tuples.lacks_next
    if rows.episode is not None and not (metadata.get("environment") or data.terminated.any()):
        unknown = episodes.last_rows(rows.episode)
    outcome = np.where(unknown, Outcome.UNKNOWN, data.outcome)
    return replace(rows, one_flag=True).with_columns(outcome=outcome)


def _from_minari(folder: Path, env: Env | None, known: Provenance, names: Any) -> Dataset:
    recording, claim = minari.read(folder), None
    if recording.env_id:
        claim = Origin(recording.env_id, without_rendering(recording.kwargs), None)
    wrapped = set(recording.wrappers) - {kind.__name__ for kind in HARMLESS_WRAPPERS}
    if env is None and is_ours(recording.env_id) and not wrapped:
        env = make_ours(recording.env_id, recording.kwargs)
    elif env is not None and claim and not known.approximate:
        claim.check_claim(env)
    rows, up_to_features = decoded(recording.rows, recording.observation_space, env)
    known = replace(known, claimed=claim, approximate=known.approximate or up_to_features)
    return Dataset.adopted(replace(rows, **names), env, known, recording.place)
