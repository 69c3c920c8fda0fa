"""The second driver of the backup: one stationary Q with a discount, iterated to a fixed point."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from linmdp_agents.least_squares.backups import (
    Adjustment,
    Backup,
    Noise,
    StepQ,
    backed_up,
    maximum,
)
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import StepFunction, at_tuples, zero
from linmdp_agents.least_squares.gram import Gram, gram_class
from linmdp_agents.least_squares.points import Points, points_of, row_blocks
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.regression import Batch, Regressor, source_weights
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Units
from linmdp_agents.least_squares.sweep import LinearFit
from linmdp_envs import Features, Transitions, checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.available import Available

DEFAULT_GAMMA = 0.99
#: The ridge on kernel features starts as the first, and is then chosen from the data in this range.
_FIRST_RIDGE, _RIDGES = 0.02, (0.005, 10.0)
#: A Bellman residual is mostly approximation error, which neighbouring rows share. So this many
#: rows count as one in the marginal likelihood. It was tuned, as were the numbers below.
_ROWS_ALIKE = 25
#: The alpha of advantage learning (Bellemare et al. 2016), for features made from the data.
_ADVANTAGE = 0.5
#: The most iterations of a sweep, in units of the effective horizon 1 / (1 - gamma).
_ROUGH, _APPROXIMATE, _EXACT = 1.0, 3.0, 12.0
_FEWEST = 5
#: A regressor that is trained further gets this share of them, since each costs far more.
_TRAINED = 0.25
#: Iteration stops once no value can move by more than this share of their range.
_TOLERANCE = 1e-5
#: Single precision makes a function of kernel features differ by up to this share between calls.
_ROUNDING = 1e-3
_PastQ = tuple[Features, StepFunction]


class _Rows(NamedTuple):
    """Tuples whose states are listed once, and named by their positions in that list."""

    states: States
    here: Ints
    action: Ints
    #: here * A + action: the row's entry in a flattened (n, A) array.
    pair: Ints
    reward: Floats
    there: Ints
    going_on: Bools
    weights: Floats


class DiscountedFit(LinearFit):
    """Fitted Q-iteration on the rows of all steps, from the values of the last sweep.

    It is ridge regression, unless a `regressor` is given, which is trained further each time.
    A `ridge` of None is chosen from the data.
    If `balanced`, offline and online data weigh half each.
    """

    def __init__(
        self,
        features: Features,
        ridge: float | None,
        gamma: float | None,
        regressor: Regressor | None = None,
        balanced: bool = False,
    ) -> None:
        super().__init__(features, ridge or _FIRST_RIDGE, stationary=True)
        self._chooses_ridge = ridge is None and regressor is None
        _require_same_at_every_step("these features", features.stationary)
        self.gamma = DEFAULT_GAMMA if gamma is None else checks.discount("gamma", gamma)
        self._regressor, self._balanced = regressor, balanced
        self._batches: list[tuple[Transitions, bool]] = []
        self._latest: _PastQ | None = None

    def _add(self, tuples: Transitions, offline: bool, weights: Floats | None) -> None:
        if not len(tuples):
            return
        self._batches.append((replace(tuples, weight=weights), offline))
        for rows in row_blocks(len(tuples), self.features):
            self.survey.see(0, tuples.state[rows])
            self.survey.check_stationary(tuples.state[rows])
        _require_same_at_every_step("these features", self.survey.stationary)
        if available := self.features.available:
            _require_same_at_every_step("the allowed actions", _ignores_step(available, tuples))
        for outdated in ("_rows", "_points", "_gram"):
            vars(self).pop(outdated, None)

    @cached_property
    def _rows(self) -> _Rows:
        tuples = Transitions.concatenate([batch for batch, _ in self._batches])
        is_offline = np.concatenate([np.full(len(x), offline) for x, offline in self._batches])
        sizes = int(is_offline.sum()), int((~is_offline).sum())
        weights = np.where(is_offline, *source_weights(*sizes, self._balanced))
        weights *= 1.0 if tuples.weight is None else tuples.weight
        reward = np.zeros(len(tuples)) if tuples.reward is None else tuples.reward
        states, here, there = _listed_once(tuples)
        pair = here * self.features.n_actions + tuples.action
        return _Rows(states, here, tuples.action, pair, reward, there, ~tuples.terminated, weights)

    @cached_property
    def _points(self) -> Points:
        features, states = self.features, self._rows.states
        if features.from_data and not self._regressor:
            # A seed that the data fix makes a fit a function of its data.
            features = features.fitted(states, np.random.default_rng(len(states)))
        points = points_of(features, 0, states, shared=True)
        points.memo["allowed"] = points.allowed  # Every iteration asks for them.
        return points

    @cached_property
    def _gram(self) -> Gram:
        features = self._points.features
        checks.fits_in_memory("the Gram matrix", 40 * features.dim ** (2 - features.one_hot))
        units = Units(np.ones(features.dim)) if features.from_data else self.survey.units
        sums = self._points.second_moment(self._by_pair(self._rows.weights))
        return gram_class(features)(sums, self.ridge, units)

    def gram(self, h: int) -> Gram:
        return self._gram

    def _by_step_alone(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError("this needs a regression for each step: pass fixed features, and no gamma")

    successors = push = _weights = _by_step_alone

    def explore(self) -> FittedPolicy:
        """The policy that meets the most width b, summed and discounted over its episode."""
        if not self._batches:
            return self._policy(self.features, zero, 0.0, 0.0, maximum)
        widest = math.sqrt(self._gram.leverage(self._points).max())
        template = self._template(None, 1.0, 0.0, widest / (1 - self.gamma))
        q = self._iterate(template, 0 * self._rows.reward, maximum, None, _APPROXIMATE, 0.0)
        return self._policy(self._points.features, q, template.low, template.high, maximum)

    def _sweep(
        self,
        bounds: Bounds,
        bonus: float,
        reward: StepFunction | None,
        backup: Backup,
        adjust: Adjustment | None,
        rough: bool,
    ) -> FittedPolicy:
        if not self._batches:
            return self._policy(self.features, zero, 0.0, 0.0, backup)
        rows, points, from_data = self._rows, self._points, self.features.from_data
        paid = rows.reward
        if reward is not None:
            paid = reward(points)[rows.here, rows.action]
            # One that varies with the step is no term of one Q, so it is regressed as if logged.
            own = np.concatenate([at_tuples(reward, self.features, x) for x, _ in self._batches])
            if np.abs(own - paid).max() > _ROUNDING * np.abs(own).max():
                paid, reward = own, None
        low, high, unit = self._range(
            paid, bounds if paid is rows.reward and not from_data else None
        )
        advantage = _ADVANTAGE if from_data and backup is maximum and self.gamma else 0.0
        is_warm = self._latest is not None and self._has_rewards
        if self._chooses_ridge and not is_warm:  # A first pass gives residuals to choose it by.
            self._iterate(
                self._template(None, 0.0, low, high), paid, backup, None, _ROUGH, advantage
            )
            del self._gram
            is_warm = True

        if from_data:  # A given reward is regressed too, so that Q is linear and can be saved.
            reward, unit = None, unit * math.sqrt(self.ridge)
        template = self._template(reward, bonus * unit, low, high)
        if from_data and bonus:
            # A bonus at every step would also pay for never ending, so take off its mean.
            template = replace(template, shift=-template(points)[rows.here, rows.action].mean())
        if isinstance(adjust, Noise):  # One draw serves all the iterations.
            template, adjust = adjust.drawn_into(template, unit), None

        length = _APPROXIMATE if from_data or self._regressor else _EXACT
        length = _ROUGH if rough and is_warm else length
        start = self._latest_values(template, backup) if is_warm else None
        regressed = paid if reward is None else 0 * paid
        q = self._iterate(template, regressed, backup, adjust, length, advantage, start)
        if not rough:
            _warn_if_diverged(points.masked(q(points))[rows.there[rows.going_on]], low, high)
        return self._policy(points.features, q, low, high, backup)

    def _iterate(
        self,
        template: StepQ,
        paid: Floats,
        backup: Backup,
        adjust: Adjustment | None,
        length: float,
        advantage: float,
        values: Floats | None = None,
    ) -> StepFunction:
        """Repeat Q = adjust(Fit(paid + gamma V') + the template's terms) and V = backup(Q)."""
        rows, points, low, high = self._rows, self._points, template.low, template.high
        added, gaps = template(points), np.zeros(len(paid))
        values = np.full(len(points), np.clip(0, low, high)) if values is None else values
        discounts, regress = self.gamma * rows.going_on, self._regression()
        length *= _TRAINED if self._regressor else 1
        for _ in range(_FEWEST + math.ceil(length / (1 - self.gamma))):
            targets = paid + discounts * values[rows.there]
            shift = self._centre(targets, low)
            estimate = regress(targets := targets - shift - advantage * gaps)
            q: StepFunction = replace(template, estimate=estimate, shift=shift + template.shift)
            fitted = estimate(points)
            if advantage:
                gaps = points.masked(fitted).T.copy().max(axis=0)[rows.here] - fitted.take(
                    rows.pair
                )
            q = adjust(q) if adjust else q  # type: ignore[arg-type]
            table = q(points) if adjust else fitted + added + shift
            before, values = values, backed_up(backup, points, table, low, high)
            if np.abs(values - before).max() <= _TOLERANCE * (1 - self.gamma) * (high - low):
                break
        if self._chooses_ridge and isinstance(estimate, LinearEstimate) and paid.any():
            self.ridge = _likeliest_ridge(estimate, targets - fitted.take(rows.pair), high - low)
        self._latest = points.features, StepQ(0, estimate, shift, None, 0.0, low, high)
        return q

    def _regression(self) -> Callable[[Floats], StepFunction]:
        rows, points = self._rows, self._points
        if regressor := self._regressor:
            own = points_of(self.features, 0, rows.states[rows.here], shared=True)
            return lambda targets: regressor.fit(Batch(own, rows.action, targets, rows.weights))
        gram = self._gram
        return lambda targets: LinearEstimate(
            gram.solve(points.mean(self._by_pair(rows.weights * targets))), gram
        )

    def _template(
        self, reward: StepFunction | None, bonus: float, low: float, high: float
    ) -> StepQ:
        """The terms of Q that are not regressed."""
        features = self._points.features
        nothing = zero if self._regressor else LinearEstimate(np.zeros(features.dim), self._gram)
        return StepQ(0, nothing, 0.0, reward, bonus, low, high)

    def _latest_values(self, template: StepQ, backup: Backup) -> Floats:
        assert self._latest is not None
        (features, latest), points = self._latest, self._points
        earlier = points if features is points.features else points_of(features, 0, points.states)
        q = latest(earlier) + template(points)
        return backed_up(backup, points, q, template.low, template.high)

    def _centre(self, targets: Floats, low: float) -> float:
        """What the regression shrinks towards, which biases it unless it can express a constant."""
        if self._regressor:
            return 0.0
        if self.features.from_data:
            return float(targets.mean())
        return low if self.survey.spans_constant else 0.0

    def _range(self, paid: Floats, bounds: Bounds | None) -> tuple[float, float, float]:
        """The values to which V is clipped, and the range of returns that is a bonus's unit."""
        least, most = (bounds.low[-2], bounds.high[-2]) if bounds else (paid.min(), paid.max())
        low, high = min(least, 0) / (1 - self.gamma), max(most, 0) / (1 - self.gamma)
        if low == high:  # Nothing was paid yet, and a bonus needs room.
            return -1.0, 1.0, 1.0
        if not self.features.from_data:
            return low, high, high - low
        # One extreme reward, paid for ever, can be many times any return. An approximate fit that
        # may go so far does, so stay near the returns seen and that of the mean reward.
        returns = np.append(_returns(self._rows, paid, self.gamma), paid.mean() / (1 - self.gamma))
        least, most = returns.min(initial=0), returns.max(initial=0)
        width = most - least
        return max(low, least - width / 2), min(high, most + width / 2), width

    def _by_pair(self, numbers: Floats) -> Floats:
        """(n, A): the sum of one number per row, at each listed state and action."""
        rows, n_actions = self._rows, self.features.n_actions
        sums = np.bincount(rows.pair, numbers, len(rows.states) * n_actions)
        return np.asarray(sums, np.float64).reshape(-1, n_actions)

    def _policy(
        self, features: Features, q: StepFunction, low: float, high: float, backup: Backup
    ) -> FittedPolicy:
        before_end = np.arange(features.horizon + 1) < features.horizon
        bounds = Bounds(*np.outer((low, high, 0.0), before_end))
        return FittedPolicy(features, [q] * features.horizon, bounds, backup)


def _require_same_at_every_step(what: str, is_same: bool) -> None:
    if not is_same:
        raise ValueError(
            f"gamma gives one Q for all steps, but {what} vary with the step: use fixed features "
            "and no gamma, or show the step in the observations and read it from there"
        )


def _ignores_step(available: Available, tuples: Transitions) -> bool:
    if available.table is not None:
        return bool((available.table == available.table[0]).all())
    parts = tuples.by_step()
    return all(np.array_equal(available(h, x.state), available(0, x.state)) for h, x in parts)


def _listed_once(tuples: Transitions) -> tuple[States, Ints, Ints]:
    """The states, and where each row's state and next state are among them."""
    n, state, next_state = len(tuples), tuples.state, tuples.next_state
    if state.ndim == 1:
        states, positions = np.unique(np.append(state, next_state), return_inverse=True)
        return states, positions[:n], positions[n:]
    # Within an episode, a row's next state is the next row's state.
    is_last = np.append((next_state[:-1] != state[1:]).any(axis=tuple(range(1, state.ndim))), True)
    there = np.where(is_last, n + is_last.cumsum() - 1, np.arange(1, n + 1))
    return np.concatenate([state, next_state[is_last]]), np.arange(n), there


def _returns(rows: _Rows, paid: Floats, gamma: float) -> Floats:
    """(N,): the discounted reward from each row to its episode's last, by recursive doubling."""
    carried = gamma * np.append((rows.there[:-1] == rows.here[1:]) & rows.going_on[:-1], False)
    returns, reach = paid.copy(), 1
    while carried.any():
        returns[:-reach] += carried[:-reach] * returns[reach:]
        carried[:-reach] = carried[:-reach] * carried[reach:]
        reach *= 2
    return returns


def _likeliest_ridge(estimate: LinearEstimate, residuals: Floats, width: float) -> float:
    """MacKay's update for the marginal likelihood: the noise's variance over the weights'."""
    gram, weights = estimate.gram, estimate.weights
    assert gram is not None
    if np.abs(residuals).max() <= _TOLERANCE * width:  # Every target is the same so far.
        return gram.ridge
    freedom = len(weights) - gram.ridge * (gram.whitener**2).sum()
    noise = residuals @ residuals / max(len(residuals) - freedom, 1)
    return float(np.clip(_ROWS_ALIKE * noise * freedom / (weights @ weights), *_RIDGES))


def _warn_if_diverged(q: Floats, low: float, high: float) -> None:
    """Clipping keeps a diverging fit finite, but leaves much of it beyond any possible value."""
    excess = np.abs(q.max(axis=1) - (low + high) / 2) - (high - low) / 2
    if len(q) and (share := np.mean(~(excess <= 0.1 * (high - low or 1.0)))) > 0.1:
        warnings.warn(
            f"fitted Q-iteration diverged: at {share:.0%} of the next states, Q is far outside "
            f"the possible values [{low:.3g}, {high:.3g}], so do not trust this policy. Lower "
            "gamma, raise the ridge, or use features that can express the values",
            RuntimeWarning,
            stacklevel=2,
        )
