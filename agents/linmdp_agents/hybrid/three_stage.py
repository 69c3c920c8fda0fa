"""Tabular hybrid learning in three stages, after Li et al. (2023)."""

from dataclasses import dataclass

import numpy as np

from linmdp_agents.from_log.design import Member, frank_wolfe, g_optimal_design
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.functions import Table
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.reward_free.explorer import even_split
from linmdp_envs import Mixture, OneHotFeatures, Policy, Transitions, checks
from linmdp_envs.arrays import Floats
from linmdp_envs.checks import Settings, setting

_RIDGE = 1e-6
_DESIGN_TOLERANCE = 0.05


@dataclass
class ThreeStageHybrid(Settings):
    """Estimate occupancies; play a mixture that explores and one like the log; plan with pessimism.

    It ignores rewards while it plays, so judge it by its gap. It makes no use of the features.

    After Li, Zhan, Lee, Chi and Chen (2023), https://arxiv.org/abs/2305.10282
    """

    penalty: float = setting(0.1, checks.number, 0)
    max_rounds: int = setting(50, checks.integer)
    traits = Traits(log="always")

    def learn(self, loop: Loop) -> Policy:
        features = OneHotFeatures(*loop.finite_features(self).shape).restricted(
            loop.features.available
        )
        log, horizon, budget = loop.required_log("ThreeStageHybrid"), loop.horizon, loop.remaining
        if log.reward is None:
            raise ValueError("ThreeStageHybrid plans on the log's rewards, but the log has none")
        if budget < horizon + 2:
            raise ValueError(
                f"ThreeStageHybrid makes {horizon + 2} deployments here, so it needs a budget of "
                f"at least {horizon + 2} episodes, got {budget}"
            )
        model, floor = EmpiricalModel(features, ridge=_RIDGE), 1 / (budget * horizon)

        for h, episodes in enumerate(loop.paced(even_split(max(horizon, budget // 3), horizon))):
            design = g_optimal_design(model, h, floor, _DESIGN_TOLERANCE, self.max_rounds)
            model.add(loop.deploy(design.mixture, episodes))

        # The mixtures that maximise sum log(floor + d) and -sum nu / (floor + d).
        nu = _frequencies(log, features)
        explore = climbing(model, 1.0, floor, 1, self.max_rounds)
        imitate = climbing(model, nu, floor, 2, self.max_rounds)
        for mixture, episodes in zip(
            (explore, imitate), loop.paced(even_split(loop.remaining, 2)), strict=True
        ):
            model.add(loop.deploy(mixture, episodes))

        model.fit.add(log, offline=True)
        return model.fit.sweep(loop.bounds, -self.penalty)


def climbing(
    model: EmpiricalModel, weights: Floats | float, floor: float, power: int, rounds: int
) -> Mixture:
    """Frank-Wolfe on occupancies d (H, S, A), with the gradient weights / (floor + d)^power."""

    def gradient(occupancy: Floats) -> Floats:
        return weights / (floor + occupancy) ** power

    def best_response(occupancy: Floats) -> Member:
        policy = model.pursue(Table(gradient(occupancy)))
        means = [mean for _, mean in model.occupancies(policy.chances, model.horizon)]
        return policy, np.reshape(means, occupancy.shape)

    first = best_response(np.zeros(model.features.shape))
    search = best_response, gradient, _DESIGN_TOLERANCE, rounds, 1 / power
    return frank_wolfe(model.features, first, *search).mixture


def _frequencies(log: Transitions, features: OneHotFeatures) -> Floats:
    """(H, S, A): each pair's share of its step's tuples."""
    counts = np.zeros(features.shape)
    np.add.at(counts, (log.step, log.state, log.action), 1)
    shares: Floats = counts / counts.sum(axis=(1, 2), keepdims=True).clip(1)
    return shares
