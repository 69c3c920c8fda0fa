"""Coverability, partial concentrability and determinism, against enumeration."""

import itertools

import numpy as np
import pytest

import linmdp_envs as le
from reference import model, random_mdp, random_policy, random_tabular, rotated, uniform_policy

SMALL = {"horizon": 3, "n_states": 3, "n_actions": 2}


@pytest.mark.parametrize(
    "mdp",
    [
        random_mdp(0, **SMALL),
        rotated(random_mdp(1, **SMALL)),
        random_tabular(2, **SMALL),
        model("LinearMDP-v0", **SMALL, dim=2, misspecification=0.3),
    ],
)
def test_coverability_is_the_density_ratio_of_the_best_log(mdp, monkeypatch):
    policies = np.reshape(list(itertools.product(range(2), repeat=9)), (-1, 3, 3))
    visits = np.array([le.occupancy(mdp, policy) for policy in policies])
    most = visits.max(axis=0)
    best_log = most / most.sum(axis=(1, 2), keepdims=True)
    expected = (visits / best_log.clip(1e-300)).max()
    assert le.coverability(mdp) == pytest.approx(expected)
    assert all((visits / random_policy(mdp, seed) * 3).max() > expected for seed in range(20))
    monkeypatch.setattr("linmdp_envs.exact.coverage._BLOCK_ENTRIES", 1)
    assert le.coverability(mdp) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("LinearMDP-v0", 41.63),
        ("LinearLock-v0", 10.70),
        ("LinearRiverSwim-v0", 8.776),
        ("LinearHiddenDoor-v0", 3 * 4),
        ("LinearHardBandit-v0", 16 * (0.6 + 0.6)),
    ],
)
def test_coverability_of_the_suite(env_id, expected):
    assert le.coverability(model(env_id)) == pytest.approx(expected, rel=5e-4)


def test_coverability_refuses_what_would_take_too_long():
    with pytest.raises(ValueError, match="over the limit"):
        le.coverability(model("LinearMDP-v0", n_states=30_000, dim=4, n_actions=2, horizon=20))


@pytest.mark.parametrize("seed", range(3))
def test_partial_concentrability_drops_the_best_set_of_pairs(seed):
    mdp = random_tabular(seed, **SMALL)
    visits = le.occupancy(mdp, le.solve(mdp).policy)
    nu = le.occupancy(mdp, random_policy(mdp, seed))
    nu[1] *= seed > 0  # A step with no data has infinite ratios.
    with np.errstate(divide="ignore"):
        masses, ratios = visits[visits > 0], visits[visits > 0] / nu[visits > 0]
    dropped = np.array(list(itertools.product([False, True], repeat=len(masses))))
    left = np.where(dropped, 0, ratios).max(axis=1)
    for sigma in (0, 0.01, 0.1, 0.3, 1 / 3, 0.5, 0.9, 1):
        expected = left[dropped @ masses <= 3 * sigma + 1e-12].min()
        assert le.partial_concentrability(mdp, nu, sigma) == pytest.approx(expected)
    assert le.partial_concentrability(mdp, nu, 0) == le.coverage(mdp, nu).density_ratio


def test_a_log_covers_its_own_policy_and_sigma_is_a_share():
    mdp = random_mdp(0)
    nu = le.occupancy(mdp, policy := random_policy(mdp, 0))
    assert le.partial_concentrability(mdp, nu, 0.4, policy) == pytest.approx(1)
    with pytest.raises(ValueError, match="sigma must be"):
        le.partial_concentrability(mdp, nu, 2)


def test_ties_and_mixing_are_random_only_where_a_policy_goes():
    mdp = model("LinearHiddenDoor-v0")
    waits, leaves = np.zeros(3, int), np.ones(3, int)
    assert le.is_deterministic(mdp, waits)
    assert le.is_deterministic(mdp, le.Mixture([waits, np.array([0, 1, 1])]))
    assert not le.is_deterministic(mdp, le.Mixture([waits, leaves]))
    assert not le.is_deterministic(mdp, le.greedy(le.solve(mdp).q))
    assert not le.is_deterministic(mdp, uniform_policy(mdp))
