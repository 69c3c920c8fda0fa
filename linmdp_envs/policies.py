"""Policies: one protocol, its common forms, and mixtures of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Immutable, States, frozen
from linmdp_envs.storage.atomic import PathLike
from linmdp_envs.storage.mixtures import read_mixture, write_mixture

#: Action values this close, relative to the largest in size, differ by rounding alone.
TIE_TOLERANCE = 1e-11


class Policy(Protocol):
    """A Markov policy, which never changes once it is made."""

    def probabilities(self, h: int, observations: States, /) -> Floats:
        """(n, A): the chance of each action at step h, in each of n states.

        Where an environment shows (h, s), `observations` are the n state numbers s alone.
        """


#: A `Policy`, (H, S) actions or (H, S, A) probabilities. Without H, an array serves every step.
MarkovPolicy: TypeAlias = Policy | NDArray[Any]


def greedy(q: Floats) -> Floats:
    """Probabilities that the best actions along the last axis share equally.

    Minus infinity rules an action out.
    """
    # NumPy reduces a short axis several times faster when it comes first.
    by_action = np.ascontiguousarray(np.transpose(q))
    top, sizes = by_action.max(axis=0), np.abs(by_action)
    size = sizes.max(axis=0)
    if not size.max(initial=0) < np.inf:
        if np.isnan(top).any():
            raise ValueError("q has a NaN, so no action is the best")
        if np.isneginf(top).any():
            raise ValueError("q is minus infinity for every action of a state: allow at least one")
        size = np.where(sizes < np.inf, sizes, 0).max(axis=0)
    best = by_action >= top - TIE_TOLERANCE * size
    return np.ascontiguousarray((best / best.sum(axis=0)).T, np.float64)


@dataclass(frozen=True)
class UniformPolicy:
    """Every action is as likely as any other."""

    n_actions: int

    def probabilities(self, h: int, observations: States) -> Floats:
        return np.full((len(observations), self.n_actions), 1 / self.n_actions)


class TabularPolicy(Immutable):
    """A policy given by its `table` of probabilities (H, S, A)."""

    def __init__(self, table: ArrayLike) -> None:
        table = checks.finite_array("policy", table, H=None, S=None, A=None)
        self.table = frozen(checks.distributions("policy", table).copy())

    def probabilities(self, h: int, observations: States) -> Floats:
        horizon, n_states, _ = self.table.shape
        if not 0 <= h < horizon:
            raise ValueError(f"the step h must be from 0 to {horizon - 1}, got {h}")
        rows: Floats = self.table[h, checks.state_numbers(observations, n_states)]
        return rows


class Mixture(Immutable):
    """A non-Markov policy: one member is drawn per episode, and played throughout it.

    `weights` default to equal. Mixtures among the members are flattened.
    """

    policies: tuple[MarkovPolicy, ...]
    weights: Floats

    def __init__(self, policies: Iterable["PolicyLike"], weights: ArrayLike | None = None) -> None:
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
            member if hasattr(member, "probabilities") else frozen(np.array(member))
            for _, member in flat
        )
        self.weights = frozen(np.array([weight for weight, _ in flat]))

    def __len__(self) -> int:
        return len(self.policies)

    def __repr__(self) -> str:
        return f"Mixture of {len(self)} policies"

    def save(self, path: PathLike, shape: tuple[int, int, int] | None = None) -> None:
        """Write an .npz file for `load_mixture`. Members that are no tables need (H, S, A)."""
        if shape is None:
            shape = self._shape()
        else:
            sizes = checks.finite_array("shape", shape, axes=3)
            horizon, n_states, n_actions = (checks.integer("each of shape", x) for x in sizes)
            shape = horizon, n_states, n_actions
        write_mixture(path, [_as_array(policy, shape) for policy in self.policies], self.weights)

    def _shape(self) -> tuple[int, int, int] | None:
        """(H, S, A), if some member, or its features, has it."""
        holders = (getattr(x, "table", getattr(x, "features", x)) for x in self.policies)
        shapes: Iterable[Any] = (getattr(holder, "shape", ()) for holder in holders)
        return next((shape for shape in shapes if len(shape) == 3), None)


def load_mixture(path: PathLike) -> Mixture:
    """A mixture that `Mixture.save` wrote. Its members are arrays."""
    return Mixture(*read_mixture(path))


def _as_array(policy: MarkovPolicy, shape: tuple[int, int, int] | None) -> NDArray[Any]:
    if shape is not None:
        table = tabulate(policy, shape)
        return policy if isinstance(policy, np.ndarray) and _are_actions(policy, shape) else table
    if not isinstance(policy, np.ndarray):
        raise ValueError(f"to save a {type(policy).__name__} as a table, give shape=(H, S, A)")
    return policy


PolicyLike: TypeAlias = MarkovPolicy | Mixture


def members(policy: PolicyLike) -> list[tuple[float, MarkovPolicy]]:
    """The weights and members of a mixture; any other policy is its own single member."""
    if isinstance(policy, Mixture):
        return list(zip(policy.weights.tolist(), policy.policies, strict=True))
    return [(1.0, policy)]


def action_probabilities(policy: Policy, h: int, states: States, n_actions: int) -> Floats:
    """`policy.probabilities`, checked to be (n, A) distributions."""
    name = f"the policy at step {h}"
    rows = policy.probabilities(h, states)
    return checks.distributions(name, checks.finite_array(name, rows, n=len(states), A=n_actions))


def tabulate(policy: MarkovPolicy, shape: tuple[int, int, int]) -> Floats:
    """The checked, frozen table of probabilities of a Markov policy; `shape` is (H, S, A)."""
    horizon, n_states, n_actions = shape
    if isinstance(policy, TabularPolicy):
        table = policy.table
    elif isinstance(policy, Mixture):
        raise ValueError("a mixture is not a Markov policy, so it has no table of probabilities")
    elif hasattr(policy, "probabilities"):
        states = np.arange(n_states)
        rows = [action_probabilities(policy, h, states, n_actions) for h in range(horizon)]
        table = frozen(np.stack(rows))
    else:
        table = _from_array(np.asarray(policy), shape)
    if table.shape != shape:
        raise ValueError(f"policy must have shape (H, S, A) = {shape}, got {table.shape}")
    return table


def _are_actions(array: NDArray[Any], shape: tuple[int, int, int]) -> bool:
    return array.shape == shape[:2] and array.dtype.kind in "iu"


def _from_array(array: NDArray[Any], shape: tuple[int, int, int]) -> Floats:
    if array.shape == shape[1:2]:
        array = np.broadcast_to(array, shape[:2])
    if _are_actions(array, shape):  # Even where H = S = A, since `solve` gives such arrays.
        table: Floats = np.eye(shape[2])[_checked_actions(array, shape)]
        return frozen(table)
    if array.shape == shape[1:]:
        array = np.broadcast_to(array, shape)
    if array.ndim != 3:
        raise ValueError(
            f"policy must be integer actions of shape (H, S) = {shape[:2]} or (S,), probabilities "
            f"of shape (H, S, A) = {shape} or (S, A), a Mixture or an object with a "
            f"`probabilities` method; got {array.dtype} of shape {array.shape}"
        )
    return TabularPolicy(array).table


def _checked_actions(actions: NDArray[Any], shape: tuple[int, int, int]) -> NDArray[Any]:
    if (wrong := (actions < 0) | (actions >= shape[2])).any():
        h, s = checks.first_index(wrong)
        raise ValueError(
            f"policy takes action {actions[h, s]} at step {h} in state {s}, "
            f"but actions run from 0 to {shape[2] - 1}"
        )
    return actions
