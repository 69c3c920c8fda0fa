"""The rows of a log as a DataFrame, in the form that `reading` takes back."""

import math
from typing import Any

import numpy as np
import pandas as pd

from linmdp_envs.storage import episodes
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome


def to_frame(rows: Rows, one_flag: bool) -> pd.DataFrame:
    data = rows.tuples
    arrays: dict[str, Any] = {
        "episode": rows.episode,
        "step": None if rows.stationary else data.step,
        "state": data.state,
        "action": data.action,
        "reward": data.reward,
        "next_state": data.next_state,
        **_flags(rows, one_flag),
        "propensity": rows.propensity,
        "observation": rows.observation,
        "next_observation": rows.next_observation,
    }
    named = {"state": rows.state_names, "next_state": rows.state_names, "action": rows.action_names}
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if array is None:
            continue
        if names := named.get(name):
            columns[name] = pd.Categorical.from_codes(array, pd.Index(names))
        elif array.ndim == 1:
            columns[name] = array
        else:
            flat = array.reshape(len(array), math.prod(array.shape[1:]))
            columns |= {f"{name}_{index}": entry for index, entry in enumerate(flat.T)}
    frame = pd.DataFrame(columns)
    for name in columns if data.lacks_next.any() else ():
        if not name.startswith("next_state"):
            continue
        whole = frame[name].dtype == np.int64
        frame[name] = (frame[name].astype("Int64") if whole else frame[name]).mask(data.lacks_next)
    return frame


def _flags(rows: Rows, one_flag: bool) -> dict[str, Any]:
    data = rows.tuples
    terminated: Any = data.ended(None)
    if (unknown := data.outcome == Outcome.UNKNOWN).any():
        if rows.episode is not None:
            unflagged = Outcome.UNKNOWN * episodes.last_rows(rows.episode)
            if np.array_equal(data.outcome, unflagged):
                return {}
        terminated = np.where(unknown, "unknown", terminated.astype(object))
    truncated = None if one_flag else data.outcome == Outcome.TIMED_OUT
    return {"terminated": terminated, "truncated": truncated}
