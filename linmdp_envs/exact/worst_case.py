"""The linear reward on which a planner loses most, by which reward-free exploration is judged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.available import AvailableLike, among, as_available
from linmdp_envs.exact.integration import (
    DEFAULT_RTOL,
    Estimate,
    fine_model,
    integrate,
    nodes_of,
    size_for,
)
from linmdp_envs.exact.planning import evaluate, occupancy, reward_table, solve
from linmdp_envs.exact.routes import best_route
from linmdp_envs.exact.span import graded_span
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP, checked_model
from linmdp_envs.models.nodes import LinearFunction, Nodes, PairFunction, RewardLike
from linmdp_envs.policies import Mixture, PolicyLike, UniformPolicy, members, tabulate

if TYPE_CHECKING:
    from linmdp_envs.exact.reward_trials import Planner

Plan = Callable[[Any], PolicyLike]

_FEWEST_PLANS, _MOST_PLANS = 100, 3600
_LONGEST_WHOLE_PANEL = 1000
_SEARCH_NODES = 256
#: The absolute tolerance of a gap is `rtol` times this share of the reward's norm.
_LEAST_GAP = 0.01
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class WorstReward:
    """The largest `gap` found, the (H, d) `weights` that attain it, and the `plans` it took."""

    gap: Estimate
    weights: Floats
    plans: int


def worst_reward(
    mdp: LinearMDP | ContinuousMDP,
    plan: Plan,
    *,
    plans: int | None = None,
    seed: int = 0,
    rtol: float = DEFAULT_RTOL,
    available: AvailableLike | None = None,
) -> WorstReward:
    """Search for the linear reward with the largest gap, subject to ``sum_h max |r_h| <= 1``.

    The search tries `reward_panel`, and then calls `plan` about `plans` more times: by default
    3,600, or fewer on a large model. `plan` is given each reward as an (H, S, A) table, or on a
    continuous model as a function (h, observations) -> (n, A). There, the gap's numerical error is
    at most `rtol` of it. The plans and the best policy alike keep to the `available` actions.
    """
    _check_plan(plan)
    allowed = _allowed(mdp, available)
    # The planner never gets weights, which it would misread if its features are not the model's.
    if not isinstance(mdp, ContinuousMDP):
        return _search(checked_model(mdp), lambda _, table: plan(table), mdp, plans, seed, allowed)

    nodes, features = nodes_of(mdp, size_for(mdp, _SEARCH_NODES)), mdp.feature_map

    def planner(weights: Floats, _: Floats) -> PolicyLike:
        return nodes.policy(plan(LinearFunction(features, weights)))

    found = _search(nodes.finite, planner, mdp, plans, seed)
    # The search overfits its few nodes, so its reward is rescaled and evaluated on others.
    total = np.abs(fine_model(mdp).reward_table(found.weights)).max(axis=(1, 2)).sum()
    weights = found.weights / max(total, 1.0)
    return WorstReward(_largest_gap(mdp, plan, [weights], rtol), weights, found.plans + 1)


def worst_gap(
    mdp: LinearMDP | ContinuousMDP,
    plan: Plan,
    panel: Mapping[str, RewardLike] | None = None,
    *,
    plans: int | None = None,
    seed: int = 0,
    rtol: float = DEFAULT_RTOL,
    available: AvailableLike | None = None,
) -> Estimate:
    """The gap of `worst_reward`; or, given a `panel`, the largest over those rewards alone."""
    if panel is None:
        return worst_reward(mdp, plan, plans=plans, seed=seed, rtol=rtol, available=available).gap
    if plans is not None:
        raise ValueError("a panel is tried with no search, so pass panel or plans, not both")
    if not isinstance(panel, Mapping) or not panel:
        raise ValueError(f"panel must map names to rewards, and have at least one; got {panel!r}")
    _check_plan(plan)
    allowed = _allowed(mdp, available)
    if isinstance(mdp, ContinuousMDP):
        return _largest_gap(mdp, plan, panel.values(), rtol)
    tables = (reward_table(checked_model(mdp), reward) for reward in panel.values())
    return Estimate(max(0.0, *(_gap(mdp, plan(x.copy()), x, allowed) for x in tables)))


def _gap(
    mdp: LinearMDP, policy: PolicyLike, rewards: Floats, allowed: Bools | None = None
) -> float:
    if allowed is not None:
        shares, policies = zip(*members(policy), strict=True)
        allowed = np.broadcast_to(allowed, mdp.shape)
        policy = Mixture([among(tabulate(x, mdp.shape), allowed) for x in policies], shares)
    return solve(mdp, rewards, available=allowed).value - evaluate(mdp, policy, rewards)


def _largest_gap(
    mdp: ContinuousMDP, plan: Plan, rewards: Iterable[RewardLike], rtol: float
) -> Estimate:
    """Coarse nodes show which rewards might be the worst, and only those are refined."""
    functions = [_as_function(mdp, reward) for reward in rewards]
    policies = [plan(function) for function in functions]

    def gaps(nodes: Nodes, indices: Iterable[int]) -> list[float]:
        pairs = ((nodes.policy(policies[i]), nodes.rewards(functions[i])) for i in indices)
        return [max(0.0, _gap(nodes.finite, *pair)) for pair in pairs]

    few = [nodes_of(mdp, size_for(mdp, 2 * _SEARCH_NODES), replicate) for replicate in range(2)]
    rough = np.max([gaps(nodes, range(len(functions))) for nodes in few], axis=0)
    candidates = np.flatnonzero(rough >= 0.7 * rough.max() if rough.max() > _ROUNDING else [True])
    least = _LEAST_GAP * np.abs(few[0].rewards(functions[candidates[0]])).max(axis=(1, 2)).sum()

    def integrated(indices: list[int], most_nodes: int | None) -> dict[int, Estimate]:
        found = integrate(
            mdp,
            lambda nodes: gaps(nodes, indices),
            rtol,
            scale=lambda x: max(x.max(), least),
            most_nodes=most_nodes,
        )
        return dict(zip(indices, found, strict=True))

    found = integrated(candidates.tolist(), most_nodes=1)
    surely = max(gap - gap.error for gap in found.values())
    found = integrated([i for i, gap in found.items() if gap + gap.error >= surely], None)
    largest = max(found.values())
    return Estimate(largest, max(gap + gap.error for gap in found.values()) - largest)


def _as_function(mdp: ContinuousMDP, reward: RewardLike) -> PairFunction:
    if callable(reward):
        return reward
    weights = mdp.theta if reward is None else mdp.weights("reward", reward)
    return LinearFunction(mdp.feature_map, weights)


def _search(
    finite: LinearMDP,
    planner: Planner,
    mdp: LinearMDP | ContinuousMDP,
    plans: int | None,
    seed: int,
    allowed: Bools | None = None,
) -> WorstReward:
    """The search on `finite`, which is `mdp` or stands in for it."""
    from linmdp_envs.exact.reward_search import search  # Numba is slow to load.
    from linmdp_envs.exact.reward_trials import Trials

    length = _default_length(finite) if plans is None else checks.integer("plans", plans, 0)
    rng, panel = np.random.default_rng(checks.integer("seed", seed, 0)), reward_panel(mdp)
    trials = Trials(finite, planner, allowed)
    search(trials, (panel[name] for name in _sample(list(panel), length, rng)), length, rng)
    return WorstReward(Estimate(trials.gap), trials.weights, trials.plans)


def _allowed(mdp: LinearMDP | ContinuousMDP, available: AvailableLike | None) -> Bools | None:
    if available is None:
        return None
    given = as_available(available, checked_model(mdp).feature_map.domain)
    return given.table if given else None


def _check_plan(plan: object) -> None:
    if not callable(plan):
        raise ValueError(
            f"plan must be a function of a reward, such as explorer.plan, got {plan!r}"
        )


def _default_length(mdp: LinearMDP) -> int:
    """About 2 s of work, reckoned from the sizes so that every machine runs the same search."""
    width = 10 + mdp.dynamics.left.shape[-1] + mdp.dynamics.targets.shape[-1]
    width += 0 if mdp.feature_map.one_hot else mdp.dim
    work = mdp.horizon * (1 + mdp.n_states * mdp.n_actions * width / 50_000)
    return int(np.clip(1e5 / work, _FEWEST_PLANS, _MOST_PLANS))


def _sample(names: list[str], length: int, rng: np.random.Generator) -> list[str]:
    """The whole panel, or if it is very long a random sample without the slow "hardest" ones."""
    if len(names) <= max(length, _LONGEST_WHOLE_PANEL):
        return names
    cheap = [name for name in names if not name.startswith("hardest")]
    return [cheap[index] for index in rng.permutation(len(cheap))[: max(length, _FEWEST_PLANS)]]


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
        """The direction v with the least max_pi E[(phi . v)^2], among a Gram-Schmidt basis and the
        eigenvectors of the uniform policy's covariance."""
        mdp, weights = self._mdp, np.zeros((self._mdp.horizon, self._mdp.dim))
        visits = self._uniform_visits[h].ravel()
        span = graded_span(mdp.features(h).reshape(-1, mdp.dim), visits)
        directions = span.basis.T[::-1]
        if not mdp.feature_map.one_hot:  # With one-hot features, the basis is the eigenvectors.
            axes = span.basis @ np.linalg.eigh(span.coordinates.T * visits @ span.coordinates)[1]
            signs = np.where(axes.max(axis=0) >= -axes.min(axis=0), 1, -1)
            directions = np.concatenate([directions, (signs * axes).T])
        if len(directions):
            reach = np.array(
                [best_route(mdp, h, mdp.feature_map.linear(h, v) ** 2)[0] for v in directions]
            )
            weights[h] = directions[np.argmax(reach <= (1 + 1e-6) * reach.min())]
        return weights / mdp.feature_map.scale
