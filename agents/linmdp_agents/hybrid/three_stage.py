"""Tabular hybrid learning in three stages, after Li et al. (2023)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.design import g_optimal_design, mixture_of
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.functions import Table
from linmdp_agents.least_squares.sweep import acting
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.reward_free.budget import even_split
from linmdp_envs import Mixture, OneHotFeatures, Policy, Transitions, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.policies import MarkovPolicy

_RIDGE = 1e-6
_DESIGN_TOLERANCE = 0.05


@dataclass
class ThreeStageHybrid:
    """Estimate occupancies; play a mixture that explores and one like the log; plan with pessimism.

    It ignores rewards while it plays, so judge it by its gap. It makes no use of the features.

    After Li, Zhan, Lee, Chi and Chen (2023), https://arxiv.org/abs/2305.10282
    """

    penalty: float = 0.1
    max_rounds: int = 50
    traits = Traits(log="always")

    def __post_init__(self) -> None:
        checks.number("penalty", self.penalty, 0)
        self.max_rounds = checks.integer("max_rounds", self.max_rounds)

    def learn(self, loop: Loop) -> Policy:
        features = OneHotFeatures(*loop.finite_features(self).shape)
        log, horizon, budget = loop.required_log("ThreeStageHybrid"), loop.horizon, loop.remaining
        if log.reward is None:
            raise ValueError("ThreeStageHybrid plans on the log's rewards, but the log has none")
        if budget < horizon + 2:
            raise ValueError(
                f"ThreeStageHybrid makes {horizon + 2} deployments here, so it needs a budget of "
                f"at least {horizon + 2} episodes, got {budget}"
            )
        model, floor = EmpiricalModel(features, ridge=_RIDGE), 1 / (budget * horizon)

        for h, episodes in enumerate(even_split(max(horizon, budget // 3), horizon)):
            design = g_optimal_design(model, h, floor, _DESIGN_TOLERANCE, self.max_rounds)
            model.add(loop.deploy(design.mixture, episodes))

        # These are the gradients of sum log(floor + d) and of -sum nu / (floor + d).
        nu = _frequencies(log, features)
        explore = frank_wolfe(model, lambda d: 1 / (floor + d), self.max_rounds)
        imitate = frank_wolfe(model, lambda d: nu / (floor + d) ** 2, self.max_rounds)
        for mixture, episodes in zip(
            (explore, imitate), even_split(loop.remaining, 2), strict=True
        ):
            model.add(loop.deploy(mixture, episodes))

        model.fit.add(log, offline=True)
        return model.fit.sweep(loop.bounds, -self.penalty)


def frank_wolfe(
    model: EmpiricalModel, gradient: Callable[[Floats], Floats], rounds: int
) -> Mixture:
    """An equal mixture that climbs a concave function of a one-hot model's occupancy (H, S, A)."""
    features = model.features
    policies: list[MarkovPolicy] = []
    total = np.zeros((features.horizon, features.dim // features.n_actions, features.n_actions))
    for n in range(rounds):
        policies.append(policy := model.pursue(Table(gradient(total / max(n, 1)))))
        total += _occupancy(model, policy).reshape(total.shape)
    return mixture_of(features, policies)


def _occupancy(model: EmpiricalModel, policy: Policy) -> Floats:
    """(H, d): the estimated mean feature of each step, which for one-hot ones is the occupancy."""
    means: list[Floats] = []
    for h in range(model.features.horizon):
        points, mass = acting(model.fit.push(h - 1, means[-1]) if h else model.start, policy)
        means.append(points.mean(mass))
    return np.array(means)


def _frequencies(log: Transitions, features: OneHotFeatures) -> Floats:
    """(H, S, A): each pair's share of its step's tuples."""
    counts = np.zeros(features.shape)
    np.add.at(counts, (log.step, log.state, log.action), 1)
    shares: Floats = counts / counts.sum(axis=(1, 2), keepdims=True).clip(1)
    return shares
