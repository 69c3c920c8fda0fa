"""The bias of a policy's estimated value that comes from choosing it on the same log.

K-fold cross-fitting measures it: the agent is refitted without each fold of the episodes, and the
result is evaluated on that fold alone.
"""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from linmdp_agents.from_log.fitting import fingerprint, fitted_by, learnt
from linmdp_agents.from_log.problem import Problem
from linmdp_agents.from_log.values import (
    MOST_LEVERAGE,
    NO_EPISODES,
    ROUNDING,
    Following,
    Influence,
    Route,
    Values,
    as_linear,
)
from linmdp_agents.least_squares import FittedPolicy, StepFunction, StepQ, mapped
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.loop.interface import Agent
from linmdp_agents.offline.pevi import PEVI
from linmdp_envs import Policy, UniformPolicy
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.policies import BasePolicy

_FOLDS = 5
#: A log that has more rows than both of these is cross-fitted on a sample of that size.
_ENOUGH_ROWS, _ENOUGH_PER_WEIGHT = 50_000, 100
#: A policy of unknown origin is compared with PEVI's, from the default to one that shuns risk.
_PENALTIES = (PEVI.penalty, 0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_MOST_COMPARED_ROWS = 20_000


class Optimism(NamedTuple):
    """What to take off the `value` and the `low` end, and that correction's influence function."""

    value: float = 0.0
    low: float = 0.0
    by_episode: Floats | float = 0.0


class _CrossFit(NamedTuple):
    #: The refits' mean value on the folds left out, and the most bias that they leave possible.
    held_out: float
    most: float
    #: What `held_out` gains by blending in the other folds, which `low` does not rely on.
    borrowed: float
    #: The influence function of the correction, and how far the refits are from the fit to all.
    by_episode: Floats
    distance: float


class CrossFitting:
    """`given` is the policy as the user passed it, which may know its agent.

    `single` is the same in the log's numbering, or None for a mixture of several.
    """

    def __init__(self, values: Values, given: object, single: Policy | None, level: float) -> None:
        self._single = single
        self._values, self._problem, self._level = values, values.problem, level
        self._agent, self._provenance = fitted_by(given), getattr(given, "provenance", {})
        # A policy on covariates is refitted in its own class, such as the linear one.
        self._fitting = values.problem.on_basis(self._provenance.get("features"))
        self._done: dict[int, _CrossFit | None] = {}
        problem, rng = self._problem, np.random.default_rng(0)
        weights = problem.features.dim * (1 if problem.stationary else problem.horizon)
        self._share = min(max(_ENOUGH_ROWS, _ENOUGH_PER_WEIGHT * weights) / len(problem.tuples), 1)
        rank = rng.permutation(n := problem.units[-1] + 1)[problem.units[problem.rows]]
        self._sample = rank < max(self._share * n, _FOLDS)
        self._folds = [self._sample & (rank % _FOLDS == k) for k in np.unique(rank % _FOLDS)]
        # Policies are compared in these rows' states. Pooled rows are dealt out among the steps,
        # unless there is no horizon, and so one rule for all.
        rows = problem.tuples[rng.permutation(len(problem.tuples))[:_MOST_COMPARED_ROWS]]
        if problem.stationary and not problem.beyond_horizon:
            rows.step = np.arange(len(rows)) % problem.horizon
        features, by_step = problem.features, list(rows.by_step())
        self._compared = [points_of(features, h, part.state) for h, part in by_step]
        self._taken = np.concatenate([part.action for _, part in by_step])

    def optimism(self, policy: Policy, own: Influence) -> Optimism:
        """The correction to a policy's `own` estimate."""
        if len(self._folds) < 2:
            return Optimism()
        chances = self._chances(policy)
        distances = [_distance(chances, fitted) for _, fitted in self._candidates]
        nearest = int(np.argmin(distances))
        fitted = self._candidates[nearest][1]
        # Uniform play and the logged actions owe nothing to the noise, nor does what is farther.
        n_actions = chances.shape[1]
        blind = np.eye(n_actions)[self._taken], self._chances(UniformPolicy(n_actions))
        if distances[nearest] + NO_EPISODES >= min(_distance(x, fitted) for x in blind):
            return Optimism()
        if nearest not in self._done:
            self._done[nearest] = self._cross_fit(*self._candidates[nearest], own)
        if (found := self._done[nearest]) is None:
            return Optimism()
        bias = float(np.clip(own.value - found.held_out, 0, found.most))
        if distances[nearest] > found.distance:
            # It is farther from the agent's policy than the refits are. It may well be independent
            # of the log, so only the lower end allows for the chance that it is not.
            return Optimism(low=bias)
        return Optimism(bias, bias + min(found.borrowed, bias), found.by_episode)

    @cached_property
    def _candidates(self) -> list[tuple[Agent, Floats]]:
        """The agents that may have chosen the policy, each with what it makes of this log."""
        problem, fit, agent = self._problem, self._values.model.fit, self._agent
        policy = self._single
        if agent and policy:
            if self._provenance.get("log") != fingerprint(self._fitting):
                policy = self._refitted(agent, np.ones(len(problem.tuples), np.bool_))
            return [(agent, self._chances(policy))]
        penalties = _PENALTIES if self._share == 1 else _PENALTIES[:1]  # Then they matter little.
        return [(PEVI(x), self._chances(fit.sweep(problem.ranges.bounds, -x))) for x in penalties]

    def _cross_fit(self, agent: Agent, fitted: Floats, own: Influence) -> _CrossFit | None:
        """None if every fold gives the same policy, since then noise has decided nothing."""
        values, problem, centres = self._values, self._problem, own.targets
        if self._share < 1:
            values, policy = (
                Values(problem.sample(self._sample)),
                self._refitted(agent, self._sample),
            )
            own, fitted = self._estimate(values, policy, centres), self._chances(policy)
        refits = [self._refitted(agent, self._sample & ~fold) for fold in self._folds]
        distance = fmean([_distance(self._chances(refit), fitted) for refit in refits])
        if distance <= NO_EPISODES:
            return None
        held_out, in_sample, by_episode = [], [], own.by_episode.copy()
        borrowed = 0.0
        for fold, refit in zip(self._folds, refits, strict=True):
            part = values.problem.part(fold := fold[self._sample])
            route = Route(Values(part, MOST_LEVERAGE), refit, checked=False)
            sweep = self._held_out_sweep(route, values.problem.part(~fold), centres)
            influence = Influence.of(route, swept := sweep(problem.stationary), self._level)
            if problem.stationary:
                blended, own_rows = (route.values.model.value(x) for x in (swept, sweep(False)))
                borrowed += (blended - own_rows) / len(refits)
            held_out.append(influence.value)
            by_episode -= influence.by_episode / len(refits)
            in_sample.append(
                self._estimate(values, refit, centres).value
                if problem.is_reweighted
                else values.model.value(values.sweep(Following(refit), centres=centres))
            )
        # Each refit saw at least half of the noise. So the policy has at most twice their bias, and
        # any further lead over them is real.
        most = 2 * max(fmean(in_sample) - fmean(held_out), 0.0)
        if self._share == 1:
            return _CrossFit(fmean(held_out), most, max(borrowed, 0.0), by_episode, distance)
        # The bias falls at least as fast as the standard error: just so where all actions tie.
        scale, bias = self._share**0.5, np.clip(own.value - fmean(held_out), 0, most)
        return _CrossFit(-np.inf, scale * bias, 0.0, scale * by_episode, scale * distance)

    def _estimate(self, values: Values, policy: Policy, centres: Floats) -> Influence:
        route = Route(values, policy, checked=False)
        return Influence.of(route, values.sweep(route.backup, centres=centres), self._level)

    def _held_out_sweep(
        self, route: Route, other_folds: Problem, centres: Floats
    ) -> Callable[[bool], FittedPolicy]:
        """A fold covers less than the log. Where it is silent, the other folds' Q stands in.

        That Q is first calibrated: the fold's rows show by regression what share of its state means
        and advantages is noise. The result makes the sweep, with that Q blended in or not.
        """
        values, policy = route.values, route.backup.policy
        if route.leaving.sum() <= NO_EPISODES:
            return lambda _: values.sweep(route.backup)
        others = Values(other_folds)
        prior = others.sweep(Following(policy), centres=centres).q_function
        advantages = mapped(_advantages, prior, others.model.fit.leverage())
        # Pooled pairs with one row each can form a cycle that never ends. So there the other folds
        # count as one more row of every pair.
        blend = mapped(lambda leverage: leverage / (1 + leverage), values.model.fit.leverage())

        def adjust(blended: bool, q: StepQ) -> StepFunction:
            own, step = as_linear(q), values.model.steps[q.h]
            functions = Following(policy).chances, own, prior, advantages
            chosen, y, fitted, x = (step.taken(f(step.points.at_step(q.h))) for f in functions)
            parts = np.transpose([fitted - x, chosen * x, (1 - chosen) * x])
            level, (of_mean, of_advantage, _) = _regression(parts, fitted - y)

            def completed(q: Floats, share: Floats, other: Floats, advantage: Floats) -> Floats:
                noise = level + of_mean * (other - advantage) + of_advantage * advantage
                return np.asarray(q + share * (other - noise - q))

            share = blend if blended else values.supports[q.h]
            return mapped(completed, own, share, prior, advantages)

        sweep = partial(values.model.fit.sweep, values.unclipped(centres), backup=route.backup)
        return lambda blended: sweep(adjust=partial(adjust, blended))

    def _refitted(self, agent: Agent, kept: Bools) -> BasePolicy:
        seed = self._provenance.get("seed", 0)
        return learnt(copy.deepcopy(agent), self._fitting.part(kept), seed)

    def _chances(self, policy: Policy) -> Floats:
        """(n, A): in the compared rows."""
        return np.concatenate([Following(policy).chances(points) for points in self._compared])


def _distance(first: Floats, second: Floats) -> float:
    """The mean total variation distance."""
    return float(np.abs(first - second).sum(axis=1).mean() / 2)


def _advantages(q: Floats, leverage: Floats) -> Floats:
    """Q less each state's mean, in which an action counts by its rows."""
    return np.asarray(q - np.average(q, 1, 1 / leverage.clip(ROUNDING), keepdims=True))


def _regression(x: Floats, y: Floats) -> tuple[float, Floats]:
    """The intercept and the slopes, which should be shares. Those that are unknown are 0."""
    if not len(y):
        return 0.0, np.zeros(x.shape[1])
    # Clipping at 0 and 1 would bias them, so only the wild slopes of a few rows are cut.
    slopes = np.linalg.lstsq(x - x.mean(axis=0), y, ROUNDING)[0].clip(-1, 2)
    return float(np.mean(y - x @ slopes)), slopes
