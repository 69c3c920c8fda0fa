"""Loading saved policies and results."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from linmdp_agents.least_squares.functions import RewardLike, as_reward
from linmdp_agents.least_squares.policies import FittedPolicy
from linmdp_agents.least_squares.saving import signature, stored_steps
from linmdp_agents.loop.result import Result, read_result
from linmdp_agents.loop.task import describe_task
from linmdp_envs import BasePolicy, Features, KernelFeatures, TabularPolicy, checks
from linmdp_envs.arrays import Floats, States
from linmdp_envs.available import AvailableLike, among, as_available
from linmdp_envs.data.origin import make_ours
from linmdp_envs.domain import Domain
from linmdp_envs.environments.wrapping import Env
from linmdp_envs.features.covariates import CovariateFeatures
from linmdp_envs.features.functions import FeaturesLike, as_features
from linmdp_envs.features.observations import Codec
from linmdp_envs.policies import from_rows
from linmdp_envs.policy_files import read_policy_record, restored
from linmdp_envs.storage.archive import Record, reading_record
from linmdp_envs.storage.atomic import PathLike, path_text


def load_policy(
    path: PathLike,
    features: FeaturesLike | None = None,
    env: Env | None = None,
    *,
    available: AvailableLike | None = None,
    reward: RewardLike | None = None,
) -> BasePolicy:
    """The policy or mixture that `save` wrote, or one from a CSV table.

    A file holds no code. So on vector states, pass again those of `features`, `available` and a
    plan's `reward` that were your own functions; others than those of the fit are refused. `env`
    is needed too for the features of a model of your own.
    """
    with reading_record(name := path_text("path", path)):
        if name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
            return from_rows(Path(name))
        return _Given(features, env, available, reward).policy(read_policy_record(path))


def load_result(
    path: PathLike,
    features: FeaturesLike | None = None,
    env: Env | None = None,
    *,
    available: AvailableLike | None = None,
    reward: RewardLike | None = None,
) -> Result:
    """The result that `Result.save` wrote. Its policy needs what `load_policy` would."""
    with reading_record(path):
        fields, record = read_result(path)
        policy: BasePolicy = _Absent("this result was saved without its policy")
        try:
            policy = _Given(features, env, available, reward).policy(record) if record else policy
        except _NotGiven as error:
            policy = _Absent(f"{error} to load_result")
    return Result(policy, **fields)


class _NotGiven(ValueError):
    """The policy needs a function of the user's."""


@dataclass(frozen=True)
class _Absent(BasePolicy):
    """Stands where a loaded result has no policy, and says why when it is used."""

    reason: str

    def probabilities(self, h: int, observations: States) -> Floats:
        raise ValueError(self.reason)

    def _contents(self) -> Record:
        raise ValueError(self.reason)


@dataclass
class _Given:
    """What the user passes beside a file."""

    features: FeaturesLike | None
    env: Env | None
    available: AvailableLike | None
    reward: RewardLike | None

    def policy(self, record: Record) -> BasePolicy:
        origin = record.get("provenance", {}).get("environment")
        policy = restored(record, partial(self._fitted, origin))
        for _, member in policy.members():
            self._check_allowed(member)
        if self.env is None:
            return policy
        return policy.labelled(domain=replace(policy.domain, space=self.env.observation_space))

    def _fitted(
        self, origin: Record | None, record: Record, domain: Domain, has_table: bool
    ) -> BasePolicy | None:
        """None where the table will do."""
        is_whole = record.get("features") in ("kernel", "covariates")
        if self.features is None and self.env is None and not is_whole:
            if has_table:
                return None
            if not origin or record.get("features") != "environment":
                raise _NotGiven(
                    "the file has the weights of Q, but not the features that they multiply: "
                    "pass features= or env=, as in the run that made it"
                )
            self.env = make_ours(origin["id"], origin["kwargs"])
        features = self._features(record, Codec(domain.space))
        if has_table:
            return None
        if record.get("available") and self.available is None:
            raise _NotGiven("this policy's allowed actions were a function: pass available=")
        if "first_q" in record and self.reward is None:
            raise _NotGiven("this policy is a plan for a reward function: pass reward=")
        available = as_available(self.available, features.domain, None, features.observations_of)
        reward = None if self.reward is None else as_reward(self.reward, features)
        policy = FittedPolicy(features.restricted(available), *stored_steps(record, reward))
        if "first_q" in record and not _agree(policy.q(0, record["examples"]), record["first_q"]):
            raise ValueError("this is not the reward that the policy was planned for")
        return policy.labelled(domain=domain)

    def _check_allowed(self, policy: BasePolicy) -> None:
        """A table has its allowed actions built in, so others cannot be given to it."""
        if self.available is None or not isinstance(policy, TabularPolicy):
            return
        available = as_available(self.available, replace(policy.domain, horizon=len(policy.table)))
        if available and not np.allclose(among(policy.table, available.table), policy.table):
            raise ValueError("the policy takes actions that `available` does not allow")

    def _features(self, record: Record, codec: Codec) -> Features:
        (horizon, n_actions, dim), examples = record["sizes"], record["examples"]
        checks.fits_in_memory("its steps", 8 * checks.integer("its horizon", horizon))
        if record.get("features") == "covariates":
            return CovariateFeatures.restored(record["covariates"], horizon, n_actions, examples)
        if record.get("features") == "kernel":
            codec = codec if self.env is None else Codec(self.env.observation_space)
            kernel = KernelFeatures().for_problem(horizon, n_actions, examples, codec)
            return kernel.with_arrays(**record["kernel"]) if record["kernel"] else kernel
        if self.env is not None:
            task = describe_task(self.env, self.features, horizon, None, monte_carlo=True)
            features = task.features
        else:
            assert self.features is not None
            try:
                features = as_features(self.features, horizon, n_actions, examples, codec)
            except (LookupError, TypeError) as error:
                raise ValueError(
                    f"the features failed on a stored state ({error}); pass env too, if they read "
                    "(h, s) pairs or Tuple or Dict observations"
                ) from error
        if (
            (features.n_actions, features.dim) != (n_actions, dim)
            or features.n_states not in (None, record["n_states"])
            or not _agree(signature(features, examples), record["signature"])
        ):
            hint = "; if they are, pass env too" * (self.env is None and not features.n_states)
            raise ValueError(f"these are not the features that it was fitted with{hint}")
        return features


def _agree(found: Floats, stored: Floats) -> bool:
    return np.allclose(found, stored, rtol=0, atol=1e-5 * np.abs(stored).max(initial=0))
