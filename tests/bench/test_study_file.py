import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from linmdp_agents import HyQ
from linmdp_bench.cli import app
from linmdp_bench.study.plan import built_in_studies, plan_study, read_study

SMALLEST = """
episodes = 4000
seeds = 8
[[env]]
id = "LinearMDP-v0"
[[agent]]
name = "LSVIUCB"
[[agent]]
name = "HyQ"
"""
LOG = '[[log]]\nbehaviour = "uniform"\n'
FIT = "[[report.fit]]\n"


def command(*arguments):
    return CliRunner().invoke(app, arguments)


def listed(study):
    return [
        (run.env.label, run.log and run.log.label, run.agent.label, run.budget, run.seed)
        for run, _ in plan_study(study).runs
    ]


def test_dry_run_lists_the_runs_and_writes_nothing(folder):
    (folder / "s.toml").write_bytes(SMALLEST.replace("\n", "\r\n").encode("utf-8-sig"))
    result = command("bench", "s.toml", "--dry-run")
    assert result.exit_code == 0
    assert len(re.findall("^to do ", result.output, re.MULTILINE)) == 16
    assert "HyQ on LinearMDP-v0, 4000 episodes, seed 7" in result.output
    assert not (folder / "results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST.replace("episodes", "epsiodes"), "did you mean 'episodes'"),
        (SMALLEST.replace("[[agent]]", "[[agents]]"), "did you mean 'agent'"),
        (SMALLEST.replace('"HyQ"', '"hyq"'), "did you mean 'HyQ'"),
        (SMALLEST.replace("LinearMDP", "LinearMPD"), "did you mean 'LinearMDP-v0'"),
        (SMALLEST.replace('v0"', 'v0"\nhorizn = 3'), "did you mean 'horizon'"),
        (SMALLEST.replace('v0"', 'v0"\nhorizon = 0'), "env 'LinearMDP-v0': horizon"),
        (SMALLEST.replace('name = "HyQ"', 'nmae = "HyQ"'), "did you mean 'name'"),
        (SMALLEST.replace("[[env]]", "[env]"), "double brackets"),
        (SMALLEST.replace("4000", "9").replace("HyQ", "Larfe"), "at least 20 episodes, got 9"),
        (SMALLEST.replace("4000", "0"), "greater than 0"),
        (SMALLEST.replace("4000", "true"), "valid integer"),
        (SMALLEST.replace("episodes = 4000", ""), "episodes is missing"),
        (SMALLEST.replace("= 8", "= [1, 1]"), "twice"),
        (SMALLEST.replace("= 8", "= 10000000000"), "from 1 to 100,000"),
        (SMALLEST.replace("LinearMDP-v0", "Pendulum-v1"), "discrete actions"),
        (SMALLEST + "steps = 100", "give them all in one of the two"),
        (SMALLEST.replace("episodes", "steps") + LOG + 'size = "episodes"', "budgets of episodes"),
        (SMALLEST.replace("episodes = 4000", "steps = 3"), "at least 1"),
        (SMALLEST.replace("LSVIUCB", "HyQ"), "give each a label"),
        (SMALLEST.replace("HyQ", "FQI"), "it has no log"),
        (SMALLEST.replace("HyQ", "lab:Constnat"), "did you mean 'Constant'"),
        (SMALLEST.replace("HyQ", "nowhere:Agent"), "No module named 'nowhere'"),
        (SMALLEST.replace("HyQ", "lab:river"), "not an agent"),
        (SMALLEST.replace("HyQ", "__main__:Agent"), "unknown name in __main__"),
        (SMALLEST + "rigde = 1", "did you mean 'ridge'"),
        (SMALLEST + "seed = 1", "did you mean 'seeds'"),
        (SMALLEST + "sweep.ridge = [1, -1]", "HyQ (ridge=-1)': ridge"),
        (SMALLEST + "ridge = 1\nsweep.ridge = [2]", "both set and swept"),
        (SMALLEST + 'envs = ["LinearMDP"]', "did you mean 'LinearMDP-v0'"),
        (SMALLEST + 'rewards = ["hardst"]', "did you mean 'hardest'"),
        (SMALLEST + "run.score_evry = 2", "did you mean 'score_every'"),
        (SMALLEST + LOG + "sise = 2", "did you mean 'size'"),
        (SMALLEST + LOG + 'size = "many"', "size must"),
        (SMALLEST + 'logs = "none"\n' + LOG, "no agent uses log 'uniform'"),
        (SMALLEST.replace('UCB"', 'UCB"\nlogs = "uniform"') + LOG, "reads no log"),
        (SMALLEST + '[[log]]\nfile = "absent.csv"', "absent.csv"),
        (SMALLEST + FIT + 'x = "env.dim"\ny = "regret"', "unknown x 'env.dim'"),
        (SMALLEST + FIT + 'x = "episodes"\ny = "episodes"', "needs the `target`"),
        (SMALLEST + FIT + 'x = "episodes"\ny = "worst_gap"', "no runs"),
        (SMALLEST + "[report]\ntargets = [0.1]", "no agent has a worst gap"),
        (SMALLEST.replace("4000", "1.5"), "valid integer"),
        (SMALLEST + 'label = "a\\nb"', "one line"),
        (SMALLEST + "ridge = { budget_power = 1, scael = 2 }", "did you mean 'scale'"),
        (SMALLEST + '[report]\nbaseline = "Hyq"', "did you mean 'HyQ'"),
        (SMALLEST + '[report]\nworst_over = "env.margin"', "unknown swept argument"),
        (SMALLEST + FIT + 'x = "target"\ny = "regret"', "needs y = 'episodes'"),
        (SMALLEST + FIT + 'x = "deployments"\ny = "episodes"\ntarget = 1', "target_of = 'gap'"),
        (SMALLEST + FIT + 'x = "episodes"\ny = "gap"\nbound.powers.dims = 1', "mean 'dim'"),
        (SMALLEST + "= 3", "is not TOML"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_is_named_before_anything_runs(folder, done, text, message):
    (folder / "s.toml").write_text(text)
    result = command("bench", "s.toml")
    assert result.exit_code == 2
    assert message in result.output
    assert not done and not (folder / "results").exists()


def test_a_misspelt_study_gets_a_suggestion():
    assert "did you mean 'quickstart'" in command("bench", "quikstart").output


def test_a_dictionary_may_hold_what_python_users_write(study):
    study |= {"seeds": range(3, 5), "episodes": np.int64(9)}
    study["agent"][0]["sweep"] = {"ridge": np.logspace(0, 1, 2)}
    assert listed(study)[-1][2:] == ("HyQ (ridge=10.0)", 9, 4)
    with pytest.raises(ValueError, match="by its import path"):
        plan_study(study | {"agent": [{"name": HyQ()}]})


def test_whole_floats_and_no_break_spaces_are_ordinary(study):
    study["agent"][0]["label"] = label = "Hy-Q\N{NO-BREAK SPACE}2"
    assert listed(study | {"episodes": 1e4, "seeds": 1.0}) == [
        ("LinearMDP-v0", None, label, 10_000, 0)
    ]


@pytest.mark.parametrize(
    ("traits", "logs"),
    [({}, ["uniform"]), ({"log": "never"}, [None]), ({"reward_free": True}, [None])],
)
def test_declared_traits_decide_who_gets_a_log(study, traits, logs):
    study |= {"seeds": 1, "log": [{"behaviour": "uniform"}]}
    study["agent"] += [
        {"name": "lab:Declared", "traits": {"call": "linmdp_agents:Traits"} | traits}
    ]
    assert [log for _, log, *_ in listed(study)[1:]] == logs


def test_only_agents_that_read_a_log_run_once_per_log(study):
    study |= {"seeds": 1, "log": [{"sweep": {"behaviour": ["uniform", "expert"]}}]}
    study["agent"] += [{"name": "LSVIUCB", "sweep": {"warm_start": [False, True]}}]
    logs = ["log (behaviour=uniform)", "log (behaviour=expert)"]
    assert [(agent, log) for _, log, agent, _, _ in listed(study)] == [
        *(("HyQ", log) for log in logs),
        ("LSVIUCB (warm_start=false)", None),
        *(("LSVIUCB (warm_start=true)", log) for log in logs),
    ]


def test_an_agent_restricts_its_envs_logs_budgets_and_seeds(study):
    study["env"] += [{"id": "lab:river", "episodes": 7}]
    study["log"] = [{"behaviour": "uniform", "envs": "river"}, {"behaviour": "expert"}]
    limits = {"envs": "river", "logs": ["uniform", "none"], "episodes": [9, 3], "seeds": [5]}
    study["agent"] += [{"name": "HyQ", "label": "few", **limits}]
    runs = listed(study)
    assert [run for run in runs if run[2] == "few"] == [
        ("river", log, "few", budget, 5) for log in ("uniform", None) for budget in (3, 9)
    ]
    assert {(env, log, budget) for env, log, agent, budget, _ in runs if agent == "HyQ"} == {
        ("LinearMDP-v0", "expert", 20),
        ("river", "uniform", 7),
        ("river", "expert", 7),
    }


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_are_sound(name):
    study = read_study(name)[0].model_dump(exclude_unset=True)
    for block in (study, *study["agent"]):
        block["seeds"] = block.get("seeds", study["seeds"])[:1]
    assert plan_study(study).runs


def test_help_loads_no_heavy_library():
    code = "import sys, linmdp_bench.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "matplotlib", "pydantic", "gymnasium"} & set(loaded)
