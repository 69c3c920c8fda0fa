from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import linmdp_envs as le
from linmdp_agents import load_result, run
from linmdp_baselines import A2C, DQN, PPO, SB3
from reference import TAXI
from stand_ins import Counter

QUICK = {"evaluation_episodes": 2}


def pole(limit=15):
    return gym.make("CartPole-v1", max_episode_steps=limit)


class Seeds(gym.Wrapper):
    """Notes the seeds that it and its copies are given."""

    given: ClassVar = []

    def reset(self, *, seed=None, options=None):
        self.given.extend([seed] * bool(seed))
        return super().reset(seed=seed)


class Seeded(gym.Wrapper):
    """Takes its own seed in place of SB3's."""

    def __init__(self, env, seed):
        super().__init__(env)
        self.own = seed

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if seed is None else self.own)


@pytest.mark.parametrize(
    ("agent", "plain"),
    [
        (A2C(), {}),
        (DQN(), {}),
        (DQN(gamma=0.9, final_epsilon=0.3), {"gamma": 0.9, "exploration_final_eps": 0.3}),
        (
            PPO("lin_0.01", options={"n_steps": 16}, gamma=0.9, n_envs=4, normalize=True),
            {"learning_rate": lambda left: 0.01 * left, "n_steps": 16, "gamma": 0.9},
        ),
    ],
)
def test_it_learns_the_weights_that_plain_sb3_does(agent, plain, models):
    Seeds.given.clear()
    result = run(agent, Seeds(pole()), steps=320, **QUICK)
    (ours,), seeds = models, Seeds.given[: agent.n_envs]
    assert len(set(seeds)) == agent.n_envs
    assert {le.Outcome.ENDED, le.Outcome.TIMED_OUT} <= set(result.data.outcome)
    venv = DummyVecEnv([lambda seed=seed: Seeded(pole(), seed) for seed in seeds])
    venv = VecNormalize(venv, gamma=0.9) if agent.normalize else venv
    theirs = type(ours)("MlpPolicy", venv, seed=ours.seed, **plain)
    theirs.set_logger(Logger(None, []))
    theirs.learn(320)
    assert ours._n_updates == theirs._n_updates > 0
    for one, other in zip(ours.policy.parameters(), theirs.policy.parameters(), strict=True):
        torch.testing.assert_close(one, other, atol=1e-4, rtol=0)
    states = result.data.state
    shown = venv.normalize_obs(states) if agent.normalize else states
    actions = theirs.predict(shown, deterministic=True)[0]
    np.testing.assert_array_equal(result.policy.predict(states)[0], actions)


@pytest.mark.parametrize("agent", [PPO(), A2C(), DQN(), SB3("MaskablePPO")])
@pytest.mark.parametrize("budget", [{"episodes": 3}, {"steps": 37}])
def test_the_budget_is_spent_exactly(agent, budget):
    counted, watched = Counter(pole()), []
    options = {"evaluation_env": pole(), "watch": lambda _, played: watched.append(played)}
    result = run(agent, counted, **budget, **options, **QUICK)
    assert {unit: getattr(result, unit) for unit in budget} == budget
    assert counted.steps == result.steps and watched == result.deployed_at.tolist()


def test_episodes_side_by_side_end_when_all_copies_have_played_so_far(tmp_path):
    env = gym.make("MountainCar-v0", max_episode_steps=10)
    result = run(A2C(n_envs=3), env, steps=44, **QUICK)
    np.testing.assert_array_equal(result.returns, [-10] * 3 + [np.nan] * 3)
    assert result.ended_at.tolist() == [28, 29, 30, 44, 44, 44]
    assert not result.thinned and repr(result).startswith("Result(44 steps, 6 episodes")
    result.save(tmp_path / "result.npz", policy=False)
    axes = load_result(tmp_path / "result.npz").plot()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("steps", "return")
    assert axes.lines[0].get_xdata().tolist() == result.ended_at.tolist()
    assert result.plot(against="episodes").get_xlabel() == "episodes"


@pytest.mark.parametrize(
    ("settings", "budget", "rate"),
    [({}, {"episodes": 2}, 0.5), ({"n_timesteps": 100}, {"steps": 15}, 0.85)],
)
def test_schedules_follow_the_budget_or_n_timesteps(settings, budget, rate, models):
    env = gym.make("MountainCar-v0", max_episode_steps=12)
    run(A2C("lin_1", **settings), env, **budget, **QUICK)
    assert models[0].policy.optimizer.param_groups[0]["lr"] == pytest.approx(rate)


def test_a_prefilled_buffer_ends_at_endings_and_not_at_time_outs(models):
    log = run(A2C(), pole(), 12, **QUICK).data
    run(DQN(prefill=True), pole(), steps=1, offline=log, **QUICK)
    buffer, n = models[1].replay_buffer, len(log)
    stored = np.column_stack([buffer.observations[:n, 0], buffer.dones[:n]])
    logged = np.column_stack([log.state, log.outcome == le.Outcome.ENDED])
    assert le.Outcome.TIMED_OUT in log.outcome and models[1].learning_starts == 0
    np.testing.assert_array_equal(np.unique(stored, axis=0), np.unique(logged, axis=0))


def test_censoring_does_not_make_endings_commoner_in_the_buffer(models):
    import pandas as pd

    # Of the episodes, half end at step 0. Half of the others are then lost from view.
    first = pd.DataFrame({"episode": range(1200), "step": 0, "state": 0, "action": 0, "reward": 0})
    first["terminated"], first["truncated"] = first.episode % 2 == 0, first.episode % 4 == 1
    second = first[first.episode % 4 == 3].assign(step=1, state=1, terminated=True)
    log = le.Dataset.from_frame(pd.concat([first, second]).sort_values(["episode", "step"]))
    log = log.on(env := gym.make("FrozenLake-v1"), approximate=True)
    run(DQN(prefill=True), env, steps=1, offline=log, **QUICK)
    buffer = models[0].replay_buffer
    at_start = buffer.observations[: buffer.pos, 0, 0] == 1
    assert buffer.dones[: buffer.pos][at_start].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("agent", [SB3("MaskablePPO", options={"n_steps": 64}), DQN()])
def test_masks_are_obeyed(agent, models):
    env = gym.make(TAXI, max_episode_steps=10)
    result = run(agent, env, steps=64, **QUICK)
    masks = np.array([env.unwrapped.action_mask(state) for state in result.data.state])
    assert masks[np.arange(64), result.data.action].all() and result.value == -10
    if isinstance(agent, SB3):
        np.testing.assert_array_equal(models[0].rollout_buffer.action_masks, masks)


def test_the_step_is_shown_only_where_the_horizon_is_part_of_the_problem(env, models):
    run(A2C(gamma=0.9), pole(), 1, features=lambda o: [o, -o], **QUICK)
    run(A2C(), env, steps=6, monte_carlo=True, **QUICK)
    assert run(A2C(gamma=0.9), env, 4).exact
    shown = [(model.observation_space.shape[0], model.gamma) for model in models]
    assert shown == [(8, 0.9), (9 + 4, 1), (9 + 4, 0.9)]


def test_settings_of_the_other_kind_of_task_are_refused(env):
    with pytest.raises(ValueError, match="in place of episodes_per_update"):
        run(PPO(episodes_per_update=4), pole(), 4)
    with pytest.raises(ValueError, match="pass steps="):
        run(PPO(n_envs=2), pole(), 4)
    with pytest.raises(ValueError, match="for tasks with no model"):
        run(PPO(normalize=True), env, 4)
    with pytest.raises(ValueError, match="'lin_0"):
        PPO("fast")
