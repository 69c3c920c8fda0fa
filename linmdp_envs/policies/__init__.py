"""Policies: one base class, its common forms, and one conversion into them."""

from linmdp_envs.policies.base import (
    TIE_TOLERANCE,
    BasePolicy,
    MarkovPolicy,
    Policy,
    TabularPolicy,
    UniformPolicy,
    action_probabilities,
    greedy,
    is_policy,
    record_of,
)
from linmdp_envs.policies.conversion import (
    Mixture,
    PolicyLike,
    RuleLike,
    as_policy,
    from_rows,
    members,
    tabulate,
)

__all__ = [
    "TIE_TOLERANCE",
    "BasePolicy",
    "MarkovPolicy",
    "Mixture",
    "Policy",
    "PolicyLike",
    "RuleLike",
    "TabularPolicy",
    "UniformPolicy",
    "action_probabilities",
    "as_policy",
    "from_rows",
    "greedy",
    "is_policy",
    "members",
    "record_of",
    "tabulate",
]
