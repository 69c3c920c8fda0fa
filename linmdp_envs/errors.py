"""Arguments in error messages, which Python and the command line each spell in their own way."""

from collections.abc import Callable
from contextvars import ContextVar


def _as_keyword(name: str, value: object) -> str:
    return f"{name}={'' if value is ... else repr(value).replace('Ellipsis', '...')}"


#: A command sets this while it runs.
SPELLING = ContextVar[Callable[[str, object], str]]("spelling", default=_as_keyword)


def argument(name: str, value: object = ...) -> str:
    """A keyword argument as the user would give it, with its value if the error can tell."""
    return SPELLING.get()(name, value)


def as_column(name: str, heading: object = ...) -> str:
    """The argument that says under which heading a table has one of our columns."""
    return argument("columns", {name: heading})


def if_approximate() -> str:
    return (
        "; if the log is meant to be only approximately of this environment, read it with "
        + argument("approximate", True)
    )
