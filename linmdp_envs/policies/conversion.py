"""Every form in which a policy may be given, and mixtures, whose members may take any of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, States, frozen
from linmdp_envs.domain import Domain
from linmdp_envs.policies.base import (
    BasePolicy,
    MarkovPolicy,
    TabularPolicy,
    asked_everywhere,
    is_policy,
)
from linmdp_envs.policies.matching import Adapted, matched_to, table_of
from linmdp_envs.rules import Lookup, RuleFunction, VectorRule, rows_of
from linmdp_envs.storage.archive import Record, compact
from linmdp_envs.storage.atomic import PathLike

if TYPE_CHECKING:
    import pandas as pd


class Mixture(BasePolicy):
    """A non-Markov policy: one member is drawn per episode, and played throughout it.

    `weights` default to equal. Mixtures among the members are flattened.
    """

    policies: tuple[MarkovPolicy, ...]
    weights: Floats

    def __init__(self, policies: Iterable[PolicyLike], weights: ArrayLike | None = None) -> None:
        policies = list(policies)
        if not policies:
            raise ValueError("a mixture needs at least one policy")
        if weights is None:
            weights = np.full(len(policies), 1 / len(policies))
        weights = checks.finite_array("weights", weights, policies=len(policies))
        weights = checks.distributions("weights", weights)
        flat = [
            (weight * share, member)
            for weight, policy in zip(weights, policies, strict=True)
            for share, member in members(policy)
        ]
        self.policies = tuple(
            frozen(np.array(x)) if isinstance(x, np.ndarray | list | tuple) else x for _, x in flat
        )
        self.weights = frozen(np.array([weight for weight, _ in flat]))

    def __len__(self) -> int:
        return len(self.policies)

    def __repr__(self) -> str:
        return f"Mixture of {len(self)} policies"

    @cached_property
    def domain(self) -> Domain:  # type: ignore[override]
        """All that the members know of."""
        domain = Domain()
        for policy in self.policies:
            if is_policy(policy) or not (callable(policy) or isinstance(policy, Mapping)):
                domain = domain.joined(as_policy(policy).domain)
        return domain

    @cached_property
    def _members(self) -> list[BasePolicy]:
        return [as_policy(policy, self.domain) for policy in self.policies]

    def members(self) -> list[tuple[float, BasePolicy]]:
        """The weights and members, all in the mixture's numbering."""
        return list(zip(self.weights.tolist(), self._members, strict=True))

    def probabilities(self, h: int, observations: States) -> Floats:
        raise ValueError("a mixture is not a Markov policy, so it has no table of probabilities")

    def to_frame(self) -> pd.DataFrame:
        """The members' rows, with their numbers from 1 as `policy`, and their `weight`."""
        import pandas as pd

        frames = {(k, w): x.to_frame() for k, (w, x) in enumerate(self.members(), 1)}
        joined = pd.concat(frames, names=["policy", "weight"])
        return joined.reset_index(["policy", "weight"]).reset_index(drop=True)

    def save(self, path: PathLike, shape: tuple[int, int, int] | None = None) -> None:
        """As for any policy. Members of your own class are tabulated, and may need (H, S, A)."""
        mixture = self
        if shape is not None:
            sizes = checks.finite_array("shape", shape, axes=3)
            horizon, n_states, n_actions = (checks.integer("each of shape", x) for x in sizes)
            domain = Domain(horizon, n_states, n_actions, source=self.domain.source)
            mixture = Mixture(self.policies, self.weights).labelled(
                domain=domain.admitting(self.domain, None), provenance=self.provenance
            )
        BasePolicy.save(mixture, path)

    def _contents(self) -> Record:
        def part(given: MarkovPolicy, member: BasePolicy) -> Record:
            if "table" not in (contents := member._contents()):
                return contents
            if self.state_names or self.action_names or contents["listed"] is not None:
                return contents
            return {"array": compact(given) if isinstance(given, np.ndarray) else contents["table"]}

        return {"weights": self.weights, "members": list(map(part, self.policies, self._members))}


PolicyLike: TypeAlias = MarkovPolicy | Mixture
#: What the functions on a log take: also a function of the state, a mapping or a DataFrame.
RuleLike: TypeAlias = "PolicyLike | RuleFunction | Mapping[Any, Any] | pd.DataFrame"


def as_policy(given: Any, domain: Domain | None = None, visited: Bools | None = None) -> BasePolicy:
    """Any form of policy as one of ours, in the numbering of the problem that `domain` describes.

    Names and headings are matched where both have them. The result's `domain` also has the
    actions that only the policy knows. A table of rows must act wherever a log `visited` (H, S).
    """
    policy: BasePolicy
    if isinstance(given, BasePolicy):
        policy = given
    elif is_policy(given):
        policy = Adapted(given)
    elif callable(given) and not (domain and domain.n_states):
        if domain is None or not domain.n_actions:
            raise ValueError(
                "a function needs a log or a model to define its states and actions: pass it "
                "with one, or use an object with a method probabilities(h, observations)"
            )
        policy = Adapted(VectorRule(given, domain)).labelled(domain=domain)
    elif callable(given) or isinstance(given, Mapping):
        policy = from_rows(rows_of(given, domain or Domain(), visited), domain)
    elif hasattr(given, "columns"):
        policy = from_rows(given, domain)
    else:
        table = table_of(given, domain or Domain())
        has_steps = len(table) > 1 or np.ndim(given) == 3
        policy = TabularPolicy(table, Domain(len(table) if has_steps else None))
    if domain is None:
        return policy
    if not isinstance(policy, Mixture):
        return matched_to(policy, domain, visited)
    for member in policy.policies:  # Any of them may add an action.
        domain = as_policy(member, domain, visited).domain
    matched = [as_policy(member, domain) for member in policy.policies]
    return policy.labelled(policies=tuple(matched), _members=matched, domain=domain)


def from_rows(rows: pd.DataFrame | Path, problem: Domain | None = None) -> BasePolicy:
    """The inverse of `to_frame`. In a state with no row, it takes the table's actions equally."""
    from linmdp_envs.storage.policy_rows import read_rows

    if problem and problem.state_columns:
        return Adapted(Lookup(rows, problem)).labelled(domain=problem)
    weights, tables, domain = read_rows(rows, problem)
    taken = tables.any(axis=(0, 1, 2))
    elsewhere, listed = taken / taken.sum(), tables.sum(axis=3) > 0
    tables[~listed] = elsewhere
    policies = [
        TabularPolicy(table, domain, listed=its, elsewhere=elsewhere)
        for table, its in zip(tables, listed, strict=True)
    ]
    return policies[0] if weights is None else Mixture(policies, weights)


def members(policy: PolicyLike) -> list[tuple[float, MarkovPolicy]]:
    """The weights and members of a mixture, as they were given; or the policy alone."""
    if isinstance(policy, Mixture):
        return list(zip(policy.weights.tolist(), policy.policies, strict=True))
    return [(1.0, policy)]


def tabulate(policy: Any, shape: tuple[int, int, int]) -> Floats:
    """The checked, frozen table of probabilities of a Markov policy; `shape` is (H, S, A)."""
    if isinstance(policy, TabularPolicy) and policy.listed is None and policy.table.shape == shape:
        return policy.table
    if isinstance(policy, np.ndarray):
        table = frozen(table_of(policy, Domain(*shape)))
    elif isinstance(policy, TabularPolicy) or not is_policy(policy):
        table = as_policy(policy, Domain(*shape))._tabular().table
    else:
        table = frozen(asked_everywhere(policy, shape))
    if table.shape != shape:
        raise ValueError(f"policy must have shape (H, S, A) = {shape}, got {table.shape}")
    return table
