"""Awkward logs of a problem whose values can be worked out by hand.

Action "sell" pays 1 and ends half of the episodes; "wait" pays 0.4 and ends a tenth. So three steps
of selling are worth 1 + 1/2 + 1/4, and no policy is worth more.
"""

import numpy as np
import pandas as pd
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.from_log.problem import describe
from linmdp_bench.logs.policy_files import read_policy

read = le.Dataset.from_frame
SELL, SELLING = np.zeros(3, int), 1.75


@pytest.fixture(scope="module")
def sales():
    rng, rows = np.random.default_rng(0), []
    for episode in range(4000):
        state = "a"
        for step in range(3):
            action, pays, risk = [("sell", 1.0, 0.5), ("wait", 0.4, 0.1)][rng.integers(2)]
            after = "gone" if rng.random() < risk else "ab"[rng.integers(2)]
            rows.append((episode, step, state, action, pays, after, after == "gone", 0.5))
            if (state := after) == "gone":
                break
    columns = "episode step state action reward next_state terminated propensity"
    return pd.DataFrame(rows, columns=columns.split())


def assert_close(found, truth):
    assert found.low < truth < found.high < found.low + 0.2


@pytest.mark.parametrize("stationary", [False, True])
@pytest.mark.parametrize("chances", [(0.3, 0.3), (0.5, 0.0)])
def test_censored_rows_do_not_make_endings_look_common(sales, stationary, chances):
    cut = np.random.default_rng(1).random(len(sales)) < np.where(sales.action == "sell", *chances)
    earlier_cuts = pd.Series(cut).groupby(sales.episode).cumsum() - cut
    log = read(sales[earlier_cuts == 0].drop(columns="next_state"))
    assert_close(la.value_interval(SELL[:2], log, stationary=stationary), SELLING)


@pytest.mark.parametrize("stationary", [False, True])
def test_stops_that_are_said_to_be_endings_are_read_as_marked_ones(sales, stationary):
    marked, unmarked = (
        la.value_interval(SELL, log, stationary=stationary, reward_range=(0.4, 1))
        for log in (read(sales), read(sales.drop(columns="terminated"), stops="ended"))
    )
    assert_close(unmarked, SELLING)
    assert unmarked == marked or stationary  # Pooling also reads the last step's endings.


def test_among_plain_rows_a_state_where_nobody_acts_may_be_an_ending(sales):
    log = read(sales.drop(columns=["episode", "step", "terminated"]))
    found = la.value_interval(SELL, log, start="a", horizon=3, reward_range=(0.4, 1))
    assert found.low == pytest.approx(SELLING, abs=0.07) and found.high == 3


def test_a_series_of_starts_is_read_by_its_labels(sales):
    log = read(sales.assign(reward=1.0 * (sales.state == "a")))
    known = {"horizon": 1, "stationary": True}
    found = la.value_interval(SELL, log, start=pd.Series({"b": 0.8, "a": 0.2}), **known)
    assert found.value == pytest.approx(0.2)
    with pytest.raises(ValueError, match="a chance for each of the 3 states"):
        la.value_interval(SELL, log, start=[0, 1], **known)


def test_a_policy_for_vectors_keeps_the_names_of_its_actions(sales):
    frame = sales.drop(columns=["state", "next_state"]).assign(state_0=1.0, state_1=0.5)
    known = {"features": le.BatchFeatures(lambda h, x: np.tile(np.eye(2), (len(x), 1, 1)))}
    policy = la.fit_policy(la.FQI(), read(frame), **known)
    reordered = read(frame, action_names=["wait", "sell"])
    assert_close(la.value_interval(policy, reordered, **known), SELLING)
    assert la.gap_bound(policy, reordered, **known) < 0.1
    assert policy.action_names == ("sell", "wait")
    assert policy.q(2, np.array([[1.0, 0.5]]))[0] == pytest.approx([1, 0.4], abs=0.01)


def test_names_that_cannot_be_matched_are_refused(sales):
    def with_actions(sell, wait):
        return read(sales.assign(action=sales.action.map({"sell": sell, "wait": wait})))

    policy = la.fit_policy(la.FQI(), read(sales))
    shouted = sales.assign(state=sales.state.str.upper(), next_state=sales.next_state.str.upper())
    with pytest.raises(ValueError, match="share no state"):
        la.value_interval(policy, read(shouted))
    with pytest.raises(ValueError, match="only the policy has names for its actions"):
        la.value_interval(policy, with_actions(1, 0))
    numbered = la.fit_policy(la.FQI(), with_actions(1, 0))
    with pytest.raises(ValueError, match="only the log has names for its actions"):
        la.value_interval(numbered, read(sales))


def test_impossible_propensities_are_refused(sales):
    with pytest.raises(ValueError, match="about 2 times as often"):
        la.value_interval(SELL, read(sales.assign(propensity=0.25)))


def test_slips_with_policies_and_features_are_named(sales):
    with pytest.raises(ValueError, match=r"what fit_policy returns.*got PEVI"):
        la.value_interval(la.PEVI(), read(sales))
    for features in (lambda state, action: [1], lambda state: {"a": np.eye(2)}[state]):
        with pytest.raises(ValueError, match=r"one observation|one state, as its position"):
            la.fit_policy(la.FQI(), read(sales), features=features)


@pytest.fixture
def value_of_table(sales, tmp_path):
    renamed = {"a": "007", "b": "=1+1", "sell": "true", "wait": "false"}
    log = read(sales.replace(renamed))

    def value(text):
        (path := tmp_path / "policy.csv").write_text(text)
        return la.value_interval(read_policy(path, describe(log)), log)

    return value


@pytest.mark.parametrize("rows", ["7,TRUE\n=1+1,TRUE", "007,true,\n'=1+1,true,"])
def test_a_table_that_a_spreadsheet_has_saved(value_of_table, rows):
    assert_close(value_of_table(f"state,action\n{rows}"), SELLING)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action\n007,true\n=1+1,", "row 3, column 'action'"),
        ("state,action,Action\n007,true,true", "'action' appears more than once"),
        ("policy,share,state,action\n1,1,007,true", "needs a column weight"),
        ("policy,weight,state,action\n1,1,007,true\n1,0.5,=1+1,true", "row 3, column 'weight'"),
    ],
)
def test_faults_in_a_table_are_named(value_of_table, text, message):
    with pytest.raises(ValueError, match=message):
        value_of_table(text)
