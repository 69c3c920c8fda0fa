"""The native format, an .npz file that keeps all that a dataset knows. See docs/formats.md.

Each version only added arrays and keys. Before version 3, two flags stood for `outcome`.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from linmdp_envs.arrays import Floats
from linmdp_envs.storage import episodes
from linmdp_envs.storage.archive import compact, parsed
from linmdp_envs.storage.rows import EXTRA_COLUMNS, Labels, Rows, well_formed
from linmdp_envs.transitions import Outcome, Transitions

FORMAT, VERSION = "linmdp dataset", 3
#: The metadata, which are JSON, and the arrays.
Packed: TypeAlias = tuple[dict[str, Any], dict[str, NDArray[Any]]]

_REQUIRED = ("step", "state", "action", "next_state", "terminated")
_TUPLE_COLUMNS = tuple(field.name for field in fields(Transitions))
_FLAGS = ("terminated", "truncated")


@dataclass(frozen=True)
class _Contents:
    #: Damage to a zip file's directory can hide a member, which no checksum would show.
    arrays: list[str]


def packed(rows: Rows, nu: Floats | None, facts: dict[str, Any]) -> Packed:
    """`facts` are JSON, and join the metadata."""
    columns = {name: getattr(rows.tuples, name) for name in _TUPLE_COLUMNS + _FLAGS}
    arrays = {
        name: compact(array) if array.ndim == 1 else array
        for name, array in (columns | rows.extras | {"nu": nu}).items()
        if array is not None
    }
    return {"version": VERSION, "arrays": list(arrays), **rows.labels, **facts}, arrays


def unpacked(metadata: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Rows:
    if missing := {*_REQUIRED, *parsed(_Contents, metadata).arrays} - arrays.keys():
        raise ValueError(f"it lacks the arrays {sorted(missing)}")
    names = _TUPLE_COLUMNS if "outcome" in arrays else _TUPLE_COLUMNS + _FLAGS
    tuples: dict[str, Any] = {name: arrays.get(name) for name in names}
    extras: dict[str, Any] = {name: arrays.get(name) for name in EXTRA_COLUMNS}
    rows = well_formed(Rows(Transitions(**tuples), **extras, **Labels.read(metadata)))
    if not arrays.keys() & {"outcome", "truncated"}:
        has_environment = bool(metadata.get("environment"))
        rows = _with_unknown_stops(replace(rows, one_flag=True), has_environment)
    return rows


def _with_unknown_stops(rows: Rows, has_environment: bool) -> Rows:
    """How an older file holds a table that had no flags.

    Its last rows are `terminated` if they lack a next state, and otherwise no row is.
    """
    data, unknown = rows.tuples, rows.tuples.lacks_next
    if rows.episode is not None and not (has_environment or data.terminated.any()):
        unknown = episodes.last_rows(rows.episode)
    return rows.with_tuples(outcome=np.where(unknown, Outcome.UNKNOWN, data.outcome))
