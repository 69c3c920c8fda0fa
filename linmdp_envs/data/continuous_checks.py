"""Checks that a continuous model could have produced a log of unknown origin."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linmdp_envs.arrays import Floats, States, at_step
from linmdp_envs.data import agreement
from linmdp_envs.data.origin import IF_APPROXIMATE
from linmdp_envs.exact.integration import fine_model
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome, Place, Transitions, refuse

#: An integral over n nodes is taken to be off by at most this many deviations over sqrt(n).
_DEVIATIONS = 4


def with_steps_shown(rows: Rows, mdp: ContinuousMDP) -> Rows:
    """States that were logged as their coordinates alone get the step that observations end in."""
    data = rows.seen
    if data.state[:1].size != mdp.state_dim or data.state.dtype.kind != "f":
        return replace(rows, tuples=data, observation=None, next_observation=None)

    def shown(states: States, steps: States) -> States:
        return np.column_stack([states.reshape(len(states), -1), steps])

    data = replace(
        data, state=shown(data.state, data.step), next_state=shown(data.next_state, data.step + 1)
    )
    return replace(rows, tuples=data, observation=None, next_observation=None)


def conformed(
    rows: Rows, mdp: ContinuousMDP, reward_noise: float, approximate: bool, place: Place
) -> Rows:
    """The same rows, ended as the model's own environment would end them."""
    data, lacking = rows.tuples, rows.tuples.lacks_next
    if rows.stationary:
        raise ValueError("the log has no steps, which a log of a continuous model needs")
    refuse(
        data.state[:, -1] != data.step,
        "state",
        lambda row: (
            f"its last entry must be the step, {data.step[row]}, but is {data.state[row, -1]:g}"
        ),
        place,
    )
    final = data.step == mdp.horizon - 1
    ended = (data.outcome == Outcome.ENDED) & ~final
    if not approximate:
        refuse(
            ended,
            "terminated",
            lambda row: f"episodes of this model last all {mdp.horizon} steps{IF_APPROXIMATE}",
            place,
        )
        phi = _features(data, mdp)
        # Tuples are grouped by their step and their likeliest distribution.
        groups = data.step * mdp.dim + phi.argmax(axis=1)
        means, known = mean_rewards(data, mdp), ~lacking & ~final
        agreement.weigh(
            list(agreement.against_means(data, means, mdp.theta, groups, reward_noise, place)),
            list(_against_transitions(data[known], phi[known], groups[known], mdp)),
        )
    outcome = np.where(ended, Outcome.ENDED, Outcome.TIMED_OUT * (final | lacking))
    return rows.with_tuples(outcome=outcome)


def mean_rewards(data: Transitions, mdp: ContinuousMDP) -> Floats:
    means: Floats = (_features(data, mdp) * mdp.theta[data.step]).sum(axis=1)
    return means


def _features(data: Transitions, mdp: ContinuousMDP) -> Floats:
    phi = np.empty((len(data), mdp.dim))
    for h, part in data.by_step():
        phi[data.step == h] = mdp.feature_map.taken(h, part.state, part.action)
    return phi


def _against_transitions(
    data: Transitions, phi: Floats, groups: States, mdp: ContinuousMDP
) -> Iterator[float]:
    """Rivals that bet on the next state's features, averaged over actions, against their means."""
    if not len(data):
        return
    finite, residuals, spread = fine_model(mdp), np.empty_like(phi), np.zeros(mdp.dim)
    for h, part in data.by_step():
        by_part = finite.features(h + 1).mean(axis=1).reshape(len(mdp.parts), -1, mdp.dim)
        expected = phi[data.step == h] @ at_step(mdp.mixing, h) @ by_part.mean(axis=1)
        residuals[data.step == h] = mdp.feature_map(h + 1, part.next_state).mean(axis=1) - expected
        spread = np.maximum(spread, by_part.std(axis=1).max(axis=0))
    slack = _DEVIATIONS * spread / np.sqrt(finite.n_states / len(mdp.parts))
    stake = agreement.LARGEST_STAKE
    for coordinate, error in zip(residuals.T, slack, strict=True):
        yield from agreement.bets(stake * coordinate, groups, stake * error)
