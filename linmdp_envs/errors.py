"""Errors that name an argument, which Python and the command line each spell in their own way."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    """A keyword argument, and the value to give it, if the error can tell."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        shown = "" if self.value is ... else repr(self.value).replace("Ellipsis", "...")
        return f"{self.name}={shown}"


class ArgumentError(ValueError):
    """Its message is its parts in a row: text, arguments, other errors, or tuples of these."""

    def __str__(self) -> str:
        return self.spelt(str)

    def spelt(self, spell: Callable[[Argument], str]) -> str:
        def text(part: object) -> str:
            if isinstance(part, ArgumentError):
                return part.spelt(spell)
            if isinstance(part, tuple):
                return "".join(map(text, part))
            return spell(part) if isinstance(part, Argument) else str(part)

        return text(self.args)
