"""What a reward-free log says about the model, by least squares."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.least_squares import (
    Bounds,
    FittedPolicy,
    Points,
    StepFunction,
    WeightedPoints,
    kernels,
    linear_fit,
)
from linmdp_agents.least_squares.bounds import bounds_of_steps
from linmdp_agents.least_squares.functions import (
    Linear,
    PaidAt,
    RewardLike,
    Table,
    as_reward,
    as_table,
    tabulated_if_finite,
)
from linmdp_agents.least_squares.fused import for_kernel
from linmdp_agents.least_squares.points import all_points, points_of
from linmdp_agents.least_squares.ridge import StateSums
from linmdp_agents.least_squares.sweep import without_clock
from linmdp_agents.loop.logs import reward_free_tuples
from linmdp_envs import Dataset, Features, TableFeatures, Transitions, checks
from linmdp_envs.arrays import States
from linmdp_envs.features import BatchFeatures, FiniteFeatures

Log = Dataset | Transitions | None


class EmpiricalModel:
    """A model known through its features, (H, S, A, d) or a feature map, and a log alone.

    `start` is a guess that serves until the log has a step 0. Where states are numbered it is a
    distribution (S,), uniform by default, or one state's number; elsewhere it is some observations.
    """

    def __init__(
        self,
        features: Features | ArrayLike,
        log: Log = None,
        ridge: float = 1e-3,
        plan_bonus: float = 0.0,
        start: ArrayLike | None = None,
        stationary: bool = False,
    ) -> None:
        if not isinstance(features, Features):
            if callable(features) or isinstance(features, BatchFeatures):
                raise ValueError(
                    "features must be an (H, S, A, d) array or a feature map; for a function, "
                    "use fit_policy or next_deployment"
                )
            features = TableFeatures(features)
        self.features, self.fit = features, linear_fit(features, ridge, stationary)
        self._plan_bonus = checks.number("plan_bonus", plan_bonus)
        self._starts = _Starts(features, start)
        # The tuples of each step that go on, and those that end an episode.
        self._counts = np.zeros((features.horizon, 2), np.int64)
        if log is not None:
            self.add(reward_free_tuples(log, features, stationary))

    def add(self, tuples: Transitions) -> None:
        """Add data."""
        self.fit.add(tuples)
        self._starts.add(tuples.starts)
        if self.fit.stationary:
            ends = without_clock(tuples, self.features.horizon).terminated
            self._counts += np.bincount(ends, minlength=2)
        else:
            np.add.at(self._counts.reshape(-1), 2 * tuples.step + tuples.terminated, 1)

    @property
    def start(self) -> WeightedPoints:
        """The start distribution."""
        return self._starts.distribution()

    @property
    def start_is_known(self) -> bool:
        """Whether `start` was given or seen, and is not merely uniform for want of anything."""
        return self._starts.are_known

    def seen(self, h: int) -> Points:
        """Points of step h, among which are all that a sweep reads."""
        return self.fit.successors(h - 1) if h else self.start.points

    def plan(self, reward: RewardLike) -> FittedPolicy:
        """Least-squares value iteration for (H, d) weights, an (H, S, A) table or a function."""
        function, bounds = self.given(reward)
        return self.fit.sweep(bounds, self._plan_bonus, reward=function)

    def given(self, reward: RewardLike) -> tuple[StepFunction, Bounds]:
        """A user's reward as a step function, with its bounds. The log must cover every step."""
        self.require_steps(self.features.horizon)
        function = as_reward(reward, self.features)
        everywhere = tabulated_if_finite(function, self.features)
        bounds = self.bounds(everywhere, self.features.horizon, may_be_shifted=True)
        # Weights are kept as they are, so that the plan can be saved as weights.
        return function if isinstance(function, Linear) else everywhere, bounds

    def pursue(self, reward: StepFunction) -> FittedPolicy:
        """The plan for a reward that is made up to explore, however little is known yet."""
        return self.fit.sweep(self.bounds(reward, self.features.horizon), reward=reward)

    def aim(self, step: int, reward: StepFunction, bonus: float = 0.0) -> FittedPolicy:
        """The plan for a reward that is paid at one step, after which it plays uniformly."""
        self.require_steps(step + 1)
        paid: StepFunction = PaidAt(step, reward)
        if self.fit.sweeps_every_state:
            paid = tabulated_if_finite(paid, self.features, step + 1)
        return self.fit.sweep(self.bounds(paid, step + 1), bonus, reward=paid)

    def bounds(self, reward: StepFunction, steps: int, may_be_shifted: bool = False) -> Bounds:
        """The range of values over some steps: at all states for a table, or else at those seen."""
        offsets = np.zeros(steps)
        if isinstance(reward, Table) and isinstance(self.features, FiniteFeatures):
            table = as_table(reward, self.features, steps)
            lows, highs = kernels.extremes(for_kernel(table).reshape(steps, -1))
            offsets = self.features.offsets(table) if may_be_shifted else offsets
        else:
            paid = (
                reward(points) if len(points := self.seen(h)) else offsets for h in range(steps)
            )
            lows, highs = np.array([(rewards.min(), rewards.max()) for rewards in paid]).T
        if np.count_nonzero(self._counts[: steps - 1, 1]):  # Nothing is paid after an ending.
            return bounds_of_steps(lows.clip(max=0), highs.clip(min=0))
        return bounds_of_steps(lows, highs, offsets)

    def require_steps(self, steps: int) -> None:
        """Refuse a log that says nothing of how one of the first `steps` is reached."""
        going_on, ending = self._counts[: steps - 1].T.tolist()
        for h, (on, ended) in enumerate(zip(going_on, ending, strict=True)):
            if not (on or ended) and (h == 0 or going_on[h - 1]):
                raise ValueError(
                    f"the log has no tuple at step {h}, so later ones cannot be judged; if its "
                    "rows hold at every step, pass stationary=True"
                )


class _Starts:
    """The states in which episodes began, or a guess while there are none."""

    def __init__(self, features: Features, guess: ArrayLike | None) -> None:
        self._features, self._seen = features, StateSums(features, 0, 1)
        self.are_known = guess is not None
        if isinstance(features, FiniteFeatures):
            n_states = features.n_states
            uniform = np.full(n_states, 1 / n_states)
            chances = checks.start_distribution(
                "start", uniform if guess is None else guess, n_states
            )
            self._guess, self._counts = (
                WeightedPoints(all_points(features, 0), chances),
                0 * chances,
            )
        else:
            states = features.states_of([] if guess is None else guess)
            equal = np.full(len(states), 1 / max(len(states), 1))
            self._guess = WeightedPoints(points_of(features, 0, states), equal)

    def add(self, states: States) -> None:
        self.are_known |= len(states) > 0
        if isinstance(self._features, FiniteFeatures):
            np.add.at(self._counts, states, 1)
        else:
            self._seen.add(states, np.ones((len(states), 1)))

    def distribution(self) -> WeightedPoints:
        if isinstance(self._features, FiniteFeatures):
            points, counts = self._guess.points, self._counts
        else:
            points, counts = self._seen.points, self._seen.sums[:, 0]
        return WeightedPoints(points, counts / total) if (total := counts.sum()) else self._guess
