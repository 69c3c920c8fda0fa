"""Checks that an environment could have produced a log."""

import math
import re
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs import checks
from linmdp_envs.arrays import States
from linmdp_envs.data import agreement, endings
from linmdp_envs.data.origin import IF_APPROXIMATE
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.wrapping import Env, modelled, transforming_wrappers
from linmdp_envs.errors import Argument, ArgumentError
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.storage.minari import ARRAY_SPACES
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Place, Transitions, by_index, check_range, is_indexed, refuse


def check_spaces(data: Transitions, env: Env, place: Place = by_index) -> None:
    """Refuse steps, actions and states of a kind that the environment does not have."""
    if (base := modelled(env)) and transforming_wrappers(env):
        return  # Whether agents see indices under such wrappers is for the loop to say.
    if base:
        data.check(base.mdp.horizon, None, base.mdp.n_actions, place)
    elif isinstance(env.action_space, gym.spaces.Discrete):
        check_range("action", data.action, range(env.action_space.n), place)
    space = _state_space(env)
    discrete = isinstance(space, gym.spaces.Discrete)
    if space.shape not in (None, data.state.shape[1:]) or (discrete and not is_indexed(data.state)):
        held = "state numbers" if is_indexed(data.state) else f"shape {data.state.shape[1:]}"
        raise ValueError(f"the log's states have {held}, but the environment shows {space}")
    if isinstance(space, gym.spaces.Discrete):
        allowed = range(space.start, space.start + space.n)
        check_range("state", data.state, allowed, place)
        check_range("next_state", data.next_state, allowed, place)


def conformed(rows: Rows, env: Env, approximate: bool = False, place: Place = by_index) -> Rows:
    """A log of unknown origin, checked against `env` and written as `env` would have logged it."""
    base = modelled(env)
    if base and transforming_wrappers(env) and not rows.numbering_is_arbitrary:
        return rows
    if isinstance(env.action_space, gym.spaces.Discrete):
        rows = _in_actions(rows, env.action_space, place)
    if rows.numbering_is_arbitrary:
        kinds = {"state": rows.state_names, "action": rows.action_names}
        wanted = [Argument(f"{kind}_names", [...]) for kind, names in kinds.items() if names]
        raise ArgumentError(
            "the log has names where the environment has numbers: read it with ",
            (wanted[0], *((" and ", other) for other in wanted[1:])),
            ", which list the names in the order of those numbers",
        )
    if base and isinstance(base.mdp, ContinuousMDP):
        rows = _with_steps_shown(rows, base.mdp)
    rows = _in_space(rows, _state_space(env))
    check_spaces(rows.seen, env, place)
    if base is None:
        return rows
    mdp, numbered = base.mdp, is_indexed(rows.tuples.state)
    if isinstance(mdp, ContinuousMDP):
        _check_steps_shown(rows, place)
        rows = endings.in_model(rows, mdp, approximate, place)
        if not approximate:
            agreement.check_continuous(rows.tuples, mdp, base.reward_noise, place)
        return rows
    rows.tuples.check(mdp.horizon, mdp.n_states if numbered else None, mdp.n_actions, place)
    changes = mdp.dynamics.distinct_steps > 1 or len(mdp.mean_rewards) > 1
    if rows.stationary and changes and not approximate:
        raise ArgumentError(
            "the log has no steps, so it is of a stationary problem, but this environment changes "
            "with the step",
            IF_APPROXIMATE,
        )
    rows = endings.in_model(rows, mdp, approximate, place)
    if numbered and not approximate:
        usable = ~rows.tuples.lacks_next
        if endings.absorbing_state(mdp) is not None and not rows.stationary:
            # At the last step, a log may not tell an absorbed episode from one that ran out.
            last = rows.tuples.step == mdp.horizon - 1
            usable &= ~last | (agreement.chances_of(rows.tuples, mdp) == 0)
        agreement.check(rows.tuples, usable, mdp, base.reward_noise, place)
    return rows


def is_unaltered(data: Transitions, env: Env) -> bool:
    """Whether what was played through wrappers is what the model underneath them would give."""
    if (base := modelled(env)) is None:
        return True
    try:
        conformed(endings.decided(Rows(data), base.mdp.horizon), env)
    except ValueError:
        return False
    if data.reward is None or base.reward_noise or base.sensor:
        return True
    means = agreement.mean_rewards(data, base.mdp)
    return np.allclose(data.reward, means, rtol=checks.TOLERANCE, atol=0)


def _in_actions(rows: Rows, space: "gym.spaces.Discrete[Any]", place: Place) -> Rows:
    """Numbers are the space's own. Names count from its start, unless they are its numbers too."""
    names, action = rows.action_names, rows.tuples.action
    if names and space.start and all(re.fullmatch(r"-?\d+", name) for name in names):
        is_arbitrary = rows.numbering_is_arbitrary and rows.state_names is not None
        rows = replace(rows, action_names=None, numbering_is_arbitrary=is_arbitrary)
        return rows.in_actions(space, np.array(names, np.int64)[action], place)
    if rows.numbering_is_arbitrary and names:
        return rows
    return rows.in_actions(space, action + space.start if names else action, place)


def _state_space(env: Env) -> gym.Space[Any]:
    """The space of the states in an agent's transitions."""
    if isinstance(base := modelled(env), LinearMDPEnv):
        return base.sensor.space if base.sensor else gym.spaces.Discrete(base.mdp.n_states)
    space = (base or env).observation_space
    is_flattened = not isinstance(space, ARRAY_SPACES) and space.is_np_flattenable
    return gym.spaces.flatten_space(space) if is_flattened else space


def _in_space(rows: Rows, space: gym.Space[Any]) -> Rows:
    """A table holds a vector flat and in double precision, whatever its space."""
    if not isinstance(space, gym.spaces.Box):
        return rows

    def shaped(states: States) -> States:
        if states.shape[1:] != (math.prod(space.shape),):
            return states
        real = np.issubdtype(space.dtype, np.floating)
        return states.reshape(-1, *space.shape).astype(space.dtype if real else states.dtype)

    before, after = shaped(rows.seen.state), shaped(rows.seen.next_state)
    if len(space.shape) != 1:
        rows = replace(rows, state_columns=None)
    if rows.observation is None:
        return rows.with_tuples(state=before, next_state=after)
    return replace(rows, observation=before, next_observation=after)


def _with_steps_shown(rows: Rows, mdp: ContinuousMDP) -> Rows:
    """States that were logged as their coordinates alone get the step that observations end in."""
    data = rows.seen
    if data.state[:1].size == mdp.state_dim and data.state.dtype.kind == "f":
        data.state = np.column_stack([data.state.reshape(len(data), -1), data.step])
        data.next_state = np.column_stack([data.next_state.reshape(len(data), -1), data.step + 1])
        rows = replace(rows, state_columns=None)
    return replace(rows, tuples=data, observation=None, next_observation=None)


def _check_steps_shown(rows: Rows, place: Place) -> None:
    if rows.stationary:
        raise ValueError("the log has no steps, which a log of a continuous model needs")
    step, shown = rows.tuples.step, rows.tuples.state[:, -1]
    refuse(
        shown != step,
        "state",
        lambda row: f"its last entry must be the step, {step[row]}, but is {shown[row]:g}",
        place,
    )
