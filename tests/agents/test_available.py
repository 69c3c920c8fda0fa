"""Only allowed actions are planned with, played and scored."""

import gymnasium as gym
import numpy as np
import pytest

import linmdp_agents as la
import linmdp_envs as le
from linmdp_agents.least_squares import Follow, Noise, Softmax, bounds_of_range, linear_fit
from linmdp_agents.least_squares.fits import RidgeFit
from linmdp_envs.available import as_available
from reference import model
from stand_ins import LINEAR

MDP = model("LinearMDP-v0", horizon=3, n_states=6, n_actions=3, dim=4)
#: It rules out the best action everywhere, so that an agent which ignores it goes wrong.
ALLOWED = le.solve(MDP).policy[..., None] != np.arange(3)
AGENTS = [*LINEAR, la.BehaviourCloning, la.Larfe, la.ThreeStageHybrid, lambda: la.HyQ("neural")]


def best_value(allowed):
    """By brute force on the model in which a forbidden action costs a fortune."""
    return le.solve(MDP, MDP.reward_table() - 1e3 * ~allowed).value


@pytest.mark.parametrize("make", AGENTS)
def test_every_agent_plays_and_recommends_only_allowed_actions(make):
    env = le.LinearMDPEnv(MDP)
    log = le.generate_dataset(env, "uniform", 50)
    result = la.run(make(), env, 30, offline=log, available=ALLOWED)
    assert result.exact and result.optimal_value == pytest.approx(best_value(ALLOWED))
    assert result.optimal_value < le.solve(MDP).value - 0.01
    assert not le.occupancy(MDP, result.policy)[~ALLOWED].any()
    assert result.value == pytest.approx(le.evaluate(MDP, result.policy))
    if result.episodes:
        data = result.data
        assert ALLOWED[data.step, data.state, data.action].all() and result.regret.min() >= 0


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"bonus": 0.3},
        lambda: {"backup": Softmax(0.1)},
        lambda: {"backup": Follow(le.UniformPolicy(3))},
        lambda: {"adjust": Noise(0.1, np.random.default_rng(0))},
    ],
)
def test_the_compiled_and_the_plain_sweep_agree_on_the_allowed_actions(options):
    available = as_available(ALLOWED, MDP.feature_map.domain)
    features, states = MDP.feature_map.restricted(available), np.arange(6)
    log = le.generate_dataset(le.LinearMDPEnv(MDP), "uniform", 50).transitions
    found = []
    for fit in (linear_fit(features, 0.01), RidgeFit(features, 0.01)):
        fit.add(log)
        policy = fit.sweep(bounds_of_range((0, 1), 3), **options())
        found.append([policy.q(0, states), policy.probabilities(0, states)])
    np.testing.assert_allclose(*found, atol=1e-9)
    assert not found[0][1][~ALLOWED[0]].any()


def test_backups_take_the_best_allowed_action():
    env = le.LinearMDPEnv(MDP)
    log = le.generate_dataset(env, "uniform", 20_000)
    policy = la.run(la.FQI(), env, offline=log, available=ALLOWED).policy
    truth = le.solve(MDP, available=ALLOWED).q[0]
    assert np.abs(policy.q(0, np.arange(6)) - truth)[ALLOWED[0]].max() < 0.02
    assert np.abs(le.solve(MDP).q[0] - truth)[ALLOWED[0]].min() > 0.05


def test_every_form_of_available_says_the_same():
    allowed = np.ones((6, 3), bool)
    allowed[1, :2] = allowed[4, 1] = False
    env = le.LinearMDPEnv(MDP)
    log = le.generate_dataset(env, allowed / allowed.sum(1, keepdims=True), 2000)
    forms = [allowed, [allowed] * 3, {1: 2, 4: [0, 2]}, lambda h, s: allowed[s], "logged"]
    values = [la.run(la.FQI(), env, offline=log, available=x).optimal_value for x in forms]
    assert values == pytest.approx([best_value(allowed)] * 5)


@pytest.mark.parametrize(
    ("available", "message"),
    [
        ({1: []}, "no action in state 1"),
        ({9: 0}, "each state in available"),
        (np.zeros((6, 3)), "allows no action"),
        (np.full((6, 3), 0.5), "True or False"),
        (np.ones((3, 6)), "shape"),
        ("logged", "needs a log"),
    ],
)
def test_a_wrong_available_is_refused(available, message):
    with pytest.raises(ValueError, match=message):
        la.run(la.LSVIUCB(), le.LinearMDPEnv(MDP), 2, available=available)


class Stepper:
    """It steps through `loop.env` and ignores the masks."""

    def learn(self, loop):
        loop.announce(policy := le.UniformPolicy(loop.n_actions))
        while loop.remaining:
            _, info = loop.env.reset()
            assert (info["action_mask"] == loop.env.action_masks()).all()
            while not loop.env.step(loop.env.action_space.sample())[2]:
                pass
        return policy


def test_an_agent_that_ignores_the_masks_is_scored_for_what_is_played():
    result = la.run(Stepper(), le.LinearMDPEnv(MDP), 1500, available=ALLOWED)
    uniform = le.evaluate(MDP, ALLOWED / 2)
    error = result.returns.std() / np.sqrt(1500)
    assert (
        result.values == pytest.approx(uniform) and abs(result.returns.mean() - uniform) < 4 * error
    )
    assert le.evaluate(MDP, le.UniformPolicy(3)) > uniform + 8 * error


@pytest.mark.parametrize("make", [lambda: la.HyQ(stationary=True), la.UniformExplorer, Stepper])
def test_taxi_is_played_within_its_masks(make):
    env = gym.make(max(x for x in gym.registry if x.startswith("Taxi")))
    data = la.run(make(), env, 5, horizon=40, evaluation_episodes=2).data
    masks = np.array([env.unwrapped.action_mask(state) for state in data.state])
    assert masks[np.arange(len(data)), data.action].all() and not masks.all()


class Corridor(gym.Env):
    """Actions are -1, 0 and 1, and pay 2, 0 and 1. Where x > 0, the best one is masked."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def action_masks(self):
        return [self.x[0] <= 0, True, True]

    def step(self, action):
        assert self.action_masks()[action + 1]
        return self.reset()[0], {-1: 2.0, 0: 0.0, 1: 1.0}[action], False, False, {}


@pytest.mark.parametrize("make", [la.LSVIUCB, la.OPPO, la.UniformExplorer])
def test_masks_on_vector_states_and_actions_that_count_from_elsewhere(make):
    options = {"features": lambda x: np.eye(3), "horizon": 2, "reward_range": (0, 2)}
    result = la.run(make(), Corridor(), 60, evaluation_episodes=400, **options)
    assert result.value == pytest.approx(3, abs=4 * result.standard_error)
