"""Which of a table's columns holds what."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from linmdp_envs import checks

#: These may be vectors, spread over columns such as state_0 and state_1.
_VECTORS = ("state", "next_state", "observation", "next_observation")
_NAMES = ("episode", "step", "action", "reward", "terminated", "truncated", "propensity", *_VECTORS)
_LIKE_REWARD = ("rewards", "rew", "r")
_LIKE_TERMINATED = ("done", "dones", "terminal", "terminals", "isterminal", "terminations")


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    #: The position of each of our columns that the table has; a list of them for a vector.
    found: dict[str, int | list[int]]
    #: Our columns that the user says the table lacks.
    absent: frozenset[str]

    @classmethod
    def of(cls, headings: Sequence[Hashable], columns: Mapping[str, Any] | None) -> Self:
        """`columns` maps our names to a heading, to a list of headings or to None."""
        if not isinstance(columns, Mapping | None):
            raise ValueError(
                f"columns must map our names to the table's, as {{'action': 'offer'}} does; "
                f"got {columns!r}"
            )
        texts, columns = [str(heading).strip() for heading in headings], columns or {}
        found: dict[str, int | list[int]] = {}
        for name, given in columns.items():
            checks.one_of("each key of columns (our name, not the table's)", name, _NAMES)
            if name in _VECTORS and isinstance(given, list | tuple) and given:
                found[name] = [_position(texts, heading) for heading in given]
            elif given is not None:
                found[name] = _position(texts, given)
        taken = _positions(found)
        if len(set(taken)) < len(taken):
            raise ValueError(f"columns uses one heading twice: {dict(columns)}")
        keys = ["" if at in taken else _key(text) for at, text in enumerate(texts)]
        for name in _NAMES:
            if name not in columns and (at := _by_our_name(keys, name)) is not None:
                found[name] = at
        if "state" not in found and "observation" in found:
            found = {name.replace("observation", "state"): at for name, at in found.items()}
        layout = cls(texts, found, frozenset(columns.keys() - found.keys()))
        layout._check_complete()
        return layout

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(len(self.headings))) - set(_positions(self.found)))

    @property
    def labels(self) -> list[int]:
        """The columns that may hold names, in which 007 is not 7."""
        found = (self.found.get(name) for name in ("episode", "state", "action", "next_state"))
        return [at for at in found if isinstance(at, int)]

    def lacks(self, name: str) -> bool:
        """Whether one of our columns is neither there nor known to be absent."""
        return name not in self.found and name not in self.absent

    def question(self, name: str, at: int) -> ValueError:
        """Ask whether an unused column is ours, rather than drop it in silence."""
        heading = self.headings[at]
        return ValueError(
            f"there is a column {heading!r} but none called {name!r}; pass "
            f"columns={{{name!r}: {heading!r}}} if it is that, or columns={{{name!r}: None}} if "
            "the log has none"
        )

    def _check_complete(self) -> None:
        for name in ("state", "action"):
            if name not in self.found:
                raise ValueError(
                    f"the headings {', '.join(self.headings)[:200]!r} lack the column {name!r}; "
                    f"name it with columns={{{name!r}: ...}}, or remove a title row above them"
                )
        for at in self.unused:
            if self.lacks("reward") and _key(self.headings[at]) in _LIKE_REWARD:
                raise self.question("reward", at)
            # Only episodes show where rows stop, so without them an ending would be lost unseen.
            unseen = self.lacks("terminated") and "episode" not in self.found
            if unseen and _key(self.headings[at]) in _LIKE_TERMINATED:
                raise self.question("terminated", at)


def _key(heading: str) -> str:
    """Case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]", "", heading).lower()


def _positions(found: dict[str, int | list[int]]) -> list[int]:
    return [at for each in found.values() for at in (each if isinstance(each, list) else [each])]


def _only(keys: list[str], key: str, name: str) -> int:
    if keys.count(key) > 1:
        raise ValueError(f"the column {name!r} appears more than once")
    return keys.index(key)


def _position(headings: list[str], given: object) -> int:
    text, keys = str(given).strip(), [_key(heading) for heading in headings]
    if text in headings:
        return _only(headings, text, text)
    if _key(text) and _key(text) in keys:
        return _only(keys, _key(text), text)
    raise ValueError(f"columns names {given!r}, but the headings are {', '.join(headings)[:200]!r}")


def _by_our_name(keys: list[str], name: str) -> int | list[int] | None:
    if _key(name) in keys:
        return _only(keys, _key(name), name)
    parts = {
        int(match[1]): key for key in keys if (match := re.fullmatch(_key(name) + r"(\d+)", key))
    }
    if name not in _VECTORS or not parts:
        return None
    return [_only(keys, key, f"{name}_{index}") for index, key in sorted(parts.items())]
