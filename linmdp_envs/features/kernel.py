"""Nystrom features of a Matern kernel, whose landmarks are chosen from the data."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.features.base import Features
from linmdp_envs.features.observations import Codec

#: Beyond this many numbers in an observation, distances say too little about similarity.
MOST_COORDINATES = 1000
#: Landmarks are chosen among this many states for each that is wanted.
_CANDIDATES = 6
#: A state whose kernel function the landmarks span but for this variance adds nothing to them.
_SPANNED = 1e-5


class KernelFeatures(Features):
    """Features of vector observations that are made from the data, and again at each refit.

    Observations are standardised by the states seen. The kernel is Matern 3/2, with a length scale
    of `length` * sqrt(coordinates). Pivoted Cholesky picks up to `landmarks` of the states, and
    psi(s) is the projection on their kernel functions, in an orthonormal basis. Then
    phi(s, a) = `mixing`[a] (x) psi(s), so that the actions' weights have the prior `correlation`.
    """

    from_data = stationary = True
    flat_bound = float(np.finfo(np.float32).max)
    #: Until they are `fitted`, there are none.
    dim = 0
    mixing: Floats

    def __init__(self, landmarks: int = 200, length: float = 2.0, correlation: float = 0.9) -> None:
        self.landmarks = checks.integer("landmarks", landmarks)
        self.length = checks.positive("length", length)
        self.correlation = checks.number("correlation", correlation, 0, 1)
        #: What `fitted` made of the data, and a policy's file holds.
        self.arrays: dict[str, Floats] = {}
        self._codec = Codec()

    def __repr__(self) -> str:
        return f"KernelFeatures({self.landmarks}, {self.length}, {self.correlation})"

    @property
    def record(self) -> dict[str, Any]:
        return {"features": "kernel", "kernel": self.arrays}

    def for_problem(
        self, horizon: int, n_actions: int | None, examples: States, codec: Codec
    ) -> Self:
        """A copy with the sizes of a problem, of which `examples` are some states."""
        if codec.shows_step or not n_actions:
            raise ValueError("kernel features need vector observations, and known actions")
        features = copy.copy(self)
        features.horizon, features.n_actions = horizon, n_actions
        features.examples, features._codec = examples[:1], codec
        return features

    def fitted(self, states: States, rng: np.random.Generator) -> Self:
        """A copy whose units and landmarks are those of n states."""
        from scipy.linalg.lapack import dtrtri

        if self.flat_dim > MOST_COORDINATES:
            raise ValueError(
                f"an observation has {self.flat_dim:,} numbers, and kernel features take at most "
                f"{MOST_COORDINATES:,}: shrink it with a wrapper, pass features= such as an "
                "encoder's, or give HyQ a function_class"
            )
        vectors = checks.finite_array("observations", self.flat(0, states))
        varies = np.ptp(vectors, axis=0) > 0
        unit = np.where(varies, vectors.std(axis=0), np.inf) * self.length
        centre, unit = vectors.mean(axis=0), unit * math.sqrt(varies.sum() or 1)
        candidates = (rng.permutation(vectors)[: _CANDIDATES * self.landmarks] - centre) / unit
        chosen, factor = _pivoted_cholesky(candidates, self.landmarks)
        # The symmetric square root of the actions' prior covariance, which treats all alike.
        spectrum, axes = np.linalg.eigh(
            self.correlation + (1 - self.correlation) * np.eye(self.n_actions)
        )
        mixing = (axes * np.sqrt(spectrum.clip(0))) @ axes.T
        return self.with_arrays(centre, 1 / unit, chosen, dtrtri(factor)[0], mixing)

    def with_arrays(
        self, centre: Floats, scales: Floats, points: Floats, basis: Floats, mixing: Floats
    ) -> Self:
        """A copy with the `arrays` of fitted features."""
        features = copy.copy(self)
        features.arrays = {
            "centre": centre,
            "scales": scales,
            "points": points,
            "basis": basis,
            "mixing": mixing,
        }
        features.mixing, features.dim = mixing, len(mixing) * len(points)
        return features

    def psi(self, states: States) -> Floats:
        if not self.dim:
            raise ValueError(
                "kernel features are made from the data at each refit, and this needs fixed ones: "
                "pass features=, a function from an observation to an (A, d) array"
            )
        arrays = self.arrays
        standardised = (self.flat(0, states) - arrays["centre"]) * arrays["scales"]
        psi: Floats = _matern(standardised, arrays["points"]) @ arrays["basis"]
        return psi

    def __call__(self, h: int, states: States) -> Floats:
        psi = self.psi(states)
        phi: Floats = self.mixing[:, :, None] * psi[:, None, None]
        return phi.reshape(len(psi), self.n_actions, self.dim)

    def flat(self, h: int, states: States) -> Floats:
        return np.asarray(states, np.float64).reshape(len(states), self.flat_dim)

    @property
    def flat_dim(self) -> int:
        """The numbers in an observation."""
        return 0 if self.examples is None else self.examples[0].size

    def states_of(self, observations: ArrayLike) -> States:
        return self._codec.batch(observations, self.examples)

    def observations_of(self, states: States) -> States:
        return self._codec.observations(states)


def _matern(some: Floats, others: Floats) -> Floats:
    """(n, m): (1 + r) exp(-r), where r is sqrt(3) times the distance."""
    from scipy.spatial.distance import cdist

    r = cdist(some, others)
    r *= -math.sqrt(3)
    kernel: Floats = np.exp(r)
    kernel *= np.subtract(1, r, out=r)
    return kernel


def _pivoted_cholesky(candidates: Floats, most: int) -> tuple[Floats, Floats]:
    """Landmarks, each the candidate least spanned so far, and the upper factor of their kernel."""
    factor, unspanned = np.zeros((most, len(candidates))), np.ones(len(candidates))
    chosen: list[int] = []
    while (j := len(chosen)) < most and unspanned[i := int(unspanned.argmax())] > _SPANNED:
        column = _matern(candidates[i : i + 1], candidates)[0] - factor[:j, i] @ factor[:j]
        factor[j] = column / math.sqrt(unspanned[i])
        unspanned -= factor[j] ** 2
        chosen.append(i)
    return candidates[chosen], np.triu(factor[: len(chosen), chosen])
