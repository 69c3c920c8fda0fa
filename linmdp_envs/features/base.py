"""What every feature map can do."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Immutable, Ints, States
from linmdp_envs.available import Available
from linmdp_envs.domain import Domain
from linmdp_envs.features.observations import Codec


class Moments(NamedTuple):
    """Sums over some features: of phi phi' (d, d), of phi (d,), and of whether phi is not 0."""

    second: Floats
    first: Floats
    nonzero: Floats

    @classmethod
    def of(cls, rows: Floats) -> Self:
        checks.fits_in_memory("the Gram matrices", 24 * rows.shape[1] ** 2)
        return cls(rows.T @ rows, rows.sum(axis=0), np.count_nonzero(rows, axis=0))


class Features(Immutable, ABC):
    """phi_h(s, a): `dim` numbers for each of `n_actions` actions, at each of `horizon` steps."""

    horizon: int
    n_actions: int
    dim: int
    #: S where states are numbered 0 to S - 1, and otherwise None.
    n_states: int | None = None
    #: The actions that are allowed in each state, or None if all are.
    available: Available | None = None
    #: Whether phi is the indicator of coordinate s * A + a.
    one_hot: bool = False
    #: Whether the last entry of an observation is the step, as on a continuous model.
    shows_step: bool = False
    #: Whether each action has its own block of coordinates, which holds psi(s).
    by_action: bool = False
    #: Whether they are made from the data, and again at each refit.
    from_data: bool = False
    #: Whether all steps share their data, unless an agent says otherwise.
    pooled: bool = False
    #: A few states, from which the sizes and units were first read.
    examples: States | None = None
    #: No entry of `flat` is larger than this in size.
    flat_bound: float = 1.0
    #: The length of the longest feature.
    scale: float = 1.0
    #: Whether the features are the same at every step.
    stationary: bool = False
    #: True if `scale`, `extents`, `stationary` and `spans_constant` come from a few states alone,
    #: so that a fit has to revise them as it sees more.
    provisional: bool = False

    @abstractmethod
    def __call__(self, h: int, states: States) -> Floats:
        """(n, A, d): the features of every action in n states."""

    def psi(self, states: States) -> Floats:
        """(n, m): the one vector of each state, if the features are `by_action` or a kernel's."""
        raise NotImplementedError

    def coefficients(self, weights: Floats, shifts: Floats, domain: Domain) -> Any:
        """A table of each step's Q by term of psi, if the features are `by_action`."""
        raise NotImplementedError

    @property
    def record(self) -> dict[str, Any]:
        """What a policy's file holds of them: their kind, and all of a map that was fitted."""
        return {"features": "function" if self.provisional else "environment"}

    def for_problem(
        self, horizon: int, n_actions: int | None, examples: States, codec: Codec
    ) -> "Features":
        """The features for a problem of these sizes, of which `examples` are some states."""
        if (self.horizon, self.n_actions) != (horizon, n_actions or self.n_actions):
            raise ValueError(
                f"the features are for {self.horizon} steps and {self.n_actions} actions, "
                f"but the problem has {horizon} and {n_actions or self.n_actions}"
            )
        if self.n_states and (examples.ndim, examples.dtype.kind) != (1, "i"):
            raise ValueError("a table of features needs numbered states: give a function instead")
        return self

    def restricted(self, available: Available | None) -> Self:
        """The same features, for a problem in which only the `available` actions are allowed."""
        if available is self.available:
            return self
        features = copy.copy(self)
        features.available = available
        return features

    def pools(self, stationary: bool | None) -> bool:
        """Whether steps share their data, under a setting that None leaves to the problem."""
        return self.pooled if stationary is None else stationary

    def is_discounted(self, gamma: float | None) -> bool:
        """Whether there is one Q for all steps: by `gamma`, or as features `from_data` need."""
        return gamma is not None or self.from_data

    def fitted(self, states: States, rng: np.random.Generator) -> Self:
        """The features that n states give, if they are made `from_data`."""
        return self

    @property
    def domain(self) -> Domain:
        """The numbers of steps, states and actions, with no names."""
        return Domain(self.horizon, self.n_states, self.n_actions)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, S, A), the shape of a policy or of a table of rewards, where states are numbered."""
        if self.n_states is None:
            raise ValueError("states are not numbered here, so nothing has shape (H, S, A)")
        return self.horizon, self.n_states, self.n_actions

    @property
    def allowed(self) -> Bools | None:
        """`available` as (H, S, A) or (1, S, A), where states are numbered. None allows all."""
        return None if self.available is None else self.available.table

    def at(self, h: int) -> Floats:
        """(S, A, d): all features of step h, where states are numbered."""
        return self(h, np.arange(self.shape[1]))

    def tabulated(self, n_states: int) -> "Features":
        """The same features; if they are a user's function, computed once for each state."""
        return self

    def same_at_every_step(self, states: States) -> bool:
        """Whether the features of these states do not change with the step."""
        return self.stationary

    def offsets(self, table: Floats) -> Floats:
        """(steps,): the c for which a step of a table is linear only once c is taken off; or 0."""
        return np.zeros(len(table))

    def taken(self, h: int, states: States, actions: Ints) -> Floats:
        """(n, d): the features of one action in each state."""
        return self(h, states)[np.arange(len(states)), actions]

    def flat(self, h: int, states: States) -> Floats:
        """(n, flat_dim): all that the features tell of each state, as input for a network."""
        return self(h, states).reshape(len(states), self.flat_dim)

    def states_of(self, observations: ArrayLike) -> States:
        """n observations, in the form in which transitions hold them."""
        return np.asarray(observations)

    def observations_of(self, states: States) -> States:
        """n states, in the form in which a user's function of (h, observations) gets them."""
        return states

    @property
    def flat_dim(self) -> int:
        """The numbers in each row of `flat`."""
        return self.n_actions * self.dim

    @cached_property
    def extents(self) -> Floats:
        """(d,): the largest size of each coordinate, or a bound on it."""
        return np.full(self.dim, self.scale)

    @cached_property
    def moments(self) -> Moments | None:
        """Those of all the features, if they are listed."""
        return None

    @cached_property
    def spans_constant(self) -> bool:
        """Whether constant functions are known to be linear, as they are in any linear MDP."""
        return False


def is_rounding(residuals: Floats, values: Floats | float) -> bool:
    """Whether a linear fit to `values` is exact, as far as single-precision features allow."""
    return bool(np.abs(residuals).max(initial=0) <= 1e-5 * np.abs(values).max(initial=0))
