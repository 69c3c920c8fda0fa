"""Where a log's episodes end, in the terms of the environment that it is used with.

Gymnasium stops an episode at its goal. A model plays all H steps, and `from_gymnasium` spends the
rest of them in its last state, which is absorbing.
"""

from dataclasses import replace

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Ints
from linmdp_envs.data.agreement import chances_of
from linmdp_envs.data.origin import IF_APPROXIMATE
from linmdp_envs.exact.planning import solve
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.storage.episodes import gymnasium_terminations
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Place, Transitions, is_indexed, refuse


def absorbing_state(mdp: LinearMDP) -> int | None:
    """The last state, if nothing leaves it and it pays nothing."""
    last = mdp.n_states - 1
    return (
        last if _stays(mdp, np.array([last]))[0] and not mdp.mean_rewards[:, last].any() else None
    )


def in_model(rows: Rows, mdp: LinearMDP, approximate: bool, place: Place) -> Rows:
    """The same rows, with their endings as the model's own environment would log them."""
    data, lacking = rows.tuples, rows.lacks_next
    final = (data.step == mdp.horizon - 1) & (not rows.stationary)
    ended, censored = gymnasium_terminations(data), rows.censored
    absorbed = _can_be_absorbed(data, ended, mdp, approximate)
    if data.truncated is None:
        # The log does not say why it stops. At a step where one episode cannot end, it was cut.
        censored = lacking & np.isin(data.step, data.step[lacking & ~absorbed & ~final])
        ended = ended & ~censored
    # The model's clock ends every episode, so only the log's own word makes that a true ending.
    censored = censored | (lacking & final & ~(absorbed & (data.truncated is not None)))
    if (absorbed := absorbed & ended).any():
        possible = chances_of(data, mdp) > 0
        # At the last step, every episode is terminated, whether or not it was absorbed.
        settled = possible & (final | _stays(mdp, data.next_state))
        absorbed &= np.where(lacking, ~final, ~settled)
        data = replace(data, next_state=np.where(absorbed, mdp.n_states - 1, data.next_state))
        lacking = lacking & ~absorbed
    if not approximate:
        _check_early_endings(data, ended & ~final, lacking, mdp, place)
    truncated = None
    if data.truncated is not None or lacking.any():
        truncated = np.where(lacking, censored, final & ~absorbed)
    return replace(
        rows,
        tuples=replace(data, terminated=ended | final | lacking, truncated=truncated),
        has_next=~lacking if lacking.any() else None,
    )


def learnable(
    rows: Rows, horizon: int | None, time_limit: int | None, modelled: bool, pooled: bool
) -> Transitions:
    """The tuples, such that no agent takes a value from a next state that was not logged.

    A censored row is left out unless it is at the last step, where its reward is its whole value.
    If steps are `pooled`, that row would serve the earlier steps too, and so goes as well.
    """
    data, lacking, unknown = rows.seen, rows.lacks_next, rows.censored
    if data.truncated is not None and not modelled:
        # The horizon of a run may lie beyond the clock that stopped the log.
        goes_on = data.truncated & ~lacking & (data.step + 1 != time_limit)
        data.terminated, data.truncated = data.terminated & ~goes_on, data.truncated & ~goes_on
    if not lacking.any():
        return data
    last_step = data.step.max() if horizon is None else horizon - 1
    pooled = pooled and horizon != 1
    if data.truncated is None and pooled and not rows.stationary:
        unknown = lacking & (data.step == data.step.max())  # A clock stops all that get so far.
    data.truncated = ~lacking & (False if data.truncated is None else data.truncated)
    ended = data.terminated & ~unknown & ~data.truncated
    lost = unknown | surplus_endings(data, ended, unknown)
    return data[~lost | ((data.step == last_step) & (not pooled))]


def surplus_endings(data: Transitions, ended: Bools, unknown: Bools) -> Bools:
    """The same share of the endings as is `unknown` among like rows that go on.

    A row whose next state is unknown must be left out, but an ending needs no next state. So
    keeping all of those would make endings look too common.
    """
    surplus = np.zeros(len(data), np.bool_)
    if not (unknown.any() and ended.any()):
        return surplus
    alike = [data.step, data.action, *([data.state] if is_indexed(data.state) else [])]
    cells = np.unique(np.column_stack(alike), axis=0, return_inverse=True)[1].ravel()
    steps = np.unique(data.step, return_inverse=True)[1]
    of_step = np.bincount(steps, unknown) / np.bincount(steps, ~ended).clip(1)
    # The whole step's share counts as one more row, and so decides in a cell that has few.
    lost, going_on = np.bincount(cells, unknown)[cells], np.bincount(cells, ~ended)[cells]
    shares = (lost + of_step[steps]) / (going_on + 1)
    rows = np.flatnonzero(ended)[np.argsort(cells[ended], kind="stable")]
    surplus[rows] = np.diff(np.floor(0.5 + shares[rows].cumsum()), prepend=0) > 0
    return surplus


def padded(data: Transitions, shape: tuple[int, int, int], stationary: bool) -> Transitions:
    """With the steps in the absorbing state that follow each early ending.

    They take the actions in turn, as all are the same there. A stationary ending gets one step.
    """
    horizon, n_states, n_actions = shape
    ends = data.terminated & (data.next_state == n_states - 1) & (data.state != n_states - 1)
    ends[:-1] &= (data.state[1:] != n_states - 1) | (data.step[1:] != data.step[:-1] + 1)
    added = ends * (1 if stationary else horizon - 1 - data.step)
    if not added.any():
        return data
    checks.fits_in_memory("playing the log on to the horizon", 80 * (len(data) + added.sum()))
    source = np.repeat(np.arange(len(data)), 1 + added)
    later = np.arange(len(source)) - source.searchsorted(source)
    data, new = data[source], later > 0
    if not stationary:
        data.step += later
    data.state[new] = n_states - 1
    data.action[new] = (np.cumsum(ends) - 1)[source[new]] % n_actions
    data.terminated[new] = (data.step[new] == horizon - 1) & (not stationary)
    if data.truncated is not None:
        data.truncated[new] = data.terminated[new]
    if data.reward is not None:
        data.reward[new] = 0
    return data


def _stays(mdp: LinearMDP, states: Ints) -> Bools:
    """Whether no action ever leaves each of these states."""
    distinct, which = np.unique(states, return_inverse=True)
    shape = (mdp.dynamics.distinct_steps, len(distinct), mdp.n_actions)
    step, index, action = np.indices(shape).reshape(3, -1)
    loops = Transitions(step, distinct[index], action, None, distinct[index], step < 0)
    stays: Bools = chances_of(loops, mdp).reshape(shape).min(axis=(0, 2)) > 1 - checks.TOLERANCE
    return stays[which]


def _can_be_absorbed(data: Transitions, ended: Bools, mdp: LinearMDP, approximate: bool) -> Bools:
    if not is_indexed(data.state) or (last := absorbing_state(mdp)) is None:
        return np.zeros(len(data), np.bool_)
    moved = replace(data, next_state=np.full(len(data), last))
    return ended & (approximate | (chances_of(moved, mdp) > 0))


def _check_early_endings(
    data: Transitions, early: Bools, lacking: Bools, mdp: LinearMDP, place: Place
) -> None:
    """An episode may end before the horizon only where nothing more can be earned."""
    if is_indexed(data.state) and early.any():
        still_pays = solve(mdp, np.abs(mdp.reward_table())).q.max(axis=2) > 0
        following = np.minimum(data.step + 1, mdp.horizon - 1)
        early = early & (lacking | still_pays[following, data.next_state])
    refuse(
        early,
        "terminated",
        lambda row: (
            f"step {data.step[row]} cannot end an episode of {mdp.horizon} steps here, so the log "
            f"belongs to another environment, or the episode was truncated{IF_APPROXIMATE}"
        ),
        place,
    )
