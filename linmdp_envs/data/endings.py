"""Why each of a log's episodes stops, and what can be learnt from it then.

Gymnasium stops an episode at its goal. A model plays all H steps, and `from_gymnasium` spends the
rest of them in its last state, which is absorbing.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.data.agreement import chances_of
from linmdp_envs.errors import argument, as_column, if_approximate
from linmdp_envs.exact.planning import solve
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome, Outcomes, Place, Transitions, is_indexed, refuse

STOPS = {"ended": Outcome.ENDED, "censored": Outcome.CONTINUES}


def with_stops(rows: Rows, stops: str | None) -> Rows:
    """Take the user's word for the episodes of which the log does not say why they stop."""
    if stops is None:
        return rows
    stated, outcome = STOPS[checks.one_of("stops", stops, STOPS)], rows.tuples.outcome
    return rows.with_columns(outcome=np.where(outcome == Outcome.UNKNOWN, stated, outcome))


def decided(rows: Rows, horizon: int | None = None) -> Rows:
    """The rows with no outcome `DONE`, and timed out where they go on to an unknown state."""
    data, outcome = rows.tuples, rows.tuples.outcome
    if (done := outcome == Outcome.DONE).any():
        rows, outcome = replace(rows, one_flag=True), np.where(done, Outcome.ENDED, outcome)
        if not rows.stationary:
            outcome[_by_clock(data, done, horizon)] = Outcome.TIMED_OUT
    if data.has_next is not None:
        unseen = (outcome == Outcome.CONTINUES) & ~data.has_next
        outcome = np.where(unseen, Outcome.TIMED_OUT, outcome)
    return rows.with_columns(
        outcome=outcome, has_next=data.has_next if data.lacks_next.any() else None
    )


def _by_clock(data: Transitions, done: Bools, horizon: int | None) -> Bools:
    """Which rows say `terminated` only because time is up, as those of many environments do."""
    last = data.step == (data.step.max() if horizon is None else horizon - 1)
    earlier = done & ~last
    # A clock stops all that get so far. So does an ending, if one episode outlasts the others.
    if horizon is None and (not done[last].all() or (last.sum() == 1 and earlier.any())):
        return np.zeros_like(done)
    by_clock: Bools = done & last & ~data.lacks_next
    if is_indexed(data.state) and earlier.any():
        by_clock &= ~np.isin(data.next_state, np.setdiff1d(data.next_state[earlier], data.state))
    return by_clock


def as_one_flag(rows: Rows, horizon: int | None) -> Rows:
    """The rows with `terminated` alone for their endings, if that loses nothing."""
    data = rows.tuples
    flagged = rows.with_columns(outcome=Outcome.DONE * data.terminated)
    readings = (decided(flagged, known).tuples.outcome for known in {None, horizon})
    return flagged if all(np.array_equal(x, data.outcome) for x in readings) else rows


def check_stops(data: Transitions, matter: Bools) -> None:
    """Refuse to guess why episodes stop early. If all stop at one step, they were cut off there."""
    unknown = (data.outcome == Outcome.UNKNOWN) & (data.step < data.step.max(initial=0))
    if (early := unknown & matter).any():
        raise ValueError(
            f"{early.sum():,} of the log's episodes stop before its last step, and it does not say "
            "whether they ended there or were cut off. Read it with "
            f"{argument('stops', 'ended')} if nothing more was paid, or with "
            f"{argument('stops', 'censored')} if they went on unseen. If some did each, name the "
            f"column that marks endings with {as_column('terminated')}"
        )


def learnable(rows: Rows, horizon: int | None, pooled: bool) -> tuple[Ints, Transitions]:
    """The rows that can be learnt from, and their tuples. `Dataset.learnable` has the rules."""
    data, pooled = rows.seen, pooled or rows.stationary
    last = data.step.max(initial=0) if horizon is None else horizon - 1
    has_future = np.full(len(data), horizon != 1) if pooled else data.step < last
    check_stops(data, has_future)
    ended, lacking = data.outcome == Outcome.ENDED, data.lacks_next
    timed_out = lacking | ((data.step == last) & (horizon is not None))
    data.outcome = np.select(
        [ended, timed_out], [Outcome.ENDED, Outcome.TIMED_OUT], Outcome.CONTINUES
    )
    censored = lacking & ~ended & has_future
    kept = ~censored & (pooled | (data.step <= last))
    if censored.any() and ended.any():
        weight = np.where(ended, _followed_share(data, ended, censored, pooled), 1.0)
        data.weight = weight if data.weight is None else weight * data.weight
        kept &= weight > 0
    return np.flatnonzero(kept), data if kept.all() else data[kept]


def _followed_share(data: Transitions, ended: Bools, censored: Bools, pooled: bool) -> Floats:
    """(N,): the share of the like rows that go on whose next state was logged.

    Only rows that go on are lost to censoring, so endings would look too common. Weighing them by
    this share is inverse-probability weighting, scaled so that no row counts for more than one.
    """

    def numbered(*columns: Ints) -> Ints:
        codes = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
        return np.unique(codes, return_inverse=True)[1]

    states = [numbered(data.state - data.state.min())] if is_indexed(data.state) else []
    steps = np.zeros_like(data.step) if pooled and states else data.step
    of_step = np.bincount(steps, censored) / np.bincount(steps, ~ended).clip(1)
    cells = numbered(steps, data.action, *states)
    lost, going_on = np.bincount(cells, censored)[cells], np.bincount(cells, ~ended)[cells]
    # The whole step's share counts as one more row, and so decides in a cell that has few.
    followed: Floats = 1 - (lost + of_step[steps]) / (going_on + 1)
    return followed


def absorbing_state(mdp: LinearMDP) -> int | None:
    """The last state, if nothing leaves it and it pays nothing."""
    last = mdp.n_states - 1
    return (
        last if _stays(mdp, np.array([last]))[0] and not mdp.mean_rewards[:, last].any() else None
    )


def in_model(rows: Rows, mdp: Any, approximate: bool, place: Place) -> Rows:
    """The same rows, with their endings as the model's own environment would log them."""
    data, lacking = rows.tuples, rows.tuples.lacks_next
    final = (data.step == mdp.horizon - 1) & (not rows.stationary)
    last = absorbing_state(mdp) if is_indexed(data.state) else None
    may_end = possible = absorbed = np.zeros(len(data), np.bool_)
    if last is not None:
        may_end = chances_of(replace(data, next_state=np.full(len(data), last)), mdp) > 0
        possible = chances_of(data, mdp) > 0
    might_end = may_end | (approximate and last is not None)
    outcome = _stops_in_model(data, final, may_end, might_end)
    # An episode that stops in a state which the model lacks, such as a hole, was absorbed.
    outcome[(data.outcome != Outcome.CONTINUES) & ~lacking & ~possible & may_end] = Outcome.ENDED
    ended = outcome == Outcome.ENDED
    if last is not None and ended.any():
        # At the last step, every episode is terminated, whether or not it was absorbed.
        settled = possible & (final | _stays(mdp, data.next_state)) & (data.next_state != last)
        absorbed = ended & might_end & (lacking | ~settled)
        moved = absorbed & ~(lacking & final)
        next_state, lacking = np.where(moved, last, data.next_state), lacking & ~moved
        data = replace(data, next_state=next_state, has_next=~lacking)
    if not approximate:
        _check_early_endings(data, ended & ~final, mdp, place)
    outcome[(outcome == Outcome.TIMED_OUT) & ~lacking] = Outcome.CONTINUES
    outcome[final & ~absorbed] = Outcome.TIMED_OUT
    return decided(replace(rows, tuples=replace(data, outcome=outcome)))


def _stops_in_model(data: Transitions, final: Bools, may_end: Bools, might_end: Bools) -> Outcomes:
    """Stops of unknown cause are endings if the model allows all of them, and none that it forbids.

    Those of the log's last step are judged apart, since a clock may have cut them off.
    """
    unknown = data.outcome == Outcome.UNKNOWN
    outcome = np.where(unknown & ~data.lacks_next, Outcome.CONTINUES, data.outcome)
    unknown &= data.lacks_next & ~final
    latest = data.step == data.step.max(initial=0)
    for stops in (unknown & ~latest, unknown & latest):
        if may_end[stops].all():
            outcome[stops] = Outcome.ENDED
        else:
            outcome[stops & (latest | ~might_end)] = Outcome.TIMED_OUT
    return outcome


def padded(data: Transitions, shape: tuple[int, int, int], stationary: bool) -> Transitions:
    """With the steps in the absorbing state that follow each early ending.

    They take the actions in turn, as all are the same there. A stationary ending gets one step.
    """
    horizon, n_states, n_actions = shape
    ends = (
        (data.outcome == Outcome.ENDED)
        & (data.next_state == n_states - 1)
        & (data.state != n_states - 1)
    )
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
    data.outcome[new] = Outcome.TIMED_OUT * ((data.step[new] == horizon - 1) & (not stationary))
    if data.reward is not None:
        data.reward[new] = 0
    return data


def unabsorbed(rows: Rows, absorbing: int) -> Rows:
    """The inverse: episodes end on the way to the `absorbing` state, and nothing follows."""
    rows = rows[rows.tuples.state != absorbing]
    data, ended = rows.tuples, rows.tuples.next_state == absorbing
    return replace(rows, one_flag=False).with_columns(
        next_state=np.where(ended, data.state, data.next_state),
        outcome=np.where(ended, Outcome.ENDED, data.outcome),
        has_next=~(ended | data.lacks_next),
    )


def _stays(mdp: LinearMDP, states: Ints) -> Bools:
    """Whether no action ever leaves each of these states."""
    distinct, which = np.unique(states, return_inverse=True)
    shape = (mdp.dynamics.distinct_steps, len(distinct), mdp.n_actions)
    step, index, action = np.indices(shape).reshape(3, -1)
    loops = Transitions(step, distinct[index], action, None, distinct[index], step < 0)
    stays: Bools = chances_of(loops, mdp).reshape(shape).min(axis=(0, 2)) > 1 - checks.TOLERANCE
    return stays[which]


def _check_early_endings(data: Transitions, early: Bools, mdp: Any, place: Place) -> None:
    """An episode may end before the horizon only where nothing more can be earned."""
    if is_indexed(data.state) and early.any():
        still_pays = solve(mdp, np.abs(mdp.reward_table())).q.max(axis=2) > 0
        following = np.minimum(data.step + 1, mdp.horizon - 1)
        early = early & (data.lacks_next | still_pays[following, data.next_state])
    refuse(
        early,
        "terminated",
        lambda row: (
            f"step {data.step[row]} cannot end an episode of {mdp.horizon} steps here, so the log "
            f"belongs to another environment, or the episode was truncated{if_approximate()}"
        ),
        place,
    )
