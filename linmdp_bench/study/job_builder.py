"""From a run to the jobs that it needs, each keyed by its full settings."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from linmdp_agents.loop.interface import checked_budget
from linmdp_bench.jobs.job import Job
from linmdp_bench.jobs.measures import measure_env, measure_log, measure_run
from linmdp_bench.jobs.own_code import OwnCode
from linmdp_bench.jobs.recipes import Arguments
from linmdp_bench.jobs.versions import distributions_of
from linmdp_bench.study.parts import AgentPart, EnvPart, LogPart
from linmdp_bench.study.references import within
from linmdp_bench.study.runs import Run, Variant
from linmdp_bench.study.schema import AgentBlock
from linmdp_envs.environments.wrapping import modelled

T = TypeVar("T")


class JobBuilder:
    """Turns runs into jobs, and checks each distinct part only once."""

    def __init__(self, folder: Path, search: bool) -> None:
        self._folder, self._search = folder, search
        self._made: dict[str, Any] = {}

    def agent(self, agent: Variant[AgentBlock], budget: int) -> AgentPart:
        name, arguments = agent.block.name, agent.arguments(budget)
        make = partial(AgentPart.checked, name, arguments, self._folder)
        return self._once(["agent", name, arguments], make)

    def jobs(self, run: Run) -> dict[str, Job]:
        with within(f"env {run.env.label!r}"):
            env = self._env(run)
            jobs = {"env": self._env_job(run, env)}
        log = None
        if run.log:
            with within(f"log {run.log.label!r} on {run.env.label}"):
                arguments = run.log.arguments(run.budget)
                make = partial(LogPart.checked, arguments, env.env, self._folder)
                log = self._once(["log", env.settings, arguments], make)
            settings = {"kind": "log", "env": env.settings, "log": log.settings}
            work = partial(measure_log, env.recipe, log.recipe)
            jobs["log"] = _job(settings, work, env.code | log.code)
            log = log.drawn(arguments, run.budget, run.seed)
        with within(f"agent {run.agent.label!r} on {run.env.label}"):
            return jobs | {"run": self._run_job(run, env, log)}

    def _env(self, run: Run) -> EnvPart:
        env_id, arguments = run.env.block.id, run.env.arguments(run.budget)
        if arguments.get("instance") == "seed":
            arguments["instance"] = run.seed
        make = partial(EnvPart.checked, env_id, arguments, self._folder)
        return self._once(["env", env_id, arguments], make)

    def _env_job(self, run: Run, env: EnvPart) -> Job:
        # Where there is no model, the uniform policy's value is estimated by a run of its own.
        estimated = modelled(env.env) is None or run.options.get("monte_carlo")
        options = run.options if estimated else {}
        settings = {"kind": "env", "env": env.settings, "options": options}
        return _job(settings, partial(measure_env, env.recipe, options), self._code(env, options))

    def _run_job(self, run: Run, env: EnvPart, log: LogPart | None) -> Job:
        agent, code = self.agent(run.agent, run.budget), self._code(env, run.options)
        if (base := modelled(env.env)) and agent.traits.plays:
            checked_budget(agent.built, run.budget, base.mdp.horizon)
        if rewards := run.agent.block.rewards:
            self._once(["rewards", env.settings, rewards], partial(env.check_rewards, rewards))
        rest: Arguments = {
            "reward": run.reward,
            "episodes": run.budget if agent.traits.plays else 0,
            "seed": run.seed,
            "options": run.options,
        }
        if agent.traits.reward_free and self._search:
            rest["search"] = True
        parts = {"env": env.settings, "log": log and log.settings, "agent": agent.settings}
        work = partial(measure_run, env.recipe, log.recipe if log else None, agent.recipe, **rest)
        code |= agent.code | (log.code if log else OwnCode())
        return _job({"kind": "run", **parts, **rest}, work, code, agent.distributions)

    def _code(self, env: EnvPart, options: Arguments) -> OwnCode:
        make = partial(env.code_with, options, self._folder)
        return self._once(["options", env.settings, options], make)

    def _once(self, name: object, make: Callable[[], T]) -> T:
        if (key := json.dumps(name)) not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])


def _job(
    settings: dict[str, Any],
    work: Callable[[], dict[str, Any]],
    code: OwnCode,
    distributions: frozenset[str] = frozenset(),
) -> Job:
    distributions |= distributions_of(code.libraries)
    return Job(settings | {"code": code.digests()}, work, code, distributions)
