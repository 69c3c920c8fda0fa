"""Qiao and Wang's Algorithms 1 and 2 to the letter, for models small enough to list policies."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmdp_agents.from_log.design import Design
from linmdp_agents.from_log.evaluation import fitted_reward
from linmdp_agents.from_log.model import EmpiricalModel
from linmdp_agents.least_squares.functions import RewardLike, Table, as_table
from linmdp_agents.least_squares.points import all_points
from linmdp_agents.loop.interface import Loop, Planner, RewardFreeAgent, Traits
from linmdp_agents.reward_free.explorer import even_split
from linmdp_envs import Features, Mixture, TabularPolicy, checks
from linmdp_envs.arrays import Floats, Ints
from linmdp_envs.checks import Settings, setting

_LARGEST_NET = 10**6
_MOST_CUTS = 500
_TOLERANCE = 1e-3


@dataclass
class ExhaustiveDesign(Settings, RewardFreeAgent):
    """Solve equation (1) over an explicit policy set, and plan by an argmax over EstimateV.

    A design's estimated covariance must have no eigenvalue below `eigenvalue_floor`. The nets
    have `resolution` points per entry. After a run, `designs` holds each deployment's `Design`.

    Qiao and Wang (2023), https://arxiv.org/abs/2210.00701
    """

    eigenvalue_floor: float = setting(1e-3, checks.positive)
    resolution: int = setting(3, checks.integer, 2)
    max_policies: int = setting(10_000, checks.integer)
    ridge: float = setting(1e-3, checks.positive)
    traits = Traits(reward_free=True, deployments_per_step=1)
    designs = tuple[Design, ...]()

    def learn(self, loop: Loop) -> Planner:
        features = loop.finite_features(self)
        explorative = decision_rules(features, self.resolution, True, self.max_policies)
        model = EmpiricalModel(features, loop.offline, self.ridge)
        self.designs = ()
        for h, episodes in enumerate(loop.paced(even_split(loop.remaining, loop.horizon))):
            candidates = [TabularPolicy(x) for x in policies(explorative[: h + 1], features.shape)]
            phi = features.at(h) / features.scale
            covariances = np.array([_covariance(model, phi, policy, h) for policy in candidates])
            weights, value = _minimax_weights(covariances, self.eigenvalue_floor, h)
            used = np.flatnonzero(weights)
            mixture = Mixture([candidates[i] for i in used], weights[used])
            self.designs += (Design(h, mixture, value, features.dim, floor=1e-12),)
            model.add(loop.deploy(mixture, episodes))
        return _ArgmaxPlanner(
            model, features, decision_rules(features, self.resolution, False, self.max_policies)
        )


def _covariance(model: EmpiricalModel, phi: Floats, policy: TabularPolicy, h: int) -> Floats:
    """(d, d): EstimateER of each entry of phi phi', for features (S, A, d) of length at most 1."""
    covariance = np.empty((phi.shape[2],) * 2)
    for i, j in zip(*np.triu_indices(len(covariance)), strict=True):
        product = Table((phi[..., i] * phi[..., j])[None])
        covariance[i, j] = covariance[j, i] = fitted_reward(model, policy, product, h, bound=1.0)
    return covariance


def _minimax_weights(covariances: Floats, floor: float, h: int) -> tuple[Floats, float]:
    """Minimise max_j trace(C_j M^-1) over mixtures M >= floor * I, by Kelley's cutting planes.

    The variables of each linear program are the weights and then the objective's bound.
    """
    from scipy.optimize import linprog

    n, dim, _ = covariances.shape
    cuts: list[Floats] = []
    limits: list[float] = []
    weights = best_weights = np.full(n, 1 / n)
    best = np.inf
    for _ in range(_MOST_CUTS):
        spectrum, vectors = np.linalg.eigh(np.tensordot(weights, covariances, 1))
        if spectrum[0] < floor * (1 - _TOLERANCE):
            cuts.append(np.append(-(covariances @ vectors[:, 0] @ vectors[:, 0]) / floor, 0))
            limits.append(-1)
        else:
            inverse = vectors / spectrum @ vectors.T
            values = np.tensordot(covariances, inverse, 2)
            if values.max() < best:
                best_weights, best = weights, float(values.max())
            slopes = -np.tensordot(covariances, inverse @ covariances[values.argmax()] @ inverse, 2)
            cuts.append(np.append(slopes, -1))
            limits.append(slopes @ weights - values.max())
        program = linprog(
            np.append(np.zeros(n), 1),
            A_ub=np.array(cuts),
            b_ub=limits,
            A_eq=np.append(np.ones(n), 0)[None],
            b_eq=[1],
            bounds=[(0, None)] * n + [(dim, None)],
        )
        if program.x is None or best <= (1 + _TOLERANCE) * program.x[-1]:
            break
        weights = program.x[:-1].clip(0) / program.x[:-1].clip(0).sum()
    if best == np.inf:
        raise ValueError(
            f"no mixture has estimated eigenvalues of at least {floor:g} at step {h}: lambda* is "
            "too small for this eigenvalue_floor, or 0; LayerwiseDesign needs no floor"
        )
    return best_weights, best


@dataclass(frozen=True, eq=False)
class _ArgmaxPlanner:
    model: EmpiricalModel
    features: Features
    rules: Sequence[Ints]

    def plan(self, reward: RewardLike) -> TabularPolicy:
        """EstimateV of all policies at once: those that end alike share their later values."""
        function, bounds = self.model.given(reward)
        horizon, n_states, n_actions = self.features.shape
        rewards, states = as_table(function, self.features, horizon), np.arange(n_states)
        shifts = bounds.centres(self.model.fit.survey.spans_constant, logged=False)
        values = np.zeros((1, n_states))
        for h in reversed(range(horizon)):
            moves, total = self._regressions[h]
            q = rewards[h] + np.tensordot(values, moves, 1) + shifts[h] * (1 - total)
            taken = q[:, states, self.rules[h]].swapaxes(0, 1)
            values = taken.reshape(-1, n_states).clip(bounds.low[h], bounds.high[h])
        points, chances = self.model.start
        best = np.argmax(values[:, points.states] @ chances)
        choice = np.unravel_index(best, [len(rules) for rules in self.rules])
        actions = [rules[i] for rules, i in zip(self.rules, choice, strict=True)]
        return TabularPolicy(np.eye(n_actions)[np.array(actions)])

    @cached_property
    def _regressions(self) -> list[tuple[Floats, Floats]]:
        """For each step, the fits of each next state's indicator (S, S, A) and of 1 (S, A)."""
        horizon, n_states, _ = self.features.shape

        def fitted(h: int, values: Floats, at_end: float = 0.0) -> Floats:
            regression = self.model.fit.regress(h, lambda points: values[points.states], at_end)
            return regression(all_points(self.features, h))

        return [
            (
                np.array([fitted(h, row) for row in np.eye(n_states)]),
                fitted(h, np.ones(n_states), 1),
            )
            for h in range(horizon)
        ]


def decision_rules(
    features: Features, resolution: int, explorative: bool, limit: int
) -> list[Ints]:
    """For each step, the distinct rules (n, S), unless their product exceeds `limit`.

    Rules are greedy in phi . w, and if `explorative` also in phi' M phi for M >= 0, with every
    entry of w and M on a grid of `resolution` points. One-hot features get all rules.
    """
    (horizon, n_states, n_actions), dim = features.shape, features.dim
    allowed = True if features.allowed is None else features.allowed
    barred = np.where(allowed, np.zeros(features.shape), -np.inf)
    if features.one_hot:
        _refuse_above(limit, n_actions ** (n_states * horizon), "policies")
        options = ([np.flatnonzero(row == 0) for row in step] for step in barred)
        return [np.array(list(itertools.product(*step))) for step in options]

    entries = dim * (dim + 1) // 2 if explorative else dim
    _refuse_above(_LARGEST_NET, resolution**entries, "points in each step's net")
    weights, forms = _grid(resolution, dim), _forms(resolution, dim) if explorative else None
    rules = []
    for h in range(horizon):
        phi = features.at(h) / features.scale
        scores = [np.einsum("sad,nd->nsa", phi, weights)]
        if forms is not None:
            scores.append(np.einsum("sad,nde,sae->nsa", phi, forms, phi))
        rules.append(np.unique((np.concatenate(scores) + barred[h]).argmax(axis=2), axis=0))
    _refuse_above(limit, math.prod(map(len, rules)), "policies")
    return rules


def policies(rules: Sequence[Ints], shape: tuple[int, int, int]) -> Iterator[Floats]:
    """Each choice of one rule per step, as an (H, S, A) table that is uniform at later steps."""
    for choice in itertools.product(*rules):
        table = np.full(shape, 1 / shape[2])
        table[: len(rules)] = np.eye(shape[2])[np.array(choice)]
        yield table


def _grid(resolution: int, dim: int) -> Floats:
    return np.array(list(itertools.product(np.linspace(-1, 1, resolution), repeat=dim)))


def _forms(resolution: int, dim: int) -> Floats:
    rows, columns = np.triu_indices(dim)
    entries = _grid(resolution, len(rows))
    forms = np.empty((len(entries), dim, dim))
    forms[:, rows, columns] = forms[:, columns, rows] = entries
    semidefinite: Floats = forms[np.linalg.eigvalsh(forms)[:, 0] > -1e-12]
    return semidefinite


def _refuse_above(limit: int, count: int, what: str) -> None:
    if count > limit:
        size = f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"
        raise ValueError(
            f"enumeration would need {size} {what}, over the limit of {limit:,}; "
            "use LayerwiseDesign, which needs no list"
        )
