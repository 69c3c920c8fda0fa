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
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.corners import Corners
from linmdp_agents.from_log.evidence import LEAST_SHARE, Evidence
from linmdp_agents.from_log.lack_of_fit import SIGNIFICANT
from linmdp_agents.from_log.linearity import linearity_p_value
from linmdp_agents.from_log.sketch import Sketch
from linmdp_agents.least_squares import FittedPolicy, LinearFit, WeightedPoints, mapped
from linmdp_agents.least_squares.functions import Linear
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.sweep import acting
from linmdp_envs.arrays import Floats

#: Returns lie between -1 and 1, so no gap is larger.
LARGEST_GAP = 2.0
_RESAMPLES = 40
_RANDOM_STARTS = 3
_ASCENT_STEPS = 4


class Certificate(NamedTuple):
    """The two terms of the bound. With n episodes they fall as 1 / sqrt(n) and as 1 / n."""

    sampling: float
    unseen: float

    @property
    def bound(self) -> float:
        return min(self.sampling + self.unseen, LARGEST_GAP)

    def growth_to(self, target: float) -> float:
        """The factor by which like data must grow for the bound to fall to `target`."""
        root = self.sampling + math.sqrt(self.sampling**2 + 4 * target * self.unseen)
        return (root / (2 * target)) ** 2


def certify(evidence: Evidence, delta: float) -> Certificate:
    """The certificate of the model's plans, at level 1 - `delta`."""
    model = evidence.model
    if model.features.horizon == 1:  # The reward is given, and there is nothing else to know.
        return Certificate(0.0, 0.0)
    if (unseen := unseen_term(evidence, delta)) >= LARGEST_GAP:
        return Certificate(0.0, LARGEST_GAP)
    tuples, counts = evidence.summary(LEAST_SHARE)
    rng = np.random.default_rng(0)
    search = _ErrorSearch(Sketch(evidence.fit_to(tuples, counts), model.start), rng)
    # The Bayesian bootstrap weighs each tuple by an exponential draw, and n of those make a gamma.
    errors = [search.worst(evidence.fit_to(tuples, rng.gamma(counts))) for _ in range(_RESAMPLES)]
    deviations = math.sqrt(2 * math.log(1 / delta))
    return Certificate(float(np.mean(errors) + deviations * np.std(errors, ddof=1)), unseen)


def unless_refuted(bound: float, evidence: Evidence) -> float:
    """A certificate's `bound`, or else the largest gap if the features do not fit the data."""
    if not 0 < bound < LARGEST_GAP or (p_value := linearity_p_value(evidence)) >= SIGNIFICANT:
        return bound
    warnings.warn(
        f"the data show that transitions are not linear in these features (p = {p_value:.1g}), so "
        f"the certificate is {LARGEST_GAP:g}, the largest gap there can be; more episodes will "
        "not help, but richer features may",
        stacklevel=3,
    )
    return LARGEST_GAP


def unseen_term(evidence: Evidence, delta: float) -> float:
    """What is lost if every episode that meets an outcome that the log lacks loses all.

    After n tries, an outcome of chance log(1 / delta) / n may still be missing. Leverage is 1 / n.
    """
    model, starts = evidence.model, evidence.n_starts
    if not starts:
        return LARGEST_GAP
    sketch, tries = Sketch(model.fit, model.start), math.log(1 / min(delta, 1 / math.e))
    missing = mapped(lambda leverage: (tries * leverage).clip(max=1), model.fit.leverage())
    chance = sketch.value(sketch.pursue(missing, model.features.horizon, most=1))
    return LARGEST_GAP * min(chance + tries / starts, 1)


class _Reward(NamedTuple):
    """Weights (d,) that are paid at one step."""

    step: int
    weights: Floats


@dataclass
class _ErrorSearch:
    """The largest sum_h (x_h - y_h) . e_h, where e_h is how far a resample moves Fit_h(V_(h+1)).

    For a given reward, the two policies come from two sweeps. For given policies the sum is
    linear in the reward, and so largest at a corner, which pays at one step. The search alternates.
    """

    sketch: Sketch
    rng: np.random.Generator

    def __post_init__(self) -> None:
        features = self.sketch.fit.features
        self._horizon, self._dim = features.horizon, features.dim
        self._corners = {h: Corners(self.sketch.seen(h)) for h in range(1, self._horizon)}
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
        step = int(self.rng.integers(1, self._horizon))
        return _Reward(step, self._corners[step].along(self.rng.standard_normal(self._dim)))

    def _ascend(self, resample: LinearFit, reward: _Reward) -> tuple[float, _Reward]:
        """A reward's error under its worst pair of policies, and the worst reward for that pair."""
        sketch, steps = self.sketch, self._horizon - 1
        weights, errors = np.zeros((self._horizon, self._dim)), np.zeros((steps, self._dim))
        weights[reward.step] = reward.weights
        plan = sketch.pursue(Linear(weights), reward.step + 1, most=1)
        for h in range(reward.step):
            values = plan.value(sketch.seen(h + 1))
            errors[h] = _weights(resample, h, values) - _weights(sketch.fit, h, values)
        gaining, losing = (
            np.array([mean for _, mean in sketch.occupancies(sketch.pursue(paid, steps), steps)])
            for paid in (Linear(errors), Linear(-errors))
        )
        apart = gaining - losing
        return float((apart * errors).sum()), self._best_reward(resample, plan, apart)

    def _best_reward(self, resample: LinearFit, plan: FittedPolicy, apart: Floats) -> _Reward:
        """The slope in each step's weights is the mass that the resample misplaces by then."""
        fit, slope, rewards, gains = self.sketch.fit, np.zeros(self._dim), [], []
        for h, difference in enumerate(apart):
            points, carried = fit.push(h, slope - difference)
            misplaced = WeightedPoints(points, carried + resample.push(h, difference).weights)
            slope = points.mean(acting(misplaced, plan).weights)
            rewards.append(_Reward(h + 1, self._corners[h + 1].along(slope)))
            gains.append(slope @ rewards[-1].weights)
        return rewards[int(np.argmax(gains))]


def _weights(fit: LinearFit, h: int, values: Floats) -> Floats:
    """(d,): Fit_h of values at the successors, which fits of the same tuples list alike."""
    estimate = fit.regress(h, lambda _: values)
    assert isinstance(estimate, LinearEstimate)
    return estimate.weights
