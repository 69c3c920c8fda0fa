"""Logs on which plain intervals fail, and for each allowance a case that fails without it."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t as student

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.from_log import cross_fitting
from linmdp_bench.calibration.cases import MODELS

UNIT = {"reward_range": (0, 1)}
ONLY, FIRST = np.zeros(1, int), np.array([[1.0, 0.0]])


def table(**columns):
    return le.Dataset.from_frame(pd.DataFrame(columns))


def bandit(reward, state=0, action=0, **more):
    return table(episode=range(len(reward)), state=state, action=action, reward=reward, **more)


def holds(found, truth):
    return found.low <= truth <= found.high


def test_customers_who_differ_in_level():
    held = 0
    for rng in map(np.random.default_rng, range(40)):
        reward = 0.5 + rng.normal(0, 0.5, 200).repeat(12) + rng.normal(0, 0.5, 2400)
        columns = {"state": 0, "action": rng.integers(2, size=2400), "reward": reward}
        log = table(episode=np.arange(2400) // 12, **columns)
        held += holds(la.value_interval(le.UniformPolicy(2), log, **UNIT), 6)
    assert held >= 36


def test_the_gap_bound_where_customers_differ_in_what_suits_them():
    """The second action is better by 0.05 a step on average, and by much more or less for each."""
    held = 0
    for rng in map(np.random.default_rng, range(30)):
        action = rng.integers(2, size=8000)
        reward = 0.5 + action * (0.05 + rng.normal(0, 0.5, 80).repeat(100))
        log = table(episode=np.arange(8000) // 100, state=0, action=action, reward=reward)
        held += la.gap_bound(FIRST, log, horizon=2, stationary=True, **UNIT) >= 0.1
    assert held >= 26


def test_a_few_long_episodes_get_students_interval():
    levels = np.array([0.3, 0.45, 0.5, 0.7])
    log = table(episode=np.arange(4000) // 1000, state=0, action=0, reward=levels.repeat(1000))
    found = la.value_interval(ONLY, log, horizon=1, stationary=True, start=0)
    expected = student.interval(0.95, 3, levels.mean(), levels.std(ddof=1) / 2)
    assert (found.low, found.high) == pytest.approx(expected, abs=0.003)

    action = np.arange(4000) % 2
    reward = np.where(action, levels.repeat(1000), levels.mean())
    log = table(episode=np.arange(4000) // 1000, state=0, action=action, reward=reward)
    bound = la.gap_bound(FIRST, log, horizon=1, stationary=True, start=0)
    assert bound > 0.8 * student.ppf(0.95, 3) * levels.std(ddof=1) / 2


@pytest.mark.parametrize(("index", "least"), [(1.5, 48), (2.2, 54)])
def test_a_true_range_never_lowers_coverage(index, least):
    held = 0
    for rng in map(np.random.default_rng, range(60)):
        log = bandit(0.5 * (index - 1) * rng.pareto(index, 300))
        free, ranged = (la.value_interval(ONLY, log, **known) for known in ({}, UNIT))
        assert ranged.low <= max(free.low, 0) + 1e-9 and ranged.high >= min(free.high, 1) - 1e-9
        held += holds(ranged, 0.5)
    assert held >= least


def test_a_rare_reward_that_one_step_shows_is_allowed_for_at_the_others():
    step, reward = np.arange(2000) % 2, np.zeros(2000)
    reward[1] = 100
    log = table(
        episode=np.arange(2000) // 2,
        state=0,
        action=(step == 0) * (np.arange(2000) >= 400),
        reward=reward,
    )
    # At step 0 the action paid nothing in 200 tries, so it may have missed 3.7 such rewards.
    assert la.value_interval(ONLY, log, reward_range=(0, 2)).high > 3.7 * 100 / 200 * 0.9


def test_pairs_with_one_row_have_noise_that_no_residual_shows():
    held = 0
    for rng in map(np.random.default_rng, range(30)):
        log = bandit(rng.normal(0.5, 0.3, 1000), state=np.arange(1000))
        start = np.full(1000, 0.001)
        held += holds(la.value_interval(np.zeros(1000, int), log, start=start, **UNIT), 0.5)
    assert held >= 27


@pytest.mark.parametrize("rows", [2, 20])
def test_no_success_in_a_few_rows_gives_clopper_and_pearsons_limit(rows):
    found = la.value_interval(ONLY, bandit(np.zeros(rows)), start=0, **UNIT)
    assert found.high == pytest.approx(1 - 0.025 ** (1 / rows))


@pytest.mark.parametrize("known", [{}, {"features": np.ones((1, 1, 1)), "reward_range": (-3, 3)}])
def test_a_long_episode_does_not_widen_the_allowance_for_rare_outcomes(known):
    """One unseen outcome is worth one more reward, and not 40 of the most extreme ones."""
    reward = np.random.default_rng(0).normal(size=8000)
    log = table(episode=np.arange(8000) // 40, state=0, action=0, reward=reward)
    found = la.value_interval(ONLY, log, held_out=True, **known)
    assert found.high - found.low == pytest.approx(2 * 1.96 * np.sqrt(40 / 200), rel=0.15)


def test_an_endless_sum_allows_for_the_steps_that_are_left_out():
    log = table(state=0, action=0, reward=np.ones(200_000), next_state=0)
    found = la.value_interval(ONLY, log, held_out=True, gamma=0.5, start=0)
    assert found.value < 2 < found.high < 2.001


def test_rounded_features_do_not_stand_in_for_a_direction_that_the_log_lacks():
    """In single precision, the logged features leave their plane by a rounding error."""
    rng = np.random.default_rng(0)
    x, off = np.append(rng.random(200), [0.5, 0.5]), np.append(np.zeros(200), [0.02, 1])
    features = np.stack([x**0, x, 0.3 * x + off], axis=1).astype(np.float32)
    known = {"features": features[:, None], "start": 200, **UNIT}
    found = la.value_interval(np.zeros(202, int), bandit(rng.random(200), np.arange(200)), **known)
    assert 0.35 < found.low < 0.5 < found.high < 0.6


def test_a_first_state_that_the_log_lacks_is_allowed_for():
    """The pooled rows leave no doubt about this state, but only 50 show where episodes begin."""
    n = 50
    state = np.zeros(n + 5000, int)
    step = np.append(np.zeros(n, int), np.ones(5000, int))
    columns = {"state": state, "action": np.arange(len(step)) % 2, "next_state": state}
    log = table(step=step, reward=0.0, **columns)
    known = {"horizon": 1, "stationary": True, **UNIT}
    assert la.value_interval(FIRST, log, **known).high > 3 / n
    assert la.gap_bound(FIRST, log, **known) > 2.5 / n


def test_first_states_are_a_sample_too():
    held = inside = 0
    for rng in map(np.random.default_rng, range(30)):
        state, action = rng.integers(2, size=20_400), rng.integers(2, size=20_400)
        columns = {"state": state, "action": action, "next_state": state}
        log = table(step=1 * (np.arange(20_400) >= 400), reward=1.0 * state * action, **columns)
        known = {"horizon": 1, "stationary": True, **UNIT}
        held += la.gap_bound(np.zeros(2, int), log, **known) >= 0.5
        inside += holds(la.value_interval(np.ones(2, int), log, **known), 0.5)
    assert held >= 27 and inside >= 25


def test_the_gap_bound_allows_for_a_reward_that_a_rare_action_has_not_shown():
    log = bandit(np.zeros(10_000), action=1 * (np.arange(10_000) < 100))
    assert 1 / 100 < la.gap_bound(FIRST, log, start=0, **UNIT) < 4 / 100


def test_extrapolation_gives_negative_weight_to_what_the_log_lacks():
    """State 2 is twice state 1 less state 0. Those lead to the untried states 5 and 4."""
    features = np.eye(6)[:, None]
    features[2] = 2 * features[1] - features[0]
    state, after = np.repeat([[0, 0, 1, 1, 3], [4, 4, 3, 5, 3]], 5000, axis=1)
    log = table(step=1 * (state == 3), state=state, action=0, reward=0.0, next_state=after)
    found = la.value_interval(np.zeros(6, int), log, features=features, start=2, **UNIT)
    # The value is V(5) - V(4). Both extremes for both states give 0, but it can be 1.
    assert found.high >= 1


def test_far_extrapolation_counts_as_uncovered_where_a_range_is_known():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.01, 200)
    log = table(episode=range(200), state_0=x, state_1=1.0, action=0, reward=rng.random(200))
    known = {"features": lambda state: [state], "start": [1.0, 1.0], **UNIT}
    assert la.value_interval(le.UniformPolicy(1), log, **known).uncovered == (1,)


def test_the_doubly_robust_interval_allows_for_episodes_that_the_log_lacks():
    """The policy's action has a chance of 1 in 10,000, and was never taken."""
    log = bandit(np.zeros(500), propensity=0.9999)
    assert la.value_interval(np.ones(1, int), log, **UNIT).doubly_robust.high > 0.9
    covered = la.value_interval(ONLY, bandit(np.zeros(500), propensity=1.0), **UNIT)
    assert covered.doubly_robust.high > 3.6 / 500


@pytest.mark.parametrize("size", [1000, 20_000])
def test_features_that_do_not_fit_void_every_answer(size):
    setup = MODELS["misfit"](0.2, 0)
    log = setup.draw("uniform", size, 0)
    policy = la.fit_policy(la.PEVI(), log, **setup.known)
    found = la.value_interval(policy, log, **setup.known)
    assert math.isnan(found.value) and (found.low, found.high) == (-np.inf, np.inf)
    assert "MISFIT" in str(found)
    planned = la.next_deployment(log, 100, **setup.known)
    for bound in (la.gap_bound(policy, log, **setup.known), planned.bound):
        assert bound == np.inf and "do not fit" in str(pickle.loads(pickle.dumps(bound)))


def test_with_propensities_a_misfit_leaves_the_doubly_robust_gap_bound():
    setup = MODELS["misspecified"](0.0, 0)
    best, log = le.solve(setup.mdp), setup.draw("noisy-expert", 2000, 0)
    low = la.value_interval(best.policy, log, **setup.known).low
    assert la.gap_bound(best.policy, log, **setup.known) == pytest.approx(5 - low)


def test_features_far_from_zero_change_nothing():
    rng = np.random.default_rng(0)
    x, action = rng.random(4000), rng.integers(2, size=4000)
    reward = 1.0 * (rng.random(4000) < np.where(action, 0.5, x))
    features = le.BatchFeatures(
        lambda h, s: np.einsum("ab,nd->nabd", np.eye(2), s).reshape(len(s), 2, 4)
    )
    known, answers = {"features": features, **UNIT}, []
    for zero in (0, 2020):
        columns = {"state_0": 1.0, "state_1": zero + 5 * x, "action": action, "reward": reward}
        log = table(episode=np.arange(4000) // 2, **columns)
        policy = la.fit_policy(la.PEVI(), log, **known)
        found = la.value_interval(policy, log, **known)
        assert holds(found, 1.25) and found.uncovered_step is None
        answers.append([found.low, found.high, la.gap_bound(policy, log, **known)])
    assert answers[1] == pytest.approx(answers[0], abs=0.01)


def test_array_features_meet_the_memory_limit():
    log = table(episode=np.arange(200) // 10, state=0, action=np.arange(200) % 2, reward=0.5)
    for question in (la.value_interval, la.gap_bound):
        with pytest.raises(ValueError, match="GB of memory"):
            question(FIRST, log, features=np.ones((1, 2, 40_000)))


class Greedy:
    """A user's agent, which takes the action with the best mean reward."""

    def learn(self, loop):
        log, sums = loop.offline, np.zeros((2, *loop.features.shape))
        for total, added in zip(sums, (log.reward, 1), strict=True):
            np.add.at(total, (log.step, log.state, log.action), added)
        return (sums[0] / sums[1].clip(1)).argmax(axis=2)


@pytest.mark.parametrize("form", ["object", "npz", "table", "own agent", "cautious table"])
def test_a_policy_fitted_on_the_log_loses_its_bias(form, tmp_path):
    setup, errors, naive, held = MODELS["sparse"](0.5, 0), [], [], 0
    agent = {"own agent": Greedy(), "cautious table": la.PEVI(0.5)}.get(form, la.FQI())
    for seed in range(10):
        log = setup.draw("uniform", 400, seed)
        policy = la.fit_policy(agent, log, **UNIT)
        truth = le.evaluate(setup.mdp, policy)
        if form == "npz":
            policy.save(tmp_path / "policy.npz")
            policy, before = la.load_policy(tmp_path / "policy.npz"), policy
            assert la.value_interval(policy, log) == la.value_interval(before, log)
        found = la.value_interval(policy.table if "table" in form else policy, log, **UNIT)
        errors.append(found.value - truth)
        naive.append(la.value_interval(policy, log, held_out=True, **UNIT).value - truth)
        held += holds(found, truth)
    assert abs(np.mean(errors)) < 0.1 < 0.4 < np.mean(naive) and held >= 9


def test_a_real_gain_is_not_taken_for_bias():
    """Rewards have no noise, so one row of a pair is enough, though most folds lack it."""
    rng, errors = np.random.default_rng(0), []
    pays = rng.random((50, 4))
    for _ in range(5):
        state, action = rng.integers(50, size=600), rng.integers(4, size=600)
        log = bandit(pays[state, action], state, action)
        policy = la.fit_policy(la.FQI(), log)
        errors.append(la.value_interval(policy, log).value - (policy.table * pays).sum() / 50)
    assert abs(np.mean(errors)) < 0.02


def test_differences_between_states_do_not_vouch_for_those_between_actions():
    rng, errors = np.random.default_rng(0), []
    levels = rng.normal(0, 3, 100)
    for _ in range(5):
        state, action = np.arange(1200) % 100, rng.integers(4, size=1200)
        log = bandit(levels[state] + rng.normal(size=1200), state, action)
        errors.append(la.value_interval(la.fit_policy(la.FQI(), log), log).value - levels.mean())
    assert abs(np.mean(errors)) < 0.12


def test_the_interval_allows_for_the_error_of_the_correction():
    held = 0
    for rng in map(np.random.default_rng, range(40)):
        log = bandit(rng.normal(size=4000), rng.integers(5, size=4000), rng.integers(8, size=4000))
        policy = la.fit_policy(la.FQI(), log)
        held += holds(found := la.value_interval(policy, log, 0.8), 0)
    assert held >= 0.75 * 40
    plain = la.value_interval(policy, log, 0.8, held_out=True)
    assert found.value - found.low > 1.1 * (plain.value - plain.low)


def test_a_few_episodes_do_not_make_the_correction_wild():
    setup, errors = MODELS["one-hot"](0.5, 1), []
    for seed in range(12):
        log = setup.draw("uniform", 20, seed)
        policy = la.fit_policy(la.FQI(), log, **UNIT)
        errors.append(la.value_interval(policy, log, **UNIT).value - setup.value(policy))
    assert abs(np.mean(errors)) < 0.4


def test_the_upper_end_allows_for_the_refits_being_worse():
    """Each pair has about three rows, so a refit often lacks the one that shows the best action."""
    rng, held = np.random.default_rng(0), 0
    pays = 1.0 * (rng.integers(4, size=(2000, 1)) == np.arange(4))
    for _ in range(3):
        state, action = np.arange(24_000) % 2000, rng.integers(4, size=24_000)
        log = bandit(pays[state, action] + rng.normal(0, 0.5, 24_000), state, action)
        policy = la.fit_policy(la.FQI(), log)
        held += holds(la.value_interval(policy, log), (policy.table * pays).sum() / 2000)
    assert held == 3


def test_a_folds_single_rows_do_not_trap_a_pooled_policy():
    """Half of the steps stay in their state. Whatever is done, 7 in 10 episodes end by paying 1."""
    rng, n = np.random.default_rng(0), 9000
    state, kind = rng.integers(500, size=n), rng.choice(4, n, p=[0.5, 0.3, 0.14, 0.06])
    after = np.where(kind == 0, state, rng.integers(500, size=n))
    columns = {"action": rng.integers(3, size=n), "reward": 1.0 * (kind == 2)}
    log = table(state=state, next_state=after, terminated=kind > 1, **columns)
    known = {"horizon": 30, "start": np.full(500, 1 / 500), "return_range": (0, 1)}
    policy = la.fit_policy(la.PEVI(0.1), log, **known)
    found, plain = (la.value_interval(policy, log, held_out=x, **known) for x in (False, True))
    assert found.value == pytest.approx(0.7, abs=0.07) and holds(found, 0.7)
    # The estimate borrows from the other folds, and the lower end does without.
    assert found.optimism > plain.value - found.value + 0.02


def test_a_large_log_is_cross_fitted_on_a_sample(monkeypatch):
    monkeypatch.setattr(cross_fitting, "_ENOUGH_ROWS", 10_000)
    setup, errors, naive = MODELS["ties"](0.5, 0), [], []
    for seed in range(6):
        log = setup.draw("uniform", 10_000, seed)
        found = la.value_interval(la.fit_policy(la.FQI(), log), log)
        errors.append(found.value - 2)
        naive.append(found.value + found.optimism - 2)
    assert abs(np.mean(errors)) < np.mean(naive) / 4


def test_a_policy_fitted_on_half_of_the_log_keeps_its_lower_end():
    setup, held, naive = MODELS["ties"](0.5, 0), 0, 0
    for seed in range(10):
        old, new = setup.draw("uniform", 500, seed), setup.draw("uniform", 500, seed + 10)
        policy = la.fit_policy(la.FQI(), old)
        held += holds(la.value_interval(policy, old.join(new), **UNIT), 2)
        naive += holds(la.value_interval(policy, old.join(new), held_out=True, **UNIT), 2)
    assert held >= 8 and naive <= 4


def test_a_policy_that_owes_the_log_nothing_keeps_the_plain_estimate():
    setup = MODELS["ties"](0.5, 0)
    log, other = setup.draw("uniform", 1000, 0), setup.draw("uniform", 1000, 1)
    for policy in (np.zeros(6, int), le.UniformPolicy(4), la.fit_policy(la.FQI(), other)):
        found, plain = (la.value_interval(policy, log, held_out=x) for x in (False, True))
        assert (found.value, found.high) == (plain.value, plain.high)
