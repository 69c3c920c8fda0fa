import subprocess
import sys
import tempfile
from unittest.mock import MagicMock

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import linmdp_envs as le
from linmdp_agents import run
from linmdp_baselines import A2C, DQN, PPO, networks
from reference import frequencies_match, uniform_policy
from stand_ins import Counter

every_baseline = pytest.mark.parametrize("make", [PPO, A2C, DQN])


@every_baseline
@pytest.mark.parametrize("episodes", [1, 8, 13])
@pytest.mark.parametrize("wrapped", [False, True])
def test_the_real_class_learns_once_for_exactly_the_budget(make, episodes, wrapped, env, models):
    counted = Counter(env)
    result = run(make(episodes_per_update=4), counted if wrapped else env, episodes)
    (model,) = models
    assert type(model) is getattr(sb3, make.__name__)
    assert model.gamma == 1
    assert model.n_envs == (1 if wrapped else min(4, episodes))
    assert result.steps == 3 * episodes and counted.steps == wrapped * result.steps
    assert model.num_timesteps == 3 * min(episodes, 12)
    assert result.deployed_at.tolist() == list(range(0, episodes, 4))
    if episodes == 8:
        assert model._n_updates == 2 * {PPO: 10, A2C: 1, DQN: 12}[make]


@every_baseline
def test_the_actions_taken_follow_the_policies_that_are_scored(make, env):
    mdp, played = env.unwrapped.mdp, []
    agent = make(learning_rate=0.01, episodes_per_update=50)
    result = run(agent, env, 1000, watch=lambda policy, _: played.append(policy))
    counts = np.zeros(mdp.shape)
    np.add.at(counts, (result.data.step, result.data.state, result.data.action), 1)
    scored = le.occupancy(mdp, le.Mixture(played))
    assert frequencies_match(counts, scored / 3)
    assert not frequencies_match(counts, le.occupancy(mdp, uniform_policy(mdp)) / 3)
    assert result.values[result.deployed_at] == pytest.approx(
        [le.evaluate(mdp, policy) for policy in played]
    )


class Dropping(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, space.shape[0])
        self.dropout = torch.nn.Dropout(0.7)

    def forward(self, observations):
        return self.dropout(observations)


@every_baseline
@pytest.mark.parametrize("tabulated", [True, False])
def test_the_recommended_policy_is_sb3s_own_prediction(make, tabulated, env, models, monkeypatch):
    monkeypatch.setattr(networks, "_MOST_TABULATED", 10**7 * tabulated)
    options = {"policy_kwargs": {"features_extractor_class": Dropping}}
    policy = run(make(1e-4, episodes_per_update=4, options=options), env, 12).policy
    shown, states = networks.Inputs(env.unwrapped.feature_map), np.arange(6)
    for h in range(3):
        actions, _ = models[0].policy.predict(shown(h, states), deterministic=True)
        np.testing.assert_array_equal(policy.probabilities(h, states), np.eye(3)[actions])
    assert options == {"policy_kwargs": {"features_extractor_class": Dropping}}


@every_baseline
def test_it_learns(make, env):
    mdp = env.unwrapped.mdp
    gap = run(make(), env, 400).gap
    assert gap < 0.2 * (le.solve(mdp).value - le.evaluate(mdp, uniform_policy(mdp)))


@every_baseline
@pytest.mark.parametrize("monte_carlo", [False, True])
def test_the_unit_and_origin_of_rewards_change_nothing(make, monte_carlo, env):
    mdp = env.unwrapped.mdp
    changes = [(1, 0), (1, -0.5), (2000, -3000), (0.01, 1e4)]
    changed = [mdp.with_reward(scale * mdp.reward_table() + shift) for scale, shift in changes]
    task = {"monte_carlo": monte_carlo, "evaluation_episodes": 2}
    agent = make(episodes_per_update=4)
    first, *others = (run(agent, le.LinearMDPEnv(each), 32, **task) for each in changed)
    for other in others:
        np.testing.assert_array_equal(other.data.action, first.data.action)
        np.testing.assert_array_equal(other.policy.table, first.policy.table)


@every_baseline
def test_the_unit_of_features_changes_nothing(make, env):
    def played(unit):
        features = env.unwrapped.features
        return run(make(episodes_per_update=4), env, 32, features=lambda o: unit * features(o))

    first, *others = map(played, (1, 0.01, 1e6))
    for other in others:
        assert other.values == pytest.approx(first.values, rel=1e-5)


def test_dqn_holds_epsilon_fixed_within_an_episode(env, models):
    class Watching(gym.Wrapper):
        def step(self, action):
            rates.extend(model.exploration_rate for model in models)
            return super().step(action)

    rates = []
    agent = DQN(episodes_per_update=1, exploration_fraction=0.5, final_epsilon=0)
    run(agent, Watching(env), 8, evaluation_env=env)
    assert rates == np.repeat([1, 0.75, 0.5, 0.25, 0, 0, 0, 0], 3).tolist()


def test_a_prefilled_buffer_opens_a_lock():
    env = gym.make("LinearCombinationLock-v0", horizon=4)
    log = le.generate_dataset(env, "occupancy", 300)
    with_log, without = (run(DQN(prefill=p), env, 500, offline=log) for p in (True, False))
    assert with_log.gap < 0.01 and with_log.log_used
    assert without.gap > 0.5 and not without.log_used
    assert [DQN(prefill=True).traits.log, DQN().traits.log] == ["always", "never"]


@pytest.mark.parametrize("size", [7, 8])
@pytest.mark.parametrize("compact", [False, True])
def test_a_prefilled_buffer_serves_the_logs_own_tuples(size, compact, env, models):
    log, features = le.generate_dataset(env, "uniform", size), env.unwrapped.feature_map
    options = {
        "optimize_memory_usage": compact,
        "replay_buffer_kwargs": {"handle_timeout_termination": False},
    }
    played = run(DQN(prefill=True, options=options), env, 2, offline=log).data
    shown, (low, high) = networks.Inputs(features), env.unwrapped.mdp.reward_range
    tuples = [
        [*shown(h, [s])[0], a, (r - low) / (high - low), *shown(h + 1, [next_s])[0], h == 2]
        for part in (log, played)
        for h, s, a, r, next_s in zip(
            part.step, part.state, part.action, part.reward, part.next_state, strict=True
        )
    ]
    drawn = models[0].replay_buffer.sample(1000)
    columns = [drawn.observations, drawn.actions, drawn.rewards, drawn.next_observations]
    served = torch.cat([*columns, drawn.dones], dim=1).numpy()
    np.testing.assert_array_equal(np.unique(served, axis=0), np.unique(np.float32(tuples), axis=0))


def test_a_buffer_too_small_for_the_log_is_refused(env):
    log = le.generate_dataset(env, "uniform", 10)
    with pytest.raises(ValueError, match=r"buffer_size .* at least 30"):
        run(DQN(prefill=True, options={"buffer_size": 20}), env, 2, offline=log)


def test_tensorboard_gets_the_returns_as_they_were_paid(env, tmp_path, monkeypatch):
    writer = MagicMock()
    for module in (sb3.common.logger, sb3.common.utils):
        monkeypatch.setattr(module, "SummaryWriter", writer)
    mdp = env.unwrapped.mdp
    agent = PPO(episodes_per_update=4, options={"tensorboard_log": str(tmp_path)})
    result = run(agent, le.LinearMDPEnv(mdp.with_reward(50 * mdp.reward_table())), 8)
    writer.assert_called_once_with(log_dir=str(tmp_path / "PPO_1"))
    written = {call.args[0]: call.args[1] for call in writer().add_scalar.call_args_list}
    assert written["rollout/ep_rew_mean"] == pytest.approx(result.returns.mean())


@every_baseline
def test_it_plays_on_observations_and_leaves_nothing_behind(make, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    result = run(make(episodes_per_update=2), gym.make("LinearRichLock-v0", horizon=3), 6)
    assert not result.exact and result.steps == 18
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    assert not list(tmp_path.glob("SB3*")) and torch.distributions.Distribution._validate_args


def test_options_are_checked(env):
    assert run(DQN(episodes_per_update=2.0, batch_size=1e1), env, 4).deployments == 2
    with pytest.raises(ValueError, match="n_epochs must be"):
        PPO(n_epochs=0)
    with pytest.raises(ValueError, match="cannot set n_steps"):
        run(PPO(options={"n_steps": 8}), env, 4)
    with pytest.raises(ValueError, match="options has tau, which PPO does not take"):
        run(PPO(options={"tau": 0.5}), env, 4)


def test_without_torch_the_core_works_and_a_baseline_names_the_extra():
    program = """if True:
        import sys
        sys.modules["torch"] = sys.modules["stable_baselines3"] = None
        import gymnasium as gym, linmdp_agents as agents, linmdp_baselines
        agents.run(agents.HyQ(), gym.make("LinearMDP-v0"), 2)
        linmdp_baselines.PPO()
    """
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ImportError: PPO needs the extra linmdp[sb3]" in error
