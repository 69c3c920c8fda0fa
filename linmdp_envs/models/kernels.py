"""The compiled loops behind `Simulator`, which documents the method and lays out the arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.compiled import compiled, compiled_in_place
from linmdp_envs.transitions import Outcome, Outcomes

Guide: TypeAlias = NDArray[np.int32]
_Law: TypeAlias = tuple[Floats, Ints, Floats, Floats, Guide]
_CONTINUES, _TIMED_OUT = Outcome.CONTINUES, Outcome.TIMED_OUT
_ALMOST_ONE = 1 - 2.0**-53
#: Episodes advance together in blocks whose rows stay in the cache.
_BLOCK = 256


@compiled_in_place
def _row(by_step: NDArray[Any], h: int) -> int:
    """Where step h is, if one step may serve for all. A remainder would be a slow division."""
    return min(h, len(by_step) - 1)


@compiled_in_place
def draw(chances: Floats, uniform: float) -> int:
    """An index of `chances`, which sum to 1; never one whose chance is 0."""
    chosen = 0
    for index in range(len(chances)):
        chosen = index if (uniform >= 0) & (chances[index] > 0) else chosen
        uniform -= chances[index]
    return chosen


@compiled
def draw_each(chances: Floats, uniforms: Floats) -> Ints:
    """(n,): an index for each row of `chances`."""
    chosen = np.empty(len(chances), np.int64)
    for row in range(len(chances)):
        chosen[row] = draw(chances[row], uniforms[row])
    return chosen


@compiled_in_place
def _move(law: _Law, h: int, states: Any, actions: Any, uniforms: Any, arrivals: Ints) -> None:
    """Fill `arrivals`. A call for each row would spend half its time counting references."""
    branches, targets, left, cumulative, guide = law
    edges, sums = branches[_row(branches, h)], cumulative[_row(cumulative, h)]
    targets_h, left_h = targets[_row(targets, h)], left[_row(left, h)]
    n_classes, h_right = edges.shape[2] - 1 - targets.shape[3], _row(cumulative, h)
    for i in range(len(arrivals)):
        state, action, uniform, branch = states[i], actions[i], uniforms[i], 0
        for j in range(1, edges.shape[2]):
            branch += edges[state, action, j] <= uniform
        low, high = edges[state, action, branch], edges[state, action, branch + 1]
        uniform = min((uniform - low) / (high - low), _ALMOST_ONE)
        if branch >= n_classes:
            arrivals[i] = targets_h[state, action, branch - n_classes]
        elif not len(guide):
            arrivals[i] = _bisect(left_h[state, action], sums, uniform)
        else:
            arrived = int(guide[h_right, branch, int(uniform * guide.shape[2])])
            while sums[branch, arrived] <= uniform:
                arrived += 1
            arrivals[i] = arrived


@compiled
def next_state(
    branches: Floats,
    targets: Ints,
    left: Floats,
    cumulative: Floats,
    guide: Guide,
    h: int,
    state: int,
    action: int,
    uniform: float,
) -> int:
    law, arrived = (branches, targets, left, cumulative, guide), np.empty(1, np.int64)
    _move(law, h, (state,), (action,), (uniform,), arrived)
    return int(arrived[0])


@compiled
def next_states(
    branches: Floats,
    targets: Ints,
    left: Floats,
    cumulative: Floats,
    guide: Guide,
    h: int,
    states: Ints,
    actions: Ints,
    uniforms: Floats,
) -> Ints:
    law, arrived = (branches, targets, left, cumulative, guide), np.empty(len(states), np.int64)
    _move(law, h, states, actions, uniforms, arrived)
    return arrived


@compiled_in_place
def _bisect(left: Floats, cumulative: Floats, uniform: float) -> int:
    uniform *= _dot(left, cumulative[:, -1])
    first, length = 0, cumulative.shape[1]
    while length > 1:
        half = length >> 1
        first += half * (_dot(left, cumulative[:, first + half - 1]) <= uniform)
        length -= half
    return first


@compiled_in_place
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@compiled
def episodes(
    branches: Floats,
    targets: Ints,
    left: Floats,
    cumulative: Floats,
    guide: Guide,
    rewards: Floats,
    starts: Floats,
    policies: Floats,
    played: Ints,
    uniforms: Floats,
    action_uniforms: Floats,
    step: Ints,
    state: Ints,
    action: Ints,
    reward: Floats,
    arrived: Ints,
    outcome: Outcomes,
) -> None:
    """Fill the last six arrays, which are the columns of `Transitions`."""
    law, (n_episodes, horizon) = (branches, targets, left, cumulative, guide), action_uniforms.shape
    for first in range(0, n_episodes, _BLOCK):
        last = min(first + _BLOCK, n_episodes)
        for h in range(horizon):
            for i in range(first, last):
                row = i * horizon + h
                s = arrived[row - 1] if h else np.searchsorted(starts, uniforms[i, 0], "right")
                a = draw(policies[played[i], h, s], action_uniforms[i, h])
                step[row], state[row], action[row] = h, s, a
                reward[row] = rewards[_row(rewards, h), s, a]
                outcome[row] = _TIMED_OUT if h == horizon - 1 else _CONTINUES
            rows = slice(first * horizon + h, last * horizon, horizon)
            _move(law, h, state[rows], action[rows], uniforms[first:last, 1 + h], arrived[rows])


@compiled
def value(
    left: Floats,
    right: Floats,
    targets: Ints,
    chances: Floats,
    rewards: Floats,
    initial: Floats,
    policy: Floats,
) -> float:
    """All but `right` and `initial` have one axis for the pairs, numbered s * A + a."""
    (_, n_pairs, rank), n_states = left.shape, len(initial)
    chance_of, per_action = policy.reshape(len(policy), n_pairs), n_states / n_pairs
    states, classes, latent = initial.copy(), np.zeros(rank + 4, np.uint64), np.zeros(rank + 4)
    for k in range(rank):
        classes[k] = k
    pairs, masses = np.zeros(n_pairs + 4, np.uint64), np.zeros(n_pairs + 4)
    total = 0.0
    for h in range(len(policy)):
        # List the pairs that are played, with no branch: which they are cannot be predicted.
        count = np.uint64(0)
        for pair in range(n_pairs):
            pairs[count] = pair
            count += np.uint64(chance_of[h, pair] > 0)
        played, rewards_h = int(np.int64(count)), rewards[_row(rewards, h)]
        for i in range(played):
            state = np.uint64((np.int64(pairs[i]) + 0.5) * per_action)  # Faster than dividing.
            masses[i] = states[state] * chance_of[h, pairs[i]]
            total += masses[i] * rewards_h[pairs[i]]
        if h + 1 == len(policy):
            break
        for i in range(played, played + 4):
            pairs[i], masses[i] = 0, 0.0
        _add_rows(latent[:rank], left[_row(left, h)], pairs, masses, played)
        _add_rows(states, right[_row(right, h)], classes, latent, rank)
        if targets.shape[2]:
            targets_h, chances_h = targets[_row(targets, h)], chances[_row(chances, h)]
            _add_at(states, targets_h, chances_h, pairs, masses, played)
    return total


@compiled_in_place
def _add_at(
    out: Floats, targets: Ints, chances: Floats, which: NDArray[np.uint64], weights: Floats, n: int
) -> None:
    """out[targets[which]] += weights * chances[which], for the first `n` of both lists."""
    for i in range(n):
        for j in range(targets.shape[1]):
            out[targets[which[i], j]] += weights[i] * chances[which[i], j]


@compiled_in_place
def _add_rows(
    out: Floats, rows: Floats, which: NDArray[np.uint64], weights: Floats, n: int
) -> None:
    """out = weights @ rows[which], four at a time. Both lists are padded with zeros beyond `n`."""
    out[:] = 0.0
    for i in range(0, n, 4):
        a, b, c, d = which[i], which[i + 1], which[i + 2], which[i + 3]
        u, v, w, x = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for k in range(len(out)):
            out[k] += u * rows[a, k] + v * rows[b, k] + w * rows[c, k] + x * rows[d, k]
