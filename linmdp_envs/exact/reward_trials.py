"""Trying linear rewards on a planner: their coordinates, and the exact gap of each plan."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.available import among
from linmdp_envs.compiled import compiled
from linmdp_envs.exact.span import ROUNDING, anchor_weights
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import PolicyLike, is_policy, members, tabulate

#: Maps a reward, given both as (H, d) weights and as an (H, S, A) table, to a policy.
Planner = Callable[[Floats, Floats], PolicyLike]
#: What `Dynamics.by_pair` gives. A step axis may have length 1.
_Law = tuple[Floats, Floats, Ints, Floats]


class Anchors:
    """Each step's linear functions, with their values at d anchor pairs as coordinates.

    One-hot features are such coordinates already. `steps` is one step or a slice of them.
    """

    def __init__(self, mdp: LinearMDP) -> None:
        self._one_hot, self._shape = mdp.feature_map.one_hot, mdp.shape[1:]
        horizon, dim = 0 if self._one_hot else mdp.horizon, mdp.dim
        self._to_weights = np.zeros((horizon, dim, dim))
        self._to_table, self._from_table = np.zeros((2, horizon, dim, np.prod(self._shape)))
        self._from_states = np.zeros((horizon, dim, mdp.n_states))
        for h in range(horizon):
            rows = mdp.features(h).reshape(-1, dim)
            basis = anchor_weights(rows).T
            self._to_weights[h, : len(basis)] = basis
            self._to_table[h, : len(basis)] = basis @ rows.T
            self._from_table[h, : len(basis)] = np.linalg.pinv(rows @ basis.T)
            by_action = self._to_table[h].T.reshape(*self._shape, dim)
            differences = np.linalg.qr((by_action - by_action[:, :1]).reshape(-1, dim), "r")
            flat = null_space(differences, ROUNDING)
            self._from_states[h] = flat @ np.linalg.pinv(by_action[:, 0] @ flat, ROUNDING)

    def tables(self, steps: int | slice, coordinates: Floats) -> Floats:
        """(..., S, A), from coordinates (..., d)."""
        if self._one_hot:
            flat = coordinates.copy()
        elif isinstance(steps, slice):
            flat = coordinates[:, None] @ self._to_table[steps]
        else:
            flat = coordinates @ self._to_table[steps]
        return flat.reshape(*coordinates.shape[:-1], *self._shape)

    def fit(self, steps: int | slice, tables: Floats) -> Floats:
        """(..., d): the coordinates of the least-squares fits to tables (..., S, A)."""
        flat = tables.reshape(*tables.shape[:-2], -1, 1)
        return (flat if self._one_hot else self._from_table[steps] @ flat)[..., 0]

    def fit_states(self, h: int, values: Floats) -> Floats:
        """(d,): the same for values (S,), among the functions that ignore the action."""
        return values.repeat(self._shape[1]) if self._one_hot else self._from_states[h] @ values

    def weights(self, coordinates: Floats) -> Floats:
        """(H, d), from coordinates of the same shape."""
        if self._one_hot:
            return coordinates.copy()
        return (coordinates[:, None] @ self._to_weights)[:, 0]


class Trial(NamedTuple):
    """One reward, and what the planner made of it."""

    gap: float
    #: (H, d): the reward at the anchors.
    reward: Floats
    #: (n, S, A): the planner's chance of each action, up to the last step that pays.
    chances: Floats


class Trials:
    """Counts the `plans`, and keeps the largest `gap` so far with its `weights`."""

    def __init__(self, mdp: LinearMDP, planner: Planner, allowed: Bools | None) -> None:
        self.mdp, self.anchors, self._planner = mdp, Anchors(mdp), planner
        self.plans, self.gap, self.weights = 0, 0.0, np.zeros((mdp.horizon, mdp.dim))
        self._allowed = None if allowed is None else np.broadcast_to(allowed, mdp.shape)
        #: (H, S, A): minus infinity for an action that is not allowed, and otherwise 0.
        self.barred = np.where(True if allowed is None else allowed, np.zeros(mdp.shape), -np.inf)
        self._states, self._constant = np.arange(mdp.n_states), None
        if mdp.feature_map.spans_constant:
            self._constant = self.anchors.fit(slice(None), np.ones(mdp.shape))
        self._law, self._shows_q = mdp.dynamics.by_pair(), True

    def as_given(self, weights: Floats) -> Trial:
        """Try (H, d) weights at their own size."""
        table = self.mdp.reward_table(weights).copy()
        return self._judged(self.anchors.fit(slice(None), table), weights, table)

    def __call__(self, reward: Floats) -> Trial:
        """Try a reward (H, d) at the largest size that it may have."""
        reward, table = self._scaled(reward, _paid_steps(reward))
        return self._judged(reward, self.anchors.weights(reward), table)

    def choices(self, reward: Floats, paid: slice, steps: slice) -> Floats:
        """(n, S, A): the planner's chances at some `steps`. This is quicker than a trial."""
        reward, table = self._scaled(reward, paid)
        plan = self._plan(self.anchors.weights(reward), table, steps)
        return sum(share * chances for share, chances in plan)  # type: ignore[return-value]

    def believed(self, reward: Floats, h: int) -> Floats | None:
        """(d,): the planner's Q at step h less its median, or None if its plans have no `q`.

        The reward is paid at steps h and h + 1.
        """
        if not self._shows_q:
            return None
        scaled, table = self._scaled(reward, slice(h, h + 2))
        if not (spread := np.ptp(table[h + 1])):
            return None
        self.plans += 1
        policy: Any = self._planner(self.anchors.weights(scaled), table)
        try:
            q = checks.finite_array("q", policy.q(h, self._states), S=len(table[h]), A=None)
        except (AttributeError, TypeError, ValueError):
            self._shows_q = False
            return None
        scale = spread / np.ptp(self.anchors.tables(h + 1, reward[h + 1]))
        return self.anchors.fit(h, (q - np.median(q)) / scale)

    def _scaled(self, reward: Floats, paid: slice) -> tuple[Floats, Floats]:
        """The reward and its table, once the steps' largest absolute rewards add up to 1."""
        reward, table = reward.copy(), np.zeros(self.mdp.shape)
        part, largest = self.anchors.tables(paid, reward[paid]), np.abs(reward).max()
        lows, highs = part.min(axis=(1, 2)), part.max(axis=(1, 2))
        middles = np.zeros(len(part))
        if self._constant is not None:  # A constant changes no gap, and only uses up the size.
            middles = (lows + highs) / 2
            reward[paid] -= middles[:, None] * self._constant[paid]
        size = np.maximum(highs - middles, middles - lows).sum()
        scale = 1 / size if size > ROUNDING * largest else 0.0
        table[paid] = (part - middles[:, None, None]) * scale
        return reward * scale, table

    def _judged(self, reward: Floats, weights: Floats, table: Floats) -> Trial:
        steps = slice(0, _paid_steps(weights).stop)
        rewards, barred = (x[steps].reshape(steps.stop, -1) for x in (table, self.barred))
        gap, planned = 0.0, np.zeros(table[steps].shape)
        for share, chances in self._plan(weights.copy(), table.copy(), steps):
            losses = _losses(self._law, rewards, barred, chances.reshape(rewards.shape))
            gap += share * float(self.mdp.initial @ losses)
            planned += share * chances
        if gap > self.gap:
            self.gap, self.weights = gap, weights
        return Trial(gap, reward, planned)

    def _plan(self, weights: Floats, table: Floats, steps: slice) -> list[tuple[float, Floats]]:
        """The share of each member of the plan, and its chances at some steps."""
        self.plans += 1
        mdp, plan = self.mdp, []
        for share, member in members(self._planner(weights, table)):
            # The first plan is read whole, which checks that it is for this model.
            if self.plans == 1 or not is_policy(member):
                chances = tabulate(member, mdp.shape)[steps].copy()
            else:
                rows = [member.probabilities(h, self._states) for h in range(mdp.horizon)[steps]]  # type: ignore[union-attr]
                chances = checks.distributions("the plan", checks.finite_array("the plan", rows))
            allowed = None if self._allowed is None else self._allowed[steps]
            plan.append((share, among(chances, allowed)))
        return plan


def _paid_steps(reward: Floats) -> slice:
    """From the first step whose reward is not 0 to the last, or else step 0."""
    paid = reward.nonzero()[0]
    return slice(int(paid[0]), int(paid[-1]) + 1) if len(paid) else slice(0, 1)


@compiled
def _losses(law: _Law, rewards: Floats, barred: Floats, policy: Floats) -> Floats:
    """(S,): V* less the policy's value, from each start. The tables are (steps, S * A).

    Plain loops, since numba takes a second to compile a matrix product.
    """
    left, right, targets, chances = law
    rank, n_states = right.shape[1:]
    n_actions = rewards.shape[1] // n_states
    best, own, losses = np.empty(n_states), np.empty(n_states), np.empty(n_states)
    best_by_class, own_by_class = np.empty(rank), np.empty(rank)
    best_q, own_q = np.empty(rewards.shape[1]), np.empty(rewards.shape[1])
    for s in range(n_states):
        best[s] = own[s] = 0.0
    for h in range(len(rewards) - 1, -1, -1):
        h_left, h_right = h % len(left), h % len(right)
        h_targets, h_chances = h % len(targets), h % len(chances)
        for k in range(rank):
            of_best = of_own = 0.0
            for s in range(n_states):
                of_best += right[h_right, k, s] * best[s]
                of_own += right[h_right, k, s] * own[s]
            best_by_class[k], own_by_class[k] = of_best, of_own
        for pair in range(len(best_q)):
            of_best = of_own = rewards[h, pair]
            for k in range(rank):
                of_best += left[h_left, pair, k] * best_by_class[k]
                of_own += left[h_left, pair, k] * own_by_class[k]
            for j in range(targets.shape[2]):
                chance, target = chances[h_chances, pair, j], targets[h_targets, pair, j]
                of_best, of_own = of_best + chance * best[target], of_own + chance * own[target]
            best_q[pair], own_q[pair] = of_best + barred[h, pair], of_own
        for s in range(n_states):
            most, mean = -np.inf, 0.0
            for pair in range(s * n_actions, (s + 1) * n_actions):
                most = best_q[pair] if best_q[pair] > most else most
                mean += policy[h, pair] * own_q[pair]
            best[s], own[s], losses[s] = most, mean, most - mean
    return losses
