"""Transition laws, kept as a low-rank part plus a sparse part."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Immutable, Ints, at_step, frozen, stored_once
from linmdp_envs.features import TableFeatures

_BLOCK_ENTRIES = 2**22
_CANCELLATION = 1e-14
_LEAST_SIGNED_CHANCE = 1e-13


class LowRank(NamedTuple):
    """The mass left_h(s, a) . right_h(s'), from (H, S, A, k) and (H, k, S) arrays.

    Where `left` is a model's features, their table is shared instead of copied.
    """

    left: Floats | TableFeatures
    right: Floats


class Sparse(NamedTuple):
    """The mass chances_h(s, a, j) on the state targets_h(s, a, j), from (H, S, A, m) arrays."""

    targets: Ints
    chances: Floats

    @staticmethod
    def from_dense(transitions: Floats) -> "Sparse":
        """From an (H, S, A, S) array."""
        support = max(1, int(np.count_nonzero(transitions, axis=-1).max()))
        targets = np.argsort(transitions == 0, axis=-1, kind="stable")[..., :support]
        return Sparse(targets, np.take_along_axis(transitions, targets, axis=-1))


class Dynamics(Immutable):
    """P_h(s' | s, a), the sum of its two parts, either of which may be absent.

    A linear MDP has the low-rank part alone, a tabular one the sparse part, and a misspecified
    one both. An array whose step axis has length 1 serves every step.
    """

    def __init__(self, low_rank: LowRank | None = None, sparse: Sparse | None = None) -> None:
        if low_rank:
            left = low_rank.left
            self.left = (left if isinstance(left, TableFeatures) else TableFeatures(left)).table
            _, n_states, n_actions, rank = self.left.shape
            right = checks.finite_array("right", low_rank.right, H=None, k=rank, S=n_states)
        elif sparse:
            _, n_states, n_actions, _ = np.shape(sparse.chances)
            self.left = frozen(np.zeros((1, n_states, n_actions, 0)))
            right = np.zeros((1, 0, n_states))
        else:
            raise ValueError("dynamics need a low-rank part, a sparse part or both")
        self.n_states, self.n_actions, self.right = n_states, n_actions, stored_once(right)

        nothing = np.zeros((1, n_states, n_actions, 0))
        targets, chances = sparse or (nothing.astype(np.int64), nothing)
        sizes = {"H": None, "S": n_states, "A": n_actions, "m": np.shape(targets)[-1]}
        chances = checks.finite_array("transitions", chances, **sizes)
        self.chances = stored_once(chances if low_rank else checks.renormalised(chances))
        self.targets = stored_once(_checked_targets(targets, self.chances.shape))
        lengths = {len(x) for x in (self.left, self.right, self.targets, self.chances)}
        #: 1 if the law does not change with the step, and otherwise H.
        self.distinct_steps = max(lengths)
        if lengths - {1, self.distinct_steps}:
            raise ValueError(f"the arrays of the dynamics differ in horizon: {sorted(lengths)}")
        self.is_signed = bool(min(self.left.min(initial=0.0), self.right.min(initial=0.0)) < 0)
        for h in range(self.distinct_steps):
            self._check_rows(h)

    def expect(self, h: int, values: Floats) -> Floats:
        """(S, A): the expectation of next values (S,), one step back; or (S, A, n) of (S, n)."""
        shape = (self.n_states, self.n_actions, *values.shape[1:])
        expected = (self._left_rows(h) @ (at_step(self.right, h) @ values)).reshape(shape)
        if self.targets.size:
            reached = values[at_step(self.targets, h)]
            expected += np.einsum("sam,sam...->sa...", at_step(self.chances, h), reached)
        return expected

    def push(self, h: int, mass: Floats) -> Floats:
        """(S,): where the `mass` (S, A) at step h is, one step on."""
        # Signed factors leave +-1e-17 where the truth is 0, which would pass for a rare state.
        # That is best removed from each transition, before rare mass is added to it.
        if self.is_signed and self.distinct_steps * mass.size * self.n_states <= _BLOCK_ENTRIES:
            return mass.ravel() @ at_step(self._clean_rows, h)
        arrived = (mass.ravel() @ self._left_rows(h)) @ at_step(self.right, h)
        if self.is_signed:
            size = (mass.ravel() @ np.abs(self._left_rows(h))) @ np.abs(at_step(self.right, h))
            arrived[arrived <= _CANCELLATION * size] = 0.0
        if self.targets.size:
            flow = at_step(self.chances, h) * mass[..., None]
            arrived += np.bincount(at_step(self.targets, h).ravel(), flow.ravel(), self.n_states)
        return arrived

    def rows(self, h: int, states: slice = slice(None)) -> Floats:
        """(n, A, S): the dense transition probabilities out of some states."""
        rows = at_step(self.left, h)[states] @ at_step(self.right, h)
        s, a, _ = np.indices((*rows.shape[:2], 1), sparse=True)
        np.add.at(rows, (s, a, at_step(self.targets, h)[states]), at_step(self.chances, h)[states])
        return rows

    def blocks(self) -> list[slice]:
        """Ranges that cover the states, each small enough to ask `rows` for."""
        size = max(1, _BLOCK_ENTRIES // (self.n_states * self.n_actions))
        return [slice(start, start + size) for start in range(0, self.n_states, size)]

    def by_pair(self) -> tuple[Floats, Floats, Ints, Floats]:
        """`left`, `right`, `targets` and `chances` for kernels, with one axis for the pairs."""
        left, targets, chances = (
            x.reshape(len(x), self.n_states * self.n_actions, x.shape[-1])
            for x in (self.left, self.targets, self.chances)
        )
        return left, self.right, targets, chances  # type: ignore[return-value]

    @cached_property
    def _clean_rows(self) -> Floats:
        rows = np.stack([self.rows(h) for h in range(self.distinct_steps)])
        rows[rows < _LEAST_SIGNED_CHANCE] = 0.0
        return frozen(rows.reshape(len(rows), -1, self.n_states))

    def _left_rows(self, h: int) -> Floats:
        return at_step(self.left, h).reshape(self.n_states * self.n_actions, self.left.shape[-1])

    def _check_rows(self, h: int) -> None:
        def refuse(state: int, action: int, fault: str) -> ValueError:
            return ValueError(
                f"the transitions at step {h}, state {state}, action {action} "
                f"are not a distribution: {fault}"
            )

        totals = self.expect(h, np.ones(self.n_states))
        if (wrong := np.abs(totals - 1) > checks.TOLERANCE).any():
            s, a = checks.first_index(wrong)
            raise refuse(s, a, f"they sum to {totals[s, a]:.12g}, not 1")
        if (wrong := at_step(self.chances, h) < 0).any():
            s, a, j = checks.first_index(wrong)
            raise refuse(s, a, f"state {at_step(self.targets, h)[s, a, j]} has a negative chance")
        left, right = at_step(self.left, h), at_step(self.right, h)
        if self.is_signed:
            for block in self.blocks():
                if (wrong := left[block] @ right < -checks.TOLERANCE / self.n_states).any():
                    s, a, target = checks.first_index(wrong)
                    raise refuse(block.start + s, a, f"state {target} has a negative chance")


def _checked_targets(targets: ArrayLike, shape: tuple[int, ...]) -> Ints:
    targets = np.asarray(targets)
    n_states = shape[1]
    if targets.dtype.kind not in "iu" or targets.shape[1:] != shape[1:]:
        raise ValueError(
            f"targets must be integers shaped like their chances, {shape}, "
            f"got {targets.dtype} of shape {targets.shape}"
        )
    if (wrong := (targets < 0) | (targets >= n_states)).any():
        raise ValueError(
            f"a transition leads to state {targets[wrong][0]}, "
            f"but states run from 0 to {n_states - 1}"
        )
    return targets.astype(np.int64, copy=False)
