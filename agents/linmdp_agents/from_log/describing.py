"""From a user's log, policies and settings to a checked `Problem`."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from linmdp_agents.from_log.model import restricted
from linmdp_agents.from_log.problem import LogSettings, Problem, covariate_features, states_in
from linmdp_agents.from_log.ranges import Ranges, check_mean
from linmdp_envs import (
    Dataset,
    Features,
    OneHotFeatures,
    Outcome,
    Transitions,
    UniformPolicy,
    checks,
)
from linmdp_envs.arrays import Bools, Ints, States
from linmdp_envs.available import AvailableLike, AvailableTable
from linmdp_envs.domain import Domain, Names, are_sparse
from linmdp_envs.errors import argument, as_column
from linmdp_envs.features.functions import as_features
from linmdp_envs.policies import BasePolicy, RuleLike, as_policy, is_policy
from linmdp_envs.transitions import is_indexed

#: With a discount and no horizon, the horizon is the H at which gamma^H falls to this.
_NEGLIGIBLE = 1e-4
#: A log of vector states with no headings is taken for a control task if H exceeds this.
_LONG_EPISODE = 20


def describe(
    log: Dataset | Transitions,
    *policies: RuleLike,
    to_fit: bool = False,
    **settings: Unpack[LogSettings],
) -> Problem:
    """Check a user's arguments. `policies` may know of states and actions that the log lacks.

    Covariates get linear or kernel features only `to_fit` a policy. Estimates use selected ones.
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
    kind = kind_of_features(log, settings)
    coded = _coded(log, kind, policies, settings)
    for each in coded:
        log = log.named_by_codes(each)

    pooled, gamma = settings.get("stationary"), settings.get("gamma")
    pooled = (log.stationary or None) if pooled is None else checks.flag("stationary", pooled)
    if log.stationary and not pooled:
        raise ValueError("the log has no steps, so stationary cannot be False")
    gamma = 1.0 if gamma is None or gamma == 1 else checks.discount("gamma", gamma)
    horizon, is_endless = _horizon(log, policies, settings, gamma if pooled else 1.0)
    is_control = kind == "kernel" or (
        kind == "selected" and not log.state_columns and horizon > _LONG_EPISODE
    )
    pooled = is_control if pooled is None else pooled
    rows, tuples = log.learnable(horizon, pooled)
    if not len(tuples):
        raise ValueError("the log has no row with a known outcome")
    if pooled:
        outcome = np.where(tuples.ended(horizon), Outcome.ENDED, Outcome.CONTINUES)
        tuples = replace(tuples, step=0 * tuples.step, outcome=outcome)

    features, given = None, settings.get("features")
    if kind == "own":
        features = _given_features(given, horizon, log, tuples.state[:100])
    domain, visited = _domain(log, horizon, features, settings), None
    if domain.n_states:
        size = 200.0 * horizon * domain.n_states * (domain.n_actions or 1)
        checks.fits_in_memory(
            f"tables for {horizon} steps and states 0 to {domain.n_states - 1}", size
        )
        visited = np.zeros((horizon, domain.n_states), np.bool_)
        visited[slice(None) if pooled else tuples.step, tuples.state] = True
    matched, domain = _matched(policies, domain, visited)
    if kind == "one-hot":
        features = _one_hot(log, domain, matched, settings.get("available"))
        domain = replace(domain, n_actions=features.n_actions)
    else:
        if features is None:
            features = covariate_features(kind if to_fit else "selected", tuples, domain, settings)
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
    facts = gamma, beyond, coded, kind not in ("own", "one-hot"), is_control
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


def kind_of_features(log: Dataset, settings: LogSettings) -> str:
    """The user's "own", or "one-hot", or for covariates "selected", "linear" or "kernel"."""
    given, is_numbered = settings.get("features"), is_indexed(log.transitions.state)
    if given is None:
        return "one-hot" if is_numbered else "selected"
    if not (isinstance(given, str) or getattr(given, "from_data", False)):
        return "own"
    if is_numbered:
        raise ValueError(
            f"the log's states are numbers or names, and features={given!r} is for columns of "
            f"covariates: list them when you read it, as in {as_column('state', ['age', 'sex'])}"
        )
    if isinstance(given, str):
        return checks.one_of("features, as text,", given, ("linear",))
    return "kernel"


def _coded(log: Dataset, kind: str, policies: Sequence[Any], settings: LogSettings) -> Names:
    """Which of "state" and "action" to renumber from 0, keeping the logged numbers as names.

    Sparse numbers are renumbered unless a policy or a setting is an array indexed by them.
    """
    available = settings.get("available")
    if kind == "own" or log.origin or not isinstance(available, str | Mapping | None):
        return ()

    def goes_by_name(policy: Any, of: str) -> bool:
        if not is_policy(policy):
            return callable(policy) or isinstance(policy, Mapping) or hasattr(policy, "columns")
        own = getattr(policy, "domain", Domain())
        if isinstance(policy, UniformPolicy):
            return of == "state" or policy.n_actions == len(np.unique(log.action))
        return own.source == "table" or bool(getattr(own, f"{of}_names"))

    sparse, has_start = [], isinstance(settings.get("start"), np.ndarray | list | tuple)
    may_code_states = kind == "one-hot" and not (log.state_names or has_start)
    if may_code_states and are_sparse(np.append(log.state, log.next_state)):
        sparse.append("state")
    # With covariates, each unused action number would get a block of weights with no data.
    has_gaps = kind != "one-hot" and len(np.unique(log.action)) <= log.action.max()
    if not log.n_actions and (has_gaps or are_sparse(log.action)):
        sparse.append("action")
    return tuple(of for of in sparse if all(goes_by_name(policy, of) for policy in policies))


def _horizon(
    log: Dataset, policies: Sequence[Any], settings: LogSettings, gamma: float
) -> tuple[int, bool]:
    """The steps to follow, and whether a discounted problem goes on after them."""
    features, longest = settings.get("features"), int(log.step.max()) + 1
    known = [x.domain.horizon for x in policies if isinstance(x, BasePolicy) and x.domain.horizon]
    if (given := settings.get("horizon")) is not None:
        return checks.integer("horizon", given), False
    if isinstance(features, Features) and not features.from_data:
        return features.horizon, False
    if isinstance(features, np.ndarray) and features.ndim == 4:
        return len(features), False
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
        sizes.append((max(states_in(tuples), listed), 0))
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
