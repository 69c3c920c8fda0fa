"""The compiled loop against the agent's own, which a watcher makes it use."""

import gymnasium as gym
import numpy as np
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.loop.meter import Meter

SMALL = {"n_states": 12, "n_actions": 3, "dim": 7, "horizon": 4}
MASK = np.arange(36).reshape(12, 3) % 4 > 0
CASES = {
    "bonus": (la.LSVIUCB(), "LinearMDP-v0", SMALL, {}),
    "past a refresh": (la.LSVIUCB(), "LinearMDP-v0", SMALL, {"episodes": 1100}),
    "pooled": (la.LSVIUCB(stationary=True), "LinearMDP-v0", SMALL, {}),
    "noisy rewards": (la.LSVIUCB(), "LinearMDP-v0", SMALL | {"reward_noise": 0.3}, {}),
    "mask": (la.LSVIUCB(), "LinearMDP-v0", SMALL, {"available": MASK}),
    "ties": (la.LSVIUCB(), "LinearRiverSwim-v0", {}, {}),
    "features by step": (la.LSVIUCB(), "LinearLock-v0", {"horizon": 4}, {}),
    "randomised": (la.RLSVI(), "LinearMDP-v0", SMALL, {}),
    "bonus by step": (la.HOOVI(), "LinearMDP-v0", SMALL, {"offline": 20}),
    "no log": (la.HyQ(), "LinearMDP-v0", SMALL, {}),
    "log": (la.HyQ(), "LinearMDP-v0", SMALL, {"offline": 20}),
}


@pytest.fixture
def compiled_episodes(monkeypatch):
    counts, keep = [], Meter.keep_deployments

    def counting(meter, batch, values):
        counts.append(len(values))
        keep(meter, batch, values)

    monkeypatch.setattr(Meter, "keep_deployments", counting)
    return counts


@pytest.mark.parametrize("case", CASES)
def test_the_compiled_loop_gives_the_same_run(case, compiled_episodes):
    agent, name, arguments, options = CASES[case]
    env, options = gym.make(name, **arguments), {"episodes": 60, "seed": 3} | options
    if "offline" in options:
        options["offline"] = le.generate_dataset(env, "uniform", options["offline"])
    fast = la.run(agent, env, **options)
    slow = la.run(agent, env, **options, watch=lambda policy, played: None)
    assert sum(compiled_episodes) == options["episodes"]
    for name in "values", "returns", "deployed_at", "ended_at", "value", "steps":
        np.testing.assert_allclose(getattr(fast, name), getattr(slow, name), rtol=1e-12)
    np.testing.assert_allclose(fast.policy.q_by_action, slow.policy.q_by_action, atol=1e-10)
    assert fast.data.to_frame().equals(slow.data.to_frame())


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (la.LSVIUCB(growth=0.5), {}),
        (la.LSVIUCB(deployments=3), {}),
        (la.LSVIUCB(rarely_switching=True), {}),
        (la.LSVIUCB(gamma=0.9, growth=0), {}),
        (la.LSVIUCB(), {"score_every": 5}),
        (la.HyQ(batch=2), {}),
        (la.HyQ(roll_in=True), {}),
        (la.HyQ(weighting="half"), {}),
    ],
)
def test_other_schedules_and_fits_keep_their_own_loop(agent, options, compiled_episodes):
    la.run(agent, gym.make("LinearMDP-v0", **SMALL), 12, **options)
    assert not compiled_episodes


def test_a_subclass_keeps_its_own_schedule():
    class InFives(la.LSVIUCB):
        def rounds(self, loop):
            return iter([5] * 4)

    assert la.run(InFives(), gym.make("LinearMDP-v0", **SMALL), 20).deployments == 4


def test_a_users_wrapper_round_the_loop_sees_every_deployment():
    seen = []

    class Spy:
        def learn(self, loop):
            self.loop = loop
            return la.LSVIUCB().learn(self)

        def deploy(self, policy, episodes):
            seen.append(episodes)
            return self.loop.deploy(policy, episodes)

        def __getattr__(self, name):
            return getattr(vars(self).get("loop"), name)

    la.run(Spy(), gym.make("LinearMDP-v0", **SMALL), 20)
    assert seen == [1] * 20
