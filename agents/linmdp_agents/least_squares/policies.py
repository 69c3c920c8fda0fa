"""What a sweep returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linmdp_agents.least_squares import kernels
from linmdp_agents.least_squares.backups import Backup, Softmax, backed_up, chances_under, maximum
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import BySteps, StepFunction, Table, as_table, zero
from linmdp_agents.least_squares.points import Points, points_of
from linmdp_agents.least_squares.saving import coefficients_of, fitted_record, is_one_q
from linmdp_envs import BasePolicy, Features, Policy, TabularPolicy
from linmdp_envs.arrays import Choices, Floats, States, frozen
from linmdp_envs.available import among
from linmdp_envs.domain import Domain
from linmdp_envs.storage.archive import Record

if TYPE_CHECKING:
    import pandas as pd

#: Smaller chances than exp of this are denormal numbers in products, and so very slow.
_LEAST_LOGIT = -100.0


class FittedPolicy(BasePolicy):
    """A Q function for each of some `steps`, and the policy that `backup` makes of it.

    It computes Q only for the states that it is asked about, and is uniform after its last step.
    """

    def __init__(
        self,
        features: Features,
        steps: Sequence[StepFunction],
        bounds: Bounds,
        backup: Backup = maximum,
    ) -> None:
        self.features, self.steps, self.bounds, self.backup = features, steps, bounds, backup

    def __repr__(self) -> str:
        features = self.features
        sizes = f"{features.horizon} steps and {features.n_actions} actions"
        return f"Policy for {sizes}, fitted on {features.dim} features"

    def probabilities(self, h: int, observations: States) -> Floats:
        """(n, A): the chance of each action."""
        return self.chances(self._points(h, observations))

    def q(self, h: int, observations: States) -> Floats:
        """(n, A): action values, before they are clipped to `bounds`."""
        return self.q_function(self._points(h, observations))

    @property
    def varies_by_step(self) -> bool:
        return self.features.horizon > 1 and not is_one_q(self.steps)

    def coefficients(self) -> "pd.DataFrame":
        table: pd.DataFrame | None = coefficients_of(self.features, self.steps, self.domain)
        return super().coefficients() if table is None else table

    def greedy(self) -> "FittedPolicy":
        """The policy that is greedy in the same Q."""
        policy = FittedPolicy(self.features, self.steps, self.bounds)
        return policy.labelled(domain=self.domain, provenance=self.provenance)

    @cached_property
    def domain(self) -> Domain:  # type: ignore[override]
        """What the features tell, until the policy is matched to a problem."""
        features = self.features
        shape = () if features.examples is None else features.examples.shape[1:]
        return Domain(features.horizon, features.n_states, features.n_actions, state_shape=shape)

    @cached_property
    def q_function(self) -> StepFunction:
        """Q, as a step function."""
        return BySteps([*self.steps, *[zero] * (self.features.horizon - len(self.steps))])

    def chances(self, points: Points) -> Floats:
        """The policy, as a step function."""
        return chances_under(self.backup, points, self.q_function(points))

    def value(self, points: Points) -> Floats:
        """(n,): V, clipped to `bounds`."""
        low, high = self.bounds.low[points.h], self.bounds.high[points.h]
        return backed_up(self.backup, points, self.q_function(points), low, high)

    def _points(self, h: int, observations: States) -> Points:
        if not 0 <= h < self.features.horizon:
            raise ValueError(f"the step h must be from 0 to {self.features.horizon - 1}, got {h}")
        if not isinstance(observations, np.ndarray) or observations.dtype.kind in "OU":
            observations = self.domain.states(observations)
        return points_of(self.features, h, self.features.states_of(observations))

    def _ranks(self, h: int, states: States) -> Floats:
        return self.q(h, states)

    def _contents(self) -> Record:
        features = self.features
        fitted = {"fitted": fitted_record(features, self.steps, self.bounds, self.backup)}
        if not features.n_states:
            return fitted
        q_table = as_table(self.q_function, features, features.horizon)
        return fitted | TabularPolicy(self._tabular().table, q_table=q_table)._contents()


class TabulatedPolicy(FittedPolicy, TabularPolicy):
    """The same from the compiled sweep, which has its tables at hand."""

    def __init__(
        self,
        features: Features,
        bounds: Bounds,
        backup: Backup,
        q_by_action: Floats,
        choices: Choices,
    ) -> None:
        self.features, self.bounds, self.backup = features, bounds, backup
        # The kernel's arrays are fresh and valid, so they are neither copied nor checked.
        self.q_by_action, self.choices = q_by_action, choices

    @cached_property
    def table(self) -> Floats:  # type: ignore[override]
        kernels.write_out(*self.choices, table := np.zeros(self.features.shape))
        return frozen(table)

    @cached_property
    def steps(self) -> Sequence[StepFunction]:  # type: ignore[override]
        return [self.q_function] * self.features.horizon

    @cached_property
    def q_function(self) -> StepFunction:
        horizon, n_states, n_actions = self.features.shape
        return Table(np.swapaxes(self.q_by_action.reshape(horizon, n_actions, n_states), 1, 2))

    def chances(self, points: Points) -> Floats:
        rows: Floats = self.table[points.h, points.states]
        return rows


def softmax_policy(features: Features, logits: StepFunction, bounds: Bounds) -> Policy:
    """The policy that acts in proportion to exp(`logits`)."""
    if not isinstance(logits, Table):
        return FittedPolicy(features, [logits] * features.horizon, bounds, Softmax())
    # NumPy reduces a short axis several times faster when it comes first.
    values, allowed = logits.values, features.allowed
    by_action = np.moveaxis(values if allowed is None else np.where(allowed, values, -np.inf), 2, 0)
    by_action = np.ascontiguousarray(by_action)
    odds = np.exp((by_action - by_action.max(axis=0)).clip(_LEAST_LOGIT))
    return TabularPolicy(among(np.moveaxis(odds / odds.sum(axis=0), 0, 2), allowed))
