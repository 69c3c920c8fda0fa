"""LayerwiseDesign: its stages, any number of deployments, its certificate, and stopping."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import linmdp_agents as la
import linmdp_envs as le
from benchmarks import plane_lock
from linmdp_agents import LayerwiseDesign, next_mixture, run
from linmdp_agents.from_log.certificate import certify, check_linearity
from linmdp_agents.from_log.design import Stage
from linmdp_agents.from_log.misfit import lack_of_fit
from linmdp_agents.least_squares.functions import as_table
from linmdp_agents.least_squares.points import WeightedPoints, all_points
from linmdp_agents.reward_free import layerwise
from linmdp_agents.reward_free.layerwise import certificate_from_log
from reference import case, model, random_mdp, random_tabular

PLANE = {"features": le.BatchFeatures(plane_lock.features), "evaluation_episodes": 2}


def explored(mdp, episodes=None, seed=0, **settings):
    agent = LayerwiseDesign(**settings)
    return agent, run(agent, le.LinearMDPEnv(mdp), episodes, seed)


def panel_gap(mdp, agent):
    return le.worst_gap(mdp, agent.plan, le.reward_panel(mdp, n_random=10))


def twins(n_states):
    """Two steps and two actions, which lead everywhere alike. The certificate is tightest here."""
    chances = np.full((2, n_states, 2, n_states), 1 / n_states)
    return le.LinearMDP.from_tabular(chances, np.zeros((2, n_states, 2)), np.eye(n_states)[0])


def seen_lead(data, n_states):
    """How much more often the first action was seen to lead to each state than the second."""
    first, second = (data.next_state[(data.step == 0) & (data.action == a)] for a in (0, 1))
    return np.subtract(*(np.bincount(x, minlength=n_states) / len(x) for x in (first, second)))


def worst_gap_of_twins(data, n_states):
    """Pay the sign of that lead at step 1, and at step 0 pay the second action nearly as much."""
    distance = np.abs(seen_lead(data, n_states)).sum()
    return distance / (1 + distance / 2)


@pytest.mark.parametrize("deployments", [1, 2, 5, 13])
def test_any_number_of_deployments_share_the_budget_evenly(deployments):
    agent, result = explored(case("signed"), 131, deployments=deployments)
    assert result.deployments == len(agent.designs) == deployments
    assert np.ptp(np.diff([*result.deployed_at, 131])) <= 1


def test_deployments_are_never_more_than_episodes():
    assert explored(case("signed"), 3, deployments=5)[1].deployments == 3
    assert explored(case("signed"), 3)[1].deployments == 3


def test_three_deployments_open_a_lock_of_twelve_steps_and_one_does_not():
    locks = [model("LinearLock-v0", instance=i) for i in range(3)]
    gaps = [panel_gap(mdp, explored(mdp, 48_000, deployments=3)[0]) for mdp in locks]
    assert np.median(gaps) <= 0.03
    assert panel_gap(locks[0], explored(locks[0], 48_000, deployments=1)[0]) > 0.5


def test_a_stage_ends_where_the_known_way_does():
    mdp = model("LinearCombinationLock-v0", horizon=8)
    steps = [design.step for design in explored(mdp, 1600)[0].designs]
    assert steps[0] == 0 and steps[1] < 7 and steps == sorted(steps) and steps[-1] == 7
    assert explored(random_mdp(0), 400)[0].designs[1].step == 3


def test_a_design_fills_what_the_log_lacks():
    features, nothing = le.OneHotFeatures(1, 1, 3), np.zeros(300, np.int64)
    action = np.repeat([0, 1], [250, 50])
    log = le.Transitions(nothing, nothing, action, None, nothing, nothing == 0)
    agent, mdp = (
        LayerwiseDesign(),
        le.LinearMDP.from_tabular(np.ones((1, 1, 3, 1)), np.zeros((1, 1, 3)), np.ones(1)),
    )
    mixture = next_mixture(features, log, 0, 250)
    run(agent, le.LinearMDPEnv(mdp), 250, offline=log)
    # The counts 250, 50 and 0 are most even at 250, 150 and 150.
    for designed in (mixture, agent.designs[0].mixture):
        assert le.occupancy(mdp, designed).ravel() == pytest.approx([0, 0.4, 0.6], abs=0.06)


def test_each_deployments_design_value_can_be_read():
    mdp = case("lock")
    agent, result = explored(mdp, 48_000)
    assert result.deployments == len(agent.designs) == 12
    for design in agent.designs:
        assert design.effective_rank <= design.value <= 1.05 * design.effective_rank
    for design in agent.designs[4:]:
        assert design.true_value(mdp) == pytest.approx(design.value, rel=0.15)
        assert mdp.dim <= design.true_value(mdp) < 1.5 * mdp.dim
    assert la.design_value(mdp, le.UniformPolicy(4), 11) > 1e6


@pytest.mark.parametrize(
    "mdp", [random_mdp(1, 2, 4, 3, 3), random_mdp(2, 3, 4, 2, 2), random_tabular(1, 2, 3, 2)]
)
def test_the_tractable_design_matches_the_enumerated_one(mdp):
    env, literal = le.LinearMDPEnv(mdp), la.ExhaustiveDesign(resolution=5)
    log = le.generate_dataset(env, "uniform", 5000)
    run(literal, env, 10_000, offline=log)
    for one in literal.designs:
        other = la.g_optimal_design(la.EmpiricalModel(mdp.feature_map, log), one.step)
        assert one.value == pytest.approx(other.value, rel=0.03)
        assert one.true_value(mdp) == pytest.approx(other.true_value(mdp), rel=0.05)


@pytest.mark.parametrize(("deployments", "stationary"), [(2, False), (7, False), (3, True)])
def test_deployments_by_hand_are_the_agents_own(deployments, stationary):
    mdp = model("LinearMDP-v0", horizon=4, n_states=20, dim=5)
    agent, result = explored(mdp, 50 * deployments, deployments=deployments, stationary=stationary)
    log = result.data.transitions
    for m, design in enumerate(agent.designs):
        so_far = log[: 200 * m] if m else None
        settings = {"deployments": deployments, "stationary": stationary}
        mixture = next_mixture(mdp.feature_map, so_far, m, 50, **settings)
        np.testing.assert_allclose(
            le.occupancy(mdp, mixture), le.occupancy(mdp, design.mixture), atol=1e-9
        )
    by_hand = certificate_from_log(mdp.feature_map, log, stationary=stationary)
    assert by_hand == pytest.approx(agent.certificate)


def test_a_stationary_design_crosses_a_long_river_in_a_few_deployments():
    mdp = model("LinearRiverSwim-v0", n_states=15, horizon=80)
    assert explored(mdp, 120, deployments=6, stationary=True)[1].gap < 0.05
    assert explored(mdp, 120, deployments=1, stationary=True)[1].gap > 1


def test_a_pooled_design_heads_for_untried_actions():
    """If they looked like dead ends, it would circle among known pairs and miss some."""
    env = le.from_gymnasium(gym.make("CliffWalking-v1"), horizon=60)
    data = run(LayerwiseDesign(stationary=True, deployments=8), env, 64).data.transitions
    tried = set(zip(data.state.tolist(), data.action.tolist(), strict=True))
    assert tried >= {(state, action) for state in range(37) for action in range(4)}


@pytest.mark.parametrize("optimistic", [False, True])
def test_a_pooled_stage_sums_the_steps_and_its_reward_is_its_slope(optimistic):
    mdp = model("LinearRiverSwim-v0", n_states=5, horizon=7)
    log = le.generate_dataset(le.LinearMDPEnv(mdp), "uniform", 3)
    stage = Stage.of(la.EmpiricalModel(mdp.feature_map, log, stationary=True), 7, 20, optimistic)
    mass, points = le.occupancy(mdp, le.UniformPolicy(2)), all_points(mdp.feature_map, 0)
    covariances = stage.covariances(WeightedPoints(points, x) for x in mass)
    expected = np.array([np.ones(7), 6 - np.arange(7)]) @ mass.reshape(7, -1)
    np.testing.assert_allclose(covariances, expected[: 1 + optimistic])
    reward = as_table(stage.leverage(covariances), mdp.feature_map, 7)
    assert (reward * mass).sum() == pytest.approx((stage.gradient(covariances) * covariances).sum())


def test_a_pooled_design_on_vector_states_can_be_saved(tmp_path):
    env, agent = plane_lock.PlaneLock(horizon=6), LayerwiseDesign(stationary=True, deployments=4)
    features = le.BatchFeatures(lambda h, x: plane_lock.features(0, x))
    result = run(agent, env, 12, horizon=6, features=features, evaluation_episodes=2)
    design = agent.designs[1]
    assert len(design.stage.held) == 2
    design.mixture.save(tmp_path / "design.npz")
    loaded, states = (
        la.load_policy(tmp_path / "design.npz", features),
        result.data.transitions.state,
    )
    for before, after in zip(design.mixture.policies, loaded.policies, strict=True):
        np.testing.assert_allclose(after.q(1, states), before.q(1, states))


def test_pooled_deployments_follow_the_problems_depth_and_not_its_horizon():
    shallow = explored(model("LinearRiverSwim-v0", n_states=3, horizon=300), 60, stationary=True)[1]
    assert shallow.deployments <= 8 and shallow.gap < 0.01

    # One action of three leads on, and the others to a last state with no way out.
    depth, rng = 24, np.random.default_rng(0)
    moves = np.full((depth + 1, 3), depth)
    moves[np.arange(depth - 1), rng.integers(3, size=depth - 1)] = 1 + np.arange(depth - 1)
    reward, states = np.zeros((depth, depth + 1, 3)), np.eye(depth + 1)
    reward[-1, depth - 1] = 1
    lock = le.LinearMDP.from_tabular(np.array([states[moves]] * depth), reward, states[0])
    assert explored(lock, 720, stationary=True, max_rounds=5)[1].gap < 1e-9
    assert explored(lock, 720, stationary=True, max_rounds=5, deployments=5)[1].gap > 0.9


def test_the_closed_form_of_the_twins_is_attained_and_the_search_finds_it():
    mdp = twins(3)
    agent, result = explored(mdp, 400)
    lead = seen_lead(result.data, 3)
    reward = np.zeros(mdp.shape)
    reward[1] = np.sign(lead)[:, None]
    reward[0] = 0.499 * np.abs(lead).sum() * np.array([-1, 1])
    reward /= np.abs(reward).max(axis=(1, 2)).sum()
    exact = worst_gap_of_twins(result.data, 3)
    assert le.worst_gap(mdp, agent.plan, {"tie": reward}) == pytest.approx(exact, rel=0.01)
    assert 0.9 * exact <= le.worst_gap(mdp, agent.plan) <= 1.01 * exact


@pytest.mark.parametrize(("n_states", "episodes"), [(2, 5000), (20, 20_000)])
def test_the_certificate_holds_where_it_is_tight(n_states, episodes):
    ratios = []
    for seed in range(30 if n_states == 2 else 8):
        agent, result = explored(twins(n_states), episodes, seed)
        ratios.append(worst_gap_of_twins(result.data, n_states) / agent.certificate)
    assert np.mean(np.greater(ratios, 1)) <= 0.1 and max(ratios) > 0.6


def test_the_sampling_term_reaches_the_quantile_of_the_twins_gap():
    """Their gap is twice the difference of two frequencies, and so half normal."""
    env, n = le.LinearMDPEnv(twins(2)), 10_000
    logs = (le.generate_dataset(env, "uniform", n, seed) for seed in range(15))
    models = (la.EmpiricalModel(env.mdp.feature_map, log) for log in logs)
    terms = [certify(known, delta=0.01).sampling for known in models]
    assert np.mean(terms) == pytest.approx(norm.ppf(0.995) * 2 / math.sqrt(n), rel=0.1)


def test_the_certificate_allows_for_a_first_state_that_the_log_lacks():
    """The pooled rows leave no doubt about what follows, but only 20 of them are starts."""
    step = 1 * (np.arange(20_000) >= 20)
    log = le.Transitions(step, 0 * step, 0 * step, None, 0 * step, step < 0)
    bound = certificate_from_log(le.OneHotFeatures(3, 2, 1), log, stationary=True)
    assert bound > 2 * math.log(20) / 20


@pytest.mark.parametrize(
    ("mdp", "episodes"),
    [
        (case("signed"), 30),
        (case("signed"), 3000),
        (random_tabular(3), 500),
        (model("LinearLock-v0", horizon=6), 60),
        (model("LinearMDP-v0", horizon=4, n_states=30, dim=5, reachability=1e-4), 3000),
        (model("LinearCombinationLock-v0", horizon=6), 12),
    ],
)
def test_the_certificate_bounds_the_searched_gap(mdp, episodes):
    agent, _ = explored(mdp, episodes)
    assert le.worst_gap(mdp, agent.plan, plans=200) <= agent.certificate <= 2


def test_a_log_without_noise_is_not_trusted_beyond_what_it_has_seen():
    mdp = model("LinearCombinationLock-v0", horizon=6)
    log = le.generate_dataset(le.LinearMDPEnv(mdp), "expert", 5000)
    assert certificate_from_log(mdp.feature_map, log) == 2
    assert certificate_from_log(mdp.feature_map, None) == 2
    assert 0 < explored(mdp, 20_000)[0].certificate < 0.15


def test_the_certificate_ignores_units_and_grows_with_confidence():
    mdp = case("signed")
    log = le.generate_dataset(le.LinearMDPEnv(mdp), "uniform", 2000)
    phi = np.stack([mdp.features(h) for h in range(mdp.horizon)])
    expected = certificate_from_log(phi, log)
    assert certificate_from_log(2.0**20 * phi, log) == pytest.approx(expected, rel=0.05)
    assert certificate_from_log(phi, log, delta=1e-6) > 1.2 * expected


def test_nothing_is_certified_where_the_data_refute_linearity():
    mdp = model("LinearMDP-v0", horizon=5, n_states=40, n_actions=3, dim=6, misspecification=0.5)
    agent = LayerwiseDesign(epsilon=0.1)
    with pytest.warns(UserWarning, match="not linear in these features"):
        result = run(agent, le.LinearMDPEnv(mdp))
    assert 0.1 < le.worst_gap(mdp, agent.plan, plans=200) <= agent.certificate == 2
    with pytest.warns(UserWarning, match="not linear in these features"):
        assert certificate_from_log(mdp.feature_map, result.data) == 2


@pytest.mark.parametrize(("power", "fits"), [(1, True), (2, False)])
def test_linearity_is_tested_on_states_that_never_repeat(power, fits):
    class Coin(gym.Env):
        """From x, the next state is near 1 with chance (2x - 1)^power, moved into [0, 1]."""

        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.random(1, np.float32)
            return self.x, {}

        def step(self, action):
            is_high = self.np_random.random() < (1 + (2 * self.x[0] - 1) ** power) / 2
            self.x = (9 * is_high + self.np_random.random(1)).astype(np.float32) / 10
            return self.x, 0.0, False, False, {}

    agent = la.UniformExplorer()
    features = le.BatchFeatures(lambda h, x: np.hstack([x, 1 - x])[:, None])
    run(agent, Coin(), 1000, features=features, horizon=2, evaluation_episodes=2)
    assert check_linearity(agent.planner).passed == fits


@pytest.mark.parametrize("targets", [1, 4])
def test_lack_of_fit_has_its_level_and_counts_rows_as_if_repeated(targets):
    rng, cells = np.random.default_rng(0), np.arange(300) % 30
    mixing = rng.standard_normal((targets, targets))
    p_values = [lack_of_fit(cells, rng.normal(size=(300, targets)) @ mixing) for _ in range(400)]
    assert 0.02 < np.mean(np.less(p_values, 0.05)) < 0.08

    residuals, counts = rng.normal(size=(300, targets)), 1 + (rng.random(300) < 0.05)
    repeated = lack_of_fit(cells.repeat(counts), residuals.repeat(counts, axis=0))
    assert lack_of_fit(cells, residuals, counts) == pytest.approx(repeated)


def test_a_sample_of_states_that_never_repeat_stands_for_them_all():
    env, agent = plane_lock.PlaneLock(horizon=2), la.UniformExplorer()
    tuples, known = run(agent, env, 6000, horizon=2, **PLANE).data.transitions, agent.planner
    assert len(known.summary()) < len(tuples) / 3
    for h in range(2):
        sums, sampled = known.fit.gram(h).sums, known.sketch().fit.gram(h).sums
        np.testing.assert_allclose(sampled.diagonal(), sums.diagonal(), rtol=0.2)


def test_it_stops_at_epsilon():
    mdp = model("LinearLock-v0", horizon=6)
    agent, result = explored(mdp, epsilon=0.05)
    assert le.worst_gap(mdp, agent.plan, plans=100) <= agent.certificate <= 0.05
    assert result.episodes <= 100_000 and result.deployments <= 12
    assert pickle.loads(pickle.dumps(agent)).certificate == agent.certificate


def test_it_stops_on_a_lock_in_the_plane():
    env, agent = plane_lock.PlaneLock(horizon=3), LayerwiseDesign(epsilon=0.4)
    result = run(agent, env, 10_000, horizon=3, **PLANE)
    assert result.episodes < 3000 and agent.certificate <= 0.4
    assert env.optimal_value - env.value(result.policy) < 0.02


@pytest.mark.parametrize("cap", [1, 5, 2000])
def test_a_cap_that_comes_first_is_spent_and_the_certificate_says_how_far_it_got(cap):
    agent, result = explored(case("signed"), cap, epsilon=0.01)
    assert result.episodes == cap and 0.01 < agent.certificate <= (2 if cap < 10 else 0.3)


def test_the_default_cap_warns(monkeypatch):
    monkeypatch.setattr(layerwise, "_MOST_STEPS", 600)
    with pytest.warns(UserWarning, match="default cap of 100 episodes came first"):
        assert explored(case("signed"), epsilon=0.01)[1].episodes == 100


@pytest.mark.parametrize("deployments", [1, 2])
def test_the_last_deployment_is_prolonged_until_epsilon_is_reached(deployments):
    agent, result = explored(random_mdp(0), epsilon=0.1, deployments=deployments)
    assert result.deployments == deployments and agent.certificate <= 0.1


def test_a_deployment_that_will_be_prolonged_does_not_only_fill_the_logs_holes():
    env, agent = le.LinearMDPEnv(twins(2)), LayerwiseDesign(epsilon=0.05, deployments=1)
    log = le.generate_dataset(env, np.tile([0.97, 0.03], (2, 2, 1)), 1200)
    assert run(agent, env, 40_000, offline=log).episodes < 40_000


def test_nothing_is_played_if_the_log_is_enough():
    env, agent = le.LinearMDPEnv(random_mdp(0)), LayerwiseDesign(epsilon=0.2)
    assert run(agent, env, offline=le.generate_dataset(env, "uniform", 20_000)).episodes == 0
    assert agent.certificate <= 0.2


def test_a_run_that_is_cut_short_can_still_plan_and_certify():
    def interrupt(policy, episodes):
        if episodes > 1000:
            raise KeyboardInterrupt

    mdp, agent = random_mdp(0), LayerwiseDesign(epsilon=0.01)
    with pytest.raises(KeyboardInterrupt):
        run(agent, le.LinearMDPEnv(mdp), watch=interrupt)
    assert panel_gap(mdp, agent) <= agent.certificate < 0.5


@pytest.mark.parametrize("stationary", [False, True])
def test_episodes_may_end_early(stationary):
    class Cliff(gym.Env):
        """Action 0 ends the episode with chance 0.5, and action 1 always does."""

        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.random(1, np.float32), {}

        def step(self, action):
            ends = bool(action or self.np_random.random() < 0.5)
            return self.reset()[0], 0.0, ends, False, {}

    agent = LayerwiseDesign(stationary=stationary)
    features = le.BatchFeatures(lambda h, x: np.tile(np.eye(2), (len(x), 1, 1)))
    run(agent, Cliff(), 1000, features=features, horizon=2, evaluation_episodes=2)
    # Only one chance is uncertain, and some 700 tries give it a standard error of 0.02.
    assert 0.02 < agent.certificate < 0.15


@pytest.mark.parametrize(
    "setting",
    [{"epsilon": 0}, {"delta": 1}, {"delta": 0}, {"deployments": 0}, {"deployments": 1.5}],
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LayerwiseDesign(**setting)


def test_a_budget_or_epsilon_is_needed():
    assert LayerwiseDesign().certificate is None
    with pytest.raises(ValueError, match="a budget is needed"):
        explored(case("signed"))


def test_the_papers_budget():
    iota = math.log(5 * 6 / (0.5 * 0.1))
    per_deployment = 2 * 5**2 * 6**4 * iota**3 / (1000**2 * 0.5**2)
    assert la.theoretical_episodes(5, 6, 0.5, 0.1, c1=1000, c2=2) == 6 * math.ceil(per_deployment)


@pytest.mark.parametrize("settings", [{}, {"stationary": True, "deployments": 3}, {"epsilon": 0.5}])
def test_the_designs_are_those_that_were_deployed(settings):
    env, agent, deployed = gym.make("LinearLock-v0", horizon=4), LayerwiseDesign(**settings), []
    log = le.generate_dataset(env, "uniform", 5)
    run(agent, env, 60, offline=log, watch=lambda mixture, _: deployed.append(mixture))
    agent.max_rounds = 1
    for design, mixture in zip(agent.designs, deployed, strict=True):
        mdp = env.unwrapped.mdp
        np.testing.assert_allclose(le.occupancy(mdp, design.mixture), le.occupancy(mdp, mixture))


def test_a_design_for_far_fewer_episodes_than_features_has_few_members():
    env, sizes = le.from_gymnasium(gym.make("Taxi-v4"), horizon=6), []
    agent = LayerwiseDesign(stationary=True, deployments=2)
    run(agent, env, 100, watch=lambda mixture, _: sizes.append(len(mixture)))
    assert sizes == [1, 2]
