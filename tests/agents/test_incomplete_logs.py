"""Logs that stop early or lack their last states, through every door that takes a log."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.least_squares import linear_fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
read = le.Dataset.from_frame


@pytest.fixture(scope="module")
def env():
    return gym.make("LinearMDP-v0", horizon=4, n_states=12, n_actions=3, dim=4)


@pytest.fixture(scope="module")
def frame(env):
    rows = le.generate_dataset(env, "uniform", 3000, mode="trajectories").to_frame()
    return rows[["episode", "step", "state", "action", "reward", "next_state"]]


class Unknown(gym.Env):
    """The same episodes with no model, and with the state alone for an observation."""

    observation_space, action_space = gym.spaces.Discrete(12), gym.spaces.Discrete(3)

    def __init__(self, mdp):
        self.hidden = le.LinearMDPEnv(mdp)

    def reset(self, *, seed=None, options=None):
        return int(self.hidden.reset(seed=seed)[0][1]), {}

    def step(self, action):
        observation, reward, ended, _, _ = self.hidden.step(action)
        return int(observation[1]), reward, False, ended, {}


@pytest.mark.parametrize("says_why", [False, True])
@pytest.mark.parametrize("door", ["model", "no model", "fit_policy"])
def test_pooled_steps_do_not_take_the_clock_for_a_dead_end(env, frame, door, says_why):
    mdp, rows = env.unwrapped.mdp, frame.drop(columns="next_state")
    rows = rows.assign(terminated=False, truncated=rows["step"] == 3) if says_why else rows
    agent, best = la.FQI(stationary=True), le.solve(mdp)
    if door == "fit_policy":
        known = {"features": mdp.feature_map, "stationary": True}
        value = la.value_interval(best.policy, read(rows, env), **known).value
    else:
        played = env if door == "model" else Unknown(mdp)
        policy = la.run(agent, played, offline=read(rows), features=mdp.feature_map).policy
        value = mdp.initial @ policy.q(0, np.arange(12)).max(axis=1)
    assert value == pytest.approx(best.value, abs=0.05)


@pytest.mark.parametrize("lacks", ["next states", "later steps"])
def test_pooled_certificates_and_plans_need_no_whole_episodes(env, frame, lacks):
    mdp = env.unwrapped.mdp
    if lacks == "next states":
        log = read(frame.drop(columns="next_state"))
    else:
        log = read(frame.assign(truncated=frame["step"] == 1, terminated=False).query("step < 2"))
    plan = la.EmpiricalModel(mdp.feature_map, log, stationary=True).plan
    assert le.worst_gap(mdp, plan, le.reward_panel(mdp)) < 0.002
    assert la.certificate_from_log(mdp.feature_map, log, stationary=True) < 0.2


def test_a_plan_from_a_log_knows_that_the_absorbing_state_may_pay():
    class Door(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)
        initial_state_distrib = np.array([1.0, 0.0])

        def __init__(self):
            leave = [(1.0, 1, 0, True)]
            self.P = {0: {0: [(1.0, 0, 0, False)], 1: leave}, 1: {0: leave, 1: leave}}

    env = le.from_gymnasium(Door(), horizon=3)
    rows = [
        (episode, h, 0, int(h == stay), int(h == stay), h == stay)
        for episode, stay in enumerate(np.arange(3000) % 4)
        for h in range(min(stay + 1, 3))
    ]
    columns = ["episode", "step", "state", "action", "next_state", "terminated"]
    log, mdp = read(pd.DataFrame(rows, columns=columns), env), env.mdp
    gap = le.worst_gap(mdp, la.EmpiricalModel(mdp.feature_map, log).plan, le.reward_panel(mdp))
    assert gap <= la.certificate_from_log(mdp.feature_map, log) < 0.1


def test_a_function_that_is_undefined_at_the_end_is_still_linear():
    class Walk(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(21), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = int(self.np_random.integers(20))
            return self.state, {}

        def step(self, action):
            if self.np_random.random() < 0.1:
                return 20, 0.0, True, False, {}
            is_high = self.np_random.random() < phi[self.state][action, 0]
            self.state = int(self.np_random.integers(10) + 10 * is_high)
            return self.state, 0.0, False, False, {}

    phi = {x: np.array([[p, 1 - p] for p in (x / 38, x / 38 + 0.5)]) for x in range(20)}
    agent = la.LayerwiseDesign(deployments=1)
    la.run(agent, Walk(), 2000, features=lambda x: phi[int(x)], horizon=2, evaluation_episodes=2)
    assert agent.certificate < 0.1


@pytest.mark.parametrize(
    ("weights", "message"), [(-np.ones(8), "negative"), (np.ones(3), r"shape \(N=8\)")]
)
def test_bad_weights_are_refused(env, frame, weights, message):
    with pytest.raises(ValueError, match=message):
        linear_fit(env.unwrapped.mdp.feature_map, 0.01).add(read(frame[:8]).transitions, weights)
