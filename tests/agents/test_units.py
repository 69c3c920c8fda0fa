"""Neither the units of the features nor a shift of the rewards changes what an agent does."""

import gymnasium as gym
import numpy as np
import pytest

import linmdp_agents as la
import linmdp_envs as le
from benchmarks import plane_lock
from linmdp_agents.least_squares import bounds_of_range, linear_fit
from linmdp_envs.features.functions import as_features
from reference import model
from stand_ins import LINEAR

SEE_REWARDS = [make for make in LINEAR if not la.traits_of(make()).reward_free]


def outcome(make, mdp, **options):
    env = le.LinearMDPEnv(mdp)
    result = la.run(make(), env, 40, offline=le.generate_dataset(env, "uniform", 10), **options)
    return np.append(result.regret, result.gap)


@pytest.mark.parametrize("make", [*LINEAR, la.BehaviourCloning, lambda: la.HyQ(norm_bound=2.0)])
def test_a_common_scale_of_the_features_changes_nothing(make):
    mdp = model("LinearMDP-v0", horizon=4, n_states=30, dim=5)
    for phi in (mdp.features(0), np.tile(mdp.features(0), 2)):
        expected = outcome(make, mdp, features=phi)
        # Powers of two scale exactly, so that not even rounding can break a tie another way.
        for scale in (2.0**-30, 2.0**20):
            np.testing.assert_allclose(
                outcome(make, mdp, features=scale * phi), expected, atol=1e-9
            )


@pytest.mark.parametrize("scale", [0.1, 1e6])
def test_any_scale_leaves_optimism_its_regret(scale):
    env = gym.make("LinearMDP-v0")
    phi = env.unwrapped.mdp.features(0)
    expected = la.run(la.LSVIUCB(), env, 300).regret
    np.testing.assert_allclose(
        la.run(la.LSVIUCB(), env, 300, features=scale * phi).regret, expected, atol=1e-9
    )


def test_a_column_in_far_larger_units_does_not_drown_the_others():
    env = gym.make("LinearMDP-v0", horizon=5)
    incomes = env.unwrapped.mdp.features(0) * np.append(1e5, np.ones(9))
    log = le.generate_dataset(env, "noisy-expert", 2000, noise=0.5)
    assert la.run(la.FQI(), env, offline=log, features=incomes).gap < 0.02
    assert la.run(la.FQI(ridge=1e7), env, offline=log, features=incomes).gap > 0.3


@pytest.mark.parametrize("make", LINEAR)
def test_on_a_users_environment_neither_units_nor_a_shift_matter(make):
    actions = []
    for scale, shift in ((1.0, 0.0), (2.0**-12, 64.0), (2.0**12, -3.0)):
        env = gym.wrappers.TransformReward(
            plane_lock.PlaneLock(horizon=2), lambda r, x=shift: r + x
        )
        features = le.BatchFeatures(lambda h, points, x=scale: x * plane_lock.features(h, points))
        task = {"features": features, "horizon": 2, "evaluation_episodes": 2}
        log = la.run(la.UniformExplorer(), env, 30, **task).data
        result = la.run(make(), env, 25, offline=log, **task)
        chosen = result.policy.probabilities(0, log.state)
        actions.append(np.append(result.data.action if result.episodes else [], chosen))
    np.testing.assert_allclose(actions[1], actions[0], atol=1e-6)
    np.testing.assert_allclose(actions[2], actions[0], atol=1e-6)


@pytest.mark.parametrize("make", [*SEE_REWARDS, la.LayerwiseDesign])
def test_a_shift_changes_nothing_even_where_features_have_no_constant(make):
    mdp = model("LinearBellmanComplete-v0", horizon=4)
    assert not mdp.feature_map.spans_constant
    shifted = mdp.with_reward(mdp.reward_table() + 5, reward_range=(5, 6))
    np.testing.assert_allclose(outcome(make, shifted), outcome(make, mdp), atol=1e-6)


def test_a_function_that_cannot_express_a_constant_is_not_biased_by_the_lowest_reward():
    class Slope(gym.Env):
        observation_space, action_space = gym.spaces.Box(1, 3, (1,)), gym.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(1, 3, 1).astype(np.float32)
            return self.x, {}

        def step(self, action):
            return self.x, 10.0 * self.x.item(), True, False, {}

    policy = la.run(la.HyQ(ridge=1e-9), Slope(), 30, features=lambda x: [x], horizon=1).policy
    assert policy.q(0, [[1.0], [3.0]]).ravel() == pytest.approx([10, 30])


FORMULAS = {
    "a column": lambda x, dose: [1, x],
    "a square": lambda x, dose: [1, x, x**2],
    "categories for an intercept": lambda x, dose: [dose < 0, dose >= 0, x],
    "an interaction": lambda x, dose: [1, dose, x, x * dose],
}


@pytest.mark.parametrize(
    ("formula", "origin", "spread"),
    [
        *((name, 7.4, 0.1) for name in FORMULAS),
        ("a column", 1.7e9, 86_400),
        ("an interaction", 2020, 3),
        ("categories for an intercept", -2020, 3),
    ],
)
@pytest.mark.parametrize("numbered", [False, True])
def test_a_column_far_from_zero_is_fitted_as_by_least_squares(formula, origin, spread, numbered):
    rng, n = np.random.default_rng(0), 600
    centred, action = rng.uniform(-1, 1, (n, 2)), rng.integers(2, size=n)
    reward = (2 * action - 1) * (np.array([FORMULAS[formula](*x)[-1] for x in centred]) - 0.1)
    states = centred * [spread, 1] + [origin, 0]

    def features(state):
        return np.kron(np.eye(2), FORMULAS[formula](*state))

    if numbered:
        states, given = np.arange(n), np.array([features(x) for x in states])
    else:
        given = features
    zeros = np.zeros(n, int)
    fit = linear_fit(as_features(given, 1, 2, states[:1]), ridge=0.01)
    fit.add(le.Transitions(zeros, states, action, reward, states, zeros == 0))
    q = fit.sweep(bounds_of_range((-1, 1), 1)).q(0, states)
    assert np.abs(q[np.arange(n), action] - reward).max() < 0.02
