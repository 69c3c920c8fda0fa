"""The three kinds of work: a run, the facts of an environment, and the coverage of a log."""

from collections.abc import Callable
from typing import Any

import numpy as np

import linmdp_envs as le
from linmdp_agents import Loop, Result, run
from linmdp_bench.jobs.recipes import Arguments, run_options
from linmdp_envs.arrays import Ints
from linmdp_envs.environments.wrapping import Env, modelled

_EVEN_CHECKPOINTS, _EARLY_CHECKPOINTS = 40, 10
_INTEGRATED = "by numerical integration"


def measure_run(
    make_env: Callable[[], Env],
    make_log: Callable[[Env], le.Dataset] | None,
    make_agent: Callable[[], Any],
    reward: str | None,
    episodes: int,
    seed: int,
    options: Arguments,
    search: bool = False,
) -> dict[str, Any]:
    env, agent = make_env(), make_agent()
    offline = make_log(env) if make_log else None
    if reward is not None:
        env = _paying(env, reward)
    result = run(agent, env, episodes, seed, offline, progress=False, **run_options(options))
    return {
        "exact": result.exact,
        "thinned": result.thinned,
        "optimal_value": result.optimal_value,
        "final_value": result.value,
        "final_standard_error": result.standard_error,
        "log_used": result.log_used,
        **(_worst_gaps(agent, env, options, search) if result.reward_given else {}),
        "curve": curve(result),
    }


def _worst_gaps(
    explorer: Any, env: Env, options: Arguments, search: bool
) -> dict[str, float | None]:
    """They need a model that describes what was played, in the states that the agent saw."""
    base = modelled(env)
    if base is None or base.sensor or options.get("monte_carlo"):
        return {}
    return {
        "panel_gap": le.worst_gap(base.mdp, explorer.plan, le.reward_panel(base.mdp)),
        "worst_gap": le.worst_gap(base.mdp, explorer.plan) if search else None,
    }


def curve(result: Result) -> dict[str, list[float]]:
    """The run at its checkpoints. An offline-only run has one, at episode 0.

    The value is the mean over the episodes since the last checkpoint. If some went unscored, it is
    that of the checkpoint's own episode, and there is no cumulative regret.
    """
    if not result.episodes:
        return {"episode": [0], "deployments": [0], "value": [np.nan], "regret": [np.nan]}
    episode = _checkpoints(np.flatnonzero(~np.isnan(result.values)) + 1, result.episodes)
    if result.thinned:
        value, regret = result.values[episode - 1], np.full(len(episode), np.nan)
    else:
        starts = np.append(0, episode[:-1])
        value = np.add.reduceat(result.values, starts) / (episode - starts)
        regret = np.cumsum(result.regret)[episode - 1]
    return {
        "episode": episode.tolist(),
        "deployments": np.searchsorted(result.deployed_at, episode).tolist(),
        "value": value.tolist(),
        "regret": regret.tolist(),
    }


def measure_env(make_env: Callable[[], Env], options: Arguments) -> dict[str, Any]:
    env = make_env()
    base = modelled(env)
    if base is None or options.get("monte_carlo"):
        return {
            "uniform_value": run(_Uniform(), env, 1, **run_options(options)).value,
            "remark": "estimated",
        }
    mdp = base.mdp
    return {
        **({"states": mdp.n_states} if isinstance(mdp, le.LinearMDP) else {"remark": _INTEGRATED}),
        "actions": mdp.n_actions,
        "dim": mdp.dim,
        "horizon": mdp.horizon,
        "optimal_value": le.solve(mdp).value,
        "uniform_value": le.evaluate(mdp, le.UniformPolicy(mdp.n_actions)),
        **_reachability(mdp),
    }


def _reachability(mdp: le.LinearMDP | le.ContinuousMDP) -> dict[str, Any]:
    """What cannot be certified is left out, with the reason."""
    found: dict[str, Any] = {}
    reachability = le.reachability(mdp)
    try:
        found["lambda_star"] = reachability.value
        if not reachability.value:
            found["lambda_on_span"] = reachability.on_span
    except le.UncertifiedError as error:
        found["remark"] = str(error)
    return found


def measure_log(
    make_env: Callable[[], Env], make_log: Callable[[Env], le.Dataset]
) -> dict[str, Any]:
    env = make_env()
    base, log = modelled(env), make_log(env)
    if base is None:
        return {}
    if isinstance(base.mdp, le.LinearMDP):
        nu = log.sample_nu if log.nu is None else log.nu
        coverage = None if nu is None else le.coverage(base.mdp, nu)
        remark = "of the tuples, as nu is unknown" if log.nu is None else ""
    else:
        coverage, remark = log.coverage, _INTEGRATED
    if coverage is None:
        return {}
    return {
        "remark": remark,
        "transfer": coverage.transfer,
        "density_ratio": coverage.density_ratio,
        "relative_condition": coverage.relative_condition,
    }


def _paying(env: Env, reward: str) -> Env:
    base = modelled(env)
    assert base is not None
    mdp = base.mdp.with_reward(le.reward_panel(base.mdp)[reward])
    if isinstance(mdp, le.ContinuousMDP):
        return le.ContinuousEnv(mdp, base.reward_noise)
    return le.LinearMDPEnv(mdp, base.reward_noise, sensor=base.sensor)


def _checkpoints(scored: Ints, episodes: int) -> Ints:
    """Scored episodes, counted from 1, evenly spread after a few early ones for log axes."""
    even = np.linspace(0, episodes, _EVEN_CHECKPOINTS + 1)[1:]
    wanted = np.round(np.append(np.geomspace(1, even[0], _EARLY_CHECKPOINTS), even))
    return np.unique(scored[np.searchsorted(scored, wanted)])


class _Uniform:
    def learn(self, loop: Loop) -> le.Policy:
        loop.deploy(policy := le.UniformPolicy(loop.n_actions), loop.remaining)
        return policy
