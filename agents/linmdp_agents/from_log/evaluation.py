"""Qiao and Wang's estimates of a policy's value, from a reward-free log."""

from __future__ import annotations

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.from_log.regression import Support
from linmdp_agents.from_log.values import Following
from linmdp_agents.least_squares import Bounds, Follow, StepFunction
from linmdp_agents.least_squares.functions import PaidAt, RewardLike, Table, as_reward
from linmdp_envs import checks
from linmdp_envs.policies import PolicyLike, as_policy

#: The share of a policy's episodes that may meet what the log never tried. They are given the
#: lowest value, so this is also the most that they can cost, as a share of the range of values.
_MOST_UNSUPPORTED = 1e-3


def estimate_value(model: EmpiricalModel, policy: PolicyLike, reward: RewardLike) -> float:
    """EstimateV: a policy's value by backward regressions, clipped and with no bonus.

    It refuses a policy that does what the log never tried, since nothing is known of what follows.
    """
    function, bounds = model.given(reward)
    _require_support(model, policy, model.horizon)
    return fitted_value(model, policy, function, bounds)


def estimate_expected_reward(
    model: EmpiricalModel,
    policy: PolicyLike,
    reward: RewardLike,
    step: int,
    bound: float | None = None,
) -> float:
    """EstimateER: the same for a reward, (S, A) or a function, that is paid at one step only.

    Values are clipped above at `bound`, by default the largest reward, and below at 0 or at the
    smallest reward if that is negative.
    """
    features, step = model.features, checks.integer("step", step, 0, model.horizon - 1)
    if features.n_states and not callable(reward):
        sizes = {"S": features.n_states, "A": features.n_actions}
        function: StepFunction = Table(checks.finite_array("reward", reward, **sizes)[None])
    else:
        function = as_reward(reward, features)
    model.require_steps(step + 1)
    _require_support(model, policy, step + 1)
    return fitted_reward(model, policy, function, step, bound)


def fitted_reward(
    model: EmpiricalModel, policy: PolicyLike, reward: StepFunction, step: int, bound: float | None
) -> float:
    paid = reward(model.seen(step))
    high = paid.max(initial=0) if bound is None else checks.positive("bound", bound)
    bounds = Bounds(*np.outer((paid.min(initial=0), high, 0), np.arange(step + 2) <= step))
    return fitted_value(model, policy, PaidAt(step, reward), bounds)


def fitted_value(
    model: EmpiricalModel, policy: PolicyLike, reward: StepFunction, bounds: Bounds
) -> float:
    if not len(model.start.points):
        raise ValueError("the log has no tuple at step 0, so the start is unknown: pass `start`")
    return sum(
        share * model.value(model.fit.sweep(bounds, reward=reward, backup=Follow(member)))
        for share, member in as_policy(policy, model.domain).members()
    )


def _require_support(model: EmpiricalModel, policy: PolicyLike, steps: int) -> None:
    """The last step needs no data, since its reward is given."""
    if model.fit.stationary and not (model.n_starts or model.has_given_start):
        raise ValueError("the log does not show where episodes begin, so give the model `start`")
    supports = [Support(model.fit.gram(h)) for h in range(steps - 1)]
    unsupported = np.zeros(steps - 1)
    for share, member in as_policy(policy, model.domain).members():
        occupancies = model.occupancies(Following(member).chances, steps - 1)
        for h, ((points, mass), _) in enumerate(occupancies):
            unsupported[h] += share * abs((mass * supports[h](points)).sum())
    if unsupported.sum() > _MOST_UNSUPPORTED:
        h = int(np.argmax(unsupported.cumsum() > _MOST_UNSUPPORTED))
        raise ValueError(
            f"at step {h} the policy takes actions that the log never tried there (in "
            f"{100 * unsupported[: h + 1].sum():.2g}% of its episodes by then), so its value "
            "cannot be estimated"
        )
