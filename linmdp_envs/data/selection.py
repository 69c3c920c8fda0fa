"""Taking part of a log and joining logs, in ways that keep nu true."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState

from linmdp_envs import checks
from linmdp_envs.arrays import Ints
from linmdp_envs.data.behaviours import mixed
from linmdp_envs.data.origin import Origin
from linmdp_envs.storage import episodes
from linmdp_envs.storage.rows import EXTRA_COLUMNS, Names, Rows
from linmdp_envs.transitions import Transitions


def tuples_per_step(step: Ints, size: int, random: RandomState) -> Ints:
    """The rows of `size` tuples from each step that has any."""
    by_step = [np.flatnonzero(step == h) for h in np.unique(step)]
    checks.integer("size, in tuples per step,", size, 1, min(map(len, by_step), default=0))
    return np.sort(np.concatenate([random.choice(rows, size, replace=False) for rows in by_step]))


def whole_episodes(episode: Ints, size: int, random: RandomState) -> Ints:
    """The rows of `size` episodes."""
    labels = np.unique(episode)
    checks.integer("size, in episodes,", size, 1, len(labels))
    return np.flatnonzero(np.isin(episode, random.choice(labels, size, replace=False)))


def obstacle(first: Rows, second: Rows, ours: Origin | None, theirs: Origin | None) -> str | None:
    """In words, why two logs with these origins cannot be joined."""
    has_rewards = first.tuples.reward is not None
    if has_rewards != (second.tuples.reward is not None):
        return "only one has rewards; use without_rewards() on it"
    if ours and theirs:
        difference = ours.difference(theirs, rewards=has_rewards)
        if difference or ours.wrappers != theirs.wrappers:
            return f"their environments differ in their {difference or 'wrappers'}"
    elif ours or theirs:
        return "the environment of one is unknown; name it with on(env)"
    if first.seen.state.shape[1:] != second.seen.state.shape[1:]:
        return "their states differ in shape"
    if first.state_columns and set(first.state_columns) != set(
        second.state_columns or first.state_columns
    ):
        return f"their states have the columns {first.state_columns} and {second.state_columns}"
    if first.stationary != second.stationary:
        return "only one has steps"
    for kind in ("state", "action"):
        names = [getattr(rows, f"{kind}_names") for rows in (first, second)]
        if ours and None not in names and names[0] != names[1]:
            return f"they give the environment's {kind}s different names"
        if not ours and names.count(None) == 1:
            return f"only one names its {kind}s; read the other with {kind}_names=[...]"
    return None


def joint_rows(parts: Sequence[Rows]) -> Rows:
    """The parts in a row, with the columns that all of them have, and matched by their names."""
    states = _all_names([part.state_names for part in parts])
    actions = _all_names([part.action_names for part in parts])
    if any(part.observation is None for part in parts):
        parts = [replace(x, tuples=x.seen, observation=None, next_observation=None) for x in parts]
    columns = next(filter(None, (part.state_columns for part in parts)), None)
    tuples = [_renamed(part, states, actions, columns) for part in parts]
    sizes = [part.n_actions or 0 for part in parts]
    reach = max(int(part.action.max(initial=0)) + 1 for part in tuples)
    extras: dict[str, Any] = {
        name: np.concatenate([part.extras[name] for part in parts])
        for name in EXTRA_COLUMNS
        if all(name in part.extras for part in parts)
    }
    if "episode" in extras:
        firsts = [episodes.changes(part.extras["episode"]) for part in parts]
        extras["episode"] = episodes.numbered(np.concatenate(firsts))
    renumbered = (states, actions) != (parts[0].state_names, parts[0].action_names)
    return Rows(
        Transitions.concatenate(tuples),
        state_names=states,
        action_names=actions,
        numbering_is_arbitrary=parts[0].numbering_is_arbitrary or renumbered,
        state_columns=columns,
        n_actions=max(*sizes, reach, len(actions or ())) if any(sizes) else None,
        stationary=parts[0].stationary,
        one_flag=all(part.one_flag for part in parts),
        **extras,
    )


def joint_nu(nus: Sequence[Any], steps: Sequence[Ints]) -> Any:
    """Each log's nu, weighed at each step by its share of the tuples."""
    if any(nu is None for nu in nus):
        return None
    horizon = len(nus[0] if isinstance(nus[0], np.ndarray) else nus[0].visits[0].shares)
    counts = np.array([np.bincount(step, minlength=horizon) for step in steps])
    return mixed(nus, list(counts / counts.sum(axis=0).clip(1)))


def _all_names(lists: Sequence[Names | None]) -> Names | None:
    """The first log's names keep their numbers, and new ones follow."""
    if None in lists:
        return None
    return tuple(dict.fromkeys(name for names in lists for name in names or ()))


def _renamed(
    rows: Rows, states: Names | None, actions: Names | None, columns: Names | None
) -> Transitions:
    def renumbered(numbers: Ints, old: Names | None, new: Names | None) -> Ints:
        if old is None or new is None:
            return numbers
        number_of = {name: number for number, name in enumerate(new)}
        return np.array([number_of[name] for name in old], np.int64)[numbers]

    data = rows.tuples
    if columns and rows.state_columns:
        order = [rows.state_columns.index(heading) for heading in columns]
        data = replace(data, state=data.state[:, order], next_state=data.next_state[:, order])
    return replace(
        data,
        state=renumbered(data.state, rows.state_names, states),
        next_state=renumbered(data.next_state, rows.state_names, states),
        action=renumbered(data.action, rows.action_names, actions),
    )
