"""A log of unknown origin against a model: the statistical test, and early endings."""

from dataclasses import replace
from itertools import product
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_envs.data import agreement
from reference import random_mdp, random_tabular


class Dropout(gym.Env):
    """Action 0 may end the episode in the state where it may also go on. Action 1 surely does."""

    initial_state_distrib = np.array([1.0])
    P: ClassVar = {0: {0: [(0.8, 0, -1.0, False), (0.2, 0, -1.0, True)], 1: [(1.0, 0, -2.0, True)]}}


def log_of(text, env):
    heading, *rows = (line.split() for line in text.split(";"))
    return le.Dataset.from_frame(pd.DataFrame(rows, columns=heading), env)


@pytest.mark.parametrize("mdp", [random_mdp(0), random_tabular(0)])
def test_evidence_against_a_true_model_has_a_mean_of_at_most_1(mdp):
    """By brute force over every outcome. This is what bounds the rate of false alarms."""
    step, state, action = np.zeros(3, int), np.array([0, 0, 1]), np.array([1, 1, 0])
    law, mean = mdp.transitions(0), 0
    for outcome in product(range(mdp.n_states), repeat=3):
        if (chances := law[state, action, outcome]).all():
            data = le.Transitions(step, state, action, None, np.array(outcome), step > 0)
            mean += chances.prod() * np.exp([*agreement._against_transitions(data, chances, mdp)])
    assert mean.max() == pytest.approx(1)


def test_evidence_against_true_skewed_rewards_has_a_mean_of_at_most_1():
    mdp = le.LinearMDP.from_tabular(np.ones((1, 2, 1)), [[0.05, 0.3]], [1], 1)
    action, zeros, mean = np.array([0, 0, 0, 1, 1, 1]), np.zeros(6, int), 0
    means = mdp.rewards(0)[0, action]
    for clicks in map(np.array, product([0.0, 1.0], repeat=6)):
        data = le.Transitions(zeros, zeros, action, clicks, zeros, zeros == 0)
        evidence = [*agreement._against_rewards(data, mdp, action, 0, str)]
        mean += np.where(clicks, means, 1 - means).prod() * np.exp(evidence)
    assert 0.9 < mean.max() <= 1


def test_a_nearly_equal_instance_is_told_apart():
    own, other = (gym.make("LinearLowerBound-v0", instance=i) for i in (0, 1))
    tuples = le.generate_dataset(own, "uniform", 1000).transitions
    assert len(le.Dataset.from_transitions(tuples, own)) == 10_000
    with pytest.raises(ValueError, match="'next_state' is too far"):
        le.Dataset.from_transitions(tuples, other)


def test_neither_an_outlier_nor_a_constant_switches_the_test_off():
    env = gym.make("LinearLock-v0")
    tuples = le.generate_dataset(env, "noisy-expert", 1000).transitions
    for reward, message in (
        (np.where(np.arange(12_000) == 7, -9999, tuples.reward), "row 7, column 'reward': -9999"),
        (np.zeros(12_000), "'reward' is too far"),
        (np.ones(12_000), "'reward' is too far"),
    ):
        with pytest.raises(ValueError, match=message):
            le.Dataset.from_transitions(replace(tuples, reward=reward), env)


def test_an_approximate_log_is_accepted_on_request(tmp_path):
    own, other = (le.LinearMDPEnv(random_tabular(seed)) for seed in (0, 1))
    data = le.generate_dataset(own, "uniform", 500)
    for path in (tmp_path / "log.csv", tmp_path / "log.npz"):
        data.save(path)
        with pytest.raises(ValueError, match="approximate=True"):
            le.load_dataset(path, other)
        le.load_dataset(path, other, approximate=True).save(tmp_path / "accepted.npz")
        for log in (
            le.load_dataset(tmp_path / "accepted.npz").subsample(400),
            le.load_dataset(path, approximate=True),
            le.load_dataset(path).on(other, approximate=True),
        ):
            assert log.approximate and log.nu is None
            assert la.run(la.FQI(), other, offline=log).log_used
    with pytest.raises(ValueError, match="out of range"):
        data.on(le.from_gymnasium(Dropout(), 2), approximate=True)


def test_an_ending_leads_to_the_absorbing_state_and_stays_there():
    env = le.from_gymnasium(Dropout(), 4)
    for text in (
        "step state action reward next_state terminated; 0 0 0 -1 0 0; 1 0 0 -1 0 1",
        "episode state action reward; a 0 0 -1; a 0 0 -1",
    ):
        data = log_of(text, env)
        assert data.next_state.tolist() == [0, 1] and data.has_next.all()
        given = data.for_agent(env)
        assert given.step.tolist() == [0, 1, 2, 3] and given.state.tolist() == [0, 0, 1, 1]
        assert given.reward.tolist() == [-1, -1, 0, 0]
        assert len(le.Dataset.from_transitions(given).for_agent(env)) == 4


def test_a_log_that_stops_at_the_goal_covers_and_plans_as_a_generated_one():
    env = le.from_gymnasium(gym.make("CliffWalking-v1"), horizon=20)
    drawn = le.generate_dataset(env, "expert", 20, mode="trajectories")
    frame = drawn.to_frame().query("state < 48")
    frame = frame.assign(terminated=frame.next_state == 48, next_state=frame.next_state.clip(0, 47))
    played = le.Dataset.from_frame(frame, env)
    assert len(played) == 20 * 13 and played.sample_coverage == drawn.sample_coverage
    values = [la.run(la.UniformExplorer(), env, 1, offline=log).value for log in (played, drawn)]
    assert values[0] == pytest.approx(values[1])


def test_episodes_that_the_model_cannot_end_were_cut(env):
    frame = le.generate_dataset(env, "uniform", 50, mode="trajectories").to_frame()
    frame = frame.drop(columns=["next_state", "terminated"]).query("step < 2 or episode < 10")
    data = le.Dataset.from_frame(frame, env)
    assert data.censored.sum() == 50 and len(data) == 120
    assert np.bincount(data.for_agent(env).step).tolist() == [50, 10, 10, 10]


def test_version_1_coverage_of_a_log_that_ends_early_is_measured_again(tmp_path, rewrite):
    def as_version_1(metadata, arrays):
        metadata["version"] = 1
        metadata["coverage"]["sample_nu"]["transfer"] = "Infinity"

    env, path = le.from_gymnasium(Dropout(), 4), tmp_path / "log.npz"
    log_of("step state action next_state terminated; 0 0 1 0 1", env).save(path)
    rewrite(path, as_version_1)
    assert le.load_dataset(path).sample_coverage is None
    assert le.load_dataset(path, env).sample_coverage.transfer == pytest.approx(2)
