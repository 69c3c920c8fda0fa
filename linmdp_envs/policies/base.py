"""What every policy can do, and the uniform and tabular ones."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linmdp_envs import checks
from linmdp_envs.arrays import Bools, Floats, Immutable, Ints, States, at_step, frozen
from linmdp_envs.available import among
from linmdp_envs.domain import Domain, Names, columns_of, layout, named, numbers_of, typed
from linmdp_envs.errors import argument, as_column
from linmdp_envs.storage.archive import Record, write_record
from linmdp_envs.storage.atomic import PathLike, path_text
from linmdp_envs.transitions import is_indexed

if TYPE_CHECKING:
    import pandas as pd


FORMAT, VERSION = "linmdp policy", 1
#: Action values this close, relative to the largest in size, differ by rounding alone.
TIE_TOLERANCE = 1e-11


class Policy(Protocol):
    """A Markov policy, which never changes once it is made."""

    def probabilities(self, h: int, observations: States, /) -> Floats:
        """(n, A): the chance of each action at step h, in each of n states.

        Where an environment shows (h, s), `observations` are the n state numbers s alone.
        """


#: A `Policy`, (H, S) actions or (H, S, A) probabilities. Without H, an array serves every step.
MarkovPolicy: TypeAlias = Policy | NDArray[Any]
#: From a state, or a step and a state, to an action or to a mapping from actions to chances.
RuleFunction: TypeAlias = Callable[..., Any]


def greedy(q: Floats) -> Floats:
    """Probabilities that the best actions along the last axis share equally.

    Minus infinity rules an action out.
    """
    if np.shape(q)[:-1] == (1,):
        # One state, as in play, for which NumPy's calls would take ten times as long.
        row = np.ravel(q).tolist()
        if (allowed := [x for x in row if x != -math.inf]) and math.isfinite(sum(allowed)):
            least = max(allowed) - TIE_TOLERANCE * max(map(abs, allowed))
            ties = sum(flags := [x >= least for x in row])
            return np.array([[flag / ties for flag in flags]])
    # NumPy reduces a short axis several times faster when it comes first.
    by_action = np.ascontiguousarray(np.transpose(q))
    top, sizes = by_action.max(axis=0), np.abs(by_action)
    size = sizes.max(axis=0)
    if not size.max(initial=0) < np.inf:
        if np.isnan(top).any():
            raise ValueError("q has a NaN, so no action is the best")
        if np.isneginf(top).any():
            raise ValueError("q is minus infinity for every action of a state: allow at least one")
        size = np.where(sizes < np.inf, sizes, 0).max(axis=0)
    best = by_action >= top - TIE_TOLERANCE * size
    return np.ascontiguousarray((best / best.sum(axis=0)).T, np.float64)


class BasePolicy(Immutable, ABC):
    """What every policy and mixture of ours can do. A subclass defines `probabilities`."""

    #: The steps, states and actions that the policy is for, as far as they are known.
    domain: Domain = Domain()
    #: JSON values that say where the policy came from. They are saved with it.
    provenance: Mapping[str, Any] = {}

    @abstractmethod
    def probabilities(self, h: int, observations: States, /) -> Floats: ...

    @property
    def state_names(self) -> Names | None:
        """Position i names state i."""
        return self.domain.state_names

    @property
    def action_names(self) -> Names | None:
        """Position i names action i."""
        return self.domain.action_names

    @property
    def state_columns(self) -> Names | None:
        """The headings of a vector state's entries."""
        return self.domain.state_columns

    @property
    def varies_by_step(self) -> bool:
        """Whether it may act differently at different steps."""
        return self.domain.horizon != 1

    def members(self) -> list[tuple[float, BasePolicy]]:
        """The weights and members of a mixture; any other policy is its own single member."""
        return [(1.0, self)]

    def labelled(self, **attributes: Any) -> Self:
        """A copy with other attributes, such as `provenance`."""
        vars(twin := copy.copy(self)).update(attributes)
        return twin

    def predict(
        self,
        observation: Any,
        state: tuple[Ints, Ints] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
        *,
        step: int = 0,
        rng: np.random.Generator | None = None,
    ) -> tuple[Ints, tuple[Ints, Ints]]:
        """Actions for one observation or a batch, and a `state` to pass back, as in SB3.

        `state` counts each episode's steps and holds its member of a mixture. Without it, an
        observation that does not show its step is taken to be at `step`. `deterministic` takes
        the likeliest member and action.
        """
        states, shown, single = self.domain.observed(observation)
        (weights, policies), n = zip(*self.members(), strict=True), len(states)
        rng = None if deterministic else np.random.default_rng(rng)  # Seeding one is slow.
        steps = np.full(n, checks.integer("step", step, 0)) if shown is None else shown
        member = _chosen(np.full((n, len(weights)), weights), rng)
        if state is not None:
            starts = np.asarray(False if episode_start is None else episode_start, np.bool_)
            steps = np.where(starts, 0, state[0]) if shown is None else shown
            member = np.where(starts | (steps == 0), member, state[1])
        elif len(policies) > 1 and steps.any() and not deterministic:
            raise ValueError("a mixture keeps one member for an episode: pass back its state=")
        # Past the horizon, act as at step 0, whose policy plans furthest ahead.
        asked = np.where(steps < (self.domain.horizon or np.inf), steps, 0)
        actions, allowed = np.empty(n, np.int64), np.asarray(action_masks, np.bool_)
        if action_masks is not None:
            if allowed.shape[:-1] not in ((), (n,)) or not allowed.any(axis=-1).all():
                raise ValueError(
                    f"action_masks must have shape (A,) or ({n}, A), and allow an action in "
                    f"every row; got {allowed!r}"
                )
            if allowed.shape[-1] != (self.domain.n_actions or allowed.shape[-1]):
                raise ValueError(f"action_masks must have {self.domain.n_actions} flags per state")
            allowed = np.broadcast_to(allowed, (n, allowed.shape[-1]))
        for k, h in sorted(set(zip(member.tolist(), asked.tolist(), strict=True))):
            rows = (member == k) & (asked == h)
            chances = action_probabilities(policies[k], h, states[rows], None)
            if action_masks is not None:
                chances = policies[k]._masked(h, states[rows], chances, allowed[rows])
            actions[rows] = _chosen(chances, rng) + self.domain.first_action
        if "action" in self.domain.coded:
            actions = self._written("action", actions)
        return actions[0] if single else actions, (steps + 1, member)

    def recommend(self, frame: pd.DataFrame, step: ArrayLike | None = None) -> pd.Series[Any]:
        """The likeliest action for each row of a table of states, as the log wrote it.

        `step` counts from 0, and is one number or one for each row. Named or numbered states are
        read from the column "state".
        """
        import pandas as pd

        domain, (policy, *others) = self.domain, (x for weight, x in self.members() if weight)
        if others:
            raise ValueError(
                "a mixture follows one of its policies for a whole episode, so it has no one "
                "action for a row: draw one of `.policies` by `.weights`, and ask that"
            )
        if step is None and policy.varies_by_step:
            raise ValueError(f"the policy depends on the step, so pass {argument('step')}")
        steps = checks.finite_array(
            "step", np.broadcast_to(0 if step is None else step, len(frame))
        )
        for h in (steps.min(initial=0), steps.max(initial=0), *steps[steps % 1 != 0][:1]):
            last = domain.horizon and domain.horizon - 1
            checks.integer("step, counted from 0,", h if h % 1 else int(h), 0, last)
        if domain.state_shape:
            states = domain.states(frame)
        else:
            states = frame.iloc[:, numbers_of("column", ["state"], list(frame.columns))[0]]
            states = domain.entries("state", states)
            if "state" in domain.coded:
                states = self._written("state", states)
            elif (listed := getattr(policy, "listed", None)) is not None:
                if len(new := np.setdiff1d(states, np.flatnonzero(listed.any(axis=0)))):
                    raise ValueError(
                        f"the policy has never seen the state {self._written('state', new)[0]}"
                    )
                states = states.astype(np.int64)
        actions = np.zeros(len(frame), np.int64)
        for h in np.unique(steps):
            chances = action_probabilities(policy, int(h), np.asarray(states)[steps == h], None)
            actions[steps == h] = chances.argmax(axis=1)
        written = named(actions, domain.action_names and typed(domain.action_names))
        return pd.Series(written, frame.index, name="action").infer_objects()

    def coefficients(self) -> pd.DataFrame:
        """Q's coefficients in the table's own units: a row for each step and action."""
        raise ValueError(
            "only a policy that was fitted by least squares on a table's columns has coefficients: "
            f"list them with {as_column('state', ['age', 'sex'])}, and use no features of your own"
        )

    def to_frame(self, states: Sequence[States] | None = None) -> pd.DataFrame:
        """A row for each step, state and action that may be taken there, with its probability.

        One that was fitted on a log also shows its `q`, and the `count` of the pair's logged rows.
        Where the states cannot all be listed, `states[h]` are those to list at step h.
        """
        import pandas as pd

        domain = self.domain
        if states is None and all(sizes := [len(x) for x in domain.state_levels or [()]]):
            steps = domain.horizon or 1
            checks.fits_in_memory("every combination of categories", 1e3 * steps * math.prod(sizes))
            states = [np.indices(sizes).reshape(len(sizes), -1).T] * steps
        if states is None:
            policy = self._tabular()
            table, listed = policy.table, policy.listed
            table = table if listed is None else table * listed[..., None]
            step, state, action = where = np.nonzero(table)
            behind = {} if policy.counts is None else {"q": policy.q_table, "count": policy.counts}
            cells: dict[str, Any] = {"probability": table[where]}
            cells |= {name: x[where] for name, x in behind.items() if x is not None}
        else:
            parts = [action_probabilities(self, h, x, None) for h, x in enumerate(states) if len(x)]
            row, action = np.nonzero(table := np.concatenate(parts))
            step = np.repeat(np.arange(len(states)), [len(x) for x in states])[row]
            state, cells = np.concatenate(states)[row], {"probability": table[row, action]}
        columns = {"step": step} if domain.horizon else {}
        if is_indexed(state):
            columns["state"] = self._written("state", state)
        else:
            columns |= columns_of(state, domain)
        return pd.DataFrame(columns | {"action": self._written("action", action)} | cells)

    def save(self, path: PathLike) -> None:
        """Write an .npz file, which keeps everything, or `to_frame()` as .csv or .csv.gz."""
        if path_text("path", path).lower().endswith((".csv", ".csv.gz")):
            from linmdp_envs.storage.tables import csv_files

            csv_files.write(self.to_frame(), Path(path))
        else:
            write_record(path, FORMAT, VERSION, record_of(self))

    def _written(self, kind: str, numbers: Ints) -> NDArray[Any]:
        """States or actions as the log has them."""
        written = named(numbers, getattr(self.domain, f"{kind}_names"))
        return written.astype(np.int64) if kind in self.domain.coded else written

    def _masked(self, h: int, states: States, chances: Floats, allowed: Bools) -> Floats:
        """Renormalise over the allowed actions. If all have chance 0, take the best by `_ranks`."""
        if not (has_some := (chances * allowed).any(axis=1, keepdims=True)).all():
            ranks = np.where(allowed, self._ranks(h, states), -np.inf)
            chances = np.where(has_some, chances, ranks == ranks.max(axis=1, keepdims=True))
        return among(chances, allowed)

    def _ranks(self, h: int, states: States) -> Floats | float:
        """Q, where the policy has one."""
        return 0.0

    def _contents(self) -> Record:
        """What a file holds of the policy, beside its domain and provenance."""
        return self._tabular()._contents()

    def _tabular(self) -> TabularPolicy:
        horizon, n_states, n_actions = (d := self.domain).horizon, d.n_states, d.n_actions
        if not (horizon and n_states and n_actions):
            raise ValueError(
                "this policy has no table, since its states are not known to be numbered. Save a "
                "fitted Q as .npz, and any other policy with pickle. If the states are numbered, "
                "give shape=(H, S, A) to a Mixture's save"
            )
        return TabularPolicy(asked_everywhere(self, (horizon, n_states, n_actions)), d)


@dataclass(frozen=True)
class UniformPolicy(BasePolicy):
    """Every action is as likely as any other."""

    n_actions: int

    @cached_property
    def domain(self) -> Domain:  # type: ignore[override]
        """The actions alone, until the policy is matched to a problem."""
        return Domain(n_actions=self.n_actions)

    def probabilities(self, h: int, observations: States) -> Floats:
        return np.full((len(observations), self.n_actions), 1 / self.n_actions)

    def _contents(self) -> Record:
        is_table = self.domain.horizon and self.domain.n_states
        return super()._contents() if is_table else {"uniform": self.n_actions}


class TabularPolicy(BasePolicy):
    """A policy given by its `table` of probabilities (H, S, A), and perhaps its Q as `q_table`.

    One that was made from a log or from rows has only some states `listed`, (S,) or (H, S), and
    takes the actions with the chances `elsewhere` (A,) in any that its table lacks.
    """

    listed: Bools | None = None
    elsewhere: Floats | None = None
    q_table: Floats | None = None
    #: (H, S, A): the rows that a log had of each pair, where the policy was fitted on one.
    counts: Ints | None = None

    def __init__(
        self,
        table: ArrayLike,
        domain: Domain | None = None,
        *,
        listed: Bools | None = None,
        elsewhere: Floats | None = None,
        q_table: Floats | None = None,
        counts: Ints | None = None,
    ) -> None:
        table = checks.finite_array("policy", table, H=None, S=None, A=None)
        self.table = frozen(checks.distributions("policy", table).copy())
        horizon, n_states, n_actions = table.shape
        sizes: Any = {"n_states": n_states, "n_actions": n_actions}
        self.domain = replace(domain, **sizes) if domain else Domain(horizon, **sizes)
        self.q_table, self.counts = q_table, counts
        if listed is not None:
            self.listed = np.broadcast_to(listed, (horizon, n_states))
            self.elsewhere = np.full(n_actions, 1 / n_actions) if elsewhere is None else elsewhere

    @property
    def varies_by_step(self) -> bool:
        return len(self.table) > 1

    def __repr__(self) -> str:
        steps, states, actions = self.table.shape
        states = states if self.listed is None else int(self.listed.any(axis=0).sum())
        return f"Policy for {steps} steps, {states} states and {actions} actions"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=20)

    def probabilities(self, h: int, observations: States) -> Floats:
        """(n, A): the chance of each action in n states, given by their numbers or names."""
        table, rows = self._at(self.table, h), self._rows(observations)
        if self.elsewhere is None:
            return table[rows]
        return np.where(rows[:, None] < 0, self.elsewhere, table[rows])

    def q(self, h: int, observations: States) -> Floats:
        """(n, A): action values, if the table was made from some."""
        if self.q_table is None:
            raise ValueError("this table holds probabilities alone, and no Q")
        if (rows := self._rows(observations)).min(initial=0) < 0:
            raise ValueError(
                f"the table has no Q for state {np.asarray(observations)[rows < 0][0]}"
            )
        return self._at(self.q_table, h)[rows]

    def _rows(self, observations: States) -> Ints:
        """Where states are in the table; -1 for a number that it lacks, if it can act there."""
        states, size = self.domain.states(observations), self.table.shape[1]
        if "state" in self.domain.coded:
            return np.array([self._row_of.get(float(x), -1) for x in states], np.int64)
        if self.elsewhere is None or self.state_names:
            return checks.state_numbers(states, size)
        return np.where((states := checks.state_numbers(states)) < size, states, -1)

    @cached_property
    def _row_of(self) -> dict[float, int]:
        return {float(code): row for row, code in enumerate(self.state_names or ())}

    def _at(self, table: Floats, h: int) -> Floats:
        if not 0 <= h < (self.domain.horizon or np.inf):
            raise ValueError(f"the step h must be from 0 to {len(table) - 1}, got {h}")
        return at_step(table, h)

    def _ranks(self, h: int, states: States) -> Floats | float:
        has_q = self.q_table is not None and self._rows(states).min() >= 0
        return self.q(h, states) if has_q else 0.0

    def _tabular(self) -> TabularPolicy:
        return self

    def _contents(self) -> Record:
        kept = ("table", "listed", "elsewhere", "q_table", "counts")
        return {name: x for name in kept if (x := getattr(self, name)) is not None}


def is_policy(given: object) -> bool:
    """Whether it acts by itself, unlike an array, which needs a problem to give it a meaning."""
    return hasattr(given, "probabilities")


def action_probabilities(policy: Policy, h: int, states: States, n_actions: int | None) -> Floats:
    """`policy.probabilities`, checked to be (n, A) distributions."""
    name = f"the policy at step {h}"
    rows = policy.probabilities(h, states)
    return checks.distributions(name, checks.finite_array(name, rows, n=len(states), A=n_actions))


def asked_everywhere(policy: Policy, shape: tuple[int, int, int]) -> Floats:
    """(H, S, A): a policy's probabilities at every step and state."""
    horizon, states, n_actions = shape[0], np.arange(shape[1]), shape[2]
    return np.stack([action_probabilities(policy, h, states, n_actions) for h in range(horizon)])


def _chosen(chances: Floats, rng: np.random.Generator | None) -> Ints:
    """(n,): each row's likeliest index, or given `rng` a Gumbel-max draw, argmax p / Exp(1)."""
    scores = chances if rng is None else chances / rng.exponential(size=chances.shape)
    return scores.argmax(axis=1)  # type: ignore[no-any-return]


def record_of(policy: BasePolicy) -> Record:
    domain = {name: x for name, x in vars(policy.domain).items() if name != "space"}
    record = {"domain": domain, "provenance": policy.provenance}
    if "parts" in (parts := layout(policy.domain.space) or {}):
        record["layout"] = parts
    return record | policy._contents()
