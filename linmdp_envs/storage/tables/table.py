"""Which of a table's columns holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Ints
from linmdp_envs.errors import Argument, ArgumentError
from linmdp_envs.storage.tables.cells import Column

#: These may be vectors, spread over columns such as state_0 and state_1.
_VECTORS = ("state", "next_state", "observation", "next_observation")
OF_A_LOG = (
    "episode",
    "step",
    "action",
    "reward",
    "terminated",
    "truncated",
    "propensity",
    *_VECTORS,
)


@dataclass(frozen=True, eq=False)
class Table:
    """A frame's columns, by our names for them. The frame's index names its rows."""

    frame: pd.DataFrame
    headings: list[str]
    #: The position of each of our columns that the table has; a list of them for a vector.
    found: dict[str, int | list[int]]
    #: Our columns that the user says the table lacks.
    absent: frozenset[str]
    decimal_comma: bool = False

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        names: Sequence[str] = OF_A_LOG,
        columns: Mapping[str, Any] | None = None,
    ) -> Self:
        """`columns` maps our `names` to a heading, to a list of headings or to None."""
        headings, columns = (
            [str(x).strip() for x in frame.columns],
            {} if columns is None else columns,
        )
        found = _given(headings, names, columns)
        keys = ["" if at in _positions(found) else key(x) for at, x in enumerate(headings)]
        for name in names:
            if name not in columns and (at := _by_our_name(keys, name)) is not None:
                found[name] = at
        if "state" not in found and "observation" in found:
            found = {name.replace("observation", "state"): at for name, at in found.items()}
        if "next_state" in names and "next_state" not in {*found, *columns}:
            found |= _paired(headings, found)
        for name in ("state", "action"):
            if name not in found:
                raise ArgumentError(
                    f"the headings {', '.join(headings)[:200]!r} lack the column {name!r}; ",
                    ("name it with ", Argument("columns", {name: ...})),
                )
        return cls(frame, headings, found, frozenset(columns.keys() - found.keys()))

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return name in self.found

    def __getitem__(self, name: str) -> Column:
        return self._at(_positions({name: self.found[name]})[0])

    def part(self, rows: Ints | Bools) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def place(self, row: int) -> str:
        return f"row {self.frame.index[row]}"

    def vector(self, name: str) -> list[Column] | None:
        """The coordinates of a vector, whether it is spread over columns or held in one."""
        if isinstance(found := self.found.get(name), list):
            columns = map(self._at, found)
            return [entry for column in columns for entry in column.entries or [column]]
        return None if found is None else self[name].entries

    @property
    def unused(self) -> list[Column]:
        return [self._at(at) for at in range(len(self.headings)) if at not in self.used]

    @property
    def used(self) -> list[int]:
        return _positions(self.found)

    def lacks(self, name: str) -> bool:
        """Whether one of our columns is neither there nor known to be absent."""
        return name not in self.found and name not in self.absent

    def question(self, name: str, column: Column) -> ArgumentError:
        """Ask whether an unused column is ours, rather than drop it in silence."""
        return ArgumentError(
            f"there is a column {column.heading!r} but none called {name!r}; pass ",
            (Argument("columns", {name: column.heading}), " if it is that, or "),
            (Argument("columns", {name: None}), " if the log has none"),
        )

    def own_headings(self, name: str, size: int) -> tuple[str, ...] | None:
        """The headings of a vector, if each entry has one, and not merely ours with a number."""
        headings = tuple(self.headings[at] for at in _positions({name: self.found[name]}))
        is_ours = all(re.fullmatch(rf"({name}|observation)\d*", key(x)) for x in headings)
        return None if is_ours or len(headings) != size else headings

    def _at(self, position: int) -> Column:
        return Column(self.headings[position], self.frame.iloc[:, position], self.decimal_comma)


def key(heading: str) -> str:
    """Case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]", "", heading).lower()


def _given(headings: list[str], names: Sequence[str], columns: Any) -> dict[str, int | list[int]]:
    if not isinstance(columns, Mapping):
        raise ValueError(
            f"columns must map our names to the table's, as {{'action': 'offer'}} does; "
            f"got {columns!r}"
        )
    found: dict[str, int | list[int]] = {}
    for name, given in columns.items():
        checks.one_of("each key of columns (our name, not the table's)", name, names)
        if isinstance(given, list | tuple) and given:
            if name not in _VECTORS:
                raise ValueError(
                    f"{name} takes one column, not {given!r}. Reshape a table with a column for "
                    "each stage into one with a row for each decision, as pandas.wide_to_long does"
                )
            found[name] = [_position(headings, heading) for heading in given]
        elif given is not None:
            found[name] = _position(headings, given)
    if len(set(taken := _positions(found))) < len(taken):
        raise ValueError(f"columns uses one heading twice: {dict(columns)}")
    return found


def _paired(headings: list[str], found: dict[str, int | list[int]]) -> dict[str, list[int]]:
    """A vector under its own headings, as `to_frame` writes it: x, y, next_x, next_y."""
    free = {x: at for at, x in enumerate(headings) if at not in _positions(found)}
    state = found.get("state", [at for x, at in free.items() if f"next_{x}" in free])
    if isinstance(state, list) and state and all(f"next_{headings[at]}" in free for at in state):
        return {"state": state, "next_state": [free[f"next_{headings[at]}"] for at in state]}
    return {}


def _positions(found: Mapping[str, int | list[int]]) -> list[int]:
    return [at for each in found.values() for at in (each if isinstance(each, list) else [each])]


def _only(keys: list[str], wanted: str, name: str) -> int:
    if keys.count(wanted) > 1:
        raise ValueError(f"the column {name!r} appears more than once")
    return keys.index(wanted)


def _position(headings: list[str], given: object) -> int:
    text, keys = str(given).strip(), [key(heading) for heading in headings]
    if text in headings:
        return _only(headings, text, text)
    if key(text) and key(text) in keys:
        return _only(keys, key(text), text)
    raise ValueError(f"columns names {given!r}, but the headings are {', '.join(headings)[:200]!r}")


def _by_our_name(keys: list[str], name: str) -> int | list[int] | None:
    if key(name) in keys:
        return _only(keys, key(name), name)
    parts = {int(match[1]): x for x in keys if (match := re.fullmatch(key(name) + r"(\d+)", x))}
    if name not in _VECTORS or not parts:
        return None
    return [_only(keys, x, f"{name}_{index}") for index, x in sorted(parts.items())]
