"""The loop counts, enforces the budget and scores."""

import os
import pickle
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le
from linmdp_agents import FQI, LSVIUCB, CovarianceCover, HyQ, LayerwiseDesign, run
from linmdp_baselines import A2C, DQN, PPO
from reference import case, frequencies_match, random_policy, uniform_policy
from stand_ins import ONLINE_AGENTS, Counter, Scripted, step_through


@pytest.fixture
def env():
    return le.LinearMDPEnv(case("signed"))


def test_regret_is_the_exact_loss_of_each_policy_played(env):
    mdp = env.mdp
    best, some = le.solve(mdp), random_policy(mdp, 0)
    mixture = le.Mixture([best.policy, some], [0.3, 0.7])

    def learn(loop):
        loop.deploy(some, 2)
        loop.deploy(mixture, 3)
        loop.prolong(1)
        loop.announce(best.policy)
        step_through(loop, lambda h, s: best.policy[h, s])
        return some

    result = run(Scripted(learn), env, episodes=7)
    loss = best.value - le.evaluate(mdp, some)
    np.testing.assert_allclose(result.regret, [loss] * 2 + [0.7 * loss] * 4 + [0], atol=1e-12)
    assert result.gap == pytest.approx(loss)
    assert (result.episodes, result.steps, result.deployments) == (7, 42, 3)
    assert result.deployed_at.tolist() == [0, 2, 6]
    assert result.exact and not result.thinned and not result.reward_given
    np.testing.assert_allclose(result.returns, result.data.reward.reshape(7, 6).sum(axis=1))


@pytest.mark.parametrize("wrap", [lambda env: env, Counter])
def test_a_mixture_plays_as_it_is_scored(wrap):
    mdp = case("lock")
    mixture = le.Mixture([le.solve(mdp).policy, le.UniformPolicy(4)], [0.4, 0.6])
    result = run(
        Scripted(lambda loop: loop.deploy(mixture, 1500) and mixture),
        wrap(le.LinearMDPEnv(mdp)),
        1500,
    )
    last = result.data.step == 11
    counts = np.bincount(result.data.state[last] * 4 + result.data.action[last], minlength=384)
    assert frequencies_match(counts, le.occupancy(mdp, mixture)[11])
    stepwise = 0.4 * np.eye(4)[le.solve(mdp).policy] + 0.6 * uniform_policy(mdp)
    assert not frequencies_match(counts, le.occupancy(mdp, stepwise)[11])


@pytest.mark.parametrize("make", ONLINE_AGENTS.values(), ids=ONLINE_AGENTS)
def test_a_users_wrapper_counts_every_step_and_changes_nothing(make, env):
    counted = Counter(le.LinearMDPEnv(env.mdp))
    if make in (PPO, A2C, DQN):  # On a bare environment they play several episodes side by side.
        env = gym.wrappers.RecordEpisodeStatistics(env)
    state = (random.getstate(), np.random.get_state()[1].tolist())
    wrapped, bare = run(make(), counted, 53, seed=4), run(make(), env, 53, seed=4)
    assert counted.steps == wrapped.steps == 53 * 6
    np.testing.assert_array_equal(wrapped.data.next_state, bare.data.next_state)
    np.testing.assert_array_equal(wrapped.regret, bare.regret)
    assert (wrapped.data.next_state != run(make(), env, 53, seed=5).data.next_state).any()
    assert state == (random.getstate(), np.random.get_state()[1].tolist())


def test_the_same_seed_gives_the_same_result_in_a_new_process():
    program = """if True:
        import gymnasium as gym
        from linmdp_agents import run, Francis, HyQ, LayerwiseDesign
        from linmdp_baselines import DQN, PPO
        for agent in HyQ(), Francis(), LayerwiseDesign(), PPO(episodes_per_update=4), DQN():
            result = run(agent, gym.make("LinearMDP-v0", horizon=4), 20, seed=3)
            print(result.regret.tolist(), result.gap, result.returns.tolist())
    """
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert outputs[0] == outputs[1]
    assert outputs[0].count(b"\n") == 5


def test_thinned_scores_are_nan_and_change_nothing_else():
    env = gym.make("LinearMDP-v0", n_states=2100, horizon=3)
    full, thin = run(HyQ(), env, 25), run(HyQ(), env, 25, score_every=10)
    scored = np.flatnonzero(np.isfinite(thin.regret))
    assert scored.tolist() == [0, 9, 19, 24]
    np.testing.assert_array_equal(thin.regret[scored], full.regret[scored])
    np.testing.assert_array_equal(thin.data.next_state, full.data.next_state)
    assert thin.thinned and "4 episodes scored" in repr(thin)
    assert run(HyQ(), gym.make("LinearMDP-v0", n_states=10_001, horizon=2), 60).thinned


def test_an_episode_is_charged_and_bound_at_its_first_step(env):
    best = le.solve(env.mdp).policy

    def learn(loop):
        loop.announce(le.UniformPolicy(3))
        starts = {tuple(loop.env.reset(seed=seed)[0]) for seed in range(20)}
        assert len(starts) == 1, "resetting again must not let an agent choose its start"
        assert loop.remaining == 1
        loop.announce(best)
        step_through(loop, lambda h, s: best[h, s])
        loop.env.reset()
        return best

    assert run(Scripted(learn), env, 1).regret == pytest.approx([0], abs=1e-12)


def test_an_agent_cannot_spoil_the_record(env):
    def learn(loop):
        loop.deploy(le.UniformPolicy(3), 2).reward[:] = 99
        return le.UniformPolicy(3)

    assert run(Scripted(learn), env, 2).data.reward.max() < 99


def announced(loop):
    loop.announce(np.zeros((6, 30), int))
    loop.env.reset()
    return loop.env


UNIFORM = le.UniformPolicy(3)


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (lambda loop: loop.deploy(UNIFORM, 3), "3 more episodes were asked for, but 2 remain"),
        (lambda loop: loop.deploy(UNIFORM, 0), "episodes must be"),
        (lambda loop: loop.deploy(UNIFORM) and UNIFORM, "played 1 of its 2 episodes"),
        (lambda loop: loop.deploy(UNIFORM, 2) and None, "returned None"),
        (lambda loop: (loop.deploy(UNIFORM, 2), announced(loop).step(0)), "0 remain"),
        (lambda loop: loop.deploy(np.full((6, 30), 3)), "action 3"),
        (lambda loop: loop.prolong(), "no policy is announced"),
        (lambda loop: (loop.env.reset(), loop.env.step(0)), "no policy is announced"),
        (lambda loop: announced(loop).step(1), "never takes action 1"),
        (lambda loop: announced(loop).step(3), "action must be an integer from 0 to 2"),
        (lambda loop: (announced(loop).step(0), loop.env.reset()), "reset in mid-episode"),
        (lambda loop: (announced(loop).step(0), loop.deploy(UNIFORM)), "deploy in mid-episode"),
        (lambda loop: announced(loop).step(0), "return from learn in mid-episode"),
        (lambda loop: [env.step(0) for env in [announced(loop)] * 7], "after its end"),
    ],
)
def test_an_agent_that_breaks_the_rules_is_stopped(learn, message, env):
    with pytest.raises(ValueError, match=message):
        run(Scripted(learn), env, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be an integer of at least 1"),
        ({"episodes": None}, "episodes must be"),
        ({"episodes": 2.5}, "episodes must be"),
        ({"episodes": 10**12}, "GB of memory"),
        ({"seed": -1}, "seed"),
        ({"agent": HyQ}, "agent must be an object"),
        ({"env": "LinearMDP-v0"}, "env must be a Gymnasium environment"),
        ({"env": case("lock")}, "env must be a Gymnasium environment"),
        ({"offline": "log.npz"}, "offline must be a dataset"),
        ({"horizon": 3}, "the model has 6 steps"),
        ({"reward_range": (0, 0.001)}, "the mean rewards run from"),
        ({"agent": FQI()}, "FQI needs a log"),
        ({"agent": LSVIUCB(warm_start=True)}, "needs a log"),
        ({"agent": CovarianceCover(), "episodes": 5}, "at least 6 episodes, got 5"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, env):
    with pytest.raises(ValueError, match=message):
        run(**{"agent": HyQ(), "env": env, "episodes": 5} | arguments)


def test_a_log_that_does_not_fit_is_refused():
    env = gym.make("LinearMDP-v0")
    log = le.generate_dataset(gym.make("LinearMDP-v0", instance=1), "uniform", 5)
    with pytest.raises(ValueError, match="instance"):
        run(HyQ(), env, 5, offline=log)
    with pytest.raises(ValueError, match="column 'state'"):
        run(HyQ(), gym.make("LinearMDP-v0", n_states=20), 5, offline=log.transitions)
    with pytest.raises(ValueError, match="belongs to another environment"):
        run(HyQ(), env, 5, offline=le.generate_dataset(log.make_env(), "uniform", 100).transitions)
    with pytest.raises(ValueError, match="no rewards"):
        run(HyQ(), env, 5, offline=le.generate_dataset(env, "uniform", 5).without_rewards())


def test_a_result_pickles_and_a_progress_bar_shows(env, capsys):
    result = run(HyQ(), env, 10, progress=True)
    assert "100%" in capsys.readouterr().err
    twin = pickle.loads(pickle.dumps(result))
    assert le.evaluate(env.mdp, twin.policy) == pytest.approx(result.value)
    assert len(twin.data) == 60


def test_what_learn_returns_must_suit_the_kind_of_agent(env):
    class Muddled(Scripted):
        def plan(self):
            """Some helper of the user's."""

    with pytest.raises(ValueError, match="has an attribute `plan`, so it is reward-free"):
        run(Muddled(lambda loop: loop.deploy(UNIFORM) and UNIFORM), env, 1)
    with pytest.raises(ValueError, match="should subclass RewardFreeAgent"):
        run(Scripted(LayerwiseDesign().learn), env, 6)


def test_an_optimal_policy_has_a_regret_of_exactly_zero():
    for mdp in map(case, ["lock", "ladder", "signed"]):
        agent = Scripted(lambda loop, best=le.solve(mdp).policy: loop.deploy(best) and best)  # noqa: B008
        assert run(agent, le.LinearMDPEnv(mdp), 1).regret == [0]


def test_what_an_agent_returns_can_be_saved(env, tmp_path):
    policy = run(HyQ(weighting="half"), env, 5).policy
    le.Mixture([policy]).save(tmp_path / "policy.npz")
    assert le.evaluate(env.mdp, le.load_mixture(tmp_path / "policy.npz")) == le.evaluate(
        env.mdp, policy
    )


def test_a_policy_without_a_step_axis_serves_every_step(env, tmp_path):
    mdp, chances = env.mdp, random_policy(env.mdp, 0)[0]
    actions = chances.argmax(axis=1)
    for short, whole in ((chances, np.stack([chances] * 6)), (actions, np.stack([actions] * 6))):
        assert le.evaluate(mdp, short) == le.evaluate(mdp, whole)
        le.Mixture([short]).save(tmp_path / "policy.npz", mdp.shape)
        assert le.evaluate(mdp, le.load_mixture(tmp_path / "policy.npz")) == le.evaluate(mdp, whole)
    single = le.Mixture([chances.astype(np.float32)] * 3, np.full(3, 1 / 3, np.float32))
    assert le.evaluate(mdp, single) == pytest.approx(le.evaluate(mdp, chances))
    with pytest.raises(ValueError, match="must end in .npz"):
        single.save(tmp_path / "policy.txt", mdp.shape)


def test_counts_may_be_whole_floats(env):
    agents = [HyQ(batch=1e1), LSVIUCB(deployments=2.0), LayerwiseDesign(max_rounds=1e1)]
    assert [run(agent, env, 2e1, seed=1.0).deployments for agent in agents] == [2, 2, 6]


@pytest.mark.parametrize(
    ("rounds", "played"),
    [
        (lambda loop: (11 if first else loop.remaining for first in (True, False)), [20, 80]),
        (lambda loop: [25] * 4, [30, 30, 30, 10]),
        (lambda loop: loop.paced([25] * 4), [30, 20, 30, 20]),
    ],
)
def test_steps_are_played_in_whole_episodes_and_an_overrun_counts_once(rounds, played):
    class InRounds:
        def learn(self, loop):
            policy = le.UniformPolicy(loop.n_actions)
            assert [len(loop.deploy(policy, steps)) for steps in rounds(loop)] == played
            return policy

    env = gym.make("MountainCar-v0", max_episode_steps=10)
    assert run(InRounds(), env, steps=100, evaluation_episodes=2).steps == 100
