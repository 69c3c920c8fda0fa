"""The gain over the logged behaviour, rules, discounts and sparse codes."""

import numpy as np
import pandas as pd
import pytest

import linmdp_agents as la
import linmdp_envs as le

read = le.Dataset.from_frame


def ends(found):
    return np.array([found.low, found.value, found.high])


def offers(rows, seed=0):
    """A state's level dwarfs the 0.2 that a call adds to it. Staff call 60% of the time."""
    rng = np.random.default_rng(seed)
    state, calls = rng.choice(["big", "small"], rows), rng.random(rows) < 0.6
    reward = 10 * (state == "big") + 0.2 * calls + rng.normal(0, 0.5, rows)
    action = np.where(calls, "call", "mail")
    return pd.DataFrame({"state": state, "action": action, "reward": reward})


def test_the_interval_is_paired_and_holds():
    found = [
        la.improvement(lambda state: "call", read(offers(2000, x)), held_out=True)
        for x in range(40)
    ]
    low, value, high = np.transpose(list(map(ends, found)))
    assert np.sum((low < 0.08) & (high > 0.08)) >= 37
    assert value.std() == pytest.approx(0.5 * (0.4 / 0.6 / 2000) ** 0.5, rel=0.3)
    alone = la.value_interval(lambda state: "call", read(offers(2000)), held_out=True)
    assert np.mean(high - low) < (alone.high - alone.low) / 5


def test_two_policies_are_compared_on_what_they_do_differently():
    frame = offers(500)
    log, calls = read(frame), {"big": "call", "small": "call"}
    means = frame.groupby(["state", "action"])["reward"].mean()["big"]
    expected = (frame["state"] == "big").mean() * (means["call"] - means["mail"])
    found = la.improvement(calls, log, over=calls | {"big": "mail"}, held_out=True)
    assert found.value == pytest.approx(expected)
    back = la.improvement(calls | {"big": "mail"}, log, over=calls, held_out=True)
    assert ends(back) == pytest.approx(-ends(found)[::-1])
    assert ends(la.improvement(calls, log, over=calls, held_out=True)) == pytest.approx(0)


def test_a_policy_fitted_to_noise_is_not_called_better():
    better = naive = held = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        columns = {"state": rng.integers(15, size=600), "action": rng.integers(3, size=600)}
        log = read(pd.DataFrame(columns).assign(reward=rng.normal(size=600)))
        policy = la.fit_policy(la.FQI(), log)
        found, plain = (la.improvement(policy, log, held_out=x) for x in (False, True))
        better, naive = better + (found.low > 0), naive + (plain.low > 0)
        held += 0 < found.high < plain.high
    assert better <= 1 and naive >= 8 and held >= 18


def test_policies_fitted_on_the_log_share_the_bias_of_what_they_share():
    """All actions are alike, so every true difference is 0."""
    held = 0
    for rng in map(np.random.default_rng, range(10)):
        columns = {"state": rng.integers(40, size=2000), "action": rng.integers(2, size=2000)}
        log = read(pd.DataFrame(columns).assign(reward=rng.normal(size=2000)))
        policy = la.fit_policy(la.FQI(), log)
        changed = policy.table[0].argmax(axis=1)
        changed[0] = 1 - changed[0]
        near = la.improvement(policy, log, over=changed)
        held += near.low < 0 < near.high
    assert held >= 9
    assert near.high - near.low < np.ptp(ends(la.improvement(policy, log)))
    assert ends(la.improvement(policy, log, over=policy)) == pytest.approx(0)


def test_the_behaviour_of_a_log_that_was_cut_off_is_estimated(shop, customers):
    """Those who were called are lost more often, which must not make calls look rarer."""
    lost = (np.random.default_rng(0).random(len(customers)) < 0.6) & (customers["action"] == "call")
    lost &= ~customers["terminated"]
    after = lost.groupby(customers["episode"]).transform(lambda x: x.cumsum() - x) > 0
    frame = customers.assign(next_state=customers["next_state"].mask(lost), truncated=lost)[~after]
    found = la.improvement(le.UniformPolicy(3), read(frame.drop(columns="propensity")))
    assert found.baseline == pytest.approx(le.evaluate(shop.mdp, le.UniformPolicy(3)), abs=0.05)
    assert -0.1 < found.low < 0 < found.high < 0.1


def test_a_rule_may_be_a_function_a_dict_or_a_frame():
    log, rule = read(offers(200)), {"big": "call", "small": "mail"}
    frame = pd.DataFrame(rule.items(), columns=["state", "action"])
    forms = rule, rule.get, lambda h, state: rule[state], frame, le.Mixture([rule, rule.get])
    expected = ends(la.value_interval(np.array([0, 1]), log, held_out=True))
    for form in forms:
        assert ends(la.value_interval(form, log, held_out=True)) == pytest.approx(expected)
    even = la.value_interval(lambda state: {"call": 0.5, "mail": 0.5}, log)
    assert ends(even) == pytest.approx(ends(la.value_interval(le.UniformPolicy(2), log)))
    for wrong, message in (
        (rule | {"big": "emial"}, "no action 'emial'"),
        (lambda state: "emial", "no action 'emial'"),
        (lambda state: None, "no action 'None'"),
        (rule | {"huge": "call"}, "no state 'huge'"),
        (frame.replace({"big": "bgi"}), "no state 'bgi'"),
        ({"big": "call"}, "state small is in the log but has no action"),
    ):
        with pytest.raises(ValueError, match=message):
            la.improvement(wrong, log)


def test_a_table_shows_its_q_and_counts(tmp_path):
    frame = offers(300)
    la.fit_policy(la.FQI(), read(frame)).save(tmp_path / "policy.npz")
    table = la.load_policy(tmp_path / "policy.npz").to_frame().set_index(["state", "action"])
    cells = frame.groupby(["state", "action"])["reward"].agg(["mean", "size"]).loc[table.index]
    assert table["count"].tolist() == cells["size"].tolist()
    assert table["q"].to_numpy() == pytest.approx(cells["mean"], abs=1e-3)


#: To stay in state 0 pays 0.5. To leave it pays nothing, but state 1 then pays 1 for good.
PLAIN = pd.DataFrame(
    [(0, 0, 0.5, 0), (0, 1, 0, 1), (1, 0, 1, 1), (1, 1, 0, 0)] * 50,
    columns=["state", "action", "reward", "next_state"],
)


@pytest.mark.parametrize("agent", [la.FQI(), la.VAPVI()])
@pytest.mark.parametrize(("gamma", "action", "value"), [(0.3, 0, 0.5 / 0.7), (0.8, 1, 4)])
def test_with_a_discount_plain_rows_need_no_horizon(agent, gamma, action, value):
    log = read(PLAIN)
    policy = la.fit_policy(agent, log, gamma=gamma)
    assert policy.to_frame()[["state", "action"]].to_numpy().tolist() == [[0, action], [1, 0]]
    found = la.value_interval(policy, log, gamma=gamma, start=0)
    assert found.value == pytest.approx(value, rel=2e-4) and found.low < value < found.high


def test_every_answer_is_discounted():
    log, known = read(PLAIN), {"gamma": 0.8, "start": 0, "reward_range": (0, 1)}
    behaviour = np.linalg.solve(np.eye(2) - 0.8 * np.full((2, 2), 0.5), [0.25, 0.5])[0]
    assert la.improvement({0: 1, 1: 0}, log, **known).value == pytest.approx(4 - behaviour, 1e-3)
    assert 1.5 <= la.gap_bound({0: 0, 1: 0}, log, **known) < 2.5
    assert la.next_deployment(log, 100, **known).domain.horizon == 5
    with pytest.raises(ValueError, match="has only 3 steps, so pass horizon=3"):
        la.value_interval(la.fit_policy(la.FQI(), log, horizon=3), log, **known)


def test_a_discount_on_episodes_is_that_of_the_model_with_scaled_rewards(customers):
    frame = customers[customers["episode"] < 500]
    log, scaled = read(frame), read(frame.assign(reward=frame["reward"] * 0.5 ** frame["step"]))
    policy = la.fit_policy(la.FQI(), log, gamma=0.5)
    assert np.array_equal(policy.table, la.fit_policy(la.FQI(), scaled).table)
    found = la.improvement(policy, log, gamma=0.5, held_out=True)
    expected = la.improvement(policy, scaled, held_out=True)
    assert found.value == pytest.approx(expected.value)
    assert ends(found) == pytest.approx(ends(expected), abs=0.02)
    assert found.doubly_robust.value == pytest.approx(expected.doubly_robust.value, abs=1e-3)


def test_sparse_codes_cost_what_the_states_that_occur_do(tmp_path):
    rng, codes = np.random.default_rng(0), 10**9 + 10**7 * np.arange(20)
    dense = pd.DataFrame(rng.integers(20, size=(900, 2)), columns=["state", "next_state"])
    dense["action"] = rng.integers(2, size=900)
    dense["reward"] = 1.0 * (dense["action"] == dense["state"] % 2)
    sparse = dense.assign(**{x: codes[dense[x]] for x in ("state", "next_state", "action")})
    policy = la.fit_policy(la.FQI(), read(sparse), horizon=3)
    expected = la.improvement(np.arange(20) % 2, read(dense), horizon=3, start=1, held_out=True)
    for name in ("policy.npz", "policy.csv"):
        policy.save(tmp_path / name)
        loaded = la.load_policy(tmp_path / name)
        assert loaded.predict(codes[2:4])[0].tolist() == codes[:2].tolist()
        assert loaded.to_frame()["state"].isin(codes).all()
    for form in (policy, loaded, policy.to_frame(), lambda code: codes[code // 10**7 % 2]):
        found = la.improvement(form, read(sparse), horizon=3, start=codes[1], held_out=True)
        assert ends(found) == pytest.approx(ends(expected))


def test_a_policy_for_sparse_codes_meets_the_numbers_themselves():
    frame = pd.DataFrame({"state": [3, 1500] * 10, "action": [0, 0, 1, 1] * 5})
    frame["reward"] = 1.0 * (frame["action"] == (frame["state"] == 3))
    policy = la.fit_policy(la.FQI(), read(frame))
    assert policy.table.shape == (1, 2, 2)
    assert la.value_interval(policy, read(frame[frame["state"] == 3])).value == pytest.approx(1)
    assert la.value_interval(policy, read(frame), start=np.eye(1501)[1500]).value == pytest.approx(
        1
    )


def test_a_column_that_may_name_episodes_is_asked_about():
    frame = offers(40)
    assert read(frame.assign(customer=range(40), shop=[1, 2] * 20)).step.max() == 0
    for heading, cells in (("Customer ID", [1, 2] * 20), ("who", np.arange(40) // 4)):
        with pytest.raises(ValueError, match=f"'{heading}' repeats, and may name episodes"):
            read(frame.assign(**{heading: cells}))


def test_a_mixture_has_no_one_recommendation():
    frame = offers(40)
    first, second = (
        la.fit_policy(la.FQI(), read(x)) for x in (frame, frame.eval("reward=-reward"))
    )
    with pytest.raises(ValueError, match="one of its policies"):
        le.Mixture([first, second], [0.6, 0.4]).recommend(frame)
    assert le.Mixture([first, second], [0, 1]).recommend(frame).equals(second.recommend(frame))


@pytest.mark.parametrize("states", [(3, 5, 4), (3, 5000, 4), ("a", "b", "c")])
def test_a_recommendation_needs_a_state_that_was_seen(states):
    frame = pd.DataFrame({"state": states[:2] * 2, "action": [1, 1, 2, 2], "reward": [0, 1, 1, 0]})
    policy = la.fit_policy(la.FQI(), read(frame))
    assert policy.recommend(frame[:2]).tolist() == [2, 1]
    with pytest.raises(ValueError, match=f"(seen the state|value) '?{states[2]}"):
        policy.recommend(pd.DataFrame({"state": states}))
