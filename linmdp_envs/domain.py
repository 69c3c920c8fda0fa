"""The steps, states and actions of a problem or a policy, and how two such sets are matched."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from linmdp_envs.arrays import Ints, States

Names = tuple[str, ...]
#: For each column of a state, the names of its categories, or none if it holds numbers. A
#: category's entry in the state is its position among them.
Levels = tuple[Names, ...]
_FEW_CODES, _SPARSE = 1000, 4


@dataclass(frozen=True)
class Domain:
    """Position i of some names names number i. What is None is unknown, or does not apply."""

    horizon: int | None = None
    #: None where states are not numbered.
    n_states: int | None = None
    n_actions: int | None = None
    state_names: Names | None = None
    action_names: Names | None = None
    #: The headings of a vector state's entries, and the shape of one such state.
    state_columns: Names | None = None
    state_shape: tuple[int, ...] = ()
    #: A log shows only some states and actions, so a policy may know of more. A table of rows
    #: may have been typed by hand, and does not say how its names were numbered.
    source: Literal["model", "log", "table"] = "model"
    #: What the environment calls action 0.
    first_action: int = 0
    #: The entry of an observation that shows the step: 0 for pairs (h, s).
    step_at: int | None = None
    #: The observation space. Only Tuples and Dicts need it, and a file holds their `layout`.
    space: Any = field(default=None, compare=False)
    state_levels: Levels | None = None
    #: "state" or "action", if those names are a log's sparse integer codes. The policy then
    #: takes and gives the codes, and only its arrays go by position.
    coded: Names = ()

    @property
    def categories(self) -> dict[str, Names]:
        """By heading, the levels of those columns that have any."""
        pairs = zip(self.state_columns or (), self.state_levels or (), strict=False)
        return {heading: levels for heading, levels in pairs if levels}

    def states(self, observations: Any) -> Any:
        """A batch, with names turned into numbers and a frame's columns taken by heading."""
        if self.state_shape and hasattr(observations, "keys"):
            by_heading = {str(key).strip(): key for key in observations.keys()}  # noqa: SIM118
            unnamed = [f"state_{index}" for index in range(self.state_shape[0])]
            if self.state_columns or by_heading.keys() >= set(unnamed):
                columns = self.state_columns or unnamed
                numbers_of("column", columns, tuple(by_heading))
                return self._vectors(columns, [observations[by_heading[x]] for x in columns])
        if self.state_levels and (given := np.asarray(observations)).dtype.kind in "OU":
            return self._vectors(self.state_columns or (), given.T)
        is_named = self.n_states and "state" not in self.coded
        if is_named and (given := np.asarray(observations)).dtype.kind in "OU":
            names = given.astype(str).ravel().tolist()
            return numbers_of("state", names, self.state_names).reshape(given.shape)
        return observations

    def _vectors(self, headings: Sequence[str], columns: Any) -> States:
        pairs = zip(headings, columns, strict=True)
        return np.stack([self.entries(heading, cells) for heading, cells in pairs], axis=-1)

    def entries(self, heading: str, cells: Any) -> States:
        """One column of some states, as a user has it, in the numbers that a state holds."""
        cells = np.asarray(cells)
        if levels := self.categories.get(heading) or self.state_names:
            texts, which = np.unique(cells.astype(str), return_inverse=True)
            spelt = respelt(tuple(np.char.strip(texts).tolist()), levels)
            return numbers_of(f"{heading!r} value", spelt, levels)[which].reshape(cells.shape)
        if cells.dtype.kind in "mM":
            raise ValueError(f"the column {heading!r} holds times, where the log had numbers")
        try:
            numbers: States = cells if cells.dtype.kind in "iuf" else cells.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the column {heading!r} must hold numbers: {error}") from None
        if (wrong := ~np.isfinite(numbers)).any():
            raise ValueError(f"the column {heading!r} has no finite number in row {wrong.argmax()}")
        return numbers

    def actions(self, given: Sequence[Any]) -> Ints:
        """The numbers of the actions that a rule gives, as the log writes them."""
        names = self.action_names or tuple(map(str, range(self.n_actions or 0)))
        words = {name.lower() for name in names}
        is_flag = (isinstance(x, bool | np.bool_) and str(x).lower() not in words for x in given)
        texts = tuple(str(int(x) if flag else x) for x, flag in zip(given, is_flag, strict=True))
        try:
            return numbers_of("action", respelt(texts, names), names)
        except ValueError as error:
            if self.source != "log":
                raise
            raise ValueError(
                f"in the log, {error}. If the policy's is not misspelt, list it in action_names"
            ) from None

    def observed(self, observation: Any) -> tuple[States, Ints | None, bool]:
        """What an environment shows, as states, their steps if shown, and whether it was one."""
        if isinstance(space := self.space, spaces.Tuple | spaces.Dict):
            batch, single = _unbatched(space, observation)
            return np.array([spaces.flatten(space, x) for x in batch]), None, single
        if isinstance(observation, tuple) and list(map(type, observation[1:])) == [dict]:
            raise ValueError("got reset's pair (observation, info): pass the observation alone")
        if self.source == "table" and self.state_names and "state" not in self.coded:
            observation = np.asarray(observation, str)  # It has no numbering, so 7 is a name.
        states = np.asarray(self.states(observation))
        if self.n_states and (self.step_at == 0 or states.shape[1:] == (2,)):
            if states.shape[-1:] != (2,):
                raise ValueError(f"observations here are pairs (h, s), got shape {states.shape}")
            steps, numbers = states.reshape(-1, 2).T
            return numbers, steps, states.ndim == 1
        single = states.ndim in (0, len(self.state_shape) or int(states.dtype.kind == "f"))
        states = states[None] if single else states
        shown = None if self.step_at is None else states[:, self.step_at].astype(np.int64)
        return states, shown, single

    def joined(self, other: "Domain") -> Self:
        """The domain of a mixture or of two logs. These names keep their numbers."""
        both = vars(other) | self._known()
        for kind in ("state", "action"):
            names = _union(*(getattr(x, f"{kind}_names") for x in (self, other)))
            sizes = [getattr(x, f"n_{kind}s") or 0 for x in (self, other)]
            both |= {f"{kind}_names": names or None, f"n_{kind}s": max(*sizes, len(names)) or None}
        if columns := _union(self.state_columns, other.state_columns):
            levels = tuple(_union(self.categories.get(x), other.categories.get(x)) for x in columns)
            both |= {"state_columns": columns, "state_shape": (len(columns),)}
            both["state_levels"] = levels if any(levels) else None
        both["source"] = other.source if self.source == "model" else self.source
        return type(self)(**both)

    def labels(self, kind: str, policy: "Domain") -> Names | None:
        """A `policy`'s states or actions as this problem spells them; None to match by position."""
        ours, its = (getattr(x, f"{kind}_names") for x in (self, policy))
        if ours and policy.source == "table":
            its = respelt(its or tuple(map(str, range(getattr(policy, f"n_{kind}s")))), ours)
        if ours and its:
            if set(its).isdisjoint(ours):
                raise ValueError(
                    f"the policy and the log share no {kind}: it has names such as {its[0]!r}, "
                    f"and the log such as {ours[0]!r}"
                )
            return tuple(its)
        if its and policy.source == "table" and self.source != "table":
            raise ValueError(
                f"the policy's table names its {kind}s, such as {its[0]!r}, and does not say which "
                "numbers they have here: write numbers in it, or save the policy as .npz"
            )
        if (ours or its) and self.source == "log" and policy.source != "model":
            raise ValueError(
                f"only the {'policy' if its else 'log'} has names for its {kind}s, such as "
                f"{(ours or its)[0]!r}: read both logs with the same {kind}_names=, or pass "
                "policy.table to match by position"
            )
        return None

    def admitting(self, policy: "Domain", actions: Names | None) -> Self:
        """This problem, with what only the policy knows, such as `actions` that a log lacks."""
        known: dict[str, Any] = self._known() | {"coded": self.coded}
        if self.state_columns:
            known["state_levels"] = self.state_levels
        if actions and self.action_names:
            known["action_names"] = _union(self.action_names, actions)
            known["n_actions"] = len(known["action_names"])
        for kind in ("state", "action") if self.source == "log" else ():
            if not getattr(self, f"{kind}_names") and (size := getattr(self, f"n_{kind}s")):
                known[f"n_{kind}s"] = max(size, getattr(policy, f"n_{kind}s") or 0)
        return type(self)(**vars(policy) | known)

    def _known(self) -> dict[str, Any]:
        """The fields that say something, as a `step_at` of 0 does."""
        return {name: x for name, x in vars(self).items() if x or (name, x) == ("step_at", 0)}


def _union(first: Names | None, second: Names | None) -> Names:
    return tuple(dict.fromkeys((*(first or ()), *(second or ()))))


def counted_from(first: int, n_actions: int) -> Names | None:
    """The names of an environment's actions, which need them only if they do not count from 0."""
    return tuple(str(first + a) for a in range(n_actions)) if first else None


def named(numbers: States, names: Sequence[Any] | None) -> States:
    return numbers if names is None else np.array(names, object)[numbers]


def typed(names: Names) -> list[Any]:
    """Names as the flags or numbers that all of them spell, since the text "False" is true."""
    if {name.lower() for name in names} <= {"true", "false"}:
        return [name.lower() == "true" for name in names]
    with suppress(ValueError):
        numbers = [float(name) if "." in name else int(name) for name in names]
        if list(map(str, numbers)) == list(names):
            return numbers
    return list(names)


def recoded(states: States, source: Domain, target: Domain) -> States:
    """States in the columns and categories of another domain. One that it lacks becomes NaN."""
    headings = target.state_columns or ()
    moved = states[:, numbers_of("column", headings, source.state_columns)]
    if not (source.state_levels or target.state_levels):
        return moved
    moved = moved.astype(np.float64)
    for column, heading in zip(moved.T, headings, strict=True):
        old, new = source.categories.get(heading), target.categories.get(heading)
        if old and not new:
            raise ValueError(f"the column {heading!r} has categories in only one of the two logs")
        if new:
            values, which = np.unique(column, return_inverse=True)
            texts = respelt(tuple(old[int(x)] if old else str(x) for x in values), new)
            numbers = {name: number for number, name in enumerate(new)}
            column[:] = np.array([numbers.get(text, np.nan) for text in texts])[which]
    return moved


def columns_of(states: States, domain: Domain) -> dict[str, States]:
    """Vector states by heading, with categories by name."""
    columns = states.reshape(len(states), math.prod(states.shape[1:])).T
    headings = domain.state_columns or [f"state_{index}" for index in range(len(columns))]
    found = dict(zip(headings, columns, strict=True))
    levels = domain.categories.items()
    return found | {x: named(found[x].astype(np.int64), typed(names)) for x, names in levels}


def are_sparse(codes: Ints) -> bool:
    """Whether tables from 0 to the largest of these numbers would be large, and mostly empty."""
    return bool(codes.max() >= _FEW_CODES and codes.max() > _SPARSE * len(np.unique(codes)))


def numbers_of(kind: str, given: Sequence[Any], names: Sequence[str] | None) -> Ints:
    """The numbers of some named states, actions or columns."""
    numbers = {name: number for number, name in enumerate(names or ())}
    for name in given:
        if name not in numbers:
            has = f"are {', '.join(map(repr, names[:8]))}" if names else "are numbered"
            more = " and others" if names and len(names) > 8 else ""
            raise ValueError(f"there is no {kind} {name!r}: the {kind}s {has}{more}")
    return np.array([numbers[name] for name in given], np.int64)


def layout(space: gym.Space[Any] | None) -> dict[str, Any] | None:
    """What flattening needs to know of a space, as JSON; None if it has a part of another kind."""
    match space:
        case spaces.Dict() | spaces.Tuple():
            keys = list(space.keys()) if isinstance(space, spaces.Dict) else None
            parts = [layout(space[key]) for key in keys or range(len(space))]  # type: ignore[index]
            return {"keys": keys, "parts": parts} if all(parts) else None
        case spaces.Discrete():
            return {"n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Box() | spaces.MultiBinary():
            return {"shape": space.shape, "dtype": str(space.dtype)}
    return None


def space_of(layout: dict[str, Any]) -> gym.Space[Any]:
    """A space that flattens observations as that of a `layout` does. Its bounds mean nothing."""
    if "parts" in layout:
        keys, parts = layout["keys"], map(space_of, layout["parts"])
        return spaces.Dict(list(zip(keys, parts, strict=True))) if keys else spaces.Tuple(parts)
    if "shape" in layout:
        return spaces.Box(0, 1, tuple(layout["shape"]), layout["dtype"])
    return spaces.Discrete(**layout) if "n" in layout else spaces.MultiDiscrete(**layout)


def respelt(cells: Names, names: Names) -> Names:
    """Undo what a spreadsheet does to names: it writes TRUE for true, and 7 for 007."""
    forms, exact = Counter(map(_as_saved, names)), set(names)
    originals = {form: name for name in names if forms[form := _as_saved(name)] == 1}
    return tuple(x if x in exact else originals.get(_as_saved(x), x) for x in cells)


def _as_saved(name: str) -> str | float:
    try:
        return float(name)
    except ValueError:
        return unicodedata.normalize("NFC", name).casefold()


def _unbatched(space: gym.Space[Any], observation: Any) -> tuple[list[Any], bool]:
    """One Tuple or Dict observation, a list of them, or a vector environment's batch."""
    if isinstance(observation, list):
        return observation, False
    part, leaf = space, observation
    while isinstance(part, spaces.Tuple | spaces.Dict):
        key: Any = next(iter(part)) if isinstance(part, Mapping) else 0
        part, leaf = part[key], leaf[key]
    if np.shape(leaf) == part.shape:
        return [observation], True
    return list(gym.vector.utils.iterate(gym.vector.utils.batch_space(space), observation)), False
