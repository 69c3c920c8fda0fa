"""Versioned .npz files of arrays and JSON, which are never unpickled. See docs/formats.md."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.storage.atomic import PathLike, atomic_path

#: Nested mappings and lists of JSON values and arrays.
Record: TypeAlias = dict[str, Any]
_Parsed = TypeVar("_Parsed")

_ARRAY = "$array"
_METADATA_BYTES = 2**24
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError)


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    metadata: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    *,
    compress: bool,
) -> None:
    if not str(path).lower().endswith(".npz"):
        raise ValueError(f"a {kind} file is an archive, so path must end in .npz: {str(path)!r}")
    text = json.dumps({"format": kind, "version": version, **metadata}, allow_nan=False)
    members: dict[str, Any] = {"metadata": np.array(text), **arrays}
    if members["metadata"].nbytes > _METADATA_BYTES:
        raise ValueError(f"cannot write {path}: its metadata exceed {_METADATA_BYTES} bytes")
    write = np.savez_compressed if compress else np.savez
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        write(file, **members)


def read_archive(
    path: PathLike | IO[bytes], kind: str, version: int, older: Mapping[str, int] | None = None
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The metadata and arrays of a `kind` of file, up to a `version`. Use it within `reading`.

    `older` has the kinds that this one replaced, with their last versions.
    """
    versions = {**(older or {}), kind: version}
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry: _unpacked_size(archive, entry) for entry in archive.infolist()}
            entries = {entry.filename.removesuffix(".npy"): entry for entry in sizes}
            header = entries.pop("metadata", None)
            if header is None or sizes[header] > _METADATA_BYTES:
                raise ValueError(f"it is not a {kind} file")
            metadata = _checked_metadata(_read(archive, header), kind, versions)
            checks.fits_in_memory("unpacking it", sum(sizes.values()))
            return metadata, {name: _read(archive, entry) for name, entry in entries.items()}
    except _DAMAGE as error:
        raise ValueError(f"it is cut short, corrupt or not an .npz file ({error})") from error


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
def reading(path: PathLike) -> Iterator[None]:
    """Name the file in every complaint about its contents."""
    if not Path(path).exists():
        raise ValueError(f"cannot read {path}: there is no such file")
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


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


def parsed(kind: type[_Parsed], metadata: object) -> _Parsed:
    """A dataclass from the keys that it has fields for."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(metadata)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise ValueError(f"its metadata are corrupt at {where}: {fault['msg']}") from error


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """Integers that are not negative, in the smallest type that holds them."""
    if array.dtype.kind not in "iu" or array.min(initial=0) < 0:
        return array
    return array.astype(np.min_scalar_type(array.max(initial=0)))


def _unpacked_size(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    """The memory that an array will take, from its header alone."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{entry.filename} is compressed in a way that NumPy does not write")
    with archive.open(entry) as file:
        if npy.read_magic(file) != (1, 0):
            raise ValueError(f"{entry.filename} is not an array in version 1.0 of NumPy's format")
        shape, _, dtype = npy.read_array_header_1_0(file)
        stored = entry.file_size - file.tell()
    if dtype.kind not in "biufU":
        raise ValueError(f"{entry.filename} holds {dtype}, and only numbers and text are read")
    if math.prod(shape) * dtype.itemsize != stored:
        raise ValueError(f"{entry.filename} is corrupt: {stored} bytes are no array of {shape}")
    # Compact integers are widened again.
    return math.prod(shape) * (8 if dtype.kind in "iu" else dtype.itemsize)


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(entry) as file:
        return npy.read_array(file, allow_pickle=False)


def _checked_metadata(text: NDArray[Any], kind: str, versions: Mapping[str, int]) -> dict[str, Any]:
    metadata = json.loads(str(text))
    if not isinstance(metadata, dict) or str(metadata.get("format")) not in versions:
        raise ValueError(f"it is not a {kind} file")
    version = versions[metadata["format"]]
    if (found := checks.integer("its format version", metadata.get("version"))) > version:
        raise ValueError(
            f"it has format version {found}, and this release reads up to {version}: upgrade linmdp"
        )
    return metadata
