"""The JSON that is stored beside a log's columns."""

from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

from linmdp_envs.storage.rows import Names, Rows

_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class _Labels:
    state_names: Names | None = None
    action_names: Names | None = None
    numbering_is_arbitrary: bool = False
    stationary: bool = False
    one_flag: bool = False


def labels_of(rows: Rows) -> dict[str, Any]:
    """The fields of `rows` that are no columns."""
    return {field.name: getattr(rows, field.name) for field in fields(_Labels)}


def labels_in(metadata: object) -> dict[str, Any]:
    return asdict(parsed(_Labels, metadata))


def parsed(kind: type[_Parsed], metadata: object) -> _Parsed:
    """A dataclass from the keys that it has fields for."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(metadata)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise ValueError(f"its metadata are corrupt at {where}: {fault['msg']}") from error
