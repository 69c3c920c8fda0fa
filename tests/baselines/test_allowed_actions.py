import gymnasium as gym
import numpy as np
import pytest
import torch

import linmdp_envs as le
from linmdp_agents import run
from linmdp_baselines import A2C, DQN, PPO, SB3
from linmdp_baselines.networks import Inputs
from reference import TAXI, frequencies_match

AGENTS = [
    PPO(),
    A2C(),
    DQN(),
    SB3("MaskablePPO"),
    SB3("QRDQN", options={"policy_kwargs": {"n_quantiles": 4}}),
]


@pytest.fixture
def allowed(env):
    """(H, S, A): all but the action that would be best."""
    return np.eye(3)[le.solve(env.unwrapped.mdp).policy] == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_only_allowed_actions_are_played_scored_and_recommended(agent, env, allowed):
    mdp, result = env.unwrapped.mdp, run(agent, env, 160, available=allowed)
    data = result.data
    assert result.exact and allowed[data.step, data.state, data.action].all()
    values = np.zeros(6)
    for h in reversed(range(3)):
        values = np.where(allowed[h], mdp.rewards(h) + mdp.transitions(h) @ values, -9).max(axis=1)
    assert result.optimal_value == pytest.approx(mdp.initial @ values)
    assert result.optimal_value < le.solve(mdp).value and result.regret.min() >= 0
    assert abs(result.returns.mean() - result.values.mean()) < 4 * result.returns.std() / 160**0.5
    table = np.stack([result.policy.probabilities(h, np.arange(6)) for h in range(3)])
    assert (table.max(axis=2) == 1).all() and not table[~allowed].any()


def test_maskable_ppo_learns_with_the_masks_and_plays_what_is_scored(env, allowed, models):
    played = []
    agent = SB3("MaskablePPO", 200, {"learning_rate": 0.0, "n_epochs": 1})
    data = run(agent, env, 200, available=allowed, watch=lambda p, _: played.append(p)).data
    buffer = models[0].rollout_buffer
    np.testing.assert_array_equal(buffer.action_masks, allowed[data.step, data.state])
    np.testing.assert_array_equal(buffer.actions.ravel(), data.action)
    chances = played[0].table * allowed
    counts = np.zeros(allowed.shape)
    np.add.at(counts, (data.step, data.state, data.action), 1)
    visits = le.occupancy(env.unwrapped.mdp, chances / chances.sum(axis=2, keepdims=True))
    assert frequencies_match(counts, visits / 3)


def test_maskable_ppo_needs_no_masks(env):
    assert run(SB3("MaskablePPO", 4), env, 8).exact


def test_the_recommendation_is_the_best_allowed_action(env, allowed, models):
    policy, states = run(DQN(), env, 8, available=allowed).policy, np.arange(6)
    for h in range(3):
        q = models[0].q_net(torch.from_numpy(Inputs(env.unwrapped.feature_map)(h, states)))
        best = np.where(allowed[h], q.detach().numpy(), -np.inf).argmax(axis=1)
        np.testing.assert_array_equal(policy.probabilities(h, states), np.eye(3)[best])


class Strict(gym.Wrapper):
    """Taxi, with actions from 1, and an error for one that is masked."""

    action_space = gym.spaces.Discrete(6, start=1)

    def reset(self, **options):
        observation, self.info = super().reset(**options)
        return observation, self.info

    def step(self, action):
        assert action >= 1 and self.info["action_mask"][action - 1]
        *outcome, self.info = super().step(action - 1)
        return *outcome, self.info


@pytest.mark.parametrize("agent", AGENTS[:4])
def test_taxis_masks_are_obeyed_in_training_and_evaluation(agent):
    result = run(agent, Strict(gym.make(TAXI)), 17, horizon=5, evaluation_episodes=5)
    assert result.steps == 85 and result.value == -5


def test_the_audit_of_a_wrapper_plays_no_action_that_is_not_allowed(env, allowed):
    class Refusing(gym.Wrapper):
        def step(self, action):
            assert allowed[self.unwrapped.h, self.unwrapped.state, action]
            return super().step(action)

    assert not run(PPO(), Refusing(env), 2, available=allowed).exact
