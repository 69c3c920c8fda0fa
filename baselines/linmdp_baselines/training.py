"""SB3's own classes and their own `learn`, in rollouts of whole episodes that can be scored."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from linmdp_agents import Loop
from linmdp_baselines.algorithms import algorithm_class
from linmdp_baselines.networks import Observe, snapshot
from linmdp_baselines.rollouts import MeteredVecEnv, Rollouts
from linmdp_envs import Policy, TabularPolicy, Transitions, checks
from linmdp_envs.arrays import Bools, Ints
from linmdp_envs.environments.wrapping import Vector
from linmdp_envs.signatures import signature

_MINIBATCH = 64


def train_on_policy(
    algorithm: type | str, loop: Loop, episodes_per_update: int, arguments: dict[str, Any]
) -> Policy:
    per_update = min(episodes_per_update, loop.remaining)
    env = MeteredVecEnv(loop, per_update, copies=per_update)
    steps = per_update * loop.horizon
    defaults: dict[str, Any] = {"n_steps": steps // env.num_envs}
    if "batch_size" in _parameters(algorithm):
        defaults["batch_size"] = minibatch_size(steps)
    if steps == 1:
        defaults["normalize_advantage"] = False
    with isolated():
        model = new_model(algorithm, loop, env, defaults | arguments)
        next_policy = partial(snapshot, model.policy, env.inputs, epsilon=None)
        rollouts = Rollouts(loop, env, model.rollout_buffer, next_policy)
        model.collect_rollouts = partial(rollouts.collect_on_policy, model.collect_rollouts)
        rollouts.teach(model)
        return snapshot(model.policy, env.inputs, epsilon=0.0)


def train_off_policy(
    algorithm: type | str,
    loop: Loop,
    episodes_per_update: int,
    arguments: dict[str, Any],
    prefill: bool,
) -> Policy:
    log = unweighted_log(loop) if prefill else None
    fraction, final = arguments.pop("exploration_fraction"), arguments.pop("final_epsilon")
    budget, logged = loop.remaining, len(log) if log else 0
    per_update = min(episodes_per_update, budget)
    # A row of the buffer holds one tuple per copy, and the log must fill whole rows.
    env = MeteredVecEnv(loop, per_update, math.gcd(per_update, logged))
    steps = per_update * loop.horizon // env.num_envs
    defaults = {
        "buffer_size": budget * loop.horizon + logged,
        "train_freq": (per_update, "episode") if env.num_envs == 1 else (steps, "step"),
        # Epsilon starts at 1, which does the work of SB3's opening phase of uniform actions.
        "learning_starts": 0,
    }
    arguments = defaults | arguments
    if log:
        arguments = with_room_for(log, arguments)
    with isolated():
        model = new_model(algorithm, loop, env, arguments)

        def next_policy() -> Policy:
            # SB3 would move epsilon at every step, and then no one policy plays an episode.
            spent = 1 - loop.remaining / budget
            left = 1 - spent / fraction if spent < fraction else 0.0
            epsilon = model.exploration_rate = final + (1 - final) * left
            model.exploration_schedule = lambda _: epsilon
            policy = snapshot(model.policy, env.inputs, epsilon)
            model.predict = partial(_epsilon_greedy, model, loop.rng, env, policy)
            return policy

        rollouts = Rollouts(loop, env, model.replay_buffer, next_policy)
        if log:
            assert log.reward is not None
            is_last = log.step + 1 == loop.horizon
            rows = fill(model, log, env.inputs, log.terminated | is_last)
            rollouts.note_log(log.reward[rows], bool((log.terminated & ~is_last).any()))
        rollouts.teach(model)
        return snapshot(model.policy, env.inputs, epsilon=0.0)


def unweighted_log(loop: Loop) -> Transitions:
    """A replay buffer has no weights, so weighted rows are thinned by rejection sampling."""
    log = loop.required_log("prefill")
    if log.reward is None:
        raise ValueError("the log has no rewards, so only reward-free agents can use it")
    if log.weight is None:
        return log
    return log[loop.rng.random(len(log)) * log.weight.max() < log.weight]


def with_room_for(log: Transitions, arguments: dict[str, Any]) -> dict[str, Any]:
    checks.integer("with prefill, buffer_size", arguments["buffer_size"], len(log))
    # That layout takes each row for the successor of the one before, which in a log it is not.
    return arguments | {"optimize_memory_usage": False}


def minibatch_size(steps: int) -> int:
    """The largest size up to twice SB3's default that divides a rollout, unless that is tiny."""
    sizes = (size for size in range(2 * _MINIBATCH, 15, -1) if steps % size == 0)
    return next(sizes, steps)


def _parameters(algorithm: type | str) -> set[str]:
    """The names that a class takes. A subclass may pass on those that it does not list."""
    names: set[str] = set()
    for ancestor in algorithm_class(algorithm).__mro__:
        parameters = signature(ancestor).parameters.values()
        names |= {parameter.name for parameter in parameters}
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def new_model(
    algorithm: type | str,
    loop: Loop,
    env: VecEnv,
    arguments: dict[str, Any],
    normalize: bool | dict[str, Any] = False,
) -> Any:
    build: Any = algorithm_class(algorithm)
    if unknown := sorted(arguments.keys() - _parameters(algorithm)):
        raise ValueError(f"options has {', '.join(unknown)}, which {build.__name__} does not take")
    is_logged = arguments.get("verbose") or arguments.get("tensorboard_log")
    fixed = {
        "seed": int(loop.rng.integers(2**31)),
        "policy_kwargs": dict(arguments.get("policy_kwargs") or {}),  # SB3 writes into these.
    }
    arguments = {"policy": "MlpPolicy", "device": "cpu"} | arguments | fixed
    env = VecMonitor(env) if is_logged else env
    if normalize:
        discount: Any = {"gamma": arguments["gamma"]} if "gamma" in arguments else {}
        env = VecNormalize(env, **discount | (normalize if isinstance(normalize, dict) else {}))
    model = build(arguments.pop("policy"), env, **arguments)
    if not is_logged:
        model.set_logger(Logger(None, []))  # SB3's own leaves a folder behind.
    _batch_updates(model.policy.optimizer)
    return model


def _batch_updates(optimiser: torch.optim.Optimizer) -> None:
    """Update all parameters in one call. On a CPU, torch's default is a Python loop over them."""
    for group in optimiser.param_groups:
        if group.get("fused") is None and group.get("foreach") is None:
            group["fused" if type(optimiser) is torch.optim.Adam else "foreach"] = True


@torch.no_grad()
def _epsilon_greedy(
    model: Any,
    rng: np.random.Generator,
    env: MeteredVecEnv,
    announced: Policy,
    observations: Vector,
    deterministic: bool,
) -> tuple[Ints, None]:
    """A Q-learner's `predict`, with a coin for each copy. SB3's own tosses one for them all."""
    if isinstance(announced, TabularPolicy) and observations is env.shown and not deterministic:
        actions = announced.table[env.h, env.states].argmax(axis=1)  # The network has been asked.
    else:
        rows = torch.as_tensor(observations, device=model.device)
        actions = model.policy(rows, deterministic=True).cpu().numpy()
    explores = rng.random(len(actions)) < (0.0 if deterministic else model.exploration_rate)
    return np.where(explores, rng.integers(model.action_space.n, size=len(actions)), actions), None


def fill(model: Any, log: Transitions, observe: Observe, done: Bools) -> Ints:
    """Add a log to the replay buffer, and return the numbers of its tuples in each new row.

    A row holds one tuple per copy. The first tuples fill up the last row.
    """
    assert log.reward is not None
    order = np.argsort(log.step, kind="stable")
    steps = list(log[order].by_step())
    before = np.concatenate([observe(h, tuples.state) for h, tuples in steps])
    after = np.concatenate([observe(h + 1, tuples.next_state) for h, tuples in steps])
    before, after = (maybe_transpose(x, model.observation_space) for x in (before, after))
    columns = before, after, log.action[order], log.reward[order], done[order]
    rows = np.resize(np.arange(len(log)), (math.ceil(len(log) / model.n_envs), model.n_envs))
    for row in rows:
        model.replay_buffer.add(*(column[row] for column in columns), [{}] * len(row))
    return order[rows]


@contextmanager
def isolated() -> Iterator[None]:
    """Put back all that is global. SB3 seeds the generators, and we change two settings of torch.

    Results depend on the number of threads, and checking each distribution's arguments is slow.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    distributions = torch.distributions.Distribution
    # Torch has a public way to set this, and none to read it.
    threads, validates = torch.get_num_threads(), distributions._validate_args
    torch.set_num_threads(1)
    distributions.set_default_validate_args(False)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
        distributions.set_default_validate_args(validates)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
