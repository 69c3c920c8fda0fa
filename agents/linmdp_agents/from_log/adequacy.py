"""A test, from the log alone, of whether the features can express a policy's values."""

from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.lack_of_fit import SIGNIFICANT, cells_of, lack_of_fit
from linmdp_agents.from_log.problem import Problem
from linmdp_envs.arrays import Floats

#: Residuals below this share of the range of values are rounding errors.
_ROUNDING = 1e-6


class FeatureCheck(NamedTuple):
    """`p_value` is the chance of so clear a pattern in the residuals if the features suffice."""

    p_value: float

    @property
    def passed(self) -> bool:
        """A small log passes with almost any features."""
        return self.p_value >= SIGNIFICANT


def check_features(problem: Problem, residuals: Floats) -> FeatureCheck:
    if np.abs(residuals).max() <= _ROUNDING * problem.ranges.bounds.widths[0]:
        return FeatureCheck(1.0)
    # The logged steps, so that it also shows if steps that were pooled do not behave alike.
    tuples, steps = problem.tuples, problem.log.step[problem.rows]
    cells = cells_of(steps, tuples.state, tuples.action)
    return FeatureCheck(lack_of_fit(cells, residuals[:, None]))
