"""`linmdp data`: list, inspect, generate and convert offline logs."""

import inspect
import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import gymnasium as gym

    from linmdp_envs import Coverage, Dataset

app = typer.Typer(help="List, inspect, generate and convert offline logs.", no_args_is_help=True)

Source = Annotated[
    str, typer.Argument(help="A bundled log's name, an .npz or .csv file, or minari:ID.")
]
Settings = Annotated[
    list[str] | None, typer.Argument(help="The environment's arguments, as key=value.")
]
EnvId = Annotated[str | None, typer.Option("--env", help="The environment that it must belong to.")]
Approximate = Annotated[
    bool, typer.Option("--approximate", help="Accept a log that is only approximately of --env.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
_TARGET_HELP = "An .npz or .csv file, or minari:ID."


@dataclass(kw_only=True)
class ReadOptions:
    """The options of `load_dataset`, as they are typed on the command line."""

    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="OURS=HEADING",
            help="A CSV file's heading for one of our columns, as in action=offer. state=x,y is a "
            "vector, and terminated= says that there is none. Repeat it for each.",
        ),
    ] = None
    first_step: Annotated[
        int | None, typer.Option(help="Whether a CSV file counts steps from 0 or 1.")
    ] = None
    stops: Annotated[
        str | None,
        typer.Option(
            metavar="ended|censored", help="Why episodes stop, where the log does not say."
        ),
    ] = None
    state_names: Annotated[
        str | None, typer.Option(help="The states' names in order, as a,b,c.")
    ] = None
    action_names: Annotated[
        str | None, typer.Option(help="The actions' names in order, as a,b,c.")
    ] = None

    def load(
        self, source: str, env: "gym.Env[Any, Any] | None" = None, approximate: bool = False
    ) -> "Dataset":
        import linmdp_envs as le

        return le.load_dataset(
            source,
            env,
            first_step=self.first_step,
            columns=_column_mapping(self.columns) if self.columns else None,
            state_names=_names(self.state_names),
            action_names=_names(self.action_names),
            stops=self.stops,
            approximate=approximate,
        )


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command each field of its first argument, a dataclass, as an option.

    Its errors then name options, and not Python's arguments.
    """
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @wraps(command, assigned=("__name__", "__doc__"))
    def gathered(**arguments: Any) -> None:
        from linmdp_envs.errors import SPELLING

        usual = SPELLING.set(_as_option)
        try:
            command(first.annotation(**{name: arguments.pop(name) for name in shared}), **arguments)
        finally:
            SPELLING.reset(usual)

    gathered.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return gathered


@app.command("list")
def list_bundled() -> None:
    """Show the bundled logs, and how well each covers the optimal policy."""
    from rich.console import Console
    from rich.table import Column, Table

    import linmdp_envs as le

    headings = ("tuples", "transfer", "of the sample", "density ratio")
    numbers = (Column(heading, justify="right") for heading in headings)
    table = Table(Column("name", no_wrap=True), *numbers, box=None, pad_edge=False)
    for name in le.list_datasets():
        data = le.load_dataset(name)
        exact, sample = data.coverage, data.sample_coverage
        cells = ["-"] * 3  # Coverage needs a model.
        if exact and sample:
            cells = [f"{x:.4g}" for x in (exact.transfer, sample.transfer, exact.density_ratio)]
        table.add_row(name, f"{len(data):,}", *cells)
    Console().print(table)


@app.command()
@with_options
def info(
    options: ReadOptions,
    source: Source,
    settings: Settings = None,
    env: EnvId = None,
    approximate: Approximate = False,
) -> None:
    """Show what is known about a log."""
    import numpy as np

    from linmdp_envs import Outcome

    data = options.load(source, _environment(env, settings), approximate)
    stops_of = {"ended": Outcome.ENDED, "cut off": Outcome.TIMED_OUT, "unknown": Outcome.UNKNOWN}
    steps, counts = np.unique(data.step, return_counts=True)
    facts = {
        "environment": data.origin,
        "behaviour": data.behaviour,
        "seed": data.seed,
        "tuples": f"{len(data):,}",
        "steps": "none: every row holds at any step"
        if data.stationary
        else f"{len(steps)}, with {_span(counts, ',')} tuples each",
        "states": _listed(data.state_names, data.state),
        "actions": _listed(data.action_names, data.action),
        "episodes": "none" if data.episode is None else f"{len(np.unique(data.episode)):,}",
        "stops": ", ".join(f"{(data.outcome == x).sum():,} {word}" for word, x in stops_of.items()),
        "rewards": "none" if data.reward is None else _span(data.reward, ".4g"),
        "coverage of nu": _in_words(data.coverage),
        "of the sample": _in_words(data.sample_coverage),
    }
    for name, fact in facts.items():
        # Drop control characters, so that a file cannot send escape codes to the terminal.
        text = "unknown" if fact is None else "".join(filter(str.isprintable, str(fact)))
        typer.echo(f"{name:<16}{text}")


@app.command()
def generate(
    env_id: Annotated[str, typer.Argument(help="Such as LinearLock-v0.")],
    out: Annotated[str, typer.Option(help=_TARGET_HELP)],
    settings: Settings = None,
    behaviour: Annotated[
        str | None,
        typer.Option(
            help="uniform (the default), expert, noisy-expert, adversarial (the default with "
            "--transfer), hole, occupancy or trajectory."
        ),
    ] = None,
    size: Annotated[int, typer.Option(help="Tuples per step, or episodes.")] = 1000,
    seed: int = 0,
    mode: Annotated[str, typer.Option(help="iid or trajectories.")] = "iid",
    noise: Annotated[float | None, typer.Option(help="The chance of a uniform action.")] = None,
    transfer: Annotated[float | None, typer.Option(help="The transfer coefficient.")] = None,
    missing_step: Annotated[list[int] | None, typer.Option(help="A step to leave out.")] = None,
    missing_feature: Annotated[
        list[int] | None, typer.Option(help="A feature coordinate to leave out.")
    ] = None,
    force: Force = False,
) -> None:
    """Draw a log from a model, or record uniform play on any other environment."""
    import linmdp_envs as le

    check_targets(force, [], Path(out))
    env = _make(env_id, settings)
    data = le.generate_dataset(
        env,
        "uniform" if behaviour is None and transfer is None else behaviour,
        size,
        seed,
        mode,
        noise=noise,
        transfer=transfer,
        missing_steps=missing_step or (),
        missing_features=missing_feature or (),
    )
    _write(data, out, env)


@app.command()
@with_options
def convert(
    options: ReadOptions,
    source: Source,
    target: Annotated[str, typer.Argument(help=_TARGET_HELP)],
    settings: Settings = None,
    env: EnvId = None,
    approximate: Approximate = False,
    force: Force = False,
) -> None:
    """Write a log in another format."""
    check_targets(force, [], Path(target))
    environment = _environment(env, settings)
    _write(options.load(source, environment, approximate), target, environment)


def parse_settings(settings: Iterable[str] | None) -> dict[str, Any]:
    """Values are read as JSON (5, 1e-3, true, [1, 2]) where they can be, and otherwise as text."""
    parsed: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not (equals and key.isidentifier()):
            raise ValueError(f"a setting must look like key=value, got {setting!r}")
        if key in parsed:
            raise ValueError(f"{key} is set twice")
        try:
            parsed[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except json.JSONDecodeError:
            parsed[key] = text
    return parsed


def _as_option(name: str, value: object) -> str:
    if isinstance(value, dict):
        ((ours, heading),) = value.items()
        if isinstance(heading, list):
            heading = ",".join(heading) + ","
        typed = "..." if heading is ... else shlex.quote(heading) if heading else ""
        return f"--column {ours}={typed}"
    option = f"--{name.replace('_', '-')}"
    return f"{option} {shlex.quote(str(value))}" if type(value) in (str, int, float) else option


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _column_mapping(columns: list[str]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for column in columns:
        name, equals, heading = column.partition("=")
        if not equals or name in mapping:
            raise ValueError(
                f"--column takes each of our names once, as action=offer; got {column!r}"
            )
        is_vector = "," in heading and name.endswith(("state", "observation"))
        mapping[name] = [x for x in heading.split(",") if x] if is_vector else heading or None
    return mapping


def _environment(env_id: str | None, settings: list[str] | None) -> "gym.Env[Any, Any] | None":
    if env_id is None and settings:
        raise ValueError(
            f"{settings[0]!r} would be an environment's argument, but --env is not set"
        )
    return None if env_id is None else _make(env_id, settings)


def _make(env_id: str, settings: list[str] | None) -> "gym.Env[Any, Any]":
    import gymnasium as gym

    try:
        return gym.make(env_id, **parse_settings(settings))
    except (gym.error.Error, ModuleNotFoundError, TypeError) as error:
        raise ValueError(f"cannot make {env_id}: {error}") from error


def check_targets(force: bool, read: list[str | Path | None], *written: Path | None) -> None:
    taken = {Path(path).resolve() for path in read if path}
    for path in filter(None, written):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        if path.exists() and not force:
            raise ValueError(f"{path} exists already; pass --force to replace it")
        taken.add(path.resolve())


def _write(data: "Dataset", target: str, env: "gym.Env[Any, Any] | None") -> None:
    from linmdp_envs.data.files import MINARI_PREFIX

    if target.startswith(MINARI_PREFIX):
        target = str(data.to_minari(target.removeprefix(MINARI_PREFIX), env))
    else:
        data.save(target)
    typer.echo(f"Wrote {len(data):,} tuples to {target}")


def _span(values: Any, style: str) -> str:
    ends = (values.min(), values.max()) if len(values) else (0,)
    return " to ".join(dict.fromkeys(format(end, style) for end in ends))


def _listed(names: tuple[str, ...] | None, values: Any) -> str:
    if names:
        return ", ".join(names[:8]) + (f", ... ({len(names):,} in all)" if len(names) > 8 else "")
    return _span(values, "") if values.ndim == 1 else f"vectors of shape {values.shape[1:]}"


def _in_words(coverage: "Coverage | None") -> str | None:
    if coverage is None:
        return None
    return (
        f"transfer {coverage.transfer:.4g}, relative condition {coverage.relative_condition:.4g}, "
        f"density ratio {coverage.density_ratio:.4g}"
    )
