"""Making a log: drawn from a model, so that nu is known exactly, or recorded through `step`."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol, TypeAlias, cast

import gymnasium as gym
import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Choices, Floats, Ints, States
from linmdp_envs.available import among, checked_masks
from linmdp_envs.data.dataset import Dataset, mixed, stream
from linmdp_envs.data.origin import Origin, Provenance
from linmdp_envs.domain import Domain, counted_from
from linmdp_envs.environments.env import Sensor
from linmdp_envs.environments.playing import Player, check_unchanged
from linmdp_envs.environments.wrapping import (
    Env,
    FeatureObservation,
    clock_of,
    modelled,
    suspect_wrappers,
    time_limit,
    transforming_wrappers,
    wrappers_of,
)
from linmdp_envs.exact.coverage import coverage
from linmdp_envs.exact.integration import Occupancy, nodes_of, size_for
from linmdp_envs.exact.planning import occupancy, on_nodes, solve
from linmdp_envs.features.observations import Codec
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import (
    BasePolicy,
    Mixture,
    Policy,
    PolicyLike,
    TabularPolicy,
    UniformPolicy,
    action_probabilities,
    as_policy,
    is_policy,
    members,
    tabulate,
)
from linmdp_envs.signatures import signature
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome, Transitions

MODES = ("iid", "trajectories")
#: The columns of one tuple, and the scratch space that drawing it takes.
_BYTES_PER_TUPLE = 100
BEHAVIOURS = ("uniform", "expert", "noisy-expert", "adversarial", "hole", "occupancy", "trajectory")
_NOISY = ("noisy-expert", "trajectory")
#: A feature has no part along a unit direction if it is this small.
_ORTHOGONAL = 1e-12
#: The relative error of `transfer=` that is accepted, and that at which bisection stops.
_PROMISED, _AIMED = 0.02, 1e-4
#: The least share of the expert, the most bisections, and the nodes of a continuous model.
_LEAST_SHARE, _ROUNDS, _DIAL_NODES = 1e-12, 40, 16384

Model: TypeAlias = LinearMDP | ContinuousMDP
#: (H, S, A) on a finite model.
Nu: TypeAlias = Floats | Occupancy


class Predictor(Protocol):
    """Anything that acts as Stable-Baselines3's models do."""

    def predict(self, observation: Any, /, *, deterministic: bool) -> tuple[Any, Any]: ...


#: A function from one observation to an action, or to the chance of each; or a model.
Rule: TypeAlias = Callable[[Any], Any] | Predictor
#: The chance of each action in a player's state, given the allowed ones; and whether that is all
#: of the behaviour's randomness, so that it is a propensity.
_Actor: TypeAlias = Callable[[Player, Bools | None], tuple[Floats, bool]]


def generate_dataset(
    env: Env,
    behaviour: str | PolicyLike | Rule | ArrayLike | None = None,
    size: int = 1000,
    seed: int = 0,
    mode: str = "iid",
    *,
    nu: ArrayLike | Occupancy | None = None,
    noise: float | None = None,
    missing_steps: Sequence[int] = (),
    missing_features: Sequence[int | Sequence[float]] = (),
    transfer: float | None = None,
) -> Dataset:
    """A log of `size` tuples per step: independent ones, or with mode="trajectories" episodes.

    `behaviour` is a policy, a mixture or one of `BEHAVIOURS`; or give `nu` (H, S, A) instead.
    `noise` is the noisy experts' chance of a uniform action, 1 / H by default. The log has nothing
    at `missing_steps`, nor along `missing_features` (coordinates or directions). `transfer` mixes
    in as much of the expert as gives that transfer coefficient; the rest is `behaviour`, by
    default the adversarial one.

    An environment with no model is played for `size` episodes, whatever the `mode`. So is any, if
    `behaviour` is a function of one observation or has SB3's `predict`. `noise` then makes any
    behaviour act uniformly with that chance.
    """
    size = checks.integer("size", size)
    chained = checks.one_of("mode", mode, MODES) == "trajectories"
    steps = _listed("missing_steps", missing_steps)
    features = _listed("missing_features", missing_features)
    if (base := modelled(env)) is None or _is_rule(behaviour):
        if nu is not None or transfer is not None or steps or features:
            raise ValueError(
                "nu, transfer, missing_steps and missing_features need a model, as from "
                "from_gymnasium, and a behaviour that is a name or a policy"
            )
        return _recorded(env, behaviour, size, seed, noise)

    _check_not_bypassed(env)
    mdp, random = base.mdp, stream(seed)
    space = base.observation_space
    seen = 4 * space.low.nbytes if isinstance(space, gym.spaces.Box) else 0
    checks.fits_in_memory(f"a log of size {size}", size * mdp.horizon * (_BYTES_PER_TUPLE + seen))

    if behaviour is None and nu is None and transfer is not None:
        behaviour = "adversarial"
    source = _chosen(mdp, behaviour, nu, noise)
    if source.name == "hole" and not (steps or features):
        steps = [mdp.horizon // 2]
    if steps or features:
        source = _with_holes(mdp, source, steps, features)
    if transfer is not None:
        source = _dialled(mdp, source, transfer)
    if chained and source.policy is None:
        raise ValueError(
            f"{source.name!r} is no policy, so it cannot play episodes: use mode='iid'"
        )

    data, chances = _drawn(mdp, source, size, chained, random)
    if base.reward_noise and data.reward is not None:
        data.reward += base.reward_noise * random.standard_normal(len(data))
    rows = Rows(data, one_flag=True)
    if base.sensor:
        before, after = _observations(base.sensor, data, chained, random)
        rows = replace(rows, observation=before, next_observation=after)
    if chained and source.policy is not None:
        # A mixture has no propensity: the chance of its action depends on the episode's past.
        chances = chances if len(members(source.policy)) == 1 else None
        rows = replace(rows, episode=np.repeat(np.arange(size), mdp.horizon), propensity=chances)
    return Dataset(rows, Provenance(source.name, int(seed), Origin.of(env)), source.nu, mdp)


def _check_not_bypassed(env: Env) -> None:
    names = ", ".join(transforming_wrappers(env) or suspect_wrappers(env))
    bypassed = f"a log is drawn from the model, which would bypass the wrapper {names}"
    if transforming_wrappers(env):
        raise ValueError(
            f"{bypassed}; if that changes no action, state, reward or ending, pass env.unwrapped"
        )
    try:
        check_unchanged(env)
    except ValueError as error:
        raise ValueError(f"{bypassed}: {error}") from error


def _listed(name: str, values: Sequence[Any]) -> list[Any]:
    try:
        return list(values)
    except TypeError:
        raise ValueError(f"{name} must be a list, such as [{values!r}], got {values!r}") from None


@dataclass(frozen=True, eq=False)
class _Behaviour:
    """The distribution `nu` of a log, and a `policy` with that occupancy, if one is known."""

    name: str
    nu: Any
    policy: PolicyLike | None = None


@dataclass(frozen=True, eq=False)
class _Noisy:
    policy: Policy
    #: (H,): the chance of a uniform action.
    noise: Floats

    def probabilities(self, h: int, observations: States) -> Floats:
        chances = self.policy.probabilities(h, observations)
        noisy: Floats = (1 - self.noise[h]) * chances + self.noise[h] / chances.shape[1]
        return noisy


def _chosen(mdp: Model, behaviour: Any, nu: Any, noise: float | None) -> _Behaviour:
    """From a name, a policy or a distribution; `noise` is the chance of a uniform action."""
    if noise is not None and not (isinstance(behaviour, str) and behaviour in _NOISY):
        raise ValueError(f"noise is {noise!r}, but only {' and '.join(_NOISY)} take it")
    if (behaviour is None) == (nu is None):
        got = "neither" if nu is None else "both"
        raise ValueError(
            f"give either a behaviour, such as 'uniform' or a policy, or nu; got {got}"
        )
    if isinstance(behaviour, str):
        return _named(mdp, behaviour, noise)
    given = nu if behaviour is None else behaviour
    if isinstance(mdp, LinearMDP) and (behaviour is None or _is_nu(behaviour, mdp.shape)):
        return _Behaviour("explicit nu", checked_nu(given, mdp.shape).copy())
    if isinstance(given, Occupancy):
        return _Behaviour("explicit nu", given)
    name = f"mixture of {len(given)} policies" if isinstance(given, Mixture) else "policy"
    return _Behaviour(name, occupancy(mdp, given), given)


def _named(mdp: Model, name: str, noise: float | None) -> _Behaviour:
    label = checks.one_of("behaviour", name, BEHAVIOURS)
    by_step = np.full(mdp.horizon, (name in _NOISY) / mdp.horizon)
    if noise is not None:
        by_step[:] = checks.number("noise", noise, 0, 1)
        label = f"{name}, noise {noise:g}"
    if name == "trajectory":
        by_step[mdp.horizon // 2] = 1.0
    policy: PolicyLike = UniformPolicy(mdp.n_actions)
    if name == "adversarial":
        policy = solve(
            mdp, -(mdp.reward_table() if isinstance(mdp, LinearMDP) else mdp.theta)
        ).policy
    elif name not in ("uniform", "hole"):
        best: Any = solve(mdp).policy
        best = TabularPolicy(tabulate(best, mdp.shape)) if isinstance(mdp, LinearMDP) else best
        policy = _Noisy(best, by_step)
    nu = occupancy(mdp, policy)
    if name != "occupancy":
        return _Behaviour(label, nu, policy)
    if isinstance(nu, Occupancy):
        return _Behaviour(label, nu.with_uniform_actions())
    return _Behaviour(label, nu.sum(axis=2, keepdims=True) * np.full(nu.shape, 1 / mdp.n_actions))


def _is_nu(behaviour: Any, shape: tuple[int, int, int]) -> bool:
    """Whether an (H, S, A) array is nu, whose steps sum to 1, and not a policy."""
    if is_policy(behaviour) or np.shape(behaviour) != shape:
        return False
    by_state = checks.finite_array("behaviour", behaviour).sum(axis=2)
    by_step = by_state.sum(axis=1)
    return not np.allclose(by_state, 1) and np.allclose(by_step[by_step != 0], 1)


def checked_nu(nu: ArrayLike, shape: tuple[int, int, int]) -> Floats:
    """(H, S, A): each step is a distribution or all 0, and not every step is 0."""
    nu = checks.step_distributions("nu", nu, shape)
    if not nu.any():
        raise ValueError("nu must cover at least one step, but it is 0 everywhere")
    return nu


def _steps_of(nu: Nu) -> list[int]:
    """The steps that have any mass."""
    return nu.steps if isinstance(nu, Occupancy) else np.flatnonzero(nu.any(axis=(1, 2))).tolist()


def _with_holes(
    mdp: Model, behaviour: _Behaviour, steps: list[Any], features: list[Any]
) -> _Behaviour:
    """Leave out whole `steps`, and every pair with a part along any of `features`."""
    steps = [checks.integer("each of missing_steps", h, 0, mdp.horizon - 1) for h in steps]
    name = behaviour.name + (f", without steps {steps}" if steps else "")
    nu = mixed([behaviour.nu], [np.where(np.isin(range(mdp.horizon), steps), 0.0, 1.0)])
    if not _steps_of(nu):
        raise ValueError(f"missing_steps is {steps}, but the log must cover at least one step")
    if not features:
        return _Behaviour(name, nu)
    if not isinstance(mdp, LinearMDP):
        raise ValueError("missing_features needs a finite model; missing_steps works here")
    directions = [_direction(feature, mdp.dim) for feature in features]
    for h in _steps_of(nu):
        for direction in directions:
            nu[h, np.abs(mdp.feature_map.linear(h, direction)) > _ORTHOGONAL] = 0
        if not nu[h].any():
            raise ValueError(
                f"missing_features leaves nothing at step {h}: every pair that the behaviour "
                "visits has a part along them; choose others, or add the step to missing_steps"
            )
        nu[h] /= nu[h].sum()
    return _Behaviour(f"{name}, without {len(directions)} feature direction(s)", nu)


def _direction(feature: int | Sequence[float], dim: int) -> Floats:
    name = "each of missing_features"
    if np.ndim(feature) == 0:
        return np.eye(1, dim, checks.integer(name, feature, 0, dim - 1)).ravel()
    direction = checks.finite_array(name, feature, d=dim)
    return direction / checks.positive(f"the length of {name}", np.linalg.norm(direction))


def _dialled(mdp: Model, base: _Behaviour, transfer: float) -> _Behaviour:
    """Mix just enough of the expert into `base` for this transfer coefficient."""
    target, expert = checks.positive("transfer", transfer), solve(mdp).policy
    if len(_steps_of(base.nu)) < mdp.horizon:
        raise ValueError(f"transfer cannot be set for {base.name!r}, which leaves out whole steps")
    nus: list[Any] = [occupancy(mdp, expert), base.nu]

    def share_in(finite: LinearMDP, played: PolicyLike, tables: list[Floats]) -> float:
        return _share_of_expert(
            lambda x: coverage(finite, mixed(tables, [x, 1 - x]), played).transfer,
            target,
            base.name,
        )

    if isinstance(mdp, LinearMDP):
        share = share_in(mdp, expert, nus)
    else:
        nodes = nodes_of(mdp, size_for(mdp, _DIAL_NODES))
        share = share_in(nodes.finite, nodes.policy(expert), [on_nodes(nu, nodes) for nu in nus])
        # Round, so that the log seldom depends on the choice of quadrature nodes.
        share = float(f"{share:.3g}")
    return _Behaviour(
        f"{base.name}, with {share:.3g} of the expert for transfer {transfer:g}",
        mixed(nus, [share, 1 - share]),
        None if base.policy is None else Mixture([expert, base.policy], [share, 1 - share]),
    )


def _share_of_expert(coefficient_at: Callable[[float], float], target: float, base: str) -> float:
    """The share at which the transfer coefficient is `target`.

    The squared coefficient is convex in the expert's share, and on a linear MDP it is least, at H,
    for the expert alone. So it falls as the share grows, and bisection finds the share.
    """
    tried: dict[float, float] = {}

    def coefficient(share: float) -> float:
        tried[share] = coefficient_at(share)
        return tried[share]

    def miss(share: float) -> float:
        return abs(tried[share] / target - 1)

    low, high = _LEAST_SHARE, 1.0
    least, most = coefficient(high), coefficient(low)
    for _ in range(_ROUNDS if least < target < most else 0):
        share = math.sqrt(low * high)
        low, high = (share, high) if coefficient(share) > target else (low, share)
        if miss(share) < _AIMED:
            break
    share = min(tried, key=miss)
    if miss(share) > _PROMISED:
        most = max(filter(math.isfinite, tried.values()), default=most)
        raise ValueError(
            f"transfer is {target:g}, but the attainable range is {least:.4g} to {most:.4g}: "
            f"from the expert alone to almost nothing but {base!r}"
        )
    return share


def _drawn(
    mdp: Model, source: _Behaviour, size: int, chained: bool, random: RandomState
) -> tuple[Transitions, Floats | None]:
    """`size` tuples of each step; or `size` episodes, and the chance of each of their actions."""
    if not chained:
        parts = [_of_step(mdp, source.nu, h, size, random) for h in _steps_of(source.nu)]
        return Transitions.concatenate(parts), None
    if isinstance(mdp, LinearMDP):
        return _episodes(mdp, source.policy, size, random)
    steps, chances = zip(*_play(mdp, source.nu, mdp.horizon - 1, size, random), strict=True)
    order = np.arange(mdp.horizon * size).reshape(mdp.horizon, size).T.ravel()
    return Transitions.concatenate(steps)[order], np.concatenate(chances)[order]


def _of_step(mdp: Model, nu: Any, h: int, size: int, random: RandomState) -> Transitions:
    if isinstance(mdp, ContinuousMDP):
        # Play a fresh episode up to step h for each tuple, so that tuples are independent.
        return _play(mdp, nu, h, size, random)[-1][0]
    here, actions = np.divmod(_draw(nu[h].ravel(), size, random), mdp.n_actions)
    there, paid = mdp.simulator.step(h, here, actions, random.random_sample(size))
    outcome = np.full(size, Outcome.TIMED_OUT * (h == mdp.horizon - 1))
    return Transitions(np.full(size, h), here, actions, paid, there, outcome=outcome)


def _episodes(
    mdp: LinearMDP, policy: Any, size: int, random: RandomState
) -> tuple[Transitions, Floats]:
    """Episodes and their propensities. A mixture draws one member for each episode."""
    weights, players = zip(*members(policy), strict=True)
    chosen, parts, chances = _draw(np.array(weights), size, random), [], []
    for index, count in zip(*np.unique(chosen, return_counts=True), strict=True):
        table = tabulate(players[index], mdp.shape)
        uniforms = [random.random_sample((count, x)) for x in (1 + mdp.horizon, mdp.horizon)]
        played = mdp.simulator.episodes(Choices.of(table), np.zeros(count, np.int64), *uniforms)
        parts.append(played)
        chances.append(table[played.step, played.state, played.action])
    order = np.argsort(np.repeat(np.argsort(chosen, kind="stable"), mdp.horizon), kind="stable")
    return Transitions.concatenate(parts)[order], np.concatenate(chances)[order]


def _play(
    mdp: ContinuousMDP, nu: Occupancy, last: int, size: int, random: RandomState
) -> list[tuple[Transitions, Floats]]:
    """Each step's tuples and propensities, up to the step `last`, whose pairs follow nu."""
    simulator, steps = mdp.simulator, []
    players = _draw(np.array([visits.shares[last] for visits in nu.visits]), size, random)
    here = simulator.starts(random.random_sample((size, simulator.width)))
    for h in range(last + 1):
        chances = np.full((size, mdp.n_actions), 1 / mdp.n_actions)
        for index, visits in enumerate(nu.visits):
            if (mine := players == index).any() and not (h == last and visits.uniform_actions):
                chances[mine] = action_probabilities(visits.policy, h, here[mine], mdp.n_actions)
        actions = _draw(chances, size, random)
        there, paid = simulator.step(
            h, here, actions, random.random_sample((size, simulator.width))
        )
        outcome = np.full(size, Outcome.TIMED_OUT * (h == mdp.horizon - 1))
        tuples = Transitions(np.full(size, h), here, actions, paid, there, outcome=outcome)
        steps.append((tuples, chances[np.arange(size), actions]))
        here = there
    return steps


def _observations(
    sensor: Sensor, data: Transitions, chained: bool, random: RandomState
) -> tuple[States, States]:
    """Observations of each state and next state. Consecutive rows of an episode share one."""
    rng = np.random.default_rng(random.randint(2**31, size=4))
    shape = (len(data), *sensor.space.shape)
    before, after = np.empty(shape, sensor.space.dtype), np.empty(shape, sensor.space.dtype)
    for h in np.unique(data.step).tolist():
        rows = np.flatnonzero(data.step == h)
        if chained and h > 0:
            before[rows] = after[rows - 1]
        else:
            before[rows] = sensor.observe(h, data.state[rows], rng)
        after[rows] = sensor.observe(h + 1, data.next_state[rows], rng)
    return before, after


def _draw(chances: Floats, size: int, random: RandomState) -> Ints:
    """(size,): indices drawn from one distribution, or one from each row of `chances`."""
    sums, uniforms = chances.cumsum(axis=-1), random.random_sample(size)
    if chances.ndim == 1:
        return np.searchsorted(sums / sums[-1], uniforms, side="right")
    indices: Ints = (sums <= uniforms[:, None] * sums[:, -1:]).sum(axis=1)
    return indices


def _is_rule(behaviour: object) -> bool:
    """Whether it is a function of one observation or a model with `predict`, and no policy."""
    return not is_policy(behaviour) and (callable(behaviour) or hasattr(behaviour, "predict"))


def _recorded(env: Env, behaviour: Any, episodes: int, seed: int, noise: float | None) -> Dataset:
    """Episodes of `behaviour`, who takes a uniform allowed action with the chance `noise`."""
    if not isinstance(space := env.action_space, gym.spaces.Discrete):
        raise ValueError(f"env must have discrete actions, got {space}")
    if (horizon := int(time_limit(env)) if modelled(env) else clock_of(env)) is None:
        raise ValueError(
            f"{env} has no time limit, so an episode might never end: give it one with "
            "gymnasium.wrappers.TimeLimit(env, steps)"
        )
    random, n_actions = stream(seed), int(space.n)
    name, actor = _actor(behaviour, env, horizon, random)
    if noise is not None:
        name = f"{name}, noise {checks.number('noise', noise, 0, 1):g}"
    player = Player(env, horizon, random.randint(2**31), _state_reader(env))
    space.seed(stream(seed, "action space").randint(2**31))  # A behaviour may call sample().
    parts, propensities, all_known = [], [], True
    uniform = np.full(n_actions, 1 / n_actions)
    for _ in range(episodes):
        player.reset()
        ended = False
        while not ended:
            allowed = player.mask
            if allowed is not None:
                allowed = checked_masks("the environment's action mask", allowed, A=n_actions)
            chances, known = actor(player, allowed)
            chances = among(chances, allowed)
            if noise:
                chances = (1 - noise) * chances + noise * among(uniform, allowed)
            # The same draw as `random.choice`, whose checks take longer than most steps.
            below = list(accumulate(chances.tolist()))
            action = bisect(below, below[-1] * random.random_sample())
            propensities.append(chances[action])
            all_known &= known
            _, ended = player.step(action)
        parts.append(player.episode())
        expected = episodes * len(propensities) / len(parts) * (100 + 4 * parts[0].state[0].nbytes)
        checks.fits_in_memory(f"a log of size {episodes}", expected)
    propensity = np.array(propensities) if all_known else None
    data = Transitions.concatenate(parts)
    return Dataset.collected(data, env, seed=seed, behaviour=name, propensity=propensity)


def _state_reader(env: Env) -> Callable[[Any], Any]:
    """From an observation to the state that `run` would hold of it."""
    core: Any = modelled(env)
    is_numbered = core and core.feature_map.n_states is not None
    if is_numbered and env.observation_space == core.observation_space:
        return lambda pair: int(pair[1])
    is_featured = any(isinstance(layer, FeatureObservation) for layer in wrappers_of(env))
    if is_featured and not transforming_wrappers(env):  # The log keeps the true state.
        return lambda _: core.state if is_numbered else np.array(core.latest[2])
    return Codec(env.observation_space).state


def _actor(given: Any, env: Env, horizon: int, random: np.random.RandomState) -> tuple[str, _Actor]:
    """The behaviour's name in the log, and how it acts."""
    space: Any = env.action_space
    if isinstance(given, str):
        if given != "uniform":
            raise ValueError(
                f"{env.unwrapped} has no model, so behaviour is 'uniform', a function, a policy "
                f"or a model with predict; got {given!r}. from_gymnasium makes a model of a table"
            )
        uniform = np.full(space.n, 1 / space.n)
        return given, lambda *_: (uniform, True)
    if not _is_rule(given):
        policy = _for_environment(given, env, horizon)
        count = len(policy.members())
        name = "policy" if count == 1 else f"mixture of {count} policies"
        return name, _of_policy(policy, int(space.n), random)
    name = getattr(given, "__name__", type(given).__name__)
    if hasattr(given, "predict"):
        return name, _of_predictor(given, space)
    return name, lambda player, _: _answered(given(player.observation), space, player)


def _for_environment(given: Any, env: Env, horizon: int) -> BasePolicy:
    """Arrays and tables of rows are matched to the environment. Other policies go by position."""
    if all(is_policy(member) for _, member in members(given)):
        if (policy := as_policy(given)).domain.source != "table":
            return policy
        horizon = policy.domain.horizon or horizon
    states, actions = env.observation_space, cast(Any, env.action_space)
    if not isinstance(states, gym.spaces.Discrete):
        raise ValueError(
            "states are not numbered here, so behaviour is 'uniform', a function, a policy "
            f"or a model with predict; got {type(given).__name__}"
        )
    names = counted_from(actions.start, actions.n)
    # As for a log, a table may have more states, such as a model's absorbing one.
    sizes = horizon, int(states.start + states.n), int(actions.n)
    return as_policy(given, Domain(*sizes, action_names=names, source="log"))


def _of_policy(policy: BasePolicy, n_actions: int, random: np.random.RandomState) -> _Actor:
    weights, policies = zip(*policy.members(), strict=True)
    member = policies[0]

    def act(player: Player, allowed: Bools | None) -> tuple[Floats, bool]:
        nonlocal member
        if player.h == 0 and len(policies) > 1:
            member = policies[random.choice(len(policies), p=weights)]
        # As in `predict`, step 0 serves beyond the policy's horizon.
        h = player.h if player.h < (policy.domain.horizon or np.inf) else 0
        states = np.array([player.state])
        chances = action_probabilities(member, h, states, n_actions)
        if allowed is not None:
            chances = member._masked(h, states, chances, allowed[None])
        # The chance of a mixture's action depends on the episode's past.
        return chances[0], len(policies) == 1

    return act


def _of_predictor(model: Any, space: Any) -> _Actor:
    """It is asked as SB3's `evaluate_policy` asks, with those arguments that it takes."""
    accepted, memory = signature(model.predict).parameters, None
    takes_any = any(x.kind is x.VAR_KEYWORD for x in accepted.values())

    def act(player: Player, allowed: Bools | None) -> tuple[Floats, bool]:
        nonlocal memory
        offered = {
            "state": memory if player.h else None,
            "episode_start": np.array([player.h == 0]),
            "deterministic": True,
        }
        options = {name: x for name, x in offered.items() if takes_any or name in accepted}
        if "action_masks" in accepted:
            options["action_masks"] = allowed
        answer = model.predict(player.observation, **options)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise ValueError(f"predict must return (action, state), as in SB3; got {answer!r}")
        action, memory = answer
        return _answered(action, space, player)[0], False

    return act


def _answered(answer: Any, space: Any, player: Player) -> tuple[Floats, bool]:
    """An answer as probabilities, and whether they are propensities: one action may be a draw."""
    values = np.asarray(answer, object).ravel().tolist()
    actions = range(space.start, space.start + space.n)
    if len(values) == 1 and values[0] in actions:
        return np.eye(1, space.n, int(values[0]) - space.start)[0], False
    try:
        return checks.distributions("it", checks.finite_array("it", answer, A=space.n)), True
    except ValueError:
        raise ValueError(
            f"the behaviour must return an action from {actions[0]} to {actions[-1]}, or "
            f"{space.n} chances that sum to 1; but at step {player.h} it returned {answer!r}"
        ) from None
