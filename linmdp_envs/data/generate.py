"""Making a log: drawn from a model, so that its nu is known exactly, or else recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.data import behaviours, sampling
from linmdp_envs.data.dataset import Dataset
from linmdp_envs.data.origin import Origin, Provenance
from linmdp_envs.data.recording import Rule, is_rule, recorded
from linmdp_envs.environments.playing import check_unchanged
from linmdp_envs.environments.wrapping import (
    Env,
    modelled,
    suspect_wrappers,
    transforming_wrappers,
)
from linmdp_envs.exact.integration import Occupancy
from linmdp_envs.policies import PolicyLike, members
from linmdp_envs.storage.rows import Rows

MODES = ("iid", "trajectories")
#: The columns of one tuple, and the scratch space that drawing it takes.
_BYTES_PER_TUPLE = 100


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
    if (base := modelled(env)) is None or is_rule(behaviour):
        if nu is not None or transfer is not None or steps or features:
            raise ValueError(
                "nu, transfer, missing_steps and missing_features need a model, as from "
                "from_gymnasium, and a behaviour that is a name or a policy"
            )
        return recorded(env, behaviour, size, seed, noise)

    _check_not_bypassed(env)
    mdp, random = base.mdp, sampling.stream(seed)
    space = base.observation_space
    seen = 4 * space.low.nbytes if isinstance(space, gym.spaces.Box) else 0
    checks.fits_in_memory(f"a log of size {size}", size * mdp.horizon * (_BYTES_PER_TUPLE + seen))

    if behaviour is None and nu is None and transfer is not None:
        behaviour = "adversarial"
    source = behaviours.chosen(mdp, behaviour, nu, noise)
    if source.name == "hole" and not (steps or features):
        steps = [mdp.horizon // 2]
    if steps or features:
        source = behaviours.with_holes(mdp, source, steps, features)
    if transfer is not None:
        source = behaviours.dialled(mdp, source, transfer)
    if chained and source.policy is None:
        raise ValueError(f"no policy plays {source.name!r} in whole episodes: use mode='iid'")

    data, chances = sampling.drawn(mdp, source, size, chained, random)
    if base.reward_noise and data.reward is not None:
        data.reward += base.reward_noise * random.standard_normal(len(data))
    rows = Rows(data, one_flag=True)
    if base.sensor:
        before, after = sampling.observations(base.sensor, data, chained, random)
        rows = replace(rows, observation=before, next_observation=after)
    if chained and source.policy is not None:
        # A mixture has no propensity: the chance of its action depends on the episode's past.
        chances = chances if len(members(source.policy)) == 1 else None
        rows = replace(rows, episode=np.repeat(np.arange(size), mdp.horizon), propensity=chances)
    return Dataset(rows, Provenance(source.name, int(seed), Origin.of(env)), source.nu, mdp)


def _check_not_bypassed(env: Env) -> None:
    if names := transforming_wrappers(env):
        raise ValueError(
            f"a log is drawn from the model, which would bypass the wrapper {names[0]}; if that "
            "changes no action, state, reward or ending, pass env.unwrapped"
        )
    try:
        check_unchanged(env)
    except ValueError as error:
        names = ", ".join(suspect_wrappers(env))
        raise ValueError(
            f"a log is drawn from the model, which would bypass the wrapper {names}: {error}"
        ) from error


def _listed(name: str, values: Sequence[Any]) -> list[Any]:
    try:
        return list(values)
    except TypeError:
        raise ValueError(f"{name} must be a list, such as [{values!r}], got {values!r}") from None
