"""What a policy's file holds of a fitted Q and its features. See docs/formats.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linmdp_agents.least_squares.backups import Backup, Softmax, StepQ, UniformWhereUnknown, maximum
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import (
    BySteps,
    Linear,
    PaidAt,
    StepFunction,
    Table,
    _UsersReward,
    zero,
)
from linmdp_agents.least_squares.gram import DenseGram, DiagonalGram, Gram
from linmdp_agents.least_squares.points import Points, points_of
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Units
from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States, at_step, stored_once
from linmdp_envs.available import ShownMasks
from linmdp_envs.domain import Domain
from linmdp_envs.features import Features
from linmdp_envs.storage.archive import Record

_EXAMPLES = 16
_NO_ARRAYS = (
    "cannot be saved: on vector states a file holds no code, and so only a policy that is greedy "
    "or softmax in a linear Q or in linmdp's network. Keep the object itself, as with pickle"
)


def fitted_record(
    features: Features, steps: Sequence[StepFunction], bounds: Bounds, backup: Backup
) -> Record:
    """How to recognise the features; and the terms of Q, unless a table can hold it."""
    if features.n_states:
        examples = np.unique(np.linspace(0, features.n_states - 1, _EXAMPLES).astype(np.int64))
    else:
        examples = np.zeros(0, np.int64) if features.examples is None else features.examples
    record: Record = features.record | {
        "sizes": [features.horizon, features.n_actions, features.dim],
        "n_states": features.n_states,
        "examples": (examples := examples[:_EXAMPLES]),
    }
    if not (features.from_data or features.by_action):  # Those are in the file, whole.
        record["signature"] = signature(features, examples)
    if features.n_states:
        return record
    if not (backup is maximum or isinstance(backup, Softmax | UniformWhereUnknown)):
        raise ValueError(f"a policy with the backup {backup!r} {_NO_ARRAYS}")
    record |= {
        "q": (q := _stacked(steps)),
        "bounds": np.array(bounds),
        "temperature": backup.temperature if isinstance(backup, Softmax) else None,
        "available": not isinstance(features.available, ShownMasks | None),
    }
    if isinstance(backup, UniformWhereUnknown):
        record["unknown"] = vars(backup) | {
            "leverage": _stacked([backup.leverage] * features.horizon)
        }
    if "reward" in q:
        record["first_q"] = steps[0](points_of(features, 0, examples))
    return record


def coefficients_of(features: Features, steps: Sequence[StepFunction], domain: Domain) -> Any:
    """The linear part of Q, if the features are terms of a table's columns; otherwise None."""
    if not features.by_action or "weights" not in (q := _stacked(steps)):
        return None
    n = 1 if is_one_q(steps) else len(steps)
    weights, shifts = (
        np.broadcast_to(q["weights"], (n, features.dim)),
        np.broadcast_to(q["shift"], n),
    )
    return features.coefficients(weights, shifts, domain)


def is_one_q(steps: Sequence[StepFunction]) -> bool:
    """Whether one discounted Q serves several steps."""
    is_fit = len(steps) > 1 and isinstance(steps[0], StepQ | StoredQ)
    return is_fit and all(q is steps[0] for q in steps)


def _stacked(steps: Sequence[StepFunction]) -> Record:
    """Each term's arrays, by step; of length 1 if they are the same at every step."""
    steps = steps[:1] if is_one_q(steps) else steps
    terms = [_terms(q, h) for h, q in enumerate(steps)]
    zeros = {name: np.zeros(np.shape(x)) for step in terms for name, x in step.items()}
    return {name: stored_once(np.array([(zeros | x)[name] for x in terms])) for name in zeros}


def _unstacked(stacked: Record, steps: int, reward: StepFunction | None) -> list[StepFunction]:
    arrays = {name: checks.finite_array(name, x) for name, x in stacked.items()}
    distinct = max(map(len, arrays.values()), default=1)
    each = [StoredQ({k: at_step(x, h) for k, x in arrays.items()}, reward) for h in range(distinct)]
    return [each[h % distinct] for h in range(steps)]


def signature(features: Features, states: States) -> Floats:
    """(n, A): a fixed random combination of the features at step 0. It is part of the format."""
    if not len(states):
        return np.zeros((0, features.n_actions))
    return points_of(features, 0, states).linear(np.random.RandomState(0).rand(features.dim) + 1)


def _terms(function: StepFunction | None, h: int) -> Record:
    """A step's Q as the arrays that `StoredQ` reads. Each term vanishes if its arrays are 0."""
    match function:
        case StepQ():
            terms = {"shift": function.shift}
            for name, x in (
                *_terms(function.estimate, h).items(),
                *_terms(function.reward, h).items(),
            ):
                if name in terms and name not in ("weights", "shift"):
                    raise ValueError(f"a Q with two terms {name} {_NO_ARRAYS}")
                terms[name] = terms.get(name, 0) + x
            if function.bonus:
                whitener, ridge = function.gram.whitener, function.gram.ridge
                return terms | {"bonus": function.bonus, "bonus_whitener": whitener, "ridge": ridge}
            return terms
        case LinearEstimate():
            return {"weights": function.weights}
        case Linear():
            shift = 0.0 if function.offsets is None else at_step(function.offsets, h)
            return {"weights": at_step(function.weights, h), "shift": shift}
        case BySteps():
            return _terms(function.steps[h], h)
        case PaidAt():
            return _terms(function.reward if h == function.step else None, h)
        case _UsersReward():
            return {"reward": 1.0}
    if function is None or function is zero:
        return {}
    if isinstance(gram := getattr(function, "__self__", None), Gram) and function == gram.leverage:
        return {"leverage_whitener": gram.whitener}
    if (own := getattr(function, "terms", None)) is None:
        raise ValueError(f"a Q of the kind {type(function).__name__} {_NO_ARRAYS}")
    return dict(own)


@dataclass(frozen=True, eq=False)
class StoredQ:
    """One step's Q, as the sum of its `terms`. A `reward` function is the user's to give again."""

    terms: Record
    reward: StepFunction | None
    _memo: Record = field(default_factory=dict)

    def __call__(self, points: Points) -> Floats:
        terms = self.terms
        q: Floats = zero(points) + terms.get("shift", 0.0)
        if "weights" in terms:
            q += points.linear(terms["weights"])
        if "heads" in terms:
            from linmdp_agents.least_squares.neural import Encoder, Network

            q += Network(Encoder(terms["encoder"], terms["bias"]), terms["heads"])(points)
        if terms.get("reward") and self.reward:
            q += self.reward(points)
        if "leverage_whitener" in terms:
            q += points.leverage(terms["leverage_whitener"], 1.0, {})
        if "bonus" in terms:
            leverage = points.leverage(terms["bonus_whitener"], terms["ridge"], self._memo)
            q += terms["bonus"] * np.sqrt(leverage)
        return q


def stored_steps(
    record: Record, reward: StepFunction | None
) -> tuple[Sequence[StepFunction], Bounds, Backup]:
    bounds = Bounds(*checks.finite_array("bounds", record["bounds"], k=3, h=None))
    backup: Backup = maximum if record["temperature"] is None else Softmax(record["temperature"])
    if unknown := record.get("unknown"):
        leverage = BySteps(_unstacked(unknown["leverage"], record["sizes"][0], None))
        backup = UniformWhereUnknown(unknown["frontier"], leverage, unknown["threshold"])
    steps = len(bounds.low) - 1
    if record.get("format") == "linmdp linear policy":
        return [_of_linear_policy(record, bounds, h) for h in range(steps)], bounds, backup
    return _unstacked(record["q"], steps, reward), bounds, backup


def _of_linear_policy(record: Record, bounds: Bounds, h: int) -> StepQ:
    """A step of the format "linmdp linear policy", version 1."""
    weights = checks.finite_array("weights", record["weights"][h], d=record["sizes"][2])
    shift, bonus = (float(checks.finite_array(x, record[x])[h]) for x in ("shifts", "bonuses"))
    gram = None
    if bonus:
        kind = DiagonalGram if record["gram"] == "diagonal" else DenseGram
        gram = kind(record["sums"][h], record["ridge"], Units(record["units"]))
    reward = Table(record["reward"]) if "reward" in record else None
    estimate = LinearEstimate(weights, gram)
    return StepQ(h, estimate, shift, reward, bonus, bounds.low[h], bounds.high[h])
