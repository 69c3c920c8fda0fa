"""The folder of a study: its list of runs, and one file for each job that has ended."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from linmdp_envs.storage.atomic import PathLike, atomic_path
from linmdp_envs.storage.tables.csv_files import defused

FORMAT, VERSION = "linmdp-study", 3
MANIFEST = "study.json"
_OUTPUTS = ("results.csv", "report.html", "figures", "tables")
_REPORT_FILES = ".report-files.json"


class Store:
    """Records are named KEY-VERSIONS.json, after digests of a job's settings and libraries."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)

    def manifest(self) -> dict[str, Any]:
        if not (self.folder / MANIFEST).is_file():
            raise ValueError(f"{self.folder} holds no study: `linmdp bench --out` makes one")
        return _read(self.folder / MANIFEST)

    def check_is_ours(self) -> None:
        """Refuse a folder in which a report would overwrite someone else's files."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"out must be a folder, but {self.folder} is a file")
        if (self.folder / MANIFEST).exists():
            self.manifest()
        elif taken := [name for name in _OUTPUTS if (self.folder / name).exists()]:
            raise ValueError(
                f"{self.folder} has a {taken[0]} that no study wrote; choose another folder"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other studies out. The system lets go of the lock if this process dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise ValueError(
                f"another study is running in {self.folder}; wait for it, or choose another folder"
            ) from None
        with held:
            yield

    def begin(self, manifest: dict[str, Any]) -> None:
        self.check_is_ours()
        # Until the study ends, these would describe an earlier one.
        for name in ("results.csv", "report.html"):
            (self.folder / name).unlink(missing_ok=True)
        self.replace_report_files({})
        _write(self.folder / MANIFEST, manifest)

    def replace_report_files(self, files: dict[str, bytes]) -> None:
        """Write figures and tables in place of the last report's. Other people's files stay."""
        index = self.folder / _REPORT_FILES
        earlier = set(json.loads(index.read_bytes())) if index.exists() else set()
        for path in [*self.folder.glob("figures/*"), *self.folder.glob("tables/*")]:
            if path.relative_to(self.folder).as_posix() in earlier:
                path.unlink()
        write_bytes(index, json.dumps(list(files)).encode())
        for name, content in files.items():
            write_bytes(self.folder / name, content)

    def set_aside(self, key: str, versions: str) -> None:
        """Move an outdated record to superseded/, under a unique name."""
        record = self._path("records", key, versions)
        content = record.read_bytes()
        name = f"{record.stem}-{hashlib.sha256(content).hexdigest()[:8]}.json"
        write_bytes(self.folder / "superseded" / name, content)
        record.unlink()
        self._finished[key].remove(versions)

    def save(self, key: str, versions: str, record: dict[str, Any]) -> None:
        failed = self._path("failures", key, versions)
        if "error" in record:
            _write(failed, record)
        else:
            _write(self._path("records", key, versions), record)
            self._finished[key].add(versions)
            failed.unlink(missing_ok=True)

    def finished_under(self, key: str, versions: str, any_versions: bool) -> str | None:
        """The versions of the record that serves for a job, if there is one."""
        stored = self._finished[key]
        if versions in stored:
            return versions
        return min(stored, default=None) if any_versions else None

    def load(self, key: str, versions: str, any_versions: bool) -> dict[str, Any] | None:
        """A job's record, or else that of its latest failure, or None if it has not ended."""
        if found := self.finished_under(key, versions, any_versions):
            return _read(self._path("records", key, found))
        failed = self._path("failures", key, versions)
        return _read(failed) if failed.exists() else None

    @cached_property
    def _finished(self) -> defaultdict[str, set[str]]:
        finished = defaultdict(set)
        for path in (self.folder / "records").glob("*-*.json"):
            key, _, versions = path.stem.partition("-")
            finished[key].add(versions)
        return finished

    def _path(self, kind: str, key: str, versions: str) -> Path:
        return self.folder / kind / f"{key}-{versions}.json"


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def as_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return defused(frame).to_csv(index=False, lineterminator="\n").encode()


def _write(path: Path, content: dict[str, Any]) -> None:
    stamped = {"format": FORMAT, "version": VERSION, **_strict(content)}
    write_bytes(path, json.dumps(stamped, allow_nan=False).encode() + b"\n")


def _strict(value: Any) -> Any:
    """JSON has neither NaN nor infinity: they are stored as null and "inf"."""
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(
            f"{path} is damaged ({error}); remove it and run the study again"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by a study; choose another folder")
    if content["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {content['version']}; upgrade linmdp to read it"
        )
    return _from_version_1(content) if content["version"] == 1 else content


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """What version 1 called the worst gap was over the reward panel alone."""
    if "runs" in content:
        content["worst_gap"] = "panel"
    elif "result" in content and content["settings"]["kind"] == "run":
        result = content["result"]
        result["panel_gap"] = result.pop("worst_gap")
        # Whether a log that was given was also read went unrecorded.
        result["log_used"] = None if content["settings"]["log"] else False
    return content
