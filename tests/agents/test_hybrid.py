import gymnasium as gym
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import linmdp_envs as le
from linmdp_agents import (
    FQI,
    LSVIUCB,
    OPPO,
    PEVI,
    RLSVI,
    VAPVI,
    BehaviourCloning,
    ErrorTrace,
    HyQ,
    Hyrule,
    Rappel,
    run,
)
from reference import case, model, random_policy, random_tabular, uniform_policy
from stand_ins import Counter


def uniform_gap(mdp):
    return le.solve(mdp).value - le.evaluate(mdp, uniform_policy(mdp))


def shifted(mdp):
    return mdp.with_reward(-30 + 20 * mdp.reward_table(), reward_range=(-30, -10))


@pytest.mark.parametrize(
    "mdp", [case("lock"), *(model("LinearLock-v0", instance=i) for i in range(3))]
)
def test_the_lock_needs_both_the_log_and_online_play(mdp):
    env, rows = le.LinearMDPEnv(mdp), []
    for seed in range(7):
        log = le.generate_dataset(env, "noisy-expert", 100, seed)
        hybrid = run(HyQ(), env, 300, seed, log)
        online, offline = run(HyQ(), env, 300, seed), run(FQI(), env, 300, seed, log)
        assert (offline.episodes, offline.steps, offline.deployments) == (0, 0, 0)
        rows.append((hybrid.gap, hybrid.regret.sum(), online.gap, offline.gap))
    gap, regret, online_gap, offline_gap = np.median(rows, axis=0)
    assert gap <= 0.01 and regret <= 15
    assert online_gap > 0.5 and offline_gap > 0.5


@pytest.mark.parametrize("rewards", [lambda mdp: mdp, shifted])
@pytest.mark.parametrize(
    "mdp",
    [case("ladder"), model("LinearMDP-v0"), model("LinearMDP-v0", instance=1)]
    + [model("LinearLock-v0", horizon=6, instance=i) for i in range(3)],
)
def test_optimism_learns_without_a_log(mdp, rewards):
    mdp = rewards(mdp)
    assert run(LSVIUCB(), le.LinearMDPEnv(mdp), 2000).regret[1800:].mean() <= 0.05 * uniform_gap(
        mdp
    )


def test_without_its_bonus_it_does_not():
    mdp = model("LinearLock-v0", horizon=6)
    assert run(LSVIUCB(bonus=0), le.LinearMDPEnv(mdp), 2000).regret[
        1800:
    ].mean() > 0.9 * uniform_gap(mdp)


@pytest.mark.parametrize(
    "agent",
    [make() for make in (HyQ, LSVIUCB, RLSVI, OPPO, Hyrule, Rappel, FQI, PEVI, VAPVI)]
    + [HyQ(weighting="half")],
)
def test_no_agent_depends_on_the_scale_of_rewards(agent):
    results = []
    for mdp in (plain := model("LinearMDP-v0", horizon=5), shifted(plain)):
        env = le.LinearMDPEnv(mdp)
        results.append(run(agent, env, 60, offline=le.generate_dataset(env, "uniform", 10)))
    np.testing.assert_allclose(20 * results[0].regret, results[1].regret, atol=1e-6)
    assert 20 * results[0].gap == pytest.approx(results[1].gap)


@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearLock-v0"])
@pytest.mark.parametrize("seed", range(3))
def test_hyq_does_at_least_as_well_as_the_mediocre_policy_of_its_log(env_id, seed):
    env = gym.make(env_id, instance=seed)
    mdp = env.unwrapped.mdp
    mediocre = 0.85 * np.eye(mdp.n_actions)[le.solve(mdp).policy] + 0.15 * random_policy(mdp, seed)
    trace = ErrorTrace(mdp, comparator=mediocre)
    log = le.generate_dataset(env, mediocre, 300, seed)
    result = run(HyQ(), env, 300, seed, log, watch=trace)
    bar = le.evaluate(mdp, mediocre)
    assert result.values.mean() >= bar and result.value >= bar
    assert trace.episodes.tolist() == list(range(300))
    assert (bar - result.values <= trace.offline + trace.online + 1e-9).all()
    assert np.abs(trace.online[200:]).mean() < 0.1 * uniform_gap(mdp)


@pytest.mark.parametrize("agent", [LSVIUCB(warm_start=True), Hyrule(), Rappel()])
def test_an_adversarial_log_stops_hyq_but_not_the_agents_that_explore(agent):
    env = gym.make("LinearLock-v0", horizon=6)
    log, bad = le.generate_dataset(env, "adversarial", 300), uniform_gap(env.unwrapped.mdp)
    assert run(HyQ(), env, 1000, offline=log).gap > 0.9 * bad
    assert run(agent, env, 1000, offline=log).gap < 0.02 * bad


@pytest.mark.parametrize("warm", [LSVIUCB(warm_start=True), Hyrule()])
def test_a_good_log_lowers_the_regret_of_optimism(warm):
    env = gym.make("LinearMDP-v0")
    log = le.generate_dataset(env, "noisy-expert", 2000, noise=0.5)
    cold = run(LSVIUCB(), env, 300, offline=log)
    np.testing.assert_array_equal(cold.regret, run(LSVIUCB(), env, 300).regret)
    assert run(warm, env, 300, offline=log).regret.sum() < cold.regret.sum() / 3


def test_rappel_spends_its_budget_where_the_log_is_thin():
    env = gym.make("LinearMDP-v0", dim=5, horizon=3)
    log = le.generate_dataset(env, "uniform", 2000, missing_features=[2])
    data = run(Rappel(), env, 100, offline=log).data
    features = env.unwrapped.mdp.features(0)
    uniform = (le.occupancy(env.unwrapped.mdp, le.UniformPolicy(5)) * features[..., 2]).sum() / 3
    assert features[data.state, data.action, 2].mean() > 1.5 * uniform


@pytest.mark.parametrize("agent", [LSVIUCB(rarely_switching=True), Hyrule()])
def test_rare_switches_grow_like_the_logarithm(agent):
    env = gym.make("LinearMDP-v0", n_states=30, dim=5, horizon=4)
    result = run(agent, env, 32_000)
    by_then = result.deployed_at.searchsorted([500, 4000, 32_000])
    first, second = np.diff(by_then)
    assert 0 < second <= 1.5 * first, "eight times the episodes adds about as many switches again"
    assert result.deployments <= 5 * 4 * np.log2(
        1 + 32_000 * getattr(agent, "max_weight", 1) / (5 * agent.ridge)
    )
    assert result.regret[-1000:].mean() < 0.05 * uniform_gap(env.unwrapped.mdp)


@pytest.mark.parametrize(
    ("agent", "deployments"),
    [
        (HyQ(weighting="half"), 120),
        (HyQ(batch=7), 18),
        (HyQ(roll_in=True, batch=2), 15),
        (HyQ(roll_in=True, uniform_action=True), 120),
        (HyQ(norm_bound=3), 120),
    ],
)
def test_hyq_variants_open_a_lock(agent, deployments):
    env = gym.make("LinearLock-v0", horizon=4)
    result = run(agent, env, 120, offline=le.generate_dataset(env, "noisy-expert", 100))
    assert result.gap < 0.01
    assert (result.deployments, result.steps) == (deployments, 120 * 4)


def test_a_roll_in_keeps_one_tuple_and_a_tight_norm_bound_binds():
    class Recording:
        def regressor(self, features, rng):
            return self

        def fit(self, batch):
            held[batch.points.h] = len(batch.targets)
            return lambda points: np.zeros((len(points), 4))

    env, held = gym.make("LinearLock-v0", horizon=3), {}
    run(HyQ(Recording(), roll_in=True, batch=2), env, 7)
    assert held == {0: 3, 1: 2, 2: 2}
    policy = run(
        HyQ(norm_bound=0.1), env, 20, offline=le.generate_dataset(env, "expert", 50)
    ).policy
    assert [np.linalg.norm(step.estimate.weights) for step in policy.steps] == pytest.approx(
        [0.1] * 3, abs=0.03
    )


@pytest.mark.parametrize("weighting", ["union", "half"])
def test_scikit_learns_ridge_is_the_linear_class(weighting):
    env = gym.make("LinearMDP-v0", horizon=3)
    log = le.generate_dataset(env, "uniform", 20)
    ours, theirs = (
        run(HyQ(functions, ridge=0.1, weighting=weighting, batch=3), env, 30, offline=log)
        for functions in ("linear", Ridge(alpha=0.1, fit_intercept=False))
    )
    np.testing.assert_allclose(theirs.regret, ours.regret, atol=1e-9)


def test_a_tree_ensemble_opens_a_lock_and_is_seeded_by_the_run():
    env, trees = gym.make("LinearLock-v0", horizon=6), ExtraTreesRegressor(10, min_samples_leaf=3)
    log = le.generate_dataset(env, "noisy-expert", 200)
    first, second = (run(HyQ(trees, batch=25), env, 100, offline=log) for _ in range(2))
    assert first.gap < 0.05 * uniform_gap(env.unwrapped.mdp)
    np.testing.assert_array_equal(first.regret, second.regret)
    assert trees.random_state is None and not hasattr(trees, "estimators_")


def test_pessimism_and_cloning_succeed_offline_where_plain_least_squares_fails():
    env = le.LinearMDPEnv(case("lock"))
    logs = [le.generate_dataset(env, "noisy-expert", 100, seed) for seed in range(5)]
    for agent, solved in ((PEVI(), True), (BehaviourCloning(), True), (PEVI(0, 1e-3), False)):
        assert (np.median([run(agent, env, offline=log).gap for log in logs]) < 0.01) == solved


def test_cloning_is_maximum_likelihood():
    mdp = random_tabular(0, horizon=2)
    env, policy = le.LinearMDPEnv(mdp), random_policy(mdp, 0)
    clone = run(
        BehaviourCloning(deterministic=False), env, offline=le.generate_dataset(env, policy, 50_000)
    )
    np.testing.assert_allclose(
        le.occupancy(mdp, clone.policy), le.occupancy(mdp, policy), atol=0.01
    )

    env = gym.make("LinearMDP-v0", n_actions=2, horizon=1)
    log = le.generate_dataset(env, "noisy-expert", 500, noise=0.5)
    phi = env.unwrapped.mdp.features(0)
    other = LogisticRegression(C=1 / 0.5, fit_intercept=False, tol=1e-10)
    expected = other.fit((phi[:, 1] - phi[:, 0])[log.state], log.action).predict_proba(
        phi[:, 1] - phi[:, 0]
    )
    clone = run(BehaviourCloning(0.5, deterministic=False), env, offline=log)
    np.testing.assert_allclose(clone.policy.probabilities(0, np.arange(100)), expected, atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: HyQ(ridge=0),
        lambda: HyQ(weighting="equal"),
        lambda: HyQ(uniform_action=True),
        lambda: HyQ(roll_in="no"),
        lambda: HyQ("trees"),
        lambda: HyQ(Ridge),
        lambda: HyQ(Ridge(), norm_bound=1),
        lambda: LSVIUCB(bonus=-1),
        lambda: LSVIUCB(warm_start="false"),
        lambda: PEVI(penalty=float("nan")),
        lambda: FQI("trees"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match="must be|needs|applies"):
        make()


def test_hyrule_starts_afresh_when_the_reward_range_turns_out_wider():
    env = gym.make("LinearMDP-v0", horizon=5)
    scaled = gym.wrappers.TransformReward(env, lambda reward: 100 * reward)
    result, mdp = run(Hyrule(), scaled, 1500, monte_carlo=True), env.unwrapped.mdp
    assert le.solve(mdp).value - result.values[-500:].mean() / 100 < 0.2 * uniform_gap(mdp)


@pytest.mark.parametrize("agent", [RLSVI(), RLSVI(samples=1), OPPO()])
def test_noise_and_policy_optimisation_explore_a_lock(agent):
    mdp = model("LinearLock-v0", horizon=6)
    result = run(agent, le.LinearMDPEnv(mdp), 2000)
    assert result.regret[1800:].mean() < 0.1 * uniform_gap(mdp) and result.gap < 0.01


def test_oppo_is_exponential_weights_on_a_bandit():
    mdp = le.LinearMDP.from_tabular(np.ones((1, 2, 1)), [[0.0, 1.0]], [1.0], horizon=1)
    played, agent = [], OPPO(step_size=0.3, bonus=0, ridge=1e-12)
    result = run(agent, le.LinearMDPEnv(mdp), 12, watch=lambda policy, _: played.append(policy))
    updates = (np.arange(12) - result.data.action.argmax()).clip(0)  # since it first saw the 1
    chances = [policy.probabilities(0, np.zeros(1, int))[0, 1] for policy in played]
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(-0.3 * updates)))


@pytest.mark.parametrize("make", [VAPVI, Rappel])
def test_a_tuple_counts_for_the_inverse_of_its_variance(make):
    # From state 0, action 0 is a fair coin between states 0 and 1, and action 1 is sure. Only
    # state 1 at step 1 pays, so V is 0 or H - 1 there, out of a range R = H.
    horizon, n = 4, 10_000
    moves = np.array([[[0.5, 0.5], [1, 0]], [[0, 1], [0, 1]]])
    moves = np.stack([moves, *[np.eye(2)[:, None].repeat(2, axis=1)] * (horizon - 1)])
    rewards = np.broadcast_to([[0.0, 0], [1, 1]], (horizon, 2, 2))
    env = le.LinearMDPEnv(le.LinearMDP.from_tabular(moves, rewards, [1.0, 0]))
    log = le.generate_dataset(env, nu=np.full((horizon, 2, 2), 1 / 4), size=4 * n)
    step = run(make(penalty=1e-6, ridge=1e-9), env, 1, offline=log).policy.steps[0]
    coin, sure = horizon**2 / ((horizon - 1) ** 2 / 4), horizon**2
    np.testing.assert_allclose(step.gram.sums[:2], [n * coin, n * sure], rtol=0.03)


@pytest.mark.parametrize("make", [VAPVI, Rappel])
def test_shared_tuples_are_weighed_anew_at_each_step(make):
    # Nothing is random, so every variance is at its floor of 1, against R_h^2.
    mdp = le.LinearMDP.from_tabular(np.ones((1, 2, 1)), [[0.0, 1.0]], [1.0], horizon=3)
    log = le.generate_dataset(env := le.LinearMDPEnv(mdp), "uniform", 9)
    result = run(make(ridge=1e-6, stationary=True), env, 1, offline=log)
    totals = [step.gram.sums.sum() for step in result.policy.steps]
    assert totals == pytest.approx((27 + result.steps) * np.array([9, 4, 1]))


def test_rappel_refuses_a_log_without_rewards_before_it_plays():
    env = Counter(gym.make("LinearMDP-v0"))
    with pytest.raises(ValueError, match="no rewards"):
        run(Rappel(), env, 30, offline=le.generate_dataset(env, "uniform", 5).without_rewards())
    assert env.steps == 0
