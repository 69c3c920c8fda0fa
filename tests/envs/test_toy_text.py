import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le
from reference import EXPECTED, TAXI


def test_endings_and_negative_rewards():
    mdp = le.from_gymnasium(gym.make("CliffWalking-v1"), horizon=20).mdp
    assert le.solve(mdp).value == pytest.approx(EXPECTED["optimal_values"]["CliffWalking-v1, H=20"])
    assert (mdp.n_states, mdp.reward_range) == (49, (-100, 0))


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", TAXI])
def test_the_optimal_policy_earns_its_value_in_gymnasiums_own_environment(env_id):
    original = gym.make(env_id)
    solution = le.solve(le.from_gymnasium(original).mdp)
    returns = []
    for seed in range(500):
        (state, _), total = original.reset(seed=seed), 0
        for actions in solution.policy:
            state, reward, terminated, _, _ = original.step(actions[state])
            total += reward
            if terminated:
                break
        returns.append(total)
    assert np.mean(returns) == pytest.approx(solution.value, abs=4 * np.std(returns) / np.sqrt(500))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gym.make("CartPole-v1"), "transition table"),
        (gym.make("CliffWalking-v1"), "horizon"),
        (gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5), "wrapper ClipReward"),
        (gym.make(TAXI, fickle_passenger=True), "fickle"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        le.from_gymnasium(env)


def holding(table, env=None):
    env = env or gym.Env()
    env.P = table
    return env


def test_a_table_may_be_on_a_wrapper_and_in_float32():
    class Rewritten(gym.RewardWrapper):
        pass

    third = np.float32(1 / 3)
    table = [[[(third, 0, 3, False), (third, 0, 0, False), (third, 0, 0, True)]]]
    env = gym.wrappers.TimeLimit(holding(table, Rewritten(gym.make("FrozenLake-v1"))), 2)
    assert le.solve(le.from_gymnasium(env, initial=0).mdp).value == pytest.approx(5 / 3, rel=1e-12)


def test_a_wrapper_that_only_repeats_the_table_beneath_is_still_suspect():
    env = gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5)
    with pytest.raises(ValueError, match="wrapper ClipReward"):
        le.from_gymnasium(holding(dict(env.unwrapped.P), env))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.full((2, 2, 2), 0.5), "dense.*from_tabular"),
        ({}, "P does not"),
        ({"a": {}}, "numbered from 0"),
        ({0: {}}, "n_actions"),
        ({0: {0: []}}, "sum to 0"),
        ({0: {0: [(1.0, 0, 0.0)]}}, r"P\[0\]\[0\] does not"),
        ({0: {0: [(1.0, 0, None, False)]}}, r"P\[0\]\[0\] does not"),
        ({0: {0: [(1.0, 1, 0.0, False)]}}, "a next state must be an integer from 0 to 0"),
        ([[[(1, 0, 0, 0)]], [[(1, 0, 0, 0)]] * 2], r"P\[0\]\[1\] does not"),
    ],
)
def test_a_malformed_table_is_refused_with_the_place(table, message):
    with pytest.raises(ValueError, match=message):
        le.from_gymnasium(holding(table), 3, 0)


@pytest.mark.parametrize("by_action", [lambda row: dict(zip((-1, 0, 1), row, strict=True)), list])
def test_actions_need_not_count_from_0(by_action):
    env = holding([by_action([[(1.0, 0, pay, False)] for pay in (5.0, 1.0, 2.0)])])
    env.action_space = gym.spaces.Discrete(3, start=-1)
    mdp = le.from_gymnasium(env, horizon=2, initial=0).mdp
    assert mdp.rewards(0)[0].tolist() == [5, 1, 2] and le.solve(mdp).value == 10
