"""An empirical model that keeps its tuples, so that they can be sampled and resampled."""

import math
from dataclasses import replace

import numpy as np

from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares import LinearFit, linear_fit
from linmdp_agents.least_squares.functions import at_tuples
from linmdp_envs import Transitions
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.features import FiniteFeatures
from linmdp_envs.transitions import PlainRows

#: Where states never repeat, about this many tuples are kept for each direction of each step.
_TUPLES_PER_DIRECTION = 300
#: A sample of less could miss outcomes that are too common to count as unseen.
LEAST_SHARE = 0.05


class Evidence:
    """A `model`, and the `log` that it has been fitted to so far."""

    def __init__(self, model: EmpiricalModel, log: Transitions | None) -> None:
        self.model, self.n_tuples, self.n_starts = model, 0, 0
        #: Whether the same rows stand at every step, as those of a log with no steps do.
        self.has_copies = False
        self._batches: list[Transitions] = []
        self._codes: list[Ints] = []
        if log is not None:
            self._keep(log)

    def add(self, tuples: Transitions) -> None:
        self.model.add(tuples)
        self._keep(tuples)

    def summary(self, least_share: float = 0.0) -> tuple[Transitions, Floats]:
        """Few tuples, and for each the number of the model's tuples that it stands for.

        Where states are numbered, equal tuples are merged, and nothing is lost. Elsewhere a tuple
        is kept with a chance that grows with its leverage, so rare directions keep all they have.
        """
        features = self.model.features
        if isinstance(features, FiniteFeatures):
            codes, counts = np.unique(np.concatenate(self._codes), return_counts=True)
            step, state, action, successor, ending = np.unravel_index(codes, _sizes(features))
            merged = Transitions(step, state, action, None, successor, ending > 0, ending > 1)
            return merged, counts.astype(np.float64)
        tuples = Transitions.concatenate(self._batches)
        leverage = at_tuples(self.model.fit.leverage(), features, tuples)
        chances = (_TUPLES_PER_DIRECTION * leverage).clip(least_share, 1)
        # A fixed seed makes the sample a function of the log.
        kept = np.flatnonzero(np.random.default_rng(0).random(len(tuples)) < chances)
        return tuples[kept], 1 / chances[kept]

    def fit_to(self, tuples: Transitions, weights: Floats) -> LinearFit:
        """A fit like the model's, to other data."""
        fit = linear_fit(self.model.features, self.model.fit.ridge, self.model.fit.stationary)
        fit.add(tuples, weights=weights)
        return fit

    def _keep(self, tuples: Transitions) -> None:
        features = self.model.features
        self.has_copies |= isinstance(tuples, PlainRows) and not self.model.fit.stationary
        self.n_tuples += len(tuples)
        self.n_starts += len(tuples.starts)
        timed_out = tuples.truncated
        if timed_out is None:
            timed_out = tuples.terminated & (tuples.step == features.horizon - 1)
        if isinstance(features, FiniteFeatures):
            # One small number for each tuple takes an eighth of the memory of its columns.
            ending = tuples.terminated.view(np.uint8) + (timed_out & tuples.terminated)
            columns = tuples.step, tuples.state, tuples.action, tuples.next_state, ending
            sizes = _sizes(features)
            codes = np.ravel_multi_index(columns, sizes)
            self._codes.append(codes.astype(np.int32) if math.prod(sizes) < 2**31 else codes)
        elif len(tuples):
            self._batches.append(replace(tuples, reward=None, truncated=timed_out))


def _sizes(features: FiniteFeatures) -> tuple[int, ...]:
    """Of a tuple's columns. The last says whether it goes on, ends, or runs out of time."""
    return *features.shape, features.n_states, 3
