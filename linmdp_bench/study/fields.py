"""The types of the values in a study file, and what is said of a value that does not fit."""

import json
import os
import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import ErrorDetails

from linmdp_bench.names import require_known

MOST_RUNS = 100_000


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _whole(value: Any) -> Any:
    """TOML reads 1e4 as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _counted(seeds: Any) -> Any:
    if type(seeds := _whole(seeds)) is not int:
        return seeds
    if not 1 <= seeds <= MOST_RUNS:
        raise ValueError(f"must be a count from 1 to {MOST_RUNS:,} or a list of seeds, got {seeds}")
    return list(range(seeds))


def distinct(values: list[Any]) -> list[Any]:
    if len(set(map(repr, values))) < len(values):
        raise ValueError(f"lists a value twice: {values}")
    return values


def _printable(label: str) -> str:
    controls_and_breaks = {"Cc", "Cs", "Zl", "Zp"}
    if not label.strip() or controls_and_breaks & set(map(unicodedata.category, label)):
        raise ValueError(f"must be one line of text, got {label!r}")
    return label


Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(gt=0)]
SOME = Field(min_length=1), AfterValidator(distinct)
Budgets = Annotated[list[Count], *SOME, BeforeValidator(listed)]
Seeds = Annotated[list[Annotated[Whole, Field(ge=0)]], *SOME, BeforeValidator(_counted)]
Label = Annotated[str, AfterValidator(_printable)]
Names = Annotated[list[str], *SOME, BeforeValidator(listed)]
Gap = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Keys(BaseModel):
    """A TOML table with fixed keys."""

    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config["extra"] == "forbid":
            require_known("key", table, cls.model_fields)
        return table


K = TypeVar("K", bound=Keys)


def validated(kind: type[K], table: Mapping[str, Any], name: str) -> K:
    """A table that may hold tuples, ranges, paths and NumPy values."""
    try:
        return kind.model_validate(json.loads(json.dumps(table, default=_plain)))
    except pydantic.ValidationError as error:
        raise ValueError("\n".join(f"{name}: {_said(e)}" for e in error.errors())) from None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | range):
        return np.asarray(value).tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise ValueError(f"{value!r} is not plain data; name it by its import path, 'module:name'")


def _said(error: ErrorDetails) -> str:
    place = "".join(f" {p + 1}" if isinstance(p, int) else f", {p}" for p in error["loc"])[2:]
    if error["type"] == "missing":
        key = str(error["loc"][-1])
        slips = get_close_matches(key, list(error["input"]), n=1)
        return f"{place} is missing" + (
            f"; by {slips[0]!r}, did you mean {key!r}?" if slips else ""
        )
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}".removeprefix(": ")
    if error["loc"][-1] in ("env", "log", "agent", "fit", "plot") and isinstance(
        error["input"], dict
    ):
        return f"{place} needs double brackets, as in [[{'.'.join(map(str, error['loc']))}]]"
    return f"{place}: {error['msg']}, got {error['input']!r}"
