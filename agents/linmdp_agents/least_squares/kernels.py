"""The compiled loops behind `FusedFit`, which documents the arrays.

A state-action pair has the index a * S + s, so that loops over states vectorise. Features by
coordinate, and their weights, are filled up with zeros to a multiple of `BLOCK` coordinates.
`whiteners[h]` is the lower triangular W with W' W = L_h^-1. An array with a single step serves
every step.
"""

import math

import numpy as np

from linmdp_envs.arrays import Bools, Codes, Floats, Ints
from linmdp_envs.compiled import compiled, inlined
from linmdp_envs.policies import TIE_TOLERANCE
from linmdp_envs.transitions import Outcome, Outcomes

#: Loops take this many coordinates or actions at a time, so that sums stay in registers.
BLOCK = 5
_ENDED = Outcome.ENDED
#: If a tuple multiplies det L by more than this, recompute the leverages: a rank-one downdate would
#: lose too many digits to cancellation.
_STEEP_GROWTH = 1e4


@inlined
def _solve(whitener: Floats, vector: Floats) -> None:
    """vector <- W' W vector, which is L^-1 vector."""
    for i in range(len(whitener) - 1, -1, -1):
        total = 0.0
        for j in range(i + 1):
            total += whitener[i, j] * vector[j]
        vector[i] = total
    _colour(whitener, vector)


@inlined
def _colour(whitener: Floats, vector: Floats) -> None:
    """vector <- W' vector"""
    for i in range(len(whitener)):
        share = vector[i]
        for j in range(i):
            vector[j] += share * whitener[i, j]
        vector[i] = share * whitener[i, i]


@inlined
def _update(whitener: Floats, phi: Floats, weight: float, lost: Floats) -> float:
    """Add `weight` phi phi' to L by Givens rotations of W, and return how many times det L grew.

    L^-1 then falls by the outer product of `lost` with itself.
    """
    root, squares, length = math.sqrt(weight), 1.0, 1.0
    for i in range(len(phi)):
        whitened = lost[i] = 0.0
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


@inlined
def _block(weights: Floats, rows: Floats, first: int, i: int) -> float:
    """The terms of (weights @ rows)[i] that come from one block of rows."""
    total = 0.0
    for offset in range(BLOCK):
        total += weights[first + offset] * rows[first + offset, i]
    return total


@compiled
def _later_blocks(out: Floats, weights: Floats, rows: Floats) -> None:
    """out = weights @ rows, but for the first block, which callers add in a loop of their own."""
    for i in range(len(out)):
        out[i] = 0.0
    for first in range(BLOCK, len(rows), BLOCK):
        is_used = False
        for offset in range(BLOCK):
            is_used |= weights[first + offset] != 0
        if is_used:
            for i in range(len(out)):
                out[i] += _block(weights, rows, first, i)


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
    outcome: Outcomes,
    weights: Floats,
) -> None:
    """Empty `reward` stands for zeros, and empty `weights` for ones."""
    n_pairs, dim, n_states = counts.shape[1], sums.shape[1], sums.shape[2] - 2
    n_actions = n_pairs // n_states
    lost, later = np.empty(phi_by_coordinate.shape[1]), np.empty(n_pairs)
    for k in range(len(lost)):
        lost[k] = 0.0
    for row in range(len(step)):
        h, s, a, arrived = step[row], state[row], action[row], next_state[row]
        is_pair = (0 <= h < horizon) & (0 <= s < n_states) & (0 <= a < n_actions)
        if not (is_pair and 0 <= arrived < n_states):
            raise ValueError("a transition's step, state or action is out of range")
        pair, h_phi, h = a * n_states + s, h % len(phi), h % len(counts)
        paid = reward[row] if len(reward) else 0.0
        if not abs(paid) < np.inf:
            raise ValueError("a transition's reward is not a finite number")
        going_on = 0.0 if outcome[row] >= _ENDED else 1.0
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
        # Leverage falls by (lost . phi)^2, or is summed anew over the rows of W.
        is_steep, rows = growth >= _STEEP_GROWTH, phi_by_coordinate[h_phi]
        for k in range(dim if is_steep else 1):
            for j in range(dim if is_steep else 0):
                lost[j] = whiteners[h, k, j]
            _later_blocks(later, lost, rows)
            kept = (1.0 if k else 0.0) if is_steep else -1.0
            for i in range(n_pairs):
                product = later[i] + _block(lost, rows, 0, i)
                leverage[h, i] = abs(kept * leverage[h, i] + product * product)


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
    bonuses: Floats,
    limit: tuple[Floats, float] | None,
    allowed: Bools | None,
    followed: Floats | None,
    temperature: float | None,
    noise: Floats | None,
    q: Floats,
    codes: Codes,
    mixed: Floats,
) -> int:
    """Fill `q` (H, A * S) and its policy, at as many steps as there are `shifts`.

    An empty `reward` means the logged one. `noise` (steps, M, d) is white. `limit` is an array like
    Q, with 1 if it is a ceiling and -1 if a floor. The policy is `followed`, or softmax, or else
    greedy, and the last two choose among the `allowed` actions (steps, A, S). It is written as
    `Choices`: `mixed` fills from its end, and the index of its first filled row is returned.

    Numba compiles only the code for the arguments that are not None.
    """
    n_states, n_actions, dim = codes.shape[1], mixed.shape[1], sums.shape[1]
    n_pairs, steps, logged, first_row = q.shape[1], len(shifts), len(reward) == 0, len(mixed)
    # Phi' y = sums @ target, where `target` holds V(s') for each s', then 1 for r, then -shift.
    target, weights = np.empty(n_states + 2), np.empty(phi_by_coordinate.shape[1])
    later, scratch = np.empty(n_pairs), np.empty(4 * n_states)
    for s in range(n_states):
        target[s] = 0.0
    for k in range(len(weights)):
        weights[k] = 0.0
    for back in range(1, steps + 1):
        # If LLVM sees that h counts down, its test for overlapping arrays rejects all vector code.
        h = -back % steps
        h_data, phi = h % len(sums), phi_by_coordinate[h % len(phi_by_coordinate)]
        q_h, shift, least, most = q[h], shifts[h], low[h], high[h]
        target[n_states], target[n_states + 1] = 1.0 if logged else 0.0, -shift
        for k in range(dim):
            total = 0.0
            for i in range(n_states + 2):
                total += sums[h_data, k, i] * target[i]
            weights[k] = total
        _solve(whiteners[h_data], weights)

        _later_blocks(later, weights, phi)
        bonus = bonuses[h % len(bonuses)] * (most - least)
        if bonus:
            for i in range(n_pairs):
                raised = shift + bonus * math.sqrt(leverage[h_data, i])
                q_h[i] = raised + later[i] + _block(weights, phi, 0, i)
        else:
            for i in range(n_pairs):
                q_h[i] = shift + later[i] + _block(weights, phi, 0, i)
        if noise is not None:
            _add_largest_draw(q_h, noise[h], most - least, whiteners[h_data], phi, weights, later)
        for a in range(0 if logged else n_actions):
            for s in range(n_states):
                q_h[a * n_states + s] += reward[h, s, a]
        if limit is not None:
            past, sign = limit
            for i in range(n_pairs):
                q_h[i] = sign * min(sign * q_h[i], sign * past[h, i])

        if allowed is not None:  # `later` is spare by now, and takes the masked Q.
            for a in range(n_actions):
                for s in range(n_states):
                    is_allowed = allowed[h % len(allowed), a, s]
                    later[a * n_states + s] = q_h[a * n_states + s] if is_allowed else -np.inf
            q_h = later
        if followed is not None:
            first_row = _average(q_h, followed[h], least, most, target, codes[h], mixed, first_row)
        elif temperature is not None:
            chances = _softmax(q_h, n_actions, temperature)
            first_row = _average(q_h, chances, least, most, target, codes[h], mixed, first_row)
        else:
            first_row = _act_greedily(q_h, least, most, target, codes[h], mixed, first_row, scratch)
    return first_row


@inlined
def _add_largest_draw(
    q: Floats,
    draws: Floats,
    scale: float,
    whitener: Floats,
    phi: Floats,
    weights: Floats,
    later: Floats,
) -> None:
    """Add max_m phi . xi_m to Q, where the M normal `draws` give xi_m ~ N(0, scale^2 L^-1)."""
    largest = np.empty(len(q))
    for i in range(len(q)):
        largest[i] = -np.inf
    for m in range(len(draws)):
        for k in range(len(whitener)):
            weights[k] = draws[m, k]
        _colour(whitener, weights)
        _later_blocks(later, weights, phi)
        for i in range(len(q)):
            drawn, most = later[i] + _block(weights, phi, 0, i), largest[i]
            largest[i] = most if most > drawn else drawn
    for i in range(len(q)):
        q[i] += scale * largest[i]


@inlined
def _average(
    q: Floats,
    policy: Floats,
    low: float,
    high: float,
    values: Floats,
    codes: Codes,
    mixed: Floats,
    first_row: int,
) -> int:
    """Write out a `policy` (S, A), and fill `values` with its means of Q once clipped."""
    n_states, n_actions = policy.shape
    for s in range(n_states):
        first_row -= 1
        values[s], codes[s] = 0.0, first_row - len(mixed)
        for a in range(n_actions):
            mixed[first_row, a] = policy[s, a]
            values[s] += policy[s, a] * min(max(q[a * n_states + s], low), high)
    return first_row


@inlined
def _softmax(q: Floats, n_actions: int, temperature: float) -> Floats:
    """(S, A): chances in proportion to exp(Q / temperature)."""
    n_states = len(q) // n_actions
    policy = np.empty((n_states, n_actions))
    for s in range(n_states):
        best, total = q[s], 0.0
        for a in range(1, n_actions):
            best = max(best, q[a * n_states + s])
        for a in range(n_actions):
            policy[s, a] = math.exp((q[a * n_states + s] - best) / temperature)
            total += policy[s, a]
        for a in range(n_actions):
            policy[s, a] /= total
    return policy


@inlined
def _act_greedily(
    q_by_pair: Floats,
    low: float,
    high: float,
    best: Floats,
    codes: Codes,
    mixed: Floats,
    first_row: int,
    scratch: Floats,
) -> int:
    """Write out the policy that `greedy` would, and fill `best` with the most Q, clipped."""
    n_states, n_actions = len(codes), mixed.shape[1]
    q, found = q_by_pair.reshape(n_actions, n_states), scratch.reshape(4, n_states)
    tops, seconds, sizes, actions = found[0], found[1], found[2], found[3]
    for s in range(n_states):
        tops[s], seconds[s], sizes[s], actions[s] = -np.inf, -np.inf, 0.0, 0.0
    for first in range(0, n_actions, BLOCK):
        for s in range(n_states):
            top, second, size, action = tops[s], seconds[s], sizes[s], actions[s]
            for offset in range(BLOCK):
                a = first + offset
                value = q[min(a, n_actions - 1), s] - (0.0 if a < n_actions else np.inf)
                action = a if value > top else action
                lesser = top if top < value else value
                top = value if value > top else top
                second = lesser if lesser > second else second
                size = abs(value) if (abs(value) > size) & (value > -np.inf) else size
            tops[s], seconds[s], sizes[s], actions[s] = top, second, size, action
    thresholds, tied_states = sizes, 0
    for s in range(n_states):
        best[s] = low if tops[s] < low else high if tops[s] > high else tops[s]
        thresholds[s] = tops[s] - TIE_TOLERANCE * sizes[s]
        codes[s] = actions[s]
        tied_states += seconds[s] >= thresholds[s]
    for s in range(n_states if tied_states else 0):
        if seconds[s] >= thresholds[s]:
            first_row, ties = first_row - 1, 0
            codes[s] = first_row - len(mixed)
            for a in range(n_actions):
                ties += q[a, s] >= thresholds[s]
            for a in range(n_actions):
                mixed[first_row, a] = (q[a, s] >= thresholds[s]) / ties
    return first_row


@compiled
def write_out(codes: Codes, mixed: Floats, table: Floats) -> None:
    """Fill a `table` of zeros (H, S, A) from a policy's `Choices`."""
    for h in range(len(codes)):
        for s in range(codes.shape[1]):
            code = codes[h, s]
            if code >= 0:
                table[h, s, code] = 1.0
            else:
                for a in range(mixed.shape[1]):
                    table[h, s, a] = mixed[code, a]
