"""The function classes that Hy-Q and fitted Q-iteration can regress with."""

import copy
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, cast

import numpy as np

from linmdp_agents.least_squares.fits import RidgeFit, StepwiseFit, linear_fit
from linmdp_agents.least_squares.points import Points
from linmdp_agents.least_squares.regression import FunctionClass, Samples, Target
from linmdp_agents.least_squares.sweep import Fit
from linmdp_envs import Features, Transitions
from linmdp_envs.arrays import Floats


class SklearnRegressor(Protocol):
    def fit(self, X: Any, y: Any, /, **options: Any) -> Any: ...

    def predict(self, X: Any, /) -> Any: ...


@dataclass(frozen=True)
class SklearnClass:
    """The functions of phi(s, a) that a scikit-learn-style `estimator` can fit."""

    estimator: SklearnRegressor

    def regressor(
        self, features: Features, h: int, balanced: bool, rng: np.random.Generator
    ) -> "_SklearnStep":
        return _SklearnStep(self.estimator, Samples(features, h, balanced), rng)


@dataclass
class _SklearnStep:
    estimator: SklearnRegressor
    samples: Samples
    rng: np.random.Generator

    def add(self, tuples: Transitions, offline: bool) -> None:
        self.samples.add(tuples, offline)

    def fit(self, target: Target) -> "_SklearnEstimate":
        samples = self.samples
        if not len(samples):
            return _SklearnEstimate(None)
        model = self._fresh_model()
        inputs = samples.points.phi[np.arange(len(samples)), samples.actions]
        weights = samples.weights()
        options = {"sample_weight": weights} if (weights != 1).any() else {}
        model.fit(inputs, samples.targets(target), **options)
        return _SklearnEstimate(model)

    def _fresh_model(self) -> SklearnRegressor:
        """A copy whose unset seeds, also those inside a pipeline, come from the run."""
        model: Any = copy.deepcopy(self.estimator)
        if hasattr(model, "get_params"):
            unseeded = [
                name
                for name, value in model.get_params().items()
                if name.endswith("random_state") and value is None
            ]
            model.set_params(**{name: int(self.rng.integers(2**31)) for name in unseeded})
        return cast(SklearnRegressor, model)


@dataclass(frozen=True)
class _SklearnEstimate:
    model: SklearnRegressor | None

    def __call__(self, points: Points) -> Floats:
        n_points, n_actions, dim = points.phi.shape
        if self.model is None:
            return np.zeros((n_points, n_actions))
        predicted = self.model.predict(points.phi.reshape(-1, dim))
        return np.asarray(predicted, np.float64).reshape(n_points, n_actions)


FunctionClassLike: TypeAlias = Literal["linear", "neural"] | FunctionClass | SklearnRegressor


def check_function_class(name: str, function_class: FunctionClassLike) -> None:
    if function_class != "linear":
        _resolved(function_class)


def fit_for(
    function_class: FunctionClassLike,
    features: Features,
    rng: np.random.Generator,
    ridge: float,
    stationary: bool,
    norm_bound: float | None = None,
    balanced: bool = False,
) -> Fit:
    """An empty fit. If `balanced`, offline and online data weigh half each."""
    if function_class != "linear":
        functions = _resolved(function_class)
        steps = [functions.regressor(features, h, balanced, rng) for h in range(features.horizon)]
        return StepwiseFit(features, steps, stationary)
    if balanced or norm_bound:
        return RidgeFit(features, ridge, stationary, balanced, norm_bound)
    return linear_fit(features, ridge, stationary)


def _resolved(function_class: FunctionClassLike) -> FunctionClass:
    if function_class == "neural":
        from linmdp_agents.least_squares.neural import Neural

        return Neural()
    if not isinstance(function_class, type | str):
        if hasattr(function_class, "predict") and hasattr(function_class, "fit"):
            return SklearnClass(cast(SklearnRegressor, function_class))
        if hasattr(function_class, "regressor"):
            return function_class
    raise ValueError(
        "function_class must be 'linear', 'neural', a regressor with methods fit and predict, "
        f"or a FunctionClass, got {function_class!r}"
    )
