"""Linear MDPs with continuous states. An observation is the k coordinates, then the step."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, Ints, States, at_step, frozen, stored_once
from linmdp_envs.features import Features
from linmdp_envs.models.base import Model
from linmdp_envs.models.mdp import checked_reward_range
from linmdp_envs.signatures import takes

#: A new model's features are tried on about this many states.
_EXAMPLES = 1024
#: Uniform numbers are kept this far from 0 and 1, where a quantile may be infinite.
_MARGIN = 2.0**-53
#: From a step and (n, k) states to (n, A, d) features.
StateFeatures = Callable[[int, Floats], ArrayLike]


class ContinuousMDP(Model):
    """From state x, action a leads to a draw from distribution z with chance phi_h(x, a)[z].

    `features(h, states)` maps (n, k) states to (n, A, d) chances. `distributions` lists the d
    distributions, or has such a list for each step, and `initial` is that of the first state. Each
    is one of SciPy's, or a function `(rng, n)` that draws n states. The mean reward is
    phi . `theta`, which is (d,) or (H, d). `reward_range` defaults to the range of theta.
    """

    feature_map: ContinuousFeatures
    _states = "state_dim", "coordinates of a state"

    def __init__(
        self,
        features: StateFeatures,
        distributions: Sequence[Any],
        theta: ArrayLike,
        initial: Any,
        horizon: int,
        reward_range: tuple[float, float] | None = None,
    ) -> None:
        horizon = checks.integer("horizon", horizon)
        by_step = _by_step(distributions, horizon)
        # A distribution that is listed many times is integrated over once.
        distinct = {id(x): x for step in [*by_step, [initial]] for x in step}
        one_hot = dict(zip(distinct, np.eye(len(distinct)), strict=True))
        parts = [
            as_distribution("initial" if x is initial else "each of distributions", x)
            for x in distinct.values()
        ]
        mixing = np.array([[one_hot[id(x)] for x in step] for step in by_step])
        feature_map = ContinuousFeatures(features, horizon, examples_of(parts))
        self._assemble(feature_map, parts, mixing, one_hot[id(initial)], theta, reward_range)

    @classmethod
    def from_parts(
        cls,
        features: ContinuousFeatures,
        parts: Sequence[Distribution],
        mixing: Floats,
        initial: Floats,
        theta: ArrayLike,
        reward_range: tuple[float, float] | None = None,
    ) -> Self:
        """A model whose distributions are mixtures of K `parts`.

        Their weights are `mixing`, (H, d, K) or (1, d, K), and `initial` (K,).
        """
        mdp = cls.__new__(cls)
        mdp._assemble(features, parts, mixing, initial, theta, reward_range)
        return mdp

    def _assemble(
        self,
        features: ContinuousFeatures,
        parts: Sequence[Distribution],
        mixing: Floats,
        initial: Floats,
        theta: ArrayLike,
        reward_range: tuple[float, float] | None,
    ) -> None:
        self.feature_map, self.parts = features, tuple(parts)
        self.horizon, self.n_actions, self.dim = features.horizon, features.n_actions, features.dim
        self.state_dim = features.state_dim
        if mixing.shape[1] != self.dim:
            raise ValueError(
                f"there are {mixing.shape[1]} distributions, but the features have {self.dim} "
                "coordinates: each coordinate needs one"
            )
        self.mixing = stored_once(checks.distributions("mixing", mixing))
        self.initial_mixing = frozen(checks.distributions("initial", initial).copy())
        self._set_reward(theta, reward_range)

    def _set_reward(self, theta: ArrayLike, reward_range: tuple[float, float] | None) -> None:
        self.theta = frozen(self.weights("theta", theta).copy())
        self.reward_range = checked_reward_range(self.theta, reward_range)

    def weights(self, name: str, given: ArrayLike) -> Floats:
        """(H, d), from such weights or from (d,) for every step."""
        array = checks.finite_array(name, given)
        if array.shape not in ((self.dim,), (self.horizon, self.dim)):
            raise ValueError(
                f"{name} must be weights of shape (d,) or (H, d) = {(self.horizon, self.dim)}, "
                f"got shape {array.shape}"
            )
        return np.broadcast_to(array, (self.horizon, self.dim))

    def rewards(self, h: int, observations: States) -> Floats:
        """(n, A): the mean rewards."""
        rewards: Floats = self.feature_map(h, observations) @ self.theta[h]
        return rewards

    def with_reward(
        self, reward: ArrayLike, reward_range: tuple[float, float] | None = None
    ) -> Self:
        """The same features, dynamics and start, with other weights theta."""
        mdp = copy.copy(self)
        mdp._set_reward(reward, reward_range)
        return mdp

    @cached_property
    def simulator(self) -> ContinuousSimulator:
        """The sampler behind the environments and the logs."""
        return ContinuousSimulator(self)


class ContinuousSimulator:
    """Draws a state from `width` uniforms: one picks a mixture component, the rest a point.

    States are passed and returned as observations, which end in the step.
    """

    def __init__(self, mdp: ContinuousMDP) -> None:
        self._mdp = mdp
        self.width = 1 + max(part.n_uniforms for part in mdp.parts)

    def starts(self, uniforms: Floats) -> States:
        return self.draw(0, self._mdp.initial_mixing[None], uniforms)

    def step(
        self, h: int, states: States, actions: Ints, uniforms: Floats
    ) -> tuple[States, Floats]:
        mdp = self._mdp
        phi = mdp.feature_map.taken(h, states, actions)
        # Unlike a matrix product, this sum is the same to the last bit in a batch of any size.
        rewards = (phi * mdp.theta[h]).sum(axis=1)
        return self.draw(h + 1, phi @ at_step(mdp.mixing, h), uniforms), rewards

    def draw(self, h: int, chances: Floats, uniforms: Floats) -> States:
        """n observations at step h, of parts that have the `chances` (n, K) or (1, K)."""
        sums = chances.cumsum(axis=1)
        chosen = (sums <= uniforms[:, :1] * sums[:, -1:]).sum(axis=1)
        states = np.empty((len(uniforms), self._mdp.state_dim))
        for part in set(chosen.tolist()):
            rows = chosen == part
            states[rows] = self._mdp.parts[part].states(uniforms[rows, 1:])
        return observed(h, states)


def examples_of(parts: Sequence[Distribution]) -> Floats:
    """(n, k): some states of each distribution, the same in every release."""
    stream, size = np.random.RandomState(0), max(16, _EXAMPLES // len(parts))
    draws = [(part, stream.random_sample((size, part.n_uniforms))) for part in parts]
    examples = [part.states(uniforms) for part, uniforms in draws]
    if len(sizes := {x.shape[1] for x in examples}) > 1:
        raise ValueError(f"the distributions' states differ in their dimension: {sorted(sizes)}")
    for (part, uniforms), states in zip(draws, examples, strict=True):
        if not np.array_equal(part.states(uniforms), states):
            raise ValueError("a sampler must draw from the rng that it is given, and no other")
    return np.concatenate(examples)


def _by_step(distributions: Any, horizon: int) -> list[list[Any]]:
    if not isinstance(distributions, list | tuple) or not distributions:
        raise ValueError(f"distributions must be a list of d distributions, got {distributions!r}")
    if not all(isinstance(step, list | tuple) for step in distributions):
        return [list(distributions)]
    if len(distributions) != horizon or len(set(map(len, distributions))) > 1:
        raise ValueError(
            f"distributions must be a list of d, or H = {horizon} lists of d; got lists of lengths "
            f"{list(map(len, distributions))}"
        )
    return [list(step) for step in distributions]


def observed(h: int, states: Floats) -> Floats:
    """(n, k + 1): the observations of (n, k) states at step h."""
    observations = np.empty((len(states), states.shape[1] + 1))
    observations[:, :-1], observations[:, -1] = states, h
    return observations


class ContinuousFeatures(Features):
    """A function of states, whose features are distributions over their d coordinates.

    Sizes and units are read from `examples`, (n, k) states. A `trusted` function is not checked.
    """

    spans_constant = shows_step = True

    def __init__(
        self, function: StateFeatures, horizon: int, examples: Floats, *, trusted: bool = False
    ) -> None:
        if not takes(function, 2):
            raise ValueError(f"features must be a function (h, states), got {function!r}")
        self.function, self._trusted = function, trusted
        self.horizon, self.state_dim = horizon, examples.shape[1]
        self.examples = observed(0, examples[:: len(examples) // 16])
        _, self.n_actions, self.dim = _checked(function, 0, examples, None, None).shape
        first = self.of_states(0, examples)
        self.stationary, self.scale = True, 0.0
        for h in range(horizon):
            phi = self.of_states(h, examples)
            self.stationary &= np.array_equal(phi, first)
            self.scale = max(self.scale, float(np.linalg.norm(phi, axis=2).max()))

    def __call__(self, h: int, states: States) -> Floats:
        if np.shape(states)[1:] != (self.state_dim + 1,):
            raise ValueError(
                f"observations must have shape (n, {self.state_dim + 1}): each is the state's "
                f"coordinates and then the step; got shape {np.shape(states)}"
            )
        return self.of_states(h, np.asarray(states, np.float64)[:, :-1])

    def of_states(self, h: int, states: Floats) -> Floats:
        """(n, A, d), from (n, k) states without their step."""
        if not len(states):
            return np.zeros((0, self.n_actions, self.dim))
        if self._trusted:
            return np.asarray(self.function(h, states))
        return _checked(self.function, h, states, self.n_actions, self.dim)


def _checked(
    function: StateFeatures, h: int, states: Floats, n_actions: int | None, dim: int | None
) -> Floats:
    # The function gets a copy, since one that rescales its argument in place would spoil the data.
    phi = function(h, states.copy())
    phi = checks.finite_array("features(h, states)", phi, n=len(states), A=n_actions, d=dim)
    totals = phi.sum(axis=2)
    wrong = np.abs(totals - 1) > checks.FLOAT32_TOLERANCE
    if phi.min() < -checks.TOLERANCE:
        wrong |= phi.min(axis=2) < -checks.TOLERANCE
    if wrong.any():
        row, action = checks.first_index(wrong)
        raise ValueError(
            "features are the chances of the d distributions, so they must be at least 0 and sum "
            f"to 1; but at step {h}, state {states[row]} and action {action} they are "
            f"{phi[row, action]}, which sum to {totals[row, action]:.6g}"
        )
    chances: Floats = phi.clip(0) / totals[..., None]
    return chances


@dataclass(frozen=True, eq=False)
class Distribution:
    """`transform` maps (n, `n_uniforms`) uniform numbers to (n, k) states from `low` to `high`.

    Quasi-Monte Carlo converges fastest if the first few numbers account for most of the variance.
    """

    transform: Callable[[Floats], ArrayLike]
    n_uniforms: int
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf

    def states(self, uniforms: Floats) -> Floats:
        """(n, k), from n rows of at least `n_uniforms` numbers."""
        inside = uniforms[:, : self.n_uniforms].clip(_MARGIN, 1 - _MARGIN)
        states = checks.finite_array("a distribution's states", self.transform(inside))
        if states.ndim == 1:
            states = states[:, None] if len(inside) > 1 else states[None]
        return checks.finite_array("a distribution's states", states, n=len(inside), k=None)


def as_distribution(name: str, given: Any) -> Distribution:
    """From one of SciPy's distributions, or from a sampler `given(rng, n)`."""
    if isinstance(given, Distribution):
        return given
    if quantiles := getattr(given, "ppf", None) or getattr(given, "icdf", None):
        try:
            low, high = given.support()
            median = quantiles(0.5)
        except (AttributeError, TypeError) as error:
            raise ValueError(
                f"{name} must be a SciPy distribution with its parameters, such as "
                f"scipy.stats.norm(0, 1); got {given!r}"
            ) from error
        # Parameters that are vectors give independent coordinates.
        return Distribution(quantiles, np.size(median), low, high)
    if type(given).__name__ == "multivariate_normal_frozen":
        variances, axes = np.linalg.eigh(given.cov)
        factor = (axes * np.sqrt(variances.clip(0))).T[::-1]
        return Distribution(partial(_gaussian, given.mean, factor), len(factor))
    if hasattr(given, "rvs"):
        return Distribution(partial(_sampled, partial(_by_rvs, given)), 1)
    if takes(given, 2):
        return Distribution(partial(_sampled, given), 1)
    raise ValueError(
        f"{name} must be a SciPy distribution, such as scipy.stats.norm(0, 1), or a function "
        f"(rng, n) that draws n states; got {given!r}"
    )


def _gaussian(mean: Floats, factor: Floats, uniforms: Floats) -> Floats:
    from scipy.special import ndtri

    states: Floats = mean + ndtri(uniforms) @ factor
    return states


def _by_rvs(distribution: Any, rng: np.random.Generator, n: int) -> Any:
    return distribution.rvs(size=n, random_state=rng)


def _sampled(sampler: Callable[[np.random.Generator, int], ArrayLike], uniforms: Floats) -> Any:
    """Plain Monte Carlo: a sampler takes no uniform numbers, so the first one seeds it."""
    return sampler(np.random.default_rng(int(uniforms[0, 0] * 2**53)), len(uniforms))
