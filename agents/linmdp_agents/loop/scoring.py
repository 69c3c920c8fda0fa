"""The value of a policy: exact where the model allows, and otherwise an estimate."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from linmdp_agents.loop.deployment import Deployment
from linmdp_agents.loop.players import GymPlayer
from linmdp_agents.loop.task import Task
from linmdp_envs import ContinuousMDP, Estimate, LinearMDP, Mixture, checks, evaluate, solve
from linmdp_envs.arrays import Choices, States, frozen
from linmdp_envs.data.origin import Origin
from linmdp_envs.environments.env import Sensor
from linmdp_envs.environments.playing import spare_of, try_out
from linmdp_envs.environments.wrapping import Env, modelled, suspects, time_limit
from linmdp_envs.exact.integration import DEFAULT_RTOL, STANDARD_ERRORS, integrate
from linmdp_envs.models.nodes import Nodes
from linmdp_envs.policies import PolicyLike

_PANEL_SIZE = 32
_FINAL_PANELS = 16
#: A run scores many policies, so a rough one gets a larger error instead of many seconds.
_MOST_NODES_IN_PLAY = 2**16


class Score(NamedTuple):
    value: float
    standard_error: float
    #: The largest error of this score and of all before it, where they are integrals.
    numerical_error: float = 0.0


class Scorer(Protocol):
    optimal_value: float

    def played(self, deployment: Deployment) -> float:
        """The value of a deployed policy, or NaN if only its returns can tell."""

    def recommended(self, policy: PolicyLike) -> Score: ...


class ExactScorer:
    def __init__(self, task: Task, mdp: LinearMDP) -> None:
        self._task, self.simulator = task, mdp.simulator
        self.optimal_value = solve(mdp, available=task.features.available).value
        self._rounding = 1e-14 * mdp.horizon * float(np.abs(mdp.mean_rewards).max())

    def played(self, deployment: Deployment) -> float:
        choices, weights = deployment.choices, deployment.weights
        assert choices is not None
        if len(weights) == 1:
            value = self.simulator.value(choices)
        else:
            members = (Choices(x, choices.mixed) for x in np.split(choices.codes, len(weights)))
            value = float(np.dot(weights, [self.simulator.value(x) for x in members]))
        return self.rounded(value)

    def rounded(self, value: float) -> float:
        """Sums in another order would give an optimal policy a regret of -1e-16."""
        return self.optimal_value if abs(value - self.optimal_value) <= self._rounding else value

    def recommended(self, policy: PolicyLike) -> Score:
        return Score(self.played(Deployment(policy, self._task, as_tables=True)), 0.0)


class ContinuousScorer:
    """Integrals, refined until they are within 1e-3 of V*.

    A policy is compared with the best one on the same nodes, so that their errors mostly cancel
    and no regret is negative.
    """

    def __init__(self, mdp: ContinuousMDP) -> None:
        self._mdp, best = mdp, solve(mdp, rtol=DEFAULT_RTOL / 2)
        self.optimal_value: float = best.value
        self._error_of_best = self._largest_error = best.error
        # Rewards may cancel in V*, and then their size sets the scale.
        scale = max(abs(best.value), 0.01 * np.abs(mdp.theta).max(axis=1).sum())
        self._allowed = max(DEFAULT_RTOL * scale - best.error, best.error)
        self._best_on: WeakKeyDictionary[Nodes, float] = WeakKeyDictionary()

    def played(self, deployment: Deployment) -> float:
        return self._value(Mixture(deployment.members, deployment.weights), _MOST_NODES_IN_PLAY)

    def recommended(self, policy: PolicyLike) -> Score:
        value = self._value(policy, None)
        return Score(value, value.error / STANDARD_ERRORS, self._largest_error)

    def _value(self, policy: PolicyLike, most_nodes: int | None) -> Estimate:
        def gap(nodes: Nodes) -> float:
            if nodes not in self._best_on:
                self._best_on[nodes] = solve(nodes.finite).value
            return max(0.0, self._best_on[nodes] - evaluate(nodes.finite, nodes.policy(policy)))

        (lost,) = integrate(
            self._mdp, gap, 1.0, scale=lambda _: self._allowed + 1e-15, most_nodes=most_nodes
        )
        value = Estimate(self.optimal_value - lost, lost.error + self._error_of_best)
        self._largest_error = max(self._largest_error, value.error)
        return value


class SensorScorer:
    """Unbiased estimates for a policy that sees noisy observations of a known model.

    The policy's actions are averaged over a panel of observations of each hidden state, and the
    result is evaluated exactly, so only the sensor's noise is left in the estimate.
    """

    def __init__(self, task: Task, mdp: LinearMDP, sensor: Sensor, seed: int) -> None:
        self._task, self._mdp, self._sensor = task, mdp, sensor
        self._rng = np.random.default_rng(seed)
        self._panel = self._draw_panel()
        self.optimal_value = solve(mdp).value

    def played(self, deployment: Deployment) -> float:
        return self._value(deployment, self._panel)

    def recommended(self, policy: PolicyLike) -> Score:
        deployment = Deployment(policy, self._task, as_tables=False)
        return _mean([self._value(deployment, self._draw_panel()) for _ in range(_FINAL_PANELS)])

    def _draw_panel(self) -> list[States]:
        states = np.repeat(np.arange(self._mdp.n_states), _PANEL_SIZE)
        steps = range(self._mdp.horizon)
        return [frozen(self._sensor.observe(h, states, self._rng)) for h in steps]

    def _value(self, deployment: Deployment, panel: list[States]) -> float:
        horizon, n_states, n_actions = self._mdp.shape
        value = 0.0
        for member, weight in enumerate(deployment.weights):
            rows = [deployment.probabilities(member, h, shown) for h, shown in enumerate(panel)]
            table = np.reshape(rows, (horizon, n_states, _PANEL_SIZE, n_actions)).mean(axis=2)
            value += weight * self._mdp.simulator.value(Choices.of(frozen(table)))
        return value


@dataclass
class MonteCarloScorer:
    """Estimates from returns. The recommended policy plays after training, outside the budget."""

    task: Task
    episodes: int
    seed: int
    optimal_value: float

    def played(self, deployment: Deployment) -> float:
        return np.nan

    def recommended(self, policy: PolicyLike) -> Score:
        rng, task = np.random.default_rng(self.seed), self.task
        deployment = Deployment(policy, task, as_tables=False)
        player = GymPlayer(task, seed=int(rng.integers(2**31)))
        returns = []
        for member in deployment.draw_members(self.episodes, rng)[:, None]:
            played = player.play(deployment, member, rng.random((1, task.features.horizon)))
            assert played.reward is not None
            returns.append(played.reward.sum())
        return _mean(returns)


class AuditedScorer:
    """The model's scores, under wrappers that may change it. No audit can make these exact.

    The recommended policy is played through the wrappers, and a step that differs from the model's
    is an error. So its value is confirmed as far as the standard error of those returns.
    """

    def __init__(self, scorer: Scorer, audit: MonteCarloScorer, twin: Env | None) -> None:
        if twin and (difference := _difference(twin, audit.task.env)):
            raise ValueError(
                f"evaluation_env must be made as env was, but it differs in {difference}"
            )
        self._scorer, self._audit, self._twin = scorer, audit, twin
        self.optimal_value = scorer.optimal_value

    def played(self, deployment: Deployment) -> float:
        return self._scorer.played(deployment)

    def recommended(self, policy: PolicyLike) -> Score:
        task = self._audit.task
        try_out(spare := self._twin or spare_of(task.env), task.features.allowed)
        audit = replace(self._audit, task=replace(task, env=spare, known=modelled(spare)))
        seen, score = audit.recommended(policy), self._scorer.recommended(policy)
        return score._replace(standard_error=max(score.standard_error, seen.standard_error))


def scorer_for(
    task: Task, seed: int, episodes: int, twin: Env | None, optimal_value: float | None
) -> Scorer:
    """Where returns are needed, they are those of `episodes` on the `twin` of the environment."""
    episodes, env = checks.integer("evaluation_episodes", episodes, 2), task.env
    checks.fits_in_memory(f"{episodes:,} evaluation episodes", 48 * episodes)
    best = np.nan if optimal_value is None else checks.number("optimal_value", optimal_value)
    if not isinstance(other := env if twin is None else twin, gym.Env):
        raise ValueError(f"evaluation_env must be a Gymnasium environment, got {twin!r}")
    if twin and (
        twin.observation_space != env.observation_space or twin.action_space != env.action_space
    ):
        raise ValueError("evaluation_env must have the same observations and actions as env")
    if task.known is None:
        return MonteCarloScorer(replace(task, env=other), episodes, seed, best)
    mdp, sensor = task.known.mdp, task.known.sensor
    scorer: Scorer
    if isinstance(mdp, ContinuousMDP):
        scorer = ContinuousScorer(mdp)
    else:
        scorer = SensorScorer(task, mdp, sensor, seed) if sensor else ExactScorer(task, mdp)
    if optimal_value is not None and not np.isclose(best, scorer.optimal_value, rtol=1e-3, atol=0):
        raise ValueError(
            f"optimal_value is {best:g}, but the model's is {scorer.optimal_value:g}: "
            "leave it out where the model is known"
        )
    if suspects(env):
        return AuditedScorer(scorer, MonteCarloScorer(task, episodes, seed, best), twin)
    return scorer


def _difference(env: Env, other: Env) -> str | None:
    if time_limit(env) != time_limit(other):
        return "its time limit"
    ours, theirs = Origin.of(env), Origin.of(other)
    if ours.wrappers != theirs.wrappers:
        return "its wrappers"
    return "its model" if ours.difference(theirs) else None


def _mean(samples: list[float]) -> Score:
    return Score(float(np.mean(samples)), float(np.std(samples, ddof=1) / np.sqrt(len(samples))))
