import re

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le

CLEAN = """\
step,state,action,reward,next_state
0,1,2,0.25,3
1,3,0,-1.5,4
2,4,1,1e-3,0
"""
EPISODES = """\
episode,step,state,action,next_state,terminated
b,1,3,0,4,TRUE
a,0,2,1,2,no
b,0,1,2,3,0.0
"""


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", " ", " ; ")),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        *(f"{title}\n{CLEAN}" for title in ('My 5" log,,', "Log of state, action", "state action")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper().replace("NEXT_STATE", " Next State "),
        each_line(lambda line: ",".join(reversed(line.split(",")))),
        each_line(lambda line: f'"a, note",{line},'),
        each_line(lambda line: f"{line},café").encode("cp1252"),
        each_line(lambda line: '"' + line.replace(",", '","') + '"'),
        re.sub(r"(?m)(?<![^,\n])(\d)(?=,|$)", r"\1.0", CLEAN),
        "\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    ],
)
def test_files_as_people_save_them(load, text):
    data = load(text)
    assert data.to_frame().to_dict("list") == {
        "step": [0, 1, 2],
        "state": [1, 3, 4],
        "action": [2, 0, 1],
        "reward": [0.25, -1.5, 0.001],
        "next_state": [3, 4, 0],
        "terminated": [False] * 3,
    }
    assert data.nu is data.origin is data.episode is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",", "\t").replace(".", ","), "row 2, column 'reward': '0,25' has a comma"),
        (CLEAN.replace(",", ";").replace("0.", "0,"), "row 3, column 'reward': '-1.5' has a point"),
        (CLEAN.replace(".", ","), "row 2 has more values.*decimal comma"),
        ("My log\n" + CLEAN.replace("action", "move"), "row 2: .*'action'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("0,1,2", "3,1,2"), "row 3, column 'step': .*first_step=1"),
        (CLEAN.replace("-1.5", ""), "row 3, column 'reward': the value is missing"),
        ("\n" + CLEAN.replace("\n1,3", "\n\n1,"), "row 5, column 'state': the value is missing"),
        (CLEAN[:-3], "row 4, column 'next_state': the value is missing"),
        (CLEAN.replace("-1.5", "NaN"), "row 3, column 'reward': 'NaN' is not a finite number"),
        (CLEAN.replace("1,3,0", "1,3.5,0"), "row 3, column 'state': .*whole number"),
        (CLEAN.replace("1,3,0", "1,-1,0"), "row 3, column 'state': '-1' is out of range"),
        (CLEAN.replace("1,3,0", "1,6,0"), "row 3, column 'state': 6 is out of range"),
        (CLEAN.replace("2,4,1", "4,4,1"), "row 4, column 'step': 4 is out of range"),
        (CLEAN.replace("action", "move"), "row 1: .*'action'"),
        (CLEAN.replace("reward", "State"), "'state' appears more than once"),
        (CLEAN.replace("reward", "rewards"), "'rewards' but none called 'reward'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "it is empty"),
        (EPISODES.replace("no", "maybe"), "row 3, column 'terminated': 'maybe'"),
        (EPISODES.replace("a,", "b,"), "row 4, column 'step': .*in row 3 too"),
        (EPISODES.replace("b,1,3", "b,1,5"), "row 2, column 'state': row 4 led its episode to 3"),
        (EPISODES.replace("0.0", "1"), "row 2, column 'terminated': .*ended in row 4"),
    ],
)
def test_what_is_wrong_is_named(load, env, text, message):
    with pytest.raises(ValueError, match=message):
        load(text, env)


def test_first_step_settles_a_log_without_step_0(load):
    text = CLEAN.replace("0,1,2", "3,1,2")
    assert load(text, first_step=1).step.tolist() == [2, 0, 1]
    assert load(text, first_step=0).step.tolist() == [3, 1, 2]
    with pytest.raises(ValueError, match="row 2, column 'step'"):
        load(CLEAN, first_step=1)


def test_episodes_are_put_in_order_and_rewards_may_be_absent(load):
    data = load(EPISODES)
    assert data.episode.tolist() == [0, 0, 1] and data.state.tolist() == [1, 3, 2]
    assert data.terminated.tolist() == [False, True, False] and data.transitions.reward is None


@pytest.mark.parametrize("mode", ["iid", "trajectories"])
def test_a_round_trip_is_exact(tmp_path, env, assert_same, mode):
    data = le.generate_dataset(le.LinearMDPEnv(env.mdp, reward_noise=1), "uniform", 200, mode=mode)
    data.save(tmp_path / "log.csv")
    loaded = le.load_dataset(tmp_path / "log.csv", env)
    assert_same(data, loaded, but=["nu"])
    assert loaded.nu is None and loaded.sample_coverage == data.sample_coverage


def test_the_environment_supplies_the_endings(load, env):
    data = le.generate_dataset(env, "uniform", 5)
    text = data.to_frame().drop(columns="terminated").to_csv()
    for tuples in (load(text, env), load(text).for_agent(env)):
        np.testing.assert_array_equal(tuples.terminated, data.terminated)


def test_an_impossible_transition_is_named(load):
    text = "step,state,action,next_state\n0,0,1,4\n1,4,1,14\n"
    with pytest.raises(ValueError, match="row 3, column 'next_state': .*cannot lead to state 14"):
        load(text, gym.make("LinearFrozenLake-v0"))


def test_observations_travel(tmp_path, rich, load, assert_same):
    data = le.generate_dataset(rich, "uniform", 2)
    data.save(tmp_path / "log.csv")
    assert_same(data, le.load_dataset(tmp_path / "log.csv", rich), but=["nu"])
    with pytest.raises(ValueError, match="state numbers, but the environment shows Box"):
        load("step,state,action,next_state\n0,0,0,0\n1,0,0,0\n", rich)
