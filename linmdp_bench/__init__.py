"""Comparing agents: in one call, or as a study with stored runs and a report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from linmdp_bench.comparison import Comparison, compare
    from linmdp_bench.figures import (
        plot_deployments,
        plot_final_gap,
        plot_fit,
        plot_frontier,
        plot_gap,
        plot_regret,
        plot_sweep,
        plot_worst_gap,
    )
    from linmdp_bench.report.differences import difference
    from linmdp_bench.results import Results, load_results
    from linmdp_bench.runner import FailedRuns, run_study, write_report
    from linmdp_bench.statistics import Estimate
    from linmdp_envs.version import __version__ as __version__

__all__ = [
    "Comparison",
    "Estimate",
    "FailedRuns",
    "Results",
    "compare",
    "difference",
    "load_results",
    "plot_deployments",
    "plot_final_gap",
    "plot_fit",
    "plot_frontier",
    "plot_gap",
    "plot_regret",
    "plot_sweep",
    "plot_worst_gap",
    "run_study",
    "write_report",
]

#: Where the names above are looked for, from the lightest module to the heaviest.
_MODULES = ("statistics", "results", "runner", "report.differences", "figures", "comparison")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `linmdp --help` and the workers wait for no plotting library.
    if name == "__version__":
        return import_module("linmdp_envs.version").__version__
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
