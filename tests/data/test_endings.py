"""Why episodes stop: read once, the same at every entry point and through every format."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_envs import Outcome

FIXTURES = Path(__file__).with_name("fixtures")
GOES_ON, UNKNOWN, ENDED, CUT = (
    *(Outcome.CONTINUES, Outcome.UNKNOWN),
    *(Outcome.ENDED, Outcome.TIMED_OUT),
)
H, CHURN, PAY = 4, np.array([0.5, 0.1]), np.array([0.6, 0.5])
#: Action 1 keeps a customer nine times in ten, and is best but for the last step.
BEST = np.array([[1, 1]] * (H - 1) + [[0, 0]])
VALUE = 0.5 * (1 + 0.9 + 0.81) + 0.6 * 0.729
FEATURES = le.features.OneHotFeatures(H, 2, 2)
REWARD = np.tile(PAY, (H, 2))
read = le.Dataset.from_frame


def customers(n, censored):
    """Each leaves by the chance `CHURN[action]`. If `censored`, they also signed up at any time."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, n, H + 1))
    left = rng.random((n, H + 1)) < CHURN[action]
    followed = rng.integers(1, H + 1, (n, 1)) if censored else H
    episode, step = np.nonzero((np.cumsum(left, axis=1) == left) & (np.arange(H + 1) < followed))
    columns = {"state": state, "action": action, "reward": PAY[action], "terminated": left}
    frame = pd.DataFrame({"episode": episode, "step": step})
    frame = frame.assign(**{name: x[episode, step] for name, x in columns.items()})
    return frame.assign(next_state=state[episode, step + 1])


class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PAY[action], True, False, {}


def by_hand(log, actions=BEST):
    """Backward induction on what `for_agent` gives."""
    tuples, value = log.for_agent(horizon=H), 0.0
    for h in reversed(range(H)):
        taken = tuples[(tuples.step == h) & (tuples.action == actions[h, tuples.state])]
        value = np.average(taken.reward + ~taken.terminated * value, weights=taken.weight)
    return value


def start_value(policy):
    return policy.q(0, np.arange(2)).max(axis=1).mean()


ENTRY_POINTS = {
    "for_agent": by_hand,
    "run": lambda log: start_value(
        la.run(la.FQI(), Shop(), offline=log, features=FEATURES, evaluation_episodes=2).policy
    ),
    "fit_policy": lambda log: by_hand(log, la.fit_policy(la.FQI(), log).table.argmax(axis=2)),
    "value_interval": lambda log: la.value_interval(BEST, log).value,
    "estimate_value": lambda log: la.estimate_value(la.EmpiricalModel(FEATURES, log), BEST, REWARD),
    "plan_from_log": lambda log: start_value(la.plan_from_log(FEATURES, log, REWARD)),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("says", ["terminated", "stops", "stops, with next states"])
def test_every_entry_point_reads_the_same_endings(entry, says):
    frame = customers(20_000, censored=says == "terminated")
    if says == "terminated":
        log = read(frame.drop(columns="next_state"))
    else:
        frame = frame.drop(columns=["terminated", "next_state"][: 2 if says == "stops" else 1])
        with pytest.raises(ValueError, match="stops='ended'.*stops='censored'"):
            ENTRY_POINTS[entry](read(frame))
        log = read(frame, stops="ended")
    assert by_hand(log) == pytest.approx(VALUE, abs=0.02)
    assert ENTRY_POINTS[entry](log) == pytest.approx(by_hand(log), abs=0.005)


def test_a_certificate_reads_the_same_endings():
    frame = customers(3000, censored=False).drop(columns="next_state")
    unflagged = frame.drop(columns="terminated")
    with pytest.raises(ValueError, match="stops='ended'"):
        la.certificate_from_log(FEATURES, read(unflagged))
    flagged = frame.assign(terminated=~frame["episode"].duplicated(keep="last"))
    logs = read(unflagged, stops="ended"), read(flagged), read(flagged).transitions
    assert len({la.certificate_from_log(FEATURES, log) for log in logs}) == 1


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("vectors", [False, True])
def test_weights_keep_every_ending_and_its_chance(pooled, vectors):
    frame = customers(20_000, censored=True).drop(columns="next_state")
    log = read(frame, columns={"state": ["state"]} if vectors else None)
    rows, tuples = log.learnable(H, pooled)
    ended = tuples.outcome == ENDED
    np.testing.assert_array_equal(ended, frame["terminated"].to_numpy()[rows])
    assert (pooled and vectors) or ended.sum() == frame["terminated"].sum()
    for action, chance in enumerate(CHURN):
        taken = tuples.action == action
        assert np.average(ended[taken], weights=tuples.weight[taken]) == pytest.approx(
            chance, abs=0.01
        )
        assert ended[taken].mean() > 1.15 * chance


def test_stops_are_asked_for_only_where_the_answer_depends_on_them():
    frame = pd.DataFrame({"episode": [0, 0, 1, 1, 1], "state": 0, "action": 0, "reward": 1.0})
    log = read(frame)
    assert len(log.for_agent(horizon=2)) == 4
    for options in ({"horizon": 3}, {"horizon": 2, "pooled": True}, {}):
        with pytest.raises(ValueError, match="1 of the log's episodes stop before"):
            log.for_agent(**options)
    # Episodes of one length were cut off there, but not once they are joined to longer ones.
    short, long = read(frame[:2]), read(frame[2:])
    assert short.for_agent(horizon=3).step.tolist() == [0]
    with pytest.raises(ValueError, match="stops="):
        short.join(long).for_agent(horizon=3)
    with pytest.raises(ValueError, match="stops must be"):
        read(frame, stops="truncated")


def test_a_model_settles_stops_only_if_it_allows_all_or_none():
    env = le.from_gymnasium(gym.make("FrozenLake-v1", is_slippery=False), horizon=4)
    hole, halt, whole = [(0, 2), (1, 1)], [(0, 2)], [(0, 0)] * 4

    def stops(*walks):
        rows = [(i, *pair) for i, walk in enumerate(walks) for pair in walk]
        log = read(pd.DataFrame(rows, columns=["episode", "state", "action"]), env)
        return log.outcome[log.outcome != GOES_ON].tolist()

    assert stops(hole, whole) == [ENDED, CUT]
    assert stops(halt, whole) == [CUT, CUT]
    assert stops(hole, halt, whole) == [UNKNOWN, CUT, CUT]


def kinds_of_log():
    frame = customers(40, censored=True)
    plain, cut = frame.drop(columns="terminated"), ~frame["episode"].duplicated(keep="last")
    bare = plain.drop(columns="next_state")
    one_length = bare[bare.groupby("episode")["step"].transform("max") == 1]
    return {
        "terminated": read(frame),
        "both flags": read(frame.assign(truncated=cut)),
        "censored": read(frame.drop(columns="next_state")),
        "unflagged": read(bare),
        "unflagged, with next states": read(plain),
        "one length": read(one_length),
        "one length, ended": read(plain.loc[one_length.index], stops="ended"),
        "stops censored": read(plain, stops="censored"),
        "skipped visits": read(bare.drop(index=bare.index[~cut & (bare["step"] == 1)][:2])),
        "joined": read(bare).join(read(frame)),
        "joined to tuples": read(bare).join(read(frame.drop(columns="episode"))),
        "two clocks": read(frame.query("step < 2").assign(terminated=frame["step"] == 1)).join(
            read(frame.assign(truncated=cut))
        ),
        "plain rows": read(frame.drop(columns=["episode", "step"])),
        "generated": le.generate_dataset(
            gym.make("LinearMDP-v0", horizon=3, n_states=2, n_actions=2, dim=2),
            *("uniform", 9, 0, "trajectories"),
        ),
    }


def readings(log):
    """All that a learner could be shown of a log."""
    seen = []
    for horizon, pooled in ((2, False), (H, False), (6, False), (H, True)):
        try:
            _, x = log.learnable(horizon, pooled)
        except ValueError as error:
            seen.append(str(error))
            continue
        columns = x.step, x.state, x.action, x.reward, x.next_state, x.outcome, x.weight
        seen.append([None if column is None else column.tolist() for column in columns])
    return seen


@pytest.mark.parametrize("way", ["npz", "csv", "frame", "transitions", "join", "minari"])
def test_no_round_trip_changes_what_is_learnt(tmp_path, monkeypatch, way):
    if way == "minari":
        pytest.importorskip("minari")
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for number, (kind, log) in enumerate(kinds_of_log().items()):
        if way == "frame":
            back = read(log.to_frame())
        elif way == "transitions":
            back = le.Dataset.from_transitions(log.transitions)
        elif way == "join":
            back = log.join()
            if log.episode is not None:
                back = back.subsample(len(np.unique(log.episode)))
        elif way == "minari":
            if not log.has_next.all() or isinstance(readings(log)[-1], str):
                with pytest.raises(ValueError, match="Minari needs each|stops="):
                    log.to_minari(f"log-v{number}", Shop())
                continue
            back = le.load_dataset(log.to_minari(f"log-v{number}", None if log.origin else Shop()))
        else:
            log.save(tmp_path / f"log.{way}")
            back = le.load_dataset(tmp_path / f"log.{way}")
        assert readings(back) == readings(log), kind


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("unflagged-v2.npz", [GOES_ON, UNKNOWN, UNKNOWN, GOES_ON, GOES_ON, UNKNOWN]),
        ("unflagged-next-v2.npz", [GOES_ON, UNKNOWN, UNKNOWN, GOES_ON, GOES_ON, UNKNOWN]),
        ("censored-v2.npz", [GOES_ON, ENDED, CUT, GOES_ON, GOES_ON, CUT]),
        ("censored-v2.csv", [GOES_ON, ENDED, CUT, GOES_ON, GOES_ON, CUT]),
        ("generated-v2.npz", [GOES_ON, GOES_ON, CUT] * 2),
        ("generated-v2.csv", [GOES_ON, GOES_ON, CUT] * 2),
    ],
)
def test_files_of_version_2_open_whole(name, outcomes):
    log = le.load_dataset(FIXTURES / name)
    assert log.outcome.tolist() == outcomes
    with np.load(FIXTURES / name.replace("csv", "npz")) as file:
        for array in set(file) - {"metadata", *["nu"] * name.endswith("csv")}:
            np.testing.assert_array_equal(getattr(log, array), file[array], array)
        assert (log.truncated is None) == ("truncated" not in file)
    settled = le.load_dataset(FIXTURES / name, stops="ended")
    assert settled.outcome.tolist() == [ENDED if x == UNKNOWN else x for x in outcomes]


def test_tuples_made_by_hand_end_before_the_horizon_and_time_out_at_it():
    step = np.array([0, 1, 0, 1, 2])
    tuples = le.Transitions(step, step, step, None, step, np.array([0, 1, 0, 0, 1]) > 0)
    assert tuples.truncated is None and tuples.terminated.tolist() == [0, 1, 0, 0, 1]
    assert tuples.ended(3).tolist() == [0, 1, 0, 0, 0]
    assert tuples.ended(9).tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(ValueError, match="row 2, column 'truncated'"):
        le.Transitions(step, step, step, None, step, tuples.terminated, np.arange(5) == 2)
