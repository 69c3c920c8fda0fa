"""A bound, from a reward-free log alone, on what planning from it can lose on any linear reward.

The rewards are those whose steps' largest absolute values add up to at most 1. If V is the value
that the planner fits, and x_h and y_h are the mean features of the best and the planned policy,
the gap is at most sum_h (x_h - y_h) . e_h, where e_h is the error in the weights of Fit_h(V_(h+1)).
A bootstrap shows how large that can be for the worst reward and pair of policies. It knows only
outcomes that were seen, so a second term pays for those that were not. Both assume linear
transitions, so nothing is certified where the log shows that they are not.
"""

import math
import warnings
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.misfit import FeatureCheck, cells_of, lack_of_fit
from linmdp_agents.from_log.model import NO_RIDGE, EmpiricalModel
from linmdp_agents.least_squares import FittedPolicy, LinearFit, Points, mapped
from linmdp_agents.least_squares.functions import Linear
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_envs.arrays import Floats
from linmdp_envs.exact.span import anchor_weights

#: Returns lie between -1 and 1, so no gap is larger.
LARGEST_GAP = 2.0
#: A summary of less could miss outcomes that are too common to count as unseen.
_LEAST_SHARE = 0.05
_RESAMPLES = 40
_RANDOM_STARTS = 3
_ASCENT_STEPS = 4
_PROBES = 16
#: Probes are about 1 in size, so smaller residuals come from features rounded to float32.
_NEGLIGIBLE = 1e-4


class Certificate(NamedTuple):
    """The two terms of the bound. With n episodes they fall as 1 / sqrt(n) and as 1 / n."""

    sampling: float
    unseen: float

    @property
    def bound(self) -> float:
        return min(self.sampling + self.unseen, LARGEST_GAP)


def certify(model: EmpiricalModel, delta: float) -> Certificate:
    """The certificate of the model's plans, at level 1 - `delta`."""
    if model.horizon == 1:  # The reward is given, and there is nothing else to know.
        return Certificate(0.0, 0.0)
    if (unseen := _unseen_term(model, delta)) >= LARGEST_GAP:
        return Certificate(0.0, LARGEST_GAP)
    counts = np.asarray((rows := model.summary(_LEAST_SHARE)).weight)
    # The log decides the seed. With a fixed one, like logs would share their Monte Carlo error.
    rng = np.random.default_rng(int(counts @ np.arange(len(counts))))
    search = _ErrorSearch(model.refitted(rows), rng)
    # The Bayesian bootstrap weighs each tuple by an exponential draw, and n of those make a gamma.
    resamples = (replace(rows, weight=rng.gamma(counts)) for _ in range(_RESAMPLES))
    errors = [search.worst(model.refitted(resample).fit) for resample in resamples]
    # A sub-Gaussian variable exceeds its mean by so many deviations with a chance of at most delta.
    deviations = math.sqrt(2 * math.log(1 / delta))
    return Certificate(float(np.mean(errors) + deviations * np.std(errors, ddof=1)), unseen)


def unless_refuted(bound: float, model: EmpiricalModel) -> float:
    """A certificate's `bound`, or else the largest gap if the features do not fit the data."""
    if not 0 < bound < LARGEST_GAP or (check := check_linearity(model)).passed:
        return bound
    warnings.warn(
        f"the data show that transitions are not linear in these features (p = "
        f"{check.p_value:.1g}), so the certificate is {LARGEST_GAP:g}, the largest gap there can "
        "be; more episodes will not help, but richer features may",
        stacklevel=3,
    )
    return LARGEST_GAP


def check_linearity(model: EmpiricalModel) -> FeatureCheck:
    """Whether the greedy values of some random linear rewards back up linearly."""
    exact, features = model.refitted(model.summary(_LEAST_SHARE), NO_RIDGE), model.features
    slopes = np.random.default_rng(0).standard_normal((_PROBES, features.dim))
    # Rows that stand at every step are evidence only once.
    steps = 1 if model.has_copies or model.fit.stationary else model.horizon - 1
    residuals = []
    for h, step in enumerate(exact.steps[:steps]):
        points, corners = exact.seen(h + 1), _Corners(exact.seen(h + 1))
        values = (points.masked(points.linear(corners.along(x))).max(axis=1) for x in slopes)
        residuals.append([y - step.fitted(y) for y in map(step.following, values)])
    errors = np.concatenate(residuals, axis=1).T
    errors[np.abs(errors) < _NEGLIGIBLE] = 0.0
    rows = exact.rows[np.concatenate([step.rows for step in exact.steps[:steps]])]
    cells = cells_of(rows.step * (steps > 1), rows.state, rows.action)
    assert rows.weight is not None
    if features.n_states:
        return FeatureCheck(lack_of_fit(cells, errors, rows.weight))
    # A sampled row was seen once, however many it stands for.
    return FeatureCheck(lack_of_fit(cells, errors * rows.weight[:, None]))


def _unseen_term(model: EmpiricalModel, delta: float) -> float:
    """What is lost if every episode that meets an outcome that the log lacks loses all.

    After n tries, an outcome of chance log(1 / delta) / n may still be missing. Leverage is 1 / n.
    """
    if not model.n_starts:
        return LARGEST_GAP
    tries = math.log(1 / min(delta, 1 / math.e))
    missing = mapped(lambda leverage: (tries * leverage).clip(max=1), model.fit.leverage())
    chance = model.value(model.pursue(missing, most=1))
    return LARGEST_GAP * min(chance + tries / model.n_starts, 1)


class _Corners:
    """The linear rewards that are 1 or -1 at each of d pairs, which span the features seen."""

    def __init__(self, points: Points) -> None:
        self._anchors: Floats | None = None
        if not points.features.one_hot:
            phi = points.phi if points.allowed is None else points.phi[points.allowed]
            self._anchors = anchor_weights(phi.reshape(-1, points.features.dim))

    def along(self, slope: Floats) -> Floats:
        """(d,): the weights of the corner that lies farthest along a slope."""
        if self._anchors is None:
            return np.sign(slope)
        return self._anchors @ np.sign(slope @ self._anchors)


class _Reward(NamedTuple):
    """Weights (d,) that are paid at one step."""

    step: int
    weights: Floats


class _ErrorSearch:
    """The largest sum_h (x_h - y_h) . e_h, where e_h is how far a resample moves Fit_h(V_(h+1)).

    For a given reward, the two policies come from two sweeps. For given policies the sum is
    linear in the reward, and so largest at a corner, which pays at one step. The search alternates.
    """

    def __init__(self, model: EmpiricalModel, rng: np.random.Generator) -> None:
        self._model, self._rng, self._dim = model, rng, model.features.dim
        self._corners = {h: _Corners(model.seen(h)) for h in range(1, model.horizon)}
        # The reward with the largest error so far has noisy values, and so starts every search.
        self._record = 0.0, self._random_reward()

    def worst(self, resample: LinearFit) -> float:
        starts = [self._record[1], *(self._random_reward() for _ in range(_RANDOM_STARTS))]
        found = max((self._climb(resample, reward) for reward in starts), key=itemgetter(0))
        self._record = max(self._record, found, key=itemgetter(0))
        return found[0]

    def _climb(self, resample: LinearFit, reward: _Reward) -> tuple[float, _Reward]:
        best = 0.0, reward
        for _ in range(_ASCENT_STEPS):
            error, better = self._ascend(resample, reward)
            if error <= best[0]:
                break
            best, reward = (error, reward), better
        return best

    def _random_reward(self) -> _Reward:
        step = int(self._rng.integers(1, self._model.horizon))
        return _Reward(step, self._corners[step].along(self._rng.standard_normal(self._dim)))

    def _ascend(self, resample: LinearFit, reward: _Reward) -> tuple[float, _Reward]:
        """A reward's error under its worst pair of policies, and the worst reward for that pair."""
        model, steps = self._model, self._model.horizon - 1
        weights, errors = np.zeros((model.horizon, self._dim)), np.zeros((steps, self._dim))
        weights[reward.step] = reward.weights
        plan = model.pursue(Linear(weights), reward.step + 1, most=1)
        for h in range(reward.step):
            values = plan.value(model.seen(h + 1))
            errors[h] = _weights(resample, h, values) - _weights(model.fit, h, values)
        gaining, losing = (
            np.array([x for _, x in model.occupancies(model.pursue(paid, steps).chances, steps)])
            for paid in (Linear(errors), Linear(-errors))
        )
        apart = gaining - losing
        return float((apart * errors).sum()), self._best_reward(resample, plan, apart)

    def _best_reward(self, resample: LinearFit, plan: FittedPolicy, apart: Floats) -> _Reward:
        """The slope in each step's weights is the mass that the resample misplaces by then."""
        slope, rewards, gains = np.zeros(self._dim), [], []
        for h, difference in enumerate(apart):
            points, carried = self._model.fit.push(h, slope - difference)
            misplaced = carried + resample.push(h, difference).weights
            slope = points.mean(misplaced[:, None] * plan.chances(points))
            rewards.append(_Reward(h + 1, self._corners[h + 1].along(slope)))
            gains.append(slope @ rewards[-1].weights)
        return rewards[int(np.argmax(gains))]


def _weights(fit: LinearFit, h: int, values: Floats) -> Floats:
    """(d,): Fit_h of values at the successors, which fits of the same tuples list alike."""
    estimate = fit.regress(h, lambda _: values)
    assert isinstance(estimate, LinearEstimate)
    return estimate.weights
