"""`run`: one agent on one environment, metered and scored."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from linmdp_agents.loop.interface import Agent, RewardFreeAgent, budget_of, traits_of, traits_on
from linmdp_agents.loop.logs import Log
from linmdp_agents.loop.meter import Meter, Watcher
from linmdp_agents.loop.metered import MeteredLoop
from linmdp_agents.loop.progress import progress_bar
from linmdp_agents.loop.recommendation import recommendation
from linmdp_agents.loop.record import Record
from linmdp_agents.loop.result import Result, Unit
from linmdp_agents.loop.scoring import ExactScorer, scorer_for
from linmdp_agents.loop.task import Task, describe_task
from linmdp_envs import Dataset, Transitions, checks
from linmdp_envs.available import AvailableLike
from linmdp_envs.environments.wrapping import Env
from linmdp_envs.features.functions import FeaturesLike
from linmdp_envs.policies import BasePolicy

#: Above this many states, only about `_CHECKPOINTS` episodes are scored by default.
_MANY_STATES = 10_000
_CHECKPOINTS = 20


def run(
    agent: Agent | RewardFreeAgent,
    env: Env,
    episodes: int | None = None,
    seed: int = 0,
    offline: Dataset | Transitions | None = None,
    *,
    steps: int | None = None,
    features: FeaturesLike | None = None,
    available: AvailableLike | None = None,
    horizon: int | None = None,
    reward_range: tuple[float, float] | None = None,
    optimal_value: float | None = None,
    monte_carlo: bool = False,
    evaluation_episodes: int | None = None,
    evaluation_env: Env | None = None,
    score_every: int | None = None,
    watch: Watcher | None = None,
    progress: bool | None = None,
) -> Result:
    """Let an agent learn on an environment, and score what it plays and what it recommends.

    Args:
        agent: An object with a method `learn(loop)`, such as `HyQ()`.
        env: A Gymnasium environment with discrete actions.
        episodes: The budget. For an agent that may stop early, it is a cap.
        steps: A budget of steps, in place of episodes.
        seed: Decides all that is random in the run.
        offline: A log, for the agents that read one.
        features: A function from an observation to (A, d), a `BatchFeatures`, a feature map or an
            array. By default the model's own, or one-hot on a Discrete space, or else
            `KernelFeatures`.
        available: The allowed actions: a mapping from states to their actions, an (S, A) or
            (H, S, A) array, a function (h, observations) -> (n, A), or "logged". By default those
            of `info["action_mask"]` or `env.action_masks()`, or else all.
        horizon: The steps of an episode; by default the model's, or the time limit.
        reward_range: That of one step; by default the model's, or that of the rewards seen.
        optimal_value: V*, for estimated regret where there is no model.
        monte_carlo: Estimate scores from returns, where a wrapper has made a model untrue.
        evaluation_episodes: The episodes from which the recommended policy's value is estimated:
            by default 200, or with kernel features those of 20,000 steps if that is fewer.
        evaluation_env: A twin of `env` on which to play them. By default it is `env` itself, after
            training, or a deep copy where there is a model.
        score_every: Score only the policies of every n-th episode, the first and the last.
        watch: Called as `watch(policy, episodes_so_far)` at each deployment.
        progress: Whether to show a bar; by default only for long runs in a terminal.
    """
    traits_of(agent)  # Refuses what is no agent, before the environment is touched.
    name = type(agent).__name__
    task = describe_task(env, features, horizon, reward_range, monte_carlo)
    traits, horizon = traits_on(agent, task.features), task.features.horizon
    log = None if offline is None else Log.checked(offline, task, traits)
    task = task.restricted(available, log.tuples if log else None)
    counts_steps = steps is not None and task.known is None and traits.plays
    if steps is not None:
        if episodes is not None:
            raise ValueError("episodes and steps each set the budget: give one of them")
        # A model's episodes all have H steps.
        unit = 1 if task.known is None else horizon
        episodes = checks.integer("steps", steps, unit * traits.plays) // unit
    budget = budget_of(agent, episodes, task.features)
    if evaluation_episodes is None:
        evaluation_episodes = min(200, 20_000 // horizon + 2) if task.features.from_data else 200
    seed = checks.integer("seed", seed, 0)
    env_seed, *seeds, scoring_seed = np.random.SeedSequence(seed).generate_state(4).tolist()
    action_rng, agent_rng = map(np.random.default_rng, seeds)
    scorer = scorer_for(task, scoring_seed, evaluation_episodes, evaluation_env, optimal_value)
    every = _score_every(score_every, task, budget)

    with progress_bar(name, budget, progress) as advance:
        meter = Meter(
            task, traits, scorer, budget, every, env_seed, action_rng, watch, advance, counts_steps
        )
        if log and traits.log != "never":
            meter.rewards.note(log.tuples)
        learnt = agent.learn(MeteredLoop(meter, log.shown_to(traits) if log else None, agent_rng))
        meter.close(name)
    policy = recommendation(agent, learnt, meter, log, offline)
    budget_unit: Unit = "episodes" if steps is None else "steps"
    return _result(meter, policy, seed, name, budget_unit, log_given=log is not None)


def _score_every(given: int | None, task: Task, budget: int) -> int:
    if given is not None:
        return checks.integer("score_every", given)
    return math.ceil((budget or 1) / _CHECKPOINTS) if (task.n_states or 0) > _MANY_STATES else 1


def _result(
    meter: Meter, policy: BasePolicy, seed: int, name: str, unit: Unit, log_given: bool
) -> Result:
    task, returns = meter.task, meter.record.returns()
    score = meter.scorer.recommended(policy)
    return Result(
        policy,
        *score,
        optimal_value=meter.scorer.optimal_value,
        values=meter.values if task.known else returns,
        returns=returns,
        deployed_at=np.array(meter.deployed_at, np.int64),
        steps=meter.record.size,
        ended_at=meter.ended_at,
        unit=unit,
        exact=isinstance(meter.scorer, ExactScorer),
        reward_given=meter.traits.reward_free,
        log_used=meter.log_used,
        _log_given=log_given,
        _collect=partial(_dataset, meter.record, task.env, seed, name),
    )


def _dataset(record: Record, env: Env, seed: int, behaviour: str) -> Dataset:
    return Dataset.collected(record.transitions(), env, seed=seed, behaviour=behaviour)
