"""Stable-Baselines3's replay buffers, read through their attributes, so that torch never loads."""

from typing import Any

import gymnasium as gym
import numpy as np

from linmdp_envs.arrays import States
from linmdp_envs.features.observations import Codec
from linmdp_envs.storage import episodes
from linmdp_envs.storage.rows import Rows
from linmdp_envs.transitions import Outcome, Transitions


def read(buffer: Any, time_limit: int | None) -> Rows:
    """The episodes of each of its environments in turn, oldest first."""
    if not hasattr(buffer, "handle_timeout_termination"):
        raise ValueError(
            "buffer must be one of SB3's replay buffers, such as a DQN's replay_buffer, "
            f"got {type(buffer).__name__}"
        )
    if not isinstance(buffer.action_space, gym.spaces.Discrete):
        raise ValueError(f"the buffer's actions must be Discrete, got {buffer.action_space}")
    if not buffer.size():
        raise ValueError("the buffer is empty")
    slots = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size

    def column(stored: Any, slots: Any = slots) -> Any:
        return stored[slots].swapaxes(0, 1).reshape(-1, *stored.shape[2:])

    def states(stored: Any, slots: Any = slots) -> States:
        space = buffer.observation_space
        if not isinstance(stored, dict):
            return np.reshape(column(stored, slots), (-1, *space.shape))
        parts = [column(stored[key]).reshape(-1, *part.shape) for key, part in space.items()]
        each = zip(*parts, strict=True)
        return Codec(space).states([dict(zip(space, x, strict=True)) for x in each])

    done, state = column(buffer.dones) > 0, states(buffer.observations)
    data = Transitions(
        np.tile(np.arange(len(slots)), buffer.n_envs),
        state,
        column(buffer.actions).ravel().astype(np.int64),
        column(buffer.rewards),
        state,
        outcome=Outcome.ENDED * done,
    )
    if buffer.optimize_memory_usage:
        # The next episode's first observation has overwritten each one's last.
        data.next_state = states(buffer.observations, (slots + 1) % buffer.buffer_size)
        data.next_state[done], data.has_next = state[done], ~done
    else:
        data.next_state = states(buffer.next_observations)
    # A second call of `learn` resets in mid-episode, which shows only as a jump.
    episode = episodes.numbered(episodes.starts(data))
    oldest, data.step = episode[data.step == 0], episodes.positions(episode)
    if buffer.handle_timeout_termination:
        data.outcome[column(buffer.timeouts) > 0] = Outcome.TIMED_OUT
    elif time_limit is None:
        raise ValueError(
            "the buffer does not tell endings from time-outs, since it has "
            "handle_timeout_termination=False: pass env, with its time limit"
        )
    else:
        data.outcome[done & (data.step == time_limit - 1)] = Outcome.TIMED_OUT
    # The oldest episodes of a full buffer may have lost their start, and so their steps.
    if not (kept := ~np.isin(episode, oldest) | (not buffer.full)).any():
        raise ValueError("the buffer is too small to hold the start of any episode")
    rows = Rows(data[kept], episodes.renumbered(episode[kept]))
    return rows.in_actions(buffer.action_space, rows.tuples.action)
