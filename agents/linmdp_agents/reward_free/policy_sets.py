"""The explicit policy sets of Qiao and Wang, as a list of decision rules for each step."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from linmdp_envs import Features
from linmdp_envs.arrays import Floats, Ints

_LARGEST_NET = 10**6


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
