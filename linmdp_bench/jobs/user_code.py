"""A user's own code: how it enters the key of a job, and how it reaches a worker.

What a script or a notebook defines travels by value. Modules are imported afresh, by the planner
and then by each job, so that neither runs what Python imported before an edit.
"""

import gc
import hashlib
import importlib
import io
import pickle
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle
from numba.extending import is_jitted

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
#: Never imported afresh, even from a checkout: we hold their classes.
_SHARED = {"linmdp_envs", "linmdp_agents", "linmdp_baselines", "linmdp_bench", "gymnasium"}
_IMPORT_LINE = re.compile(rb"^\s*(?:from \w+|import [\w., ]+)", re.MULTILINE)

#: The objects that travel by value, under their import paths, while their code is in use.
BY_VALUE: dict[str, Any] = {}
#: The modules that were found not to be the user's, which each job would otherwise ask again.
_LIBRARY_MODULES: dict[str, ModuleType] = {}
#: What differs between two processes that define the same class.
_INCIDENTAL = {"__doc__", "__firstlineno__", "__slotnames__", "__dict__", "__weakref__"}
_INCIDENTAL |= {"_abc_impl", "__annotations__", "__annotate_func__", "__annotations_cache__"}


class Sent(NamedTuple):
    """An object that travels by value, and the `modules` that it needs."""

    pickled: bytes
    digest: str
    modules: set[str]

    @classmethod
    def of(cls, value: Any) -> "Sent":
        try:
            pickled = dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise ValueError(
                f"{value!r} cannot be sent to the workers: {error}. Move it into a module, and "
                "name it as 'module:name'"
            ) from error
        pickler = _Reproducible(content := io.BytesIO())
        pickler.dump(value)
        return cls(pickled, hashlib.sha256(content.getvalue()).hexdigest(), pickler.modules)


def dumps(value: Any) -> bytes:
    _Pickler(content := io.BytesIO()).dump(value)
    return content.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's, with two things that it refuses in ordinary classes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, cached_property):  # In Python 3.11 it holds a lock.
            return cached_property, (value.func,), {"attrname": value.attrname}
        try:
            return super().reducer_override(value)
        except NameError:  # Python 3.14 evaluates an annotation only now. The worker needs none.
            bare = FunctionType(value.__code__, value.__globals__, closure=value.__closure__)
            bare.__defaults__, bare.__kwdefaults__ = value.__defaults__, value.__kwdefaults__
            vars(bare).update(vars(value))
            return super().reducer_override(bare)


class _Reproducible(_Pickler):
    """Pickles the same code and data to the same bytes in any process. They are never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # Pickle tells equal strings apart unless they are one object.
            is_script = value == getattr(sys.modules["__main__"], "__file__", None)
            return "" if is_script else sys.intern(value)
        if isinstance(value, CodeType):  # Neither its cell nor its line matters.
            return value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
        if type(value) in (set, frozenset):  # Their order follows the process's hashes.
            return sorted(value, key=repr)
        if isinstance(value, TypeVar):  # This and the next would be given a random id.
            return value.__name__
        if is_jitted(value):
            return value.py_func, value.targetoptions
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            if isinstance(value, type | FunctionType):
                self.modules.add(value.__module__)
        elif isinstance(value, type) and value.__module__ != "builtins":
            # cloudpickle would give the class a random id.
            attributes = {k: v for k, v in vars(value).items() if k not in _INCIDENTAL}
            return tuple, ((value.__name__, type(value), value.__bases__),), attributes
        return reduced


class Source(NamedTuple):
    """A module's `text`, and the `folder` of the search path that holds its file."""

    folder: Path
    text: bytes


@dataclass(frozen=True)
class UserCode:
    search_path: tuple[str, ...] = ()
    #: Each module, under a name such as "lab/agents.py".
    files: dict[str, Source] = field(default_factory=dict)
    sent: dict[str, Sent] = field(default_factory=dict)
    #: The top-level packages that this code, or the study, names.
    packages: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, modules: set[str], path: list[str], files: dict[str, Source], sent: dict[str, Sent]
    ) -> "UserCode":
        """The code behind `modules`, whose import from the search `path` loaded these `files`."""
        lines = (line for file in files.values() for line in _IMPORT_LINE.findall(file.text))
        named = [*modules, *b" ".join(lines).decode().replace(",", " ").split()]
        folders = (*path, *(str(file.folder) for file in files.values()))
        return cls(folders, files, sent, frozenset(map(_package, named)) - _SHARED)

    def __or__(self, other: "UserCode") -> "UserCode":
        path = tuple(dict.fromkeys(self.search_path + other.search_path))
        packages = self.packages | other.packages
        return UserCode(path, self.files | other.files, self.sent | other.sent, packages)

    def digests(self) -> dict[str, str]:
        of_files = {name: _sha256(file.text) for name, file in self.files.items()}
        return of_files | {path: sent.digest for path, sent in self.sent.items()}

    @contextmanager
    def in_use(self) -> Iterator[dict[str, str]]:
        """Run the very code that went into the key.

        It yields the digests, filled in at its end, of any modules that the key does not cover.
        """
        unforeseen: dict[str, str] = {}
        if not (self.files or self.sent):
            yield unforeseen
            return
        with ExitStack() as stack:
            path = list(self.search_path)
            if any(_read(file.folder / name) != file.text for name, file in self.files.items()):
                path.insert(0, self._copied_to(stack.enter_context(TemporaryDirectory())))
            if self.sent and self.files:
                gc.collect()  # or cloudpickle reuses an earlier job's class, with its old bases
            start = time.time()
            with importing_afresh(path) as loaded:
                BY_VALUE.update({name: pickle.loads(s.pickled) for name, s in self.sent.items()})
                yield unforeseen
            for name, (folder, text) in loaded.items():
                if text and start < (folder / name).stat().st_mtime < time.time():
                    unforeseen[str(folder / name)] = "edited during the run"
                elif name not in self.files:
                    unforeseen[str(folder / name)] = _sha256(text)

    def _copied_to(self, folder: str) -> str:
        """For a worker whose disk lacks the modules, or holds a later edit."""
        for name, file in self.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(file.text)
        return folder


def unchanged(digests: Mapping[str, str]) -> bool:
    """Whether the modules that `in_use` noted are still as they were."""
    return all(_sha256(_read(Path(path)) or b"") == digest for path, digest in digests.items())


def search_path(folder: Path) -> list[str]:
    """The study's folder, the working folder, and the user's part of Python's path."""
    folders = (str(Path(entry).resolve()) for entry in (str(folder), "", *sys.path))
    return [entry for entry in dict.fromkeys(folders) if not _is_installed(entry)]


@contextmanager
def importing_afresh(path: Iterable[str]) -> Iterator[dict[str, Source]]:
    """Set the user's modules aside. Yields those that the block imports, filled in at its end."""
    set_aside = {name: sys.modules.pop(name) for name in _users_modules()}
    python_path, loaded = sys.path.copy(), dict[str, Source]()
    sys.path[:0] = path
    importlib.invalidate_caches()
    try:
        yield loaded
    finally:
        for name, spec in _users_modules().items():
            del sys.modules[name]
            if spec.origin:
                file = Path(spec.origin).absolute()
                folder = file.parents[spec.name.count(".") + (file.stem == "__init__")]
                loaded[file.relative_to(folder).as_posix()] = Source(folder, _read(file) or b"")
                # Cached bytecode misses an edit that keeps a file's size and its second.
                with suppress(OSError):
                    Path(spec.cached or "").unlink()
        sys.modules.update(set_aside)
        sys.path[:] = python_path
        BY_VALUE.clear()


def _users_modules() -> dict[str, ModuleSpec]:
    """Those that are Python files or plain folders, and lie outside what is installed."""
    found = {}
    for name, module in list(sys.modules.items()):
        if _LIBRARY_MODULES.get(name) is module:
            continue
        spec = getattr(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and _package(name) not in _SHARED and name != "__main__":
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            if place and (place.endswith(".py") or not spec.origin) and not _is_installed(place):
                found[name] = spec
                continue
        _LIBRARY_MODULES[name] = module
    return found


@cache
def _is_installed(path: str) -> bool:
    return bool(_INSTALLED & set(Path(path).parts)) or Path(path).is_relative_to(_STANDARD_LIBRARY)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
