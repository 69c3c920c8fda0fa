"""Layer-by-layer exploration by experimental design (Qiao and Wang 2023), in few deployments."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from linmdp_agents.from_log.certificate import Certificate, certify, unless_refuted
from linmdp_agents.from_log.evidence import Evidence
from linmdp_agents.from_log.model import EmpiricalModel, Log
from linmdp_agents.from_log.sketch import Sketch
from linmdp_agents.from_log.stages import (
    Stage,
    StageDesign,
    last_known_step,
    stage_design,
    with_guessed_steps,
)
from linmdp_agents.from_log.stopping import further_episodes, pilot_episodes
from linmdp_agents.least_squares.functions import RewardLike
from linmdp_agents.loop.interface import Loop, Traits
from linmdp_agents.loop.logs import reward_free_tuples
from linmdp_agents.reward_free.budget import even_split
from linmdp_agents.reward_free.explorer import Explorer
from linmdp_envs import Features, Mixture, Policy, Transitions, checks

#: The cap of a run that is given `epsilon` and no episodes. Its record takes about half a gigabyte.
_MOST_STEPS = 10**7


@dataclass
class LayerwiseDesign(Explorer):
    """Deploy the optimal design for all steps at once, as far as the model so far can see.

    It splits its budget evenly over `deployments`, by default H. Given `epsilon`, it sizes them
    from the data instead, makes at most 2H by default, and stops once `certificate` <= `epsilon`.
    `tolerance` and `max_rounds` stop each design's search. After a run, `designs` holds each
    deployment's `Design`.

    Qiao and Wang (2023), https://arxiv.org/abs/2210.00701
    """

    ridge: float = 1e-3
    tolerance: float = 0.02
    max_rounds: int = 100
    epsilon: float | None = None
    delta: float = 0.05
    deployments: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("ridge", self.ridge)
        checks.positive("tolerance", self.tolerance)
        self.max_rounds = checks.integer("max_rounds", self.max_rounds)
        if self.epsilon is not None:
            checks.positive("epsilon", self.epsilon)
        if checks.positive("delta", self.delta) >= 1:
            raise ValueError(f"delta is a chance of failure, and must be below 1, got {self.delta}")
        if self.deployments is not None:
            self.deployments = checks.integer("deployments", self.deployments)
        self.designs: list[StageDesign] = []
        self._evidence: Evidence | None = None
        self._certificate: Certificate | None = None
        self._bound: float | None = None

    @property
    def traits(self) -> Traits:
        stops = self.epsilon is not None
        per_step = int(not stops and self.deployments is None)
        return replace(super().traits, may_stop_early=stops, deployments_per_step=per_step)

    @property
    def certificate(self) -> float | None:
        """After a run, a bound on `worst_gap` from the data alone, at level 1 - `delta`."""
        if self._evidence and self._bound is None:
            self._bound = unless_refuted(self._certified(self._evidence).bound, self._evidence)
        return self._bound

    def budget(self, features: Features) -> int:
        """The cap, if `run` is given no episodes."""
        if self.epsilon is None:
            raise ValueError("a budget is needed: pass episodes to run, or epsilon to the agent")
        return _MOST_STEPS // features.horizon

    def learn(self, loop: Loop) -> EmpiricalModel:
        evidence = Evidence(self.model_from_log(loop, self.ridge), loop.offline)
        self.designs, self._evidence, self._certificate, self._bound = [], evidence, None, None
        self.planner = evidence.model  # A run that is cut short still leaves what it has learnt.
        if self.epsilon is None:
            deployments = min(self.deployments or loop.horizon, loop.remaining)
            for episodes in even_split(loop.remaining, deployments):
                self._deploy(loop, evidence, episodes)
        else:
            self._explore_until(self.epsilon, loop, evidence)
            # A run that stops claims to have reached epsilon, so this cannot wait until it is read.
            self._bound = unless_refuted(self._certified(evidence).bound, evidence)
        return evidence.model

    def _deploy(self, loop: Loop, evidence: Evidence, episodes: int) -> None:
        self.designs.append(self._design(evidence, len(self.designs), episodes))
        self._add(evidence, loop.deploy(self.designs[-1].mixture, episodes))

    def _add(self, evidence: Evidence, tuples: Transitions) -> None:
        evidence.add(tuples)
        self._certificate = self._bound = None

    def _certified(self, evidence: Evidence) -> Certificate:
        if self._certificate is None:
            self._certificate = certify(evidence, self.delta)
        return self._certificate

    def _design(self, evidence: Evidence, deployment: int, episodes: int) -> StageDesign:
        sketch = Sketch.of(evidence)
        horizon = sketch.fit.features.horizon
        frontier = last_known_step(sketch, least=deployment)
        if frontier == horizon - 1 and self.epsilon is None:
            # Holes need not be filled at once, by detours, if all later deployments will help.
            episodes *= max((self.deployments or horizon) - deployment, 1)
        stage = Stage.of(evidence, horizon if evidence.n_tuples else 1, episodes)
        design = stage_design(sketch, stage, frontier, self.tolerance, self.max_rounds)
        # A guess may shun the way to later steps, which fewer than H deployments cannot afford.
        if not evidence.n_tuples and (self.deployments or horizon) >= horizon:
            return with_guessed_steps(design)
        return design

    def _explore_until(self, epsilon: float, loop: Loop, evidence: Evidence) -> None:
        horizon, cap = loop.horizon, loop.remaining
        most = self.deployments or 2 * horizon
        pilot = pilot_episodes(loop.features, epsilon, self.delta, most)
        while loop.remaining:
            done = len(self.designs)
            # While the way to some step is unknown, deployments stay small and leave room for more.
            is_early = done < min(horizon, most) and not _reaches_every_step(evidence)
            if is_early:
                episodes = min(pilot, loop.remaining // (min(horizon, most) - done) or 1)
            elif (certificate := self._certified(evidence)).bound <= epsilon:
                return
            elif loop.played:
                episodes = further_episodes(certificate, epsilon, loop.played, max(most - done, 1))
            else:
                episodes = pilot
            if done < most:
                self._deploy(loop, evidence, min(episodes, loop.remaining))
            else:
                self._add(evidence, loop.prolong(min(episodes, loop.remaining)))
        is_default = cap == self.budget(loop.features)
        if is_default and (bound := self._certified(evidence).bound) > epsilon:
            warnings.warn(
                f"the default cap of {cap:,} episodes came first, at a certificate of "
                f"{bound:.3g} and not {epsilon:g}; pass run more episodes to go further",
                stacklevel=4,
            )


def _reaches_every_step(evidence: Evidence) -> bool:
    last = evidence.model.features.horizon - 1
    return evidence.n_tuples > 0 and last_known_step(Sketch.of(evidence)) == last


def next_mixture(
    features: Features | ArrayLike,
    log: Log,
    step: int,
    episodes: int,
    start: ArrayLike | None = None,
    *,
    deployments: int | None = None,
    stationary: bool = False,
) -> Mixture:
    """What `LayerwiseDesign` would deploy for `episodes` in round `step`, given the log so far.

    Rounds count from 0, and there are `deployments` of them, by default H. `start` (S,) guesses
    the start distribution for round 0, when `log` is None.
    """
    agent, step = LayerwiseDesign(deployments=deployments), checks.integer("step", step, 0)
    model = EmpiricalModel(features, None, agent.ridge, start=start, stationary=stationary)
    evidence = _evidence_from(log, model)
    model.require_steps(min(step + 1, model.features.horizon))
    return agent._design(evidence, step, checks.integer("episodes", episodes)).mixture


def plan_from_log(
    features: Features | ArrayLike, log: Log, reward: RewardLike, stationary: bool = False
) -> Policy:
    """A policy for any reward, from a log alone. For many rewards, keep an `EmpiricalModel`."""
    return EmpiricalModel(features, log, LayerwiseDesign.ridge, stationary=stationary).plan(reward)


def certificate_from_log(
    features: Features | ArrayLike, log: Log, delta: float = 0.05, stationary: bool = False
) -> float:
    """The `certificate` of `plan_from_log`: a bound on its worst gap, at level 1 - `delta`."""
    agent = LayerwiseDesign(delta=delta)
    evidence = _evidence_from(
        log, EmpiricalModel(features, None, agent.ridge, stationary=stationary)
    )
    return unless_refuted(certify(evidence, delta).bound, evidence)


def _evidence_from(log: Log, model: EmpiricalModel) -> Evidence:
    """Fit an empty `model` to a user's log, and keep its tuples."""
    evidence = Evidence(model, None)
    if log is not None:
        evidence.add(reward_free_tuples(log, model.features, model.fit.stationary))
    return evidence
