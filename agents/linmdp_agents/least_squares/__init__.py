"""The least-squares core: one backward sweep, over a regressor per step."""

from linmdp_agents.least_squares.backups import Follow, Noise, Softmax, StepQ, maximum
from linmdp_agents.least_squares.bounds import Bounds, bounds_of_range
from linmdp_agents.least_squares.fits import linear_fit
from linmdp_agents.least_squares.functions import StepFunction, mapped
from linmdp_agents.least_squares.history import RunningSum, Tightened
from linmdp_agents.least_squares.points import Points, WeightedPoints
from linmdp_agents.least_squares.policies import FittedPolicy, softmax_policy
from linmdp_agents.least_squares.regression import Batch
from linmdp_agents.least_squares.sweep import Fit, LinearFit

__all__ = [
    "Batch",
    "Bounds",
    "Fit",
    "FittedPolicy",
    "Follow",
    "LinearFit",
    "Noise",
    "Points",
    "RunningSum",
    "Softmax",
    "StepFunction",
    "StepQ",
    "Tightened",
    "WeightedPoints",
    "bounds_of_range",
    "linear_fit",
    "mapped",
    "maximum",
    "softmax_policy",
]
