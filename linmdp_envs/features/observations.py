"""An environment's observations as rows of numbers, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from linmdp_envs.arrays import States

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete)


@dataclass(frozen=True)
class Codec:
    """Transitions hold arrays as they are, and Tuple or Dict observations flattened."""

    #: None where observations are known only to be arrays.
    space: gym.Space[Any] | None = None
    #: Whether an observation is a pair (h, s), of which transitions hold s alone.
    shows_step: bool = False

    def __post_init__(self) -> None:
        if self.space is not None:
            _check_numeric(self.space, "the observation")

    @cached_property
    def _flattened(self) -> gym.Space[Any] | None:
        return None if isinstance(self.space, ARRAY_SPACES) else self.space

    @property
    def state_space(self) -> gym.Space[Any]:
        assert self.space is not None
        return self.space if self._flattened is None else spaces.flatten_space(self.space)

    def state(self, observation: Any) -> Any:
        """One observation, as a fresh array."""
        space = self._flattened
        return np.array(observation) if space is None else spaces.flatten(space, observation)

    def observation(self, h: int, state: Any) -> Any:
        """One state, as the environment showed it at step h."""
        if self.shows_step:
            return np.array((h, state))
        return state if self._flattened is None else spaces.unflatten(self._flattened, state)

    def states(self, observations: Any) -> States:
        """n observations, which may be flattened already."""
        if self._flattened is None:
            return np.asarray(observations)
        if getattr(observations, "shape", ())[1:] == (spaces.flatdim(self._flattened),):
            return np.asarray(observations)
        try:
            return np.array([self.state(observation) for observation in observations])
        except (TypeError, LookupError) as error:
            raise ValueError(
                f"observations must be a batch from {self._flattened}, such as [observation]"
            ) from error

    def batch(self, observations: Any, examples: States | None) -> States:
        """The same, checked to be shaped like some `examples`."""
        states = self.states(observations)
        if examples is None or not states.size:
            return states
        if not states.ndim or states.shape[1:] != examples.shape[1:]:
            raise ValueError(
                f"observations must be a batch of shape {('n', *examples.shape[1:])}, such as "
                f"[observation]; got shape {states.shape}"
            )
        return states

    def observations(self, states: States) -> States:
        """n states as one array: (n, k) for a Tuple of k like parts, and otherwise with fields."""
        return states if self._flattened is None else _unflattened(self._flattened, states)


def _check_numeric(space: gym.Space[Any], name: str) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            _check_numeric(part, f"{name}[{key!r}]")
    elif not isinstance(space, (*ARRAY_SPACES, spaces.MultiBinary, spaces.OneOf, spaces.Text)):
        raise ValueError(
            f"observations must be numbers of a fixed size, but {name} is a "
            f"{type(space).__name__}: drop it with gymnasium.wrappers.FilterObservation, or encode "
            "it with a wrapper"
        )


def _unflattened(space: gym.Space[Any], rows: States) -> States:
    if isinstance(space, spaces.Discrete):
        numbers: States = space.start + rows.argmax(axis=1)
        return numbers
    if isinstance(space, spaces.Box):
        return rows.reshape(len(rows), *space.shape).astype(space.dtype)
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return np.array([spaces.unflatten(space, row) for row in rows])
    named: dict[str, Any] = (
        dict(space.spaces)
        if isinstance(space, spaces.Dict)
        else {f"f{i}": part for i, part in enumerate(space.spaces)}
    )
    edges = np.cumsum([spaces.flatdim(part) for part in named.values()])[:-1]
    parts = list(map(_unflattened, named.values(), np.split(rows, edges, axis=1)))
    kinds = [(part.dtype, part.shape[1:]) for part in parts]
    if isinstance(space, spaces.Tuple) and len(set(kinds)) == 1:
        return np.stack(parts, axis=1)
    batch = np.empty(len(rows), [(name, *kind) for name, kind in zip(named, kinds, strict=True)])
    for name, part in zip(named, parts, strict=True):
        batch[name] = part
    return batch
