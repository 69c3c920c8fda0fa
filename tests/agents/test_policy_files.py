"""Every public way to get a policy gives one that keeps its names, acts, and comes back whole."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.least_squares.neural import Neural
from stand_ins import Scripted

FIXTURES = Path(__file__).parent / "fixtures"
STATES, ACTIONS, COLUMNS = ("new", "=lapsed", "007"), ("mail", "call"), ("dose", "age")
SHOWN = {
    "named": list(STATES),
    "vectors": pd.DataFrame({"age": [-1, 0.2, 1], "id": 7, "dose": [0.5, -0.9, 0.1]}),
}


def phi(state):
    return np.kron(np.eye(2), [1, *state])


FEATURES = {"named": None, "vectors": phi}


class Shop(gym.Env):
    """Calls pay in state 1, or at a positive age. States are drawn afresh."""

    def __init__(self, kind, start=0):
        self.action_space = gym.spaces.Discrete(2, start=start)
        box = gym.spaces.Box(-1, 1, (2,), np.float64)
        self.observation_space = gym.spaces.Discrete(3) if kind == "named" else box

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed) if seed is not None else None
        self.state = self.observation_space.sample()
        return self.state, {}

    def step(self, action):
        assert action in self.action_space
        calls = self.state[1] > 0 if np.ndim(self.state) else self.state == 1
        reward = float(action - self.action_space.start == calls)
        return self.reset()[0], reward, False, False, {}


def log_of(kind, reverse=False):
    rng, order = np.random.default_rng(0), slice(None, None, -1 if reverse else 1)
    state, action = rng.integers(3, size=400), rng.integers(2, size=400)
    frame = pd.DataFrame(rng.uniform(-1, 1, (400, 2)), columns=COLUMNS).assign(
        episode=np.arange(400) // 2,
        step=np.arange(400) % 2,
        state=np.array(STATES)[state],
        action=np.array(ACTIONS)[action],
    )
    frame["reward"] = 1.0 * (action == (state == 1)) if kind == "named" else action * frame["age"]
    if kind == "named":
        options = {"state_names": STATES[order]}
        frame = frame.drop(columns=list(COLUMNS))
    else:
        options = {"columns": {"state": list(COLUMNS[order])}}
        frame = frame.drop(columns="state")
    return le.Dataset.from_frame(frame, action_names=ACTIONS[order], **options)


def run(agent, kind, **options):
    options |= {"features": FEATURES[kind], "horizon": 2, "evaluation_episodes": 2}
    return la.run(agent, Shop(kind), 40, offline=log_of(kind), **options)


def feature_map(kind):
    return le.OneHotFeatures(2, 3, 2) if kind == "named" else run(la.FQI(), kind).policy.features


def planned(kind):
    run(explorer := la.UniformExplorer(), kind)
    return explorer.plan(np.arange(6.0) % 4)


def designed(kind):
    run(agent := la.LayerwiseDesign(), kind)
    return agent.designs[0].mixture


WAYS = {
    "run": lambda kind: run(la.HyQ(), kind).policy,
    "run, with a penalty": lambda kind: run(la.PEVI(0.1), kind).policy,
    "run, softmax": lambda kind: run(la.BehaviourCloning(deterministic=False), kind).policy,
    "run, a network": lambda kind: run(la.FQI(Neural(iterations=3)), kind).policy,
    "run, reward-free": lambda kind: run(la.RewardFreeLSVI(), kind).policy,
    "run, uniform": lambda kind: (
        run(Scripted(lambda loop: loop.deploy(x := le.UniformPolicy(2), 40) and x), kind).policy
    ),
    "plan": planned,
    "designs": designed,
    "fit_policy": lambda kind: la.fit_policy(la.PEVI(), log_of(kind), features=FEATURES[kind]),
    "next_deployment": lambda kind: la.next_deployment(log_of(kind), 99, features=FEATURES[kind]),
    "plan_from_log": lambda kind: la.plan_from_log(
        feature_map(kind), log_of(kind), np.arange(6.0) % 4
    ),
    "next_mixture": lambda kind: la.next_mixture(feature_map(kind), log_of(kind), 1, 99),
    "g_optimal_design": lambda kind: (
        la.g_optimal_design(la.EmpiricalModel(feature_map(kind), log_of(kind)), 1).mixture
    ),
    "Mixture": lambda kind: le.Mixture(
        [WAYS["fit_policy"](kind), WAYS["plan"](kind), le.UniformPolicy(2)], [0.5, 0.3, 0.2]
    ),
}


def chances(policy, shown):
    return [[w * x.probabilities(h, shown) for h in range(2)] for w, x in policy.members()]


@pytest.mark.parametrize("kind", ["named", "vectors"])
@pytest.mark.parametrize("way", WAYS)
def test_a_policy_comes_back_whole(way, kind, tmp_path):
    policy, features = WAYS[way](kind), FEATURES[kind]
    back = policy = policy.labelled(provenance={**policy.provenance, "note": [1, {"é": None}]})
    for _ in range(2):
        back.save(tmp_path / "policy.npz")
        back = la.load_policy(tmp_path / "policy.npz", features)
    names = (STATES, ACTIONS, None) if kind == "named" else (None, ACTIONS, COLUMNS)
    assert (back.state_names, back.action_names, back.state_columns) == names
    assert back.domain == policy.domain and back.provenance == json.loads(
        json.dumps(policy.provenance)
    )
    np.testing.assert_allclose(chances(back, SHOWN[kind]), chances(policy, SHOWN[kind]))
    acts = [x.predict(SHOWN[kind], deterministic=True)[0].tolist() for x in (policy, back)]
    assert acts[0] == acts[1]

    forms = [back]
    if kind == "named":
        policy.save(tmp_path / "policy.csv")
        forms += [la.load_policy(tmp_path / "policy.csv"), policy.to_frame()]
    elif way not in ("run", "fit_policy", "Mixture"):
        return  # Intervals on vectors are slow, and all ways end in the same kinds of policy.
    # The same rows, with the names and the columns in the opposite order.
    reverse = {
        "log": log_of(kind, reverse=True),
        "features": features and (lambda x: phi(x[::-1])[::-1]),
    }
    value = la.value_interval(policy.labelled(provenance={}), log_of(kind), features=features).value
    for form in forms:
        form = form if isinstance(form, pd.DataFrame) else form.labelled(provenance={})
        assert la.value_interval(form, **reverse).value == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("name", ["LinearMDP-v0", "LinearContinuousMDP-v0"])
def test_sb3_scores_a_loaded_policy_as_the_model_does(name, tmp_path):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    env = gym.make(name, horizon=3)
    result = la.run(la.FQI(), env, offline=le.generate_dataset(env, "uniform", 300))
    result.policy.save(tmp_path / "policy.npz")
    policy = la.load_policy(tmp_path / "policy.npz")
    assert le.evaluate(env.unwrapped.mdp, policy) == pytest.approx(result.value, rel=1e-3)
    with pytest.raises(ValueError, match="not the features"):
        la.load_policy(tmp_path / "policy.npz", env=gym.make(name, horizon=3, instance=5))
    env.reset(seed=0)
    mean, deviation = evaluation.evaluate_policy(policy, env, 300, warn=False)
    assert mean == pytest.approx(result.value, abs=4 * deviation / 300**0.5)
    assert le.evaluate(env.unwrapped.mdp, le.UniformPolicy(env.action_space.n)) < mean


@pytest.mark.parametrize("kind", ["named", "vectors"])
def test_predict_gives_the_environments_own_actions(kind, tmp_path):
    env = Shop(kind, start=-1)
    result = la.run(
        la.LSVIUCB(), env, 60, features=FEATURES[kind], horizon=2, evaluation_episodes=2
    )
    result.policy.save(tmp_path / "policy.npz")
    policy = la.load_policy(tmp_path / "policy.npz", FEATURES[kind])
    calling, mailing = (1, 0) if kind == "named" else (np.array([0, 0.9]), np.array([0, -0.9]))
    assert (policy.predict(calling)[0], policy.predict(mailing)[0]) == (0, -1)


def test_predict_reads_tuples_one_at_a_time_and_in_batches():
    env = gym.make("Blackjack-v1")
    options = {"features": lambda x: phi([x[0] / 21]), "horizon": 3, "evaluation_episodes": 2}
    policy = la.run(la.LSVIUCB(), env, 200, **options).policy
    hands = [(5, 10, 0), (21, 10, 0)]
    assert [policy.predict(hand)[0] for hand in hands] == [1, 0]
    for batch in (hands, tuple(np.array(hands).T)):
        assert policy.predict(batch)[0].tolist() == [1, 0]


def test_a_mixture_of_policies_from_logs_in_other_orders_is_saved(tmp_path):
    def rotated(state):
        return phi([np.sum(state), state[0] - state[1]])

    logs = log_of("vectors"), log_of("vectors", reverse=True)
    le.Mixture([la.fit_policy(la.FQI(), x, features=rotated) for x in logs]).save(
        tmp_path / "mixture.npz"
    )
    for _, member in la.load_policy(tmp_path / "mixture.npz", rotated).members():
        assert member.predict(SHOWN["vectors"])[0].tolist() == [0, 1, 1]


def test_a_file_asks_for_the_functions_that_it_cannot_hold(tmp_path):
    def mail_only(h, states):
        return np.tile([True, False], (len(states), 1))

    def calls(h, states):
        return np.tile([0.0, 1.0], (len(states), 1))

    path, shown = tmp_path / "policy.npz", SHOWN["vectors"]
    options = {"features": phi, "horizon": 2, "evaluation_episodes": 2}
    la.run(la.LSVIUCB(), Shop("vectors"), 30, available=mail_only, **options).policy.save(path)
    for given, missing in (({}, "pass features="), ({"features": phi}, "pass available=")):
        with pytest.raises(ValueError, match=missing):
            la.load_policy(path, **given)
    assert not la.load_policy(path, phi, available=mail_only).predict(shown.iloc[:, ::2])[0].any()

    la.run(la.LSVIUCB(), Shop("named"), 30, horizon=2, available=mail_only).policy.save(path)
    assert not la.load_policy(path).table[..., 1].any()
    with pytest.raises(ValueError, match="does not allow"):
        la.load_policy(path, available=calls)

    run(explorer := la.UniformExplorer(), "vectors")
    explorer.plan(calls).save(path)
    assert la.load_policy(path, phi, reward=calls).predict(shown)[0].all()
    for reward, cause in ((None, "pass reward="), (mail_only, "not the reward")):
        with pytest.raises(ValueError, match=cause):
            la.load_policy(path, phi, reward=reward)


def test_an_exact_design_is_saved_with_no_shape(tmp_path):
    mdp = gym.make("LinearMDP-v0", n_states=6, n_actions=2, dim=3, horizon=2).unwrapped.mdp
    (mixture := le.reachability(mdp).policy).save(tmp_path / "policy.npz")
    back = la.load_policy(tmp_path / "policy.npz")
    np.testing.assert_array_equal(le.occupancy(mdp, back), le.occupancy(mdp, mixture))


def test_a_regressor_of_the_users_is_saved_as_a_table_or_not_at_all(tmp_path):
    agent, path = la.FQI(DecisionTreeRegressor()), tmp_path / "policy.npz"
    with pytest.raises(ValueError, match="cannot be saved.*pickle"):
        run(agent, "vectors").policy.save(path)
    assert not path.exists()
    run(agent, "named").policy.save(path)
    assert la.load_policy(path).predict(list(STATES))[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda meta, arrays: arrays.pop("table"), "lacks 'table'"),
        (lambda meta, arrays: arrays.update(table=2 * arrays["table"]), "distribution"),
        (lambda meta, arrays: meta["domain"].update(horizon="x"), "corrupt at horizon"),
        (lambda meta, arrays: meta["domain"]["action_names"].append("x"), "3 names for its 2"),
        (lambda meta, arrays: meta.update(provenance=None), "damaged"),
        (lambda meta, arrays: meta.update(version=2), "upgrade linmdp"),
    ],
)
def test_a_damaged_file_is_refused(damage, cause, tmp_path):
    WAYS["fit_policy"]("named").save(path := tmp_path / "policy.npz")
    with np.load(path) as file:
        arrays = dict(file)
    damage(meta := json.loads(str(arrays.pop("metadata"))), arrays)
    np.savez(path, metadata=json.dumps(meta), **arrays)
    with pytest.raises(ValueError, match=cause):
        la.load_policy(path)


def test_files_of_the_first_formats_open_whole(tmp_path):
    expected = json.loads((FIXTURES / "expected.json").read_text())
    mdp = gym.make("LinearMDP-v0", n_states=4, n_actions=2, dim=3, horizon=2).unwrapped.mdp
    for name, features, states in (
        ("linear-v1-one-hot", le.OneHotFeatures(2, 4, 2), np.arange(4)),
        ("linear-v1-plan", mdp.feature_map, np.arange(4)),
        ("linear-v1-named", phi, np.eye(2)),
    ):
        (policy := la.load_policy(FIXTURES / f"{name}.npz", features)).save(tmp_path / "new.npz")
        for x in (policy, la.load_policy(tmp_path / "new.npz", features)):
            np.testing.assert_allclose(x.q(0, states), expected[name], atol=1e-9)
    assert policy.action_names == ("call", "mail")

    tables = la.load_result(FIXTURES / "result-v1-tables.npz")
    weights = la.load_result(FIXTURES / "result-v1-weights.npz", phi)
    for name, result in (("result-v1-tables", tables), ("result-v1-weights", weights)):
        assert result.returns.tolist() == expected[name]["returns"]
        assert result.data.action.tolist() == expected[name]["actions"]
    assert le.evaluate(mdp, tables.policy) == pytest.approx(expected["result-v1-tables"]["value"])
    q = weights.policy.q(0, np.eye(4)[:2] / 10)
    np.testing.assert_allclose(q, expected["result-v1-weights"]["q"])

    policy, mixture = (la.load_policy(FIXTURES / f"{x}-v1.csv") for x in ("policy", "deployment"))
    taken = policy.predict(["007", "=new", "café"])[0]
    assert [policy.action_names[a] for a in taken] == ["call", "mail", "mail"]
    assert mixture.weights.tolist() == [1] and (mixture.to_frame()["probability"] == 0.5).all()
