import io
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import linmdp_envs as le
from linmdp_envs.data.bundled import bundled_path, regenerated
from linmdp_envs.storage.atomic import atomic_path
from reference import random_mdp, random_policy

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "log.npz"
    le.generate_dataset(gym.make("LinearLock-v0", horizon=3), "uniform", 5).save(path)
    return path


@pytest.mark.parametrize("compress", [False, True])
def test_a_round_trip_keeps_everything(tmp_path, env, rich, assert_same, compress):
    for source, data in (
        (env, le.generate_dataset(env, "hole", 50, seed=3)),
        (env, le.generate_dataset(env, "expert", 50, mode="trajectories").without_rewards()),
        (rich, le.generate_dataset(rich, "occupancy", 50)),
    ):
        data.save(tmp_path / "log.npz", compress=compress)
        loaded = le.load_dataset(tmp_path / "log.npz")
        assert_same(data, loaded)
        for fact in ("behaviour", "seed", "origin", "coverage", "sample_coverage"):
            assert getattr(loaded, fact) == getattr(data, fact) is not None
        assert len(loaded.for_agent(source)) == len(data)
        with pytest.raises(ValueError, match="another environment"):
            le.load_dataset(tmp_path / "log.npz", le.LinearMDPEnv(random_mdp(1)))


def test_numpy_arguments_are_rebuilt(tmp_path):
    env = gym.make("LinearLock-v0", instance=np.int64(3), horizon=3, render_mode="ansi")
    le.generate_dataset(env, "uniform", 5).save(tmp_path / "log.npz")
    assert le.load_dataset(tmp_path / "log.npz").make_env().spec.kwargs["instance"] == 3


def test_version_1_files_open():
    data = le.load_dataset(FIXTURES / "dataset-v1.npz")
    assert (data.behaviour, data.seed, data.origin.id) == ("expert", 1, "LinearRichLock-v0")
    assert data.step.tolist() == [0, 1, 2] * 4 and data.reward.tolist() == [0, 0, 1] * 4
    assert data.episode.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert data.coverage.transfer == pytest.approx(np.sqrt(3))
    assert data.for_agent(data.make_env()).state.shape == (12, 8)
    assert data.truncated is data.propensity is data.state_names is None and not data.stationary
    with np.load(FIXTURES / "dataset-v1.npz") as file:
        for name in set(file) - {"metadata"}:
            np.testing.assert_array_equal(getattr(data, name), file[name])
    mixture = le.load_mixture(FIXTURES / "mixture-v1.npz")
    assert mixture.weights.tolist() == [0.25, 0.75]
    assert [x.tolist() for x in mixture.policies] == [[[0, 1]], [[[0.5, 0.5], [1, 0]]]]


@pytest.mark.parametrize("compress", [False, True])
def test_a_cut_or_damaged_file_is_refused_or_read_right(tmp_path, env, assert_same, compress):
    data, path = le.generate_dataset(env, "uniform", 5), tmp_path / "log.npz"
    data.save(path, compress=compress)
    whole = path.read_bytes()
    for length in range(0, len(whole), 211):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="log.npz: it is cut short"):
            le.load_dataset(path)
    refused = 0
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x15]) + whole[at + 1 :])
        try:
            assert_same(data, le.load_dataset(path))
        except ValueError:
            refused += 1
    assert refused > len(whole) / 13 / 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda meta, arrays: meta.update(version=4), "version 4.*upgrade linmdp"),
        (lambda meta, arrays: meta.update(format="other"), "not a linmdp dataset"),
        (lambda meta, arrays: meta["environment"].update(model=3), "at environment.model"),
        (lambda meta, arrays: arrays.pop("reward"), "lacks the arrays"),
        (lambda meta, arrays: arrays.update(state=arrays["state"][1:]), "15 entries"),
        (lambda meta, arrays: arrays.update(action=arrays["action"] + 100), "out of range"),
        (lambda meta, arrays: arrays.update(nu=2 * arrays["nu"]), "nu at step 0"),
        (lambda meta, arrays: arrays.update(reward=np.array([{}] * 15)), "holds object"),
    ],
)
def test_wrong_contents_are_refused(saved, rewrite, edit, message):
    rewrite(saved, edit)
    with pytest.raises(ValueError, match=message):
        le.load_dataset(saved)


def test_what_unpacks_beyond_the_limit_is_refused(saved, monkeypatch):
    with np.load(saved) as file:
        arrays = dict(file)
    np.savez_compressed(saved, **arrays | {"step": np.zeros(2_000_000, np.uint8)})
    monkeypatch.setenv("LINMDP_MEMORY_LIMIT_GB", "0.01")
    with pytest.raises(ValueError, match="unpacking it would need about 0.016 GB"):
        le.load_dataset(saved)


def test_a_header_that_claims_terabytes_is_refused(saved):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("episode.npy", header.getvalue())
    with pytest.raises(ValueError, match="episode.npy is corrupt"):
        le.load_dataset(saved)


@pytest.mark.parametrize(
    "change",
    [
        {"id": "tripwire:LinearLock-v0"},
        {"id": "CartPole-v1"},
        {"kwargs": {"entry_point": "tripwire:make"}},
        {"kwargs": {"id": "tripwire:Env-v0"}},
        {"kwargs": {"horizon": 3, "max_episode_steps": 1}},
        {"kwargs": {"horizon": 3, "instance": 1}},
    ],
)
def test_a_file_cannot_choose_what_make_env_runs(saved, rewrite, tripwire, change):
    rewrite(saved, lambda meta, arrays: meta["environment"].update(change))
    data = le.load_dataset(saved)
    with pytest.raises(ValueError, match="rebuilds only|cannot be made|another environment"):
        data.make_env()
    assert not tripwire.exists()


def test_a_failed_write_keeps_the_old_file_and_nothing_else(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_path(saved) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_bad_paths(saved):
    data = le.load_dataset(saved)
    for path, message in (("log", "must end in .npz or .csv"), ("no/log.npz", "does not exist")):
        with pytest.raises(ValueError, match=message):
            data.save(saved.parent / path)
    for source, message in (("linear-lock/nosy-v0", "noisy-expert-v0"), ("no.npz", "no such file")):
        with pytest.raises(ValueError, match=message):
            le.load_dataset(source)


def test_mixtures_round_trip(tmp_path, env):
    mdp, path = env.mdp, tmp_path / "mixture.npz"
    tables = [le.solve(mdp).policy, le.TabularPolicy(random_policy(mdp, 0))]
    for members, shape in ((tables, None), ([tables[0], le.UniformPolicy(3)], mdp.shape)):
        mixture = le.Mixture(members, [0.4, 0.6])
        mixture.save(path, shape)
        loaded = le.load_mixture(path)
        np.testing.assert_array_equal(le.occupancy(mdp, loaded), le.occupancy(mdp, mixture))
        with np.load(path) as file:
            assert file["members/0/array"].dtype == np.uint8
    with pytest.raises(ValueError, match="not a linmdp dataset"):
        le.load_dataset(path)


def test_a_wrong_mixture_file_is_refused(tmp_path, rewrite):
    path = tmp_path / "mixture.npz"
    for edit, message in (
        (lambda meta, arrays: meta.update(version=2), "upgrade linmdp"),
        (lambda meta, arrays: arrays.pop("member_1"), "lacks 'member_1'"),
        (lambda meta, arrays: arrays.update(member_1=np.ones((1, 2, 2))), "distribution"),
        (lambda meta, arrays: arrays.update(member_0=np.ones((3, 2), int)), "has 1 steps"),
    ):
        path.write_bytes((FIXTURES / "mixture-v1.npz").read_bytes())
        rewrite(path, edit)
        with pytest.raises(ValueError, match=message):
            le.load_mixture(path)


MODELLED = [name for name in le.list_datasets() if "mediocre" not in name]


@pytest.mark.parametrize("name", MODELLED)
def test_bundled_logs_match_their_recipes(name, assert_same):
    stored, fresh = le.load_dataset(name), regenerated(name)
    assert stored.make_env().spec.id == fresh.origin.id
    if name.startswith("continuous"):  # Their states, like rewards, are sums that CPUs round apart.
        for column in ("step", "state", "action", "reward", "next_state", "propensity"):
            np.testing.assert_allclose(getattr(stored, column), getattr(fresh, column), atol=1e-12)
        assert stored.coverage.transfer == pytest.approx(fresh.coverage.transfer, rel=2e-3)
        return
    assert_same(stored, fresh, but=("reward", "nu"))
    np.testing.assert_allclose(stored.reward, fresh.reward, atol=1e-12)
    np.testing.assert_allclose(stored.nu, fresh.nu, atol=1e-12)
    assert stored.coverage.transfer == pytest.approx(fresh.coverage.transfer)
    assert stored.sample_coverage.transfer == pytest.approx(fresh.sample_coverage.transfer)


def test_the_bundle_is_small_and_ranges_from_covered_to_uncovered():
    paths = {bundled_path(name) for name in le.list_datasets()}
    assert set(next(iter(paths)).parent.glob("*.npz")) == paths and len(paths) >= 10
    assert sum(path.stat().st_size for path in paths) < 5e6
    transfers = [le.load_dataset(name).coverage.transfer for name in MODELLED]
    assert min(transfers) < 4 and max(transfers) == np.inf
