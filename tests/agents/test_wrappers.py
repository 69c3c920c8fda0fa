"""Scores under a user's wrappers. Those that change every episode are in test_guarantees.py."""

import itertools
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import linmdp_envs as le
from linmdp_agents import FQI, LSVIUCB, HyQ, run
from linmdp_envs.environments.wrapping import clock_of, suspect_wrappers
from stand_ins import Counter


def small(**arguments):
    return gym.make("LinearMDP-v0", n_states=20, dim=4, horizon=4, **arguments)


class Repaid(gym.Wrapper):
    """Pays 10 more where `when(env, action, reward)` holds after the step."""

    def __init__(self, env, when=lambda *_: False):
        super().__init__(env)
        self.when = when

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 10 * self.when(self.unwrapped, action, reward), *rest


class Logging(gym.Wrapper):
    def __init__(self, env, file):
        super().__init__(env)
        self.file, self.ids, self.lock = file, itertools.count(), threading.Lock()

    def step(self, action):
        print(next(self.ids), file=self.file)
        return super().step(action)


def test_an_unknown_watcher_gets_the_models_scores_but_not_as_exact_and_sees_only_the_run():
    bare, result = run(HyQ(), small(), 20), run(HyQ(), watched := Counter(small()), 20)
    assert bare.exact and not result.exact and "estimated" in repr(result)
    assert (result.value, result.gap) == (bare.value, bare.gap) and result.standard_error > 0
    np.testing.assert_array_equal(result.regret, bare.regret)
    assert watched.steps == result.steps == 80


def test_a_change_too_rare_to_be_met_gets_no_exact_score():
    transitions = [[[1 - 1e-9, 1e-9]] * 2, [[1, 0]] * 2]
    env = le.LinearMDPEnv(le.LinearMDP.from_tabular(transitions, [[0, 0], [0, 1]], [1, 0], 3))
    assert not run(HyQ(), Repaid(env, lambda env, action, reward: reward == 1), 3).exact


def test_known_watchers_keep_the_score_exact_and_see_only_the_run(tmp_path):
    monitor = pytest.importorskip("stable_baselines3.common.monitor")

    class Holding(wrappers.RecordEpisodeStatistics):
        numbers = (n for n in range(3))

    env = monitor.Monitor(Holding(wrappers.TimeLimit(small(), 4)), str(tmp_path / "log"))
    assert run(HyQ(), env, 5).exact and env.get_total_steps() == 20
    outer = monitor.Monitor(Counter(env.env), str(tmp_path / "outer"))
    assert not run(HyQ(), outer, 5).exact
    assert outer.get_total_steps() == outer.env.steps == 20
    env.close(), outer.close()


def test_a_method_of_the_users_makes_any_layer_suspect():
    class Resetting(wrappers.RecordEpisodeStatistics):
        def reset(self, **options):
            return super().reset(**options)

    class Monitor(Counter):
        pass

    assert suspect_wrappers(Monitor(Resetting(small()))) == ("Monitor", "Resetting")
    env = small()
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step(action)
    assert not run(HyQ(), env, 3).exact


@pytest.mark.parametrize("make", [small, lambda: gym.make("FrozenLake-v1", max_episode_steps=4)])
def test_a_wrapper_that_cannot_be_copied_runs_and_sees_the_run_first(make, tmp_path):
    with (tmp_path / "log").open("w") as file:
        env = Logging(make(), file)
        result = run(LSVIUCB(), env, 5, evaluation_episodes=3)
        assert result.value == run(LSVIUCB(), make(), 5, evaluation_episodes=3).value
        assert next(env.ids) > result.steps
        env = Logging(make(), file)
        result = run(LSVIUCB(), env, 5, evaluation_episodes=3, evaluation_env=make())
        assert next(env.ids) == result.steps


def test_a_wrapper_that_cannot_be_copied_is_still_audited(tmp_path):
    log = le.generate_dataset(small(), "uniform", 20)
    with (tmp_path / "log").open("w") as file, pytest.raises(ValueError, match="changes rewards"):
        run(FQI(), Logging(Repaid(small(), lambda *_: True), file), offline=log)


def test_later_settings_of_an_ezpickle_count():
    class Rebuilt(Repaid, gym.utils.EzPickle):
        def __init__(self, env):
            Repaid.__init__(self, env)
            gym.utils.EzPickle.__init__(self, env)

    env, log = Rebuilt(small()), le.generate_dataset(small(), "uniform", 20)
    env.when = lambda *_: True
    with pytest.raises(ValueError, match="changes rewards"):
        run(FQI(), env, offline=log)
    assert run(HyQ(), env, 2, monte_carlo=True, evaluation_episodes=2).value > 40


@pytest.mark.parametrize("env_id", ["LinearCombinationLock-v0", "LinearRichLock-v0"])
def test_a_change_that_only_the_best_policy_meets_is_refused(env_id):
    env = Repaid(gym.make(env_id, horizon=8), lambda env, action, reward: reward == 1)
    with pytest.raises(ValueError, match="changes rewards"):
        run(HyQ(), env, 1)


def test_a_change_that_only_the_recommended_policy_meets_is_refused():
    class Stubborn:
        def learn(self, loop):
            loop.deploy(le.UniformPolicy(5), loop.remaining)
            return np.zeros((12, 20), int)

    env, actions = gym.make("LinearMDP-v0", n_states=20, dim=4, horizon=12), []
    env = Repaid(env, lambda env, action, reward: actions.append(action) or not any(actions[-12:]))
    actions.append(1)
    with pytest.raises(ValueError, match="changes rewards"):
        run(Stubborn(), env, 1)


@pytest.mark.parametrize(
    ("twin", "difference"),
    [
        (lambda: small(instance=1), "model"),
        (lambda: small(max_episode_steps=3), "time limit"),
        (lambda: wrappers.ClipReward(small(), 0, 1), "wrappers"),
    ],
)
def test_an_evaluation_environment_is_a_twin(twin, difference):
    with pytest.raises(ValueError, match=f"differs in its {difference}"):
        run(HyQ(), Counter(small()), 3, evaluation_env=twin())


def test_gymnasium_keeps_a_time_limit_where_we_read_it():
    assert clock_of(wrappers.TimeLimit(le.LinearMDPEnv(small().unwrapped.mdp), 3)) == 3
