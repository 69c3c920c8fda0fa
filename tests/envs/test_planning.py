import itertools

import numpy as np
import pytest

import linmdp_envs as le
from linmdp_envs.arrays import Choices
from reference import CASE_NAMES, EXPECTED, case, random_mdp, random_policy, uniform_policy


@pytest.mark.parametrize("name", CASE_NAMES)
def test_values_of_the_reference_models(name):
    mdp, expected = case(name), EXPECTED[f"{name}.npz"]
    solution = le.solve(mdp)
    assert solution.value == pytest.approx(expected["optimal_value"], abs=1e-9)
    assert le.evaluate(mdp, solution.policy) == pytest.approx(expected["optimal_value"], abs=1e-9)
    for value in (
        le.evaluate(mdp, uniform_policy(mdp)),
        mdp.simulator.value(Choices.of(uniform_policy(mdp))),
    ):
        assert value == pytest.approx(expected["uniform_value"], abs=1e-9)


def test_the_optimum_is_the_best_of_all_deterministic_policies():
    mdp = random_mdp(0, horizon=3, n_states=3, n_actions=2)
    reward = np.random.default_rng(0).normal(size=mdp.shape)
    policies = np.reshape(list(itertools.product(range(2), repeat=9)), (-1, 3, 3))
    best = max(le.evaluate(mdp, policy, reward) for policy in policies)
    assert le.solve(mdp, reward).value == pytest.approx(best)


def test_occupancy_sums_the_chances_of_all_paths():
    mdp = random_mdp(1, horizon=3, n_states=3, n_actions=2)
    policy, expected = random_policy(mdp, 0), np.zeros(mdp.shape)
    for path in itertools.product(np.ndindex(3, 2), repeat=3):
        chance = mdp.initial[path[0][0]] * np.prod([policy[h][pair] for h, pair in enumerate(path)])
        chance *= np.prod([mdp.transitions(h)[path[h]][path[h + 1][0]] for h in range(2)])
        for h, pair in enumerate(path):
            expected[h][pair] += chance
    np.testing.assert_allclose(le.occupancy(mdp, policy), expected)


def test_a_mixture_draws_once_per_episode_and_not_at_every_step():
    mdp = case("lock")
    best, uniform = le.solve(mdp).policy, uniform_policy(mdp)
    mixture = le.Mixture([le.Mixture([best, uniform]), best], [0.5, 0.5])
    expected = 0.75 * le.evaluate(mdp, best) + 0.25 * le.evaluate(mdp, uniform)
    assert le.evaluate(mdp, mixture) == pytest.approx(expected)
    assert le.evaluate(mdp, 0.75 * np.eye(4)[best] + 0.25 * uniform) < expected / 2


def test_weights_and_tables_give_the_same_reward():
    mdp = case("signed")
    weights = np.random.default_rng(0).normal(size=(mdp.horizon, mdp.dim))
    table = np.stack([mdp.features(h) @ weights[h] for h in range(mdp.horizon)])
    assert le.solve(mdp, weights).value == pytest.approx(le.solve(mdp, table).value)
    assert le.solve(mdp.with_reward(weights)).value == pytest.approx(le.solve(mdp, table).value)


def test_ties_go_to_the_lowest_action_but_tiny_rewards_are_not_ties():
    mdp = case("ladder")
    assert not le.solve(mdp, np.ones((mdp.horizon, mdp.dim))).policy.any()
    tiny = le.solve(mdp, 1e-20 * mdp.reward_table())
    np.testing.assert_array_equal(tiny.policy, le.solve(mdp).policy)


def test_greedy_shares_ties_equally():
    shares = le.greedy(np.array([[0.1 + 0.2, 0.3, 0.2], [0, 0, 0], [1e-30, 2e-30, 0]]))
    np.testing.assert_allclose(shares, [[0.5, 0.5, 0], [1 / 3] * 3, [0, 1, 0]])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.full((4, 12), 3), "action 3 at step 0 in state 0"),
        (np.full((4, 12), -1), "action -1"),
        (np.zeros((4, 12)), "integer actions"),
        (np.zeros((4, 11), int), r"shape \(H, S\) = \(4, 12\)"),
        (np.full((4, 12, 3), 0.3), "sums to 0.9"),
        (np.full((4, 12, 2), 0.5), r"\(4, 12, 3\)"),
        (np.full((4, 12, 3), np.nan), "finite"),
        (le.UniformPolicy(2), r"A=3"),
        ("expert", "policy must be"),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        le.evaluate(case("one-start"), policy)


@pytest.mark.parametrize("weights", [[0.5, 0.6], [1.5, -0.5], [1.0], [np.nan, 1]])
def test_bad_mixture_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        le.Mixture([le.UniformPolicy(3)] * 2, weights)


@pytest.mark.parametrize("reward", [np.ones(5), np.ones((4, 12)), np.full((4, 5), np.nan)])
def test_a_bad_reward_is_refused(reward):
    with pytest.raises(ValueError, match="reward must be"):
        le.solve(case("one-start"), reward)


@pytest.mark.parametrize(
    "measure", [le.solve, le.reachability, le.distance_from_linear, le.reward_panel]
)
def test_an_environment_is_not_a_model(measure):
    with pytest.raises(ValueError, match="such as env.unwrapped.mdp"):
        measure(le.LinearMDPEnv(case("one-start")))
