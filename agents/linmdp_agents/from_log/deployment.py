"""What next? The mixture that adds most to what the log already covers, at all steps at once."""

from __future__ import annotations

from typing import Unpack

import numpy as np

from linmdp_agents.from_log.design import Stage, last_known_step, stage_design
from linmdp_agents.from_log.display import Summarised, percent, shown_bound
from linmdp_agents.from_log.fitting import by_codes, in_names
from linmdp_agents.from_log.gap import bound_of
from linmdp_agents.from_log.interval import checked_chance
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.from_log.problem import LogSettings, describe
from linmdp_agents.from_log.values import WORST, Values
from linmdp_agents.least_squares import maximum
from linmdp_envs import Dataset, Mixture, Outcome, Transitions, checks
from linmdp_envs.transitions import is_indexed

#: Looser than `LayerwiseDesign`'s, since people read and carry out each of the policies.
_TOLERANCE, _MOST_ROUNDS = 0.05, 30
#: The prior has this many rows for each step and action, and counts as so many visits to a pair.
_PRIOR_ROWS, _PRIOR_VISITS = 1000, 0.01


class NextDeployment(Mixture, Summarised):
    """A mixture to play for `episodes`, and what that will add to the log."""

    episodes: int
    #: The most leverage that any policy meets in an episode, now and with the new episodes. Each
    #: step adds 1 / (n + 1) for a pair that was tried n times.
    leverage_before: float
    leverage_after: float
    #: The step up to which the log shows where actions lead, or None if it shows all. Leverage
    #: behind an untried action is a guess, so the deployment may uncover more.
    frontier: int | None
    #: The gap bound, at this `level`, of the policy that looks best now; None without rewards.
    bound: float | None
    level: float

    __repr__ = Summarised.__repr__

    def summary(self) -> dict[str, str]:
        mixture = f"one of {len(self)} policies, drawn anew" if len(self) > 1 else "one policy"
        lines = {
            "Deploy": f"{mixture} for each of {self.episodes:,} episodes",
            "Leverage": f"{self.leverage_before:.2g} now, {self.leverage_after:.2g} afterwards",
        }
        if self.frontier is not None:
            lines["Then"] = f"plan again: little is known after step {self.frontier}"
        if self.bound is not None:
            lines[f"{percent(self.level)} gap bound now"] = shown_bound(self.bound)
        return lines


def next_deployment(
    log: Dataset | Transitions,
    episodes: int,
    *,
    level: float = 0.95,
    **settings: Unpack[LogSettings],
) -> NextDeployment:
    """The mixture whose `episodes` best fill a log's holes. It explores, whatever that costs."""
    episodes, level = checks.integer("episodes", episodes), checked_chance("level", level)
    problem, bound = describe(log, **settings), None
    if problem.tuples.reward is not None:
        values = Values(problem)
        bound = bound_of(values, [(1.0, values.sweep(maximum, WORST, clipped=True))], level)
    if problem.beyond_horizon:  # Such episodes last 1 / (1 - gamma) steps on average.
        settings["horizon"] = round(1 / (1 - problem.gamma))
        problem = describe(log, **settings)
    model, last = problem.model(), problem.horizon - 1
    stage, sketch = Stage.of(model, problem.horizon, episodes), _completed(model)
    design = stage_design(sketch, stage, last, _TOLERANCE, _MOST_ROUNDS)
    before, after = (
        stage.space.floor * sketch.value(sketch.pursue(stage.leverage(added)))
        for added in (0 * design.covariances, design.covariances)
    )
    policies = [
        by_codes(in_names(x, problem, problem.features), problem) for x in design.mixture.policies
    ]
    return NextDeployment(policies, design.mixture.weights).labelled(
        episodes=episodes,
        leverage_before=before,
        leverage_after=after,
        frontier=step if (step := last_known_step(model.sketch())) < last else None,
        bound=bound,
        level=level,
        provenance=problem.source,
    )


def _completed(model: EmpiricalModel) -> EmpiricalModel:
    """The model with a weak prior, by which an untried action leads to a typical state.

    Least squares would have it lead nowhere, so that a design would shun holes at early steps.
    """
    rows, rng, n_actions = model.summary(), np.random.default_rng(0), model.features.n_actions
    parts = [rows]
    logged = [step.tuples.state if len(step.rows) else rows.state for step in model.steps]
    for h in range(1 if model.fit.stationary else model.horizon - 1):
        states = logged[h]
        states = np.unique(states) if is_indexed(states) else rng.permutation(states)[:_PRIOR_ROWS]
        copies = -(-_PRIOR_ROWS // len(states))
        states = states.repeat(copies * n_actions, axis=0)
        n, typical = len(states), logged[(h + 1) % model.horizon]
        columns = np.full(n, h), states, np.arange(n) % n_actions, None, rng.choice(typical, n)
        weight = np.full(n, _PRIOR_VISITS / copies)
        parts.append(Transitions(*columns, outcome=np.full(n, Outcome.CONTINUES), weight=weight))
    return model.refitted(Transitions.concatenate(parts), _PRIOR_VISITS**3)
