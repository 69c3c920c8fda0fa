"""Reading the files of policies, in today's format and the earlier ones. See docs/formats.md."""

from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import numpy as np

from linmdp_envs.domain import Domain, space_of
from linmdp_envs.policies import BasePolicy, Mixture, TabularPolicy, UniformPolicy, as_policy
from linmdp_envs.policies.base import FORMAT, VERSION
from linmdp_envs.storage.archive import Record, parsed, read_record, reading_record
from linmdp_envs.storage.atomic import PathLike


def restored(
    record: Record, fitted: Callable[[Record, Domain, bool], BasePolicy | None] | None = None
) -> BasePolicy:
    """The inverse of `record_of`.

    `fitted` restores a Q of features, and is told whether a table would do in its place.
    """
    domain = parsed(Domain, record.get("domain", {}))
    if "layout" in record:
        domain = replace(domain, space=space_of(record["layout"]))
    if len(names := domain.action_names or ()) > (domain.n_actions or 0):
        raise ValueError(f"it has {len(names)} names for its {domain.n_actions} actions")

    def member(part: Record) -> Any:
        if "array" in part:
            array = part["array"]
            return array.astype(np.int64 if array.dtype.kind in "iu" else float)
        if (
            "fitted" in part
            and fitted
            and (policy := fitted(part["fitted"], domain, "table" in part))
        ):
            return policy
        if "renumbered" in part:
            return as_policy(restored(part["renumbered"], fitted), domain)
        if "uniform" in part:
            return UniformPolicy(part["uniform"]).labelled(domain=domain)
        if "fitted" in part and "table" not in part:
            raise ValueError("it has a Q of features, so read it with linmdp_agents.load_policy")
        kept = {name: part.get(name) for name in ("listed", "elsewhere", "q_table", "counts")}
        return TabularPolicy(part["table"], domain, **kept)

    if "members" not in record:
        policy: BasePolicy = member(record)
    else:
        policy = Mixture(map(member, record["members"]), record["weights"])
        policy = policy.labelled(domain=domain if "domain" in record else policy.domain)
        policy.members()  # Checks that they fit together.
    return policy.labelled(provenance=record.get("provenance", {}))


def read_policy_record(path: PathLike | IO[bytes]) -> Record:
    """Use it within `reading_record`. The two formats that this one replaced are converted."""
    record = read_record(path, FORMAT, VERSION, {"linmdp mixture": 1, "linmdp linear policy": 1})
    if record["format"] == "linmdp mixture":
        parts = [{"array": record[f"member_{k}"]} for k in range(len(record["weights"]))]
        return {"weights": record["weights"], "members": parts}
    if record["format"] == "linmdp linear policy":
        (horizon, n_actions, _), names = record["sizes"], record.get("action_names")
        domain = {"horizon": horizon, "n_states": record["n_states"], "n_actions": n_actions}
        domain |= {"action_names": names, "state_shape": record["examples"].shape[1:]}
        domain["source"] = "log" if names else "model"
        return {"fitted": record, "domain": domain}
    return record


def load_mixture(path: PathLike) -> Mixture:
    """A saved mixture of tables. `linmdp_agents.load_policy` reads these and all other policies."""
    with reading_record(path):
        policy = restored(read_policy_record(path))
    return policy if isinstance(policy, Mixture) else Mixture([policy])
