"""The versions of the libraries that a result depends on."""

import hashlib
import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_ALWAYS = ("gymnasium", "numba", "numpy", "scipy")
_DECISIVE = ("linmdp_envs", "linmdp_agents", "linmdp_baselines", "linmdp_bench.jobs")


def versions(distributions: Iterable[str]) -> dict[str, str]:
    """This process's versions of Python, linmdp, its numerical libraries and `distributions`."""
    found = {name: _version(name) for name in sorted({*_ALWAYS, *distributions})}
    python = ".".join(platform.python_version_tuple()[:2])
    return {"python": python, "linmdp": f"{_version('linmdp')}+{_source_digest()}", **found}


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    changed = [name for name in theirs if ours.get(name) != theirs[name]]
    return ", ".join(f"{name} {theirs[name]}, not {ours.get(name)}" for name in changed)


@cache
def distributions_of(packages: frozenset[str]) -> frozenset[str]:
    """The names under which importable packages were installed."""
    installed = metadata.packages_distributions() if packages else {}
    return frozenset(name for package in packages for name in installed.get(package, ()))


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "absent"


@cache
def _source_digest() -> str:
    """A checkout changes with no new version number, so its source is part of the version."""
    digest = hashlib.sha256()
    for package in _DECISIVE:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:8]
