"""The decision problem that a log and a few settings describe."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.from_log.endings import dead_ends, has_whole_episodes, learnable
from linmdp_agents.from_log.ranges import Range, Ranges, check_mean
from linmdp_agents.from_log.tables import NamedActions, Names, PolicyTable, numbers_of
from linmdp_agents.least_squares import WeightedPoints
from linmdp_agents.least_squares.points import points_of
from linmdp_envs import Dataset, Features, Policy, TabularPolicy, Transitions, checks
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.features import FiniteFeatures, FunctionFeatures, OneHotFeatures
from linmdp_envs.features.given import FeaturesLike, as_features, tabulated
from linmdp_envs.policies import MarkovPolicy, PolicyLike, members, tabulate
from linmdp_envs.transitions import is_indexed

#: One state, a distribution (S,), a mapping from states to chances, or some observations.
Start: TypeAlias = ArrayLike | Mapping[Any, float]
_TABLES = (TabularPolicy, PolicyTable)


@dataclass(frozen=True, eq=False)
class Problem:
    """`tuples` are the log's `rows` that can be learnt from; `terminated` is a true ending."""

    log: Dataset
    rows: Ints
    tuples: Transitions
    features: Features
    ranges: Ranges
    stationary: bool
    #: (A,): the actions that are known to exist. A log that counts from 1 has no action 0.
    actions: Bools
    given_start: Start | None

    @property
    def horizon(self) -> int:
        return self.features.horizon

    @property
    def names(self) -> Names:
        return Names(self.log.state_names, self.log.action_names)

    @cached_property
    def start(self) -> WeightedPoints:
        """The start distribution: the given one, or that of the log's first states."""
        if self.given_start is None:
            states = self.first_states
            weights: Floats = np.ones(len(states))
        else:
            states, weights = self._stated_start(self.given_start)
        if is_indexed(states):
            states, which = np.unique(states, return_inverse=True)
            weights = np.bincount(which, weights).astype(np.float64)
        return WeightedPoints(points_of(self.features, 0, states), weights / weights.sum())

    @cached_property
    def first_states(self) -> States:
        log = self.log
        first = log.step == 0
        if log.stationary:
            first = first & (log.episode is not None and np.diff(log.episode, prepend=-1) != 0)
        if not first.any():
            raise ValueError(
                "the log does not show where episodes begin, so pass start=: one state, a "
                "distribution over the states, or some observations"
            )
        states: States = log.transitions.state[first]
        return states

    def members(self, policy: PolicyLike) -> list[tuple[float, Policy]]:
        """The weights and Markov members of a policy, in the log's numbering."""
        return [(share, self._markov(member)) for share, member in members(policy) if share]

    def require_rewards(self) -> None:
        if self.tuples.reward is None:
            raise ValueError("the log has no rewards, so it says nothing of any policy's value")

    def part(self, kept: Bools) -> "Problem":
        """The same problem, with only some of its tuples."""
        return replace(self, rows=self.rows[kept], tuples=self.tuples[kept])

    def _markov(self, policy: MarkovPolicy) -> Policy:
        if isinstance(policy, _TABLES) and len(policy.table) < self.horizon:
            raise ValueError(
                f"the policy has {len(policy.table)} steps, but the horizon is {self.horizon}"
            )
        if isinstance(policy, PolicyTable):
            return self._in_own_names(policy)
        if isinstance(policy, NamedActions):
            return policy.renumbered(self.names.actions)
        if hasattr(policy, "probabilities") and not isinstance(policy, TabularPolicy):
            return policy
        if not is_indexed(self.tuples.state):
            raise ValueError(
                "the log's states are vectors, so the policy must be an object with a method "
                "probabilities(h, observations), not a table"
            )
        if isinstance(self.features, FiniteFeatures):
            n_states = self.features.n_states
        else:
            n_states = max(_states_in(self.tuples), _table_sizes(policy, self.horizon)[0])
        if isinstance(policy, TabularPolicy):
            policy = policy.table[: self.horizon]
        return TabularPolicy(tabulate(policy, (self.horizon, n_states, self.features.n_actions)))

    def _in_own_names(self, policy: PolicyTable) -> PolicyTable:
        log = self.log
        for kind, its, ours in (
            ("state", policy.state_names, log.state_names),
            ("action", policy.action_names, log.action_names),
        ):
            if bool(its) != bool(ours):
                raise ValueError(
                    f"only the {'policy' if its else 'log'} has names for its {kind}s: read both "
                    f"logs with the same {kind}_names=, or pass policy.table to match by position"
                )
            if its and ours and set(its).isdisjoint(ours):
                raise ValueError(
                    f"the policy and the log share no {kind}: it has names such as {its[0]!r}, "
                    f"and the log such as {ours[0]!r}"
                )
        return policy.renumbered(self.names)

    def _stated_start(self, start: Start) -> tuple[States, Floats]:
        example = self.tuples.state
        if not is_indexed(example):
            states = checks.finite_array("start", start)  # type: ignore[arg-type]
            states = states[None] if states.shape == example.shape[1:] else states
            if states.shape[1:] != example.shape[1:] or not len(states):
                raise ValueError(
                    f"start must be one or more states of shape {example.shape[1:]}, "
                    f"got shape {states.shape}"
                )
            return states, np.ones(len(states))
        if isinstance(start, str | int | np.integer):
            start = {start: 1.0}
        if not isinstance(start, Mapping):
            if np.ndim(start) != 1 or np.size(start) < _states_in(self.tuples):
                raise ValueError(
                    "start must be one state, a mapping from states to chances, or a chance for "
                    f"each of the {_states_in(self.tuples)} states; got {start!r}"
                )
            start = dict(enumerate(checks.finite_array("start", start, S=None)))
        chances = checks.finite_array("start", list(start.values()), S=None)
        chances = checks.distributions("start", chances)
        last = self.features.n_states - 1 if isinstance(self.features, FiniteFeatures) else None
        numbers = [
            numbers_of("state", [state], self.names.states)[0]
            if isinstance(state, str)
            else checks.integer("a state of start", state, 0, last)
            for state, chance in zip(start, chances, strict=True)
            if chance
        ]
        return np.array(numbers, np.int64), chances[chances > 0]


def describe(
    log: Dataset | Transitions,
    policy: PolicyLike | None,
    features: FeaturesLike | None,
    horizon: int | None,
    reward_range: Range | None,
    return_range: Range | None,
    stationary: bool | None,
    start: Start | None,
) -> Problem:
    """Check a user's arguments. A `policy` may know of states and actions that the log lacks."""
    log = Dataset.from_transitions(log) if isinstance(log, Transitions) else log
    if not isinstance(log, Dataset):
        raise ValueError(
            "log must be a dataset, as from load_dataset or Dataset.from_frame, "
            f"got {type(log).__name__}"
        )
    for _, member in [] if policy is None else members(policy):
        _check_kind(member)
    if hasattr(start, "to_dict") and is_indexed(log.transitions.state):
        start = start.to_dict()  # type: ignore[union-attr]  # A Series' labels are its states.
    stationary = log.stationary if stationary is None else checks.flag("stationary", stationary)
    if log.stationary and not stationary:
        raise ValueError("the log has no steps, so stationary cannot be False")
    horizon = _horizon(log, features, horizon, policy)
    rows, tuples = learnable(log, horizon, stationary)
    if not len(tuples):
        raise ValueError("the log has no row with a known outcome")

    n_states, n_actions = _sizes(log)
    feature_map: Features
    if features is None:
        feature_map, actions = _one_hot(log, policy, horizon, start, n_states, n_actions)
    else:
        feature_map = _given_features(features, horizon, log, tuples.state[:100])
        if isinstance(feature_map, FunctionFeatures) and n_states:
            # A function need not be defined at states that never occur.
            with suppress(ArithmeticError, LookupError, ValueError):
                feature_map = tabulated(feature_map, n_states)
        actions = np.ones(feature_map.n_actions, np.bool_)
    tuples.check(horizon, getattr(feature_map, "n_states", None), feature_map.n_actions)

    # An episode that may have ended may earn nothing more, whatever a step pays.
    may_end = replace(tuples, terminated=tuples.terminated | dead_ends(log)[rows])
    ranges = Ranges.of(may_end, horizon, reward_range, return_range)
    if return_range is not None and log.reward is not None and has_whole_episodes(log, horizon):
        returns = np.bincount(log.episode, log.reward * (log.step < horizon))  # type: ignore[arg-type]
        check_mean("return_range", return_range, returns.astype(np.float64))
    if not stationary:
        tuples.terminated = tuples.terminated | (tuples.step == horizon - 1)
    return Problem(log, rows, tuples, feature_map, ranges, stationary, actions, start)


def _check_kind(policy: MarkovPolicy) -> None:
    if not hasattr(policy, "probabilities") and np.asarray(policy).dtype.kind not in "biuf":
        raise ValueError(
            "policy must be what fit_policy returns, an array of action numbers or of chances, or "
            f"an object with a method probabilities(h, states); got {type(policy).__name__}"
        )


def _horizon(
    log: Dataset, features: FeaturesLike | None, given: int | None, policy: PolicyLike | None
) -> int:
    if given is not None:
        return checks.integer("horizon", given)
    if isinstance(features, Features):
        return features.horizon
    if isinstance(features, np.ndarray) and features.ndim == 4:
        return len(features)
    if log.origin and log.origin.model:
        return log.origin.model.shape[0]
    if not log.stationary:
        return int(log.step.max(initial=0)) + 1
    if isinstance(member := members(policy)[0][1], _TABLES):  # type: ignore[arg-type]
        return len(member.table)
    raise ValueError("the log has no steps, so pass horizon=, the number of steps of an episode")


def _given_features(features: FeaturesLike, horizon: int, log: Dataset, tried: States) -> Features:
    try:
        return as_features(features, horizon, None, tried)
    except (TypeError, LookupError) as error:
        named = ", as its position in log.state_names," if log.state_names else ""
        raise ValueError(
            f"the function in features= must take one state{named} and return an (A, d) array, "
            f"but it raised {error!r}"
        ) from error


def _sizes(log: Dataset) -> tuple[int, int]:
    """The numbers of states and actions where the log states them, and otherwise 0."""
    n_states, n_actions = len(log.state_names or ()), len(log.action_names or ())
    if log.model_shape:
        _, n_states, n_actions = log.model_shape
    return n_states * is_indexed(log.transitions.state), n_actions


def _one_hot(
    log: Dataset,
    policy: PolicyLike | None,
    horizon: int,
    start: Start | None,
    n_states: int,
    n_actions: int,
) -> tuple[OneHotFeatures, Bools]:
    tuples = log.transitions
    if not is_indexed(tuples.state):
        raise ValueError(
            "the log's states are vectors, so pass features=, a function from a state to an "
            "(A, d) array"
        )
    exist = np.union1d(np.arange(n_actions), tuples.action)
    sizes = [(max(n_states, _states_in(tuples)), int(exist[-1]) + 1)]
    if isinstance(start, np.ndarray | list | tuple):
        sizes.append((np.size(start), 0))
    for _, member in [] if policy is None else members(policy):
        if isinstance(member, PolicyTable):
            member = member.renumbered(Names(log.state_names, log.action_names))
        elif isinstance(member, NamedActions):
            member = member.renumbered(log.action_names)
        sizes.append(_table_sizes(member, horizon))
        taken = _actions_taken(member, horizon, tuples)
        sizes.append((0, len(taken)))
        exist = np.union1d(exist, np.flatnonzero(taken))
    n_states, n_actions = np.max(sizes, axis=0).tolist()
    checks.fits_in_memory(
        f"one-hot features for states 0 to {n_states - 1}", 200.0 * horizon * n_states * n_actions
    )
    return OneHotFeatures(horizon, n_states, n_actions), np.isin(np.arange(n_actions), exist)


def _actions_taken(policy: MarkovPolicy, horizon: int, tuples: Transitions) -> Bools:
    """(A,): the actions that a policy is seen to take, which therefore exist."""
    if isinstance(policy, _TABLES):
        table = policy.table
    elif hasattr(policy, "probabilities"):
        table = policy.probabilities(0, np.unique(tuples.state[tuples.step == tuples.step.min()]))
    elif _are_actions(table := np.asarray(policy), horizon):
        return np.isin(np.arange(table.max(initial=0) + 1), table)
    table = np.atleast_2d(checks.finite_array("policy", table))
    return np.asarray(table.reshape(-1, table.shape[-1]).any(axis=0))


def _are_actions(table: States, horizon: int) -> bool:
    return table.dtype.kind in "iu" and table.ndim > 0 and table.shape[:-1] in ((), (horizon,))


def _states_in(tuples: Transitions) -> int:
    return int(max(tuples.state.max(), tuples.next_state.max())) + 1


def _table_sizes(policy: MarkovPolicy, horizon: int) -> tuple[int, int]:
    """The least numbers of states and actions that a table needs; 0 for any other policy."""
    table = np.asarray(policy.table if isinstance(policy, _TABLES) else policy)
    if _are_actions(table, horizon):
        return table.shape[-1], int(table.max(initial=0)) + 1
    return (table.shape[-2], table.shape[-1]) if table.ndim >= 2 else (0, 0)
