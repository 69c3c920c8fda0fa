"""Every form in which a policy may be given, and how it is put into a problem's numbering.

Mixtures are here too, since their members may take any of these forms.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints, States, frozen
from linmdp_envs.domain import Domain, Names, named, numbers_of, recoded
from linmdp_envs.policies.base import (
    BasePolicy,
    MarkovPolicy,
    Policy,
    RuleFunction,
    TabularPolicy,
    asked_everywhere,
    is_policy,
    record_of,
)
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

    def to_frame(self, states: Sequence[States] | None = None) -> pd.DataFrame:
        """The members' rows, with their numbers from 1 as `policy`, and their `weight`."""
        import pandas as pd

        frames = {(k, w): x.to_frame(states) for k, (w, x) in enumerate(self.members(), 1)}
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
        is_bare = not (self.state_names or self.action_names) and self.domain.step_at is None

        def part(given: MarkovPolicy, member: BasePolicy) -> Record:
            if isinstance(given, np.ndarray):
                return {"array": compact(given)}
            contents = member._contents()
            return (
                {"array": contents["table"]} if is_bare and [*contents] == ["table"] else contents
            )

        return {"weights": self.weights, "members": list(map(part, self.policies, self._members))}


PolicyLike: TypeAlias = MarkovPolicy | Mixture
#: What the functions on a log take: also a function of the state, a mapping or a DataFrame.
RuleLike: TypeAlias = "PolicyLike | RuleFunction | Mapping[Any, Any] | pd.DataFrame"


@dataclass(frozen=True, eq=False, repr=False)
class Adapted(BasePolicy):
    """Wraps a user's `policy`, or translates a policy to another problem's columns and actions."""

    policy: Policy
    #: `reads` is the policy's own domain, if its columns or categories differ from the problem's.
    #: `moves` is the 0/1 matrix that maps its actions to the problem's.
    reads: Domain | None = None
    moves: Floats | None = None

    def __repr__(self) -> str:
        return repr(self.policy)

    @property
    def varies_by_step(self) -> bool:
        return getattr(self.policy, "varies_by_step", super().varies_by_step)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self.reads is not None or self.moves is not None:
            raise AttributeError(name)
        return getattr(self.policy, name)

    def probabilities(self, h: int, observations: States) -> Floats:
        states = self.domain.states(observations)
        if self.reads is None:
            chances = self.policy.probabilities(h, states)
        else:  # In a category that it has never seen, it takes each action equally often.
            states = recoded(np.asarray(states), self.domain, self.reads)
            is_new = np.isnan(states).any(axis=1, keepdims=True)
            chances = self.policy.probabilities(h, np.nan_to_num(states))
            chances = np.where(is_new, 1 / np.shape(chances)[1], chances)
        return chances if self.moves is None else chances @ self.moves

    def _contents(self) -> Record:
        if isinstance(self.policy, BasePolicy):
            return {"renumbered": record_of(self.policy)}
        return super()._contents()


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
    elif callable(given) or isinstance(given, Mapping):
        policy = _from_rule(given, domain, visited)
    elif hasattr(given, "columns"):
        policy = from_rows(given, domain)
    else:
        table = _table_of(given, domain or Domain())
        has_steps = len(table) > 1 or np.ndim(given) == 3
        policy = TabularPolicy(table, Domain(len(table) if has_steps else None))
    if domain is None:
        return policy
    if not isinstance(policy, Mixture):
        return _matched_to(policy, domain, visited)
    for member in policy.policies:  # Any of them may add an action.
        domain = as_policy(member, domain, visited).domain
    matched = [as_policy(member, domain) for member in policy.policies]
    return policy.labelled(policies=tuple(matched), _members=matched, domain=domain)


def _from_rule(rule: Any, domain: Domain | None, visited: Bools | None) -> BasePolicy:
    from linmdp_envs.policies.rules import VectorRule, rows_of

    if not callable(rule) or (domain and domain.n_states):
        return from_rows(rows_of(rule, domain or Domain(), visited), domain)
    if domain is None or not domain.n_actions:
        raise ValueError(
            "a function needs a log or a model to define its states and actions: pass it "
            "with one, or use an object with a method probabilities(h, observations)"
        )
    return Adapted(VectorRule(rule, domain)).labelled(domain=domain)


def from_rows(rows: pd.DataFrame | Path, problem: Domain | None = None) -> BasePolicy:
    """The inverse of `to_frame`."""
    from linmdp_envs.policies.rules import Lookup, read_rows

    if problem and problem.state_columns:
        return Adapted(Lookup(rows, problem)).labelled(domain=problem)
    policies, weights = read_rows(rows, problem)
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
        table = frozen(_table_of(policy, Domain(*shape)))
    elif isinstance(policy, TabularPolicy) or not is_policy(policy):
        table = as_policy(policy, Domain(*shape))._tabular().table
    else:
        table = frozen(asked_everywhere(policy, shape))
    if table.shape != shape:
        raise ValueError(f"policy must have shape (H, S, A) = {shape}, got {table.shape}")
    return table


def _matched_to(policy: BasePolicy, problem: Domain, visited: Bools | None) -> BasePolicy:
    if (own := policy.domain) == problem:
        # Equal domains may differ in their spaces, by which `predict` reads a Tuple or a Dict.
        lacks_space = own.space is None and problem.space is not None
        return policy.labelled(domain=problem) if lacks_space else policy
    if numbered := [kind for kind in own.coded if not getattr(problem, f"{kind}_names")]:
        return _by_codes(policy, problem, visited, numbered[0])
    states, actions = problem.labels("state", own), problem.labels("action", own)
    # In a table of rows, an action that the log lacks is more likely misspelt than new.
    domain = problem.admitting(own, None if own.source == "table" else actions)
    moves = reads = None
    if actions and actions != domain.action_names:
        moves = np.equal.outer(np.array(actions), np.array(domain.action_names)).astype(float)
    elif own.source != "model" and (own.n_actions or np.inf) < (domain.n_actions or 0):
        moves = np.eye(own.n_actions or 0, domain.n_actions)
    columns = own.state_columns, own.state_levels
    if own.state_columns and columns != (domain.state_columns, domain.state_levels):
        numbers_of("column", own.state_columns, domain.state_columns)
        reads = own
    alike = moves is None and reads is None and states in (None, domain.state_names)
    if isinstance(policy, TabularPolicy) or (own.n_states and not alike):
        tabular = policy._tabular()
        if domain.state_shape:
            raise ValueError(
                "states are vectors here, so a policy cannot be a table: it needs a method "
                "probabilities(h, observations) -> (n, A)"
            )
        if own.source == "table":
            _check_rows(tabular, domain, states, actions, visited)
        if not alike or tabular.table.shape != (domain.horizon, domain.n_states, domain.n_actions):
            table = _renumbered(tabular, domain, states, moves)
            return table.labelled(provenance=policy.provenance)
    adapted = policy if alike else Adapted(policy, reads, moves)
    return adapted.labelled(domain=domain, provenance=policy.provenance)


def _by_codes(policy: BasePolicy, problem: Domain, visited: Bools | None, kind: str) -> BasePolicy:
    """Match a policy that keeps sparse numbers as names to a problem that uses them as indices."""
    size = getattr(problem, f"n_{kind}s") or 0
    if kind == "action":
        size = max(size, 1 + max(map(int, policy.action_names or ())))
    numerals: Any = {f"{kind}_names": tuple(map(str, range(size))), f"n_{kind}s": size}
    matched = _matched_to(policy, replace(problem, **numerals), visited)
    nameless: Any = {f"{kind}_names": None}
    return matched.labelled(domain=replace(matched.domain, **nameless))


def _renumbered(
    policy: TabularPolicy, domain: Domain, states: Names | None, moves: Floats | None
) -> TabularPolicy:
    table, shape = policy.table, (domain.horizon, domain.n_states, domain.n_actions)
    if policy.domain.horizon and len(table) < (domain.horizon or 0):
        raise ValueError(f"the policy has {len(table)} steps, but the horizon is {domain.horizon}")
    steps = np.arange(domain.horizon or 1) % len(table)
    if policy.listed is None and states is None and moves is None:
        cut = domain.source == "log" or not policy.domain.horizon
        if table.shape[1:] != shape[1:] or not cut:
            raise ValueError(f"policy must have shape (H, S, A) = {shape}, got {table.shape}")
        return TabularPolicy(table[steps], domain)
    uniform = np.full(table.shape[2], 1 / table.shape[2])
    elsewhere = uniform if policy.elsewhere is None else policy.elsewhere
    rows = _rows_of(policy, domain, states)
    table = np.where(rows[:, None] < 0, elsewhere, table[:, rows][steps])
    if moves is not None:
        table, elsewhere = table @ moves, elsewhere @ moves
    listed = rows >= 0 if policy.listed is None else (rows >= 0) & policy.listed[:, rows][steps]
    return TabularPolicy(table, domain, listed=listed, elsewhere=elsewhere)


def _rows_of(policy: TabularPolicy, domain: Domain, states: Names | None) -> Ints:
    """(S,): where each of a problem's states is in the policy's table, or -1."""
    if states is None:
        rows = np.arange(domain.n_states or 0)
        return np.where(rows < policy.table.shape[1], rows, -1)
    row_of = {name: row for row, name in enumerate(states)}
    return np.array([row_of.get(name, -1) for name in domain.state_names or ()], np.int64)


def _check_rows(
    policy: TabularPolicy,
    domain: Domain,
    states: Names | None,
    actions: Names | None,
    visited: Bools | None,
) -> None:
    if actions:
        domain.actions(named(np.flatnonzero(policy.table.any(axis=(0, 1))), actions).tolist())
    if not states and domain.n_states and policy.table.shape[1] > domain.n_states:
        raise ValueError(
            f"the policy's table has state {policy.table.shape[1] - 1}, but states run from 0 to "
            f"{domain.n_states - 1}"
        )
    if visited is not None and policy.listed is not None:
        h, state = np.nonzero(visited)
        rows = _rows_of(policy, domain, states)[state]
        if (lacking := (rows < 0) | ~policy.listed[h % len(policy.table), rows]).any():
            strange = sorted(set(states or ()) - set(domain.state_names or ()))
            raise ValueError(
                f"at step {h[lacking][0]} (counted from 0), state "
                f"{named(state[lacking][0], domain.state_names)} is in the log but has no action"
                + "".join(f", and the log lacks the policy's state {x!r}" for x in strange[:1])
            )


def _table_of(given: ArrayLike, domain: Domain) -> Floats:
    """(H, S, A), or (1, S, A) if neither the array nor the problem has steps."""
    array, horizon, sizes = np.asarray(given), domain.horizon, (domain.n_states, domain.n_actions)

    def covers(states: int) -> bool:
        return sizes[0] in (None, states) or (domain.source == "log" and states > (sizes[0] or 0))

    # Where H = S = A, integers are actions, since `solve` gives such arrays.
    by_step = array.ndim == 2 and horizon in (None, len(array))
    by_step &= array.shape != sizes or sizes[0] == sizes[1]
    if array.dtype.kind in "iu" and (array.ndim == 1 or by_step) and covers(array.shape[-1]):
        n_actions = domain.n_actions or 0
        if not n_actions or (domain.source == "log" and not domain.action_names):
            n_actions = max(n_actions, int(array.max()) + 1)
        actions = np.atleast_2d(array)
        if (wrong := (actions < 0) | (actions >= n_actions)).any():
            h, s = checks.first_index(wrong)
            raise ValueError(
                f"policy takes action {actions[h, s]} at step {h} in state {s}, "
                f"but actions run from 0 to {n_actions - 1}"
            )
        table: Floats = np.eye(n_actions)[actions]
    elif array.dtype.kind in "biuf" and (
        array.ndim == 3 or (array.ndim == 2 and covers(len(array)))
    ):
        table = checks.distributions("policy", checks.finite_array("policy", array))
        table = table.copy() if array.ndim == 3 else table[None]
    else:
        raise ValueError(
            "policy must be what fit_policy returns, a Mixture, a rule or table, integer actions "
            f"of shape (H, S) = {horizon, sizes[0]} or (S,), probabilities of shape (H, S, A) or "
            "(S, A), or an object with a method probabilities(h, observations); "
            f"got {type(given).__name__}, which is {array.dtype} of shape {array.shape}"
        )
    return table if len(table) > 1 or array.ndim == 3 else table.repeat(horizon or 1, axis=0)
