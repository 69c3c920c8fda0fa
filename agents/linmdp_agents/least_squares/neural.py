"""The network of the Hy-Q paper's lock experiments: Q_h(x, a) = w_a . softmax(E_h x + b_h)."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from linmdp_agents.least_squares.functions import StepFunction
from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.regression import Batch
from linmdp_envs import Features, checks
from linmdp_envs.arrays import Bools, Floats, Immutable, Ints, frozen
from linmdp_envs.checks import Settings, setting

_POWER_ITERATIONS = 20
_CLUSTERINGS = 20
_LLOYD_ITERATIONS = 10
#: The mean lead of an input's largest logit: decided, yet not so far that gradients vanish.
_LEAD = 6.0


@dataclass(frozen=True, eq=False)
class Encoder(Immutable):
    weights: Floats  # E, (k, d)
    bias: Floats  # b, (k,)

    def __call__(self, inputs: Floats) -> Floats:
        """(k, n), from n inputs."""
        return softmax(self.weights @ inputs.T + self.bias[:, None])


def softmax(logits: Floats) -> Floats:
    """Along the first axis."""
    shares: Floats = np.exp(logits - logits.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares


class Inputs:
    """n inputs, centred and scaled to a mean square length of 1, in single precision for speed.

    Training moves `parameters`, which are [E, b], of shape (k, d + 1), in these units.
    """

    def __init__(self, raw: Floats) -> None:
        self._centre = raw.mean(axis=0)
        centred = raw - self._centre
        self._scale = float(np.linalg.norm(centred) / np.sqrt(len(raw))) or 1.0
        self._rows: NDArray[Any] = np.divide(centred, self._scale, out=centred).astype(np.float32)

    def logits(self, parameters: Floats) -> Floats:
        """(k, n)"""
        products = self._rows @ parameters[:, :-1].T.astype(np.float32)
        return np.ascontiguousarray(products.T, np.float64) + parameters[:, -1:]

    def gradient(self, by_logit: Floats) -> Floats:
        """The gradient in the parameters, from that in the logits."""
        return np.column_stack([by_logit.astype(np.float32) @ self._rows, by_logit.sum(axis=1)])

    def parameters(self, encoder: Encoder) -> Floats:
        weights = encoder.weights
        return np.column_stack([weights * self._scale, encoder.bias + weights @ self._centre])

    def encoder(self, parameters: Floats) -> Encoder:
        weights = parameters[:, :-1] / self._scale
        return Encoder(frozen(weights), frozen(parameters[:, -1] - weights @ self._centre))

    def random_start(self, width: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((width, self._rows.shape[1] + 1))

    def clustered_start(self, width: int, rng: np.random.Generator) -> Floats:
        """Parameters that give each unit a k-means cluster of the leading principal components."""
        axes = rng.standard_normal((self._rows.shape[1], width - 1), np.float32)
        for _ in range(_POWER_ITERATIONS):
            axes = np.linalg.qr(self._rows.T @ (self._rows @ axes)).Q
        points = (self._rows @ axes).astype(np.float64)
        tries = [_k_means(points, width, rng) for _ in range(_CLUSTERINGS)]
        centres = min(tries, key=lambda tried: cdist(tried, points, "sqeuclidean").min(0).sum())
        parameters = np.column_stack([centres @ axes.T, -(centres**2).sum(axis=1) / 2])
        second, first = np.sort(self.logits(parameters), axis=0)[-2:]
        lead = float(np.mean(first - second))
        return parameters * (_LEAD / lead) if lead > 1e-6 else self.random_start(width, rng)


def _k_means(points: Floats, k: int, rng: np.random.Generator) -> Floats:
    """(k, d) centres, seeded as in k-means++. SciPy's fails on fewer than k distinct points."""
    centres = points[rng.integers(len(points), size=k)]
    for i in range(1, k):
        distances = cdist(centres[:i], points, "sqeuclidean").min(axis=0)
        if distances.any():
            centres[i] = rng.choice(points, p=distances / distances.sum())
    for _ in range(_LLOYD_ITERATIONS):
        members = cdist(centres, points, "sqeuclidean").argmin(axis=0) == np.arange(k)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return centres


#: One tuple in this many trains no encoder, so that it can judge between two.
_HOLD_OUT_EVERY = 5
#: No random start is tried if the warm one explains all but this share of the targets' variance.
_SMALL_ERROR = 0.01
#: A random start must win by this many standard errors, since it discards what later steps learnt.
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Neural(Settings):
    """Networks with `width` softmax units on `features.flat`, and a linear head for each action.

    The heads are solved exactly, with a `ridge` that shrinks them towards the lowest target. The
    encoder takes at most `iterations` of L-BFGS, from that of step h + 1 or from its own last
    one, whichever fits better. The last step has none to inherit, and is offered a `start` from
    "clusters" of its inputs, or a "random" one. A fit that leaves much error is repeated from
    random weights, and replaced if that does clearly better on held-out tuples.
    """

    width: int = setting(8, checks.integer, 2)
    iterations: int = setting(25, checks.integer)
    ridge: float = setting(0.01, checks.positive)
    start: Literal["clusters", "random"] = setting(
        "clusters", checks.one_of, ("clusters", "random")
    )

    def regressor(self, features: Features, rng: np.random.Generator) -> "_NeuralStep":
        return _NeuralStep(self, rng)


@dataclass(frozen=True, eq=False)
class Network(Immutable):
    encoder: Encoder
    heads: Floats  # w, (A, k)

    def __call__(self, points: Points) -> Floats:
        return (self.heads @ self.encoder(points.features.flat(points.h, points.states))).T

    @property
    def terms(self) -> dict[str, Floats]:
        """What a policy's file holds of it."""
        return {"encoder": self.encoder.weights, "bias": self.encoder.bias, "heads": self.heads}


@dataclass(frozen=True, eq=False)
class Objective:
    """The weighted ridge loss as a function of the encoder alone, with the best heads put in."""

    inputs: Inputs
    actions: Ints  # in ascending order
    targets: Floats
    weights: Floats
    n_actions: int
    ridge: float

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        """The loss and its gradient, in which the heads, being optimal, count as constants."""
        hidden = softmax(self.inputs.logits(parameters))
        heads = self.best_heads(hidden)
        taken = heads.T.take(self.actions, axis=1)
        predicted = (taken * hidden).sum(axis=0)
        residuals = predicted - self.targets
        loss = self.weights @ residuals**2 + self.ridge * (heads**2).sum()
        by_logit = 2 * self.weights * residuals * hidden * (taken - predicted)
        return float(loss), self.inputs.gradient(by_logit)

    def best_heads(self, hidden: Floats) -> Floats:
        """(A, k): a ridge regression for each action, on the hidden units (k, n)."""
        edges = self.actions.searchsorted(np.arange(self.n_actions + 1))
        groups = [slice(*ends) for ends in pairwise(edges)]
        weighted = hidden * self.weights
        grams = np.array([weighted[:, rows] @ hidden[:, rows].T for rows in groups])
        moments = np.array([weighted[:, rows] @ self.targets[rows, None] for rows in groups])
        return np.linalg.solve(grams + self.ridge * np.eye(len(hidden)), moments)[..., 0]

    def residuals(self, parameters: Floats) -> Floats:
        """(n,), for tuples of no weight too."""
        hidden = softmax(self.inputs.logits(parameters))
        predicted: Floats = (self.best_heads(hidden)[self.actions].T * hidden).sum(axis=0)
        return predicted - self.targets

    def descend(self, start: Floats, iterations: int) -> Floats:
        def flattened(vector: Floats) -> tuple[float, Floats]:
            loss, gradient = self(vector.reshape(start.shape))
            return loss, gradient.ravel()

        found = minimize(
            flattened,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": iterations, "gtol": 1e-3, "ftol": 1e-4},
        )
        return found.x.reshape(start.shape)


@dataclass
class _NeuralStep:
    settings: Neural
    rng: np.random.Generator
    latest: Network | None = None

    def fit(self, batch: Batch) -> StepFunction:
        points, order = batch.points, np.argsort(batch.actions, kind="stable")
        inputs = Inputs(points.features.flat(points.h, points.states[order]))
        targets = batch.targets[order]
        lowest, spread = targets.min(), np.ptp(targets) or 1.0
        objective = Objective(
            inputs,
            batch.actions[order],
            (targets - lowest) / spread,
            batch.weights[order],
            points.features.n_actions,
            self.settings.ridge,
        )
        held_out = (order + 1) % _HOLD_OUT_EVERY == 0
        parameters = self._train(objective, held_out, batch.next_estimate)
        heads = objective.best_heads(softmax(inputs.logits(parameters)))
        # The hidden units sum to 1, so a constant added to the heads is added to Q.
        self.latest = Network(inputs.encoder(parameters), frozen(lowest + spread * heads))
        return self.latest

    def _train(
        self, objective: Objective, held_out: Bools, following: StepFunction | None
    ) -> Floats:
        """A warm start can get stuck, so a random one is tried too where there is room to gain."""
        width, iterations = self.settings.width, self.settings.iterations
        training = replace(objective, weights=objective.weights * ~held_out)
        test_weights = objective.weights * held_out
        starts = self._warm_starts(objective.inputs, following)
        warm = training.descend(min(starts, key=lambda start: objective(start)[0]), iterations)
        errors = test_weights * training.residuals(warm) ** 2
        if errors.sum() <= _SMALL_ERROR * test_weights.sum() * objective.targets.var():
            return warm
        cold = training.descend(objective.inputs.random_start(width, self.rng), iterations)
        gains = errors - test_weights * training.residuals(cold) ** 2
        return cold if gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains) else warm

    def _warm_starts(self, inputs: Inputs, following: StepFunction | None) -> list[Floats]:
        if isinstance(following, Network):
            offered = inputs.parameters(following.encoder)
        elif self.settings.start == "clusters":
            offered = inputs.clustered_start(self.settings.width, self.rng)
        else:
            offered = inputs.random_start(self.settings.width, self.rng)
        return [offered, inputs.parameters(self.latest.encoder)] if self.latest else [offered]
