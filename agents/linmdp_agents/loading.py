"""Loading saved policies and results."""

from __future__ import annotations

from functools import partial

import numpy as np

from linmdp_agents.from_log.tables import NamedActions
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.saving import StoredPolicy, read_policy, signature
from linmdp_agents.loop.result import Result
from linmdp_agents.loop.result_file import AbsentPolicy, opened, read_result
from linmdp_agents.loop.task import describe_task
from linmdp_envs import TabularPolicy, load_dataset, load_mixture
from linmdp_envs.environments.wrapping import Env
from linmdp_envs.features import Features, FunctionFeatures
from linmdp_envs.features.given import FeaturesLike, as_features
from linmdp_envs.policies import PolicyLike, tabulate
from linmdp_envs.storage.archive import reading
from linmdp_envs.storage.atomic import PathLike


def load_policy(
    path: PathLike, features: FeaturesLike | None = None, env: Env | None = None
) -> FittedPolicy | NamedActions:
    """The policy that `policy.save(path)` wrote, given the `features` that it was fitted with.

    `env` gives the features if they were its own. It is also needed for a function of (h, s) pairs,
    or of Tuple or Dict observations. Features other than those of the fit are refused.
    """
    with reading(path):
        stored = read_policy(path)
    horizon, n_actions, _ = stored.sizes
    if env is not None:
        feature_map = describe_task(env, features, horizon, None, monte_carlo=True).features
    elif features is None:
        raise ValueError("a policy's file holds its weights alone: pass its features, or its env")
    else:
        try:
            feature_map = as_features(features, horizon, n_actions, stored.examples)
        except (LookupError, TypeError) as error:
            raise ValueError(
                f"the features failed on a stored state ({error}); pass env too, if they read "
                "(h, s) pairs or Tuple or Dict observations"
            ) from error
    if not _are_the_same(feature_map, stored):
        hint = "; if they are, pass env too" if isinstance(feature_map, FunctionFeatures) else ""
        raise ValueError(f"these are not the features that {path} was fitted with{hint}")
    policy = FittedPolicy(feature_map, stored.steps, stored.bounds, stored.backup)
    return NamedActions(policy, stored.action_names) if stored.action_names else policy


def load_result(
    path: PathLike, features: FeaturesLike | None = None, env: Env | None = None
) -> Result:
    """The result that `Result.save` wrote.

    Where states are not numbered, its policy needs `features` or `env`, as for `load_policy`.
    """
    with reading(path):
        fields, parts = read_result(path)
        policy: PolicyLike = AbsentPolicy("this result was saved without its policy")
        if "tables" in parts:
            policy = mixture = opened(parts["tables"], load_mixture)
            if len(mixture) == 1:
                policy = TabularPolicy(tabulate(mixture.policies[0], fields["_shape"]))
        elif "weights" in parts and features is None and env is None:
            policy = AbsentPolicy("this policy is weights alone: pass features to load_result")
        elif "weights" in parts:
            policy = opened(parts["weights"], partial(load_policy, features=features, env=env))
    return Result(policy, **fields, _collect=partial(opened, parts["data"], load_dataset))


def _are_the_same(features: Features, stored: StoredPolicy) -> bool:
    if (features.horizon, features.n_actions, features.dim) != stored.sizes:
        return False
    if features.n_states not in (None, stored.n_states):
        return False
    slack = 1e-5 * np.abs(stored.signature).max(initial=0)
    return np.allclose(signature(features, stored.examples), stored.signature, rtol=0, atol=slack)
