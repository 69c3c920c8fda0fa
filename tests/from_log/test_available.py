"""Actions that are not allowed, in every answer from a log and in the agents that design."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import linmdp_agents as la
import linmdp_envs as le
from linmdp_bench.cli import app
from reference import random_tabular

STAGES = {"entry": ["A", "B"], "after A": ["C", "D"], "after B": ["C", "D"]}
BY_STEP = np.broadcast_to(np.repeat(np.eye(2, dtype=bool), 2, axis=1)[:, None], (2, 3, 4))


@pytest.fixture(scope="module")
def trial():
    """Each of two stages has treatments of its own. A and then C is best, by 1."""
    rng, rows = np.random.default_rng(0), []
    for person in range(400):
        first, second = rng.choice(["A", "B"]), rng.choice(["C", "D"])
        outcome = (first == "A") + 1.0 * (second == "C") + rng.normal(0, 0.1)
        rows += [(person, "entry", first, 0.0), (person, f"after {first}", second, outcome)]
    return pd.DataFrame(rows, columns=["episode", "state", "action", "reward"])


@pytest.mark.parametrize("available", [STAGES, "logged", BY_STEP, lambda h, s: BY_STEP[h, s]])
def test_a_trial_in_two_stages(trial, available):
    log, known = le.Dataset.from_frame(trial), {"available": available}
    policy = la.fit_policy(la.PEVI(), log, **known)
    assert la.gap_bound(policy, log, **known) < 0.1 < la.gap_bound(policy, log)
    uniform = la.value_interval(le.UniformPolicy(4), log, **known)
    assert uniform.low < 1 < uniform.high < 1.1 and uniform.uncovered_step is None
    planned = la.next_deployment(log, 400, **known)
    assert planned.bound < 0.1 and planned.frontier is None
    for member in (policy, *planned.policies):
        assert not member.probabilities(0, ["entry"])[:, 2:].any()
        assert not member.probabilities(1, ["after A", "after B"])[:, :2].any()


@pytest.mark.parametrize("question", [la.value_interval, la.gap_bound])
def test_a_policy_that_takes_an_unavailable_action_is_refused(trial, question):
    log = le.Dataset.from_frame(trial)
    with pytest.raises(ValueError, match="takes action A at step 1 in state after A, but"):
        question(np.zeros(3, int), log, available=STAGES)


def test_an_action_that_was_logged_can_be_ruled_out(trial):
    log, known = le.Dataset.from_frame(trial), {"available": STAGES | {"entry": ["B"]}}
    policy = la.fit_policy(la.FQI(), log, **known)
    assert la.value_interval(policy, log, **known).value == pytest.approx(1, abs=0.05)
    assert la.gap_bound(policy, log, **known) < 0.1


def test_vector_states_take_a_function():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    action = (x > 0.5) * rng.integers(2, size=2000)
    columns = {"state_0": x, "state_1": 1.0, "action": action, "reward": 0.2 + 0.6 * action}
    log = le.Dataset.from_frame(pd.DataFrame({"episode": np.arange(2000) // 2, **columns}))
    known = {
        "features": lambda state: np.kron(np.eye(2), state),
        "available": lambda h, states: np.column_stack([states[:, 1] > 0, states[:, 0] > 0.5]),
    }
    policy = la.fit_policy(la.FQI(), log, **known)
    found = la.value_interval(policy, log, **known)
    assert found.low < 1 < found.high and la.gap_bound(policy, log, **known) < 0.05
    for member in (policy, *la.next_deployment(log, 100, **known).policies):
        assert not member.probabilities(1, np.array([[0.2, 1.0]]))[0, 1]


@pytest.mark.parametrize(
    "option",
    [["--available=logged"], [f"--available={s}={','.join(a)}" for s, a in STAGES.items()]],
)
def test_the_commands_take_it(trial, option, tmp_path):
    trial.to_csv(tmp_path / "trial.csv", index=False)
    command = ["next-deployment", str(tmp_path / "trial.csv"), "--out", str(tmp_path / "out.csv")]
    assert CliRunner().invoke(app, [*command, *option]).exit_code == 0
    first = pd.read_csv(tmp_path / "out.csv").query("state == 'entry'")
    assert set(first["action"]) == {"A", "B"}


@pytest.fixture(scope="module")
def restricted():
    mdp = random_tabular(0, horizon=3)
    return mdp, np.arange(mdp.n_states)[:, None] % mdp.n_actions != np.arange(mdp.n_actions)


def test_a_reward_free_log(restricted):
    mdp, allowed = restricted
    behaviour, known = allowed / allowed.sum(axis=1, keepdims=True), {"available": allowed}
    log, features = le.generate_dataset(le.LinearMDPEnv(mdp), behaviour, 20_000), mdp.feature_map
    assert la.certificate_from_log(features, log) == 2
    assert la.certificate_from_log(features, log, **known) < 0.2
    plan = la.plan_from_log(features, log, mdp.reward_table(), **known)
    assert le.evaluate(mdp, plan) == pytest.approx(le.solve(mdp, **known).value, abs=0.01)
    for so_far, step in [(None, 0), (log, 3)]:
        mixture = la.next_mixture(features, so_far, step, 100, **known)
        assert not (le.occupancy(mdp, mixture) * ~allowed).any()


def test_layerwise_design_certifies_what_is_allowed(restricted):
    (mdp, allowed), agent = restricted, la.LayerwiseDesign(epsilon=0.3)
    result = la.run(agent, le.LinearMDPEnv(mdp), 50_000, available=allowed)
    assert agent.certificate <= 0.3 and result.gap < 0.05
    for design in agent.designs:
        assert not (le.occupancy(mdp, design.mixture) * ~allowed).any()
    assert design.true_value(mdp) == pytest.approx(design.value, rel=0.2)


def test_three_stage_hybrid_designs_among_what_is_allowed(restricted):
    mdp, allowed = restricted
    env = le.LinearMDPEnv(mdp)
    log = le.generate_dataset(env, "uniform", 50)
    result = la.run(la.ThreeStageHybrid(), env, 3000, offline=log, available=allowed)
    assert allowed[result.data.state, result.data.action].all() and result.gap < 0.1
