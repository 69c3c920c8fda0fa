"""The keys of a study file, and the runs that its blocks stand for."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, FiniteFloat, JsonValue, model_validator

from linmdp_agents import Traits
from linmdp_agents.loop.result import Unit
from linmdp_bench.names import NO_LOG, is_tied, labelled, require_known, within
from linmdp_bench.study.fields import MOST_RUNS, SOME, Budgets, Count, Keys, Label, Names, Seeds
from linmdp_bench.study.report_options import ReportOptions


class Tied(Keys):
    """An argument that is `scale` times a power of the run's budget."""

    scale: FiniteFloat = 1.0
    budget_power: Annotated[float, Field(ge=-10, le=10)]
    round: bool = False


def at_budget(value: Any, budget: int) -> Any:
    """An argument's value in a run with this budget."""
    if not is_tied(value):
        return value
    tied = Tied.model_validate(value)
    number = tied.scale * budget**tied.budget_power
    return round(number) if tied.round else number


def _with_id(env: Any) -> Any:
    if isinstance(env, dict) and not isinstance(env.get("id"), str):
        raise ValueError(f"needs an id, as an [[env]] has, got {env}")
    return {"id": env} if isinstance(env, str) else env


class RunOptions(Keys):
    """The options of `linmdp_agents.run`. An object is named by an import path or a call."""

    features: str | dict[str, JsonValue] | None = None
    available: JsonValue = None
    optimal_value: FiniteFloat | None = None
    evaluation_env: Annotated[dict[str, JsonValue], BeforeValidator(_with_id)] | None = None
    horizon: Count | None = None
    reward_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    monte_carlo: bool | None = None
    evaluation_episodes: Annotated[Count, Field(ge=2)] | None = None
    score_every: Count | None = None


class Budgeted(Keys):
    """A table that may give budgets, each of which is a separate run."""

    episodes: Budgets | None = None
    steps: Budgets | None = None

    @property
    def budgets(self) -> list[int] | None:
        return self.episodes or self.steps


class Block(Keys):
    """A table whose other keys are arguments, of which `sweep` tries every combination."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    label: Label | None = None
    sweep: dict[str, Annotated[list[JsonValue], *SOME]] = {}

    @model_validator(mode="after")
    def _sweep_is_sound(self) -> Self:
        if both := self.sweep.keys() & self.arguments.keys():
            raise ValueError(f"{min(both)} is both set and swept")
        if self.size_of_sweep > MOST_RUNS:
            raise ValueError(f"sweeps {self.size_of_sweep:,} settings; the limit is {MOST_RUNS:,}")
        for value in filter(
            is_tied, itertools.chain(self.arguments.values(), *self.sweep.values())
        ):
            Tied.model_validate(value)
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    @property
    def size_of_sweep(self) -> int:
        return math.prod(map(len, self.sweep.values()))

    @property
    def title(self) -> str:
        raise NotImplementedError

    def swept(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.sweep.values()):
            yield dict(zip(self.sweep, values, strict=True))


class EnvBlock(Block, Budgeted):
    model_config = Block.model_config

    id: str
    run: RunOptions = RunOptions()

    @property
    def title(self) -> str:
        return self.label or self.id.rpartition(":")[2]


class LogBlock(Block):
    envs: Names | None = None

    @property
    def title(self) -> str:
        named = (self.arguments.get(key) for key in ("behaviour", "dataset", "file"))
        return self.label or str(next(filter(None, named), "log"))


class AgentBlock(Block, Budgeted):
    model_config = Block.model_config

    name: str
    note: str = ""
    envs: Names | None = None
    logs: Names | None = None
    rewards: Names | None = None
    seeds: Seeds | None = None
    run: RunOptions = RunOptions()

    @property
    def title(self) -> str:
        return self.label or self.name.rpartition(":")[2]


class Study(Budgeted):
    title: Label | None = None
    description: str = ""
    seeds: Seeds
    worst_gap: Literal["search", "panel"] = "search"
    env: Annotated[list[EnvBlock], Field(min_length=1)]
    log: list[LogBlock] = []
    agent: Annotated[list[AgentBlock], Field(min_length=1)]
    report: ReportOptions = ReportOptions()

    @property
    def unit(self) -> Unit:
        return "steps" if any(x.steps for x in (self, *self.env, *self.agent)) else "episodes"

    @model_validator(mode="after")
    def _budgets_are_comparable(self) -> Self:
        tables: list[Budgeted] = [self, *self.env, *self.agent]
        if self.unit == "steps" and any(table.episodes for table in tables):
            raise ValueError("episodes and steps each set budgets: give them all in one of the two")
        return self

    @model_validator(mode="after")
    def _references_are_known(self) -> Self:
        kinds: dict[str, Sequence[Block]] = {"env": self.env, "log": self.log, "agent": self.agent}
        titles = {kind: _titles(kind, blocks) for kind, blocks in kinds.items()}
        if NO_LOG in titles["log"]:
            raise ValueError(f"a log cannot be labelled {NO_LOG!r}, which stands for no log")
        titles["log"].append(NO_LOG)
        swept: dict[str, list[Any]] = defaultdict(list)
        for kind, blocks in kinds.items():
            for block in blocks:
                with within(f"{kind} {block.title!r}"):
                    for other in ("env", "log"):
                        if f"{other}s" in type(block).model_fields:
                            require_known(other, getattr(block, f"{other}s") or (), titles[other])
                for name, values in block.sweep.items():
                    swept[f"{kind}.{name}"] += values
        self.report.check(titles, swept)
        return self


def _titles(kind: str, blocks: Sequence[Block]) -> list[str]:
    for one, other in itertools.combinations(blocks, 2):
        if one.title == other.title and not _one_agent_on_other_envs(one, other):
            raise ValueError(f"two [[{kind}]] blocks are called {one.title!r}; give each a label")
    return list(dict.fromkeys(block.title for block in blocks))


def _one_agent_on_other_envs(one: Block, other: Block) -> bool:
    if not (isinstance(one, AgentBlock) and isinstance(other, AgentBlock)):
        return False
    is_apart = one.envs and other.envs and set(one.envs).isdisjoint(other.envs)
    return bool(is_apart) and (one.name, one.note) == (other.name, other.note)


B = TypeVar("B", bound=Block)


@dataclass(frozen=True)
class Variant(Generic[B]):
    """A block with one combination of its swept values."""

    block: B
    swept: dict[str, Any]

    @property
    def label(self) -> str:
        return labelled(self.block.title, self.swept)

    def arguments(self, budget: int) -> dict[str, Any]:
        given = self.block.arguments | self.swept
        return {name: at_budget(value, budget) for name, value in given.items()}


@dataclass(frozen=True)
class Run:
    env: Variant[EnvBlock]
    log: Variant[LogBlock] | None
    agent: Variant[AgentBlock]
    reward: str | None
    budget: int
    unit: Unit
    seed: int
    traits: Traits

    @property
    def options(self) -> dict[str, Any]:
        """The options of `run`. An agent's override its environment's."""
        of_env, of_agent = self.env.block.run, self.agent.block.run
        return of_env.model_dump(exclude_none=True) | of_agent.model_dump(exclude_none=True)
