"""`linmdp fit-policy`, the other commands on a log, and the options that they share."""

import codecs
import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from linmdp_bench.cli.data import (
    Force,
    ReadOptions,
    Source,
    check_targets,
    parse_settings,
    with_options,
)

if TYPE_CHECKING:
    import pandas as pd

    from linmdp_agents import Agent
    from linmdp_agents.from_log.problem import LogSettings
    from linmdp_bench.logs.answers import Answers
    from linmdp_envs import BasePolicy, Dataset

PolicyFile = Annotated[
    Path | None, Argument(help="A table or an .npz file. Without one, --agent fits it.")
]
Report = Annotated[Path | None, Option(help="Also write a page with all the answers.")]
Episodes = Annotated[int, Option(help="The episodes of the next deployment.")]
_EPISODES = 1000
_AGENTS = ("PEVI", "FQI", "VAPVI", "BehaviourCloning")
_Range = tuple[float, float] | None


@dataclass(kw_only=True)
class LogOptions(ReadOptions):
    reward_range: Annotated[
        _Range, Option(metavar="LOW HIGH", help="What one step can pay on average.")
    ] = None
    return_range: Annotated[
        _Range, Option(metavar="LOW HIGH", help="What a whole episode can pay.")
    ] = None
    horizon: Annotated[
        int | None, Option(help="The steps of an episode.", show_default="the log's")
    ] = None
    gamma: Annotated[
        float | None,
        Option(help="The discount. Plain rows then need no horizon.", show_default="none"),
    ] = None
    stationary: Annotated[bool, Option("--stationary", help="Let all steps share their data.")] = (
        False
    )
    start: Annotated[
        str | None,
        Option(help="The first state, or x,y for a vector.", show_default="as in the log"),
    ] = None
    features: Annotated[
        str | None,
        Option(
            help="linear, an .npy file of (S, A, d), or FILE.py:FUNCTION.",
            show_default="one-hot, or fitted to the columns",
        ),
    ] = None
    available: Annotated[
        list[str] | None,
        Option(
            metavar="STATE=A,B",
            help="A state's allowed actions; repeat it for each. Or: logged, an .npy file of "
            "(S, A) or (H, S, A), or FILE.py:FUNCTION.",
            show_default="all",
        ),
    ] = None
    agent: Annotated[str, Option(help=f"What fits a policy: {', '.join(_AGENTS)}.")] = "PEVI"
    setting: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One of the agent's settings.")
    ] = None
    level: Annotated[float, Option(help="The confidence of intervals and bounds.")] = 0.95
    force: Force = False

    def answers(self, source: str) -> "Answers":
        from linmdp_bench.logs.answers import Answers

        log = self.load(source)
        start: Any = self.start
        features: Any = self.features
        if features not in (None, "linear"):
            features = _from_file("--features", features)
        if start is not None and log.transitions.state.ndim > 1:
            start = start.split(",") if log.state_levels else [float(x) for x in start.split(",")]
        elif start is not None:
            start = _coded(start, log.state_names)
        settings: LogSettings = {
            "features": features,
            "gamma": self.gamma,
            "horizon": self.horizon,
            "reward_range": self.reward_range,
            "return_range": self.return_range,
            "stationary": self.stationary or None,
            "start": start,
            "available": self._available(log),
        }
        return Answers(Path(source).name, log, settings, self.level)

    def built_agent(self) -> "Agent":
        import linmdp_agents
        from linmdp_envs import checks

        kind = getattr(linmdp_agents, checks.one_of("--agent", self.agent, _AGENTS))
        try:
            agent: Agent = kind(**parse_settings(self.setting))
        except TypeError as error:
            raise ValueError(f"--setting: {error}") from error
        return agent

    def _available(self, log: "Dataset") -> Any:
        if not (given := self.available):
            return None
        if len(given) == 1 and "=" not in given[0]:
            return given[0] if given[0] == "logged" else _from_file("--available", given[0])
        # A state's name may hold an equals sign, as "visits=2" does.
        rules = (rule.rpartition("=") for rule in given)
        return {
            _coded(state, log.state_names): [
                _coded(x, log.action_names) for x in actions.split(",")
            ]
            for state, _, actions in rules
        }


@with_options
def fit_policy(
    options: LogOptions,
    log: Source,
    out: Annotated[
        Path | None,
        Option(
            help="A .csv table, or an .npz file.",
            show_default="policy.csv; for covariates, policy.npz",
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(help="A page with all the answers.", show_default="beside the policy")
    ] = None,
    episodes: Episodes = _EPISODES,
) -> None:
    """Fit a policy to a log, and write it with a page of report."""
    answers = options.answers(log)
    out = out or Path("policy.npz" if answers.problem.has_covariates else "policy.csv")
    report = report or out.with_suffix(".html")
    check_targets(options.force, [log], out, report)
    policy, origin = _policy(options, answers, None)
    page = answers.page(policy, origin, episodes)
    _show(answers.improvement(policy).summary())
    typer.echo()
    _show(answers.interval(policy).summary() | ({} if answers.is_large else answers.gap(policy)))
    _write_policy(out, policy, answers)
    _write(report, page.encode())


def apply_policy(
    policy: Annotated[Path, Argument(help="A file that fit-policy wrote.")],
    table: Annotated[Path, Argument(help="A CSV file with the policy's columns, or with 'state'.")],
    step: Annotated[
        str | None, Option(help="The step, counted from 0, or the heading of a column of steps.")
    ] = None,
    out: Annotated[Path, Option(help="The table, with a further column.")] = Path("actions.csv"),
    force: Force = False,
) -> None:
    """Add a policy's recommended action to each row of a table."""
    from linmdp_bench.logs.policy_files import recommended

    check_targets(force, [policy, table], out)
    _write_table(out, recommended(policy, table, step))


@with_options
def improvement(
    options: LogOptions,
    log: Source,
    policy: PolicyFile = None,
    over: Annotated[
        Path | None, Option(help="The policy to compare with.", show_default="the logged behaviour")
    ] = None,
    report: Report = None,
) -> None:
    """Estimate how much more a policy earns than the logged behaviour, with an interval."""
    check_targets(options.force, [log, policy, over], report)
    answers = options.answers(log)
    followed, origin = _policy(options, answers, policy)
    other = {"over": _policy(options, answers, over)[0]} if over else {}
    _show(answers.improvement(followed, **other).summary())
    if report:
        _write(report, answers.page(followed, origin, _EPISODES).encode())


@with_options
def value_interval(
    options: LogOptions, log: Source, policy: PolicyFile = None, report: Report = None
) -> None:
    """Estimate a policy's value from a log, with an interval."""
    check_targets(options.force, [log, policy], report)
    answers = options.answers(log)
    followed, origin = _policy(options, answers, policy)
    _show(answers.interval(followed).summary())
    if report:
        _write(report, answers.page(followed, origin, _EPISODES).encode())


@with_options
def gap_bound(
    options: LogOptions, log: Source, policy: PolicyFile = None, report: Report = None
) -> None:
    """Bound how much more than a policy the best one earns."""
    check_targets(options.force, [log, policy], report)
    answers = options.answers(log)
    followed, origin = _policy(options, answers, policy)
    _show(answers.gap(followed))
    if report:
        _write(report, answers.page(followed, origin, _EPISODES).encode())


@with_options
def next_deployment(
    options: LogOptions,
    log: Source,
    episodes: Episodes = _EPISODES,
    out: Annotated[Path, Option(help="The mixture's table.")] = Path("deployment.csv"),
    report: Report = None,
) -> None:
    """Design the episodes that best fill a log's holes, and write their policies as a table."""
    check_targets(options.force, [log], out, report)
    answers = options.answers(log)
    deployment = answers.deployment(episodes)
    _show(deployment.summary())
    _write_policy(out, deployment, answers)
    if report:
        _write(report, answers.page(*_policy(options, answers, None), episodes).encode())


def _policy(options: LogOptions, answers: "Answers", file: Path | None) -> "tuple[BasePolicy, str]":
    """The policy, and a sentence on where it came from."""
    import linmdp_agents as la
    from linmdp_bench.logs.policy_files import read_policy

    if file:
        return read_policy(file, answers.problem), f"Read from {file.name}."
    policy = la.fit_policy(options.built_agent(), answers.log, **answers.settings)
    return policy, f"Fitted on this log by {options.agent}."


def _show(lines: dict[str, str]) -> None:
    from linmdp_agents.from_log.display import aligned

    typer.echo(aligned(lines))


def _write_policy(path: Path, policy: "BasePolicy", answers: "Answers") -> None:
    from linmdp_bench.logs.policy_files import policy_frame

    if path.suffix.lower() != ".npz":
        _write_table(path, policy_frame(policy, answers.problem))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    policy.save(path)
    typer.echo(f"Wrote {path}")


def _write_table(path: Path, frame: "pd.DataFrame") -> None:
    from linmdp_bench.store import as_csv

    # Without the byte order mark, Excel garbles names that are not ASCII.
    table = as_csv(frame)
    _write(path, table if table.isascii() else codecs.BOM_UTF8 + table)


def _write(path: Path, content: bytes) -> None:
    from linmdp_bench.store import write_bytes

    write_bytes(path, content)
    typer.echo(f"Wrote {path}")


def _from_file(option: str, source: str) -> Any:
    """An .npy file's array, or the function that FILE.py:FUNCTION names."""
    import numpy as np

    if source.endswith(".npy"):
        return np.load(source)
    file, _, name = source.rpartition(":")
    if not file.endswith(".py") or name not in (defined := runpy.run_path(file)):
        raise ValueError(
            f"{option} takes an .npy file, or FILE.py:FUNCTION for a function that the file "
            f"defines; got {source!r}"
        )
    return defined[name]


def _coded(text: str, names: Sequence[str] | None) -> str | int:
    """A state or action as it was typed: a name, or in a log that has none, a number."""
    return int(text) if names is None and text.isdecimal() else text
