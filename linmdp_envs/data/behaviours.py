"""Who wrote a log: named behaviours, policies and explicit distributions, each with its nu."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from linmdp_envs import checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.exact.coverage import coverage
from linmdp_envs.exact.integration import Occupancy, nodes_of, size_for
from linmdp_envs.exact.planning import occupancy, on_nodes, solve
from linmdp_envs.models.continuous import ContinuousMDP
from linmdp_envs.models.mdp import LinearMDP
from linmdp_envs.policies import (
    Mixture,
    Policy,
    PolicyLike,
    TabularPolicy,
    UniformPolicy,
    is_policy,
    tabulate,
)

BEHAVIOURS = ("uniform", "expert", "noisy-expert", "adversarial", "hole", "occupancy", "trajectory")
_NOISY = ("noisy-expert", "trajectory")
#: A feature has no part along a unit direction if it is this small.
_ORTHOGONAL = 1e-12
#: The dial's relative error, the least share that it tries, its bisections and its nodes.
_PROMISED, _AIMED, _LEAST_SHARE, _ROUNDS, _DIAL_NODES = 0.02, 1e-4, 1e-12, 40, 16384

Model: TypeAlias = LinearMDP | ContinuousMDP
#: (H, S, A) on a finite model.
Nu: TypeAlias = Floats | Occupancy


@dataclass(frozen=True, eq=False)
class Behaviour:
    """nu, and the `policy` whose occupancy it is, if any can play it in episodes."""

    name: str
    nu: Any
    policy: PolicyLike | None = None


@dataclass(frozen=True, eq=False)
class _Noisy:
    policy: Policy
    #: (H,): the chance of a uniform action.
    noise: Floats

    def probabilities(self, h: int, observations: States) -> Floats:
        chances = self.policy.probabilities(h, observations)
        noisy: Floats = (1 - self.noise[h]) * chances + self.noise[h] / chances.shape[1]
        return noisy


def chosen(mdp: Model, behaviour: Any, nu: Any, noise: float | None) -> Behaviour:
    """From a name, a policy or a distribution; `noise` is the chance of a uniform action."""
    if noise is not None and not (isinstance(behaviour, str) and behaviour in _NOISY):
        raise ValueError(f"noise is {noise!r}, but only {' and '.join(_NOISY)} take it")
    if (behaviour is None) == (nu is None):
        raise ValueError("give either a behaviour, such as 'uniform' or a policy, or nu")
    if isinstance(behaviour, str):
        return _named(mdp, behaviour, noise)
    given = nu if behaviour is None else behaviour
    if isinstance(mdp, LinearMDP) and (behaviour is None or _is_nu(behaviour, mdp.shape)):
        return Behaviour("explicit nu", checked_nu(given, mdp.shape).copy())
    if isinstance(given, Occupancy):
        return Behaviour("explicit nu", given)
    name = f"mixture of {len(given)} policies" if isinstance(given, Mixture) else "policy"
    return Behaviour(name, occupancy(mdp, given), given)


def _named(mdp: Model, name: str, noise: float | None) -> Behaviour:
    label = checks.one_of("behaviour", name, BEHAVIOURS)
    by_step = np.full(mdp.horizon, (name in _NOISY) / mdp.horizon)
    if noise is not None:
        by_step[:] = checks.number("noise", noise, 0, 1)
        label = f"{name}, noise {noise:g}"
    if name == "trajectory":
        by_step[mdp.horizon // 2] = 1.0
    policy: PolicyLike = UniformPolicy(mdp.n_actions)
    if name == "adversarial":
        policy = solve(
            mdp, -(mdp.reward_table() if isinstance(mdp, LinearMDP) else mdp.theta)
        ).policy
    elif name not in ("uniform", "hole"):
        best: Any = solve(mdp).policy
        best = TabularPolicy(tabulate(best, mdp.shape)) if isinstance(mdp, LinearMDP) else best
        policy = _Noisy(best, by_step)
    nu = occupancy(mdp, policy)
    if name != "occupancy":
        return Behaviour(label, nu, policy)
    if isinstance(nu, Occupancy):
        return Behaviour(label, nu.with_uniform_actions())
    return Behaviour(label, nu.sum(axis=2, keepdims=True) * np.full(nu.shape, 1 / mdp.n_actions))


def _is_nu(behaviour: Any, shape: tuple[int, int, int]) -> bool:
    """Whether it is an array whose steps, and not its states, each sum to 1."""
    if is_policy(behaviour) or np.shape(behaviour) != shape:
        return False
    by_state = checks.finite_array("behaviour", behaviour).sum(axis=2)
    by_step = by_state.sum(axis=1)
    return not np.allclose(by_state, 1) and np.allclose(by_step[by_step != 0], 1)


def checked_nu(nu: ArrayLike, shape: tuple[int, int, int]) -> Floats:
    """The nu of a log, which has at least one step."""
    nu = checks.step_distributions("nu", nu, shape)
    if not nu.any():
        raise ValueError("nu must cover at least one step, but it is 0 everywhere")
    return nu


def steps_of(nu: Nu) -> list[int]:
    """The steps that have any mass."""
    return nu.steps if isinstance(nu, Occupancy) else np.flatnonzero(nu.any(axis=(1, 2))).tolist()


def mixed(nus: Sequence[Any], weights: Sequence[Floats | float]) -> Any:
    """Each nu times its weight, which is a number or (H,)."""
    if isinstance(nus[0], Occupancy):
        return Occupancy.mixed(nus, weights)
    return sum(np.reshape(w, (-1, 1, 1)) * nu for nu, w in zip(nus, weights, strict=True))


def with_holes(
    mdp: Model, behaviour: Behaviour, steps: list[Any], features: list[Any]
) -> Behaviour:
    """Leave out whole `steps`, and every pair with a part along any of `features`."""
    steps = [checks.integer("each of missing_steps", h, 0, mdp.horizon - 1) for h in steps]
    name = behaviour.name + (f", without steps {steps}" if steps else "")
    nu = mixed([behaviour.nu], [np.where(np.isin(range(mdp.horizon), steps), 0.0, 1.0)])
    if not steps_of(nu):
        raise ValueError("nu must cover at least one step, but it is 0 everywhere")
    if not features:
        return Behaviour(name, nu)
    if not isinstance(mdp, LinearMDP):
        raise ValueError("missing_features needs a finite model; missing_steps works here")
    directions = [_direction(feature, mdp.dim) for feature in features]
    for h in steps_of(nu):
        for direction in directions:
            nu[h, np.abs(mdp.feature_map.linear(h, direction)) > _ORTHOGONAL] = 0
        if not nu[h].any():
            raise ValueError(
                f"missing_features leaves nothing at step {h}: every pair that the behaviour "
                "visits has a part along them; choose others, or add the step to missing_steps"
            )
        nu[h] /= nu[h].sum()
    return Behaviour(f"{name}, without {len(directions)} feature direction(s)", nu)


def _direction(feature: int | Sequence[float], dim: int) -> Floats:
    name = "each of missing_features"
    if np.ndim(feature) == 0:
        return np.eye(1, dim, checks.integer(name, feature, 0, dim - 1)).ravel()
    direction = checks.finite_array(name, feature, d=dim)
    return direction / checks.positive(f"the length of {name}", np.linalg.norm(direction))


def dialled(mdp: Model, base: Behaviour, transfer: float) -> Behaviour:
    """Mix just enough of the expert into `base` for this transfer coefficient."""
    target, expert = checks.positive("transfer", transfer), solve(mdp).policy
    if len(steps_of(base.nu)) < mdp.horizon:
        raise ValueError(f"transfer cannot be set for {base.name!r}, which leaves out whole steps")
    nus: list[Any] = [occupancy(mdp, expert), base.nu]

    def share_in(finite: LinearMDP, played: PolicyLike, tables: list[Floats]) -> float:
        return _share_of_expert(
            lambda x: coverage(finite, mixed(tables, [x, 1 - x]), played).transfer,
            target,
            base.name,
        )

    if isinstance(mdp, LinearMDP):
        share = share_in(mdp, expert, nus)
    else:
        nodes = nodes_of(mdp, size_for(mdp, _DIAL_NODES))
        share = share_in(nodes.finite, nodes.policy(expert), [on_nodes(nu, nodes) for nu in nus])
        share = float(f"{share:.3g}")  # so that other nodes would seldom give another log
    return Behaviour(
        f"{base.name}, with {share:.3g} of the expert for transfer {transfer:g}",
        mixed(nus, [share, 1 - share]),
        None if base.policy is None else Mixture([expert, base.policy], [share, 1 - share]),
    )


def _share_of_expert(coefficient_at: Callable[[float], float], target: float, base: str) -> float:
    """The share at which the transfer coefficient is `target`.

    The squared coefficient is convex in the expert's share, and on a linear MDP it is least, at H,
    for the expert alone. So it falls as the share grows, and bisection finds the share.
    """
    tried: dict[float, float] = {}

    def coefficient(share: float) -> float:
        tried[share] = coefficient_at(share)
        return tried[share]

    def miss(share: float) -> float:
        return abs(tried[share] / target - 1)

    low, high = _LEAST_SHARE, 1.0
    least, most = coefficient(high), coefficient(low)
    for _ in range(_ROUNDS if least < target < most else 0):
        share = math.sqrt(low * high)
        low, high = (share, high) if coefficient(share) > target else (low, share)
        if miss(share) < _AIMED:
            break
    share = min(tried, key=miss)
    if miss(share) > _PROMISED:
        most = max(filter(math.isfinite, tried.values()), default=most)
        raise ValueError(
            f"transfer is {target:g}, but the attainable range is {least:.4g} to {most:.4g}: "
            f"from the expert alone to almost nothing but {base!r}"
        )
    return share
