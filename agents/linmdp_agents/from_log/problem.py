"""The decision problem that a log and a few settings describe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.from_log.covariates import (
    fitted_propensities,
    linear_features,
    selected_features,
)
from linmdp_agents.from_log.misfit import cells_of
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.from_log.ranges import Range, Ranges, check_propensities
from linmdp_agents.least_squares import WeightedPoints
from linmdp_agents.least_squares.points import points_of
from linmdp_envs import (
    Dataset,
    Features,
    KernelFeatures,
    OneHotFeatures,
    Outcome,
    Transitions,
    checks,
)
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.available import AvailableLike
from linmdp_envs.domain import Domain, Names, numbers_of
from linmdp_envs.errors import argument
from linmdp_envs.features.functions import FeaturesLike, as_features
from linmdp_envs.policies import BasePolicy
from linmdp_envs.transitions import is_indexed

#: One state, a distribution (S,), a mapping from states to chances, or some observations.
Start: TypeAlias = ArrayLike | Mapping[Any, float]


class LogSettings(TypedDict, total=False):
    """What every function on a log can be told. Each may be left out, or be None."""

    #: An (H, S, A, d) or (S, A, d) array, a feature map, a function of a state, or "linear". By
    #: default they are one-hot for numbered or named states, and otherwise fitted to the log.
    features: FeaturesLike | Literal["linear"] | None
    #: The steps of an episode; by default those of the log's longest.
    horizon: int | None
    #: The discount. With it, pooled steps need no horizon.
    gamma: float | None
    #: The least and the most that one step can pay on average, and the same for a whole episode.
    reward_range: Range | None
    return_range: Range | None
    #: Whether all steps share their data; by default only if the log has no steps.
    stationary: bool | None
    #: Where episodes begin; by default where those of the log did.
    start: Start | None
    #: The allowed actions: a mapping from states, an array, a function (h, states) or "logged".
    available: AvailableLike | None


@dataclass(frozen=True, eq=False)
class Problem:
    """`tuples` are the log's `rows` that can be learnt from. Pooled ones are all at step 0."""

    log: Dataset
    rows: Ints
    tuples: Transitions
    features: Features
    domain: Domain
    ranges: Ranges
    stationary: bool
    settings: LogSettings
    #: The policies in question, in the log's numbering.
    policies: list[BasePolicy]
    gamma: float
    #: A bound on the error from truncating an infinite discounted horizon at H steps.
    beyond_horizon: float
    #: Holds "state" or "action" if their sparse numbers (10, 250) were renumbered and kept as
    #: names.
    coded: Names
    #: Whether the features are fitted to the log's covariates, and whether it is of a control task.
    has_covariates: bool
    is_control: bool

    @property
    def horizon(self) -> int:
        return self.features.horizon

    @property
    def is_reweighted(self) -> bool:
        """Whether estimates are doubly robust, with importance weights to correct any misfit."""
        return self.has_covariates and self.features.n_actions > 1

    @cached_property
    def propensities(self) -> Floats:
        """For each of the log's rows, the chance of its action: as logged, or else fitted."""
        if self.log.propensity is not None:
            check_propensities(self.log)
            return self.log.propensity
        chances = np.ones(len(self.log))
        chances[self.rows] = fitted_propensities(self.features, self.tuples)
        return chances

    @property
    def source(self) -> dict[str, Any]:
        """The environment's id and arguments, from which a saved policy rebuilds its features."""
        origin = self.log.origin
        if self.domain.n_states or not (origin and origin.is_rebuildable):
            return {}
        return {"environment": {"id": origin.id, "kwargs": origin.kwargs}}

    @cached_property
    def units(self) -> Ints:
        """The independent unit of each of the log's rows: its episode, if there are several."""
        episode = self.log.episode
        if episode is None or episode[0] == episode[-1]:
            return np.arange(len(self.log))
        return np.cumsum(np.diff(episode, prepend=episode[0]) != 0)

    @cached_property
    def first_rows(self) -> Ints:
        """The log's rows that show where episodes begin; none if a `start` is given."""
        log, first = self.log, self.log.step == 0
        if self.settings.get("start") is not None:
            return self.rows[:0]
        if log.stationary:
            first = first & (log.episode is not None and np.diff(log.episode, prepend=-1) != 0)
        if not first.any():
            raise ValueError(
                f"the log does not show where episodes begin, so pass {argument('start')}: "
                "one state, a distribution over the states, or some observations"
            )
        return np.flatnonzero(first)

    @cached_property
    def start(self) -> WeightedPoints:
        """The start distribution. Numbered states are listed once, in their order."""
        states, weights = self.log.transitions.state[self.first_rows], np.ones(len(self.first_rows))
        if (given := self.settings.get("start")) is not None:
            states, weights = self._stated_start(given)
        if is_indexed(states):
            states, which = np.unique(states, return_inverse=True)
            weights = np.bincount(which, weights).astype(np.float64)
        return WeightedPoints(points_of(self.features, 0, states), weights / weights.sum())

    @cached_property
    def first_points(self) -> Ints:
        """Where each of the `first_rows` is among the points of `start`."""
        if not self.domain.n_states:
            return np.arange(len(self.first_rows))
        return np.searchsorted(
            self.start.points.states, self.log.transitions.state[self.first_rows]
        )

    def model(self, ridge: float = 1e-3) -> EmpiricalModel:
        model = EmpiricalModel(self.features, ridge=ridge, stationary=self.stationary)
        model.add(self.tuples)
        model.start = self.start
        return model

    def part(self, kept: Bools) -> "Problem":
        """The same problem, with only some of its tuples."""
        part = replace(self, rows=self.rows[kept], tuples=self.tuples[kept])
        for shared in ("units", "start", "first_rows", "first_points", "propensities"):
            if shared in vars(self):
                vars(part)[shared] = vars(self)[shared]
        return part

    def sample(self, kept: Bools) -> "Problem":
        """A `part` made of whole `units`, whose start distribution is estimated from them alone."""
        part, first = self.part(kept), self.first_rows
        if len(first := first[np.isin(self.units[first], self.units[part.rows])]):
            for outdated in ("start", "first_points"):
                vars(part).pop(outdated, None)
            vars(part)["first_rows"] = first
        return part

    def for_policy(self, kind: str) -> "Problem":
        """The same with the covariates' "linear" or "kernel" features, on which to fit a policy."""
        if kind not in ("linear", "kernel") or self.domain.n_states or not self.domain.state_shape:
            return self
        features = covariate_features(kind, self.tuples, self.domain, self.settings)
        features = features.restricted(self.features.available)
        return replace(self, features=features, has_covariates=True)

    def ending_by_chance(self) -> Transitions:
        """The tuples, with the discount as the chance 1 - gamma of an ending after each."""
        tuples = self.tuples
        weight = np.ones(len(tuples)) if tuples.weight is None else tuples.weight
        ended = replace(tuples, outcome=np.full(len(tuples), Outcome.ENDED))
        shares = (tuples, self.gamma), (ended, 1 - self.gamma)
        return Transitions.concatenate([replace(x, weight=share * weight) for x, share in shares])

    def without_actions(self) -> "Problem":
        """The Markov chain that the logged behaviour makes of the problem."""
        tuples, log, n_states = self.tuples, self.log, self.domain.n_states
        weight = tuples.weight
        if len(tuples) < len(log):
            # Weight rows by 1 / P(not censored), to keep the logged frequency of each action.
            steps, states = log.step * (not self.stationary), log.transitions.state
            cells = cells_of(steps, states if is_indexed(states) else 0 * steps, log.action)
            kept = cells[self.rows]
            weight = (
                np.bincount(cells)[kept]
                / np.bincount(kept, weight)[kept]
                * (1 if weight is None else weight)
            )
        tuples = replace(tuples, action=0 * tuples.action, weight=weight)
        domain = replace(self.domain, n_actions=1)
        features: Features
        if is_indexed(tuples.state):
            features = OneHotFeatures(self.horizon, n_states or states_in(tuples), 1)
        else:
            features = selected_features(tuples, domain)
        return replace(
            self,
            tuples=tuples,
            features=features,
            domain=domain,
            has_covariates=not features.one_hot,
        )

    def _stated_start(self, start: Any) -> tuple[States, Floats]:
        if (n_states := self.domain.n_states) is None:
            shape = self.domain.state_shape
            states = checks.finite_array("start", self.domain.states(start))
            states = states[None] if states.shape == shape else states
            if states.shape[1:] != shape or not len(states):
                raise ValueError(
                    f"start must be one or more states of shape {shape}, got shape {states.shape}"
                )
            return states, np.ones(len(states))
        if isinstance(start, str | int | np.integer):
            start = {start: 1.0}
        if not hasattr(start, "items"):  # A pandas Series counts as a mapping.
            if np.ndim(start) != 1 or np.size(start) < states_in(self.tuples):
                raise ValueError(
                    "start must be one state, a mapping from states to chances, or a chance for "
                    f"each of the {states_in(self.tuples)} states; got {start!r}"
                )
            start = dict(enumerate(start))
        given, chances = zip(*start.items(), strict=True)
        weights = checks.distributions("start", checks.finite_array("start", chances, S=None))
        last = n_states - 1 if self.features.n_states else None
        numbers = [
            numbers_of("state", [str(state)], self.domain.state_names)[0]
            if isinstance(state, str) or "state" in self.coded
            else checks.integer("a state of start", state, 0, last)
            for state, weight in zip(given, weights, strict=True)
            if weight
        ]
        return np.array(numbers, np.int64), weights[weights > 0]


def covariate_features(
    kind: str, tuples: Transitions, domain: Domain, settings: LogSettings
) -> Features:
    if kind != "kernel":
        return (linear_features if kind == "linear" else selected_features)(tuples, domain)
    given: Any = settings.get("features")
    given = given if getattr(given, "from_data", False) else KernelFeatures()
    return as_features(given, domain.horizon or 1, domain.n_actions, tuples.state[:1])


def states_in(tuples: Transitions) -> int:
    return int(max(tuples.state.max(), tuples.next_state.max())) + 1
