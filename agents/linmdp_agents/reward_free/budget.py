"""Budgets of episodes: fixed beforehand, or on the way to a certificate of epsilon."""

import math

from linmdp_agents.from_log.certificate import Certificate
from linmdp_envs import Features, checks

#: Aiming just at epsilon would miss it half the time.
_AIM = 0.98
_LEAST_GROWTH = 1.15
#: A forecast from few data is poor, and so is a design, so a long way is gone in several steps.
_USUAL_GROWTH = 3.0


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


def pilot_episodes(features: Features, epsilon: float, delta: float, deployments: int) -> int:
    """One deployment's share of the episodes that the unseen outcomes alone will ask for."""
    tries = max(math.log(1 / delta), 1) / min(epsilon, 0.25)
    return math.ceil(2 * features.horizon * features.dim * tries / deployments)


def further_episodes(
    certificate: Certificate, epsilon: float, played: int, deployments_left: int
) -> int:
    """The size of the next deployment: all that is forecast, or a step towards it."""
    needed = growth_to(certificate, _AIM * epsilon)
    allowed = max(_USUAL_GROWTH, needed ** (1 / (1 + deployments_left)))
    return math.ceil(played * (max(min(needed, allowed), _LEAST_GROWTH) - 1))


def growth_to(certificate: Certificate, target: float) -> float:
    """The factor by which like data must grow for a certificate to fall to `target`."""
    sampling, unseen = certificate
    return ((sampling + math.sqrt(sampling**2 + 4 * target * unseen)) / (2 * target)) ** 2
