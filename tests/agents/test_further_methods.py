"""What is particular to the methods of Huang, Wu, Li and Zanette et al."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import linmdp_agents as la
import linmdp_envs as le
from benchmarks import plane_lock
from linmdp_agents.from_log.evaluation import fitted_value
from linmdp_agents.hybrid.three_stage import climbing
from linmdp_agents.least_squares import bounds_of_range, linear_fit
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.functions import zero
from linmdp_agents.least_squares.points import all_points
from linmdp_agents.online.bellman_linear import WithStateBonus
from linmdp_agents.reward_free.exhaustive import decision_rules, policies
from reference import backup_misfit, model, random_tabular
from stand_ins import Counter

DOOR, LOCK = "LinearHiddenDoor-v0", "LinearDeterministicLock-v0"


def watched(agent, env, episodes, **options):
    deployed = []
    result = la.run(agent, env, episodes, watch=lambda x, _: deployed.append(x), **options)
    return result, deployed


@pytest.mark.parametrize("env_id", [DOOR, LOCK, "LinearLock-v0", "LinearCombinationLock-v0"])
def test_every_deployment_is_deterministic_though_actions_tie(env_id):
    env = gym.make(env_id, horizon=4)
    mdp = env.unwrapped.mdp
    result, deployed = watched(la.DeterministicUCB(), env, 3000)
    assert result.gap < 0.01 and result.deployments <= (mdp.dim + 1) * mdp.horizon
    assert all(le.is_deterministic(mdp, policy) for policy in deployed)


def test_plain_optimism_is_not_deterministic_since_it_shares_ties():
    env = gym.make(DOOR)
    _, deployed = watched(la.LSVIUCB(deployments=2), env, 10)
    assert not le.is_deterministic(env.unwrapped.mdp, deployed[0])


def test_it_is_deterministic_where_states_are_not_numbered():
    task = {"features": le.BatchFeatures(plane_lock.features), "evaluation_episodes": 2}
    env = plane_lock.PlaneLock(horizon=3)
    result, deployed = watched(la.DeterministicUCB(), env, 200, horizon=3, **task)
    for policy in deployed:
        for h in range(3):
            assert set(policy.probabilities(h, result.data.state).ravel()) == {0, 1}


@pytest.mark.parametrize(("dim", "horizon"), [(5, 4), (9, 4), (5, 8)])
def test_deterministic_deployments_must_try_every_door_and_mixtures_need_not(dim, horizon):
    doors, found_at = (dim - 3) * (horizon - 1), []
    for door in range(doors):
        env = gym.make(DOOR, dim=dim, horizon=horizon, door=door)
        result = la.run(la.DeterministicUCB(batch=10), env, 10**6)
        assert result.gap == 0 and doors <= result.deployments <= (dim + 1) * horizon
        found_at.append(result.returns.argmax() // 10)
    assert len(set(found_at)) == doors
    mixed = la.run(la.LayerwiseDesign(), env, 1000)
    assert mixed.gap == 0 and mixed.deployments == horizon


@pytest.mark.parametrize("instance", range(3))
def test_null_space_noise_opens_the_lock_and_then_costs_nothing(instance):
    env = gym.make(LOCK, horizon=6, instance=instance)
    result = la.run(la.NullSpaceRLSVI(span_noise=0), env, 200)
    # Each episode that is not optimal adds a direction to some step's span.
    assert (result.regret > 1e-9).sum() <= 12 * 6 and result.regret[-50:].max() < 1e-9
    assert la.run(la.NullSpaceRLSVI(0, 0), env, 100).gap > 0.2
    assert la.run(la.HyQ(), env, 100).gap > 0.2


def test_the_large_noise_stays_out_of_the_span_and_is_not_clipped():
    env = gym.make(LOCK, horizon=2)
    result, deployed = watched(la.NullSpaceRLSVI(null_noise=30, span_noise=0), env, 3)
    mdp, policy = env.unwrapped.mdp, deployed[-1]
    states, seen = np.arange(mdp.n_states), result.data.transitions[:4]
    next_values = [policy.q(1, states).max(axis=1), np.zeros(mdp.n_states)]
    for h, s, a, r, arrived in zip(
        seen.step, seen.state, seen.action, seen.reward, seen.next_state, strict=True
    ):
        assert policy.q(h, states)[s, a] == pytest.approx(r + next_values[h][arrived], abs=0.01)
    assert np.abs(next_values[0][seen.next_state[::2]]).max() > 2


def test_null_space_noise_learns_from_noisy_rewards():
    env = gym.make(LOCK, horizon=4, reward_noise=0.2)
    assert la.run(la.NullSpaceRLSVI(), env, 300).gap < 1e-9


@pytest.mark.parametrize("power", [1, 2])
def test_frank_wolfe_meets_its_optimality_condition_in_the_true_model(power):
    mdp = random_tabular(0)
    log = le.generate_dataset(le.LinearMDPEnv(mdp), "uniform", 30_000, mode="trajectories")
    weights = np.random.default_rng(0).random(mdp.shape) ** (3 * (power - 1))

    def gradient(visits):
        return weights / (1e-4 + visits) ** power

    def best_over_own(policy):
        slope = gradient(le.occupancy(mdp, policy))
        return le.solve(mdp, slope).value / le.evaluate(mdp, policy, slope)

    model = la.EmpiricalModel(mdp.feature_map, log)
    assert best_over_own(climbing(model, weights, 1e-4, power, 300)) < 1.1
    assert best_over_own(le.UniformPolicy(3)) > 1.1


def test_three_stages_fill_a_hole_that_no_offline_method_can():
    env = gym.make("LinearCombinationLock-v0", horizon=6, n_actions=4)
    log = le.generate_dataset(env, "expert", 200, missing_steps=[3])
    assert le.partial_concentrability(env.unwrapped.mdp, log.nu, 0) == np.inf
    assert le.partial_concentrability(env.unwrapped.mdp, log.nu, 1 / 6) == pytest.approx(1)
    result = la.run(la.ThreeStageHybrid(), env, 900, offline=log)
    assert result.deployed_at.tolist() == [0, 50, 100, 150, 200, 250, 300, 600]
    assert result.gap < 1e-9 and la.run(la.PEVI(), env, offline=log).gap > 0.3


def test_the_last_stage_imitates_the_log_and_no_stage_reads_rewards():
    mdp, actions = model("LinearRiverSwim-v0", horizon=5), []
    stays = np.zeros(mdp.n_states, int)
    for paid in (mdp, mdp.with_reward(-mdp.reward_table())):
        env = le.LinearMDPEnv(paid)
        log = le.generate_dataset(env, stays, 50)
        result, deployed = watched(la.ThreeStageHybrid(), env, 600, offline=log)
        actions.append(result.data.action)
    np.testing.assert_array_equal(*actions)
    explore, imitate = (le.coverage(mdp, le.occupancy(mdp, x), stays) for x in deployed[-2:])
    assert imitate.density_ratio < 1.1 < 2 < explore.density_ratio


def test_three_stages_refuse_before_they_play():
    env = Counter(gym.make("LinearRiverSwim-v0", horizon=5))
    log = le.generate_dataset(env.unwrapped, "uniform", 5).transitions
    for episodes, offline, message in [
        (6, log, "at least 7 episodes"),
        (50, None, "needs a log"),
        (50, log.without_rewards(), "rewards"),
    ]:
        with pytest.raises(ValueError, match=message):
            la.run(la.ThreeStageHybrid(), env, episodes, offline=offline)
    assert env.steps == 0
    assert la.run(la.ThreeStageHybrid(), env, 7, offline=log).deployments == 7


def test_three_stages_run_on_a_users_environment_that_ends_early():
    env = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=7)
    log = la.run(la.UniformExplorer(), env, 20, evaluation_episodes=2).data
    assert la.run(la.ThreeStageHybrid(), env, 900, offline=log, evaluation_episodes=5).value == 1


def test_francis_explores_by_values_that_are_not_clipped():
    env = gym.make("LinearHardBandit-v0", dim=9, horizon=3)
    result, deployed = watched(la.Francis(ridge=1e-9), env, 12)
    features, leaves_range = env.unwrapped.mdp.feature_map, False
    for n in range(4, 8):  # These episodes aim at step 1.
        seen, rewards = result.data.transitions[: 3 * n : 3], deployed[n].q(1, np.arange(2))
        phi = features.taken(0, seen.state, seen.action)
        weights = np.linalg.lstsq(phi, rewards.max(axis=1)[seen.next_state])[0]
        expected = features.linear(0, weights).max(axis=1)
        values = deployed[n].value(all_points(features, 0))
        np.testing.assert_allclose(values, expected, rtol=1e-4)
        leaves_range |= expected.max() > 1.01 * rewards.max()
    assert leaves_range


def test_covariance_cover_stops_on_its_optimistic_value():
    env = gym.make("LinearLock-v0", horizon=3, n_states=10)
    _, deployed = watched(la.CovarianceCover(bonus=0, ridge=1e-3), env, 60)
    _, hopeful = watched(la.CovarianceCover(bonus=0.1, ridge=1e-3), env, 60)
    assert len(hopeful[1]) > 2 * len(deployed[1])


def test_the_state_bonus_has_its_closed_form_and_a_linear_backup():
    mdp = model("LinearSignLock-v0", n_bits=2)
    draws = np.random.default_rng(0).standard_normal((4000, mdp.dim))
    bonus = WithStateBonus(zero, draws)(all_points(mdp.feature_map, 1))
    assert (bonus == bonus[:, :1]).all()
    # Each live state offers a mean of |N(0, 1)| / sqrt(2), and the dead one has no choice.
    assert bonus[:, 0] == pytest.approx(np.array([1, 1, 1, 0]) / np.sqrt(np.pi), rel=0.04)
    assert backup_misfit(mdp, bonus[:, 0]) < 1e-12


@pytest.mark.parametrize("stationary", [False, True])
def test_the_state_bonus_as_a_reward_gives_the_sweep_that_adds_it_to_q(stationary):
    env, agent = gym.make("LinearMDP-v0", horizon=3), la.BellmanLinearUCB(bonus=0.5)
    features, bounds = env.unwrapped.mdp.feature_map, bounds_of_range((-1.0, 2.0), 3)
    fit = linear_fit(features, 5.0, stationary)
    fit.add(le.generate_dataset(env, "uniform", 20).transitions)
    found = agent._optimistic(SimpleNamespace(bounds=bounds, rng=np.random.default_rng(0)), fit)

    white = np.random.default_rng(0).standard_normal((3, 16, features.dim))

    def adjust(q):
        scores = features.at(q.h) @ (white[q.h] @ q.gram.whitener).T
        bonus = 0.5 * bounds.widths[q.h] * np.ptp(scores, axis=1).mean(axis=1, keepdims=True) / 2
        return lambda points: q(points) + bonus[points.states]

    expected = fit.sweep(Unclipped.around(bounds.low[:-1]), adjust=adjust)
    np.testing.assert_allclose(found.q(0, np.arange(100)), expected.q(0, np.arange(100)))


def test_the_state_bonus_opens_a_lock_that_random_probes_do_not():
    env = gym.make("LinearSignLock-v0", horizon=8)
    assert la.run(la.BellmanLinearUCB(), env, 150).gap < 1e-9
    assert la.run(la.BellmanLinearUCB(bonus=0), env, 150).gap > 0.8


def test_hoovi_follows_the_log_before_its_split_and_explores_after_it():
    env = gym.make("LinearCombinationLock-v0", n_actions=4, horizon=6)
    log = le.generate_dataset(env, "expert", 50, missing_steps=[2, 3, 4, 5])
    results = {x: la.run(la.HOOVI(x), env, 100, offline=log) for x in (None, 0, 2, 6)}
    assert results[2].gap < 1e-9 and results[6].gap > 0.9
    assert np.array_equal(results[None].regret, results[2].regret)

    def strays(result):
        played = result.data.transitions
        return (played.next_state[played.step < 2] == 2).any()

    assert strays(results[0]) and not strays(results[2])
    with pytest.raises(ValueError, match=r"split must be .* 6"):
        la.run(la.HOOVI(7), env, 10, offline=log)


def test_hoovi_with_no_early_steps_is_warm_started_optimism():
    env = gym.make("LinearMDP-v0", horizon=3)
    log = le.generate_dataset(env, "uniform", 20)
    hoovi, ucb = (la.run(x, env, 20, 0, log) for x in (la.HOOVI(0), la.LSVIUCB(warm_start=True)))
    assert hoovi.regret == pytest.approx(ucb.regret)


@pytest.mark.parametrize("env_id", ["LinearLock-v0", "LinearMDP-v0"])
def test_the_exhaustive_plan_has_the_largest_estimate_of_all_its_policies(env_id):
    env = gym.make(env_id, n_states=4, n_actions=2, dim=3, horizon=3)
    la.run(agent := la.ExhaustiveDesign(1e-6, ridge=0.5), env, 60)
    planner, shape = agent.planner, env.unwrapped.mdp.shape
    for reward in np.random.default_rng(0).normal(2, 1, (3, *shape)):
        given = planner.model.given(reward)
        each = [fitted_value(planner.model, x, *given) for x in policies(planner.rules, shape)]
        assert fitted_value(planner.model, agent.plan(reward), *given) == pytest.approx(max(each))


def test_the_historical_error_is_the_sum_over_earlier_episodes():
    env = gym.make("LinearMDP-v0", horizon=3)
    mdp, log = env.unwrapped.mdp, le.generate_dataset(env, "uniform", 30)
    trace, played = la.ErrorTrace(mdp), []
    watch = lambda policy, episodes: (trace(policy, episodes), played.append(policy))  # noqa: E731
    la.run(la.HyQ(batch=5), env, 20, offline=log, watch=watch)
    f = [played[-1].q(h, np.arange(mdp.n_states)).clip(0, 3 - h) for h in range(3)]
    later = [f[1].max(axis=1), f[2].max(axis=1), np.zeros(mdp.n_states)]
    errors = np.array([f[h] - mdp.rewards(h) - mdp.transitions(h) @ later[h] for h in range(3)])
    expected = sum(5 * (le.occupancy(mdp, x) * errors**2).sum() / 3 for x in played[:-1])
    assert trace.historical[0] == 0 and trace.historical[-1] == pytest.approx(expected)


@pytest.mark.parametrize("dim", [2, 3, 4])
def test_the_policy_sets_grow_with_the_dimension_and_not_with_the_states(dim):
    features = le.TableFeatures(np.random.default_rng(0).standard_normal((1, 200, 2, dim)))
    evaluated, explorative = (decision_rules(features, 3, x, 10**6)[0] for x in (False, True))
    assert len(evaluated) == 3**dim < len(explorative) <= 3**dim + 3 ** (dim * (dim + 1) // 2)
    assert set(map(tuple, evaluated)) < set(map(tuple, explorative))
