"""What an environment, a log or an agent is called, and errors that name the culprit."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

NO_LOG = "none"


def labelled(block: str, swept: Mapping[str, Any]) -> str:
    """The label of a study's block, followed by the values that its sweep gave one variant."""
    return f"{block} ({as_text(swept)})" if swept else block


def as_text(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in arguments.items())


def value_text(value: Any) -> str:
    if is_tied(value):
        return f"{value.get('scale', 1):g} budget^{value['budget_power']:g}"
    return value if isinstance(value, str) else json.dumps(value)


def is_tied(value: Any) -> bool:
    """Whether an argument follows the run's budget."""
    return isinstance(value, dict) and "budget_power" in value


def job_name(kind: str, run: Mapping[str, Any], unit: str) -> str:
    """What the job of that `kind` does, for a `run` of a study's manifest."""
    env, log = labelled(**run["env"]), run["log"] and labelled(**run["log"])
    if kind != "run":
        return f"measuring {env}" if kind == "env" else f"measuring the log {log} on {env}"
    given = f", log {log}" * bool(log) + f", reward {run['reward']}" * bool(run["reward"])
    agent = labelled(**run["agent"])
    return f"{agent} on {env}{given}, {run['budget']} {unit}, seed {run['seed']}"


def swept_by(x: str) -> tuple[str, str]:
    """The kind of block and the argument that a fit's x names. A measured x follows any."""
    kind, _, name = {"lambda_star": "env", "transfer": "log"}.get(x, x).partition(".")
    return kind, name


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    choices = {choice.lower(): choice for choice in known}
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"unknown {what} {name!r}; did you mean {choices[close[0]]!r}?"
    return f"unknown {what} {name!r}; there are {', '.join(choices.values()) or 'none'}"


def require_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise ValueError(unknown(what, name, known))


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in the study an error arose. A user's constructor may raise any kind."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, ValueError | ImportError) else f"{type(error).__name__}: "
        raised = ImportError if isinstance(error, ImportError) else ValueError
        raise raised(f"{place}: {kind}{error}") from error
