"""The two error terms of Hy-Q's analysis, round by round. They need the model, so agents cannot."""

import numpy as np

from linmdp_agents.least_squares import FittedPolicy, maximum
from linmdp_envs import LinearMDP, UniformPolicy, error_terms, solve
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.policies import PolicyLike


class ErrorTrace:
    """Pass it as `run(..., watch=trace)`. It has one entry per deployment of a greedy policy.

    In every round, the comparator's value minus that of the policy played is at most
    `offline + online`. The comparator defaults to the optimal policy.
    """

    def __init__(self, mdp: LinearMDP, comparator: PolicyLike | None = None) -> None:
        self._mdp = mdp
        self._comparator = solve(mdp).policy if comparator is None else comparator
        self._rows: list[tuple[int, float, float]] = []

    def __call__(self, policy: PolicyLike, episodes: int) -> None:
        mdp = self._mdp
        f = np.zeros(mdp.shape)
        if isinstance(policy, FittedPolicy) and policy.backup is maximum:
            low, high = policy.bounds.low, policy.bounds.high
            for h in range(mdp.horizon):
                f[h] = policy.q(h, np.arange(mdp.n_states)).clip(low[h], high[h])
        elif not isinstance(policy, UniformPolicy):  # That one is greedy in f = 0.
            raise ValueError(
                "ErrorTrace needs policies that are greedy in a Q function, as those of LSVIUCB "
                "are, and those of HyQ without uniform_action"
            )
        terms = error_terms(mdp, f, self._comparator, played=policy)
        self._rows.append((episodes, terms.offline.sum(), terms.online.sum()))

    @property
    def episodes(self) -> Ints:
        """The episodes played before each round."""
        return np.array([row[0] for row in self._rows], np.int64)

    @property
    def offline(self) -> Floats:
        """For each round, the Bellman error under the comparator."""
        return np.array([row[1] for row in self._rows])

    @property
    def online(self) -> Floats:
        """For each round, the Bellman error under the policy played."""
        return np.array([row[2] for row in self._rows])
