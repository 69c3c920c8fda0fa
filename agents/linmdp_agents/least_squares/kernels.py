"""The compiled loops behind `FusedFit`, which documents the arrays.

A state-action pair has the index a * S + s, so that loops over states vectorise.
`whiteners[h]` is the lower triangular W with W' W = L_h^-1. An array with a single step serves
every step.
"""

import math

import numpy as np

from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.compiled import compiled, compiled_in_place

#: If a tuple makes det L grow more than this, the fall in leverage would cancel too many digits.
_STEEP_GROWTH = 1e4


@compiled_in_place
def solve(whitener: Floats, vector: Floats) -> None:
    """vector <- W' W vector, which is L^-1 vector."""
    for i in range(len(vector) - 1, -1, -1):
        total = 0.0
        for j in range(i + 1):
            total += whitener[i, j] * vector[j]
        vector[i] = total
    _colour(whitener, vector)


@compiled_in_place
def _colour(whitener: Floats, vector: Floats) -> None:
    """vector <- W' vector"""
    for i in range(len(vector)):
        share = vector[i]
        for j in range(i):
            vector[j] += share * whitener[i, j]
        vector[i] = share * whitener[i, i]


@compiled_in_place
def _update(whitener: Floats, phi: Floats, weight: float, lost: Floats) -> float:
    """Add `weight` phi phi' to L by Givens rotations of W, and return how many times det L grew.

    L^-1 then falls by the outer product of `lost` with itself.
    """
    lost[:] = 0.0
    root, squares, length = math.sqrt(weight), 1.0, 1.0
    for i in range(len(phi)):
        whitened = 0.0
        for j in range(i + 1):
            whitened += whitener[i, j] * phi[j]
        if whitened != 0:
            squares += weight * whitened**2
            before, length = length, math.sqrt(squares)
            cosine, sine = before / length, root * whitened / length
            for j in range(i + 1):
                kept = whitener[i, j]
                whitener[i, j] = cosine * kept - sine * lost[j]
                lost[j] = sine * kept + cosine * lost[j]
    return squares


@compiled_in_place
def _add_combination(out: Floats, weights: Floats, rows: Floats) -> None:
    """out += weights @ rows, five rows at a time, which cuts the traffic to memory."""
    whole = len(weights) - len(weights) % 5
    for k in range(0, whole, 5):
        a, b, c, d, e = weights[k], weights[k + 1], weights[k + 2], weights[k + 3], weights[k + 4]
        if abs(a) + abs(b) + abs(c) + abs(d) + abs(e) != 0:
            for i in range(len(out)):
                out[i] += (
                    a * rows[k, i] + b * rows[k + 1, i] + c * rows[k + 2, i] + d * rows[k + 3, i]
                ) + e * rows[k + 4, i]
    for k in range(whole, len(weights)):
        weight = weights[k]
        if weight != 0:
            for i in range(len(out)):
                out[i] += weight * rows[k, i]


@compiled
def add(
    phi: Floats,
    phi_by_coordinate: Floats,
    counts: Floats,
    sums: Floats,
    whiteners: Floats,
    leverage: Floats,
    update_factors: bool,
    horizon: int,
    step: Ints,
    state: Ints,
    action: Ints,
    reward: Floats,
    next_state: Ints,
    terminated: Bools,
    weights: Floats,
) -> None:
    """Empty `reward` stands for zeros, and empty `weights` for ones."""
    n_pairs, dim, n_states = counts.shape[1], sums.shape[1], sums.shape[2] - 2
    n_actions = n_pairs // n_states
    lost, scratch = np.empty(dim), np.empty(n_pairs)
    for row in range(len(step)):
        h, s, a, arrived = step[row], state[row], action[row], next_state[row]
        if (
            min(h, s, a, arrived) < 0
            or h >= horizon
            or a >= n_actions
            or max(s, arrived) >= n_states
        ):
            raise ValueError("a transition's step, state or action is out of range")
        pair, h_phi, h = a * n_states + s, h % len(phi), h % len(counts)
        paid = reward[row] if len(reward) else 0.0
        going_on = 0.0 if terminated[row] else 1.0
        weight = weights[row] if len(weights) else 1.0
        counts[h, pair] += weight
        for k in range(dim):
            feature = weight * phi[h_phi, pair, k]
            sums[h, k, arrived] += going_on * feature
            sums[h, k, n_states] += paid * feature
            sums[h, k, n_states + 1] += feature
        if not update_factors:
            continue
        growth = _update(whiteners[h], phi[h_phi, pair], weight, lost)
        if not len(leverage):
            continue
        if growth < _STEEP_GROWTH:
            _add_squares(leverage[h], -1.0, lost, phi_by_coordinate[h_phi], scratch)
        else:
            leverage[h] = 0.0
            for k in range(dim):
                _add_squares(leverage[h], 1.0, whiteners[h, k], phi_by_coordinate[h_phi], scratch)


@compiled_in_place
def _add_squares(out: Floats, sign: float, weights: Floats, rows: Floats, scratch: Floats) -> None:
    """out += sign * (weights @ rows)^2, which rounding must not take below 0."""
    scratch[:] = 0.0
    _add_combination(scratch, weights, rows)
    for i in range(len(out)):
        out[i] = abs(out[i] + sign * scratch[i] * scratch[i])


@compiled
def sweep(
    phi_by_coordinate: Floats,
    sums: Floats,
    whiteners: Floats,
    leverage: Floats,
    reward: Floats,
    low: Floats,
    high: Floats,
    shifts: Floats,
    bonus: float,
    noise: Floats,
    ceiling: Floats,
    floor: Floats,
    followed: Floats,
    allowed: Bools,
    temperature: float,
    tie_tolerance: float,
    q: Floats,
    policy: Floats,
    weights: Floats,
) -> None:
    """Fill `q` (H, A * S), its `policy` (H, S, A) and the `weights` (steps, d).

    An empty `reward` means the logged one. `noise` (steps, M, d), if any, is white, and is left
    as the draws that were added. Q is kept below any `ceiling` and above any `floor`, which are
    shaped like it. The policy is `followed`, or softmax, or else greedy. If there is
    an `allowed` (steps, A, S), the last two choose among those actions.
    """
    dim, n_states = sums.shape[1], sums.shape[2] - 2
    n_pairs, steps, logged = phi_by_coordinate.shape[2], len(shifts), len(reward) == 0
    n_actions = n_pairs // n_states
    q[steps:], policy[:steps], policy[steps:] = 0.0, 0.0, 1 / n_actions
    # The target is linear in the columns of `sums`: these are V(s'), then 1 for r, then -shift.
    target, scratch = np.zeros(n_states + 2), np.empty((3, n_states))
    masked = np.empty((n_actions, n_states if len(allowed) else 0))
    for h in range(steps - 1, -1, -1):
        sums_h, whitener = sums[h % len(sums)], whiteners[h % len(whiteners)]
        phi, q_h, width = phi_by_coordinate[h % len(phi_by_coordinate)], q[h], high[h] - low[h]
        target[n_states], target[n_states + 1] = logged, -shifts[h]
        for k in range(dim):
            total = 0.0
            for i in range(n_states + 2):
                total += sums_h[k, i] * target[i]
            weights[h, k] = total
        solve(whitener, weights[h])

        shift, scale = shifts[h], bonus * width
        if bonus == 0:
            q_h[:] = shift
        else:
            leverage_h = leverage[h % len(leverage)]
            for i in range(n_pairs):
                q_h[i] = shift + scale * np.sqrt(leverage_h[i])
        _add_combination(q_h, weights[h], phi)
        if len(noise):
            _add_largest_draw(q_h, noise[h], width, whitener, phi)
        by_action = q_h.reshape(n_actions, n_states)
        if not logged:
            for a in range(n_actions):
                for s in range(n_states):
                    by_action[a, s] += reward[h, s, a]
        for i in range(ceiling.shape[1]):
            q_h[i] = min(q_h[i], ceiling[h, i])
        for i in range(floor.shape[1]):
            q_h[i] = max(q_h[i], floor[h, i])

        if len(allowed):
            for a in range(n_actions):
                for s in range(n_states):
                    is_allowed = allowed[h % len(allowed), a, s]
                    masked[a, s] = by_action[a, s] if is_allowed else -np.inf
            by_action = masked
        if len(followed) == 0 and temperature == 0:
            _act_greedily(by_action, policy[h], target, scratch, tie_tolerance)
            for s in range(n_states):
                target[s] = min(max(target[s], low[h]), high[h])
            continue
        if len(followed) == 0:
            _act_softly(by_action, policy[h], temperature)
        for s in range(n_states):
            target[s] = 0.0
            for a in range(n_actions):
                if len(followed):
                    policy[h, s, a] = followed[h, s, a]
                target[s] += policy[h, s, a] * min(max(by_action[a, s], low[h]), high[h])


@compiled
def occupancy(
    phi: Floats, sums: Floats, whiteners: Floats, start: Floats, policy: Floats, step: int
) -> Floats:
    """(S, A): the estimated mass of each pair at one step, from the `start` distribution (S,)."""
    _, n_states, n_actions = policy.shape
    states, mean = start.copy(), np.empty(phi.shape[2])
    for h in range(step):
        phi_h = phi[h % len(phi)]
        mean[:] = 0.0
        for s in range(n_states):
            for a in range(n_actions):
                mass = states[s] * policy[h, s, a]
                if mass != 0:
                    for k in range(len(mean)):
                        mean[k] += mass * phi_h[a * n_states + s, k]
        solve(whiteners[h % len(whiteners)], mean)
        states[:] = 0.0
        _add_combination(states, mean, sums[h % len(sums)])
    masses = np.empty((n_states, n_actions))
    for s in range(n_states):
        for a in range(n_actions):
            masses[s, a] = states[s] * policy[step, s, a]
    return masses


@compiled
def _add_largest_draw(
    q: Floats, draws: Floats, scale: float, whitener: Floats, phi: Floats
) -> None:
    """Turn white `draws` (M, d) into N(0, scale^2 L^-1), and add the most to each pair."""
    largest, drawn = np.full(len(q), -np.inf), np.empty(len(q))
    for m in range(len(draws)):
        for k in range(draws.shape[1]):
            draws[m, k] *= scale
        _colour(whitener, draws[m])
        drawn[:] = 0.0
        _add_combination(drawn, draws[m], phi)
        for i in range(len(q)):
            largest[i] = drawn[i] if drawn[i] > largest[i] else largest[i]
    for i in range(len(q)):
        q[i] += largest[i]


@compiled_in_place
def _act_softly(q: Floats, policy: Floats, temperature: float) -> None:
    """From Q (A, S), fill `policy` (S, A) in proportion to exp(Q / temperature)."""
    n_actions, n_states = q.shape
    for s in range(n_states):
        best, total = q[0, s], 0.0
        for a in range(1, n_actions):
            best = max(best, q[a, s])
        for a in range(n_actions):
            policy[s, a] = math.exp((q[a, s] - best) / temperature)
            total += policy[s, a]
        for a in range(n_actions):
            policy[s, a] /= total


@compiled_in_place
def _act_greedily(
    q: Floats, policy: Floats, best: Floats, scratch: Floats, tie_tolerance: float
) -> None:
    """From Q (A, S), fill a `policy` of zeros (S, A) as `greedy` would, and each state's `best`."""
    (n_actions, n_states), threshold, ties, last = q.shape, scratch[0], scratch[1], scratch[2]
    for s in range(n_states):
        best[s], threshold[s], ties[s] = -np.inf, 0.0, 0.0
    for a in range(n_actions):
        for s in range(n_states):
            value = q[a, s]
            size = abs(value) if value > -np.inf else 0.0
            best[s] = value if value > best[s] else best[s]
            threshold[s] = size if size > threshold[s] else threshold[s]
    for s in range(n_states):
        threshold[s], last[s] = best[s] - tie_tolerance * threshold[s], 0.0
    for a in range(n_actions):
        for s in range(n_states):
            is_best = 1.0 if q[a, s] >= threshold[s] else 0.0
            ties[s] += is_best
            last[s] += is_best * a
    for s in range(n_states):
        if ties[s] == 1:
            policy[s, np.uint64(np.int64(last[s]))] = 1.0
        else:
            for a in range(n_actions):
                policy[s, a] = (q[a, s] >= threshold[s]) / ties[s]


@compiled
def extremes(table: Floats) -> Floats:
    """(2, steps): the least and the most of each row."""
    found = np.empty((2, len(table)))
    for h in range(len(table)):
        least = most = table[h, 0]
        for i in range(1, table.shape[1]):
            least, most = min(least, table[h, i]), max(most, table[h, i])
        found[0, h], found[1, h] = least, most
    return found
