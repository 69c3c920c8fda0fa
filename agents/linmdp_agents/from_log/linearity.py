"""A test, from a reward-free log, of what its plans rely on: that values back up linearly."""

from functools import partial

import numpy as np

from linmdp_agents.from_log.corners import Corners
from linmdp_agents.from_log.evidence import LEAST_SHARE, Evidence
from linmdp_agents.from_log.lack_of_fit import cells_of, lack_of_fit
from linmdp_agents.least_squares import LinearFit, Points, linear_fit
from linmdp_agents.least_squares.functions import BySteps, at_tuples
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.least_squares.sweep import without_clock
from linmdp_envs import Transitions
from linmdp_envs.arrays import Floats
from linmdp_envs.features import FiniteFeatures

_PROBES = 16
#: A larger ridge would itself leave residuals that lean one way.
_RIDGE = 1e-9
#: Probes are about 1 in size, so smaller residuals come from features rounded to float32.
_NEGLIGIBLE = 1e-4
_MOST_ROWS = 500_000


def linearity_p_value(evidence: Evidence) -> float:
    """The chance of so poor a fit, to the values of some random rewards, if the model is linear."""
    features, (tuples, counts) = evidence.model.features, evidence.summary(LEAST_SHARE)
    if not isinstance(features, FiniteFeatures):
        counts = np.ones(len(tuples))  # Each sampled tuple was seen once, whatever it stands for.
    fit, rng = linear_fit(features, _RIDGE, evidence.model.fit.stationary), np.random.default_rng(0)
    fit.add(tuples, weights=counts)
    # Steps that are pooled share their cells, or a long horizon would leave few rows in each.
    steps = 0 * tuples.step if fit.stationary and fit.survey.stationary else tuples.step
    cells = cells_of(steps, tuples.state, tuples.action)
    is_sampled = rng.random(cells.max() + 1)[cells] < _MOST_ROWS / len(tuples)
    # Copies of one row are no further evidence, so then one step stands for all.
    rows = is_sampled & (tuples.step < (1 if evidence.has_copies else features.horizon - 1))
    tested = without_clock(tuples[rows], features.horizon) if fit.stationary else tuples[rows]

    corners = [Corners(fit.successors(h)) for h in range(features.horizon - 1)]
    slopes = rng.standard_normal((_PROBES, features.dim))
    rewards = ([corner.along(slope) for corner in corners] for slope in slopes)
    residuals = np.column_stack([_residuals(fit, tested, weights) for weights in rewards])
    residuals[np.abs(residuals) < _NEGLIGIBLE] = 0.0
    return lack_of_fit(cells[rows], residuals, counts[rows])


def _residuals(fit: LinearFit, tuples: Transitions, weights: list[Floats]) -> Floats:
    """(N,): V(s') - Fit_h(V), where V is the most of phi . `weights`[h] over actions."""
    values = [partial(_greedy_value, w) for w in weights]
    fitted = BySteps([fit.regress(h, value) for h, value in enumerate(values)])
    residuals = -at_tuples(fitted, fit.features, tuples)
    for h, value in enumerate(values):
        if (rows := (tuples.step == h) & ~tuples.terminated).any():
            residuals[rows] += value(points_of(fit.features, h + 1, tuples.next_state[rows]))
    return residuals


def _greedy_value(weights: Floats, points: Points) -> Floats:
    values: Floats = points.linear(weights).max(axis=1)
    return values
