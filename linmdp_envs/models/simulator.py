"""A model's episodes, sampled by compiled code, and the exact values of its policies.

Every draw inverts distribution functions at one uniform number, which the caller supplies. A
transition first picks a branch, which is a latent class or a sparse target, and then uses what is
left of its number to pick a state of that class. Signed factors have no classes, so the whole low-
rank part is one branch, whose distribution function left . cumsum(right) is bisected.
"""

from typing import Any

import numpy as np

from linmdp_envs.arrays import Choices, Floats, Ints, at_step, frozen
from linmdp_envs.models import kernels
from linmdp_envs.models.dynamics import Dynamics
from linmdp_envs.transitions import Transitions

_SHORTEST_GUIDE = 256
_COLUMNS = tuple(map(np.dtype, (np.int64, np.int64, np.int64, np.float64, np.int64, np.int8)))


class Simulator:
    """A model's arrays, laid out for the kernels. Indices are trusted: callers check them."""

    def __init__(self, dynamics: Dynamics, rewards: Floats, initial: Floats) -> None:
        self._dynamics, self._rewards = dynamics, rewards
        self._starts = _distribution_functions(initial)
        class_masses = dynamics.left * dynamics.right.sum(axis=-1)[:, None, None]
        if dynamics.is_signed:
            class_masses = class_masses.sum(axis=-1, keepdims=True).clip(0)
            cumulative, guide = dynamics.right.cumsum(axis=-1), np.zeros((0, 0, 0), np.int32)
        else:
            cumulative = _distribution_functions(dynamics.right)
            guide = _guide(cumulative)
        pairs = (dynamics.distinct_steps, dynamics.n_states, dynamics.n_actions)
        parts = (np.zeros(1), class_masses, dynamics.chances)
        masses = np.concatenate([np.broadcast_to(x, (*pairs, x.shape[-1])) for x in parts], axis=-1)
        branches = frozen(_distribution_functions(masses))
        self._law = (branches, dynamics.targets, dynamics.left, cumulative, guide)
        #: The model's arguments to the kernels `episodes` and `value`.
        self.to_play = (*self._law, rewards, self._starts)
        self.to_score = (*dynamics.by_pair(), rewards.reshape(len(rewards), -1), initial)

    def starts(self, uniforms: Floats) -> Ints:
        """(n,): start states."""
        states: Ints = self._starts.searchsorted(uniforms, side="right")
        return states

    def next_state(self, h: int, state: int, action: int, uniform: float) -> int:
        return kernels.next_state(*self._law, h, state, action, uniform)

    def step(self, h: int, states: Ints, actions: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        """The next states and the mean rewards of n pairs at step h."""
        rewards = at_step(self._rewards, h).take(states * self._dynamics.n_actions + actions)
        return kernels.next_states(*self._law, h, states, actions, uniforms), rewards

    def episodes(
        self, policies: Choices, played: Ints, uniforms: Floats, action_uniforms: Floats
    ) -> Transitions:
        """n episodes of the policies that `played` names, from (n, 1 + H) and (n, H) uniforms."""
        columns = self.columns(action_uniforms.size)
        kernels.episodes(*self.to_play, *policies, played, uniforms, action_uniforms, *columns)
        return Transitions(*columns[:-1], outcome=columns[-1])

    @staticmethod
    def columns(size: int) -> tuple[Any, ...]:
        """Room for the steps, states, actions, rewards, next states and outcomes of some rows."""
        return tuple([np.empty(size, dtype) for dtype in _COLUMNS])

    def value(self, policy: Choices) -> float:
        """The exact value of one policy under the model's own reward."""
        return kernels.value(*self.to_score, *policy)


def _distribution_functions(masses: Floats) -> Floats:
    """Along the last axis. Each ends in exactly 1, so rounding never picks what has no mass."""
    sums = masses.cumsum(axis=-1)
    totals = sums[..., -1:].copy()
    sums /= np.where(totals > 0, totals, 1)
    sums[..., -1] = 1.0
    return sums


def _guide(cumulative: Floats) -> kernels.Guide:
    """For each of G equal parts of [0, 1), the first state that it can pick: a search is O(1)."""
    size = max(_SHORTEST_GUIDE, 1 << cumulative.shape[-1].bit_length())
    guide, edges = np.empty((*cumulative.shape[:2], size), np.int32), np.arange(size) / size
    for index in np.ndindex(cumulative.shape[:2]):
        guide[index] = cumulative[index].searchsorted(edges, side="right")
    return guide
