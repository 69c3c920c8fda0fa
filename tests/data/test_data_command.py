import gymnasium as gym
import pytest
from typer.testing import CliRunner

import linmdp_envs as le
from linmdp_bench.cli.data import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False).output


def test_list_shows_every_log_with_its_coverage(command):
    rows = {line.split()[0]: line.split()[1:] for line in command("list").splitlines()[1:]}
    assert list(rows) == le.list_datasets()
    assert rows["linear-mdp/expert-v0"][:2] == ["10,000", "3.162"]  # sqrt(H)
    assert rows["linear-mdp/hole-v0"][1] == "inf"


def test_generate_convert_and_info(command, assert_same):
    command("generate LinearLock-v0 horizon=4 --transfer 9 --size 20 --seed 3 --out log.npz")
    expected = le.generate_dataset(gym.make("LinearLock-v0", horizon=4), None, 20, 3, transfer=9)
    assert_same(le.load_dataset("log.npz"), expected)
    assert "transfer 9," in command("info log.npz")
    command("convert log.npz log.csv")
    assert "environment     unknown" in command("info log.csv")
    command("convert log.csv back.npz --env LinearLock-v0 horizon=4")
    assert_same(le.load_dataset("back.npz"), expected, but=["nu"])
    assert "LinearLock-v0(horizon=4)" in command("info back.npz")


def test_minari_by_its_prefix(command):
    pytest.importorskip("minari")
    command("generate LinearLock-v0 horizon=3 --size 2 --mode trajectories --out minari:lock-v0")
    assert "episodes        2" in command("info minari:lock-v0")


def test_nothing_is_replaced_unasked(command):
    line = "generate LinearLock-v0 horizon=3 --out log.npz --size"
    command(f"{line} 2")
    with pytest.raises(ValueError, match="--force"):
        command(f"{line} 5")
    assert len(le.load_dataset("log.npz")) == 6
    assert "15 tuples" in command(f"{line} 5 --force")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate LinearLok-v0 --out log.npz", "cannot make LinearLok-v0"),
        ("generate LinearLock-v0 horizn=3 --out log.npz", "horizn"),
        ("info linear-lock/uniform-v0 horizon=3", "--env is not set"),
        ("info linear-lock/uniform-v0 --env LinearLock-v0 instance=1", "another environment"),
    ],
)
def test_mistakes_are_named(command, line, message):
    with pytest.raises(ValueError, match=message):
        command(line)


def test_a_files_own_headings(command, tmp_path):
    (tmp_path / "crm.csv").write_text("who,x,y,offer,done\na,1,2,mail,0\na,3,4,call,1\n")
    options = "--column episode=who --column state=x,y --column action=offer"
    with pytest.raises(ValueError, match="--column terminated=done if .* --column terminated= if"):
        command("info crm.csv --column state=x,y --column action=offer")
    assert "actions         call, mail" in command(f"info crm.csv {options} --column terminated=")
    command(f"convert crm.csv log.npz {options} --column terminated=done --action-names mail,call")
    data = le.load_dataset("log.npz")
    assert data.state.tolist() == [[1, 2], [3, 4]] and data.action.tolist() == [0, 1]


def test_stops_are_shown_and_settled(command, tmp_path):
    (tmp_path / "crm.csv").write_text("episode,state,action\na,0,0\na,1,0\nb,0,0\n")
    assert "0 ended, 0 cut off, 2 unknown" in command("info crm.csv")
    command("convert crm.csv log.npz --stops censored")
    assert "0 ended, 2 cut off, 0 unknown" in command("info log.npz")


def test_remedies_are_options_and_a_files_text_is_left_alone(command, tmp_path):
    (tmp_path / "first_step=1.csv").write_text("step,state,action,next_state\n1,0,0,0\n")
    with pytest.raises(ValueError, match=r"first_step=1\.csv: .* pass --first-step 1 if"):
        command("info first_step=1.csv")
