"""How many episodes to play next, on the way to a certificate of epsilon."""

import math

from linmdp_agents.from_log.certificate import Certificate
from linmdp_envs import Features

#: Aiming just at epsilon would miss it half the time.
_AIM = 0.98
_LEAST_GROWTH = 1.15
#: A forecast from few data is poor, and so is a design, so a long way is gone in several steps.
_USUAL_GROWTH = 3.0


def pilot_episodes(features: Features, epsilon: float, delta: float, deployments: int) -> int:
    """One deployment's share of the episodes that the unseen outcomes alone will ask for."""
    tries = max(math.log(1 / delta), 1) / min(epsilon, 0.25)
    return math.ceil(2 * features.horizon * features.dim * tries / deployments)


def further_episodes(
    certificate: Certificate, epsilon: float, played: int, deployments_left: int
) -> int:
    """The size of the next deployment: all that is forecast, or a step towards it."""
    needed = certificate.growth_to(_AIM * epsilon)
    allowed = max(_USUAL_GROWTH, needed ** (1 / (1 + deployments_left)))
    return math.ceil(played * (max(min(needed, allowed), _LEAST_GROWTH) - 1))
