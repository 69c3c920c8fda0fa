"""The decision problem that a log and a few settings describe, and how they are checked."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from linmdp_agents.from_log.covariates import BASES, fitted_propensities, selected_features
from linmdp_agents.from_log.misfit import cells_of
from linmdp_agents.from_log.model import EmpiricalModel, restricted
from linmdp_agents.from_log.ranges import Range, Ranges, check_mean, check_propensities
from linmdp_agents.least_squares import WeightedPoints
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.settings import DiscountingAgent
from linmdp_envs import (
    Dataset,
    Features,
    OneHotFeatures,
    Outcome,
    Transitions,
    UniformPolicy,
    checks,
)
from linmdp_envs.arrays import Bools, Floats, Ints, States
from linmdp_envs.available import AvailableLike, AvailableTable
from linmdp_envs.domain import Domain, Names, are_sparse, numbers_of
from linmdp_envs.errors import argument, as_column
from linmdp_envs.features.functions import FeaturesLike, as_features
from linmdp_envs.policies import BasePolicy, RuleLike, as_policy, is_policy
from linmdp_envs.transitions import is_indexed

#: With a discount and no horizon, the horizon is the H at which gamma^H falls to this.
_NEGLIGIBLE = 1e-4
#: A log of vector states with no headings is taken for a control task if H exceeds this.
_LONG_EPISODE = 20
#: One state, a distribution (S,), a mapping from states to chances, or some observations.
Start: TypeAlias = ArrayLike | Mapping[Any, float]


class LogSettings(TypedDict, total=False):
    """What every function on a log can be told. Each may be left out, or be None."""

    #: An (H, S, A, d) or (S, A, d) array, a feature map, a function of a state, or "linear". By
    #: default they are one-hot for numbered or named states, and otherwise fitted to the log.
    features: FeaturesLike | Literal["linear"] | None
    #: The steps of an episode; by default those of the log's longest.
    horizon: int | None
    #: The discount. With it, pooled steps need no horizon.
    gamma: float | None
    #: The least and the most that one step can pay on average, and the same for a whole episode.
    reward_range: Range | None
    return_range: Range | None
    #: Whether all steps share their data; by default only if the log has no steps.
    stationary: bool | None
    #: Where episodes begin; by default where those of the log did.
    start: Start | None
    #: The allowed actions: a mapping from states, an array, a function (h, states) or "logged".
    available: AvailableLike | None


@dataclass(frozen=True, eq=False)
class Problem:
    """`tuples` are the log's `rows` that can be learnt from. Pooled ones are all at step 0."""

    log: Dataset
    rows: Ints
    tuples: Transitions
    features: Features
    domain: Domain
    ranges: Ranges
    stationary: bool
    settings: LogSettings
    #: The policies in question, in the log's numbering.
    policies: list[BasePolicy]
    gamma: float
    #: A bound on the error from truncating an infinite discounted horizon at H steps.
    beyond_horizon: float
    #: Holds "state" or "action" if their sparse numbers (10, 250) were renumbered and kept as
    #: names.
    coded: Names
    #: Which of the `BASES` the features are, if they are fitted to the log's covariates.
    basis: str | None
    #: Whether the log is of a control task.
    is_control: bool

    @property
    def has_covariates(self) -> bool:
        return self.basis is not None

    @property
    def horizon(self) -> int:
        return self.features.horizon

    @property
    def is_reweighted(self) -> bool:
        """Whether estimates are doubly robust, with importance weights to correct any misfit."""
        return self.has_covariates and self.features.n_actions > 1

    @cached_property
    def propensities(self) -> Floats:
        """For each of the log's rows, the chance of its action: as logged, or else fitted."""
        if self.log.propensity is not None:
            check_propensities(self.log)
            return self.log.propensity
        chances = np.ones(len(self.log))
        chances[self.rows] = fitted_propensities(self.features, self.tuples)
        return chances

    @property
    def source(self) -> dict[str, Any]:
        """The environment's id and arguments, from which a saved policy rebuilds its features."""
        origin = self.log.origin
        if self.domain.n_states or not (origin and origin.is_rebuildable):
            return {}
        return {"environment": {"id": origin.id, "kwargs": origin.kwargs}}

    @cached_property
    def units(self) -> Ints:
        """The independent unit of each of the log's rows: its episode, if there are several."""
        episode = self.log.episode
        if episode is None or episode[0] == episode[-1]:
            return np.arange(len(self.log))
        return np.cumsum(np.diff(episode, prepend=episode[0]) != 0)

    @cached_property
    def first_rows(self) -> Ints:
        """The log's rows that show where episodes begin; none if a `start` is given."""
        log, first = self.log, self.log.step == 0
        if self.settings.get("start") is not None:
            return self.rows[:0]
        if log.stationary:
            first = first & (log.episode is not None and np.diff(log.episode, prepend=-1) != 0)
        if not first.any():
            raise ValueError(
                f"the log does not show where episodes begin, so pass {argument('start')}: "
                "one state, a distribution over the states, or some observations"
            )
        return np.flatnonzero(first)

    @cached_property
    def start(self) -> WeightedPoints:
        """The start distribution. Numbered states are listed once, in their order."""
        states, weights = self.log.transitions.state[self.first_rows], np.ones(len(self.first_rows))
        if (given := self.settings.get("start")) is not None:
            states, weights = self._stated_start(given)
        if is_indexed(states):
            states, which = np.unique(states, return_inverse=True)
            weights = np.bincount(which, weights).astype(np.float64)
        return WeightedPoints(points_of(self.features, 0, states), weights / weights.sum())

    @cached_property
    def first_points(self) -> Ints:
        """Where each of the `first_rows` is among the points of `start`."""
        if not self.domain.n_states:
            return np.arange(len(self.first_rows))
        return np.searchsorted(
            self.start.points.states, self.log.transitions.state[self.first_rows]
        )

    def model(self, ridge: float = 1e-3, gamma: float = 1.0) -> EmpiricalModel:
        model = EmpiricalModel(self.features, ridge=ridge, stationary=self.stationary)
        model.add(self.tuples, gamma)
        model.start = self.start
        return model

    def part(self, kept: Bools) -> "Problem":
        """The same problem, with only some of its tuples."""
        part = replace(self, rows=self.rows[kept], tuples=self.tuples[kept])
        for shared in ("units", "start", "first_rows", "first_points", "propensities"):
            if shared in vars(self):
                vars(part)[shared] = vars(self)[shared]
        return part

    def sample(self, kept: Bools) -> "Problem":
        """A `part` made of whole `units`, whose start distribution is estimated from them alone."""
        part, first = self.part(kept), self.first_rows
        if len(first := first[np.isin(self.units[first], self.units[part.rows])]):
            for outdated in ("start", "first_points"):
                vars(part).pop(outdated, None)
            vars(part)["first_rows"] = first
        return part

    def on_basis(self, basis: str | None) -> "Problem":
        """The same with other features of the covariates, if it has any."""
        if basis not in BASES or basis == self.basis or not self.domain.state_shape:
            return self
        features = BASES[basis](self.tuples, self.domain, self.settings.get("features"))
        return replace(self, features=features.restricted(self.features.available), basis=basis)

    def without_actions(self) -> "Problem":
        """The Markov chain that the logged behaviour makes of the problem."""
        tuples, log, n_states = self.tuples, self.log, self.domain.n_states
        weight = tuples.weight
        if len(tuples) < len(log):
            # Weight rows by 1 / P(not censored), to keep the logged frequency of each action.
            steps, states = log.step * (not self.stationary), log.transitions.state
            cells = cells_of(steps, states if is_indexed(states) else 0 * steps, log.action)
            kept = cells[self.rows]
            weight = (
                np.bincount(cells)[kept]
                / np.bincount(kept, weight)[kept]
                * (1 if weight is None else weight)
            )
        tuples = replace(tuples, action=0 * tuples.action, weight=weight)
        chain = replace(self, tuples=tuples, domain=replace(self.domain, n_actions=1), basis=None)
        if is_indexed(tuples.state):
            one_hot = OneHotFeatures(self.horizon, n_states or _states_in(tuples), 1)
            return replace(chain, features=one_hot)
        return replace(chain, features=selected_features(tuples, chain.domain), basis="selected")

    def _stated_start(self, start: Any) -> tuple[States, Floats]:
        if (n_states := self.domain.n_states) is None:
            shape = self.domain.state_shape
            states = checks.finite_array("start", self.domain.states(start))
            states = states[None] if states.shape == shape else states
            if states.shape[1:] != shape or not len(states):
                raise ValueError(
                    f"start must be one or more states of shape {shape}, got shape {states.shape}"
                )
            return states, np.ones(len(states))
        if isinstance(start, str | int | np.integer):
            start = {start: 1.0}
        if not hasattr(start, "items"):  # A pandas Series counts as a mapping.
            if np.ndim(start) != 1 or np.size(start) < _states_in(self.tuples):
                raise ValueError(
                    "start must be one state, a mapping from states to chances, or a chance for "
                    f"each of the {_states_in(self.tuples)} states; got {start!r}"
                )
            start = dict(enumerate(start))
        given, chances = zip(*start.items(), strict=True)
        weights = checks.distributions("start", checks.finite_array("start", chances, S=None))
        last = n_states - 1 if self.features.n_states else None
        numbers = [
            numbers_of("state", [str(state)], self.domain.state_names)[0]
            if isinstance(state, str) or "state" in self.coded
            else checks.integer("a state of start", state, 0, last)
            for state, weight in zip(given, weights, strict=True)
            if weight
        ]
        return np.array(numbers, np.int64), weights[weights > 0]


def _states_in(tuples: Transitions) -> int:
    return int(max(tuples.state.max(), tuples.next_state.max())) + 1


def describe(
    log: Dataset | Transitions,
    *policies: RuleLike,
    agent: object = None,
    **settings: Unpack[LogSettings],
) -> Problem:
    """Check a user's arguments. `policies` may know of states and actions that the log lacks.

    Only an `agent` gets linear or kernel features of covariates. Estimates use selected ones.
    """
    if unknown := settings.keys() - LogSettings.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    log = Dataset.from_transitions(log) if isinstance(log, Transitions) else log
    if not isinstance(log, Dataset):
        raise ValueError(
            "log must be a dataset, as from load_dataset or Dataset.from_frame, "
            f"got {type(log).__name__}"
        )
    if not len(log):
        raise ValueError("the log has no row with a known outcome")
    basis, own = _basis_or_own(log, settings.get("features"))
    coded = _coded(log, policies, settings) if own is None else ()
    for each in coded:
        log = log.named_by_codes(each)

    pooled, gamma = settings.get("stationary"), settings.get("gamma")
    pooled = (log.stationary or None) if pooled is None else checks.flag("stationary", pooled)
    if log.stationary and not pooled:
        raise ValueError("the log has no steps, so stationary cannot be False")
    gamma = 1.0 if gamma is None or gamma == 1 else checks.discount("gamma", gamma)
    horizon, is_endless = _horizon(log, policies, settings, own, gamma if pooled else 1.0)
    is_long = not log.state_columns and horizon > _LONG_EPISODE
    is_control = basis == "kernel" or (basis == "selected" and is_long)
    pooled = is_control if pooled is None else pooled
    if basis and agent is None:
        basis = "selected"
    elif is_control and pooled and isinstance(agent, DiscountingAgent):
        basis = "kernel"
    rows, tuples = log.learnable(horizon, pooled)
    if not len(tuples):
        raise ValueError("the log has no row with a known outcome")
    if pooled:
        outcome = np.where(tuples.ended(horizon), Outcome.ENDED, Outcome.CONTINUES)
        tuples = replace(tuples, step=0 * tuples.step, outcome=outcome)

    features = None if own is None else _given_features(own, horizon, log, tuples.state[:100])
    domain, visited = _domain(log, horizon, features, settings), None
    if domain.n_states:
        size = 200.0 * horizon * domain.n_states * (domain.n_actions or 1)
        checks.fits_in_memory(
            f"tables for {horizon} steps and states 0 to {domain.n_states - 1}", size
        )
        visited = np.zeros((horizon, domain.n_states), np.bool_)
        visited[slice(None) if pooled else tuples.step, tuples.state] = True
    matched, domain = _matched(policies, domain, visited)
    if basis:
        features = BASES[basis](tuples, domain, settings.get("features"))
    if features is None:
        features = _one_hot(log, domain, matched, settings.get("available"))
        domain = replace(domain, n_actions=features.n_actions)
    else:
        tuples.check(horizon, features.n_states, features.n_actions)
        features = restricted(features, settings.get("available"), log, domain.action_names)

    return_range = settings.get("return_range")
    ranges = Ranges.of(
        _may_end(tuples, log), horizon, settings.get("reward_range"), return_range, gamma
    )
    if return_range is not None and log.reward is not None and log.has_whole_episodes(horizon):
        returns = np.bincount(np.cumsum(log.step == 0) - 1, log.reward * (log.step < horizon))
        check_mean("return_range", return_range, returns.astype(np.float64))
    beyond = 0.0
    if is_endless:
        largest = max(abs(ranges.bounds.low[0]), abs(ranges.bounds.high[0]))
        beyond = 2 * max(gamma**horizon, 1e-300) * float(largest)
    facts = gamma, beyond, coded, basis, is_control
    return Problem(log, rows, tuples, features, domain, ranges, pooled, settings, matched, *facts)


def _matched(
    policies: Sequence[Any], domain: Domain, visited: Bools | None
) -> tuple[list[BasePolicy], Domain]:
    """The policies in one numbering, and the domain with any actions that they add."""
    matched: list[BasePolicy] = []
    for policy in policies:
        last = as_policy(policy, domain, visited)
        domain = replace(last.domain, horizon=domain.horizon)
        matched = [*(as_policy(earlier, domain) for earlier in matched), last]
    return matched, domain


def _basis_or_own(log: Dataset, given: Any) -> tuple[str | None, Any]:
    """One of the `BASES` to fit, or else the user's own features. With neither they are one-hot."""
    is_numbered = is_indexed(log.transitions.state)
    if given is None:
        return None if is_numbered else "selected", None
    if not (isinstance(given, str) or getattr(given, "from_data", False)):
        return None, given
    if is_numbered:
        raise ValueError(
            f"the log's states are numbers or names, and features={given!r} is for columns of "
            f"covariates: list them when you read it, as in {as_column('state', ['age', 'sex'])}"
        )
    if isinstance(given, str):
        return checks.one_of("features, as text,", given, ("linear",)), None
    return "kernel", None


def _coded(log: Dataset, policies: Sequence[Any], settings: LogSettings) -> Names:
    """Which of "state" and "action" to renumber from 0, keeping the logged numbers as names.

    Sparse numbers are renumbered unless a policy or a setting is an array indexed by them.
    """
    available, is_numbered = settings.get("available"), is_indexed(log.transitions.state)
    if log.origin or not isinstance(available, str | Mapping | None):
        return ()

    def goes_by_name(policy: Any, of: str) -> bool:
        if not is_policy(policy):
            return callable(policy) or isinstance(policy, Mapping) or hasattr(policy, "columns")
        own = getattr(policy, "domain", Domain())
        if isinstance(policy, UniformPolicy):
            return of == "state" or policy.n_actions == len(np.unique(log.action))
        return own.source == "table" or bool(getattr(own, f"{of}_names"))

    sparse, has_start = [], isinstance(settings.get("start"), np.ndarray | list | tuple)
    may_code_states = is_numbered and not (log.state_names or has_start)
    if may_code_states and are_sparse(np.append(log.state, log.next_state)):
        sparse.append("state")
    # With covariates, each unused action number would get a block of weights with no data.
    has_gaps = not is_numbered and len(np.unique(log.action)) <= log.action.max()
    if not log.n_actions and (has_gaps or are_sparse(log.action)):
        sparse.append("action")
    return tuple(of for of in sparse if all(goes_by_name(policy, of) for policy in policies))


def _horizon(
    log: Dataset, policies: Sequence[Any], settings: LogSettings, own: Any, gamma: float
) -> tuple[int, bool]:
    """The steps to follow, and whether a discounted problem goes on after them."""
    longest = int(log.step.max()) + 1
    known = [x.domain.horizon for x in policies if isinstance(x, BasePolicy) and x.domain.horizon]
    if (given := settings.get("horizon")) is not None:
        return checks.integer("horizon", given), False
    if isinstance(own, Features):
        return own.horizon, False
    if isinstance(own, np.ndarray) and own.ndim == 4:
        return len(own), False
    if log.origin and log.origin.model:
        return log.origin.model.shape[0], False
    if gamma < 1:
        horizon = max(longest, math.ceil(math.log(_NEGLIGIBLE, gamma or _NEGLIGIBLE)), 2)
        if min(known, default=horizon) < horizon:
            raise ValueError(
                f"the policy has only {min(known)} steps, so pass {argument('horizon', min(known))}"
                f", or fit it with {argument('gamma', gamma)}"
            )
        return horizon, True
    if not log.stationary:
        return longest, False
    if known:
        return min(known), False
    raise ValueError(
        f"the log has no steps, so pass {argument('horizon')}, the number of steps of an episode, "
        f"or a discount {argument('gamma')}"
    )


def _given_features(given: Any, horizon: int, log: Dataset, tried: States) -> Features:
    try:
        features = as_features(given, horizon, None, tried)
    except (TypeError, LookupError) as error:
        named = ", as its position in log.state_names," if log.state_names else ""
        raise ValueError(
            f"the function given as features must take one state{named} and return an (A, d) "
            f"array, but it raised {error!r}"
        ) from error
    if features.provisional and log.n_states and is_indexed(tried):
        # A function need not be defined at states that never occur.
        with suppress(ArithmeticError, LookupError, ValueError):
            return features.tabulated(log.n_states)
    return features


def _domain(log: Dataset, horizon: int, features: Features | None, settings: LogSettings) -> Domain:
    """The states and actions that the log or the settings show to exist."""
    tuples, start, available = log.transitions, settings.get("start"), settings.get("available")
    sizes = [(log.n_states or 0, log.n_actions or 0), (0, int(tuples.action.max()) + 1)]
    if features:
        sizes.append((features.n_states or 0, features.n_actions))
    if is_indexed(tuples.state):
        listed = np.size(start) if isinstance(start, np.ndarray | list | tuple) else 0
        sizes.append((max(_states_in(tuples), listed), 0))
        if isinstance(available, np.ndarray | list) and np.ndim(available) > 1:
            sizes.append((np.shape(available)[-2], np.shape(available)[-1]))
    n_states, n_actions = np.max(sizes, axis=0).tolist()
    names = log.state_names, log.action_names, log.state_columns
    numbered = n_states if is_indexed(tuples.state) else None
    # Our models put the step in the observation: first in a pair (h, s), and last in a vector.
    step_at = None if log.model_shape is None else 0 if numbered else -1
    shape = tuples.state.shape[1:]
    return Domain(
        horizon,
        numbered,
        n_actions,
        *names,
        shape,
        "log",
        step_at=step_at,
        state_levels=log.state_levels,
    )


def _one_hot(
    log: Dataset, domain: Domain, policies: list[BasePolicy], given: AvailableLike | None
) -> Features:
    """Only actions that are declared, logged or taken are known to exist.

    So a log that counts its actions from 1 has no action 0.
    """
    assert domain.horizon and domain.n_states and domain.n_actions
    exist = np.union1d(np.arange(log.n_actions or 0), log.action)
    n_actions, tuples = domain.n_actions, log.transitions
    for _, member in (member for policy in policies for member in policy.members()):
        if (chances := getattr(member, "table", None)) is None:
            first = np.unique(tuples.state[tuples.step == tuples.step.min()])
            chances = np.atleast_2d(member.probabilities(0, first))
        n_actions = max(n_actions, chances.shape[-1])
        exist = np.union1d(exist, np.nonzero(chances)[-1])
    features: Features = OneHotFeatures(domain.horizon, domain.n_states, n_actions)
    features = restricted(features, given, log, domain.action_names)
    # If `available` is an array or a function, it already says which actions exist.
    if given is None or isinstance(given, str | Mapping):
        return only(features, exist)
    return features


def only(features: Features, actions: Ints) -> Features:
    """Restrict the features to `actions`, except in states that would then have none allowed."""
    kept = np.isin(np.arange(features.n_actions), actions)
    if kept.all():
        return features
    allowed = np.ones((1, *features.shape[1:]), np.bool_)
    allowed = allowed if features.allowed is None else features.allowed
    has_some = (allowed & kept).any(axis=2, keepdims=True)
    return features.restricted(AvailableTable(allowed & (kept | ~has_some)))


def _may_end(tuples: Transitions, log: Dataset) -> Transitions:
    """In a log without episodes, treat next states in which no row acts as possibly terminal."""
    if log.episode is not None or not is_indexed(tuples.state):
        return tuples
    is_final = ~np.isin(tuples.next_state, log.state)
    return replace(tuples, outcome=np.where(is_final, Outcome.ENDED, tuples.outcome))
