"""Feature maps phi_h(s, a): a table, implicit one-hot, or a function of the observation.

A feature map is public knowledge: agents are given it, so it holds nothing else of a model.
"""

from linmdp_envs.features.base import Features
from linmdp_envs.features.finite import FiniteFeatures, OneHotFeatures, TableFeatures
from linmdp_envs.features.functions import BatchFeatures, FunctionFeatures
from linmdp_envs.features.kernel import KernelFeatures

__all__ = [
    "BatchFeatures",
    "Features",
    "FiniteFeatures",
    "FunctionFeatures",
    "KernelFeatures",
    "OneHotFeatures",
    "TableFeatures",
]
