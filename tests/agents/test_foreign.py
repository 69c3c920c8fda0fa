"""Environments with no known model."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_envs as le
from linmdp_agents import LSVIUCB, EmpiricalModel, HyQ, LayerwiseDesign, estimate_value, run
from linmdp_agents.reward_free.layerwise import certificate_from_log
from linmdp_baselines import DQN, PPO
from stand_ins import Counter


class Corridor(gym.Env):
    """Every step pays `wage`. Action 1 moves on, and the third move ends the episode."""

    observation_space = gym.spaces.Dict({"place": gym.spaces.Discrete(4)})
    action_space = gym.spaces.Discrete(2)

    def __init__(self, wage):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return {"place": 0}, {}

    def step(self, action):
        self.place += int(action)
        return {"place": self.place}, self.wage, self.place == 3, False, {}


def one_hot(observation):
    return np.kron(np.eye(2), np.eye(4)[observation["place"]])


@pytest.mark.parametrize(("wage", "best"), [(-50.0, -150), (0.01, 0.06)])
@pytest.mark.parametrize("stated", [False, True])
def test_an_ending_has_no_next_value_whatever_the_rewards(wage, best, stated):
    task = {"features": one_hot, "horizon": 6, "reward_range": (wage, wage) if stated else None}
    env = Counter(Corridor(wage))
    optimistic = run(LSVIUCB(), env, 60, evaluation_episodes=5, **task)
    assert env.steps == optimistic.steps + 5 * round(best / wage)  # It is evaluated after training.
    hybrid = run(HyQ(), env, 5, offline=optimistic.data, evaluation_episodes=5, **task)
    for result in (optimistic, hybrid):
        assert result.value == pytest.approx(best)
        assert not result.exact


@pytest.mark.parametrize("agent", [PPO(episodes_per_update=1), DQN()])
def test_baselines_spend_exactly_the_budget_where_episodes_end_early(agent):
    result = run(agent, Corridor(1.0), 13, features=one_hot, horizon=8, evaluation_episodes=2)
    assert result.episodes == result.data.terminated.sum() == 13
    assert result.steps < 13 * 8


def test_a_users_features_can_replace_those_of_a_known_model():
    env = gym.make("LinearMDP-v0", horizon=4)
    same = run(LSVIUCB(), env, 30, features=env.unwrapped.features)
    assert same.exact
    np.testing.assert_allclose(same.regret, run(LSVIUCB(), env, 30).regret, atol=1e-9)
    blind = run(LSVIUCB(), env, 30, features=lambda _: np.ones((5, 1)))
    assert blind.value == pytest.approx(le.evaluate(env.unwrapped.mdp, le.UniformPolicy(5)))


@pytest.mark.parametrize(
    ("agent", "env_id", "features", "message"),
    [
        (HyQ(), "CliffWalking-v1", lambda _: np.eye(4), "needs a `horizon`"),
        (HyQ(), "Pendulum-v1", lambda _: np.eye(2), "discrete actions"),
        (HyQ(), "CartPole-v1", lambda x: x, r"must have shape \(A=2, d\)"),
        (HyQ(), "CartPole-v1", lambda _: np.full((2, 1), np.nan), "must be finite"),
        (HyQ(), "CartPole-v1", np.ones((3, 2, 4)), "needs numbered states"),
        (HyQ(), "CartPole-v1", lambda x, action: x, "must take one observation"),
        (HyQ(), "CartPole-v1", "tiles", "unless they are a function"),
        (HyQ(), "FrozenLake-v1", np.ones((15, 4, 2)), "for 15 states, but the environment has 16"),
        (HyQ(), "FrozenLake-v1", np.ones((16, 3, 2)), "3 actions"),
    ],
)
def test_what_is_missing_is_named(agent, env_id, features, message):
    with pytest.raises(ValueError, match=message):
        run(agent, gym.make(env_id), 3, features=features)


def test_estimates_come_from_the_evaluation_environment_if_there_is_one():
    task = {"features": one_hot, "horizon": 3, "evaluation_episodes": 5}
    twin = Counter(Corridor(2.0))
    assert run(HyQ(), Corridor(2.0), 3, evaluation_env=twin, **task).value == 6
    assert twin.steps == 15
    with pytest.raises(ValueError, match="same observations and actions"):
        run(HyQ(), Corridor(2.0), 3, evaluation_env=gym.make("CartPole-v1"), **task)
    with pytest.raises(ValueError, match="GB of memory"):
        run(HyQ(), Corridor(2.0), 3, **task | {"evaluation_episodes": 10**9})


def test_a_time_limit_put_on_by_hand_is_the_horizon():
    env = gym.wrappers.TimeLimit(Corridor(1.0), 6)
    assert run(LSVIUCB(), env, 60, features=one_hot, evaluation_episodes=2).value == 6


@pytest.mark.parametrize("stationary", [False, True])
def test_plain_rows_are_not_taken_for_starts(stationary):
    # Episodes start in state 0, of which the log says little. Its other states stay as they are.
    rng = np.random.default_rng(0)
    state = np.r_[np.zeros(20, int), rng.integers(1, 3, 20_000)]
    action, landing = rng.integers(2, size=len(state)), rng.integers(1, 3, len(state))
    rows = {"state": state, "action": action, "next_state": np.where(state, state, landing)}
    log = le.Dataset.from_frame(pd.DataFrame(rows))
    moves = np.repeat([[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]], 2, axis=1)
    mdp = le.LinearMDP.from_tabular(moves, np.zeros((3, 2)), [1, 0, 0], 3)
    explorer = LayerwiseDesign(epsilon=0.1, delta=0.01, stationary=stationary)
    run(explorer, le.LinearMDPEnv(mdp), 5000, offline=log)
    assert explorer.planner.start.weights.tolist() == [1, 0, 0]
    assert le.worst_gap(mdp, explorer.plan, plans=300) <= explorer.certificate
    assert certificate_from_log(mdp.feature_map, log, stationary=stationary) > 1


def test_a_value_from_plain_rows_needs_a_start():
    rows = pd.DataFrame({"state": [0, 1], "action": 0, "next_state": [0, 1]})
    features, log = le.OneHotFeatures(3, 2, 1), le.Dataset.from_frame(rows)
    question = le.UniformPolicy(1), np.tile([[0.0], [1.0]], (3, 1, 1))
    model = EmpiricalModel(features, log, ridge=1e-9, start=1, stationary=True)
    assert estimate_value(model, *question) == pytest.approx(3)
    with pytest.raises(ValueError, match="where episodes begin"):
        estimate_value(EmpiricalModel(features, log, stationary=True), *question)


def test_slips_with_a_plan_are_named():
    explorer = LayerwiseDesign()
    result = run(explorer, Corridor(1.0), 3, features=one_hot, horizon=3, evaluation_episodes=2)
    with pytest.raises(ValueError, match=r"such as \[observation\]"):
        result.policy.probabilities(0, {"place": 0})
    with pytest.raises(ValueError, match=r"must take \(h, observations\)"):
        explorer.plan(lambda observation: [0, 1])
    table = le.TabularPolicy(np.ones((2, 3, 1)))
    with pytest.raises(ValueError, match="states run from 0 to 2, got 3"):
        table.probabilities(0, [3])
    with pytest.raises(ValueError, match="from 0 to 1, got -1"):
        table.probabilities(-1, [0])


def test_a_reward_may_be_an_array_of_one_number():
    env = Corridor(np.array([0.5], np.float32))
    assert run(LSVIUCB(), env, 60, features=one_hot, horizon=6, evaluation_episodes=2).value == 3


@pytest.mark.parametrize(
    ("method", "old"),
    [
        ("reset", lambda self: ({"place": 0}, {})),
        ("reset", lambda self, seed=None: {"place": 0}),
        ("step", lambda self, action: ({"place": 0}, 0.0, False, {})),
    ],
)
def test_an_environment_for_the_older_gym_is_named(method, old):
    env = type("Old", (Corridor,), {method: old})(1.0)
    with pytest.raises(ValueError, match=f"env.{method} must .* as in Gymnasium"):
        run(LSVIUCB(), env, 2, features=one_hot, horizon=3)


def test_a_stated_range_that_the_rewards_contradict_is_refused_but_noise_is_not():
    task = {"features": one_hot, "horizon": 6, "reward_range": (0, 1), "evaluation_episodes": 2}
    with pytest.raises(ValueError, match="rewards average -50"):
        run(LSVIUCB(), Corridor(-50.0), 50, **task)
    noisy = gym.make("LinearMDP-v0", reward_noise=30)
    assert run(HyQ(), noisy, 200, monte_carlo=True, reward_range=(0, 1)).episodes == 200
