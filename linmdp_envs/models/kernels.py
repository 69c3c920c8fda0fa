"""The compiled loops behind `Simulator`, which documents the method and lays out the arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from linmdp_envs.arrays import Codes, Floats, Ints
from linmdp_envs.compiled import compiled, inlined
from linmdp_envs.transitions import Outcome, Outcomes

Guide: TypeAlias = NDArray[np.int32]
#: Unsigned, so that numba need not test them for counting from the end.
Indices: TypeAlias = NDArray[np.uint64]
_Law: TypeAlias = tuple[Floats, Ints, Floats, Floats, Guide]
_CONTINUES, _TIMED_OUT = Outcome.CONTINUES, Outcome.TIMED_OUT
_ALMOST_ONE = 1 - 2.0**-53
#: Episodes advance together in blocks whose rows stay in the cache.
_BLOCK = 256


@inlined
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


@inlined
def _move(law: _Law, h: int, states: Any, actions: Any, uniforms: Any, arrivals: Ints) -> None:
    """Fill `arrivals`. A call for each row would spend half its time counting references."""
    branches, targets, left, cumulative, guide = law
    edges, h_right = branches[h % len(branches)], h % len(cumulative)
    targets_h, left_h, sums = targets[h % len(targets)], left[h % len(left)], cumulative[h_right]
    n_classes = edges.shape[2] - 1 - targets.shape[3]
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


@compiled
def _bisect(left: Floats, cumulative: Floats, uniform: float) -> int:
    """The first index at which left @ cumulative exceeds the share `uniform` of its last entry."""
    first, length = 0, cumulative.shape[1]
    while length > 1:
        half, below, total = length >> 1, 0.0, 0.0
        for k in range(len(left)):
            below += left[k] * cumulative[k, first + half - 1]
            total += left[k] * cumulative[k, -1]
        first += half * (below <= uniform * total)
        length -= half
    return first


@compiled
def episodes(
    branches: Floats,
    targets: Ints,
    left: Floats,
    cumulative: Floats,
    guide: Guide,
    rewards: Floats,
    starts: Floats,
    codes: Codes,
    mixed: Floats,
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
            h_rewards = h % len(rewards)
            for i in range(first, last):
                row = i * horizon + h
                s = arrived[row - 1] if h else _first_above(starts, uniforms[i, 0])
                a = codes[played[i] * horizon + h, s]
                if a < 0:
                    a = draw(mixed[a], action_uniforms[i, h])
                step[row], state[row], action[row], reward[row] = h, s, a, rewards[h_rewards, s, a]
                outcome[row] = _TIMED_OUT if h == horizon - 1 else _CONTINUES
            rows = slice(first * horizon + h, last * horizon, horizon)
            _move(law, h, state[rows], action[rows], uniforms[first:last, 1 + h], arrived[rows])


@inlined
def _first_above(ascending: Floats, number: float) -> int:
    """As `searchsorted`, which takes numba a third of a second to compile."""
    first, length = 0, len(ascending)
    while length > 1:
        half = length >> 1
        first += half * (ascending[first + half - 1] <= number)
        length -= half
    return first


@compiled
def value(
    left: Floats,
    right: Floats,
    targets: Ints,
    chances: Floats,
    rewards: Floats,
    initial: Floats,
    codes: Codes,
    mixed: Floats,
) -> float:
    """`left`, `targets`, `chances` and `rewards` have one axis for the pairs, as s * A + a."""
    (horizon, n_states), n_actions, rank = codes.shape, mixed.shape[1], left.shape[2]
    states, masses = np.empty(n_states), np.empty(n_states * n_actions)
    pairs = np.empty(n_states * n_actions, np.uint64)
    for s in range(n_states):
        states[s] = initial[s]
    total = 0.0
    for h in range(horizon):
        h_left, h_right, h_rewards = h % len(left), h % len(right), h % len(rewards)
        count = np.uint64(0)
        for s in range(n_states):
            code = codes[h, s]
            if code >= 0:
                pairs[count], masses[count] = s * n_actions + code, states[s]
                count += np.uint64(1)
                continue
            # List the pairs that are played with no branch: which they are cannot be predicted.
            row, mass = np.uint64(code + len(mixed)), states[s]
            for a in range(n_actions):
                chance = mixed[row, a]
                pairs[count], masses[count] = s * n_actions + a, mass * chance
                count += np.uint64(chance > 0)
        n_listed = int(np.int64(count))
        for i in range(n_listed):
            total += masses[i] * rewards[h_rewards, pairs[i]]
        if h + 1 == horizon:
            break
        for s in range(n_states):
            states[s] = 0.0
        for first in range(0, rank, 5):
            _move_five_classes(
                left[h_left], right[h_right], first, pairs, masses[:n_listed], states
            )
        h_targets, h_chances = h % len(targets), h % len(chances)
        for j in range(targets.shape[2]):
            for i in range(n_listed):
                flow = masses[i] * chances[h_chances, pairs[i], j]
                states[targets[h_targets, pairs[i], j]] += flow
    return total


@inlined
def _move_five_classes(
    left: Floats, right: Floats, j: int, pairs: Indices, masses: Floats, out: Floats
) -> None:
    """out += masses @ left[pairs, j : j + 5] @ right[j : j + 5], with the sums in registers."""
    last = len(right) - 1
    k, m, n, p = min(j + 1, last), min(j + 2, last), min(j + 3, last), min(j + 4, last)
    a = b = c = d = e = 0.0
    for i in range(len(masses)):
        pair, mass = pairs[i], masses[i]
        a += mass * left[pair, j]
        b += mass * left[pair, k]
        c += mass * left[pair, m]
        d += mass * left[pair, n]
        e += mass * left[pair, p]
    b, c, d, e = b * (k > j), c * (m > k), d * (n > m), e * (p > n)  # The last counts once.
    for s in range(len(out)):
        out[s] += (
            a * right[j, s] + b * right[k, s] + c * right[m, s] + d * right[n, s] + e * right[p, s]
        )
