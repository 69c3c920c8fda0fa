"""Budgets of episodes."""

import math

from linmdp_envs import checks


def even_split(total: int, parts: int) -> list[int]:
    return [(total + parts - 1 - part) // parts for part in range(parts)]


def theoretical_episodes(
    dim: int, horizon: int, epsilon: float, delta: float, c1: float = 1.0, c2: float = 1.0
) -> int:
    """H * N from Qiao and Wang's Algorithm 1, where N = c2 * d * iota / ebar^2.

    iota = log(d H / (epsilon delta)) and ebar = c1 epsilon / (H^2 sqrt(d) iota). The guarantee
    holds for some constants c1 and c2, but nobody knows which, so no choice here is guaranteed.
    """
    dim, horizon = checks.integer("dim", dim), checks.integer("horizon", horizon)
    epsilon, delta = checks.positive("epsilon", epsilon), checks.positive("delta", delta)
    if delta >= 1 or epsilon * delta >= dim * horizon:
        raise ValueError(
            f"delta must be below 1 and epsilon * delta below d * H, got {delta=} and {epsilon=}"
        )
    iota = math.log(dim * horizon / (epsilon * delta))
    layer_error = checks.positive("c1", c1) * epsilon / (horizon**2 * math.sqrt(dim) * iota)
    return horizon * math.ceil(checks.positive("c2", c2) * dim * iota / layer_error**2)
