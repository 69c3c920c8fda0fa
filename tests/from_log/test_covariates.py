"""Tables whose states are several columns, of numbers and categories."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import linmdp_agents as la
import linmdp_envs as le
from linmdp_bench.cli import app

STATE = ["age", "site", "score"]
SITES = ["=1+1", "east", "north"]


def trial(patients, seed=0):
    """Two stages. Treatment raises the score, which is 0 until the second."""
    rng = np.random.default_rng(seed)
    first = pd.DataFrame({"episode": range(patients), "step": 0, "score": 0.0, "reward": 0.0})
    first["age"], first["site"] = rng.uniform(20, 80, patients), rng.choice(SITES, patients)
    first["action"] = rng.choice([-1, 1], patients)
    second = first.assign(step=1, action=rng.choice([-1, 1], patients))
    second["score"] = first["action"] * (first["age"] - 50) / 30 + rng.normal(size=patients)
    helps = np.where(second["site"] == "north", 1, -1) * second["action"]
    second["reward"] = second["score"] + helps + rng.normal(size=patients)
    return pd.concat([first, second], ignore_index=True)


def read(frame, state=STATE):
    return le.Dataset.from_frame(frame, columns={"state": state})


def ends(found):
    return np.array([found.low, found.value, found.high])


@pytest.fixture(scope="module")
def frame():
    return trial(600)


@pytest.fixture(scope="module")
def policy(frame):
    return la.fit_policy(la.FQI(), read(frame), features="linear")


def test_linear_features_give_q_learning_by_ordinary_least_squares(frame, policy):
    dummies = {f"site={site}": 1.0 * (frame["site"] == site) for site in SITES[1:]}
    x = frame.assign(intercept=1.0, **dummies)[["intercept", "age", *dummies, "score"]]
    found, following = policy.coefficients(), 0.0
    assert list(found) == list(x)
    for step in (1, 0):
        rows, q = frame["step"] == step, []
        y = frame["reward"][rows] + following
        for action in (-1, 1):
            took = frame["action"][rows] == action
            weights = np.linalg.lstsq(x[rows][took], y[took])[0]
            assert found.loc[(step, action), :].to_numpy() == pytest.approx(weights, abs=1e-3)
            q.append(x[rows].to_numpy() @ weights)
        following = np.max(q, axis=0)


@pytest.mark.parametrize("ridge", [1e-9, la.FQI().ridge, 10.0])
def test_the_agents_ridge_is_the_one_that_is_used(ridge):
    """Rewards have a least value of 0, which is what the ridge shrinks towards."""
    x, reward = np.array([-1.0, 1, -1, 1]), np.array([0.0, 4, 2, 6])
    log = read(pd.DataFrame({"x": x, "action": 0, "reward": reward}), ["x"])
    found = la.fit_policy(la.FQI(ridge=ridge), log, features="linear").coefficients()
    assert found.to_numpy()[0] == pytest.approx(np.array([12, 8]) / (4 + ridge), rel=1e-9)


def test_an_agent_that_asks_for_separate_steps_gets_them():
    """Unnamed vectors over 21 steps are pooled by default."""
    rng, step = np.random.default_rng(0), np.tile(np.arange(21), 40)
    action = rng.integers(2, size=len(step))
    columns = {"step": step, "state_0": 1.0, "action": action, "reward": action == step % 2}
    log = le.Dataset.from_frame(pd.DataFrame(columns), stops="ended")
    policy = la.fit_policy(la.FQI(stationary=False), log)
    assert [policy.probabilities(h, np.ones((1, 1))).argmax() for h in range(4)] == [0, 1, 0, 1]


def test_the_gain_of_a_fitted_policy_is_near_the_truth(frame, policy):
    found = la.improvement(policy, read(frame))
    assert 1.2 < found.low < 1.5 < found.high < 1.8  # 1 at the second stage, and E|age - 50| / 30.
    assert found.baseline == pytest.approx(frame["reward"].sum() / 600)


def test_units_and_the_order_of_rows_and_columns_change_nothing(frame):
    other = frame.assign(age=1.7e9 + 3e7 * frame["age"], score=frame["score"] / 1e6)
    logs = read(frame), read(other.sample(frac=1, random_state=0), STATE[::-1])
    fitted = [la.fit_policy(la.PEVI(), log) for log in logs]
    actions = [x.recommend(y, y["step"]) for x, y in zip(fitted, (frame, other), strict=True)]
    assert actions[0].equals(actions[1])
    first, second = (la.improvement(*x, held_out=True) for x in zip(fitted, logs, strict=True))
    assert ends(first) == pytest.approx(ends(second), abs=1e-6)


def test_a_saved_policy_acts_on_a_new_frame(policy, tmp_path):
    policy.save(tmp_path / "policy.npz")
    loaded = la.load_policy(tmp_path / "policy.npz")
    pd.testing.assert_frame_equal(loaded.coefficients(), policy.coefficients())
    new = pd.DataFrame({"score": 0, "note": "", "site": ["north", "=1+1"], "age": [21, 79]}, [7, 3])
    assert loaded.recommend(new, step=0).to_dict() == {7: -1, 3: 1}
    assert loaded.recommend(new, step=1).tolist() == [1, -1]
    assert loaded.predict(new, deterministic=True)[0].tolist() == [0, 1]
    assert loaded.predict({"age": 79, "site": "east", "score": 0}, deterministic=True)[0] == 1
    for wrong, message in (
        (new.assign(site="west"), "no 'site' value 'west'"),
        (new.assign(age=[30, None]), "'age' has no finite number in row 1"),
        (new.assign(age="old"), "'age' must hold numbers"),
        (new.drop(columns="score"), "no column 'score'"),
    ):
        with pytest.raises(ValueError, match=message):
            loaded.recommend(wrong, step=0)
    with pytest.raises(ValueError, match="depends on the step, so pass step="):
        loaded.recommend(new)
    with pytest.raises(ValueError, match="counted from 0"):
        loaded.recommend(new, step=[1, 2])


def test_another_log_is_matched_by_its_headings_and_categories(policy):
    other = trial(1500, seed=1)
    without = other[other["site"] != "=1+1"]
    found = la.value_interval(policy, read(without, STATE[::-1]), held_out=True)
    assert 1.2 < found.low < 1.5 < found.high < 1.8
    # Where it has never been, the policy tosses a coin, and so earns 0 in a third of the patients.
    found = la.value_interval(policy, read(other.replace({"east": "west"})), held_out=True)
    assert 0.7 < found.low < 1 < found.high < 1.3


def test_rules_on_columns(frame):
    log = read(frame)
    table = pd.DataFrame({"site": SITES, "action": [-1, -1, 1]})
    by_table = la.improvement(table, log, held_out=True)
    by_function = la.improvement(lambda row: 1 if row.site == "north" else -1, log, held_out=True)
    assert ends(by_table) == pytest.approx(ends(by_function))
    assert by_table.low < 1 < by_table.high

    def best(h, row):
        return 1 if (row["site"] == "north" if h else row["age"] > 50) else -1

    gain = la.improvement(best, log, over=table, held_out=True)
    assert 0.2 < gain.low < 0.5 < gain.high < 0.8
    for wrong, message in (
        (lambda row: "surgery", "no action 'surgery'"),
        (table[:2], "site=north is in the log but has no action"),
        (table.replace({"east": "eats"}), "no 'site' value 'eats'"),
        (table.assign(site="east", ward=list("abc")), "at site east the probabilities add up to 3"),
    ):
        with pytest.raises(ValueError, match=message):
            la.improvement(wrong, log)


def test_bends_and_confounding_do_not_mislead_the_default():
    """Staff treat the extremes, which do badly anyway. A linear fit blames the treatment."""
    held = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 1500)
        action = 1 * (rng.random(1500) < 0.15 + 0.7 * x**2)
        reward = 0.3 * action - 2 * x**2 + rng.normal(0, 0.5, 1500)
        log = read(pd.DataFrame({"x": x, "action": action, "reward": reward}), ["x"])
        found = la.improvement(lambda row: 1, log, over=lambda row: 0, held_out=True)
        held += 0.15 < found.low < 0.3 < found.high < 0.45
    assert held >= 18
    intercepts = la.fit_policy(la.FQI(), log, features="linear").coefficients()["intercept"]
    assert intercepts[0, 1] < intercepts[0, 0]


def test_importance_weights_make_up_for_what_the_terms_miss(monkeypatch):
    """With linear terms alone, the effect of treating where it helps is far from their fit."""
    monkeypatch.setattr("linmdp_agents.from_log.covariates._KNOTS", [])
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-1, 1, 4000), rng.integers(2, size=4000)
    reward = action * np.where(abs(x) > 0.5, 1, -1) + rng.normal(0, 0.3, 4000)
    log = read(pd.DataFrame({"x": x, "action": action, "reward": reward}), ["x"])
    found = la.value_interval(lambda row: abs(row.x) > 0.5, log)
    assert 0.4 < found.low < 0.5 < found.high < 0.6


def test_the_default_finds_an_interaction_among_many_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 8)), columns=list("abcdefgh"))
    state, gain = list(table), table["b"] * table["g"]
    table["action"] = rng.choice([10, 250], 3000)
    table["reward"] = (table["action"] == 250) * gain + rng.normal(size=3000)
    policy = la.fit_policy(la.FQI(), read(table, state))
    assert policy.coefficients().shape == (2, 10)
    assert (gain * (policy.recommend(table) == 250)).mean() > 0.95 * gain.clip(0).mean()
    assert set(policy.predict(table)[0]) == {10, 250}


def test_a_log_keeps_its_categories_in_files_and_joins(frame, tmp_path):
    coded = frame.assign(ward=pd.Categorical(frame["episode"] % 3 * 10))
    log = read(coded, [*STATE, "ward"])
    assert log.state_levels == ((), tuple(SITES), (), ("0", "10", "20"))
    for name in ("log.csv", "log.npz"):
        log.save(tmp_path / name)
        back = le.load_dataset(tmp_path / name)
        assert back.state_levels == log.state_levels and np.array_equal(back.state, log.state)
    assert ",=1+1" not in (tmp_path / "log.csv").read_text()
    is_east = frame["site"] == "east"
    joined = read(frame[is_east]).join(read(frame[~is_east], STATE[::-1])).to_frame()
    assert sorted(zip(joined["age"], joined["site"], strict=True)) == sorted(
        zip(frame["age"], frame["site"], strict=True)
    )


def test_an_empty_row_does_not_turn_flags_into_categories(tmp_path):
    (tmp_path / "log.csv").write_text("member,action\nTrue,0\n\nFalse,1\n")
    log = le.load_dataset(tmp_path / "log.csv", columns={"state": ["member"]})
    assert log.state_levels is None and log.state.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("age", [np.nan], "row 0, column 'age': the value is missing; fill"),
        ("site", [None], "row 0, column 'site': the value is missing; fill"),
        ("age", ["unknown"] * 30, "'unknown' is not a finite number; a column holds either"),
        ("age", ["1,200"] * 1200, "has a comma"),
        ("age", ["2024-01-05"] * 1200, "is not a finite number"),
        ("site", ["North"], "'North' and 'north' look like one name"),
    ],
)
def test_cells_that_would_be_misread_are_refused(frame, column, cells, message):
    with pytest.raises(ValueError, match=message):
        read(frame.assign(**{column: [*cells, *frame[column][len(cells) :]]}))


def test_the_commands_fit_and_apply_a_policy(frame, policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("trial.csv", sep=";", decimal=",", index=False)
    Path("new.csv").write_text("id;Score;site;age;visit\n007;0;'=1+1;79,5;0\n008;0,5;east;79;1\n")

    def linmdp(line, status=0):
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == status, (result.output, result.exception)
        return result.output

    log = "trial.csv --column state=age,site,score"
    expected = str(la.improvement(policy, read(frame)))
    assert linmdp(f"fit-policy {log} --agent FQI --features linear").startswith(expected)
    assert "site=north" in Path("policy.html").read_text("utf-8")
    assert linmdp(f"improvement {log} policy.npz").strip() == expected
    Path("rule.csv").write_text("site,action\n=1+1,-1\neast,-1\nnorth,1\n")
    assert "Verdict       better" in linmdp(f"improvement {log} policy.npz --over rule.csv")
    assert "pass --step" in linmdp("apply-policy policy.npz new.csv", 2)
    linmdp("apply-policy policy.npz new.csv --step visit")
    assert Path("actions.csv").read_text().splitlines() == [
        "id,Score,site,age,visit,recommended",
        '007,0,\'=1+1,"79,5",0,1',
        '008,"0,5",east,79,1,-1',
    ]


def test_a_log_of_a_control_task_gets_kernel_features(tmp_path):
    log = le.load_dataset("cart-pole/mediocre-v0")
    la.fit_policy(la.FQI(), log).save(tmp_path / "policy.npz")
    policy = la.load_policy(tmp_path / "policy.npz")
    falling = np.array([[0, 0, 0.05, 0.8], [0, 0, -0.05, -0.8]])
    assert policy.predict(falling, deterministic=True)[0].tolist() == [1, 0]
    assert policy.provenance["features"] == "kernel"


def test_several_columns_of_words_are_a_state():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({x: rng.choice(["no", "yes"], 300) for x in ("phone", "paid", "action")})
    differ = table["phone"] != table["paid"]
    log = read(table.assign(reward=differ == (table["action"] == "yes")), ["phone", "paid"])
    rows = la.fit_policy(la.FQI(), log).to_frame()
    assert rows["action"].tolist() == ["no", "yes", "yes", "no"]
    assert la.value_interval(rows, log).value == pytest.approx(1)


def test_a_rule_that_ignores_the_step_is_not_asked_at_every_pooled_step(frame):
    calls = []
    log = read(frame[frame["episode"] < 100])
    la.value_interval(
        lambda row: calls.append(row) or 1, log, stationary=True, horizon=20, held_out=True
    )
    assert len(calls) == 300  # First states, the states of the rows kept, and their next states.


def test_rules_and_recommendations_have_the_table_s_own_flags_and_numbers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((400, 2)) < 0.5, columns=["smoker", "action"])
    table["stage"] = pd.Categorical(1 + table["smoker"])
    table["reward"] = 1.0 * (table["action"] == table["smoker"])
    for state, rule in (("smoker", bool), (["stage"], lambda row: row["stage"] == 2)):
        assert la.value_interval(rule, read(table, state), held_out=True).value > 0.99
    policy = la.fit_policy(la.FQI(), read(table, ["stage"]))
    assert policy.recommend(table).tolist() == table["smoker"].tolist()


def doses(patients, seed, chance=None):
    """Doses add up and help, until a toxic level that current practice hardly ever reaches."""
    rng, visits = np.random.default_rng(seed), []
    level = rng.normal(size=patients)
    for step in range(12):
        dose = 1 * (rng.random(patients) < (chance or 1 / (1 + np.exp(level / 2))))
        reward = level - 3 * (level - 3.5).clip(0) + rng.normal(size=patients)
        visit = {"step": step, "level": level, "action": dose, "reward": reward}
        visits.append(pd.DataFrame(visit).rename_axis("episode").reset_index())
        level = level + dose - 0.5 + rng.normal(0, 0.3, patients)
    return pd.concat(visits)


def test_a_milder_drift_is_not_extrapolated_either():
    truth = doses(20_000, 99, 0.75)["reward"].sum() / 20_000
    policy = SimpleNamespace(probabilities=lambda h, x: np.tile([0.25, 0.75], (len(x), 1)))
    logs = (read(doses(1000, seed), ["level"]) for seed in range(5))
    found = [la.value_interval(policy, log, held_out=True) for log in logs]
    assert sum(x.low < truth < x.high for x in found) >= 4


def test_a_start_within_the_log_is_not_taken_for_a_drift():
    """The first rests on many rows, though it is extreme. The second is a typical row of few."""
    rng = np.random.default_rng(0)
    for rows, start in ((3000, [0.99]), (60, [0.5] * 12)):
        table = pd.DataFrame(rng.uniform(-1, 1, (rows, len(start)))).add_prefix("x")
        log = read(table.assign(action=np.arange(rows) % 2, reward=rng.random(rows)), list(table))
        near, far = (
            la.value_interval(le.UniformPolicy(2), log, held_out=True, start=x * np.array(start))
            for x in (1, 9)
        )
        assert near.uncovered_step is None and far.uncovered_step == 0


def test_one_row_against_the_staffs_rule_does_not_set_the_width(monkeypatch):
    """The staff treat almost everyone above 0, and one patient far below it."""
    monkeypatch.setattr("linmdp_agents.from_log.covariates._KNOTS", [])
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(-1, 1, 1999), -1)
    action = 1 * (x + rng.normal(0, 0.1, 2000) > 0) | (np.arange(2000) == 1999)
    reward = action + rng.normal(size=2000)
    log = read(pd.DataFrame({"x": x, "action": action, "reward": reward}), ["x"])
    found = la.value_interval(lambda row: 1, log, held_out=True)
    assert 0.8 < found.low < 1 < found.high < 1.3


def test_a_policy_that_drives_a_covariate_beyond_the_log_is_not_covered():
    log = read(doses(300, 0), ["level"])
    always = la.value_interval(lambda row: 1, log, held_out=True)
    assert always.uncovered_step > 3 and always.high == np.inf
    bounded = la.value_interval(lambda row: 1, log, held_out=True, reward_range=(-9, 4))
    assert bounded.low < 13 < bounded.high  # By simulation; extrapolation gives about 33.
    assert la.gap_bound(lambda row: 1, log, reward_range=(-9, 4)) == 12 * 13
    careful = la.value_interval(lambda row: row["level"] < 0.5, log, held_out=True)
    assert careful.uncovered_step is None


def test_the_default_terms_do_not_explode_in_a_column_s_tails():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-2, 2, 2000), "action": rng.integers(0, 2, 2000)})
    table["reward"] = table["x"] ** 4 + rng.normal(0, 0.1, 2000)
    near, far = la.fit_policy(la.FQI(), read(table, ["x"])).features.psi(np.array([[1e2], [1e3]]))
    assert np.abs(far).max() < 150 * np.abs(near).max()


def test_the_command_fits_a_policy_that_has_no_coefficients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, steps = np.random.default_rng(0), np.tile(np.arange(21), 3)
    table = pd.DataFrame(rng.random((63, 3)), columns=["state_0", "state_1", "reward"])
    table.assign(step=steps, action=rng.integers(0, 2, 63)).to_csv("log.csv", index=False)
    found = CliRunner().invoke(app, ["fit-policy", "log.csv", "--stops", "censored"])
    assert found.exit_code == 0 and la.load_policy("policy.npz").provenance["features"] == "kernel"
