"""Layer-by-layer exploration by experimental design (Qiao and Wang 2023), in few deployments."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from numpy.typing import ArrayLike

from linmdp_agents.from_log.certificate import certify, unless_refuted
from linmdp_agents.from_log.design import Stage, StageDesign, last_known_step, stage_design
from linmdp_agents.from_log.interval import checked_chance
from linmdp_agents.from_log.model import EmpiricalModel, Log
from linmdp_agents.least_squares.functions import RewardLike
from linmdp_agents.loop.interface import Loop, Planner, Traits
from linmdp_agents.reward_free.explorer import DiscountingExplorer, even_split
from linmdp_envs import Features, Mixture, Transitions, checks
from linmdp_envs.available import AvailableLike
from linmdp_envs.checks import setting
from linmdp_envs.policies import BasePolicy

#: With one Q for all steps there are no layers to deploy for, so H would be far too many.
_DISCOUNTED_DEPLOYMENTS = 8
#: The cap of a run that is given `epsilon` and no episodes. Its record takes about half a gigabyte.
_MOST_STEPS = 10**7
#: Data grow by a margin more than is forecast, but a forecast from few data is capped.
_MARGIN, _MOST_GROWTH = 1.1, 3.0


@dataclass
class LayerwiseDesign(DiscountingExplorer):
    """Deploy the optimal design for all steps at once, as far as the model so far can see.

    It splits its budget evenly over `deployments`, by default H. Where steps are pooled, the
    default is instead to double a deployment's size whenever the frontier stalls. Given `epsilon`,
    it makes at most 2H by default, and stops once `certificate` <= `epsilon`.
    `tolerance` and `max_rounds` stop each design's search; a design for n < d episodes makes the
    share n / d of those rounds. After a run, `designs` gives each deployment's `Design`.

    Qiao and Wang (2023), https://arxiv.org/abs/2210.00701
    """

    ridge: float = setting(1e-3, checks.positive)
    tolerance: float = setting(0.02, checks.positive)
    max_rounds: int = setting(100, checks.integer)
    epsilon: float | None = setting(None, checks.positive)
    delta: float = setting(0.05, checked_chance)
    deployments: int | None = setting(None, checks.integer, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._history: _History | None = None
        self._bound: float | None = None

    @property
    def traits(self) -> Traits:
        return replace(super().traits, may_stop_early=self.epsilon is not None)

    @property
    def certificate(self) -> float | None:
        """After a run, a bound on `worst_gap` from the data alone, at level 1 - `delta`."""
        if self._history and self._bound is None:
            model = self._history.model
            self._bound = unless_refuted(certify(model, self.delta).bound, model)
        return self._bound

    @property
    def designs(self) -> list[StageDesign]:
        """Each deployment's design, in the names of the run."""
        designs = self._history.designs if self._history else []
        return [replace(x, mixture=cast(Mixture, self._finished(x.mixture))) for x in designs]

    def budget(self, features: Features) -> int:
        """The cap, if `run` is given no episodes."""
        if self.epsilon is None:
            raise ValueError("a budget is needed: pass episodes to run, or epsilon to the agent")
        return _MOST_STEPS // features.horizon

    def learn(self, loop: Loop) -> Planner:
        usual = _DISCOUNTED_DEPLOYMENTS if self.discounts(loop) else loop.horizon
        deployments = min(self.deployments or usual, loop.remaining)
        sizes = loop.paced(even_split(loop.remaining, deployments))
        if self.discounts(loop):
            if self.epsilon is not None:
                raise ValueError(
                    "epsilon needs a certificate, which holds only for features that were fixed "
                    "before the data, and with no gamma: pass features=, or a budget alone"
                )
            self._history = self._bound = None
            return self.explore_discounted(loop, self.ridge, sizes)
        model = self.model_from_log(loop, self.ridge)
        self._history = history = _History(replace(self), model, loop.offline)
        # A run that is cut short still leaves what it has learnt.
        self.planner, self._bound = model, None
        if self.epsilon is not None:
            # A run that stops claims to have reached epsilon, so this cannot wait until it is read.
            self._bound = unless_refuted(self._explore_until(self.epsilon, loop, history), model)
            return model
        if self.deployments is None and model.fit.stationary:
            sizes = _doubling_when_stalled(loop, model)
        for episodes in sizes:
            model.add(loop.deploy(history.next_mixture(episodes), episodes))
            self._bound = None
        return model

    def _design(
        self, model: EmpiricalModel, deployment: int, episodes: int, assessed: bool = False
    ) -> StageDesign:
        sketch, horizon = model.sketch(), model.horizon
        frontier = last_known_step(sketch, least=deployment)
        # Episodes that can fill only a share of the d directions gain little from a fine search.
        rounds = min(self.max_rounds * episodes // model.features.dim, self.max_rounds)
        stage = Stage.of(model, horizon if model.n_tuples else 1, episodes, frontier < horizon - 1)
        return stage_design(sketch, stage, frontier, self.tolerance, rounds, assessed)

    def _explore_until(self, epsilon: float, loop: Loop, history: _History) -> float:
        """Add data until their certificate is at most `epsilon`, and return it."""
        model, horizon, cap = history.model, loop.horizon, loop.remaining
        early = min(most := self.deployments or 2 * horizon, horizon)
        # One deployment's share of the episodes that the unseen outcomes alone will ask for.
        tries = max(math.log(1 / self.delta), 1) / min(epsilon, 0.25)
        pilot = math.ceil(2 * horizon * loop.features.dim * tries / most)
        while True:
            done, remaining = len(history.rounds), loop.remaining
            # Until the frontier is the last step, deployments stay small and leave room for more.
            if remaining and done < early and last_known_step(model.sketch()) < horizon - 1:
                episodes = min(pilot, remaining // (early - done) or 1)
            elif (found := certify(model, self.delta)).bound > epsilon and remaining:
                # g times the data will do, where sampling / sqrt(g) + unseen / g = epsilon.
                root = found.sampling + math.sqrt(found.sampling**2 + 4 * epsilon * found.unseen)
                growth = min(_MARGIN * (root / (2 * epsilon)) ** 2, _MOST_GROWTH)
                episodes = min(math.ceil((growth - 1) * loop.played) or pilot, remaining)
            else:
                break
            if done < most:
                # The last deployment will be prolonged, so it is designed for all that remain.
                mixture = history.next_mixture(remaining if done == most - 1 else episodes)
            model.add(loop.deploy(mixture, episodes) if done < most else loop.prolong(episodes))
            self._bound = None
        if (bound := found.bound) > epsilon and cap == self.budget(loop.features):
            warnings.warn(
                f"the default cap of {cap:,} episodes came first, at a certificate of "
                f"{bound:.3g} and not {epsilon:g}; pass run more episodes to go further",
                stacklevel=4,
            )
        return bound


@dataclass(eq=False)
class _History:
    """What a run's designs can be made from again. Keeping them would take memory of order H^2."""

    agent: LayerwiseDesign
    model: EmpiricalModel
    log: Transitions | None
    #: For each deployment, the tuples that were held before it, and the episodes designed for.
    rounds: list[tuple[int, int]] = field(default_factory=list)

    def next_mixture(self, episodes: int) -> Mixture:
        mixture = self.agent._design(self.model, len(self.rounds), episodes).mixture
        self.rounds.append((self.model.n_tuples, episodes))
        vars(self).pop("designs", None)  # A watcher may have read them.
        return mixture

    @cached_property
    def designs(self) -> list[StageDesign]:
        agent, designs = self.agent, []
        model = EmpiricalModel(
            self.model.features, self.log, agent.ridge, stationary=agent.stationary
        )
        for deployment, (held, episodes) in enumerate(self.rounds):
            if deployment:
                model.add(self.model.rows[model.n_tuples : held])
            designs.append(agent._design(model, deployment, episodes, assessed=True))
        return designs


def _doubling_when_stalled(loop: Loop, model: EmpiricalModel) -> Iterator[int]:
    """Sizes that start at the budget over H, and double unless the frontier has moved on.

    Pooled steps need a deployment for each layer of the problem, and it may have far fewer than H.
    """
    size, furthest = math.ceil(loop.remaining / loop.horizon), 0
    while loop.remaining >= 2 * size:
        yield size
        if furthest < (frontier := last_known_step(model.sketch())) < loop.horizon - 1:
            furthest = frontier
        else:
            size *= 2
    if loop.remaining:
        yield loop.remaining


def next_mixture(
    features: Features | ArrayLike,
    log: Log,
    step: int,
    episodes: int,
    start: ArrayLike | None = None,
    *,
    deployments: int | None = None,
    stationary: bool = False,
    available: AvailableLike | None = None,
) -> Mixture:
    """What `LayerwiseDesign` would deploy for `episodes` in round `step`, given the log so far.

    Rounds count from 0, and stay below `deployments` if that is given. `start` (S,) guesses the
    start distribution for round 0, when `log` is None.
    """
    agent = LayerwiseDesign(deployments=deployments)
    step = checks.integer("step", step, 0, deployments and deployments - 1)
    model = EmpiricalModel(features, log, start=start, stationary=stationary, available=available)
    model.require_steps(min(step + 1, model.horizon))
    return model.named(agent._design(model, step, checks.integer("episodes", episodes)).mixture)


def plan_from_log(
    features: Features | ArrayLike,
    log: Log,
    reward: RewardLike,
    stationary: bool = False,
    *,
    available: AvailableLike | None = None,
) -> BasePolicy:
    """A policy for any reward, from a log alone. For many rewards, keep an `EmpiricalModel`."""
    model = EmpiricalModel(features, log, stationary=stationary, available=available)
    return model.plan(reward)


def certificate_from_log(
    features: Features | ArrayLike,
    log: Log,
    delta: float = 0.05,
    stationary: bool = False,
    *,
    available: AvailableLike | None = None,
) -> float:
    """The `certificate` of `plan_from_log`: a bound on its worst gap, at level 1 - `delta`."""
    model = EmpiricalModel(features, log, stationary=stationary, available=available)
    return unless_refuted(certify(model, checked_chance("delta", delta)).bound, model)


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
