"""The answers for one log and policy, and the page that shows them."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

import linmdp_agents as la
from linmdp_agents.from_log.display import percent, shown_bound
from linmdp_agents.from_log.problem import LogSettings, Problem, describe
from linmdp_bench.logs.policy_files import policy_frame
from linmdp_bench.report.tables import Facts, Table
from linmdp_envs import BasePolicy, Dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN, _COEFFICIENTS_SHOWN = 10, 60
_MOST_SWEPT_ROWS = 100_000
_ASSUMPTIONS = (
    "The state must hold everything that affected both the logged action and what followed, and "
    "the future must behave as the log did. The log cannot confirm either."
)


@dataclass
class Answers:
    """`name` is the log's, and `settings` are those of `fit_policy`."""

    name: str
    log: Dataset
    settings: LogSettings
    level: float

    @cached_property
    def problem(self) -> Problem:
        return describe(self.log, **self.settings)

    def __post_init__(self) -> None:
        # A command prints some answers that its page also shows.
        asked: dict[str, Any] = {"log": self.log, "level": self.level, **self.settings}
        self.interval: Callable[..., la.ValueInterval] = cache(partial(la.value_interval, **asked))
        self.improvement: Callable[..., la.Improvement] = cache(partial(la.improvement, **asked))
        self._gap_bound: Callable[..., float] = cache(partial(la.gap_bound, **asked))
        self._deployment = cache(partial(la.next_deployment, **asked))

    def gap(self, policy: BasePolicy) -> dict[str, str]:
        return {f"{percent(self.level)} gap bound": shown_bound(self._gap_bound(policy))}

    def deployment(self, episodes: int) -> la.NextDeployment:
        return self._deployment(episodes=episodes)

    def page(self, policy: BasePolicy, origin: str, episodes: int) -> str:
        from linmdp_bench.report.page import Image, Part, sheet  # Matplotlib is slow to load.

        interval = self.interval(policy)
        total = "discounted" if self.problem.gamma < 1 else "total"
        parts: list[Part] = [
            Facts(
                "Is it better than what was done?",
                f"Its gain in {total} reward per episode over the logged behaviour, the baseline.",
                self.improvement(policy).summary(),
            ),
            self._table(policy, origin),
            Facts(
                "How good is it?", f"Its expected {total} reward per episode.", interval.summary()
            ),
            Image.of("", "", lambda: self._figure(interval, self.improvement(policy).baseline)),
            *self._exploration(policy, episodes),
            Facts("What this assumes", _ASSUMPTIONS, self._assumed()),
        ]
        return sheet(f"What {self.name} says", [self._described()], parts)

    @property
    def is_large(self) -> bool:
        """Whether the gap bound and the design, which sweep every row 200 times, are left out."""
        problem = self.problem
        rows = len(self.log) * (problem.horizon if problem.stationary else 1)
        return problem.has_covariates and rows > _MOST_SWEPT_ROWS

    def _exploration(self, policy: BasePolicy, episodes: int) -> list[Facts]:
        if self.is_large:
            commands = {
                "How far from the best?": "linmdp gap-bound",
                "What next?": "linmdp next-deployment",
            }
            return [Facts("Further answers", "These take minutes on so large a log.", commands)]
        return [
            Facts(
                "How far from the best?",
                "The most that any other policy earns beyond it.",
                self.gap(policy),
            ),
            Facts(
                "What next?",
                "The deployment that best fills the log's holes. It explores, whatever that costs. "
                "Leverage is the most that any policy meets in an episode: an action that was "
                "tried n times adds 1 / (n + 1). The bound is for the policy that looks best.",
                self.deployment(episodes).summary(),
            ),
        ]

    def _table(self, policy: BasePolicy, origin: str) -> Table:
        if "log" in policy.provenance and self.problem.has_covariates:
            with suppress(ValueError):  # Kernel features have no coefficients.
                table = policy.coefficients().stack().unstack("action", sort=False)
                rows: list[Any] = (
                    table.rename_axis(["step", "term"]).reset_index().to_dict("records")
                )
                origin += " It takes the action with the largest Q, whose coefficients these are."
                return self._first_rows(rows, origin, _COEFFICIENTS_SHOWN)
        problem = describe(self.log, policy, **self.settings)
        rows = policy_frame(policy, problem).to_dict("records")
        origin += " Equal chances mean that the log shows no difference."
        return self._first_rows(rows, origin, _ROWS_SHOWN)

    @staticmethod
    def _first_rows(rows: list[Any], origin: str, shown: int) -> Table:
        first = f" These are the first {shown} of its {len(rows):,} rows." * (shown < len(rows))
        return Table(
            "policy", "Which policy?", f"{origin} Steps count from 0.{first}", rows[:shown]
        )

    def _described(self) -> str:
        log = self.log
        episodes = "" if log.episode is None else f" in {len(np.unique(log.episode)):,} episodes"
        return f"The log has {len(log):,} rows{episodes}, with {len(set(log.action))} actions."

    def _assumed(self) -> dict[str, str]:
        problem, features = self.problem, self.problem.features
        shared = "which share their data" if problem.stationary else "each estimated on its own"
        low, high = problem.ranges.of_value
        kind = (
            "fitted to the log's columns"
            if problem.has_covariates
            else "given ones, in which values are linear"
        )
        return {
            "Steps": f"{'no end of them' if problem.beyond_horizon else problem.horizon}, {shared}",
            "Discount": f"{problem.gamma:g}" if problem.gamma < 1 else "none",
            "Features": "one for each state and action"
            if features.one_hot
            else f"{features.dim} {kind}",
            "Possible values": f"{low:g} to {high:g}" if problem.ranges.known else "any",
        }

    def _figure(self, interval: la.ValueInterval, baseline: float) -> Figure:
        from matplotlib.figure import Figure

        estimates = {"this policy": (interval.value, interval.low, interval.high)}
        if interval.doubly_robust:
            estimates["this policy, doubly robust"] = interval.doubly_robust
        estimates["the logged behaviour"] = (baseline, baseline, baseline)
        figure = Figure(figsize=(5.5, 0.55 + 0.25 * len(estimates)), layout="constrained")
        axes = figure.subplots()
        for row, (value, low, high) in enumerate(estimates.values()):
            colour = "0.35" if row else "tab:blue"
            axes.plot(value, row, "o", color=colour)
            if math.isfinite(high):
                axes.plot([low, high], [row, row], color=colour)
            else:
                axes.axhline(row, color=colour, linestyle=":")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set(ylim=(len(estimates) - 0.5, -0.5), xlabel="reward per episode")
        return figure
