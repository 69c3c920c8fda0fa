"""A result in a notebook, and in a file."""

import io

import gymnasium as gym
import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeRegressor

import linmdp_agents as la
import linmdp_baselines
import linmdp_bench
import linmdp_envs as le
from benchmarks import plane_lock
from stand_ins import Scripted

PLANE = {"features": le.BatchFeatures(plane_lock.features), "horizon": 2, "evaluation_episodes": 2}


def on_the_plane(agent, **options):
    return la.run(agent, plane_lock.PlaneLock(horizon=2), 6, **PLANE | options)


def test_a_result_is_a_frame_of_episodes():
    result = la.run(la.HyQ(batch=2), gym.make("LinearMDP-v0"), 5)
    frame = result.to_frame()
    assert frame["deployment"].tolist() == [1, 1, 2, 2, 3]
    assert frame["cumulative_regret"].iloc[-1] == pytest.approx(result.regret.sum())
    np.testing.assert_array_equal(frame["return"], result.returns)


def test_a_result_draws_what_it_knows():
    env = gym.make("LinearMDP-v0")
    full, thin = la.run(la.HyQ(), env, 9), la.run(la.HyQ(), env, 9, score_every=4)
    unknown, given = on_the_plane(la.HyQ()), on_the_plane(la.HyQ(), optimal_value=1)
    for result, name, curve in (
        (full, "cumulative regret", full.regret.cumsum()),
        (thin, "gap of the policy played", thin.regret),
        (unknown, "return", unknown.returns),
        (given, "cumulative regret (estimated)", (1 - given.returns).cumsum()),
    ):
        ax = Figure().subplots()
        assert result.plot(ax, label="mine") is ax
        assert (ax.get_ylabel(), ax.lines[0].get_label()) == (name, "mine")
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), curve)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_finite_result_comes_back_whole(mixed, tmp_path):
    env, path = gym.make("LinearMDP-v0", horizon=3), tmp_path / "result.npz"
    mixture = le.Mixture([le.solve(env.unwrapped.mdp).policy, le.UniformPolicy(5)])
    agent = Scripted(lambda loop: loop.deploy(mixture, 7) and mixture) if mixed else la.HyQ()
    loaded = result = la.run(agent, env, 7, score_every=3)
    for _ in range(2):
        loaded.save(path)
        loaded = la.load_result(path)
    assert repr(loaded) == repr(result) and loaded.to_frame().equals(result.to_frame())
    assert loaded.data.to_frame().equals(result.data.to_frame())
    assert le.evaluate(env.unwrapped.mdp, loaded.policy) == pytest.approx(result.value)


def test_elsewhere_a_results_policy_is_its_weights_or_is_knowingly_left_out(tmp_path):
    path, result = tmp_path / "result.npz", on_the_plane(la.LSVIUCB())
    result.save(path)
    states = result.data.state
    loaded = la.load_result(path, PLANE["features"])
    np.testing.assert_array_equal(loaded.policy.q(1, states), result.policy.q(1, states))
    assert np.isnan(loaded.optimal_value) and loaded.value == result.value
    with pytest.raises(ValueError, match="pass features"):
        la.load_result(path).policy.probabilities(0, states)
    trees = on_the_plane(la.HyQ(DecisionTreeRegressor()))
    with pytest.raises(ValueError, match="policy=False"):
        trees.save(path)
    assert la.load_result(path).value == result.value
    trees.save(path, policy=False)
    np.testing.assert_array_equal(la.load_result(path).returns, trees.returns)


def test_notebooks_show_tables_in_which_text_stays_text():
    import pandas as pd

    env = gym.make("LinearMDP-v0")
    result = la.run(la.HyQ(), env, 3)
    assert f">{result.gap:.4g}<" in result._repr_html_() and ">30<" in result.data._repr_html_()
    assert ">100<" in env.unwrapped.mdp._repr_html_()
    assert "coordinates" in gym.make("LinearContinuousLock-v0").unwrapped.mdp._repr_html_()
    rows = {"state": ["<b>"], "action": ["a"], "reward": [1], "next_state": ["<b>"]}
    shown = le.Dataset.from_frame(pd.DataFrame(rows))._repr_html_()
    assert "&lt;b&gt;" in shown and "<b>" not in shown


def test_the_packages_share_one_version():
    assert {x.__version__ for x in (la, linmdp_baselines, linmdp_bench)} == {le.__version__}


def test_a_plot_is_saved_without_type_3_fonts():
    result = la.run(la.LSVIUCB(), gym.make("LinearMDP-v0", horizon=2), 3)
    with matplotlib.rc_context({"pdf.fonttype": 3}):
        result.plot(Figure().subplots()).figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue()


def test_a_printed_result_says_when_its_log_was_not_used():
    env = gym.make("LinearMDP-v0")
    log = le.generate_dataset(env, "uniform", 5)
    assert "log not used" in repr(la.run(la.LSVIUCB(), env, 2, offline=log))
    assert "log" not in repr(la.run(la.LSVIUCB(warm_start=True), env, 2, offline=log))
    assert "log" not in repr(la.run(la.LSVIUCB(), env, 2))
