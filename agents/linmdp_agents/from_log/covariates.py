"""What is fitted to a table's covariates before any value: the features' terms, and propensities.

The terms are chosen by forward selection among hinges, steps and products, as in MARS (Friedman
1991). A term enters if it explains the outcome or the logged action, which is the double selection
of Belloni, Chernozhukov and Hansen (2014).
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from linmdp_agents.from_log.model import NO_RIDGE
from linmdp_agents.least_squares import Softmax, linear_fit
from linmdp_agents.least_squares.backups import chances_under
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.least_squares.survey import Units
from linmdp_agents.offline.cloning import likeliest_weights
from linmdp_envs import Features, KernelFeatures, Outcome, Transitions
from linmdp_envs.arrays import Floats, Ints, States
from linmdp_envs.domain import Domain
from linmdp_envs.features.covariates import CovariateFeatures, Factor, Term, design
from linmdp_envs.features.functions import as_features

#: Terms and propensities are fitted on a sample of at most this many rows.
_SAMPLE = 50_000
#: The rows that a category needs for each step and action, and the events that a test needs.
_FEWEST = 5
#: The most main effects that are combined or bent, and the most terms that selection adds.
_MOST_PARENTS, _MOST_ADDED = 24, 18
#: Higher powers of a column explode in its tails, and the error multiplies from step to step.
_MOST_DEGREE = 2
#: The most knots that enter untested, and the rows that each needs for each step and action.
_MOST_KNOTS, _ROWS_PER_KNOT = 12, 40
#: Terms are tested on at most this many stretches of the episode.
_STAGES = 4
#: The chance that a round of selection adds a term which explains nothing.
_LEVEL = 1e-3
#: Each round of selection tries knots at these quantiles.
_KNOTS = [(np.arange(8) + offset) / 8 for offset in (0, 0.5, 0.25, 0.75)]
_ROUNDING = 1e-9


def linear_features(tuples: Transitions, domain: Domain, given: object = None) -> CovariateFeatures:
    """An intercept, each number, and an indicator of each category but a column's first."""
    return _features(_main_effects(tuples, domain), tuples, domain)


def selected_features(
    tuples: Transitions, domain: Domain, given: object = None
) -> CovariateFeatures:
    """The linear terms but for rare categories, and the further terms that the log calls for."""
    n_actions, n_steps = domain.n_actions or 1, int(tuples.step.max()) + 1
    mains, rows = _main_effects(tuples, domain, _FEWEST * n_steps * n_actions), _sample(tuples)
    if rows.reward is None:
        return _features(mains, tuples, domain)
    slopes = np.linalg.lstsq(_features(mains, rows, domain).psi(rows.state), rows.reward)[0]
    strongest = np.argsort(-np.abs(slopes[1:]), kind="stable")[:_MOST_PARENTS]
    parents = newest = [mains[1 + index] for index in strongest]
    numbers = [factor.column for (factor,) in parents if factor.kind == "linear"]
    terms, added = mains + _splines(rows, numbers, n_actions), list[Term]()
    rare = _main_effects(rows, domain, _FEWEST, has_reference=False)
    cells = rows.step * min(n_steps, _STAGES) // n_steps * n_actions + rows.action
    for quantiles in _KNOTS:
        shapes = [
            (Factor(column, kind, knot),)
            for column in numbers
            for knot in _quantiles(rows.state, column, quantiles)
            for kind in ("hinge", "step")
        ]
        products = [tuple(sorted(x + y)) for x, y in product(newest, parents + added)]
        products = [term for term in products if _degree(term) <= _MOST_DEGREE]
        pool = list(dict.fromkeys(terms + rare + products + shapes))
        outcome = _outcome(_features(terms, rows, domain), rows)
        chosen = _selected(pool, len(terms), rows, outcome, cells, n_actions)
        if not (newest := [pool[index] for index in chosen[: _MOST_ADDED - len(added)]]):
            break
        terms, added = terms + newest, added + newest
    return _features(terms, tuples, domain)


def kernel_features(tuples: Transitions, domain: Domain, given: Any = None) -> Features:
    """Those that were `given` as the setting `features`, or else the default ones."""
    given = given if getattr(given, "from_data", False) else KernelFeatures()
    return as_features(given, domain.horizon or 1, domain.n_actions, tuples.state[:1])


#: The features that can be fitted to covariates, by the name that a policy's file records.
BASES: dict[str, Callable[[Transitions, Domain, Any], Features]] = {
    "selected": selected_features,
    "linear": linear_features,
    "kernel": kernel_features,
}


def _degree(term: Term) -> int:
    """The highest power of any one column."""
    columns = [factor.column for factor in term if factor.kind in ("linear", "hinge")]
    return max(map(columns.count, columns), default=0)


def _splines(rows: Transitions, numbers: list[int], n_actions: int) -> list[Term]:
    """Hinges in the columns that move, whether or not a test would select them.

    A policy shifts those columns, and misfits too small to detect would add up over the steps.
    """
    moving = [x for x in numbers if (_column(rows.state, x) != _column(rows.next_state, x)).any()]
    cells, n_steps = rows.step * n_actions + rows.action, int(rows.step.max()) + 1
    room = min(len(rows) // (n_steps * n_actions * _ROWS_PER_KNOT), _MOST_KNOTS)
    terms: list[Term] = []
    for column in moving[:room]:
        quantiles = np.linspace(0, 1, min(room // len(moving[:room]), _MOST_KNOTS // 2) + 2)
        for knot in _quantiles(rows.state, column, quantiles[1:-1]):
            above = _column(rows.state, column) > knot
            counts = np.bincount(2 * cells + above, None, 2 * n_steps * n_actions)
            counts = counts.reshape(n_steps, n_actions, 2)
            # A side of the knot that only some actions have would look like a hole in the log.
            # Rare actions and late steps have no say, since they have holes in any case.
            is_rare = 4 * counts.sum(axis=2, keepdims=True) < len(rows) / (n_steps * n_actions)
            is_filled = (counts >= _FEWEST) | ~counts.any(axis=1, keepdims=True) | is_rare
            if above.any() and is_filled.all():
                terms.append((Factor(column, "hinge", knot),))
    return terms


def _outcome(features: CovariateFeatures, rows: Transitions) -> Floats:
    """(n,): r + V(s') less its step's mean, for the V of a few rounds of pooled Q-iteration."""
    assert rows.reward is not None
    outcome = rows.reward
    if rounds := min(features.horizon - 1, _STAGES):
        fit = linear_fit(features, NO_RIDGE, stationary=True)
        fit.add(replace(rows, outcome=Outcome.ENDED * rows.terminated, weight=None))
        # An action that was never logged keeps these values, and so is not the best.
        least = min(outcome.min(), 0) * np.arange(rounds, 0, -1, dtype=np.float64)
        following = fit.sweep(Unclipped.around(least)).value(fit.successors(0).at_step(0))
        outcome = outcome.copy()
        outcome[~rows.terminated] += following
    means = np.bincount(rows.step, outcome) / np.bincount(rows.step).clip(1)
    centred: Floats = outcome - means[rows.step]
    return centred


def _quantiles(states: States, column: int, quantiles: Floats) -> list[float]:
    return list(np.unique(np.quantile(_column(states, column), quantiles, method="lower")).tolist())


def _features(terms: list[Term], tuples: Transitions, domain: Domain) -> CovariateFeatures:
    assert domain.horizon and domain.n_actions
    return CovariateFeatures.scaled_on(
        _sample(tuples).state, terms, domain.horizon, domain.n_actions
    )


def _sample(tuples: Transitions) -> Transitions:
    if len(tuples) <= _SAMPLE:
        return tuples
    return tuples[np.random.default_rng(0).choice(len(tuples), _SAMPLE, replace=False)]


def _column(states: States, column: int) -> Floats:
    return states.reshape(len(states), -1)[:, column].astype(np.float64)


def _main_effects(
    tuples: Transitions, domain: Domain, fewest: int = 0, has_reference: bool = True
) -> list[Term]:
    """With `fewest`, only a column's commonest categories that have so many rows."""
    terms: list[Term] = [()]
    # A column that is filled only from a later step on is then exactly 0 at the first.
    first = tuples.state[tuples.step == tuples.step.min()]
    for column, levels in enumerate(domain.state_levels or [()] * first[0].size):
        if not levels:
            terms.append((Factor(column, "linear", float(np.median(_column(first, column)))),))
            continue
        counts = np.bincount(_column(tuples.state, column).astype(np.int64))
        kept = np.flatnonzero(counts >= max(fewest, 1))
        if fewest:
            kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[: 4 * _MOST_PARENTS]])
        terms += [(Factor(column, "equal", float(x)),) for x in kept[has_reference:]]
    return terms


def _selected(
    pool: list[Term], known: int, rows: Transitions, outcome: Floats, cells: Ints, n_actions: int
) -> list[int]:
    """The terms to add to the pool's first `known`. `cells` are stage * A + action."""
    shape = (cells.max() // n_actions + 1, n_actions, len(pool))
    grams, cross, nonzero = np.zeros((*shape, len(pool))), np.zeros(shape), np.zeros(shape)
    squares, kurtosis = np.zeros((2, *shape[:2]))
    for cell in np.unique(cells):
        x, y = design(pool, rows.state[cells == cell]), outcome[cells == cell]
        at, y = divmod(cell, n_actions), y - y.mean()
        grams[at], cross[at], nonzero[at], squares[at] = x.T @ x, y @ x, (x != 0).sum(0), y @ y
        kurtosis[at] = len(y) * np.sum(np.square(y**2 / (y @ y or 1.0)))
    for_outcome = _forward(
        grams.reshape(-1, len(pool), len(pool)),
        cross.reshape(-1, 1, len(pool)),
        squares.reshape(-1, 1),
        (nonzero >= _FEWEST * kurtosis[..., None]).reshape(-1, 1, len(pool)),
        list(range(known)),
    )
    # The sums of a term over an action's rows are its products with that action's indicator.
    sizes = grams[:, :, 0, 0]
    shares = sizes / sizes.sum(axis=1, keepdims=True).clip(1)
    testable = np.minimum(shares, 1 - shares)[..., None] * nonzero.sum(1, keepdims=True) >= _FEWEST
    parts = grams[:, 1:, 0], sizes[:, 1:], testable[:, 1:]
    return _forward(grams.sum(axis=1), *parts, for_outcome)[known:]


def _forward(
    grams: Floats, cross: Floats, squares: Floats, testable: np.ndarray, known: list[int]
) -> list[int]:
    """Forward selection for G regressions at once, by chi-squared tests with Bonferroni's level.

    Each has a Gram matrix (G, K, K) whose first term is the intercept, and T targets, given by
    their products with the terms (G, T, K) and their sums of squares (G, T).
    """
    from scipy.special import chdtri

    chosen, sizes, lengths = list(known), grams[:, 0, :1], grams.diagonal(0, 1, 2)
    left, floor = lengths.copy(), _ROUNDING * squares + 1e-300
    factor = np.zeros((len(grams), len(known) + _MOST_ADDED, grams.shape[1]))
    for rank in range(factor.shape[1]):
        # What is left of a term, once those before are regressed out.
        inverse = np.divide(1, left, out=0 * left, where=left > _ROUNDING * lengths)
        if rank == len(chosen):
            noise = np.maximum(squares, floor) / (sizes - rank).clip(1)
            counted = testable & (inverse[:, None] > 0) & (sizes > 2 * rank + _FEWEST)[:, None]
            gains = (counted * cross**2 * inverse[:, None] / noise[..., None]).sum(axis=(0, 1))
            excess = gains - chdtri(counted.sum(axis=(0, 1)).clip(1), _LEVEL / len(gains))
            if excess.max() <= 0:
                break
            chosen.append(int(excess.argmax()))
        best, root = chosen[rank], np.sqrt(inverse[:, chosen[rank], None])
        row = root * (grams[:, best] - (factor[:, None, :rank, best] @ factor[:, :rank])[:, 0])
        explained, factor[:, rank] = root * cross[:, :, best], row
        left, squares = left - row**2, squares - explained**2
        cross = cross - explained[..., None] * row[:, None]
    return chosen


def fitted_propensities(features: Features, tuples: Transitions) -> Floats:
    """(N,): the chance of each logged action, by a multinomial logit on psi for each step.

    It is truncated at 1 / sqrt(rows), so that no one row can decide an estimate.
    """
    chances, units = np.empty(len(tuples)), Units(np.ones(features.dim))
    for h, rows in tuples.by_step():
        sample = _sample(rows)
        points = points_of(features, h, sample.state, shared=True)
        weights = likeliest_weights(points, sample.action, 1.0, units)
        points = points if sample is rows else points_of(features, h, rows.state)
        fitted = chances_under(Softmax(), points, points.linear(weights))
        taken = fitted[np.arange(len(rows)), rows.action]
        chances[tuples.step == h] = taken.clip(len(rows) ** -0.5 / features.n_actions)
    return chances
