"""Sets of states at one step, and the linear algebra that ranges over their features."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, States
from linmdp_envs.features import Features, KernelFeatures

BLOCK_ENTRIES = 2**20


def kept_entries() -> float:
    """How many feature entries all steps together may cache. More are recomputed in blocks."""
    return checks.memory_limit() / 64  # An eighth of the limit, at 8 bytes each.


class Points:
    """n `states` of step `h`, with their features `phi` (n, A, d).

    If `shared`, every step uses these points, through `at_step`.
    """

    #: True for the states 0 to S - 1 in order, at which a table needs no indexing.
    is_every_state = False

    def __init__(self, features: Features, h: int, states: States, shared: bool = False) -> None:
        self.features, self.h, self.states, self._shared = features, h, states, shared
        #: What has been computed from the features, which the points of other steps may share.
        self.memo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.states)

    @property
    def phi(self) -> Floats:
        """(n, A, d): the features, computed at most once."""
        if not len(self):
            return np.zeros((0, self.features.n_actions, self.features.dim))
        if "phi" not in self.memo:
            self.memo["phi"] = self.features(self.h, self.states)
        phi: Floats = self.memo["phi"]
        return phi

    @property
    def allowed(self) -> Bools | None:
        """(n, A): whether each action is allowed, or None if all are."""
        if (available := self.features.available) is None:
            return None
        kept: Bools | None = self.memo.get("allowed")
        return available(self.h, self.states) if kept is None else kept

    def masked(self, q: Floats) -> Floats:
        """Q (n, A), with minus infinity for the actions that are not allowed."""
        return q if (allowed := self.allowed) is None else np.where(allowed, q, -np.inf)

    @property
    def inputs(self) -> Floats:
        """(n, k): the states as a network reads them; with no features, the observations."""
        return self.features.flat(self.h, self.states)

    def at_step(self, h: int) -> Self:
        """The same states at another step, which must have the same features."""
        if h == self.h:
            return self
        moved = object.__new__(type(self))  # `copy.copy` would take a tenth of a pooled sweep.
        vars(moved).update(vars(self), h=h)
        return moved

    def extended(self, states: States) -> Self:
        """These points, followed by more states."""
        if not len(states):
            return self
        joined = np.concatenate([self.states, states]) if len(self) else states
        longer = type(self)(self.features, self.h, joined, self._shared)
        if "phi" in self.memo and longer._is_small:
            longer.memo["phi"] = np.concatenate([self.phi, self.features(self.h, states)])
        return longer

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Ranges of the points, each with the features of its pairs, as (m * A, d)."""
        dim = self.features.dim
        if "phi" in self.memo or self._is_small:
            yield slice(None), self.phi.reshape(-1, dim)
            return
        for rows in row_blocks(len(self), self.features):
            held = self.memo.get("held", {})  # Outside `holding_features`, no block is kept.
            if rows.start not in held:
                held[rows.start] = self.features(self.h, self.states[rows]).reshape(-1, dim)
            yield rows, held[rows.start]

    @contextmanager
    def holding_features(self) -> Iterator[None]:
        """Keep the features for a while, if there is room for those of this one step."""
        if len(self) * self.features.n_actions * self.features.dim <= kept_entries():
            self.memo["held"] = {}
        yield
        self.memo.pop("held", None)

    def linear(self, weights: Floats) -> Floats:
        """(n, A, ...): phi . weights, for weights (d, ...)."""
        if (phi := self.memo.get("phi")) is not None:
            products: Floats = phi.reshape(-1, len(weights)) @ weights
            return products.reshape(phi.shape[:2] + weights.shape[1:])
        return self.by_pair([phi @ weights for _, phi in self.blocks()])

    def by_pair(self, parts: list[Floats]) -> Floats:
        """(n, A, ...), from an (m * A, ...) array for each of `blocks`."""
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined.reshape(len(self), self.features.n_actions, *joined.shape[1:])

    def mean(self, mass: Floats) -> Floats:
        """(d,): the sum of phi, weighted by `mass` (n, A)."""
        mean: Floats = np.add.reduce([mass[rows].ravel() @ phi for rows, phi in self.blocks()])
        return mean

    def second_moment(self, mass: Floats) -> Floats:
        """The sum of phi phi', weighted by `mass` (n, A), as these features' `Gram` holds it."""
        total = np.zeros((self.features.dim,) * 2)
        for rows, phi in self.blocks():
            total += (phi.T * mass[rows].ravel()) @ phi
        return total

    def leverage(self, whitener: Floats, ridge: float, memo: dict[str, Any]) -> Floats:
        """(n, A): the squared length of `whitener @ phi`. `memo` is shared under one whitener."""
        whitened = (whitener @ phi.T for _, phi in self.blocks())
        return self.by_pair([np.einsum("dn,dn->n", columns, columns) for columns in whitened])

    @cached_property
    def _is_small(self) -> bool:
        sets = 1 if self._shared else self.features.horizon
        return sets * len(self) * self.features.n_actions * self.features.dim <= kept_entries()


class OneHotPoints(Points):
    """The same by indexing, without ever writing the features out."""

    def linear(self, weights: Floats) -> Floats:
        by_state = weights.reshape(-1, self.features.n_actions, *weights.shape[1:])
        return by_state.take(self.states, axis=0)

    def mean(self, mass: Floats) -> Floats:
        if "pairs" not in self.memo:
            self.memo["pairs"] = np.arange(self.features.dim).reshape(-1, mass.shape[1])[
                self.states
            ]
        total = np.zeros(self.features.dim)
        np.add.at(total, self.memo["pairs"].ravel(), mass.ravel())
        return total

    def second_moment(self, mass: Floats) -> Floats:
        return self.mean(mass)


class ByActionPoints(Points):
    """The same where each action has its own copy of psi(s), which saves a factor of A^2."""

    def psi_blocks(self) -> Iterable[tuple[slice, Floats]]:
        """Ranges of the points, each with its psi."""
        if "psi" in self.memo:
            return list(self.memo["psi"])
        features, sets = self.features, 1 if self._shared else self.features.horizon
        blocks = row_blocks(len(self) or 1, features)
        computed = ((rows, features.psi(self.states[rows])) for rows in blocks)
        # Cache psi only with room to spare: a fit holds several sets of points, and psi is cheap.
        if 4 * sets * len(self) * features.dim > kept_entries() * features.n_actions:
            return computed
        return list(self.memo.setdefault("psi", list(computed)))

    def linear(self, weights: Floats) -> Floats:
        n_actions, size = self._sizes
        columns = weights.reshape(n_actions, size, -1).swapaxes(0, 1).reshape(size, -1)
        parts = [psi @ columns.astype(psi.dtype) for _, psi in self.psi_blocks()]
        products = np.concatenate(parts, dtype=np.float64)
        return products.reshape(len(self), n_actions, *weights.shape[1:])

    def mean(self, mass: Floats) -> Floats:
        blocks = self.psi_blocks()
        return np.ravel(sum(mass[rows].T.astype(psi.dtype) @ psi for rows, psi in blocks))

    def second_moment(self, mass: Floats) -> Floats:
        from scipy.linalg import block_diag

        return np.asarray(block_diag(*self._moments_by_action(mass)))

    def leverage(self, whitener: Floats, ridge: float, memo: dict[str, Any]) -> Floats:
        roots = [x[x.any(axis=1)].T for x in np.hsplit(whitener, self.features.n_actions)]
        whitened = ((psi @ root for root in roots) for _, psi in self.psi_blocks())
        return np.hstack([[np.einsum("nd,nd->n", x, x) for x in each] for each in whitened]).T

    def _moments_by_action(self, mass: Floats) -> Floats:
        """(A, m, m): the sum of psi psi' under each action's mass, which may be negative."""
        n_actions, size = self._sizes
        sums = np.zeros((n_actions, size, size))
        for block, psi in self.psi_blocks():
            for rows, sign in itertools.product(row_blocks(len(psi), self.features), (1, -1)):
                for action, weights in enumerate(sign * mass[block][rows].T):
                    if (is_used := weights > 0).any():  # X'X takes half the time of X'WX.
                        scaled = psi[rows][is_used] * np.sqrt(weights[is_used, None])
                        sums[action] += sign * (scaled.T @ scaled)
        return sums

    @property
    def _sizes(self) -> tuple[int, int]:
        """A, and the length m of psi."""
        return self.features.n_actions, self.features.dim // self.features.n_actions


class KroneckerPoints(ByActionPoints):
    """The same with the actions' copies mixed: phi(s, a) = mixing[a] (x) psi(s).

    Single precision halves the time of an iteration, and is far finer than such features' fit.
    """

    features: KernelFeatures

    def psi_blocks(self) -> Iterable[tuple[slice, NDArray[Any]]]:
        return [(slice(None), self._psi)]

    @cached_property
    def _psi(self) -> NDArray[np.float32]:
        features, size = self.features, self._sizes[1]
        if len(self) * size <= BLOCK_ENTRIES:
            return features.psi(self.states).astype(np.float32)
        checks.fits_in_memory("the kernel features of the data", 8 * len(self) * size)
        psi = np.empty((len(self), size), np.float32)
        for rows in row_blocks(len(self), features):
            psi[rows] = features.psi(self.states[rows])
        return psi

    def linear(self, weights: Floats) -> Floats:
        return super().linear(self._mixed(weights).reshape(weights.shape))

    def mean(self, mass: Floats) -> Floats:
        return self._mixed(super().mean(mass)).ravel()

    def second_moment(self, mass: Floats) -> Floats:
        mixing, sums = self.features.mixing, self._moments_by_action(mass)
        blocks = np.tensordot(mixing[:, :, None] * mixing[:, None], sums, (0, 0))
        return blocks.swapaxes(1, 2).reshape(self.features.dim, -1)

    def leverage(self, whitener: Floats, ridge: float, memo: dict[str, Any]) -> Floats:
        """The Gaussian-process variance / ridge, with 1 - |psi|^2 for what the landmarks miss."""
        psi, size = self._psi, self._psi.shape[1]
        if "forms" not in memo:
            roots = self._mixed(whitener.T).reshape(self.features.n_actions, size, -1)
            forms = [ridge * root @ root.T - np.eye(size) for root in roots]
            memo["forms"] = np.array(forms, np.float32)
        explained = [np.vecdot(psi @ form, psi) for form in memo["forms"]]
        return np.abs(1 + np.array(explained, np.float64).T) / ridge

    def _mixed(self, blocks: NDArray[Any]) -> Floats:
        """(A, -1): `mixing`, which is symmetric, times the A blocks of an array."""
        mixed: Floats = self.features.mixing @ blocks.reshape(self.features.n_actions, -1)
        return mixed


class WeightedPoints(NamedTuple):
    """A distribution of states, with `weights` (n,), or an occupancy, with `weights` (n, A).

    Weights that were estimated by regression may be negative.
    """

    points: Points
    weights: Floats


def points_of(features: Features, h: int, states: States, shared: bool = False) -> Points:
    kind = OneHotPoints if features.one_hot else KroneckerPoints if features.from_data else Points
    return (ByActionPoints if features.by_action else kind)(features, h, states, shared)


def all_points(features: Features, h: int) -> Points:
    points = points_of(features, h, np.arange(features.shape[1]))
    points.is_every_state = True
    if not features.one_hot:
        points.memo["phi"] = features.at(h)
    return points


def row_blocks(n_rows: int, features: Features) -> Iterator[slice]:
    """Ranges of rows whose features take little memory."""
    width = 1 if features.one_hot else features.n_actions * features.dim
    size = max(1, BLOCK_ENTRIES // max(features.dim if features.by_action else width, 16))
    if features.provisional:
        # A user's function is checked and copied, which is fastest in blocks that fit the CPU
        # cache.
        size = max(size // 8, min(size, 256))
    return (slice(start, start + size) for start in range(0, n_rows, size))
