import json
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None")

REPLAY = """
import minari
data = minari.load_dataset("lab/lock-v0")
env = data.recover_environment()
assert all(env.observation_space.contains(x) for run in data for x in run.observations)
print(data.total_episodes, data.total_steps, env.spec.id, env.spec.kwargs["instance"])
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def written_by_minari(env, tuples):
    """Minari's own dataset of episodes, of which those that did not terminate were truncated."""
    runs = [
        tuples[rows]
        for rows in np.split(np.arange(len(tuples)), np.flatnonzero(tuples.step == 0)[1:])
    ]
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=[*run.state, run.next_state[-1]],
            actions=list(run.action),
            rewards=list(run.reward),
            terminations=list(run.terminated),
            truncations=list((run.step == run.step[-1]) & ~run.terminated),
        )
        for run in runs
    ]
    minari.create_dataset_from_buffers("theirs-v0", buffers, env=env)
    return "minari:theirs-v0"


def edit_metadata(root, edit):
    path = root / "theirs-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    edit(metadata)
    path.write_text(json.dumps(metadata))


def test_an_export_opens_in_a_new_process():
    env = gym.make("LinearLock-v0", horizon=3, instance=2)
    le.generate_dataset(env, "uniform", 4, mode="trajectories").to_minari("lab/lock-v0")
    replay = subprocess.run([sys.executable, "-c", REPLAY], capture_output=True, text=True)
    assert replay.stdout == "4 12 LinearLock-v0 2\n", replay.stderr
    assert list(minari.list_local_datasets()) == ["lab/lock-v0"]


@pytest.mark.parametrize("mode", ["iid", "trajectories"])
def test_round_trips(env, rich, assert_same, mode):
    data = le.generate_dataset(env, "uniform", 5, mode=mode)
    folder = data.to_minari("plain-v0")
    for loaded in (le.load_dataset("minari:plain-v0", env), le.load_dataset(folder)):
        assert_same(data, loaded, but=["nu"])
    for run in minari.load_dataset("plain-v0"):
        assert run.terminations[-1] != run.truncations[-1] and not run.truncations[:-1].any()

    data = le.generate_dataset(rich, "uniform", 5, mode=mode)
    data.to_minari("rich-v0")
    seen = le.Dataset.from_transitions(data.transitions)
    assert_same(seen, le.load_dataset("minari:rich-v0"), but=["episode", "propensity", "truncated"])


def test_a_foreign_log_is_exported_with_its_environment(play, assert_same):
    env = gym.make("CartPole-v1")
    data = le.Dataset.collected(play(env, 2), env, seed=0, behaviour="random")
    with pytest.raises(ValueError, match="pass it as env"):
        data.to_minari("pole-v0")
    data.to_minari("pole-v0", env)
    assert_same(data, le.load_dataset("minari:pole-v0", env), but=["truncated"])
    with pytest.raises(ValueError, match="another environment"):
        le.load_dataset("minari:pole-v0", gym.make("CartPole-v1", sutton_barto_reward=True))


def test_minaris_own_dataset_of_our_environment(play):
    env = gym.make("LinearMDP-v0", horizon=3, instance=4)
    lengths = (1, 2, 3)
    tuples = le.Transitions.concatenate([play(gym.wrappers.TimeLimit(env, n), 2) for n in lengths])
    source = written_by_minari(env, tuples)
    data = le.load_dataset(source)
    assert np.bincount(data.episode).tolist() == [1, 1, 2, 2, 3, 3]
    np.testing.assert_array_equal(np.column_stack([data.step, data.state]), tuples.state)
    np.testing.assert_array_equal(data.next_state, tuples.next_state[:, 1])
    np.testing.assert_array_equal(data.terminated, data.step == 2)
    assert data.make_env().spec.kwargs["instance"] == 4
    with pytest.raises(ValueError, match="another environment"):
        le.load_dataset(source, gym.make("LinearMDP-v0", horizon=3))


def test_minaris_own_dataset_of_frozen_lake(play):
    lake = gym.make("FrozenLake-v1", max_episode_steps=6)
    tuples = play(lake, 30)
    last = np.append(tuples.step[1:] == 0, True)
    ends = {
        (h == 5, end) for h, end in zip(tuples.step[last], tuples.terminated[last], strict=True)
    }
    assert ends == {(False, True), (True, True), (True, False)}
    source = written_by_minari(lake, tuples)
    for horizon in (6, 100):
        env = le.from_gymnasium(gym.make("FrozenLake-v1"), horizon=horizon)
        for data in (le.load_dataset(source, env), le.load_dataset(source).on(env)):
            np.testing.assert_array_equal(data.state, tuples.state)
            absorbed = np.where(tuples.terminated, 16, tuples.next_state)
            np.testing.assert_array_equal(data.next_state, absorbed)
            ended = tuples.terminated | (tuples.step == horizon - 1)
            np.testing.assert_array_equal(data.terminated, ended)
    with pytest.raises(ValueError, match=r"episode \d+, transition 3, column 'step'"):
        le.load_dataset(source, le.from_gymnasium(gym.make("FrozenLake-v1"), horizon=3))
    with pytest.raises(ValueError, match="another environment"):
        le.load_dataset(source, le.from_gymnasium(gym.make("FrozenLake-v1", is_slippery=False), 9))


def test_a_failed_export_leaves_nothing_behind(env, root, monkeypatch):
    from minari.dataset._storages.hdf5_storage import HDF5Storage

    def full_disk(*_):
        raise OSError("no space left")

    data = le.generate_dataset(env, "uniform", 2)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(HDF5Storage, "update_episodes", full_disk)
        data.to_minari("lab/log-v0")
    for log, options, message in (
        (data, {"dataset_id": "../log-v0"}, "Minari id"),
        (data, {"dataset_id": "log"}, "Minari id"),
        (data, {"dataset_id": "log-v0", "max_episodes": 7}, "8 episodes"),
        (data.without_rewards(), {"dataset_id": "log-v0"}, "needs rewards"),
    ):
        with pytest.raises(ValueError, match=message):
            log.to_minari(**options)
    assert list(root.iterdir()) == []
    data.to_minari("lab/log-v0")
    with pytest.raises(ValueError, match="exists already"):
        data.to_minari("lab/log-v0")


def test_a_dataset_cannot_choose_what_is_imported(play, root, tripwire):
    env = gym.make("LinearLock-v0", horizon=3)
    source = written_by_minari(env, play(env, 1))
    spec = json.loads(env.spec.to_json()) | {"entry_point": "tripwire:make"}
    edit_metadata(root, lambda metadata: metadata.update(env_spec=json.dumps(spec)))
    assert le.load_dataset(source).make_env().spec.entry_point == env.spec.entry_point
    edit_metadata(root, lambda metadata: metadata.pop("action_space"))
    with pytest.raises(ValueError, match="do not state"):
        le.load_dataset(source)
    assert not tripwire.exists()
    with pytest.raises(AttributeError):
        minari.load_dataset("theirs-v0")
    assert tripwire.exists()
    del sys.modules["tripwire"]


def test_damaged_or_oversized_datasets_are_refused(play, root, monkeypatch):
    lake = gym.make("FrozenLake-v1")
    tuples = play(lake, 2)
    source = written_by_minari(lake, tuples)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="unpacking it"):
        patch.setenv("LINMDP_MEMORY_LIMIT_GB", "1e-7")
        le.load_dataset(source)
    edit_metadata(root, lambda metadata: metadata.update(total_episodes=3))
    with pytest.raises(ValueError, match="not a whole Minari dataset"):
        le.load_dataset(source)
    file = root / "theirs-v0/data/main_data.hdf5"
    file.write_bytes(file.read_bytes()[:2000])
    for name in (source, "minari:absent-v0"):
        with pytest.raises(ValueError, match="cannot read"):
            le.load_dataset(name)


def test_a_spec_that_names_another_lake_is_refused_however_small_the_log(play):
    lake = gym.make("FrozenLake-v1", desc=["SFFF", "FHFH", "FFFH", "FFHG"], max_episode_steps=1)
    source = written_by_minari(lake, play(lake, 3))
    usual = le.from_gymnasium(gym.make("FrozenLake-v1"), 5)
    for call in (lambda: le.load_dataset(source, usual), lambda: le.load_dataset(source).on(usual)):
        with pytest.raises(ValueError, match="differ in their transitions"):
            call()
    assert len(le.load_dataset(source, le.from_gymnasium(lake, 5))) == 3
    assert len(le.load_dataset(source, usual, approximate=True)) == 3


@pytest.mark.parametrize("told_apart", [True, False])
def test_truncations_stay_truncations(play, told_apart):
    env = gym.make("CartPole-v1", max_episode_steps=3)
    tuples = play(env, 2)
    at_limit = tuples.step == 2
    tuples = replace(tuples, terminated=at_limit, truncated=at_limit if told_apart else None)
    le.Dataset.collected(tuples, env, seed=0, behaviour="random").to_minari("pole-v0", env)
    for run in minari.load_dataset("pole-v0"):
        assert run.truncations.tolist() == [0, 0, 1] and not run.terminations.any()
    back = le.load_dataset("minari:pole-v0")
    np.testing.assert_array_equal(back.truncated, at_limit)
    assert not back.for_agent(gym.make("CartPole-v1")).terminated.any()


@pytest.mark.parametrize("as_dict", [False, True])
def test_tuple_and_dict_observations(play, assert_same, as_dict):
    env = gym.make("Blackjack-v1")
    if as_dict:
        hand, dealer, _ = env.observation_space
        space = gym.spaces.Dict(hand=hand, table=gym.spaces.Tuple([dealer]))
        env = gym.wrappers.TransformObservation(
            env, lambda x: {"hand": x[0], "table": x[1:2]}, space
        )
    data = le.Dataset.from_transitions(play(gym.wrappers.FlattenObservation(env), 1))
    data.to_minari("cards-v0", env)
    theirs = minari.load_dataset("cards-v0")[0].observations
    assert theirs["hand" if as_dict else 0][0] == env.unwrapped.reset(seed=0)[0][0]
    assert_same(data, le.load_dataset("minari:cards-v0", env), but=["episode", "truncated"])


@pytest.mark.parametrize("env_id", ["LinearMDP-v0", "LinearFrozenLake-v0", "LinearRichLock-v0"])
def test_a_dataset_collected_through_feature_observation(play, env_id):
    env = gym.make(env_id, horizon=3)
    shown = le.FeatureObservation(env)
    source, plain = written_by_minari(shown, play(shown, 4)), play(env, 4)
    states = plain.state if "Rich" in env_id else plain.state[:, 1]
    for data in (le.load_dataset(source), le.load_dataset(source, shown)):
        given = data.for_agent(env)
        np.testing.assert_array_equal(given.state, states)
        np.testing.assert_array_equal(given.reward, plain.reward)
        np.testing.assert_array_equal(data.has_next, plain.step < 2)


def test_names_and_stationarity_travel(load, assert_same):
    env = le.from_gymnasium(gym.make("FrozenLake-v1"), 5)
    names = ["left", "down", "right", "up"]
    data = load("state,action,reward,next_state\n0,down,0,4\n4,up,0,0\n", env, action_names=names)
    data.to_minari("named-v0", env)
    back = le.load_dataset("minari:named-v0", env)
    assert_same(data, back)
    assert back.stationary and back.action_names == tuple(names)


@pytest.mark.parametrize(("start", "names"), [(0, None), (-1, ("-1", "0", "1", "2"))])
def test_the_declared_actions_are_kept(tmp_path, start, names):
    env = gym.Env()
    env.observation_space = gym.spaces.Discrete(2)
    env.action_space = gym.spaces.Discrete(4, start=start)
    zeros = np.zeros(2, np.int64)
    tuples = le.Transitions(zeros, zeros, start + np.arange(2), 1.0 * zeros, zeros, zeros == 0)
    le.Dataset.from_transitions(tuples).to_minari("few-v0", env)
    assert [run.actions[0] for run in minari.load_dataset("few-v0")] == [start, start + 1]
    le.load_dataset("minari:few-v0").save(tmp_path / "log.npz")
    log = le.load_dataset(tmp_path / "log.npz")
    assert (log.n_actions, log.action_names, log.action.tolist()) == (4, names, [0, 1])
    assert log.join(log).n_actions == 4
    assert le.load_dataset("minari:few-v0", action_names=list("abcd")).action_names == tuple("abcd")


def test_combined_datasets_keep_propensities_only_if_all_have_them(env):
    first = le.generate_dataset(env, "uniform", 2, mode="trajectories")
    first.to_minari("a-v0")
    le.Dataset.from_frame(first.to_frame().drop(columns="propensity")).to_minari("b-v0", env)
    minari.combine_datasets([minari.load_dataset(x) for x in ("a-v0", "b-v0")], "c-v0")
    both = le.load_dataset("minari:c-v0")
    assert len(both) == 2 * len(first) and both.propensity is None
