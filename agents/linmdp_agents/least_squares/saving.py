"""Linear policies as .npz files of their weights. See docs/formats.md."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmdp_agents.least_squares.backups import Backup, Softmax, StepQ, maximum
from linmdp_agents.least_squares.bounds import Bounds
from linmdp_agents.least_squares.functions import Linear, StepFunction, Table
from linmdp_agents.least_squares.gram import DenseGram, DiagonalGram, Gram
from linmdp_agents.least_squares.points import points_of
from linmdp_agents.least_squares.ridge import LinearEstimate
from linmdp_agents.least_squares.survey import Units
from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States, at_step
from linmdp_envs.features import Features, FiniteFeatures
from linmdp_envs.storage.archive import read_archive, write_archive
from linmdp_envs.storage.atomic import PathLike

FORMAT, VERSION = "linmdp linear policy", 1
_GRAMS: dict[str, type[Gram]] = {"dense": DenseGram, "diagonal": DiagonalGram}
_EXAMPLES = 16


class StoredPolicy(NamedTuple):
    steps: list[StepQ]
    bounds: Bounds
    backup: Backup
    #: (H, A, d), and S where states are numbered.
    sizes: tuple[int, int, int]
    n_states: int | None
    #: A few states, and what `signature` gave for them, by which other features are told apart.
    examples: States
    signature: Floats
    action_names: list[str] | None


def write_policy(
    path: PathLike,
    features: Features,
    steps: Sequence[StepFunction],
    bounds: Bounds,
    backup: Backup,
    action_names: Sequence[str] | None,
) -> None:
    linear = [q for q in steps if isinstance(q, StepQ) and isinstance(q.estimate, LinearEstimate)]
    if len(linear) < len(steps) or not (backup is maximum or isinstance(backup, Softmax)):
        raise ValueError(
            "only a policy that is greedy or softmax in a linear Q has weights to save"
        )
    examples = _examples(features)
    weights, shifts = zip(*map(_linear_part, linear), strict=True)
    arrays: dict[str, NDArray[Any]] = {
        "weights": np.array(weights),
        "shifts": np.array(shifts),
        "bonuses": np.array([q.bonus for q in linear]),
        "bounds": np.array(bounds),
        "examples": examples,
        "signature": signature(features, examples),
    }
    metadata: dict[str, Any] = {
        "sizes": [features.horizon, features.n_actions, features.dim],
        "n_states": features.n_states if isinstance(features, FiniteFeatures) else None,
        "temperature": backup.temperature if isinstance(backup, Softmax) else None,
        "action_names": action_names and list(action_names),
    }
    if isinstance(reward := linear[0].reward, Table):
        arrays["reward"] = reward.values
    if arrays["bonuses"].any():
        gram = linear[0].gram
        kind = next(name for name, kind in _GRAMS.items() if isinstance(gram, kind))
        metadata |= {"gram": kind, "ridge": gram.ridge}
        arrays |= {"sums": np.array([q.gram.sums for q in linear]), "units": gram.units.matrix}
    write_archive(path, FORMAT, VERSION, metadata, arrays, compress=True)


def read_policy(path: PathLike) -> StoredPolicy:
    """Use it within `reading`."""
    metadata, arrays = read_archive(path, FORMAT, VERSION)
    try:
        horizon, n_actions, dim = (checks.integer("each size", x) for x in metadata["sizes"])
        weights = checks.finite_array("weights", arrays["weights"], steps=None, d=dim)
        shifts, bonuses = (
            checks.finite_array(name, arrays[name], steps=len(weights))
            for name in ("shifts", "bonuses")
        )
        bounds = Bounds(*checks.finite_array("bounds", arrays["bounds"], k=3, h=len(weights) + 1))
        reward = Table(arrays["reward"]) if "reward" in arrays else None
        steps = []
        for h, bonus in enumerate(bonuses):
            gram = None
            if bonus:
                kind = _GRAMS[metadata["gram"]]
                gram = kind(arrays["sums"][h], metadata["ridge"], Units(arrays["units"]))
            estimate = LinearEstimate(weights[h], gram)
            steps.append(
                StepQ(h, estimate, shifts[h], reward, bonus, bounds.low[h], bounds.high[h])
            )
        temperature, names = metadata["temperature"], metadata.get("action_names")
        if names is not None and len(names) != n_actions:
            raise ValueError(f"it has {len(names)} names for its {n_actions} actions")
        return StoredPolicy(
            steps,
            bounds,
            maximum if temperature is None else Softmax(temperature),
            (horizon, n_actions, dim),
            metadata["n_states"],
            arrays["examples"],
            arrays["signature"],
            names,
        )
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from error


def signature(features: Features, states: States) -> Floats:
    """(n, A): a fixed random combination of the features at step 0. It is part of the format."""
    return points_of(features, 0, states).linear(np.random.RandomState(0).rand(features.dim) + 1)


def _linear_part(q: StepQ) -> tuple[Floats, float]:
    """The weights and the constant, with those of a linear reward added in."""
    assert isinstance(q.estimate, LinearEstimate)
    if isinstance(reward := q.reward, Linear):
        offset = 0.0 if reward.offsets is None else float(at_step(reward.offsets, q.h))
        return q.estimate.weights + at_step(reward.weights, q.h), q.shift + offset
    if reward is None or isinstance(reward, Table):
        return q.estimate.weights, q.shift
    raise ValueError("a plan for a reward function cannot be saved: plan for (H, d) weights")


def _examples(features: Features) -> States:
    if isinstance(features, FiniteFeatures):
        return np.unique(np.linspace(0, features.n_states - 1, _EXAMPLES).astype(np.int64))
    examples: States | None = getattr(features, "examples", None)
    return np.zeros(0, np.int64) if examples is None else examples[:_EXAMPLES]
