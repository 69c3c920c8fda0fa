"""Features that a user's function computes, and the conversion of whatever is `features=`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.features.base import Features
from linmdp_envs.features.finite import TableFeatures
from linmdp_envs.features.observations import Codec
from linmdp_envs.signatures import takes

_FULLY_TRIED = 8
_ROUNDING = 1e-12
#: A function's values are remembered until they take this many bytes, and then forgotten.
_REMEMBERED_BYTES = 2**27
_BYTES_PER_ENTRY = 130


@dataclass(frozen=True)
class BatchFeatures:
    """Features from `function(h, observations)`, which gives (n, A, d) for n observations.

    Where an environment shows (h, s), `observations` are the n state numbers s. For a Tuple of k
    like parts they are an (n, k) array, and for a Dict, `observations[key]` is an array of n.
    """

    function: Callable[..., ArrayLike]
    _takes_step: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"BatchFeatures needs a function (h, observations), got {self.function!r}"
            )

    def _values(self, h: int, states: States, codec: Codec, **sizes: int | None) -> Floats:
        phi = self.function(h, codec.observations(states))
        return checks.finite_array("features(h, observations)", phi, n=len(states), **sizes).copy()


class _OneAtATime(BatchFeatures):
    """A function from one observation to (A, d) features, in the form of a batched one."""

    _takes_step = False

    def _values(self, h: int, states: States, codec: Codec, **sizes: int | None) -> Floats:
        try:
            rows = [np.array(self.function(codec.observation(h, state))) for state in states]
        except TypeError as error:
            if takes(self.function, 1):
                raise
            raise ValueError(
                "features must take one observation and return an (A, d) array, with a row "
                "for each action; for a function (h, observations), pass BatchFeatures(f)"
            ) from error
        name = "features(observation)"
        n_actions, dim = checks.finite_array(name, rows[0], **sizes).shape
        return checks.finite_array(name, rows, n=len(rows), A=n_actions, d=dim)


#: A function from one observation to (A, d) features, or its batched form.
FeatureFunction: TypeAlias = Callable[[Any], ArrayLike] | BatchFeatures
#: A feature map, a function, or an (H, S, A, d) or (S, A, d) array.
FeaturesLike: TypeAlias = Features | FeatureFunction | ArrayLike


class FunctionFeatures(Features):
    """A user's function, with the sizes of the problem for which it is used."""

    flat_bound = float(np.finfo(np.float32).max)
    provisional = True

    def __init__(
        self,
        function: FeatureFunction,
        horizon: int,
        n_actions: int,
        dim: int,
        codec: Codec | None = None,
    ) -> None:
        self.function = function if isinstance(function, BatchFeatures) else _OneAtATime(function)
        self.horizon, self.n_actions, self.dim = horizon, n_actions, dim
        self._codec = codec or Codec()
        self._takes_step = self.function._takes_step or self._codec.shows_step
        self.stationary = not self._takes_step
        # Until data show otherwise.
        self.spans_constant, self.extents = True, np.zeros(dim)

    def for_problem(
        self, horizon: int, n_actions: int | None, examples: States, codec: Codec
    ) -> Features:
        """Read d, the units, and A unless it is given, from the features of the examples."""
        phi = self.function._values(0, examples.copy(), codec, A=n_actions, d=None)
        features = FunctionFeatures(self.function, horizon, phi.shape[1], phi.shape[2], codec)
        features.examples, features.extents = examples, np.abs(phi).max(axis=(0, 1))
        features.scale = float(np.linalg.norm(phi, axis=2).max()) or 1.0
        features.stationary = features.stationary or features.same_at_every_step(examples)
        return features

    def __call__(self, h: int, states: States) -> Floats:
        if not len(states := self.states_of(states)):
            return np.zeros((0, self.n_actions, self.dim))
        state_bytes, phi_bytes = states[:1].nbytes, 8 * self.n_actions * self.dim
        room = _REMEMBERED_BYTES // (state_bytes + phi_bytes + _BYTES_PER_ENTRY) - len(states)
        if self._takes_step or states.dtype.hasobject or room < 0:
            return self._computed(h, states)
        if len(known := self._remembered.setdefault(states.dtype, {})) > room:
            known.clear()
        keys = _as_bytes(states)
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            phi = self._computed(h, states[list(new.values())])
            known.update(zip(new, _as_bytes(phi), strict=True))
        joined = bytearray().join([known[key] for key in keys])
        return np.frombuffer(joined).reshape(len(states), self.n_actions, self.dim)

    def _computed(self, h: int, states: States) -> Floats:
        # The function gets a copy, since one that rescales its argument would spoil the data.
        return self.function._values(h, states.copy(), self._codec, A=self.n_actions, d=self.dim)

    @cached_property
    def _remembered(self) -> dict[np.dtype[Any], dict[bytes, bytes]]:
        """The features of states, so that a function of one observation sees each state once."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_remembered"}

    def tabulated(self, n_states: int) -> Features:
        steps, sizes = self.horizon if self._takes_step else 1, (n_states, self.n_actions, self.dim)
        checks.fits_in_memory("a table of these features", 24.0 * steps * np.prod(sizes))
        phi = np.stack([self._computed(h, np.arange(n_states)) for h in range(steps)])
        return TableFeatures(np.broadcast_to(phi, (self.horizon, *sizes)))

    def same_at_every_step(self, states: States) -> bool:
        """Compare step 0 with every other for a few of the states, and with one for the rest."""
        if not self._takes_step or self.horizon == 1:
            return True
        first, rows = self(0, states), np.arange(len(states))
        always = rows % (len(states) // _FULLY_TRIED or 1) == 0
        tried = (always | (rows % (self.horizon - 1) == h - 1) for h in range(1, self.horizon))
        try:
            return all(_is_same(first[x], self(h, states[x])) for h, x in enumerate(tried, 1))
        except (LookupError, ValueError):  # A state of one step may mean nothing at another.
            return False

    def states_of(self, observations: ArrayLike) -> States:
        return self._codec.batch(observations, self.examples)

    def observations_of(self, states: States) -> States:
        return self._codec.observations(states)


def as_features(
    given: FeaturesLike,
    horizon: int,
    n_actions: int | None,
    examples: States,
    codec: Codec | None = None,
) -> Features:
    """The feature map of a problem with these sizes, of which `examples` are some states."""
    if isinstance(given, Features):
        features = given
    elif isinstance(given, BatchFeatures) or callable(given):
        features = FunctionFeatures(given, horizon, 0, 0)  # The examples will show its sizes.
    else:
        phi = checks.finite_array("features, unless they are a function,", given)
        features = TableFeatures(
            np.broadcast_to(phi, (horizon, *phi.shape)) if phi.ndim == 3 else phi
        )
    return features.for_problem(horizon, n_actions, examples, codec or Codec())


def _as_bytes(array: States) -> list[bytes]:
    whole, size = array.tobytes(), array[:1].nbytes
    return [whole[row * size : (row + 1) * size] for row in range(len(array))]


def _is_same(phi: Floats, other: Floats) -> bool:
    """A matrix product rounds differently in batches of different sizes."""
    sizes = np.abs(phi).max(axis=(0, 1), initial=0)
    return bool((np.abs(phi - other) <= _ROUNDING * sizes).all())
