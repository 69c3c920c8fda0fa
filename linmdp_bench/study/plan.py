"""A study: read from its source, and expanded into its runs and the jobs that they need."""

import inspect
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from linmdp_agents import Traits
from linmdp_bench.jobs.job import Job, short_digest
from linmdp_bench.names import NO_LOG, swept_by, unknown, within
from linmdp_bench.study.fields import MOST_RUNS, validated
from linmdp_bench.study.job_builder import JobBuilder
from linmdp_bench.study.report_options import Relation
from linmdp_bench.study.schema import AgentBlock, B, LogBlock, Run, Study, Variant

StudyLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
_BUILT_IN = Path(__file__).parents[1] / "studies"
#: The keys whose value is an import path. Under any other, an object is {import = path}.
_PATH_KEYS = ("name", "id", "evaluation_env", "call", "import")


@dataclass(frozen=True)
class Plan:
    study: Study
    #: Each run with its jobs: "run", "env" and, if it has a log, "log".
    runs: list[tuple[Run, dict[str, Job]]]

    @property
    def jobs(self) -> list[Job]:
        """Runs with the same settings share one job."""
        return list({job.key: job for _, jobs in self.runs for job in jobs.values()}.values())

    def manifest(self, mix_versions: bool = False) -> dict[str, Any]:
        """All that a report needs to know of the study, as plain data."""
        study = self.study
        return {
            "title": study.title,
            "description": study.description,
            "unit": study.unit,
            "worst_gap": study.worst_gap,
            "report": study.report.model_dump(exclude_defaults=True),
            "agents": {a.title: {"name": a.name, "note": a.note} for a in study.agent},
            "mix_versions": mix_versions,
            "jobs": {job.key: short_digest(job.versions) for job in self.jobs},
            "runs": [
                {
                    "env": _named(run.env),
                    "log": run.log and _named(run.log),
                    "agent": _named(run.agent),
                    "reward": run.reward,
                    "budget": run.budget,
                    "seed": run.seed,
                    "reward_given": run.traits.reward_free,
                    "keys": {kind: job.key for kind, job in jobs.items()},
                }
                for run, jobs in self.runs
            ],
        }


def _named(variant: Variant[Any]) -> dict[str, Any]:
    return {"block": variant.block.title, "swept": variant.swept}


def plan_study(source: StudyLike) -> Plan:
    """Check a whole study, building each of its environments, logs and agents once."""
    live: dict[str, Any] = {}
    if isinstance(source, Mapping):
        table = {"title": "Study", **_with_paths(source, live)}
        study, folder = validated(Study, table, "the study"), Path.cwd()
    else:
        study, folder = read_study(os.fspath(source))
    builder, runs = JobBuilder(folder, live, search=study.worst_gap == "search"), []
    for run in _runs(study, builder):
        runs.append(run)
        if len(runs) > MOST_RUNS:
            raise ValueError(f"a study may have at most {MOST_RUNS:,} runs; split this one")
    _require_all_used(study, runs)
    _require_data_for_report(study, runs)
    return Plan(study, [(run, builder.jobs(run)) for run in runs])


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_study(source: str) -> tuple[Study, Path]:
    """A built-in study or a file, and the folder in which its files and modules are looked for."""
    built_in = built_in_studies()
    if not (path := built_in.get(source, Path(source))).is_file():
        nearby = map(str, sorted(path.parent.glob("*.toml")))
        raise ValueError(unknown("study", source, [*built_in, *nearby]))
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    return validated(Study, {"title": path.stem, **table}, path.name), path.resolve().parent


def _with_paths(value: Any, live: dict[str, Any], key: str = "") -> Any:
    """`value` with import paths for its classes and functions. `live` gets those of no module."""
    if isinstance(value, Mapping):
        return {name: _with_paths(item, live, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_paths(item, live) for item in value]
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return value
    module, name = value.__module__, value.__name__
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not value:
        module = "__main__"
        while live.setdefault(f"{module}:{name}", value) is not value:
            name += "'"
    return f"{module}:{name}" if key in _PATH_KEYS else {"import": f"{module}:{name}"}


def _variants(blocks: list[B]) -> list[Variant[B]]:
    return [Variant(block, swept) for block in blocks for swept in block.swept()]


def _runs(study: Study, builder: JobBuilder) -> Iterator[Run]:
    logs, agents = _variants(study.log), _variants(study.agent)
    for env in _variants(study.env):
        here = [log for log in logs if env.block.title in (log.block.envs or [env.block.title])]
        for agent in agents:
            block = agent.block
            if env.block.title not in (block.envs or [env.block.title]):
                continue
            with within(f"agent {agent.label!r}"):
                if not (budgets := block.budgets or env.block.budgets or study.budgets):
                    raise ValueError(f"{study.unit} is missing; set it at the top of the study")
                traits = builder.traits(agent, min(budgets))
                given = _logs_for(block, traits, here, env.label)
            rewards: list[str | None] = [*block.rewards] if block.rewards else [None]
            seeds = block.seeds or study.seeds
            for log, reward, budget, seed in product(given, rewards, sorted(budgets), seeds):
                yield Run(env, log, agent, reward, budget, study.unit, seed, traits)


def gets_a_log(traits: Traits) -> bool:
    """By default a reward-free agent explores from nothing, even if it could read a log."""
    return traits.log == "always" or (traits.log == "if given" and not traits.reward_free)


def _logs_for(
    block: AgentBlock, traits: Traits, logs: list[Variant[LogBlock]], env: str
) -> list[Variant[LogBlock] | None]:
    needs_log = traits.log == "always"
    if block.rewards and (traits.reward_free or needs_log or set(block.logs or ()) - {NO_LOG}):
        raise ValueError("rewards is for agents that learn each reward online, with no log")
    chosen: list[Variant[LogBlock] | None]
    if block.logs is None:
        chosen = [*logs] if logs and gets_a_log(traits) and not block.rewards else [None]
    else:
        chosen = [log for log in logs if log.block.title in block.logs]
        if chosen and traits.log == "never":
            raise ValueError(f"logs is {block.logs}, but with these settings it reads no log")
        chosen += [None] * (NO_LOG in block.logs)
    if not chosen or (needs_log and None in chosen):
        raise ValueError(f"it has no log on {env}; add a [[log]], or restrict its envs")
    return chosen


def _require_all_used(study: Study, runs: list[Run]) -> None:
    envs = {run.env.block.title for run in runs}
    logs = {run.log.block.title for run in runs if run.log}
    unused = [f"env {env.title!r}" for env in study.env if env.title not in envs]
    unused += [f"log {log.title!r}" for log in study.log if log.title not in logs]
    if unused:
        raise ValueError(f"no agent uses {unused[0]}; remove it, or add an agent that does")


def _require_data_for_report(study: Study, runs: list[Run]) -> None:
    panelled = [run for run in runs if run.reward or run.traits.reward_free]
    if study.report.targets and not panelled:
        raise ValueError(
            "report.targets is set, but no agent has a worst gap: none is reward-free. "
            "For targets of the final gap, set report.gap_targets"
        )
    own_reward = [run for run in runs if not run.reward]
    for name, relation in study.report.relations().items():
        measured = panelled if relation.measure in ("worst_gap", "panel_gap") else own_reward
        if not (selected := [run for run in measured if _serves(run, relation)]):
            hint = "; for the final gap, set target_of = 'gap'" * (
                relation.is_cost and not measured
            )
            raise ValueError(f"report, {name}: it selects no runs that have its x and y{hint}")
        if relation.measure == "episodes" and not any(r.traits.may_stop_early for r in selected):
            raise ValueError(f"report, {name}: y = 'episodes' needs the `target` gap to reach")


def _serves(run: Run, relation: Relation) -> bool:
    variants: dict[str, Variant[Any] | None] = {"env": run.env, "log": run.log, "agent": run.agent}
    blocks = relation.envs, relation.logs, relation.agents
    for variant, chosen in zip(variants.values(), blocks, strict=True):
        if chosen and (variant.block.title if variant else NO_LOG) not in chosen:
            return False
    if relation.x in ("episodes", "steps", "deployments", "target"):
        return True
    kind, name = swept_by(relation.x)
    swept = variant.swept if (variant := variants[kind]) else {}
    return name in swept if name else bool(swept)
