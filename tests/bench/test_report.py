import json
import re
import shutil
import string
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from linmdp_bench import FailedRuns, write_report
from linmdp_bench.cli import app
from linmdp_bench.report.tables import _MATHEMATICS, Table, as_latex

EVERY_FIGURE = ["regret", "gap", "final-gap", "deployments", "worst-gap"]


def only(*names):
    return {"omit": [name for name in EVERY_FIGURE if name not in names]}


def table(name):
    return pd.read_csv(f"out/tables/{name}.csv", keep_default_na=False)


def plant(outcome):
    """Replace stored results by ones whose report is known in closed form."""
    for path in Path("out/records").iterdir():
        record = json.loads(path.read_text())
        if record["settings"]["kind"] == "run":
            outcome(record["settings"], record["result"])
            path.write_text(json.dumps(record))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_labels_stay_text_and_the_page_needs_nothing_else(bench, study):
    label = r"=SUM(1) <i>$\oops$ 5% & _[/x]"
    study |= {"title": label, "description": label, "report": only("regret")}
    study["env"][0]["label"] = study["agent"][0]["label"] = label
    study["agent"] += [{"name": "LSVIUCB", "label": "_hidden"}]
    assert bench(study)["agent"][0] == label
    result = CliRunner().invoke(app, ["report", "out"])
    assert result.exit_code == 0 and label in result.output

    page = Page(Path("out/report.html").read_text(encoding="utf-8"))
    assert label in page.text and not page.tags & {"i", "script"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert pd.read_csv("out/results.csv")["agent"][0] == table("summary")["agent"][0] == f"'{label}"
    escaped = r"=SUM(1) \textless{}i\textgreater{}\$\textbackslash{}oops\$ 5\% \& \_{[}/x{]}"
    assert escaped in Path("out/tables/summary.tex").read_text()
    assert Path("out/figures/regret.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in Path("out/figures/regret.pdf").read_bytes()
    assert Path("out/figures/regret.png").read_bytes().startswith(b"\x89PNG")


def test_output_in_a_narrow_encoding_loses_nothing(bench, study):
    study["agent"][0]["label"] = "λ"
    bench(study | {"report": only() | {"gap_targets": 99}})
    result = CliRunner(charset="cp1252").invoke(app, ["report", "out"])
    assert result.exit_code == 0
    assert r"\u03bb" in result.stdout and "<= 20" in result.stdout


def test_negative_numbers_are_not_taken_for_formulas():
    # `linmdp apply-policy` holds a table's numbers as the text that was written.
    rows = [{"-x": cell} for cell in (-1.5, "-0.523", "-1e-05", "-1+1")]
    assert Table("t", "", "", rows).csv() == b"'-x\n-1.5\n-0.523\n-1e-05\n'-1+1\n"


def test_regret_figure_shows_the_means_and_an_agent_keeps_its_colour(bench, study, figures):
    def lines(agents):
        rows = bench(study | {"agent": agents, "report": only("regret")}, report=True)
        legend = figures[-1].legends[0]
        colours = (handle.get_color() for handle in legend.legend_handles)
        return rows, dict(zip((text.get_text() for text in legend.texts), colours, strict=True))

    _, both = lines([{"name": "LSVIUCB", "label": "_first"}, {"name": "HyQ"}])
    rows, alone = lines([{"name": "HyQ"}])
    assert list(both) == ["_first", "HyQ", "uniform policy", "optimum"]
    assert alone["HyQ"] == both["HyQ"] != both["_first"]
    curve, uniform, _ = figures[-1].axes[0].lines
    assert curve.get_ydata() == pytest.approx(rows.groupby("episode")["regret"].mean())
    loss = rows["optimal_value"][0] - rows["uniform_value"][0]
    assert uniform.get_ydata()[-1] == pytest.approx(20 * loss)
    assert figures[-1].axes[0].get_ylabel() == "cumulative regret"


def test_estimates_are_labelled_down_to_the_axis(bench, study, figures):
    options = {"features": "lab:pole_features", "horizon": 5, "evaluation_episodes": 4}
    study |= {"episodes": 4, "env": [{"id": "CartPole-v1", "run": options}]}
    assert not bench(study, report=True)["exact"].any()
    gap, final, _ = (figure.axes[0] for figure in figures)
    assert (gap.get_ylabel(), final.get_xlabel()) == (
        "return (estimated)",
        "final value (estimated)",
    )
    assert table("summary")[["value", "remarks"]].to_numpy().tolist() == [[5, "estimated"]]


def test_scored_episodes_are_not_joined_when_others_were_skipped(bench, study, figures):
    study["agent"][0]["run"] = {"score_every": 8}
    bench(study | {"report": only("regret", "gap")}, report=True)
    (gap,) = figures
    assert gap.axes[0].lines[0].get_linestyle() == "None"
    assert "regret" not in table("summary")


def test_a_failed_run_shows_everywhere(bench, study, figures):
    study["agent"] += [{"name": "lab:Fragile"}]
    with pytest.raises(FailedRuns):
        bench(study | {"report": only("regret", "gap")})
    result = CliRunner().invoke(app, ["report", "out"])
    assert result.exit_code == 1 and "FAILED Fragile on LinearMDP-v0" in result.output
    assert "RuntimeError: <b>unlucky</b>" in Page(Path("out/report.html").read_text()).text
    assert table("summary")["remarks"].tolist() == ["", "2 of 2 runs FAILED or missing"]
    for figure in figures:
        assert "2 of Fragile" in figure.axes[0].texts[0].get_text()


def test_a_study_in_which_everything_failed_still_has_a_report(bench, study):
    fit = {"x": "episodes", "y": "regret"}
    study["agent"] = [{"name": "lab:Fragile", "sweep": {"action": [0, 1]}}]
    with pytest.raises(FailedRuns):
        bench(study | {"report": {"fit": [fit]}}, report=True)
    assert "0 of 4 runs finished" in Path("out/report.html").read_text()


def test_costs_to_reach_a_gap_and_their_exponents(bench, study, figures, monkeypatch):
    monkeypatch.setattr("linmdp_envs.worst_gap", lambda *_, **__: 1.0)
    del study["env"][0]["horizon"]
    study["env"][0]["sweep"] = {"horizon": [2, 4]}
    rewards = ["random-0", "random-1", "hardest"]
    study["agent"] = [{"name": "lab:Ignorant"}, {"name": "lab:Constant", "rewards": rewards}]
    fit = {"y": "episodes", "agents": "Ignorant"}
    fits = [fit | {"x": "env.horizon", "target": 0.5, "bound": 5}, fit | {"x": "target"}]
    report = only() | {"targets": [1.0, 0.5, 0.25, 0.01], "fit": fits}
    bench(study | {"episodes": [10, 100], "report": report})

    def outcome(settings, result):
        gap = settings["env"]["arguments"]["horizon"] / settings["episodes"] ** 0.5
        if settings["reward"] is None:
            result["worst_gap"] = gap
        else:
            result["final_value"] = result["optimal_value"] - gap * (
                settings["reward"] == "hardest"
            )

    plant(outcome)
    write_report("out")

    def costs(target, column="episodes"):
        """Of the reward-free agent and of the one with named rewards, at H = 2."""
        return table(f"reach-{target}")[column].tolist()[:2]

    assert list(map(float, costs(0.5))) == [16, 3 * 16]
    assert list(map(float, costs(0.25))) == [64, 3 * 64]
    assert costs(0.01) == ["> 100", "> 300"] and costs(0.01, "deployments") == ["≥ 1", "≥ 3"]
    assert costs(1.0) == ["≤ 10", "≤ 30"]
    exponents = table("exponents")
    assert exponents["exponent"].tolist() == pytest.approx([2, -2, -2])
    assert exponents["points fitted"].tolist() == ["2 of 2", "2 of 4", "2 of 4"]
    assert "bound: slope 5" in [text.get_text() for text in figures[0].axes[0].get_legend().texts]


def test_exponents_of_regret(bench, study, figures):
    study["log"] = [{"size": 5, "sweep": {"transfer": [3, 6]}}]
    fits = [{"x": x, "y": "regret"} for x in ("episodes", "transfer", "log.transfer")]
    bench(study | {"episodes": [8, 16], "report": only() | {"fit": fits}})

    def outcome(settings, result):
        scale = settings["log"]["transfer"] ** 1.5 * (1 + settings["seed"])
        result["curve"]["regret"] = [scale * n**0.5 for n in result["curve"]["episode"]]

    plant(outcome)
    write_report("out")
    assert table("exponents")["exponent"].tolist() == pytest.approx([0.5, 0.5, 1.5, 1.5], rel=0.01)
    assert table("regret-growth")["exponent"].tolist() == pytest.approx([0.5, 0.5])


def test_ranking_weighs_environments_alike(bench, study):
    study["env"] += [{"id": "lab:river", "horizon": 40}]
    study["agent"] = [{"name": "lab:Constant", "sweep": {"action": [0, 1]}}]
    rows = bench(study | {"report": only()}, report=True).groupby(["agent", "env"]).last()
    shares = rows["final_gap"] / (rows["optimal_value"] - rows["uniform_value"])
    expected = shares.groupby("agent").mean().sort_values()
    ranking = table("ranking")
    assert ranking["score"].tolist() == pytest.approx(expected.tolist())
    assert ranking["setting"].tolist() == [re.search("action=.", a)[0] for a in expected.index]


def test_a_new_report_removes_its_own_stale_figures_only(bench, study, figures):
    bench(study | {"report": only("regret")}, report=True)
    Path("out/figures/mine.png").touch()
    bench(study | {"report": only("gap")}, report=True)
    assert {path.stem for path in Path("out/figures").iterdir()} == {"gap", "mine"}


def test_figures_and_tables_do_not_outlive_an_edit(bench, study, figures):
    bench(study | {"report": only("regret")}, report=True)
    Path("out/figures/mine.png").touch()
    bench(study | {"seeds": 3})
    assert [path.name for path in Path("out").glob("[ft]*/*")] == ["mine.png"]


def test_legends_and_rows_say_who_used_the_log(bench, study, figures):
    study["log"] = [{"behaviour": "uniform", "size": 5}]
    study["agent"] = [{"name": "HyQ", "logs": ["uniform", "none"]}, {"name": "lab:Constant"}]
    rows = bench(study | {"report": only("regret")}, report=True).groupby(["agent", "log"]).last()
    assert rows["log_used"].tolist() == [False, False, True]
    names = ["HyQ, with log", "HyQ, no log", "Constant, log not read"]
    assert [text.get_text() for text in figures[0].legends[0].texts][:3] == names
    assert figures[0].axes[0].get_title().endswith("log: uniform (some agents)")
    assert table("summary")["remarks"].tolist() == ["", "", "log not read"]

    bench(study | {"report": only("regret") | {"side_by_side": True}}, report=True)
    without, with_log = figures[1].axes
    assert without.get_title().endswith("no log") and without.get_ylim() == with_log.get_ylim()
    assert without.lines[0].get_color() == with_log.lines[0].get_color()
    assert (without.lines[0].get_linestyle(), with_log.lines[0].get_linestyle()) == ("--", "-")


def test_every_table_of_results_counts_seeds_and_names_unequal_terms(bench, study, figures):
    study["env"] += [{"id": "lab:river"}]
    study["agent"] += [
        {"name": "lab:Constant", "seeds": 1, "episodes": 5, "sweep": {"action": [0]}}
    ]
    report = only() | {"gap_targets": 0.1, "fit": [{"x": "episodes", "y": "gap"}]}
    bench(study | {"report": report}, report=True)
    for name in ("summary", "reach-gap-0.1", "exponents", "regret-growth", "aggregates", "ranking"):
        last = table(name).iloc[-1]
        assert last["remarks"] == "fewer seeds: 1 against 2; smaller budget: 5 against 20"
        assert last["seeds"] == 1
    assert table("summary")["remarks"][0] == ""


SYMBOLS = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)]))
SYMBOLS += "←→↑↓↔⇒⇔↦ ≤≥≈≠∞√± x²₁ᵀ 10⁻³ é ñ ü \N{MICRO SIGN}\N{NO-BREAK SPACE}\N{THIN SPACE}…"


def test_greek_letters_and_arrows_become_latex():
    assert as_latex("β→Σ x²") == r"$\beta$$\rightarrow$$\Sigma$ x\textsuperscript{2}"
    assert max(map(ord, as_latex(SYMBOLS))) < 256


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_a_table_compiles():
    rows = [{"λ*": text} for text in (SYMBOLS, "".join(_MATHEMATICS), string.punctuation)]
    tabular = Table("t", "", "", rows).latex()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("t.tex").write_text(start + tabular + r"\end{document}", encoding="utf-8")
    subprocess.run(["pdflatex", "-interaction=batchmode", "t.tex"], check=True)


def test_a_reward_free_agent_that_always_fails_keeps_its_row(bench, study):
    study |= {"agent": [{"name": "ExhaustiveDesign", "max_policies": 1}]}
    with pytest.raises(FailedRuns):
        bench(study | {"report": only() | {"targets": 0.1}}, report=True)
    assert table("reach-0.1")["remarks"].tolist() == ["2 of 2 runs FAILED or missing"]


def test_a_crowded_figure_shows_each_agents_best_setting(bench, study, figures):
    sweep = {"bonus": [0.01 * 2**power for power in range(13)]}
    study |= {"seeds": 1, "agent": [{"name": "LSVIUCB", "sweep": sweep}]}
    bench(study | {"report": only("regret")}, report=True)
    best = f"LSVIUCB ({table('ranking')['setting'][0]})"
    assert [text.get_text() for text in figures[0].legends[0].texts][:-2] == [best]
    assert "chosen on these same runs" in Path("out/report.html").read_text()
