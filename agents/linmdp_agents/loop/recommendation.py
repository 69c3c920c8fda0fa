"""From what `learn` returned to the policy that is scored."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, bounds_of_range, linear_fit
from linmdp_agents.least_squares.functions import Linear, RewardFunction, RewardLike, as_table
from linmdp_agents.loop.deployment import allowed_only
from linmdp_agents.loop.interface import Planner, RewardFreeAgent
from linmdp_agents.loop.logs import Log
from linmdp_agents.loop.meter import Meter
from linmdp_agents.loop.task import Task
from linmdp_envs import ContinuousMDP, Features, LinearMDP, Outcome, Transitions
from linmdp_envs.data.origin import Origin
from linmdp_envs.domain import Domain, counted_from
from linmdp_envs.policies import BasePolicy, PolicyLike, as_policy, is_policy

_RIDGE = 1e-3


def recommendation(
    agent: object, learnt: Any, meter: Meter, log: Log | None, offline: object
) -> BasePolicy:
    """A reward-free agent recommends its plan for the reward, which it is shown only now."""
    name, task = type(agent).__name__, meter.task
    if learnt is None:
        raise ValueError(f"{name}.learn returned None, not the policy that it recommends")
    provenance: dict[str, Any] = {"agent": name}
    if not task.n_states and (origin := Origin.of(task.env)).is_rebuildable:
        # From this, a saved policy gets the environment's own features again.
        provenance["environment"] = {"id": origin.id, "kwargs": origin.kwargs}
    finished = partial(_finished, task.features, _domain_of(task, offline), provenance)
    if meter.traits.reward_free:
        explorer = cast(RewardFreeAgent, agent)
        explorer.planner, explorer._finished = _as_planner(name, learnt), finished
        return finished(explorer.planner.plan(_reward(meter, log)))
    if hasattr(learnt, "plan") and not is_policy(learnt):
        raise ValueError(f"{name}.learn returned a planner, so it should subclass RewardFreeAgent")
    return finished(learnt)


def _finished(
    features: Features, domain: Domain, provenance: dict[str, Any], given: PolicyLike
) -> BasePolicy:
    # A search for the worst reward asks for thousands of plans, which need no matching.
    if isinstance(given, FittedPolicy) and given.features is features:
        return given.labelled(domain=domain, provenance=provenance)
    return as_policy(allowed_only(given, features), domain).labelled(provenance=provenance)


def _domain_of(task: Task, offline: object) -> Domain:
    """The task, in the names of its log."""
    features, first = task.features, task.first_action
    states, actions, columns = (
        getattr(offline, name, None) for name in ("state_names", "action_names", "state_columns")
    )
    actions = counted_from(first, features.n_actions) or actions
    is_continuous = features.shows_step or bool(
        task.known and isinstance(task.known.mdp, ContinuousMDP)
    )
    return Domain(
        features.horizon,
        task.n_states,
        features.n_actions,
        states if len(states or ()) == task.n_states else None,
        actions if len(actions or ()) == features.n_actions else None,
        columns,
        () if task.n_states else task.codec.state_space.shape or (),
        first_action=first,
        step_at=0 if task.shows_step else -1 if is_continuous else None,
        space=task.env.observation_space,
    )


def _as_planner(name: str, learnt: object) -> Planner:
    plan = getattr(learnt, "plan", learnt)
    if not callable(plan) or getattr(plan, "__func__", None) is RewardFreeAgent.plan:
        raise ValueError(
            f"{name} has an attribute `plan`, so it is reward-free: it is shown no "
            f"rewards, and learn must return a planner, not {type(learnt).__name__}"
        )
    return cast(Planner, learnt if hasattr(learnt, "plan") else SimpleNamespace(plan=plan))


def _reward(meter: Meter, log: Log | None) -> RewardLike:
    """The model's own reward if it can be shown, and otherwise a fit to the rewards recorded."""
    task, features = meter.task, meter.task.features
    mdp = task.known.mdp if task.known else None
    if isinstance(mdp, ContinuousMDP):
        return mdp.theta.copy() if task.has_own_features else mdp.rewards
    if isinstance(mdp, LinearMDP) and task.shows_step:
        return mdp.reward_table().copy()
    if features.from_data:
        return _kernel_reward(meter, log)
    fitted = _recorded_reward(meter, log)
    if features.n_states:
        return as_table(fitted, features, features.horizon)
    return RewardFunction(fitted, features)


def _rewarded(meter: Meter, log: Log | None) -> list[Transitions]:
    data = [meter.record.transitions()]
    if log and log.tuples.reward is not None:
        data.append(log.shown_to(replace(meter.traits, reward_free=False)))
    return data


def _kernel_reward(meter: Meter, log: Log | None) -> RewardLike:
    """With no discount to speak of, Q is the reward."""
    features = meter.task.features
    fit = linear_fit(features, _RIDGE, gamma=0.0)
    fit.add(Transitions.concatenate(_rewarded(meter, log)))
    return fit.sweep(bounds_of_range((0.0, 0.0), features.horizon)).q


def _recorded_reward(meter: Meter, log: Log | None) -> Linear:
    """What was never tried is taken to pay the least, as in the agents' own regressions."""
    features, data = meter.task.features, _rewarded(meter, log)
    fit, least = linear_fit(features, _RIDGE, meter.traits.stationary), np.inf
    for tuples in data:
        assert tuples.reward is not None
        least = tuples.reward.min(initial=least)
        # As endings, the rows keep no next state.
        fit.add(replace(tuples, outcome=np.full(len(tuples), Outcome.ENDED), weight=None))
    shift = least if fit.survey.spans_constant and np.isfinite(least) else 0.0
    weights = [fit.reward_weights(h, shift) for h in range(features.horizon)]
    return Linear(np.array(weights), np.array([shift]))
