import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_envs as le
from linmdp_agents import FQI, HyQ
from linmdp_bench import compare, load_results, plot_gap, plot_sweep
from linmdp_bench.study.plan import plan_study


class Longer(gym.Env):
    """Each step pays 1, and episodes last 30, 60, 90, ... steps from a seeded reset."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.left = 30 + (self.length if seed is None else 0)
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), 1.0, not self.left, False, {}


class Uniform:
    def learn(self, loop):
        loop.deploy(policy := le.UniformPolicy(2), loop.remaining)
        return policy


def compared(steps, **options):
    options |= {"horizon": 500, "evaluation_episodes": 2, "progress": False}
    return compare({"a": Uniform()}, Longer(), steps=steps, seeds=2, **options)


def test_the_curve_is_the_latest_return_and_leaves_out_the_cut_episode():
    found = compared([20, 200], optimal_value=100)
    axes = found.plot("gap")
    steps, gaps = axes.lines[0].get_data()
    assert axes.get_xlabel() == "steps" and (steps[0], steps[-1]) == (30, 200)
    np.testing.assert_array_equal(100 - gaps, np.select([steps < 90, steps < 180], [30, 60], 90))
    (row,) = found.table().to_dict("records")
    assert (row["steps"], row["episodes"], row["regret"]) == (200, 4, 70 + 40 + 10)
    assert "early" not in row["remarks"] and "only some" not in row["remarks"]
    assert plot_sweep(found, "steps", "value").lines[0].get_xdata().tolist() == [20, 200]
    assert plot_sweep(found, "episodes", "value").lines[0].get_xdata().tolist() == [1, 4]


def test_a_run_that_ends_no_episode_has_a_final_value_and_no_curve():
    found = compared(20)
    assert found.to_frame()["value"].isna().all() and found.table()["value"][0] == 45
    assert found.plot().get_ylabel() == "return (estimated)"


def test_on_a_model_steps_are_so_many_episodes():
    env = gym.make("LinearMDP-v0", horizon=4)
    given = {"seeds": 2, "offline": le.generate_dataset(env, "uniform", 5), "progress": False}
    agents = {"a": HyQ(), "b": FQI()}
    in_steps, in_episodes = (compare(agents, env, **x, **given) for x in ({"steps": 403}, {}))
    pd.testing.assert_frame_equal(in_steps.table().drop(columns="steps"), in_episodes.table())
    for line in 0, -2:  # Hy-Q's and the uniform policy's
        ends = [x.plot("regret").lines[line].get_xydata()[-1] for x in (in_steps, in_episodes)]
        np.testing.assert_allclose(ends[0], ends[1] * [4, 1])
    with pytest.raises(ValueError, match="one of the two"):
        compare(agents, env, 10, steps=40, **given)


def test_a_study_in_steps_needs_no_model_or_features(bench, figures, folder):
    study = {
        "steps": [60, 120],
        "seeds": 2,
        "env": [{"id": "CartPole-v1", "run": {"evaluation_episodes": 2, "optimal_value": 500}}],
        "log": [{"dataset": "cart-pole/mediocre-v0"}, {"behaviour": "uniform", "size": 3}],
        "agent": [
            {"name": "HyQ", "logs": "uniform"},
            {"name": "DQN", "prefill": True, "steps": 40, "seeds": 1},
        ],
        "report": {"gap_targets": [1]},
    }
    rows = bench(study, report=True)
    assert rows.equals(load_results("out")) and set(rows["unit"]) == {"steps"}
    last = rows.groupby("key").last()
    assert last["step"].eq(last["budget"]).all() and last["log_used"].all()
    assert (last["episode"] < 15).all()
    labels = {axes.get_xlabel() for figure in figures for axes in figure.axes}
    assert "steps" in labels and "episodes" not in labels
    reach = pd.read_csv(folder / "out/tables/reach-gap-1.0.csv")
    assert reach["steps"][0] == "> 120" and "episodes" not in reach
    assert plot_gap("out")[0].get_xlabel() == "steps"


def test_an_agent_may_have_other_settings_on_other_environments(study):
    study["env"] += [{"id": "lab:river"}]
    study["agent"] = [{"name": "HyQ", "envs": x, "seeds": 1} for x in ("LinearMDP-v0", "river")]
    study["agent"][1]["ridge"] = 7
    ridges = [x["run"].settings["agent"]["arguments"]["ridge"] for _, x in plan_study(study).runs]
    assert ridges == [HyQ().ridge, 7]
    study["agent"][0]["envs"] = ["LinearMDP-v0", "river"]
    with pytest.raises(ValueError, match="give each a label"):
        plan_study(study)
