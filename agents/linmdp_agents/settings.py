"""The settings that the linear agents share, and their schedules of refits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from linmdp_agents.least_squares import Fit, LinearFit, Noise
from linmdp_agents.least_squares.backups import Bonuses
from linmdp_agents.loop.compiled import play_compiled
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_envs import Transitions, checks
from linmdp_envs.checks import Settings, setting
from linmdp_envs.policies import PolicyLike

#: The default `growth` where states are not numbered, so that a refit reads every one seen.
_GROWTH = 0.1
#: That for features which each refit also has to make again.
_KERNEL_GROWTH = 0.15
#: Under a budget of steps, such a refit is not worth making for fewer new ones than this.
_FEWEST_STEPS = 100


@dataclass(kw_only=True)
class LinearAgent(Settings):
    """With `stationary`, all steps share their data, as suits a problem that never changes.

    By default they do so on an environment that has a time limit of its own and no model.
    """

    stationary: bool | None = setting(None, checks.flag)
    #: The traits of the algorithm, whatever its settings.
    role: ClassVar[Traits] = Traits()

    @property
    def traits(self) -> Traits:
        return replace(self.role, stationary=self.stationary)


@dataclass(kw_only=True)
class DiscountingAgent(LinearAgent):
    """With a discount `gamma`, it learns one Q for all steps. Kernel features imply 0.99."""

    gamma: float | None = setting(None, checks.discount)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None and self.stationary is False:
            raise ValueError("gamma gives one Q for all steps, so it rules out stationary=False")

    @property
    def traits(self) -> Traits:
        return super().traits if self.gamma is None else replace(super().traits, stationary=True)

    def discounts(self, loop: Loop) -> bool:
        """Whether it learns one discounted Q on this problem."""
        return loop.features.is_discounted(self.gamma)


@dataclass(kw_only=True)
class RefittingAgent(LinearAgent):
    """It refits once its episodes have grown by the share `growth`.

    By default that is 0, which means after every episode, where states are numbered, and 0.1
    elsewhere. There a refit reads all the data, so refitting every time would cost T^2.
    """

    growth: float | None = setting(None, checks.number, 0)

    def rounds(self, loop: Loop, episodes: int | None = None) -> Iterator[int]:
        """The episodes to play between refits, which add up to `episodes` or to what remains."""
        growth, start = self._growth(loop), loop.played
        stop = start + (loop.remaining if episodes is None else min(episodes, loop.remaining))
        fewest = _FEWEST_STEPS if loop.counts_steps and self.growth is None and growth else 1
        while (played := loop.played) < stop:
            yield min(max(int(growth * (played - start)), fewest), stop - played)

    def _play_compiled(
        self, loop: Loop, fit: Fit, bonus: float = 0.0, adjust: Noise | Bonuses | None = None
    ) -> None:
        """Spend the budget on `fit.add(loop.deploy(fit.sweep(...)))`, if that can be compiled.

        That takes a refit after every episode. Otherwise it leaves all to the agent's own loop.
        """
        is_our_schedule = type(self).rounds in (RefittingAgent.rounds, BudgetedAgent.rounds)
        if is_our_schedule and not (self._growth(loop) or getattr(self, "deployments", None)):
            play_compiled(loop, fit, bonus, adjust)

    def _growth(self, loop: Loop) -> float:
        if self.growth is not None:
            return self.growth
        reads_sums = loop.features.n_states and getattr(self, "gamma", None) is None
        return 0 if reads_sums else _KERNEL_GROWTH if loop.features.from_data else _GROWTH


@dataclass(kw_only=True)
class BudgetedAgent(RefittingAgent):
    """With `deployments` = M, it refits only M times, after T^(1/M), T^(2/M), ..., T episodes."""

    deployments: int | None = setting(None, checks.integer)
    exclusive: ClassVar[tuple[str, ...]] = ("growth", "deployments")

    def rounds(self, loop: Loop, episodes: int | None = None) -> Iterator[int]:
        if self.deployments is None:
            return super().rounds(loop, episodes)
        total = loop.remaining if episodes is None else episodes
        return loop.paced(_geometric_rounds(total, self.deployments))


def _geometric_rounds(total: int, rounds: int) -> Iterator[int]:
    """A round has at least one episode, and what that gains is shared among the later ones."""
    played = 0
    for left in range(min(rounds, total), 0, -1):
        ratio = (total / max(played, 1)) ** (1 / left)
        end = min(max(round(max(played, 1) * ratio), played + 1), total - left + 1)
        yield end - played
        played = end


def until_doubled(
    loop: Loop, policy: PolicyLike, fit: LinearFit, rounds: Iterator[int]
) -> Iterator[Transitions]:
    """One deployment's rounds, until some det L_h has doubled. The caller adds each to `fit`."""
    doubled = fit.log_dets() + math.log(2)
    yield loop.deploy(policy, next(rounds))
    while loop.remaining and (fit.log_dets() <= doubled).all():
        yield loop.prolong(next(rounds))
