"""A user's log, checked, and in the form that each kind of agent needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linmdp_agents.loop.interface import Traits
from linmdp_agents.loop.task import Task
from linmdp_envs import Dataset, Features, Outcome, Transitions, checks
from linmdp_envs.transitions import PlainRows, check_range


@dataclass(frozen=True)
class Log:
    tuples: Transitions
    horizon: int
    #: Whether the rows are plain (s, a, r, s'), which hold at every step.
    stationary: bool = False
    #: Whether an ending leads to an absorbing state of a known model.
    absorbing: bool = False

    @classmethod
    def checked(cls, given: Dataset | Transitions, task: Task, traits: Traits) -> Self:
        dataset = Dataset.from_transitions(given) if isinstance(given, Transitions) else given
        if not isinstance(dataset, Dataset):
            raise ValueError(f"offline must be a dataset, as from load_dataset, got {given!r}")
        features = task.features
        tuples = dataset.for_agent(
            task.env, horizon=features.horizon, pooled=bool(traits.stationary)
        )
        if not traits.stationary:
            check_range("step", dataset.step, range(features.horizon))
        tuples.check(features.horizon, task.n_states, features.n_actions)
        return cls(tuples, features.horizon, dataset.stationary, absorbing=task.known is not None)

    def shown_to(self, traits: Traits) -> Transitions:
        tuples = self.tuples
        if traits.reward_free:
            tuples = tuples.without_rewards()
            if self.absorbing:  # Another reward may well pay in that state.
                early = tuples.step < self.horizon - 1
                tuples.outcome = np.where(early, Outcome.CONTINUES, tuples.outcome)
        return (
            with_steps(tuples, self.horizon, bool(traits.stationary)) if self.stationary else tuples
        )


def reward_free_tuples(log: Dataset | Transitions, features: Features, pooled: bool) -> Transitions:
    """What `run` would show a reward-free agent of a log, where there is no environment."""
    if not isinstance(log, Dataset | Transitions):
        raise ValueError(f"log must be a dataset, as from load_dataset, got {log!r}")
    if isinstance(log, Transitions) and (
        log.has_next is not None or Outcome.UNKNOWN in log.outcome
    ):
        log = Dataset.from_transitions(log)  # These are a log's own rows, and not yet a learner's.
    horizon = features.horizon
    tuples = log.for_agent(horizon=horizon, pooled=pooled) if isinstance(log, Dataset) else log
    tuples.check(horizon, features.n_states, features.n_actions)
    if isinstance(log, Transitions):
        return log
    checked = Log(tuples, horizon, log.stationary, absorbing=log.model_shape is not None)
    return checked.shown_to(Traits(reward_free=True, stationary=pooled))


def with_steps(rows: Transitions, horizon: int, pooled: bool) -> Transitions:
    """Plain rows as tuples of every step; or of the last alone, for an agent that pools them."""
    steps = range(horizon - 1 if pooled else 0, horizon)
    row_bytes = 26 + 2 * rows.state[:1].nbytes
    checks.fits_in_memory(
        "the log at every step, for an agent without stationary=True,",
        2 * len(steps) * len(rows) * row_bytes,
    )
    ended, copies = rows.outcome == Outcome.ENDED, []
    for h in steps:
        outcome = np.where(ended, Outcome.ENDED, Outcome.TIMED_OUT * (h == horizon - 1))
        copies.append(replace(rows, step=np.full(len(rows), h), outcome=outcome))
    return PlainRows.of(Transitions.concatenate(copies))
