"""Agents cannot see the truth, and a score is exact or says that it is not."""

import copy
import gc
import pickle
import types
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import linmdp_envs as le
from linmdp_agents import FQI, LSVIUCB, HyQ, LayerwiseDesign, RewardFreeAgent, run
from linmdp_agents.loop.meter import Meter
from linmdp_envs.models.dynamics import Dynamics
from linmdp_envs.models.simulator import Simulator
from linmdp_envs.suite.rich_lock import HadamardSensor
from stand_ins import Scripted, step_through

TRUTH = (le.LinearMDP, le.LinearMDPEnv, le.Dataset, Dynamics, Simulator, HadamardSensor)


def everything_behind(root):
    """Through attributes, containers, closures and arrays' bases, but not the private meter."""
    found, pending = {}, [root]
    while pending:
        thing = pending.pop()
        if id(thing) in found or isinstance(thing, type | types.ModuleType | Meter):
            continue
        found[id(thing)] = thing
        if isinstance(thing, types.FunctionType):
            pending += [thing.__closure__, thing.__defaults__]
        else:
            pending += [*gc.get_referents(thing), getattr(thing, "base", None)]
    return list(found.values())


@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearLock-v0", "LinearRichLock-v0"])
def test_a_spy_finds_no_way_to_the_model(env_id):
    env, loot = gym.make(env_id), []
    mdp, log = env.unwrapped.mdp, le.generate_dataset(env, "uniform", 5)
    uniform = le.UniformPolicy(mdp.n_actions)

    def spy(loop):
        assert loop.env.unwrapped is loop.env
        assert loop.env.spec is None
        loot.extend([loop, loop.deploy, loop.env.step, loop.deploy(uniform, 2), loop.env.reset()])
        copies = [copy.deepcopy(loop), pickle.loads(pickle.dumps(loop)), copy.copy(loop.env)]
        for holder in (loop, loop.env):
            assert [x for x, y in vars(holder).items() if isinstance(y, Meter)] == ["_meter"]
        assert not any(hasattr(twin, "_meter") for twin in copies)
        loot.extend(copies)
        loot.extend(everything_behind(loot))
        return uniform

    run(Scripted(spy), env, 2, offline=log)
    assert not [thing for thing in loot if isinstance(thing, TRUTH)]
    secrets = [mdp.dynamics.right, mdp.dynamics.chances, mdp.mean_rewards, mdp.initial, log.nu]
    arrays = [thing for thing in loot if isinstance(thing, np.ndarray)]
    assert not any(np.shares_memory(x, secret) for x in arrays for secret in secrets)
    # The same search does find it behind an environment, or behind a log.
    for root in (lambda: env, log):
        assert any(thing is mdp for thing in everything_behind(root))


def test_latent_states_are_withheld():
    env = gym.make("LinearRichLock-v0", horizon=3)

    def spy(loop):
        played = loop.deploy(le.UniformPolicy(10), 4)
        for states in (
            loop.offline.state,
            loop.offline.next_state,
            played.state,
            played.next_state,
        ):
            assert states.shape[1:] == (8,)
        assert loop.features.n_states is None
        with pytest.raises(ValueError, match="cannot be a table"):
            loop.announce(np.zeros((3, 3), int))
        return le.UniformPolicy(10)

    run(Scripted(spy), env, 4, offline=le.generate_dataset(env, "occupancy", 5))


def test_reward_free_agents_see_no_reward_by_any_door():
    class Spy(RewardFreeAgent):
        def learn(self, loop):
            assert loop.offline.reward is None
            assert loop.deploy(le.UniformPolicy(5)).reward is None
            assert loop.reward_range == (0, 0)
            loop.env.reset()
            assert [loop.env.step(0)[1] for _ in range(10)] == [0] * 10
            return le.greedy

    env = gym.make("LinearMDP-v0")
    result = run(Spy(), env, 2, offline=le.generate_dataset(env, "uniform", 5))
    assert result.reward_given
    mdp = env.unwrapped.mdp
    assert result.value == pytest.approx(le.evaluate(mdp, le.greedy(mdp.reward_table())))


class Doubled(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 2 * reward, *rest


class Teleporting(gym.Wrapper):
    def step(self, action):
        self.unwrapped.state = 0
        return super().step(action)


class Skipping(gym.Wrapper):
    def step(self, action):
        super().step(action)
        return super().step(action)


class Renumbered(gym.Wrapper):
    def step(self, action):
        observation, *rest = super().step(action)
        observation[1] = 99 - observation[1]
        return observation, *rest


class Choosy(gym.Wrapper):
    def reset(self, **options):
        while (start := super().reset(**options))[0][1] % 2:
            options = {}
        return start


class Swapping(gym.Wrapper):
    def reset(self, **options):
        self.unwrapped.mdp = gym.make("LinearMDP-v0", instance=1).unwrapped.mdp
        return super().reset(**options)


class Generous(le.LinearMDPEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


CHANGES = [
    ("rewards", lambda env: wrappers.TransformReward(env, lambda reward: 2 * reward)),
    ("rewards", Doubled),
    ("rewards", lambda env: Generous(env.unwrapped.mdp)),
    ("when episodes end", lambda env: wrappers.TimeLimit(env, 5)),
    ("when episodes end", lambda _: gym.make("LinearMDP-v0", max_episode_steps=9)),
    ("actions", lambda env: wrappers.TransformAction(env, lambda a: 4 - a, env.action_space)),
    ("actions", lambda env: wrappers.StickyAction(env, 0.25)),
    ("states", Renumbered),
    ("states", Teleporting),
    ("the number of steps", Skipping),
    ("the number of steps or resets", Choosy),
    ("the model", Swapping),
]


@pytest.mark.parametrize(("what", "wrap"), CHANGES)
@pytest.mark.parametrize("agent", [HyQ(), LayerwiseDesign()])
def test_a_wrapper_that_makes_the_model_untrue_gets_no_exact_score(what, wrap, agent):
    with pytest.raises(ValueError, match=f"changes {what}.*monte_carlo=True"):
        run(agent, wrap(gym.make("LinearMDP-v0")), 20)


@pytest.mark.parametrize(("what", "wrap"), CHANGES)
def test_nor_does_an_offline_agent_which_never_steps(what, wrap):
    env = gym.make("LinearMDP-v0")
    log = le.generate_dataset(env, "uniform", 20).transitions
    with pytest.raises(ValueError, match="a wrapper changes|another environment"):
        run(FQI(), wrap(env), offline=log)


def test_a_changed_reward_is_noticed_even_if_the_run_never_meets_it():
    env = wrappers.ClipReward(gym.make("LinearCombinationLock-v0"), 0, 0.5)
    with pytest.raises(ValueError, match="changes rewards"):
        run(HyQ(), env, 3)


def test_harmless_wrappers_keep_the_score_exact():
    env = gym.make("LinearMDP-v0", reward_noise=0.1, max_episode_steps=10)
    env = wrappers.RecordEpisodeStatistics(gym.Wrapper(env))
    result = run(HyQ(), env, 20)
    assert result.exact
    np.testing.assert_allclose(result.returns, env.return_queue)
    with pytest.raises(ValueError, match="without FeatureObservation"):
        run(HyQ(), le.FeatureObservation(env), 20)


def test_monte_carlo_scores_follow_the_wrappers_and_say_that_they_are_estimates():
    env = gym.make("LinearMDP-v0", horizon=5)
    scaled = wrappers.TransformReward(env, lambda reward: -100 + 20 * reward)
    result = run(LSVIUCB(), scaled, 500, monte_carlo=True)
    assert not result.exact and "estimated" in repr(result)
    assert np.isnan(result.gap) and np.isnan(result.regret).all()
    true_value = -500 + 20 * le.evaluate(env.unwrapped.mdp, result.policy)
    assert result.value == pytest.approx(true_value, abs=4 * result.standard_error)
    assert result.values.max() < -390


def test_noisy_observations_give_an_estimate_that_agrees_with_the_returns():
    class Glance:
        def probabilities(self, h, observations):
            return np.eye(2)[(observations[:, 1] > 0).astype(int)]

    env = gym.make("LinearRichLock-v0", n_actions=2, horizon=2, observation_noise=0.5)
    result = run(Scripted(lambda loop: loop.deploy(Glance(), 20_000) and Glance()), env, 20_000)
    assert not result.exact
    assert 0 < result.standard_error < 0.03
    assert result.value == pytest.approx(
        result.returns.mean(), abs=0.01 + 3 * result.standard_error
    )


@pytest.mark.parametrize("honest", [True, False])
def test_an_agent_that_plays_another_policy_than_it_announced_is_stopped(honest):
    announced = np.tile([0.6, 0.1, 0.1, 0.1, 0.1], (3, 100, 1))

    def learn(loop):
        loop.announce(announced)
        chances = announced[0, 0] if honest else announced[0, 0, ::-1]
        while loop.remaining:
            step_through(loop, lambda h, s: loop.rng.choice(5, p=chances))
        return announced

    with nullcontext() if honest else pytest.raises(ValueError, match="far too small a chance"):
        assert run(Scripted(learn), gym.make("LinearMDP-v0", horizon=3), 1000).exact


def test_the_worst_gap_is_right_for_a_planner_with_features_of_its_own():
    env, explorer = gym.make("LinearMDP-v0", n_states=20, dim=4, horizon=4), LayerwiseDesign()
    run(
        explorer,
        env,
        4000,
        features=lambda observation: env.unwrapped.features(observation)[:, ::-1],
    )
    mdp = env.unwrapped.mdp
    assert le.worst_gap(mdp, explorer.plan, le.reward_panel(mdp)) < 0.01


def test_a_policy_is_not_silently_given_the_wrong_kind_of_state():
    for n_states in (100, 2100):
        env = gym.make("LinearMDP-v0", n_states=n_states, horizon=2)
        with pytest.raises(ValueError, match="state numbers"):
            run(HyQ(), env, 1).policy.probabilities(0, [env.reset()[0]])
    rich = gym.make("LinearRichLock-v0", horizon=2)
    with pytest.raises(ValueError, match="cannot see the state"):
        le.evaluate(rich.unwrapped.mdp, run(HyQ(), rich, 1).policy)
