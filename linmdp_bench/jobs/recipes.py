"""Environments, agents and the options of `run`, built in any process from a study's plain data."""

import inspect
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

import linmdp_agents
import linmdp_baselines
import linmdp_envs as le
from linmdp_bench.jobs.user_code import BY_VALUE
from linmdp_bench.names import require_known, unknown

Arguments = dict[str, Any]


def make_env(env_id: str, arguments: Arguments) -> gym.Env[Any, Any]:
    """`env_id` is registered, or is "module:registered-id", or the import path of a constructor."""
    if spec := _registration(env_id):
        return gym.make(spec.id, **built(arguments))
    return as_env(imported(env_id)(**built(arguments)), f"what {env_id} returns")


def env_constructor(env_id: str) -> tuple[Callable[..., Any], Arguments]:
    """What makes the environment, and the arguments that its registration adds."""
    if (spec := _registration(env_id)) is None:
        return imported(env_id), {}
    entry = spec.entry_point
    return entry if callable(entry) else load_env_creator(str(entry)), dict(spec.kwargs)


def _registration(env_id: str) -> EnvSpec | None:
    module, _, name = env_id.rpartition(":")
    if module:
        with warnings.catch_warnings():
            # Each run imports a user's module afresh, which registers its ids again.
            warnings.filterwarnings("ignore", message=".*Overriding environment")
            if env_id in BY_VALUE or hasattr(import_module(module), name):
                return None
    require_known("environment", [name], gym.registry)
    return gym.registry[name]


def as_env(given: object, name: str) -> gym.Env[Any, Any]:
    if isinstance(given, le.ContinuousMDP):
        return le.ContinuousEnv(given)
    if isinstance(given, le.LinearMDP):
        return le.LinearMDPEnv(given)
    if not isinstance(given, gym.Env):
        raise ValueError(
            f"{name} must be an environment, as from gym.make, or a model, got {given!r}"
        )
    return given


def make_log(arguments: Arguments, env: gym.Env[Any, Any]) -> le.Dataset:
    return le.generate_dataset(env, **built(arguments))


def same_log(log: le.Dataset, env: gym.Env[Any, Any]) -> le.Dataset:
    return log


def make_agent(name: str, arguments: Arguments) -> Any:
    return agent_class(name)(**built(arguments))


def agent_class(name: str) -> Any:
    """`name` is one of linmdp's agents or an import path."""
    if ":" in name:
        return imported(name)
    agents = {
        title: member
        for package in (linmdp_agents, linmdp_baselines)
        for title, member in inspect.getmembers(package, inspect.isclass)
        if hasattr(member, "learn") and hasattr(member, "__dataclass_fields__")
    }
    if name not in agents:
        hint = "Name a class of your own as 'module:Class'."
        raise ValueError(f"{unknown('agent', name, agents)}\n{hint}")
    return agents[name]


def run_options(options: Arguments) -> Arguments:
    """The options of `run`, with the objects that they name."""
    made = dict(options)
    for name in ("features", "available"):
        if _is_path(given := options.get(name)):
            made[name] = imported(options[name])
        elif isinstance(given, dict):
            made[name] = built(given)
    if isinstance(by_state := made.get("available"), dict):  # TOML's keys are text.
        made["available"] = {int(state): actions for state, actions in by_state.items()}
    if isinstance(env := options.get("evaluation_env"), dict):
        arguments = {name: value for name, value in env.items() if name != "id"}
        made["evaluation_env"] = make_env(env["id"], arguments)
    return made


def option_paths(options: Arguments) -> list[str]:
    """The paths that `run_options` would import."""
    named = [*options.values(), options.get("evaluation_env", {}).get("id")]
    return [*filter(_is_path, named), *import_paths(options)]


def _is_path(option: object) -> bool:
    return isinstance(option, str) and option != "logged"


def imported(path: str) -> Any:
    if path in BY_VALUE:
        return BY_VALUE[path]
    module, colon, name = path.partition(":")
    if not colon:
        raise ValueError(f"an import path looks like 'module:name', got {path!r}")
    require_known(f"name in {module}", name.split(".")[:1], dir(import_module(module)))
    return pkgutil.resolve_name(path)


def built(value: Any) -> Any:
    """`value`, with {import = path} as that object and {call = path, ...} as its result."""
    if isinstance(value, list):
        return list(map(built, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"import"}:
        return imported(value["import"])
    arguments = {name: built(item) for name, item in value.items()}
    return imported(arguments.pop("call"))(**arguments) if "call" in value else arguments


def import_paths(value: Any) -> Iterator[str]:
    """The paths that `built` would import."""
    if isinstance(value, dict):
        yield from (str(value[key]) for key in ("import", "call") if key in value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from import_paths(item)
