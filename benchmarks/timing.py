"""CPU time and peak memory, and the rows in which they are reported."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool


def cpu_seconds(work: Callable[[], object]) -> float:
    """The time of this process, and of the children that end meanwhile."""

    def spent() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = spent()
    work()
    return spent() - start


def seconds_and_gigabytes(work: Callable[[], object]) -> tuple[float, float]:
    seconds = cpu_seconds(work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """A plain child would start with this process's peak memory as its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        return process.submit(function, *arguments).result()


def side_by_side(*works: Callable[[], object], repeats: int = 5) -> list[float]:
    """The median time of each, after a warm-up. They take turns, so that load hits all alike."""
    rounds = [[cpu_seconds(work) for work in works] for _ in range(1 + repeats)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]
