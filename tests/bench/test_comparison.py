import io
import random
import sys
import warnings
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from scipy import stats

import linmdp_bench as lb
import linmdp_envs as le
from linmdp_agents import FQI, LSVIUCB, HyQ, UniformExplorer, run
from linmdp_bench.report.styles import PALETTE


def small(instance=0):
    return gym.make("LinearMDP-v0", n_states=6, n_actions=3, dim=3, horizon=3, instance=instance)


def compare(agents, env=None, episodes=10, seeds=3, **options):
    return lb.compare(agents, env or small(), episodes, seeds, progress=False, **options)


@dataclass
class Forgetful:
    """Plays well, but worse in each run that the same object makes."""

    policy: object
    runs: int = 0

    def learn(self, loop):
        self.runs += 1
        policy = self.policy if self.runs == 1 else le.UniformPolicy(loop.n_actions)
        loop.deploy(policy, loop.remaining)
        return policy


def test_a_difference_is_the_paired_t_test_of_separate_runs():
    agents, env = {"a": HyQ(), "b": LSVIUCB(), "c": FQI()}, small()
    log = le.generate_dataset(env, "uniform", 5)
    found = compare(agents, env, seeds=4, offline=log)
    a = [run(HyQ(), env, 10, seed, log) for seed in range(4)]
    b = [run(LSVIUCB(), env, 10, seed).regret.sum() for seed in range(4)]
    regrets = [result.regret.sum() for result in a]
    expected = [np.mean(regrets) - np.mean(b), *stats.ttest_rel(regrets, b).confidence_interval()]
    assert found.difference("a", "b", "regret") == pytest.approx(expected)
    row = found.table("differences").iloc[0]
    assert row[["regret", "regret high", "regret low"]].tolist() == pytest.approx(
        -np.array(expected)
    )
    offline = run(FQI(), env, offline=log).gap
    lead = np.mean([result.gap for result in a]) - offline
    assert found.difference("a", "c", "gap").value == pytest.approx(lead)
    with pytest.raises(ValueError, match="have no cumulative regret"):
        found.difference("a", "c")


def test_agents_are_copied_and_the_environment_is_played_itself():
    env = gym.wrappers.RecordEpisodeStatistics(small())
    agent = Forgetful(le.solve(env.unwrapped.mdp).policy)
    np.random.seed(5)
    random.seed(5)
    found = compare({"<b>mine</b>": agent}, env)
    assert found.table()["regret"].item() == pytest.approx(0, abs=1e-9)
    assert (agent.runs, env.episode_count) == (0, 30)
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()
    assert "&lt;b&gt;mine" in found._repr_html_() and "<b>mine</b>" in repr(found)


def test_other_processes_run_a_class_that_no_module_holds():
    class Local:
        def learn(self, loop):
            loop.deploy(policy := le.UniformPolicy(loop.n_actions), loop.remaining)
            return policy

    here, away = (compare({"a": Local()}, lambda seed: small(seed), jobs=n) for n in (1, 2))
    assert here.table().equals(away.table())
    assert here.runs["optimal_value"].nunique() == 3


def test_a_log_follows_the_seed_and_environments_are_aggregated():
    def log(env, seed):
        return le.generate_dataset(env, "expert", 5, seed)

    envs = {"first": small(0), "second": small(1).unwrapped.mdp}
    found = compare({"a": HyQ(), "b": LSVIUCB()}, envs, offline=log)
    runs = found.runs.assign(share=lambda r: r.regret / 10 / (r.optimal_value - r.uniform_value))
    a, b = (
        rows.pivot(index="seed", columns="env", values="share") for _, rows in runs.groupby("agent")
    )
    row = found.table("aggregates").iloc[1]
    assert row["IQM of regret"] == pytest.approx(stats.trim_mean(b.to_numpy().ravel(), 0.25))
    assert row["chance of lower regret"] == pytest.approx(stats.mannwhitneyu(a, b)[0].mean() / 9)
    with pytest.raises(ValueError, match="choose one with env="):
        found.difference("a", "b")
    lead = (runs.query("env == 'second'").groupby("agent")["regret"].mean()).diff().iloc[1]
    assert found.difference("b", "a", env="second").value == pytest.approx(lead)


def test_the_panel_gap_is_not_passed_off_as_the_worst():
    agents = {"a": UniformExplorer(), "b": UniformExplorer(ridge=1.0)}
    found = compare(agents, seeds=2, worst_gap="panel")
    assert found.plot().get_ylabel() == "panel gap" and "worst gap" not in repr(found)
    with pytest.raises(ValueError, match="ask for 'panel_gap'"):
        found.difference("a", "b", "worst_gap")


class Rebuilt(gym.Wrapper, EzPickle):
    pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": [HyQ()]}, "must be a dictionary"),
        ({"agents": {"a": HyQ}}, "must be an object"),
        ({"env": "LinearMDP-v0"}, "gym.make"),
        ({"seeds": 0}, "seeds"),
        ({"horizn": 3}, "did you mean 'horizon'"),
        ({"offline": object(), "agents": {"a": LSVIUCB()}}, "none of the agents"),
        ({"env": Rebuilt(small()), "jobs": 2}, "pass a function"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"agents": {"a": HyQ()}} | changes)


def test_the_first_failure_ends_a_comparison():
    with pytest.raises(lb.FailedRuns, match="b on LinearMDP-v0.*seed 0") as raised:
        compare({"a": HyQ(), "b": Forgetful("no policy")})
    assert "Traceback" in raised.value.__notes__[0]
    assert raised.value.results.query("status == 'ok'")["seed"].unique().tolist() == [0]


def test_a_notebook_without_widgets_gets_no_warning(monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with warnings.catch_warnings(action="error", category=UserWarning):
        found = lb.compare({"a": HyQ()}, gym.make("LinearMDP-v0", horizon=2), 3, seeds=2)
    assert found.table()["seeds"].tolist() == [2]


def test_figures_are_axes_to_edit():
    found = compare({"a": HyQ(), "b": LSVIUCB(), "c": HyQ(batch=5)})
    _, ax = pyplot.subplots()
    assert found.plot(ax=ax, yscale="log", title="Mine") is ax
    assert (ax.get_yscale(), ax.get_title()) == ("log", "Mine")
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(found.table()["regret"][0])
    assert len({line.get_color() for line in ax.lines[:3]}) == 3
    (legend,) = lb.plot_deployments(found).figure.legends
    assert [text.get_text() for text in legend.texts] == ["a; b", "c"]
    with pytest.raises(ValueError, match="nothing to show"):
        found.plot("worst-gap")


def test_a_sweep_is_drawn_from_the_settings_of_compared_agents():
    agents = {f"b = {bonus}": LSVIUCB(bonus=bonus) for bonus in np.array([1, 0.01, 0.1])}
    agents |= {"ridged": LSVIUCB(bonus=0.1, ridge=9.0), "other": HyQ()}
    found = compare(agents, small, seeds=2)
    regret = found.table().set_index("agent")["regret"]
    ax = lb.plot_sweep(found, x="agent.bonus", y="regret")
    expected = [[bonus, regret[f"b = {bonus}"]] for bonus in (0.01, 0.1, 1.0)]
    assert ax.lines[0].get_xydata() == pytest.approx(np.array(expected))
    assert ax.lines[1].get_xydata() == pytest.approx(np.array([[0.1, regret["ridged"]]]))
    assert len(lb.plot_fit(found, "agent.bonus", "regret", agents="ridged").lines) == 1
    assert ax.get_title() == found.plot().get_title() == "LinearMDP-v0"
    with pytest.raises(ValueError, match="unknown x 'agent.batch'"):
        lb.plot_sweep(found, x="agent.batch", y="regret")


@pytest.mark.parametrize("own_axes", [False, True])
def test_a_saved_pdf_has_no_type_3_fonts(own_axes):
    with pyplot.rc_context({"pdf.fonttype": 3}):
        ax = pyplot.subplots()[1] if own_axes else None
        compare({"a": HyQ()}).plot(ax=ax).figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue() and b"/CIDFontType2" in file.getvalue()


def test_a_log_scale_spans_the_data_and_not_the_line_at_zero():
    envs = {f"H = {h}": gym.make("LinearMDP-v0", horizon=h) for h in range(3, 7)}
    found = lb.compare({"a": HyQ()}, envs, episodes=20, seeds=2, progress=False)
    assert all(ax.get_ylim()[0] <= 0 for ax in found.plot())
    assert all(ax.get_ylim()[0] > 0.1 for ax in found.plot(yscale="log"))
    assert all(ax.get_ylim()[0] > 0.1 for ax in found.plot("gap", yscale="log"))
    assert all(ax.get_xlim()[0] > 0.1 for ax in found.plot("final-gap", xscale="log"))


def test_the_palettes_colours_lie_far_apart():
    colours = np.array([to_rgb(colour) for colour, _ in PALETTE.values()])
    distances = np.linalg.norm(colours[:, None] - colours, axis=2) + np.eye(len(colours))
    assert distances.min() > 0.3
