"""Intervals, bounds and designs against the truth."""

import gymnasium as gym
import numpy as np
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.from_log.doubly_robust import episode_estimates
from linmdp_bench.calibration.cases import MODELS, amplifying

UNIT = {"reward_range": (0, 1)}


def episodes(env, behaviour, n, seed=0):
    return le.generate_dataset(env, behaviour, n, seed, "trajectories")


def test_the_width_is_that_of_the_efficient_estimator(shop):
    """For one-hot features its variance has a closed form (Yin and Wang 2020)."""
    n, solution = 20_000, le.solve(shop.mdp)
    values = np.vstack([solution.q.max(axis=2), np.zeros(4)])
    ours, logged = (le.occupancy(shop.mdp, x) for x in (solution.policy, le.UniformPolicy(3)))
    noise = 0.3**2 + np.stack([shop.moves @ v**2 - (shop.moves @ v) ** 2 for v in values[1:]])
    first = ours[0].sum(axis=1) @ (values[0] - solution.value) ** 2
    variance = first + (ours**2 / logged.clip(1e-12) * noise).sum()
    log = episodes(le.LinearMDPEnv(shop.mdp, 0.3), "uniform", n)
    found = la.value_interval(solution.policy, log, held_out=True)
    assert found.high - found.low == pytest.approx(2 * 1.96 * np.sqrt(variance / n), rel=0.05)


def test_a_policy_fitted_on_the_log_is_not_flattered():
    setup, held, naive = MODELS["ties"](0.5, 0), [], []
    for seed in range(20):
        log = setup.draw("uniform", 1000, seed)
        found = la.value_interval(la.fit_policy(la.FQI(), log), log, **UNIT)
        held.append(found.low <= 2 <= found.high)
        naive.append(found.low + found.optimism <= 2)
    assert sum(held) >= 18 and sum(naive) <= 5


def test_a_cautious_agent_is_not_flattered_either():
    """It passes over a better action that is rare in the log, and picks among ties by noise."""
    pays = np.tile([0.6] + [0.4] * 5, (10, 1))
    mdp = le.LinearMDP.from_tabular(np.full((10, 6, 10), 0.1), pays, np.full(10, 0.1), 3, (0, 1))
    behaviour, held = np.tile([0.01] + [0.198] * 5, (10, 1)), 0
    for seed in range(10):
        log = episodes(le.LinearMDPEnv(mdp, 0.5), behaviour, 2000, seed)
        policy = la.fit_policy(la.PEVI(penalty=1), log, **UNIT)
        held += la.value_interval(policy, log, **UNIT).low <= le.evaluate(mdp, policy)
    assert held >= 9


def test_an_outcome_that_was_never_logged_is_allowed_for():
    setup, unseen = MODELS["jackpot"](0, 0), 0
    best = le.solve(setup.mdp)
    for seed in range(10):
        log = setup.draw("uniform", 100, seed)
        if not log.reward.any():
            unseen += 1
            assert best.value < la.value_interval(best.policy, log, **UNIT).high < 0.5
            assert la.gap_bound(np.zeros(2, int), log, **UNIT) > best.value
    assert unseen


def test_a_value_near_0_gets_a_narrow_interval():
    env = gym.make("LinearLock-v0", horizon=5)
    mdp, policy = env.unwrapped.mdp, le.UniformPolicy(4)
    log = episodes(env, "uniform", 2000)
    found = la.value_interval(policy, log, features=mdp.feature_map, **UNIT)
    assert found.low <= le.evaluate(mdp, policy) <= found.high < found.low + 0.015


def test_leaving_the_log_widens_the_interval_and_names_the_step():
    mdp = le.LinearMDP.from_tabular(np.ones((1, 2, 1)), [[0.5, 0.5]], [1], 4, (0, 1))
    log, policy = (
        episodes(le.LinearMDPEnv(mdp), np.zeros(1, int), 5000),
        np.array([[0], [0], [1], [0]]),
    )
    for known, limits in [(UNIT, (1, 3)), ({"return_range": (0, 2.5)}, (0, 2.5))]:
        found = la.value_interval(policy, log, **known)
        assert (found.low, found.high) == pytest.approx(limits, abs=0.01)
        assert found.uncovered == pytest.approx((0, 0, 1, 0)) and found.uncovered_step == 2
    open_ended = la.value_interval(policy, log)
    assert (open_ended.low, open_ended.high) == (-np.inf, np.inf)
    assert la.gap_bound(np.zeros(1, int), log) == np.inf
    assert la.gap_bound(np.zeros(1, int), log, **UNIT) == pytest.approx(2, abs=0.02)


def test_a_mixture_has_the_mean_value_of_its_members(shop):
    log, members = (
        episodes(le.LinearMDPEnv(shop.mdp), "uniform", 2000),
        [np.full(4, a) for a in (0, 2)],
    )
    values = [la.value_interval(member, log).value for member in members]
    mixed = la.value_interval(le.Mixture(members, [0.25, 0.75]), log)
    assert mixed.value == pytest.approx(np.dot(values, [0.25, 0.75]))


def test_the_gap_bound_of_a_poor_policy_is_close_to_its_gap():
    setup, policy = MODELS["finite"](0.2, 0), le.UniformPolicy(3)
    gap = le.solve(setup.mdp).value - le.evaluate(setup.mdp, policy)
    bounds = [
        la.gap_bound(policy, setup.draw("uniform", 2000, seed), **setup.known) for seed in range(8)
    ]
    assert sum(bound >= gap for bound in bounds) >= 7 and max(bounds) < gap + 0.25


def test_doubly_robust_arithmetic_is_scope_rls():
    """SCOPE-RL 0.2.1 gave these from `DoublyRobust()._estimate_trajectory_value` on this input."""
    rng = np.random.RandomState(0)
    actions, rewards = rng.randint(2, size=12), rng.rand(12)
    propensities, chances, q = rng.uniform(0.2, 0.8, 12), rng.dirichlet([1, 1], 12), rng.rand(12, 2)
    taken = np.arange(12), actions
    columns = chances[taken] / propensities, rewards, q[taken], (chances * q).sum(axis=1)
    ours = episode_estimates(*np.reshape(columns, (4, 3, 4)))
    assert ours == pytest.approx([0.780365684, 1.700935752, 2.272000701])


def test_poor_features_are_found_out_and_do_not_mislead_the_doubly_robust_estimate():
    for model, adequate in [("finite", True), ("misspecified", False)]:
        setup = MODELS[model](0.0, 0)
        best = le.solve(setup.mdp)
        log = setup.draw("noisy-expert", 5000, 0)
        found = la.value_interval(best.policy, log, 0.99, **setup.known)
        assert found.feature_check.passed == adequate and found.low < best.value < found.high
        assert ("MISFIT" in str(found)) != adequate
        assert ((found.value, found.low, found.high) == found.doubly_robust) != adequate
        assert found.doubly_robust.low < best.value < found.doubly_robust.high
        assert found.doubly_robust.high - found.doubly_robust.low < 0.4


@pytest.mark.parametrize("horizon", [2, 6])
def test_errors_grow_with_the_horizon_as_wang_foster_and_kakade_show(horizon):
    setup, n = amplifying(1.0, 0, horizon=horizon), 20_000
    assert le.evaluate(setup.mdp, setup.policy) == pytest.approx(0.5)
    found = la.value_interval(setup.policy, setup.draw("uniform", n, 0), **setup.known)
    deviation = np.sqrt(sum(2 * 4**h for h in range(1, horizon + 1)) / n)
    assert found.high - found.low == pytest.approx(2 * 1.96 * deviation, rel=0.15)


def test_the_next_deployment_fills_the_holes():
    env = gym.make("LinearLock-v0", horizon=5)
    mdp = env.unwrapped.mdp
    known, log = {"features": mdp.feature_map, **UNIT}, episodes(env, "uniform", 3000)
    planned = la.next_deployment(log, 1000, **known)

    def bound_after(policy):
        joined = log.join(episodes(env, policy, 1000, seed=1))
        return la.gap_bound(la.fit_policy(la.FQI(), joined, **known), joined, **known)

    designed = bound_after(planned)
    assert designed < bound_after("uniform") / 4
    assert designed < planned.bound


def test_the_design_plays_what_the_log_lacks_even_without_rewards():
    mdp = le.LinearMDP.from_tabular(np.ones((1, 3, 1)), [[0.5] * 3], [1], 3, (0, 1))
    log = episodes(le.LinearMDPEnv(mdp), np.array([[0.5, 0.5, 0]]), 1000).without_rewards()
    planned = la.next_deployment(log, 200)
    assert le.occupancy(mdp, planned)[:, 0, 2].min() > 0.9 and planned.bound is None
    # At each step, the untried action goes from 0 tries to about 200.
    assert planned.leverage_before == pytest.approx(3, rel=0.01)
    assert planned.leverage_after == pytest.approx(3 / 201, rel=0.1)


def test_a_deployment_says_where_a_deep_hole_begins():
    env = gym.make("LinearLock-v0", horizon=12)
    known = {"features": env.unwrapped.mdp.feature_map, **UNIT}
    planned = la.next_deployment(episodes(env, "uniform", 200), 200, **known)
    assert 0 < planned.frontier < 8 and "plan again" in str(planned)


def test_pooling_steps_that_differ_is_found_out():
    pays = np.array([[[0.2, 0.8]], [[0.8, 0.2]]])
    mdp = le.LinearMDP.from_tabular(np.ones((2, 1, 2, 1)), pays, [1], 2)
    log = episodes(le.LinearMDPEnv(mdp, 0.5), "uniform", 300)
    assert not la.value_interval(np.zeros(1, int), log, stationary=True).feature_check.passed


def test_few_rows_per_pair_flatter_a_fitted_policy_but_not_the_logged_one():
    """Actions tie, and an episode is won or lost at its end, so the best estimate is near 1."""
    n, rng = 100, np.random.default_rng(0)
    moves = np.zeros((n + 2, 10, n + 2))
    moves[:n], moves[n:, :, -1] = [0.8 / n] * n + [0.15, 0.05], 1
    pays = np.outer(np.arange(n + 2) == n, np.ones(10))
    mdp = le.LinearMDP.from_tabular(moves, pays, [1 / n] * n + [0, 0], 20)
    behaviour = rng.dirichlet(np.full(10, 0.3), n + 2)
    log, truth = episodes(le.LinearMDPEnv(mdp), behaviour, 1500), le.evaluate(mdp, behaviour)
    known = {"stationary": True, "return_range": (0, 1)}
    fitted = la.value_interval(la.fit_policy(la.PEVI(0.5), log, **known), log, **known)
    assert fitted.low < truth < fitted.high and fitted.value == pytest.approx(truth, abs=0.05)
    assert fitted.optimism > 0.1
    assert la.value_interval(behaviour, log, **known).optimism < 0.02
