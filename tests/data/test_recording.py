"""Logs that are played on an environment, or taken from a replay buffer."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import linmdp_agents as la
import linmdp_envs as le
from linmdp_envs.data.bundled import regenerated
from linmdp_envs.policies import as_policy

CONTINUES, ENDED, TIMED_OUT = le.Outcome.CONTINUES, le.Outcome.ENDED, le.Outcome.TIMED_OUT


class Corridor(gym.Env):
    """Actions -1, 0 and 1 move along cells 0 to 3. The last one pays, and ends the episode."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict({"cell": spaces.Discrete(4), "far": spaces.Box(0, 3, (1,))})

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.shown()

    def step(self, action):
        self.cell += action
        assert self.cell >= 0
        observation, info = self.shown()
        return observation, float(self.cell == 3), self.cell == 3, False, info

    def shown(self):
        observation = {"cell": self.cell, "far": np.array([3 - self.cell], np.float32)}
        return observation, {"action_mask": np.array([self.cell > 0, True, True])}


@pytest.fixture
def corridor():
    return gym.wrappers.TimeLimit(Corridor(), 5)


def test_a_log_keeps_masks_first_action_endings_and_propensities(corridor, assert_same):
    log = le.generate_dataset(corridor, "uniform", 60)
    cell, following = log.state[:, :4].argmax(axis=1), log.next_state[:, :4].argmax(axis=1)
    assert log.action_names == ("-1", "0", "1") and log.episode[-1] == 59
    np.testing.assert_array_equal(following - cell, log.action - 1)
    np.testing.assert_allclose(log.propensity, np.where(cell == 0, 1 / 2, 1 / 3))
    expected = np.select([following == 3, log.step == 4], [ENDED, TIMED_OUT], CONTINUES)
    np.testing.assert_array_equal(log.outcome, expected)
    assert set(expected) == {ENDED, TIMED_OUT, CONTINUES}
    assert_same(log, le.generate_dataset(corridor, "uniform", 60))
    assert log.action.tolist() != le.generate_dataset(corridor, "uniform", 60, 1).action.tolist()


def test_a_rule_sees_observations_and_its_stated_chances_are_propensities(corridor):
    log = le.generate_dataset(corridor, lambda x: 1 if x["far"][0] > 1 else -1, 1)
    assert (log.action - 1).tolist() == [1, 1, -1, 1, -1] and log.propensity is None
    log = le.generate_dataset(gym.make("CartPole-v1"), lambda x: [0.9, 0.1], 100, noise=0.5)
    np.testing.assert_allclose(log.propensity, np.where(log.action, 0.3, 0.7))
    assert log.action.mean() == pytest.approx(0.3, abs=0.04)


def test_a_rule_that_samples_the_action_space_is_seeded(assert_same):
    env = gym.make("CartPole-v1")
    assert_same(*(le.generate_dataset(env, lambda _: env.action_space.sample(), 3) for _ in "ab"))


def test_predict_gets_its_state_and_the_masks(corridor):
    class Counting:
        def predict(self, observation, state, episode_start, deterministic, action_masks):
            assert deterministic and episode_start[0] == (state is None)
            assert action_masks[0] == (observation["cell"] > 0)
            return np.array((state or 0) % 2), (state or 0) + 1

    assert (le.generate_dataset(corridor, Counting(), 2).action - 1).tolist() == [0, 1, 0, 1, 0] * 2


def test_a_mixture_keeps_its_member_for_an_episode():
    mixture = le.Mixture([np.zeros(16, int), np.full(16, 2)])
    log = le.generate_dataset(gym.make("FrozenLake-v1"), mixture, 20)
    assert {tuple(set(log.action[log.episode == k])) for k in range(20)} == {(0,), (2,)}
    assert log.propensity is None


@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearContinuousMDP-v0", "LinearRichLock-v0"])
@pytest.mark.parametrize("wrap", [gym.Wrapper, le.FeatureObservation])
def test_a_rule_on_our_environments_gives_a_log_of_the_model(env_id, wrap):
    env = gym.make(env_id, horizon=3)
    log = le.generate_dataset(wrap(env), lambda observation: 1, 20, noise=0.5)
    drawn = le.generate_dataset(env, "uniform", 20, mode="trajectories")
    assert log.model_shape == drawn.model_shape
    assert log.for_agent(env).state.shape == drawn.for_agent(env).state.shape
    np.testing.assert_array_equal(log.outcome, drawn.outcome)
    le.Dataset.from_transitions(log.transitions, env)  # It passes the test against the model.


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Corridor(), {}, "no time limit"),
        (gym.make("Pendulum-v1"), {}, "discrete actions"),
        (None, {"behaviour": None}, "'uniform', a function"),
        (None, {"behaviour": "expert"}, "has no model"),
        (None, {"transfer": 3}, "need a model"),
        (None, {"size": 10**12}, "would need about"),
        (None, {"noise": 2}, "noise must be"),
        *(
            (None, {"behaviour": lambda _, x=x: x}, "must return an action from 0 to 1")
            for x in (None, 2, 0.5, "left", [3.0, 1.0], (1, None), np.nan, {})
        ),
    ],
)
def test_what_cannot_be_recorded(env, options, message):
    with pytest.raises(ValueError, match=message):
        le.generate_dataset(env or gym.make("CartPole-v1"), **{"behaviour": "uniform"} | options)


def test_an_observation_must_be_a_vector(corridor):
    corridor.observation_space = spaces.Dict({"words": spaces.Sequence(spaces.Discrete(2))})
    with pytest.raises(ValueError, match=r"observation\['words'\] is a Sequence"):
        le.generate_dataset(corridor, "uniform")


@pytest.mark.parametrize(
    ("name", "mean"), [("cart-pole", 52), ("mountain-car", -193), ("acrobot", -236)]
)
def test_bundled_recordings_match_their_recipes(name, mean):
    stored, fresh = le.load_dataset(f"{name}/mediocre-v0"), regenerated(f"{name}/mediocre-v0")
    assert round(stored.reward.sum() / (stored.episode[-1] + 1)) == mean
    assert len(stored.for_agent(gym.make(stored.origin.id))) == len(fresh)
    for column in ("state", "action", "reward", "next_state", "outcome", "propensity"):
        np.testing.assert_allclose(getattr(stored, column), getattr(fresh, column), atol=1e-3)


def test_a_table_of_rows_is_recorded_in_the_environments_own_actions():
    lake, rows = gym.make("FrozenLake-v1", max_episode_steps=3), pd.DataFrame({"state": range(16)})
    assert set(le.generate_dataset(lake, as_policy(rows.assign(action=2)), 2).action) == {2}
    from_one = gym.wrappers.TransformAction(lake, lambda a: a - 1, gym.spaces.Discrete(4, start=1))
    log = le.generate_dataset(from_one, rows.assign(action=2), 2)
    assert set(log.to_frame()["action"]) == {"2"}
    with pytest.raises(ValueError, match="which numbers"):
        le.generate_dataset(
            lake, as_policy(rows.assign(action=["left", "down", "right", "up"] * 4))
        )


def test_a_log_of_a_table_serves_on_the_environment_itself():
    lake = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=10)
    log = le.generate_dataset(le.from_gymnasium(lake), "noisy-expert", 99, 0, "trajectories")
    there = log.on(lake)
    assert len(there) == (log.state < 16).sum() and there.reward.sum() == log.reward.sum()
    for s, a, outcome in zip(there.state, there.action, there.outcome, strict=True):
        assert lake.unwrapped.P[s][a][0][3] == (outcome == ENDED)
    assert la.run(la.FQI(), lake, offline=log, evaluation_episodes=2).value == 1
    with pytest.raises(ValueError, match="another environment"):
        log.on(gym.make("FrozenLake-v1"))
    assert len(log.on(gym.make("FrozenLake-v1"), approximate=True)) == len(there)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0"])
def test_an_episode_that_the_budget_cut_goes_on(env_id, tmp_path):
    env = gym.make(env_id)
    data = la.run(la.UniformExplorer(), env, steps=55, evaluation_episodes=2).data
    assert len(data) == 55 and data.outcome[-1] == CONTINUES
    for name in ("log.npz", "log.csv"):
        data.save(tmp_path / name)
        both = le.load_dataset(tmp_path / name, env).join(data)
        np.testing.assert_array_equal(both.for_agent(env).outcome, np.tile(data.outcome, 2))
        assert both.episode[55] == both.episode[54] + 1 and not both.has_whole_episodes(200)


@pytest.mark.parametrize("agent", [la.FQI(stationary=True), la.FQI(gamma=0.9)], ids=str)
def test_pooled_steps_learn_from_rows_beyond_the_horizon(agent):
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    moves = iter([0] * 10 + [1, 1, 2, 2, 1, 2])  # It waits, and then walks to the goal.
    log = le.generate_dataset(lake, lambda _: next(moves), 1)
    options = {"offline": log, "horizon": 6, "evaluation_episodes": 2}
    assert la.run(agent, lake, **options).policy.probabilities(5, np.array([14]))[0, 2] == 1
    with pytest.raises(ValueError, match="column 'step'"):
        la.run(la.FQI(stationary=False), lake, **options)


class Watched(gym.Wrapper):
    """Keeps every step, as (h, s, a, s', outcome)."""

    def __init__(self, env):
        super().__init__(env)
        self.rows = []

    def reset(self, **options):
        self.h, (self.seen, info) = 0, self.env.reset(**options)
        return self.seen, info

    def step(self, action):
        seen, _, ended, cut, _ = step = self.env.step(action)
        self.rows.append((self.h, self.seen, action, seen, ENDED if ended else TIMED_OUT * cut))
        self.h, self.seen = self.h + 1, seen
        return step


@pytest.mark.parametrize("size", [1000, 150])
@pytest.mark.parametrize("frugal", [False, True])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_a_replay_buffer_gives_the_steps_that_were_played(env_id, frugal, size):
    sb3 = pytest.importorskip("stable_baselines3")
    envs = [Watched(gym.make(env_id, max_episode_steps=15)) for _ in range(2)]
    model = sb3.DQN(
        "MlpPolicy",
        sb3.common.vec_env.DummyVecEnv([lambda x=x: x for x in envs]),
        buffer_size=size,
        learning_starts=10**6,
        optimize_memory_usage=frugal,
        replay_buffer_kwargs={"handle_timeout_termination": not frugal},
        seed=0,
    ).learn(400)
    log, played = le.Dataset.from_replay_buffer(model.replay_buffer, envs[0].env), []
    for env in envs:
        rows = env.rows[-size // 2 :]
        starts = [at for at, row in enumerate(rows) if row[0] == 0 and (at or size > 400)]
        played += rows[starts[0] :]
    step, state, action, following, outcome = map(np.array, zip(*played, strict=True))
    for ours, theirs in ((log.step, step), (log.state, state), (log.action, action)):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(log.has_next, (outcome == CONTINUES) | (not frugal))
    np.testing.assert_array_equal(log.next_state[log.has_next], following[log.has_next])
    told = (step < 14) | (not frugal)
    np.testing.assert_array_equal(log.outcome, np.where(told, outcome, TIMED_OUT))
    if frugal:
        with pytest.raises(ValueError, match="pass env"):
            le.Dataset.from_replay_buffer(model.replay_buffer)


def test_a_model_and_its_buffer_on_dict_observations_and_on_our_environments():
    sb3 = pytest.importorskip("stable_baselines3")
    lake, ours = gym.make("FrozenLake-v1"), gym.make("LinearMDP-v0", horizon=3)
    space = spaces.Dict({"cell": lake.observation_space})
    keyed = gym.wrappers.TransformObservation(lake, lambda x: {"cell": x}, space)
    for env, shape in ((keyed, (16,)), (ours, ()), (le.FeatureObservation(ours), ())):
        kind = "MultiInputPolicy" if env is keyed else "MlpPolicy"
        model = sb3.DQN(kind, env, buffer_size=99, learning_starts=99, seed=0).learn(60)
        log = le.Dataset.from_replay_buffer(model.replay_buffer, env)
        both = log.join(le.generate_dataset(env, model, 2))
        assert log.state.shape == (60, *shape) and both.episode[-1] == log.episode[-1] + 2
    with pytest.raises(ValueError, match="replay_buffer, got DQN"):
        le.Dataset.from_replay_buffer(model)
