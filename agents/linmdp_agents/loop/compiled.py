"""Sweep, score, play and refit for many episodes, with no return to Python in between.

It calls the kernels that `fit.add(loop.deploy(fit.sweep(...)))` calls, with the same random
numbers, so the run is the same. On a small model, Python takes most of that line's time.
"""

# mypy: disable-error-code="call-arg, arg-type"

import math
from typing import Any

import numpy as np

from linmdp_agents.least_squares import Fit, Noise
from linmdp_agents.least_squares import kernels as fitting
from linmdp_agents.least_squares.backups import Bonuses
from linmdp_agents.least_squares.fused import FusedFit
from linmdp_agents.loop.interface import Loop
from linmdp_agents.loop.metered import MeteredLoop
from linmdp_agents.loop.players import BatchPlayer
from linmdp_agents.loop.scoring import ExactScorer
from linmdp_envs import Features, Transitions
from linmdp_envs.arrays import Floats, Ints, frozen
from linmdp_envs.compiled import calling
from linmdp_envs.models import kernels as playing
from linmdp_envs.models.simulator import Simulator

#: The kernel returns after about this many multiplications, so that it can be interrupted.
_WORK_AT_ONCE = 2**26


def play_compiled(loop: Loop, fit: Fit, bonus: float, adjust: Noise | Bonuses | None) -> None:
    """Spend the budget, if the model is finite and none of the user's code must see the run."""
    if type(loop) is not MeteredLoop:
        return
    meter = loop._meter
    player, scorer, horizon = meter.player, meter.scorer, meter.task.features.horizon
    if meter.watch or meter.hide_rewards or meter.score_every > 1:
        return
    if not (isinstance(fit, FusedFit) and fit.features is meter.task.features):
        return
    if not (isinstance(player, BatchPlayer) and isinstance(scorer, ExactScorer)):
        return
    simulator, member = scorer.simulator, np.zeros(1, np.int64)
    of_model = simulator.to_play, simulator.to_score
    at_once = math.ceil(_WORK_AT_ONCE / _work(fit.features, simulator, adjust))
    while left := meter.budget - meter.spent:
        loan = fit.lend(min(left, at_once), meter.rewards.bounds, bonus, adjust)
        episodes, *of_fit = loan
        # The model's kernels are compiled for policies that they cannot change.
        choices = loan.outputs[1], frozen(loan.outputs[2].view())
        drawn = *player.draws(episodes), meter.rng.random((episodes, horizon))
        columns, values = simulator.columns(episodes * horizon), np.empty(episodes)
        _play(*of_fit, *of_model, choices, member, *drawn, columns, values)
        batch = Transitions(*columns[:-1], outcome=columns[-1])
        meter.keep_deployments(batch, [scorer.rounded(value) for value in values.tolist()])


def _work(features: Features, simulator: Simulator, adjust: Noise | Bonuses | None) -> int:
    """Roughly the multiplications of an episode. A normal draw counts as 64."""
    (horizon, n_states, n_actions), dim = features.shape, features.dim
    fits = 1 + (adjust.samples if isinstance(adjust, Noise) else 0)
    scoring = sum(array[0].size for array in simulator.to_score)
    return int(horizon * (fits * dim * (n_states * n_actions + dim + 64) + scoring))


@calling(fitting, playing)
def _play(
    to_sweep: Any,
    noise: Floats | None,
    outputs: Any,
    to_add: Any,
    after_tuples: Any,
    to_play: Any,
    to_score: Any,
    choices: Any,
    member: Ints,
    uniforms: Floats,
    reward_noise: Floats,
    action_uniforms: Floats,
    columns: Any,
    values: Floats,
) -> None:
    """Fill the `columns` of the episodes' transitions, and the `values` of their policies."""
    horizon, (step, state, action, reward, arrived, outcome) = action_uniforms.shape[1], columns
    for i in range(len(values)):
        if noise is None:
            fitting.sweep(*to_sweep, None, *outputs)
        else:
            fitting.sweep(*to_sweep, noise[i], *outputs)
        values[i] = playing.value(*to_score, *choices)
        rows = slice(i * horizon, (i + 1) * horizon)
        episode = step[rows], state[rows], action[rows], reward[rows], arrived[rows]
        drawn = uniforms[i : i + 1], action_uniforms[i : i + 1]
        playing.episodes(*to_play, *choices, member, *drawn, *episode, outcome[rows])
        for h in range(horizon):
            reward[i * horizon + h] += reward_noise[i, h]
        fitting.add(*to_add, *episode, *after_tuples)
