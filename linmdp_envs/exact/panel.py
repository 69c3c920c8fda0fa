"""A panel of rewards from which the search for the worst one starts."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Floats
from linmdp_envs.exact.integration import fine_model
from linmdp_envs.exact.planning import occupancy
from linmdp_envs.exact.routes import best_route
from linmdp_envs.exact.span import graded_span
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP, checked_model
from linmdp_envs.policies import UniformPolicy


def reward_panel(
    mdp: LinearMDP | ContinuousMDP, n_random: int = 100, seed: int = 0
) -> Mapping[str, Floats]:
    """Named linear rewards, as (H, d) weights, none of which totals more than 1 in an episode.

    - "random-i" has uniform random weights at every step.
    - "step-h-coordinate-k" pays coordinate k of phi, at step h alone.
    - "hardest-step-h" pays, at step h alone, along the hardest direction found there,
      and "hardest" is that reward for the last step.

    The last two kinds are in units of the longest feature.
    """
    if isinstance(mdp, ContinuousMDP):
        mdp = fine_model(mdp)
    return _Panel(
        checked_model(mdp), checks.integer("n_random", n_random, 0), checks.integer("seed", seed, 0)
    )


class _Panel(Mapping[str, Floats]):
    """Each reward is made when it is asked for: there are H * d of the coordinate kind alone."""

    def __init__(self, mdp: LinearMDP, n_random: int, seed: int) -> None:
        self._mdp = mdp
        self._makers: dict[str, Callable[[], Floats]] = {
            f"random-{i}": partial(self._random, [seed, i]) for i in range(n_random)
        }
        for h in range(mdp.horizon):
            for k in range(mdp.dim):
                self._makers[f"step-{h}-coordinate-{k}"] = partial(self._coordinate, h, k)
            self._makers[f"hardest-step-{h}"] = partial(self._hardest, h)
        self._makers["hardest"] = partial(self._hardest, mdp.horizon - 1)

    def __getitem__(self, name: str) -> Floats:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def _random(self, seed: list[int]) -> Floats:
        weights = np.random.RandomState(seed).random_sample((self._mdp.horizon, self._mdp.dim))
        most = np.abs(self._mdp.reward_table(weights)).max(axis=(1, 2)).sum()
        return weights / (most or 1.0)

    def _coordinate(self, h: int, k: int) -> Floats:
        weights = np.zeros((self._mdp.horizon, self._mdp.dim))
        weights[h, k] = 1 / self._mdp.feature_map.scale
        return weights

    @cached_property
    def _uniform_visits(self) -> Floats:
        return occupancy(self._mdp, UniformPolicy(self._mdp.n_actions))

    def _hardest(self, h: int) -> Floats:
        """Of the directions along which uniform play is graded, or its covariance has its axes,
        the first with the least max_pi E[(phi . v)^2]."""
        mdp, weights = self._mdp, np.zeros((self._mdp.horizon, self._mdp.dim))
        visits = self._uniform_visits[h].ravel()
        span = graded_span(mdp.features(h).reshape(-1, mdp.dim), visits)
        directions = span.basis.T[::-1]
        if not mdp.feature_map.one_hot:  # There, the two are the same.
            axes = span.basis @ np.linalg.eigh(span.coordinates.T * visits @ span.coordinates)[1]
            signs = np.where(axes.max(axis=0) >= -axes.min(axis=0), 1, -1)
            directions = np.concatenate([directions, (signs * axes).T])
        if len(directions):
            reach = np.array(
                [best_route(mdp, h, mdp.feature_map.linear(h, v) ** 2)[0] for v in directions]
            )
            weights[h] = directions[np.argmax(reach <= (1 + 1e-6) * reach.min())]
        return weights / mdp.feature_map.scale
