import pickle

import numpy as np
import pandas as pd
import pytest

import linmdp_envs as le
from linmdp_envs.domain import Domain
from linmdp_envs.policies import as_policy, from_rows, tabulate


def test_greedy_gives_nothing_to_an_action_of_minus_infinity():
    q = np.array([[1, -np.inf, 0], [-np.inf, -5, -5 + 1e-13], [np.inf, 0, -np.inf], [0, 1, 2]])
    assert le.greedy(q).tolist() == [[1, 0, 0], [0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]]
    assert le.greedy(q[0]).tolist() == [1, 0, 0]
    assert le.greedy(q[:0]).shape == (0, 3)


@pytest.mark.parametrize(("row", "cause"), [([-np.inf] * 2, "every action"), ([1, np.nan], "NaN")])
def test_greedy_refuses_a_state_with_no_best_action(row, cause):
    with pytest.raises(ValueError, match=cause):
        le.greedy(np.array([[0, 1], row]))


FIRST = Domain(2, 3, 2, ("a", "b", "c"), ("x", "y"), source="log")
ACTIONS = np.array([[0, 1, 1], [1, 1, 0]])


def fitted():
    return le.TabularPolicy(np.eye(2)[ACTIONS], FIRST, listed=np.ones(3, bool))


def test_names_are_matched_and_what_a_log_lacks_is_added():
    later = Domain(2, 3, 2, ("c", "new", "a"), ("y", "w"), source="log")
    matched = as_policy(fitted(), later)
    assert matched.action_names == ("y", "w", "x")
    assert matched.table.tolist() == [
        [[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]],
        [[0, 0, 1], [0.5, 0, 0.5], [1, 0, 0]],
    ]
    assert set(matched.to_frame()["state"]) == {"a", "c"}


def test_members_with_other_names_share_one_numbering(tmp_path):
    other = le.TabularPolicy(np.eye(2)[[[0, 0]] * 2], Domain(2, 2, 2, ("d", "a"), ("z", "x")))
    le.Mixture([fitted(), other]).save(tmp_path / "mixture.npz")
    frame = le.load_mixture(tmp_path / "mixture.npz").to_frame()
    assert frame.query("state == 'a'")["action"].tolist() == ["x", "y", "z", "z"]


def test_a_saved_mixture_keeps_each_members_step_entry_and_q(tmp_path):
    q = np.array([[[0.0, 3, 2], [0, 1, 2]]])
    policy = le.TabularPolicy(le.greedy(q), Domain(1, step_at=0), q_table=q)
    (mixture := le.Mixture([policy, le.UniformPolicy(3)], [0.9, 0.1])).save(tmp_path / "m.npz")
    loaded = le.load_mixture(tmp_path / "m.npz")
    for x in (mixture, loaded, le.Mixture([loaded])):
        assert x.predict([0, 1], deterministic=True)[0].tolist() == 2  # One pair (h, s).
        assert x.predict([0, 0], deterministic=True, action_masks=[1, 0, 1])[0] == 2


def test_a_mixture_knows_the_columns_and_categories_of_every_member():
    def member(rule, **columns):
        shape, levels = (len(columns),), tuple(columns.values())
        domain = Domain(1, None, 2, None, None, tuple(columns), shape, "log", state_levels=levels)
        return as_policy(rule, domain)

    first = member(lambda row: 0, plan=("free", "paid"))
    second = member(lambda row: row["plan"] == "gold", age=(), plan=("free", "gold"))
    rows = pd.DataFrame({"age": 30, "plan": ["gold", "free", "paid"]})
    # This is how a file holds the members: each in the columns of the whole.
    found = [
        x.probabilities(0, rows)[:, 1].tolist() for _, x in le.Mixture([first, second]).members()
    ]
    assert found == [[0.5, 0, 0], [1, 0, 0.5]]


def test_a_table_with_negative_actions_gives_those_actions(tmp_path):
    domain = Domain(1, action_names=("-1", "0", "1"), first_action=-1)
    le.TabularPolicy(np.eye(3)[None], domain).save(tmp_path / "policy.csv.gz")
    assert from_rows(tmp_path / "policy.csv.gz").predict([0, 1, 2])[0].tolist() == [-1, 0, 1]


def test_a_table_of_rows_is_read_as_it_was_written():
    shuffled = fitted().to_frame().sample(frac=1, random_state=0).iloc[:, ::-1]
    np.testing.assert_array_equal(as_policy(shuffled, FIRST).table, fitted().table)
    steady = as_policy(pd.DataFrame({"State": [2, 0, 1], "action": [1, 0, 1]}))
    assert steady.probabilities(99, [0, 2]).tolist() == [[1, 0], [0, 1]]
    assert tabulate(steady, (4, 3, 3))[3].tolist() == np.eye(3)[[0, 1, 1]].tolist()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"state": list("abc"), "action": ["x", "x", "why"]}, "no action 'why'.*'x', 'y'"),
        ({"state": list("abd"), "action": "x"}, "there is no state 'd'"),
        ({"state": list("abc"), "action": "x", "probability": 0.9}, "add up to 0.9"),
        ({"state": list("abc"), "action": "x", "step": 0}, "has 1 steps, but the horizon is 2"),
        ({"state_0": [0.5], "state_1": 1.0, "action": "x"}, "vector states"),
    ],
)
def test_slips_in_a_table_of_rows_are_named(rows, cause):
    with pytest.raises(ValueError, match=cause):
        as_policy(pd.DataFrame(rows), FIRST, np.ones((2, 3), bool))


def test_names_in_a_table_of_rows_are_never_read_by_position():
    with pytest.raises(ValueError, match="which numbers"):
        tabulate(as_policy(fitted().to_frame()), (2, 3, 2))


def test_a_table_that_counts_from_1_is_refused_on_a_model():
    with pytest.raises(ValueError, match="has state 2, but states run from 0 to 1"):
        tabulate(pd.DataFrame({"state": [1, 2], "action": 0}), (1, 2, 2))
    with pytest.raises(ValueError, match="no step 0"):
        tabulate(pd.DataFrame({"step": [1, 2], "state": 0, "action": 0}), (2, 1, 2))


def test_a_number_is_never_taken_for_a_name_in_silence():
    with pytest.raises(ValueError, match="states run from 0 to 2"):
        fitted().predict(20)
    with pytest.raises(ValueError, match="pass the observation alone"):
        fitted().predict((0, {}))
    coded = as_policy(pd.DataFrame({"state": ["2", "1", "other"], "action": [1, 0, 0]}))
    assert coded.predict([1, 2])[0].tolist() == [0, 1]


def test_a_users_object_keeps_its_attributes_and_gains_ours():
    class Older:
        limit = 40

        def probabilities(self, h, states):
            return np.eye(2)[(states[:, 0] > self.limit).astype(int)]

    def log(*columns):
        return Domain(1, None, 2, None, None, columns, (len(columns),), "log")

    policy = as_policy(Older(), log("age", "dose"))
    assert policy.limit == 40 and pickle.loads(pickle.dumps(fitted())).domain == FIRST
    assert policy.predict(pd.DataFrame({"dose": [50, 1], "age": [1, 50]}))[0].tolist() == [0, 1]
    assert policy.predict({"dose": 1, "age": 50})[0] == 1
    moved = as_policy(policy, log("id", "dose", "age"))
    assert moved.predict(np.array([[50, 50, 1], [1, 1, 50]]))[0].tolist() == [0, 1]
    unnamed = as_policy(Older(), Domain(1, None, 2, state_shape=(2,)))
    assert unnamed.predict(pd.DataFrame({"state_1": [1], "state_0": [50]}))[0] == [1]
    with pytest.raises(ValueError, match="no column 'age'"):
        as_policy(policy, log("years", "dose"))
    with pytest.raises(ValueError, match="no column 'age'"):
        policy.probabilities(0, pd.DataFrame({"years": [1], "dose": [1]}))


def test_predict_counts_the_steps_of_each_episode():
    policy = fitted()
    actions, state = policy.predict(["a", "c"])
    assert actions.tolist() == [0, 1]
    assert policy.predict(["a", "c"], state, [False, True])[0].tolist() == [1, 1]
    assert policy.predict("a", step=1)[0] == 1 and np.ndim(policy.predict("a")[0]) == 0


def test_predict_draws_one_member_for_a_whole_episode():
    mixture = le.Mixture([np.zeros((2, 1), int), np.ones((2, 1), int)], [0.3, 0.7])
    states, rng = np.zeros(4000, int), np.random.default_rng(0)
    first, state = mixture.predict(states, rng=rng)
    assert first.mean() == pytest.approx(0.7, abs=0.03)
    np.testing.assert_array_equal(mixture.predict(states, state, rng=rng)[0], first)
    assert mixture.predict(states, deterministic=True)[0].all()
    with pytest.raises(ValueError, match="pass back its state"):
        mixture.predict(states, step=1)


def test_a_mask_leaves_the_best_allowed_action():
    q = np.array([[[3.0, 1.0, 2.0, -np.inf]]])
    policy = le.TabularPolicy(le.greedy(q), q_table=q)
    masks = [[1, 1, 1, 1], [0, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]]
    assert policy.predict([0] * 4, action_masks=masks)[0].tolist() == [0, 2, 1, 3]
    with pytest.raises(ValueError, match="action_masks"):
        policy.predict(0, action_masks=[0, 0, 0, 0])
    with pytest.raises(ValueError, match="4 flags"):
        policy.predict(0, action_masks=[1])
