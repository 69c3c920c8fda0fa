"""Logs whose distribution nu is known exactly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats
from linmdp_envs.data import behaviours, continuous_logs, sampling
from linmdp_envs.data.behaviours import NOISY_BEHAVIOURS, Behaviour
from linmdp_envs.data.dataset import Dataset
from linmdp_envs.data.dial import dialled
from linmdp_envs.data.origin import Origin
from linmdp_envs.data.provenance import Provenance
from linmdp_envs.environments.audit import check_unchanged
from linmdp_envs.environments.continuous import ContinuousEnv
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.wrapping import (
    Env,
    FeatureObservation,
    KnownEnv,
    modelled,
    suspect_wrappers,
    transforming_wrappers,
)
from linmdp_envs.exact.occupancies import Occupancy
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import PolicyLike, members, tabulate
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Transitions

MODES = ("iid", "trajectories")
#: The columns of one tuple, and the scratch space that drawing it takes.
_BYTES_PER_TUPLE = 100


def generate_dataset(
    env: Env,
    behaviour: str | PolicyLike | ArrayLike | None = None,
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
    """
    base = _unwrapped(env)
    mdp, size, random = base.mdp, checks.integer("size", size), sampling.stream(seed)
    chained = checks.one_of("mode", mode, MODES) == "trajectories"
    space = base.observation_space
    seen = 4 * space.low.nbytes if isinstance(space, gym.spaces.Box) else 0
    checks.fits_in_memory(f"a log of size {size}", size * mdp.horizon * (_BYTES_PER_TUPLE + seen))

    if behaviour is None and nu is None and transfer is not None:
        behaviour = "adversarial"
    _check_choice(behaviour, nu, noise)
    steps = _listed("missing_steps", missing_steps)
    features = _listed("missing_features", missing_features)
    if isinstance(behaviour, str) and behaviour == "hole" and not (steps or features):
        steps = [mdp.horizon // 2]
    recipe = _Recipe(behaviour, nu, noise, steps, features, transfer, size, chained)
    if isinstance(base, ContinuousEnv):
        rows, name, known_nu = _continuous_log(base, recipe, random)
        return Dataset(rows, Provenance(name, int(seed), Origin.of(env)), known_nu, mdp)
    rows, source = _finite_log(base, recipe, random)
    return Dataset(rows, Provenance(source.name, int(seed), Origin.of(env)), source.nu, mdp)


@dataclass(frozen=True)
class _Recipe:
    behaviour: Any
    nu: Any
    noise: float | None
    missing_steps: list[Any]
    missing_features: list[Any]
    transfer: float | None
    size: int
    chained: bool

    def check_playable(self, name: str, policy: PolicyLike | None) -> None:
        if self.chained and policy is None:
            raise ValueError(f"no policy plays {name!r} in whole episodes: use mode='iid'")


def _finite_log(base: LinearMDPEnv, recipe: _Recipe, random: RandomState) -> tuple[Rows, Behaviour]:
    mdp, size = base.mdp, recipe.size
    if recipe.behaviour is None:
        source = behaviours.explicit(mdp, recipe.nu)
    elif isinstance(recipe.behaviour, str):
        source = behaviours.named(mdp, recipe.behaviour, recipe.noise)
    else:
        source = behaviours.given(mdp, recipe.behaviour)
    if recipe.missing_steps or recipe.missing_features:
        source = behaviours.with_holes(mdp, source, recipe.missing_steps, recipe.missing_features)
    if recipe.transfer is not None:
        source = dialled(mdp, source, recipe.transfer)
    recipe.check_playable(source.name, source.policy)

    if recipe.chained and source.policy is not None:
        data = sampling.episodes(mdp, source.policy, size, random)
    else:
        data = sampling.independent_tuples(mdp, source.nu, size, random)
    data.reward = sampling.rewards(mdp, data, base.reward_noise, random)
    rows = Rows(data)
    if base.sensor:
        before, after = sampling.observations(base.sensor, data, recipe.chained, random)
        rows = replace(rows, observation=before, next_observation=after)
    if recipe.chained:
        episode = np.repeat(np.arange(size), mdp.horizon)
        rows = replace(rows, episode=episode, propensity=_propensity(mdp, source, data))
    return rows, source


def _continuous_log(
    base: ContinuousEnv, recipe: _Recipe, random: RandomState
) -> tuple[Rows, str, Occupancy]:
    mdp, given = base.mdp, recipe.nu if recipe.behaviour is None else recipe.behaviour
    source = continuous_logs.chosen(mdp, given, recipe.noise)
    if recipe.missing_steps or recipe.missing_features:
        source = continuous_logs.with_holes(
            mdp, source, recipe.missing_steps, recipe.missing_features
        )
    if recipe.transfer is not None:
        source = continuous_logs.dialled(mdp, source, recipe.transfer)
    recipe.check_playable(source.name, source.policy)

    rows = continuous_logs.drawn(mdp, source.nu, recipe.size, recipe.chained, random)
    if base.reward_noise:
        noise = base.reward_noise * random.standard_normal(len(rows.tuples))
        rows = rows.with_tuples(reward=np.asarray(rows.tuples.reward) + noise)
    return rows, source.name, source.nu


def _propensity(mdp: LinearMDP, source: Behaviour, data: Transitions) -> Floats | None:
    """A mixture has none: the chance of its action depends on the episode's past."""
    if source.policy is None or len(players := members(source.policy)) > 1:
        return None
    chances: Floats = tabulate(players[0][1], mdp.shape)[data.step, data.state, data.action]
    return chances


def _unwrapped(env: Env) -> KnownEnv:
    if (base := modelled(env)) is None:
        raise ValueError(
            f"generate_dataset needs an environment with a model, got {env.unwrapped}; convert it "
            "with from_gymnasium, or keep the `data` of an agent's run on it"
        )
    if names := transforming_wrappers(env):
        raise ValueError(
            f"a log is drawn from the model, which would bypass the wrapper {names[0]}; if that "
            "changes no action, state, reward or ending, pass env.unwrapped"
        )
    # This wrapper shows networks what the model's features already say.
    shown = env.env if isinstance(env, FeatureObservation) else env
    try:
        check_unchanged(shown)
    except ValueError as error:
        names = suspect_wrappers(env)
        bypassed = f"the wrapper {', '.join(names)}" if names else type(base).__name__
        raise ValueError(
            f"a log is drawn from the model, which would bypass {bypassed}: {error}"
        ) from error
    return base


def _check_choice(behaviour: object, nu: object, noise: float | None) -> None:
    if noise is not None and not (isinstance(behaviour, str) and behaviour in NOISY_BEHAVIOURS):
        raise ValueError(f"noise is {noise!r}, but only {' and '.join(NOISY_BEHAVIOURS)} take it")
    if (behaviour is None) == (nu is None):
        raise ValueError("give either a behaviour, such as 'uniform' or a policy, or nu")


def _listed(name: str, values: Sequence[Any]) -> list[Any]:
    try:
        return list(values)
    except TypeError:
        raise ValueError(f"{name} must be a list, such as [{values!r}], got {values!r}") from None
