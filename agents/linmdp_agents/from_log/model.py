"""The model of a log: its rows, and what least squares estimates from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.from_log.regression import Regression
from linmdp_agents.least_squares import (
    Bounds,
    FittedPolicy,
    Points,
    StepFunction,
    WeightedPoints,
    linear_fit,
)
from linmdp_agents.least_squares.backups import Backup, maximum
from linmdp_agents.least_squares.bounds import bounds_of_steps
from linmdp_agents.least_squares.functions import (
    Linear,
    PaidAt,
    RewardLike,
    Table,
    as_reward,
    as_table,
    at_tuples,
    tabulated_if_finite,
)
from linmdp_agents.least_squares.points import all_points, points_of
from linmdp_agents.loop.logs import reward_free_tuples
from linmdp_envs import Dataset, Features, Outcome, TableFeatures, Transitions, checks
from linmdp_envs.arrays import Floats, frozen
from linmdp_envs.available import AvailableLike, as_available
from linmdp_envs.domain import Domain, Names
from linmdp_envs.features import BatchFeatures
from linmdp_envs.policies import Mixture, as_policy
from linmdp_envs.transitions import PlainRows

Log = Dataset | Transitions | None
#: From an occupancy to the mean feature that the regression carries on, and any mass that goes
#: straight to its successors.
Split = Callable[[WeightedPoints], tuple[Floats, Floats | None]]
#: Only enough to invert a Gram matrix, for uses in which shrinkage would be a bias.
NO_RIDGE = 1e-9
#: Where states never repeat, a summary keeps about this many rows for each direction of each step.
_ROWS_PER_DIRECTION = 300


class EmpiricalModel:
    """A model known through its features, (H, S, A, d) or a feature map, and a log alone.

    `start` is a guess that serves until the log has a step 0. Where states are numbered it is a
    distribution (S,), uniform by default, or one state's number; elsewhere it is some observations.
    `available` says which actions are allowed, as for `fit_policy`.
    """

    def __init__(
        self,
        features: Features | ArrayLike,
        log: Log = None,
        ridge: float = 1e-3,
        plan_bonus: float = 0.0,
        start: ArrayLike | None = None,
        stationary: bool | None = False,
        *,
        available: AvailableLike | None = None,
    ) -> None:
        if not isinstance(features, Features):
            if callable(features) or isinstance(features, BatchFeatures):
                raise ValueError(
                    "features must be an (H, S, A, d) array or a feature map; for a function, "
                    "use fit_policy or next_deployment"
                )
            features = TableFeatures(features)
        if features.from_data:
            raise ValueError(
                "kernel features are chosen from the data, and a design needs fixed ones: pass a "
                "function from a state to an (A, d) array"
            )
        self.horizon = features.horizon
        stationary = features.pools(stationary)
        tuples = None if log is None else reward_free_tuples(log, features, stationary)
        names = getattr(log, "state_names", None), getattr(log, "action_names", None)
        if available is not None:
            features = restricted(features, available, log, names[1])
        columns = getattr(log, "state_columns", None)
        shape = () if tuples is None else tuples.state.shape[1:]
        sizes = self.horizon, features.n_states, features.n_actions
        self.domain = Domain(*sizes, *names, columns, shape)
        self.features, self.fit = features, linear_fit(features, ridge, stationary, of_a_log=True)
        self._plan_bonus = checks.number("plan_bonus", plan_bonus)
        self._guess, self.has_given_start = _guessed_start(features, start), start is not None
        self.n_tuples = self.n_starts = 0
        #: Whether the same rows stand at every step, as those of a log with no steps do.
        self.has_copies = False
        self._batches: list[Transitions] = []
        self._first, self._first_counts = self._guess.points, 0 * self._guess.weights
        # The tuples of each step that go on, and those that end an episode.
        self._counts = np.zeros((self.horizon, 2), np.int64)
        if tuples is not None:
            self.add(tuples)

    def add(self, tuples: Transitions, gamma: float = 1.0) -> None:
        """Add tuples to the regressions, and their first states to the start distribution.

        With `gamma`, every sweep and occupancy of the model is discounted.
        """
        self.fit.add(discounted(tuples, gamma))
        self._batches.append(tuples)
        if self.fit.stationary:
            self._counts += np.bincount(tuples.ended(self.horizon), minlength=2)
        else:
            cells = 2 * tuples.step + tuples.terminated
            self._counts += np.bincount(cells, minlength=self._counts.size).reshape(-1, 2)
            self.has_copies |= isinstance(tuples, PlainRows)
        starts = tuples.starts
        if self.features.n_states:
            np.add.at(self._first_counts, starts, 1.0)  # An integer would take the slow path.
        elif len(starts):
            first = self._first if self.n_starts else points_of(self.features, 0, starts[:0])
            self._first = first.extended(starts)
            self._first_counts = np.ones(len(self._first))
        self.n_tuples, self.n_starts = self.n_tuples + len(tuples), self.n_starts + len(starts)
        for outdated in ("start", "steps"):
            vars(self).pop(outdated, None)

    @cached_property
    def start(self) -> WeightedPoints:
        """The start distribution."""
        if not self.n_starts:
            return self._guess
        return WeightedPoints(self._first, self._first_counts / self.n_starts)

    @property
    def rows(self) -> Transitions:
        """All the tuples, in the order in which they were added."""
        if len(self._batches) > 1:
            self._batches = [Transitions.concatenate(self._batches)]
        return self._batches[0]

    @cached_property
    def steps(self) -> list[Regression]:
        """The regression of each step. Steps that pool their rows share one."""
        if self.fit.gram(0) is self.fit.gram(self.horizon - 1):
            return [Regression(self.fit, 0, self.rows, self.horizon)] * self.horizon
        return [Regression(self.fit, h, self.rows, self.horizon) for h in range(self.horizon)]

    def seen(self, h: int) -> Points:
        """The states at which a sweep evaluates step h: first states, or step h - 1's next ones."""
        return self.fit.successors(h - 1) if h else self.start.points

    def summary(self, least_share: float = 0.0) -> Transitions:
        """Few tuples, each with the `weight` of those that it stands for, and without rewards.

        Where states are numbered, equal tuples are merged, and nothing is lost. Elsewhere a tuple
        is kept with a chance that grows with its leverage, so rare directions keep all they have.
        """
        rows, features = self.rows.without_rewards(), self.features
        weights = np.ones(len(rows)) if rows.weight is None else rows.weight
        if features.n_states:
            columns = rows.step, rows.state, rows.action, rows.next_state, rows.outcome
            codes = np.ravel_multi_index(columns, [int(x.max(initial=0)) + 1 for x in columns])
            _, first, which = np.unique(codes, return_index=True, return_inverse=True)
            return replace(rows[first], weight=np.bincount(which, weights).astype(float))
        leverage = at_tuples(self.fit.leverage(), features, rows)
        chances = (_ROWS_PER_DIRECTION * leverage).clip(least_share, 1)
        # A fixed seed makes the sample a function of the log.
        kept = np.flatnonzero(np.random.default_rng(0).random(len(rows)) < chances)
        return replace(rows[kept], weight=weights[kept] / chances[kept])

    def refitted(self, tuples: Transitions, ridge: float | None = None) -> EmpiricalModel:
        """The model with the same features and start, from other data."""
        pooled = self.fit.stationary
        model = EmpiricalModel(self.features, None, ridge or self.fit.ridge, stationary=pooled)
        model.add(tuples)
        model.start = self.start
        return model

    def sketch(self) -> EmpiricalModel:
        """A model that is quick to sweep many times: this one, or a fit to its `summary`."""
        is_quick = self.features.n_states or not self.n_tuples
        return self if is_quick else self.refitted(self.summary())

    def occupancies(
        self, policy: StepFunction, steps: int, split: Split | None = None
    ) -> Iterator[tuple[WeightedPoints, Floats]]:
        """Yield each step's occupancy and mean feature. `policy` gives action probabilities."""
        points, weights = self.start
        for h in range(steps):
            chances = policy(points) if len(points) else np.zeros((0, self.features.n_actions))
            occupancy = WeightedPoints(points, weights[:, None] * chances)
            mean, direct = split(occupancy) if split else (points.mean(occupancy.weights), None)
            yield occupancy, mean
            if h + 1 < steps:
                points, weights = self.fit.push(h, mean)
                weights = weights if direct is None else weights + direct

    def value(self, fitted: FittedPolicy) -> float:
        """What a sweep expects to earn from the start."""
        points, chances = self.start
        return float(chances @ fitted.value(points)) if len(points) else 0.0

    def plan(self, reward: RewardLike) -> FittedPolicy:
        """Least-squares value iteration for (H, d) weights, an (H, S, A) table or a function."""
        function, bounds = self.given(reward)
        plan = self.fit.sweep(bounds, self._plan_bonus, reward=function)
        return plan.labelled(domain=self.domain)

    def named(self, mixture: Mixture) -> Mixture:
        """A mixture in the log's names. Where there are none, arrays stay arrays."""
        domain = self.domain
        has_names = domain.state_names or domain.action_names or domain.state_columns
        return cast(Mixture, as_policy(mixture, domain)) if has_names else mixture

    def given(self, reward: RewardLike) -> tuple[StepFunction, Bounds]:
        """A user's reward as a step function, with its bounds. The log must cover every step."""
        self.require_steps(self.horizon)
        function = as_reward(reward, self.features)
        everywhere = tabulated_if_finite(function, self.features)
        bounds = self._bounds(everywhere, self.horizon, may_be_shifted=True)
        # Weights are kept as they are, so that the plan can be saved as weights.
        return function if isinstance(function, Linear) else everywhere, bounds

    def pursue(
        self,
        reward: StepFunction,
        steps: int | None = None,
        most: float = np.inf,
        backup: Backup = maximum,
    ) -> FittedPolicy:
        """Plan the first `steps` for an exploration reward, with values clipped to +-`most`.

        The regression predicts 0 for pairs with no data, so the range of values includes 0.
        """
        steps = steps or self.horizon
        if self.fit.sweeps_every_state:
            reward = tabulated_if_finite(reward, self.features, steps)
        lows, highs = self._extremes(reward, steps)
        low, high, offset = bounds_of_steps(lows.clip(max=0), highs.clip(min=0))
        bounds = Bounds(frozen(low.clip(-most)), frozen(high.clip(max=most)), offset)
        return self.fit.sweep(bounds, reward=reward, backup=backup)

    def aim(self, step: int, reward: StepFunction, bonus: float = 0.0) -> FittedPolicy:
        """The plan for a reward that is paid at one step, after which it plays uniformly."""
        self.require_steps(step + 1)
        paid: StepFunction = PaidAt(step, reward)
        if self.fit.sweeps_every_state:
            paid = tabulated_if_finite(paid, self.features, step + 1)
        return self.fit.sweep(self._bounds(paid, step + 1), bonus, reward=paid)

    def require_steps(self, steps: int) -> None:
        """Refuse a log that says nothing of how one of the first `steps` is reached."""
        going_on, ending = self._counts[: steps - 1].T.tolist()
        for h, (on, ended) in enumerate(zip(going_on, ending, strict=True)):
            if not (on or ended) and (h == 0 or going_on[h - 1]):
                raise ValueError(
                    f"the log has no tuple at step {h}, so later ones cannot be judged; if its "
                    "rows hold at every step, pass stationary=True"
                )

    def _bounds(self, reward: StepFunction, steps: int, may_be_shifted: bool = False) -> Bounds:
        lows, highs = self._extremes(reward, steps)
        if np.count_nonzero(self._counts[: steps - 1, 1]):  # Nothing is paid after an ending.
            return bounds_of_steps(lows.clip(max=0), highs.clip(min=0))
        if may_be_shifted and self.features.n_states:
            offsets = self.features.offsets(as_table(reward, self.features, steps))
            return bounds_of_steps(lows, highs, offsets)
        return bounds_of_steps(lows, highs)

    def _extremes(self, reward: StepFunction, steps: int) -> Floats:
        """(2, steps): a reward's least and most, at all states for a table or at those seen."""
        if isinstance(reward, Table):
            rows = as_table(reward, self.features, steps).reshape(steps, -1)
            return np.array([rows.min(axis=1), rows.max(axis=1)])
        paid = (reward(x) if len(x := self.seen(h)) else np.zeros(1) for h in range(steps))
        return np.transpose([(rewards.min(), rewards.max()) for rewards in paid])


def discounted(tuples: Transitions, gamma: float) -> Transitions:
    """The tuples, with a discount as the chance 1 - gamma of an ending after each."""
    if gamma == 1:
        return tuples
    weight = np.ones(len(tuples)) if tuples.weight is None else tuples.weight
    ended = replace(tuples, outcome=np.full(len(tuples), Outcome.ENDED))
    shares = (tuples, gamma), (ended, 1 - gamma)
    return Transitions.concatenate([replace(x, weight=share * weight) for x, share in shares])


def restricted(
    features: Features, given: AvailableLike | None, log: Log, actions: Names | None
) -> Features:
    """The features with a user's `available=`. `actions` are names."""
    logged = log.transitions if isinstance(log, Dataset) else log
    states = getattr(log, "state_names", None)
    domain = replace(features.domain, state_names=states, action_names=actions)
    given = features.available if given is None else given
    return features.restricted(as_available(given, domain, logged))


def _guessed_start(features: Features, guess: ArrayLike | None) -> WeightedPoints:
    if n_states := features.n_states:
        guess = np.full(n_states, 1 / n_states) if guess is None else guess
        chances = checks.start_distribution("start", guess, n_states)
        return WeightedPoints(all_points(features, 0), chances)
    states = features.states_of([] if guess is None else guess)
    equal = np.full(len(states), 1 / max(len(states), 1))
    return WeightedPoints(points_of(features, 0, states), equal)
