"""Recording episodes through `reset` and `step`, where no model can draw them."""

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from typing import Any, Protocol, TypeAlias, cast

import gymnasium as gym
import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats
from linmdp_envs.available import among, checked_masks
from linmdp_envs.data.dataset import Dataset, stream
from linmdp_envs.domain import Domain
from linmdp_envs.environments.playing import Player
from linmdp_envs.environments.wrapping import (
    Env,
    FeatureObservation,
    clock_of,
    modelled,
    time_limit,
    transforming_wrappers,
    wrappers_of,
)
from linmdp_envs.features.observations import Codec
from linmdp_envs.policies import (
    BasePolicy,
    action_probabilities,
    as_policy,
    is_policy,
    members,
)
from linmdp_envs.signatures import signature
from linmdp_envs.transitions import Transitions


class Predictor(Protocol):
    """Anything that acts as Stable-Baselines3's models do."""

    def predict(self, observation: Any, /, *, deterministic: bool) -> tuple[Any, Any]: ...


#: A function from one observation to an action, or to the chance of each; or a model.
Rule: TypeAlias = Callable[[Any], Any] | Predictor
#: The chance of each action in a player's state, given the allowed ones; and whether that is all
#: of the behaviour's randomness, so that it is a propensity.
_Actor: TypeAlias = Callable[[Player, Bools | None], tuple[Floats, bool]]


def is_rule(behaviour: object) -> bool:
    """Whether it is a function of one observation or a model with `predict`, and no policy."""
    return not is_policy(behaviour) and (callable(behaviour) or hasattr(behaviour, "predict"))


def recorded(env: Env, behaviour: Any, episodes: int, seed: int, noise: float | None) -> Dataset:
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
    if not is_rule(given):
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
    names = tuple(str(actions.start + a) for a in range(actions.n)) if actions.start else None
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
