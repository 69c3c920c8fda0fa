"""Rules as people write them: a function of the state, a mapping, or a table of covariates."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from linmdp_envs.arrays import Bools, Floats, States
from linmdp_envs.domain import Domain, columns_of, typed
from linmdp_envs.signatures import takes

if TYPE_CHECKING:
    import pandas as pd

#: From a state, or a step and a state, to an action or to a mapping from actions to chances.
RuleFunction = Callable[..., Any]


def _by_step(function: RuleFunction) -> RuleFunction:
    """The rule as a function of (h, state)."""
    return (lambda _, state: function(state)) if takes(function, 1) else function


def rows_of(
    rule: RuleFunction | Mapping[Any, Any], domain: Domain, visited: Bools | None
) -> "pd.DataFrame":
    """A mapping as a table of rows; or a function, on numbered or named states."""
    import pandas as pd

    headings = ["state"]
    choices: dict[tuple[Any, ...], Any]
    if isinstance(rule, Mapping):
        choices = {(state,): choice for state, choice in rule.items()}
        if domain.state_shape:
            headings = list(domain.state_columns or ())
            choices = {x if isinstance(x, tuple) else (x,): y for x, y in rule.items()}
            if any(len(state) != len(headings) for state in choices):
                raise ValueError(f"each key of the rule must be a tuple of the columns {headings}")
    else:
        choices, function, steps = {}, _by_step(rule), not takes(rule, 1)
        states = domain.state_names or range(domain.n_states or 0)
        shown = typed(domain.state_names) if domain.state_names else states
        for h in range((domain.horizon or 1) if steps else 1):
            for number, state in enumerate(states):
                # A rule need not be defined where nobody acts, as in a final state.
                is_needed = visited is None or visited[h if steps else slice(None), number].any()
                with nullcontext() if is_needed else suppress(LookupError):
                    if (choice := function(h, shown[number])) is not None or is_needed:
                        choices[(h, state) if steps else (state,)] = choice
        headings = ["step"] * steps + headings
    rows = [(*state, *pair) for state, x in choices.items() for pair in _chances(x).items()]
    frame = pd.DataFrame(rows, columns=[*headings, "action", "probability"])
    if domain.n_actions:
        numbers = domain.actions([action for *_, action, _ in rows])
        frame["action"] = np.array(domain.action_names)[numbers] if domain.action_names else numbers
    return frame if (frame["probability"] != 1).any() else frame.drop(columns="probability")


def _chances(choice: Any) -> Mapping[Any, float]:
    if isinstance(choice, Mapping):
        return choice
    if isinstance(choice, list | tuple) or getattr(choice, "ndim", 0) > 0:
        raise ValueError(
            f"a rule must give one action, or a mapping from actions to chances; got {choice!r}"
        )
    return {choice.item() if isinstance(choice, np.ndarray) else choice: 1.0}


@dataclass(frozen=True)
class VectorRule:
    """A function of vector states. One with headings comes as a record, as `row["age"]` reads."""

    function: RuleFunction
    domain: Domain

    @property
    def varies_by_step(self) -> bool:
        return not takes(self.function, 1)

    def probabilities(self, h: int, observations: States) -> Floats:
        rows = np.array(observations)
        if headings := self.domain.state_columns:
            columns = list(columns_of(rows, self.domain).values())
            rows = np.rec.fromarrays(columns, names=list(headings))  # type: ignore[call-overload]
        function = _by_step(self.function)
        choices = [_chances(function(h, row)) for row in rows]
        actions = list({action: None for choice in choices for action in choice})
        number = dict(zip(actions, self.domain.actions(actions).tolist(), strict=True))
        chances = np.zeros((len(rows), self.domain.n_actions or 0))
        for row, choice in enumerate(choices):
            for action, chance in choice.items():
                chances[row, number[action]] += chance
        return chances


class Lookup:
    """A table with a row for each combination of some of a vector state's columns."""

    def __init__(self, rows: "pd.DataFrame | Path", domain: Domain) -> None:
        from linmdp_envs.storage.policy_rows import read_lookup

        self._domain, (headings, keys, self._chances) = domain, read_lookup(rows, domain)
        self._at = [(*(domain.state_columns or ()), "step").index(x) for x in headings]
        self.varies_by_step = "step" in headings
        self._row = {tuple(key): row for row, key in enumerate(keys.tolist())}

    def probabilities(self, h: int, observations: States) -> Floats:
        keys = np.column_stack([observations, np.full(len(observations), h)])[:, self._at]
        rows = [self._row.get(tuple(key), -1) for key in keys.tolist()]
        if -1 in rows:
            columns = columns_of(np.asarray(observations)[[rows.index(-1)]], self._domain)
            cells = [f"{name}={x[0]}" for name, x in (columns | {"step": [h]}).items()]
            state = ", ".join(cells[at] for at in self._at)
            raise ValueError(f"{state} is in the log but has no action in the policy's table")
        return self._chances[rows]
