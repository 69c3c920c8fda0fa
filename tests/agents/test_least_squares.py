import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint, minimize

import linmdp_envs as le
from linmdp_agents import LSVIUCB, run
from linmdp_agents.least_squares import (
    Follow,
    Noise,
    RunningSum,
    Softmax,
    Tightened,
    bounds_of_range,
    linear_fit,
)
from linmdp_agents.least_squares.backups import Bonuses
from linmdp_agents.least_squares.bounds import bounds_of_steps
from linmdp_agents.least_squares.fits import RidgeFit
from linmdp_agents.least_squares.functions import Table, as_table
from linmdp_agents.least_squares.fused import FusedFit
from linmdp_agents.least_squares.gram import DenseGram, DiagonalGram
from linmdp_agents.least_squares.points import Points, all_points
from linmdp_agents.least_squares.survey import Units
from linmdp_agents.least_squares.variance import relative_variance
from linmdp_envs.available import AvailableTable
from linmdp_envs.features.functions import as_features
from linmdp_envs.policies import tabulate
from reference import TAXI, case, model, random_mdp, random_policy, random_tabular

both_fits = pytest.mark.parametrize("kind", [FusedFit, RidgeFit])


def tuples(mdp, size, seed=0, noise=0.1):
    env = le.LinearMDPEnv(mdp, reward_noise=noise)
    return le.generate_dataset(env, "uniform", size, seed, mode="trajectories").transitions


def q_table(policy, mdp):
    return np.stack([policy.q(h, np.arange(mdp.n_states)) for h in range(mdp.horizon)])


def bounds_of_table(table):
    return bounds_of_steps(table.min(axis=(1, 2)), table.max(axis=(1, 2)))


def leverages(fit):
    return as_table(fit.leverage(), fit.features, fit.features.horizon)


def as_function(mdp):
    """The model's features, known to a fit only where it has looked."""
    batched = le.BatchFeatures(lambda h, states: mdp.features(h)[states])
    return as_features(batched, mdp.horizon, mdp.n_actions, np.arange(mdp.n_states))


@both_fits
def test_with_one_hot_features_it_is_value_iteration_on_the_empirical_model(kind):
    mdp = random_tabular(0)
    log = tuples(mdp, 3000, noise=0)
    counts, rewards = np.zeros((*mdp.shape, mdp.n_states)), np.zeros(mdp.shape)
    np.add.at(counts, (log.step, log.state, log.action, log.next_state), 1)
    np.add.at(rewards, (log.step, log.state, log.action), log.reward)
    visits = counts.sum(axis=3)
    empirical = le.LinearMDP.from_tabular(counts / visits[..., None], rewards / visits, mdp.initial)

    fit = kind(mdp.feature_map, ridge=1e-10)
    fit.add(log)
    q = q_table(fit.sweep(bounds_of_range((0, 1), mdp.horizon)), mdp)
    np.testing.assert_allclose(q, le.solve(empirical).q, atol=1e-8)
    assert np.abs(q - le.solve(mdp).q).max() > 1e-3


@both_fits
def test_the_sweep_is_the_textbook_formula(kind):
    mdp, ridge, bonus = case("signed"), 0.5, 0.3
    log, values, expected = tuples(mdp, 20), np.zeros(mdp.n_states), np.empty(mdp.shape)
    longest = max(np.linalg.norm(mdp.features(h), axis=2).max() for h in range(mdp.horizon))
    for h, step in reversed(list(log.by_step())):
        phi, taken = mdp.features(h), mdp.features(h)[step.state, step.action]
        inverse = np.linalg.inv(taken.T @ taken + ridge * longest**2 * np.eye(mdp.dim))
        weights = inverse @ taken.T @ (step.reward + values[step.next_state])
        widths = np.sqrt(np.einsum("sad,de,sae->sa", phi, inverse, phi))
        expected[h] = phi @ weights + bonus * (mdp.horizon - h) * widths
        values = expected[h].max(axis=1).clip(0, mdp.horizon - h)
    fit = kind(mdp.feature_map, ridge)
    fit.add(log)
    policy = fit.sweep(bounds_of_range((0, 1), mdp.horizon), bonus)
    np.testing.assert_allclose(q_table(policy, mdp), expected)


@pytest.mark.parametrize("stationary", [False, True])
@pytest.mark.parametrize(
    "mdp", [case("lock"), case("signed"), random_tabular(1), model("LinearBellmanComplete-v0")]
)
def test_the_kernel_numpy_and_a_feature_function_all_agree(mdp, stationary):
    rng, states, features = np.random.default_rng(0), np.arange(mdp.n_states), mdp.feature_map
    function = as_function(mdp)
    function.spans_constant = features.spans_constant
    for h in range(mdp.horizon):  # A function's units settle once it has been seen everywhere.
        function.extents = np.maximum(function.extents, np.abs(mdp.features(h)).max(axis=(0, 1)))
    function.scale = features.scale
    fits = [
        make(x, 0.01, stationary)
        for make, x in ((linear_fit, features), (RidgeFit, features), (linear_fit, function))
    ]
    assert isinstance(fits[0], FusedFit) == (features.stationary or not stationary)
    reward, mass = rng.normal(size=(2, *mdp.shape[1:])), rng.random(mdp.n_states)
    followed, bounds = (
        le.TabularPolicy(random_policy(mdp, 0)),
        bounds_of_range((-1, 2), mdp.horizon),
    )
    for seed, size in enumerate([1, 1, 3, 100, 1, 2]):
        log = tuples(mdp, size, seed)
        log.terminated = log.terminated | (rng.random(len(log)) < 0.1)
        weights, answers = 0.5 + rng.random(len(log)), []
        for fit in fits:
            fit.add(log, weights=weights if seed % 2 else None)
            policies = [
                *(fit.sweep(bounds, bonus) for bonus in (0, 0.1, -0.1)),
                fit.sweep(bounds_of_table(reward), 0.1, reward=Table(reward)),
                fit.sweep(bounds, 0.1, backup=Follow(followed)),
                fit.sweep(bounds, backup=Softmax(0.5)),
                fit.sweep(bounds, adjust=Bonuses(np.linspace(-0.1, 0.2, mdp.horizon))),
                fit.sweep(bounds, adjust=Noise(0.1, np.random.default_rng(seed), samples=3)),
            ]
            points = [Points(fit.features, h, states) for h in range(2)]
            if isinstance(fit.features, le.OneHotFeatures):
                points = [all_points(features, h) for h in range(2)]
            arrived, pushed = fit.push(0, points[0].mean(mass[:, None] * followed.table[0]))
            answers.append(
                [q_table(policy, mdp) for policy in policies]
                + [policy.probabilities(1, states) for policy in policies[1:]]
                + [policy.steps[1](points[1]) for policy in policies]
                + [fit.leverage()(points[1]), fit.log_dets(), pushed @ arrived.phi[:, 0]]
                + [fit.regress(1, lambda x: mass[x.states], at_end=3)(points[1])]
            )
        for first, *others in zip(*answers, strict=True):
            for other in others:
                np.testing.assert_allclose(other, first, rtol=1e-7, atol=1e-8)


@both_fits
def test_a_given_policy_is_evaluated_and_softmax_is_soft_value_iteration(kind):
    mdp = random_tabular(0)
    fit, policy = kind(mdp.feature_map, 1e-9), le.TabularPolicy(random_policy(mdp, 0))
    fit.add(tuples(mdp, 30_000, noise=0))
    bounds, start = bounds_of_range((0, 1), mdp.horizon), all_points(mdp.feature_map, 0)
    for backup in (Follow(policy), Softmax(0.1)):
        fitted = fit.sweep(bounds, backup=backup)
        assert mdp.initial @ fitted.value(start) == pytest.approx(
            le.evaluate(mdp, fitted), abs=0.01
        )
    odds = np.exp(q_table(fitted, mdp)[0] / 0.1)
    np.testing.assert_allclose(fitted.probabilities(0, start.states), odds / odds.sum(1)[:, None])
    assert le.solve(mdp).value - le.evaluate(mdp, policy) > 0.1


def test_samples_have_the_inverse_gram_matrix_as_their_covariance():
    sums = np.array([[9.0, 5.0, -2.0], [5.0, 4.0, 0.0], [-2.0, 0.0, 3.0]])
    for gram, matrix in (
        (DenseGram(sums, 0.5, Units(np.ones(3))), sums),
        (DiagonalGram(np.diag(sums), 0.5, Units(np.ones(3))), np.diag(np.diag(sums))),
    ):
        draws = gram.sample(np.random.default_rng(0), 200_000)
        expected = np.linalg.inv(matrix + 0.5 * np.eye(3))
        np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.01)


@both_fits
@pytest.mark.parametrize(("low", "ends"), [(0, False), (7, False), (-2, True)])
def test_the_variance_estimate_is_that_of_a_coin(kind, low, ends):
    # Action 0 reaches state 1 three times in ten, and action 1 always does.
    arrived = np.array([1] * 3 + [0] * 7 + [1] * 10)
    zeros, action = np.zeros(20, np.int64), np.repeat([0, 1], 10)
    fit = kind(le.OneHotFeatures(2, 2, 2), 1e-12)
    fit.add(le.Transitions(zeros, zeros, action, None, arrived, ends & (arrived == 1)))
    # V is `low` in state 0 and `low` + 2 in state 1, which for -2 is also an ending's value.
    bounds = bounds_of_range((low, low + 2), 2)
    variance = relative_variance(fit, 0, lambda points: low + 2.0 * points.states, bounds)
    estimated = variance(all_points(fit.features, 0))[0]
    np.testing.assert_allclose(estimated, [2**2 * 0.3 * 0.7 / 4**2, 0], atol=1e-9)


def test_past_fits_of_a_function_are_the_running_tables():
    mdp = model("LinearMDP-v0", horizon=3)
    bounds, states, answers = bounds_of_range((0, 1), 3), np.arange(100), []
    for kind, features in [
        (FusedFit, mdp.feature_map),
        (RidgeFit, mdp.feature_map),
        (RidgeFit, as_function(mdp)),
    ]:
        fit, sweeps = kind(features, 0.01), []
        lowest, total = None, RunningSum(features)
        for seed in range(4):
            fit.add(tuples(mdp, 5, seed))
            lowest = fit.sweep(bounds, 0.1, adjust=Tightened(features, np.minimum, lowest))
            sweeps.append(fit.sweep(bounds, 0.1))
            summed = total.add(sweeps[-1], np.array([1.0, 2.0, 3.0]))
        last = np.array([sweep.q(2, states) for sweep in sweeps])
        np.testing.assert_allclose(lowest.q(2, states), last.min(axis=0))
        np.testing.assert_allclose(summed(Points(features, 2, states)), 3 * last.sum(axis=0))
        assert (last.min(axis=0) < last[-1] - 0.01).any()
        answers.append(q_table(lowest, mdp))
    np.testing.assert_allclose(answers[1:], [answers[0]] * 2)


def test_features_too_large_to_keep_are_read_in_blocks(monkeypatch):
    mdp, answers = model("LinearMDP-v0", horizon=3), []
    for kept in (2**26, 0):
        monkeypatch.setattr("linmdp_agents.least_squares.points.kept_entries", lambda x=kept: x)
        monkeypatch.setattr("linmdp_agents.least_squares.points.BLOCK_ENTRIES", 700)
        fit = linear_fit(as_function(mdp), 0.01)
        fit.add(tuples(mdp, 100))
        answers.append(q_table(fit.sweep(bounds_of_range((0, 1), 3), 0.1), mdp))
        assert ("phi" in fit.successors(0).memo) == bool(kept)
    np.testing.assert_allclose(*answers)


@pytest.mark.parametrize("ridge", [1e-2, 1e-12])
def test_a_tiny_ridge_costs_the_bonus_no_digits(ridge):
    mdp = gym.make("LinearMDP-v0", horizon=2).unwrapped.mdp
    log, phi = tuples(mdp, 400), mdp.features(1)
    fit = FusedFit(mdp.feature_map, ridge)
    for episode in range(400):
        leverages(fit)  # From now on they are updated, and not computed anew.
        fit.add(log[2 * episode : 2 * episode + 2])

    last = log[log.step == 1]
    rows = np.vstack([phi[last.state, last.action], np.diag(ridge**0.5 * fit.survey.units.matrix)])
    expected = np.square(phi @ np.linalg.pinv(rows)).sum(axis=2)
    np.testing.assert_allclose(leverages(fit)[1], expected, rtol=1e-8)


def test_a_hundred_thousand_updates_do_not_drift_from_lstsq():
    mdp, ridge = random_mdp(0, horizon=1, n_states=40, dim=6), 1e-6
    log, fit, bounds = (
        tuples(mdp, 100_700),
        FusedFit(mdp.feature_map, ridge),
        bounds_of_range((0, 1), 1),
    )
    for row in range(len(log)):
        fit.add(log[row : row + 1])
        fit.sweep(bounds, bonus=0.1)
    design = np.vstack(
        [mdp.features(0)[log.state, log.action], np.sqrt(ridge) * np.diag(fit.survey.units.matrix)]
    )
    weights = np.linalg.lstsq(design, np.append(log.reward, np.zeros(6)))[0]
    np.testing.assert_allclose(
        q_table(fit.sweep(bounds), mdp)[0], mdp.features(0) @ weights, rtol=1e-10
    )
    expected = np.square(mdp.features(0) @ np.linalg.pinv(design)).sum(axis=2)
    np.testing.assert_allclose(leverages(fit)[0], expected, rtol=1e-10)


@both_fits
def test_a_policy_does_not_change_when_data_are_added(kind):
    mdp = case("signed")
    fit = kind(mdp.feature_map, 0.01)
    fit.add(tuples(mdp, 3))
    policy = fit.sweep(bounds_of_range((0, 1), mdp.horizon), bonus=0.1)
    before = q_table(policy, mdp)
    fit.add(tuples(mdp, 3, seed=1))
    np.testing.assert_array_equal(q_table(policy, mdp), before)


@both_fits
def test_features_with_no_constant_are_not_biased_by_a_positive_lower_bound(kind):
    mdp = model("LinearBellmanComplete-v0", horizon=3)
    reward = mdp.reward_table(np.ones((3, mdp.dim)))
    assert reward.min() > 0.2 and not mdp.feature_map.spans_constant
    fit = kind(mdp.feature_map, 1e-3)
    fit.add(tuples(mdp, 50_000))
    q = q_table(fit.sweep(bounds_of_table(reward), reward=Table(reward)), mdp)
    np.testing.assert_allclose(q, le.solve(mdp, reward).q, atol=0.03)


@pytest.mark.parametrize("mdp", [random_mdp(0, horizon=1), random_tabular(0, horizon=1)])
def test_half_and_half_weighs_the_two_sources_equally(mdp):
    offline, online = tuples(mdp, 90), tuples(mdp, 30, seed=1)
    regressor = RidgeFit(mdp.feature_map, 1e-9, balanced=True)
    regressor.add(offline, offline=True)
    regressor.add(online, offline=False)
    thrice = le.Transitions.concatenate([offline, online, online, online])
    expected = np.linalg.lstsq(mdp.features(0)[thrice.state, thrice.action], thrice.reward)[0]
    np.testing.assert_allclose(regressor.reward_weights(0), expected, atol=1e-7)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_norm_bound_gives_the_constrained_optimum(diagonal):
    rng = np.random.default_rng(0)
    design, vector = rng.normal(size=(6, 4)), 10 * rng.normal(size=4)
    matrix = np.diag(np.square(design).sum(axis=0)) if diagonal else design.T @ design
    gram = (
        DiagonalGram(np.diag(matrix), 1e-9, Units(np.ones(4)))
        if diagonal
        else DenseGram(matrix, 1e-9, Units(np.ones(4)))
    )
    ball = NonlinearConstraint(lambda w: w @ w, 0, 0.25)
    expected = minimize(
        lambda w: w @ matrix @ w - 2 * w @ vector, np.zeros(4), constraints=ball, tol=1e-12
    )
    np.testing.assert_allclose(gram.solve_within(vector, 0.5), expected.x, atol=1e-5)
    np.testing.assert_array_equal(gram.solve_within(vector, 1e6), gram.solve(vector))


@pytest.mark.parametrize("seed", range(10))
def test_the_elliptical_potential_lemma(seed):
    mdp = random_mdp(seed, horizon=1, n_states=30, dim=5)
    fit, widths, rounds = FusedFit(mdp.feature_map, ridge=1.0), [], 300
    empty = fit.log_dets()[0]
    for _ in range(rounds):
        # An adversary that always plays the feature of highest leverage.
        table = leverages(fit)[0]
        state, action = (np.array([i]) for i in np.unravel_index(table.argmax(), table.shape))
        widths.append(np.sqrt(table.max()))
        fit.add(le.Transitions(np.array([0]), state, action, None, state, np.array([True])))
    bound = np.sqrt(2 * 5 * rounds * np.log(1 + rounds / 5))
    assert bound / 4 < sum(widths) <= bound
    assert np.log1p(np.square(widths)).sum() == pytest.approx(fit.log_dets()[0] - empty)


def test_a_refit_reads_only_the_states_seen():
    class Watched(le.TableFeatures):
        asked = 0

        def __call__(self, h, states):
            self.asked += len(states)
            return super().__call__(h, states)

    mdp = model("LinearMDP-v0", n_states=5000, horizon=3)
    features = Watched([mdp.features(0)] * 3)
    fit = RidgeFit(features, 0.01)
    fit.add(tuples(mdp, 10))
    for _ in range(5):
        policy = fit.sweep(bounds_of_range((0, 1), 3), bonus=0.1)
    assert features.asked <= 20
    assert policy.steps[0](Points(features, 0, np.arange(7))).shape == (7, 5)


def test_taxi_needs_no_square_matrix():
    env = le.from_gymnasium(gym.make(TAXI), horizon=10)
    run(LSVIUCB(), env, 1)
    tracemalloc.start()
    run(LSVIUCB(), env, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * env.mdp.dim**2 / 10


def test_the_kernels_refuse_what_they_would_misread():
    mdp = random_mdp(0)
    fit, log = linear_fit(mdp.feature_map, 0.1), tuples(mdp, 2, 0)
    with pytest.raises(ValueError, match="but the horizon is"):
        fit.sweep(bounds_of_range((0, 1), mdp.horizon + 1))
    with pytest.raises(ValueError, match="reward is not a finite number"):
        fit.add(replace(log, reward=log.reward * np.nan))


@pytest.mark.parametrize("masked_steps", [0, 1, 4])
def test_a_short_sweep_is_uniform_over_the_allowed_actions_afterwards(masked_steps):
    mdp = random_mdp(0, horizon=4)
    mask = np.random.default_rng(0).random((max(masked_steps, 1), *mdp.shape[1:])) < 0.5
    mask |= (np.arange(mdp.n_actions) == 0) | (masked_steps == 0)
    features = mdp.feature_map.restricted(AvailableTable(mask) if masked_steps else None)
    tables = []
    for kind in FusedFit, RidgeFit:
        (fit := kind(features, 0.1)).add(tuples(mdp, 5))
        tables.append(tabulate(fit.sweep(bounds_of_range((0, 1), 2)), mdp.shape))
    np.testing.assert_allclose(*tables)
    uniform = np.broadcast_to(mask / mask.sum(axis=2, keepdims=True), mdp.shape)
    np.testing.assert_allclose(tables[0][2:], uniform[2:])
