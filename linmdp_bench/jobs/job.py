"""One piece of work, named by its settings and the versions of the libraries that it uses."""

import hashlib
import json
import platform
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before its threads can be limited.
from threadpoolctl import ThreadpoolController

from linmdp_bench.jobs.user_code import UserCode

#: What a job leaves: "versions", and either "error" and "traceback", or "result", "seconds" and
#: "imported", the digests of the user's modules that it imported and its key does not cover.
Record: TypeAlias = dict[str, Any]

# Jobs seed global generators and swap modules, so the threads of a Dask worker take turns.
_ONE_AT_A_TIME = threading.Lock()
_ALWAYS = ("gymnasium", "numba", "numpy", "scipy")
_DECISIVE = (
    "linmdp_envs",
    "linmdp_agents",
    "linmdp_baselines",
    "linmdp_bench.jobs",
    "linmdp_bench.without_features",
)
_installed = cache(metadata.packages_distributions)


def digest(value: Any, length: int = 20) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def short_digest(value: Any) -> str:
    return digest(value, 8)


@dataclass(frozen=True, eq=False)
class Job:
    settings: dict[str, Any]
    work: Callable[[], dict[str, Any]]
    code: UserCode = field(default_factory=UserCode)
    #: The libraries that matter to this job, beyond those that matter to all.
    distributions: frozenset[str] = frozenset()

    @cached_property
    def key(self) -> str:
        return digest(self.settings)

    @property
    def versions(self) -> dict[str, str]:
        return versions(self.distributions)


def execute(job: Job) -> Record:
    """Do a job on one thread. Whatever it raises is its result."""
    with _ONE_AT_A_TIME, _thread_pools(len(sys.modules)).limit(limits=1):
        # Code that draws from the global generators must not depend on the jobs before it.
        seed = job.settings.get("seed", 0) % 2**32
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            with job.code.in_use() as imported:
                start = time.perf_counter()
                result = json.loads(json.dumps(job.work()))  # plain data, as it will be stored
                seconds = time.perf_counter() - start
        except (Exception, SystemExit) as error:
            return failure(job, f"{type(error).__name__}: {error}", traceback.format_exc())
    return {"versions": job.versions, "result": result, "seconds": seconds, "imported": imported}


@lru_cache(1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding them takes as long as a short run, and only an import brings new ones."""
    return ThreadpoolController()


def failure(job: Job, error: str, details: str = "") -> Record:
    return {"versions": job.versions, "error": error, "traceback": details}


def versions(distributions: Iterable[str]) -> dict[str, str]:
    """This process's versions of Python, linmdp, its numerical libraries and `distributions`."""
    found = {name: _version(name) for name in sorted({*_ALWAYS, *distributions})}
    python = ".".join(platform.python_version_tuple()[:2])
    return {"python": python, "linmdp": f"{_version('linmdp')}+{_source_digest()}", **found}


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    changed = [name for name in theirs if ours.get(name) != theirs[name]]
    return ", ".join(f"{name} {theirs[name]}, not {ours.get(name)}" for name in changed)


def distributions_of(packages: frozenset[str]) -> frozenset[str]:
    """The names under which importable packages were installed."""
    return frozenset(name for package in packages for name in _installed().get(package, ()))


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "absent"


@cache
def _source_digest() -> str:
    """A checkout changes with no new version number, so its source is part of the version."""
    source = hashlib.sha256()
    for package in _DECISIVE:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        origin = Path(spec.origin)
        for path in sorted(origin.parent.rglob("*.py")) if spec.parent == package else [origin]:
            source.update(path.read_text(encoding="utf-8").encode())
    return source.hexdigest()[:8]
