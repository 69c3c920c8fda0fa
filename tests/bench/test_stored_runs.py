import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_envs as le
from linmdp_agents import HyQ, run
from linmdp_bench import FailedRuns, load_results, plot_worst_gap, write_report
from linmdp_bench.jobs import job, workers

VERSION_1 = Path(__file__).parent / "fixtures" / "version-1"


def made(study, **changes):
    return gym.make(**study["env"][0] | changes)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_rows_are_what_run_gives(bench, study):
    study |= {"episodes": 130, "log": [{"behaviour": "uniform", "size": "episodes"}]}
    study["env"][0] |= {"instance": "seed", "reward_noise": 1.0}
    study["agent"][0]["batch"] = 7
    rows = bench(study).query("seed == 1")

    env = made(study, instance=1)
    log, mdp = le.generate_dataset(env, "uniform", 130, seed=1), env.unwrapped.mdp
    result = run(HyQ(batch=7), env, 130, 1, log)
    episodes = rows["episode"].tolist()
    assert (episodes[0], episodes[-1]) == (1, 130)
    assert rows["regret"].tolist() == pytest.approx([result.regret[:n].sum() for n in episodes])
    windows = np.split(result.regret, episodes[:-1])
    assert rows["gap"].tolist() == pytest.approx([window.mean() for window in windows])
    assert rows["deployments"].tolist() == [-(-n // 7) for n in episodes]
    last = rows.iloc[-1]
    assert last["final_gap"] == pytest.approx(result.gap)
    assert last["lambda_star"] == pytest.approx(1 / 3, rel=1e-3)
    assert last["transfer"] == pytest.approx(le.coverage(mdp, log.nu).transfer)
    assert last["uniform_value"] == pytest.approx(le.evaluate(mdp, np.full(mdp.shape, 1 / 3)))


def test_unscored_episodes_give_no_regret_and_no_rows(bench, study):
    study["agent"][0]["run"] = {"score_every": 8}
    rows = bench(study).query("seed == 0")
    result = run(HyQ(), made(study), 20, 0, score_every=8)
    scored = np.flatnonzero(~np.isnan(result.regret))
    assert rows["episode"].tolist() == (scored + 1).tolist() and len(scored) < 6
    assert rows["gap"].tolist() == pytest.approx(result.regret[scored])
    assert rows["regret"].isna().all() and rows["thinned"].all()


def test_worst_gaps_and_named_rewards(bench, study):
    study["agent"] = [{"name": "lab:Ignorant"}, {"name": "lab:Constant", "rewards": ["random-1"]}]
    rows = bench(study | {"seeds": 1}).groupby("agent").last()
    mdp = made(study).unwrapped.mdp
    panel = le.reward_panel(mdp)

    def gap(policy, reward):
        return le.solve(mdp, reward).value - le.evaluate(mdp, policy, reward)

    worst = max(gap(le.UniformPolicy(3), reward) for reward in panel.values())
    assert rows.loc["Ignorant", "panel_gap"] == pytest.approx(worst)
    assert rows.loc["Ignorant", "worst_gap"] > 1.5 * worst
    constant = gap(np.zeros((3, 6), int), panel["random-1"])
    assert rows.loc["Constant", "final_gap"] == pytest.approx(constant)


def test_a_regressor_is_named_by_import_path(bench, study):
    tree = {"call": "sklearn.tree:DecisionTreeRegressor", "max_depth": 2, "random_state": 0}
    study |= {"seeds": 1, "episodes": 2, "agent": [{"name": "HyQ", "function_class": tree}]}
    record = next(Path("out/records").glob(f"{bench(study)['key'][0]}-*"))
    assert "scikit-learn" in json.loads(record.read_text())["versions"]


def test_only_what_is_missing_is_run_and_nothing_is_deleted(bench, done, study):
    first = bench(study)
    bench(study | {"seeds": 3, "agent": [{"name": "LSVIUCB"}, {"name": "HyQ", "label": "renamed"}]})
    assert [(run["agent"]["name"], run["seed"]) for run in done] == [
        *(("LSVIUCB", seed) for seed in range(3)),
        ("HyQ", 2),
    ]
    bench(study | {"agent": [{"name": "HyQ", "ridge": HyQ().ridge}]})
    assert not done
    bench(study | {"agent": [{"name": "HyQ", "ridge": 7.0}]})
    assert len(done) == 2
    pd.testing.assert_frame_equal(bench(study), first)
    assert not done


def test_an_offline_agent_runs_once_for_all_budgets(bench, done, study):
    study |= {"episodes": [5, 9], "log": [{"behaviour": "uniform"}], "agent": [{"name": "FQI"}]}
    assert bench(study)["episode"].tolist() == [0] * 4
    assert len(done) == 2


def test_a_changed_default_is_a_changed_setting(bench, done, study, monkeypatch):
    bench(study)
    defaults = tuple(0.5 if value == HyQ().ridge else value for value in HyQ.__init__.__defaults__)
    monkeypatch.setattr(HyQ.__init__, "__defaults__", defaults)
    bench(study)
    assert [run["agent"]["arguments"]["ridge"] for run in done] == [0.5, 0.5]
    monkeypatch.setitem(gym.spec("LinearMDP-v0").kwargs, "reward_noise", 0.3)
    bench(study)
    assert [run["env"]["arguments"]["reward_noise"] for run in done] == [0.3, 0.3]


def test_editing_a_module_that_an_agent_imports_runs_the_new_code(bench, done, study, folder):
    (folder / "mine" / "deep").mkdir(parents=True)
    (folder / "mine" / "deep" / "choice.py").write_text("ACTION = 0")
    (folder / "mine" / "agent.py").write_text(
        "from lab import Constant\n"
        "class Mine(Constant):\n"
        "    def learn(self, loop):\n"
        "        from .deep.choice import ACTION\n"
        "        return Constant(ACTION).learn(loop)\n"
    )
    study["agent"] = [{"name": "mine.agent:Mine"}]
    for action in (0, 1):
        edit(folder / "mine" / "deep" / "choice.py", "0", str(action))
        value = le.evaluate(made(study).unwrapped.mdp, np.full((3, 6), action))
        assert bench(study)["final_value"].tolist()[0] == pytest.approx(value)
        assert len(done) == 2


@pytest.mark.parametrize(
    ("on_import", "on_learning"),
    [
        ("sys.path.insert(0, 'lib'); import choice", "pass"),
        ("sys.path.insert(0, 'lib')", "import choice"),
        ("pass", "sys.path.insert(0, 'lib'); choice = importlib.import_module('cho' + 'ice')"),
    ],
)
def test_editing_a_module_reached_through_sys_path(
    bench, done, study, folder, on_import, on_learning
):
    (folder / "lib").mkdir()
    (folder / "mine.py").write_text(
        f"import importlib, sys, lab; {on_import}\n"
        "class Mine:\n"
        "    def learn(self, loop):\n"
        f"        {on_learning}\n"
        "        return lab.Constant(choice.ACTION).learn(loop)\n"
    )
    study["agent"], search_path = [{"name": "mine:Mine"}], sys.path.copy()
    for action, expected in [(0, 2), (0, 0), (1, 2)]:
        (folder / "lib" / "choice.py").write_text(f"ACTION = {action}")
        value = le.evaluate(made(study).unwrapped.mdp, np.full((3, 6), action))
        assert bench(study)["final_value"].to_numpy() == pytest.approx(value)
        assert len(done) == expected
    assert sys.path == search_path
    kept = [json.loads(path.read_text()) for path in Path("out").glob("*/*.json")]
    assert sum(record["settings"]["kind"] == "run" for record in kept) == 4


def test_a_second_study_cannot_enter_a_folder_in_use(bench, study, monkeypatch):
    alone = workers.run_locally

    def interrupted(jobs, processes):
        with pytest.raises(ValueError, match="another study is running in out"):
            bench(study | {"agent": [{"name": "LSVIUCB"}]})
        yield from alone(jobs, processes)

    with monkeypatch.context() as patch:
        patch.setattr(workers, "run_locally", interrupted)
        assert set(bench(study)["agent"]) == {"HyQ"}
    assert set(bench(study | {"agent": [{"name": "LSVIUCB"}]})["agent"]) == {"LSVIUCB"}


def test_the_panel_alone_never_stands_in_for_the_search(bench, done, study, monkeypatch):
    monkeypatch.setattr(le, "worst_gap", lambda mdp, plan, panel=None, **_: 0.1 if panel else 0.9)
    study["agent"] += [{"name": "lab:Ignorant"}]
    rows = bench(study | {"worst_gap": "panel"}).query("agent == 'Ignorant'")
    assert set(rows["panel_gap"]) == {0.1} and rows["worst_gap"].isna().all()
    rows = bench(study).query("agent == 'Ignorant'")
    assert set(rows["panel_gap"]) == {0.1} and set(rows["worst_gap"]) == {0.9}
    assert len(done) == 2


def test_arguments_follow_the_budget(bench, done, study):
    study["env"][0]["reward_noise"] = {"scale": 2, "budget_power": -0.5}
    study["log"] = [{"behaviour": "uniform", "size": {"budget_power": 0.5, "round": True}}]
    study["agent"][0]["sweep"] = {"ridge": [{"scale": 8, "budget_power": -1}]}
    rows = bench(study | {"seeds": 1, "episodes": [4, 16]})
    assert [run["env"]["arguments"]["reward_noise"] for run in done] == [1, 0.5]
    assert [run["log"]["size"] for run in done] == [2, 4]
    assert [run["agent"]["arguments"]["ridge"] for run in done] == [2, 0.5]
    assert set(rows["agent"]) == {"HyQ (ridge=8 budget^-1)"}


def test_a_log_file_takes_the_options_of_load_dataset(bench, study):
    le.generate_dataset(made(study), "uniform", 5).save("plain.csv")
    pd.read_csv("plain.csv").rename(columns={"action": "offer"}).to_csv("crm.csv", index=False)
    plain = bench(study | {"log": [{"file": "plain.csv"}]})
    renamed = {"file": "crm.csv", "columns": {"action": "offer"}, "approximate": True}
    assert bench(study | {"log": [renamed]})["regret"].equals(plain["regret"])


def test_a_registered_environment_of_ones_own_that_reads_a_file(bench, done, study, folder):
    (folder / "shop.py").write_text(
        "import gymnasium as gym, linmdp_envs as le, numpy as np\n"
        "def make():\n"
        "    theta = np.loadtxt('pay.txt').reshape(1, 2)\n"
        "    mdp = le.LinearMDP(np.eye(2)[None, None], np.ones((1, 2, 1)), theta, [1])\n"
        "    return le.LinearMDPEnv(mdp)\n"
        "gym.register('Shop-v0', 'shop:make')\n"
    )
    study["env"] = [{"id": "shop:Shop-v0"}]
    for best in (0.5, 0.75):
        (folder / "pay.txt").write_text(f"0 {best}")
        assert bench(study)["optimal_value"][0] == best
    del gym.registry["Shop-v0"]


def test_a_log_file_counts_by_its_content(bench, done, study):
    study["log"] = [{"file": "log.csv"}]
    for seed, expected in [(0, 2), (0, 0), (1, 2)]:
        (log := le.generate_dataset(made(study), "uniform", 30, seed)).save("log.csv")
        rows = bench(study)
        assert len(done) == expected
        assert rows["transfer"][0] == pytest.approx(log.sample_coverage.transfer)


def test_other_versions_are_run_again_unless_mixing_is_asked_for(bench, done, study, monkeypatch):
    study["report"] = {"omit": ["regret", "gap", "final-gap", "deployments"]}
    bench(study)
    monkeypatch.setattr(job, "_source_digest", lambda: "edited")
    bench(study | {"seeds": 3}, mix_versions=True)
    assert [run["seed"] for run in done] == [2]
    assert "These results mix versions of linmdp" in write_report("out").read_text()
    bench(study | {"seeds": 3})
    assert [run["seed"] for run in done] == [0, 1]
    assert "mix versions" not in write_report("out").read_text()


def test_a_worker_with_other_versions_fails_its_runs(bench, study, monkeypatch):
    honest = workers.run_locally

    def outdated(jobs, processes):
        for each, record in honest(jobs, processes):
            yield each, record | {"versions": record["versions"] | {"numpy": "1.0"}}

    monkeypatch.setattr(workers, "run_locally", outdated)
    with pytest.raises(FailedRuns, match="the worker has numpy 1.0, not 2"):
        bench(study)


def test_a_failed_run_keeps_its_row_and_is_tried_again(bench, done, study, folder):
    study |= {"episodes": [10, 20], "agent": [{"name": "lab:Fragile", "spared_by": "fixed"}]}
    with pytest.raises(FailedRuns, match="2 failed.*unlucky") as raised:
        bench(study)
    statuses = raised.value.results.groupby("budget")["status"].agg(set)
    assert statuses.to_dict() == {10: {"ok"}, 20: {"failed"}}
    (folder / "fixed").touch()
    assert set(bench(study)["status"]) == {"ok"}
    assert len(done) == 2 and not list((folder / "out" / "failures").iterdir())


@pytest.mark.parametrize("name", ["results.csv", "report.html", "study.json"])
def test_someone_elses_files_are_not_overwritten(bench, study, folder, name):
    (folder / name).write_text("{}")
    with pytest.raises(ValueError, match="choose another folder"):
        bench(study, out=".")
    assert (folder / name).read_text() == "{}"


def test_a_version_1_folder_opens_without_its_study_or_code():
    shutil.copytree(VERSION_1, "old")
    Path("lab.py").unlink()
    rows = load_results("old")
    expected = pd.read_csv(VERSION_1 / "results.csv")
    assert rows["status"].tolist() == expected["status"].tolist()
    assert set(rows["status"]) == {"ok", "failed"}
    for column in ("regret", "gap", "final_gap", "transfer", "lambda_star"):
        np.testing.assert_allclose(rows[column], expected[column])
    np.testing.assert_allclose(rows["panel_gap"], expected["worst_gap"])
    assert rows["panel_gap"].notna().any() and rows["worst_gap"].isna().all()
    page = write_report("old").read_text()
    assert "unlucky" in page and "Cost to reach a panel gap of 0.5" in page
    assert "worst gap" not in page.lower()
    assert pd.read_csv("old/tables/summary.csv")["panel gap"][1] == pytest.approx(0.694625)
    assert plot_worst_gap("old").get_ylabel() == "panel gap"

    edit(Path("old/study.json"), '"version": 1', '"version": 4')
    with pytest.raises(ValueError, match="upgrade linmdp"):
        load_results("old")


def test_a_version_2_folder_gives_the_table_that_it_was_stored_with(figures):
    stored = VERSION_1.with_name("version-2")
    shutil.copytree(stored, "old")
    Path("lab.py").unlink()
    assert "Cumulative regret against ridge" in write_report("old").read_text()
    expected = pd.read_csv(stored / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("old/results.csv")[expected.columns], expected)
    assert set(load_results("old")["unit"]) == {"episodes"}
