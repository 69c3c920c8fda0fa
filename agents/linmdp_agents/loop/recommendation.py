"""From what `learn` returned to the policy that is scored."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from linmdp_agents.least_squares import linear_fit
from linmdp_agents.least_squares.functions import Linear, RewardFunction, RewardLike, as_table
from linmdp_agents.loop.interface import Planner, RewardFreeAgent
from linmdp_agents.loop.logs import Log
from linmdp_agents.loop.meter import Meter
from linmdp_envs import ContinuousMDP, LinearMDP, Outcome
from linmdp_envs.policies import PolicyLike

_RIDGE = 1e-3


def recommendation(agent: object, learnt: Any, meter: Meter, log: Log | None) -> PolicyLike:
    """A reward-free agent recommends its plan for the reward, which it is shown only now."""
    name = type(agent).__name__
    if learnt is None:
        raise ValueError(f"{name}.learn returned None, not the policy that it recommends")
    if meter.traits.reward_free:
        cast(RewardFreeAgent, agent).planner = planner = _as_planner(name, learnt)
        return planner.plan(_reward(meter, log))
    if hasattr(learnt, "plan") and not hasattr(learnt, "probabilities"):
        raise ValueError(f"{name}.learn returned a planner, so it should subclass RewardFreeAgent")
    return cast(PolicyLike, learnt)


@dataclass(frozen=True)
class _FunctionPlanner:
    plan: Any


def _as_planner(name: str, learnt: object) -> Planner:
    plan = getattr(learnt, "plan", learnt)
    if not callable(plan) or getattr(plan, "__func__", None) is RewardFreeAgent.plan:
        raise ValueError(
            f"{name} has an attribute `plan`, so it is reward-free: it is shown no "
            f"rewards, and learn must return a planner, not {type(learnt).__name__}"
        )
    return cast(Planner, learnt if hasattr(learnt, "plan") else _FunctionPlanner(plan))


def _reward(meter: Meter, log: Log | None) -> RewardLike:
    """The model's own reward if it can be shown, and otherwise a fit to the rewards recorded."""
    task, features = meter.task, meter.task.features
    mdp = task.known.mdp if task.known else None
    if isinstance(mdp, ContinuousMDP):
        return mdp.theta.copy() if task.has_own_features else mdp.rewards
    if isinstance(mdp, LinearMDP) and task.shows_step:
        return mdp.reward_table().copy()
    fitted = _recorded_reward(meter, log)
    if features.n_states:
        return as_table(fitted, features, features.horizon)
    return RewardFunction(fitted, features)


def _recorded_reward(meter: Meter, log: Log | None) -> Linear:
    """What was never tried is taken to pay the least, as in the agents' own regressions."""
    features, data = meter.task.features, [meter.record.transitions()]
    if log and log.tuples.reward is not None:
        data.append(log.shown_to(replace(meter.traits, reward_free=False)))
    fit, least = linear_fit(features, _RIDGE, meter.traits.stationary), np.inf
    for tuples in data:
        assert tuples.reward is not None
        least = tuples.reward.min(initial=least)
        # As endings, the rows keep no next state.
        fit.add(replace(tuples, outcome=np.full(len(tuples), Outcome.ENDED), weight=None))
    shift = least if fit.survey.spans_constant and np.isfinite(least) else 0.0
    weights = [fit.reward_weights(h, shift) for h in range(features.horizon)]
    return Linear(np.array(weights), np.array([shift]))
