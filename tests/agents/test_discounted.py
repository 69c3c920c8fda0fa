"""One discounted Q, kernel features, and budgets of steps."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process.kernels import Matern
from stable_baselines3.common.evaluation import evaluate_policy

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.least_squares import Points, bounds_of_range, linear_fit
from linmdp_agents.least_squares.gram import DenseGram
from linmdp_agents.least_squares.kernel_fit import KernelFit
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.least_squares.survey import Units
from linmdp_envs.features.functions import as_features

DISCOUNTING = [la.HyQ, la.LSVIUCB, la.RLSVI, la.FQI, la.PEVI]
EXPLORERS = [la.LayerwiseDesign, la.RewardFreeLSVI, la.UniformExplorer]
QUICK = {"evaluation_episodes": 2}


class Walk(gym.Env):
    """Each step costs `cost`, until a walk from near 0 has passed 1. The best takes 5 steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, unit=1.0, cost=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.unit, self.cost = unit, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.01, 0.19)
        return np.array([self.unit * self.x]), {}

    def step(self, action):
        self.x = max(self.x + 0.4 * action - 0.2, -0.5)
        return np.array([self.unit * self.x]), -self.cost, self.x > 1, False, {}


def walk(**options):
    return gym.wrappers.TimeLimit(Walk(**options), 30)


def kernel_features(states, n_actions, **options):
    unfitted = as_features(le.KernelFeatures(**options), 1, n_actions, states)
    return unfitted.fitted(states, np.random.default_rng(0))


def test_with_every_state_a_landmark_the_features_give_the_matern_kernel():
    states = np.random.default_rng(0).normal([0, 2020, 5], [1, 3, 0], (30, 3))
    phi = kernel_features(states, 2, length=0.5, correlation=0.7)(0, states)
    standardised = states[:, :2] / states[:, :2].std(axis=0)
    expected = np.kron(Matern(0.5 * 2**0.5, nu=1.5)(standardised), [[1, 0.7], [0.7, 1]])
    np.testing.assert_allclose(phi.reshape(60, -1) @ phi.reshape(60, -1).T, expected, atol=1e-4)


def test_the_algebra_of_kernel_features_equals_that_of_their_arrays():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(50, 2))
    features = kernel_features(states, 3, landmarks=7)
    mass, weights = rng.random((50, 3)) * (rng.random((50, 3)) < 0.5), rng.normal(size=(21, 2))
    found = []
    for points in (points_of(features, 0, states), Points(features, 0, states)):
        gram = DenseGram(points.second_moment(mass), 0.1, Units(np.ones(21)))
        found.append([points.linear(weights), points.mean(mass), gram.sums, gram.leverage(points)])
    found[1][3] = found[1][3] + (1 - (points.phi**2).sum(axis=2)) / 0.1  # Outside the span.
    for fast, plain in zip(*found, strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dense", [False, True])
def test_the_discounted_q_is_that_of_the_counted_model(dense):
    rng, gamma, n = np.random.default_rng(0), 0.9, 600
    state, action, arrived = rng.integers([4, 2, 4], size=(n, 3)).T.copy()
    reward, kind = rng.random(n) + state, rng.choice(3, n, p=[0.8, 0.1, 0.1])
    outcome = np.array([le.Outcome.CONTINUES, le.Outcome.ENDED, le.Outcome.TIMED_OUT])[kind]
    features = le.OneHotFeatures(5, 4, 2)
    fit = linear_fit(
        le.TableFeatures([features.at(0)] * 5) if dense else features, 1e-9, gamma=gamma
    )
    fit.add(le.Transitions(0 * state, state, action, reward, arrived, outcome=outcome))
    q, pairs = np.zeros((4, 2)), 2 * state + action
    for _ in range(500):  # A time-out is no ending.
        targets = reward + gamma * (kind != 1) * q.max(axis=1)[arrived]
        q = (np.bincount(pairs, targets) / np.bincount(pairs)).reshape(4, 2)
    policy = fit.sweep(bounds_of_range((0, 4), 5))
    np.testing.assert_allclose([policy.q(h, np.arange(4)) for h in (0, 4)], [q, q], rtol=1e-4)


class FixedRidge(KernelFit):
    def _choose_ridge(self):
        pass


def test_the_ridge_that_the_data_choose_smooths_noise_and_keeps_detail():
    rng = np.random.default_rng(0)
    states, zeros = rng.uniform(-1, 1, (400, 1)), np.zeros(400, int)
    features, errors = as_features(le.KernelFeatures(), 1, 1, states), {}
    for noise, truth in ((2.0, states[:, 0]), (0.0, np.sin(4 * states[:, 0]))):
        reward = truth + noise * rng.normal(size=400)
        for kind in (KernelFit, FixedRidge):
            fit = kind(features, 1e-3, 0.0)
            fit.add(le.Transitions(zeros, states, zeros, reward, states, zeros == 0))
            q = fit.sweep(bounds_of_range((0, 1), 1)).q(0, states)
            errors[kind] = np.std(q[:, 0] - truth)
        assert errors[KernelFit] < 0.8 * errors[FixedRidge]


@pytest.mark.parametrize("is_plan", [False, True])
def test_a_trace_passes_a_share_of_mistakes_but_none_in_a_plan(is_plan):
    """From state 0, both actions lead to 1. There action 1 pays 1, and action 0 nothing."""
    first, second = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 50)
    action, step = np.column_stack([first, second]).ravel(), np.tile([0, 1], 200)
    state = step[:, None].astype(float)
    outcome = np.where(step, le.Outcome.ENDED, le.Outcome.CONTINUES)
    rows = le.Transitions(step, state, action, 1.0 * step * action, state + 1, outcome=outcome)
    fit = linear_fit(as_features(le.KernelFeatures(), 3, 2, state), 1e-6, gamma=0.9)
    fit.add(rows)
    reward = (lambda points: points.states * [0, 1]) if is_plan else None
    # Half of the second actions lose 1, of which the lambda-return counts 0.35.
    expected = 0.9 if is_plan else 0.9 * (1 - 0.35 / 2)
    assert fit.sweep(bounds_of_range((0, 1), 3), reward=reward).q(
        0, state[:1]
    ).max() == pytest.approx(expected, 0.02)


def test_a_ridge_is_the_least_that_kernel_features_get():
    log = le.generate_dataset(walk(), "uniform", 5)
    policies = (la.run(la.PEVI(ridge=x), walk(), offline=log, **FEW).policy for x in (0.01, 50.0))
    small, large = (policy.steps[0].gram.ridge for policy in policies)
    assert 0.01 <= small < large == 50


def test_a_penalty_is_no_divergence():
    zeros = np.zeros(2, int)
    fit = linear_fit(le.OneHotFeatures(1, 2, 1), 0.01, gamma=0.8)
    fit.add(le.Transitions(zeros, np.arange(2), zeros, np.ones(2), zeros, outcome=zeros))
    with warnings.catch_warnings(action="error"):
        assert fit.sweep(bounds_of_range((0, 1), 1), -3.0).q(0, zeros).max() < -5


def test_a_fit_that_diverges_says_so():
    """The example of Tsitsiklis and Van Roy: values w and 2w, which pass 1 / (1 - gamma)."""
    features = le.TableFeatures(np.reshape([1.0, 2.0], (1, 2, 1, 1)))
    zeros, going_on = np.zeros(2, int), np.zeros(2, np.int8)
    rows = le.Transitions(zeros, np.arange(2), zeros, np.ones(2), zeros + 1, outcome=going_on)
    for given, diverges in ((features, True), (le.OneHotFeatures(1, 2, 1), False)):
        (fit := linear_fit(given, 1e-6, gamma=0.95)).add(rows)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit.sweep(bounds_of_range((0, 1), 1))
        assert ["diverged" in str(x.message) for x in caught] == [True] * diverges


@pytest.mark.parametrize("make", DISCOUNTING + EXPLORERS)
def test_agents_need_no_features_and_no_units(make):
    results = []
    for env in (walk(), walk(unit=2.0**-20, cost=2.0**10)):
        log = la.run(la.UniformExplorer(), env, steps=300, **QUICK).data
        results.append(la.run(make(), env, steps=200, offline=log, evaluation_episodes=10))
    assert (results[0].value, results[1].value) == (-5, -5 * 2**10)
    assert results[0].steps == 200 * la.traits_of(make()).plays
    np.testing.assert_array_equal(results[0].returns * 2**10, results[1].returns)


def test_optimism_and_design_find_a_goal_that_uniform_play_misses():
    env = gym.make("MountainCar-v0")
    options = {"features": le.KernelFeatures(100), **QUICK}
    assert la.run(la.LSVIUCB(), env, steps=2400, **options).value > -175
    designer = la.LayerwiseDesign(deployments=4)
    for explorer, finds in ((la.UniformExplorer(), False), (designer, True)):
        outcomes = la.run(explorer, env, steps=6400, **options).data.outcome
        assert (outcomes == le.Outcome.ENDED).any() == finds
    assert designer.certificate is None


def test_hyq_plays_the_logs_fit_first():
    log = la.run(la.UniformExplorer(), walk(), steps=600, **QUICK).data
    assert la.run(la.HyQ(), walk(), 1, offline=log, **QUICK).returns.tolist() == [-5]


@pytest.mark.parametrize(
    "agent", [la.LSVIUCB(), la.PEVI(), la.UniformExplorer(), la.FQI("neural", gamma=0.8)]
)
def test_a_policy_needs_nothing_but_its_file_and_suits_sb3(agent, tmp_path):
    log = la.run(la.UniformExplorer(), walk(), steps=300, **QUICK).data
    policy = la.run(agent, walk(), steps=200, offline=log, **QUICK).policy
    policy.save(tmp_path / "policy.npz")
    loaded = la.load_policy(tmp_path / "policy.npz")
    np.testing.assert_allclose(loaded.q(3, log.state), policy.q(3, log.state), rtol=1e-6)
    assert evaluate_policy(loaded, walk(), 2, warn=False)[0] == -5


def test_gamma_works_with_features_of_ones_own():
    def features(x):
        return np.kron(np.eye(2), np.round(5 * x - 0.5) == np.arange(-3, 7))

    assert la.run(la.LSVIUCB(gamma=0.9), walk(), steps=600, features=features, **QUICK).value == -5


def test_a_regressor_of_ones_own_is_one_model_that_sees_the_data_once():
    class Table:
        def regressor(self, features, rng):
            made.append(self)
            return self

        def fit(self, batch):
            sizes.append(len(batch.targets))
            pairs = 2 * cells(batch.points) + batch.actions
            counts = np.bincount(pairs, minlength=20)
            q = np.where(counts, np.bincount(pairs, batch.targets, 20) / counts.clip(1), -100)
            return lambda points: q.reshape(10, 2)[cells(points)]

    def cells(points):
        return np.floor(5 * points.inputs[:, 0]).astype(int) + 3

    made, sizes = [], []
    log = la.run(la.UniformExplorer(), walk(), steps=600, **QUICK).data
    for function_class in (Table(), ExtraTreesRegressor(2)):
        agent = la.HyQ(function_class, gamma=0.97, deployments=2)
        assert la.run(agent, walk(), steps=50, offline=log, **QUICK).value == -5
    assert len(made) == 1 and (min(sizes), max(sizes)) == (600, 650)


def test_steps_share_their_data_where_a_time_limit_is_put_on():
    env, found = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=12), []
    log = la.run(la.UniformExplorer(), env, 600, **QUICK).data
    for agent in (la.FQI(), la.FQI(stationary=True), la.FQI(stationary=False)):
        found.append(la.run(agent, env, offline=log, **QUICK).policy.q(0, np.arange(16)))
    np.testing.assert_array_equal(found[0], found[1])
    assert found[0][14].max() > 0.9 > found[2][14].max()


def test_a_budget_of_steps_cuts_only_the_last_episode():
    result = la.run(la.UniformExplorer(), gym.make("MountainCar-v0"), steps=450, **QUICK)
    assert result.steps == len(result.data) == 450
    np.testing.assert_array_equal(result.returns, [-200, -200, np.nan])
    env = gym.make("LinearMDP-v0", horizon=4)
    by_steps, by_episodes = la.run(la.LSVIUCB(), env, steps=43), la.run(la.LSVIUCB(), env, 10)
    np.testing.assert_array_equal(by_steps.regret, by_episodes.regret)


class Mission(gym.Space):
    pass


@pytest.mark.parametrize(
    ("agent", "space", "message"),
    [
        (la.OPPO(), None, "OPPO needs the same features"),
        (la.LayerwiseDesign(epsilon=0.1), None, "certificate"),
        (la.HyQ(stationary=False), None, "stationary=False"),
        (la.HyQ(), spaces.Box(0, 255, (84, 84), np.uint8), "7,056 numbers"),
        (la.HyQ(), spaces.Dict(x=spaces.Discrete(2), mission=Mission()), r"\['mission'\]"),
    ],
)
def test_what_cannot_work_says_why(agent, space, message):
    env = (
        gym.wrappers.TransformObservation(walk(), lambda _: space.sample(), space)
        if space is not None
        else walk()
    )
    with pytest.raises(ValueError, match=message):
        la.run(agent, env, steps=100, **QUICK)


FEW = {"features": le.KernelFeatures(20), **QUICK}


def test_an_empty_log_changes_nothing():
    empty = le.generate_dataset(walk(), "uniform", 1).transitions[:0]
    first, second = (
        la.run(la.HyQ(gamma=0.8), walk(), steps=60, offline=x, **FEW) for x in (None, empty)
    )
    assert np.array_equal(first.data.action, second.data.action)


@pytest.mark.parametrize("steps", [100, 150, 200])
def test_hyq_spends_a_budget_of_steps_in_its_deployments(steps):
    result = la.run(la.HyQ(gamma=0.8, deployments=3), walk(), steps=steps, **FEW)
    assert (result.steps, result.deployments) == (steps, 3)


@pytest.mark.parametrize("make", [la.Larfe, la.ThreeStageHybrid])
def test_sharing_out_the_steps_that_remain_spends_them_all(make):
    env = gym.make("FrozenLake-v1", max_episode_steps=6)
    log = le.generate_dataset(env, "uniform", 20)
    for seed in range(3):
        assert la.run(make(), env, steps=333, seed=seed, offline=log, **QUICK).steps == 333


@pytest.mark.parametrize("make", [la.Larfe, la.ThreeStageHybrid, la.LayerwiseDesign])
def test_a_deployment_for_which_no_steps_are_left_is_not_counted(make):
    env = gym.make("FrozenLake-v1", max_episode_steps=6)
    log = le.generate_dataset(env, "uniform", 20)
    result = la.run(make(), env, steps=14, offline=log, **QUICK)
    assert result.steps == 14
    assert result.deployments <= result.episodes


def varying_away_from_the_start(h, observations):
    return np.eye(2) * (1 + h * (np.abs(observations[:, :, None] - 0.1) > 0.1))


@pytest.mark.parametrize(
    "options",
    [
        {"available": lambda h, observations: np.tile([1, h > 0], (len(observations), 1))},
        {"features": le.BatchFeatures(varying_away_from_the_start)},
    ],
)
def test_one_q_refuses_what_varies_with_the_step(options):
    with pytest.raises(ValueError, match="vary with the step"):
        la.run(la.LSVIUCB(gamma=0.8), walk(), steps=60, **options, **QUICK)


def test_a_fit_asks_for_the_allowed_actions_once_and_not_at_each_iteration():
    asked = []

    def available(h, observations):
        asked.append(len(observations))
        return np.ones((len(observations), 2))

    log = le.generate_dataset(walk(), "uniform", 3)
    la.run(la.FQI(gamma=0.8), walk(), offline=log, available=available, **FEW)
    assert sum(n >= len(log) for n in asked) == 1


def test_a_plan_reads_its_reward_at_every_step_and_forgets_earlier_plans():
    explorer, states = la.UniformExplorer(gamma=0.5), np.array([[0.1]])
    la.run(explorer, walk(), steps=600, **FEW)

    def later(h, observations):
        return np.tile([h > 0, 0], (len(observations), 1))

    q = explorer.plan(later).q(0, states)
    assert q[0, 0] > q[0, 1] + 0.5
    explorer.plan(lambda h, observations: np.sin(50 * observations) * [1, -1])
    assert np.array_equal(explorer.plan(later).q(0, states), q)
    with pytest.raises(ValueError, match="give a function"):
        explorer.plan(np.ones(40))


@pytest.mark.parametrize(
    ("space", "shown"),
    [
        (spaces.Box(-9, 9, (), np.float64), lambda x: np.array(x[0])),
        (spaces.Discrete(20, start=-5), lambda x: int(x[0] // 0.2)),
    ],
)
def test_an_observation_may_be_one_number(space, shown, tmp_path):
    env = gym.wrappers.TransformObservation(walk(), shown, space)
    log = le.generate_dataset(env, "uniform", 20)
    result = la.run(la.HyQ(gamma=0.9), env, steps=60, offline=log, **QUICK)
    result.save(tmp_path / "result.npz")
    policy = la.load_result(tmp_path / "result.npz").policy
    assert result.value == -5
    assert policy.predict(env.reset(seed=0)[0], deterministic=True)[0] == 1


def test_an_observation_that_is_nan_is_named():
    with pytest.raises(ValueError, match="observations"):
        la.run(la.LSVIUCB(), walk(unit=np.nan), steps=60, **QUICK)


BITS, NUMBER = spaces.MultiBinary(2), spaces.Box(-9, 9, (1,), np.float64)


@pytest.mark.parametrize(
    ("space", "shown"),
    [
        (spaces.Tuple([NUMBER, spaces.Discrete(2, start=3)]), lambda x: (x, 3 + int(x[0] > 0))),
        (
            spaces.Dict([("x", NUMBER), ("a", spaces.Tuple([BITS, spaces.MultiDiscrete([2, 3])]))]),
            lambda x: {"x": x, "a": (np.array([x[0] > 0, 1], np.int8), np.array([1, 2]))},
        ),
    ],
)
def test_a_file_is_enough_for_tuple_and_dict_observations(space, shown, tmp_path):
    env = gym.wrappers.TransformObservation(walk(), shown, space)
    result = la.run(la.LSVIUCB(gamma=0.8), env, steps=60, **FEW)
    result.save(tmp_path / "result.npz")
    loaded, seen = la.load_result(tmp_path / "result.npz").policy, [shown(np.array([0.3]))]
    np.testing.assert_allclose(loaded.q(0, seen), result.policy.q(0, seen), rtol=1e-5)
    for policy in (result.policy, loaded):
        assert policy.predict(seen[0], deterministic=True)[0] == policy.q(0, seen).argmax()


def test_no_interval_or_certificate_rests_on_kernel_features():
    log = le.generate_dataset(walk(), "uniform", 3)
    policy = la.run(la.FQI(gamma=0.5), walk(), offline=log, **FEW).policy
    for features in (le.KernelFeatures(), policy.features):
        assert la.fit_policy(la.FQI(gamma=0.5), log, features=features).features.from_data
        found = la.value_interval(policy, log, features=features, held_out=True)
        assert str(found) == str(la.value_interval(policy, log, stationary=True, held_out=True))
        with pytest.raises(ValueError, match="chosen from the data"):
            la.certificate_from_log(features, log)
