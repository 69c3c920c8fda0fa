import pickle

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
from gymnasium import wrappers
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents import run
from linmdp_baselines import SB3, as_policy
from reference import frequencies_match, uniform_policy
from stand_ins import Counter

SHORT = {
    sb3.PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 2},
    sb3.DQN: {"learning_starts": 0, "exploration_final_eps": 0.3, "buffer_size": 100},
    sb3_contrib.QRDQN: {"learning_starts": 0, "exploration_final_eps": 0.3, "buffer_size": 100},
    sb3_contrib.TRPO: {"n_steps": 16, "batch_size": 16},
    sb3_contrib.ARS: {"n_delta": 2, "zero_policy": False},
}


def trained(algorithm, env, policy="MlpPolicy"):
    model = algorithm(policy, env, learning_rate=0.01, seed=0, **SHORT[algorithm])
    model.set_logger(Logger(None, []))
    return model.learn(32)


def assert_acts_as(policy, model, env, show=lambda observation: observation):
    """`env` is played by `predict`, as a user would, and the policy asked about its true states."""
    core = env.unwrapped
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for h in range(core.mdp.horizon):
            action = int(model.predict(show(observation), deterministic=True)[0])
            assert policy.probabilities(h, np.array([core.state]))[0, action] == 1
            observation, *_ = env.step(action)


@pytest.mark.parametrize("algorithm", SHORT)
def test_a_trained_models_policy_acts_as_it_does(algorithm, env):
    shown = le.FeatureObservation(env)
    model = trained(algorithm, shown)
    assert_acts_as(as_policy(model, env), model, shown)
    assert_acts_as(as_policy(model, shown), model, shown)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN])
def test_a_model_may_be_stochastic_and_observe_plain_states(algorithm, env):
    model = trained(algorithm, env)
    assert_acts_as(as_policy(model, env), model, env)
    actions = [int(model.predict(np.array([1, 4]))[0]) for _ in range(600)]
    counts, state = np.bincount(actions, minlength=3), np.array([4])
    assert frequencies_match(counts, as_policy(model, env, False).probabilities(1, state)[0])
    assert not frequencies_match(counts, as_policy(model, env).probabilities(1, state)[0])


def test_the_policy_outlives_further_training_and_saving(env, tmp_path):
    model, mdp = trained(sb3.PPO, le.FeatureObservation(env)), env.unwrapped.mdp
    model.save(tmp_path / "model")
    policy = as_policy(model, env, deterministic=False)
    model.learn(32)
    value = le.evaluate(mdp, as_policy(sb3.PPO.load(tmp_path / "model"), env, False))
    assert le.evaluate(mdp, policy) == value != le.evaluate(mdp, as_policy(model, env, False))


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN, sb3_contrib.QRDQN])
def test_normalised_observations_are_applied_or_asked_for(algorithm, env, tmp_path):
    shown = le.FeatureObservation(env)
    normaliser = VecNormalize(DummyVecEnv([lambda: shown]))
    model = trained(algorithm, normaliser)
    assert_acts_as(as_policy(model, env), model, shown, normaliser.normalize_obs)
    model.save(tmp_path / "model")
    normaliser.save(tmp_path / "statistics")
    restored = VecNormalize.load(tmp_path / "statistics", DummyVecEnv([lambda: shown]))
    policy = as_policy(algorithm.load(tmp_path / "model", restored), env)
    assert_acts_as(policy, model, shown, normaliser.normalize_obs)
    anew = VecNormalize(DummyVecEnv([lambda: shown]))
    with pytest.raises(ValueError, match="has seen no observation"):
        as_policy(algorithm.load(tmp_path / "model", anew), env)


def with_features():
    return le.FeatureObservation(gym.make("LinearMDP-v0", n_states=6, dim=3, horizon=3))


TASKS = {
    "ours": with_features,
    "CartPole": lambda: gym.make("CartPole-v1"),
    "MountainCar": lambda: gym.make("MountainCar-v0"),
    "continuous": lambda: gym.make("LinearContinuousMDP-v0"),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN])
def test_a_loaded_model_is_accepted_only_if_it_had_no_vecnormalize(algorithm, task, tmp_path):
    """This rests on private attributes of SB3, and fails if they change."""
    make = TASKS[task]
    trained(algorithm, VecNormalize(DummyVecEnv([make]))).save(tmp_path / "normalised")
    (plain := trained(algorithm, make())).save(tmp_path / "plain")
    for arguments in ({}, {"env": make()}, {"env": make(), "force_reset": False}):
        with pytest.raises(ValueError, match="VecNormalize.load"):
            as_policy(algorithm.load(tmp_path / "normalised", **arguments), make())
    as_policy(plain, make())
    as_policy(algorithm.load(tmp_path / "plain"), make())
    loaded = algorithm.load(tmp_path / "plain", make())
    if algorithm is sb3.PPO or task == "ours":
        as_policy(loaded, make())
    else:  # Loading has left no trace either way.
        with pytest.raises(ValueError, match="vec_normalized=False"):
            as_policy(loaded, make())
        as_policy(loaded, make(), vec_normalized=False)


def test_a_checkpoint_in_mid_step_does_not_hide_its_vecnormalize(tmp_path):
    model = trained(sb3.DQN, VecNormalize(DummyVecEnv([with_features])))
    fresh = sb3.DQN("MlpPolicy", model.get_env(), buffer_size=50)
    fresh.set_logger(Logger(None, []))
    fresh.learn(8, CheckpointCallback(2, str(tmp_path)))
    paths = list(tmp_path.glob("*.zip"))
    assert len(paths) == 4
    for path in paths:
        with pytest.raises(ValueError, match="VecNormalize.load"):
            as_policy(sb3.DQN.load(path, with_features()), with_features())


def test_where_steps_are_as_large_as_normalising_a_loaded_model_is_asked_about(tmp_path):
    env = gym.make("LinearRichLock-v0", horizon=3, observation_noise=1.0)
    trained(sb3.DQN, VecNormalize(DummyVecEnv([lambda: env]))).save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize.load"):
        as_policy(sb3.DQN.load(tmp_path / "model"), env)


class Negated(gym.ObservationWrapper):
    def observation(self, observation):
        return -5 * observation


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.NormalizeObservation(le.FeatureObservation(env)),
        lambda env: Negated(wrappers.NormalizeObservation(Counter(le.FeatureObservation(env)))),
        lambda env: wrappers.ClipReward(Negated(wrappers.FlattenObservation(env)), 0, 0.1),
        lambda env: le.FeatureObservation(
            wrappers.TransformObservation(env, lambda x: x // [1, 2], None)
        ),
    ],
)
def test_observation_wrappers_are_applied_as_they_stand(wrap, env):
    shown, mdp = wrap(env), env.unwrapped.mdp
    model = trained(sb3.PPO, shown)
    policy = as_policy(model, shown)
    value = le.evaluate(mdp, as_policy(model, shown, deterministic=False))
    shown.set_wrapper_attr("update_running_mean", False)
    assert_acts_as(policy, model, shown)
    assert le.evaluate(mdp, as_policy(model, shown, deterministic=False)) == value
    with pytest.raises(ValueError, match="trained under an ObservationWrapper"):
        as_policy(model, env)


def test_a_wrapper_may_show_dicts(env):
    space = gym.spaces.Dict(h=gym.spaces.Discrete(4), s=gym.spaces.Discrete(6))
    shown = wrappers.TransformObservation(env, lambda x: {"h": x[0], "s": 5 - x[1]}, space)
    model = trained(sb3.PPO, shown, "MultiInputPolicy")
    assert_acts_as(as_policy(model, shown), model, shown)


class Peeking(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * self.unwrapped.state


class Smoothing(gym.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean = (self.mean + observation) / 2
        return self.mean


class Blurring(gym.Wrapper):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation / 2, *rest


@pytest.mark.parametrize(
    "wrap",
    [
        Peeking,
        Smoothing,
        Blurring,
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.DelayObservation(env, 1),
        lambda env: wrappers.TimeAwareObservation(wrappers.TimeLimit(env, 3)),
        lambda env: wrappers.TransformObservation(env, lambda x: x + np.random.rand(), None),
        lambda env: wrappers.TransformAction(env, lambda a: 2 - a, env.action_space),
        lambda env: wrappers.StickyAction(env, 0.1),
    ],
)
def test_a_wrapper_that_is_no_function_of_one_observation_is_refused(wrap, env):
    shown = wrap(le.FeatureObservation(env))
    with pytest.raises(ValueError, match=f"{type(shown).__name__} is not a fixed function"):
        as_policy(sb3.PPO("MlpPolicy", shown), shown)


def test_what_a_model_was_trained_under_is_not_dropped(env, tmp_path):
    vector = VecMonitor(DummyVecEnv([with_features]))
    as_policy(trained(sb3.PPO, vector), with_features())
    with pytest.raises(ValueError, match="trained under VecFrameStack"):
        as_policy(trained(sb3.PPO, VecFrameStack(vector, 2)), with_features())
    mirrored = wrappers.TransformAction(env, lambda a: 2 - a, env.action_space)
    with pytest.raises(ValueError, match="trained under an ActionWrapper"):
        as_policy(trained(sb3.PPO, mirrored), env)
    trained(sb3.PPO, wrappers.NormalizeObservation(with_features())).save(tmp_path / "model")
    loaded = sb3.PPO.load(tmp_path / "model")
    with pytest.raises(ValueError, match="trained on what env shows"):
        as_policy(loaded, with_features())
    with pytest.raises(ValueError, match="has seen no observation"):
        as_policy(loaded, wrappers.NormalizeObservation(with_features()))


@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearContinuousMDP-v0", "CartPole-v1"])
def test_the_policy_predicts_as_the_model_does(env_id):
    model = trained(sb3.PPO, env := gym.make(env_id))
    returns = []
    for player in (model, as_policy(model, env)):
        env.reset(seed=0)
        returns.append(evaluate_policy(player, env, 5, return_episode_rewards=True))
    assert returns[0] == returns[1]


def test_a_policy_of_numbered_states_is_saved_as_a_table(env, tmp_path):
    policy = as_policy(trained(sb3.PPO, le.FeatureObservation(env)), env, deterministic=False)
    policy.save(tmp_path / "policy.npz")
    mdp = env.unwrapped.mdp
    assert le.evaluate(mdp, la.load_policy(tmp_path / "policy.npz")) == le.evaluate(mdp, policy)


def test_a_model_of_a_foreign_environment_takes_its_observations():
    env = gym.make("CartPole-v1")
    model = trained(sb3.PPO, env)
    observations = np.random.default_rng(0).normal(size=(20, 4))
    actions, _ = model.predict(observations, deterministic=True)
    assert (as_policy(model, env).probabilities(0, observations) == np.eye(2)[actions]).all()


def test_a_model_of_a_gymnasium_lake_is_scored_on_its_table():
    lake = gym.make("FrozenLake-v1")
    model, converted = trained(sb3.PPO, lake), le.from_gymnasium(lake)
    actions, _ = model.predict(np.arange(16), deterministic=True)
    value = le.evaluate(converted.mdp, np.tile(np.append(actions, 0), (100, 1)))
    for env in (lake, converted):
        policy = as_policy(model, env)
        assert (policy.probabilities(0, np.arange(16)) == np.eye(4)[actions]).all()
        assert le.evaluate(converted.mdp, policy) == value


def test_a_model_may_observe_dicts():
    pole = gym.make("CartPole-v1")
    space = gym.spaces.Dict(x=pole.observation_space, side=gym.spaces.Discrete(2))
    env = gym.wrappers.TransformObservation(pole, lambda x: {"x": x, "side": int(x[0] > 0)}, space)
    space.seed(0)
    model = trained(sb3.PPO, env, "MultiInputPolicy")
    observations = [space.sample() for _ in range(8)]
    actions = [model.predict(observation, deterministic=True)[0] for observation in observations]
    for batch in (observations, np.array([gym.spaces.flatten(space, o) for o in observations])):
        assert (as_policy(model, env).probabilities(0, batch) == np.eye(2)[actions]).all()


def test_a_model_that_cannot_be_scored_here_is_refused(env):
    with pytest.raises(ValueError, match=r"RecurrentPPO .* recurrent"):
        as_policy(sb3_contrib.RecurrentPPO("MlpLstmPolicy", le.FeatureObservation(env)), env)
    longer = gym.make("LinearMDP-v0", n_states=6, n_actions=3, dim=3, horizon=4)
    with pytest.raises(ValueError, match="the model observes"):
        as_policy(sb3.PPO("MlpPolicy", le.FeatureObservation(env)), longer)


@pytest.mark.parametrize("algorithm", [sb3_contrib.TRPO, "QRDQN"])
def test_other_classes_learn_and_play_what_is_scored(algorithm, env, models):
    mdp, played = env.unwrapped.mdp, []
    options = {"policy_kwargs": {"n_quantiles": 8}} if algorithm == "QRDQN" else {}
    result = run(SB3(algorithm, 8, options), env, 400, watch=lambda p, _: played.append(p))
    assert type(models[0]).__module__.startswith("sb3_contrib") and result.episodes == 400
    counts = np.zeros(mdp.shape)
    np.add.at(counts, (result.data.step, result.data.state, result.data.action), 1)
    assert frequencies_match(counts, le.occupancy(mdp, le.Mixture(played)) / 3)
    assert result.gap < 0.25 * (le.solve(mdp).value - le.evaluate(mdp, uniform_policy(mdp)))


def test_a_subclass_may_pass_its_arguments_on(env, models):
    class Mine(sb3.PPO):
        def __init__(self, *args, note, **kwargs):
            super().__init__(*args, **kwargs)
            self.note = note

    run(SB3(Mine, 4, {"note": "mine", "n_epochs": 1}), env, 8)
    assert (models[0].note, models[0]._n_updates) == ("mine", 2)


class Boltzmann(sb3.DQN):
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        values = self.q_net(self.policy.obs_to_tensor(observation)[0])
        return values.softmax(dim=1).multinomial(1).numpy().ravel(), state


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": Boltzmann}, "Boltzmann .* explores in a way of its own"),
        ({"algorithm": "RecurrentPPO"}, "RecurrentPPO .* recurrent"),
        ({"algorithm": "ARS"}, "ARS .* as_policy"),
        ({"algorithm": sb3.DDPG}, "DDPG .* continuous"),
        ({"algorithm": "Rainbow"}, "has a class 'Rainbow'"),
        ({"algorithm": dict}, "must be a class of SB3"),
        ({"algorithm": "TRPO", "prefill": True}, "TRPO is on-policy"),
        ({"algorithm": "QRDQN", "final_epsilon": 2}, "final_epsilon"),
    ],
)
def test_what_the_loop_cannot_score_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        SB3(**arguments)


def test_a_policy_of_vector_states_says_to_pickle_it_and_can_be(tmp_path):
    env = gym.make("CartPole-v1")
    policy = as_policy(trained(sb3.PPO, VecNormalize(DummyVecEnv([lambda: env]))), env, False)
    with pytest.raises(ValueError, match="pickle"):
        policy.save(tmp_path / "policy.npz")
    states, twin = np.eye(4), pickle.loads(pickle.dumps(policy))
    np.testing.assert_array_equal(twin.probabilities(0, states), policy.probabilities(0, states))
