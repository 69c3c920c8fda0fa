"""Nested mappings and lists of JSON values and arrays, as one archive. See docs/formats.md."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

import numpy as np

from linmdp_envs.storage.archive import read_archive, reading, write_archive
from linmdp_envs.storage.atomic import PathLike

Record: TypeAlias = dict[str, Any]
_ARRAY = "$array"


def write_record(path: PathLike, kind: str, version: int, record: Record) -> None:
    """Each array is stored once, under its path in the record, and the metadata point to it."""
    arrays: Record = {}
    keys: dict[int, str] = {}

    def pointing(node: Any, key: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[keys.setdefault(id(node), key[1:])] = node
            return {_ARRAY: keys[id(node)]}
        if isinstance(node, Mapping):
            return {name: pointing(x, f"{key}/{name}") for name, x in node.items()}
        if isinstance(node, list | tuple):
            return [pointing(x, f"{key}/{index}") for index, x in enumerate(node)]
        return node.item() if isinstance(node, np.generic) else node

    write_archive(path, kind, version, pointing(record, ""), arrays, compress=True)


def read_record(
    path: PathLike | IO[bytes], kind: str, version: int, older: Mapping[str, int]
) -> Record:
    """Arrays to which nothing points, as in the `older` kinds of file, join the top level."""
    metadata, arrays = read_archive(path, kind, version, older)

    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return arrays[node[_ARRAY]] if _ARRAY in node else {k: filled(node[k]) for k in node}
        return [filled(x) for x in node] if isinstance(node, list) else node

    record: Record = arrays | filled(metadata)
    return record


@contextmanager
def reading_record(path: PathLike) -> Iterator[None]:
    """As `reading`, for code that takes a record's layout on trust."""
    with reading(path):
        try:
            yield
        except KeyError as error:
            raise ValueError(f"it lacks {error}") from error
        except (AttributeError, IndexError, TypeError) as error:
            raise ValueError(f"its contents are damaged ({error})") from error
