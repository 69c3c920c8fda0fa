"""Features of a table's columns: terms as in a regression formula, with weights for each action."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.domain import Domain, typed
from linmdp_envs.features.base import Features
from linmdp_envs.features.observations import Codec

if TYPE_CHECKING:
    import pandas as pd

#: Each kind of factor, as a function of a column and a knot, and how it is written.
_KINDS: dict[str, tuple[Any, str]] = {
    "linear": (np.subtract, "({} - {})"),
    "equal": (np.equal, "{}={}"),
    "hinge": (lambda x, knot: np.maximum(x - knot, 0), "max({} - {}, 0)"),
    "step": (np.greater, "({} > {})"),
}


class Factor(NamedTuple):
    column: int
    kind: str
    knot: float


#: A product of factors. That of none is the intercept.
Term = tuple[Factor, ...]


def design(terms: Sequence[Term], states: States) -> Floats:
    """(n, m): each term in each state."""
    columns = states.reshape(len(states), math.prod(states.shape[1:])).T
    columns = np.ascontiguousarray(columns, np.float64)
    values = np.empty((len(terms), len(states)))
    for row, term in zip(values, terms, strict=True):
        factors = [_KINDS[kind][0](columns[column], knot) for column, kind, knot in term]
        row[:] = reduce(np.multiply, factors) if factors else 1
    return values.T


class CovariateFeatures(Features):
    """phi(s, a) = e_a (x) psi(s), where psi holds the `terms`, each divided by its scale."""

    by_action = stationary = spans_constant = True
    flat_bound = float(np.finfo(np.float32).max)

    def __init__(
        self, terms: Sequence[Term], scales: Floats, horizon: int, n_actions: int, examples: States
    ) -> None:
        self.terms, self.scales, self.examples = terms, scales, examples[:1]
        self.horizon, self.n_actions, self.dim = horizon, n_actions, n_actions * len(terms)

    @classmethod
    def scaled_on(cls, states: States, terms: Sequence[Term], horizon: int, n_actions: int) -> Self:
        """Each term has a root mean square of 1 in these states, so units do not matter."""
        scales = np.sqrt(np.square(design(terms, states)).mean(axis=0))
        return cls(terms, np.where(scales > 0, scales, 1.0), horizon, n_actions, states)

    @classmethod
    def restored(cls, record: Any, horizon: int, n_actions: int, examples: States) -> Self:
        """From the "covariates" of their `record`."""
        terms = [tuple(Factor(*factor) for factor in term) for term in record["terms"]]
        scales = checks.finite_array("scales", record["scales"], m=len(terms))
        return cls(terms, scales, horizon, n_actions, examples)

    @property
    def record(self) -> dict[str, Any]:
        return {
            "features": "covariates",
            "covariates": {"terms": self.terms, "scales": self.scales},
        }

    def psi(self, states: States) -> Floats:
        psi = design(self.terms, states)
        psi /= self.scales
        return psi

    def __call__(self, h: int, states: States) -> Floats:
        phi = np.eye(self.n_actions)[:, :, None] * self.psi(states)[:, None, None]
        return phi.reshape(len(states), self.n_actions, self.dim)

    def taken(self, h: int, states: States, actions: Any) -> Floats:
        phi = np.zeros((len(states), self.n_actions, len(self.terms)))
        phi[np.arange(len(states)), actions] = self.psi(states)
        return phi.reshape(len(states), self.dim)

    def flat(self, h: int, states: States) -> Floats:
        return self.psi(states)

    @property
    def flat_dim(self) -> int:
        return len(self.terms)

    def states_of(self, observations: ArrayLike) -> States:
        return checks.finite_array("observations", Codec().batch(observations, self.examples))

    def coefficients(self, weights: Floats, shifts: Floats, domain: Domain) -> "pd.DataFrame":
        """Each step's Q = `shifts` (H,) + phi . `weights` (H, d), in the columns' own units."""
        import pandas as pd

        table = weights.reshape(-1, len(self.terms)) / self.scales
        table[:, 0] += shifts.repeat(self.n_actions)
        size = 0 if self.examples is None else self.examples.size
        headings = domain.state_columns or [f"state_{index}" for index in range(size)]

        def written(column: int, kind: str, knot: float) -> str:
            at = domain.state_levels[column][int(knot)] if kind == "equal" else f"{knot:.10g}"  # type: ignore[index]
            return _KINDS[kind][1].format(headings[column], at).replace(" - -", " + ")

        names = [" * ".join(written(*factor) for factor in x) or "intercept" for x in self.terms]
        for index, term in enumerate(self.terms):
            if [factor.kind for factor in term] == ["linear"]:
                table[:, 0] -= term[0].knot * table[:, index]
                names[index] = headings[term[0].column]
        actions = typed(domain.action_names) if domain.action_names else range(self.n_actions)
        rows = pd.MultiIndex.from_product([range(len(shifts)), actions], names=["step", "action"])
        return pd.DataFrame(table, rows, names)
