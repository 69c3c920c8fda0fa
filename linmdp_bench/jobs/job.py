"""One piece of work, named by everything that decides its result."""

import hashlib
import json
import random
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before its threads can be limited.
from threadpoolctl import threadpool_limits

from linmdp_bench.jobs.user_code import UserCode
from linmdp_bench.jobs.versions import versions

#: What a job leaves: "versions", and either "error" and "traceback", or "result", "seconds" and
#: "imported", the digests of the user's modules that it imported and its key does not cover.
Record: TypeAlias = dict[str, Any]

# Jobs seed global generators and swap modules, so the threads of a Dask worker take turns.
_ONE_AT_A_TIME = threading.Lock()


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
    with _ONE_AT_A_TIME, threadpool_limits(1):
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


def failure(job: Job, error: str, details: str = "") -> Record:
    return {"versions": job.versions, "error": error, "traceback": details}
