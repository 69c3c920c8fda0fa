"""What a run leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from linmdp_agents.loop.record import episode_ends
from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.data import dataset
from linmdp_envs.data.files import unpacked
from linmdp_envs.display import html_table
from linmdp_envs.policies import BasePolicy, TabularPolicy, record_of, tabulate
from linmdp_envs.policy_files import read_policy_record
from linmdp_envs.storage.archive import Record, read_archive, read_record, write_record
from linmdp_envs.storage.atomic import PathLike

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from linmdp_envs import Dataset

FORMAT, VERSION = "linmdp result", 2
_NUMBERS = ("value", "standard_error", "numerical_error", "optimal_value", "steps")
_ARRAYS = ("values", "returns", "deployed_at", "ended_at")
_STORED = (*_NUMBERS, *_ARRAYS, "unit", "exact", "reward_given", "log_used")
#: What a budget counts.
Unit = Literal["episodes", "steps"]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The scores of what an agent played and of what it recommends, and the data it collected."""

    #: The recommended policy and its value, with the standard error, which is 0 if `exact`.
    policy: BasePolicy
    value: float
    standard_error: float
    #: On a continuous model, how far `value`, `gap`, V* and each episode's regret may be off.
    numerical_error: float
    #: V*, or NaN where it is unknown and was not given, and then `regret` and `gap` are NaN too.
    optimal_value: float
    #: (episodes,): the value of the policy played in each episode; NaN where it was not scored.
    values: Floats
    #: (episodes,): the rewards actually paid in each episode, summed; NaN if a budget of steps
    #: cut it short.
    returns: Floats
    #: (deployments,): the episodes that had been played when each deployment began.
    deployed_at: Ints
    steps: int
    #: (episodes,): the steps that had been played when each episode ended.
    ended_at: Ints
    #: What the budget was given in.
    unit: Unit
    #: False if `value` and `values`, and so `gap` and `regret`, are estimates or integrals.
    exact: bool
    #: True if `policy` is a reward-free agent's plan for the environment's reward.
    reward_given: bool
    #: True if a log was given and the agent read it.
    log_used: bool
    _collect: Callable[[], Dataset] = field(kw_only=True)
    _log_given: bool = field(default=False, kw_only=True)

    @property
    def regret(self) -> Floats:
        """(episodes,): V* minus the value of the policy played in each episode."""
        return self.optimal_value - self.values

    @property
    def gap(self) -> float:
        """V* minus the value of the recommended policy."""
        return self.optimal_value - self.value

    @property
    def episodes(self) -> int:
        """The episodes that were played."""
        return len(self.values)

    @property
    def deployments(self) -> int:
        """The policies that were deployed."""
        return len(self.deployed_at)

    @property
    def thinned(self) -> bool:
        """Whether some episodes were left unscored, other than for being cut short."""
        return bool((np.isnan(self.values) & ~np.isnan(self.returns)).any())

    @cached_property
    def data(self) -> Dataset:
        """The transitions that the agent collected."""
        return self._collect()

    def to_frame(self) -> pd.DataFrame:
        """One row per episode. Episodes and deployments are counted from 1."""
        import pandas as pd

        episode = np.arange(1, self.episodes + 1)
        columns = {
            "episode": episode,
            "step": self.ended_at,
            "deployment": self.deployed_at.searchsorted(episode),
            "return": self.returns,
            "value": self.values,
            "regret": self.regret,
            "cumulative_regret": self.regret.cumsum(),
        }
        return pd.DataFrame(columns)

    def plot(self, ax: Axes | None = None, *, against: Unit | None = None, **style: Any) -> Axes:
        """Draw cumulative regret, and return the axes. `style` goes to Matplotlib's `plot`.

        Where only some episodes were scored it draws their gaps, and where V* is unknown, returns.
        It is drawn `against` "episodes" or "steps": by default, what the budget was given in.
        """
        unit = checks.one_of("against", against or self.unit, ("episodes", "steps"))
        if not self.episodes:
            raise ValueError("no episode was played, so there is no curve: read `gap` or `value`")
        from matplotlib import pyplot, rcParams

        rcParams.update({"pdf.fonttype": 42, "ps.fonttype": 42})  # Many venues refuse Type 3.
        if ax is None:
            ax = pyplot.subplots(layout="constrained")[1]
        dots: dict[str, Any] = {"marker": ".", "linestyle": ""}
        if np.isnan(self.optimal_value):
            name, curve, look = "return", self.returns, dots
        elif self.thinned:
            name, curve, look = "gap of the policy played", self.regret, dots
        else:
            name, curve, look = "cumulative regret", self.regret.cumsum(), {}
        if not (self.exact or self.numerical_error or name == "return"):
            name += " (estimated)"
        x = self.ended_at if unit == "steps" else np.arange(1, self.episodes + 1)
        (line,) = ax.plot(x, curve, **look)
        line.set(**style)
        ax.set(xlabel=unit, ylabel=name)
        return ax

    def save(self, path: PathLike, policy: bool = True) -> None:
        """Write the scores, the data and the `policy` to an .npz file, for `load_result`."""
        record = {name: getattr(self, name) for name in _STORED}
        record |= {name: None for name in _NUMBERS if np.isnan(record[name])}
        record["data"] = dict(zip(("metadata", "arrays"), self.data.packed(), strict=True))
        try:
            record["policy"] = record_of(self.policy) if policy else None
        except ValueError as error:
            raise ValueError(f"{error}; save(path, policy=False) keeps the rest") from error
        write_record(path, FORMAT, VERSION, record)

    def _facts(self) -> dict[str, str]:
        facts = {"steps": f"{self.steps}"} if self.unit == "steps" else {}
        facts |= {"episodes": f"{self.episodes}", "deployments": f"{self.deployments}"}
        facts["value"] = f"{self.value:.4g}"
        if not np.isnan(self.optimal_value):
            facts["gap"] = f"{self.gap:.4g}"
            if not self.thinned:
                facts["regret"] = f"{np.nansum(self.regret):.4g}"
        if self.thinned:
            facts["episodes scored"] = f"{np.isfinite(self.values).sum()}"
        return facts

    def _precision(self) -> str:
        if self.numerical_error:
            return f"each score computed to +- {self.numerical_error:.2g}"
        return "exact" if self.exact else f"estimated, +- {self.standard_error:.2g}"

    def __repr__(self) -> str:
        facts = self._facts()
        if "gap" in facts:
            del facts["value"]
        scores = ("value", "gap", "regret")
        parts = [f"{name} {x}" if name in scores else f"{x} {name}" for name, x in facts.items()]
        if self.reward_given:
            parts.append("reward given")
        if self._log_given and not self.log_used:
            parts.append("log not used")
        return f"Result({', '.join(parts)}, {self._precision()})"

    def _repr_html_(self) -> str:
        facts = {"scores": self._precision(), "log": "used" if self.log_used else "not used"}
        if self.reward_given:
            facts["reward"] = "given only after exploring"
        return html_table("Result", self._facts() | facts)


def read_result(path: PathLike) -> tuple[dict[str, Any], Record | None]:
    """The fields of a result, and the record of its policy. Use it within `reading_record`."""
    record = read_record(path, FORMAT, VERSION, {})
    if record["version"] == 1:  # Its parts are whole files, kept as bytes.
        data = read_archive(BytesIO(record["data"]), dataset.FORMAT, dataset.VERSION)
        record |= {"ended_at": episode_ends(unpacked(*data).step), "unit": "episodes"}
        part = record.get("tables", record.get("weights"))
        policy = None if part is None else read_policy_record(BytesIO(part))
        if policy and "tables" in record and len(policy["weights"]) == 1:
            table = tabulate(policy["members"][0]["array"], tuple(record["shape"]))
            policy = record_of(TabularPolicy(table))
    else:
        data, policy = (record["data"]["metadata"], record["data"]["arrays"]), record["policy"]
    fields = {name: np.nan if record[name] is None else record[name] for name in _STORED}
    return fields | {"_collect": partial(unpacked, *data)}, policy
