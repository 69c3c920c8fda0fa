import re

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le
from reference import case, frequencies_match, random_mdp, random_policy, random_tabular

MODELS = {
    "low-rank": lambda: random_mdp(0),
    "tabular": lambda: random_tabular(0),
    "signed": lambda: case("signed"),
}


def follows(data, nu, mdp):
    """Whether the tuples of every step could be draws from nu_h(s, a) P_h(s' | s, a)."""
    for h, tuples in data.columns.by_step():
        counts = np.zeros((*mdp.shape[1:], mdp.n_states))
        np.add.at(counts, (tuples.state, tuples.action, tuples.next_state), 1)
        if not frequencies_match(counts, nu[h, :, :, None] * mdp.transitions(h)):
            return False
    return True


@pytest.mark.parametrize("mode", ["iid", "trajectories"])
@pytest.mark.parametrize("model", MODELS)
def test_frequencies_match_nu_and_the_transitions(model, mode):
    mdp = MODELS[model]()
    mixture = le.Mixture([le.solve(mdp).policy, random_policy(mdp, 1)], [0.3, 0.7])
    data = le.generate_dataset(le.LinearMDPEnv(mdp), mixture, 20_000, mode=mode)
    np.testing.assert_allclose(data.nu, le.occupancy(mdp, mixture))
    assert follows(data, data.nu, mdp)
    assert not follows(data, le.occupancy(mdp, le.Mixture(mixture.policies, [0.4, 0.6])), mdp)
    np.testing.assert_array_equal(
        data.reward, mdp.reward_table()[data.step, data.state, data.action]
    )
    np.testing.assert_array_equal(data.terminated, data.step == mdp.horizon - 1)


def test_a_sampler_that_uses_the_wrong_step_fails(env, monkeypatch):
    simulator = env.mdp.simulator
    step = simulator.step
    monkeypatch.setattr(simulator, "step", lambda h, *rest: step(0, *rest))
    data = le.generate_dataset(env, "uniform", 5000)
    assert not follows(data, data.nu, env.mdp)


@pytest.mark.parametrize("name", le.BEHAVIOURS)
def test_every_named_behaviour_follows_its_nu(env, name):
    data = le.generate_dataset(env, name, 5000)
    assert follows(data, data.nu, env.mdp)
    assert np.bincount(data.step).tolist() == [5000, 5000, 0 if name == "hole" else 5000, 5000]


def test_the_names_mean_what_they_say(env):
    mdp = env.mdp
    nu = {name: le.generate_dataset(env, name, 1).nu for name in le.BEHAVIOURS}
    policy = {name: nu[name] / nu[name].sum(axis=2, keepdims=True) for name in nu.keys() - {"hole"}}
    expert = np.eye(3)[le.solve(mdp).policy]
    noisy = 0.75 * expert + 0.25 / 3
    np.testing.assert_allclose(policy["uniform"], 1 / 3)
    np.testing.assert_allclose(policy["expert"], expert)
    np.testing.assert_allclose(policy["noisy-expert"], noisy)
    np.testing.assert_allclose(policy["occupancy"], 1 / 3)
    np.testing.assert_allclose(nu["occupancy"].sum(axis=2), nu["expert"].sum(axis=2))
    noisy[2] = 1 / 3
    np.testing.assert_allclose(policy["trajectory"], noisy)
    worst = -le.solve(mdp, -mdp.reward_table()).value
    assert (nu["adversarial"] * mdp.reward_table()).sum() == pytest.approx(worst)
    np.testing.assert_allclose(le.generate_dataset(env, "noisy-expert", noise=1).nu, nu["uniform"])


def test_an_episode_is_played_by_one_member(env):
    mixture = le.Mixture([np.full((4, 6), action) for action in range(3)])
    data = le.generate_dataset(env, mixture, 300, mode="trajectories")
    actions = data.action.reshape(300, 4)
    assert (actions == actions[:, :1]).all() and set(actions[:20, 0]) == {0, 1, 2}
    assert (data.state.reshape(300, 4)[:, 1:] == data.next_state.reshape(300, 4)[:, :-1]).all()
    assert (data.episode.reshape(300, 4) == np.arange(300)[:, None]).all()


def test_independent_tuples_are_independent_across_steps(env):
    data = le.generate_dataset(env, "uniform", 20_000)
    counts = np.zeros((6, 6))
    np.add.at(counts, tuple(data.state.reshape(4, -1)[1:3]), 1)
    assert frequencies_match(counts, np.outer(*data.nu.sum(axis=2)[1:3]))


def test_an_explicit_nu_by_keyword_or_in_place_of_a_behaviour(env, assert_same):
    nu = np.random.default_rng(0).dirichlet(np.ones(18), 4).reshape(4, 6, 3)
    nu[1] = 0
    data = le.generate_dataset(env, nu=nu.tolist(), size=5000)
    assert follows(data, nu, env.mdp) and set(data.step) == {0, 2, 3}
    assert_same(data, le.generate_dataset(env, nu, 5000))
    assert nu.flags.writeable


@pytest.mark.parametrize("missing", [1, [0, 2.5, *[0] * (case("lock").dim - 2)]])
def test_a_hole_along_a_feature(missing):
    env = le.LinearMDPEnv(case("lock"))
    data = le.generate_dataset(env, "hole", 200, missing_features=[missing])
    whole = le.generate_dataset(env, "uniform", 200)
    for log, covered in ((data, False), (whole, True)):
        phi = [env.mdp.features(h)[x.state, x.action, 1] for h, x in log.columns.by_step()]
        assert np.any(phi) == covered
    np.testing.assert_allclose(data.nu.sum(axis=(1, 2)), 1)
    assert data.coverage.transfer == np.inf > whole.coverage.transfer


def test_reward_noise_is_logged():
    mdp = random_mdp(0)
    data = le.generate_dataset(le.LinearMDPEnv(mdp, reward_noise=0.5), "uniform", 5000)
    noise = data.reward - mdp.reward_table()[data.step, data.state, data.action]
    assert abs(noise.mean()) < 0.015 and noise.std() == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("mode", ["iid", "trajectories"])
def test_observations_show_the_logged_states(rich, mode):
    data = le.generate_dataset(rich, "noisy-expert", 300, mode=mode)
    sensor, rng = rich.unwrapped.sensor, np.random.default_rng(0)
    cells = [(h, s) for h in range(5) for s in range(rich.unwrapped.mdp.n_states)]
    centres = np.array([sensor.observe(h, np.full(200, s), rng).mean(axis=0) for h, s in cells])
    for seen, step, state in (
        (data.observation, data.step, data.state),
        (data.next_observation, data.step + 1, data.next_state),
    ):
        nearest = np.linalg.norm(seen[:, None] - centres, axis=2).argmin(axis=1)
        np.testing.assert_array_equal(np.array(cells)[nearest], np.column_stack([step, state]))
    assert data.observation.dtype == np.float32
    continued = (data.observation[1:4] == data.next_observation[:3]).all()
    assert continued == (mode == "trajectories")


def transfer_by_definition(mdp, nu):
    expert, total = le.occupancy(mdp, le.solve(mdp).policy), 0
    for h in range(mdp.horizon):
        phi = mdp.features(h).reshape(-1, mdp.dim)
        weighted = phi.T * np.sqrt(nu[h].ravel())
        total += np.sum(np.linalg.lstsq(weighted, expert[h].ravel() @ phi)[0] ** 2)
    return np.sqrt(total)


@pytest.mark.parametrize("target", [3.47, 5, 40, 1000])
@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearLock-v0", "LinearCombinationLock-v0"])
def test_the_dial_hits_its_target(env_id, target):
    env = gym.make(env_id, horizon=8)
    data = le.generate_dataset(env, transfer=target, size=1)
    assert transfer_by_definition(env.unwrapped.mdp, data.nu) == pytest.approx(target, rel=0.02)


def test_the_dial_works_on_trajectories():
    env = gym.make("LinearCombinationLock-v0", horizon=4)
    data = le.generate_dataset(env, "uniform", 5000, mode="trajectories", transfer=6)
    assert data.coverage.transfer == pytest.approx(6, rel=0.02)
    assert follows(data, data.nu, env.unwrapped.mdp)


@pytest.mark.parametrize("target", [1, 1e6])
def test_the_dial_states_a_range_that_it_attains(env, target):
    with pytest.raises(ValueError, match="attainable range") as error:
        le.generate_dataset(env, "uniform", transfer=target)
    ends = [float(x) for x in re.search(r"range is (\S+) to (\S+):", str(error.value)).groups()]
    assert ends[0] == 2  # sqrt(H)
    for end in ends:
        data = le.generate_dataset(env, "uniform", 1, transfer=end)
        assert data.coverage.transfer == pytest.approx(end, rel=0.02)


def test_the_seed_alone_decides(env, assert_same):
    before = np.random.get_state()[1].copy()
    first, again, other = (le.generate_dataset(env, "uniform", seed=s) for s in (3, np.int64(3), 4))
    assert_same(first, again)
    assert (first.state != other.state).any() and (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behaviour": "noisy_expert"}, "one of .*'noisy-expert'"),
        ({"behaviour": None}, "either a behaviour"),
        ({"nu": np.full((4, 6, 3), 1 / 18)}, "either a behaviour"),
        ({"behaviour": None, "nu": np.full((4, 6, 3), 1 / 72)}, "nu at step 0 .* sums to 0.25"),
        ({"behaviour": np.zeros((4, 6, 3))}, "0 everywhere"),
        ({"behaviour": np.full((4, 6, 3), 0.3)}, "policy must be a distribution"),
        ({"behaviour": np.full((4, 6), 3)}, "actions run from 0 to 2"),
        ({"size": 0}, "size must be"),
        ({"size": 10**12}, "GB of memory"),
        ({"seed": -1}, "seed must be"),
        ({"mode": "episodes"}, "mode must be"),
        ({"noise": 0.1}, "only noisy-expert and trajectory"),
        ({"behaviour": "noisy-expert", "noise": 2}, "noise must be"),
        ({"behaviour": "occupancy", "mode": "trajectories"}, "mode='iid'"),
        ({"behaviour": "hole", "mode": "trajectories"}, "mode='iid'"),
        ({"behaviour": "hole", "transfer": 5}, "whole steps"),
        ({"missing_steps": [4]}, "from 0 to 3"),
        ({"missing_steps": 2}, "must be a list"),
        ({"missing_features": [[1, 1, 1, 1]]}, "leaves nothing at step 0"),
        ({"transfer": np.nan}, "transfer must be"),
    ],
)
def test_bad_options(env, options, message):
    with pytest.raises(ValueError, match=message):
        le.generate_dataset(env, **{"behaviour": "uniform"} | options)


def test_wrappers_are_not_bypassed(env):
    for wrapped in (gym.wrappers.ClipReward(env, 0, 0.1), gym.wrappers.TimeLimit(env, 3)):
        with pytest.raises(ValueError, match=f"bypass the wrapper {type(wrapped).__name__}"):
            le.generate_dataset(wrapped, "uniform")
    with pytest.raises(ValueError, match="from_gymnasium"):
        le.generate_dataset(gym.make("FrozenLake-v1"), "expert")
    harmless = le.FeatureObservation(gym.wrappers.TimeLimit(gym.Wrapper(env), 4))
    assert len(le.generate_dataset(harmless, "uniform", 5)) == 20


def test_watchers_are_accepted_and_changes_are_not(env, assert_same):
    class Paying(gym.Wrapper):
        def __init__(self, env, factor):
            super().__init__(env)
            self.factor, self.steps = factor, 0

        def step(self, action):
            self.steps += 1
            observation, reward, *rest = self.env.step(action)
            return observation, self.factor * reward, *rest

    watched = Paying(env, 1)
    data = le.generate_dataset(watched, "uniform", 5)
    assert_same(data, le.generate_dataset(env, "uniform", 5))
    assert watched.steps == 0 and len(data.for_agent(watched)) == len(data.for_agent(env))
    with pytest.raises(ValueError, match="bypass the wrapper Paying"):
        le.generate_dataset(Paying(env, 2), "uniform", 5)


def test_episodes_of_a_markov_policy_have_propensities(env):
    data = le.generate_dataset(env, "noisy-expert", 50, mode="trajectories", noise=0.3)
    agrees = data.action == le.solve(env.mdp).policy[data.step, data.state]
    np.testing.assert_allclose(data.propensity, np.where(agrees, 0.8, 0.1))
    mixture = le.Mixture([le.solve(env.mdp).policy, le.UniformPolicy(3)])
    assert le.generate_dataset(env, mixture, 5, mode="trajectories").propensity is None
