"""Randomised value iteration for Bellman-complete problems with deterministic moves."""

from dataclasses import dataclass
from functools import partial

from linmdp_agents.least_squares import StepFunction, StepQ, linear_fit
from linmdp_agents.least_squares.backups import Perturbed
from linmdp_agents.least_squares.bounds import Unclipped
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.settings import RefittingAgent
from linmdp_envs import Policy, checks
from linmdp_envs.checks import setting


@dataclass
class NullSpaceRLSVI(RefittingAgent):
    """Perturb each step's weights greatly where there are no data, and a little where there are.

    The noise is `null_noise` * R_h in the null space of the data. In their span it is that of a
    regression of rewards whose deviation is `span_noise` times their range. Nothing is clipped,
    since the backup of a clipped function need not be linear.

    Wu, Sekhari, Krishnamurthy and Sun (2024), Algorithm 1, https://arxiv.org/abs/2406.11810
    """

    null_noise: float = setting(3.0, checks.number, 0)
    span_noise: float = setting(0.1, checks.number, 0)
    ridge: float = setting(1e-6, checks.positive)
    role = Traits(log="never", needs_fixed_features=True)

    def learn(self, loop: Loop) -> Policy:
        fit = linear_fit(loop.features, self.ridge, self.stationary)
        for episodes in self.rounds(loop):
            bounds = Unclipped.around(loop.bounds.centres(fit.survey.spans_constant, logged=True))
            policy = fit.sweep(bounds, adjust=partial(self._perturbed, loop))
            fit.add(loop.deploy(policy, episodes))
        return fit.sweep(loop.bounds)

    def _perturbed(self, loop: Loop, q: StepQ) -> StepFunction:
        gram, widths = q.gram, loop.bounds.widths
        small = self.span_noise * widths[-1] * gram.sample(loop.rng)
        large = (
            self.null_noise
            * widths[q.h]
            * gram.units.raw_weights(loop.rng.standard_normal(len(small)))
        )
        # As the ridge goes to 0, ridge * L^-1 becomes the projection on the null space.
        draw = small + gram.ridge * gram.solve(
            gram.units.raw(gram.units.standardised_weights(large - small))
        )
        return Perturbed(q, draw[None])
