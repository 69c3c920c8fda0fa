import pickle

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le
from linmdp_agents import FQI, HyQ, run
from linmdp_agents.least_squares import bounds_of_range
from linmdp_agents.least_squares.function_classes import fit_for
from linmdp_agents.least_squares.neural import Inputs, Neural, Objective, softmax
from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.regression import Samples, Target

WRONG_ACTION_PAYS = 0.05


def rich_lock(horizon=10):
    return gym.make("LinearRichLock-v0", horizon=horizon)


@pytest.fixture(scope="module")
def occupancy_log():
    return le.generate_dataset(rich_lock(), "occupancy", size=2000)


@pytest.mark.parametrize("start", ["clusters", "random"])
def test_hyq_opens_the_lock_from_observations(occupancy_log, start):
    assert run(HyQ(Neural(start=start)), rich_lock(), 600, offline=occupancy_log).value > 0.95


def test_neither_the_log_nor_play_opens_the_lock_alone(occupancy_log):
    assert run(FQI("neural"), rich_lock(), offline=occupancy_log).value < 2 * WRONG_ACTION_PAYS
    assert run(HyQ("neural"), rich_lock(), 600).value < 2 * WRONG_ACTION_PAYS


def test_hyq_opens_the_lock_with_the_trajectory_log():
    env = rich_lock(20)
    log = le.generate_dataset(env, "trajectory", size=3000, mode="trajectories")
    assert run(HyQ("neural", batch=100), env, 300, offline=log).value > 0.95


def test_features_that_form_no_clusters_are_learnt_too():
    env = gym.make("LinearLock-v0", horizon=6)
    mdp = env.unwrapped.mdp
    log = le.generate_dataset(env, "noisy-expert", size=3000, noise=0.3)
    uniform_gap = le.solve(mdp).value - le.evaluate(mdp, le.UniformPolicy(mdp.n_actions))
    assert run(HyQ("neural", batch=100), env, 500, offline=log).gap < 0.05 * uniform_gap


def test_a_seed_fixes_the_networks_and_nothing_later_changes_them(occupancy_log):
    shown = occupancy_log.for_agent(rich_lock()).state[:50]

    def q_by_round(seed):
        policies, when_deployed = [], []

        def watch(policy, episodes):
            if episodes:
                policies.append(policy)
                when_deployed.append(policy.q(0, shown))

        run(HyQ("neural", batch=30), rich_lock(), 90, seed, occupancy_log, watch=watch)
        afterwards = [pickle.loads(pickle.dumps(policy)).q(0, shown) for policy in policies]
        np.testing.assert_array_equal(afterwards, when_deployed)
        return afterwards

    np.testing.assert_array_equal(q_by_round(0), q_by_round(0))
    assert not np.array_equal(q_by_round(0), q_by_round(1))


@pytest.fixture
def objective():
    rng = np.random.default_rng(0)
    inputs, actions = Inputs(rng.normal(5, 3, (60, 4))), np.repeat([0, 1, 3], 20)
    return Objective(inputs, actions, rng.random(60), rng.random(60), n_actions=4, ridge=0.1)


def test_the_gradient_agrees_with_finite_differences(objective):
    point, step = np.random.default_rng(1).standard_normal((3, 5)), 1e-2
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(objective(point + d)[0] - objective(point - d)[0]) / (2 * step) for d in nudges]
    assert np.abs(slopes).max() > 0.01
    np.testing.assert_allclose(objective(point)[1].ravel(), slopes, atol=2e-5)


def test_the_heads_agree_with_one_big_least_squares(objective):
    hidden = softmax(np.random.default_rng(1).standard_normal((3, 60)))
    design = np.einsum("na,kn->nak", np.eye(4)[objective.actions], hidden).reshape(60, 12)
    roots = np.sqrt(objective.weights)
    expected = np.linalg.lstsq(
        np.vstack([roots[:, None] * design, np.sqrt(objective.ridge) * np.eye(12)]),
        np.concatenate([roots * objective.targets, np.zeros(12)]),
    )[0]
    np.testing.assert_allclose(objective.best_heads(hidden).ravel(), expected, atol=1e-12)


def fitted_table(*parts, balanced=False):
    """Q of 3 states and 2 actions, from (states, actions, rewards) offline and then online."""
    features = le.OneHotFeatures(1, 3, 2)
    regressor = Neural().regressor(features, np.random.default_rng(0))
    samples = Samples(features, 0, balanced)
    for index, columns in enumerate(parts):
        states, actions, rewards = map(np.array, columns)
        tuples = le.Transitions(0 * states, states, actions, rewards, states, states >= 0)
        samples.add(tuples, offline=index == 0)
    batch = samples.batch(Target(0, None, logged=True), varies=False)
    return regressor.fit(batch)(Points(features, 0, np.arange(3)))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (20, -30), (1e-8, 0), (1e8, 1e9)])
def test_a_table_is_recovered_at_any_reward_scale(scale, shift):
    table = np.array([[0.0, 1.0], [0.7, 0.2], [0.4, 0.5]])
    states, actions = np.divmod(np.arange(600) % 6, 2)
    q = fitted_table((states, actions, scale * table[states, actions] + shift))
    np.testing.assert_allclose((q - shift) / scale, table, atol=0.01)


@pytest.mark.parametrize(("balanced", "mean"), [(False, 0.1), (True, 0.5)])
def test_online_tuples_weigh_as_asked(balanced, mean):
    offline, online = ([0] * 90, [0] * 90, [0.0] * 90), ([0] * 10, [0] * 10, [1.0] * 10)
    assert fitted_table(offline, online, balanced=balanced)[0, 0] == pytest.approx(mean, abs=0.01)


def test_no_tuples_give_zero_and_one_gives_its_reward():
    features = le.OneHotFeatures(1, 3, 2)
    empty = fit_for("neural", features, np.random.default_rng(0), 1.0, False, None)
    np.testing.assert_array_equal(empty.sweep(bounds_of_range((0, 1), 1)).q(0, [0, 1, 2]), 0)
    np.testing.assert_allclose(fitted_table(([1], [0], [-7.0])), -7)


@pytest.mark.parametrize(
    ("agent", "deployments"),
    [
        (HyQ(), 120),
        (HyQ("neural"), 20),
        (HyQ("neural", roll_in=True), 20),
        (HyQ("neural", batch=50), 3),
    ],
)
def test_the_default_batch_follows_the_function_class(agent, deployments):
    env = gym.make("LinearCombinationLock-v0", horizon=2)
    assert run(agent, env, 120).deployments == deployments


@pytest.mark.parametrize(
    ("name", "value"), [("width", 1), ("iterations", 0), ("ridge", 0), ("start", "zeros")]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value!r}"):
        Neural(**{name: value})
